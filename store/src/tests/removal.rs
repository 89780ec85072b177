//! Erasures, retention and sweeps.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hexwake_model::stored::{EventChoice, Preparation};
use hexwake_model::wire::Filter;
use hexwake_model::{Erasure, Event, EventFilter, id_hash};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::brute::{Brute, passes};
use super::reads::{PARTITION, all_pages, batch, check_a_read, erase, everything, open_one, sizes_for};
use super::segments::{break_off_a_rewrite, rewrite_a_little};
use super::world::{HOUR_MS, World};
use crate::archive::{Archive, Due};
use crate::{Cancel, Chosen, Options, Retention, Rule, Sizes, Sweep, Writer, backup, verify};

pub fn open_with(dir: &Path, retention: &Retention) -> Writer {
    open_archiving(dir, retention, None, Sizes::default())
}

/// It archives what is ten minutes old, and caches nothing.
pub fn open_archiving(dir: &Path, retention: &Retention, archive: Option<&Path>, sizes: Sizes) -> Writer {
    let open =
        |dir: &Path| Archive::new(&format!("file://{}", dir.display()), Some(Duration::from_secs(600)), 1).unwrap();
    let (retention, archive) = (Arc::new(retention.clone()), archive.map(open));
    let options =
        Options { shards: Some(1), period_ms: Some(HOUR_MS), retention, archive, sizes, ..Options::default() };
    crate::open(dir, &options).unwrap().remove(0)
}

fn prepare_sweep(writer: &mut Writer, sweep: Sweep) {
    writer.retire_expired(sweep);
    writer.freeze(None).unwrap().write().unwrap();
}

pub fn sweep(writer: &mut Writer, sweep: Sweep) -> u64 {
    prepare_sweep(writer, sweep);
    writer.tablet().sweep(sweep).unwrap()
}

fn rule(world: &mut World) -> Rule {
    let max_age = [None, Some(20), Some(90), Some(240)].choose(&mut world.random).unwrap();
    let max_events = *[None, None, Some(1), Some(4)].choose(&mut world.random).unwrap();
    let intersection = max_age.is_some() && max_events.is_some() && world.random.random();
    Rule { max_age: max_age.map(|minutes| Duration::from_secs(60 * minutes)), max_events, intersection }
}

fn is_old(event: &Event, rule: Rule, now_ms: i64) -> bool {
    rule.max_age.is_some_and(|age| now_ms - event.ts_ms > age.as_millis() as i64)
}

/// What an exact sweep leaves.
fn swept(held: &[Event], retention: &Retention, now_ms: i64) -> Vec<Event> {
    let mut newer = BTreeMap::new();
    let keeps = |event: &Event| {
        let (rule, count) =
            (retention.rule(&event.kind), newer.entry((event.kind.clone(), event.id.clone())).or_insert(0));
        *count += 1;
        let (old, surplus) = (is_old(event, rule, now_ms), rule.max_events.is_some_and(|max| *count > max));
        !if rule.intersection { old && surplus } else { old || surplus }
    };
    Brute::new(held).0.into_iter().rev().filter(keeps).collect()
}

pub fn choice_of(filter: &Filter) -> EventChoice {
    let Filter { kinds, ids, id_prefix, from_ms, to_ms, condition, .. } = filter.clone();
    let id_hashes = ids.iter().map(|id| id_hash(id).into()).collect();
    EventChoice { kinds, id_hashes, id_prefix, from_ms, to_ms, condition, ..EventChoice::default() }
}

/// Takes the steps before an erasure, with `meanwhile` between them.
fn prepare(writer: &mut Writer, erasure: &Erasure, mut meanwhile: impl FnMut(&mut Writer)) {
    let step = |begins, fallbacks| Preparation { erasure: erasure.identity(), begins, fallbacks };
    writer.prepare(step(erasure.events.clone(), Vec::new())).unwrap();
    meanwhile(writer);
    let chosen = Chosen::new(writer.tablet(), &EventFilter::of_erasure(erasure.events.as_ref().unwrap()).unwrap());
    meanwhile(writer);
    let found = chosen.fallbacks(&Cancel::default()).unwrap();
    drop(chosen);
    meanwhile(writer);
    found.chunks(3).for_each(|part| writer.prepare(step(None, part.into())).unwrap());
    meanwhile(writer);
}

