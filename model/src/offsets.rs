//! How far a reader has come in a log.

use std::collections::BTreeMap;

use crate::{LastRecord, stored};

/// One partition of one life of a topic. A topic that is made again is another `log`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub log: u64,
    pub index: i32,
}

/// How far one partition has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub next: i64,
    /// A record before `next`. Reading it again shows whether the log is still the one that was read.
    pub last: Option<LastRecord>,
}

impl From<i64> for Position {
    fn from(next: i64) -> Self {
        Self { next, last: None }
    }
}

/// The position in each partition. Positions only ever move forward.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Offsets(BTreeMap<Partition, Position>);

impl Offsets {
    /// The next offset.
    pub fn get(&self, partition: Partition) -> Option<i64> {
        self.position(partition).map(|position| position.next)
    }

    pub fn position(&self, partition: Partition) -> Option<Position> {
        self.0.get(&partition).copied()
    }

    pub fn advance(&mut self, partition: Partition, to: impl Into<Position>) {
        let to = to.into();
        let known = self.0.entry(partition).or_insert(to);
        if to.next > known.next {
            *known = Position { next: to.next, last: to.last.or(known.last) };
        }
    }

    /// Whether every record before `goal` is before these offsets too.
    pub fn reach(&self, goal: &Self) -> bool {
        goal.iter().all(|(partition, next)| self.get(partition).unwrap_or(0) >= next)
    }

    /// These positions, each moved back to its limit if it is past it.
    pub fn held_back_by(&self, limits: &Self) -> Self {
        let held_back = |(partition, position): (Partition, Position)| {
            (partition, limits.position(partition).filter(|limit| limit.next < position.next).unwrap_or(position))
        };
        self.positions().map(held_back).collect()
    }

    pub fn has_log(&self, log: u64) -> bool {
        self.0.keys().any(|partition| partition.log == log)
    }

    /// Each partition with its next offset.
    pub fn iter(&self) -> impl Iterator<Item = (Partition, i64)> {
        self.positions().map(|(partition, position)| (partition, position.next))
    }

    pub fn positions(&self) -> impl Iterator<Item = (Partition, Position)> {
        self.0.iter().map(|(partition, position)| (*partition, *position))
    }

    pub fn to_stored(&self) -> Vec<stored::Offset> {
        let store =
            |(Partition { log, index }, Position { next, last })| stored::Offset { log, partition: index, next, last };
        self.positions().map(store).collect()
    }

    pub fn from_stored(offsets: &[stored::Offset]) -> Self {
        let load = |at: &stored::Offset| {
            (Partition { log: at.log, index: at.partition }, Position { next: at.next, last: at.last })
        };
        offsets.iter().map(load).collect()
    }
}

impl<P: Into<Position>> Extend<(Partition, P)> for Offsets {
    fn extend<I: IntoIterator<Item = (Partition, P)>>(&mut self, offsets: I) {
        offsets.into_iter().for_each(|(partition, to)| self.advance(partition, to));
    }
}

impl<P: Into<Position>> FromIterator<(Partition, P)> for Offsets {
    fn from_iter<I: IntoIterator<Item = (Partition, P)>>(offsets: I) -> Self {
        let mut all = Self::default();
        all.extend(offsets);
        all
    }
}
