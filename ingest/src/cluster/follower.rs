//! Holds one tablet for a while: gets it from the disk or from a checkpoint, and has it follow the feed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use ::metrics::counter;
use hexwake_model::Erasure;
use hexwake_store::{Error, Writer};
use tokio_util::sync::CancellationToken;

use super::Node;
use super::feed_reader::Subscription;
use crate::fault::{Failure, Fault};
use crate::health::Task;
use crate::rules::{self, Cursor, Sequencer};
use crate::shared::Shared;
use crate::{erasures, metrics, publishing};

/// How long a stop or a move can go unnoticed.
const TICK: Duration = Duration::from_millis(100);

/// Returns once the tablet is closed, which is after `release` or when it must be restored anew.
pub fn run(node: &Node, shard: u32, release: &CancellationToken) -> Result<(), Fault> {
    let Shared { config, health, registry, .. } = &*node.shared;
    let wanted = || node.is_running() && !release.is_cancelled();
    registry.loading.lock().insert(shard);
    let loaded = health.retry(Task::Load(shard), wanted, || load(node, shard));
    registry.loading.lock().remove(&shard);
    let Some((writer, cursor)) = loaded? else { return Ok(()) };

    let mut tablet = writer.tablet().clone();
    let (worker, thread) = registry.add(writer, Sequencer::new(config.policy(), node.begin.clone()), config.seal);
    publishing::spawn_publisher(&node.shared, &tablet);
    let fell_behind = CancellationToken::new();
    // An error means that the node is stopping.
    let _ = node.subscribe.send(Subscription {
        cursor,
        commands: worker.commands.clone(),
        fell_behind: fell_behind.clone(),
    });
    while wanted() && !fell_behind.is_cancelled() && !node.outdated.lock().contains(&shard) {
        std::thread::sleep(TICK);
    }
    if fell_behind.is_cancelled() {
        tracing::info!("tablet {shard} has fallen behind its checkpoints");
    }
    // After a fault, the tablet stays to answer eventual reads.
    let moves = node.is_running();
    if moves {
        registry.remove(shard);
    }
    drop(worker);
    let _ = thread.join();
    if moves {
        // Until the reads in flight have let go of it, it can be neither removed nor opened again.
        while let Err(shared) = Arc::try_unwrap(tablet) {
            tablet = shared;
            std::thread::sleep(Duration::from_millis(20));
        }
        metrics::withdraw(shard);
    }
    Ok(())
}

/// Where a tablet is restored, and where it is removed, so that a crash never leaves half of one under its name.
fn side_paths(node: &Node, shard: u32) -> [PathBuf; 2] {
    ["new", "old"].map(|extension| node.store.path_of(shard).with_extension(extension))
}

pub fn has_files(node: &Node, shard: u32) -> bool {
    node.store.path_of(shard).exists() || side_paths(node, shard).iter().any(|path| path.exists())
}

/// Removes this node's copy, and puts the restored one in its place if `restored`.
pub fn replace(node: &Node, shard: u32, restored: bool) -> io::Result<()> {
    let (path, [new, old]) = (node.store.path_of(shard), side_paths(node, shard));
    let remove = |dir: &PathBuf| if dir.exists() { fs::remove_dir_all(dir) } else { Ok(()) };
    remove(&old)?;
    if path.exists() {
        fs::rename(&path, &old)?;
    }
    if restored { fs::rename(new, path) } else { remove(&new) }.and(remove(&old))
}

/// Returns false if the tablet has no checkpoint. The node's own copy stays until there is another.
fn restore(node: &Node, shard: u32) -> Result<bool, Box<dyn std::error::Error + Send + Sync>> {
    let [new, _] = side_paths(node, shard);
    fs::create_dir_all(&new)?;
    let own = fs::read_dir(node.store.path_of(shard)).into_iter().flatten().flatten();
    for table in own.filter(|file| hexwake_store::backup::is_immutable(&file.path())) {
        // It may spare a download.
        let _ = fs::hard_link(table.path(), new.join(table.file_name()));
    }
    node.cluster.checkpoints.restore(shard, &new)
}

/// The tablet with its cursor in the feed. `None` if the feed no longer has its position.
fn resume(node: &Node, writer: Writer) -> Result<Option<(Writer, Cursor)>, Failure> {
    let config = &node.shared.config;
    let feed = config.describe(&node.inspector, &node.cluster.name.feed_topic())?;
    if feed.log != node.feed {
        return Err(rules::replaced(&feed.name, node.feed, feed.log).into());
    }
    config.policy().check_log(writer.applied(), feed.log)?;
    let partition = node.feed_of(writer.tablet().shard());
    let from = writer.applied().position(partition).unwrap_or_default();
    let resumed = Cursor::resume(partition, from, &[], feed.bounds[partition.index as usize].clone());
    let (cursor, expired) = resumed.map_err(|truncated| truncated.in_feed(&feed.name, partition.index))?;
    Ok(expired.is_empty().then_some((writer, cursor)))
}

fn reopen(node: &Node, shard: u32) -> Result<Option<(Writer, Cursor)>, Failure> {
    if !node.store.path_of(shard).exists() || node.outdated.lock().contains(&shard) {
        return Ok(None);
    }
    match node.store.tablet(shard, false) {
        Err(damage @ (Error::Corrupt(_) | Error::Engine(_))) => {
            tracing::warn!("this node's copy of tablet {shard} is replaced from its checkpoint, because {damage}");
            Ok(None)
        }
        Ok(own) if node.is_outdated(own.tablet(), true) => Ok(None),
        own => resume(node, own?),
    }
}

fn load(node: &Node, shard: u32) -> Result<(Writer, Cursor), Failure> {
    let erasures = erasures::read(&node.shared, &node.inspector)?;
    let cannot = |why: &dyn std::fmt::Display| Failure::Transient(format!("cannot restore tablet {shard}: {why}"));
    let ((mut writer, cursor), how) = match reopen(node, shard)? {
        Some(own) => (own, "reopened"),
        None => {
            let restored = restore(node, shard).map_err(|error| cannot(&error))?;
            let fix = "give every node the same --checkpoints";
            if !restored
                && (node.seeded || node.inspector.bounds(&node.cluster.name.feed_topic())?[shard as usize].start > 0)
            {
                return Err(cannot(&format!("it has no checkpoint, and Kafka no longer has its start: {fix}")));
            }
            replace(node, shard, restored).map_err(|error| cannot(&error))?;
            node.outdated.lock().remove(&shard);
            let resumed = resume(node, node.store.tablet(shard, !restored)?)?;
            let resumed =
                resumed.ok_or_else(|| cannot(&format!("its checkpoint is older than what Kafka has: {fix}")))?;
            (resumed, if restored { "restored" } else { "created" })
        }
    };
    // The feed brings its own erasures of events. If they came early, this copy's fences would never see what the other
    // copies' have judged. No read comes here until it has caught up.
    let is_in_feed = |erasure: &&Erasure| {
        erasure.events.is_some() && erasure.offsets.iter().any(|it| it.log == node.feed_of(shard).log)
    };
    writer.resume_preparation()?;
    writer.recall(erasures.iter().filter(|erasure| !is_in_feed(erasure)))?;
    tracing::info!("tablet {shard} is {how}, at offset {} of its feed", cursor.position().next);
    counter!(metrics::MOVES, "how" => how).increment(1);
    Ok((writer, cursor))
}
