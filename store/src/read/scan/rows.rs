//! The part of a scan that reads sealed rows, a period at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Range, RangeInclusive};

use rocksdb::{DBRawIterator, ReadOptions, ReadTier};

use super::{Area, Order, Scanner, Source, Visitor, overlaps};
use crate::format::block::span_of;
use crate::format::directory;
use crate::format::keys::{RowKey, Series};
use crate::format::state::GenerationRef;
use crate::format::wanted::Wanted;
use crate::{Result, in_memory};

/// An area that takes more seeks than this to list its cells is read through the directory.
const MAX_SEEKS_FOR_CELLS: usize = 192;

const FIRST_AREA: Series = Series::Area { kind: 0, cell: 0 };

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// Read this one area row.
    Fetch(RowKey),
    /// Queue the area rows that this directory page lists.
    List(RowKey, Vec<u8>),
    /// Read a series from this key on.
    Walk(RowKey),
}

type Queue = BinaryHeap<Reverse<(i64, Step)>>;

impl<'a> Scanner<'a> {
    pub(super) fn generation(
        &mut self,
        generation: &GenerationRef<'_>,
        source: Source<'_>,
        order: Option<Order>,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let GenerationRef { keys, periods, ref span } = *generation;
        if !overlaps(span, &visitor.times()) {
            return Ok(());
        }
        self.keys = keys;
        let mut wanted = keys.period_of(visitor.times().start)..=keys.period_of(visitor.times().end);
        if let (Source::Tracks(numbers), false) = (source, self.shows_erased) {
            let objects = self.tablet.objects.read();
            let first = numbers.iter().map(|number| objects.get(*number).first_period).min().unwrap_or(i32::MAX);
            let last =
                numbers.iter().map(|number| keys.period_of(objects.get(*number).ts_ms)).max().unwrap_or(i32::MIN);
            wanted = first.max(*wanted.start())..=last.min(*wanted.end());
        }
        let periods = &periods[periods.partition_point(|period| period.number < *wanted.start())..];
        let mut periods = periods[..periods.partition_point(|period| period.number <= *wanted.end())].iter();
        while let Some(period) = if order == Some(Order::Newest) { periods.next_back() } else { periods.next() } {
            let (period, times) = (keys.times_of(period.number), visitor.times());
            if overlaps(span, &times) && overlaps(&(period.start..=period.end - 1), &times) {
                self.period(period, source, order, visitor)?;
            }
        }
        Ok(())
    }

    /// The times that a row which starts at `key` might cover.
    fn widest_span(&self, key: RowKey) -> RangeInclusive<i64> {
        let state = &self.view.sealed;
        key.start_ms
            ..=key.start_ms + if key.series == Series::Directory { state.page_reach_ms } else { state.block_reach_ms }
    }

    /// The key from which the rows of a series can reach into `times`, within the period.
    fn first_key(&self, series: Series, times: &Range<i64>, period: &Range<i64>) -> RowKey {
        let reach_ms = *self.widest_span(RowKey::first(series, 0)).end();
        RowKey::first(series, (times.start - reach_ms).max(period.start))
    }

