//! Holds what the store returns against what Kafka acknowledged.

use std::collections::{BTreeMap, HashMap, HashSet};

use hexwake_client::{Client, Status};
use hexwake_model::time::{now_ms, rfc3339};
use hexwake_model::{Event, EventRef, Point};
use serde_json::json;

use crate::fleet::{Fleet, KINDS};
use crate::produce::Sent;

/// A run of up to this many events is checked event by event; a larger one, for a share of its objects.
const SAMPLE_EVENTS: u64 = 500_000;
const OBJECTS_PER_READ: usize = 2000;

/// An event's number, time, place and attributes.
type Note = (u64, i64, Point, Box<str>);

pub struct Sample {
    /// It shares no factor with the numbers of kinds and of cities, so that the sample has them all.
    stride: u32,
    by_object: BTreeMap<u32, Vec<Note>>,
}

impl Sample {
    pub fn new(total: u64) -> Self {
        let stride =
            (total.div_ceil(SAMPLE_EVENTS) as u32..).find(|stride| [2, 3, 5].iter().all(|factor| stride % factor != 0));
        Self { stride: stride.expect("such numbers abound"), by_object: BTreeMap::new() }
    }

    pub fn note(&mut self, number: u64, object: u32, event: EventRef<'_>) {
        if object.is_multiple_of(self.stride) {
            self.by_object.entry(object).or_default().push((number, event.ts_ms, event.point, event.attrs.into()));
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub stored: u64,
    /// How many events were compared one by one.
    pub compared: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub unexpected: u64,
}

impl Audit {
    /// Each sent event comes with whether Kafka acknowledged it.
    fn compare<'a>(&mut self, sent: impl Iterator<Item = (EventRef<'a>, bool)>, returned: &'a [Event]) {
        let mut missing: HashMap<_, _> = sent.collect();
        self.compared += missing.len() as u64;
        let mut seen = HashSet::new();
        for event in returned.iter().map(Event::view) {
            if !seen.insert(event) {
                self.duplicated += 1;
            } else if missing.remove(&event).is_none() {
                self.unexpected += 1;
            }
        }
        self.lost += missing.values().filter(|acknowledged| **acknowledged).count() as u64;
    }
}

/// The store must have caught up.
pub async fn audit(
    client: &Client,
    fleet: &Fleet,
    sent: &Sent,
    sample: Sample,
    before: &Status,
) -> anyhow::Result<Audit> {
    // What is in the older half of its retention could expire during the audit.
    let shortest_age_ms = (0..KINDS.len() as u32).filter_map(|object| before.max_age_ms(fleet.kind_of(object))).min();
    let from_ms = shortest_age_ms.map_or(i64::MIN, |age_ms| now_ms() - age_ms / 2).max(sent.times.start);
    let (from, to) = (rfc3339(from_ms).to_string(), rfc3339(sent.times.end).to_string());
    let stored = client.count(json!({ "id_prefix": fleet.prefix, "from": from, "to": to, "timeout": "10m" })).await?;
    let mut audit = Audit { stored, ..Audit::default() };
    for objects in Vec::from_iter(sample.by_object).chunks(OBJECTS_PER_READ) {
        let ids: Vec<_> = objects.iter().map(|(object, _)| fleet.name(*object).1).collect();
        let returned =
            client.all_events(json!({ "id": ids, "from": from, "to": to, "limit": 100_000, "timeout": "1m" })).await?;
        let events = objects.iter().flat_map(|(object, reports)| {
            let (kind, id) = fleet.name(*object);
            reports.iter().filter(|report| report.1 >= from_ms).map(move |&(number, ts_ms, point, ref attrs)| {
                (EventRef { kind, id, ts_ms, point, attrs }, !sent.failed.contains(&number))
            })
        });
        audit.compare(events, &returned);
    }
    if from_ms == sent.times.start {
        audit.lost = audit.lost.max(sent.acknowledged.saturating_sub(stored));
    }
    let surplus = stored.saturating_sub(sent.acknowledged + sent.failed.len() as u64 + audit.unexpected);
    // A record applied twice is stored once, as a repeat, and shows only in that count.
    audit.duplicated = audit.duplicated.max(surplus) + client.status().await?.repeats.saturating_sub(before.repeats);
    Ok(audit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_difference_is_counted() {
        let events: Vec<Event> = (0..5).map(|ts_ms| Event { ts_ms, ..Event::default() }).collect();
        let sent = [(0, true), (1, true), (2, true), (3, false)]
            .map(|(index, acknowledged)| (events[index].view(), acknowledged));
        let returned = [0, 1, 1, 1, 4].map(|index| events[index].clone());
        let mut audit = Audit::default();
        audit.compare(sent.into_iter(), &returned);
        assert_eq!(audit, Audit { stored: 0, compared: 4, lost: 1, duplicated: 2, unexpected: 1 });
    }
}
