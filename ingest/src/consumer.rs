//! On one machine: reads every partition from the tablets' offsets, and hands batches straight to the workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use crate::Config;
use crate::fault::Fault;
use crate::intake::{self, Intake};
use crate::progress::Progress;
use crate::router::REJECTIONS_SHARD;
use crate::watcher::Sighting;
use crate::worker::Work;

pub const ROUND_BYTES: usize = 512 << 10;
/// How long a stop or a new partition can go unnoticed.
const IDLE_WAIT: Duration = Duration::from_millis(10);
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Consumer {
    pub config: Arc<Config>,
    pub intake: Intake,
    /// By shard.
    pub queues: Vec<Sender<Work>>,
    pub stop: CancellationToken,
}

impl Consumer {
    /// When this returns, the workers' queues close, and they seal and end.
    pub fn run(mut self, sightings: &Receiver<Sighting>, progress: &Progress) -> Result<(), Fault> {
        self.intake.reported = progress.applied(REJECTIONS_SHARD);
        let mut committed = Instant::now();
        while !self.stop.is_cancelled() && progress.fault().is_none() {
            let mut begins = false;
            for sighting in sightings.try_iter().take(1024) {
                begins |= self.assign(sighting, progress)?;
            }
            let (moved, first_record_ms) = self.intake.fill(IDLE_WAIT, progress);
            if moved || begins {
                self.send(first_record_ms, begins);
            }
            if committed.elapsed() > COMMIT_INTERVAL {
                self.commit(progress);
                committed = Instant::now();
            }
        }
        self.intake.rejections.flush();
        Ok(())
    }

    /// Sends every batch, empty ones too, since they carry progress. It blocks while a worker's queue is
    /// full, which is how a slow worker slows the consumer.
    fn send(&mut self, first_record_ms: Option<i64>, begins: bool) {
        let reaches = self.intake.positions();
        for (queue, mut batch) in self.queues.iter().zip(self.intake.router.take()) {
            batch.reaches.clone_from(&reaches);
            // An error means that the worker has failed, and has said why.
            let _ = queue.send(Work { batch, erasure: None, first_record_ms, begins });
        }
    }

    /// Starts a new partition, or one whose offset was out of range. Returns whether the tablets should seal,
    /// so that the place where they began is never forgotten.
    fn assign(&mut self, sighting: Sighting, progress: &Progress) -> Result<bool, Fault> {
        let Sighting { topic, partition, start, end, begin, at } = sighting;
        let (name, stored) = (&self.config.topics[topic].name, progress.applied_by_all(partition));
        let (next, was_out_of_range) = match self.intake.assigned(topic, partition.index) {
            // A sighting from before the error may not show its cause yet.
            Some(assigned) if assigned.out_of_range.is_some_and(|since| since < at) => (assigned.next, true),
            Some(_) => return Ok(false),
            None => (stored.unwrap_or(begin), false),
        };
        if next < start {
            intake::skip_expired(&self.config, progress, name, partition.index, next..start)?;
        } else if next > end || was_out_of_range {
            // An offset that was out of range and has not expired was cut off, even if the log has grown since.
            return Err(intake::truncated(name, partition.index, next));
        }
        self.intake.read_from(topic, partition, next.max(start))?;
        Ok(stored != Some(next.max(start)) && self.config.embedded_log.is_none())
    }

    fn commit(&self, progress: &Progress) {
        let partitions = self.intake.partitions();
        let durable: Vec<_> = partitions
            .filter_map(|(topic, partition)| Some((topic, partition.index, progress.durable_in_all(partition)?)))
            .collect();
        if !durable.is_empty()
            && progress.problem().is_none()
            && let Err(error) = self.intake.reader.commit(durable)
        {
            tracing::debug!("cannot commit offsets: {error}");
        }
    }
}
