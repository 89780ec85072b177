//! A place in a consumer group. It learns its share of the partitions and fetches none, which a `Reader` does faster.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::reader::list_of;
use crate::{Connection, Context, Result};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Topics and partitions.
pub type Share = Vec<(String, i32)>;

/// What the group has committed for one partition.
pub struct Commit {
    pub offset: i64,
    /// Kafka keeps this text with the offset.
    pub metadata: String,
}

#[derive(Default)]
struct Listener {
    context: Context,
    share: Mutex<Option<Share>>,
    /// Set from when Kafka denies something until the member gets a share.
    denied: Mutex<Option<KafkaError>>,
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
            *self.denied.lock() = None;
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
    group: String,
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
        Ok(Self { consumer: ManuallyDrop::new(consumer), connection: connection.clone(), group: group.into() })
    }

    /// Call it often. Returns this member's share after each rebalance.
    pub fn poll(&self) -> Option<Share> {
        // Each call takes one event, and does not say whether there was one.
        for _ in 0..4 {
            if let Some(Err(error)) = self.consumer.poll(Duration::ZERO) {
                tracing::debug!("Kafka: {error}");
                if error.rdkafka_error_code() == Some(RDKafkaErrorCode::GroupAuthorizationFailed) {
                    *self.consumer.context().denied.lock() = Some(error);
                }
            }
        }
        self.consumer.context().share.lock().take()
    }

    /// Why Kafka keeps this member out of its group, if it does.
    pub fn problem(&self) -> Option<String> {
        let denied = self.consumer.context().denied.lock();
        denied.as_ref().map(|error| format!("this user needs the right to Read the group {:?}: {error}", self.group))
    }

    pub fn committed(&self, topic: &str, partition: i32) -> Result<Option<Commit>> {
        let asked = list_of([(topic, partition, 0)]).and_then(|list| self.consumer.committed_offsets(list, TIMEOUT));
        let found = asked.and_then(|list| list.elements()[0].error().map(|()| list.clone()));
        let list = found.map_err(|error| self.consumer.context().context.explain(&self.connection, error))?;
        let found = &list.elements()[0];
        let Offset::Offset(offset) = found.offset() else { return Ok(None) };
        Ok(Some(Commit { offset, metadata: found.metadata().into() }))
    }

    /// It may be lost, and Kafka refuses it from a member that the group has dropped.
    pub fn commit(&self, commits: &[(&str, i32, Commit)]) {
        let list = list_of(commits.iter().map(|(topic, partition, commit)| (*topic, *partition, commit.offset)));
        let list = list.ok().filter(|list| list.count() > 0);
        for (mut element, (_, _, commit)) in list.iter().flat_map(TopicPartitionList::elements).zip(commits) {
            element.set_metadata(&commit.metadata);
        }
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
