//! What the writer, the sealing thread and the readers of a tablet share.

use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use fixedbitset::FixedBitSet;
use hexwake_model::Layout;
use hexwake_model::stored::{State, StreamPosition};
use parking_lot::{Mutex, ReentrantMutex, RwLock};
use prost::Message;
use rocksdb::{
    BottommostLevelCompaction, ColumnFamily, CompactOptions, DB, DEFAULT_COLUMN_FAMILY_NAME, FlushOptions, WriteBatch,
    WriteOptions, properties,
};

use crate::archive::Holdings;
use crate::fences::stream_of;
use crate::format::VERSION;
use crate::format::keys::{EVENTS_FAMILY, Keys, Meta};
use crate::head::Head;
use crate::heat::Heat;
use crate::masks::Masks;
use crate::objects::Objects;
use crate::read::CellCache;
use crate::rows::{RowGroup, RowGroups};
use crate::segment::{IndexCache, Segment, Sizes};
use crate::{Cancel, Error, Fences, Outbox, Result, Retention, Watching};

/// Where a tablet's events are at one moment: each is in exactly one head, row or segment.
///
/// A reader that holds a view knows no rows of later seals, and has their events in its heads.
#[derive(Clone)]
pub(crate) struct View {
    pub active: Arc<RwLock<Head>>,
    pub sealing: Option<Arc<RwLock<Head>>>,
    pub sealed: Arc<State>,
    pub rows: RowGroups,
    pub segments: Arc<[Arc<Segment>]>,
    /// The objects whose events are hidden until a sweep removes them.
    pub retired: Arc<FixedBitSet>,
    pub masks: Masks,
    /// In a store that is sharded by group: the number of the last batch that has been applied whole.
    pub batch: u32,
    /// Counts the views, so that a sweep frees numbers only once those from before have gone.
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
pub struct EngineFigures {
    pub pending_compaction_bytes: u64,
    pub stalled: bool,
}

/// Locks are taken in the order `merging`, `rewriting`, `rewritten`, `committing`, `objects`, a head, `view`.
pub struct Tablet {
    pub(crate) db: DB,
    pub(crate) keys: Keys,
    pub(crate) layout: Layout,
    pub(crate) retention: Arc<Retention>,
    pub(crate) sizes: Sizes,
    /// Held by whoever replaces segments with others.
    pub(crate) merging: Mutex<()>,
    /// Held by whoever turns rows into segments.
    pub(crate) rewriting: Mutex<()>,
    /// The groups of rows that are in segments now, and that a read may still hold. Each with its seal.
    pub(crate) rewritten: Mutex<Vec<(u32, Weak<RowGroup>)>>,
    pub(crate) committing: ReentrantMutex<()>,
    pub(crate) failed_flush: OnceLock<String>,
    pub(crate) indexes: Arc<IndexCache>,
    pub(crate) next_segment: AtomicU64,
    pub(crate) holdings: Mutex<Holdings>,
    /// Counts the batches for which the archive did not answer.
    pub(crate) unchecked_batches: AtomicU64,
    /// The repeats among those. They are not in `counts`, of which a seal may have taken a copy already.
    pub(crate) dropped_repeats: AtomicU64,
    /// Ends a sweep or a rewrite.
    pub(crate) closing: Cancel,
    pub(crate) objects: RwLock<Objects>,
    pub(crate) view: Mutex<View>,
    pub(crate) counts: Mutex<Counts>,
    pub(crate) fences: Fences,
    pub(crate) outbox: Arc<Outbox>,
    /// Each [`Watching`] holds a copy.
    pub(crate) watchers: Arc<()>,
    pub(crate) write_heat: Mutex<Heat>,
    pub(crate) read_heat: Mutex<Heat>,
    /// From the last count. The next one is likely to be of the same cells.
    pub(crate) spare_cell_cache: Mutex<Option<CellCache>>,
    /// The store stays locked while any of its tablets is open.
    pub(crate) _lock: Arc<Option<File>>,
    /// Set if this is a copy of a tablet, which is removed once it is closed.
    pub(crate) _copy: Option<tempfile::TempDir>,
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
        let counts = *self.counts.lock();
        Counts { repeats: counts.repeats + self.dropped_repeats.load(Ordering::Relaxed), ..counts }
    }

    pub fn fences(&self) -> &Fences {
        &self.fences
    }

    pub fn outbox(&self) -> &Arc<Outbox> {
        &self.outbox
    }

