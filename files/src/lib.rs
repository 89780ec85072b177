//! Files of positions, as people bring them and as they want them.
//!
//! A reader turns a file into rows of named fields. The first rows decide which fields make the event and how
//! its time is written; from there on a row is decoded as a Kafka record would be.

mod cells;
mod containers;
mod dates;
mod import;
mod names;
mod read;
mod reading;
mod write;

pub use containers::{Found, each_input};
pub use import::{Options, Report, Skipped, import};
pub use read::{Input, InputFormat};
pub use write::{OutputFormat, Writer, count_events};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file cannot be understood, or not in one way only. The text says what would settle it.
    #[error("{0}")]
    Unclear(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Arrow(#[from] arrow_schema::ArrowError),
    #[error("the archive cannot be read: {0}")]
    Zip(#[from] zip::result::ZipError),
    #[error("the workbook cannot be read: {0}")]
    Workbook(#[from] calamine::XlsxError),
    /// The caller wanted no more events.
    #[error("stopped")]
    Stopped,
}

fn unclear<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Unclear(why.into()))
}

#[cfg(test)]
mod tests;
