//! Reads a small compacted topic from its start.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, GroupAuthorizationFailed, Resolve};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::{Connection, Context, Error, Result};

const MAX_SILENCE: Duration = Duration::from_secs(10);

pub struct Tail {
    consumer: BaseConsumer<Context>,
    connection: Connection,
    topic: String,
}

impl Tail {
    /// Shows `take` the value and the timestamp of every record that there is. It blocks, for `fetch_wait` at least. A longer one
    /// costs less while the topic is followed.
    pub fn read_all(
        connection: &Connection,
        topic: &str,
        partitions: i32,
        fetch_wait: Duration,
        mut take: impl FnMut(&[u8], Option<i64>),
    ) -> Result<Self> {
        let required = [("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
        let wait_ms = fetch_wait.as_millis().to_string();
        let defaults = [
            ("group.id", "hexwake"),
            ("fetch.wait.max.ms", &wait_ms),
            ("auto.offset.reset", "earliest"),
            ("check.crcs", "true"),
        ];
        let consumer = connection.client(Context::default(), &defaults, &required)?;
        let tail = Self { consumer, connection: connection.clone(), topic: topic.into() };
        let mut all = TopicPartitionList::new();
        all.add_partition_range(topic, 0, partitions - 1);
        all.set_all_offsets(Offset::Beginning)
            .and_then(|()| tail.consumer.assign(&all))
            .map_err(|error| tail.failed(error))?;

        let (mut unfinished, mut heard) = (Vec::from_iter(0..partitions), Instant::now());
        while !unfinished.is_empty() {
            match tail.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => {
                    show(&record, &mut take);
                    heard = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(index))) => unfinished.retain(|other| *other != index),
                Some(Err(error)) if !is_harmless(&error) => return Err(tail.failed(error)),
                _ if heard.elapsed() > MAX_SILENCE => return Err(tail.failed("it timed out")),
                _ => {}
            }
        }
        Ok(tail)
    }

    /// Shows `take` some of the records that have come since. It does not block.
    pub fn read_more(&self, mut take: impl FnMut(&[u8], Option<i64>)) {
        let records: Vec<_> = std::iter::from_fn(|| self.consumer.poll(Duration::ZERO)).take(1000).flatten().collect();
        records.iter().for_each(|record| show(record, &mut take));
    }

    fn failed(&self, error: impl std::fmt::Display) -> Error {
        self.consumer.context().explain(&self.connection, format!("cannot read {:?}: {error}", self.topic))
    }
}

fn show(record: &BorrowedMessage<'_>, take: &mut impl FnMut(&[u8], Option<i64>)) {
    if let Some(value) = record.payload() {
        take(value, record.timestamp().to_millis());
    }
}

/// librdkafka looks for the group's coordinator even though no group is used, and tries every bootstrap broker.
fn is_harmless(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(GroupAuthorizationFailed | BrokerTransportFailure | AllBrokersDown | Resolve)
    )
}
