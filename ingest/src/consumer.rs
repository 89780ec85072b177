//! Reads records, decodes them, and hands their events to the router.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use hexwake_kafka::{Polled, Reader, Record};
use hexwake_model::decode::{Decoder, Horizon, RecordContext};
use hexwake_model::time::now_ms;
use hexwake_model::{Invalid, Offsets, Partition};
use rdkafka::types::RDKafkaErrorCode;
use tokio_util::sync::CancellationToken;

use crate::progress::{Fault, Progress};
use crate::rejections::Rejections;
use crate::router::{REJECTIONS_SHARD, Router};
use crate::watcher::Sighting;
use crate::{Config, metrics};

/// How long a stop or a new partition can go unnoticed.
const IDLE_WAIT: Duration = Duration::from_millis(10);
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

struct Assigned {
    partition: Partition,
    next: i64,
    /// When Kafka said that `next` is not in the partition.
    out_of_range: Option<Instant>,
}

struct Input {
    decoder: Decoder,
    /// By partition number.
    partitions: Vec<Assigned>,
}

pub struct Consumer {
    config: Arc<Config>,
    reader: Arc<Reader>,
    router: Router,
    rejections: Arc<Rejections>,
    stop: CancellationToken,
    /// In the order of the configured topics.
    inputs: Vec<Input>,
    /// The invalid records before these offsets were reported by an earlier run.
    reported: Offsets,
}

impl Consumer {
    pub fn new(
        config: Arc<Config>,
        reader: Reader,
        router: Router,
        rejections: Arc<Rejections>,
        stop: CancellationToken,
    ) -> Self {
        let inputs = config
            .topics
            .iter()
            .map(|topic| Input { decoder: Decoder::new(topic.format.clone()), partitions: Vec::new() });
        Self {
            inputs: inputs.collect(),
            config,
            reader: reader.into(),
            router,
            rejections,
            stop,
            reported: Offsets::default(),
        }
    }

    /// When this returns, the workers' queues close, and they seal and end.
    pub fn run(mut self, sightings: &Receiver<Sighting>, progress: &Progress) -> Result<(), Fault> {
        self.reported = progress.applied(REJECTIONS_SHARD);
        let mut committed = Instant::now();
        while !self.stop.is_cancelled() && progress.fault().is_none() {
            let mut seal = false;
            for sighting in sightings.try_iter().take(1024) {
                seal |= self.assign(sighting, progress)?;
            }
            let (moved, oldest_record_ms) = self.fill_batches(progress);
            if moved || seal {
                let partitions = self.inputs.iter().flat_map(|input| &input.partitions);
                self.router.send(
                    partitions.map(|assigned| (assigned.partition, assigned.next)).collect(),
                    oldest_record_ms,
                    seal,
                );
            }
            if committed.elapsed() > COMMIT_INTERVAL {
                self.commit(progress);
                committed = Instant::now();
            }
        }
        self.rejections.flush();
        Ok(())
    }

    /// Reads until the batches are full or librdkafka's queue is empty. Returns whether any offset moved,
    /// and the time of the first record.
    fn fill_batches(&mut self, progress: &Progress) -> (bool, Option<i64>) {
        let reader = self.reader.clone();
        let (mut moved, mut records, mut first) = (false, 0, None);
        while let Some(polled) = reader.poll(if moved { Duration::ZERO } else { IDLE_WAIT }) {
            match polled {
                Polled::Record(record) => {
                    let horizon = || (Horizon { now_ms: now_ms(), max_future: self.config.max_future }, record.ts_ms());
                    let (horizon, _) = *first.get_or_insert_with(horizon);
                    self.take(&record, horizon);
                    records += 1;
                }
                Polled::End(end) => {
                    if let Some(assigned) = self.assigned(&end) {
                        let before = assigned.next;
                        assigned.next = before.max(end.offset());
                        moved |= assigned.next > before;
                    }
                }
                Polled::OutOfRange(error) => {
                    self.assigned(&error).into_iter().for_each(|assigned| assigned.out_of_range = Some(Instant::now()))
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

    fn assigned(&mut self, record: &Record<'_>) -> Option<&mut Assigned> {
        let topic = self.topic_of(record)?;
        self.inputs[topic].partitions.get_mut(record.partition() as usize)
    }

    fn take(&mut self, record: &Record<'_>, horizon: Horizon) {
        let topic = self.topic_of(record).expect("only configured topics are assigned");
        let Input { decoder, partitions } = &mut self.inputs[topic];
        let assigned = &mut partitions[record.partition() as usize];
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

    /// Starts a new partition, or one whose offset was out of range. Returns whether the tablets should seal,
    /// so that the place where they began is never forgotten.
    fn assign(&mut self, sighting: Sighting, progress: &Progress) -> Result<bool, Fault> {
        let Sighting { topic, partition, start, end, begin, at } = sighting;
        let (name, partitions) = (&self.config.topics[topic].name, &mut self.inputs[topic].partitions);
        let stored = progress.applied_by_all(partition);
        let mut next = match partitions.get(partition.index as usize) {
            // A sighting from before the error may not show its cause yet.
            Some(assigned) if assigned.out_of_range.is_some_and(|since| since < at) => assigned.next,
            Some(_) => return Ok(false),
            None => stored.unwrap_or(begin),
        };
        let place = format!("partition {} of {name:?}", partition.index);
        if next < start {
            let missing = format!("offsets {next} to {} of {place} left Kafka before they were read", start - 1);
            match (self.config.embedded_log, self.config.skip_missing) {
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
            progress.note_lost((start - next) as u64);
            next = start;
        } else if next > end || partitions.len() > partition.index as usize {
            // An offset that was out of range and has not expired was cut off, even if the log has grown since.
            let detail = format!(
                "{place} was cut back to before offset {next}, where the store had come, so Kafka has lost records. \
                 Make the topic anew, then restart once with --skip-missing"
            );
            return Err(Fault { cause: "truncated", detail });
        }

        let failed = |error| Fault { cause: "kafka", detail: format!("cannot read {place}: {error}") };
        self.reader.read_from(name, partition.index, next).map_err(failed)?;
        tracing::debug!("reading {place} from offset {next}");
        let assigned = Assigned { partition, next, out_of_range: None };
        match partitions.get_mut(partition.index as usize) {
            Some(known) => *known = assigned,
            None => partitions.push(assigned),
        }
        Ok(stored != Some(next) && self.config.embedded_log.is_none())
    }

    fn commit(&self, progress: &Progress) {
        let topics = self.config.topics.iter().zip(&self.inputs);
        let partitions = topics.flat_map(|(topic, input)| {
            input.partitions.iter().map(|assigned| (topic.name.as_str(), assigned.partition))
        });
        let durable: Vec<_> = partitions
            .filter_map(|(topic, partition)| Some((topic, partition.index, progress.durable_in_all(partition)?)))
            .collect();
        if !durable.is_empty()
            && progress.problem().is_none()
            && let Err(error) = self.reader.commit(durable)
        {
            tracing::debug!("cannot commit offsets: {error}");
        }
    }
}
