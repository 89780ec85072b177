//! The thread that owns one tablet's writer.

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use ::metrics::{counter, gauge, histogram};
use crossbeam_channel::{Receiver, select};
use hexwake_model::time::now_ms;
use hexwake_store::{Batch, Erasure, Sweep, Writer};
use tokio::sync::oneshot;

use crate::fault::Fault;
use crate::progress::Progress;
use crate::{SealPolicy, metrics};

pub const QUEUE_BATCHES: usize = 64;

/// A head numbers its bytes of attributes in 32 bits.
const MAX_HEAD_BYTES: usize = 1 << 30;

pub struct Work {
    pub batch: Batch,
    /// It comes after the batch.
    pub erasure: Option<Erasure>,
    /// Kafka's timestamp of the first record.
    pub first_record_ms: Option<i64>,
    /// It says where reading begins. A crash must not move that, so it is sealed before it counts as applied.
    pub begins: bool,
}

/// What other threads ask of a worker. It runs an errand between two batches.
pub enum Errand {
    Erase {
        kind: String,
        id: String,
        done: oneshot::Sender<Erasure>,
    },
    Recall {
        erasures: Vec<Erasure>,
        done: oneshot::Sender<()>,
    },
    /// Before a sweep, it first retires the objects that have expired.
    Seal {
        before: Option<Sweep>,
        done: oneshot::Sender<()>,
    },
}

/// Returns who waits for a seal, if anyone does. An asker that has left is no loss.
fn run_errand(writer: &mut Writer, errand: Errand) -> Result<Option<oneshot::Sender<()>>, Fault> {
    match errand {
        Errand::Erase { kind, id, done } => drop(done.send(writer.erase(&kind, &id)?)),
        Errand::Recall { erasures, done } => {
            erasures.into_iter().for_each(|erasure| writer.recall(erasure));
            let _ = done.send(());
        }
        Errand::Seal { before, done } => {
            before.inspect(|sweep| writer.retire_expired(*sweep));
            return Ok(Some(done));
        }
    }
    Ok(None)
}