/// Holds the counts of a dry run and of the erasure against the model. Most are prepared, while events come and objects go.
fn erase_chosen(
    writer: &mut Writer,
    (log, held, erasures): (&mut Vec<Event>, &mut Vec<Event>, &mut Vec<Erasure>),
    world: &mut World,
    retention: &Retention,
) {
    let filters = std::iter::repeat_with(|| Filter { shape: None, ..world.filter(held) });
    let filter = filters.into_iter().find(|filter| *filter != everything()).unwrap();
    let erasure = Erasure::of_events(choice_of(&filter), 0);
    if world.random.random_ratio(3, 4) {
        prepare(writer, &erasure, |writer| {
            if world.random.random_ratio(1, 4) {
                let Event { kind, id, .. } = log.choose(&mut world.random).unwrap();
                erasures.push(erase(writer, kind, id));
                held.retain(|event| (&event.kind, &event.id) != (kind, id));
            }
            let known = log.len();
            (0..world.random.random_range(0..20)).for_each(|_| log.push(world.event(log)));
            held.extend_from_slice(&log[known..]);
            writer.apply(&batch(log, known)).unwrap();
        });
    }
    let mut shown = Brute::new(held).events(&filter);
    shown.retain(|event| !is_old(event, retention.rule(&event.kind), world.now_ms));
    let dry_run = Chosen::new(writer.tablet(), &EventFilter::of_erasure(&choice_of(&filter)).unwrap());
    let (erasure, erased) = writer.erase(erasure).unwrap();
    let counts = [dry_run, erased.unwrap()].map(|chosen| chosen.count(world.now_ms, &Cancel::default()).unwrap());
    assert_eq!(counts, [shown.len() as u64; 2], "{filter:?}");
    held.retain(|event| !passes(&filter, event));
    erasures.push(erasure);
    writer.sync().unwrap();
}

