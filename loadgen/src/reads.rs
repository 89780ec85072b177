//! The benchmark of reads: loads two stores, then times each kind of read over HTTP.
//!
//! Their last minute is the same, and one has more history before it. They are asked in turn, so that the machine's
//! noise reaches both alike.

use std::time::{Duration, Instant};

use anyhow::ensure;
use hexwake_client::{Client, Reply};
use hexwake_kafka::Connection;
use hexwake_model::time::rfc3339;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::fleet::{CITIES, City, Fleet, MAX_CLOCK_NOISE_MS};
use crate::latency::Latencies;
use crate::produce::{Encoding, Producer, Schedule, write_json};
use crate::{PATIENCE, Scenario};

const MINUTE_MS: i64 = 60_000;
/// Noon on 1 January 2026.
const LAST_MINUTE_MS: i64 = 1_767_268_800_000;
/// Longer than the default time between seals, so that the reads are of rows and not of heads.
const SETTLE: Duration = Duration::from_secs(35);
/// Longer than a tablet waits before it merges.
const REST: Duration = Duration::from_secs(10);
/// An idle tablet still writes its state at each seal, about 200 bytes. A merge writes megabytes.
const IDLE_BYTES: u64 = 64 << 10;

/// The name of a read and how often it is timed.
const READS: [(&str, usize); 10] = [
    ("nearest 10", 2000),
    ("one object, strong", 2000),
    ("one track, strong", 2000),
    ("one track, eventual", 2000),
    ("1 km, one kind, limit=10", 1000),
    ("1 km, one kind, all", 300),
    ("1 km, latest at a moment", 300),
    ("no filter, limit=10", 1000),
    ("no filter, limit=10, desc", 1000),
    ("a city's heat map, res 8", 30),
];

/// The only read that is not about the newest minute, so the only one whose answers differ.
const OLDEST: usize = 7;

fn request<'a>(read: usize, fleet: &'a Fleet, random: &mut Pcg64Mcg) -> (Vec<&'a str>, Value) {
    let (kind, id) = fleet.name(random.random_range(0..fleet.objects()));
    let (city_lat, city_lon) = CITIES[random.random_range(0..CITIES.len())];
    let place = City::new((city_lat, city_lon)).somewhere(random);
    let (lat, lon, from) = (place.lat(), place.lon(), rfc3339(LAST_MINUTE_MS - MAX_CLOCK_NOISE_MS).to_string());
    match read {
        0 => (vec!["latest"], json!({ "lat": lat, "lon": lon, "nearest": 10 })),
        1 => (vec!["objects", kind, id], json!({})),
        2 => (vec!["objects", kind, id, "track"], json!({ "from": from })),
        3 => (vec!["objects", kind, id, "track"], json!({ "from": from, "consistency": "eventual" })),
        4 => {
            (vec!["events"], json!({ "kind": kind, "lat": lat, "lon": lon, "radius": 1000, "from": from, "limit": 10 }))
        }
        5 => (
            vec!["events"],
            json!({ "kind": kind, "lat": lat, "lon": lon, "radius": 1000, "from": from, "limit": 100_000 }),
        ),
        6 => (
            vec!["latest"],
            json!({ "lat": lat, "lon": lon, "radius": 1000, "at": LAST_MINUTE_MS + MINUTE_MS / 2, "max_age": "10s" }),
        ),
        OLDEST => (vec!["events"], json!({ "limit": 10 })),
        8 => (vec!["events"], json!({ "limit": 10, "order": "desc" })),
        _ => {
            let bbox = [city_lon - 0.5, city_lat - 0.5, city_lon + 0.5, city_lat + 0.5];
            (vec!["cells"], json!({ "res": 8, "bbox": bbox, "from": from, "limit": 100_000 }))
        }
    }
}

/// Writes JSON Lines of a fleet that reports once a second, or once a minute if it is sparse.
pub fn write_history(
    scenario: Scenario,
    objects: u32,
    events: u64,
    mut out: impl std::io::Write,
) -> std::io::Result<()> {
    let rate = (u64::from(objects) / if scenario == Scenario::Sparse { 60 } else { 1 }).max(1);
    let (mut fleet, mut line) = (Fleet::new(1, "sim/", objects, rate, &CITIES).playing(scenario, events), Vec::new());
    for number in 0..events {
        line.clear();
        write_json(
            fleet.report(fleet.object_of(number), LAST_MINUTE_MS + (number * 1000 / rate) as i64),
            &mut line,
            "\n",
        );
        out.write_all(&line)?;
    }
    out.flush()
}

