use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The directory cannot be used as asked. The text says what to do.
    #[error("{0}")]
    Refused(String),
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("RocksDB failed: {0}")]
    Engine(rocksdb::Error),
    #[error("the disk is full ({0}): make room")]
    DiskFull(rocksdb::Error),
    #[error("the tablet is corrupt ({0}): restore a backup, or start on an empty --data to replay Kafka")]
    Corrupt(std::borrow::Cow<'static, str>),
    /// It may pass by itself.
    #[error("{0}")]
    Archive(String),
    /// The directory is a copy of a store whose archive it shares. The text says what to do.
    #[error("{0}")]
    Copied(String),
    /// The read is malformed, or would need more memory than one read may have.
    #[error("{0}")]
    BadRead(String),
    #[error("it was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) const fn corrupt(flaw: &'static str) -> Self {
        Self::Corrupt(std::borrow::Cow::Borrowed(flaw))
    }

    pub(crate) fn unchecked() -> Self {
        Self::Archive("late events came while the archive did not answer, and have yet to be compared with it".into())
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => Self::Corrupt(error.into_string().into()),
            // The C API passes on only the text of a status.
            _ if error.as_ref().contains("No space left on device") => Self::DiskFull(error),
            _ => Self::Engine(error),
        }
    }
}
