//! How far a reader has come in a log.

use std::collections::BTreeMap;

use crate::wire;

/// One partition of one life of a topic. A topic that is made again is another `log`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub log: u64,
    pub index: i32,
}

/// The next offset of each partition. Offsets only ever move forward.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Offsets(BTreeMap<Partition, i64>);

impl Offsets {
    pub fn get(&self, partition: Partition) -> Option<i64> {
        self.0.get(&partition).copied()
    }

    pub fn advance(&mut self, partition: Partition, next: i64) {
        let known = self.0.entry(partition).or_insert(next);
        *known = next.max(*known);
    }

    /// Whether every record before `goal` is before these offsets too.
    pub fn reach(&self, goal: &Self) -> bool {
        goal.iter().all(|(partition, next)| self.get(partition).unwrap_or(0) >= next)
    }

    /// How far all of them have come.
    pub fn slowest<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let partitions = all.clone().take(1).flat_map(Self::iter).map(|(partition, _)| partition);
        partitions
            .filter_map(|partition| Some((partition, all.clone().map(|one| one.get(partition)).min()??)))
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Partition, i64)> {
        self.0.iter().map(|(partition, next)| (*partition, *next))
    }

    pub fn to_wire(&self) -> Vec<wire::Offset> {
        self.iter().map(|(Partition { log, index }, next)| wire::Offset { log, partition: index, next }).collect()
    }

    pub fn from_wire(offsets: &[wire::Offset]) -> Self {
        offsets.iter().map(|at| (Partition { log: at.log, index: at.partition }, at.next)).collect()
    }
}

impl Extend<(Partition, i64)> for Offsets {
    fn extend<I: IntoIterator<Item = (Partition, i64)>>(&mut self, offsets: I) {
        offsets.into_iter().for_each(|(partition, next)| self.advance(partition, next));
    }
}

impl FromIterator<(Partition, i64)> for Offsets {
    fn from_iter<I: IntoIterator<Item = (Partition, i64)>>(offsets: I) -> Self {
        let mut all = Self::default();
        all.extend(offsets);
        all
    }
}
