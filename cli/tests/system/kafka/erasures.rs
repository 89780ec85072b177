//! An erased object stays away, whatever store and log the events come back from.

use std::fs;
use std::process::Command;

use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use serde_json::json;

use super::cluster::Cluster;
use super::{Broker, Pipeline, fleet};
use crate::erasure::{left, shifts};
use crate::harness::*;

pub fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn seconds_of(api: &Api, id: &str) -> Vec<String> {
    let events = api.all_events(json!({ "id": id, "consistency": "strong", "timeout": "1m" }));
    events.iter().map(|event| event["ts"].as_str().unwrap()[17..19].to_owned()).collect()
}

#[test]
#[ignore = "starts Apache Kafka"]
fn an_erasure_holds_when_the_backup_of_another_cluster_is_restored() {
    let broker = Broker::start(&[]);
    let mut first = Cluster::new(&broker, "first", "--checkpoints file://DIR/archive --shards 2");
    first.start(0);
    first.settle(1, 1);
    first.apis[0].write(&fleet(1));
    first.apis[0].patient().counts();
    let backup = first.dir.path().join("backup");
    run(hexwake(&format!("backup --url {} --to", first.apis[0].url)).arg(&backup)).ok();
    assert!(first.node(0).terminate().success());

    let mut second = Cluster::new(&broker, "second", "--checkpoints file://DIR/archive");
    run(hexwake("reshard --shards 3 --from").arg(&backup).arg("--data").arg(second.data(0))).ok();
    second.start(0);
    second.settle(1, 1);
    second.apis[0].erase("car/7");
    assert_eq!(second.apis[0].delete("/v1/events?id_prefix=9").json()["erased"], 11);
    second.apis[0].write(&fleet(2));
    assert!(second.node(0).terminate().success());

    let mut third = Cluster::new(&broker, "third", "--checkpoints file://DIR/archive");
    run(hexwake("restore --from").arg(&backup).arg("--data").arg(third.data(0))).ok();
    third.start(0);
    third.settle(1, 1);
    let mut alone = Pipeline::spawn(&broker.address, "", "");
    alone.ingest.kill();
    alone.data = alone.dir.path().join("restored");
    run(hexwake("restore --from").arg(&backup).arg("--data").arg(&alone.data)).ok();
    alone.restart_ingest("");
    alone.api.wait_until_ready();
    for api in [&alone.api, &third.apis[0].patient()] {
        assert_eq!([seconds_of(api, "7"), seconds_of(api, "8")], [&["02"][..], &["01", "02"]]);
        assert!((90..100).all(|id| seconds_of(api, &id.to_string()) == ["02"]));
    }
}

#[test]
#[ignore = "starts Apache Kafka"]
fn chosen_events_stay_away_when_the_topic_is_read_again_into_another_layout() {
    let broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    let api = pipeline.api.clone();
    api.write(&shifts());
    assert_eq!(api.delete("/v1/events?where=driver='ann'").json()["erased"], 10);
    let recorded = broker.records("positions.erasures");
    assert!(recorded.len() == 4 && !recorded.iter().any(|record| holds(record.payload().unwrap(), "'ann'")));
    api.write(&shifts()[..1]);
    // Ingest refuses one of these events, so a record that is marked as atomic loses the other too.
    let record = json!([event("car", "3", (1.0, 1.0), 1), {}]).to_string();
    let header = OwnedHeaders::new().insert(Header { key: "hexwake.atomic", value: None::<&str> });
    send(
        &plain_producer(&broker.address, &[]),
        FutureRecord::to("positions").payload(record.as_bytes()).headers(header),
    );
    for options in ["--shards 3 --shard-by group", "--shards 1", ""] {
        assert_eq!(left(&api, "events"), "1:0 2:0 2:1 2:2 2:3 2:4 1:5 1:6 1:7 1:8 1:9");
        assert_eq!(left(&api, "latest"), "1:9 2:4");
        pipeline.ingest.kill();
        fs::remove_dir_all(&pipeline.data).unwrap();
        pipeline.restart_ingest(options);
        api.wait_until_ready();
    }
}

