//! All that changes a tablet's content comes as a command, in one ordered stream.
//!
//! On one machine the stream is a channel. In a cluster it is the tablet's partition of the feed, so all replicas
//! apply the same commands in the same order.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use hexwake_model::stored::{FenceChange, Preparation};
use hexwake_model::{Erasure, Partition, Position};
use hexwake_store::Batch;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const QUEUE_COMMANDS: usize = 64;
/// A command that is larger waits until the queue is empty.
const QUEUE_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub enum Command {
    Write(Records),
    Prepare(Preparation),
    Erase(Erasure),
    Fences(Arc<FenceChange>),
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
    _room: OwnedSemaphorePermit,
}

/// The sending end of a tablet's queue.
#[derive(Clone)]
pub struct Queue {
    sender: Sender<Envelope>,
    room: Arc<Semaphore>,
}

/// The worker's end of that queue.
pub struct Inbox {
    pub receiver: Receiver<Envelope>,
    room: Arc<Semaphore>,
}

impl Drop for Inbox {
    /// The commands that are left keep their room, so a sender would wait for it for ever.
    fn drop(&mut self) {
        self.room.close();
    }
}

impl Queue {
    pub fn new() -> (Self, Inbox) {
        let (sender, receiver) = crossbeam_channel::bounded(QUEUE_COMMANDS);
        let room = Arc::new(Semaphore::new(QUEUE_BYTES));
        (Self { sender, room: room.clone() }, Inbox { receiver, room })
    }

    /// It blocks while the queue is full. Returns false if the worker has ended.
    pub fn send(&self, command: Command, feed: Option<(Partition, Position)>) -> bool {
        let bytes = match &command {
            Command::Write(records) => records.batch.bytes().min(QUEUE_BYTES),
            Command::Prepare(step) => step.encoded_len().min(QUEUE_BYTES),
            Command::Erase(_) => 0,
            Command::Fences(change) => change.encoded_len().min(QUEUE_BYTES),
        };
        let room = futures_executor::block_on(self.room.clone().acquire_many_owned(bytes as u32));
        room.is_ok_and(|room| self.sender.send(Envelope { command, feed, _room: room }).is_ok())
    }
}

/// The way into the tablets' streams.
#[tonic::async_trait]
pub trait Transport: Send + Sync {
    /// Returns once the command has its place in the stream. The error is a sentence for the user.
    async fn send(&self, shard: u32, command: Command) -> Result<(), String>;
}

/// The way into the tablets, and the threads that feed them.
pub type Feeding = (Arc<dyn Transport>, Vec<std::thread::JoinHandle<()>>);

#[cfg(test)]
mod tests {
    use hexwake_model::{Event, object_hash};
    use hexwake_store::Origin;

    use super::*;

    #[test]
    fn a_sender_that_waits_for_room_learns_that_the_worker_has_ended() {
        let large = || {
            let mut records = Records::default();
            let event = Event { attrs: "x".repeat(60_000), ..Event::default() };
            (0..100).for_each(|_| records.batch.push(event.view(), object_hash("", ""), Origin::NOWHERE));
            Command::Write(records)
        };
        let (queue, inbox) = Queue::new();
        assert!(queue.send(large(), None));
        let waiting = std::thread::spawn(move || queue.send(large(), None));
        drop(inbox);
        assert!(!waiting.join().unwrap());
    }
}
