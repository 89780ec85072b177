//! Turns the input into commands: it reads records, decodes them, and sorts their events by tablet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hexwake_kafka::Record;
use hexwake_model::decode::{Horizon, RecordContext};
use hexwake_model::time::now_ms;
use hexwake_model::{ATOMIC_HEADER, Offsets};
use hexwake_schemas::{TopicReader, Waiting};
use hexwake_store::Origin;

use crate::command::Records;
use crate::fault::Fault;
use crate::health::Task;
use crate::metrics;
use crate::rejections::Refusals;
use crate::router::Router;
use crate::rules::{Policy, Resumed};
use crate::shared::Shared;
use crate::source::{Expired, Next, Source};

/// Between two requests for a schema that has not come.
const SCHEMA_INTERVAL: Duration = Duration::from_secs(1);
/// A zero, and the id of a schema.
const FRAME_BYTES: usize = 5;

pub struct Intake {
    pub source: Source,
    pub policy: Policy,
    decoding: Decoding,
    /// Kafka's timestamp of the first record since the last round.
    first_record_ms: Option<i64>,
    /// By topic and partition.
    held: BTreeMap<(usize, i32), Held>,
}

/// The record at which a partition waits for a schema: the starts of its key and its value, which name the schemas.
struct Held {
    frames: [Vec<u8>; 2],
    asked: Instant,
    why: String,
}

struct Decoding {
    shared: Arc<Shared>,
    /// In the order of the configured topics.
    readers: Vec<TopicReader>,
    router: Router,
    /// The registry's version of the kinds, when the router last took them from it.
    kinds_version: u64,
    /// The invalid records before these offsets have been reported already.
    reported: Offsets,
}

impl Intake {
    /// `settings` replace the reader's defaults. `reported` is as far as an earlier run has reported invalid records.
    pub fn new(
        shared: &Arc<Shared>,
        settings: &[(&str, &str)],
        mut router: Router,
        reported: Offsets,
    ) -> hexwake_kafka::Result<Self> {
        let config = &shared.config;
        let kinds_version = shared.registry.kinds_version();
        router.kinds = shared.registry.kinds();
        let readers = config.topics.iter().map(|topic| TopicReader::new(&topic.format, &topic.schemas)).collect();
        Ok(Self {
            source: Source::new(config, &shared.health, Task::ReadInput, config.topic_names(), settings)?,
            policy: config.policy(),
            decoding: Decoding { shared: shared.clone(), readers, router, kinds_version, reported },
            first_record_ms: None,
            held: BTreeMap::new(),
        })
    }

    /// `topic` is its place in the configuration.
    pub fn start(&mut self, topic: usize, Resumed { cursor, lost }: Resumed) -> Result<(), Fault> {
        self.decoding.shared.health.note_lost(lost);
        self.source.start(topic, cursor)
    }

    /// Stops reading, and drops the events that have not been taken.
    pub fn reset(&mut self) -> Result<(), Fault> {
        let read = self.positions();
        self.take_round();
        self.held.clear();
        self.decoding.shared.health.report(Task::Schema, None);
        self.decoding.reported.extend(read.iter());
        self.decoding.router.kinds.extend(self.decoding.shared.registry.kinds());
        let assigned: Vec<_> = self.source.cursors().map(|(topic, cursor)| (topic, cursor.partition().index)).collect();
        assigned.into_iter().try_for_each(|(topic, index)| self.source.stop(topic, index))
    }

    /// All records before these have been read.
    pub fn positions(&self) -> Offsets {
        self.source.cursors().map(|(_, cursor)| (cursor.partition(), cursor.position())).collect()
    }

    pub fn is_full(&self) -> bool {
        self.decoding.router.is_full()
    }

