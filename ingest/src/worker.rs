//! The thread that owns one tablet's writer.

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use ::metrics::{counter, gauge, histogram};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use hexwake_model::time::now_ms;
use hexwake_store::{Batch, Writer};

use crate::progress::{Fault, Progress};
use crate::{SealPolicy, metrics};

pub const QUEUE_BATCHES: usize = 64;

/// A head numbers its bytes of attributes in 32 bits.
const MAX_HEAD_BYTES: usize = 1 << 30;

pub struct Work {
    pub batch: Batch,
    /// Kafka's timestamp of the first record.
    pub first_record_ms: Option<i64>,
    pub seal: bool,
}

/// Runs until the queue closes. Seals are written on a second thread, so that events stay fresh meanwhile.
pub fn run(mut writer: Writer, queue: &Receiver<Work>, policy: SealPolicy, progress: &Progress) -> Result<(), Fault> {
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
            let first = match queue.recv_timeout(Duration::from_millis(200)) {
                Ok(work) => Some(work),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Ok::<_, Fault>(()),
            };
            depth.set(queue.len() as f64);
            let mut seal = false;
            // What is queued already shares one sync of the journal.
            for work in first.into_iter().chain(queue.try_iter().take(8)) {
                let counts = writer.apply(&work.batch)?;
                events.increment(counts.events);
                repeats.increment(counts.repeats);
                if let Some(sent_ms) = work.first_record_ms.filter(|_| counts.events > 0) {
                    freshness.record((now_ms() - sent_ms).max(0) as f64 / 1e3);
                }
                seal |= work.seal;
            }
            writer.sync()?;
            progress.note_applied(shard, writer.applied());

            if seal || Instant::now() >= due || writer.head_bytes() >= head_bytes {
                // Waiting here is what bounds memory to two heads.
                if let Some(Err(panic)) = sealing.take().map(ScopedJoinHandle::join) {
                    std::panic::resume_unwind(panic);
                }
                if progress.fault().is_some() {
                    return Ok(());
                }
                let (job, seal_time) = (writer.freeze(progress.complete_at_ms(shard))?, &seal_time);
                let write = move || {
                    let started = Instant::now();
                    match job.write() {
                        Ok(durable) => progress.note_durable(shard, durable),
                        Err(error) => progress.fail(error.into()),
                    }
                    seal_time.record(started.elapsed());
                };
                sealing = Some(
                    thread::Builder::new()
                        .name(format!("seal-{shard}"))
                        .spawn_scoped(scope, write)
                        .expect("a thread to spare"),
                );
                if !seal {
                    due = Instant::now() + policy.age;
                }
            }
        }
    })?;
    Ok(writer.close(progress.complete_at_ms(shard))?)
}
