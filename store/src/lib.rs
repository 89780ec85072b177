//! One tablet: a head in memory, sealed into packed rows in RocksDB, and the reads over both.
//!
//! A tablet knows batches and offsets, not Kafka. One [`Writer`] feeds it; any number of threads read it.

pub mod backup;
mod batch;
mod cancel;
mod compact;
mod erasures;
mod error;
mod format;
mod head;
mod heat;
mod manifest;
mod objects;
mod open;
mod positions;
mod read;
mod repeats;
mod reshard;
mod retention;
mod seal;
mod sweep;
mod tablet;
mod verify;
mod writer;

pub use batch::{Batch, Origin};
pub use cancel::Cancel;
pub use error::{Error, Result};
#[doc(hidden)]
pub use format::block::Block;
pub use manifest::write_durably;
pub use open::{Options, Store, open};
pub use positions::Positions;
pub use read::{Limit, Read};
pub use reshard::reshard;
pub use retention::{Retention, Rule};
pub use seal::Seal;
pub use sweep::Sweep;
pub use tablet::{Counts, Engine, Tablet};
pub use verify::verify;
pub use writer::Writer;

#[cfg(test)]
mod tests;
