//! Goes on from what each released format left behind. `scripts/fixture` makes the archives.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use hexwake_model::wire::Nothing;
use hexwake_rpc::tablets_client::TabletsClient;
use hexwake_rpc::{PROTOCOL, PROTOCOL_KEY};
use rdkafka::message::{Message, OwnedMessage};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cluster::Cluster;
use super::erasures::holds;
use super::{Broker, Pipeline, settings};
use crate::harness::*;

#[test]
#[ignore = "starts Apache Kafka"]
fn all_that_format_1_left_behind_opens_whole() {
    go_on_from(1);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn all_that_format_2_left_behind_opens_whole() {
    go_on_from(2);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn all_that_format_3_left_behind_opens_whole() {
    go_on_from(3);
}

/// The store has events in an archive, in segments, in rows and only in Kafka, and two erasures wait for a sweep.
#[test]
#[ignore = "starts Apache Kafka"]
fn kills_during_the_migration_of_format_2_lose_nothing() {
    let (old, broker) = unpack(2);
    let path = |name: &str| old.path().join(name);
    let expected = saved(old.path(), "layered.json")["events"].as_array().unwrap().clone();
    assert_eq!(expected.len(), 50 - 4 - 2);
    run(hexwake("restore --from").arg(path("layered-backup")).arg("--data").arg(path("restored"))).ok();
    let mut pipeline = Pipeline::spawn(&broker.address, "--topic layered", "");
    let archive = format!("--archive file://{} --archive-after 36500d", path("archive").display());
    for store in ["restored", "layered"] {
        pipeline.data = path(store);
        // Each start is killed a little later after it has begun to migrate a tablet, until one finds none left.
        let mut kills = 0;
        loop {
            pipeline.restart_ingest(&archive);
            let has_said = |words| pipeline.ingest.log().contains(words);
            while !has_said("to format") && !has_said("ingesting") {
                assert!(!has_said("rror"), "{}", pipeline.ingest.log());
            }
            if !has_said("to format") {
                break;
            }
            std::thread::sleep(Duration::from_micros(200 * kills));
            kills += 1;
        }
        assert!(kills > 0);
        pipeline.api.wait_until_ready();
        for stage in ["migrated", "swept"] {
            assert_eq!(everything(&pipeline.api), expected, "{store}, {stage}, after {kills} kills");
            assert_eq!(pipeline.api.get("/v1/latest?at=4&max_age=1m").events()[6]["attrs"], json!({ "speed": 7.3 }));
            assert_eq!(pipeline.api.post("/v1/sweep", "").status, 200);
        }
        if store == "layered" {
            // The visits were under way, so all ten cars leave, and none enters again.
            pipeline.api.write(&Vec::from_iter((0..10).map(|id| event("car", &id.to_string(), (0.5, 9.0), 9))));
            let type_of =
                |alert: OwnedMessage| serde_json::from_slice::<Value>(alert.payload().unwrap()).unwrap()["type"].take();
            let count =
                |name: &str| broker.records("layered.alerts").into_iter().map(type_of).filter(|it| it == name).count();
            eventually("the exits", || (count("exit") == 10).then_some(()));
            assert_eq!(count("enter"), 11);
        }
        assert!(pipeline.ingest.terminate().success());
    }
    run(hexwake("verify --data").arg(path("restored"))).ok();
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_sweep_conceals_the_erasures_of_format_2_and_a_replay_still_honours_them() {
    let (old, broker) = unpack(2);
    let (path, erased_text) = (|name: &str| old.path().join(name), "speed = 7.4");
    let in_topic = || {
        let records = broker.records("layered.erasures");
        (records.len(), records.iter().any(|record| holds(record.payload().unwrap(), erased_text)))
    };
    // Its files are compressed, so a search of their bytes would find nothing anyway.
    let in_rows = |store: &str| {
        let db = rocksdb::DB::open_for_read_only(&Default::default(), path(store).join("tablet-000"), false).unwrap();
        db.iterator(rocksdb::IteratorMode::Start).any(|row| holds(&row.unwrap().1, erased_text))
    };
    let (erasures, has_text) = in_topic();
    assert!(has_text && in_rows("layered"));
    let mut pipeline = Pipeline::spawn(&broker.address, "--topic layered", "");
    for store in ["layered", "replayed"] {
        pipeline.data = path(store);
        pipeline.restart_ingest(&format!("--archive file://{} --archive-after 36500d", path("archive").display()));
        pipeline.api.wait_until_ready();
        assert_eq!(json!(everything(&pipeline.api)), saved(old.path(), "layered.json")["events"], "{store}");
        pipeline.api.post("/v1/sweep", "").json();
        assert_eq!(in_topic(), (erasures, false));
    }
    pipeline.api.erase("car/1");
    pipeline.ingest.kill();
    assert_eq!(["layered", "replayed"].map(in_rows), [false; 2]);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn ingest_refuses_every_other_protocol() {
    let broker = Broker::start(&[]);
    let pipeline = Pipeline::start(&broker, "", "");
    let address = pipeline.api.get("/v1/status").json()["nodes"][0]["address"].as_str().unwrap().to_owned();
    let mut client = block_on(TabletsClient::connect(format!("http://{address}"))).unwrap();
    let mut ask_as = |protocol: u32| {
        let mut request = tonic::Request::new(Nothing {});
        request.metadata_mut().insert(PROTOCOL_KEY, protocol.into());
        block_on(client.status(request))
            .map(|reply| reply.into_inner().protocol)
            .map_err(|status| status.message().to_owned())
    };
    assert_eq!(ask_as(PROTOCOL), Ok(Some(PROTOCOL)));
    for other in [PROTOCOL - 2, PROTOCOL - 1, PROTOCOL + 1] {
        let refusal = ask_as(other).unwrap_err();
        assert!(refusal.contains(&format!("query has protocol {other}")), "{refusal}");
    }
}

fn unpack(format: u32) -> (TempDir, Broker) {
    let (old, log, port) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), free_ports());
    run(Command::new("tar")
        .arg("xzf")
        .arg(in_repository(&format!("cli/tests/fixtures/format-{format}.tar.gz")))
        .current_dir(old.path()))
    .ok();
    fs::rename(old.path().join("kafka/log"), log.path().join("log")).unwrap();
    let options = [format!("controller.quorum.voters=1@127.0.0.1:{}", port + 1), "log.retention.ms=-1".into()];
    (old, Broker::start_in(log, port, &settings(&options)))
}

fn saved(dir: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(dir.join(name)).unwrap()).unwrap()
}

fn everything(api: &Api) -> Vec<Value> {
    api.all_events(json!({ "to": 6, "consistency": "strong", "timeout": "1m" }))
}

fn go_on_from(format: u32) {
    let (old, broker) = unpack(format);
    let saved = |name: &str| saved(old.path(), name);
    // Each car has entered, and one has again after its erasure. Format 1 has no fences.
    let check_alerts = |api: &Api, topic: &str, count: usize| {
        if format > 1 {
            api.get("/v1/fences/middle").json();
            eventually("the alerts", || (api.get("/v1/status").json()["alerts"]["waiting"] == 0).then_some(()));
            assert_eq!(broker.records(topic).len(), count);
        }
    };

    let expected = saved("alone.json")["events"].as_array().unwrap().clone();
    assert_eq!(expected.len(), 50 - 2 - 4);
    let mut pipeline = Pipeline::spawn(&broker.address, "--topic alone", "");
    let path = |name: &str| old.path().join(name);
    run(hexwake("restore --from").arg(path("backup")).arg("--data").arg(path("restored"))).ok();
    run(hexwake("reshard --shards 3 --from").arg(path("backup")).arg("--data").arg(path("resharded"))).ok();
    for store in ["store", "store", "restored", "resharded", "replayed"] {
        pipeline.data = path(store);
        pipeline.restart_ingest("");
        pipeline.api.wait_until_ready();
        assert_eq!(everything(&pipeline.api), expected, "{store}");
        assert_eq!(pipeline.api.post("/v1/sweep", "").status, 200);
        assert_eq!(everything(&pipeline.api), expected, "{store}, in segments");
        if store != "replayed" {
            check_alerts(&pipeline.api, "alone.alerts", 11);
        }
        assert!(pipeline.ingest.terminate().success());
        run(hexwake("verify --data").arg(path(store))).ok();
    }
    pipeline.restart_ingest("");
    pipeline.api.wait_until_ready();
    let (page, token) = (saved("page.json"), saved("alone-token.json")["token"].clone());
    let read = json!({ "kind": "car", "bbox": [0, 0, 9, 9], "from": 2, "after": token });
    let mut resumed = read.clone();
    resumed["cursor"] = page["next"].clone();
    assert_eq!(
        [page["events"].as_array().unwrap().clone(), pipeline.api.all_events(resumed)].concat(),
        pipeline.api.all_events(read)
    );

    // The node's own disk first, and then only the checkpoints and the feed.
    let mut cluster = Cluster::new(&broker, "old", &format!("--checkpoints file://{}", path("checkpoints").display()));
    fs::rename(path("node"), cluster.data(0)).unwrap();
    for (node, how) in [(0, "reopened"), (1, "restored")] {
        cluster.start(node);
        cluster.settle(1, 1);
        let api = cluster.apis[0].patient();
        assert_eq!(json!(everything(&api)), saved("cluster.json")["events"], "{how}");
        assert_eq!(api.get("/v1/events?from=6").ids().len(), 10);
        // The visits have ended with the write that was only in the input.
        check_alerts(&api, "positions.alerts", 21);
        assert_eq!(cluster.metric(node, "hexwake_cluster_tablet_moves_total", how), 2.0);
        assert!(cluster.node(node).terminate().success());
    }
}
