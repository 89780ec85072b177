//! A tablet's alerts against a model that tries every fence on every event, and that never crashes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use hexwake_fence::Fence;
use hexwake_model::stored::{self, FenceChange, Fix, Judgement, Visit};
use hexwake_model::wire::Filter;
use hexwake_model::{Erasure, Event};
use prost::Message;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::reads::{PARTITION, batch, erase, everything, open_one};
use super::removal::choice_of;
use super::world::World;
use crate::{Recovery, Writer};

#[derive(Default)]
struct Object {
    events: Vec<Event>,
    newest: Option<Fix>,
    /// By the fence's id.
    visits: HashMap<u64, Visit>,
}

#[derive(Default)]
struct Model {
    fences: BTreeMap<String, Fence>,
    objects: HashMap<String, Object>,
    alerts: Vec<String>,
}

fn key(event: &Event) -> String {
    format!("{}/{}", event.kind, event.id)
}

fn without_id(json: &[u8]) -> String {
    str::from_utf8(json).unwrap().split_once(',').unwrap().1.into()
}

impl Model {
    fn take(&mut self, event: &Event) {
        let object = self.objects.entry(key(event)).or_default();
        if object.events.contains(event) || object.newest.is_some_and(|newest| event.ts_ms < newest.ts_ms) {
            return;
        }
        for fence in self.fences.values() {
            fence.step(object.visits.entry(fence.id).or_default(), object.newest, event.view(), |alert, carried| {
                let mut json = Vec::new();
                fence.write_alert(0, alert, carried, &mut json);
                self.alerts.push(without_id(&json));
            });
        }
        object.events.push(event.clone());
        object.newest = Some(Fix::new(event.ts_ms, event.point()));
    }

    fn change(&mut self, world: &mut World, log: &[Event], version: u64, crosses: bool) -> FenceChange {
        let mut change = FenceChange { version, store_id: 7, ..FenceChange::default() };
        let name = world.random.random_range(0..12).to_string();
        if version > 1 && world.random.random_ratio(1, 4) {
            change.delete = if version.is_multiple_of(5) { self.fences.keys().cloned().collect() } else { vec![name] };
            change.delete.iter().for_each(|name| drop(self.fences.remove(name)));
            return change;
        }
        let fence = stored::Fence {
            id: self.fences.get(&name).map_or(version, |old| old.id),
            name: name.clone(),
            margin_m: *[0.0, 0.0, 50.0, 90_000.0].choose(&mut world.random).unwrap(),
            confirm: ["", "", "5s"].choose(&mut world.random).unwrap().to_string(),
            dwell: ["", "8s"].choose(&mut world.random).unwrap().to_string(),
            detect: Vec::from_iter(0..if crosses { 4 } else { 3 }),
            ..stored::Fence::of(world.filter(log))
        };
        self.fences.insert(name, Fence::new(&fence).unwrap());
        change.put.push(fence);
        change
    }
}

/// What the two topics hold.
#[derive(Default)]
struct Kafka {
    judgements: Vec<Judgement>,
    alerts: Vec<String>,
}

impl Kafka {
    fn take(&mut self, writer: &mut Writer, bytes: usize) {
        writer.sync().unwrap();
        for entry in writer.tablet().outbox().first(bytes) {
            self.judgements.push(Judgement::decode(&entry.judgement[..]).unwrap());
            self.alerts.extend(entry.alerts.iter().map(|alert| without_id(&alert.json)));
            writer.tablet().outbox().note_published(entry.number, None);
        }
    }
}

