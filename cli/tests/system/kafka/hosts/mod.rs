//! A cluster on several hosts, through seeded faults of links, brokers, nodes, clocks and object storage.
//!
//! `HEXWAKE_TEST_FAULTS` and `HEXWAKE_TEST_SEED` make another run of it.

mod network;
mod site;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::json;

use self::network::{DELAYS_MS, Network, enter_namespaces};
use self::site::{HOSTS, NODES, Site, bootstrap};
use super::alert_audit::{Watcher, audit_alerts, published, put_fences};
use super::chaos::{Audit, Load, OBJECTS, Stop, audit};
use super::cluster::chaos::watch;
use crate::groups::{convoy, whole_convoys};
use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    CutBothWays,
    CutOneWay,
    Isolate,
    Delay,
    KillController,
    KillLeader,
    StopStorage,
    SkewClock,
    KillNode,
    PauseNode,
}

/// Each round has those of the links, and one set of the others in turn. They all last until the round ends.
const OF_LINKS: [Fault; 9] = {
    use Fault::*;
    [CutBothWays, CutOneWay, Delay, CutBothWays, CutOneWay, Delay, CutBothWays, CutOneWay, Delay]
};
const OTHERS: [[Fault; 3]; 3] = {
    use Fault::*;
    [[KillController, SkewClock, Isolate], [StopStorage, KillNode, Isolate], [KillLeader, PauseNode, StopStorage]]
};

/// Returns the faults that it could cause.
fn run_round(round: usize, site: &mut Site, network: &Network, random: &mut Pcg64) -> Vec<Fault> {
    let (mut caused, mut killed) = (Vec::new(), None);
    for fault in OTHERS[round % OTHERS.len()].into_iter().chain(OF_LINKS) {
        let (host, node) = (random.random_range(0..HOSTS), random.random_range(0..NODES.len()));
        let other = (host + random.random_range(1..HOSTS)) % HOSTS;
        let cut_both_ways = |other| [(host, other), (other, host)].into_iter().for_each(|(a, b)| network.cut(a, b));
        match fault {
            Fault::CutBothWays => cut_both_ways(other),
            Fault::CutOneWay => network.cut(host, other),
            Fault::Isolate => (0..HOSTS).filter(|other| *other != host).for_each(cut_both_ways),
            Fault::Delay => network.delay(host, *DELAYS_MS.choose(random).unwrap()),
            Fault::KillController | Fault::KillLeader => {
                let topic = ["positions", "hexwake.fleet.tablets"].choose(random).unwrap();
                killed = if fault == Fault::KillLeader { site.leader(topic, host % 4) } else { site.controller() };
                let Some(broker) = killed else { continue };
                site.brokers[broker].process.kill();
            }
            Fault::StopStorage => site.s3.signal("STOP"),
            Fault::SkewClock | Fault::KillNode => {
                let skew_s = *[-600, -40, 40, 600].choose(random).unwrap();
                site.nodes[node].kill();
                site.nodes[node] =
                    site.start_node(NODES.start + node, if fault == Fault::SkewClock { skew_s } else { 0 });
            }
            Fault::PauseNode => site.nodes[node].signal("STOP"),
        }
        caused.push(fault);
        sleep(Duration::from_millis(random.random_range(0..300)));
    }
    // Some rounds outlast the sessions of the brokers and the nodes.
    sleep(Duration::from_millis(random.random_range(500..7000)));
    network.heal();
    site.nodes.iter().chain([&site.s3]).for_each(|process| process.signal("CONT"));
    killed.into_iter().for_each(|broker| site.brokers[broker].restart());
    caused
}

/// Erases an object and a part of another, and writes a group, again and again. Returns how often, and how many of the
/// groups were acknowledged.
fn erase_and_write(api: &Api, stop: &AtomicBool) -> (usize, usize) {
    let (producer, mut turns, mut convoys) = (plain_producer(&bootstrap(), &[("enable.idempotence", "true")]), 0, 0);
    while !stop.load(Ordering::Relaxed) {
        let id = format!("erased-{turns}");
        let events =
            [("bike", 1), ("bike", 2), ("person", 1)].map(|(kind, second)| event(kind, &id, (0.0, 0.0), second));
        produce(&producer, "positions", 0, json!(events));
        for path in [format!("/v1/events?kind=bike&id={id}&from=2&timeout=5s"), format!("/v1/objects/person/{id}")] {
            let started = Instant::now();
            while !(200..300).contains(&api.delete(&path).status) {
                assert!(started.elapsed() < Duration::from_secs(600), "{path} never succeeds");
                sleep(Duration::from_millis(200));
            }
        }
        let read = api.get(&format!("/v1/latest?id={id}&kind=bike&kind=person"));
        assert!(
            read.status == 503
                || read.events().iter().all(|it| it["kind"] == "bike" && it["ts"] == "1970-01-01T00:00:01.000Z")
        );
        convoys += usize::from(api.post("/v1/write?atomic=true", convoy(turns as u64)).status == 200);
        turns += 1;
        sleep(Duration::from_secs(2));
    }
    (turns, convoys)
}

