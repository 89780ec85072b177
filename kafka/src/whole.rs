//! Reads a small compacted topic, whole.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::{Connection, Context, Result};

const MAX_SILENCE: Duration = Duration::from_secs(10);

/// Shows `take` the value of every record. It blocks.
pub fn read_all(connection: &Connection, topic: &str, partitions: i32, mut take: impl FnMut(&[u8])) -> Result<()> {
    let context = Context::default();
    let required = [("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
    let defaults = [("group.id", "hexwake"), ("fetch.wait.max.ms", "20")];
    let consumer: BaseConsumer<Context> = connection.client(context.clone(), &defaults, &required)?;
    let failed = |error: &dyn std::fmt::Display| context.explain(connection, format!("cannot read {topic:?}: {error}"));
    let mut all = TopicPartitionList::new();
    all.add_partition_range(topic, 0, partitions - 1);
    all.set_all_offsets(Offset::Beginning).and_then(|()| consumer.assign(&all)).map_err(|error| failed(&error))?;

    let (mut unfinished, mut heard) = (Vec::from_iter(0..partitions), Instant::now());
    while !unfinished.is_empty() {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) => {
                record.payload().map(&mut take);
                heard = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(index))) => unfinished.retain(|other| *other != index),
            Some(Err(error)) => return Err(failed(&error)),
            None if heard.elapsed() > MAX_SILENCE => return Err(failed(&"it timed out")),
            None => {}
        }
    }
    Ok(())
}
