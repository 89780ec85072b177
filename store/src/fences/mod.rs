//! A tablet's fences, its objects' visits, and the alerts that wait to be published.
//!
//! ```text
//! events ─► judge ── looks fences up in the catalog, and steps the visits
//!             └─ for each command, an entry: its alerts, and a judgement ─► outbox ─► whoever publishes them
//! ```
//!
//! All of it is sealed with the events, so a tablet on disk is always at one point of its stream. What was published
//! after that point is told to it again as judgements, in [`Recovery`].

mod catalog;
mod judge;
mod outbox;
mod recovery;
mod visits;

pub(crate) use self::catalog::Catalog;
pub use self::catalog::{Fences, Summary};
pub use self::judge::Verdicts;
pub(crate) use self::judge::{Arrival, Judge};
pub use self::outbox::Outbox;
pub use self::recovery::Recovery;
pub(crate) use self::visits::drop_events;

/// The name of one tablet's series of judgements.
pub fn stream_of(store_id: u64, shard: u32) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&shard.to_be_bytes(), store_id)
}
