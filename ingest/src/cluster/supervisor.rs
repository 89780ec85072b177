//! Keeps the tablets that this node holds in step with the members of its group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ::metrics::{counter, gauge};
use hexwake_kafka::Membership;
use hexwake_kafka::cluster::holders;
use tokio_util::sync::CancellationToken;

use super::control::Control;
use super::{Node, keeper};
use crate::fault::Fault;
use crate::metrics;

const TICK: Duration = Duration::from_millis(250);
/// While it holds just its own tablets, a node asks for the members only this often, and after each rebalance.
const RESTING_TICK: Duration = Duration::from_secs(2);
/// Nodes that start together join within this time, and none should restore the tablets of the others.
const SETTLE: Duration = Duration::from_secs(2);
/// A tablet that is further behind than this is no reason for another node to give its own copy up.
const MAX_READY_LAG_MS: u64 = 2000;

struct Tenure {
    release: CancellationToken,
    keeper: JoinHandle<()>,
}

/// After a fault it leaves the group too, so that the others take over.
pub fn run(node: &Arc<Node>, mut control: Control) -> Result<(), Fault> {
    let (name, address, progress) = (&node.cluster.name, &node.cluster.address, &node.holdings.progress);
    // What an earlier process at this address said is no longer true.
    control.announce(address, Vec::new());
    let membership = Membership::join(&node.config.kafka, &name.nodes_group(), address, &[&name.control_topic()])?;
    let (mut tenures, mut changed, mut announced) = (BTreeMap::<u32, Tenure>::new(), Instant::now(), Instant::now());
    let (mut heard, mut asked, mut at_rest) = (None, Instant::now(), false);
    while node.is_running() {
        std::thread::sleep(TICK);
        let rebalanced = membership.poll().is_some();
        control.refresh();
        tenures.retain(|_, tenure| !tenure.keeper.is_finished());
        if rebalanced || !at_rest || asked.elapsed() > RESTING_TICK {
            (heard, asked) = (node.inspector.members(&name.nodes_group()).ok(), Instant::now());
        }
        // A node that the group has dropped, or that cannot ask, goes on with what it has.
        let Some(members) = heard.as_ref().filter(|members| members.contains(address)) else {
            at_rest = false;
            continue;
        };
        if *node.members.lock() != *members {
            tracing::info!("the nodes are now {}", members.join(", "));
            gauge!(metrics::NODES).set(members.len() as f64);
            node.members.lock().clone_from(members);
            changed = Instant::now();
        }
        at_rest = true;
        for shard in 0..node.layout.shards {
            let rightful = holders(members, shard, node.cluster.replicas);
            at_rest &= rightful.contains(&address.as_str()) == tenures.contains_key(&shard);
            let is_ready = |holder: &&str| control.known.ready.get(*holder).is_some_and(|ready| ready.contains(&shard));
            let (on_disk, settled) = (node.store.path_of(shard).exists(), changed.elapsed() >= SETTLE);
            let spare = !rightful.contains(&address.as_str()) && rightful.iter().all(is_ready) && settled;
            match tenures.get(&shard) {
                None if rightful.contains(&address.as_str()) && (on_disk || settled) => {
                    let (release, keeping) = (CancellationToken::new(), node.clone());
                    let released = release.clone();
                    let keeper =
                        progress.spawn(format!("keeper-{shard}"), move |_| keeper::keep(&keeping, shard, &released));
                    tenures.insert(shard, Tenure { release, keeper });
                }
                Some(tenure) if spare => tenure.release.cancel(),
                None if spare && keeper::has_files(node, shard) => {
                    keeper::replace(node, shard, false).map_err(|error| Fault {
                        cause: "storage",
                        detail: format!("cannot remove tablet {shard}: {error}"),
                    })?;
                    tracing::info!("tablet {shard} has moved to {}", rightful.join(" and "));
                    counter!(metrics::MOVES, "how" => "released").increment(1);
                }
                _ => {}
            }
        }
        let is_ready = |shard: &u32| {
            let leaving = tenures.get(shard).is_none_or(|tenure| tenure.release.is_cancelled());
            !leaving && progress.is_ready(*shard) && progress.lag_ms(*shard) < MAX_READY_LAG_MS
        };
        let ready: Vec<_> = node.holdings.shards().into_iter().filter(is_ready).collect();
        if control.known.ready.get(address) != Some(&ready) && announced.elapsed() > 2 * TICK {
            control.announce(address, ready);
            announced = Instant::now();
        }
    }
    drop(membership);
    tenures.into_values().for_each(|tenure| drop(tenure.keeper.join()));
    Ok(())
}
