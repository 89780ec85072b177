//! The directory lists a seal's area rows by time, so that a wide read need not visit every cell.
//!
//! ```text
//! span_ms | entries                                                      varints
//! time - start | span_ms | kind | cell >> 24 | its low 24 bits | part   a column each
//! ```

use std::ops::RangeInclusive;

use super::column::{Reader, put_column, put_varint};
use super::keys::{RowKey, Series};
use crate::{Error, Result};

pub const MAX_ENTRIES: usize = 256;
pub const MISSING_ROW: Error = Error::corrupt("the directory lists a row that is missing");

/// One area row. Its seal number is that of the page.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub start_ms: i64,
    pub end_ms: i64,
    pub kind: u16,
    pub cell: u64,
    pub part: u16,
}

impl Entry {
    pub fn span(self) -> RangeInclusive<i64> {
        self.start_ms..=self.end_ms
    }

    pub fn key(self, seal: u32) -> RowKey {
        RowKey {
            series: Series::Area { kind: self.kind, cell: self.cell },
            start_ms: self.start_ms,
            seal,
            part: self.part,
        }
    }
}

/// `entries` are sorted, not empty, and not before `start_ms`. Returns the page's span.
pub fn encode(start_ms: i64, entries: &[Entry], out: &mut Vec<u8>) -> i64 {
    let span_ms = entries.iter().map(|entry| entry.end_ms - start_ms).max().unwrap_or(0);
    put_varint(out, span_ms as u64);
    put_varint(out, entries.len() as u64);
    put_column(out, entries.iter().map(|entry| entry.start_ms - start_ms));
    put_column(out, entries.iter().map(|entry| entry.end_ms - entry.start_ms));
    put_column(out, entries.iter().map(|entry| entry.kind.into()));
    put_column(out, entries.iter().map(|entry| (entry.cell >> 24) as i64));
    put_column(out, entries.iter().map(|entry| (entry.cell & 0xff_ffff) as i64));
    put_column(out, entries.iter().map(|entry| entry.part.into()));
    span_ms
}

pub fn decode(start_ms: i64, value: &[u8]) -> Result<impl Iterator<Item = Entry>> {
    let mut reader = Reader(value);
    reader.varint()?;
    let count = reader.count(MAX_ENTRIES)?;
    let mut column = || reader.column(count);
    let (starts, spans, kinds, highs, lows, parts) = (column()?, column()?, column()?, column()?, column()?, column()?);
    Ok((0..count).map(move |index| Entry {
        start_ms: start_ms + starts[index],
        end_ms: start_ms + starts[index] + spans[index],
        kind: kinds[index] as u16,
        cell: (highs[index] as u64) << 24 | lows[index] as u64,
        part: parts[index] as u16,
    }))
}
