//! The benchmark of reads: loads some minutes of history, then times each kind of read over HTTP.
//!
//! The last minute is the same however many come before it, so two runs show how cost follows the store.

use std::time::{Duration, Instant};

use anyhow::ensure;
use hexwake_client::Client;
use hexwake_kafka::Connection;
use hexwake_model::time::rfc3339;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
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

/// All but the unfiltered reads ask about the newest minute, so that their answers stay the same.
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
        7 => (vec!["events"], json!({ "limit": 10 })),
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

/// Prints a Markdown table. The store must be empty.
pub async fn bench_reads(
    kafka: &Connection,
    topic: &str,
    client: &Client,
    objects: u32,
    minutes: u32,
) -> anyhow::Result<()> {
    ensure!(client.status().await?.events == 0, "this benchmark needs an empty store");
    let (producer, rate) = (Producer::new(kafka, topic, Encoding::Protobuf(1000))?, u64::from(objects));
    let fleet = || Fleet::new(1, "sim/", objects, rate, &CITIES);
    let earlier = minutes.saturating_sub(1);
    for (start_ms, minutes) in
        [(LAST_MINUTE_MS - i64::from(earlier) * MINUTE_MS - MAX_CLOCK_NOISE_MS, earlier), (LAST_MINUTE_MS, 1)]
    {
        let schedule = Schedule::history(start_ms, rate, rate * 60 * u64::from(minutes));
        tokio::task::block_in_place(|| producer.send(&mut fleet(), schedule, &CancellationToken::new(), |_, _, _| {}))?;
    }
    client.catch_up(2 * PATIENCE).await?;
    tokio::time::sleep(SETTLE).await;

    println!("| read | rows | p50 of {} events |\n|---|--:|--:|", client.status().await?.events);
    let fleet = fleet();
    for (read, (name, rounds)) in READS.into_iter().enumerate() {
        let (mut random, mut latencies, mut rows) = (Pcg64Mcg::seed_from_u64(read as u64), Latencies::new(PATIENCE), 0);
        // As many rounds again come first, to warm the broker's compiler, and are not counted.
        for round in 0..2 * rounds {
            let (route, parameters) = request(read, &fleet, &mut random);
            let started = Instant::now();
            let page = client.read(&route, &parameters).await?;
            if round >= rounds {
                latencies.record(started, Ok(()));
                rows += if route.len() == 3 { 1 } else { page.rows::<serde::de::IgnoredAny>()?.len() };
            }
        }
        println!("| {name} | {} | {:.2} ms |", rows / rounds, latencies.percentiles().p50);
    }
    Ok(())
}
