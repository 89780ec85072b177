use std::path::PathBuf;
use std::time::Duration;

use hexwake_kafka::{Connection, LogId};
use hexwake_model::decode::Format;
use hexwake_net::Secret;

#[derive(Debug, Clone)]
pub struct Config {
    pub kafka: Connection,
    pub topics: Vec<Topic>,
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
    pub cluster: Option<crate::Cluster>,
    /// Set if the broker is the embedded one, whose log does not outlive the process.
    pub embedded_log: Option<LogId>,
}

#[derive(Debug, Clone)]
pub struct Topic {
    pub name: String,
    pub format: Format,
    pub dead_letters: Option<String>,
}

impl Topic {
    /// The name of the topic that keeps its erasures.
    pub fn erasures(&self) -> String {
        format!("{}.erasures", self.name)
    }
}

/// Where to begin in a topic that the store has never read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
}

/// A head is sealed when it reaches either bound. Larger heads pack better; smaller ones replay sooner.
#[derive(Debug, Clone, Copy)]
pub struct SealPolicy {
    pub age: Duration,
    /// For all tablets together.
    pub bytes: usize,
}
