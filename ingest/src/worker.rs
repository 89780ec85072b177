//! The thread that owns one tablet's writer, and applies its stream of commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ::metrics::{Counter, Histogram, counter, gauge, histogram};
use crossbeam_channel::{Receiver, never, select};
use hexwake_model::stored::AlertType;
use hexwake_model::time::now_ms;
use hexwake_model::{Erasure, Partition, Position};
use hexwake_store::{Batch, Chosen, Recovery, Sweep, Verdicts, Writer};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::command::{Command, Envelope};
use crate::config::SealPolicy;
use crate::fault::Fault;
use crate::health::{Health, Task};
use crate::live::Live;
use crate::metrics;
use crate::pool::lower_priority_by;
use crate::router::REJECTIONS_SHARD;
use crate::rules::Sequencer;
use crate::watermarks::Watermarks;

/// A head numbers its bytes of attributes in 32 bits, and its events in 26.
const MAX_HEAD_BYTES: usize = 1 << 30;
/// Up to this many commands that are queued already share one sync of the journal.
const COMMANDS_PER_SYNC: usize = 9;
const IDLE_WAIT: Duration = Duration::from_millis(200);

/// Those who wait for an erasure to be begun or applied, by its identity. They get what [`Writer::erase`] returns.
pub type ErasureWaiters = Mutex<HashMap<u64, oneshot::Sender<(Erasure, Option<Chosen>)>>>;

/// What other threads ask of a worker, between two commands. It concerns only this replica, so it has no place in
/// the stream.
pub enum Request {
    /// Catch up with the store's past erasures.
    Recall {
        erasures: Arc<[Erasure]>,
        done: oneshot::Sender<()>,
    },
    Recover {
        step: Recovery,
        done: oneshot::Sender<()>,
    },
    /// Before a sweep, it first retires the objects that have expired.
    Seal {
        before: Option<Sweep>,
        done: oneshot::Sender<()>,
    },
    Stop,
}

pub struct Worker {
    pub writer: Writer,
    pub sequencer: Sequencer,
    pub policy: SealPolicy,
    /// With more than this in its outbox, it takes no commands.
    pub outbox_bytes: usize,
    pub live: Arc<Live>,
    pub health: Arc<Health>,
    pub watermarks: Arc<Watermarks>,
    pub erasure_waiters: Arc<ErasureWaiters>,
}

/// Looking a metric up by its name is too slow to do for each command.
struct Meters {
    events: Counter,
    repeats: Counter,
    freshness: Histogram,
    /// By the number of the alert's type.
    alerts: [Counter; 4],
    late: Counter,
    ahead: Counter,
}

impl Meters {
    fn new(shard: u32) -> Self {
        let label = [("shard", shard.to_string())];
        Self {
            events: counter!(metrics::EVENTS, &label),
            repeats: counter!(metrics::REPEATS, &label),
            freshness: histogram!(metrics::FRESHNESS),
            alerts: AlertType::ALL.map(|alert| counter!(metrics::ALERTS_RAISED, "type" => alert.name())),
            late: counter!(metrics::UNJUDGED, "cause" => "late"),
            ahead: counter!(metrics::UNJUDGED, "cause" => "ahead"),
        }
    }

    fn count(&self, Verdicts { alerts, late, ahead }: Verdicts) {
        self.alerts.iter().zip(alerts).for_each(|(counter, alerts)| counter.increment(alerts));
        self.late.increment(late);
        self.ahead.increment(ahead);
    }
}

/// The seal that is being written on a second thread, so that events stay fresh meanwhile.
#[derive(Default)]
struct Sealing(Option<JoinHandle<()>>);

impl Sealing {
    fn wait(&mut self) {
        if let Some(thread) = self.0.take() {
            // Its failure or panic has become a fault.
            let _ = thread.join();
        }
    }
}

impl Drop for Sealing {
    fn drop(&mut self) {
        self.wait();
    }
}

impl Worker {
    fn shard(&self) -> u32 {
        self.writer.tablet().shard()
    }

    /// Runs until it is asked to stop, and then seals.
    pub fn run(mut self, commands: &Receiver<Envelope>, requests: &Receiver<Request>) -> Result<(), Fault> {
        self.serve(commands, requests)?;
        // A seal that failed has left its head behind, and only a new start can bring those events back.
        if self.writer.is_sealing() {
            return Ok(());
        }
        let complete_at_ms = self.watermarks.complete_at_ms(self.shard());
        Ok(self.writer.close(complete_at_ms)?)
    }

