//! Every read, done the plain way over a list of events, with geometry of its own.

use std::collections::{BTreeMap, BTreeSet};

use h3o::{CellIndex, LatLng, Resolution};
use hexwake_model::Event;
use hexwake_model::stored::CellCount;
use hexwake_model::wire::{CellsQuestion, Count, Filter, Ring, filter};
use serde_json::Value;

use super::sphere;

fn place(event: &Event) -> LatLng {
    LatLng::new(f64::from(event.lat_e7) / 1e7, f64::from(event.lon_e7) / 1e7).unwrap()
}

fn distance_m(event: &Event, lat: f64, lon: f64) -> f64 {
    place(event).distance_rads(LatLng::new(lat, lon).unwrap()) * 6_371_008.8
}

/// Casts a ray north, where the store casts one east.
fn in_part(rings: &[Ring], event: &Event) -> bool {
    let mut inside = false;
    for ring in rings {
        let relative = |index: usize| {
            let index = index % ring.lat_e7.len();
            (
                i128::from(ring.lon_e7[index]) - i128::from(event.lon_e7),
                i128::from(ring.lat_e7[index]) - i128::from(event.lat_e7),
            )
        };
        for ((ax, ay), (bx, by)) in (0..ring.lat_e7.len()).map(|index| (relative(index), relative(index + 1))) {
            let cross = ax * by - bx * ay;
            if cross == 0 && ax * bx + ay * by <= 0 {
                return true;
            }
            inside ^= (ax > 0) != (bx > 0) && (cross > 0) == (ax > 0);
        }
    }
    inside
}

/// Conditions, each with what it means, written without the parser.
#[allow(clippy::type_complexity, reason = "a table of tests")]
pub const CONDITIONS: [(&str, fn(&Value) -> bool); 10] = [
    ("b = 'x'", |attrs| attrs["b"] == "x"),
    ("note < '13' AND long >= 1700000000001", |attrs| {
        attrs["note"].as_str().is_some_and(|note| note < "13") && attrs["long"].as_i64() >= Some(1_700_000_000_001)
    }),
    ("a = 1", |attrs| number(&attrs["a"]) == Some(1.0)),
    ("a > 1", |attrs| number(&attrs["a"]) > Some(1.0)),
    ("NOT a >= 2 OR b = 'x'", |attrs| number(&attrs["a"]).is_some_and(|a| a < 2.0) || attrs["b"] == "x"),
    ("a IS NULL", |attrs| attrs["a"].is_null()),
    ("speed > 66", |attrs| number(&attrs["speed"]) > Some(66.0)),
    ("speed BETWEEN 10 AND 40.5 AND gps.fix = true", |attrs| {
        number(&attrs["speed"]).is_some_and(|speed| (10.0..=40.5).contains(&speed)) && attrs["gps"]["fix"] == true
    }),
    ("note LIKE '%7' OR gps IS NOT NULL", |attrs| {
        attrs["note"].as_str().is_some_and(|note| note.ends_with('7')) || !attrs["gps"].is_null()
    }),
    ("long <> 1700000000001", |attrs| attrs["long"].as_i64().is_some_and(|long| long != 1_700_000_000_001)),
];

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

pub fn passes(filter: &Filter, event: &Event) -> bool {
    let condition = CONDITIONS.iter().find(|(text, _)| *text == filter.condition);
    assert!(condition.is_some() || filter.condition.is_empty(), "the model lacks {}", filter.condition);
    is_selected(filter, event)
        && condition.is_none_or(|(_, test)| test(&serde_json::from_str(&event.attrs).unwrap_or_default()))
}

fn is_selected(filter: &Filter, event: &Event) -> bool {
    (filter.kinds.is_empty() || filter.kinds.contains(&event.kind.to_string()))
        && (filter.ids.is_empty() || filter.ids.contains(&event.id.to_string()))
        && event.id.starts_with(&filter.id_prefix)
        && (filter.from_ms..filter.to_ms).contains(&event.ts_ms)
        && match &filter.shape {
            None => true,
            Some(filter::Shape::Circle(circle)) => distance_m(event, circle.lat, circle.lon) <= circle.radius_m,
            Some(filter::Shape::Rect(rect)) => {
                let outside = if rect.west <= rect.east {
                    event.lon_e7 < rect.west || event.lon_e7 > rect.east
                } else {
                    event.lon_e7 < rect.west && event.lon_e7 > rect.east
                };
                !outside && (rect.south..=rect.north).contains(&event.lat_e7)
            }
            Some(filter::Shape::Polygon(polygon)) => {
                polygon.rings.chunk_by(|a, b| a.part == b.part).any(|part| in_part(part, event))
            }
            Some(filter::Shape::Cell(cell)) => {
                let cell = CellIndex::try_from(*cell).unwrap();
                place(event).to_cell(cell.resolution()) == cell
            }
            Some(filter::Shape::Corridor(corridor)) => {
                let mut arcs = corridor.lines.iter().flat_map(|line| line.points().zip(line.points().skip(1)));
                arcs.any(|(from, to)| sphere::distance_to_arc_m(event.point(), from, to) <= corridor.radius_m)
            }
        }
}

/// Sorted, and without repeats.
pub struct Brute(pub Vec<Event>);

impl Brute {
    pub fn new(sent: &[Event]) -> Self {
        let mut events = sent.to_vec();
        events.sort_by(|a, b| a.view().sort_key().cmp(&b.view().sort_key()));
        events.dedup();
        Self(events)
    }

    pub fn events(&self, filter: &Filter) -> Vec<Event> {
        self.0.iter().filter(|event| passes(filter, event)).cloned().collect()
    }

    pub fn latest(&self, filter: &Filter, at_ms: Option<i64>) -> Vec<Event> {
        let known = self.0.iter().filter(|event| at_ms.is_none_or(|at_ms| event.ts_ms <= at_ms));
        let mut last = BTreeMap::new();
        last.extend(known.map(|event| ((&event.kind, &event.id), event)));
        last.into_values().filter(|event| passes(filter, event)).cloned().collect()
    }

    /// In millimetres, since two formulas may order equal distances differently.
    pub fn distances(events: &[Event], lat: f64, lon: f64) -> Vec<i64> {
        events.iter().map(|event| (distance_m(event, lat, lon) * 1e3) as i64).collect()
    }

    pub fn cells(&self, filter: &Filter, question: &CellsQuestion) -> Vec<CellCount> {
        let events =
            if question.count() == Count::Latest { self.latest(filter, question.at_ms) } else { self.events(filter) };
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for event in &events {
            let cell = place(event).to_cell(Resolution::try_from(question.resolution as u8).unwrap());
            let ts_ms = question.step_ms.map_or(0, |step_ms| event.ts_ms.div_euclid(step_ms) * step_ms);
            groups.entry((ts_ms, u64::from(cell))).or_default().push((&event.kind, &event.id));
        }
        let count = |names: Vec<_>| {
            if question.count() == Count::Objects { BTreeSet::from_iter(names).len() } else { names.len() }
        };
        groups.into_iter().map(|((ts_ms, cell), names)| CellCount { ts_ms, cell, count: count(names) as u64 }).collect()
    }
}