#[test]
fn alerts_are_those_of_the_model_through_changes_erasures_seals_and_crashes() {
    let mut total = 0;
    for seed in 0..super::seeds() {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = open_one(dir.path(), 6);
        let (mut world, mut model, mut kafka) = (World::new(seed), Model::default(), Kafka::default());
        let (mut log, mut version) = (Vec::<Event>::new(), 0);
        // Which of two events with one time a path starts from is not defined.
        let crosses = seed % 2 == 0;
        for _ in 0..120 {
            match world.random.random_range(0..12) {
                0..5 => {
                    let from = log.len();
                    for _ in 0..world.random.random_range(1..80) {
                        let event = world.event(&log);
                        let is_tied = |old: &Event| old.ts_ms == event.ts_ms && old.id == event.id && *old != event;
                        if !crosses || !log.iter().any(is_tied) {
                            model.take(&event);
                            log.push(event);
                        }
                    }
                    writer.apply(&batch(&log, from)).unwrap();
                }
                5..7 => {
                    version += 1;
                    writer.change_fences(Arc::new(model.change(&mut world, &log, version, crosses))).unwrap();
                    kafka.take(&mut writer, usize::MAX);
                }
                7 => {
                    let Some(event) = log.choose(&mut world.random) else { continue };
                    kafka.take(&mut writer, usize::MAX);
                    erase(&mut writer, &event.kind, &event.id);
                    model.objects.remove(&key(event));
                }
                8 => kafka.take(&mut writer, world.random.random_range(1..5000)),
                9 => drop(writer.freeze(None).unwrap().write().unwrap()),
                _ => {
                    drop(writer);
                    writer = open_one(dir.path(), 6);
                    writer.recover(&Recovery::Judgements(kafka.judgements.clone().into())).unwrap();
                    writer.recover(&Recovery::Finish { newest: writer.tablet().clone() }).unwrap();
                    // The replay has other batches than the first reading had.
                    let from = writer.applied().get(PARTITION).unwrap_or(0) as usize;
                    let middle = world.random.random_range(from..=log.len());
                    writer.apply(&batch(&log[..middle], from)).unwrap();
                    writer.apply(&batch(&log, middle)).unwrap();
                }
            }
        }
        kafka.take(&mut writer, usize::MAX);
        kafka.alerts.sort();
        model.alerts.sort();
        let same = kafka.alerts.iter().zip(&model.alerts).take_while(|(a, b)| a == b).count();
        assert_eq!(kafka.alerts.get(same), model.alerts.get(same), "seed {seed}");
        total += same;
    }
    assert!(total > 100 * super::seeds() as usize, "only {total} alerts were compared");
}

#[test]
fn a_replay_brings_back_no_visit_of_an_object_whose_every_event_is_erased() {
    let fence = stored::Fence { id: 1, name: "all".into(), detect: vec![0, 1], ..stored::Fence::of(everything()) };
    let change = FenceChange { version: 1, store_id: 7, put: vec![fence], ..FenceChange::default() };
    let log = [1000, 2000].map(|ts_ms| Event { kind: "car".into(), id: "1".into(), ts_ms, ..Event::default() });
    let (dirs, mut kafka) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), Kafka::default());
    let mut writer = open_one(dirs[0].path(), 6);
    writer.change_fences(Arc::new(change)).unwrap();
    writer.apply(&batch(&log[..1], 0)).unwrap();
    kafka.take(&mut writer, usize::MAX);
    let (erasure, _) = writer.erase(Erasure::of_events(choice_of(&Filter { to_ms: 1500, ..everything() }), 0)).unwrap();

    let mut writer = open_one(dirs[1].path(), 6);
    writer.recall([&erasure]).unwrap();
    writer.recover(&Recovery::Judgements(kafka.judgements.clone().into())).unwrap();
    writer.recover(&Recovery::Finish { newest: writer.tablet().clone() }).unwrap();
    writer.apply(&batch(&log, 0)).unwrap();
    kafka.take(&mut writer, usize::MAX);
    assert_eq!(
        kafka.alerts.iter().filter(|alert| alert.contains(r#""type":"enter""#)).count(),
        2,
        "{:?}",
        kafka.alerts
    );
}

#[test]
fn an_erasure_by_condition_leaves_no_position_in_the_visits_of_an_object_dated_ahead() {
    let fence = stored::Fence { id: 1, name: "all".into(), ..stored::Fence::of(everything()) };
    let dir = tempfile::tempdir().unwrap();
    let mut writer = open_one(dir.path(), 6);
    writer
        .change_fences(FenceChange { version: 1, store_id: 7, put: vec![fence], ..Default::default() }.into())
        .unwrap();
    let event = |(ts_ms, attrs): (i64, &str)| Event {
        kind: "car".into(),
        id: "1".into(),
        ts_ms,
        attrs: attrs.into(),
        ..Event::default()
    };
    let mut both = batch(&[(1000, r#"{"driver":"ann"}"#), (9_000_000, "")].map(event), 0);
    both.read_ms = Some(1000);
    writer.apply(&both).unwrap();
    let stored = |writer: &mut Writer| {
        writer.freeze(None).unwrap().write().unwrap();
        let mut objects = Vec::new();
        let take = |_, row: stored::VisitsRow| {
            objects.extend(row.objects.iter().map(|object| (object.visits.len(), object.last.is_some())));
            Ok(())
        };
        writer.tablet().each_meta(crate::format::keys::Meta::Visits, take).unwrap();
        objects
    };
    assert_eq!(stored(&mut writer), [(1, true)]);
    let by_name = choice_of(&Filter { condition: "driver = 'ann'".into(), ..everything() });
    drop(writer.erase(Erasure::of_events(by_name, 0)).unwrap());
    assert_eq!(stored(&mut writer), [(1, false)]);
}
