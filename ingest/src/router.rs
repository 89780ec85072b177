//! Sorts events into one batch for each tablet, by the hash prefix of their row keys.

use std::collections::BTreeSet;
use std::sync::Arc;

use crossbeam_channel::Sender;
use hexwake_model::{EventRef, Invalid, Layout, Offsets, Partition, admit_kind, object_hash};
use hexwake_store::{Batch, Tablet};

use crate::worker::Work;

/// The tablet that counts invalid events, which have no object to hash.
pub const REJECTIONS_SHARD: u32 = 0;
const FULL_BYTES: usize = 512 << 10;

pub struct Router {
    layout: Layout,
    queues: Vec<Sender<Work>>,
    batches: Vec<Batch>,
    full: bool,
    kinds: BTreeSet<String>,
}

impl Router {
    pub fn new(tablets: &[Arc<Tablet>], queues: Vec<Sender<Work>>) -> Self {
        Self {
            layout: tablets[0].layout(),
            batches: queues.iter().map(|_| Batch::default()).collect(),
            queues,
            full: false,
            kinds: tablets.iter().flat_map(|tablet| tablet.kinds()).collect(),
        }
    }

    pub fn add(&mut self, event: EventRef<'_>, partition: Partition, offset: i64) -> Result<(), Invalid> {
        admit_kind(&mut self.kinds, event.kind)?;
        let hash = object_hash(event.kind, event.id);
        self.change(self.layout.shard_of(hash), |batch| batch.push(event, hash, partition, offset));
        Ok(())
    }

    pub fn reject(&mut self, partition: Partition, offset: i64) {
        self.change(REJECTIONS_SHARD, |batch| batch.reject(partition, offset));
    }

    fn change(&mut self, shard: u32, change: impl FnOnce(&mut Batch)) {
        let batch = &mut self.batches[shard as usize];
        change(batch);
        self.full |= batch.bytes() * self.queues.len() >= FULL_BYTES;
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    /// Sends every batch, empty ones too, since they carry progress. It blocks while a worker's queue is
    /// full, which is how a slow worker slows the consumer.
    pub fn send(&mut self, reaches: Offsets, first_record_ms: Option<i64>, seal: bool) {
        for (queue, batch) in self.queues.iter().zip(&mut self.batches) {
            batch.reaches.clone_from(&reaches);
            // An error means that the worker has failed, and has said why.
            let _ = queue.send(Work { batch: std::mem::take(batch), first_record_ms, seal });
        }
        self.full = false;
    }
}
