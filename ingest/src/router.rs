//! Sorts events into one batch for each tablet, by the hash prefix of their row keys.

use std::collections::BTreeSet;
use std::sync::Arc;

use hexwake_model::{EventRef, Invalid, Layout, Partition, admit_kind, object_hash};
use hexwake_store::{Batch, Tablet};

/// The tablet that counts invalid events, which have no object to hash.
pub const REJECTIONS_SHARD: u32 = 0;

pub struct Router {
    layout: Layout,
    batches: Vec<Batch>,
    /// For one batch.
    full_bytes: usize,
    full: bool,
    kinds: BTreeSet<String>,
}

impl Router {
    /// It is full when any batch has its share of `bytes`.
    pub fn new(layout: Layout, bytes: usize) -> Self {
        let batches = (0..layout.shards).map(|_| Batch::default()).collect();
        Self { layout, batches, full_bytes: bytes / layout.shards as usize, full: false, kinds: BTreeSet::new() }
    }

    /// These count against the limit on kinds.
    pub fn know_kinds(&mut self, tablets: &[Arc<Tablet>]) {
        self.kinds.extend(tablets.iter().flat_map(|tablet| tablet.kinds()));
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
        self.full |= batch.bytes() >= self.full_bytes;
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    /// By shard, the empty ones too.
    pub fn take(&mut self) -> Vec<Batch> {
        self.full = false;
        self.batches.iter_mut().map(std::mem::take).collect()
    }
}
