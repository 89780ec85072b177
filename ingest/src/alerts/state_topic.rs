//! The topic of judgements, in which each tablet writes to one partition.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use hexwake_kafka::{
    Connection, Error, Inspector, MAX_FEED_RECORD_BYTES, Next, Result, Scan, Transactions, has_reached,
};
use hexwake_model::random_id;
use hexwake_model::stored::{Offset, OutboxEntry, StateRecord, StreamPosition};
use parking_lot::Mutex;
use prost::Message;

use crate::Config;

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

    /// The values of the records that hold an entry's judgement.
    pub fn pack(&self, stream: u64, entry: &OutboxEntry) -> impl Iterator<Item = Vec<u8>> {
        let parts = entry.judgement.chunks(MAX_FEED_RECORD_BYTES);
        let count = parts.len() as u32;
        (0..).zip(parts).map(move |(part, bytes)| {
            let (number, publisher, more) = (entry.number, self.publisher, part + 1 < count);
            StateRecord { stream, number, publisher, part, more, judgement: bytes.into() }.encode_to_vec()
        })
    }

    /// Where a stream's unread records may be. `shard` chooses a partition for a stream that has none in this topic.
    fn unread(&self, inspector: &Inspector, position: StreamPosition, shard: u32) -> Result<(Offset, Range<i64>)> {
        let bounds = inspector.bounds(&self.name)?;
        let log = inspector.log_id(&self.name)?.0;
        let first = Offset { log, partition: (shard as usize % bounds.len()) as i32, next: 0, last: None };
        let is_here = |offset: &Offset| offset.log == log && (offset.partition as usize) < bounds.len();
        let known = position.offset.filter(is_here).unwrap_or(first);
        let Range { start, end } = bounds[known.partition as usize];
        Ok((known, known.next.clamp(start, end)..end))
    }

    /// Whether records have expired that may have been the stream's, after its position.
    pub fn has_gap(&self, inspector: &Inspector, position: StreamPosition, shard: u32) -> Result<bool> {
        self.unread(inspector, position, shard).map(|(known, unread)| known.next < unread.start)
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
        let (offset, unread) = self.unread(inspector, position, shard)?;
        let mut published = Published { number: 0, publisher: 0, offset: Offset { next: unread.start, ..offset } };
        if unread.is_empty() {
            return Ok(published);
        }
        let mut scan = self.scan.lock();
        let scan = match &mut *scan {
            Some(scan) => scan,
            none => none.insert(Scan::new(&self.kafka, FETCH_WAIT)?),
        };
        let [from, goal] = [unread.start, unread.end].map(|next| Next::from([(offset.partition, next)]));
        // By stream: the next part, and those before it.
        let mut unfinished = HashMap::<u64, (u32, Vec<u8>)>::new();
        let reached =
            scan.read(&self.name, [&from, &goal], if whole { PATIENCE } else { SHORT_PATIENCE }, |record| {
                let Ok(found) = StateRecord::decode(record.value().unwrap_or_default()) else { return true };
                let (next_part, mut judgement) = unfinished.remove(&found.stream).unwrap_or_default();
                // If the topic has expired in the middle of a judgement, the rest of that one is passed over.
                if found.part != next_part {
                    return true;
                }
                judgement.extend(found.judgement);
                if found.more {
                    unfinished.insert(found.stream, (next_part + 1, judgement));
                    return true;
                }
                if found.stream == position.stream {
                    (published.number, published.publisher) = (found.number, found.publisher);
                    published.offset.next = record.offset() + 1;
                }
                take(found.stream, &judgement)
            })?;
        if whole && !has_reached(&reached, &goal) {
            return Err(Error::Unavailable(format!(
                "cannot read the topic {:?} to its end: Kafka is slow, or a transaction there is still open",
                self.name
            )));
        }
        Ok(published)
    }
}
