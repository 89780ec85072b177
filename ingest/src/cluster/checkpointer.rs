//! Takes checkpoints of the tablets that this node is first for, and trims the feed behind them.
//!
//! Only that node changes what a tablet has in the archive, and only through a checkpoint. Replicas number their objects
//! each in their own way, so another can use the new segments only by restoring that checkpoint.

use std::collections::{BTreeSet, HashMap};
use std::error::Error;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use ::metrics::counter;
use hexwake_kafka::cluster::holders;
use hexwake_model::stored::Checkpoint;
use hexwake_model::time::now_ms;
use hexwake_model::{Offsets, Partition};
use hexwake_store::Tablet;
use hexwake_store::archive::{Due, Uploads};
use hexwake_store::backup::Staged;

use super::{Cluster, Node};
use crate::checkpoints::{Archived, Hashes, KEPT};
use crate::config::Config;
use crate::fault::Fault;
use crate::metrics;

/// Inside the store, so that the files can be hard links.
const STAGE: &str = "checkpoint.tmp";

/// How often, between two checkpoints, a replica looks whether the archive has changed.
const LOOKS_PER_CHECKPOINT: u32 = 2;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// `feed` is the tablet's partition, once there is one. `upload` is given the new checkpoint's number.
pub fn take(
    config: &Config,
    cluster: &Cluster,
    (tablet, feed): (&Tablet, Option<Partition>),
    hashes: &mut Hashes,
    upload: impl FnOnce(u64) -> Uploads,
) -> Result<(), String> {
    let (stage, shard) = (config.data.join(STAGE), tablet.shard());
    let add = || -> Outcome<()> {
        let known = cluster.checkpoints.archived(shard)?;
        let uploads = upload(known.number + 1);
        let Staged { offsets, archived } = tablet.checkpoint(&stage, &uploads)?;
        let is_kept = |name: &String| known.in_any.contains(name) || uploads.names().any(|own| own == name);
        if known.has_whole && feed.is_some() && !archived.iter().all(is_kept) {
            return Err("this copy has segments that another node has since replaced in the archive".into());
        }
        let feed = feed.and_then(|feed| Offsets::from_iter([(feed, offsets.get(feed).unwrap_or(0))]).to_stored().pop());
        let checkpoint = Checkpoint { feed, archived, ..Checkpoint::default() };
        if let Some(bytes) = cluster.checkpoints.add((shard, known.number), &stage, checkpoint, hashes)? {
            counter!(metrics::CHECKPOINT_BYTES).increment(bytes);
            tablet.confirm(uploads)?;
        }
        Ok(())
    };
    let _ = std::fs::remove_dir_all(&stage);
    let added = add();
    let _ = std::fs::remove_dir_all(&stage);
    added.map_err(|error| format!("cannot add tablet {shard} to --checkpoints: {error}"))
}

impl Node {
    fn is_first_for(&self, shard: u32) -> bool {
        holders(&self.members.lock(), shard, 1) == [&self.cluster.address]
    }

    /// While the archive is down the checkpoints go on, and this still fails.
    fn checkpoint(&self, tablet: &Tablet, due: Due) -> Result<(), String> {
        let (shard, cluster, mut failure) = (tablet.shard(), &self.cluster, None);
        let upload = |number| {
            // With the feed's identity, so that another cluster of this name deletes nothing here.
            let folder = format!("{}-{:016x}/tablet-{shard:03}", cluster.name, self.feed.0);
            tablet.upload(due, &folder, number).map_err(|error| failure = Some(error.to_string())).unwrap_or_default()
        };
        let mut hashes = self.hashes.lock();
        let taken = take(
            &self.shared.config,
            cluster,
            (tablet, Some(self.feed_of(shard))),
            hashes.entry(shard).or_default(),
            upload,
        );
        let outcome = taken.and_then(|()| self.trim(shard));
        counter!(metrics::CHECKPOINTS, "outcome" => if outcome.is_ok() { "finished" } else { "failed" }).increment(1);
        outcome.and(failure.map_or(Ok(()), Err))
    }

    /// `last` is what was needed at the last call. It stays for one more, in which the other replicas let go of it.
    fn clear_archive(&self, tablet: &Tablet, last: &mut Option<BTreeSet<String>>) -> Outcome<()> {
        let Archived { number, has_whole, in_any, .. } = self.cluster.checkpoints.archived(tablet.shard())?;
        match last.replace(in_any.clone()) {
            Some(spared) if has_whole => Ok(tablet.clear_archive(&in_any, &spared, number)?),
            _ => Ok(()),
        }
    }