/// Returns how many events the sweeps removed, or if it `archives`, the most segments that it had there. Every third seed has a log that cannot be replayed.
///
/// With `chooses`, most erasures are by time and condition. Kinds then have no maximum number, since a replay brings back
/// what was beyond one, and such an erasure can make room for it.
fn live_through(seed: u64, chooses: bool, archives: bool) -> u64 {
    let (root, mut world, volatile) = (tempfile::tempdir().unwrap(), World::new(seed), seed % 3 == 2);
    let rule = |world: &mut World| match rule(world) {
        Rule { max_age, .. } if chooses => Rule { max_age, ..Rule::default() },
        any => any,
    };
    let own_rules = ["taxi", "bus"].into_iter().take(seed as usize % 4).map(|kind| (kind.into(), rule(&mut world)));
    let retention = Retention { kinds: own_rules.collect(), other_kinds: rule(&mut world) };
    let [dir, copy, archive, away] = ["store", "backup", "archive", "away"].map(|name| root.path().join(name));
    let mut most_archived = 0;
    let (mut log, mut held, mut erasures, mut removed) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let open = |log: &[Event], erasures: &[hexwake_model::Erasure]| {
        let mut writer = open_archiving(&dir, &retention, archives.then_some(&archive), sizes_for(seed));
        if volatile {
            writer.start_journal();
        } else {
            writer.recall(erasures).unwrap();
            writer.apply(&batch(log, 0)).unwrap();
        }
        writer
    };
    let mut writer = open(&log, &erasures);
    for round in 0..=25 {
        world.now_ms += *[0, 0, 0, 0, HOUR_MS].choose(&mut world.random).unwrap();
        for _ in 0..3 {
            let known = log.len();
            (0..world.random.random_range(1..80)).for_each(|_| log.push(world.event(&log)));
            held.extend_from_slice(&log[known..]);
            let is_down = archives && world.random.random();
            is_down.then(|| std::fs::rename(&archive, &away).unwrap());
            writer.apply(&batch(&log, known)).unwrap();
            writer.sync().unwrap();
            is_down.then(|| std::fs::rename(&away, &archive).unwrap());
            writer.tablet().clone().drop_repeats(|| writer.freeze(None)?.write().map(drop)).unwrap();
            if chooses && world.random.random_ratio(1, 4) {
                erase_chosen(&mut writer, (&mut log, &mut held, &mut erasures), &mut world, &retention);
            } else if world.random.random_ratio(1, if chooses { 12 } else { 3 }) {
                let Event { kind, id, .. } = log.choose(&mut world.random).unwrap();
                erasures.push(erase(&mut writer, kind, id));
                held.retain(|event| (&event.kind, &event.id) != (kind, id));
            }
        }
        let (now_ms, step) = (world.now_ms, if round == 25 { 0 } else { world.random.random_range(0..10) });
        match step {
            3 | 4 => drop(writer.freeze(None).unwrap().write().unwrap()),
            5 | 6 => {
                break_off_a_rewrite(writer.tablet(), &mut world);
                drop(writer);
                writer = open(&log, &erasures);
            }
            8 if chooses => {
                drop(writer);
                verify(&dir).unwrap().collect::<Result<Vec<_>, _>>().unwrap();
                writer = open(&log, &erasures);
            }
            7 if !copy.exists() => {
                let mut archive = Vec::new();
                backup::write_archive(&dir, std::slice::from_ref(writer.tablet()), true, &mut archive).unwrap();
                backup::unpack(&archive[..], &copy).unwrap();
            }
            // The disk is lost: the log brings back all since the backup, or since its start.
            2 if !volatile => {
                drop(writer);
                std::fs::remove_dir_all(&dir).unwrap();
                copy.exists().then(|| backup::restore(&copy, &dir).unwrap());
                writer = open(&log, &erasures);
            }
            _ => {}
        }
        if step <= 2 {
            // One that waits for whole periods comes first, and must take nothing that the exact one leaves.
            removed += [false, true].map(|exact| sweep(&mut writer, Sweep { now_ms, exact })).iter().sum::<u64>();
            held = swept(&held, &retention, now_ms);
            let objects = BTreeSet::from_iter(held.iter().map(|event| (&event.kind, &event.id))).len();
            let tablet = writer.tablet();
            assert_eq!((tablet.counts().events, tablet.object_count()), (held.len() as u64, objects as u64));
            assert_eq!(BTreeSet::from_iter(tablet.kinds()), held.iter().map(|event| event.kind.to_string()).collect());
        }
        if world.random.random_ratio(2, 3) {
            writer.tablet().narrow_masks().unwrap();
        }
        rewrite_a_little(writer.tablet(), &mut world);
        writer.tablet().archive(Due { now_ms, all: true }).unwrap();
        most_archived = most_archived.max(writer.tablet().archived().len());
        let mut shown = Brute::new(&held);
        shown.0.retain(|event| {
            let rule = retention.rule(&event.kind);
            rule.intersection || !is_old(event, rule, now_ms)
        });
        for _ in 0..10 {
            check_a_read(writer.tablet(), &shown, &mut world);
        }
    }
    assert!(volatile || writer.applied().get(PARTITION) == Some(log.len() as i64));
    drop(writer);
    assert_eq!(verify(&dir).unwrap().map(Result::unwrap).sum::<u64>(), held.len() as u64);
    if archives { most_archived as u64 } else { removed }
}

