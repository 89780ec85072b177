//! Reads this node's share of the input, and sends each tablet its part through the feed.
//!
//! It commits only what the feed has acknowledged for every tablet. After a rebalance or a failed send it starts
//! again from the group's commits, and the tablets drop what they get twice.

use std::time::{Duration, Instant};

use futures_executor::block_on;
use futures_util::FutureExt;
use futures_util::future::{TryJoinAll, try_join_all};
use hexwake_kafka::{Commit, Delivery, MAX_FEED_RECORD_BYTES, Membership, SendError, Share};
use hexwake_model::{LastRecord, Offsets, Position};

use super::Node;
use super::feed_writer::FeedWriter;
use crate::command::Command;
use crate::fault::{Cause, Failure, Fault};
use crate::health::Task;
use crate::intake::Intake;
use crate::parcel;
use crate::router::Router;
use crate::rules::{self, Pacer, Rounds};

/// Events wait for their round anyway, so a broker may gather them until it has this many bytes.
const GATHER_BYTES: &str = "524288";
/// For all tablets together.
const ROUND_BYTES: usize = 4 << 20;
const MAX_ROUNDS_IN_FLIGHT: usize = 8;
const GROUP_INTERVAL: Duration = Duration::from_millis(100);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

struct Forwarder<'a> {
    node: &'a Node,
    membership: Membership,
    share: Share,
    intake: Intake,
    feed: FeedWriter,
    rounds: Rounds<TryJoinAll<Delivery>>,
}

/// Why it must start again.
enum Interruption {
    Rebalanced,
    Send(SendError),
    Fault(Fault),
}

impl From<SendError> for Interruption {
    fn from(error: SendError) -> Self {
        Self::Send(error)
    }
}

pub fn run(node: &Node) -> Result<(), Fault> {
    let config = &node.shared.config;
    let topics: Vec<_> = config.topics.iter().map(|topic| topic.name.as_str()).collect();
    let group = node.cluster.name.forwarders_group(node.feed);
    // Half a parcel, so that the record which fills a batch seldom makes it too large for one.
    let router = Router::new(node.layout, (ROUND_BYTES / node.layout.shards as usize).min(MAX_FEED_RECORD_BYTES / 2));
    let gather_ms = Pacer::GATHER.as_millis().to_string();
    let settings = [("fetch.wait.max.ms", &*gather_ms), ("fetch.min.bytes", GATHER_BYTES)];
    let mut forwarder = Forwarder {
        node,
        membership: Membership::join(&config.kafka, &group, &node.cluster.address, &topics)?,
        share: Share::new(),
        intake: Intake::new(&node.shared, &settings, router, Offsets::default())?,
        feed: FeedWriter::new(&config.kafka, &node.cluster.name)?,
        rounds: Rounds::default(),
    };
    let outcome = forwarder.run();
    // After a fault too: the next forwarder can notice a log that was cut back only by what has been committed.
    node.shared.rejections.dead_letters.flush();
    forwarder.commit();
    outcome
}

