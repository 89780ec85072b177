//! The part of a scan that reads segments.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;

use super::{Area, Order, Scanner, Source, Visitor, overlaps};
use crate::archive::Waiter;
use crate::format::segment::RunInfo;
use crate::format::segment::cells::Visit;
use crate::format::segment::run::Wanted;
use crate::segment::{Filter, Index, Segment};
use crate::{Error, Result, masks};

/// When runs must come best first, they are read in the order of the file in batches, each this many times the last.
const BATCH_GROWTH: usize = 2;

/// A segment whose stored counts are true for a read, as far as its time and its condition go.
pub struct Countable<'a> {
    pub segment: &'a Segment,
    pub index: &'a Index,
    pub area: Area<'a>,
    retired: &'a FixedBitSet,
}

impl Countable<'_> {
    /// Whether all its events are of wanted kinds, and none is erased.
    pub fn is_all_shown(&self) -> bool {
        let info = &self.segment.info;
        let objects = (info.first_object as usize).min(self.retired.len())
            ..(info.last_object as usize + 1).min(self.retired.len());
        self.segment.kinds().all(|kind| self.area.has_kind(kind)) && !self.retired.contains_any_in_range(objects)
    }

    #[inline]
    pub fn is_shown(&self, visit: &Visit) -> bool {
        self.area.has_kind(self.index.runs[visit.run as usize].kind) && !self.retired.contains(visit.object as usize)
    }
}