#[test]
fn reads_agree_with_brute_force_through_erasures_sweeps_crashes_and_restores() {
    let seeds = super::seeds();
    let removed: u64 =
        (0..seeds).inspect(|seed| println!("seed {seed}")).map(|seed| live_through(seed, false, false)).sum();
    assert!(removed > 500 * seeds, "the sweeps removed only {removed} events");
}

#[test]
fn reads_agree_with_brute_force_with_history_in_an_archive_that_is_often_down() {
    let seeds = super::seeds() / 2;
    let archived: u64 =
        (0..seeds).inspect(|seed| println!("seed {seed}")).map(|seed| live_through(seed, seed % 2 == 0, true)).sum();
    assert!(archived > seeds, "only {archived} segments were archived");
}

#[test]
fn reads_agree_with_brute_force_through_erasures_by_time_and_condition() {
    let seeds = super::seeds();
    let removed: u64 =
        (0..seeds).inspect(|seed| println!("seed {seed}")).map(|seed| live_through(seed, true, false)).sum();
    assert!(removed > 500 * seeds, "the sweeps removed only {removed} events");
}

/// Random letters, which no compression hides from a search of the files.
const SECRETS: [&str; 2] = ["Xq7zKw2Jv9", "Bn4Tf8Yc1L"];

fn files_hold(dir: &Path, text: &str) -> bool {
    let mut files = std::fs::read_dir(dir.join("tablet-000")).unwrap().map(|file| std::fs::read(file.unwrap().path()));
    files.any(|bytes| bytes.is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes())))
}

