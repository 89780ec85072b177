//! The values of the state row and the journal rows, as Protobuf. A tag is never reused.

use std::ops::RangeInclusive;

use hexwake_model::{Event, Layout, object_hash, wire};
use xxhash_rust::xxh3::xxh3_128;

use super::keys::PERIOD_PREFIX_BYTES;

/// Written with every seal and every step of a sweep, in the same batch as their rows.
#[derive(Clone, PartialEq, prost::Message)]
pub struct State {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(message, optional, tag = "2")]
    pub layout: Option<Layout>,
    /// The number of the newest seal; 0 before the first.
    #[prost(uint32, tag = "3")]
    pub seal: u32,
    #[prost(message, repeated, tag = "4")]
    pub offsets: Vec<wire::Offset>,
    /// The periods that have rows, in order.
    #[prost(message, repeated, tag = "5")]
    pub periods: Vec<Period>,
    #[prost(uint64, tag = "6")]
    pub repeats: u64,
    #[prost(uint64, tag = "7")]
    pub rejected: u64,
    /// A kind's number is its place in this list.
    #[prost(string, repeated, tag = "8")]
    pub kinds: Vec<String>,
    /// No event is before this time, or after the next.
    #[prost(sint64, optional, tag = "10")]
    pub first_ms: Option<i64>,
    #[prost(sint64, optional, tag = "11")]
    pub last_ms: Option<i64>,
    /// The offsets include all that the log held at this time.
    #[prost(sint64, optional, tag = "12")]
    pub complete_at_ms: Option<i64>,
    /// The longest span of any block, and of any directory page: how far before a time a scan must start.
    #[prost(int64, tag = "13")]
    pub block_reach_ms: i64,
    #[prost(int64, tag = "14")]
    pub page_reach_ms: i64,
    /// Where a sweep has removed events that RocksDB's files may still hold. One for each tag and period.
    #[prost(message, repeated, tag = "15")]
    pub unpurged: Vec<KeyRange>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Period {
    #[prost(sint32, tag = "1")]
    pub number: i32,
    #[prost(uint64, tag = "2")]
    pub events: u64,
    /// How many it had when its files were last merged.
    #[prost(uint64, tag = "3")]
    pub merged_events: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct KeyRange {
    #[prost(bytes, tag = "1")]
    pub first: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub last: Vec<u8>,
}

impl State {
    pub fn events(&self) -> u64 {
        self.periods.iter().map(|period| period.events).sum()
    }

    pub fn span(&self) -> Option<RangeInclusive<i64>> {
        Some(self.first_ms?..=self.last_ms?)
    }

    pub fn add_events(&mut self, number: i32, events: u64) {
        match self.periods.binary_search_by_key(&number, |period| period.number) {
            Ok(index) => self.periods[index].events += events,
            Err(index) => self.periods.insert(index, Period { number, events, merged_events: 0 }),
        }
    }

    /// Returns how many went, which is at most all of the period's.
    pub fn remove_events(&mut self, number: i32, events: u64) -> u64 {
        let Some(period) = self.periods.iter_mut().find(|period| period.number == number) else { return 0 };
        let removed = events.min(period.events);
        period.events -= removed;
        self.periods.retain(|period| period.events > 0);
        removed
    }

    /// `None` if no event is left.
    pub fn note_first(&mut self, first_ms: Option<i64>) {
        (self.first_ms, self.last_ms) = (first_ms, first_ms.and(self.last_ms));
    }

    pub fn note_unpurged(&mut self, first: &[u8], last: &[u8]) {
        match self.unpurged.iter_mut().find(|known| known.first.starts_with(&first[..PERIOD_PREFIX_BYTES])) {
            Some(known) => {
                *known = KeyRange { first: first.min(&known.first).into(), last: last.max(&known.last).into() }
            }
            None => self.unpurged.push(KeyRange { first: first.into(), last: last.into() }),
        }
    }
}

/// Input that is not sealed yet and that no log would bring back.
#[derive(Clone, PartialEq, prost::Message)]
pub struct JournalEntry {
    #[prost(message, repeated, tag = "1")]
    pub events: Vec<Event>,
    #[prost(uint64, tag = "2")]
    pub rejected: u64,
    /// It came after the events.
    #[prost(message, optional, tag = "3")]
    pub erasure: Option<Erasure>,
}

/// An object's events before some offsets are erased. It names the object only by hashes, since it is kept.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Erasure {
    #[prost(fixed64, tag = "1")]
    pub object_hash: u64,
    /// XXH3-128 of the kind, a zero byte and the id.
    #[prost(bytes, tag = "2")]
    pub fingerprint: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub offsets: Vec<wire::Offset>,
}

fn fingerprint(kind: &str, id: &str) -> [u8; 16] {
    xxh3_128([kind, id].join("\0").as_bytes()).to_be_bytes()
}

impl Erasure {
    /// It gets its offsets when a tablet applies it.
    pub fn new(kind: &str, id: &str) -> Self {
        Self { object_hash: object_hash(kind, id), fingerprint: fingerprint(kind, id).into(), offsets: Vec::new() }
    }

    pub(crate) fn is_of(&self, kind: &str, id: &str) -> bool {
        self.fingerprint == fingerprint(kind, id)
    }
}
