//! What every part of Hexwake agrees on: events, time, shapes and their H3 covers, the spellings of
//! an event, and the messages between processes. No I/O.

pub mod attrs;
pub mod calendar;
pub mod columns;
pub mod condition;
pub mod decode;
mod erasure;
mod event;
pub mod fence;
pub mod geo;
mod invalid;
mod keyed;
pub mod movement;
mod offsets;
mod owned;
pub mod render;
pub mod selector;
pub mod time;

pub use erasure::{Choice, id_hash};
pub use event::{EventRef, Found, SortKey, admit_kind, attrs_hash, check_id, check_kind, group_of, object_hash};
pub use geo::Point;
pub use invalid::{Cause, Invalid, printable, quoted};
pub use keyed::{ATOMIC_HEADER, KeyedRecord, KeyedRecords, MAX_ATOMIC_BYTES};
pub use offsets::{Offsets, Partition, Position};
pub use owned::Event;
pub use stored::{Erasure, LastRecord, Layout};

/// The messages of `proto/stored.proto`, whose bytes every later version must read.
pub mod stored {
    tonic::include_proto!("hexwake.stored");
}

/// The messages and the service of `proto/tablets.proto`.
pub mod wire {
    tonic::include_proto!("hexwake.tablets");

    pub use crate::stored::{Circle, Rect, Ring, Rings};

    impl Names {
        pub fn as_strs(&self) -> Vec<&str> {
            self.names.iter().map(String::as_str).collect()
        }
    }

    /// The metadata key of the secret that the processes share.
    pub const SECRET_KEY: &str = "hexwake-secret";

    /// Of all that processes say to each other. It rises with each release that adds to that.
    pub const PROTOCOL: u32 = 2;
    /// The metadata key by which a query process states its own.
    pub const PROTOCOL_KEY: &str = "hexwake-protocol";

    /// Neighbouring protocols work together, and no others. The first release states none.
    pub fn check_protocol(peer: &str, theirs: Option<u32>) -> Result<u32, String> {
        match theirs.unwrap_or(1) {
            theirs if theirs.abs_diff(PROTOCOL) <= 1 => Ok(theirs),
            theirs => Err(format!(
                "{peer} has protocol {theirs}, which does not work with {PROTOCOL}: upgrade through the releases between them"
            )),
        }
    }

    /// The load on the row keys is kept in this many steps of this length.
    pub const HEAT_STEPS: i64 = 60;
    pub const HEAT_STEP_MS: i64 = 10_000;
    /// What is hottest is judged by this many of the last steps.
    pub const RECENT_HEAT_STEPS: i64 = 6;

    /// Rises when a read can ask for something new, which an older node would ignore.
    pub const READ_VERSION: u32 = 1;

    /// The bound on a gRPC message in either direction.
    pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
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
