//! Holds one tablet for a while: gets it from the disk or from a checkpoint, and feeds its worker.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use ::metrics::counter;
use crossbeam_channel::{RecvTimeoutError, Sender};
use hexwake_kafka::LogId;
use hexwake_model::Offsets;
use hexwake_store::{Batch, Error, Span, Writer};
use tokio_util::sync::CancellationToken;

use super::feed::{Fed, Subscription};
use super::{Node, persist};
use crate::fault::{Failure, Fault};
use crate::worker::Work;
use crate::{erasures, metrics, watcher};

/// A forwarder goes back within seconds of a failed send.
const MAX_GAP_TIME: Duration = Duration::from_secs(600);

/// Returns once the tablet is closed, which is after `release` or when it must be restored anew.
pub fn keep(node: &Node, shard: u32, release: &CancellationToken) -> Result<(), Fault> {
    let (progress, wanted) = (&node.holdings.progress, || node.is_running() && !release.is_cancelled());
    progress.note_loading(shard, None);
    let loaded = persist(wanted, |why| progress.note_loading(shard, Some(why)), || load(node, shard));
    progress.end_loading(shard);
    let Some(writer) = loaded? else { return Ok(()) };
    let (mut tablet, applied) = (writer.tablet().clone(), writer.applied().clone());
    let (queue, worker) = node.holdings.add(writer, node.config.seal);
    progress.guard(|| follow(node, shard, applied, &queue, wanted));
    // After a fault, the tablet stays to answer eventual reads.
    let moves = node.is_running();
    if moves {
        node.holdings.remove(shard);
    }
    drop(queue);
    let _ = worker.join();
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
    for table in own.filter(|file| file.path().extension().is_some_and(|extension| extension == "sst")) {
        // It may spare a download.
        let _ = fs::hard_link(table.path(), new.join(table.file_name()));
    }
    node.cluster.archive.restore(shard, &new)
}

fn load(node: &Node, shard: u32) -> Result<Writer, Failure> {
    let (store, feed, topic) = (&node.store, node.feed_of(shard), node.cluster.name.feed_topic());
    let now = node.inspector.log_id(&topic)?;
    if now != node.feed {
        return Err(Failure::Fault(watcher::replaced(&topic, node.feed, now)));
    }
    let erasures = erasures::read(&node.config, &node.inspector)?;
    let start = node.inspector.starts(&topic, node.layout.shards as i32)?[shard as usize];
    let can_go_on = |writer: &Writer| writer.applied().get(feed).unwrap_or(0) >= start;
    let passing = |error: &dyn std::fmt::Display| Failure::Passing(format!("cannot restore tablet {shard}: {error}"));

    let own = match store.path_of(shard).exists().then(|| store.tablet(shard, false)).transpose() {
        Err(damage @ (Error::Corrupt(_) | Error::Engine(_))) => {
            tracing::warn!("this node's copy of tablet {shard} is replaced from its checkpoint, because {damage}");
            None
        }
        own => own?.filter(can_go_on),
    };
    let (mut writer, how) = match own {
        Some(writer) => (writer, "reopened"),
        None => {
            let restored = restore(node, shard).map_err(|error| passing(&error))?;
            if !restored && (node.seeded || start > 0) {
                return Err(passing(
                    &"it has no checkpoint, and Kafka no longer has its start: give every node the same --checkpoints",
                ));
            }
            replace(node, shard, restored).map_err(|error| passing(&error))?;
            let writer = Some(store.tablet(shard, !restored)?).filter(can_go_on);
            let writer = writer.ok_or_else(|| {
                passing(&"its checkpoint is older than what Kafka has: give every node the same --checkpoints")
            })?;
            (writer, if restored { "restored" } else { "created" })
        }
    };
    check_log(node, writer.applied(), node.feed, &topic)?;
    let ours = erasures.into_iter().filter(|erasure| node.layout.shard_of(erasure.object_hash) == shard);
    ours.for_each(|erasure| writer.recall(erasure));
    tracing::info!("tablet {shard} is {how}, at offset {} of its feed", writer.applied().get(feed).unwrap_or(0));
    counter!(metrics::MOVES, "how" => how).increment(1);
    Ok(writer)
}

