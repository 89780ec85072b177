//! Weeks of history in segments: rewrites, stored counts, damage, and what upkeep costs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{CellsQuestion, EventsQuestion, Filter};
use hexwake_model::{Event, Point};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::brute::Brute;
use super::reads::{all_pages, ask, batch, check_a_read, erase, events_of, everything, open_one, rows, sizes_for};
use super::removal::{open_with, sweep};
use super::world::{HOUR_MS, World};
use crate::{Cancel, Options, Pace, Read, Retention, Rule, Sweep, Tablet, Writer, verify};

const DAY_MS: i64 = 24 * HOUR_MS;
pub const EXACT: Sweep = Sweep { now_ms: 0, exact: true };

/// It may leave a generation half rewritten.
pub fn rewrite_a_little(tablet: &Tablet, world: &mut World) {
    let rows = tablet.view().rows;
    if let Some(one) = rows.choose(&mut world.random).filter(|_| world.random.random_ratio(1, 3)) {
        let of_period = rows.iter().filter(|group| group.directory.period == one.directory.period);
        tablet.rewrite_groups(&Vec::from_iter(of_period.cloned())).unwrap();
    }
    drop(rows);
    for _ in 0..world.random.random_range(0..3) {
        tablet.rewrite(world.now_ms, Pace::Busy).unwrap();
    }
}

pub fn segment_files(dir: &Path) -> BTreeSet<PathBuf> {
    let files = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "seg")).collect()
}

/// Leaves the files as a crash would: while a segment is being written, or when it has just replaced its sources.
/// The tablet must then be opened again.
pub fn break_off_a_rewrite(tablet: &Tablet, world: &mut World) {
    let (dir, now_ms) = (tablet.db.path(), world.now_ms);
    let sources: Vec<_> = segment_files(dir).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    // This read keeps the rewrite from deleting its rows.
    let _view = tablet.view();
    match world.random.random_range(0..3) {
        0 => drop(tablet.rewrite_all_rows().unwrap()),
        1 => drop(tablet.rewrite(now_ms, Pace::Busy).unwrap()),
        _ => {}
    }
    sources.iter().filter(|(_, path)| !path.exists()).for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    let next = tablet.next_segment.load(std::sync::atomic::Ordering::Relaxed);
    fs::write(crate::segment::path_of(dir, next), "half a segment").unwrap();
}

/// Objects that walk, so that cells have many events each. Some upload late, or twice.
struct Walkers(Vec<Point>);

impl Walkers {
    fn events(&mut self, world: &mut World, earlier: &[Event], count: usize, step_ms: i64) -> Vec<Event> {
        let event = |_| {
            world.now_ms += step_ms;
            let number = world.random.random_range(0..self.0.len());
            let at = &mut self.0[number];
            let mut step = || f64::from(world.random.random_range(-1000..1000)) / 1e6;
            *at = Point::new((at.lat() + step()).clamp(-90.0, 90.0), (at.lon() + step() + 540.0) % 360.0 - 180.0)
                .unwrap();
            let late_ms = if world.random.random_ratio(1, 50) { world.random.random_range(0..5 * DAY_MS) } else { 0 };
            let repeat = earlier.choose(&mut world.random).filter(|_| world.random.random_ratio(1, 50));
            repeat.cloned().unwrap_or_else(|| Event {
                kind: ["taxi", "bus", "船"][number % 3].into(),
                id: format!("{}/{number}", ["a", "ab", "é"][number % 3]).into(),
                ts_ms: world.now_ms - late_ms,
                lat_e7: at.lat_e7,
                lon_e7: at.lon_e7,
                attrs: world.attrs(),
            })
        };
        (0..count).map(event).collect()
    }
}

pub fn add(writer: &mut Writer, log: &mut Vec<Event>, events: impl IntoIterator<Item = Event>) {
    let known = log.len();
    log.extend(events);
    writer.apply(&batch(log, known)).unwrap();
    writer.freeze(None).unwrap().write().unwrap();
}

