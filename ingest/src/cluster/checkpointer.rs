//! Takes checkpoints of the tablets that this node is first for, and trims the feed behind them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ::metrics::counter;
use hexwake_kafka::cluster::holders;
use hexwake_model::{Offsets, Partition};
use hexwake_store::Tablet;

use super::archive::Hashes;
use super::{Cluster, Node};
use crate::fault::Fault;
use crate::{Config, metrics};

/// Inside the store, so that the files can be hard links.
const STAGE: &str = "checkpoint.tmp";

/// `feed` is the tablet's partition, once there is one.
pub fn take(
    config: &Config,
    cluster: &Cluster,
    tablet: &Tablet,
    feed: Option<Partition>,
    hashes: &mut Hashes,
) -> Result<(), String> {
    let stage = config.data.join(STAGE);
    let _ = std::fs::remove_dir_all(&stage);
    let uploaded = tablet.checkpoint(&stage).map_err(Into::into).and_then(|offsets| {
        let feed = feed.and_then(|feed| Offsets::from_iter([(feed, offsets.get(feed).unwrap_or(0))]).to_stored().pop());
        cluster.archive.add(tablet.shard(), &stage, feed, hashes)
    });
    let _ = std::fs::remove_dir_all(&stage);
    let uploaded =
        uploaded.map_err(|error| format!("cannot add tablet {} to --checkpoints: {error}", tablet.shard()))?;
    counter!(metrics::CHECKPOINT_BYTES).increment(uploaded);
    Ok(())
}

fn take_and_trim(node: &Node, tablet: &Tablet, hashes: &mut Hashes) -> Result<(), String> {
    let (shard, cluster) = (tablet.shard(), &node.cluster);
    take(&node.shared.config, cluster, tablet, Some(node.feed_of(shard)), hashes)?;
    let kept = cluster
        .archive
        .prune(shard)
        .map_err(|error| format!("cannot remove old checkpoints of tablet {shard}: {error}"))?;
    let Some(kept) = kept.filter(|kept| kept.log == node.feed.0) else { return Ok(()) };
    node.inspector
        .trim(&cluster.name.feed_topic(), shard as i32, kept.next)
        .map_err(|error| format!("cannot trim the feed: {error}"))
}

pub fn run(node: &Node) -> Result<(), Fault> {
    let cluster = &node.cluster;
    let mut taken = HashMap::<u32, (Instant, Hashes)>::new();
    let _ = std::fs::remove_dir_all(node.shared.config.data.join(STAGE));
    while node.is_running() {
        std::thread::sleep(Duration::from_millis(200));
        for shard in node.shared.registry.shards() {
            let is_first = holders(&node.members.lock(), shard, 1) == [&cluster.address];
            let (last, hashes) = taken.entry(shard).or_insert_with(|| (Instant::now(), Hashes::new()));
            let due = is_first && last.elapsed() >= cluster.checkpoint_every && node.shared.watermarks.is_ready(shard);
            if let Some(tablet) = node.shared.registry.get(shard).filter(|_| due && node.is_running()) {
                let outcome = take_and_trim(node, &tablet, hashes).inspect_err(|why| tracing::warn!("{why}"));
                counter!(metrics::CHECKPOINTS, "outcome" => if outcome.is_ok() { "finished" } else { "failed" })
                    .increment(1);
                *last = Instant::now();
            }
        }
    }
    Ok(())
}