    fn period(
        &mut self,
        period: Range<i64>,
        source: Source<'_>,
        asked: Option<Order>,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let (order, times) = (asked.unwrap_or(Order::Oldest), visitor.times());
        let last_ms = times.end.min(period.end) - 1;
        // The directory is used for the area's series from this one on.
        let mut listed_from = FIRST_AREA;
        let series = match source {
            Source::Tracks(objects) => objects.iter().map(|&object| Series::Track { object }).collect(),
            Source::Area(area) if area.bounds.is_none() && area.all_kinds => vec![Series::Directory],
            Source::Area(area) => {
                let starts = self.first_key(FIRST_AREA, &times, &period).start_ms..=last_ms;
                if asked.is_some() {
                    self.cells(area, &period, starts)?.unwrap_or(vec![Series::Directory])
                } else {
                    let Some(rest) = self.in_key_order(area, &period, starts, visitor)? else { return Ok(()) };
                    listed_from = rest;
                    vec![Series::Directory]
                }
            }
        };
        let walk = |series| {
            let key = if order == Order::Oldest {
                self.first_key(series, &times, &period)
            } else {
                RowKey::last(series, last_ms)
            };
            Reverse((order.rank(&self.widest_span(key)), Step::Walk(key)))
        };
        let mut queue: Queue = series.into_iter().map(walk).collect();

        while let Some(Reverse((_, step))) = queue.pop().filter(|next| !order.is_past(next.0.0, &visitor.times())) {
            match (step, source) {
                (Step::Walk(from), _) => self.walk(from, source, &period, asked, &mut queue, visitor)?,
                (Step::List(page, value), Source::Area(area)) => {
                    let times = visitor.times();
                    for entry in directory::decode(page.start_ms, &value)? {
                        let key = entry.key(page.seal);
                        if overlaps(&entry.span(), &times)
                            && key.series >= listed_from
                            && area.has_kind(entry.kind)
                            && area.next_cell(entry.cell) == Some(entry.cell)
                        {
                            queue.push(Reverse((order.rank(&entry.span()), Step::Fetch(key))));
                        }
                    }
                }
                (Step::List(..), Source::Tracks(_)) => unreachable!("only areas walk the directory"),
                (Step::Fetch(key), _) if self.seek(key, Order::Oldest)? == Some(key) => {
                    self.show(key, source, visitor)?
                }
                (Step::Fetch(_), _) => return Err(directory::MISSING_ROW),
            }
        }
        Ok(())
    }

    /// The series of the area that have a row starting within `starts`, unless there are too many.
    fn cells(
        &mut self,
        area: Area<'_>,
        period: &Range<i64>,
        starts: RangeInclusive<i64>,
    ) -> Result<Option<Vec<Series>>> {
        let (mut series, mut seeks) = (Vec::new(), 0);
        for kind in area.kinds.ones().map(|kind| kind as u16) {
            let mut next = area.next_cell(0);
            while let Some(cell) = next {
                seeks += 1;
                if seeks > MAX_SEEKS_FOR_CELLS {
                    return Ok(None);
                }
                let sought = Series::Area { kind, cell };
                let found = self.seek(RowKey::first(sought, *starts.start()), Order::Oldest)?;
                next = match found.filter(|key| period.contains(&key.start_ms)).map(|key| (key.series, key.start_ms)) {
                    Some((found, start_ms)) if found == sought => {
                        series.extend(starts.contains(&start_ms).then_some(found));
                        area.next_cell(cell + 1)
                    }
                    Some((Series::Area { kind: same, cell }, _)) if same == kind => area.next_cell(cell),
                    _ => None,
                };
            }
        }
        Ok(Some(series))
    }

    /// Reads the area's rows in key order, which takes the fewest seeks. If most seeks find nothing, it stops
    /// and returns the first series that it has not read.
    fn in_key_order(
        &mut self,
        area: Area<'_>,
        period: &Range<i64>,
        starts: RangeInclusive<i64>,
        visitor: &mut impl Visitor,
    ) -> Result<Option<Series>> {
        let mut seeks_left = MAX_SEEKS_FOR_CELLS;
        for kind in area.kinds.ones().map(|kind| kind as u16) {
            let mut next = area.next_cell(0);
            while let Some(cell) = next.take() {
                let sought = Series::Area { kind, cell };
                if seeks_left == 0 {
                    return Ok(Some(sought));
                }
                seeks_left -= 1;
                let mut found = self.seek(RowKey::first(sought, *starts.start()), Order::Oldest)?;
                while let Some(key) = found.filter(|key| period.contains(&key.start_ms)) {
                    let Series::Area { kind: found_kind, cell } = key.series else { break };
                    if found_kind != kind {
                        break;
                    }
                    if !starts.contains(&key.start_ms) || area.next_cell(cell) != Some(cell) {
                        next = area.next_cell(cell + u64::from(key.start_ms > *starts.end()));
                        break;
                    }
                    let span = span_of(key.start_ms, self.rows().value().unwrap_or_default())?;
                    if key.seal <= self.view.sealed.seal && overlaps(&span, &visitor.times()) {
                        self.show(key, Source::Area(area), visitor)?;
                        // Through the directory, this row would have cost a seek and more.
                        seeks_left += 2;
                    }
                    self.rows().next();
                    found = self.key()?;
                }
            }
        }
        Ok(None)
    }

