//! What a large fleet costs in rows, bytes and files, and that no read holds up a rewrite.

use hexwake_model::Event;
use hexwake_model::stored::Erasure;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{CellsQuestion, Circle, EventsQuestion, Filter, filter};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::brute::Brute;
use super::reads::{TINY, all_pages, ask, batch, events_of, everything, open_one, open_sized};
use super::removal::{choice_of, sweep};
use super::segments::{EXACT, add, car, segment_files};
use super::world::HOUR_MS;
use crate::{Backlog, Counts, Pace, Sizes, Tablet, Writer, verify};

/// One report of each van, within 20 s and a square of 3 km.
fn round(number: i64, vans: i64) -> Vec<Event> {
    let mut random = Pcg64::seed_from_u64(number as u64);
    let report = |van: i64| Event {
        lat_e7: random.random_range(0..270_000),
        lon_e7: random.random_range(0..270_000),
        attrs: format!(r#"{{"driver":"Driver {van}","speed":{}.5,"status":"driving"}}"#, random.random_range(0..60)),
        ..car(van, number * 20_000 + van * 20_000 / vans)
    };
    (0..vans).map(report).collect()
}

fn stored_rows(tablet: &Tablet) -> usize {
    tablet.db.iterator_cf(tablet.events_family(), rocksdb::IteratorMode::Start).count()
}

fn latest(tablet: &Tablet) -> Vec<Event> {
    events_of(&ask(tablet, &everything(), Question::Latest(Default::default()), 100_000))
}

#[test]
fn a_seal_of_one_event_for_each_object_writes_few_rows_and_no_latest_positions() {
    const VANS: i64 = 50_000;
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 9);
    add(&mut writer, &mut log, round(0, VANS));
    for number in 1..3 {
        let (before, rows) = (writer.tablet().db.latest_sequence_number(), stored_rows(writer.tablet()));
        writer.tablet().flush().unwrap();
        let disk_bytes = writer.tablet().disk_bytes();
        add(&mut writer, &mut log, round(number, VANS));
        let rows = stored_rows(writer.tablet()) - rows;
        assert!(rows < VANS as usize / 100, "{rows} rows");
        // The two others are the directory and the state.
        assert_eq!(writer.tablet().db.latest_sequence_number() - before, rows as u64 + 2);
        let bytes = (writer.tablet().disk_bytes() - disk_bytes) / VANS as u64;
        assert!((1..80).contains(&bytes), "{bytes} bytes an event");
    }

    // The rows outlive their rewrite until the pages have caught up, and a crash at any moment finds every position.
    writer.tablet().rewrite_all_rows().unwrap();
    let (expected, mut seals) = (Brute::new(&log).latest(&everything(), None), 0);
    while stored_rows(writer.tablet()) > 0 {
        assert!(seals < 2, "the pages never catch up");
        drop(writer);
        writer = open_one(dir.path(), 9);
        assert!(latest(writer.tablet()) == expected);
        (0..=seals).for_each(|_| add(&mut writer, &mut log, []));
        writer.tablet().rewrite(0, Pace::Busy).unwrap();
        seals += 1;
    }
    drop(writer);
    assert!(seals > 0 && latest(open_one(dir.path(), 9).tablet()) == expected);
}

#[test]
fn a_clean_stop_leaves_no_rows_that_are_in_segments() {
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 9);
    (0..3).for_each(|number| add(&mut writer, &mut log, round(number, 50_000)));
    writer.tablet().rewrite_all_rows().unwrap();
    assert!(stored_rows(writer.tablet()) > 0);
    writer.close(None).unwrap();
    let writer = open_one(dir.path(), 9);
    assert_eq!(stored_rows(writer.tablet()), 0);
    assert!(latest(writer.tablet()) == Brute::new(&log).latest(&everything(), None));
}