/// Refuses a topic that has taken the place of one which the tablet has read.
fn check_log(node: &Node, applied: &Offsets, log: LogId, name: &str) -> Result<(), Fault> {
    let earlier: Vec<_> =
        applied.iter().map(|(partition, _)| LogId(partition.log)).filter(|known| known.same_name(log)).collect();
    match earlier.first().filter(|_| !earlier.contains(&log) && !node.config.skip_missing) {
        Some(other) => Err(watcher::replaced(name, *other, log)),
        None => Ok(()),
    }
}

/// Whether to apply a span.
fn admit(node: &Node, span: &Span, applied: &Offsets) -> Result<bool, Fault> {
    if !span.first || span.skips {
        return Ok(span.first || span.follows(applied));
    }
    let named = node.config.topics.iter().find(|topic| LogId(span.log).is_named(&topic.name));
    let name = named.map_or("another node's", |topic| &topic.name);
    check_log(node, applied, LogId(span.log), name)?;
    if let Some(next) = applied.get(span.source()).filter(|_| !span.follows(applied)) {
        crate::intake::skip_expired(&node.config, &node.holdings.progress, name, span.partition, next..span.from)?;
    }
    Ok(true)
}

fn follow(
    node: &Node,
    shard: u32,
    mut applied: Offsets,
    queue: &Sender<Work>,
    wanted: impl Fn() -> bool,
) -> Result<(), Fault> {
    let (feed, topic) = (node.feed_of(shard), node.cluster.name.feed_topic());
    let (subscription, fed) = Subscription::new(shard, applied.get(feed).unwrap_or(0));
    // An error means that the node is stopping.
    let _ = node.subscribe.send(subscription);
    let mut refused = HashMap::new();
    while wanted() {
        let (offset, parcel) = match fed.recv_timeout(Duration::from_millis(250)) {
            Ok(Fed::Parcel(offset, parcel)) => (offset, parcel),
            Ok(Fed::OutOfRange) => {
                let (next, ends) = (applied.get(feed).unwrap_or(0), node.inspector.ends(&topic, feed.index + 1));
                if ends.is_ok_and(|ends| ends[shard as usize] < next) {
                    let detail = format!(
                        "partition {shard} of {topic:?} was cut back, so Kafka has lost records. Restore a backup under a new --cluster name"
                    );
                    return Err(Fault { cause: "truncated", detail });
                }
                tracing::info!("tablet {shard} has fallen behind its checkpoints");
                return Ok(());
            }
            Err(RecvTimeoutError::Timeout) => continue,
            // The feed's fault is yet to be noted, and returning before that would give the tablet up.
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(Duration::from_millis(10));
                continue;
            }
        };
        let foreign = || Fault {
            cause: "corrupt",
            detail: format!(
                "offset {offset} in partition {shard} of {topic:?} is not Hexwake's: let only the nodes write there"
            ),
        };
        let (parcel, mut batch) = (parcel.ok_or_else(foreign)?, Batch::default());
        for span in &parcel.spans {
            if admit(node, span, &applied)? {
                span.unpack(&mut batch).ok_or_else(foreign)?;
                refused.remove(&span.source());
            } else if refused.entry(span.source()).or_insert_with(Instant::now).elapsed() > MAX_GAP_TIME {
                let detail = format!(
                    "tablet {shard} never got the records before offset {} of partition {}, so the offsets of the group {} were moved: stop the nodes, and delete that group",
                    span.from,
                    span.partition,
                    node.cluster.name.routers_group(node.feed)
                );
                return Err(Fault { cause: "kafka", detail });
            }
        }
        batch.reaches.advance(feed, offset + 1);
        applied.extend(batch.reaches.iter());
        // An error means that the worker has failed, and has said why.
        let _ =
            queue.send(Work { batch, erasure: parcel.erasure, first_record_ms: parcel.first_record_ms, begins: false });
    }
    Ok(())
}
