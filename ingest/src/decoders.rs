//! Decodes records, a chunk at a time, on one thread or on several. The outcome is the same either way, since chunks
//! are taken back in the order in which they were handed out.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use hexwake_decode::{Horizon, RecordContext};
use hexwake_kafka::Record;
use hexwake_model::{ATOMIC_HEADER, Offsets};
use hexwake_schemas::{Prepared, TopicReader};
use hexwake_store::Origin;

use crate::config::Config;
use crate::fault::{Cause, Fault};
use crate::metrics;
use crate::rejections::Refusals;
use crate::router::Router;
use crate::shared::Shared;

/// A chunk takes some hundred microseconds to decode, which is worth waking a thread for.
const CHUNK_BYTES: usize = 64 << 10;
const CHUNK_RECORDS: usize = 512;
/// One to work on, and one that waits.
const CHUNKS_PER_THREAD: usize = 2;
/// One large record is a large chunk. What is handed out joins the batches even if they are full by then.
const MAX_BYTES_HANDED_OUT: usize = 1 << 20;

/// A record, with all that decoding it takes.
pub struct Fetched {
    /// Its place in the configuration.
    pub topic: usize,
    pub origin: Origin,
    pub record: Record,
    pub schemas: Prepared,
    pub horizon: Horizon,
}

/// What there is to count and to report of a chunk.
#[derive(Default)]
struct Remarks {
    /// Each with its record's place in the chunk.
    refused: Vec<(usize, Refusals)>,
    tombstones: u64,
    unwanted: u64,
    without_position: u64,
}

struct Job {
    chunk: Vec<Fetched>,
    router: Router,
    done: Sender<(Vec<Fetched>, Router, Remarks)>,
}

struct HandedOut {
    bytes: usize,
    outcome: Receiver<(Vec<Fetched>, Router, Remarks)>,
}

pub struct Decoders {
    shared: Arc<Shared>,
    /// Those of the calling thread, in the order of the configured topics.
    pub readers: Vec<TopicReader>,
    /// It has every record's events after [`Self::finish`].
    pub router: Router,
    /// The invalid records before these offsets have been reported already.
    pub reported: Offsets,
    chunk: Vec<Fetched>,
    chunk_bytes: usize,
    /// `None` if the calling thread decodes alone. The others end when it is dropped.
    jobs: Option<Sender<Job>>,
    /// The oldest first.
    handed_out: VecDeque<HandedOut>,
}

fn readers_of(config: &Config) -> Vec<TopicReader> {
    config.topics.iter().map(|topic| TopicReader::new(&topic.format, &topic.schemas)).collect()
}

fn start_threads(shared: &Shared) -> Sender<Job> {
    let (jobs, waiting) = crossbeam_channel::bounded(CHUNKS_PER_THREAD * shared.config.decoders);
    for number in 0..shared.config.decoders {
        let (mut readers, waiting) = (readers_of(&shared.config), waiting.clone());
        shared.health.spawn(format!("decoder-{number}"), move || {
            for Job { chunk, mut router, done } in waiting {
                let remarks = decode(&chunk, &mut readers, &mut router);
                let _ = done.send((chunk, router, remarks));
            }
            Ok(())
        });
    }
    jobs
}

