//! Boats whose alerts are known beforehand, and the audit of those alerts.

use std::collections::{BTreeMap, BTreeSet};

use hexwake_model::time::TimeFormat;
use rdkafka::Message;
use serde_json::{Value, json};

use super::Broker;
use crate::harness::*;

/// In each partition of the input.
pub const BOATS: u64 = 6;
const PARTITIONS: u64 = 4;
const START_S: u64 = 1_600_000_000;

/// Each boat is in the harbour for steps 2 to 5 of every 8. All its events are in one partition, and so in order.
pub fn boats(record: u64) -> impl Iterator<Item = Value> {
    let step = record / PARTITIONS;
    let place = (if (2..6).contains(&(step % 8)) { -50.0 } else { -60.0 }, 5.0);
    (0..BOATS).map(move |boat| event("boat", &format!("{}-{boat}", record % PARTITIONS), place, START_S + 10 * step))
}

/// The alerts of the boats in the first `records`, as their types and steps.
fn expected(records: u64) -> BTreeMap<String, Vec<(String, u64)>> {
    let mut alerts = BTreeMap::<_, Vec<_>>::new();
    for record in 0..records {
        let step = record / PARTITIONS;
        // A change is confirmed one step later, and carries its first event.
        let alert = match step % 8 {
            3 => ("enter".to_owned(), step - 1),
            5 => ("dwell".to_owned(), step),
            7 => ("exit".to_owned(), step - 1),
            _ => continue,
        };
        for boat in boats(record) {
            alerts.entry(boat["id"].as_str().unwrap().to_owned()).or_default().push(alert.clone());
        }
    }
    alerts
}

pub fn put_fences(api: &Api) {
    api.fence("harbour", json!({ "kind": "boat", "bbox": [0, -55, 10, -45], "confirm": "10s", "dwell": "30s" }));
    let band = |number| {
        let south = 35.0 + f64::from(number) / 4.0;
        json!({ "properties": { "name": format!("band-{number}"), "kind": "car", "bbox": [0, south, 20, south + 0.1] } })
    };
    api.post("/v1/fences", json!({ "features": Vec::from_iter((0..30).map(band)) })).json();
}

/// All that a `read_committed` consumer gets, once none waits any more.
pub fn published(broker: &Broker, api: &Api) -> Vec<Value> {
    let api = api.patient();
    api.counts();
    let mut last = None;
    // For a moment after a move, no node says that it publishes a tablet's alerts.
    eventually("all alerts in Kafka", || {
        let status = api.get("/v1/status").json();
        let is_calm = status["alerts"]["waiting"] == 0 && status["problem"].is_null();
        let parse = |record: rdkafka::message::OwnedMessage| {
            let alert: Value = serde_json::from_slice(record.payload().unwrap()).unwrap();
            let object = ["kind", "id"].map(|name| alert[name].as_str().unwrap()).join("/");
            assert_eq!(record.key(), Some(object.as_bytes()));
            alert
        };
        let now = is_calm.then(|| Vec::from_iter(broker.records("positions.alerts").into_iter().map(parse)));
        let count = now.as_ref().map(Vec::len);
        std::thread::sleep(std::time::Duration::from_millis(300));
        now.filter(|_| std::mem::replace(&mut last, count) == count)
    })
}

/// The cars' events are spread over all partitions, so which of them are late differs from one reading to the next.
/// Whatever the order, each car enters and leaves each band by turns, and its times never fall.
#[track_caller]
pub fn audit_alerts(alerts: &[Value], records: u64) {
    let ids = BTreeSet::from_iter(alerts.iter().map(|alert| alert["alert_id"].as_str().unwrap()));
    assert_eq!(ids.len(), alerts.len(), "an id is repeated");
    let mut of_boats = BTreeMap::<_, Vec<_>>::new();
    let (mut inside, mut newest) = (BTreeSet::new(), BTreeMap::new());
    for alert in alerts {
        let [id, what, fence, ts] = ["id", "type", "fence", "ts"].map(|name| alert[name].as_str().unwrap());
        if fence == "harbour" {
            let step = (TimeFormat::default().parse(ts).unwrap() as u64 / 1000 - START_S) / 10;
            of_boats.entry(id.to_owned()).or_default().push((what.to_owned(), step));
        } else {
            assert!(if what == "enter" { inside.insert((id, fence)) } else { inside.remove(&(id, fence)) }, "{alert}");
            assert!(newest.insert(id, ts) <= Some(ts), "{alert}");
        }
    }
    let expected = expected(records);
    assert!(of_boats.keys().eq(expected.keys()), "{:?}", of_boats.keys());
    for (boat, expected) in expected {
        let found = &of_boats[&boat];
        let same = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
        assert_eq!(found.get(same), expected.get(same), "alert {same} of boat {boat}");
    }
}

/// `hexwake watch alerts`, which connects again by itself.
pub struct Watcher(Process);

impl Watcher {
    pub fn start(api: &Api) -> Self {
        let process = Process::start(&mut hexwake(&format!("watch alerts --url {}", api.url)));
        eventually("a stream of alerts", || process.log().contains("Watching").then_some(()));
        Self(process)
    }

    /// It must have printed the same alerts, and each object's in the same order.
    #[track_caller]
    pub fn audit(&self, published: &[Value]) {
        let printed = eventually("every alert in the stream", || {
            let log = self.0.log();
            let lines = Vec::from_iter(log.lines().filter(|line| line.starts_with('{')));
            let is_whole = lines.len() >= published.len() && log.ends_with('\n');
            is_whole.then(|| Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap())))
        });
        let by_object = |mut alerts: Vec<Value>| {
            alerts.sort_by_cached_key(|alert| alert["id"].to_string());
            alerts
        };
        assert!(by_object(printed) == by_object(published.to_vec()));
    }
}
