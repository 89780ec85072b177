//! Finds the blocks that a read may need, in heads, rows and segments, the most promising first.
//!
//! A visitor with a limit narrows its times as it fills, and the scan stops when no block is left
//! that reaches into them. That is what makes a read's cost follow its answer.

mod rows;
mod segments;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Range, RangeInclusive};

use fixedbitset::FixedBitSet;
use hexwake_batch::{Attrs, Block, Projection};
use hexwake_geo::Rect;
use hexwake_model::condition::Condition;
use hexwake_model::wire::CellRange;
use parking_lot::RwLock;

pub use self::segments::WholePart;
use crate::format::block::{Decoder, Wanted};
use crate::format::segment::RunInfo;
use crate::head::{Head, TrackCursor};
use crate::masks::{UNSEALED, overlaps};
use crate::segment::RunReader;
use crate::tablet::View;
use crate::{Cancel, Result, Tablet};

pub trait Visitor {
    /// If not, it may be shown events without them.
    const NEEDS_ATTRS: bool = true;
    /// Whether it is shown only the events that pass the read's condition.
    const FILTERED: bool = true;

    /// The times that can still change the answer. It is shown no event of any other.
    fn times(&self) -> Range<i64>;

    /// If not, it may be shown events with other times than their own.
    fn needs_times(&self) -> bool {
        true
    }

    /// If set, it needs no event outside this box.
    fn bounds(&self) -> Option<Rect> {
        None
    }

    fn visit(&mut self, block: &Block) -> Result<()>;

    /// Takes what it can from a segment's stored counts or keys. Returns the runs that it must still be shown, or `None` if it
    /// has taken nothing.
    fn take_stored(&mut self, _part: &WholePart<'_>) -> Result<Option<FixedBitSet>> {
        Ok(None)
    }

    /// Offers the entry of a run that is all of one object, and has nothing to hide or to filter. Returns true if the
    /// entry tells the visitor enough, so that the run need not be read.
    fn take_run(&mut self, _run: &RunInfo) -> bool {
        false
    }

    fn end_segment(&mut self) {}
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Oldest,
    Newest,
}

impl Order {
    /// Lower for the spans that come first in this order.
    fn rank(self, span: &RangeInclusive<i64>) -> i64 {
        if self == Self::Oldest { *span.start() } else { -*span.end() }
    }

    fn is_past(self, rank: i64, times: &Range<i64>) -> bool {
        if self == Self::Oldest { rank >= times.end } else { -rank < times.start }
    }
}

#[derive(Clone, Copy)]
pub struct Area<'a> {
    pub kinds: &'a FixedBitSet,
    pub cover: &'a [CellRange],
    pub bounds: Option<Rect>,
}

pub const EVERY_CELL: &[CellRange] = &[CellRange { first: 0, last: u64::MAX - 1 }];

impl<'a> Area<'a> {
    /// `kinds` must have every kind.
    pub fn everywhere(kinds: &'a FixedBitSet) -> Self {
        Self { kinds, cover: EVERY_CELL, bounds: None }
    }

    pub fn has_kind(self, kind: u16) -> bool {
        self.kinds.contains(kind.into())
    }

    /// The first cell of the cover from `cell` on.
    fn next_cell(self, cell: u64) -> Option<u64> {
        self.cover.get(self.cover.partition_point(|range| range.last < cell)).map(|range| range.first.max(cell))
    }
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Area(Area<'a>),
    /// In order.
    Tracks(&'a [u32]),
}

impl<'a> Source<'a> {
    fn wanted(self, visitor: &impl Visitor) -> Wanted<'a> {
        match self {
            Self::Area(area) => Wanted { times: visitor.times(), bounds: area.bounds, objects: None },
            Self::Tracks(objects) => {
                Wanted { times: visitor.times(), bounds: visitor.bounds(), objects: Some(objects) }
            }
        }
    }
}

pub struct Scanner<'a> {
    pub tablet: &'a Tablet,
    pub cancel: &'a Cancel,
    /// How many events were looked at.
    pub scanned: u64,
    /// Whether the blocks that it reads stay in RocksDB's cache.
    pub fills_cache: bool,
    pub condition: Option<&'a Condition>,
    /// If set, the visitor is shown only these attributes.
    pub projection: Option<Projection<'a>>,
    /// If set, it shows no event of a later batch.
    pub until_batch: Option<u32>,
    /// Whether the visitor may be shown an event twice.
    pub takes_repeats: bool,
    /// For the writer, which does not wait for the archive. It gets the numbers of the segments that were passed over.
    pub unread: Option<Vec<u64>>,
    pub has_read_archive: bool,
    view: View,
    floors_ms: Vec<i64>,
    decoder: Decoder,
    runs: RunReader,
    block: Block,
    unprojected: Attrs,
}

