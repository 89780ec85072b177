use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The directory cannot be used as asked. The text says what to do.
    #[error("{0}")]
    Refused(String),
    #[error("cannot use {path}: {source}")]
    Io { path: PathBuf, source: std::io::Error },
    #[error("RocksDB failed: {0}")]
    Engine(#[from] rocksdb::Error),
    #[error("the tablet is corrupt: {0}")]
    Corrupt(&'static str),
    /// The read is malformed, or would need more memory than one read may have.
    #[error("{0}")]
    BadRead(String),
    #[error("the read was cancelled")]
    Cancelled,
}
