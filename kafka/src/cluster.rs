//! The names of a cluster's topics and groups, and where its tablets belong.

use std::fmt;
use std::str::FromStr;

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, Clone)]
pub struct ClusterName(String);

impl FromStr for ClusterName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let legal =
            (1..=100).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        legal.then(|| Self(name.into())).ok_or("use 1 to 100 of a-z, A-Z, 0-9, `-` and `_`")
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl ClusterName {
    /// The topic of parcels, with a partition for each tablet.
    pub fn feed_topic(&self) -> String {
        format!("hexwake.{self}.tablets")
    }

    /// The compacted topic of the cluster's settings, and of what each node holds.
    pub fn control_topic(&self) -> String {
        format!("hexwake.{self}.control")
    }

    /// The group that shares out the input partitions. Its commits say what a feed has, so each feed has its own.
    pub fn forwarders_group(&self, feed: crate::LogId) -> String {
        format!("hexwake.{self}.routers.{:010x}", feed.0 << 24 >> 24)
    }

    /// The group whose members hold the tablets. Each has its address as its client id.
    pub fn nodes_group(&self) -> String {
        format!("hexwake.{self}.nodes")
    }
}

/// A tablet belongs to the nodes of the lowest ranks. This is rendezvous hashing: a node that joins or leaves
/// changes only its own tablets, and one that comes back gets the same ones again.
pub fn rank(address: &str, shard: u32) -> u64 {
    xxh3_64_with_seed(address.as_bytes(), shard.into())
}

/// The first of them takes the tablet's checkpoints.
pub fn holders(members: &[String], shard: u32, replicas: usize) -> Vec<&str> {
    let mut members: Vec<_> = members.iter().map(String::as_str).collect();
    members.sort_by_key(|address| rank(address, shard));
    members.truncate(replicas);
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_node_takes_its_share_and_nothing_else_moves() {
        let members: Vec<_> = (0..5).map(|node| format!("ingest-{node}:7701")).collect();
        let mut taken = 0;
        for shard in 0..256 {
            let (before, after) = (holders(&members[..4], shard, 2), holders(&members, shard, 2));
            assert!(after.len() == 2 && after.iter().all(|node| before.contains(node) || *node == members[4]));
            taken += usize::from(after.contains(&members[4].as_str()));
        }
        assert!((80..125).contains(&taken), "{taken} of 512");
    }
}
