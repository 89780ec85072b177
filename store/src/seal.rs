//! Packs a frozen head into rows, and writes them in one batch with the offsets that they cover.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use hexwake_model::Offsets;
use hexwake_model::time::ALL_TIME;
use parking_lot::RwLock;
use prost::Message;
use rocksdb::WriteBatch;

use crate::format::block::{self, FULL_ATTRS_BYTES, MAX_EVENTS, MAX_SPAN_MS, Row, Texts};
use crate::format::directory::{self, Entry};
use crate::format::keys::{Keys, Meta, RowKey, Series};
use crate::format::meta::State;
use crate::head::Head;
use crate::{Result, Tablet};

#[must_use = "the tablet cannot seal again until this is written"]
pub struct Seal {
    pub(crate) tablet: Arc<Tablet>,
    pub(crate) head: Arc<RwLock<Head>>,
    pub(crate) state: State,
    pub(crate) pages: Vec<(Meta, u64, Vec<u8>)>,
    pub(crate) journal: Range<u64>,
}

impl Seal {
    /// Returns the offsets that are now durable.
    pub fn write(self) -> Result<Offsets> {
        let Self { tablet, head, mut state, pages, journal } = self;
        let keys = tablet.keys;
        let mut packer = Packer { keys, state: &mut state, batch: WriteBatch::new(), value: Vec::new() };
        let mut periods = BTreeSet::from_iter(packer.state.periods.iter().copied());
        {
            let head = head.read();
            let entries = packer.areas(&head);
            periods.extend(entries.iter().map(|entry| keys.period_of(entry.start_ms)));
            packer.directory(entries);
            packer.tracks(&head);
        }
        let mut batch = packer.batch;
        state.periods = periods.into_iter().collect();

        journal.for_each(|number| batch.delete(keys.meta(Meta::Journal, number)));
        pages.into_iter().for_each(|(meta, number, value)| batch.put(keys.meta(meta, number), value));
        batch.put(keys.meta(Meta::State, 0), state.encode_to_vec());
        tablet.write_durably(batch)?;

        let durable = Offsets::from_wire(&state.offsets);
        let mut view = tablet.view.lock();
        (view.sealing, view.sealed) = (None, Arc::new(state));
        Ok(durable)
    }
}

struct Packer<'a> {
    keys: Keys,
    state: &'a mut State,
    batch: WriteBatch,
    value: Vec<u8>,
}

impl Packer<'_> {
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
            self.series(Series::Area { kind, cell }, &mut rows, &head.texts, |span, part| {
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
            self.series(Series::Track { object }, &mut rows, &head.texts, |_, _| {});
        }
    }

    fn directory(&mut self, mut entries: Vec<Entry>) {
        entries.sort_unstable();
        let mut rest = &entries[..];
        let mut key = RowKey { series: Series::Directory, start_ms: i64::MIN, seal: self.state.seal, part: 0 };
        while let Some(first) = rest.first() {
            let end_ms = self.stretch_end(first.start_ms);
            let count = rest.iter().take(directory::MAX_ENTRIES).take_while(|entry| entry.start_ms < end_ms).count();
            key.part = if key.start_ms == first.start_ms { key.part + 1 } else { 0 };
            key.start_ms = first.start_ms;
            let span_ms = directory::encode(&rest[..count], &mut self.value);
            self.state.page_reach_ms = self.state.page_reach_ms.max(span_ms);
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
        texts: &Texts,
        mut written: impl FnMut(RangeInclusive<i64>, u16),
    ) {
        while let Some(first) = rows.first() {
            let end_ms = self.stretch_end(first.ts_ms);
            let count = rows.iter().take_while(|row| row.ts_ms < end_ms).count();
            let stretch = rows.split_off_mut(..count).expect("counted above");
            // A full stretch is split by object and not by time, since long runs pack best.
            stretch.sort_unstable_by_key(|row| (row.object, row.ts_ms));
            let mut rest = &*stretch;
            for part in 0..=u16::MAX {
                let mut bytes = 0;
                let fits = |row: &&Row| {
                    let room = bytes < FULL_ATTRS_BYTES;
                    bytes += texts.get(row.attrs).len();
                    room
                };
                let count = rest.iter().take(MAX_EVENTS).take_while(fits).count();
                if count == 0 {
                    break;
                }
                let span = block::encode(&rest[..count], texts, &mut self.value);
                self.put(RowKey { series, start_ms: *span.start(), seal: self.state.seal, part });
                self.state.block_reach_ms = self.state.block_reach_ms.max(span.end() - span.start());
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