    /// How far it has judged. If it has not heard of the store's first fence yet, that is the start of its stream.
    pub fn stream_position(&self, store_id: u64) -> StreamPosition {
        let start = StreamPosition { stream: stream_of(store_id, self.shard()), ..StreamPosition::default() };
        self.outbox.position().unwrap_or(start)
    }

    /// For `dev`, whose broker cannot say after a restart which entries it had.
    pub fn remember_delivered(&self, number: u64) -> Result<()> {
        let delivered = StreamPosition { number, ..StreamPosition::default() };
        Ok(self.db.put(self.keys.meta(Meta::Delivered, 0), delivered.encode_to_vec())?)
    }

    /// Starts recording moves. Call it before the first read, so that none is missed.
    pub fn watch(&self) -> Watching {
        Watching(self.watchers.clone())
    }

    /// The caller must hold the lock on the objects, which orders this with the watchers' first reads.
    pub(crate) fn is_watched(&self) -> bool {
        Arc::strong_count(&self.watchers) > 1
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
        let heads = view.heads().filter_map(|head| head.read().span.clone());
        let rows = view.rows.iter().map(|group| group.span.clone());
        let spans =
            heads.chain(rows).chain(view.segments.iter().map(|segment| segment.span())).map(RangeInclusive::into_inner);
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map(|(first_ms, last_ms)| first_ms..=last_ms)
    }

    pub fn head_bytes(&self) -> usize {
        self.view().heads().map(|head| head.read().bytes()).sum()
    }

    /// Files come and go while they are listed, so this is approximate.
    pub fn disk_bytes(&self) -> u64 {
        let files = std::fs::read_dir(self.db.path()).into_iter().flatten().flatten();
        // There may be thousands of segments, and their sizes are known.
        let others =
            files.filter(|file| file.path().extension().is_none_or(|extension| extension != crate::segment::EXTENSION));
        let all = self.view().segments;
        let local = all.iter().filter(|segment| segment.archived().is_none());
        let segments = local.map(|segment| segment.info.file_bytes).sum::<u64>();
        segments + others.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>()
    }

    /// How many erasures of chosen events wait for a sweep. Each slows the reads that meet it.
    pub fn mask_count(&self) -> usize {
        self.view().masks.all().len()
    }

    pub fn segment_count(&self) -> usize {
        self.view().segments.len()
    }

    pub fn engine(&self) -> Result<EngineFigures> {
        let figure = |name| self.db.property_int_value(name).map(Option::unwrap_or_default);
        let of_events =
            self.db.property_int_value_cf(self.events_family(), properties::ESTIMATE_PENDING_COMPACTION_BYTES)?;
        Ok(EngineFigures {
            pending_compaction_bytes: figure(properties::ESTIMATE_PENDING_COMPACTION_BYTES)? + of_events.unwrap_or(0),
            stalled: figure(properties::IS_WRITE_STOPPED)? + figure(properties::ACTUAL_DELAYED_WRITE_RATE)? > 0,
        })
    }

    pub(crate) fn events_family(&self) -> &ColumnFamily {
        self.db.cf_handle(EVENTS_FAMILY).expect("a tablet is opened with it")
    }

    pub(crate) fn default_family(&self) -> &ColumnFamily {
        self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("a tablet is opened with it")
    }

    /// Puts all that is written into RocksDB's files, as one step, which empties its log.
    pub(crate) fn flush(&self) -> Result<()> {
        Ok(self.db.flush_cfs_opt(&[self.default_family(), self.events_family()], &FlushOptions::default())?)
    }

    pub(crate) fn view(&self) -> View {
        self.view.lock().clone()
    }

    /// Shows `take` each row of this sort with its number, in order.
    pub(crate) fn each_meta_row(&self, meta: Meta, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut rows = self.db.raw_iterator();
        rows.seek(self.keys.meta(meta, 0));
        while let Some((key, value)) = rows.item()
            && let Some(number) = self.keys.parse_meta(meta, key)
        {
            take(number, value)?;
            rows.next();
        }
        Ok(rows.status()?)
    }

    /// The same, for rows that are messages.
    pub(crate) fn each_meta<M: Message + Default>(
        &self,
        meta: Meta,
        mut take: impl FnMut(u64, M) -> Result<()>,
    ) -> Result<()> {
        const UNREADABLE: Error = Error::corrupt("a row of its state cannot be read");
        self.each_meta_row(meta, |number, value| take(number, M::decode(value).map_err(|_| UNREADABLE)?))
    }

    pub(crate) fn write(&self, rows: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::new();
        options.set_sync(true);
        Ok(self.db.write_opt(rows, &options)?)
    }

