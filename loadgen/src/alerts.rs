//! Reads a load's alerts from Kafka as any consumer would, times them all, and holds some objects' against a model.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::ensure;
use hexwake_client::Client;
use hexwake_kafka::{Inspector, Next, Scan, has_reached};
use hexwake_model::time::TimeFormat;
use hexwake_model::{EventRef, Point};
use serde::Deserialize;
use tokio::task::JoinHandle;

use crate::fences::{Fences, PREFIX};
use crate::latency::Latencies;
use crate::report::{Push, Pushed};
use crate::{Config, PATIENCE};

/// About how many events the model judges.
const SAMPLED_EVENTS: u64 = 50_000;
const FETCH_WAIT: Duration = Duration::from_millis(50);
const STATUS_PAUSE: Duration = Duration::from_millis(100);

/// The event's time, the fence's number, and whether it is an entry.
type Change = (i64, u32, bool);

pub struct AlertAudit {
    fences: Fences,
    /// One object in this many is audited.
    stride: u32,
    tracks: HashMap<u32, Vec<(i64, Point)>>,
    inspector: Inspector,
    topic: String,
    /// Once it is set, the reader stops there.
    goal: Arc<OnceLock<Next>>,
    reader: JoinHandle<anyhow::Result<Heard>>,
}

struct Heard {
    latencies: Latencies,
    ids: HashSet<u128>,
    repeated: u64,
    /// Of the audited objects, in the order of the topic.
    changes: HashMap<u32, Vec<Change>>,
}

#[derive(Deserialize)]
struct Alert<'a> {
    alert_id: &'a str,
    fence: &'a str,
    r#type: &'a str,
    id: &'a str,
    ts: &'a str,
}

impl Heard {
    /// `None` for an alert of another fence or another fleet.
    fn take(&mut self, json: &[u8], stride: u32) -> Option<()> {
        let alert: Alert<'_> = serde_json::from_slice(json).ok()?;
        let fence = alert.fence.strip_prefix(PREFIX)?.parse().ok()?;
        let object: u32 = alert.id.strip_prefix("sim/")?.parse().ok()?;
        let ts_ms = TimeFormat::default().parse(alert.ts).ok()?;
        self.latencies.record_since(ts_ms);
        if !self.ids.insert(u128::from_str_radix(alert.alert_id, 16).ok()?) {
            self.repeated += 1;
        } else if object.is_multiple_of(stride) {
            self.changes.entry(object).or_default().push((ts_ms, fence, alert.r#type == "enter"));
        }
        Some(())
    }
}

fn ends(inspector: &Inspector, topic: &str) -> anyhow::Result<Next> {
    let bounds = tokio::task::block_in_place(|| inspector.bounds(topic))?;
    Ok((0..).zip(bounds.into_iter().map(|bounds| bounds.end)).collect())
}

impl AlertAudit {
    pub async fn start(config: &Config, client: &Client) -> anyhow::Result<Self> {
        let fences = Fences::new(config);
        fences.store(client).await?;
        let topic = client.status().await?.alerts.topic;
        let inspector = Inspector::new(&config.kafka)?;
        let mut scan = Scan::new(&config.kafka, FETCH_WAIT)?;
        scan.start(&topic, &ends(&inspector, &topic)?)?;
        let events = config.rate * config.duration.as_secs().max(1);
        // Odd, and no multiple of 3 or 5, so that the sample has every city and every kind.
        let stride = (events / SAMPLED_EVENTS / 30 * 30 + 1).min(u32::MAX.into()) as u32;
        let goal = Arc::new(OnceLock::new());
        let stop_at = Arc::downgrade(&goal);
        let latencies = Latencies::new(config.duration);
        let reader = tokio::task::spawn_blocking(move || {
            let mut heard = Heard { latencies, ids: HashSet::new(), repeated: 0, changes: HashMap::new() };
            while stop_at.upgrade().is_some_and(|goal| !goal.get().is_some_and(|goal| has_reached(scan.next(), goal))) {
                scan.poll(FETCH_WAIT, |record| _ = heard.take(record.value().unwrap_or_default(), stride))?;
            }
            Ok(heard)
        });
        Ok(Self { fences, stride, tracks: HashMap::new(), inspector, topic, goal, reader })
    }

    pub fn note(&mut self, object: u32, event: EventRef<'_>) {
        if object.is_multiple_of(self.stride) {
            self.tracks.entry(object).or_default().push((event.ts_ms, event.point));
        }
    }

    /// The store must have caught up.
    pub async fn finish(mut self, client: &Client) -> anyhow::Result<Pushed> {
        let started = Instant::now();
        while client.status().await?.alerts.waiting > 0 {
            ensure!(started.elapsed() < PATIENCE, "alerts are still waiting: see /v1/status");
            tokio::time::sleep(STATUS_PAUSE).await;
        }
        let ends = ends(&self.inspector, &self.topic)?;
        self.goal.get_or_init(|| ends);
        let mut heard = tokio::time::timeout(PATIENCE, &mut self.reader).await???;
        let mut pushed = Pushed::new(Push::Alerts, &heard.latencies);
        pushed.repeated = heard.repeated;
        for (object, track) in &self.tracks {
            let expected = self.changes_along(track);
            let in_order = heard.changes.remove(object).unwrap_or_default();
            let found = BTreeSet::from_iter(in_order.iter().copied());
            pushed.compared += expected.len() as u64;
            pushed.missed += expected.difference(&found).count() as u64;
            pushed.repeated += (in_order.len() - found.len()) as u64;
            pushed.unexpected += found.difference(&expected).count() as u64;
            pushed.unexpected += in_order.windows(2).filter(|pair| pair[0].0 > pair[1].0).count() as u64;
        }
        pushed.unexpected += heard.changes.values().map(|changes| changes.len() as u64).sum::<u64>();
        Ok(pushed)
    }

    fn changes_along(&self, track: &[(i64, Point)]) -> BTreeSet<Change> {
        let mut changes = BTreeSet::new();
        let mut before = BTreeSet::new();
        for (ts_ms, point) in track {
            let now = BTreeSet::from_iter(self.fences.around(*point));
            changes.extend(now.symmetric_difference(&before).map(|fence| (*ts_ms, *fence, now.contains(fence))));
            before = now;
        }
        changes
    }
}
