//! Seeded faults under load, and an audit of every event that Kafka acknowledged and of every alert.
//!
//! `HEXWAKE_TEST_KILLS` and `HEXWAKE_TEST_SEED` make another run of it.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use rdkafka::producer::{DeliveryFuture, FutureRecord};
use serde_json::{Value, json};

use super::alert_audit::{Watcher, audit_alerts, boats, published, put_fences};
use super::{Broker, Pipeline};
use crate::groups::{convoy, whole_convoys};
use crate::harness::*;

pub const OBJECTS: u64 = 50;
const INGEST: &str = "--seal-every 400ms --sweep-every 2s";

fn position(record: u64, object: u64) -> Value {
    let place = (35.0 + (record % 1000) as f64 / 1024.0 * 8.0, (object * 2) as f64);
    event("car", &object.to_string(), place, 1_600_000_000_000 + record)
}

#[derive(Default)]
pub struct Load {
    has_boats: bool,
    /// Between records, beyond the usual.
    extra_pause: Duration,
    sent: AtomicU64,
    /// For each record, a moment by which it and all before it had been acknowledged.
    acknowledged: Mutex<Vec<Instant>>,
}

impl Load {
    pub fn with_boats() -> Self {
        Self { has_boats: true, ..Self::default() }
    }

    pub fn slowed_by(self, extra_pause: Duration) -> Self {
        Self { extra_pause, ..self }
    }

    /// Each record has an event of every object, one repeat and one invalid event. All are acknowledged in the end.
    pub fn run(&self, brokers: &str, stop: &AtomicBool) {
        let settings = [("enable.idempotence", "true"), ("linger.ms", "5"), ("reconnect.backoff.max.ms", "500")];
        let (producer, (deliveries, waiting)) =
            (plain_producer(brokers, &settings), std::sync::mpsc::channel::<DeliveryFuture>());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for delivery in waiting {
                    block_on(delivery).unwrap().map_err(|(error, _)| error).unwrap();
                    self.acknowledged.lock().unwrap().push(Instant::now());
                }
            });
            while !stop.load(Ordering::Relaxed) && self.sent() < 100_000 {
                let number = self.sent.fetch_add(1, Ordering::Relaxed);
                let events = (0..OBJECTS).chain([number % OBJECTS]).map(|object| position(number, object));
                let events = events.chain(boats(number).filter(|_| self.has_boats));
                let value = Value::from_iter(events.chain([json!({})])).to_string();
                let record = FutureRecord::<(), _>::to("positions").partition(number as i32 % 4).payload(&value);
                deliveries.send(producer.send_result(record).map_err(|(error, _)| error).unwrap()).unwrap();
                sleep(Duration::from_millis(8) + self.extra_pause);
            }
            drop(deliveries);
        });
    }

    pub fn sent(&self) -> u64 {
        self.sent.load(Ordering::Relaxed)
    }

    pub fn acknowledged_by(&self, moment: Instant) -> u64 {
        self.acknowledged.lock().unwrap().partition_point(|at| *at < moment) as u64
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Audit {
    lost: u64,
    doubled: u64,
    unexpected: u64,
    /// A record that was applied twice shows only in these two.
    surplus_repeats: i64,
    surplus_rejections: i64,
}

/// Reads the area rows and then the track rows.
pub fn audit(api: &Api, records: u64) -> Audit {
    let [_, repeats, rejected] = api.counts().map(|count| count as i64 - records as i64);
    let mut audit = Audit { surplus_repeats: repeats, surplus_rejections: rejected, ..Audit::default() };
    let ids = Value::from_iter((0..OBJECTS).map(|object| object.to_string()));
    for filter in [json!({ "kind": "car", "limit": 50_000 }), json!({ "kind": "car", "id": ids, "limit": 50_000 })] {
        let mut seen = HashSet::new();
        api.each_event(filter, |found| {
            let ts_ms = hexwake_model::time::TimeFormat::default().parse(found["ts"].as_str().unwrap()).unwrap();
            let (record, object) = ((ts_ms - 1_600_000_000_000) as u64, found["id"].as_str().unwrap().parse().unwrap());
            let sent = position(record % records, object);
            if record >= records
                || object >= OBJECTS
                || ["lat", "lon"].iter().any(|name| found[name].as_f64() != sent[name].as_f64())
            {
                audit.unexpected += 1;
            } else if !seen.insert((record, object)) {
                audit.doubled += 1;
            }
        });
        audit.lost += records * OBJECTS - seen.len() as u64;
    }
    audit
}

/// Writes three events, erases the last two by their time or by an attribute, and writes the last again.
pub fn erase_a_part(api: &Api, number: usize) {
    let events = [1, 2, 3].map(|second| {
        let mut event = event("bike", &number.to_string(), (0.0, 0.0), second);
        event["attrs"] = json!({ "lap": second });
        event
    });
    api.patient().write(&events);
    let part = ["where=lap%3E1", "from=2"][number % 2];
    let erase = || api.delete(&format!("/v1/events?kind=bike&id={number}&{part}&timeout=5s"));
    eventually("an erasure of a part", || (erase().status == 200).then_some(()));
    api.patient().write(&events[2..]);
}

#[track_caller]
pub fn audit_erased_parts(api: &Api, count: usize) {
    let events = api.all_events(json!({ "kind": "bike", "consistency": "strong", "timeout": "1m" }));
    let seconds = String::from_iter(events.iter().map(|event| &event["ts"].as_str().unwrap()[18..19]));
    assert_eq!(seconds, "1".repeat(count) + &"3".repeat(count));
}

/// Ends the load even if the test panics.
pub struct Stop<'a>(pub &'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    /// A kill that loses the end of a tablet's log.
    PowerCut,
    /// Right after an erasure of an object, and one of a part.
    PowerCutOfAllTablets,
    Pause,
    QueryRestart,
    BrokerRestart,
}

