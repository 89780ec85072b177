//! The rules by which each record reaches each tablet exactly once, or else ingest stops and says why.
//!
//! They do no I/O and read no clock. One machine and a cluster use the same ones, and `simulation` drives them from
//! a seed.

mod cursor;
mod policy;
mod rounds;
mod sequencer;
#[cfg(test)]
mod simulation;
mod start;

pub use cursor::{Cursor, Truncated};
pub use policy::{OnMissing, Policy, replaced};
pub use rounds::{Pacer, Rounds};
pub use sequencer::Sequencer;
pub use start::{Resumed, Start, TopicInfo, resume_forwarding, resume_store};
