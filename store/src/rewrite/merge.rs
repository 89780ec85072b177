//! Merges small segments into larger ones, so that a read opens few.
//!
//! A segment is merged only with others that together are about as large. So each event is rewritten a few times, and
//! late events cannot have a large segment rewritten again and again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use super::Outputs;
use super::outputs::{Lifetime, MIN_PERIOD_EVENTS, lifetimes};
use crate::format::block::{Block, Row};
use crate::format::segment::MAX_EVENTS;
use crate::format::segment::run::Wanted;
use crate::masks::{self, Mask, Masks};
use crate::segment::{Index, RunReader, Segment};
use crate::tablet::View;
use crate::{Result, Tablet};

const MAX_INPUTS: usize = 32;
/// While its period is open, a segment is merged with at least this many others.
const MIN_OTHERS: usize = 2;
/// Once it has ended, with any others that together have one part in so many of its events.
const ENDED_RATIO: u64 = 16;
/// A segment this large is left alone. Mixed ones are sorted in memory, and so stay smaller.
const LARGE_EVENTS: u64 = MAX_EVENTS as u64 / 2;
const LARGE_FILE_BYTES: u64 = 32 << 20;
const LARGE_MIXED_EVENTS: u64 = 32 << 10;
const LARGE_MIXED_ATTRS_BYTES: u64 = 4 << 20;

/// Reads all events of a segment, in the order of kind and object.
pub struct Cursor<'a> {
    segment: &'a Segment,
    index: Arc<Index>,
    reader: RunReader,
    /// A place in the index's `by_object`.
    next_run: usize,
    masks: Vec<Arc<Mask>>,
    pub kind: u16,
    pub block: Block,
}

impl<'a> Cursor<'a> {
    /// It leaves out the events that the masks hide.
    pub fn new(segment: &'a Segment, masks: &Masks) -> Result<Self> {
        let index = segment.read(|index| Ok(index.clone()))?;
        let masks = masks.of_segment(&segment.info);
        Ok(Self { segment, index, masks, reader: RunReader::default(), next_run: 0, kind: 0, block: Block::default() })
    }