/// Runs until the queue closes, or the tablet is given up. Seals are written on a second thread, so that events stay fresh meanwhile.
pub fn run(
    mut writer: Writer,
    queue: &Receiver<Work>,
    errands: &Receiver<Errand>,
    policy: SealPolicy,
    progress: &Progress,
) -> Result<(), Fault> {
    let (shard, shards) = (writer.tablet().shard(), writer.tablet().layout().shards);
    let label = [("shard", shard.to_string())];
    let (events, repeats) = (counter!(metrics::EVENTS, &label), counter!(metrics::REPEATS, &label));
    let (depth, freshness, seal_time) =
        (gauge!(metrics::QUEUE, &label), histogram!(metrics::FRESHNESS), histogram!(metrics::SEAL));
    let head_bytes = (policy.bytes / shards as usize).min(MAX_HEAD_BYTES);
    // The tablets take turns to seal, which evens out CPU and memory.
    let mut due = Instant::now() + policy.age * (shard + 1) / shards;

    thread::scope(|scope| {
        let mut sealing: Option<ScopedJoinHandle<'_, ()>> = None;
        loop {
            let (first, errand) = select! {
                recv(queue) -> work => match work {
                    Ok(work) => (Some(work), None),
                    Err(_) => return Ok::<_, Fault>(()),
                },
                recv(errands) -> errand => match errand {
                    Ok(errand) => (None, Some(errand)),
                    Err(_) => return Ok(()),
                },
                default(Duration::from_millis(200)) => (None, None),
            };
            depth.set(queue.len() as f64);
            let sealed = errand.map(|errand| run_errand(&mut writer, errand)).transpose()?.flatten();
            let mut begins = false;
            // What is queued already shares one sync of the journal.
            for work in first.into_iter().chain(queue.try_iter().take(8)) {
                let counts = writer.apply(&work.batch)?;
                if let Some(erasure) = work.erasure {
                    let _ = progress.erased.send(writer.apply_erasure(erasure)?);
                }
                events.increment(counts.events);
                repeats.increment(counts.repeats);
                if let Some(sent_ms) = work.first_record_ms.filter(|_| counts.events > 0) {
                    freshness.record((now_ms() - sent_ms).max(0) as f64 / 1e3);
                }
                begins |= work.begins;
            }
            writer.sync()?;
            if !begins {
                progress.note_applied(shard, writer.applied());
            }

            let seal = begins || sealed.is_some();
            if seal || Instant::now() >= due || writer.head_bytes() >= head_bytes {
                // Waiting here is what bounds memory to two heads.
                sealing.take().map(ScopedJoinHandle::join);
                if progress.fault().is_some() {
                    return Ok(());
                }
                let (job, seal_time) = (writer.freeze(progress.complete_at_ms(shard))?, &seal_time);
                let write = move || {
                    let started = Instant::now();
                    progress.guard(|| {
                        progress.note_durable(shard, job.write()?);
                        sealed.map(|done| done.send(()));
                        Ok(())
                    });
                    seal_time.record(started.elapsed());
                };
                sealing = Some(
                    thread::Builder::new()
                        .name(format!("seal-{shard}"))
                        .spawn_scoped(scope, write)
                        .expect("a thread to spare"),
                );
                if begins {
                    sealing.take().map(ScopedJoinHandle::join);
                    progress.note_applied(shard, writer.applied());
                } else if !seal {
                    due = Instant::now() + policy.age;
                }
            }
        }
    })?;
    // A seal that failed has left its head behind, and only a new start can bring those events back.
    if writer.is_sealing() {
        return Ok(());
    }
    Ok(writer.close(progress.complete_at_ms(shard))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::progress::{Barrier, Blocked};

    #[test]
    fn a_panic_stops_ingest_with_its_cause_and_fails_the_reads_that_wait() {
        let dir = tempfile::tempdir().unwrap();
        let mut writers = hexwake_store::open(dir.path(), &hexwake_store::Options::default()).unwrap();
        let ((progress, _probes), mut writer) = (Progress::new(), writers.remove(0));
        progress.add(&writer);
        // With this one unwritten, the worker's own seal breaks an assertion.
        let _seal = writer.freeze(None).unwrap();
        let ((queue, work), errands) = (crossbeam_channel::bounded(1), crossbeam_channel::never());
        let policy = SealPolicy { age: Duration::ZERO, bytes: 0 };
        let worker = move |progress: &Progress| run(writer, &work, &errands, policy, progress);
        progress.spawn("worker-0".into(), worker).join().unwrap();
        drop(queue);

        assert_eq!(progress.fault().unwrap().cause, "panic");
        let strong = Barrier { complete_at: Some(Instant::now()), ..Barrier::default() };
        let outcome = futures_executor::block_on(progress.pass(&strong, &[0]));
        assert!(matches!(outcome, Err(Blocked::Stopped(why)) if why.contains("worker-0 panicked: restart")));
    }

    #[test]
    fn where_reading_begins_is_on_disk_before_reads_see_it() {
        let dir = tempfile::tempdir().unwrap();
        let writer = hexwake_store::open(dir.path(), &hexwake_store::Options::default()).unwrap().remove(0);
        let ((progress, _probes), (queue, work)) = (Progress::new(), crossbeam_channel::bounded(1));
        progress.add(&writer);
        let policy = SealPolicy { age: Duration::from_secs(3600), bytes: 1 << 30 };
        let worker = move |progress: &Progress| run(writer, &work, &crossbeam_channel::never(), policy, progress);
        let worker = progress.spawn("worker-0".into(), worker);

        let partition = hexwake_model::Partition { log: 1, index: 0 };
        for offset in 1..=20 {
            let mut batch = Batch::default();
            batch.reaches.advance(partition, offset);
            let barrier = Barrier { offsets: batch.reaches.clone(), ..Barrier::default() };
            queue.send(Work { batch, erasure: None, first_record_ms: None, begins: true }).unwrap();
            futures_executor::block_on(progress.pass(&barrier, &[0])).unwrap();
            assert_eq!(progress.durable_in_all(partition), Some(offset));
        }
        drop(queue);
        worker.join().unwrap();
    }
}
