//! Strong reads, tokens and the lag.

use std::time::{Duration, Instant};

use rdkafka::producer::Producer;
use serde_json::Value;

use super::{Broker, Pipeline};
use crate::harness::*;

const WAIT: Duration = Duration::from_secs(30);

#[test]
#[ignore = "starts Apache Kafka"]
fn a_strong_read_never_misses_an_acknowledged_record() {
    let broker = Broker::start(&[]);
    let Pipeline { api, .. } = &Pipeline::start(&broker, "", "--seal-every 1s");
    let producer = plain_producer(&broker.address, &[]);
    // Partition 3 stays empty.
    for round in 1..=1000 {
        let place = (f64::from(round) / 100.0, 0.0);
        produce(&producer, "positions", round % 3, event("car", &format!("team/{round}"), place, round));
        let found = match round % 4 {
            0 => api.get(&format!("/v1/objects/car/team%2F{round}")).json()["id"]
                .as_str()
                .into_iter()
                .map(String::from)
                .collect(),
            1 => api.get(&format!("/v1/objects/car/team%2F{round}/track")).ids(),
            2 => api.get(&format!("/v1/latest?id_prefix=team/&from={round}&consistency=strong")).ids(),
            _ => api.get(&format!("/v1/events?lat={}&lon=0&radius=9&consistency=strong", place.0)).ids(),
        };
        assert_eq!(found, [format!("team/{round}")]);
    }
    for round in 0..200 {
        let token = api.write(&[event("bus", "1", (0.0, 0.0), round)]);
        assert_eq!(api.get(&format!("/v1/events?kind=bus&from={round}&after={token}")).ids(), ["1"]);
    }
}

#[test]
#[ignore = "starts Apache Kafka"]
fn strong_reads_see_committed_transactions_and_never_aborted_ones() {
    let broker = Broker::start(&[]);
    let Pipeline { api, .. } = &Pipeline::start(&broker, "", "");
    let producer = plain_producer(&broker.address, &[("transactional.id", "test"), ("retry.backoff.ms", "2")]);
    producer.init_transactions(WAIT).unwrap();
    for round in 1..=1000 {
        if round % 10 == 0 {
            producer.begin_transaction().unwrap();
            produce(&producer, "positions", round % 3, event("aborted", "1", (0.0, 0.0), round));
            producer.abort_transaction(WAIT).unwrap();
            assert_eq!(api.get("/v1/events?kind=aborted&consistency=strong").ids(), [""; 0]);
        }
        producer.begin_transaction().unwrap();
        produce(&producer, "positions", round % 3, event("car", "1", (0.0, 0.0), round));
        producer.commit_transaction(WAIT).unwrap();
        assert_eq!(api.get(&format!("/v1/objects/car/1/track?from={round}")).ids(), ["1"], "round {round}");
    }
    assert_eq!(api.counts(), [1000, 0, 0]);

    // An open transaction holds back an acknowledged record behind it. Reads must say so, not miss it.
    producer.begin_transaction().unwrap();
    produce(&producer, "positions", 0, event("aborted", "1", (0.0, 0.0), 0));
    produce(&plain_producer(&broker.address, &[]), "positions", 0, event("bus", "1", (0.0, 0.0), 0));
    let acknowledged = Instant::now();
    let refusals = api.wait_for_refusal("/v1/objects/bus/1?timeout=1s", "open transaction");
    let (behind_ms, stale) = (acknowledged.elapsed().as_millis() as u64, api.get("/v1/events?kind=bus"));
    assert!(
        stale.ids().is_empty() && stale.json()["meta"]["lag_ms"].as_u64().unwrap() + 1 >= behind_ms,
        "{}",
        stale.text
    );
    assert_eq!(api.metric("hexwake_query_requests_total", r#"{id}",status="503"#), f64::from(refusals));
    producer.abort_transaction(WAIT).unwrap();
    assert_eq!(api.get("/v1/events?kind=bus,aborted&consistency=strong").events()[0]["kind"], "bus");
    assert_eq!(api.counts(), [1001, 0, 0]);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn the_lag_is_true_when_idle_when_behind_and_without_a_broker() {
    let mut broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    let api = pipeline.api.clone();
    let lag_ms = || api.get("/v1/events?limit=1").json()["meta"]["lag_ms"].as_u64().unwrap();
    let token = api.write(&[event("car", "1", (0.0, 0.0), 1)]);
    std::thread::sleep(Duration::from_secs(2));
    eventually("a small lag on an idle topic", || (lag_ms() < 500).then_some(()));

    // Whenever an answer lacks an acknowledged record, its lag must reach back to before that record.
    let (producer, mut round) = (plain_producer(&broker.address, &[]), 0);
    eventually("ingest behind", || {
        round += 1;
        pipeline.ingest.signal("STOP");
        for record in 0..100 {
            let bulk = (0..5000).map(|id| event("bulk", &id.to_string(), (0.0, 0.0), 100 * round + record));
            produce(&producer, "positions", 0, Value::from_iter(bulk));
        }
        produce(&producer, "positions", 0, event("bus", &round.to_string(), (0.0, 0.0), 1));
        let (acknowledged, path, mut seen_stale) =
            (Instant::now(), format!("/v1/events?kind=bus&id={round}&consistency=eventual"), false);
        api.get("/v1/events?timeout=300ms").problem(503, "does not answer");
        pipeline.ingest.signal("CONT");
        eventually("the last record", || {
            let (behind_ms, reply) = (acknowledged.elapsed().as_millis() as u64, api.get(&path));
            let stale = reply.ids().is_empty();
            assert!(!stale || reply.json()["meta"]["lag_ms"].as_u64().unwrap() + 1 >= behind_ms, "{}", reply.text);
            seen_stale |= stale;
            (!stale).then_some(())
        });
        seen_stale.then_some(())
    });

    broker.process.kill();
    let down = Instant::now();
    api.wait_for_refusal("/v1/objects/car/1?timeout=3s", &broker.address);
    assert!(down.elapsed().as_millis() as u64 <= lag_ms() + 1);
    api.get("/v1/events?max_lag=1s").problem(503, "max_lag");
    assert_eq!(api.get(&format!("/v1/events?kind=car&after={token}")).ids(), ["1"]);
    api.post("/v1/write", event("car", "2", (0.0, 0.0), 1)).problem(503, "Kafka");

    // A restart must not make the store look fresh.
    assert!(pipeline.ingest.terminate().success());
    pipeline.restart_ingest("");
    eventually("a read", || (api.get("/v1/events?kind=car").status == 200).then_some(()));
    assert!(down.elapsed().as_millis() as u64 <= lag_ms() + 2);
    api.get("/readyz").problem(503, "Kafka");

    broker.restart();
    api.wait_until_ready();
    eventually("a write", || (api.post("/v1/write", event("car", "2", (0.0, 0.0), 1)).status == 200).then_some(()));
    assert_eq!(api.get("/v1/events?kind=car&consistency=strong&max_lag=1m").ids(), ["1", "2"]);
}