    fn trim(&self, shard: u32) -> Result<(), String> {
        let kept = self.cluster.checkpoints.prune(shard);
        let kept = kept.map_err(|error| format!("cannot remove old checkpoints of tablet {shard}: {error}"))?;
        let Some(kept) = kept.filter(|kept| kept.log == self.feed.0) else { return Ok(()) };
        self.inspector
            .trim(&self.cluster.name.feed_topic(), shard as i32, kept.next)
            .map_err(|error| format!("cannot trim the feed: {error}"))
    }

    /// Whether a copy must be restored anew, to have the segments in the archive that the checkpoints have. If they do not
    /// answer, it goes on as it is.
    pub(super) fn is_outdated(&self, tablet: &Tablet, is_first: bool) -> bool {
        // Its own come first, since a checkpoint of this node has them before the tablet does.
        let own = tablet.archived();
        let known = tablet.has_archive().then(|| self.cluster.checkpoints.archived(tablet.shard()).ok()).flatten();
        let differs = |known: Archived| if is_first { !own.is_subset(&known.in_any) } else { own != known.in_newest };
        known.filter(|known| known.has_whole).is_some_and(differs) && own == tablet.archived()
    }
}

/// How a sweep reaches the node, which exists only once it has joined its cluster.
#[derive(Clone, Default)]
pub struct Keeper(pub(super) Arc<OnceLock<Weak<Node>>>);

impl Keeper {
    fn node(&self) -> Option<Arc<Node>> {
        self.0.get()?.upgrade()
    }

    /// It asks Kafka anew, or a sweep that comes just after a node has died would be left to that node.
    pub fn keeps(&self, shard: u32) -> bool {
        self.node().is_some_and(|node| match node.inspector.members(&node.cluster.name.nodes_group()) {
            Ok(members) => holders(&members, shard, 1) == [&node.cluster.address],
            Err(_) => node.is_first_for(shard),
        })
    }

    /// Replaces all of the tablet's checkpoints, and trims its feed, so that neither holds what a sweep has removed.
    pub fn renew_checkpoints(&self, tablet: &Tablet, due: Due) -> Result<(), String> {
        let node = self.node().ok_or("the node is stopping")?;
        (0..KEPT).try_for_each(|_| node.checkpoint(tablet, due))
    }

    /// Moves one round of what is due, by a checkpoint.
    pub fn archive(&self, tablet: &Tablet, due: Due) -> Result<(), String> {
        let before = tablet.archived();
        self.node().ok_or("the node is stopping")?.checkpoint(tablet, due)?;
        let has_moved = tablet.archived() != before || !tablet.has_due(due);
        has_moved.then_some(()).ok_or("this copy of the tablet is behind its newest checkpoint".into())
    }
}

/// Of one tablet.
struct Turns {
    checkpointed: Instant,
    compared: Instant,
    needed: Option<BTreeSet<String>>,
}

fn take_turn(node: &Node, tablet: &Tablet, turns: &mut Turns) {
    let (every, is_first) = (node.cluster.checkpoint_every, node.is_first_for(tablet.shard()));
    if turns.compared.elapsed() >= every / LOOKS_PER_CHECKPOINT {
        turns.compared = Instant::now();
        if node.is_outdated(tablet, is_first) {
            node.outdated.lock().insert(tablet.shard());
            return;
        }
    }
    if !is_first {
        turns.needed = None;
    } else if turns.checkpointed.elapsed() >= every {
        let taken = node.checkpoint(tablet, Due { now_ms: now_ms(), all: false }).map_err(Into::into);
        let cleared = if tablet.has_archive() { node.clear_archive(tablet, &mut turns.needed) } else { Ok(()) };
        [taken, cleared].into_iter().filter_map(Result::err).for_each(|why| tracing::warn!("{why}"));
        turns.checkpointed = Instant::now();
    }
}

pub fn run(node: &Node) -> Result<(), Fault> {
    let mut all_turns = HashMap::new();
    let _ = node.hashes.try_lock().map(|_lock| std::fs::remove_dir_all(node.shared.config.data.join(STAGE)));
    while node.is_running() {
        std::thread::sleep(Duration::from_millis(200));
        for shard in node.shared.registry.shards() {
            let new = Turns { checkpointed: Instant::now(), compared: Instant::now(), needed: None };
            let turns = all_turns.entry(shard).or_insert(new);
            let is_ready = node.is_running() && node.shared.watermarks.is_ready(shard);
            if let Some(tablet) = node.shared.registry.get(shard).filter(|_| is_ready) {
                take_turn(node, &tablet, turns);
            }
        }
    }
    Ok(())
}
