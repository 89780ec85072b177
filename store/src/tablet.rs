//! What the writer, the sealing thread and the readers of a tablet share.

use std::fs::File;
use std::ops::RangeInclusive;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hexwake_model::Layout;
use hexwake_model::geo::Locator;
use hexwake_model::stored::State;
use parking_lot::{Mutex, ReentrantMutex, RwLock};
use prost::Message;
use rocksdb::{DB, WriteBatch, WriteOptions, properties};

use crate::format::keys::{Keys, Meta};
use crate::format::state::StateExt;
use crate::head::Head;
use crate::heat::Heat;
use crate::objects::Objects;
use crate::{Cancel, Error, Result, Retention};

/// Where a tablet's events are at one moment: each is in exactly one of the three places.
///
/// A reader that holds a view ignores the rows of later seals, because it has their events in its heads.
#[derive(Clone)]
pub(crate) struct View {
    pub active: Arc<RwLock<Head>>,
    pub sealing: Option<Arc<RwLock<Head>>>,
    pub sealed: Arc<State>,
    /// The objects whose events are hidden until a sweep removes them.
    pub retired: Arc<FixedBitSet>,
    /// Counts the views, so that a sweep can wait for those from before it.
    pub readers: Arc<()>,
}

impl View {
    pub fn heads(&self) -> impl Iterator<Item = &RwLock<Head>> {
        [Some(&*self.active), self.sealing.as_deref()].into_iter().flatten()
    }
}

/// The events that are stored, and totals of the others over the life of the store.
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

/// Locks are taken in the order `committing`, `objects`, a head, `view`.
pub struct Tablet {
    pub(crate) db: DB,
    pub(crate) keys: Keys,
    pub(crate) layout: Layout,
    pub(crate) retention: Arc<Retention>,
    pub(crate) committing: ReentrantMutex<()>,
    /// Ends a sweep or a merge.
    pub(crate) closing: Cancel,
    pub(crate) objects: RwLock<Objects>,
    pub(crate) view: Mutex<View>,
    pub(crate) counts: Mutex<Counts>,
    pub(crate) write_heat: Mutex<Heat>,
    pub(crate) read_heat: Mutex<Heat>,
    /// From the last count. The next one is likely to be of the same cells.
    pub(crate) spare_locator: Mutex<Option<Locator>>,
    /// The store stays locked while any of its tablets is open.
    pub(crate) _lock: Arc<Option<File>>,
}

impl Tablet {
    pub fn shard(&self) -> u32 {
        self.keys.shard.into()
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn retention(&self) -> &Retention {
        &self.retention
    }

    pub fn counts(&self) -> Counts {
        *self.counts.lock()
    }

    pub fn object_count(&self) -> u64 {
        self.objects.read().live_count() as u64
    }

    pub fn kinds(&self) -> Vec<String> {
        self.kinds_by_number().into_iter().filter(|kind| !kind.is_empty()).collect()
    }

    /// A free number has an empty name.
    pub(crate) fn kinds_by_number(&self) -> Vec<String> {
        self.objects.read().kinds().names().to_vec()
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

    /// Shows `take` each row of this sort with its number, in order.
    pub(crate) fn each_meta<M: Message + Default>(
        &self,
        meta: Meta,
        mut take: impl FnMut(u64, M) -> Result<()>,
    ) -> Result<()> {
        let mut rows = self.db.raw_iterator();
        rows.seek(self.keys.meta(meta, 0));
        while let Some((key, value)) = rows.item()
            && let Some(number) = self.keys.parse_meta(meta, key)
        {
            take(number, M::decode(value).map_err(|_| Error::corrupt("its journal or an erasure cannot be read"))?)?;
            rows.next();
        }
        Ok(rows.status()?)
    }

    pub(crate) fn write(&self, rows: WriteBatch, sync: bool) -> Result<()> {
        let mut options = WriteOptions::new();
        options.set_sync(sync);
        Ok(self.db.write_opt(rows, &options)?)
    }

    /// Writes `rows` in one batch with a `change` of the state, and shows both to readers.
    pub(crate) fn commit<T>(
        &self,
        mut rows: WriteBatch,
        sync: bool,
        change: impl FnOnce(&mut State) -> T,
    ) -> Result<T> {
        let _committing = self.committing.lock();
        let before = self.view().sealed;
        let mut state = State::clone(&before);
        let outcome = change(&mut state);
        rows.put(self.keys.meta(Meta::State, 0), state.encode_to_vec());
        self.write(rows, sync)?;

        self.counts.lock().events -= before.events().saturating_sub(state.events());
        let mut view = self.view.lock();
        view.sealing.take_if(|_| state.seal != before.seal);
        view.sealed = Arc::new(state);
        Ok(outcome)
    }
}
