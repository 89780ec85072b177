//! Reads the feed for all the tablets that this node holds, since a fetch costs Kafka far more than a parcel in it.
//!
//! As on one machine, a slow worker slows the others.

use std::collections::HashMap;
use std::time::Duration;

use crossbeam_channel::Receiver;
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::command::Queue;
use crate::fault::{Cause, Fault};
use crate::health::Task;
use crate::parcel;
use crate::rules::Cursor;
use crate::source::{Next, Source};

const READER: [(&str, &str); 5] = [
    // How long the broker holds a fetch that has no data. A tablet left out of that fetch waits as long.
    ("fetch.wait.max.ms", "100"),
    // A round's parcels are written one by one. After the first, a pause lets the next fetch take all the rest.
    ("queued.min.messages", "1"),
    ("fetch.queue.backoff.ms", "10"),
    // Room for a mebibyte from each tablet. The broker fills a fetch in a fixed order, so with less the last tablets
    // would get nothing while the first have a backlog.
    ("fetch.max.bytes", "67108864"),
    ("receive.message.max.bytes", "100000000"),
];
const POLL_WAIT: Duration = Duration::from_millis(100);
/// The feed's place in the source's list of topics.
const FEED: usize = 0;

/// It lasts until the worker ends, or another is made for the same tablet.
pub struct Subscription {
    pub cursor: Cursor,
    pub commands: Queue,
    /// Cancelled if the feed has been trimmed past the tablet's position.
    pub fell_behind: CancellationToken,
}

/// Subscriptions start on the thread that polls, so that none gets a record that was read for the one before.
pub fn run(node: &Node, subscriptions: &Receiver<Subscription>) -> Result<(), Fault> {
    let topic = node.cluster.name.feed_topic();
    let mut source =
        Source::new(&node.shared.config, &node.shared.health, Task::ReadFeed, vec![topic.clone()], &READER)?;
    let mut subscribers = HashMap::new();
    while node.is_running() {
        for Subscription { cursor, commands, fell_behind } in subscriptions.try_iter() {
            subscribers.insert(cursor.partition().index, (commands, fell_behind));
            source.start(FEED, cursor)?;
        }
        for expired in source.recover()? {
            source.stop(FEED, expired.partition.index)?;
            if let Some((_, fell_behind)) = subscribers.remove(&expired.partition.index) {
                fell_behind.cancel();
            }
        }
        let (partition, position, command) = match source.poll(POLL_WAIT)? {
            Next::Record { partition, position, record, .. } => {
                (partition, position, parcel::unpack(record.value().unwrap_or_default()))
            }
            _ => continue,
        };
        let command = command.ok_or_else(|| {
            Cause::Corrupt.because(format!(
                "offset {} in partition {} of {topic:?} is not Hexwake's: let only the nodes write there",
                position.next - 1,
                partition.index
            ))
        })?;
        let (commands, _) = &subscribers[&partition.index];
        if !commands.send(command, Some((partition, position))) {
            subscribers.remove(&partition.index);
            source.stop(FEED, partition.index)?;
        }
    }
    Ok(())
}
