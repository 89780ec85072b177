//! What every part of Hexwake agrees on: events, points, time, conditions, and the messages that are stored or sent. No I/O.

pub mod attrs;
pub mod calendar;
pub mod columns;
pub mod condition;
mod erasure;
mod event;
mod filter;
mod invalid;
mod keyed;
mod messages;
mod offsets;
mod owned;
pub mod point;
mod rect;
pub mod render;
pub mod time;
pub mod wire;

pub use erasure::{fingerprint, id_hash};
pub use event::{EventRef, MAX_KINDS, SortKey, admit_kind, attrs_hash, check_id, check_kind, group_of, object_hash};
pub use filter::EventFilter;
pub use invalid::{Cause, Invalid, printable, quoted};
pub use keyed::{ATOMIC_HEADER, KeyedRecord, KeyedRecords, MAX_ATOMIC_BYTES};
pub use offsets::{Offsets, Partition, Position};
pub use owned::Event;
pub use point::Point;
pub use stored::{Erasure, LastRecord, Layout};

/// The messages of `proto/stored.proto`, whose bytes every later version must read.
pub mod stored {
    include!(concat!(env!("OUT_DIR"), "/hexwake.stored.rs"));
}

/// For ids that must not collide. It is not fit for secrets.
pub fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

impl Layout {
    /// The tablet that holds all rows of an object.
    pub fn shard_of(&self, kind: &str, id: &str) -> u32 {
        self.shard_with_hash(object_hash(kind, id), id)
    }

    /// The same, for a caller that has the [`object_hash`] already.
    #[inline]
    pub fn shard_with_hash(&self, object_hash: u64, id: &str) -> u32 {
        let hash = if self.by_group { xxhash_rust::xxh3::xxh3_64(group_of(id).as_bytes()) } else { object_hash };
        (hash % u64::from(self.shards)) as u32
    }

    /// In order, the tablets that may hold objects with these names. An empty list stands for all names.
    pub fn shards_for(&self, kinds: &[String], ids: &[String], id_prefix: &str) -> Vec<u32> {
        let mut shards: Vec<u32> = if self.by_group && id_prefix.contains('/') {
            vec![self.shard_of("", id_prefix)]
        } else if self.by_group && !ids.is_empty() {
            ids.iter().map(|id| self.shard_of("", id)).collect()
        } else if (1..=1024).contains(&(kinds.len() * ids.len())) {
            kinds.iter().flat_map(|kind| ids.iter().map(|id| self.shard_of(kind, id))).collect()
        } else {
            (0..self.shards).collect()
        };
        shards.sort_unstable();
        shards.dedup();
        shards
    }

    /// The H3 resolution of the area rows.
    pub fn cell_resolution(&self) -> h3o::Resolution {
        h3o::Resolution::try_from(self.resolution.min(15) as u8).expect("at most 15")
    }
}
