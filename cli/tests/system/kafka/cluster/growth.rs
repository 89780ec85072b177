//! One machine becomes a cluster with checkpoints in S3, and then one machine again.

use std::fs;

use serde_json::json;

use super::super::s3::start_s3;
use super::super::{Broker, Pipeline, fleet};
use super::Cluster;
use crate::harness::*;

#[test]
#[ignore = "starts Apache Kafka and SeaweedFS"]
fn a_store_grows_into_a_cluster_and_back() {
    let (broker, bucket) = (Broker::start(&[]), tempfile::tempdir().unwrap());
    let (_s3, environment) = start_s3(bucket.path());
    let mut alone = Pipeline::start(&broker, "", "--shards 5");
    (1..=2).for_each(|second| drop(alone.api.write(&fleet(second))));
    alone.api.erase("car/1");
    assert!(alone.ingest.terminate().success());
    // The cluster cannot get these from Kafka, and must get the next ones there.
    broker.expire("positions");
    alone.api.write(&fleet(3));

    fs::write(bucket.path().join("rules.toml"), "[kinds.bus]\nmax_events = 1\n").unwrap();
    let options = format!(
        "--checkpoints s3://bucket/a/prefix --replicas 2 --checkpoint-every 2s --seal-every 1s --config {}/rules.toml",
        bucket.path().display()
    );
    let mut cluster = Cluster { environment, ..Cluster::new(&broker, "grown", &options) };
    fs::rename(&alone.data, cluster.data(0)).unwrap();
    cluster.start(0);
    cluster.settle(1, 1);
    (1..3).for_each(|node| cluster.start(node));
    cluster.settle(3, 2);
    let [api, other] = cluster.apis.each_ref().map(Api::patient);
    assert_eq!(api.post("/v1/sweep", "").json()["removed"], 2);
    assert_eq!(other.counts(), [298, 0, 0]);
    assert!(
        cluster.metric(1, "hexwake_cluster_tablet_moves_total", "restored")
            + cluster.metric(2, "hexwake_cluster_tablet_moves_total", "restored")
            >= 5.0
    );

    for second in 4..=20 {
        let token = api.write(&[fleet(second), vec![event("bus", "1", (0.0, 0.0), second)]].concat());
        assert_eq!(other.get(&format!("/v1/events?kind=car&from={second}&after={token}")).ids().len(), 100);
    }
    let backup = cluster.dir.path().join("backup");
    run(hexwake(&format!("backup --url {} --to", api.url)).arg(&backup)).ok();
    api.erase("car/2");
    assert_eq!(other.get("/v1/events?id=2").ids(), [""; 0]);
    api.write(&fleet(21));
    assert_eq!(api.post("/v1/sweep", "").json()["removed"], 20 + 16);
    let cars = |api: &Api| api.all_events(json!({ "kind": "car", "consistency": "strong", "timeout": "1m" }));
    let expected = cars(&api);
    assert_eq!(
        (expected.len(), other.get("/v1/keys").json()["objects"].as_array().unwrap().len()),
        (2100 - 2 - 20, 5 * 32)
    );

    // A node that comes back with its disk restores nothing. Without any disk, the checkpoints have it all.
    // Its disk must be newer than the older checkpoint, so each of its tablets first seals what it has.
    let tablets = cluster.settle(3, 2)["tablets"].to_string();
    let node = (0..3).find(|node| tablets.contains(&format!(r#""127.0.0.1:{}""#, cluster.ports[*node]))).unwrap();
    let seals = |cluster: &Cluster| cluster.metric(node, "hexwake_ingest_seal_duration_seconds_count", "");
    let before = seals(&cluster);
    eventually("two rounds of seals", || (seals(&cluster) >= before + 2.0 * 5.0).then_some(()));
    cluster.node(node).kill();
    cluster.apis[0].post("/v1/sweep", "").problem(503, "nothing was swept");
    cluster.start(node);
    cluster.settle(3, 2);
    eventually("its metrics", || {
        (cluster.metric(node, "hexwake_cluster_tablet_moves_total", "reopened") > 0.0).then_some(())
    });
    assert_eq!(cluster.metric(node, "hexwake_cluster_tablet_moves_total", "restored"), 0.0);
    (0..3).for_each(|node| assert!(cluster.node(node).terminate().success()));
    run(hexwake("ingest --listen 127.0.0.1:0 --metrics 127.0.0.1:0 --data").arg(cluster.data(1)))
        .fails_with("--cluster grown");
    fs::remove_dir_all(cluster.data(2)).unwrap();
    cluster.start(2);
    cluster.settle(1, 1);
    assert_eq!(cars(&other), expected);

    run(hexwake("reshard --shards 2 --from").arg(&backup).arg("--data").arg(&alone.data)).ok();
    run(hexwake("restore --from").arg(&backup).arg("--data").arg(cluster.data(0).join("whole"))).ok();
    alone.restart_ingest("");
    alone.api.wait_until_ready();
    assert_eq!(
        (cars(&alone.api), alone.api.get("/v1/status").json()["tablets"].as_array().unwrap().len()),
        (expected.clone(), 2)
    );
    assert!(alone.ingest.terminate().success());
    fs::remove_dir_all(&alone.data).unwrap();
    run(hexwake("restore --from").arg(&backup).arg("--data").arg(&alone.data)).ok();
    alone.restart_ingest("");
    alone.api.wait_until_ready();
    assert_eq!(
        (cars(&alone.api), alone.api.get("/v1/status").json()["tablets"].as_array().unwrap().len()),
        (expected, 5)
    );

    // A store must not vanish into a cluster that exists without it.
    fs::rename(cluster.data(0).join("whole"), cluster.dir.path().join("whole")).unwrap();
    fs::remove_dir_all(cluster.data(1)).unwrap();
    fs::rename(cluster.dir.path().join("whole"), cluster.data(1)).unwrap();
    cluster.start(1);
    eventually("a refusal", || cluster.node(1).log().contains("holds a store of its own").then_some(()));
}