#[test]
fn the_newest_events_of_a_crowded_cell_cost_little_in_the_head_and_in_rows() {
    let dir = tempfile::tempdir().unwrap();
    let (mut writer, log) = (open_one(dir.path(), 4), [round(0, 100_000), round(1, 100_000)].concat());
    writer.apply(&batch(&log, 0)).unwrap();
    let circle = filter::Shape::Circle(Circle { lat: 0.01, lon: 0.01, radius_m: 300.0 });
    let brute = Brute::new(&log);
    // A head has them by time. Rows have them by place, so each of the 10, and of a few more, may cost one. A thirtieth of
    // them are in the circle.
    for most_in_circle in [1000, 12_000] {
        for (shape, most) in [(None, 16 * 256), (Some(circle.clone()), most_in_circle)] {
            for descending in [false, true] {
                let filter = Filter { shape: shape.clone(), ..everything() };
                let answer = ask(
                    writer.tablet(),
                    &filter,
                    Question::Events(EventsQuestion { after: None, descending, by_object: false }),
                    10,
                );
                let mut expected = brute.events(&filter);
                descending.then(|| expected.reverse());
                assert_eq!(events_of(&answer), expected[..10]);
                assert!(answer.scanned < most, "scanned {} for {shape:?}", answer.scanned);
            }
        }
        writer.freeze(None).unwrap().write().unwrap();
    }
}

#[test]
fn a_few_fast_clocks_make_no_large_segment_look_new() {
    let (dir, now_ms) = (tempfile::tempdir().unwrap(), hexwake_model::time::now_ms());
    let mut writer = open_one(dir.path(), 6);
    let report = |van: i64| car(van, if van % 100 == 0 { now_ms + HOUR_MS / 2 } else { now_ms - 600_000 + van });
    add(&mut writer, &mut Vec::new(), (0..20_000).map(report));
    for _ in ["in rows", "in segments"] {
        let filter = Filter { from_ms: now_ms - 60_000, ..everything() };
        let answer = ask(writer.tablet(), &filter, Question::Events(EventsQuestion::default()), 1000);
        assert!(events_of(&answer).len() == 200 && answer.scanned < 2500, "scanned {}", answer.scanned);
        writer.tablet().rewrite_all_rows().unwrap();
    }
}

#[test]
fn a_prefix_and_a_page_of_the_latest_look_at_no_more_in_a_fleet_ten_times_as_large() {
    let scanned = |vans: i64| {
        let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
        let mut writer = open_one(dir.path(), 6);
        add(&mut writer, &mut log, (0..vans).map(|van| car(format!("{van:05}"), van * 7 % 1000)));
        let prefix = Filter { id_prefix: "0012".into(), ..everything() };
        let by_name = Question::Latest(Default::default());
        let (page, of_prefix) =
            (ask(writer.tablet(), &everything(), by_name.clone(), 100), ask(writer.tablet(), &prefix, by_name, 100));
        assert_eq!((events_of(&page), events_of(&of_prefix)), (log[..100].to_vec(), log[120..130].to_vec()));
        [page.scanned, of_prefix.scanned]
    };
    assert_eq!(scanned(30_000), scanned(3000));
}

