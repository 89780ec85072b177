use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::xxh3_64;

/// One life of one topic in one cluster: offsets mean something only within it.
///
/// It is stored with the offsets. From the top: 24 bits of the XXH3 of the topic's name, 16 of the
/// cluster's id and 24 of the topic's id, so that two ids also show in what they differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogId(pub u64);

impl LogId {
    /// `topic_id` is zero from a broker that has no topic ids.
    pub fn new(name: &str, cluster: &str, topic_id: u128) -> Self {
        let top = |bytes: &[u8], bits: u32| xxh3_64(bytes) >> (64 - bits);
        Self(top(name.as_bytes(), 24) << 40 | top(cluster.as_bytes(), 16) << 24 | top(&topic_id.to_be_bytes(), 24))
    }

    /// For a log that starts afresh with each process.
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(()))
    }

    /// The log of another topic on the same short-lived broker.
    pub fn sibling(self, name: &str) -> Self {
        Self(self.0 ^ xxh3_64(name.as_bytes()))
    }

    pub fn is_named(self, name: &str) -> bool {
        self.same_name(Self::new(name, "", 0))
    }

    /// False if the broker gave the topic no id, as those before Kafka 2.8 do.
    pub fn has_topic_id(self) -> bool {
        self.0 << 40 != Self::new("", "", 0).0 << 40
    }

    pub fn same_name(self, other: Self) -> bool {
        self.0 >> 40 == other.0 >> 40
    }

    pub fn same_name_and_cluster(self, other: Self) -> bool {
        self.0 >> 24 == other.0 >> 24
    }
}
