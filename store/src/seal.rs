//! Packs a frozen head into rows, and writes them in one batch with the offsets that they cover.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hexwake_model::Offsets;
use hexwake_model::stored::FenceState;
use hexwake_model::time::ALL_TIME;
use parking_lot::RwLock;
use prost::Message;
use rocksdb::WriteBatch;

use crate::format::attrs::Attrs;
use crate::format::block::{self, FULL_ATTRS_BYTES, MAX_EVENTS, MAX_SPAN_MS, Row};
use crate::format::directory::{self, Entry};
use crate::format::keys::{Keys, Meta, RowKey, Series};
use crate::format::state::StateExt;
use crate::head::Head;
use crate::masks::Mask;
use crate::tablet::View;
use crate::{Counts, Positions, Result, Tablet};

/// A read with a small limit opens about one block for each event that it returns.
const USUAL_BLOCK_EVENTS: usize = 1024;

/// Its sort, its number, and its value. Without a value, it is deleted.
pub(crate) type MetaRow = (Meta, u64, Option<Vec<u8>>);

#[must_use = "the tablet cannot seal again until this is written"]
pub struct Seal {
    pub(crate) tablet: Arc<Tablet>,
    pub(crate) head: Arc<RwLock<Head>>,
    pub(crate) number: u32,
    /// `None` to keep the stored ones.
    pub(crate) positions: Option<Positions>,
    pub(crate) complete_at_ms: Option<i64>,
    pub(crate) counts: Counts,
    pub(crate) kinds: Vec<String>,
    /// `None` to keep the stored one.
    pub(crate) fences: Option<FenceState>,
    /// What has changed of the objects, the erasures, the fences, the visits and the outbox.
    pub(crate) meta_rows: Vec<MetaRow>,
    pub(crate) journal: Range<u64>,
    /// Of an erasure that came after the head's last event.
    pub(crate) mask: Option<Mask>,
}

impl Seal {
    /// Returns the offsets that are now durable.
    pub fn write(self) -> Result<Offsets> {
        // Held throughout, so that the generation is not frozen between packing its rows and writing them.
        let _committing = self.tablet.committing.lock();
        let keys = Keys { second_prefix: self.tablet.view().sealed.second_prefix, ..self.tablet.keys };
        let mut packer =
            Packer { keys, seal: self.number, batch: WriteBatch::new(), value: Vec::new(), added: Added::default() };
        let span = {
            let head = self.head.read();
            let entries = packer.areas(&head);
            packer.directory(entries);
            packer.tracks(&head);
            head.span.clone()
        };
        let Packer { mut batch, added, .. } = packer;
        self.journal.for_each(|number| batch.delete(keys.meta(Meta::Journal, number)));
        for (meta, number, value) in self.meta_rows {
            match value {
                Some(value) => batch.put(keys.meta(meta, number), value),
                None => batch.delete(keys.meta(meta, number)),
            }
        }

        let mask = self.mask.map(|mask| Arc::new(Mask { seal: self.number, ..mask }));
        mask.iter()
            .for_each(|mask| batch.put(keys.meta(Meta::Mask, mask.seal.into()), mask.to_stored().encode_to_vec()));
        let show_mask = |view: &mut View| view.masks = view.masks.all().iter().cloned().chain(mask).collect();

        self.tablet.commit_with(batch, show_mask, |state| {
            (state.seal, state.kinds, state.complete_at_ms) = (self.number, self.kinds, self.complete_at_ms);
            state.repeats = self.counts.repeats + self.tablet.dropped_repeats.load(Ordering::Relaxed);
            state.rejected = self.counts.rejected;
            if let Some(positions) = &self.positions {
                positions.store_in(state);
            }
            state.fences = self.fences.or(state.fences.take());
            if let Some(span) = span {
                state.add_events(added.events, span);
            }
            state.block_reach_ms = state.block_reach_ms.max(added.block_reach_ms);
            state.page_reach_ms = state.page_reach_ms.max(added.page_reach_ms);
            Offsets::from_stored(&state.offsets)
        })
    }
}

/// What the packed rows add to the state.
#[derive(Default)]
struct Added {
    /// By period.
    events: BTreeMap<i32, u64>,
    block_reach_ms: i64,
    page_reach_ms: i64,
}

struct Packer {
    keys: Keys,
    seal: u32,
    batch: WriteBatch,
    value: Vec<u8>,
    added: Added,
}

