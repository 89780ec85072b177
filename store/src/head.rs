//! The events that are not sealed yet, by cell and by object. It only ever grows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range, RangeInclusive};

use hexwake_model::{EventRef, Point};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::format::attrs::Attrs;
use crate::format::block::{MAX_EVENTS, MAX_SPAN_MS, Row};

/// What a seal takes for a row, apart from its attributes.
const ROW_BYTES: usize = 64;
/// Attributes up to this size are taken to have the template of the event before.
const SMALL_ATTRS_BYTES: usize = 256;
/// A late event that would move more of a trail's entries than this is kept apart.
const MAX_MOVED_IN_TRAIL: usize = 32;

#[derive(Clone, Copy)]
pub enum Arrival {
    /// Newer than all other events of its object, of which the newest was at this time.
    OnTime {
        previous_ms: Option<i64>,
    },
    Late,
}

/// The events of one kind in one cell, as they arrived.
pub struct Slot {
    pub cell: u64,
    pub kind: u16,
    pub span: RangeInclusive<i64>,
    pub rows: Vec<Row>,
    /// The number of each row's batch, if the tablet numbers them.
    batches: Vec<u32>,
}

/// The numbers of batches wrap around.
#[inline]
pub fn is_after(batch: u32, other: u32) -> bool {
    batch.wrapping_sub(other).cast_signed() > 0
}

