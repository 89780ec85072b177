//! What happens when Kafka no longer has what was to be read: the records have expired, or the topic is a new one.

use std::ops::Range;

use hexwake_kafka::LogId;
use hexwake_model::{Offsets, Partition};

use crate::fault::{Cause, Fault};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnMissing {
    Stop,
    /// As `--skip-missing` asks.
    Skip,
    /// The embedded broker drops records when it is overrun, and a restart would not bring them back.
    Complain,
}

#[derive(Debug, Clone)]
pub struct Policy {
    /// The names of the topics, for the messages.
    pub topics: Vec<String>,
    pub on_missing: OnMissing,
}

impl Policy {
    fn name_of(&self, log: LogId) -> &str {
        self.topics.iter().find(|name| log.is_named(name)).map_or("another node's", String::as_str)
    }

    /// Goes on without these offsets, if that is allowed, and returns how many they are.
    pub fn skip(&self, topic: &str, partition: Partition, offsets: Range<i64>) -> Result<u64, Fault> {
        if offsets.is_empty() {
            return Ok(0);
        }
        let missing = format!(
            "offsets {} to {} of partition {} of {topic:?} left Kafka before they were read",
            offsets.start,
            offsets.end - 1,
            partition.index
        );
        match self.on_missing {
            OnMissing::Stop => {
                let detail = format!("{missing}. To go on without them, restart once with --skip-missing");
                return Err(Cause::Expired.because(detail));
            }
            OnMissing::Skip => tracing::warn!("{missing}; skipping them, as --skip-missing asks"),
            OnMissing::Complain => tracing::error!(
                "RECORDS LOST: {missing}. The embedded broker keeps only 5 MiB a partition and cannot slow a producer: \
                 produce more slowly, or use /v1/write or a real Kafka"
            ),
        }
        Ok((offsets.end - offsets.start) as u64)
    }

    /// [`Self::skip`], where only the log is known.
    pub fn skip_in_log(&self, partition: Partition, offsets: Range<i64>) -> Result<u64, Fault> {
        self.skip(self.name_of(LogId(partition.log)), partition, offsets)
    }

    /// Refuses a log that has taken the place of one in `read`. Returns whether any topic of its name has been read.
    pub fn check_log(&self, read: &Offsets, log: LogId) -> Result<bool, Fault> {
        let earlier = read.iter().map(|(partition, _)| LogId(partition.log)).find(|known| known.same_name(log));
        match earlier {
            Some(earlier) if !read.has_log(log.0) && self.on_missing == OnMissing::Stop => {
                Err(replaced(self.name_of(log), earlier, log))
            }
            _ => Ok(earlier.is_some()),
        }
    }
}

pub fn replaced(topic: &str, before: LogId, now: LogId) -> Fault {
    let fix = "To keep the stored events and read the new topic from its start, restart once with --skip-missing";
    if !before.same_name_and_cluster(now) {
        let detail = format!("the store has read {topic:?} from a different Kafka cluster: check --brokers. {fix}");
        Cause::ClusterReplaced.because(detail)
    } else if before.has_topic_id() {
        Cause::TopicReplaced.because(format!("the topic {topic:?} was deleted and made again. {fix}"))
    } else {
        Cause::TopicReplaced.because(format!(
            "the topic {topic:?} had no id and now has one: either the brokers were upgraded, or it was deleted and \
             made again. {fix}"
        ))
    }
}
