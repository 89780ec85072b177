//! Decides which ranges of a command a tablet takes, so that it never passes over a record.
//!
//! After a rebalance, an old and a new forwarder of a partition may both be sending, and either may have lost a
//! parcel. A tablet drops the records that it has. It refuses a range that would leave a gap, since the forwarder
//! that lost the parcel goes back and sends both again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hexwake_kafka::LogId;
use hexwake_model::{Offsets, Partition};

use super::{OnMissing, Policy};
use crate::command::{OffsetRange, Records};
use crate::fault::{Cause, Fault};

/// A forwarder goes back within seconds of a failed send.
const MAX_GAP_TIME: Duration = Duration::from_secs(600);

pub struct Sequencer {
    policy: Policy,
    /// Where a cluster first read from.
    begin: Offsets,
    /// Since when each partition's ranges have been refused.
    refused: HashMap<Partition, Instant>,
}

#[derive(Debug, Default)]
pub struct Admitted {
    /// The tablet has been told where reading begins. A crash must not move that place, so it should seal now.
    pub begins: bool,
    /// How many records it goes on without.
    pub lost: u64,
}

impl Sequencer {
    pub fn new(policy: Policy, begin: Offsets) -> Self {
        Self { policy, begin, refused: HashMap::new() }
    }

    /// Leaves in the batch only what a tablet that has come to `applied` should take, and sets how far that reaches.
    pub fn admit(&mut self, records: &mut Records, applied: &Offsets, now: Instant) -> Result<Admitted, Fault> {
        let mut admitted = Admitted::default();
        for range in &records.ranges {
            let next = applied.get(range.partition);
            if range.first {
                admitted.lost += self.check_first(range, applied)?;
                admitted.begins |= next < Some(range.to.next);
                records.batch.positions.begin.advance(range.partition, range.from);
            } else if next < Some(range.from) {
                self.refuse(range, now)?;
                records.batch.discard(range.partition);
                continue;
            }
            self.refused.remove(&range.partition);
            records.batch.positions.applied.advance(range.partition, range.to);
        }
        Ok(admitted)
    }

    /// No forwarder goes back before a first range, so a gap before it is a loss. Returns the size of that gap.
    fn check_first(&self, range: &OffsetRange, applied: &Offsets) -> Result<u64, Fault> {
        let mut policy = self.policy.clone();
        if range.skips && policy.on_missing == OnMissing::Stop {
            policy.on_missing = OnMissing::Skip;
        }
        policy.check_log(applied, LogId(range.partition.log))?;
        let next = applied.get(range.partition).or(self.begin.get(range.partition));
        policy.skip_in_log(range.partition, next.unwrap_or(range.from)..range.from)
    }

    fn refuse(&mut self, range: &OffsetRange, now: Instant) -> Result<(), Fault> {
        if now - *self.refused.entry(range.partition).or_insert(now) <= MAX_GAP_TIME {
            return Ok(());
        }
        Err(Cause::Kafka.because(format!(
            "a tablet never got the records before offset {} of partition {}, so the offsets of the cluster's group \
             hexwake.NAME.routers.ID were moved: stop the nodes, and delete that group",
            range.from, range.partition.index
        )))
    }
}