    fn serve(&mut self, commands: &Receiver<Envelope>, requests: &Receiver<Request>) -> Result<(), Fault> {
        let shard = self.shard();
        let shards = self.writer.tablet().layout().shards;
        let meters = Meters::new(shard);
        let depth = gauge!(metrics::QUEUE, "shard" => shard.to_string());
        let full_bytes = (self.policy.bytes / shards as usize).min(MAX_HEAD_BYTES);
        // The tablets take turns to seal, by age and by size, which evens out CPU and memory.
        let mut head_bytes = full_bytes / shards as usize * (shard as usize + 1);
        let mut due = Instant::now() + self.policy.age * (shard + 1) / shards;
        let mut sealing = Sealing::default();
        let no_commands = never();
        let mut is_outbox_full = false;
        loop {
            is_outbox_full = self.check_outbox(is_outbox_full);
            // The events wait in Kafka meanwhile, where they slow no read.
            let is_paused = is_outbox_full || self.writer.tablet().is_overrun();
            let (first, request) = select! {
                recv(if is_paused { &no_commands } else { commands }) -> command => (command.ok(), None),
                recv(requests) -> request => (None, Some(request.unwrap_or(Request::Stop))),
                default(IDLE_WAIT) => (None, None),
            };
            depth.set(commands.len() as f64);
            let stops = matches!(request, Some(Request::Stop));
            let seal_waiter = request.map_or(Ok(None), |request| self.answer(request, &mut sealing))?;
            let count = match (stops, is_paused) {
                (true, _) => commands.len(),
                (false, true) => 0,
                (false, false) => COMMANDS_PER_SYNC,
            };
            let mut begins = false;
            for envelope in first.into_iter().chain(commands.try_iter()).take(count) {
                begins |= self.apply(envelope, &meters, &mut sealing)?;
                if !stops && self.writer.head_bytes() >= head_bytes {
                    break;
                }
            }
            self.writer.sync()?;
            self.live.offer(shard, self.writer.take_moves());
            if stops {
                self.health.report(Task::Outbox(shard), None);
                return Ok(());
            }
            // Reads must not see where reading begins until a crash can no longer move it.
            begins &= !self.writer.is_journaling();
            if !begins {
                self.watermarks.note_applied(shard, self.writer.applied());
            }

            let is_asked = begins || seal_waiter.is_some();
            if is_asked || Instant::now() >= due || self.writer.head_bytes() >= head_bytes {
                // Waiting here is what bounds memory to two heads.
                sealing.wait();
                if self.health.fault().is_some() {
                    return Ok(());
                }
                sealing = self.seal(seal_waiter, is_asked)?;
                if begins {
                    sealing.wait();
                    self.watermarks.note_applied(shard, self.writer.applied());
                } else if !is_asked {
                    (due, head_bytes) = (Instant::now() + self.policy.age, full_bytes);
                }
            }
        }
    }

    /// Returns whether the outbox is full. Events then wait in Kafka, since dropping alerts would lose them for good.
    fn check_outbox(&self, was_full: bool) -> bool {
        let outbox = self.writer.tablet().outbox();
        let is_full = outbox.bytes() > self.outbox_bytes;
        if is_full || was_full {
            let why = || {
                format!(
                    "ingest has paused, because {} alerts wait to be delivered and fill --outbox-mib",
                    outbox.alerts()
                )
            };
            self.health.report(Task::Outbox(self.shard()), is_full.then(why));
        }
        is_full
    }

    /// Returns who waits for a seal, if anyone does.
    fn answer(&mut self, request: Request, sealing: &mut Sealing) -> Result<Option<oneshot::Sender<()>>, Fault> {
        Ok(match request {
            Request::Recover { step, done } => {
                self.writer.recover(&step)?;
                let _ = done.send(());
                None
            }
            Request::Recall { erasures, done } => {
                self.finish_seal(sealing)?;
                self.writer.recall(&*erasures)?;
                let _ = done.send(());
                None
            }
            Request::Seal { before, done } => {
                if let Some(sweep) = before {
                    self.writer.retire_expired(sweep);
                }
                Some(done)
            }
            Request::Stop => None,
        })
    }

    /// Returns whether the command says where reading begins.
    fn apply(
        &mut self,
        Envelope { command, feed, .. }: Envelope,
        meters: &Meters,
        sealing: &mut Sealing,
    ) -> Result<bool, Fault> {
        match command {
            Command::Write(mut records) => {
                let admitted = self.sequencer.admit(&mut records, self.writer.applied(), Instant::now())?;
                // Every tablet lacks the same records, so one counts them.
                if admitted.lost > 0 && self.shard() == REJECTIONS_SHARD {
                    self.health.note_lost(admitted.lost);
                }
                records.batch.positions.applied.extend(feed);
                records.batch.positions.moved_at_ms = Some(now_ms());
                if self.writer.has_fences() {
                    records.batch.sort_records();
                }
                let counts = self.writer.apply(&records.batch)?;
                meters.count(self.writer.take_verdicts());
                meters.events.increment(counts.events);
                meters.repeats.increment(counts.repeats);
                if let Some(sent_ms) = records.first_record_ms.filter(|_| counts.events > 0) {
                    meters.freshness.record((now_ms() - sent_ms).max(0) as f64 / 1e3);
                }
                Ok(admitted.begins)
            }
            Command::Prepare(step) => {
                self.advance(feed)?;
                let begun = step.begins.is_some().then_some(step.erasure);
                self.writer.prepare(step)?;
                if let Some(waiter) = begun.and_then(|identity| self.erasure_waiters.lock().remove(&identity)) {
                    let _ = waiter.send(Default::default());
                }
                Ok(false)
            }
            Command::Erase(erasure) => {
                self.advance(feed)?;
                if erasure.events.is_some() {
                    self.finish_seal(sealing)?;
                }
                let (applied, chosen) = self.writer.erase(erasure)?;
                if let Some(waiter) = self.erasure_waiters.lock().remove(&applied.identity()) {
                    let _ = waiter.send((applied, chosen));
                }
                Ok(false)
            }
            Command::Fences(change) => {
                self.advance(feed)?;
                self.writer.change_fences(change)?;
                Ok(false)
            }
        }
    }

