//! Reads the feed for all the tablets that this node holds, since a fetch costs Kafka far more than a parcel in it.
//!
//! As on one machine, a slow worker slows the others.

use std::collections::HashMap;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use hexwake_kafka::{Polled, Reader};
use hexwake_store::Parcel;
use prost::Message;

use super::Node;
use crate::fault::Fault;

const READER: [(&str, &str); 5] = [
    // A tablet that a fetch has left without waits this long, if the others are idle.
    ("fetch.wait.max.ms", "100"),
    // A round's parcels are written one by one. After the first, a pause lets the next fetch take all the rest.
    ("queued.min.messages", "1"),
    ("fetch.queue.backoff.ms", "10"),
    // A mebibyte for each tablet. After that pause they are asked for in a fixed order, so less would starve the last.
    ("fetch.max.bytes", "67108864"),
    ("receive.message.max.bytes", "100000000"),
];
const POLL_WAIT: Duration = Duration::from_millis(100);
const QUEUE_PARCELS: usize = 8;

pub enum Fed {
    /// With its offset. `None` if the record is not a parcel.
    Parcel(i64, Option<Parcel>),
    /// The next offset is not in the partition, so nothing more comes.
    OutOfRange,
}

/// It lasts until its receiver is dropped, or another is made for the same tablet.
pub struct Subscription {
    shard: u32,
    offset: i64,
    to: Sender<Fed>,
}

impl Subscription {
    pub fn new(shard: u32, offset: i64) -> (Self, Receiver<Fed>) {
        let (to, fed) = crossbeam_channel::bounded(QUEUE_PARCELS);
        (Self { shard, offset, to }, fed)
    }
}

/// Subscriptions start on the thread that polls, so that none gets a record that was read for the one before.
pub fn run(node: &Node, subscriptions: &Receiver<Subscription>) -> Result<(), Fault> {
    let (topic, reader) = (node.cluster.name.feed_topic(), Reader::new(&node.config.kafka, &READER)?);
    let failed = |error| Fault { cause: "kafka", detail: format!("cannot read {topic:?}: {error}") };
    let mut keepers = HashMap::new();
    while node.is_running() {
        for Subscription { shard, offset, to } in subscriptions.try_iter() {
            reader.read_from(&topic, shard as i32, offset).map_err(failed)?;
            keepers.insert(shard as i32, to);
        }
        let (partition, fed) = match reader.poll(POLL_WAIT) {
            Some(Polled::Record(record)) => {
                let parcel = Parcel::decode(record.value().unwrap_or_default()).ok();
                (record.partition(), Fed::Parcel(record.offset(), parcel))
            }
            Some(Polled::OutOfRange(error)) => (error.partition(), Fed::OutOfRange),
            _ => continue,
        };
        if keepers.get(&partition).is_some_and(|keeper| keeper.send(fed).is_err()) {
            keepers.remove(&partition);
            reader.stop_reading_partition(&topic, partition).map_err(failed)?;
        }
    }
    Ok(())
}
