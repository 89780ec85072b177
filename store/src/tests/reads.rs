use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use hexwake_batch::{Events, Survey};
use hexwake_geo::{Shape, cover};
use hexwake_model::attrs::select;
use hexwake_model::stored::EventKey;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{
    Answer, CellsQuestion, Count, EventsQuestion, Filter, KeysQuestion, LatestQuestion, NearestQuestion, Ring, Rings,
    filter,
};
use hexwake_model::{Erasure, Event, Offsets, Partition, object_hash};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::brute::Brute;
use super::segments::{break_off_a_rewrite, rewrite_a_little};
use super::world::{HOUR_MS, World};
use crate::{Batch, Cancel, Counts, Error, Limit, Options, Origin, Read, Sizes, Tablet, Writer};

pub const PARTITION: Partition = Partition { log: 1, index: 0 };

/// With these, a few thousand events fill pages of runs, parts, files and sequences.
pub const TINY: Sizes =
    Sizes { unlogged_bytes: 16 << 10, page_runs: 1, part_events: 1500, file_bytes: 40 << 10, settled_events: 20_000 };

/// Two seeds in three have tiny ones.
pub fn sizes_for(seed: u64) -> Sizes {
    [TINY, Sizes::default(), Sizes { part_events: 150, file_bytes: 8 << 10, ..TINY }][(seed + seed / 3) as usize % 3]
}

pub fn open_one(dir: &Path, resolution: u32) -> Writer {
    open_sized(dir, resolution, Sizes::default())
}

pub fn open_sized(dir: &Path, resolution: u32, sizes: Sizes) -> Writer {
    let options = Options {
        shards: Some(1),
        resolution: Some(resolution),
        period_ms: Some(HOUR_MS),
        sizes,
        ..Options::default()
    };
    crate::open(dir, &options).unwrap().remove(0)
}

/// The log's records from `start` on. Each is one event, and every seventh has an invalid one as well.
pub fn batch(log: &[Event], start: usize) -> Batch {
    let mut batch = Batch::default();
    for (event, offset) in log.iter().zip(0..).skip(start) {
        let origin = Origin { partition: PARTITION, offset, ts_ms: 0 };
        batch.push(event.view(), object_hash(&event.kind, &event.id), origin);
        if offset % 7 == 0 {
            batch.reject(origin, 1);
        }
    }
    batch.positions.applied = Offsets::from_iter([(PARTITION, log.len() as i64)]);
    batch
}

pub fn erase(writer: &mut Writer, kind: &str, id: &str) -> Erasure {
    writer.erase(Erasure::new(kind, id, 0)).unwrap().0
}

pub fn rows(rows: usize) -> Limit {
    Limit { rows, attrs_bytes: 16 << 20 }
}

pub fn ask(tablet: &Tablet, filter: &Filter, question: Question, limit: usize) -> Answer {
    ask_at(0, tablet, filter, question, limit)
}

pub fn events_of(answer: &Answer) -> Vec<Event> {
    Events::take_from(&mut answer.clone()).to_events()
}

fn ask_at(now_ms: i64, tablet: &Tablet, filter: &Filter, question: Question, limit: usize) -> Answer {
    ask_for(None, now_ms, tablet, filter, question, limit)
}

fn ask_for(
    attrs: Option<&[&str]>,
    now_ms: i64,
    tablet: &Tablet,
    filter: &Filter,
    question: Question,
    limit: usize,
) -> Answer {
    let shape = filter.shape.as_ref().map(|shape| Shape::new(shape).unwrap());
    let cover = shape.map(|shape| cover(&shape, tablet.layout().cell_resolution())).unwrap_or_default();
    let read = Read::new(Filter { cover, ..filter.clone() }, question, rows(limit), now_ms).unwrap();
    let read = read.with_attrs(attrs.map(|names| names.iter().map(|name| name.to_string()).collect()));
    // Tries that are given up anywhere on their way must never come out short.
    let patience = Duration::from_micros(1 << (now_ms.unsigned_abs() % 11));
    let tried = tablet.read_in_memory(&read, Instant::now() + patience);
    let answer = tablet.read(&read, &Cancel::default()).unwrap();
    assert!(tried.is_none_or(|tried| tried == answer), "{filter:?}");
    answer
}

pub fn everything() -> Filter {
    Filter { from_ms: i64::MIN, to_ms: i64::MAX, ..Filter::default() }
}

