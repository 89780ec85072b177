//! On one machine: reads every partition from the tablets' positions, and puts commands straight into their queues.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use hexwake_model::{Layout, Offsets};
use hexwake_store::Positions;

use crate::command::Command;
use crate::fault::Fault;
use crate::intake::Intake;
use crate::registry::WorkerHandle;
use crate::router::{REJECTIONS_SHARD, Router};
use crate::rules::Start;
use crate::rules::{self, TopicInfo};
use crate::shared::Shared;

/// For all tablets together.
const ROUND_BYTES: usize = 512 << 10;
/// How long a stop or a new partition can go unnoticed.
const IDLE_WAIT: Duration = Duration::from_millis(10);
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Consumer {
    shared: Arc<Shared>,
    intake: Intake,
    /// By shard. When the consumer ends, they are dropped, and the workers seal and end.
    workers: Vec<WorkerHandle>,
    /// By shard: where the tablets stood when they were opened.
    opened_at: Vec<Positions>,
    /// What the tablet that keeps track of dead letters was last told.
    unreported: Offsets,
}

impl Consumer {
    pub fn new(
        shared: &Arc<Shared>,
        layout: Layout,
        workers: Vec<WorkerHandle>,
        opened_at: Vec<Positions>,
    ) -> hexwake_kafka::Result<Self> {
        let Positions { applied, unreported, .. } = opened_at[REJECTIONS_SHARD as usize].clone();
        let router = Router::new(layout, ROUND_BYTES / layout.shards as usize);
        let intake = Intake::new(shared, &[], router, applied.held_back_by(&unreported))?;
        Ok(Self { shared: shared.clone(), intake, workers, opened_at, unreported })
    }

    /// `topics` tells of each topic at first, with its place in the configuration, and again when it has grown.
    pub fn run(mut self, topics: &Receiver<(usize, TopicInfo)>) -> Result<(), Fault> {
        let mut committed = Instant::now();
        while self.shared.is_running() {
            for (topic, info) in topics.try_iter() {
                self.assign(topic, &info)?;
                self.send();
            }
            if self.intake.fill(IDLE_WAIT)? || self.find_unreported() != self.unreported {
                self.send();
            }
            if committed.elapsed() > COMMIT_INTERVAL && self.shared.health.problem().is_none() {
                self.intake.source.publish(|partition| self.shared.watermarks.durable_in_all(partition));
                committed = Instant::now();
            }
        }
        self.shared.rejections.dead_letters.flush();
        self.send();
        Ok(())
    }

    /// Starts the partitions that are not being read yet. They all begin in one command, so that a crash leaves a
    /// tablet knowing either all of their beginnings or none.
    fn assign(&mut self, topic: usize, info: &TopicInfo) -> Result<(), Fault> {
        let known = self.intake.source.cursors().filter(|(other, _)| *other == topic).count();
        // All records of a partition that is added later are new.
        let start = if known == 0 { self.shared.config.start } else { Start::Earliest };
        for index in known as i32..info.bounds.len() as i32 {
            let resumed = rules::resume_store(&self.intake.policy, info, index, &self.opened_at, start)?;
            self.intake.start(topic, resumed)?;
        }
        Ok(())
    }

    /// It blocks while a worker's queue is full, which is how a slow worker slows the consumer.
    fn send(&mut self) {
        self.unreported = self.find_unreported();
        let mut round = self.intake.take_round();
        round[REJECTIONS_SHARD as usize].batch.positions.unreported.clone_from(&self.unreported);
        for (worker, records) in self.workers.iter().zip(round) {
            // A worker that has ended has failed, and has said why.
            worker.commands.send(Command::Write(records), None);
        }
    }

    /// In each partition, the first record whose dead letter may not have been delivered. That includes the letters
    /// that the last run left undelivered, until this one has read their records again.
    fn find_unreported(&self) -> Offsets {
        let mut first = BTreeMap::from_iter(self.shared.rejections.dead_letters.unreported().iter());
        let Positions { applied, unreported, .. } = &self.opened_at[REJECTIONS_SHARD as usize];
        for (partition, from) in unreported.iter() {
            let unread = self.intake.positions().get(partition).unwrap_or(from).max(from);
            if Some(unread) < applied.get(partition) {
                first.entry(partition).or_insert(unread);
            }
        }
        first.into_iter().collect()
    }
}