impl Packer {
    fn areas(&mut self, head: &Head) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut rows = Vec::new();
        // RocksDB takes keys faster in their order.
        let mut slots: Vec<_> = head.slots.iter().collect();
        slots.sort_unstable_by_key(|slot| (slot.kind, slot.cell));
        for slot in slots {
            let (kind, cell) = (slot.kind, slot.cell);
            rows.clone_from(&slot.rows);
            if *slot.span.end() >= self.stretch_end(*slot.span.start()) {
                rows.sort_unstable_by_key(|row| row.ts_ms);
            }
            self.series(Series::Area { kind, cell }, &mut rows, &head.attrs, |span, part| {
                entries.push(Entry { start_ms: *span.start(), end_ms: *span.end(), kind, cell, part });
            });
        }
        entries
    }

    fn tracks(&mut self, head: &Head) {
        let mut rows = Vec::new();
        for object in head.objects() {
            rows.clear();
            // The key names the object, and 0 is the shortest number to store.
            rows.extend(head.track(object, ALL_TIME).map(|row| Row { object: 0, ..row }));
            rows.sort_unstable_by_key(|row| row.ts_ms);
            self.series(Series::Track { object }, &mut rows, &head.attrs, |_, _| {});
        }
    }

    fn directory(&mut self, mut entries: Vec<Entry>) {
        entries.sort_unstable();
        let mut rest = &entries[..];
        let mut key = RowKey { series: Series::Directory, start_ms: i64::MIN, seal: self.seal, part: 0 };
        while let Some(first) = rest.first() {
            let end_ms = self.stretch_end(first.start_ms);
            let count = rest.iter().take(directory::MAX_ENTRIES).take_while(|entry| entry.start_ms < end_ms).count();
            key.part = if key.start_ms == first.start_ms { key.part + 1 } else { 0 };
            key.start_ms = first.start_ms;
            let span_ms = directory::encode(key.start_ms, &rest[..count], &mut self.value);
            self.added.page_reach_ms = self.added.page_reach_ms.max(span_ms);
            self.put(key);
            rest = &rest[count..];
        }
    }

    /// A row that starts at `start_ms` holds only times before this.
    fn stretch_end(&self, start_ms: i64) -> i64 {
        (start_ms + MAX_SPAN_MS).min(self.keys.times_of(self.keys.period_of(start_ms)).end)
    }

    /// Writes `rows`, which are in time order unless they all fit one stretch.
    fn series(
        &mut self,
        series: Series,
        mut rows: &mut [Row],
        attrs: &Attrs,
        mut written: impl FnMut(RangeInclusive<i64>, u16),
    ) {
        while let Some(first) = rows.first() {
            let end_ms = self.stretch_end(first.ts_ms);
            let count = rows.iter().take_while(|row| row.ts_ms < end_ms).count();
            let stretch = rows.split_off_mut(..count).expect("counted above");
            // A full stretch is split by object and not by time, since long runs pack best.
            stretch.sort_unstable_by_key(|row| (row.object, row.ts_ms));
            let mut rest = &*stretch;
            // Blocks are larger only where the parts would run out.
            let block_events = (stretch.len() >> 15).clamp(USUAL_BLOCK_EVENTS, MAX_EVENTS);
            for part in 0..=u16::MAX {
                let (mut bytes, mut template) = (0, None);
                let fits = |row: &&Row| {
                    let room = bytes < FULL_ATTRS_BYTES;
                    bytes += attrs.weight(row.attrs, &mut template);
                    room
                };
                let count = rest.iter().take(block_events).take_while(fits).count();
                if count == 0 {
                    break;
                }
                let start_ms = rest[..count].iter().fold(i64::MAX, |min, row| min.min(row.ts_ms));
                let span = start_ms..=block::encode(start_ms, &rest[..count], attrs, &mut self.value);
                if let Series::Area { .. } = series {
                    *self.added.events.entry(self.keys.period_of(start_ms)).or_default() += count as u64;
                }
                self.put(RowKey { series, start_ms, seal: self.seal, part });
                self.added.block_reach_ms = self.added.block_reach_ms.max(span.end() - span.start());
                written(span, part);
                rest = &rest[count..];
            }
            assert!(rest.is_empty(), "a head is too small to fill every part");
        }
    }

    fn put(&mut self, key: RowKey) {
        self.batch.put(self.keys.row(key), &self.value);
        self.value.clear();
    }
}
