//! The messages of `proto/tablets.proto`.

#![expect(clippy::large_enum_variant, reason = "a request holds one question, for a moment")]

include!(concat!(env!("OUT_DIR"), "/hexwake.tablets.rs"));

pub use crate::stored::{Circle, Rect, Ring, Rings};

impl Names {
    pub fn as_strs(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }
}

/// The load on the row keys is kept in this many steps of this length.
pub const HEAT_STEPS: i64 = 60;
pub const HEAT_STEP_MS: i64 = 10_000;
/// What is hottest is judged by this many of the last steps.
pub const RECENT_HEAT_STEPS: i64 = 6;

/// How many of the last rejections a process keeps.
pub const REJECTIONS_KEPT: usize = 100;
/// How many of one record's invalid events are described. All are counted.
pub const REJECTIONS_PER_RECORD: usize = 10;

impl Rejection {
    pub fn excerpt_of(record: &[u8]) -> String {
        String::from_utf8_lossy(&record[..record.len().min(256)]).into_owned()
    }
}

impl Lane {
    pub const COUNT: usize = 3;
}

/// `proto/tablets.proto` with its imports, from which the gRPC service is generated.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
