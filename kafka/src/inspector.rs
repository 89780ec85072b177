//! Questions about topics. Each call blocks, for a few seconds at most.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use crate::{Connection, Context, Error, LogId, Result, describe};

const TIMEOUT: Duration = Duration::from_secs(2);

/// It has connections of its own, because on a consumer's a question would queue behind a waiting fetch.
pub struct Inspector {
    client: BaseConsumer<Context>,
    context: Context,
    connection: Connection,
}

impl Inspector {
    pub fn new(connection: &Connection) -> Result<Self> {
        let context = Context::default();
        // Committed ends would be the last stable offsets, which can trail an acknowledged write.
        // With a group, dropping the client would wait for a broker.
        let required = [("isolation.level", "read_uncommitted"), ("group.id", "")];
        // So that a broker that has left the cluster is soon no longer waited for.
        let client =
            connection.client(context.clone(), &[("topic.metadata.refresh.interval.ms", "10000")], &required)?;
        Ok(Self { client, context, connection: connection.clone() })
    }

    pub(crate) fn outcome<T>(&self, result: std::result::Result<T, impl std::fmt::Display>) -> Result<T> {
        // Errors and logs queue up until they are polled.
        for _ in 0..if result.is_ok() { 1 } else { 100 } {
            self.client.poll(Duration::ZERO);
        }
        result.map_err(|error| self.context.explain(&self.connection, error))
    }

    /// Asks the broker afresh. Partitions are numbered from 0.
    pub fn partition_count(&self, topic: &str) -> Result<i32> {
        Ok(self.leaders(topic)?.len() as i32)
    }

    /// By partition, the broker that leads it. It asks the broker afresh.
    pub fn leaders(&self, topic: &str) -> Result<BTreeMap<i32, i32>> {
        let metadata = self.outcome(self.client.fetch_metadata(Some(topic), TIMEOUT))?;
        let found = metadata.topics().first().ok_or_else(|| Error::NoTopic(topic.into()))?;
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(found.partitions().iter().map(|partition| (partition.id(), partition.leader())).collect()),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Err(Error::NoTopic(topic.into())),
            Some(RDKafkaErrorCode::TopicAuthorizationFailed) => Err(Error::Denied(topic.into())),
            Some(code) => self.outcome(Err(format!("topic {topic:?}: {code}"))),
        }
    }

    pub fn log_id(&self, topic: &str) -> Result<LogId> {
        let topic_id = match describe::topic_id(self.client.client(), topic, TIMEOUT) {
            Err(RDKafkaErrorCode::UnknownTopicOrPartition) => return Err(Error::NoTopic(topic.into())),
            described => self.outcome(described)?,
        };
        let cluster =
            self.outcome(describe::cluster_id(self.client.client(), TIMEOUT).ok_or("the cluster did not give its id"))?;
        Ok(LogId::new(topic, &cluster, topic_id))
    }

    /// The high watermark of each partition: all that Kafka has acknowledged is before it.
    pub fn ends(&self, topic: &str, partitions: i32) -> Result<Vec<i64>> {
        self.offsets(topic, partitions, Offset::End)
    }

    /// The offsets that each partition has.
    pub fn bounds(&self, topic: &str) -> Result<Vec<Range<i64>>> {
        let partitions = self.partition_count(topic)?;
        let starts = self.offsets(topic, partitions, Offset::Beginning)?;
        Ok(starts.into_iter().zip(self.ends(topic, partitions)?).map(|(start, end)| start..end).collect())
    }

    fn offsets(&self, topic: &str, partitions: i32, which: Offset) -> Result<Vec<i64>> {
        let mut asked = TopicPartitionList::new();
        asked.add_partition_range(topic, 0, partitions - 1);
        self.outcome(asked.set_all_offsets(which))?;
        // A broker names itself the leader of a new partition a moment before it answers for it.
        let is_new = |error: &KafkaError| error.rdkafka_error_code() == Some(RDKafkaErrorCode::NotLeaderForPartition);
        let briefly = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(20);
        let ask = || self.client.offsets_for_times(asked.clone(), TIMEOUT);
        let found = self.outcome(ask.retry(briefly).when(is_new).call())?;
        let offset =
            |index| match found.find_partition(topic, index).map(|partition| (partition.error(), partition.offset())) {
                Some((Ok(()), Offset::Offset(offset))) => Ok(offset),
                other => self.outcome(Err(format!("partition {index} of {topic:?} gave no offset: {other:?}"))),
            };
        (0..partitions).map(offset).collect()
    }

    /// Removes a partition's records before an offset.
    pub fn trim(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let before = self.outcome(crate::reader::list_of([(topic, partition, offset)]))?;
        let (admin, options) = self.admin()?;
        let trimmed = futures_executor::block_on(admin.delete_records(&before, &options));
        self.outcome(trimmed.and_then(|list| list.elements().iter().try_for_each(|partition| partition.error())))
    }

    /// The client ids in a consumer group, in order and each once.
    pub fn members(&self, group: &str) -> Result<Vec<String>> {
        let members = self.outcome(describe::members(self.client.client(), group, TIMEOUT))?;
        Ok(std::collections::BTreeSet::from_iter(members).into_iter().collect())
    }

    pub(crate) fn admin(&self) -> Result<(AdminClient<Context>, AdminOptions)> {
        let options = AdminOptions::new().request_timeout(Some(2 * TIMEOUT)).operation_timeout(Some(TIMEOUT));
        Ok((self.connection.client(self.context.clone(), &[], &[])?, options))
    }
}
