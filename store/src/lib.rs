//! One tablet: a head in memory, sealed into rows in RocksDB, which are rewritten into segments; and the reads over all
//! three.
//!
//! A tablet knows batches and offsets, not Kafka. One [`Writer`] feeds it; any number of threads read it.

pub mod archive;
pub mod backup;
mod batch;
mod bloom;
mod cancel;
mod chosen;
mod engine;
mod erasures;
mod error;
mod fences;
mod format;
mod head;
mod heat;
mod in_memory;
mod manifest;
mod masks;
mod migrate;
mod moves;
mod objects;
mod open;
mod positions;
mod read;
mod recent;
mod repeats;
mod reshard;
mod retention;
mod rewrite;
mod rows;
mod seal;
mod segment;
mod sweep;
mod tablet;
mod verify;
mod writer;

pub use batch::{Batch, Incoming, Origin};
pub use cancel::Cancel;
pub use chosen::Chosen;
pub use erasures::Tombstones;
pub use error::{Error, Result};
pub use fences::{Fences, Outbox, Recovery, Summary, Verdicts};
#[doc(hidden)]
pub use format::block::read_damaged_block;
pub use manifest::write_durably;
pub use moves::{Move, Moves, Watching};
pub use objects::MAX_AHEAD_MS;
pub use open::{Options, Store, open};
pub use positions::Positions;
pub use read::{Limit, Read};
pub use reshard::reshard;
pub use retention::{Retention, Rule};
pub use rewrite::{Backlog, Pace};
pub use seal::Seal;
pub use segment::Sizes;
#[doc(hidden)]
pub use segment::read_damaged_segment;
pub use sweep::{Duty, Sweep};
pub use tablet::{Counts, EngineFigures, Tablet};
pub use verify::verify;
pub use writer::Writer;

#[cfg(test)]
mod tests;