/// Follows some pages, and holds each against its stretch of the expected rows.
fn check_pages<T: PartialEq + std::fmt::Debug>(
    mut expected: Vec<T>,
    descending: bool,
    limit: usize,
    case: &str,
    page_after: impl Fn(Option<&T>) -> (Vec<T>, bool),
) -> usize {
    if descending {
        expected.reverse();
    }
    for start in (0..expected.len().max(1)).step_by(limit).take(4) {
        let (rows, more) = page_after(start.checked_sub(1).map(|last| &expected[last]));
        assert_eq!(rows, expected[start..expected.len().min(start + limit)], "from row {start} of {case}");
        assert_eq!(more, start + limit < expected.len(), "from row {start} of {case}");
    }
    expected.len()
}

/// Returns which kind of read it tried, and how many rows were expected.
pub fn check_a_read(tablet: &Tablet, brute: &Brute, world: &mut World) -> (usize, usize) {
    let (filter, now_ms) = (world.filter(&brute.0), world.now_ms);
    let at_ms = world.random.random_bool(0.5).then(|| world.time(&brute.0));
    let (descending, limit) = (world.random.random::<bool>(), *[1, 7, 150, 100_000].choose(&mut world.random).unwrap());
    let case = format!("{filter:?}, at {at_ms:?}, descending {descending}, limit {limit}");
    let events = |question| {
        let answer = ask_at(now_ms, tablet, &filter, question, limit);
        (events_of(&answer), answer.more)
    };
    let attrs =
        *[None, Some(&[][..]), Some(&["a", "long"]), Some(&["gps.fix", "b"])].choose(&mut world.random).unwrap();
    let shown = |event: &Event| Event {
        attrs: attrs.map_or(event.attrs.clone(), |it| select(&event.attrs, it)),
        ..event.clone()
    };
    for latest in [false, true].into_iter().filter(|_| limit == 7) {
        let expected = if latest { brute.latest(&filter, at_ms) } else { brute.events(&filter) };
        let (expected, mut survey) = (Vec::from_iter(expected.iter().map(shown)), Survey::default());
        Events::from_iter(expected.iter().map(Event::view)).iter().for_each(|(_, attrs)| survey.add(attrs));
        let found = ask_for(attrs, now_ms, tablet, &filter, Question::Keys(KeysQuestion { latest, at_ms }), 1).keys;
        assert_eq!(found, survey.into_keys(), "keys {attrs:?}, latest {latest}, of {case}");
    }
    if world.random.random_ratio(1, 3) {
        // The cursors are made as the query process makes them, without the attributes that are left out.
        let (by_object, mut expected) = (!descending && world.random.random(), brute.events(&filter));
        expected.sort_by_key(|event| by_object.then(|| (event.kind.clone(), event.id.clone())));
        let (cursor, case) = (std::cell::Cell::new(None), format!("{attrs:?}, by object {by_object}, of {case}"));
        check_pages(expected.iter().map(shown).collect(), descending, limit, &case, |_| {
            let question = Question::Events(EventsQuestion { after: cursor.take(), descending, by_object });
            let answer = ask_for(attrs, now_ms, tablet, &filter, question, limit);
            let (events, hash) = (events_of(&answer), answer.attrs_hashes.rchunks(16).next().unwrap_or_default());
            let key = |last: &Event| {
                if attrs.is_some() { EventKey { attrs_hash: hash.into(), ..last.key() } } else { last.key() }
            };
            cursor.set(events.last().map(key));
            (events, answer.more)
        });
    }
    let read = world.random.random_range(0..4);
    let rows = match read {
        0 => check_pages(brute.events(&filter), descending, limit, &case, |last| {
            events(Question::Events(EventsQuestion { after: last.map(Event::key), descending, by_object: false }))
        }),
        1 => check_pages(brute.latest(&filter, at_ms), descending, limit, &case, |last| {
            events(Question::Latest(LatestQuestion { after: last.map(Event::key), descending, at_ms }))
        }),
        2 => {
            let (origin, candidates) = (world.point(), brute.latest(&filter, at_ms));
            let (lat, lon) = (origin.lat(), origin.lon());
            let (found, _) = events(Question::Nearest(NearestQuestion { lat, lon, at_ms }));
            let mut expected = Brute::distances(&candidates, lat, lon);
            expected.sort_unstable();
            expected.truncate(limit);
            assert_eq!(Brute::distances(&found, lat, lon), expected, "nearest {origin:?} of {case}");
            assert!(found.iter().all(|event| candidates.contains(event)), "nearest {origin:?} of {case}");
            expected.len()
        }
        _ => {
            let question = CellsQuestion {
                after: None,
                descending,
                at_ms,
                resolution: world.random.random_range(0..=15),
                count: world.random.random_range(0..3),
                step_ms: *[None, None, Some(1000), Some(300_000)].choose(&mut world.random).unwrap(),
                timezone: String::new(),
            };
            check_pages(brute.cells(&filter, &question), descending, limit, &format!("{question:?} {case}"), |last| {
                let answer = ask_at(
                    now_ms,
                    tablet,
                    &filter,
                    Question::Cells(CellsQuestion { after: last.copied(), ..question.clone() }),
                    limit,
                );
                (answer.cells, answer.more)
            })
        }
    };
    (read, rows)
}

