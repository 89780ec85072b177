//! One tablet: a head in memory, sealed into packed rows in RocksDB, and the reads over both.
//!
//! A tablet knows batches and offsets, not Kafka. One [`Writer`] feeds it; any number of threads read it.

mod batch;
mod error;
mod format;
mod head;
mod objects;
mod open;
mod read;
mod repeats;
mod seal;
mod tablet;
mod writer;

pub use batch::Batch;
pub use error::{Error, Result};
#[doc(hidden)]
pub use format::block::Block;
pub use open::{Options, open};
pub use read::{Cancel, Read};
pub use seal::Seal;
pub use tablet::{Counts, Engine, Tablet};
pub use writer::Writer;

#[cfg(test)]
mod tests;
