//! The topic of judgements, in which each tablet writes to one partition.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use hexwake_kafka::{
    Connection, Error, Inspector, MAX_FEED_RECORD_BYTES, Next, Result, Scan, Transactions, has_reached,
};
use hexwake_model::random_id;
use hexwake_model::stored::{Offset, OriginalRecord, OutboxEntry, StateRecord, StreamPosition};
use parking_lot::Mutex;
use prost::Message;

use crate::config::Config;

const FETCH_WAIT: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(10);
/// A replica that only tidies its outbox does not wait for a transaction that has been left open.
const SHORT_PATIENCE: Duration = Duration::from_millis(300);

pub struct StateTopic {
    pub name: String,
    alerts_topic: String,
    input_topics: Vec<String>,
    kafka: Connection,
    /// Marks this process's records.
    pub publisher: u64,
    scan: Mutex<Option<Scan>>,
}

/// How far a stream has been published.
pub struct Published {
    /// 0 if nothing was found.
    pub number: u64,
    /// Of that judgement.
    pub publisher: u64,
    /// Where to read on from.
    pub offset: Offset,
}

impl StateTopic {
    pub fn new(config: &Config) -> Self {
        Self {
            name: config.state_topic(),
            alerts_topic: config.alerts_topic.clone(),
            input_topics: config.topic_names(),
            kafka: config.kafka.clone(),
            publisher: random_id(),
            scan: Mutex::default(),
        }
    }

    /// Makes both topics if they are missing, and returns where this one's partitions end.
    pub fn ensure(&self, inspector: &Inspector, shards: u32) -> Result<Vec<Offset>> {
        inspector.ensure_topic(&self.alerts_topic)?;
        // A backup can be restored for as long as the input reaches back to it, and then needs the judgements since.
        let of_inputs = self.input_topics.iter().map(|topic| inspector.retention(topic));
        let needed = of_inputs.collect::<Result<Vec<_>>>()?.into_iter().flatten().max();
        let ends = inspector.ends(&self.name, inspector.ensure_topic_of(&self.name, shards as i32, needed)?)?;
        if inspector.retention(&self.name)?.is_some_and(|own| Some(own) < needed) {
            tracing::warn!(
                "{:?} has a shorter retention.ms than the input, so a backup that is older would raise alerts again",
                self.name
            );
        }
        let log = inspector.log_id(&self.name)?.0;
        Ok((0..).zip(ends).map(|(partition, next)| Offset { log, partition, next, last: None }).collect())
    }

    /// Shuts out every earlier publisher of the stream.
    pub fn take_over(&self, stream: u64) -> Result<Transactions> {
        Transactions::open(&self.kafka, &format!("hexwake.alerts.{stream:016x}"))
    }

    /// The record of an entry's judgement.
    pub fn record_of(&self, stream: u64, entry: &OutboxEntry) -> StateRecord {
        let (number, publisher, judgement) = (entry.number, self.publisher, entry.judgement.clone());
        StateRecord { stream, number, publisher, judgement, ..StateRecord::default() }
    }

    /// Where to read a stream from, and what its partition has. `shard` chooses one for a stream that has none in this topic.
    fn unread(&self, inspector: &Inspector, position: StreamPosition, shard: u32) -> Result<(Offset, Range<i64>)> {
        let bounds = inspector.bounds(&self.name)?;
        let log = inspector.log_id(&self.name)?.0;
        let first = Offset { log, partition: (shard as usize % bounds.len()) as i32, next: 0, last: None };
        let is_here = |offset: &Offset| offset.log == log && (offset.partition as usize) < bounds.len();
        let known = position.offset.filter(is_here).unwrap_or(first);
        let bounds = bounds[known.partition as usize].clone();
        Ok((Offset { next: known.next.min(bounds.end), ..known }, bounds))
    }

    /// Whether records have expired that may have been the stream's, after its position.
    pub fn has_gap(&self, inspector: &Inspector, position: StreamPosition, shard: u32) -> Result<bool> {
        let (known, bounds) = self.unread(inspector, position, shard)?;
        let mut start = bounds.start;
        if known.next < start {
            self.scan((known.partition, 0), bounds, false, |_, original| {
                start = start.min(original.offset);
                false
            })?;
        }
        Ok(known.next < start)
    }

