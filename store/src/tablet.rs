//! What the writer, the sealing thread and the readers of a tablet share.

use std::fs::File;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hexwake_model::Layout;
use parking_lot::{Mutex, RwLock};
use rocksdb::{DB, properties};

use crate::Result;
use crate::format::keys::Keys;
use crate::format::meta::State;
use crate::head::Head;
use crate::objects::Objects;

/// Where a tablet's events are at one moment: each is in exactly one of the three places.
///
/// A reader that holds a view ignores the rows of later seals, because it has their events in its heads.
#[derive(Clone)]
pub(crate) struct View {
    pub active: Arc<RwLock<Head>>,
    pub sealing: Option<Arc<RwLock<Head>>>,
    pub sealed: Arc<State>,
}

impl View {
    pub fn heads(&self) -> impl Iterator<Item = &RwLock<Head>> {
        [Some(&*self.active), self.sealing.as_deref()].into_iter().flatten()
    }
}

/// Totals over the life of the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub events: u64,
    pub repeats: u64,
    pub rejected: u64,
}

/// RocksDB's own figures.
#[derive(Debug, Clone, Copy, Default)]
pub struct Engine {
    pub pending_compaction_bytes: u64,
    pub stalled: bool,
}

/// Whoever needs both locks takes `objects` before a head.
pub struct Tablet {
    pub(crate) db: DB,
    pub(crate) keys: Keys,
    pub(crate) layout: Layout,
    pub(crate) objects: RwLock<Objects>,
    pub(crate) view: Mutex<View>,
    pub(crate) counts: Mutex<Counts>,
    /// The store stays locked while any of its tablets is open.
    pub(crate) _lock: Arc<File>,
}

impl Tablet {
    pub fn shard(&self) -> u32 {
        self.keys.shard.into()
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn counts(&self) -> Counts {
        *self.counts.lock()
    }

    pub fn object_count(&self) -> u64 {
        self.objects.read().numbers().end.into()
    }

    pub fn kinds(&self) -> Vec<String> {
        self.objects.read().kinds().to_vec()
    }

    /// From the oldest event to the newest.
    pub fn span(&self) -> Option<RangeInclusive<i64>> {
        let view = self.view();
        let heads = view.heads().filter_map(|head| Some(head.read().span.clone()?.into_inner()));
        let spans = heads.chain(view.sealed.first_ms.zip(view.sealed.last_ms));
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map(|(first_ms, last_ms)| first_ms..=last_ms)
    }

    pub fn head_bytes(&self) -> usize {
        self.view().heads().map(|head| head.read().bytes()).sum()
    }

    /// Files come and go while they are listed, so this is approximate.
    pub fn disk_bytes(&self) -> u64 {
        let files = std::fs::read_dir(self.db.path()).into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }

    pub fn engine(&self) -> Result<Engine> {
        let figure = |name| self.db.property_int_value(name).map(Option::unwrap_or_default);
        Ok(Engine {
            pending_compaction_bytes: figure(properties::ESTIMATE_PENDING_COMPACTION_BYTES)?,
            stalled: figure(properties::IS_WRITE_STOPPED)? + figure(properties::ACTUAL_DELAYED_WRITE_RATE)? > 0,
        })
    }

    pub(crate) fn view(&self) -> View {
        self.view.lock().clone()
    }

    pub(crate) fn write_durably(&self, rows: rocksdb::WriteBatch) -> Result<()> {
        let mut options = rocksdb::WriteOptions::new();
        options.set_sync(true);
        Ok(self.db.write_opt(rows, &options)?)
    }
}