    /// Reads a series until it ends, or until something else in the queue is more promising.
    fn walk(
        &mut self,
        from: RowKey,
        source: Source<'_>,
        period: &Range<i64>,
        asked: Option<Order>,
        queue: &mut Queue,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let order = asked.unwrap_or(Order::Oldest);
        let mut found = self.seek(from, order)?;
        while let Some(key) = found.filter(|key| key.series == from.series && period.contains(&key.start_ms)) {
            let (rank, times) = (order.rank(&self.widest_span(key)), visitor.times());
            if order.is_past(rank, &times) {
                break;
            }
            // The directory takes turns even without an order, or all its pages would be queued at once.
            if (asked.is_some() || key.series == Series::Directory) && queue.peek().is_some_and(|next| next.0.0 < rank)
            {
                queue.push(Reverse((rank, Step::Walk(key))));
                break;
            }
            let value = self.rows().value().unwrap_or_default();
            let span = span_of(key.start_ms, value)?;
            let page = (key.series == Series::Directory && overlaps(&span, &times)).then(|| value.to_vec());
            if key.seal <= self.view.sealed.seal && overlaps(&span, &times) {
                match page {
                    Some(page) => queue.push(Reverse((order.rank(&span), Step::List(key, page)))),
                    None => self.show(key, source, visitor)?,
                }
            }
            if order == Order::Oldest {
                self.rows().next()
            } else {
                self.rows().prev()
            }
            found = self.key()?;
        }
        Ok(())
    }

    fn rows(&mut self) -> &mut DBRawIterator<'a> {
        self.rows.get_or_insert_with(|| {
            let mut options = ReadOptions::default();
            options.fill_cache(self.fills_cache);
            options.set_read_tier(if in_memory::is_trying() { ReadTier::BlockCache } else { ReadTier::All });
            self.tablet.db.raw_iterator_opt(options)
        })
    }

    fn seek(&mut self, key: RowKey, order: Order) -> Result<Option<RowKey>> {
        let key = self.keys.row(key);
        if order == Order::Oldest {
            self.rows().seek(key)
        } else {
            self.rows().seek_for_prev(key)
        }
        self.key()
    }

    fn key(&mut self) -> Result<Option<RowKey>> {
        self.cancel.check()?;
        let keys = self.keys;
        let rows = self.rows();
        // An iterator that failed looks like one that ended.
        rows.status()?;
        Ok(rows.key().and_then(|key| keys.parse_row(key)))
    }

    /// Decodes the row under the iterator for the visitor.
    fn show<V: Visitor>(&mut self, key: RowKey, source: Source<'_>, visitor: &mut V) -> Result<()> {
        let bounds = if let Source::Area(area) = source { area.bounds } else { None };
        let value = self.rows.as_ref().and_then(DBRawIterator::value).unwrap_or_default();
        let wanted = Wanted { times: Some(visitor.times()), bounds, attrs: self.needs_attrs::<V>(key.seal) };
        self.block.decode_wanted(key.start_ms, value, &wanted)?;
        if let Series::Track { object } = key.series {
            self.block.rows.iter_mut().for_each(|row| row.object = object);
        }
        self.scanned += self.block.rows.len() as u64;
        self.filter_and_offer(key.seal, bounds, visitor)
    }
}