#[test]
#[ignore = "starts Apache Kafka"]
fn in_a_new_log_an_erasure_goes_by_the_timestamps_of_the_records() {
    let broker = Broker::start(&["--set", "auto.create.topics.enable=false"]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    let (api, backup) = (pipeline.api.clone(), pipeline.dir.path().join("backup"));
    api.write(&fleet(5));
    run(hexwake(&format!("backup --url {} --to", api.url)).arg(&backup)).ok();
    api.erase("car/7");
    api.write(&fleet(1));
    api.counts();
    assert!(pipeline.ingest.terminate().success());

    // As a mirror would copy it, though into other partitions.
    let records = broker.records("positions");
    let delete =
        |topic| block_on(broker.admin().delete_topics(&[topic], &Default::default())).unwrap()[0].clone().unwrap();
    delete("positions");
    broker.create_topic("positions", 2, &[]);
    let producer = plain_producer(&broker.address, &[]);
    for record in records {
        let copy = FutureRecord::to("positions").payload(record.payload().unwrap());
        send(&producer, copy.timestamp(record.timestamp().to_millis().unwrap()));
    }
    let check = |pipeline: &mut Pipeline, seconds: &[&str]| {
        pipeline.restart_ingest("--skip-missing");
        api.wait_until_ready();
        assert_eq!(seconds_of(&api, "7"), seconds);
        assert_eq!(seconds_of(&api, "8"), ["01", "05"]);
        assert!(pipeline.ingest.terminate().success());
    };

    let original = std::mem::replace(&mut pipeline.data, pipeline.dir.path().join("new"));
    for restored in [false, true] {
        let _ = fs::remove_dir_all(&pipeline.data);
        if restored {
            run(hexwake("restore --from").arg(&backup).arg("--data").arg(&pipeline.data)).ok();
        }
        // The second start must not take the later event for one that it has yet to erase.
        check(&mut pipeline, &["01"]);
        check(&mut pipeline, &["01"]);
    }
    // A store keeps its own erasures, also through a reshard, so it does not need their topic.
    delete("positions.erasures");
    fs::remove_dir_all(&pipeline.data).unwrap();
    run(hexwake("reshard --shards 3 --from").arg(&original).arg("--data").arg(&pipeline.data)).ok();
    check(&mut pipeline, &["01"]);
    produce(&producer, "positions", 0, event("car", "7", (0.0, 0.0), 2));
    pipeline.data = original;
    check(&mut pipeline, &["01", "02"]);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn after_a_sweep_no_replica_checkpoint_or_topic_of_a_cluster_holds_an_erased_text() {
    // Random letters, which no compression hides.
    const NAME: &str = "Xq7zKw2Jv9";
    let broker = Broker::start(&[]);
    let mut cluster = Cluster::new(&broker, "fleet", "--checkpoints file://DIR/checkpoints --shards 2 --replicas 2");
    (0..2).for_each(|node| cluster.start(node));
    cluster.settle(2, 2);
    let api = cluster.apis[0].patient();
    api.fence("slow", json!({ "confirm": "1h" }));
    api.post("/v1/write", json!(shifts()).to_string().replace("ann", NAME)).json();
    api.post("/v1/sweep", "").json();
    let dir = cluster.dir.path().to_owned();
    let found = || {
        let in_topic = |topic| broker.records(topic).iter().any(|record| holds(record.payload().unwrap(), NAME));
        let in_files = |name| run(Command::new("grep").args(["-rqF", NAME]).arg(dir.join(name))).code == 0;
        (
            ["hexwake.fleet.tablets", "positions.alerts.state", "positions.erasures"].map(in_topic),
            ["node-0", "node-1", "checkpoints"].map(in_files),
        )
    };
    api.write(&[json!({ "kind": "car", "id": "2", "lat": 10, "lon": 2, "ts": 10, "driver": NAME })]);
    api.counts();
    assert_eq!(found(), ([true, true, false], [true; 3]));
    assert_eq!(api.delete(&format!("/v1/events?where=driver='{NAME}'")).json()["erased"], 11);
    api.post("/v1/sweep", "").json();
    assert_eq!(found(), ([false; 3], [false; 3]));
    for node in [0, 1] {
        cluster.node(node).kill();
        cluster.settle(1, 2);
        assert_eq!(left(&api, "latest"), "1:9 2:4");
        cluster.start(node);
        cluster.settle(2, 2);
    }
}
