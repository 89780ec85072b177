//! What `/v1/write` and `import` put in Kafka, and where a new store begins.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use rdkafka::Message;
use rdkafka::producer::FutureRecord;
use serde_json::Value;

use super::{Broker, Pipeline, fleet};
use crate::harness::*;

/// The parts share a broker, which is slow to start.
#[test]
#[ignore = "starts Apache Kafka"]
fn what_is_written_is_seen() {
    let broker = Broker::start(&[]);
    an_object_keeps_its_order_and_a_compacted_topic_takes_it(&broker);
    a_write_to_a_topic_that_ingest_does_not_read_is_refused(&broker);
    a_tablet_that_lost_its_first_seal_begins_where_the_others_did(&broker);
    an_event_too_far_ahead_is_not_stored_by_a_replay(&broker);
}

fn an_object_keeps_its_order_and_a_compacted_topic_takes_it(broker: &Broker) {
    broker.create_topic("compacted", 4, &[("cleanup.policy", "compact")]);
    let pipeline = Pipeline::start(broker, "--topic compacted", "");
    assert!(pipeline.ingest.log().contains("is compacted"));
    pipeline.api.write(&(1..=100).flat_map(fleet).collect::<Vec<_>>());
    for (seconds, way) in
        [(101..=400, format!("--brokers {} --topic compacted", broker.address)), (401..=700, String::new())]
    {
        let lines: String = seconds.flat_map(fleet).map(|event| format!("{event}\n")).collect();
        let file = pipeline.dir.path().join("cars.jsonl");
        fs::write(&file, lines).unwrap();
        run(hexwake(&format!("import {way} --url {}", pipeline.api.url)).arg(file)).ok();
    }
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    for record in broker.records("compacted") {
        for event in serde_json::Deserializer::from_slice(record.payload().unwrap()).into_iter::<Value>().flatten() {
            assert_eq!(record.key().unwrap(), format!("car/{}", event["id"].as_str().unwrap()).as_bytes());
            objects.entry((event["id"].to_string(), record.partition())).or_default().push(event["ts"].to_string());
        }
    }
    assert!(objects.len() == 100 && objects.values().all(|times| times.len() == 700 && times.is_sorted()));

    // A tombstone.
    send(&plain_producer(&broker.address, &[]), FutureRecord::to("compacted").key("car/1"));
    assert_eq!(pipeline.api.counts(), [70_000, 0, 0]);
}

fn a_write_to_a_topic_that_ingest_does_not_read_is_refused(broker: &Broker) {
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, "[[topics]]\nname = 'vans'\nkind = 'van'\nid_from_key = true\n").unwrap();
    let mut pipeline = Pipeline::start(broker, "", &format!("--config {}", config.path().display()));
    let (api, one) = (pipeline.api.clone(), event("car", "1", (0.0, 0.0), 1));
    api.post("/v1/write", &one).problem(503, r#"the topic "positions", and ingest reads only ["vans"]"#);
    assert_eq!(api.get("/readyz").status, 200);
    pipeline.restart_query("--topic vans");
    api.wait_until_ready();
    api.post("/v1/write", &one).problem(503, "a mapping that plain events do not fit");

    pipeline.restart_query("");
    api.wait_until_ready();
    pipeline.ingest.kill();
    api.write(&[one]);
    pipeline.restart_ingest("");
    api.wait_until_ready();
    api.write(&[event("car", "2", (0.0, 0.0), 1)]);
    assert_eq!(api.counts(), [2, 0, 0]);
}

fn a_tablet_that_lost_its_first_seal_begins_where_the_others_did(broker: &Broker) {
    let producer = plain_producer(&broker.address, &[]);
    produce(&producer, "latest", 0, Value::from(fleet(1)));
    broker.process.signal("STOP");
    let mut pipeline = Pipeline::spawn(&broker.address, "--topic latest", "--start latest");
    eventually("a store", || pipeline.data.join("hexwake-store").exists().then_some(()));
    pipeline.ingest.kill();
    broker.process.signal("CONT");
    let (tablet, unsealed) = (pipeline.data.join("tablet-002"), pipeline.dir.path().join("unsealed"));
    run(Command::new("cp").arg("-r").arg(&tablet).arg(&unsealed)).ok();

    pipeline.restart_ingest("--start latest");
    pipeline.api.wait_until_ready();
    pipeline.api.write(&fleet(2));
    assert_eq!(pipeline.api.counts(), [100, 0, 0]);
    assert!(pipeline.ingest.terminate().success());
    fs::remove_dir_all(&tablet).unwrap();
    fs::rename(unsealed, tablet).unwrap();
    pipeline.restart_ingest("--start latest");
    pipeline.api.wait_until_ready();
    assert_eq!((pipeline.api.counts(), pipeline.api.get("/v1/events?from=2").ids().len()), ([100, 0, 0], 100));
}

fn an_event_too_far_ahead_is_not_stored_by_a_replay(broker: &Broker) {
    // Both were sent two hours ago, and are in the past by now.
    let (producer, sent_ms) = (plain_producer(&broker.address, &[]), now_ms() - 7_200_000);
    for minutes in [59, 61] {
        let value = event("car", &minutes.to_string(), (0.0, 0.0), sent_ms + minutes * 60_000).to_string();
        send(&producer, FutureRecord::to("ahead").timestamp(sent_ms).payload(value.as_bytes()));
    }
    let Pipeline { api, .. } = &Pipeline::start(broker, "--topic ahead", "");
    assert_eq!((api.counts(), api.get("/v1/events").ids()), ([1, 0, 1], vec!["59".into()]));
}