    /// Puts the next run that has any event left into `block`, and returns its number.
    pub fn advance(&mut self) -> Result<Option<u32>> {
        while let Some(run) = self.read_next()? {
            masks::apply(&self.masks, &mut self.block);
            if !self.block.rows.is_empty() {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    fn read_next(&mut self) -> Result<Option<u32>> {
        let runs = &self.index.by_object[self.next_run..];
        let Some(&run) = runs.first() else { return Ok(None) };
        self.next_run += 1;
        self.kind = self.index.runs[run as usize].kind;
        self.block.clear();
        let Block { rows, attrs, .. } = &mut self.block;
        let read = self
            .reader
            .read(&self.index, runs, &Wanted::ALL, rows)
            .and_then(|()| self.reader.add_attrs(&self.index, rows, attrs));
        read.map(|()| Some(run)).map_err(|error| self.segment.blame(error))
    }
}

/// Shows `take` the segments' events that the masks do not hide, each with its kind, in the order of kind, object and time.
pub fn copy(
    tablet: &Tablet,
    segments: &[Arc<Segment>],
    masks: &Masks,
    mut take: impl FnMut(u16, Row, &str) -> Result<()>,
) -> Result<()> {
    let mut cursors = segments.iter().map(|segment| Cursor::new(segment, masks)).collect::<Result<Vec<_>>>()?;
    let key_at =
        |cursor: &Cursor<'_>, row: usize| cursor.block.rows.get(row).map(|row| (cursor.kind, row.object, row.ts_ms));
    // Each cursor's next event, with the cursor's place and the event's.
    let mut queue = BinaryHeap::new();
    for (place, cursor) in cursors.iter_mut().enumerate() {
        cursor.advance()?;
        queue.extend(key_at(cursor, 0).map(|key| Reverse((key, place, 0))));
    }
    while let Some(Reverse((_, place, mut row))) = queue.pop() {
        let cursor = &mut cursors[place];
        let others = queue.peek().map(|Reverse((key, ..))| *key);
        while key_at(cursor, row).is_some_and(|key| others.is_none_or(|others| key <= others)) {
            let Block { rows, attrs, .. } = &cursor.block;
            take(cursor.kind, rows[row], &attrs.get(rows[row].attrs))?;
            row += 1;
            if row == rows.len() && cursor.advance()?.is_some() {
                tablet.closing.check()?;
                row = 0;
            }
        }
        queue.extend(key_at(cursor, row).map(|key| Reverse((key, place, row))));
    }
    Ok(())
}

/// Segments that may be merged: of one period, or mixed.
type Group = (Option<i32>, Lifetime);

/// `segments` are the small ones of a group, the largest first. A segment waits for others with `1 / ratio` of its size.
fn choose(segments: &[Arc<Segment>], min_others: usize, ratio: u64) -> Option<&[Arc<Segment>]> {
    let segments = &segments[segments.len().saturating_sub(MAX_INPUTS)..];
    let tails = (0..segments.len().saturating_sub(min_others)).map(|first| &segments[first..]);
    let mut worthwhile =
        tails.filter(|tail| tail[0].info.events / ratio <= tail[1..].iter().map(|other| other.info.events).sum());
    worthwhile.next()
}

impl Tablet {
    fn groups(&self) -> BTreeMap<Group, Vec<Arc<Segment>>> {
        let (View { segments, sealed, .. }, lifetimes) = (self.view(), lifetimes(self));
        let may_change =
            |segment: &&Arc<Segment>| segment.archived().is_none() && !sealed.unchecked.contains(&segment.info.number);
        let segments = Vec::from_iter(segments.iter().filter(may_change).cloned());
        let period_of = |segment: &Segment| {
            Some(self.keys.period_of(segment.info.first_ms))
                .filter(|first| *first == self.keys.period_of(segment.info.last_ms))
        };
        let mut period_events = BTreeMap::<_, u64>::new();
        for segment in segments.iter() {
            *period_events.entry(period_of(segment)).or_default() += segment.info.events;
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for segment in segments.iter() {
            let info = &segment.info;
            let period = period_of(segment).filter(|period| period_events[&Some(*period)] >= MIN_PERIOD_EVENTS);
            let is_small = match period {
                Some(_) => info.events < LARGE_EVENTS && info.file_bytes < LARGE_FILE_BYTES,
                None => info.events < LARGE_MIXED_EVENTS && info.attrs_bytes < LARGE_MIXED_ATTRS_BYTES,
            };
            if is_small {
                groups.entry((period, lifetimes[info.kinds[0] as usize])).or_default().push(segment.clone());
            }
        }
        groups
    }

    /// Does one merge, and returns whether any was due. If `thorough`, an ended period is merged whatever its sizes.
    pub(super) fn merge_some(&self, now_ms: i64, thorough: bool) -> Result<bool> {
        // The newest come first, since they are read most.
        for ((period, _), mut segments) in self.groups().into_iter().rev() {
            segments.sort_unstable_by_key(|segment| Reverse(segment.info.events));
            let has_ended = period.is_some_and(|period| self.keys.times_of(period).end <= now_ms);
            let chosen = match (has_ended, thorough) {
                (true, true) => choose(&segments, 1, u64::MAX),
                (true, false) => choose(&segments, 1, ENDED_RATIO),
                (false, _) => choose(&segments, MIN_OTHERS, 1),
            };
            let Some(inputs) = chosen else { continue };
            let mut outputs = Outputs::new(self);
            let masks = outputs.masks.clone();
            match period {
                Some(_) => copy(self, inputs, &masks, |kind, row, attrs| outputs.push(kind, row, attrs))?,
                None => copy(self, inputs, &masks, |kind, row, attrs| outputs.gather(kind, row, attrs))?,
            }
            self.swap_segments(inputs, outputs.finish()?, |_| ())?;
            return Ok(true);
        }
        Ok(false)
    }
}
