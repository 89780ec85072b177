//! A place in a consumer group. It learns its share of the partitions and fetches none, which a `Reader` does faster.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::reader::list_of;
use crate::{Connection, Context, Result};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Topics and partitions.
pub type Share = Vec<(String, i32)>;

#[derive(Default)]
struct Listener {
    context: Context,
    share: Mutex<Option<Share>>,
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ConsumerContext for Listener {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        // The group waits for one of these calls, whatever becomes of it.
        let _ = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            *self.share.lock() =
                Some(list.elements().iter().map(|given| (given.topic().into(), given.partition())).collect());
            consumer.assign(&TopicPartitionList::new())
        } else {
            consumer.unassign()
        };
    }
}

pub struct Membership {
    /// Dropping it could wait 45 s for a broker that is down.
    consumer: ManuallyDrop<BaseConsumer<Listener>>,
    connection: Connection,
}

impl Membership {
    /// The others know this member by `name`.
    pub fn join(connection: &Connection, group: &str, name: &str, topics: &[&str]) -> Result<Self> {
        // Brokers allow no shorter session by default.
        let defaults = [
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "500"),
            ("topic.metadata.refresh.interval.ms", "3000"),
        ];
        let required = [
            ("group.id", group),
            ("client.id", name),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "roundrobin"),
            ("enable.auto.commit", "false"),
        ];
        let consumer: BaseConsumer<_> = connection.client(Listener::default(), &defaults, &required)?;
        consumer.subscribe(topics).map_err(|error| consumer.context().context.explain(connection, error))?;
        Ok(Self { consumer: ManuallyDrop::new(consumer), connection: connection.clone() })
    }

    /// Call it often. Returns this member's share after each rebalance.
    pub fn poll(&self) -> Option<Share> {
        // Each call takes one event, and does not say whether there was one.
        for _ in 0..4 {
            if let Some(Err(error)) = self.consumer.poll(Duration::ZERO) {
                tracing::debug!("Kafka: {error}");
            }
        }
        self.consumer.context().share.lock().take()
    }

    pub fn committed(&self, topic: &str, partition: i32) -> Result<Option<i64>> {
        let asked = list_of([(topic, partition, 0)]).and_then(|list| self.consumer.committed_offsets(list, TIMEOUT));
        let found = asked.and_then(|list| list.elements()[0].error().map(|()| list.elements()[0].offset()));
        let found = found.map_err(|error| self.consumer.context().context.explain(&self.connection, error))?;
        Ok(if let Offset::Offset(offset) = found { Some(offset) } else { None })
    }

    /// It may be lost, and Kafka refuses it from a member that the group has dropped.
    pub fn commit<'a>(&self, offsets: impl IntoIterator<Item = (&'a str, i32, i64)>) {
        let list = list_of(offsets).ok().filter(|list| list.count() > 0);
        if let Some(Err(error)) = list.map(|list| self.consumer.commit(&list, CommitMode::Async)) {
            tracing::debug!("cannot commit offsets: {error}");
        }
    }
}

/// Leaves the group, so that the others need not wait for the session to end.
impl Drop for Membership {
    fn drop(&mut self) {
        let started = Instant::now();
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() && started.elapsed() < TIMEOUT {
                self.consumer.poll(Duration::from_millis(20));
            }
        }
    }
}