/// Returns how many counts came in part from the segments' indexes.
fn live_for_weeks(seed: u64) -> usize {
    let (dir, mut world) = (tempfile::tempdir().unwrap(), World::new(seed));
    let open = || {
        crate::open(dir.path(), &Options { shards: Some(1), sizes: sizes_for(seed), ..Options::default() })
            .unwrap()
            .remove(0)
    };
    let mut walkers = Walkers((0..12).map(|_| world.point()).collect());
    let (mut writer, mut log, mut held, mut from_index) = (open(), Vec::new(), Vec::new(), 0);
    for round in 1..=42 {
        let events = walkers.events(&mut world, &log, 1200, DAY_MS / 2400);
        held.extend_from_slice(&events);
        add(&mut writer, &mut log, events);
        rewrite_a_little(writer.tablet(), &mut world);
        match world.random.random_range(0..12) {
            0 => {
                let Event { kind, id, .. } = log.choose(&mut world.random).unwrap();
                erase(&mut writer, kind, id);
                held.retain(|event| (&event.kind, &event.id) != (kind, id));
            }
            1 | 2 => {
                break_off_a_rewrite(writer.tablet(), &mut world);
                drop(writer);
                writer = open();
                let listed = writer.tablet().view().segments.iter().map(|segment| segment.path().into()).collect();
                assert_eq!(segment_files(writer.tablet().db.path()), listed);
            }
            3 | 4 => drop(sweep(&mut writer, Sweep { now_ms: world.now_ms, exact: true })),
            _ => {}
        }
        if round % 14 != 0 {
            continue;
        }
        let brute = Brute::new(&held);
        for turn in 0..40 {
            check_a_read(writer.tablet(), &brute, &mut world);
            let filter = if turn < 4 { everything() } else { world.filter(&brute.0) };
            let question = CellsQuestion {
                resolution: [3, 5, 6, 7, 8][turn % 5],
                count: world.random.random_range(0..2),
                step_ms: *[None, None, Some(DAY_MS / 24), Some(DAY_MS), Some(7 * DAY_MS)]
                    .choose(&mut world.random)
                    .unwrap(),
                ..CellsQuestion::default()
            };
            let answer = ask(writer.tablet(), &filter, Question::Cells(question.clone()), 100_000);
            assert_eq!(answer.cells, brute.cells(&filter, &question), "{question:?} of {filter:?}");
            from_index += usize::from(answer.scanned < answer.cells.iter().map(|cell| cell.count).sum());
        }
    }
    sweep(&mut writer, Sweep { now_ms: world.now_ms, exact: true });
    drop(writer);
    assert_eq!(verify(dir.path()).unwrap().next().unwrap().unwrap(), Brute::new(&held).0.len() as u64);
    from_index
}

#[test]
fn three_weeks_agree_with_brute_force_through_late_events_rewrites_erasures_and_crashes() {
    let seeds = super::seeds().div_ceil(8);
    let from_index: usize = (0..seeds).inspect(|seed| println!("seed {seed}")).map(live_for_weeks).sum();
    assert!(from_index as u64 > 3 * seeds, "only {from_index} counts came from an index");
}

pub fn car(id: impl ToString, ts_ms: i64) -> Event {
    Event { kind: "car".into(), id: id.to_string().into(), ts_ms, lat_e7: ts_ms as i32 % 1000, ..Event::default() }
}

#[test]
fn any_damage_to_a_segment_is_found_by_verify_and_named_by_a_read() {
    let (dir, mut world, mut log) = (tempfile::tempdir().unwrap(), World::new(2), Vec::new());
    let mut writer = open_one(dir.path(), 7);
    let events = Walkers(vec![Point::default(); 3]).events(&mut world, &[], 300, 1);
    add(&mut writer, &mut log, events);
    sweep(&mut writer, EXACT);
    let path = writer.tablet().view().segments[0].path().to_owned();
    writer.close(None).unwrap();
    let (whole, name) = (fs::read(&path).unwrap(), path.to_str().unwrap());

    let flipped = (0..whole.len()).rev().step_by(whole.len() / 60).map(|place| {
        let mut bytes = whole.clone();
        bytes[place] ^= 1 << (place % 8);
        Some(bytes)
    });
    let mut failed_reads = 0;
    for damaged in flipped.chain([Some(whole[..whole.len() / 2].to_vec()), Some(Vec::new()), None]) {
        damaged.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        let flaw = verify(dir.path()).unwrap().next().unwrap().unwrap_err().to_string();
        assert!(flaw.contains(name), "{flaw}");
        let read = Read::new(everything(), Question::Events(EventsQuestion::default()), rows(1000), 0).unwrap();
        let opened = crate::open(dir.path(), &Options::default());
        assert_eq!(opened.is_ok(), fs::read(&path).is_ok_and(|bytes| bytes.len() == whole.len()));
        match opened.and_then(|writers| writers[0].tablet().read(&read, &Cancel::default())) {
            // The damage is in an index that this read does not need.
            Ok(answer) => assert_eq!(events_of(&answer), Brute::new(&log).0),
            Err(error) => failed_reads += usize::from(error.to_string().contains(name) || panic!("{error}")),
        }
    }
    assert!(failed_reads > 40, "{failed_reads}");
}