impl Slot {
    /// How many of its rows came up to this batch, or else in any.
    #[inline]
    pub fn rows_until(&self, batch: Option<u32>) -> usize {
        let is_later = |own: &&u32| batch.is_some_and(|batch| is_after(**own, batch));
        self.rows.len() - self.batches.iter().rev().take_while(is_later).count()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct RowAddress {
    slot: u32,
    row: u32,
}

/// The object, the time, a hash of the content, and where the event is.
type LateKey = (u32, i64, u32, RowAddress);

/// The last events of a track that a reader has taken: of its trail, and of the others.
#[derive(Default)]
pub struct TrackCursor {
    trail_ms: Option<i64>,
    late: Option<LateKey>,
}

#[derive(Default)]
pub struct Head {
    pub slots: Vec<Slot>,
    pub attrs: Attrs,
    pub span: Option<RangeInclusive<i64>>,
    /// The number of the batch that is being applied, if the tablet numbers them.
    pub batch: Option<u32>,
    by_cell: BTreeMap<(u64, u16), u32>,
    /// For each object, its events that were on time or nearly so. Their times rise strictly. In a fleet that seldom
    /// reports, most have one, which needs no allocation.
    trails: Vec<SmallVec<[RowAddress; 1]>>,
    /// The other events.
    late: BTreeSet<LateKey>,
    index_bytes: usize,
    /// About what the batch that seals it will take, for the texts that its rows repeat.
    seal_bytes: usize,
}

fn content_hash(point: Point, attrs: &str) -> u32 {
    xxh3_64_with_seed(attrs.as_bytes(), (point.lat_e7 as u64) << 32 ^ point.lon_e7 as u64) as u32
}

fn widen(span: &mut RangeInclusive<i64>, ts_ms: i64) {
    *span = ts_ms.min(*span.start())..=ts_ms.max(*span.end());
}

/// Pushes, and returns by how many bytes the allocation grew.
fn push_counted<T>(items: &mut Vec<T>, item: T) -> usize {
    let before = items.capacity();
    items.push(item);
    (items.capacity() - before) * size_of::<T>()
}

impl Head {
    /// Roughly the memory that it has, and that sealing it will take.
    pub fn bytes(&self) -> usize {
        self.index_bytes + self.attrs.bytes() + self.seal_bytes
    }

    pub fn push(&mut self, event: EventRef<'_>, object: u32, kind: u16, cell: u64, arrival: Arrival) {
        if self.trails.len() <= object as usize {
            self.trails.resize_with(object as usize + 1, SmallVec::new);
        }
        let ts_ms = event.ts_ms;
        let (in_trail, neighbour_ms) = match arrival {
            Arrival::OnTime { previous_ms } => (Some(self.trails[object as usize].len()), previous_ms),
            Arrival::Late => self.place_in_trail(object, ts_ms).unzip(),
        };
        let trail = &mut self.trails[object as usize];
        let in_same_cell = trail.last().filter(|last| self.slots[last.slot as usize].cell == cell);
        // The head has each template once, but every area row and track row has its own copy.
        let shares_rows = in_same_cell.is_some()
            && neighbour_ms.is_some_and(|other_ms| other_ms / MAX_SPAN_MS == ts_ms / MAX_SPAN_MS);
        if !shares_rows || event.attrs.len() > SMALL_ATTRS_BYTES {
            self.seal_bytes += ROW_BYTES + 2 * event.attrs.len();
        }
        let slot = match in_same_cell {
            Some(last) => last.slot,
            None => *self.by_cell.entry((cell, kind)).or_insert_with(|| {
                self.index_bytes += 32
                    + push_counted(
                        &mut self.slots,
                        Slot { cell, kind, span: ts_ms..=ts_ms, rows: Vec::new(), batches: Vec::new() },
                    );
                self.slots.len() as u32 - 1
            }),
        };
        let Slot { span, rows, batches, .. } = &mut self.slots[slot as usize];
        self.index_bytes += self.batch.map_or(0, |batch| push_counted(batches, batch));
        let place = RowAddress { slot, row: rows.len() as u32 };
        self.index_bytes +=
            push_counted(rows, Row { ts_ms, point: event.point, object, attrs: self.attrs.add(event.attrs) });
        widen(span, ts_ms);
        widen(self.span.get_or_insert(ts_ms..=ts_ms), ts_ms);
        if let Some(in_trail) = in_trail {
            let before = trail.capacity();
            // Short trails grow by more than the usual doubling, which spares half of their allocations.
            if trail.len() == before && before < 16 {
                trail.grow(4 * before);
            }
            trail.insert(in_trail, place);
            self.index_bytes += (trail.capacity() - before) * size_of::<RowAddress>();
        } else {
            self.index_bytes += 40;
            self.late.insert((object, ts_ms, content_hash(event.point, event.attrs), place));
        }
    }

    /// Where a late event goes in its object's trail, and the time of a neighbour there. `None` if that is far from the
    /// end, or the time is taken.
    fn place_in_trail(&self, object: u32, ts_ms: i64) -> Option<(usize, i64)> {
        let trail = &self.trails[object as usize];
        let mut neighbour_ms = ts_ms;
        for (before, place) in trail.iter().enumerate().rev().take(MAX_MOVED_IN_TRAIL) {
            neighbour_ms = self.row(*place).ts_ms;
            if neighbour_ms <= ts_ms {
                return (neighbour_ms < ts_ms).then_some((before + 1, neighbour_ms));
            }
        }
        (trail.len() <= MAX_MOVED_IN_TRAIL).then_some((0, neighbour_ms))
    }

    #[inline]
    pub fn trail_len(&self, object: u32) -> usize {
        self.trails.get(object as usize).map_or(0, SmallVec::len)
    }

    /// Brings the end of the object's trail into the cache.
    #[inline]
    pub fn warm_trail(&self, object: u32) {
        std::hint::black_box(self.trails.get(object as usize).and_then(|trail| trail.last().copied()));
    }

    /// The same for where the object's next row will likely go, and for the rows that a late one is compared with.
    #[inline]
    pub fn warm_rows(&self, object: u32, is_late: bool) {
        let Some(trail @ [.., last]) = self.trails.get(object as usize).map(SmallVec::as_slice) else { return };
        std::hint::black_box(self.slots[last.slot as usize].rows.last().map(|row| row.attrs));
        for place in trail.iter().rev().take(if is_late { 4 } else { 0 }) {
            std::hint::black_box(self.row(*place).ts_ms);
        }
    }

    fn row(&self, place: RowAddress) -> Row {
        self.slots[place.slot as usize].rows[place.row as usize]
    }

    fn trail(&self, object: u32, times: Range<i64>) -> impl Iterator<Item = Row> {
        self.trail_places(object, times).map(|place| self.row(place))
    }

    fn trail_places(&self, object: u32, times: Range<i64>) -> impl Iterator<Item = RowAddress> {
        let trail = self.trails.get(object as usize).map_or(&[][..], SmallVec::as_slice);
        // A seal wants them all, and each step of the search would miss the cache.
        let wants_all = self.span.as_ref().is_none_or(|span| times.start <= *span.start());
        let first = if wants_all { 0 } else { trail.partition_point(|place| self.row(*place).ts_ms < times.start) };
        trail[first..].iter().copied().take_while(move |place| self.row(*place).ts_ms < times.end)
    }

    /// An object's events within `times`, in no set order.
    pub fn track(&self, object: u32, times: Range<i64>) -> impl Iterator<Item = Row> {
        let late = self.late.range((object, times.start, 0, RowAddress::default())..);
        let late = late.take_while(move |key| (key.0, key.1) < (object, times.end)).map(|key| self.row(key.3));
        self.trail(object, times).chain(late)
    }

    /// Shows `take` the next few of those events, but none after `until_batch`. Returns whether there may be more.
    pub fn track_step(
        &self,
        object: u32,
        times: Range<i64>,
        cursor: &mut TrackCursor,
        until_batch: Option<u32>,
        mut take: impl FnMut(Row),
    ) -> bool {
        let mut take = |place: RowAddress| {
            let batch = self.slots[place.slot as usize].batches.get(place.row as usize);
            if batch.zip(until_batch).is_none_or(|(batch, until)| !is_after(*batch, until)) {
                take(self.row(place));
            }
        };
        let mut taken = 0;
        let start_ms = cursor.trail_ms.map_or(times.start, |last_ms| last_ms + 1);
        for place in self.trail_places(object, start_ms..times.end).take(MAX_EVENTS) {
            cursor.trail_ms = Some(self.row(place).ts_ms);
            take(place);
            taken += 1;
        }
        let first =
            cursor.late.map_or(Bound::Included((object, times.start, 0, RowAddress::default())), Bound::Excluded);
        let late = self.late.range((first, Bound::Unbounded)).take_while(|key| (key.0, key.1) < (object, times.end));
        for key in late.take(MAX_EVENTS - taken) {
            cursor.late = Some(*key);
            take(key.3);
            taken += 1;
        }
        taken == MAX_EVENTS
    }

    /// Every object that may have events here.
    pub fn objects(&self) -> Range<u32> {
        0..self.trails.len() as u32
    }

    pub fn contains(&self, object: u32, event: EventRef<'_>) -> bool {
        let key = (object, event.ts_ms, content_hash(event.point, event.attrs));
        let late = self.late.range((key.0, key.1, key.2, RowAddress::default())..);
        let late = late.take_while(|other| (other.0, other.1, other.2) == key).map(|other| self.row(other.3));
        let mut alike = self.trail(object, event.ts_ms..event.ts_ms + 1).chain(late);
        alike.any(|row| row.point == event.point && self.attrs.get(row.attrs) == event.attrs)
    }

    /// The numbers of the slots whose cells are in `cells`.
    pub fn slots_in(&self, cells: RangeInclusive<u64>) -> impl Iterator<Item = u32> {
        self.by_cell.range((*cells.start(), 0)..=(*cells.end(), u16::MAX)).map(|(_, slot)| *slot)
    }
}
