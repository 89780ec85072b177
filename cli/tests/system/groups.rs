//! Atomic writes, and stores that are sharded by group.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::harness::*;

pub const MEMBERS: usize = 12;

/// A truck and its trailers at one second. Unless the store is sharded by group, they are in several tablets.
pub fn convoy(second: u64) -> Value {
    let member =
        |number| event(if number == 0 { "truck" } else { "trailer" }, &format!("convoy/{number}"), (1.0, 2.0), second);
    (0..MEMBERS).map(member).collect()
}

/// Fails if it finds a part of a convoy. Returns the seconds of the whole ones.
#[track_caller]
pub fn whole_convoys(api: &Api, consistency: &str) -> Vec<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    for event in
        api.all_events(json!({ "id_prefix": "convoy/", "limit": 100_000, "consistency": consistency, "timeout": "1m" }))
    {
        *counts.entry(event["ts"].as_str().unwrap().into()).or_default() += 1;
    }
    assert!(counts.values().all(|count| *count == MEMBERS), "{counts:?}");
    counts.into_keys().collect()
}

#[test]
fn a_read_of_a_group_asks_one_tablet_and_sees_all_of_a_write_or_none() {
    let dev = Dev::start("--shard-by group --seal-every 200ms");
    let Dev { api, .. } = &dev;
    api.write(&Vec::from_iter((0..100).map(|id| event("truck", &format!("{id}/0"), (1.0, 2.0), 1))));
    std::thread::scope(|scope| {
        let writing =
            scope.spawn(|| (1..=300).for_each(|second| drop(api.post("/v1/write?atomic=true", convoy(second)).json())));
        while !writing.is_finished() {
            whole_convoys(api, "eventual");
        }
    });
    let reads = || {
        Vec::from_iter(
            (0..4).map(|shard| api.metric("hexwake_tablet_reads_total", &format!("shard=\"{shard}\"")) > 0.0),
        )
    };
    assert_eq!((whole_convoys(api, "strong").len(), reads().iter().filter(|was_read| **was_read).count()), (300, 1));
    let status = api.get("/v1/status").json();
    assert!(
        status["shard_by"] == "group"
            && status["tablets"].as_array().unwrap().iter().all(|tablet| tablet["objects"] != 0)
    );
    api.erase("trailer/convoy%2F3");
    assert_eq!(api.get("/v1/latest?id=convoy/0&id=convoy/3&id=7/0").ids(), ["7/0", "convoy/0"]);

    let mut dev = dev;
    dev.process.kill();
    run(&mut dev.command("dev --listen 127.0.0.1:0 --data data --shard-by object")).fails_with("--shard-by group");
    run(&mut dev.command("reshard --from data --data new --shard-by object")).ok();
    assert!(!std::fs::read_to_string(dev.dir.path().join("new/hexwake-store")).unwrap().contains("group"));
    assert!(run(&mut dev.command("verify --data new")).ok().contains("3400 events"));
}

#[test]
fn an_atomic_write_is_stored_whole_or_not_at_all_through_kills() {
    let (mut dev, mut next, mut acknowledged) = (Dev::start(""), 1, 0);
    let bulky = Value::from_iter(
        (0..20).map(|id| json!({ "kind": "a", "id": id, "lat": 0, "lon": 0, "ts": 1, "x": "x".repeat(50_000) })),
    );
    dev.api.post("/v1/write?atomic=true", &bulky).problem(413, "768 KiB");
    dev.api.post("/v1/write?atomic=maybe", convoy(0)).problem(400, "true or false");
    assert_eq!(dev.api.counts()[0], 0);
    for round in 0..12 {
        let (api, has_written) = (dev.api.clone(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while api.post("/v1/write?atomic=true", convoy(next)).status == 200 {
                    (next, acknowledged) = (next + 1, acknowledged + 1);
                    has_written.store(true, Ordering::Relaxed);
                }
                next += 1;
            });
            eventually("a write", || has_written.load(Ordering::Relaxed).then_some(()));
            std::thread::sleep(std::time::Duration::from_micros(700 * round));
            dev.process.kill();
        });
        dev = dev.crash_and_restart("");
        assert!(whole_convoys(&dev.api, "eventual").len() >= acknowledged);
    }

    // A kill may well miss the moment between two tablets' writes, so here is what it would leave.
    let members = convoy(9999).as_array().unwrap().clone();
    dev.api.write(&members[..5]);
    let lines = String::from_iter(members.iter().map(|event| format!("{event}\n")));
    std::fs::write(dev.dir.path().join("data/pending-writes/1.jsonl"), lines).unwrap();
    let dev = dev.crash_and_restart("");
    assert_eq!(whole_convoys(&dev.api, "eventual").last().unwrap(), "1970-01-01T02:46:39.000Z");
    assert_eq!(std::fs::read_dir(dev.dir.path().join("data/pending-writes")).unwrap().count(), 0);
}