impl Decoders {
    pub fn new(shared: &Arc<Shared>, router: Router, reported: Offsets) -> Self {
        Self {
            shared: shared.clone(),
            readers: readers_of(&shared.config),
            router,
            reported,
            chunk: Vec::new(),
            chunk_bytes: 0,
            jobs: (shared.config.decoders > 1).then(|| start_threads(shared)),
            handed_out: VecDeque::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, fetched: Fetched) -> Result<(), Fault> {
        self.chunk_bytes +=
            [fetched.record.key(), fetched.record.value()].into_iter().flatten().map(<[u8]>::len).sum::<usize>();
        self.chunk.push(fetched);
        if self.chunk_bytes >= CHUNK_BYTES || self.chunk.len() >= CHUNK_RECORDS { self.hand_out() } else { Ok(()) }
    }

    /// Waits until every record is decoded. A few records alone wake no other thread.
    pub fn finish(&mut self) -> Result<(), Fault> {
        if self.handed_out.is_empty() {
            self.decode_here();
        } else {
            self.hand_out()?;
        }
        self.take_back_until(0)
    }

    fn decode_here(&mut self) {
        let remarks = decode(&self.chunk, &mut self.readers, &mut self.router);
        self.report(&self.chunk, remarks);
        self.chunk.clear();
        self.chunk_bytes = 0;
    }

    fn hand_out(&mut self) -> Result<(), Fault> {
        let Some(jobs) = &self.jobs else {
            self.decode_here();
            return Ok(());
        };
        let (done, outcome) = crossbeam_channel::bounded(1);
        let chunk = std::mem::replace(&mut self.chunk, Vec::with_capacity(CHUNK_RECORDS));
        // If all threads have panicked, taking the chunk back says so.
        let _ = jobs.send(Job { chunk, router: self.router.branch(), done });
        self.handed_out.push_back(HandedOut { bytes: std::mem::take(&mut self.chunk_bytes), outcome });
        self.take_back_until(CHUNKS_PER_THREAD * self.shared.config.decoders - 1)
    }

    fn take_back_until(&mut self, left: usize) -> Result<(), Fault> {
        while (self.handed_out.len() > left || self.bytes_handed_out() > MAX_BYTES_HANDED_OUT)
            && let Some(HandedOut { outcome, .. }) = self.handed_out.pop_front()
        {
            let panicked =
                |_| Cause::Panic.because("a decoder panicked: restart ingest, which resumes from the last seal");
            let (chunk, branch, mut remarks) = outcome.recv().map_err(panicked)?;
            if !self.router.merge(branch) {
                remarks = decode(&chunk, &mut self.readers, &mut self.router);
            }
            self.report(&chunk, remarks);
        }
        Ok(())
    }

    fn bytes_handed_out(&self) -> usize {
        self.handed_out.iter().map(|chunk| chunk.bytes).sum()
    }

    fn report(&self, chunk: &[Fetched], Remarks { refused, tombstones, unwanted, without_position }: Remarks) {
        let skipped = [("tombstone", tombstones), ("where", unwanted), ("no_position", without_position)];
        for (reason, count) in skipped.into_iter().filter(|(_, count)| *count > 0) {
            ::metrics::counter!(metrics::SKIPPED, "reason" => reason).increment(count);
        }
        for (place, refusals) in refused {
            let Fetched { topic, origin, record, .. } = &chunk[place];
            if origin.offset >= self.reported.get(origin.partition).unwrap_or(0) {
                self.shared.rejections.report(&self.shared.config.topics[*topic], *origin, record, &refusals);
            }
        }
    }
}

fn decode(chunk: &[Fetched], readers: &mut [TopicReader], router: &mut Router) -> Remarks {
    let mut remarks = Remarks::default();
    for (place, &Fetched { topic, origin, ref record, ref schemas, horizon }) in chunk.iter().enumerate() {
        // A key without a value is a tombstone, which only tells a compacted topic to drop that key.
        if record.value().is_none() && record.key().is_some() {
            remarks.tombstones += 1;
            continue;
        }
        let mut refusals = Refusals::default();
        let context = RecordContext { key: record.key(), ts_ms: record.ts_ms() };
        let skipped = readers[topic].record(record.value().unwrap_or_default(), schemas, context, |event| {
            refusals.note(event.and_then(|(event, attrs)| router.add(horizon.admit(event)?, attrs, origin)));
        });
        remarks.unwanted += skipped.unwanted;
        remarks.without_position += skipped.without_position;
        if refusals.invalid() > 0 {
            if record.headers().iter().any(|(name, _)| name.to_bytes() == ATOMIC_HEADER.as_bytes()) {
                router.take_back(origin);
            }
            router.reject(origin, refusals.invalid());
            remarks.refused.push((place, refusals));
        }
    }
    remarks
}
