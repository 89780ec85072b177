//! History in object storage, on one machine and in a cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::Broker;
use super::cluster::Cluster;
use super::s3::{slow_and_plain_proxy, start_s3};
use crate::harness::*;

const DAY_MS: i64 = 86_400_000;
const OLD: &str = "/v1/events?to=-2d&limit=100000";

/// Each of 20 vans, 500 times on each of three days long ago, and once now.
fn history() -> Vec<Value> {
    let start_ms = now_ms() / DAY_MS * DAY_MS - 10 * DAY_MS;
    let times = (0..1500).map(|step| start_ms + step / 500 * DAY_MS + step * 1000).chain([now_ms()]);
    let report =
        |ts_ms: i64, id: i32| event("van", &id.to_string(), (f64::from(id), (ts_ms % 977) as f64 / 100.0), ts_ms);
    times.flat_map(|ts_ms| (0..20).map(move |id| report(ts_ms, id))).collect()
}

/// The segments.
fn files_in(dir: &Path) -> Vec<PathBuf> {
    let entries =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("owners"));
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn bytes_in(dir: &Path) -> u64 {
    files_in(dir).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn old_segments_leave_the_disk_and_are_still_read_erased_expired_verified_and_backed_up() {
    let archive = tempfile::tempdir().unwrap();
    let options = format!("--shards 1 --archive file://{} --archive-after 1d", archive.path().display());
    let (dev, events) = (Dev::start(&options), history());
    dev.api.write(&events);
    let before = dev.api.get(OLD).events();
    dev.api.post("/v1/sweep", "").json();
    assert_eq!((files_in(archive.path()).len(), tablet_files(&dev.dir.path().join("data"), 0, "seg").len()), (3, 1));
    let dev = dev.crash_and_restart("");
    dev.api.write(&events[..100]);
    assert!(before.len() == 30_000 && dev.api.get(OLD).events() == before);

    let mut dev = dev.crash_and_restart(&options);
    run(&mut dev.command("backup --to backup")).ok();
    let with_the_van = files_in(archive.path());
    dev.api.erase("van/7");
    assert_eq!(dev.api.delete("/v1/events?id=8&from=-1d").json()["erased"], 1);
    assert_eq!(dev.api.get("/v1/latest?id=8").events()[0], *before.iter().rfind(|it| it["id"] == "8").unwrap());
    dev.api.post("/v1/sweep", "").json();
    assert!(files_in(archive.path()).len() == 3 && !with_the_van.iter().any(|file| file.exists()));
    assert_eq!(dev.api.get(OLD).events().len(), 28_500);

    assert!(dev.process.terminate().success());
    run(&mut dev.command("verify --data data")).ok();
    run(&mut dev.command("restore --from data --data copy")).fails_with("history in an archive");
    run(Command::new("cp").args(["-a", "data", "twin"]).current_dir(dev.dir.path())).ok();
    run(&mut dev.command("dev --data twin --listen 127.0.0.1:0")).fails_with("is a copy of a store");
    for (from, to) in [("data", "original"), ("twin", "data")] {
        fs::rename(dev.dir.path().join(from), dev.dir.path().join(to)).unwrap();
    }
    fs::remove_file(dev.dir.path().join("data/archive-owner")).unwrap();
    let damaged = files_in(archive.path()).remove(0);
    let whole = fs::read(&damaged).unwrap();
    fs::write(&damaged, [&[!whole[0]], &whole[1..]].concat()).unwrap();
    let said = run(&mut dev.command("verify --data data"));
    assert!(said.code == 1 && (said.out + &said.err).contains(damaged.to_str().unwrap()));

    let mut dev = dev.crash_and_restart(&format!("{options} --retention 3d"));
    dev.api.post("/v1/sweep", "").json();
    assert_eq!(files_in(archive.path()), [] as [PathBuf; 0]);
    dev.process.kill();
    fs::remove_dir_all(dev.dir.path().join("data")).unwrap();
    run(&mut dev.command("restore --from backup --data data")).ok();
    assert!(dev.crash_and_restart("").api.get(OLD).events() == before);
}

#[test]
fn a_snapshot_of_the_disk_deletes_nothing_of_a_store_that_has_gone_on() {
    let archive = tempfile::tempdir().unwrap();
    let options = format!("--shards 1 --archive file://{} --archive-after 1d", archive.path().display());
    let dev = Dev::start(&options);
    dev.api.write(&history());
    dev.api.post("/v1/sweep", "").json();
    // A snapshot has the same directory, so only this file tells the two apart.
    let (owner, owners) = (dev.dir.path().join("data/archive-owner"), archive.path().join("owners"));
    let (of_snapshot, objects) = (fs::read(&owner).unwrap(), files_in(archive.path()));
    let counts = || Vec::from_iter(files_in(&owners).iter().filter_map(|file| fs::read(file).ok()));
    let first = counts();
    eventually("an idle owner to raise its count", || (counts().len() == 1 && counts() != first).then_some(()));

    let mut dev = dev;
    dev.process.kill();
    fs::write(&owner, of_snapshot).unwrap();
    run(&mut dev.command("dev --data data --listen 127.0.0.1:0")).fails_with("is a copy of a store");

    // If it cannot ask the archive at its start, it finds out before it deletes.
    let (count, away) = (files_in(&owners).remove(0), archive.path().with_extension("away"));
    fs::rename(&count, &away).unwrap();
    std::os::unix::fs::symlink(&count, &count).unwrap();
    let dev = dev.crash_and_restart(&options);
    dev.api.erase("van/7");
    fs::rename(&away, &count).unwrap();
    assert_eq!(dev.api.post("/v1/sweep", "").status, 503);
    eventually("the fault", || dev.api.get("/v1/status").text.contains("is a copy of a store").then_some(()));
    assert_eq!(files_in(archive.path()), objects);
}

#[test]
#[ignore = "starts SeaweedFS"]
fn an_archive_may_be_slow_to_take_an_upload_and_unable_to_delete_in_bulk() {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_ports());
    let (_s3, environment) = start_s3(dir.path());
    let proxy = slow_and_plain_proxy(&environment.iter().find(|(name, _)| *name == "AWS_ENDPOINT").unwrap().1);
    let mut command = hexwake(&format!("dev --listen 127.0.0.1:{port} --shards 1 --archive s3://bucket/a --data data"));
    let process = Process::start(command.envs(environment).env("AWS_ENDPOINT", proxy).current_dir(dir.path()));
    let dev = Dev { process, api: Api::new(port), dir };
    dev.api.wait_until_ready();
    for ts in [1, 2] {
        dev.api.write(&["1", "2"].map(|id| event("van", id, (1.0, 1.0), ts)));
        dev.api.erase("van/1");
        dev.api.post("/v1/sweep", "").json();
    }
    dev.api.erase("van/2");
    dev.api.post("/v1/sweep", "").json();
    let requests = |labels| dev.api.metric("hexwake_archive_requests_total", labels);
    assert!(requests("delete") > 0.0 && requests("failed") == 0.0);
}