    /// The same without RocksDB's log. A large batch fills a memtable anyway, and the log would double what it costs.
    fn write_unlogged(&self, rows: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::new();
        options.disable_wal(true);
        self.db.write_opt(rows, &options)?;
        // RocksDB may yet flush the batch by itself, so no state from before it may be written after it.
        self.flush().inspect_err(|error| _ = self.failed_flush.set(error.to_string()))
    }

    /// Writes `rows` in one batch with a `change` of the state, and shows both to readers.
    pub(crate) fn commit<T>(&self, rows: WriteBatch, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.commit_with(rows, |_| (), change)
    }

    /// Puts the `new` segments in the place of the `old`, at once for readers and through any crash.
    pub(crate) fn swap_segments(
        &self,
        old: &[Arc<Segment>],
        new: Vec<Segment>,
        change: impl FnOnce(&mut State),
    ) -> Result<()> {
        self.swap_segments_with(WriteBatch::new(), old, new, |_| (), change)
    }

    /// The same, in one commit with `rows` and with what `show` changes for readers.
    pub(crate) fn swap_segments_with(
        &self,
        mut rows: WriteBatch,
        old: &[Arc<Segment>],
        new: Vec<Segment>,
        show: impl FnOnce(&mut View),
        change: impl FnOnce(&mut State),
    ) -> Result<()> {
        let dir = self.db.path();
        File::open(dir).and_then(|dir| dir.sync_all()).map_err(Error::at(dir))?;
        let _committing = self.committing.lock();
        let state = self.view().sealed;
        if !new.is_empty() && old.iter().any(|segment| state.unchecked.contains(&segment.info.number)) {
            return Err(Error::unchecked());
        }
        let mut segments = self.view().segments.to_vec();
        for segment in old {
            rows.delete(self.keys.meta(Meta::Segment, segment.info.number));
            segments.retain(|kept| !Arc::ptr_eq(kept, segment));
        }
        for segment in new {
            rows.put(self.keys.meta(Meta::Segment, segment.info.number), segment.info.encode_to_vec());
            // Even a write that fails may have reached the disk, so from here on the file must stay.
            segment.set_listed(true);
            segments.push(segment.into());
        }
        let events = segments.iter().map(|segment| segment.info.events).sum();
        self.commit_with(
            rows,
            |view| {
                view.segments = segments.into();
                show(view);
            },
            |state| {
                state.segment_events = events;
                change(state);
            },
        )?;
        old.iter().for_each(|segment| segment.set_listed(false));
        Ok(())
    }

    /// A commit that also changes what else readers see, with `show`.
    pub(crate) fn commit_with<T>(
        &self,
        mut rows: WriteBatch,
        show: impl FnOnce(&mut View),
        change: impl FnOnce(&mut State) -> T,
    ) -> Result<T> {
        let _committing = self.committing.lock();
        let before = self.view().sealed;
        let mut state = State { version: VERSION, ..State::clone(&before) };
        let outcome = change(&mut state);
        rows.put(self.keys.meta(Meta::State, 0), state.encode_to_vec());
        if let Some(why) = self.failed_flush.get() {
            return Err(Error::Refused(format!("a seal has failed, so restart ingest: {why}")));
        }
        if rows.size_in_bytes() < self.sizes.unlogged_bytes {
            self.write(rows)?
        } else {
            self.write_unlogged(rows)?
        }

        self.counts.lock().events -= before.events().saturating_sub(state.events());
        let mut view = self.view.lock();
        view.sealing.take_if(|_| state.seal != before.seal);
        view.sealed = Arc::new(state);
        show(&mut view);
        Ok(outcome)
    }

    /// Waits for the reads that have begun so far. The caller must hold no view.
    pub(crate) fn wait_for_reads(&self) -> Result<()> {
        let readers = std::mem::take(&mut self.view.lock().readers);
        while Arc::strong_count(&readers) > 1 {
            self.closing.check()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Has RocksDB write these keys anew. Until then, what was deleted among them stays in its log and its files.
    pub(crate) fn purge(&self, family: &ColumnFamily, keys: &Range<Vec<u8>>) -> Result<()> {
        self.flush()?;
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_cf_opt(family, Some(&keys.start), Some(&keys.end), &options);
        // That call reports nothing. A shutdown cuts it short, and after one failure RocksDB may skip it for good.
        self.closing.check()?;
        if self.db.property_int_value(properties::BACKGROUND_ERRORS)? > Some(0) {
            let why = "RocksDB could not rewrite a file: see that the disk has room, and restart ingest";
            return Err(Error::Refused(why.into()));
        }
        Ok(())
    }
}
