//! The part of a scan that reads segments.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use hexwake_model::stored::SegmentInfo;

use super::{Area, Order, Scanner, Source, Visitor, overlaps};
use crate::archive::Waiter;
use crate::format::block::Wanted;
use crate::format::segment::RunInfo;
use crate::format::segment::cells::Posting;
use crate::masks::Hiding;
use crate::segment::{Filter, Index, Needs, Runs, bounds_of, kinds_of, objects_in, span_of};
use crate::{Error, Result};

/// When runs must come best first, they are read in the order of the file in batches, each this many times the last.
const BATCH_GROWTH: usize = 2;
const FEW_RUNS: usize = if cfg!(test) { 2 } else { 8 };

/// A part of a segment in which no mask hides an event and none has expired, so that its stored counts and keys are true.
pub struct WholePart<'a> {
    pub index: &'a Index<'a>,
    pub area: Area<'a>,
    /// Set if the read has a condition.
    pub filter: Option<&'a Filter<'a>>,
    retired: &'a FixedBitSet,
}

impl WholePart<'_> {
    pub fn has_erased_objects(&self) -> bool {
        let known = |number: u32| (number as usize).min(self.retired.len());
        self.retired.contains_any_in_range(known(self.index.info.first_object)..known(self.index.info.last_object + 1))
    }

    /// Whether all its events are of wanted kinds, and none is erased.
    pub fn is_all_shown(&self) -> bool {
        kinds_of(self.index.info).all(|kind| self.area.has_kind(kind)) && !self.has_erased_objects()
    }

    pub fn is_within(&self, times: &Range<i64>) -> bool {
        times.contains(&self.index.info.first_ms) && times.contains(&self.index.info.last_ms)
    }

    #[inline]
    pub fn is_shown(&self, posting: &Posting, runs: &Runs) -> bool {
        runs.get(posting.run).is_some_and(|run| self.area.has_kind(run.kind))
            && !self.retired.contains(posting.object as usize)
    }
}

/// A part of a segment, while its runs are read.
struct Part<'a> {
    index: &'a Index<'a>,
    hiding: Hiding<'a>,
    source: Source<'a>,
    filter: Option<Filter<'a>>,
}