#[test]
fn a_sweep_leaves_no_trace_of_an_erased_object_in_the_files() {
    for (volatile, reopen) in [(false, false), (false, true), (true, false), (true, true)] {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = open_one(dir.path(), 7);
        volatile.then(|| writer.start_journal());
        let [id, name] = SECRETS;
        let event = |number: i64| {
            let (id, attrs) =
                if number % 2 == 0 { (id, format!(r#"{{"n":"{name}"}}"#)) } else { ("kept", String::new()) };
            Event { kind: "car".into(), id: id.into(), ts_ms: number * HOUR_MS / 4, attrs, ..Event::default() }
        };
        let log: Vec<_> = (0..40).map(event).collect();
        writer.apply(&batch(&log[..20], 0)).unwrap();
        writer.freeze(None).unwrap().write().unwrap();
        writer.apply(&batch(&log, 20)).unwrap();
        erase(&mut writer, "car", id);
        if reopen {
            writer.close(None).unwrap();
            writer = open_one(dir.path(), 7);
        }
        assert!(files_hold(dir.path(), name));
        assert_eq!(sweep(&mut writer, Sweep { now_ms: 0, exact: false }), 20);
        assert_eq!(SECRETS.map(|text| files_hold(dir.path(), text)), [false; 2], "{volatile}, {reopen}");
        assert_eq!(all_pages(writer.tablet(), &everything(), 100).0.len(), 20);
    }
}

#[test]
fn a_sweep_leaves_no_trace_of_chosen_events_in_the_files() {
    let by_name = Filter { condition: format!("n = '{0}' OR n LIKE '{0}%'", SECRETS[0]), ..everything() };
    let by_prefix = Filter { id_prefix: SECRETS[0].into(), ..everything() };
    let filters = [Filter { from_ms: 30, ..everything() }, by_name, by_prefix];
    for (filter, is_rewritten) in filters.iter().flat_map(|filter| [(filter, false), (filter, true)]) {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = open_one(dir.path(), 7);
        let event = |number: i64| {
            let attrs = if number < 30 { String::new() } else { format!(r#"{{"n":"{}"}}"#, SECRETS[0]) };
            let id = if number < 30 || filter.id_prefix.is_empty() { "1" } else { SECRETS[0] };
            Event { kind: "car".into(), id: id.into(), ts_ms: number, attrs, ..Event::default() }
        };
        writer.apply(&batch(&Vec::from_iter((0..40).map(event)), 0)).unwrap();
        is_rewritten.then(|| sweep(&mut writer, Sweep { now_ms: 0, exact: true }));
        drop(writer.erase(Erasure::of_events(choice_of(filter), 0)).unwrap());
        assert!(files_hold(dir.path(), SECRETS[0]) && writer.tablet().needs_sweep());
        assert_eq!(sweep(&mut writer, Sweep { now_ms: 0, exact: false }), 10);
        assert!(!files_hold(dir.path(), SECRETS[0]) && !writer.tablet().needs_sweep());
    }
}

#[test]
fn a_prepared_erasure_reads_no_history_and_so_needs_no_archive_even_after_restarts() {
    let root = tempfile::tempdir().unwrap();
    let [dir, archive, away] = ["store", "archive", "away"].map(|name| root.path().join(name));
    let mut writer = open_archiving(&dir, &Retention::default(), Some(&archive), Sizes::default());
    let event = |ts_ms, n| Event {
        kind: "car".into(),
        id: "1".into(),
        ts_ms,
        attrs: format!(r#"{{"n":{n}}}"#),
        ..Event::default()
    };
    let log = [event(1, 0), event(2, 1), event(3, 1)];
    writer.apply(&batch(&log, 0)).unwrap();
    sweep(&mut writer, Sweep { now_ms: HOUR_MS, exact: true });
    writer.tablet().archive(Due { now_ms: HOUR_MS, all: true }).unwrap();
    assert_eq!(writer.tablet().archived().len(), 1);

    let erasure = Erasure::of_events(choice_of(&Filter { condition: "n = 1".into(), ..everything() }), 0);
    let mut restarts = 0;
    prepare(&mut writer, &erasure, |writer| {
        // The search holds the tablet open.
        if std::sync::Arc::strong_count(writer.tablet()) > 2 {
            return;
        }
        restarts += 1;
        let other = open_archiving(&root.path().join("other"), &Retention::default(), None, Sizes::default());
        std::mem::replace(writer, other).close(None).unwrap();
        *writer = open_archiving(&dir, &Retention::default(), Some(&archive), Sizes::default());
        writer.resume_preparation().unwrap();
    });
    assert_eq!(restarts, 3);
    std::fs::rename(&archive, &away).unwrap();
    drop(writer.erase(erasure).unwrap());
    assert_eq!(writer.tablet().objects.read().newest_event(0), log[0]);
}

#[test]
fn a_replica_that_has_erased_an_object_early_takes_no_fallback_of_its_earlier_life() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = open_one(dir.path(), 7);
    let log = [1, 5].map(|ts_ms| Event { kind: "car".into(), id: "1".into(), ts_ms, ..Event::default() });
    let erasure = Erasure::of_events(choice_of(&Filter { from_ms: 5, ..everything() }), 0);
    let step = |begins, fallbacks| Preparation { erasure: erasure.identity(), begins, fallbacks };
    writer.prepare(step(erasure.events.clone(), Vec::new())).unwrap();
    erase(&mut writer, "car", "1");
    writer.apply(&batch(&log, 1)).unwrap();
    writer.prepare(step(None, log[..1].into())).unwrap();
    drop(writer.erase(erasure).unwrap());
    assert_eq!(writer.tablet().object_count(), 0);
}

#[test]
fn expired_periods_give_their_disk_space_back() {
    let dir = tempfile::tempdir().unwrap();
    let other_kinds = Rule { max_age: Some(Duration::from_secs(4 * 3600)), ..Rule::default() };
    let (mut writer, mut world) =
        (open_with(dir.path(), &Retention { other_kinds, ..Retention::default() }), World::new(1));
    let event = |number| Event { ts_ms: number * HOUR_MS / 5000, ..world.event(&[]) };
    writer.apply(&batch(&Vec::from_iter((0..50_000).map(event)), 0)).unwrap();
    assert_eq!(sweep(&mut writer, Sweep { now_ms: 0, exact: true }), 0);
    let full = writer.tablet().disk_bytes();

    let now_ms = 13 * HOUR_MS + HOUR_MS / 2;
    assert_eq!(sweep(&mut writer, Sweep { now_ms, exact: false }), 45_000);
    assert!(writer.tablet().disk_bytes() < full / 5, "{} of {full} bytes", writer.tablet().disk_bytes());
    assert_eq!(sweep(&mut writer, Sweep { now_ms, exact: true }), 2500);
    assert_eq!(*writer.tablet().span().unwrap().start(), now_ms - 4 * HOUR_MS);
    assert_eq!(sweep(&mut writer, Sweep { now_ms: 2 * now_ms, exact: false }), 2500);
    assert_eq!((writer.tablet().object_count(), writer.tablet().span()), (0, None));
}

/// A sweep frees the numbers of erased objects, and new objects take them.
#[test]
fn reads_during_sweeps_miss_nothing_and_never_give_an_event_to_another_object() {
    let dir = tempfile::tempdir().unwrap();
    let (mut writer, done) = (open_one(dir.path(), 7), AtomicBool::new(false));
    let event = |id: String, ts_ms| Event {
        kind: "car".into(),
        attrs: format!(r#"{{"of":"{id}"}}"#),
        id: id.into(),
        ts_ms,
        ..Event::default()
    };
    let mut log: Vec<_> = (0..2000).map(|number| event(format!("kept/{}", number % 50), number)).collect();
    writer.apply(&batch(&log, 0)).unwrap();
    let tablet = writer.tablet().clone();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for filter in [everything(), Filter { id_prefix: "kept/".into(), ..everything() }] {
                    let (events, _) = all_pages(&tablet, &filter, 100_000);
                    assert!(events.iter().all(|found| *found == event(found.id.to_string(), found.ts_ms)));
                    assert_eq!(events.iter().filter(|found| found.id.starts_with("kept/")).count(), 2000);
                }
            }
        });
        let churn = scope.spawn(|| {
            let (exact, mut removed) = (Sweep { now_ms: 0, exact: true }, 0);
            for round in 0..30 {
                prepare_sweep(&mut writer, exact);
                let (sweeping, known) = (
                    scope.spawn({
                        let tablet = &tablet;
                        move || tablet.sweep(exact).unwrap()
                    }),
                    log.len(),
                );
                log.extend((0..500).map(|number| event(format!("{round}/{}", number % 5), 4 * number)));
                writer.apply(&batch(&log, known)).unwrap();
                writer.freeze(None).unwrap().write().unwrap();
                (0..5).for_each(|number| drop(erase(&mut writer, "car", &format!("{round}/{number}"))));
                removed += sweeping.join().unwrap();
            }
            removed + sweep(&mut writer, exact)
        });
        let removed = churn.join();
        done.store(true, Ordering::Relaxed);
        assert_eq!(removed.unwrap(), 30 * 500);
    });
    assert!(tablet.objects.read().numbers().end < 100, "the numbers were not used again");
}

#[test]
fn a_backup_that_is_further_in_some_log_is_erased_from_unless_it_has_moved_since() {
    let log = [Event { kind: "car".into(), id: "1".into(), ..Event::default() }];
    let offsets = hexwake_model::Offsets::from_iter([(PARTITION, 0)]).to_stored();
    let erasure = hexwake_model::Erasure { offsets, ..hexwake_model::Erasure::new("car", "1", 50) };
    for (moved_at_ms, left) in [(Some(49), 0), (Some(51), 1), (None, 1)] {
        let (dir, mut batch) = (tempfile::tempdir().unwrap(), batch(&log, 0));
        batch.positions.moved_at_ms = moved_at_ms;
        let mut writer = open_one(dir.path(), 7);
        writer.apply(&batch).unwrap();
        writer.close(None).unwrap();
        let mut writer = open_one(dir.path(), 7);
        writer.recall([&erasure]).unwrap();
        assert_eq!(writer.tablet().object_count(), left);
    }
}