#[test]
fn attributes_of_any_form_come_back_as_they_were() {
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 7);
    let wide = Vec::from_iter((100..400).map(|key| format!(r#""k{key}":{key}"#))).join(",");
    let numbers = [
        "0",
        "-0.0",
        "1.50",
        "1.5",
        "100",
        "-999999999.999999999",
        "1000000000.5",
        "-999999999999999999",
        "9223372036854775808",
    ];
    let attrs = |number: usize| match number % 4 {
        0 => format!(r#"{{"a":{}}}"#, numbers[number / 4 % numbers.len()]),
        1 => format!(r#"{{"a":"{number}","b":{{"c":[{number}],"d":null,"e":{{}}}}}}"#),
        2 if number % 1000 == 2 => format!(r#"{{"a":1,{wide}}}"#),
        _ => format!(r#"{{"a":1,"key \"{number}\":":true}}"#),
    };
    // These are more layouts, columns and texts than a segment has room for.
    add(
        &mut writer,
        &mut log,
        (0..30_000).map(|number| Event { attrs: attrs(number), ..car(number % 7, number as i64) }),
    );
    sweep(&mut writer, EXACT);
    let brute = Brute::new(&log);
    for condition in ["", "a = 1", "a > 1"] {
        let filter = Filter { condition: condition.into(), ..everything() };
        assert!(all_pages(writer.tablet(), &filter, 100_000).0 == brute.events(&filter), "{condition}");
    }
}

#[test]
fn events_in_200_000_periods_share_a_few_files() {
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 7);
    add(&mut writer, &mut log, (0..200_000).map(|number| car(number % 100, -number * HOUR_MS)));
    // They share one group of rows too, so they cost a read no more than others until they are rewritten.
    assert_eq!(writer.tablet().view().rows.len(), 1);
    while writer.tablet().rewrite(0, Pace::Idle).unwrap() {}
    let view = writer.tablet().view();
    assert!(view.segments.len() <= 2 && view.rows.is_empty());
    let question = CellsQuestion { resolution: 8, ..CellsQuestion::default() };
    let answer = ask(writer.tablet(), &everything(), Question::Cells(question), 10);
    assert_eq!((answer.cells[0].count, answer.scanned), (200_000, 0));
}

#[test]
fn a_sweep_rewrites_only_the_segments_that_it_must() {
    let other_kinds = Rule { max_age: Some(Duration::from_secs(4 * 3600)), ..Rule::default() };
    let retention = Retention { other_kinds, kinds: [("ship".into(), Rule::default())].into() };
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_with(dir.path(), &retention);
    let event = |number: i64| Event {
        kind: ["car", "ship"][number as usize % 2].into(),
        ..car(number % 50, number * HOUR_MS / 6000)
    };
    add(&mut writer, &mut log, (0..30_000).map(event).chain((0..100).map(|number| car("gone", 3 * HOUR_MS + number))));
    sweep(&mut writer, EXACT);
    let files = || segment_files(&dir.path().join("tablet-000"));
    let before = files();
    assert_eq!(before.len(), 10);

    // The kind that is kept has files of its own, so expiry writes none.
    assert_eq!(sweep(&mut writer, Sweep { now_ms: 6 * HOUR_MS, exact: false }), 6000);
    let after_expiry = files();
    assert!(after_expiry.len() == 8 && after_expiry.is_subset(&before));

    erase(&mut writer, "car", "gone");
    assert_eq!(sweep(&mut writer, EXACT), 100);
    assert_eq!((files().len(), files().difference(&after_expiry).count()), (8, 1));
}

#[test]
fn a_sweep_that_fails_has_removed_what_it_could() {
    let other_kinds = Rule { max_age: Some(Duration::from_secs(4 * 3600)), ..Rule::default() };
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_with(dir.path(), &Retention { other_kinds, ..Retention::default() });
    add(&mut writer, &mut log, (0..9000).map(|number| car(number % 3, number * HOUR_MS / 3000)));
    sweep(&mut writer, EXACT);
    let (tablet, later) = (writer.tablet().clone(), Sweep { now_ms: 5 * HOUR_MS, exact: true });

    // No new segment can be written, as on a full disk.
    let next = crate::segment::path_of(tablet.db.path(), 4);
    fs::create_dir(&next).unwrap();
    add(&mut writer, &mut log, [car(0, 5 * HOUR_MS)]);
    assert!(tablet.sweep(later).unwrap_err().to_string().contains("000004.seg"));
    assert_eq!(tablet.counts().events, 6001);
    fs::remove_dir(next).unwrap();

    let damaged = tablet.view().segments[0].path().to_owned();
    fs::write(&damaged, "damaged").unwrap();
    erase(&mut writer, "car", "1");
    add(&mut writer, &mut log, []);
    assert!(tablet.sweep(later).unwrap_err().to_string().contains(damaged.to_str().unwrap()));
    assert_eq!(tablet.counts().events, 5001);
}

#[test]
fn late_events_do_not_have_a_large_segment_rewritten() {
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 7);
    add(&mut writer, &mut log, (0..20_000).map(|number| car(number % 50, number)));
    sweep(&mut writer, EXACT);
    let large = writer.tablet().view().segments[0].path().to_owned();
    for round in 0..30 {
        add(&mut writer, &mut log, [car("late", round), car(round, round)]);
        writer.tablet().rewrite_all_rows().unwrap();
        while writer.tablet().rewrite(DAY_MS, Pace::Busy).unwrap() {}
    }
    assert!(large.exists() && writer.tablet().segment_count() <= 3);
    assert_eq!((writer.tablet().counts().events, writer.tablet().counts().repeats), (20_030, 30));
}
