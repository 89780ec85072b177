//! Alerts come exactly once from whatever copy of a store goes on, and wait while they cannot be delivered.

use std::ops::Range;

use rand::SeedableRng;
use rdkafka::Message;
use reqwest::Method;
use serde_json::{Value, json};

use super::alert_audit::{audit_alerts, boats, published, put_fences};
use super::cluster::Cluster;
use super::erasures::holds;
use super::{Broker, Pipeline, fleet};
use crate::harness::*;
use crate::sse::Sse;
use crate::streams::{Picture, random_moves};

fn sail(broker: &Broker, records: Range<u64>) {
    let producer = plain_producer(&broker.address, &[]);
    records.for_each(|record| produce(&producer, "positions", record as i32 % 4, Value::from_iter(boats(record))));
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_restored_a_resharded_and_a_clustered_copy_each_go_on_where_the_last_stopped() {
    let broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    let api = pipeline.api.clone();
    let [backup, second_backup] = ["backup", "second"].map(|name| pipeline.dir.path().join(name));
    put_fences(&api);
    sail(&broker, 0..14);
    api.counts();
    run(hexwake(&format!("backup --url {} --to", api.url)).arg(&backup)).ok();
    sail(&broker, 14..75);
    api.fence("later", json!({ "kind": "none" }));
    audit_alerts(&published(&broker, &api), 75);

    pipeline.ingest.kill();
    sail(&broker, 75..110);
    pipeline.data = pipeline.dir.path().join("restored");
    run(hexwake("restore --from").arg(&backup).arg("--data").arg(&pipeline.data)).ok();
    pipeline.restart_ingest("");
    api.wait_until_ready();
    audit_alerts(&published(&broker, &api), 110);
    api.get("/v1/fences/later").json();

    // The backup is by now far behind what has been published.
    pipeline.ingest.kill();
    sail(&broker, 110..150);
    pipeline.data = pipeline.dir.path().join("resharded");
    run(hexwake("reshard --shards 3 --from").arg(&backup).arg("--data").arg(&pipeline.data)).ok();
    pipeline.restart_ingest("");
    api.wait_until_ready();
    audit_alerts(&published(&broker, &api), 150);
    run(hexwake(&format!("backup --url {} --to", api.url)).arg(&second_backup)).ok();
    sail(&broker, 150..178);
    audit_alerts(&published(&broker, &api), 178);
    // The sweep leaves only the last visits in the state topic.
    api.erase("boat/none");
    api.post("/v1/sweep", "").json();

    // Neither the backup from before the reshard nor the store that it was taken of knows what the copy has published.
    pipeline.data = pipeline.dir.path().join("too-old");
    run(hexwake("restore --from").arg(&backup).arg("--data").arg(&pipeline.data)).ok();
    for name in ["too-old", "too-old", "restored"] {
        pipeline.data = pipeline.dir.path().join(name);
        pipeline.restart_ingest("");
        pipeline.wait_for_fault("settings", "a resharded copy");
    }
    pipeline.data = pipeline.dir.path().join("resharded");
    pipeline.restart_ingest("");
    api.wait_until_ready();
    audit_alerts(&published(&broker, &api), 178);

    pipeline.ingest.kill();
    sail(&broker, 178..230);
    let mut cluster = Cluster::new(&broker, "fleet", "--checkpoints file://DIR/archive --replicas 2");
    run(hexwake("restore --from").arg(&second_backup).arg("--data").arg(cluster.data(0))).ok();
    cluster.start(0);
    cluster.settle(1, 2);
    cluster.start(1);
    cluster.settle(2, 2);
    sail(&broker, 230..260);
    audit_alerts(&published(&broker, &cluster.apis[0]), 260);

    // A change through one query process shows at once through the other, and on the node that is left.
    let [one, other] = cluster.apis.each_ref().map(Api::patient);
    assert_eq!(one.delete("/v1/fences/later").status, 204);
    other.get("/v1/fences/later").problem(404, "no fence");
    cluster.node(0).kill();
    cluster.settle(1, 2);
    assert_eq!(other.get("/v1/fences").json()["fences"].as_array().unwrap().len(), 31);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_sweep_takes_erased_texts_out_of_the_state_topic_and_older_backups_still_go_on_from_it() {
    const NAME: &str = "Xq7zKw2Jv9";
    let broker = Broker::start(&[]);
    // So that two tablets share each partition.
    broker.create_topic("positions.alerts.state", 2, &[]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    let (api, dir) = (pipeline.api.clone(), pipeline.dir.path().to_owned());
    let states = || broker.records("positions.alerts.state");
    let has_name = || states().iter().any(|record| holds(record.payload().unwrap(), NAME));
    put_fences(&api);
    api.fence("slow", json!({ "kind": "taxi", "confirm": "1h" }));
    for (round, records) in [0..45, 45..90].into_iter().enumerate() {
        sail(&broker, records.start..records.start + 14);
        api.counts();
        run(hexwake(&format!("backup --url {} --to", api.url)).arg(dir.join(round.to_string()))).ok();
        sail(&broker, records.start + 14..records.end);
        api.fence(&format!("later-{round}"), json!({ "kind": "none" }));
        let taxi = |id, driver| json!({ "kind": "taxi", "id": id, "lat": 1, "lon": 1, "ts": 1, "driver": driver });
        api.write(&[taxi("1", NAME), taxi(NAME, "bob"), taxi(&format!("{NAME}/2"), "bob")]);
        published(&broker, &api);
        assert!(has_name());
        api.erase(&format!("taxi/{NAME}"));
        api.delete(&format!("/v1/events?id_prefix={NAME}")).json();
        api.delete(&format!("/v1/events?where=driver='{NAME}'")).json();
        api.post("/v1/sweep", "").json();
        assert!(!has_name());
    }
    let last_offsets = || states().iter().map(|record| record.offset()).max();
    let before = last_offsets();
    api.post("/v1/sweep", "").json();
    assert_eq!(last_offsets(), before);

    // After these, the copies lie among newer records. Each start finds boats with an entry or an exit to confirm.
    for (backup, records) in [("0", 90..107), ("1", 107..140)] {
        pipeline.ingest.kill();
        sail(&broker, records.clone());
        pipeline.data = dir.join(format!("from-{backup}"));
        run(hexwake("restore --from").arg(dir.join(backup)).arg("--data").arg(&pipeline.data)).ok();
        pipeline.restart_ingest("");
        api.wait_until_ready();
        audit_alerts(&published(&broker, &api), records.end);
        assert_eq!(api.get("/v1/fences?prefix=later").json()["fences"].as_array().unwrap().len(), 2);
        assert!(!pipeline.ingest.log().contains("no longer reaches back") && !has_name());
    }
}

#[test]
#[ignore = "starts Apache Kafka"]
fn alerts_wait_within_a_bound_while_their_topic_refuses_them() {
    let broker = Broker::start(&[]);
    broker.create_topic("alarms", 2, &[("max.message.bytes", "100")]);
    let options = "--alerts-topic alarms --outbox-mib 1";
    let mut pipeline = Pipeline::start(&broker, "", options);
    let api = pipeline.api.clone();
    api.fence("odd", json!({ "where": "odd = 1" }));
    let mut stream = Sse::open(&api, "/v1/alerts?id=7");
    for second in 1..=200 {
        let mut events = fleet(second);
        events.iter_mut().for_each(|event| event["odd"] = (second % 2).into());
        api.write(&events);
    }
    let status = || api.get("/v1/status").json();
    let held = eventually("the problem", || Some(status()).filter(|status| status["alerts"]["problem"].is_string()));
    assert!(held["problem"].is_string() && held["alerts"]["waiting"].as_u64() > Some(0), "{held}");
    assert!(held["alerts"]["problem"].to_string().contains("too large"), "{held}");
    api.get("/v1/latest?consistency=strong&timeout=2s").problem(503, "");
    assert!(status()["alerts"]["waiting"].as_u64() < Some(20_000));
    eventually("the gauge", || (pipeline.metrics.metric("hexwake_tablet_alerts_held_up", "") > 0.0).then_some(()));

    pipeline.restart_ingest(options);
    let topic = rdkafka::admin::ResourceSpecifier::Topic("alarms");
    let usual = rdkafka::admin::AlterConfig::new(topic).set("max.message.bytes", "1000000");
    block_on(broker.admin().alter_configs([&usual], &Default::default())).unwrap()[0].as_ref().unwrap();
    for second in 1..=200 {
        assert_eq!(stream.next().1["type"], ["exit", "enter"][second % 2]);
    }
    assert_eq!(api.patient().counts(), [20_000, 0, 0]);
    eventually("no problem", || Some(status()).filter(|it| it["problem"].is_null() && it["alerts"]["waiting"] == 0));
    assert_eq!(broker.records("alarms").len(), 20_000);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn streams_outlive_ingest_and_a_client_hears_when_alerts_have_left_kafka() {
    let broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    let api = pipeline.api.patient();
    let start = Sse::open(&api, "/v1/alerts").first_id();
    api.fence("west", json!({ "bbox": [0, 0, 4, 9] }));
    let mut stream = Sse::open(&api, "/v1/stream?fence=west");
    let mut picture = Picture::of(&mut stream);
    let mut random = rand_pcg::Pcg64::seed_from_u64(3);
    for round in 0..3 {
        api.write(&random_moves(&mut random, 2 * round));
        picture.catch_up(&mut stream, &api, "fence=west");
        pipeline.ingest.kill();
        api.write(&random_moves(&mut random, 2 * round + 1));
        pipeline.restart_ingest("");
        picture.catch_up(&mut stream, &api, "fence=west");
    }
    let count = published(&broker, &api).len();
    let mut alerts = Sse::resume(&api, "/v1/alerts", &start);
    assert!(count > 60 && (0..count).all(|_| alerts.next().1["fence"] == "west"));

    broker.expire("positions.alerts");
    api.request(Method::GET, "/v1/alerts", |request| request.header("last-event-id", &start)).problem(410, "missed");
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_first_fence_needs_transactions_and_its_state_topic_lasts_as_long_as_the_input() {
    let broker = Broker::start(&["--set", "transaction.state.log.replication.factor=3"]);
    broker.create_topic("positions", 1, &[("retention.ms", "2592000000")]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    pipeline.api.put("/v1/fences/all", "{}").problem(503, "transaction.state.log.replication.factor");
    let topic = rdkafka::admin::ResourceSpecifier::Topic("positions.alerts.state");
    let described =
        block_on(broker.admin().describe_configs([&topic], &Default::default())).unwrap().remove(0).unwrap();
    assert_eq!(described.get("retention.ms").unwrap().value.as_deref(), Some("2592000000"));
    pipeline.restart_ingest("");
    pipeline.api.wait_until_ready();
    pipeline.api.write(&fleet(1));
    assert_eq!(pipeline.api.counts(), [100, 0, 0]);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_token_with_limits_gets_no_offsets_and_hears_of_alerts_that_it_cannot_be_shown() {
    use base64::Engine;
    let (broker, keys) = (Broker::start(&[]), "--token-keys a-signing-key-of-32-bytes-or-more");
    let mut pipeline = Pipeline::start(&broker, "", "");
    pipeline.api.fence("all", json!({ "kind": "none" }));
    pipeline.restart_query(keys);
    pipeline.api.wait_until_ready();
    let words = format!("token --name a --scope read,write --kind car --attrs note --expires 1h {keys}");
    let token = run(&mut hexwake(&words)).ok();
    let api = pipeline.api.with_token(token.trim());
    let receipt = api.write(&fleet(1));
    assert_eq!(api.get(&format!("/v1/events?after={receipt}")).events().len(), 100);
    assert_eq!(api.write(&fleet(2)), receipt);
    assert!(base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(receipt).unwrap().len() < 8);

    let start = Sse::open(&api, &format!("/v1/alerts?access_token={}", token.trim())).first_id();
    let of_format_2 = json!({ "fence": "old", "type": "enter", "kind": "car", "id": "1", "attrs": {} });
    produce(&plain_producer(&broker.address, &[]), "positions.alerts", 0, of_format_2);
    api.get(&format!("/v1/alerts?cursor={start}")).problem(410, "from before an upgrade");
}