#[test]
#[ignore = "starts SeaweedFS"]
fn while_s3_hangs_ingest_and_recent_reads_go_on_and_old_reads_say_why_they_fail() {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_ports());
    let (s3, environment) = start_s3(dir.path());
    let words = format!(
        "dev --listen 127.0.0.1:{port} --shards 2 --archive s3://bucket/history --archive-after 1d --data data"
    );
    let process = Process::start(hexwake(&words).envs(environment).current_dir(dir.path()));
    let (dev, events) = (Dev { process, api: Api::new(port), dir }, history());
    dev.api.wait_until_ready();
    dev.api.write(&events);
    let before = dev.api.get(OLD).events();
    dev.api.post("/v1/sweep", "").json();

    s3.signal("STOP");
    dev.api.get(OLD).problem(503, "the archive s3://bucket/history failed: it did not answer");
    dev.api.delete("/v1/events?id=8&from=-1d").problem(503, "has erased nothing");
    let late = event("van", "3", (1.0, 1.0), events[0]["ts"].clone());
    dev.api.write(&[&events[..40], &[late, event("van", "new", (1.0, 1.0), now_ms())]].concat());
    assert_eq!(dev.api.get("/v1/events?from=-1d&consistency=strong").events().len(), 21);
    s3.signal("CONT");
    assert_eq!(dev.api.patient().get(OLD).events().len(), before.len() + 1);
    assert_eq!(dev.api.counts(), [events.len() as u64 + 2, 40, 0]);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn replicas_share_one_copy_of_the_history_and_a_new_node_fetches_none_of_it() {
    // Only the sweeps seal. A seal in the middle of the write could leave a van's events in a mixed segment, which stays on the disk.
    let options = "--checkpoints file://DIR/checkpoints --archive file://DIR/archive --archive-after 1d --replicas 2 \
        --shards 2 --seal-every 1h --checkpoint-every 2s";
    let broker = Broker::start(&[]);
    let mut cluster = Cluster::new(&broker, "fleet", options);
    (0..2).for_each(|node| cluster.start(node));
    cluster.settle(2, 2);
    let (api, archive) = (cluster.apis[0].patient(), cluster.dir.path().join("archive"));
    api.write(&history());
    let old = || api.all_events(json!({ "to": "-2d", "consistency": "strong" }));
    let before = old();
    let shares = |cluster: &Cluster, nodes: &[usize]| {
        let archived = |node: &usize| cluster.metric(*node, "hexwake_tablet_archived_bytes", "") as u64;
        let is_shared = || bytes_in(&archive) > 0 && nodes.iter().all(|node| archived(node) == bytes_in(&archive));
        eventually("one copy for all", || is_shared().then_some(()));
    };
    api.post("/v1/sweep", "").json();
    shares(&cluster, &[0, 1]);
    assert!(old() == before);

    // One node sleeps through the replacement of objects that it knows of.
    let with_the_van = files_in(&archive);
    cluster.node(1).kill();
    cluster.settle(1, 1);
    api.erase("van/7");
    api.post("/v1/sweep", "").json();
    let gone = || with_the_van.iter().filter(|file| !file.exists()).count();
    eventually("its tablet's three days to go", || (gone() == 3).then_some(()));
    cluster.start(1);
    cluster.settle(2, 2);
    shares(&cluster, &[0, 1]);
    (0..2).for_each(|node| cluster.node(node).kill());
    cluster.start(2);
    cluster.settle(1, 1);
    assert!(old() == Vec::from_iter(before.into_iter().filter(|event| event["id"] != "7")));
    assert!((0..2).all(|shard| tablet_files(&cluster.data(2), shard, "seg").len() <= 1));
}