/// A power cut takes only what is not synced. This cuts anywhere, which is harder.
fn cut_log(pipeline: &Pipeline, shard: u32, random: &mut Pcg64) {
    let Some(log) = tablet_files(&pipeline.data, shard, "log").pop() else { return };
    let log = File::options().write(true).open(log).unwrap();
    log.set_len((log.metadata().unwrap().len() as f64 * random.random::<f64>()) as u64).unwrap();
}

#[test]
#[ignore = "starts Apache Kafka"]
fn no_fault_loses_doubles_or_brings_back_an_event_or_an_alert() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text: String| text.parse::<u64>().unwrap());
    let (kills, seed) = (setting("HEXWAKE_TEST_KILLS", 10) as usize, setting("HEXWAKE_TEST_SEED", 1));
    let mut random = Pcg64::seed_from_u64(seed);
    let deaths = [Fault::Kill, Fault::PowerCut, Fault::Kill, Fault::PowerCut, Fault::PowerCutOfAllTablets];
    let mut faults: Vec<_> = deaths.into_iter().cycle().take(kills).collect();
    for (fault, kills_each) in [(Fault::Pause, 5), (Fault::QueryRestart, 10), (Fault::BrokerRestart, 25)] {
        faults.extend(vec![fault; kills.div_ceil(kills_each)]);
    }
    faults.shuffle(&mut random);

    let mut broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "", INGEST);
    let (api, brokers, stop, mut tally) =
        (pipeline.api.clone(), broker.address.clone(), AtomicBool::new(false), BTreeMap::new());
    let watcher = Watcher::start(&api);
    put_fences(&api);
    let (load, mut convoys) = (Load::with_boats(), 0);
    let records = std::thread::scope(|scope| {
        let (loading, stop) = (scope.spawn(|| load.run(&brokers, &stop)), Stop(&stop));
        for (number, fault) in faults.into_iter().enumerate() {
            *tally.entry(fault).or_insert(0) += 1;
            sleep(Duration::from_millis(random.random_range(0..1500)));
            convoys += u64::from(api.post("/v1/write?atomic=true", convoy(number as u64)).status == 200);
            match fault {
                Fault::Kill => pipeline.restart_ingest(INGEST),
                Fault::PowerCut => {
                    pipeline.ingest.kill();
                    cut_log(&pipeline, random.random_range(0..4), &mut random);
                    pipeline.restart_ingest(INGEST);
                }
                Fault::PowerCutOfAllTablets => {
                    let (producer, id) =
                        (plain_producer(&brokers, &[("enable.idempotence", "true")]), number.to_string());
                    produce(&producer, "positions", 0, event("person", &id, (0.0, 0.0), 2));
                    let erase = || api.request(reqwest::Method::DELETE, &format!("/v1/objects/person/{id}"), |it| it);
                    eventually("an erasure", || (erase().status == 204).then_some(()));
                    erase_a_part(&api, number);
                    pipeline.ingest.kill();
                    produce(&producer, "positions", 1, event("person", &id, (0.0, 0.0), 1));
                    (0..4).for_each(|shard| cut_log(&pipeline, shard, &mut random));
                    pipeline.restart_ingest(INGEST);
                }
                Fault::Pause => {
                    pipeline.ingest.signal("STOP");
                    sleep(Duration::from_millis(random.random_range(100..3000)));
                    pipeline.ingest.signal("CONT");
                }
                Fault::QueryRestart => pipeline.restart_query(""),
                Fault::BrokerRestart => broker.restart(),
            }
        }
        drop(stop);
        loading.join().unwrap();
        load.sent()
    });
    api.wait_until_ready();
    let audit = audit(&api, records);
    println!("seed {seed}: {tally:?}; {} events acknowledged; {audit:?}", records * OBJECTS);
    assert_eq!(audit, Audit::default());
    let alerts = published(&broker, &api);
    println!("{} alerts", alerts.len());
    audit_alerts(&alerts, records);
    watcher.audit(&alerts);
    audit_erased_parts(&api, kills / deaths.len());
    assert!(convoys > 0 && whole_convoys(&api, "strong").len() as u64 >= convoys);
    let people = api.all_events(json!({ "kind": "person" }));
    assert_eq!(people.len(), kills / deaths.len());
    assert!(people.iter().all(|event| event["ts"] == "1970-01-01T00:00:01.000Z"), "{people:?}");

    assert!(pipeline.ingest.terminate().success());
    run(hexwake("verify --data").arg(&pipeline.data)).ok();
}
