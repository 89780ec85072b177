//! The two ways in which ingest can fail.

/// Why ingest has stopped for good. It takes an operator and a restart to go on.
#[derive(Debug, Clone)]
pub struct Fault {
    /// One of [`Fault::CAUSES`].
    pub cause: &'static str,
    pub detail: String,
}

impl Fault {
    pub const CAUSES: [&str; 10] = [
        "expired",
        "truncated",
        "topic_replaced",
        "cluster_replaced",
        "kafka",
        "settings",
        "disk_full",
        "corrupt",
        "storage",
        "panic",
    ];
}

impl From<hexwake_store::Error> for Fault {
    fn from(error: hexwake_store::Error) -> Self {
        let resumes = "restart ingest, which resumes from the last seal";
        match error {
            hexwake_store::Error::Corrupt(_) => Self { cause: "corrupt", detail: error.to_string() },
            hexwake_store::Error::DiskFull(_) => Self { cause: "disk_full", detail: format!("{error}, and {resumes}") },
            hexwake_store::Error::Refused(detail) => Self { cause: "storage", detail },
            _ => Self { cause: "storage", detail: format!("{error}: mend the disk, and {resumes}") },
        }
    }
}

impl From<hexwake_kafka::Error> for Fault {
    fn from(error: hexwake_kafka::Error) -> Self {
        Self { cause: "kafka", detail: error.to_string() }
    }
}

pub enum Failure {
    /// The same may work later.
    Passing(String),
    Fault(Fault),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<hexwake_kafka::Error> for Failure {
    fn from(error: hexwake_kafka::Error) -> Self {
        Self::Passing(error.to_string())
    }
}

impl From<hexwake_store::Error> for Failure {
    fn from(error: hexwake_store::Error) -> Self {
        Self::Fault(error.into())
    }
}
