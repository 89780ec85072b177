//! All that changes a tablet's content comes as a command, in one ordered stream.
//!
//! On one machine the stream is a channel. In a cluster it is the tablet's partition of the feed, so all replicas
//! apply the same commands in the same order.

use hexwake_model::{Erasure, Partition, Position};
use hexwake_store::Batch;

#[derive(Debug)]
pub enum Command {
    Write(Records),
    Erase(Erasure),
}

/// A tablet's share of some input records. Even an empty share tells it how far the input has been read.
#[derive(Debug, Default)]
pub struct Records {
    /// One for each partition that the batch has records of.
    pub ranges: Vec<OffsetRange>,
    pub batch: Batch,
    /// Kafka's timestamp of the first record.
    pub first_record_ms: Option<i64>,
}

/// The records of one partition from `from` up to, and not including, `to`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetRange {
    pub partition: Partition,
    pub from: i64,
    pub to: Position,
    /// Its reader began here, and cannot promise that the tablet has all records before it.
    pub first: bool,
    /// With `first`: the operator has allowed that records before it are missing.
    pub skips: bool,
}

/// A command in a tablet's queue.
pub struct Envelope {
    pub command: Command,
    /// If it came through the feed: the position after it.
    pub feed: Option<(Partition, Position)>,
}

/// The way into the tablets' streams.
#[tonic::async_trait]
pub trait Transport: Send + Sync {
    /// Returns once the command has its place in the stream. The error is a sentence for the user.
    async fn send(&self, shard: u32, command: Command) -> Result<(), String>;
}
