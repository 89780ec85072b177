//! The order to erase an object, or some events.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::condition::{Condition, Salt};
use crate::stored::{EventChoice, HashedText};
use crate::{Erasure, Layout, object_hash, random_id};

pub fn fingerprint(kind: &str, id: &str) -> [u8; 16] {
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
            events: None,
        }
    }

    /// No later erasure stands in for it, so its fingerprint, which is its key in Kafka, is its own.
    pub fn of_events(events: EventChoice, at_ms: i64) -> Self {
        let fingerprint = [random_id(), random_id()].map(u64::to_be_bytes).concat();
        let mut erasure =
            Self { fingerprint, at_ms: Some(at_ms), id: Some(random_id()), events: Some(events), ..Self::default() };
        erasure.conceal();
        erasure
    }

    /// Replaces its prefix and the values in its condition with hashes. Returns false if that leaves it as it is.
    pub fn conceal(&mut self) -> bool {
        let Some(events) = self.events.as_mut().filter(|events| !events.is_concealed) else { return false };
        let EventChoice { id_prefix, condition, is_concealed, .. } = events;
        // The fingerprint is random, and the same in every copy.
        let salt: &Salt = self.fingerprint.first_chunk().unwrap_or(&[0; _]);
        if !condition.is_empty() {
            let Ok(parsed) = Condition::parse(condition) else { return false };
            (*condition, *is_concealed) = (parsed.conceal(salt), true);
        }
        if !id_prefix.is_empty() {
            (*id_prefix, *is_concealed) = (HashedText::conceal(id_prefix, salt), true);
        }
        *is_concealed
    }

    /// False only if the tablet can hold none of its events.
    pub fn may_concern(&self, layout: Layout, shard: u32) -> bool {
        match &self.events {
            Some(events) => events.layout != Some(layout) || events.shard == shard,
            // Its hashes do not tell the object's group.
            None => layout.by_group || layout.shard_with_hash(self.object_hash, "") == shard,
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

pub fn id_hash(id: &str) -> [u8; 16] {
    xxh3_128(id.as_bytes()).to_be_bytes()
}