    /// An erasure of chosen events writes a seal of its own.
    fn finish_seal(&self, sealing: &mut Sealing) -> Result<(), Fault> {
        sealing.wait();
        self.health.fault().filter(|_| self.writer.is_sealing()).map_or(Ok(()), Err)
    }

    /// Moves past a command that has no records.
    fn advance(&mut self, feed: Option<(Partition, Position)>) -> Result<(), Fault> {
        let mut progress = Batch::default();
        progress.positions = self.writer.positions().clone();
        progress.positions.applied.extend(feed);
        self.writer.apply(&progress)?;
        Ok(())
    }

    fn seal(&mut self, waiter: Option<oneshot::Sender<()>>, is_urgent: bool) -> Result<Sealing, Fault> {
        let shard = self.shard();
        let seal = self.writer.freeze(self.watermarks.complete_at_ms(shard))?;
        let watermarks = self.watermarks.clone();
        let write = move || {
            // A seal is not urgent, so its priority is below the workers' and above the reads'.
            if !is_urgent {
                lower_priority_by(5);
            }
            let started = Instant::now();
            watermarks.note_durable(shard, seal.write()?);
            histogram!(metrics::SEAL).record(started.elapsed());
            if let Some(waiter) = waiter {
                let _ = waiter.send(());
            }
            Ok(())
        };
        Ok(Sealing(Some(self.health.spawn(format!("seal-{shard}"), write))))
    }
}

#[cfg(test)]
mod tests {
    use hexwake_model::Offsets;

    use super::*;
    use crate::command::{OffsetRange, Records};
    use crate::fault::Cause;
    use crate::registry::{Registry, WorkerHandle};
    use crate::rules::{OnMissing, Policy};
    use crate::watermarks::Barrier;

    fn start(writer: Writer, seal: SealPolicy) -> (Arc<Health>, Arc<Watermarks>, WorkerHandle, JoinHandle<()>) {
        let (health, watermarks) = (Arc::new(Health::default()), Arc::new(Watermarks::new().0));
        let sequencer = Sequencer::new(Policy { topics: Vec::new(), on_missing: OnMissing::Stop }, Offsets::default());
        let (handle, thread) = Registry::new(health.clone(), watermarks.clone(), 0).add(writer, sequencer, seal);
        (health, watermarks, handle, thread)
    }

    #[test]
    fn a_panic_stops_ingest_with_its_cause_and_wakes_those_who_wait() {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = hexwake_store::open(dir.path(), &hexwake_store::Options::default()).unwrap().remove(0);
        // With this one unwritten, the worker's own seal breaks an assertion.
        let _seal = writer.freeze(None).unwrap();
        let (health, _, _handle, _) = start(writer, SealPolicy { age: Duration::ZERO, bytes: 0 });
        let fault = futures_executor::block_on(health.stopped());
        assert!(fault.cause == Cause::Panic && fault.detail.contains("worker-0 panicked: restart"), "{fault}");
    }

    #[test]
    fn where_reading_begins_is_on_disk_before_reads_see_it() {
        let dir = tempfile::tempdir().unwrap();
        let writer = hexwake_store::open(dir.path(), &hexwake_store::Options::default()).unwrap().remove(0);
        let (_, watermarks, handle, thread) =
            start(writer, SealPolicy { age: Duration::from_secs(3600), bytes: 1 << 30 });
        for index in 0..20 {
            let partition = Partition { log: 1, index };
            let ranges = vec![OffsetRange { partition, from: 7, to: 7.into(), first: true, skips: false }];
            let command = Command::Write(Records { ranges, ..Records::default() });
            assert!(handle.commands.send(command, None));
            let barrier = Barrier { offsets: Offsets::from_iter([(partition, 7)]), ..Barrier::default() };
            futures_executor::block_on(watermarks.pass(&barrier, &[0])).unwrap();
            assert_eq!(watermarks.durable_in_all(partition), Some(7));
        }
        drop(handle);
        thread.join().unwrap();
    }
}