impl<'a> Scanner<'a> {
    pub fn new(tablet: &'a Tablet, view: View, cancel: &'a Cancel) -> Self {
        Self {
            tablet,
            cancel,
            scanned: 0,
            fills_cache: true,
            condition: None,
            until_batch: None,
            takes_repeats: false,
            unread: None,
            has_read_archive: false,
            view,
            projection: None,
            unprojected: Attrs::default(),
            floors_ms: Vec::new(),
            decoder: Decoder::default(),
            runs: RunReader::default(),
            block: Block::default(),
        }
    }

    /// From now on, shows no event from before the time for its kind's number.
    pub fn hide_before(&mut self, floors_ms: Vec<i64>) {
        self.floors_ms = floors_ms;
    }

    fn condition_for<V: Visitor>(&self) -> Option<&'a Condition> {
        self.condition.filter(|_| V::FILTERED)
    }

    fn shows_attrs<V: Visitor>(&self) -> bool {
        V::NEEDS_ATTRS && !self.projection.as_ref().is_some_and(Projection::keeps_nothing)
    }

    /// Whether a block of a head, or of a row of this seal, must have its attributes.
    fn needs_attrs<V: Visitor>(&self, seal: u32) -> bool {
        self.shows_attrs::<V>() || self.condition_for::<V>().is_some() || !self.view.masks.of_seal(seal).is_empty()
    }

    /// [`Self::offer`], for a block of this seal whose events have yet to be tested against the masks and the condition.
    fn filter_and_offer<V: Visitor>(&mut self, seal: u32, visitor: &mut V) -> Result<()> {
        if let Some(condition) = self.condition_for::<V>() {
            let Block { rows, attrs } = &mut self.block;
            rows.retain(|row| attrs.get(row.attrs).pass(condition));
        }
        self.view.masks.of_seal(seal).apply(&mut self.block);
        self.project::<V>();
        self.offer(visitor)
    }

    fn project<V: Visitor>(&mut self) {
        if let Some(projection) = self.projection.as_mut().filter(|_| V::NEEDS_ATTRS) {
            std::mem::swap(&mut self.block.attrs, &mut self.unprojected);
            let Block { rows, attrs } = &mut self.block;
            attrs.clear();
            rows.iter_mut().for_each(|row| row.attrs = projection.push(self.unprojected.get(row.attrs), attrs));
        }
    }

    /// Each of the objects with its kind, in order.
    fn with_kinds(&self, numbers: &[u32]) -> Vec<(u16, u32)> {
        let objects = self.tablet.objects.read();
        let mut with_kinds = Vec::from_iter(numbers.iter().map(|number| (objects.get(*number).kind, *number)));
        with_kinds.sort_unstable();
        with_kinds
    }

    /// Shows the visitor the block, which is all of one kind, without what is erased or has expired.
    fn offer(&mut self, visitor: &mut impl Visitor) -> Result<()> {
        let rows = &mut self.block.rows;
        if !self.view.retired.is_empty() {
            rows.retain(|row| !self.view.retired.contains(row.object as usize));
        }
        if let Some(first) = rows.first().filter(|_| !self.floors_ms.is_empty()) {
            let floor_ms = self.floors_ms[usize::from(self.tablet.objects.read().get(first.object).kind)];
            rows.retain(|row| row.ts_ms >= floor_ms);
        }
        if rows.is_empty() { Ok(()) } else { visitor.visit(&self.block) }
    }

    /// Without an order, blocks come in whichever is cheapest.
    pub fn all(&mut self, source: Source<'_>, order: Option<Order>, visitor: &mut impl Visitor) -> Result<()> {
        if order != Some(Order::Newest) {
            self.sealed(source, order, visitor)?;
        }
        for head in self.view.clone().heads() {
            if head.read().span.as_ref().is_some_and(|span| overlaps(span, &visitor.times())) {
                match source {
                    Source::Area(area) => self.head_area(head, area, order.unwrap_or(Order::Oldest), visitor)?,
                    Source::Tracks(objects) => self.head_tracks(head, objects, visitor)?,
                }
            }
        }
        if order == Some(Order::Newest) {
            self.sealed(source, order, visitor)?;
        }
        Ok(())
    }

    /// The same, without the heads.
    pub fn sealed(&mut self, source: Source<'_>, order: Option<Order>, visitor: &mut impl Visitor) -> Result<()> {
        if order == Some(Order::Newest) {
            self.rows(source, order, visitor).and_then(|()| self.segments(source, order, visitor))
        } else {
            self.segments(source, order, visitor).and_then(|()| self.rows(source, order, visitor))
        }
    }

    fn head_area<V: Visitor>(
        &mut self,
        head: &RwLock<Head>,
        area: Area<'_>,
        order: Order,
        visitor: &mut V,
    ) -> Result<()> {
        let (mut queue, end): (BinaryHeap<_>, _) = {
            let (head, times) = (head.read(), visitor.times());
            let numbers = area.cover.iter().flat_map(|range| head.slots_in(range.first..=range.last));
            // A read that has run out of time fails at its next step.
            let numbers = numbers.take_while(|number| number % 64 != 0 || !self.cancel.is_cancelled());
            let slots = numbers.map(|number| (&head.slots[number as usize], number));
            let wanted = slots.filter(|(slot, _)| area.has_kind(slot.kind) && overlaps(&slot.span, &times));
            (
                wanted.map(|(slot, number)| Reverse((order.rank(&slot.span), number))).collect(),
                head.end_of(self.until_batch),
            )
        };
        self.cancel.check()?;
        let needs_attrs = self.needs_attrs::<V>(UNSEALED);
        while let Some(Reverse((_, number))) = queue.pop().filter(|next| !order.is_past(next.0.0, &visitor.times())) {
            self.cancel.check()?;
            self.block.clear();
            // Copied out, so that the writer waits for a copy and never for the visitor.
            let (locked, times) = (head.read(), visitor.times());
            let (places, Block { rows, attrs }) = (&locked.slots[number as usize].places, &mut self.block);
            let places = &places[..places.partition_point(|(place, _)| *place < end)];
            self.scanned += places.len() as u64;
            let near = places.iter().filter(|(_, point)| area.bounds.is_none_or(|bounds| bounds.contains(*point)));
            rows.extend(near.map(|(place, _)| locked.events.rows[*place as usize]));
            rows.retain(|row| times.contains(&row.ts_ms));
            for row in rows.iter_mut() {
                row.attrs = if needs_attrs { attrs.push(locked.events.attrs.get(row.attrs)) } else { 0 };
            }
            drop(locked);
            if order == Order::Newest {
                rows.reverse();
            }
            self.filter_and_offer(UNSEALED, visitor)?;
        }
        Ok(())
    }

    fn head_tracks(&mut self, head: &RwLock<Head>, objects: &[u32], visitor: &mut impl Visitor) -> Result<()> {
        for &object in objects {
            let mut shown = TrackCursor::default();
            let times = visitor.times();
            loop {
                self.cancel.check()?;
                self.block.clear();
                let locked = head.read();
                let more = locked.track_step(
                    object,
                    times.clone(),
                    &mut shown,
                    locked.end_of(self.until_batch),
                    &mut self.block,
                );
                drop(locked);
                self.scanned += self.block.rows.len() as u64;
                self.filter_and_offer(UNSEALED, visitor)?;
                if !more {
                    break;
                }
            }
        }
        Ok(())
    }
}