#[test]
#[ignore = "starts three Kafka brokers and SeaweedFS in network namespaces"]
fn no_fault_between_hosts_loses_or_doubles_anything_or_cuts_an_answer_short() {
    if !enter_namespaces() {
        return;
    }
    let setting = |name, usual| std::env::var(name).map_or(usual, |text: String| text.parse::<usize>().unwrap());
    let (faults, mut random) =
        (setting("HEXWAKE_TEST_FAULTS", 36), Pcg64::seed_from_u64(setting("HEXWAKE_TEST_SEED", 1) as u64));
    let (network, mut site) = (Network::new(HOSTS), Site::start());
    let (apis, stop) = (site.apis.clone(), AtomicBool::new(false));
    let load = Load::with_boats().slowed_by(Duration::from_millis(100));
    eventually("fences", || (apis[0].put("/v1/fences/harbour", json!({ "kind": "boat" })).status < 300).then_some(()));
    put_fences(&apis[0].patient());
    let (watcher, mut tally, mut recoveries) = (Watcher::start(&apis[1]), BTreeMap::<_, usize>::new(), Vec::new());
    let (seen, (erasures, convoys)) = std::thread::scope(|scope| {
        let (loading, stopping) = (scope.spawn(|| load.run(&bootstrap(), &stop)), Stop(&stop));
        let watchers = [
            scope.spawn(|| watch(&apis[0], "eventual", &load, &stop)),
            scope.spawn(|| watch(&apis[1], "strong", &load, &stop)),
        ];
        let erasing = scope.spawn(|| erase_and_write(&apis[0], &stop));
        while tally.values().sum::<usize>() < faults
            && !erasing.is_finished()
            && !watchers.iter().any(|it| it.is_finished())
        {
            let caused = run_round(recoveries.len(), &mut site, &network, &mut random);
            caused.into_iter().for_each(|fault| *tally.entry(fault).or_default() += 1);
            let healed = Instant::now();
            apis[0].patient().get("/v1/latest?limit=1&consistency=strong&timeout=2s").json();
            recoveries.push(healed.elapsed());
            site.assert_that_no_node_has_stopped();
            println!("round {}: strong reads are back after {:.1?}", recoveries.len(), healed.elapsed());
            sleep(Duration::from_secs(1));
        }
        drop(stopping);
        loading.join().unwrap();
        (watchers.map(|watcher| watcher.join().unwrap()), erasing.join().unwrap())
    });
    recoveries.sort();
    let (median, longest) = (recoveries[recoveries.len() / 2], recoveries[recoveries.len() - 1]);
    println!(
        "{tally:?}\nrecovery: {median:.1?} in the median, {longest:.1?} at most\neventual {:?}\nstrong {:?}",
        seen[0], seen[1]
    );

    site.wait_until_whole();
    for api in apis.each_ref().map(Api::patient) {
        // A repeat that came while the archive was away counts as one only once it has been compared.
        eventually("every repeat", || (api.counts()[1] >= load.sent()).then_some(()));
        assert_eq!(audit(&api, load.sent()), Audit::default());
        let left = api.all_events(json!({ "id_prefix": "erased-", "consistency": "strong", "timeout": "1m" }));
        assert!(
            left.len() == erasures
                && left.iter().all(|it| it["kind"] == "bike" && it["ts"] == "1970-01-01T00:00:01.000Z")
        );
        assert!(whole_convoys(&api, "strong").len() >= convoys);
    }
    let alerts = published(&site.brokers[0], &apis[0]);
    audit_alerts(&alerts, load.sent());
    watcher.audit(&alerts);
    assert!(seen.iter().all(|seen| seen.answers > 0) && erasures > 0);
    println!(
        "{} events, {} alerts, {} erasures, {convoys} groups: all as they should be",
        load.sent() * OBJECTS,
        alerts.len(),
        2 * erasures
    );
}
