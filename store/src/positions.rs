//! Where a tablet stands in the logs that feed it.

use hexwake_model::stored::State;
use hexwake_model::{Offsets, Partition};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Positions {
    /// The tablet has its share of all records before these.
    pub applied: Offsets,
    /// Where the store began to read each partition.
    pub begin: Offsets,
    /// In each partition, the first invalid record whose dead letter may not have been delivered.
    pub unreported: Offsets,
    /// When `applied` last moved, by the clock. `None` if an earlier version moved it.
    pub moved_at_ms: Option<i64>,
}

impl Positions {
    pub(crate) fn of(state: &State) -> Self {
        Self {
            applied: Offsets::from_stored(&state.offsets),
            begin: Offsets::from_stored(&state.begin),
            unreported: Offsets::from_stored(&state.unreported),
            moved_at_ms: state.moved_at_ms,
        }
    }

    pub(crate) fn store_in(&self, state: &mut State) {
        state.offsets = self.applied.to_stored();
        state.begin = self.begin.to_stored();
        state.unreported = self.unreported.to_stored();
        state.moved_at_ms = self.moved_at_ms;
    }

    /// Takes in those of a batch.
    pub fn advance(&mut self, batch: &Self) {
        for (partition, begin) in batch.begin.iter() {
            if self.applied.get(partition).is_none() {
                self.begin.advance(partition, begin);
            }
        }
        if !self.applied.reach(&batch.applied) {
            self.moved_at_ms = batch.moved_at_ms;
        }
        self.applied.extend(batch.applied.positions());
        self.unreported.clone_from(&batch.unreported);
    }

    /// Where a whole store stands: reading on from here, none of its tablets misses a record.
    ///
    /// A tablet that crashed before its first seal of a partition stands where the others began.
    pub fn slowest(tablets: &[Self]) -> Self {
        let begin: Offsets = tablets.iter().flat_map(|tablet| tablet.begin.iter()).collect();
        let slowest = |(partition, _): (Partition, i64)| {
            let positions =
                tablets.iter().map(|tablet| tablet.applied.position(partition).or(begin.position(partition)));
            Some((partition, positions.min_by_key(|position| position.map(|position| position.next))??))
        };
        let applied = tablets.iter().flat_map(|tablet| tablet.applied.iter()).filter_map(slowest).collect();
        let unreported = tablets.iter().flat_map(|tablet| tablet.unreported.iter()).collect();
        let moved_at_ms = tablets.iter().try_fold(i64::MIN, |last_ms, tablet| Some(last_ms.max(tablet.moved_at_ms?)));
        Self { applied, begin, unreported, moved_at_ms }
    }
}
