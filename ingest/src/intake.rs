//! Reads records, decodes them, and hands their events to the router.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hexwake_kafka::{Polled, Reader, Record};
use hexwake_model::decode::{Decoder, Horizon, RecordContext};
use hexwake_model::time::now_ms;
use hexwake_model::{Invalid, Offsets, Partition};
use rdkafka::types::RDKafkaErrorCode;

use crate::fault::Fault;
use crate::progress::Progress;
use crate::rejections::Rejections;
use crate::router::Router;
use crate::{Config, metrics};

#[derive(Clone, Copy)]
pub struct Assigned {
    partition: Partition,
    pub next: i64,
    /// When Kafka said that `next` is not in the partition.
    pub out_of_range: Option<Instant>,
}

struct Input {
    decoder: Decoder,
    /// By partition number.
    partitions: Vec<Option<Assigned>>,
}

pub struct Intake {
    pub reader: Arc<Reader>,
    pub router: Router,
    pub rejections: Arc<Rejections>,
    /// The invalid records before these offsets were reported by an earlier run.
    pub reported: Offsets,
    config: Arc<Config>,
    /// In the order of the configured topics.
    inputs: Vec<Input>,
}

impl Intake {
    pub fn new(config: Arc<Config>, reader: Reader, router: Router, rejections: Arc<Rejections>) -> Self {
        let input =
            |topic: &crate::Topic| Input { decoder: Decoder::new(topic.format.clone()), partitions: Vec::new() };
        let inputs = config.topics.iter().map(input).collect();
        Self { inputs, config, reader: reader.into(), router, rejections, reported: Offsets::default() }
    }

    /// `topic` is its place in the configuration.
    pub fn read_from(&mut self, topic: usize, partition: Partition, next: i64) -> Result<(), Fault> {
        let (name, partitions) = (&self.config.topics[topic].name, &mut self.inputs[topic].partitions);
        let place = format!("partition {} of {name:?}", partition.index);
        let failed = |error| Fault { cause: "kafka", detail: format!("cannot read {place}: {error}") };
        self.reader.read_from(name, partition.index, next).map_err(failed)?;
        tracing::debug!("reading {place} from offset {next}");
        partitions.resize(partitions.len().max(partition.index as usize + 1), None);
        partitions[partition.index as usize] = Some(Assigned { partition, next, out_of_range: None });
        Ok(())
    }

    /// Stops reading, and drops the events that have not been taken.
    pub fn reset(&mut self) -> Result<(), Fault> {
        let read = self.positions();
        self.reported.extend(read.iter());
        self.router.take();
        self.inputs.iter_mut().for_each(|input| input.partitions.clear());
        self.reader
            .stop_reading()
            .map_err(|error| Fault { cause: "kafka", detail: format!("cannot stop reading: {error}") })
    }

    pub fn assigned(&mut self, topic: usize, index: i32) -> Option<&mut Assigned> {
        self.inputs[topic].partitions.get_mut(index as usize)?.as_mut()
    }

    fn all(&self) -> impl Iterator<Item = (&str, &Assigned)> {
        let topics = self.config.topics.iter().zip(&self.inputs);
        topics.flat_map(|(topic, input)| {
            input.partitions.iter().flatten().map(|assigned| (topic.name.as_str(), assigned))
        })
    }