/// Odd seeds take their input from a volatile log, so that only the journal can bring it back.
fn live_through(seed: u64, answered: &mut [usize; 4]) {
    let (dir, mut world) = (tempfile::tempdir().unwrap(), World::new(seed));
    let (resolution, volatile) = ([6, 7, 0, 4, 9, 15][seed as usize % 6], seed % 2 == 1);
    let open = || {
        let mut writer = open_sized(dir.path(), resolution, sizes_for(seed));
        if volatile {
            writer.start_journal();
        }
        writer
    };
    let (mut writer, mut unwritten, mut log) = (open(), None, Vec::new());
    for _ in 0..25 {
        let known = log.len();
        for _ in 0..world.random.random_range(0..300) {
            let event = world.event(&log);
            log.push(event);
        }
        // A consumer restarts at the slowest tablet's offset, so batches may repeat what is applied.
        let next = writer.applied().get(PARTITION).unwrap_or(0) as usize;
        writer.apply(&batch(&log, if volatile { known } else { world.random.random_range(0..=next) })).unwrap();
        writer.sync().unwrap();

        match world.random.random_range(0..6) {
            0..=2 => match unwritten.take() {
                None => unwritten = Some(writer.freeze(None).unwrap()),
                Some(seal) => drop(seal.write().unwrap()),
            },
            3 => {
                // A crash, perhaps in the middle of a seal and of a rewrite.
                break_off_a_rewrite(writer.tablet(), &mut world);
                drop((writer, unwritten.take()));
                writer = open();
                if !volatile {
                    writer.apply(&batch(&log, 0)).unwrap();
                }
            }
            _ => {}
        }

        rewrite_a_little(writer.tablet(), &mut world);

        let brute = Brute::new(&log);
        let (sent, events) = (log.len() as u64, brute.0.len() as u64);
        assert_eq!(
            writer.tablet().counts(),
            Counts { events, repeats: sent - events, rejected: sent.div_ceil(7) },
            "seed {seed}"
        );
        for _ in 0..20 {
            let (read, rows) = check_a_read(writer.tablet(), &brute, &mut world);
            answered[read] += usize::from(rows > 0);
        }
    }
}

#[test]
fn every_read_agrees_with_brute_force_through_seals_rewrites_and_crashes() {
    let seeds = super::seeds();
    let mut answered = [0; 4];
    for seed in 0..seeds {
        println!("seed {seed}");
        live_through(seed, &mut answered);
    }
    assert!(answered.iter().all(|count| *count as u64 > 30 * seeds), "too many answers were empty: {answered:?}");
}

fn crowd(count: i64, event: impl Fn(i64) -> Event) -> (tempfile::TempDir, Writer, Vec<Event>) {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = open_one(dir.path(), 7);
    let log: Vec<Event> = (0..count).map(|number| Event { kind: "car".into(), ..event(number) }).collect();
    writer.apply(&batch(&log, 0)).unwrap();
    (dir, writer, log)
}

pub fn all_pages(tablet: &Tablet, filter: &Filter, limit: usize) -> (Vec<Event>, usize) {
    let (mut events, mut pages) = (Vec::<Event>::new(), 0);
    loop {
        let answer = ask(
            tablet,
            filter,
            Question::Events(EventsQuestion {
                after: events.last().map(Event::key),
                descending: false,
                by_object: false,
            }),
            limit,
        );
        events.extend(events_of(&answer));
        pages += 1;
        if !answer.more {
            return (events, pages);
        }
    }
}

