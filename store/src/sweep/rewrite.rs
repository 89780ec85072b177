//! Removes single events from a period, one page of the directory at a time.
//!
//! A row that keeps some events keeps its key, so its start time becomes a lower bound.

use std::collections::BTreeMap;

use foldhash::HashSet;
use hexwake_model::geo::Locator;
use rocksdb::{DBRawIterator, WriteBatch};

use super::criteria::Criteria;
use crate::format::attrs::Attrs;
use crate::format::block::{self, Block, Row};
use crate::format::directory::{self, Entry};
use crate::format::keys::{Keys, RowKey, Series};
use crate::format::state::StateExt;
use crate::{Error, Result, Tablet};

/// With more visits than this, a sweep stops listing them and opens every area row of the period.
const MAX_VISITS: usize = 1 << 20;

pub fn row_under<'a>(rows: &'a DBRawIterator<'_>, keys: Keys) -> Result<Option<(RowKey, &'a [u8])>> {
    // An iterator that failed looks like one that ended.
    rows.status()?;
    Ok(rows.item().and_then(|(key, value)| Some((keys.parse_row(key)?, value))))
}

/// Sweeps the rows of the seals up to `seal`, and returns how many events it removed.
pub fn period(tablet: &Tablet, period: i32, seal: u32, criteria: &Criteria<'_>) -> Result<u64> {
    let (keys, times) = (tablet.keys, tablet.keys.times_of(period));
    let visits = visits(tablet, period, criteria.retired)?;
    let no_visits = visits.as_ref().is_some_and(HashSet::is_empty);
    let starts = times.start..if no_visits { times.end.min(criteria.any_before_ms()) } else { times.end };

    let mut removed = 0;
    let mut rows = tablet.db.raw_iterator();
    rows.seek(keys.row(RowKey::first(Series::Directory, times.start)));
    while let Some((page, value)) =
        row_under(&rows, keys)?.filter(|(key, _)| key.series.is_directory() && starts.contains(&key.start_ms))
    {
        tablet.closing.check()?;
        let entries: Vec<_> = directory::decode(page.start_ms, value)?.collect();
        let suspect = |entry: &Entry| {
            entry.start_ms < criteria.some_before_ms(entry.kind)
                || visits.as_ref().is_none_or(|visits| visits.contains(&(page.seal, entry.cell)))
        };
        if page.seal <= seal && entries.iter().any(suspect) {
            let mut rewrite = Rewrite::new(tablet, rows);
            rewrite.page(page, entries, suspect, criteria)?;
            removed += rewrite.commit(period)?;
            // The next page may share track rows with this one, so it must see this write.
            rows = tablet.db.raw_iterator();
            rows.seek([keys.row(page), vec![0]].concat());
        } else {
            rows.next();
        }
    }
    Ok(removed)
}

/// The seals and cells in which the `retired` objects have events, unless there are too many.
fn visits(tablet: &Tablet, period: i32, mut retired: &[u32]) -> Result<Option<HashSet<(u32, u64)>>> {
    let (keys, times) = (tablet.keys, tablet.keys.times_of(period));
    let (mut rows, mut block) = (tablet.db.raw_iterator(), Block::default());
    let (mut visits, mut locator) = (HashSet::default(), Locator::new(tablet.layout.cell_resolution()));
    while let Some(&object) = retired.first() {
        rows.seek(keys.row(RowKey::first(Series::Track { object }, times.start)));
        retired = loop {
            tablet.closing.check()?;
            match row_under(&rows, keys)?.filter(|(key, _)| times.contains(&key.start_ms)) {
                Some((key, value)) if key.series == (Series::Track { object }) => {
                    block.decode(key.start_ms, value)?;
                    visits.extend(block.rows.iter().map(|row| (key.seal, u64::from(locator.cell(row.point)))));
                }
                Some((RowKey { series: Series::Track { object: next }, .. }, _)) => {
                    break &retired[retired.partition_point(|number| *number < next)..];
                }
                _ => break &[],
            }
            if visits.len() > MAX_VISITS {
                return Ok(None);
            }
            rows.next();
        };
    }
    Ok(Some(visits))
}

struct Rewrite<'a> {
    tablet: &'a Tablet,
    rows: DBRawIterator<'a>,
    block: Block,
    batch: WriteBatch,
    /// The first and the last key written, by tag.
    touched: BTreeMap<u8, (RowKey, RowKey)>,
    /// What has left the area rows.
    removed: Block,
}

impl<'a> Rewrite<'a> {
    fn new(tablet: &'a Tablet, rows: DBRawIterator<'a>) -> Self {
        let (block, removed) = (Block::default(), Block::default());
        Self { tablet, rows, block, batch: WriteBatch::new(), touched: BTreeMap::new(), removed }
    }

