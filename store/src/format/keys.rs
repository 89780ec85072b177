//! Row keys. Numbers are big-endian, so that keys sort as their fields do. A tag is never reused.
//!
//! The rows of events have a column family of their own. Their keys start with the seal, so RocksDB's files of them never
//! overlap and need no compaction, and old seals are deleted as one range.
//!
//! ```text
//! area       shard:2 | seal:4 | 'A' | kind:2 | first cell:8   | number:4
//! track      shard:2 | seal:4 | 'T' | kind:2 | first object:8 | number:4
//! ```
//!
//! All else is in the default family.
//!
//! ```text
//! last edit  shard:2 | 'c' | 0:8
//! delivered  shard:2 | 'd' | 0:8
//! fence      shard:2 | 'f' | id:8
//! directory  shard:2 | 'h' | seal:4 | group:4
//! latest     shard:2 | 'i' | page:8
//! journal    shard:2 | 'j' | number:8
//! segment    shard:2 | 'm' | number:8
//! names      shard:2 | 'n' | page:8
//! outbox     shard:2 | 'o' | number:8
//! visits     shard:2 | 'p' | object hash:8
//! mask       shard:2 | 'q' | seal:8
//! erasure    shard:2 | 'r' | identity:8
//! state      shard:2 | 's' | 0:8
//! ```
//!
//! Formats 1 and 2 had the tags `A`, `D`, `T`, `k` and `l` there too: see `migrate`.

use std::ops::Range;

use super::directory::Entry;

pub const EVENTS_FAMILY: &str = "events";

/// Each event is in one row of each sort.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Sort {
    Area = b'A',
    Track = b'T',
}

/// The rows of the default family.
#[derive(Debug, Clone, Copy)]
#[repr(u8)]
pub enum Meta {
    /// The last change of fences.
    LastEdit = b'c',
    Delivered = b'd',
    /// Of an erasure that has yet to come.
    Preparation = b'e',
    Fence = b'f',
    Directory = b'h',
    Latest = b'i',
    Journal = b'j',
    Segment = b'm',
    Names = b'n',
    Outbox = b'o',
    Visits = b'p',
    Mask = b'q',
    Erasure = b'r',
    State = b's',
}

/// Encodes the keys of one tablet.
#[derive(Debug, Clone, Copy)]
pub struct Keys {
    pub shard: u16,
    pub period_ms: i64,
}

impl Keys {
    pub fn period_of(self, ts_ms: i64) -> i32 {
        ts_ms.div_euclid(self.period_ms) as i32
    }

    pub fn times_of(self, period: i32) -> Range<i64> {
        i64::from(period) * self.period_ms..(i64::from(period) + 1) * self.period_ms
    }

    pub fn meta(self, meta: Meta, number: u64) -> Vec<u8> {
        [&self.shard.to_be_bytes()[..], &[meta as u8], &number.to_be_bytes()].concat()
    }

    /// The rows that may hold the names or places of objects' events.
    pub fn all_meta(self) -> Range<Vec<u8>> {
        self.meta(Meta::Directory, 0)..self.meta(Meta::State, 1)
    }

    pub fn parse_meta(self, meta: Meta, key: &[u8]) -> Option<u64> {
        let number = key.strip_prefix(&self.shard.to_be_bytes())?.strip_prefix(&[meta as u8])?;
        Some(u64::from_be_bytes(number.try_into().ok()?))
    }

    /// It comes before the seal's rows, and after those of all earlier seals.
    pub fn seal(self, seal: u32) -> Vec<u8> {
        [&self.shard.to_be_bytes()[..], &seal.to_be_bytes()].concat()
    }

    /// What the keys of a seal's rows of one sort start with.
    pub fn rows(self, seal: u32, sort: Sort) -> Vec<u8> {
        [&self.seal(seal)[..], &[sort as u8]].concat()
    }

    pub fn row(self, seal: u32, sort: Sort, entry: &Entry) -> Vec<u8> {
        let Entry { kind, first, number, .. } = entry;
        [&self.rows(seal, sort)[..], &kind.to_be_bytes(), &first.to_be_bytes(), &number.to_be_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use hexwake_geo::Rect;

    use super::*;

    #[test]
    fn the_bytes_are_pinned() {
        let keys = Keys { shard: 3, period_ms: 86_400_000 };
        let hex = |key: Vec<u8>| key.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let (first, bounds) = (0x0872_f5a3_2dff_ffff, Rect::WORLD);
        let entry = Entry { number: 1, events: 5, kind: 2, first, last: first, first_ms: 0, last_ms: 0, bounds };
        assert_eq!(
            hex(keys.row(9, Sort::Area, &entry)),
            "0003 00000009 41 0002 0872f5a32dffffff 00000001".replace(' ', "")
        );
        assert_eq!(hex(keys.rows(9, Sort::Track)), "0003 00000009 54".replace(' ', ""));
        assert_eq!(hex(keys.meta(Meta::Names, 5)), "0003 6e 0000000000000005".replace(' ', ""));
    }
}
