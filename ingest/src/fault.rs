//! The two ways in which ingest can fail.

/// What has stopped ingest. Each has its own way back, in `docs/operations.md`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Expired,
    Truncated,
    TopicReplaced,
    ClusterReplaced,
    Kafka,
    Settings,
    DiskFull,
    Corrupt,
    Storage,
    Panic,
}

impl Cause {
    pub const ALL: [Self; 10] = [
        Self::Expired,
        Self::Truncated,
        Self::TopicReplaced,
        Self::ClusterReplaced,
        Self::Kafka,
        Self::Settings,
        Self::DiskFull,
        Self::Corrupt,
        Self::Storage,
        Self::Panic,
    ];

    /// Its label in the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Truncated => "truncated",
            Self::TopicReplaced => "topic_replaced",
            Self::ClusterReplaced => "cluster_replaced",
            Self::Kafka => "kafka",
            Self::Settings => "settings",
            Self::DiskFull => "disk_full",
            Self::Corrupt => "corrupt",
            Self::Storage => "storage",
            Self::Panic => "panic",
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Fault {
        Fault { cause: self, detail: detail.into() }
    }
}

/// Why ingest has stopped for good. It takes an operator and a restart to go on.
#[derive(Debug, Clone, thiserror::Error)]
#[error("ingest has stopped: {detail}")]
pub struct Fault {
    pub cause: Cause,
    pub detail: String,
}

impl From<hexwake_store::Error> for Fault {
    fn from(error: hexwake_store::Error) -> Self {
        let resumes = "restart ingest, which resumes from the last seal";
        match error {
            hexwake_store::Error::Corrupt(_) => Cause::Corrupt.because(error.to_string()),
            hexwake_store::Error::DiskFull(_) => Cause::DiskFull.because(format!("{error}, and {resumes}")),
            hexwake_store::Error::Refused(detail) => Cause::Storage.because(detail),
            hexwake_store::Error::Copied(detail) => Cause::Settings.because(detail),
            _ => Cause::Storage.because(format!("{error}: fix the disk, and {resumes}")),
        }
    }
}

impl From<hexwake_kafka::Error> for Fault {
    fn from(error: hexwake_kafka::Error) -> Self {
        Cause::Kafka.because(error.to_string())
    }
}

/// What ends the process.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] hexwake_store::Error),
    #[error(transparent)]
    Kafka(#[from] hexwake_kafka::Error),
    #[error("the gRPC server failed: {0}")]
    Server(#[from] tonic::transport::Error),
    #[error("ingest had stopped: {0}")]
    Stopped(String),
}

#[derive(Debug)]
pub enum Failure {
    /// The same may work later.
    Transient(String),
    Fault(Fault),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<hexwake_kafka::Error> for Failure {
    fn from(error: hexwake_kafka::Error) -> Self {
        Self::Transient(error.to_string())
    }
}

impl From<hexwake_store::Error> for Failure {
    fn from(error: hexwake_store::Error) -> Self {
        Self::Fault(error.into())
    }
}
