//! Holds one tablet for a while: gets it from the disk or from a checkpoint, and feeds its worker.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use ::metrics::counter;
use crossbeam_channel::Sender;
use hexwake_kafka::{LogId, Polled, Reader};
use hexwake_model::Offsets;
use hexwake_store::{Batch, Error, Parcel, Span, Writer};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::{Node, persist};
use crate::fault::{Failure, Fault};
use crate::worker::Work;
use crate::{erasures, metrics, watcher};

/// A feed has no gaps, so there is no need to hear soon that it has ended.
const READER: [(&str, &str); 4] = [
    ("fetch.wait.max.ms", "500"),
    ("fetch.max.bytes", "2097152"),
    ("queued.max.messages.kbytes", "4096"),
    ("receive.message.max.bytes", "100000000"),
];

/// Returns once the tablet is closed, which is after `release` or when it must be restored anew.
pub fn keep(node: &Node, shard: u32, release: &CancellationToken) -> Result<(), Fault> {
    let (progress, wanted) = (&node.holdings.progress, || node.is_running() && !release.is_cancelled());
    progress.note_loading(shard, None);
    let loaded = persist(wanted, |why| progress.note_loading(shard, Some(why)), || load(node, shard));
    progress.end_loading(shard);
    let Some(writer) = loaded? else { return Ok(()) };
    let (mut tablet, applied, reader) =
        (writer.tablet().clone(), writer.applied().clone(), Reader::new(&node.config.kafka, &READER)?);
    let (queue, worker) = node.holdings.add(writer, node.config.seal);
    progress.guard(|| follow(node, shard, &reader, applied, &queue, wanted));
    // After a fault, the tablet stays to answer eventual reads.
    let moves = node.is_running();
    if moves {
        node.holdings.remove(shard);
    }
    drop(queue);
    let _ = worker.join();
    if moves {
        reader.close();
        // Until the reads in flight have let go of it, it can be neither removed nor opened again.
        while let Err(shared) = Arc::try_unwrap(tablet) {
            tablet = shared;
            std::thread::sleep(Duration::from_millis(20));
        }
        metrics::withdraw(shard);
    }
    Ok(())
}

/// A crash must not leave half a tablet under its name.
pub fn discard(node: &Node, shard: u32) -> std::io::Result<()> {
    let (path, spare) = (node.store.path_of(shard), node.store.path_of(shard).with_extension("tmp"));
    let _ = fs::remove_dir_all(&spare);
    if path.exists() { fs::rename(path, &spare).and_then(|()| fs::remove_dir_all(spare)) } else { Ok(()) }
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
            let spare = store.path_of(shard).with_extension("tmp");
            discard(node, shard).map_err(|error| passing(&error))?;
            let restored = node.cluster.archive.restore(shard, &spare).map_err(|error| passing(&error))?;
            if restored {
                fs::rename(spare, store.path_of(shard)).map_err(|error| passing(&error))?;
            } else if node.seeded || start > 0 {
                return Err(passing(
                    &"it has no checkpoint, and Kafka no longer has its start: give every node the same --checkpoints",
                ));
            }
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
    if !span.first {
        return Ok(span.follows(applied));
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
    reader: &Reader,
    mut applied: Offsets,
    queue: &Sender<Work>,
    wanted: impl Fn() -> bool,
) -> Result<(), Fault> {
    let (feed, topic) = (node.feed_of(shard), node.cluster.name.feed_topic());
    let failed = |error| Fault { cause: "kafka", detail: format!("cannot read {topic:?}: {error}") };
    reader.read_from(&topic, feed.index, applied.get(feed).unwrap_or(0)).map_err(failed)?;
    while wanted() {
        let record = match reader.poll(Duration::from_millis(100)) {
            Some(Polled::Record(record)) => record,
            Some(Polled::OutOfRange(_)) => {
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
            _ => continue,
        };
        let foreign = || Fault {
            cause: "corrupt",
            detail: format!(
                "offset {} in partition {shard} of {topic:?} is not Hexwake's: let only the nodes write there",
                record.offset()
            ),
        };
        let (parcel, mut batch) =
            (Parcel::decode(record.value().unwrap_or_default()).map_err(|_| foreign())?, Batch::default());
        for span in &parcel.spans {
            if admit(node, span, &applied)? {
                span.unpack(&mut batch).ok_or_else(foreign)?;
            }
        }
        batch.reaches.advance(feed, record.offset() + 1);
        applied.extend(batch.reaches.iter());
        // An error means that the worker has failed, and has said why.
        let _ =
            queue.send(Work { batch, erasure: parcel.erasure, first_record_ms: parcel.first_record_ms, seal: false });
    }
    Ok(())
}
