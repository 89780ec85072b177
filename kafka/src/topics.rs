//! Makes the topics that are missing, and checks the settings of those that exist.

use std::collections::HashMap;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::admin::{AlterConfig, ConfigEntry, ConfigSource, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::types::RDKafkaErrorCode;

use crate::{Error, Inspector, Result};

/// Just under what brokers and producers take by default, so that no service's cap is in the way.
pub const MAX_FEED_RECORD_BYTES: usize = 900_000;
/// What a topic must take for those, since a producer joins records into batches of up to this size.
const MAX_BATCH_BYTES: usize = 1_000_000;
/// Asks for the broker's default.
const DEFAULT: i32 = -1;

/// Kafka trims only a topic whose policy has `delete`. With these, it deletes nothing by itself.
const TRIMMABLE: [(&str, &str); 3] =
    [("cleanup.policy", "compact,delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

type Settings<'a> = &'a [(&'a str, &'a str)];

/// The name of the topic that keeps the erasures of an input topic.
pub fn erasures_topic(input: &str) -> String {
    format!("{input}.erasures")
}

impl Inspector {
    /// Makes the topic if it is missing, with the broker's defaults, and returns its number of partitions.
    pub fn ensure_topic(&self, topic: &str) -> Result<i32> {
        self.ensure(topic, DEFAULT, &[], &[])
    }

    /// The same, for a topic that should have this many partitions if it is new, and keep its records this long.
    pub fn ensure_topic_of(&self, topic: &str, partitions: i32, retention: Option<Duration>) -> Result<i32> {
        let ms = retention.map(|time| i64::try_from(time.as_millis()).unwrap_or(-1).to_string());
        let kept = ms.iter().flat_map(|ms| [("retention.ms", &**ms), ("retention.bytes", "-1")]);
        self.ensure(topic, partitions, &[("cleanup.policy", "delete")], &[&Vec::from_iter(kept)])
    }

    /// [`Duration::MAX`] for no limit, and `None` if this user may not see it.
    pub fn retention(&self, topic: &str) -> Result<Option<Duration>> {
        Ok(self.settings(topic)?.get("retention.ms").map(|ms| ms.parse().map_or(Duration::MAX, Duration::from_millis)))
    }

    /// [`Self::ensure_topic`] for a command that gives up. A first connection, with TLS and SASL, can outlast one try.
    pub fn reach_topic(&self, topic: &str) -> Result<i32> {
        let twice_more = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(2);
        (|| self.ensure_topic(topic)).retry(twice_more).when(|error| matches!(error, Error::Unavailable(_))).call()
    }

    /// Makes the topic if it is missing, for records as large as the brokers allow, up to `max_bytes`.
    pub fn ensure_topic_for_large_records(&self, topic: &str, max_bytes: usize) -> Result<i32> {
        // Hosted services cap it, most of them at 8 MiB.
        let sizes = [max_bytes.to_string(), (8 << 20).to_string()];
        self.ensure(topic, DEFAULT, &[], &[&[("max.message.bytes", &sizes[0])], &[("max.message.bytes", &sizes[1])]])
    }

    /// Makes the topic if it is missing, so that it keeps the last record of each key for ever.
    pub fn ensure_compacted_topic(&self, topic: &str) -> Result<()> {
        let required = [("cleanup.policy", "compact")];
        self.ensure(topic, 1, &required, &[])?;
        let settings = self.settings(topic)?;
        check(topic, &settings, &TRIMMABLE).or_else(|_| check(topic, &settings, &required))
    }

    /// Removes all that a compacted topic has now, once `copy` has written anew what must stay. That gets the number of partitions.
    pub fn replace_compacted(&self, topic: &str, copy: impl FnOnce(i32) -> Result<()>) -> Result<()> {
        // Kafka's call sets all of a topic's own settings at once.
        let own = self.entries(topic)?.into_iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let own = Vec::from_iter(own.filter_map(|entry| Some((entry.name, entry.value?))));
        let alter = |changes: Settings<'_>| {
            let all = own.iter().map(|(name, value)| (&**name, &**value)).chain(changes.iter().copied());
            let config = AlterConfig { specifier: ResourceSpecifier::Topic(topic), entries: all.collect() };
            let (admin, options) = self.admin()?;
            let altered = self.outcome(futures_executor::block_on(admin.alter_configs([&config], &options)))?;
            self.outcome(altered.into_iter().try_for_each(|outcome| outcome.map(drop).map_err(|(_, code)| code)))
        };
        // The copies then start a new file, and the broker can delete the old one. Hosted services refuse so short a time.
        alter(&[&TRIMMABLE[..], &[("segment.ms", "1000")]].concat()).or_else(|_| alter(&TRIMMABLE))?;
        let replace = || {
            let bounds = self.bounds(topic)?;
            // This removes nothing. It shows that trimming is allowed, and that the broker has heard of the change.
            let for_five_seconds = ConstantBuilder::new().with_delay(Duration::from_millis(250)).with_max_times(20);
            (|| self.trim(topic, 0, bounds[0].start)).retry(for_five_seconds).call()?;
            copy(bounds.len() as i32)?;
            (0..).zip(bounds).try_for_each(|(partition, bounds)| self.trim(topic, partition, bounds.end))
        };
        replace().and(alter(&[("cleanup.policy", "compact")]))
    }

    /// Makes the topic if it is missing, so that it keeps records until they are trimmed. Returns its partitions.
    pub fn ensure_lasting_topic(&self, topic: &str, partitions: i32) -> Result<i32> {
        let required = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
        // Trimming frees only whole segments.
        let small_segments = [("segment.bytes", "134217728"), ("segment.ms", "3600000")];
        let count = self.ensure(topic, partitions, &required, &[&small_segments])?;
        let settings = self.settings(topic)?;
        check(topic, &settings, &required)?;
        match settings.get("max.message.bytes").and_then(|bytes| bytes.parse::<usize>().ok()) {
            Some(bytes) if bytes < MAX_BATCH_BYTES => Err(Error::Settings(format!(
                "the topic {topic:?} has max.message.bytes={bytes}: set it to {MAX_BATCH_BYTES} or more"
            ))),
            _ => Ok(count),
        }
    }

    /// False also if this user may not see the topic's settings.
    pub fn is_compacted(&self, topic: &str) -> Result<bool> {
        Ok(self.settings(topic)?.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")))
    }

    /// Empty if this user may not see them.
    fn settings(&self, topic: &str) -> Result<HashMap<String, String>> {
        Ok(self.entries(topic)?.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    fn entries(&self, topic: &str) -> Result<Vec<ConfigEntry>> {
        let (admin, options) = self.admin()?;
        let described =
            futures_executor::block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        Ok(self.outcome(described)?.into_iter().flatten().flat_map(|resource| resource.entries).collect())
    }

    /// A new topic also gets the first of the `preferred` settings that the brokers allow.
    fn ensure(&self, topic: &str, partitions: i32, required: Settings<'_>, preferred: &[Settings<'_>]) -> Result<i32> {
        match self.partition_count(topic) {
            Err(Error::NoTopic(_)) => self.create(topic, partitions, required, preferred)?,
            count => return count,
        }
        // The brokers hear of a new topic a moment after the controller.
        let for_a_second = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(20);
        (|| self.partition_count(topic)).retry(for_a_second).when(|error| matches!(error, Error::NoTopic(_))).call()
    }

    fn create(&self, topic: &str, partitions: i32, required: Settings<'_>, preferred: &[Settings<'_>]) -> Result<()> {
        use RDKafkaErrorCode::{InvalidConfig, InvalidRequest, PolicyViolation, TopicAlreadyExists};
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(DEFAULT));
        new.config = [required, preferred.first().copied().unwrap_or_default()].concat();
        let (admin, options) = self.admin()?;
        let created = futures_executor::block_on(admin.create_topics([&new], &options));
        match self.outcome(created)?.pop().and_then(|outcome| outcome.err()).map(|(_, code)| code) {
            None => tracing::info!("created the topic {topic:?}"),
            Some(TopicAlreadyExists) => {}
            Some(InvalidConfig | InvalidRequest | PolicyViolation) if !preferred.is_empty() => {
                return self.create(topic, partitions, required, &preferred[1..]);
            }
            Some(code) => {
                let mut needs = Vec::from_iter(required.iter().map(|(name, value)| format!(", with {name}={value}")));
                needs.extend((partitions != DEFAULT).then(|| format!(", with {partitions} partitions")));
                return Err(Error::Unavailable(format!(
                    "the topic {topic:?} does not exist, and Kafka did not create it: {code}. Make it yourself{}",
                    needs.concat()
                )));
            }
        }
        Ok(())
    }
}

fn check(topic: &str, settings: &HashMap<String, String>, required: Settings<'_>) -> Result<()> {
    for (name, value) in required {
        if let Some(other) = settings.get(*name).filter(|found| found != value) {
            return Err(Error::Settings(format!(
                "the topic {topic:?} has {name}={other}, and would forget its records: set it to {value}"
            )));
        }
    }
    Ok(())
}