    fn page(
        &mut self,
        page: RowKey,
        entries: Vec<Entry>,
        suspect: impl Fn(&Entry) -> bool,
        criteria: &Criteria<'_>,
    ) -> Result<()> {
        let mut kept = Vec::new();
        for entry in entries {
            kept.extend(if suspect(&entry) { self.area(entry, page.seal, criteria)? } else { Some(entry) });
        }
        if self.removed.rows.is_empty() {
            return Ok(());
        }
        let mut value = Vec::new();
        if !kept.is_empty() {
            directory::encode(page.start_ms, &kept, &mut value);
        }
        self.replace(page, value);

        let mut removed = std::mem::take(&mut self.removed);
        removed.rows.sort_unstable_by_key(|row| (row.object, row.ts_ms, row.point));
        for events in removed.rows.chunk_by(|a, b| a.object == b.object) {
            self.track(events, &removed.attrs, page.seal)?;
        }
        self.removed = removed;
        Ok(())
    }

    /// Returns the row's new entry, if any of it is left.
    fn area(&mut self, entry: Entry, seal: u32, criteria: &Criteria<'_>) -> Result<Option<Entry>> {
        let key = entry.key(seal);
        self.rows.seek(self.tablet.keys.row(key));
        let row = row_under(&self.rows, self.tablet.keys)?.filter(|(found, _)| *found == key);
        self.block.decode(key.start_ms, row.ok_or(directory::MISSING_ROW)?.1)?;
        let (Block { rows, attrs, .. }, before) = (&mut self.block, self.removed.rows.len());
        for row in rows.extract_if(.., |row| criteria.removes(entry.kind, row, attrs)) {
            self.removed.push(row, attrs);
        }
        if self.removed.rows.len() == before {
            return Ok(Some(entry));
        }
        Ok(self.replace_block(key).map(|end_ms| Entry { end_ms, ..entry }))
    }

    /// Removes `events`, which are of one object and one seal, and in order.
    fn track(&mut self, events: &[Row], attrs: &Attrs, seal: u32) -> Result<()> {
        let (keys, series) = (self.tablet.keys, Series::Track { object: events[0].object });
        let period = keys.times_of(keys.period_of(events[0].ts_ms));
        let starts = period.start.max(events[0].ts_ms - block::MAX_SPAN_MS)..=events[events.len() - 1].ts_ms;
        self.rows.seek(keys.row(RowKey::first(series, *starts.start())));
        let mut left = events.len();
        loop {
            let row =
                row_under(&self.rows, keys)?.filter(|(key, _)| key.series == series && starts.contains(&key.start_ms));
            let (key, value) = row.ok_or(Error::corrupt("an event of an area row is in no track row"))?;
            if key.seal == seal {
                self.block.decode(key.start_ms, value)?;
                let (Block { rows, attrs: stored, .. }, at) = (&mut self.block, |row: &Row| (row.ts_ms, row.point));
                let listed = |row: &mut Row| {
                    let from = &events[events.partition_point(|event| at(event) < at(row))..];
                    let mut alike = from.iter().take_while(|event| at(event) == at(row));
                    alike.any(|event| attrs.get(event.attrs) == stored.get(row.attrs))
                };
                let found = rows.extract_if(.., listed).count();
                if found > 0 {
                    self.replace_block(key);
                }
                left = left.saturating_sub(found);
                // One step further could wade through all the deleted rows of the next object.
                if left == 0 {
                    return Ok(());
                }
            }
            self.rows.next();
        }
    }

    /// Returns the time of the last event, if any is left.
    fn replace_block(&mut self, key: RowKey) -> Option<i64> {
        let (Block { rows, attrs, .. }, mut value) = (&self.block, Vec::new());
        let end_ms = (!rows.is_empty()).then(|| block::encode(key.start_ms, rows, attrs, &mut value));
        self.replace(key, value);
        end_ms
    }

    /// An empty value deletes the row.
    fn replace(&mut self, key: RowKey, value: Vec<u8>) {
        let bytes = self.tablet.keys.row(key);
        if value.is_empty() {
            self.batch.delete(bytes)
        } else {
            self.batch.put(bytes, value)
        }
        let (first, last) = self.touched.entry(key.series.tag()).or_insert((key, key));
        (*first, *last) = (key.min(*first), key.max(*last));
    }

    fn commit(self, period: i32) -> Result<u64> {
        let (keys, events) = (self.tablet.keys, self.removed.rows.len() as u64);
        if events == 0 {
            return Ok(0);
        }
        self.tablet.commit(self.batch, false, |state| {
            self.touched.values().for_each(|(first, last)| state.note_unpurged(&keys.row(*first), &keys.row(*last)));
            state.remove_events(period, events)
        })
    }
}