    /// Shows `take` each judgement in the stream's partition from its position on, with the stream that it is of. It stops
    /// early if `take` returns false.
    ///
    /// With `whole`, it fails unless it has read all that there is.
    pub fn read(
        &self,
        inspector: &Inspector,
        (position, shard): (StreamPosition, u32),
        whole: bool,
        mut take: impl FnMut(u64, &[u8]) -> bool,
    ) -> Result<Published> {
        let (offset, bounds) = self.unread(inspector, position, shard)?;
        let mut published = Published { number: 0, publisher: 0, offset };
        self.scan((offset.partition, offset.next), bounds, whole, |record, original| {
            if record.stream == position.stream {
                (published.number, published.publisher) = (record.number, record.publisher);
                published.offset.next = original.offset + 1;
            }
            take(record.stream, &record.judgement)
        })?;
        Ok(published)
    }

    /// Shows `take` a partition's judgements from the offset `next` on, joined from their parts, and in the order in which they
    /// were first written. Returns the offset before which no judgement is cut off by the end of `bounds`.
    pub fn scan(
        &self,
        (partition, mut next): (i32, i64),
        bounds: Range<i64>,
        whole: bool,
        mut take: impl FnMut(StateRecord, OriginalRecord) -> bool,
    ) -> Result<i64> {
        let (from, mut whole_until) = (next.max(bounds.start), bounds.end);
        if from >= bounds.end {
            return Ok(whole_until);
        }
        let mut scan = self.scan.lock();
        let scan = match &mut *scan {
            Some(scan) => scan,
            none => none.insert(Scan::new(&self.kafka, FETCH_WAIT)?),
        };
        let [from, goal] = [from, bounds.end].map(|next| Next::from([(partition, next)]));
        // Copies lie behind newer records, so they get a pass of their own.
        let passes: &[bool] = if next < bounds.start { &[true, false] } else { &[false] };
        for &wants_copies in passes {
            let (mut joiner, mut is_wanted) = (Joiner::default(), true);
            let patience = if whole { PATIENCE } else { SHORT_PATIENCE };
            let reached = scan.read(&self.name, [&from, &goal], patience, |record| {
                let part = StateRecord::decode(record.value().unwrap_or_default()).ok();
                let part = part.filter(|part| part.original.is_some() == wants_copies && record.offset() < bounds.end);
                if let Some(joined) = part.and_then(|part| joiner.add(part, record.offset())) {
                    let here = OriginalRecord { offset: record.offset(), ts_ms: record.ts_ms().unwrap_or_default() };
                    let original = joined.original.unwrap_or(here);
                    if original.offset >= next {
                        next = original.offset + 1;
                        is_wanted = take(joined, original);
                    }
                }
                is_wanted
            })?;
            if !is_wanted || !whole && !has_reached(&reached, &goal) {
                break;
            }
            if !has_reached(&reached, &goal) {
                return Err(Error::Unavailable(format!(
                    "cannot read the topic {:?} to its end: Kafka is slow, or a transaction there is still open",
                    self.name
                )));
            }
            whole_until = joiner.0.into_values().map(|(first_offset, _)| first_offset).fold(whole_until, i64::min);
        }
        Ok(whole_until)
    }
}

/// The values of the records that hold a judgement.
pub fn split(mut record: StateRecord) -> Vec<Vec<u8>> {
    let judgement = std::mem::take(&mut record.judgement);
    let parts = judgement.chunks(MAX_FEED_RECORD_BYTES);
    let count = parts.len() as u32;
    let encode = |(part, bytes): (u32, &[u8])| {
        StateRecord { part, more: part + 1 < count, judgement: bytes.into(), ..record }.encode_to_vec()
    };
    (0..).zip(parts).map(encode).collect()
}

/// By stream: the offset of an unfinished judgement's first part, and its parts so far.
#[derive(Default)]
struct Joiner(HashMap<u64, (i64, StateRecord)>);

impl Joiner {
    /// Returns the judgement that this part completes.
    fn add(&mut self, mut part: StateRecord, mut offset: i64) -> Option<StateRecord> {
        let earlier = self.0.remove(&part.stream);
        if part.part > 0 {
            // If the topic has expired in the middle of a judgement, the rest of that one is passed over.
            let (first_offset, mut earlier) = earlier.filter(|(_, earlier)| earlier.part + 1 == part.part)?;
            earlier.judgement.append(&mut part.judgement);
            (offset, part.judgement) = (first_offset, earlier.judgement);
        }
        if part.more {
            self.0.insert(part.stream, (offset, part));
            return None;
        }
        Some(part)
    }
}
