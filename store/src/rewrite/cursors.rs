//! Reads all events of some groups of rows, or of some segments, in the order of kind, object and time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use hexwake_batch::{AttrsRef, Block, Row};
use hexwake_model::stored::SegmentInfo;

use crate::format::segment::RunInfo;
use crate::masks::{Hiding, Masks};
use crate::rows::{RowGroup, TrackReader};
use crate::segment::{Index, RunReader, Segment};
use crate::{Result, Tablet};

pub trait Cursor {
    /// Replaces the content of `block` with the next events, if any are not hidden, and returns their kind. `None` is the end.
    fn next(&mut self, block: &mut Block) -> Result<Option<u16>>;
}

pub struct RowCursor<'a> {
    rows: TrackReader<'a>,
    masks: Hiding<'a>,
}

impl<'a> RowCursor<'a> {
    pub fn new(tablet: &'a Tablet, group: &'a RowGroup, masks: &'a Masks) -> Self {
        Self { rows: TrackReader::new(tablet, group), masks: masks.of_seal(group.seal) }
    }
}

impl Cursor for RowCursor<'_> {
    fn next(&mut self, block: &mut Block) -> Result<Option<u16>> {
        self.rows.next(true, block).inspect(|_| self.masks.apply(block))
    }
}

pub struct SegmentCursor<'a> {
    segment: &'a Segment,
    /// Those that have yet to be opened.
    parts: &'a [SegmentInfo],
    index: Option<Index<'a>>,
    runs: std::vec::IntoIter<RunInfo>,
    reader: RunReader,
    masks: Hiding<'a>,
}

impl<'a> SegmentCursor<'a> {
    pub fn new(segment: &'a Segment, masks: &'a Masks) -> Self {
        let (parts, masks) = (segment.parts(), masks.of_segment(&segment.info));
        Self { segment, parts, index: None, runs: Vec::new().into_iter(), reader: RunReader::default(), masks }
    }

    fn read(&mut self, block: &mut Block) -> Result<Option<u16>> {
        if self.runs.len() == 0 {
            let Some(part) = self.parts.split_off_first() else { return Ok(None) };
            self.runs = self.index.insert(Index::new(self.segment, part)).runs()?.by_object().into_iter();
            self.reader.forget_file();
        }
        let index = self.index.as_ref().expect("a part is open");
        self.reader.read_shown(index, self.runs.as_slice(), self.masks, block)?;
        Ok(self.runs.next().map(|run| run.kind))
    }
}

impl Cursor for SegmentCursor<'_> {
    fn next(&mut self, block: &mut Block) -> Result<Option<u16>> {
        self.read(block).map_err(|error| self.segment.blame(error))
    }
}

struct Input<C> {
    cursor: C,
    block: Block,
    kind: u16,
    /// Of its next event in the block.
    place: usize,
}

impl<C: Cursor> Input<C> {
    /// Of its next event. As one number, with room for the input's own in the low bits, it compares quickly.
    #[inline]
    fn key(&mut self, tablet: &Tablet) -> Result<Option<u128>> {
        while self.place == self.block.rows.len() {
            tablet.closing.check()?;
            let Some(kind) = self.cursor.next(&mut self.block)? else { return Ok(None) };
            (self.kind, self.place) = (kind, 0);
        }
        let Row { object, ts_ms, .. } = self.block.rows[self.place];
        // Times take 50 bits at most.
        let time = ((ts_ms << 8) ^ i64::MIN).cast_unsigned() >> 8;
        Ok(Some((u128::from(self.kind) << 32 | u128::from(object)) << 80 | u128::from(time) << INPUT_BITS))
    }
}

const INPUT_BITS: u32 = 24;

/// Shows `take` the events of all cursors, each with its kind.
pub fn merge(
    tablet: &Tablet,
    cursors: impl Iterator<Item = impl Cursor>,
    mut take: impl FnMut(u16, Row, AttrsRef<'_>) -> Result<()>,
) -> Result<()> {
    let mut inputs = Vec::from_iter(cursors.map(|cursor| Input { cursor, block: Block::default(), kind: 0, place: 0 }));
    let mut queue = BinaryHeap::new();
    for (number, input) in (0..).zip(&mut inputs) {
        queue.extend(input.key(tablet)?.map(|key| Reverse(key | number)));
    }
    while let Some(mut first) = queue.peek_mut() {
        let number = first.0 % (1 << INPUT_BITS);
        let input = &mut inputs[number as usize];
        let row = input.block.rows[input.place];
        take(input.kind, row, input.block.attrs.get(row.attrs))?;
        input.place += 1;
        match input.key(tablet)? {
            Some(key) => first.0 = key | number,
            None => drop(std::collections::binary_heap::PeekMut::pop(first)),
        }
    }
    Ok(())
}

/// The same for the events of segments that the masks do not hide.
pub fn copy(
    tablet: &Tablet,
    segments: &[Arc<Segment>],
    masks: &Masks,
    take: impl FnMut(u16, Row, AttrsRef<'_>) -> Result<()>,
) -> Result<()> {
    merge(tablet, segments.iter().map(|segment| SegmentCursor::new(segment, masks)), take)
}
