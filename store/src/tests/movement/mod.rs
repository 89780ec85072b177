//! The reports on movement against a plain model, for dirty tracks in heads, rows and segments.

mod model;
mod question;

use std::collections::BTreeMap;

use hexwake_model::stored::Corridor;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{Circle, Filter, Finding, filter};
use hexwake_model::{Event, Point};
use hexwake_reports::StopRule;
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use self::model::{Model, Row};
use self::question::{Asked, ContactsReport, Report, VisitsReport};
use super::brute::Brute;
use super::reads::{ask, batch, erase, everything, open_one};
use super::segments::rewrite_a_little;
use super::sphere::offset;
use super::world::{HOUR_MS, World};
use crate::{Pace, Tablet};

fn pick<T: Copy>(random: &mut Pcg64, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

fn within(random: &mut Pcg64, reach_m: f64) -> [f64; 2] {
    [0, 1].map(|_| random.random_range(-reach_m..reach_m))
}

/// A van that drives, parks, drifts, sleeps and jumps. Each event comes with the time at which it arrives.
fn track(random: &mut Pcg64, centre: Point, id: &str, events: usize) -> Vec<(i64, Event)> {
    let kind = pick(random, &["van", "van", "bus"]);
    let (mut ts_ms, mut at_m, mut step_m) = (random.random_range(-HOUR_MS..0), within(random, 1500.0), [0.0; 2]);
    let mut bad_fixes = pick(random, &[0, 0, 1, 5, 50]);
    let (mut delay_ms, mut a) = (0, 1);
    let next = |_| {
        if random.random_ratio(1, 12) {
            let speed = pick(random, &[0.001, 0.001, 15.0, 300.0, 300.0]);
            step_m = [0, 1].map(|axis| random.random_range(-speed..speed) - at_m[axis] * speed / 4000.0);
            delay_ms = pick(random, &[0, 0, 0, 0, 5 * HOUR_MS]);
            a = pick(random, &[1, 1, 2]);
        }
        let is_unusual = random.random_ratio(1, 25);
        ts_ms += if is_unusual {
            pick(random, &[0, 0, 1, 600_000, 600_001, HOUR_MS])
        } else {
            pick(random, &[10_000, 30_000])
        };
        at_m = [0, 1].map(|axis| at_m[axis] + step_m[axis]);
        let is_wild = random.random_ratio(1, 60);
        let reach_m = if is_wild { pick(random, &[300.0, 20_000.0, 4e6]) } else { 6.0 };
        let noise_m = if bad_fixes > 0 { [9e5, 0.0] } else { within(random, reach_m) };
        bad_fixes -= i32::from(bad_fixes > 0);
        let Point { lat_e7, lon_e7 } = offset(centre, [0, 1].map(|axis| at_m[axis] + noise_m[axis]));
        let attrs = format!(r#"{{"a":{a}}}"#);
        (ts_ms + delay_ms, Event { kind: kind.into(), id: id.into(), ts_ms, lat_e7, lon_e7, attrs })
    };
    (0..events).map(next).collect()
}

fn filter(world: &mut World, centre: Point, log: &[Event]) -> Filter {
    let mut filter = everything();
    if world.random.random_ratio(1, 3) {
        filter.from_ms = world.time(log);
    }
    if world.random.random_ratio(1, 4) {
        filter.to_ms = world.time(log);
    }
    let random = &mut world.random;
    let [here, there] = [0, 1].map(|_| {
        let reach_m = pick(random, &[1000.0, 1000.0, 9000.0]);
        offset(centre, within(random, reach_m))
    });
    let radius_m = pick(random, &[5.0, 150.0, 900.0]);
    filter.shape = match random.random_range(0..5) {
        0 | 1 => Some(filter::Shape::Circle(Circle { lat: here.lat(), lon: here.lon(), radius_m })),
        2 => Some(filter::Shape::Corridor(Corridor { lines: vec![[here, there].into_iter().collect()], radius_m })),
        _ => None,
    };
    match random.random_range(0..8) {
        0 => filter.kinds = vec!["van".into()],
        1 => filter.ids = vec!["1".into(), "2".into()],
        2 => filter.id_prefix = "1".into(),
        3 | 4 => filter.condition = "a = 1".into(),
        _ => {}
    }
    filter
}

/// Follows the cursor to the end.
fn findings(tablet: &Tablet, filter: &Filter, question: &Asked, limit: usize) -> Vec<Finding> {
    let (mut all, mut totals) = (Vec::<Finding>::new(), Vec::new());
    loop {
        let after = all.last().and_then(|last| last.key.clone());
        let answer = ask(tablet, filter, Question::Movement(question.sent(after)), limit);
        assert!(answer.findings.len() == limit || !answer.more && answer.findings.len() < limit);
        all.extend(answer.findings);
        totals.push(answer.total as usize);
        if !answer.more {
            let is_list = matches!(question.report, Report::Objects { .. });
            assert!(!is_list || totals.iter().all(|total| *total == all.len()));
            return all;
        }
    }
}

fn row(report: &Report, finding: &Finding) -> Row {
    let (kind, id, ..) = finding.sort_key();
    let (values, line) = (&finding.values, Vec::from_iter(finding.line.iter().flat_map(|line| line.points())));
    let at = |column: usize| values[column] as i64;
    let point = |column: usize| Point { lat_e7: at(column) as i32, lon_e7: at(column + 1) as i32 };
    let (whole, metres, places) = match report {
        Report::Objects { .. } => (vec![at(1), at(2), at(0)], None, line),
        Report::Visits(_) => {
            assert!(values[1] == hexwake_reports::NO_TIME || at(1) == at(0) + at(2));
            (vec![at(0), at(0) + at(2), values[1].is_finite().into()], None, line)
        }
        Report::Stops(_) => {
            assert_eq!((&line[..], at(4)), (&[point(2)][..], at(1) - at(0)));
            (vec![at(0), at(1)], None, line)
        }
        Report::Trips { .. } => {
            assert_eq!((line[0], line[line.len() - 1], at(3)), (point(4), point(6), at(1) - at(0)));
            (vec![at(0), at(1)], Some(values[2]), line)
        }
        Report::Activity { step_ms, .. } => {
            (vec![at(0), at(0) + step_ms, at(2), at(3), at(4), at(5)], Some(values[1]), line)
        }
        Report::Contacts(_) => (vec![at(0), at(1)], Some(values[2]), Vec::new()),
        Report::Path => unreachable!(),
    };
    Row { name: (kind.into(), id.into()), whole, metres: Vec::from_iter(metres), places }
}

/// Returns the name of the report that it tried, and how many rows that had.
fn check_a_report(tablet: &Tablet, log: &[Event], world: &mut World, centre: Point) -> (&'static str, usize) {
    let mut filter = filter(world, centre, log);
    let random = &mut world.random;
    let mut question = Asked {
        max_gap_ms: pick(random, &[600_000, 600_000, 20_000, 3 * HOUR_MS]),
        max_speed: pick(random, &[None, None, Some(45.0), Some(8.0)]),
        report: Report::Path,
    };
    let rule = StopRule { radius_m: pick(random, &[100.0, 12.0]), after_ms: pick(random, &[300_000, 40_000]) };
    let stops = rule;
    let (name, report) = match random.random_range(0..6) {
        0 => ("objects", Report::Objects { by_path: random.random_ratio(3, 4) }),
        1 => {
            let (margin_m, confirm) = (pick(random, &[0.0, 40.0, 3000.0]), pick(random, &["", "30s", "1h"]).into());
            ("visits", Report::Visits(VisitsReport { margin_m, confirm }))
        }
        2 => ("stops", Report::Stops(rule)),
        3 => ("trips", Report::Trips { stops, with_lines: random.random() }),
        4 => {
            let step_ms = pick(random, &[420_000, HOUR_MS, 24 * HOUR_MS]);
            ("activity", Report::Activity { stops, step_ms })
        }
        _ => {
            let Event { kind, id, .. } = log.choose(random).unwrap();
            let (kind, id) = (kind.to_string(), id.to_string());
            let own = Filter { kinds: vec![kind.clone()], ids: vec![id.clone()], ..everything() };
            let own = Filter { from_ms: filter.from_ms, to_ms: filter.to_ms, ..own };
            let path = findings(tablet, &own, &question, 1).pop().and_then(|finding| finding.path).unwrap_or_default();
            filter.shape = None;
            let within_m = pick(random, &[30.0, 400.0, 1500.0]);
            ("contacts", Report::Contacts(ContactsReport { kind, id, within_m, path: Some(path) }))
        }
    };
    question.report = report;
    let found = Vec::from_iter(
        findings(tablet, &filter, &question, pick(random, &[3, 40, 100_000]))
            .iter()
            .map(|it| row(&question.report, it)),
    );
    Model { events: &Brute::new(log).0, filter: &filter, question: &question }.check(&found);
    (name, found.len())
}

#[test]
fn every_report_agrees_with_the_model_in_heads_rows_and_segments() {
    let mut answered = BTreeMap::<_, u64>::new();
    for seed in 0..super::seeds() {
        println!("seed {seed}");
        let (dir, mut world) = (tempfile::tempdir().unwrap(), World::new(seed));
        let places = [(51.5, -0.1), (89.997, 20.0), (-17.0, 179.998), (-90.0, 0.0), (79.99, -179.99)];
        let (lat, lon) = places[seed as usize % places.len()];
        let centre = Point::new(lat, lon).unwrap();
        let lengths = [("1", 700), ("2", 500), ("10", 700), ("11", 300), ("3", 20), ("4", 1), ("5", 30)];
        let tracks = lengths.into_iter().flat_map(|(id, events)| track(&mut world.random, centre, id, events));
        let mut arriving = Vec::from_iter(tracks);
        arriving.sort_by_key(|(arrives_ms, _)| *arrives_ms);
        let all = Vec::from_iter(arriving.into_iter().map(|(_, event)| event));

        let mut writer = open_one(dir.path(), 7);
        let mut stored = Vec::new();
        for (round, events) in all.chunks(450).enumerate() {
            let done = round * 450;
            writer.apply(&batch(&all[..done + events.len()], done)).unwrap();
            stored.extend_from_slice(events);
            if world.random.random_ratio(3, 4) {
                writer.freeze(None).unwrap().write().unwrap();
            }
            if world.random.random() {
                writer.tablet().rewrite_all_rows().unwrap();
                writer.tablet().rewrite(world.now_ms, Pace::Busy).unwrap();
            }
            rewrite_a_little(writer.tablet(), &mut world);
            if round == 3 && seed % 4 == 0 {
                let gone = events[0].clone();
                erase(&mut writer, &gone.kind, &gone.id);
                stored.retain(|event| event.id != gone.id);
            }
            for _ in 0..12 {
                let (report, rows) = check_a_report(writer.tablet(), &stored, &mut world, centre);
                *answered.entry(report).or_default() += u64::from(rows > 0);
            }
        }
    }
    assert_eq!(answered.len(), 6);
    assert!(answered.values().all(|count| *count > 3 * super::seeds()), "too many answers were empty: {answered:?}");
}

#[test]
fn the_pages_of_a_long_track_read_it_about_once() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = open_one(dir.path(), 7);
    let event = |step: i32| Event {
        kind: "van".into(),
        id: "1".into(),
        ts_ms: i64::from(step) * 1000,
        lon_e7: (step / 2000 * 1000 + (step % 2000).min(1000)) * 1000 % 1_000_000_000,
        ..Event::default()
    };
    writer.apply(&batch(&Vec::from_iter((0..240_000).map(event)), 0)).unwrap();
    writer.freeze(None).unwrap().write().unwrap();
    writer.tablet().rewrite_all_rows().unwrap();
    let stops = StopRule { radius_m: 50.0, after_ms: 300_000 };
    let question = Asked { max_gap_ms: 600_000, max_speed: None, report: Report::Activity { stops, step_ms: 60_000 } };
    let (mut all, mut scanned) = (Vec::<Finding>::new(), 0);
    for _ in 0..10 {
        let after = all.last().and_then(|last| last.key.clone());
        let answer = ask(writer.tablet(), &everything(), Question::Movement(question.sent(after)), 400);
        scanned += answer.scanned;
        all.extend(answer.findings);
    }
    let whole = ask(writer.tablet(), &everything(), Question::Movement(question.sent(None)), 10_000);
    assert!(all == whole.findings);
    assert!(scanned < whole.scanned * 5 / 4, "scanned {scanned}, and for one page {}", whole.scanned);
}

#[test]
fn visits_and_contacts_read_no_events_of_a_fleet_that_is_far_away() {
    let scanned = |far_vans: i32| {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = open_one(dir.path(), 7);
        let event = |van: i32, step: i32| Event {
            kind: "van".into(),
            id: van.to_string().into(),
            ts_ms: i64::from(step) * 20_000,
            lat_e7: if van < 2 { van * 100 } else { 1_000_000 + van * 1000 },
            lon_e7: step * 1000,
            attrs: String::new(),
        };
        let log = Vec::from_iter((0..330).flat_map(|step| (0..2 + far_vans).map(move |van| event(van, step))));
        writer.apply(&batch(&log, 0)).unwrap();
        writer.freeze(None).unwrap().write().unwrap();
        writer.tablet().rewrite_all_rows().unwrap();
        while writer.tablet().rewrite(0, Pace::Busy).unwrap() {}

        let question = |report| Asked { max_gap_ms: 600_000, max_speed: None, report };
        let own = Filter { ids: vec!["0".into()], ..everything() };
        let path = findings(writer.tablet(), &own, &question(Report::Path), 1).remove(0).path.unwrap();
        let contacts = ContactsReport { kind: "van".into(), id: "0".into(), within_m: 50.0, path: Some(path) };
        let depot = Filter {
            shape: Some(filter::Shape::Circle(Circle { lat: 0.0, lon: 0.01, radius_m: 99.0 })),
            ..everything()
        };
        [(everything(), Report::Contacts(contacts), 1), (depot, Report::Visits(VisitsReport::default()), 2)].map(
            |(filter, report, rows)| {
                let answer = ask(writer.tablet(), &filter, Question::Movement(question(report).sent(None)), 100);
                assert_eq!(answer.findings.len(), rows);
                answer.scanned
            },
        )
    };
    assert_eq!(scanned(300), scanned(30));
}
