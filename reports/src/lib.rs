//! What one object's events, taken in the order of time, say about its movement. Nothing here reads a store or a clock.
//!
//! ```text
//! samples ─ speed limit ─┬─ visits
//!                        └─ path ─┬─ contacts, passage through a shape
//!                                 └─ legs and stops ─ stops, trips, activity
//! ```
//!
//! Each stage takes one item at a time and keeps little, so a track of any length can pass through.

mod activity;
mod contacts;
mod findings;
mod parts;
mod path;
mod speed;
#[cfg(test)]
mod tests;
mod trips;
mod undecided;
mod visits;

pub use self::activity::Activities;
pub use self::contacts::{Contacts, Subject};
pub use self::findings::Findings;
pub use self::parts::{Part, Parts, Stops};
pub use self::path::{Joined, Passage, PathPoint, WholePath};
pub use self::speed::SpeedLimit;
pub use self::trips::Trips;
pub use self::visits::Visits;
use hexwake_model::stored::Fix;

/// What matters of an event.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub fix: Fix,
    /// Whether its attributes pass the condition. Only visits are shown events that do not.
    pub passes: bool,
    /// No leg leads here, however recent the sample before is.
    pub is_cut_off: bool,
}

/// A stage. It adds to the findings, or hands on to a stage that does.
pub trait Fold<T> {
    fn push(&mut self, item: T, findings: &mut Findings);

    /// The track has no more.
    fn finish(&mut self, findings: &mut Findings);
}
