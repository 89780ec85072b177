//! Keeps live streams open beside a load, times their positions, and holds where they end against `/v1/latest`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use hexwake_client::{Client, ServerEvent, ServerEvents};
use hexwake_model::time::TimeFormat;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::Config;
use crate::fleet::City;
use crate::latency::Latencies;
use crate::report::{Push, Pushed};

/// What a map shows of a neighbourhood.
const RADIUS_M: u32 = 500;
/// How long after the load the streams may take to agree with the store.
const SETTLE_TIME: Duration = Duration::from_secs(10);
const SETTLE_PAUSE: Duration = Duration::from_millis(100);

/// Each object's time, by its id.
type Picture = HashMap<String, i64>;

pub struct Streams {
    latencies: Arc<Mutex<Latencies>>,
    /// Each stream's filter, and what it has been told.
    views: Vec<(Value, Arc<Mutex<Picture>>)>,
    readers: JoinSet<anyhow::Result<()>>,
}

/// Returns the time of a position.
fn apply(picture: &mut Picture, event: &ServerEvent) -> anyhow::Result<Option<i64>> {
    #[derive(Deserialize)]
    struct Row<'a> {
        id: &'a str,
        ts: Option<&'a str>,
    }
    let Row { id, ts } = serde_json::from_str(&event.data)?;
    let ts_ms = ts.map(|ts| TimeFormat::default().parse(ts)).transpose()?;
    match ts_ms {
        Some(ts_ms) => picture.insert(id.into(), ts_ms),
        None => picture.remove(id),
    };
    Ok(ts_ms)
}

async fn follow(
    mut events: ServerEvents,
    picture: Arc<Mutex<Picture>>,
    latencies: Arc<Mutex<Latencies>>,
) -> anyhow::Result<()> {
    loop {
        let event = events.next().await?;
        if let Some(ts_ms) = apply(&mut picture.lock(), &event)? {
            latencies.lock().record_since(ts_ms);
        }
    }
}

impl Streams {
    /// Returns once every stream is ready.
    pub async fn open(config: &Config, client: &Client) -> anyhow::Result<Self> {
        let mut random = Pcg64Mcg::seed_from_u64(config.seed ^ 0x57_ea45);
        let latencies = Arc::new(Mutex::new(Latencies::new(config.duration)));
        let mut streams = Self { latencies, views: Vec::new(), readers: JoinSet::new() };
        for _ in 0..config.streams {
            let city = *config.scenario.cities().choose(&mut random).expect("not empty");
            let centre = City::new(city).somewhere(&mut random);
            let filter = json!({ "id_prefix": "sim/", "lat": centre.lat(), "lon": centre.lon(), "radius": RADIUS_M });
            let mut events = client.events("stream", &filter).await.context("cannot open a stream")?;
            let mut picture = Picture::new();
            while let Some(event) = Some(events.next().await?).filter(|event| event.name != "ready") {
                apply(&mut picture, &event)?;
            }
            let picture = Arc::new(Mutex::new(picture));
            streams.readers.spawn(follow(events, picture.clone(), streams.latencies.clone()));
            streams.views.push((filter, picture));
        }
        Ok(streams)
    }

    /// The store must have caught up.
    pub async fn finish(mut self, client: &Client) -> anyhow::Result<Pushed> {
        let started = Instant::now();
        let (mut compared, mut missed, mut unexpected) = (0, 0, 0);
        for (mut filter, picture) in self.views {
            filter["limit"] = 100_000.into();
            let latest = client.read(&["latest"], &filter).await?.events()?;
            let expected = Picture::from_iter(latest.into_iter().map(|event| (event.id.into(), event.ts_ms)));
            while *picture.lock() != expected && started.elapsed() < SETTLE_TIME {
                tokio::time::sleep(SETTLE_PAUSE).await;
            }
            let picture = picture.lock();
            compared += expected.len() as u64;
            missed += expected.iter().filter(|(id, ts_ms)| picture.get(*id) != Some(ts_ms)).count() as u64;
            unexpected += picture.keys().filter(|id| !expected.contains_key(*id)).count() as u64;
        }
        if let Some(ended) = self.readers.try_join_next() {
            ended?.context("a stream ended")?;
        }
        Ok(Pushed { compared, missed, unexpected, ..Pushed::new(Push::Streams, &self.latencies.lock()) })
    }
}
