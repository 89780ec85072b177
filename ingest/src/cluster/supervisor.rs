//! Keeps the tablets that this node holds in step with the members of its group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ::metrics::{counter, gauge};
use hexwake_kafka::Membership;
use hexwake_kafka::cluster::holders;
use tokio_util::sync::CancellationToken;

use super::control::Control;
use super::{Cluster, Node, follower};
use crate::fault::{Cause, Fault};
use crate::health::Task;
use crate::metrics;
use crate::shared::Shared;

const TICK: Duration = Duration::from_millis(250);
/// While it holds just its own tablets, a node asks for the members only this often, and after each rebalance.
const RESTING_TICK: Duration = Duration::from_secs(2);
/// Nodes that start together join within this time, and none should restore the tablets of the others.
const SETTLE: Duration = Duration::from_secs(2);
/// A tablet that is further behind than this is no reason for another node to give its own copy up.
const MAX_READY_LAG_MS: u64 = 2000;

/// A tablet that this node holds.
struct Assignment {
    release: CancellationToken,
    follower: JoinHandle<()>,
}

/// After a fault it leaves the group too, so that the others take over.
pub fn run(node: &Arc<Node>, mut control: Control) -> Result<(), Fault> {
    let Cluster { name, address, .. } = &node.cluster;
    let Shared { alerts, config, health, watermarks, registry, .. } = &*node.shared;
    // What an earlier process at this address said is no longer true.
    control.announce(address, Vec::new());
    let membership = Membership::join(&config.kafka, &name.nodes_group(), address, &[&name.control_topic()])?;
    let mut assignments = BTreeMap::<u32, Assignment>::new();
    // When the members last changed, when they were last asked for, and when this node last said what it has ready.
    let [mut changed, mut asked, mut announced] = [Instant::now(); 3];
    let mut heard = None;
    let mut at_rest = false;
    while node.is_running() {
        std::thread::sleep(TICK);
        let rebalanced = membership.poll().is_some();
        health.report(Task::JoinNodes, membership.problem());
        control.refresh();
        assignments.retain(|_, assignment| !assignment.follower.is_finished());
        if rebalanced || !at_rest || asked.elapsed() > RESTING_TICK {
            heard = node.inspector.members(&name.nodes_group()).ok();
            asked = Instant::now();
        }
        // A node that the group has dropped, or that cannot ask, goes on with what it has.
        let Some(members) = heard.as_ref().filter(|members| members.contains(address)) else {
            // One that has been dropped would only shut its successor out.
            if heard.is_some() {
                alerts.leading.lock().clear();
            }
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
        let mut leading = BTreeSet::new();
        for shard in 0..node.layout.shards {
            let owners = holders(members, shard, node.cluster.replicas);
            at_rest &= owners.contains(&address.as_str()) == assignments.contains_key(&shard);
            let is_ready = |holder: &&str| control.known.ready.get(*holder).is_some_and(|ready| ready.contains(&shard));
            // The alerts come from the first node that has the tablet ready, even if that node is about to give it up.
            let leader = holders(members, shard, members.len()).into_iter().find(is_ready).unwrap_or(owners[0]);
            leading.extend((leader == address).then_some(shard));
            let on_disk = node.store.path_of(shard).exists();
            let settled = changed.elapsed() >= SETTLE;
            let spare = !owners.contains(&address.as_str()) && owners.iter().all(is_ready) && settled;
            match assignments.get(&shard) {
                None if owners.contains(&address.as_str()) && (on_disk || settled) => {
                    let release = CancellationToken::new();
                    let released = release.clone();
                    let follower =
                        node.spawn(format!("follower-{shard}"), move |node| follower::run(node, shard, &released));
                    assignments.insert(shard, Assignment { release, follower });
                }
                Some(assignment) if spare => assignment.release.cancel(),
                None if spare && follower::has_files(node, shard) => {
                    follower::replace(node, shard, false)
                        .map_err(|error| Cause::Storage.because(format!("cannot remove tablet {shard}: {error}")))?;
                    tracing::info!("tablet {shard} has moved to {}", owners.join(" and "));
                    counter!(metrics::MOVES, "how" => "released").increment(1);
                }
                _ => {}
            }
        }
        *alerts.leading.lock() = leading;
        let is_ready = |shard: &u32| {
            let leaving = assignments.get(shard).is_none_or(|assignment| assignment.release.is_cancelled());
            !leaving && watermarks.is_ready(*shard) && watermarks.lag_ms(*shard) < MAX_READY_LAG_MS
        };
        let ready: Vec<_> = registry.shards().into_iter().filter(is_ready).collect();
        if control.known.ready.get(address) != Some(&ready) && announced.elapsed() > 2 * TICK {
            control.announce(address, ready);
            announced = Instant::now();
        }
    }
    drop(membership);
    assignments.into_values().for_each(|assignment| drop(assignment.follower.join()));
    Ok(())
}
