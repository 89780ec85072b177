//! The order to erase an object.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::{Erasure, object_hash, random_id};

fn fingerprint(kind: &str, id: &str) -> [u8; 16] {
    xxh3_128([kind, id].join("\0").as_bytes()).to_be_bytes()
}

impl Erasure {
    /// It gets its offsets when a tablet applies it.
    pub fn new(kind: &str, id: &str, at_ms: i64) -> Self {
        Self {
            object_hash: object_hash(kind, id),
            fingerprint: fingerprint(kind, id).into(),
            offsets: Vec::new(),
            at_ms: Some(at_ms),
            id: Some(random_id()),
        }
    }

    pub fn is_of(&self, kind: &str, id: &str) -> bool {
        self.fingerprint == fingerprint(kind, id)
    }

    /// The same for all copies of one erasure. One that has no id is known by its object and its offsets.
    pub fn identity(&self) -> u64 {
        self.id.unwrap_or_else(|| {
            let mut hasher = Xxh3Default::new();
            hasher.update(&self.fingerprint);
            for offset in &self.offsets {
                for number in [offset.log, offset.partition as u64, offset.next as u64] {
                    hasher.update(&number.to_be_bytes());
                }
            }
            hasher.digest()
        })
    }
}