    /// Each with the name of its topic.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, Partition)> {
        self.all().map(|(topic, assigned)| (topic, assigned.partition))
    }

    /// The router has been given all records before these.
    pub fn positions(&self) -> Offsets {
        self.all().map(|(_, assigned)| (assigned.partition, assigned.next)).collect()
    }

    pub fn is_out_of_range(&self) -> bool {
        self.all().any(|(_, assigned)| assigned.out_of_range.is_some())
    }

    /// Waits for a record, and reads until the batches are full or librdkafka's queue is empty. Returns whether any
    /// offset moved, and the time of the first record.
    pub fn fill(&mut self, wait: Duration, progress: &Progress) -> (bool, Option<i64>) {
        let reader = self.reader.clone();
        let (mut moved, mut records, mut first) = (false, 0, None);
        while let Some(polled) = reader.poll(if moved { Duration::ZERO } else { wait }) {
            match polled {
                Polled::Record(record) => {
                    let horizon = || (Horizon { now_ms: now_ms(), max_future: self.config.max_future }, record.ts_ms());
                    let (horizon, _) = *first.get_or_insert_with(horizon);
                    self.take(&record, horizon);
                    records += 1;
                }
                Polled::End(end) => {
                    if let Some(assigned) = self.source_of(&end) {
                        let before = assigned.next;
                        assigned.next = before.max(end.offset());
                        moved |= assigned.next > before;
                    }
                }
                Polled::OutOfRange(error) => {
                    self.source_of(&error).into_iter().for_each(|assigned| assigned.out_of_range = Some(Instant::now()))
                }
                // The watcher reports a broker that is away.
                Polled::Trouble(RDKafkaErrorCode::BrokerTransportFailure | RDKafkaErrorCode::AllBrokersDown, _) => {}
                Polled::Trouble(code, detail) => tracing::warn!("Kafka: {code}: {detail}"),
            }
            moved |= records > 0;
            if records == 0 || self.router.is_full() {
                break;
            }
        }
        ::metrics::counter!(metrics::RECORDS).increment(records);
        let first_ms = first.and_then(|(_, ts_ms)| ts_ms).inspect(|ts_ms| progress.note_record_time(*ts_ms));
        (moved, first_ms)
    }

    fn topic_of(&self, record: &Record<'_>) -> Option<usize> {
        match &self.config.topics[..] {
            [_] => Some(0),
            topics => topics.iter().position(|topic| topic.name.as_bytes() == record.topic()),
        }
    }

    fn source_of(&mut self, record: &Record<'_>) -> Option<&mut Assigned> {
        self.assigned(self.topic_of(record)?, record.partition())
    }

    fn take(&mut self, record: &Record<'_>, horizon: Horizon) {
        let topic = self.topic_of(record).expect("only configured topics are assigned");
        let Input { decoder, partitions } = &mut self.inputs[topic];
        let Some(Some(assigned)) = partitions.get_mut(record.partition() as usize) else { return };
        let (partition, offset) = (assigned.partition, record.offset());
        assigned.next = offset + 1;

        let mut refusals: Vec<(usize, Invalid)> = Vec::new();
        let mut index = 0;
        let context = RecordContext { key: record.key(), ts_ms: record.ts_ms() };
        decoder.record(record.value().unwrap_or_default(), context, |event| {
            if let Err(invalid) =
                event.and_then(|event| horizon.admit(event)).and_then(|event| self.router.add(event, partition, offset))
            {
                self.router.reject(partition, offset);
                if offset >= self.reported.get(partition).unwrap_or(0) {
                    ::metrics::counter!(metrics::REJECTED, "cause" => invalid.cause.name()).increment(1);
                    refusals.extend((refusals.len() < Rejections::MAX_PER_RECORD).then_some((index, invalid)));
                }
            }
            index += 1;
        });
        if !refusals.is_empty() {
            self.rejections.report(&self.config.topics[topic], record, index, &refusals);
        }
    }
}

/// Goes on without offsets that Kafka no longer has, if that is allowed.
pub fn skip_expired(
    config: &Config,
    progress: &Progress,
    topic: &str,
    partition: i32,
    offsets: Range<i64>,
) -> Result<(), Fault> {
    let missing = format!(
        "offsets {} to {} of partition {partition} of {topic:?} left Kafka before they were read",
        offsets.start,
        offsets.end - 1
    );
    match (config.embedded_log, config.skip_missing) {
        (Some(_), _) => tracing::error!(
            "RECORDS LOST: {missing}. The embedded broker keeps only 5 MiB a partition and cannot slow a producer: \
             produce more slowly, or use /v1/write or a real Kafka"
        ),
        (None, true) => tracing::warn!("{missing}; skipping them, as --skip-missing asks"),
        (None, false) => {
            let detail = format!("{missing}. To go on without them, restart once with --skip-missing");
            return Err(Fault { cause: "expired", detail });
        }
    }
    progress.note_lost((offsets.end - offsets.start) as u64);
    Ok(())
}

pub fn truncated(topic: &str, partition: i32, next: i64) -> Fault {
    let detail = format!(
        "partition {partition} of {topic:?} was cut back to before offset {next}, where the store had come, so Kafka has lost \
         records. Make the topic anew, then restart once with --skip-missing"
    );
    Fault { cause: "truncated", detail }
}
