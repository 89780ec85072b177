//! What a query process is started with.

use std::path::PathBuf;
use std::time::Duration;

use hexwake_kafka::cluster::ClusterName;
use hexwake_kafka::{Connection, LogId};
use hexwake_net::{Connector, Secret};
use hexwake_rpc::InProcess;

use crate::access::Access;
use crate::server::ClientLimits;

#[derive(Debug, Clone)]
pub enum Target {
    /// One process, as `host:port`.
    Address(String),
    Cluster(ClusterName),
    InProcess(InProcess),
}

/// How the processes that hold the tablets are reached.
#[derive(Debug, Clone)]
pub struct IngestLink {
    pub target: Target,
    pub connector: Connector,
    pub secret: Option<Secret>,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub kafka: Connection,
    /// Where `/v1/write` produces.
    pub topic: String,
    /// Where `/v1/alerts` reads. Without it, ingest is asked.
    pub alerts_topic: Option<String>,
    pub ingest: IngestLink,
    pub access: Access,
    pub clients: ClientLimits,
    pub max_future: Duration,
    /// Set if the broker is the embedded one. A write is then durable only once the tablets have it.
    pub embedded_log: Option<LogId>,
    /// With the embedded broker: the directory in which atomic writes outlive a crash.
    pub pending_writes: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kafka(#[from] hexwake_kafka::Error),
    #[error("--ingest {0:?} is not an address: use HOST:PORT")]
    Address(String),
    #[error("cannot finish the atomic writes that a crash broke off: {0}")]
    PendingWrites(std::io::Error),
}