impl Forwarder<'_> {
    fn run(&mut self) -> Result<(), Fault> {
        let node = self.node;
        while node.shared.health.retry(Task::Forward, || node.is_running(), || self.resume())?.is_some() {
            match self.forward() {
                Ok(()) | Err(Interruption::Rebalanced) => {}
                Err(Interruption::Fault(fault)) => return Err(fault),
                Err(Interruption::Send(error)) => {
                    let detail = format!("cannot write to {:?}: {error}", self.feed.topic);
                    if error.is_refusal() {
                        return Err(Cause::Kafka.because(detail));
                    }
                    tracing::warn!("{detail}; going back to the last commit");
                    self.rounds = Rounds::default();
                    std::thread::sleep(PAUSE_AFTER_FAILURE);
                }
            }
        }
        Ok(())
    }

    /// Starts reading the share from the group's commits.
    fn resume(&mut self) -> Result<(), Failure> {
        let Node { shared, inspector, begin, .. } = self.node;
        self.poll_group();
        self.intake.reset()?;
        self.rounds = Rounds::default();
        // Both these and the commits are taken before the log's ends, so that they cannot be past them.
        let tablets = shared.watermarks.applied();
        for (topic, name) in shared.config.topic_names().iter().enumerate() {
            let ours = self.share.iter().filter(|(given, _)| given == name).map(|(_, index)| *index);
            let commits = ours.map(|index| Ok((index, self.membership.committed(name, index)?)));
            let commits = commits.collect::<hexwake_kafka::Result<Vec<_>>>()?;
            if commits.is_empty() {
                continue;
            }
            let info = shared.config.describe(inspector, name)?;
            for (index, commit) in commits {
                if index as usize >= info.bounds.len() {
                    return Err(Failure::Transient(format!("partition {index} of {name:?} is not known yet")));
                }
                let committed = commit.as_ref().map(position_in);
                let resumed = rules::resume_forwarding(&self.intake.policy, &info, index, committed, begin, &tablets)?;
                self.intake.start(topic, resumed)?;
            }
        }
        Ok(())
    }

    /// Returns whether there was a rebalance.
    fn poll_group(&mut self) -> bool {
        let share = self.membership.poll();
        self.node.shared.health.report(Task::JoinForwarders, self.membership.problem());
        share.map(|share| self.share = share).is_some()
    }

    /// Runs until the node stops.
    fn forward(&mut self) -> Result<(), Interruption> {
        let mut polled = Instant::now();
        let mut committed = Instant::now();
        let mut pacer = Pacer::new(Instant::now());
        while self.node.is_running() {
            if polled.elapsed() > GROUP_INTERVAL {
                if self.poll_group() {
                    return Err(Interruption::Rebalanced);
                }
                polled = Instant::now();
            }
            self.rounds.settle(|round| round.now_or_never().map(|outcome| outcome.map(drop)))?;
            if committed.elapsed() > COMMIT_INTERVAL {
                self.commit();
                committed = Instant::now();
            }
            if self.rounds.in_flight() >= MAX_ROUNDS_IN_FLIGHT {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
            let pause = self.node.pause();
            let moved = self.intake.fill(pacer.wait(pause, Instant::now())).map_err(Interruption::Fault)?;
            if pacer.is_due(moved, self.intake.is_full(), pause, Instant::now()) {
                self.send()?;
            }
        }
        Ok(())
    }

    /// Every tablet gets a parcel, since even an empty one says how far the input has been read.
    fn send(&mut self) -> Result<(), SendError> {
        let mut deliveries = Vec::new();
        for (shard, mut records) in
            (0..).zip(self.intake.take_round()).filter(|(_, records)| !records.ranges.is_empty())
        {
            // A tablet can sort only the part of a record that is in one parcel.
            if records.batch.bytes() > MAX_FEED_RECORD_BYTES / 2 {
                records.batch.sort_records();
            }
            match &parcel::pack(&Command::Write(records), MAX_FEED_RECORD_BYTES)[..] {
                [parcel] => deliveries.push(self.feed.enqueue(shard, parcel)?),
                parcels => {
                    self.rounds.settle(|round| Some(block_on(round).map(drop)))?;
                    block_on(self.feed.send_in_turn(shard, parcels))?;
                }
            }
        }
        self.rounds.push(self.intake.positions(), try_join_all(deliveries));
        Ok(())
    }

    /// It repeats the commits that have not changed, since any may have been lost.
    fn commit(&self) {
        let shared = &self.node.shared;
        let committable = self.rounds.committable(&shared.rejections.dead_letters.unreported());
        let mut commits = Vec::new();
        for (topic, cursor) in self.intake.source.cursors() {
            let partition = cursor.partition();
            if let Some(position) = committable.position(partition) {
                commits.push((shared.config.topics[topic].name.as_str(), partition.index, commit_of(position)));
            }
        }
        self.membership.commit(&commits);
    }
}

/// The commit's metadata is `OFFSET:CHECKSUM` of the last record, or empty.
fn commit_of(position: Position) -> Commit {
    let metadata = position.last.map(|last| format!("{}:{}", last.offset, last.checksum)).unwrap_or_default();
    Commit { offset: position.next, metadata }
}

fn position_in(commit: &Commit) -> Position {
    let last = commit.metadata.split_once(':').and_then(|(offset, checksum)| {
        Some(LastRecord { offset: offset.parse().ok()?, checksum: checksum.parse().ok()? })
    });
    Position { next: commit.offset, last: last.filter(|last| last.offset < commit.offset) }
}
