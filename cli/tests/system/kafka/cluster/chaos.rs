//! Nodes come and go under load, while every answer is checked. `HEXWAKE_TEST_ROUNDS` repeats the faults.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::super::Broker;
use super::super::alert_audit::{BOATS, Watcher, audit_alerts, published, put_fences};
use super::super::chaos::{Audit, Load, OBJECTS, Stop, audit, audit_erased_parts, erase_a_part};
use super::Cluster;
use crate::groups::{MEMBERS, convoy, whole_convoys};
use crate::harness::*;
use crate::sse::Sse;
use crate::streams::Picture;

#[derive(Debug, Default)]
pub struct Seen {
    pub answers: u64,
    refusals: u64,
    /// The longest times without a 200, and without one that was less than a second stale.
    longest_gap: Duration,
    longest_stale: Duration,
}

/// Every 200 must have all that was acknowledged by its lag, and no more than was sent.
pub fn watch(api: &Api, consistency: &str, load: &Load, stop: &AtomicBool) -> Seen {
    let (mut seen, mut answered, mut fresh) = (Seen::default(), Instant::now(), Instant::now());
    let ids = Value::from_iter((0..OBJECTS).map(|object| object.to_string()));
    let count = json!({ "res": 0, "kind": "car", "id": ids, "consistency": consistency });
    while !stop.load(Ordering::Relaxed) {
        let (asked, reply) = (Instant::now(), api.post("/v1/cells", &count));
        if reply.status == 200 {
            let answer = reply.json();
            let count: u64 =
                answer["cells"].as_array().unwrap().iter().map(|cell| cell["count"].as_u64().unwrap()).sum();
            let lag = Duration::from_millis(answer["meta"]["lag_ms"].as_u64().unwrap() + 2);
            let least = load.acknowledged_by(if consistency == "strong" { asked } else { asked - lag });
            assert!(
                (least * OBJECTS..=load.sent() * OBJECTS).contains(&count),
                "{count} events, of {least} records: {}",
                answer["meta"]
            );
            seen.longest_gap = seen.longest_gap.max(std::mem::replace(&mut answered, Instant::now()).elapsed());
            if lag < Duration::from_secs(1) {
                seen.longest_stale = seen.longest_stale.max(std::mem::replace(&mut fresh, Instant::now()).elapsed());
            }
            seen.answers += 1;
        } else {
            reply.problem(503, "");
            seen.refusals += 1;
        }
        sleep(Duration::from_millis(200));
    }
    seen
}

fn live_through(replicas: usize) {
    let (mut broker, mut random) = (Broker::start(&[]), rand_pcg::Pcg64::seed_from_u64(replicas as u64));
    let options = format!(
        "--checkpoints file://DIR/archive --replicas {replicas} --shards 6 --seal-every 1s --checkpoint-every 3s --shard-by {}",
        if replicas == 1 { "object" } else { "group" }
    );
    // The stream is read only after the faults, which can take longer than a client may usually leave it unread.
    let mut cluster = Cluster::at(&broker.address, "fleet", &options, "--client-timeout 1h");
    let (stop, load) = (AtomicBool::new(false), Load::with_boats());
    let rounds = std::env::var("HEXWAKE_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    (0..2).for_each(|node| cluster.start(node));
    cluster.settle(2, replicas);
    let apis = cluster.apis.clone();
    put_fences(&apis[0].patient());
    let watcher = Watcher::start(&apis[1]);
    let mut stream = Sse::open(&apis[0].patient(), "/v1/stream?id_prefix=1");
    let mut picture = Picture::of(&mut stream);
    let seen = std::thread::scope(|scope| {
        let (loading, stopping) = (scope.spawn(|| load.run(&broker.address, &stop)), Stop(&stop));
        let watchers = [
            scope.spawn(|| watch(&apis[0], "eventual", &load, &stop)),
            scope.spawn(|| watch(&apis[1], "strong", &load, &stop)),
        ];
        cluster.start(2);
        let faults = ["leaves", "is killed", "is paused", "loses its disk"].into_iter().cycle().take(4 * rounds);
        for (number, fault) in faults.enumerate() {
            let status = cluster.settle(3, replicas);
            let is_busy = |node: &usize| {
                status["tablets"].to_string().contains(&format!(r#""node":"127.0.0.1:{}""#, cluster.ports[*node]))
            };
            let node = std::iter::repeat_with(|| random.random_range(0..3)).find(is_busy).unwrap();
            sleep(Duration::from_millis(random.random_range(0..1500)));
            erase_a_part(&apis[0], 200 + number);
            apis[1].patient().post("/v1/write?atomic=true", convoy(number as u64)).json();
            println!("node {node} {fault}");
            match fault {
                "leaves" => assert!(cluster.node(node).terminate().success()),
                "is paused" => cluster.node(node).signal("STOP"),
                _ => cluster.node(node).kill(),
            }
            if fault == "loses its disk" {
                std::fs::remove_dir_all(cluster.data(node)).unwrap();
            } else {
                cluster.settle(2, replicas);
            }
            if fault == "is paused" { cluster.node(node).signal("CONT") } else { cluster.start(node) }
        }
        cluster.settle(3, replicas);
        drop(stopping);
        loading.join().unwrap();
        watchers.map(|watcher| watcher.join().unwrap())
    });
    picture.catch_up(&mut stream, &apis[0].patient(), "id_prefix=1");
    // What has been acknowledged is audited only after the broker has been away too.
    broker.restart();
    apis[0].get("/v1/events?limit=1").json();
    apis[0].patient().counts();
    cluster.settle(3, replicas);
    let audits = apis.each_ref().map(|api| audit(&api.patient(), load.sent()));
    println!(
        "{replicas} replicas, {} events: {:?}\neventual {:?}\nstrong {:?}",
        load.sent() * OBJECTS,
        audits[0],
        seen[0],
        seen[1]
    );
    assert_eq!(audits, [Audit::default(), Audit::default()]);
    for api in apis.each_ref().map(Api::patient) {
        audit_erased_parts(&api, 4 * rounds);
        assert_eq!(whole_convoys(&api, "strong").len(), 4 * rounds);
    }
    let alerts = published(&broker, &apis[0]);
    println!("{} alerts", alerts.len());
    audit_alerts(&alerts, load.sent());
    watcher.audit(&alerts);
    assert!(seen.iter().all(|seen| seen.answers > 20));
    for node in 0..3 {
        let log = cluster.node(node).log();
        assert!(!log.contains("|FAIL|") && !log.contains("reached end of partition"), "{log}");
    }

    // Each copy of each tablet has the same events, and the feed has been trimmed.
    let stored = |node: usize| {
        let text = Api::new(cluster.ports[node] + 1).get("/metrics").text;
        let lines = text.lines().filter(|line| line.starts_with("hexwake_tablet_events") && !line.ends_with("NaN"));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    // While the group forms again, a node may hold spare copies.
    apis[0].patient().post("/v1/sweep", "").json();
    let expected = replicas as u64 * (load.sent() * (OBJECTS + BOATS) + (4 * rounds * (2 + MEMBERS)) as u64);
    eventually("equal copies", || ((0..3).map(stored).sum::<f64>() as u64 == expected).then_some(()));
    let (start, _) =
        broker.admin().inner().fetch_watermarks("hexwake.fleet.tablets", 0, Duration::from_secs(10)).unwrap();
    assert!(start > 0);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn tablets_move_by_their_checkpoints_and_no_answer_is_short() {
    live_through(1);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn replicas_take_over_and_no_answer_is_short() {
    live_through(2);
}