impl Scanner<'_> {
    pub(super) fn segments(
        &mut self,
        source: Source<'_>,
        order: Option<Order>,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let all = self.view.segments.clone();
        let times = visitor.times();
        let may_have = |segment: &&Segment| {
            overlaps(&segment.span(), &times)
                && match source {
                    Source::Tracks(objects) => !segment.may_have(objects).is_empty(),
                    Source::Area(area) => {
                        segment.kinds().any(|kind| area.has_kind(kind))
                            && area.bounds.is_none_or(|bounds| bounds.meets(segment.bounds()))
                    }
                }
        };
        let mut wanted: Vec<_> = all.iter().map(|segment| &**segment).filter(may_have).collect();
        wanted.sort_unstable_by_key(|segment| order.unwrap_or(Order::Oldest).rank(&segment.span()));
        for segment in wanted {
            if overlaps(&segment.span(), &visitor.times()) {
                self.cancel.check()?;
                self.masks = self.view.masks.of_segment(&segment.info);
                if !self.takes_repeats && self.view.sealed.unchecked.contains(&segment.info.number) {
                    return Err(Error::unchecked());
                }
                let waiter = segment
                    .archived()
                    .map(|_| Waiter { cancel: self.cancel.clone(), is_writer: self.unread.is_some() });
                self.has_read_archive |= waiter.is_some();
                let mut read = || segment.read(|index| self.segment(segment, index, source, order, visitor));
                let outcome = if let Some(waiter) = waiter { waiter.during(read) } else { read() };
                match (outcome, &mut self.unread) {
                    (Err(Error::Archive(_)), Some(unread)) => unread.push(segment.info.number),
                    (outcome, _) => outcome?,
                }
            }
        }
        Ok(())
    }

    fn segment<V: Visitor>(
        &mut self,
        segment: &Segment,
        index: &Index,
        source: Source<'_>,
        order: Option<Order>,
        visitor: &mut V,
    ) -> Result<()> {
        let filter = self.condition_for::<V>().map(|condition| Filter::new(condition, index));
        let mut runs = match source {
            Source::Tracks(objects) => {
                let of_object = |object: &u32| {
                    segment.kinds().flat_map(|kind| index.runs_of(kind, *object)).copied().collect::<Vec<_>>()
                };
                let mut runs: Vec<_> = segment.may_have(objects).iter().flat_map(of_object).collect();
                runs.sort_unstable();
                runs.dedup();
                runs
            }
            Source::Area(area) => self.runs_of_area(segment, index, area, filter.is_none(), visitor)?,
        };
        let times = visitor.times();
        runs.retain(|run| overlaps(&index.runs[*run as usize].span(), &times));
        match &filter {
            Some(_) if runs.is_empty() => {}
            Some(filter) => filter.narrow(&mut runs)?,
            None => runs.retain(|run| {
                let run = &index.runs[*run as usize];
                !(self.shows_one_whole_object(run) && visitor.take_run(run))
            }),
        }

        self.runs.forget_file();
        let Some(order) = order else {
            self.read_runs(index, &runs, source, filter.as_ref(), visitor)?;
            visitor.end_segment();
            return Ok(());
        };
        let mut queue: BinaryHeap<_> =
            runs.into_iter().map(|run| Reverse((order.rank(&index.runs[run as usize].span()), run))).collect();
        let mut batch_size = 1;
        loop {
            let times = visitor.times();
            let best = std::iter::from_fn(|| queue.pop().filter(|next| !order.is_past(next.0.0, &times)));
            let mut batch: Vec<_> = best.take(batch_size).map(|Reverse((_, run))| run).collect();
            if batch.is_empty() {
                visitor.end_segment();
                return Ok(());
            }
            batch.sort_unstable();
            self.read_runs(index, &batch, source, filter.as_ref(), visitor)?;
            batch_size *= BATCH_GROWTH;
        }
    }

    #[inline]
    fn is_masked(&self, run: &RunInfo) -> bool {
        self.masks.iter().any(|mask| mask.may_hide(run.first_object..=run.last_object, run.span()))
    }

    #[inline]
    fn shows_one_whole_object(&self, run: &RunInfo) -> bool {
        run.first_object == run.last_object
            && !self.is_masked(run)
            && !self.view.retired.contains(run.first_object as usize)
            && self.floors_ms.get(usize::from(run.kind)).is_none_or(|floor_ms| run.first_ms >= *floor_ms)
    }

    /// In the order of the file. It leaves out those that the visitor has counted from the index.
    fn runs_of_area(
        &self,
        segment: &Segment,
        index: &Index,
        area: Area<'_>,
        is_unfiltered: bool,
        visitor: &mut impl Visitor,
    ) -> Result<Vec<u32>> {
        let has_expired =
            |kind: u16| area.has_kind(kind) && self.floors_ms.get(usize::from(kind)) > Some(&segment.info.first_ms);
        let mut runs = None;
        if is_unfiltered && self.masks.is_empty() && !segment.kinds().any(has_expired) {
            runs = visitor.count_stored(&Countable { segment, index, area, retired: &self.view.retired })?;
        }
        if let (None, Some(bounds)) = (&runs, area.bounds.filter(|bounds| !bounds.encloses(segment.bounds()))) {
            runs = Some(index.runs_in(bounds, self.cancel)?);
        }
        let is_wanted = |run: &usize| area.has_kind(index.runs[*run].kind);
        Ok(match runs {
            Some(runs) => runs.ones().filter(is_wanted).map(|run| run as u32).collect(),
            None => (0..index.runs.len()).filter(is_wanted).map(|run| run as u32).collect(),
        })
    }

    fn read_runs<V: Visitor>(
        &mut self,
        index: &Index,
        runs: &[u32],
        source: Source<'_>,
        filter: Option<&Filter<'_>>,
        visitor: &mut V,
    ) -> Result<()> {
        for (place, run) in runs.iter().enumerate() {
            let (info, times) = (&index.runs[*run as usize], visitor.times());
            if !overlaps(&info.span(), &times) {
                continue;
            }
            self.cancel.check()?;
            self.scanned += u64::from(info.rows);
            self.block.clear();
            let is_all_shown = self.shows_one_whole_object(info);
            let masks = if self.is_masked(info) { &self.masks[..] } else { &[] };
            let rows = &mut self.block.rows;
            let bounds = if let Source::Area(area) = source { area.bounds } else { None };
            self.runs.read(index, &runs[place..], &Wanted { times, bounds }, rows)?;
            if let Source::Tracks(objects) = source
                && info.first_object != info.last_object
            {
                rows.retain(|row| objects.binary_search(&row.object).is_ok());
            }
            if let Some(filter) = filter {
                self.runs.filter(index, filter, rows)?;
            }
            if is_all_shown && visitor.needs_only_types(rows) {
                self.runs.thin_out_by_types(index, rows)?;
            }
            if V::NEEDS_ATTRS || masks::need_attrs(masks) {
                self.runs.add_attrs(index, rows, &mut self.block.attrs)?;
            }
            masks::apply(masks, &mut self.block);
            if !self.block.rows.is_empty() {
                self.offer(visitor)?;
            }
        }
        Ok(())
    }
}
