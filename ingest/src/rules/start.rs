//! Where reading starts: on one machine by the tablets' positions, and in a cluster by the group's commits.

use std::ops::Range;

use hexwake_kafka::LogId;
use hexwake_model::{Offsets, Partition, Position};
use hexwake_store::Positions;

use super::{Cursor, OnMissing, Policy};
use crate::fault::{Cause, Fault};

/// Where to begin in a topic that the store has never read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
}

/// What Kafka says of a topic.
#[derive(Debug, Clone)]
pub struct TopicInfo {
    pub name: String,
    pub log: LogId,
    /// The offsets that each partition has.
    pub bounds: Vec<Range<i64>>,
}

impl TopicInfo {
    pub fn partition(&self, index: i32) -> Partition {
        Partition { log: self.log.0, index }
    }

    pub fn ends(&self) -> Offsets {
        (0..).zip(&self.bounds).map(|(index, bounds)| (self.partition(index), bounds.end)).collect()
    }
}

pub struct Resumed {
    pub cursor: Cursor,
    /// How many records were skipped because they had expired.
    pub lost: u64,
}

impl super::Truncated {
    pub fn in_input(self, topic: &str, partition: i32) -> Fault {
        self.fault(topic, partition, "Make the topic anew, then restart once with --skip-missing")
    }

    pub fn in_feed(self, topic: &str, partition: i32) -> Fault {
        self.fault(topic, partition, "Restore a backup under a new --cluster name")
    }

    fn fault(self, topic: &str, partition: i32, fix: &str) -> Fault {
        Cause::Truncated.because(format!(
            "partition {partition} of {topic:?} was cut back to before offset {}, where the store had come, so Kafka \
             has lost records. {fix}",
            self.0
        ))
    }
}

fn resume(
    policy: &Policy,
    topic: &TopicInfo,
    index: i32,
    from: Position,
    tablets: &[Offsets],
) -> Result<Resumed, Fault> {
    let partition = topic.partition(index);
    let others: Vec<_> = tablets.iter().filter_map(|applied| applied.position(partition)).collect();
    let resumed = Cursor::resume(partition, from, &others, topic.bounds[index as usize].clone());
    let (cursor, expired) = resumed.map_err(|truncated| truncated.in_input(&topic.name, index))?;
    Ok(Resumed { cursor, lost: policy.skip(&topic.name, partition, expired)? })
}

/// On one machine, where the `tablets` are as they were opened. `start` applies only to a topic that none has read.
pub fn resume_store(
    policy: &Policy,
    topic: &TopicInfo,
    index: i32,
    tablets: &[Positions],
    start: Start,
) -> Result<Resumed, Fault> {
    let (partition, bounds) = (topic.partition(index), &topic.bounds[index as usize]);
    let applied: Vec<_> = tablets.iter().map(|tablet| tablet.applied.clone()).collect();
    let has_read = policy.check_log(&applied.iter().flat_map(Offsets::iter).collect(), topic.log)?;
    let store = Positions::slowest(tablets);
    let begin = if start == Start::Latest && !has_read { bounds.end } else { bounds.start };
    let mut from = store.applied.position(partition).unwrap_or(begin.into());
    if let Some(unreported) = store.unreported.get(partition) {
        if unreported < bounds.start {
            tracing::error!("invalid records have left {:?} before their dead letters were delivered", topic.name);
        }
        // The tablets drop what they get twice, so going back only sends the dead letters.
        if unreported.max(bounds.start) < from.next {
            from = unreported.max(bounds.start).into();
        }
    }
    let mut resumed = resume(policy, topic, index, from, &applied)?;
    resumed.cursor.begin(policy.on_missing != OnMissing::Stop);
    Ok(resumed)
}

/// In a cluster. `begin` is where the cluster first read from, and `tablets` are those on this node.
pub fn resume_forwarding(
    policy: &Policy,
    topic: &TopicInfo,
    index: i32,
    committed: Option<Position>,
    begin: &Offsets,
    tablets: &[Offsets],
) -> Result<Resumed, Fault> {
    let start = topic.bounds[index as usize].start;
    if let Some(committed) = committed.filter(|committed| committed.next >= start) {
        return resume(policy, topic, index, committed, tablets);
    }
    // The partition is new, or its commit has been dropped by Kafka or has expired. A commit can trail the tablets,
    // so only they know whether they have the records that are gone.
    let from = begin.position(topic.partition(index)).filter(|begin| begin.next >= start).unwrap_or(start.into());
    let mut resumed = resume(policy, topic, index, from, tablets)?;
    resumed.cursor.begin(policy.on_missing != OnMissing::Stop);
    Ok(resumed)
}
