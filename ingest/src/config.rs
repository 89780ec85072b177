use std::path::PathBuf;
use std::time::Duration;

use hexwake_decode::Format;
use hexwake_kafka::cluster::ClusterName;
use hexwake_kafka::{Connection, Inspector, LogId};
use hexwake_net::Secret;
use hexwake_schemas::Schemas;

use crate::checkpoints::Checkpoints;
use crate::rules::{OnMissing, Policy, Start, TopicInfo};

#[derive(Debug, Clone)]
pub struct Config {
    pub kafka: Connection,
    pub topics: Vec<Topic>,
    pub alerts_topic: String,
    /// For all tablets together: how much may wait to be published before ingest pauses.
    pub outbox_bytes: usize,
    /// How many threads decode. With one, that is the thread which reads Kafka.
    pub decoders: usize,
    pub data: PathBuf,
    pub store: hexwake_store::Options,
    pub seal: SealPolicy,
    pub sweep_every: Duration,
    pub start: Start,
    pub max_future: Duration,
    /// Go on from the oldest record that Kafka has when the stored offsets cannot be resumed.
    pub skip_missing: bool,
    /// What query processes must show.
    pub secret: Option<Secret>,
    /// Set if this process is one node of several.
    pub cluster: Option<Cluster>,
    /// Set if the broker is the embedded one, whose log does not outlive the process.
    pub embedded_log: Option<LogId>,
}

impl Config {
    /// The name of the topic that keeps what the fences have judged.
    pub fn state_topic(&self) -> String {
        format!("{}.state", self.alerts_topic)
    }

    pub(crate) fn topic_names(&self) -> Vec<String> {
        self.topics.iter().map(|topic| topic.name.clone()).collect()
    }

    pub(crate) fn policy(&self) -> Policy {
        let on_missing = match (self.embedded_log, self.skip_missing) {
            (Some(_), _) => OnMissing::Complain,
            (None, true) => OnMissing::Skip,
            (None, false) => OnMissing::Stop,
        };
        let feed = self.cluster.as_ref().map(|cluster| cluster.name.feed_topic());
        Policy { topics: self.topic_names().into_iter().chain(feed).collect(), on_missing }
    }

    pub(crate) fn log_id(&self, inspector: &Inspector, topic: &str) -> hexwake_kafka::Result<LogId> {
        self.embedded_log.map_or_else(|| inspector.log_id(topic), |broker| Ok(broker.sibling(topic)))
    }

    pub(crate) fn describe(&self, inspector: &Inspector, topic: &str) -> hexwake_kafka::Result<TopicInfo> {
        let bounds = inspector.bounds(topic)?;
        // Asked last, so that the bounds of a new topic are never taken for those of the old one.
        Ok(TopicInfo { name: topic.into(), log: self.log_id(inspector, topic)?, bounds })
    }
}

#[derive(Debug, Clone)]
pub struct Topic {
    pub name: String,
    pub format: Format,
    pub schemas: Schemas,
    pub dead_letters: Option<String>,
}

impl Topic {
    /// Whether an event in the plain form would be stored as it is meant.
    pub fn takes_plain_events(&self) -> bool {
        !matches!(self.schemas, Schemas::Protobuf(_)) && self.format.takes_plain_events()
    }
}

#[derive(Debug, Clone)]
pub struct Cluster {
    pub name: ClusterName,
    /// Where query processes reach this node. It is also what the node is known by.
    pub address: String,
    pub replicas: usize,
    pub checkpoints: Checkpoints,
    pub checkpoint_every: Duration,
}

/// A head is sealed when it reaches either bound. Larger heads pack better; smaller ones replay sooner.
#[derive(Debug, Clone, Copy)]
pub struct SealPolicy {
    pub age: Duration,
    /// For all tablets together.
    pub bytes: usize,
}