#[test]
fn erasures_that_wait_for_a_sweep_are_tested_only_on_the_objects_that_they_touch() {
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 6);
    let event = |n: i64| Event { attrs: format!(r#"{{"driver":"d{}"}}"#, n % 1000), ..car(n % 500, n * 10) };
    add(&mut writer, &mut log, (0..100_000).map(event));
    sweep(&mut writer, EXACT);
    for driver in 0..25 {
        let filter = Filter { condition: format!("driver = 'd{driver}'"), ..everything() };
        writer.erase(Erasure::of_events(choice_of(&filter), 0)).unwrap();
    }
    let tested = |tablet: &Tablet| {
        let masks = tablet.view().masks;
        (0..500).filter(|object| masks.of_seal(0).may_hide(*object..=*object, 0..=i64::MAX - 1)).count()
    };
    assert_eq!(tested(writer.tablet()), 500);
    writer.tablet().narrow_masks().unwrap();
    assert_eq!(tested(writer.tablet()), 25);
    let question = Question::Cells(CellsQuestion { resolution: 5, ..CellsQuestion::default() });
    let answer = ask(writer.tablet(), &everything(), question, 100);
    assert_eq!(answer.cells.iter().map(|cell| cell.count).sum::<u64>(), 97_500);
}

fn come_to_rest(writer: &Writer, now_ms: i64) {
    while writer.tablet().rewrite(now_ms, Pace::Busy).unwrap() {}
    assert_eq!(writer.tablet().backlog(now_ms), Backlog::default());
}

/// Each generation fills several parts, as that of a large fleet does.
#[test]
fn files_follow_the_bytes_and_a_track_opens_few_of_them() {
    let sizes = Sizes { file_bytes: 64 << 10, ..TINY };
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_sized(dir.path(), 6, sizes);
    let mut most_backlog = Backlog::default();
    for number in 0..540 {
        add(&mut writer, &mut log, round(number, 300));
        most_backlog.rows = most_backlog.rows.max(writer.tablet().backlog(0).rows);
        writer.tablet().rewrite_rows(Pace::Busy).unwrap();
        most_backlog.merges = most_backlog.merges.max(writer.tablet().backlog(0).merges);
        come_to_rest(&writer, number * 20_000);
    }
    assert_eq!(most_backlog, Backlog { rows: 3000, merges: 21_000 });
    come_to_rest(&writer, 3 * HOUR_MS);

    // Of 54 generations in three periods, each period keeps three sequences, and each of those a file that is not full.
    let (tablet, segments) = (writer.tablet(), writer.tablet().view().segments);
    let bytes: u64 = segments.iter().map(|segment| segment.info.file_bytes).sum();
    assert!(segments.len() as u64 <= bytes / sizes.file_bytes + 9, "{} files of {bytes} bytes", segments.len());
    assert!(segments.iter().all(|segment| segment.info.file_bytes < 2 * sizes.file_bytes));
    assert!(segments.len() > 20 && segment_files(tablet.db.path()).len() == segments.len());
    let with_track = segments.iter().filter(|segment| !crate::segment::objects_in(&segment.info, &[7]).is_empty());
    assert_eq!(with_track.count(), 9);
    drop((segments, writer));

    let (writer, brute) = (open_sized(dir.path(), 6, sizes), Brute::new(&log));
    let track = Filter { ids: vec!["7".into()], ..everything() };
    assert!(all_pages(writer.tablet(), &track, 1000).0 == brute.events(&track));
    let cached_for_track = writer.tablet().indexes.bytes();
    assert!(all_pages(writer.tablet(), &everything(), 100_000).0 == brute.0);
    assert!(cached_for_track < writer.tablet().indexes.bytes() / 3);
    drop(writer);
    assert_eq!(verify(dir.path()).unwrap().next().unwrap().unwrap(), log.len() as u64);
}

#[test]
fn a_long_read_holds_up_no_rewrite_and_no_merge_and_keeps_its_events() {
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 6);
    add(&mut writer, &mut log, round(0, 100));
    let tablet = writer.tablet().clone();
    let (expected, state) = (Brute::new(&log).0, std::sync::Arc::new(parking_lot::Mutex::new((writer, log))));
    let shared = state.clone();
    // This runs within the read, so a rewrite that waited for the read would never end.
    let meanwhile = crate::Cancel::default().with_hook(move || {
        let (writer, log) = &mut *shared.lock();
        for number in log.len() as i64 / 100..60 {
            add(writer, log, round(number, 100));
            come_to_rest(writer, 0);
        }
    });
    let read = crate::Read::new(everything(), Question::Events(EventsQuestion::default()), super::reads::rows(100), 0);
    assert_eq!(events_of(&tablet.read(&read.unwrap(), &meanwhile).unwrap()), expected);
    assert!(tablet.view().rows.is_empty() && tablet.segment_count() <= 2 && stored_rows(&tablet) > 0);

    let (writer, log) = &mut *state.lock();
    add(writer, log, []);
    come_to_rest(writer, 0);
    assert_eq!(stored_rows(&tablet), 0);
}

#[test]
fn each_day_of_an_import_is_written_once_and_its_repeats_are_found() {
    let (dir, mut log) = (tempfile::tempdir().unwrap(), Vec::new());
    let mut writer = open_one(dir.path(), 6);
    add(&mut writer, &mut log, (0..40 * 2400).map(|number| car(number % 10, number * HOUR_MS / 2400)));
    for is_rewritten in [false, true] {
        let again = log[..40 * 2400].to_vec();
        add(&mut writer, &mut log, again);
        let Counts { events, repeats, .. } = writer.tablet().counts();
        assert_eq!((events, repeats), (96_000, if is_rewritten { 192_000 } else { 96_000 }));
        sweep(&mut writer, EXACT);
    }
    let numbers = Vec::from_iter(writer.tablet().view().segments.iter().map(|segment| segment.info.number));
    assert_eq!((numbers, stored_rows(writer.tablet())), (Vec::from_iter(1..=40), 0));
}