impl Scanner<'_> {
    pub fn segments(&mut self, source: Source<'_>, order: Option<Order>, visitor: &mut impl Visitor) -> Result<()> {
        let (all, masks) = (self.view.segments.clone(), self.view.masks.clone());
        let times = visitor.times();
        let may_have = |info: &&SegmentInfo| {
            overlaps(&span_of(info), &times)
                && match source {
                    Source::Tracks(objects) => !objects_in(info, objects).is_empty(),
                    Source::Area(area) => {
                        kinds_of(info).any(|kind| area.has_kind(kind))
                            && area.bounds.is_none_or(|bounds| bounds.meets(bounds_of(info)))
                    }
                }
        };
        let segments = all.iter().filter(|segment| may_have(&&segment.info));
        let parts =
            segments.flat_map(|segment| segment.parts().iter().filter(may_have).map(move |part| (segment, part)));
        let mut wanted = Vec::from_iter(parts);
        wanted.sort_unstable_by_key(|(_, part)| order.unwrap_or(Order::Oldest).rank(&span_of(part)));
        let objects = match source {
            Source::Tracks(numbers) if !wanted.is_empty() => self.with_kinds(numbers),
            _ => Vec::new(),
        };
        for (segment, part) in wanted {
            if overlaps(&span_of(part), &visitor.times()) {
                self.cancel.check()?;
                let hiding = masks.of_segment(&segment.info);
                if !self.takes_repeats && self.view.sealed.unchecked.contains(&segment.info.number) {
                    return Err(Error::unchecked());
                }
                let waiter = segment
                    .archived()
                    .map(|_| Waiter { cancel: self.cancel.clone(), is_writer: self.unread.is_some() });
                self.has_read_archive |= waiter.is_some();
                let mut read =
                    || segment.read(part, |index| self.part((index, hiding), (source, &objects), order, visitor));
                let outcome = if let Some(waiter) = waiter { waiter.during(read) } else { read() };
                match (outcome, &mut self.unread) {
                    (Err(Error::Archive(_)), Some(unread)) => unread.push(segment.info.number),
                    (outcome, _) => outcome?,
                }
            }
        }
        Ok(())
    }

    /// `objects` are those of a source of tracks, with their kinds.
    fn part<V: Visitor>(
        &mut self,
        (index, hiding): (&Index<'_>, Hiding<'_>),
        (source, objects): (Source<'_>, &[(u16, u32)]),
        order: Option<Order>,
        visitor: &mut V,
    ) -> Result<()> {
        let condition = self.condition_for::<V>();
        let compile = || condition.map(|condition| Filter::new(condition, index)).transpose();
        let mut filter = if matches!(source, Source::Area(_)) { compile()? } else { None };
        let mut runs = match source {
            Source::Tracks(_) => index.runs_of(objects)?,
            Source::Area(area) => self.runs_of_area((index, hiding), area, filter.as_ref(), visitor)?,
        };
        let Wanted { times, bounds, .. } = source.wanted(visitor);
        runs.retain(|run| overlaps(&run.span(), &times) && bounds.is_none_or(|bounds| bounds.meets(run.bounds)));
        if filter.is_none() && !runs.is_empty() {
            filter = compile()?;
        }
        match &filter {
            // The bounds are of all runs, and take longer to read than a few of those.
            Some(_) if runs.len() < FEW_RUNS => {}
            Some(filter) => filter.narrow(&mut runs)?,
            None => runs.retain(|run| !(self.shows_one_whole_object(run, hiding) && visitor.take_run(run))),
        }

        self.runs.forget_file();
        let mut part = Part { index, hiding, source, filter };
        let Some(order) = order else {
            self.read_runs(&mut part, &runs, visitor)?;
            visitor.end_segment();
            return Ok(());
        };
        let mut queue: BinaryHeap<_> =
            runs.iter().zip(0_usize..).map(|(run, at)| Reverse((order.rank(&run.span()), at))).collect();
        let mut batch_size = 1;
        loop {
            let times = visitor.times();
            let best = std::iter::from_fn(|| queue.pop().filter(|next| !order.is_past(next.0.0, &times)));
            let mut batch: Vec<_> = best.take(batch_size).map(|Reverse((_, at))| runs[at]).collect();
            if batch.is_empty() {
                visitor.end_segment();
                return Ok(());
            }
            batch.sort_unstable_by_key(|run| run.number);
            self.read_runs(&mut part, &batch, visitor)?;
            batch_size *= BATCH_GROWTH;
        }
    }

    #[inline]
    fn has_expired_events(&self, run: &RunInfo) -> bool {
        self.floors_ms.get(usize::from(run.kind)).is_some_and(|floor_ms| run.first_ms < *floor_ms)
    }

    #[inline]
    fn shows_one_whole_object(&self, run: &RunInfo, hiding: Hiding<'_>) -> bool {
        run.first_object == run.last_object
            && !is_masked(run, hiding)
            && !self.view.retired.contains(run.first_object as usize)
            && !self.has_expired_events(run)
    }

    /// In the order of the file. It leaves out those that the visitor has counted from the index.
    fn runs_of_area(
        &self,
        (index, hiding): (&Index<'_>, Hiding<'_>),
        area: Area<'_>,
        filter: Option<&Filter<'_>>,
        visitor: &mut impl Visitor,
    ) -> Result<Vec<RunInfo>> {
        let has_expired =
            |kind: u16| area.has_kind(kind) && self.floors_ms.get(usize::from(kind)) > Some(&index.info.first_ms);
        let mut runs = None;
        if hiding.is_empty() && !kinds_of(index.info).any(has_expired) {
            runs = visitor.take_stored(&WholePart { index, area, filter, retired: &self.view.retired })?;
        }
        if let (None, Some(bounds)) = (&runs, area.bounds.filter(|bounds| !bounds.encloses(bounds_of(index.info)))) {
            runs = Some(index.runs_in(bounds, self.cancel)?);
        }
        let mut runs = match runs {
            Some(numbers) => index.runs_numbered(&numbers)?,
            None => index.runs()?.iter().copied().collect(),
        };
        runs.retain(|run| area.has_kind(run.kind));
        Ok(runs)
    }

    fn read_runs<V: Visitor>(&mut self, part: &mut Part<'_>, runs: &[RunInfo], visitor: &mut V) -> Result<()> {
        for (place, info) in runs.iter().enumerate() {
            let wanted = part.source.wanted(visitor);
            if !overlaps(&info.span(), &wanted.times) {
                continue;
            }
            self.cancel.check()?;
            self.scanned += u64::from(info.rows);
            // A mask may test any attribute, also one that the visitor is not shown.
            let is_masked = is_masked(info, part.hiding);
            let (times, attrs) = (visitor.needs_times() || self.has_expired_events(info), self.shows_attrs::<V>());
            let needs =
                if is_masked { Needs::all() } else { Needs { times, attrs, projection: self.projection.as_mut() } };
            self.runs.read(part.index, &runs[place..], (&wanted, part.filter.as_mut()), needs, &mut self.block)?;
            if is_masked {
                part.hiding.apply(&mut self.block);
                self.project::<V>();
            }
            self.offer(visitor)?;
        }
        Ok(())
    }
}

#[inline]
fn is_masked(run: &RunInfo, hiding: Hiding<'_>) -> bool {
    hiding.may_hide(run.first_object..=run.last_object, run.span())
}
