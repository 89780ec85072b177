//! The ways back from a lost, full or damaged disk.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{Broker, Pipeline, fleet};
use crate::harness::*;

/// RocksDB reserves room for its log ahead, and small events would take minutes to use that up.
fn bulky_fleet(second: i64) -> Vec<Value> {
    let mut events = fleet(second);
    for (event, length) in events.iter_mut().zip(10_000..) {
        event["note"] = "x".repeat(length).into();
    }
    events
}

/// The parts share a broker, which is slow to start.
#[test]
#[ignore = "starts Apache Kafka"]
fn a_store_comes_back_whole() {
    let broker = Broker::start(&[]);
    from_a_backup_or_a_replay_without_what_was_erased(&broker);
    after_a_full_disk(&broker);
}

fn from_a_backup_or_a_replay_without_what_was_erased(broker: &Broker) {
    let mut pipeline = Pipeline::start(broker, "", "");
    let (api, backup) = (pipeline.api.clone(), pipeline.dir.path().join("backup"));
    (1..=3).for_each(|second| drop(api.write(&fleet(second))));
    run(hexwake(&format!("backup --url {} --to", api.url)).arg(&backup)).ok();
    api.write(&fleet(4));
    api.erase("car/7");
    api.write(&fleet(5));
    let everything = || api.all_events(json!({ "consistency": "strong" }));
    let expected = everything();
    assert_eq!((expected.len(), api.get("/v1/objects/car/7/track").ids().len()), (496, 1));

    // A table that is damaged while nothing runs.
    assert!(pipeline.ingest.terminate().success());
    api.get("/v1/events").problem(503, "tablets [0, 1, 2, 3] are missing");
    api.get("/readyz").problem(503, "does not answer");
    let partial = api.get("/v1/events?allow_partial=true").json();
    assert_eq!(json!([partial["events"], partial["meta"]["missing_tablets"]]), json!([[], [0, 1, 2, 3]]));
    let table = tablet_files(&pipeline.data, 2, "sst").pop().unwrap();
    fs::write(&table, vec![0; table.metadata().unwrap().len() as usize]).unwrap();
    pipeline.restart_ingest("");
    assert_eq!(pipeline.ingest.wait().code(), Some(1));
    assert!(["tablet-002", "corrupt", "restore a backup"].iter().all(|words| pipeline.ingest.log().contains(words)));
    eventually("the gauge fall", || (api.metric("hexwake_query_ingest_up", "") == 0.0).then_some(()));
    run(hexwake("verify --data").arg(&pipeline.data)).fails_with("tablets [2]");

    for restored in [true, false] {
        pipeline.ingest.kill();
        fs::remove_dir_all(&pipeline.data).unwrap();
        if restored {
            let said = run(hexwake("restore --from").arg(&backup).arg("--data").arg(&pipeline.data)).ok();
            assert!(said.contains("Restored 300 events"), "{said}");
            broker.process.signal("STOP");
            pipeline.restart_ingest("");
            eventually("a refusal", || api.get("/v1/events?id=7").text.contains("what was erased since").then_some(()));
            broker.process.signal("CONT");
        }
        pipeline.restart_ingest("");
        api.wait_until_ready();
        assert_eq!(everything(), expected);
        api.post("/v1/sweep", "").json();
        assert_eq!(api.counts(), [496, 0, 0]);
    }
}

fn after_a_full_disk(broker: &Broker) {
    let mut pipeline = Pipeline::start(broker, "--topic full", "");
    // A small file system of its own, which other processes reach through the root of this one.
    let script = r#"mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && exec sleep 300"#;
    let mount = tempfile::tempdir().unwrap();
    let holder = Process::start(Command::new("unshare").args(["-rm", "sh", "-c", script]).arg(mount.path()));
    assert_eq!(eventually("a mount", || Some(holder.log()).filter(|log| log.ends_with('\n'))), "mounted\n");
    let disk = std::path::PathBuf::from(format!("/proc/{}/root{}", holder.id(), mount.path().display()));
    pipeline.data = disk.join("data");
    pipeline.restart_ingest("--seal-every 50ms --shards 2 --head-mib 1");
    let api = pipeline.api.clone();
    api.wait_until_ready();
    api.write(&fleet(0));
    assert_eq!(api.counts()[0], 100);

    fs::write(disk.join("ballast"), vec![1; 64 << 20]).unwrap_err();
    let mut seconds = 1..;
    eventually("a full disk", || {
        api.write(&bulky_fleet(seconds.next().unwrap()));
        (api.get("/readyz").status == 503).then_some(())
    });
    pipeline.wait_for_fault("disk_full", "make room");
    api.get("/v1/objects/car/1").problem(503, "the disk is full");
    assert_eq!(api.get("/v1/events?to=1").ids().len(), 100);
    assert_eq!(pipeline.ingest.terminate().code(), Some(1));

    fs::remove_file(disk.join("ballast")).unwrap();
    pipeline.restart_ingest("");
    api.wait_until_ready();
    assert_eq!(api.counts(), [100 * seconds.start as u64, 0, 0]);
}