    /// Waits for a record, and reads until the batches are full or librdkafka's queue is empty. Returns whether any
    /// position has moved.
    pub fn fill(&mut self, wait: Duration) -> Result<bool, Fault> {
        let shared = self.decoding.shared.clone();
        let mut moved = false;
        for Expired { topic, partition, offsets } in self.source.recover()? {
            shared.health.note_lost(self.policy.skip(&shared.config.topics[topic].name, partition, offsets)?);
            moved = true;
        }
        self.ask_for_schemas()?;
        let mut records = 0;
        let mut horizon = None;
        loop {
            let has_schemas = |topic: usize, record: &Record<'_>| {
                let (key, value) = (record.key(), record.value().unwrap_or_default());
                let Err(Waiting(why)) = self.decoding.readers[topic].prepare(key, value) else { return true };
                let frames =
                    [key.unwrap_or_default(), value].map(|bytes| bytes[..bytes.len().min(FRAME_BYTES)].to_vec());
                self.held.insert((topic, record.partition()), Held { frames, asked: Instant::now(), why });
                false
            };
            match self.source.poll_if(if moved { Duration::ZERO } else { wait }, has_schemas)? {
                Next::Record { topic, partition, record, .. } => {
                    let ts_ms = record.ts_ms();
                    let horizon = *horizon.get_or_insert_with(|| {
                        self.first_record_ms = self.first_record_ms.or(ts_ms);
                        self.decoding.prepare(ts_ms)
                    });
                    let origin = Origin { partition, offset: record.offset(), ts_ms: ts_ms.unwrap_or(0) };
                    self.decoding.take(topic, origin, &record, horizon.of_record(ts_ms));
                    records += 1;
                    moved = true;
                }
                Next::Moved => moved = true,
                Next::Other => {}
                Next::Idle => break,
            }
            if records == 0 || self.is_full() {
                break;
            }
        }
        ::metrics::counter!(metrics::RECORDS).increment(records);
        Ok(moved)
    }

    /// Goes on with the partitions whose schemas have come, and shows why the others wait.
    fn ask_for_schemas(&mut self) -> Result<(), Fault> {
        if self.held.is_empty() {
            return Ok(());
        }
        let mut ready = Vec::new();
        for (&(topic, index), held) in self.held.iter_mut().filter(|(_, held)| held.asked.elapsed() >= SCHEMA_INTERVAL)
        {
            held.asked = Instant::now();
            match self.decoding.readers[topic].prepare(Some(&held.frames[0]), &held.frames[1]) {
                Ok(()) => ready.push((topic, index)),
                Err(Waiting(why)) => held.why = why,
            }
        }
        for (topic, index) in ready {
            self.held.remove(&(topic, index));
            self.source.release(topic, index)?;
        }
        let Shared { config, health, .. } = &*self.decoding.shared;
        let problem = self.held.first_key_value().map(|((topic, index), Held { why, .. })| {
            format!("partition {index} of {:?} waits, because {why}", config.topics[*topic].name)
        });
        health.report(Task::Schema, problem);
        Ok(())
    }

    /// Each tablet's share of what has been read since the last call, by shard.
    pub fn take_round(&mut self) -> Vec<Records> {
        let ranges: Vec<_> = self.source.cursors_mut().filter_map(|cursor| cursor.take_range()).collect();
        let first_record_ms = self.first_record_ms.take();
        let mut batches = self.decoding.router.take();
        let read_ms = Some(now_ms());
        batches.iter_mut().for_each(|batch| batch.read_ms = read_ms);
        batches.into_iter().map(|batch| Records { ranges: ranges.clone(), batch, first_record_ms }).collect()
    }
}

impl Decoding {
    /// Does what is too slow to do for each record.
    fn prepare(&mut self, first_record_ms: Option<i64>) -> Horizon {
        let Shared { config, registry, watermarks, .. } = &*self.shared;
        if let Some(ts_ms) = first_record_ms {
            watermarks.note_record_time(ts_ms);
        }
        let version = registry.kinds_version();
        if std::mem::replace(&mut self.kinds_version, version) != version {
            self.router.kinds = registry.kinds();
        }
        Horizon { now_ms: now_ms(), max_future: config.max_future }
    }

    fn take(&mut self, topic: usize, origin: Origin, record: &Record<'_>, horizon: Horizon) {
        // A key without a value is a tombstone, which only tells a compacted topic to drop that key.
        if record.value().is_none() && record.key().is_some() {
            return count_skipped("tombstone", 1);
        }
        let mut refusals = Refusals::default();
        let context = RecordContext { key: record.key(), ts_ms: record.ts_ms() };
        let skipped = self.readers[topic].record(record.value().unwrap_or_default(), context, |event| {
            refusals
                .note(event.and_then(|event| horizon.admit(event)).and_then(|event| self.router.add(event, origin)));
        });
        count_skipped("where", skipped.unwanted);
        count_skipped("no_position", skipped.without_position);
        if refusals.invalid() > 0 {
            if record.headers().iter().any(|(name, _)| name.to_bytes() == ATOMIC_HEADER.as_bytes()) {
                self.router.take_back(origin);
            }
            self.router.reject(origin, refusals.invalid());
            if origin.offset >= self.reported.get(origin.partition).unwrap_or(0) {
                self.shared.rejections.report(&self.shared.config.topics[topic], origin, record, &refusals);
            }
        }
    }
}

#[inline]
fn count_skipped(reason: &'static str, count: u64) {
    if count > 0 {
        ::metrics::counter!(metrics::SKIPPED, "reason" => reason).increment(count);
    }
}
