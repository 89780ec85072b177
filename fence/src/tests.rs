//! The rule against a model that looks at a whole track at once, and the geometry against dense samples.

use h3o::Resolution;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;
use hexwake_geo::{EARTH_RADIUS_M, Grid, Origin, Rect, Shape};
use hexwake_model::stored::{Circle, Fix, Ring, Rings, Visit, fence};
use hexwake_model::wire::filter;
use hexwake_model::{Event, Point};

const M_PER_DEGREE: f64 = EARTH_RADIUS_M * std::f64::consts::PI / 180.0;
const RADIUS_M: f64 = 100.5;

/// On the equator, so many metres east of a fence's centre.
fn event_at(east_m: f64, second: i64, passes: bool) -> Event {
    let Point { lat_e7, lon_e7 } = Point::new(0.0, east_m / M_PER_DEGREE).unwrap();
    let attrs = format!(r#"{{"n":{second},"ok":{passes}}}"#);
    Event { kind: "van".into(), id: "1".into(), ts_ms: second * 1000, lat_e7, lon_e7, attrs }
}

fn fence(margin_m: f64, confirm_s: i64, dwell_s: Option<i64>) -> Fence {
    Fence::new(&stored::Fence {
        name: "a \"depot\"".into(),
        shape: Some(fence::Shape::Circle(Circle { lat: 0.0, lon: 0.0, radius_m: RADIUS_M })),
        condition: "ok = true".into(),
        margin_m,
        confirm: format!("{confirm_s}s"),
        dwell: dwell_s.map(|seconds| format!("{seconds}s")).unwrap_or_default(),
        detect: vec![0, 1, 2, 3],
        ..Default::default()
    })
    .unwrap()
}

type Track = [(f64, i64, bool)];

/// Each alert with the place of its event in the track.
fn model(track: &Track, margin_m: f64, confirm_s: i64, dwell_s: Option<i64>) -> Vec<(usize, AlertType)> {
    let within = |place: usize, metres: f64| track[place].0.abs() <= RADIUS_M + metres;
    let (mut alerts, mut is_in) = (Vec::new(), Vec::new());
    let (mut start, mut entry) = (0, None::<usize>);
    while start < track.len() {
        let holds = |place: usize| track[place].2 && within(place, if entry.is_some() { margin_m } else { 0.0 });
        let confirms = |first: usize| {
            let mut agreeing = (first..track.len()).take_while(|place| holds(*place) != entry.is_some());
            agreeing.find(|place| track[*place].1 - track[first].1 >= confirm_s).map(|last| (first, last))
        };
        let change = (start..track.len()).find_map(confirms);
        let end = change.map_or(track.len(), |(_, last)| last + 1);
        is_in.extend((start..end).map(holds));
        if let Some((entry, dwell_s)) = entry.zip(dwell_s) {
            let dwell = (start - 1..end).find(|place| is_in[*place] && track[*place].1 - track[entry].1 >= dwell_s);
            alerts.extend(dwell.map(|place| (place, AlertType::Dwell)));
        }
        if let Some((first, last)) = change {
            alerts.push((first, if entry.is_some() { AlertType::Exit } else { AlertType::Enter }));
            entry = entry.is_none().then_some(first);
            let dwells_at_the_end =
                last + 1 == track.len() && dwell_s.is_some_and(|dwell_s| track[last].1 - track[first].1 >= dwell_s);
            alerts.extend((entry.is_some() && dwells_at_the_end).then_some((last, AlertType::Dwell)));
        }
        start = end;
    }
    for place in 1..track.len() {
        let (before, after) = (track[place - 1], track[place]);
        let passes_through = before.0 * after.0 < 0.0 && !within(place - 1, 0.0) && after.1 - before.1 <= 600;
        if !is_in[place - 1] && !is_in[place] && after.2 && passes_through {
            alerts.push((place, AlertType::Cross));
        }
    }
    alerts.sort();
    alerts
}

#[test]
fn the_rule_agrees_with_a_model_that_sees_the_whole_track() {
    let mut seen = [0; 4];
    for seed in 0..4000 {
        let mut random = Pcg64::seed_from_u64(seed);
        let margin_m = *[0.0, 50.0].choose(&mut random).unwrap();
        let confirm_s = *[0, 0, 10, 45].choose(&mut random).unwrap();
        let dwell_s = *[None, Some(0), Some(20), Some(90)].choose(&mut random).unwrap();
        let (mut east_m, mut second) = (0.0, 0);
        let track = Vec::from_iter((0..40).map(|_| {
            second += [1, 10, 10, 10, 20, 30, 600, 601].choose(&mut random).unwrap();
            if random.random_ratio(1, 3) {
                east_m = f64::from(random.random_range(-300..300));
            }
            (east_m, second, random.random_ratio(9, 10))
        }));
        let events = Vec::from_iter(track.iter().map(|(east_m, second, passes)| event_at(*east_m, *second, *passes)));

        let fence = fence(margin_m, confirm_s, dwell_s);
        let (mut visit, mut previous, mut alerts) = (Visit::default(), None, Vec::new());
        for event in &events {
            let before = visit.clone();
            let changed = fence.step(&mut visit, previous, event.view(), |alert, carried| {
                alerts.push((events.iter().position(|event| event.view() == carried).unwrap(), alert));
                seen[alert as usize] += 1;
            });
            assert_eq!(changed, visit != before, "seed {seed}");
            previous = Some(Fix::new(event.ts_ms, event.point()));
        }
        alerts.sort();
        assert_eq!(alerts, model(&track, margin_m, confirm_s, dwell_s), "seed {seed}");
    }
    assert!(seen.iter().all(|count| *count > 1000), "{seen:?}");
}

#[test]
fn an_alert_is_written_as_its_event_with_three_more_fields() {
    let (mut json, event) = (Vec::new(), Event { attrs: String::new(), ..event_at(0.0, 1, true) });
    fence(0.0, 0, None).write_alert(0xab, AlertType::Exit, event.view(), &mut json);
    let expected = r#"{"alert_id":"000000000000000000000000000000ab","fence":"a \"depot\"","type":"exit","kind":"van","id":"1","lat":0.0,"lon":0.0,"ts":"1970-01-01T00:00:01.000Z","attrs":{}}"#;
    assert_eq!(String::from_utf8(json).unwrap(), expected);
}

/// By the formula for a bearing and a distance, which the code under test does not use.
fn travel(from: Point, bearing: f64, metres: f64) -> Point {
    let (lat, angle) = (from.lat().to_radians(), metres / EARTH_RADIUS_M);
    let to_lat = (lat.sin() * angle.cos() + lat.cos() * angle.sin() * bearing.cos()).clamp(-1.0, 1.0).asin();
    let east = (bearing.sin() * angle.sin() * lat.cos()).atan2(angle.cos() - lat.sin() * to_lat.sin());
    Point::new(to_lat.to_degrees(), (from.lon() + east.to_degrees() + 540.0) % 360.0 - 180.0).unwrap()
}

/// A shape of about this size, and points along its border.
fn shape_near(random: &mut Pcg64, centre: Point, size_m: f64) -> (Shape, Vec<Point>) {
    const STEPS: i64 = 400;
    let mut corner = || travel(centre, random.random_range(0.0..6.3), size_m * random.random_range(0.3..1.0));
    let (a, b, c) = (corner(), corner(), corner());
    let straight = |corners: &[Point]| {
        let between =
            |from: i32, to: i32, step| (i64::from(from) + (i64::from(to) - i64::from(from)) * step / STEPS) as i32;
        Vec::from_iter(corners.windows(2).flat_map(|edge| {
            (0..STEPS).map(move |step| Point {
                lat_e7: between(edge[0].lat_e7, edge[1].lat_e7, step),
                lon_e7: between(edge[0].lon_e7, edge[1].lon_e7, step),
            })
        }))
    };
    let (shape, border) = match random.random_range(0..4) {
        0 => {
            let circle = Circle { lat: centre.lat(), lon: centre.lon(), radius_m: size_m };
            (
                filter::Shape::Circle(circle),
                (0..1256).map(|step| travel(centre, f64::from(step) / 200.0, size_m)).collect(),
            )
        }
        1 => {
            let rect = Rect::at(a).join(Rect::at(b));
            let (low, high) = rect.corners();
            let corners = [low, Point { lat_e7: rect.north, ..low }, high, Point { lat_e7: rect.south, ..high }, low];
            (filter::Shape::Rect(rect), straight(&corners))
        }
        2 => {
            let ring = Ring {
                part: 0,
                lat_e7: [a, b, c].map(|at| at.lat_e7).into(),
                lon_e7: [a, b, c].map(|at| at.lon_e7).into(),
            };
            (filter::Shape::Polygon(Rings { rings: vec![ring] }), straight(&[a, b, c, a]))
        }
        _ => {
            let mut resolutions = Resolution::range(Resolution::Zero, Resolution::Fifteen);
            let cell = centre.cell(resolutions.rfind(|fine| fine.edge_length_m() > size_m / 3.0).unwrap());
            let shape = Shape::new(&filter::Shape::Cell(cell.into())).unwrap();
            let edge_at = |bearing: f64| {
                let (mut inside_m, mut outside_m) = (0.0, 4.0 * size_m);
                for _ in 0..16 {
                    let metres = f64::midpoint(inside_m, outside_m);
                    *if shape.contains(travel(centre, bearing, metres)) { &mut inside_m } else { &mut outside_m } =
                        metres;
                }
                travel(centre, bearing, inside_m)
            };
            (filter::Shape::Cell(cell.into()), (0..628).map(|step| edge_at(f64::from(step) / 100.0)).collect())
        }
    };
    (Shape::new(&shape).unwrap(), border)
}

#[test]
fn distances_from_a_shape_agree_with_samples_of_its_border() {
    let mut outcomes = [0; 3];
    for seed in 0..400 {
        let mut random = Pcg64::seed_from_u64(seed);
        let (lat, lon) = *[(0.0, 0.0), (52.0, 13.0), (-70.0, 179.999), (89.9, 40.0)].choose(&mut random).unwrap();
        let centre = Point::new(lat, lon).unwrap();
        let size_m = 10_f64.powf(random.random_range(2.0..5.7));
        let (shape, border) = shape_near(&mut random, centre, size_m);
        let apart_m = |a: Point, b: Point| Origin::new(a.lat(), a.lon()).distance_m(b);
        let pairs = border.iter().zip(border.iter().cycle().skip(1));
        let spacing_m = pairs.map(|(a, b)| apart_m(*a, *b)).fold(0.0, f64::max);
        for length_m in [0.0, size_m, 4.0 * size_m] {
            let from = travel(centre, random.random_range(0.0..6.3), size_m * random.random_range(0.5..2.5));
            let bearing = random.random_range(0.0..6.3);
            let steps = if length_m == 0.0 { 0 } else { 200 };
            let way = Vec::from_iter((0..=steps).map(|step| travel(from, bearing, length_m * f64::from(step) / 200.0)));
            let to = way[way.len() - 1];
            if way.iter().any(|point| shape.contains(*point)) {
                assert!(shape.is_within(0.02, way[0], to), "seed {seed}");
                outcomes[0] += u32::from(!shape.contains(way[0]) && !shape.contains(to));
                continue;
            }
            let distances = way.iter().flat_map(|a| border.iter().map(|b| apart_m(*a, *b)));
            let sampled_m = distances.fold(f64::INFINITY, f64::min);
            assert!(shape.is_within(sampled_m + 0.05, way[0], to), "seed {seed}");
            let least_m = sampled_m - spacing_m - length_m / 200.0 - 0.05;
            assert!(least_m <= 0.0 || !shape.is_within(least_m, way[0], to), "seed {seed}");
            outcomes[1 + usize::from(length_m == 0.0)] += u32::from(least_m > 0.9 * sampled_m);
        }
    }
    assert!(outcomes.iter().all(|count| *count > 30), "{outcomes:?}");
}

#[test]
fn a_way_along_the_line_of_an_edge_touches_it_only_where_they_overlap() {
    let shape =
        Shape::new(&filter::Shape::Rect(Rect { west: 100_000, east: 110_000, south: 0, north: 10_000 })).unwrap();
    let at = |lat_e7, lon_e7| Point { lat_e7, lon_e7 };
    assert!(shape.is_within(0.0, at(0, 0), at(0, 200_000)));
    assert!(shape.is_within(0.0, at(-5000, 110_000), at(15_000, 110_000)));
    assert!(!shape.is_within(0.0, at(-2, 0), at(-2, 200_000)));
    assert!((1..500).all(|gap| !shape.is_within(0.0, at(10_000 + gap, 110_000), at(90_000, 110_000))));
}

#[test]
fn a_grid_finds_what_a_list_does() {
    let mut random = Pcg64::seed_from_u64(1);
    let mut somewhere = || {
        let (lat, lon) = *[(0.0, 0.0), (60.0, 180.0), (89.0, 0.0)].choose(&mut random).unwrap();
        let centre = travel(
            Point::new(lat, lon).unwrap(),
            random.random_range(0.0..6.3),
            10_f64.powf(random.random_range(0.0..6.0)),
        );
        (centre, Rect::around(Origin::new(centre.lat(), centre.lon()), 10_f64.powf(random.random_range(0.0..7.3))))
    };
    let mut boxes = Vec::from_iter((0..1500).map(|number| (somewhere().1, number)));
    let mut grid = Grid::default();
    boxes.iter().for_each(|(bounds, number)| grid.insert(*bounds, number));
    boxes.drain(1000..).for_each(|(bounds, number)| grid.remove(bounds, |other| *other == number));
    for _ in 0..500 {
        let (point, rect) = somewhere();
        let listed = |wanted: &dyn Fn(Rect) -> bool| {
            Vec::from_iter(boxes.iter().filter(|(bounds, _)| wanted(*bounds)).map(|it| it.1))
        };
        let (mut at, mut meeting) = (Vec::new(), std::collections::BTreeSet::new());
        grid.each_at(point, |number| at.push(*number));
        grid.each_meeting(rect, |number| meeting.extend([*number]));
        at.sort();
        assert_eq!(at, listed(&|bounds| bounds.contains(point)));
        assert_eq!(Vec::from_iter(meeting), listed(&|bounds| bounds.meets(rect)));
    }
    boxes.into_iter().for_each(|(bounds, number)| grid.remove(bounds, |other| *other == number));
    assert!(grid.is_empty());
}