/// An empty store, the topic that it reads, and how much history it gets.
pub struct Subject {
    pub client: Client,
    pub topic: String,
    pub minutes: u32,
}

impl Subject {
    async fn load(&self, kafka: &Connection, objects: u32) -> anyhow::Result<()> {
        ensure!(self.client.status().await?.events == 0, "this benchmark needs empty stores");
        let (producer, rate) = (Producer::new(kafka, &self.topic, Encoding::Protobuf(1000))?, u64::from(objects));
        let earlier = self.minutes.saturating_sub(1);
        for (start_ms, minutes) in
            [(LAST_MINUTE_MS - i64::from(earlier) * MINUTE_MS - MAX_CLOCK_NOISE_MS, earlier), (LAST_MINUTE_MS, 1)]
        {
            let schedule = Schedule::history(start_ms, rate, rate * 60 * u64::from(minutes));
            let send = || producer.send(&mut fleet(objects), schedule, &CancellationToken::new(), |_, _, _| {});
            tokio::task::block_in_place(send)?;
        }
        Ok(self.client.catch_up(2 * PATIENCE).await?)
    }

    /// Returns the number of events, once seals and merges have stopped changing the files.
    async fn come_to_rest(&self) -> anyhow::Result<u64> {
        let (mut before, deadline) = (self.client.status().await?, Instant::now() + PATIENCE);
        loop {
            tokio::time::sleep(REST).await;
            let status = self.client.status().await?;
            if status.disk_bytes().abs_diff(before.disk_bytes()) < IDLE_BYTES {
                return Ok(status.events);
            }
            ensure!(Instant::now() < deadline, "the store's files are still changing");
            before = status;
        }
    }
}

fn fleet(objects: u32) -> Fleet {
    Fleet::new(1, "sim/", objects, objects.into(), &CITIES)
}

/// The rows of a page, or the one event that it is.
fn answer<'a>(route: &[&str], page: &'a Reply) -> anyhow::Result<Vec<&'a str>> {
    if let ["objects", _, _] = route {
        return Ok(vec![str::from_utf8(&page.body)?]);
    }
    Ok(page.rows::<&RawValue>()?.into_iter().map(RawValue::get).collect())
}

/// Prints a Markdown table.
pub async fn bench_reads(kafka: &Connection, stores: [Subject; 2], objects: u32) -> anyhow::Result<()> {
    for store in &stores {
        store.load(kafka, objects).await?;
    }
    tokio::time::sleep(SETTLE).await;
    let (short, long) = (stores[0].come_to_rest().await?, stores[1].come_to_rest().await?);

    println!("| read | rows | p50 of {short} events | of {long} | ratio |\n|---|--:|--:|--:|--:|");
    let fleet = fleet(objects);
    for (read, (name, rounds)) in READS.into_iter().enumerate() {
        let (mut random, mut rows) = (Pcg64Mcg::seed_from_u64(read as u64), 0);
        let mut latencies = [(); 2].map(|()| Latencies::new(PATIENCE));
        // As many rounds again come first, to warm the broker's compiler, and are not counted.
        for round in 0..2 * rounds {
            let (route, parameters) = request(read, &fleet, &mut random);
            let mut pages = Vec::new();
            // Each goes first every other time.
            for store in [round % 2, 1 - round % 2] {
                let started = Instant::now();
                pages.push(stores[store].client.read(&route, &parameters).await?);
                if round >= rounds {
                    latencies[store].record(started, Ok(()));
                }
            }
            let (one, other) = (answer(&route, &pages[0])?, answer(&route, &pages[1])?);
            ensure!(one == other || read == OLDEST, "the stores' answers to {route:?} {parameters} differ");
            rows += if round >= rounds { one.len() } else { 0 };
        }
        let [short, long] = latencies.map(|latencies| latencies.percentiles().p50);
        println!("| {name} | {} | {short:.2} ms | {long:.2} ms | {:.2} |", rows / rounds, long / short);
    }
    Ok(())
}