#[test]
fn a_crowd_in_one_cell_and_one_millisecond_is_kept_whole() {
    let id = |number| if number % 2 == 0 { "chatty".into() } else { format!("{number}") };
    let (_dir, mut writer, log) = crowd(80_000, |number| Event {
        id: id(number).into(),
        lat_e7: number as i32 / 8,
        lon_e7: number as i32 % 8,
        ..Event::default()
    });
    let brute = Brute::new(&log);
    for _ in 0..3 {
        for filter in [
            everything(),
            Filter { ids: vec!["chatty".into()], ..everything() },
            Filter { id_prefix: "1".into(), ..everything() },
        ] {
            assert!(all_pages(writer.tablet(), &filter, 30_000).0 == brute.events(&filter));
        }
        let nearest = ask(writer.tablet(), &everything(), Question::Nearest(NearestQuestion::default()), 1);
        assert_eq!(events_of(&nearest)[0].id, "1");
        writer.tablet().rewrite_all_rows().unwrap();
        writer.freeze(None).unwrap().write().unwrap();
    }
}

#[test]
fn large_attributes_shorten_pages_and_lose_nothing() {
    let attrs = format!(r#"{{"a":"{}"}}"#, "x".repeat(60_000));
    let (_dir, mut writer, log) = crowd(700, |number| Event {
        id: "a".into(),
        ts_ms: number * 37 % 700,
        attrs: attrs.clone(),
        ..Event::default()
    });
    writer.freeze(None).unwrap().write().unwrap();
    for _ in 0..2 {
        let (events, pages) = all_pages(writer.tablet(), &everything(), 1000);
        assert!(events == Brute::new(&log).0);
        assert_eq!(pages, 3);
        writer.tablet().rewrite_all_rows().unwrap();
    }
}

/// The other tests' objects jump about. These walk, so that whole runs of them are counted by their bounds.
#[test]
fn counts_of_objects_that_walk_agree_with_brute_force() {
    let (_dir, mut writer, log) = crowd(12_000, |number| {
        let (object, step) = (number as i32 % 200, number as i32 / 200);
        let (lat_e7, lon_e7) =
            (object * 7919 % 200 * 1500 + step * (object % 7 - 3) * 300, object * 1500 + step * (object % 5 - 2) * 400);
        Event { id: format!("a/{object}").into(), ts_ms: i64::from(step) * 1000, lat_e7, lon_e7, ..Event::default() }
    });
    writer.freeze(None).unwrap().write().unwrap();
    let (brute, mut world) = (Brute::new(&log), World::new(1));
    for round in 0..200 {
        let filter = if round % 4 == 0 { everything() } else { world.filter(&log) };
        let (resolution, step_ms) = (world.random.random_range(6..=10), [None, Some(45_000), Some(300_000)][round % 3]);
        let question =
            CellsQuestion { resolution, step_ms, count: world.random.random_range(0..2), ..CellsQuestion::default() };
        assert_eq!(
            ask(writer.tablet(), &filter, Question::Cells(question.clone()), 100_000).cells,
            brute.cells(&filter, &question)
        );
    }
}

#[test]
fn counts_by_the_hour_and_by_an_attribute_with_few_values_come_from_the_index() {
    let (_dir, mut writer, log) = crowd(12_000, |number| {
        let (object, step) = (number as i32 % 40, number as i32 / 40);
        let attrs = match (object + step / 7) % 5 {
            0 => String::new(),
            1 => r#"{"free":null,"late":2}"#.into(),
            turn => format!(r#"{{"free":{},"many":{step},"status":"s{turn}"}}"#, step / 5 % 2),
        };
        let (lat_e7, lon_e7) = (object * 9000 + step * (object % 7 - 3) * 300, object * 7919 % 40 * 9000 + step * 500);
        Event {
            id: format!("a/{object}").into(),
            ts_ms: i64::from(step) * 70_000,
            lat_e7,
            lon_e7,
            attrs,
            ..Event::default()
        }
    });
    writer.freeze(None).unwrap().write().unwrap();
    writer.tablet().rewrite_all_rows().unwrap();
    let circle = hexwake_model::wire::Circle { lat: 0.02, lon: 0.02, radius_m: 1700.0 };
    type Test = fn(&serde_json::Value) -> bool;
    let cases: [(&str, Test, _, _); _] = [
        ("", |_| true, Some(HOUR_MS), true),
        ("", |_| true, Some(2 * HOUR_MS), true),
        ("", |_| true, Some(HOUR_MS / 2), false),
        ("status = 's2'", |it| it["status"] == "s2", None, true),
        ("status <> 's2'", |it| it["status"] == "s3" || it["status"] == "s4", Some(24 * HOUR_MS), true),
        ("status IS NULL OR status > 's3'", |it| it["status"].is_null() || it["status"] == "s4", None, true),
        ("late >= 2", |it| it["late"] == 2, None, true),
        ("free = 1", |it| it["free"] == 1, None, false),
        ("many > 100", |it| it["many"].as_i64() > Some(100), None, false),
        ("status = 's2' OR late = 2", |it| it["status"] == "s2" || it["late"] == 2, None, false),
        ("status = 's2'", |it| it["status"] == "s2", Some(HOUR_MS), false),
    ];
    for (condition, test, step_ms, is_stored) in cases {
        let passing = log.iter().filter(|event| test(&serde_json::from_str(&event.attrs).unwrap_or_default()));
        let brute = Brute::new(&Vec::from_iter(passing.cloned()));
        for (resolution, shape) in [5, 7, 8].into_iter().flat_map(|it| [(it, None), (it, Some(circle))]) {
            let shape = shape.map(hexwake_model::wire::filter::Shape::Circle);
            let filter = Filter { condition: condition.into(), shape, ..everything() };
            let question = CellsQuestion { resolution, step_ms, ..CellsQuestion::default() };
            let answer = ask(writer.tablet(), &filter, Question::Cells(question.clone()), 100_000);
            let expected = brute.cells(&Filter { condition: String::new(), ..filter.clone() }, &question);
            assert_eq!(answer.cells, expected, "{question:?} of {filter:?}");
            assert!(!is_stored || filter.shape.is_some() || answer.scanned == 0, "{question:?} of {filter:?}");
        }
    }
}

/// The writer needs the locks, so a step of a read may take long only while it holds none.
#[test]
fn a_slow_polygon_is_tested_without_a_lock_and_stops_when_it_is_cancelled() {
    let (_dir, writer, _) = crowd(300, |number| Event {
        id: format!("{number}").into(),
        lat_e7: 50,
        lon_e7: number as i32,
        ..Event::default()
    });
    let teeth = (0..4000).map(|tooth| (tooth % 2 * 100, tooth)).chain([(-1, 4000), (-1, 0)]);
    let (lat_e7, lon_e7) = teeth.unzip();
    let comb = filter::Shape::Polygon(Rings { rings: vec![Ring { part: 0, lat_e7, lon_e7 }] });
    let cover = cover(&Shape::new(&comb).unwrap(), writer.tablet().layout().cell_resolution());
    let filter = Filter { shape: Some(comb), cover, ..everything() };
    let questions = [
        Question::Events(EventsQuestion::default()),
        Question::Latest(LatestQuestion::default()),
        Question::Nearest(NearestQuestion::default()),
        Question::Cells(CellsQuestion { count: Count::Latest.into(), ..CellsQuestion::default() }),
    ];
    for (question, stop_at) in questions.iter().flat_map(|question| [(question, u32::MAX), (question, 100)]) {
        let (tablet, steps, outer) = (writer.tablet().clone(), Arc::new(AtomicU32::new(0)), Cancel::default());
        let hook = {
            let (steps, outer) = (steps.clone(), outer.clone());
            move || {
                assert!(tablet.objects.try_write().is_some() && tablet.view().active.try_write().is_some());
                if steps.fetch_add(1, Ordering::Relaxed) == stop_at {
                    outer.cancel();
                }
            }
        };
        let read = Read::new(filter.clone(), question.clone(), rows(1000), 0).unwrap();
        let outcome = writer.tablet().read(&read, &outer.with_hook(hook));
        if stop_at == 100 {
            assert!(matches!(outcome, Err(Error::Cancelled)), "{question:?}");
        } else {
            assert!(outcome.is_ok() && steps.load(Ordering::Relaxed) > 300, "{question:?}");
        }
    }
}

#[test]
fn a_read_in_memory_gives_up_on_the_disk_and_at_its_deadline() {
    let (dir, mut world) = (tempfile::tempdir().unwrap(), World::new(1));
    let log = Vec::from_iter((0..100).map(|_| world.event(&[])));
    let read = Read::new(everything(), Question::Events(EventsQuestion::default()), rows(1000), 0).unwrap();
    let found_within = |writer: &Writer, seconds| {
        let answer = writer.tablet().read_in_memory(&read, Instant::now() + Duration::from_secs(seconds));
        answer.map(|answer| events_of(&answer).len())
    };
    let mut writer = open_one(dir.path(), 6);
    writer.apply(&batch(&log, 0)).unwrap();
    assert_eq!((found_within(&writer, 60), found_within(&writer, 0)), (Some(100), None));

    super::removal::sweep(&mut writer, crate::Sweep { now_ms: 0, exact: true });
    writer.close(None).unwrap();
    let writer = open_one(dir.path(), 6);
    assert_eq!(found_within(&writer, 60), None);
    assert_eq!(events_of(&writer.tablet().read(&read, &Cancel::default()).unwrap()).len(), 100);
}
