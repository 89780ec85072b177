//! What one object's events, taken in the order of time, say about its movement. Nothing here reads a store or a clock.
//!
//! ```text
//! samples ─ speed limit ─┬─ visits
//!                        └─ path ─┬─ contacts, passage through a shape
//!                                 └─ legs and stops ─ stops, trips, activity
//! ```
//!
//! Each stage takes one item at a time and keeps little, so a track of any length can pass through.
//!
//! A new report is a module that declares a [`Report`] beside its fold, and an entry in [`ALL`].

mod activity;
pub mod contacts;
mod findings;
pub mod objects;
mod parts;
mod path;
mod report;
mod speed;
mod stops;
#[cfg(test)]
mod tests;
mod trips;
mod undecided;
pub mod visits;

use hexwake_model::stored::Fix;

pub use self::findings::Findings;
pub use self::parts::StopRule;
pub use self::path::{Joined, Passage, PathPoint, WHOLE_PATH};
pub use self::report::{Asked, Measure, NO_TIME, PathFold, Report, Setting, Source, Unit};
pub use self::speed::SpeedLimit;

pub const ALL: &[Report] =
    &[objects::REPORT, visits::REPORT, stops::REPORT, trips::REPORT, activity::REPORT, contacts::REPORT];

pub fn named(name: &str) -> Option<&'static Report> {
    ALL.iter().chain([&WHOLE_PATH]).find(|report| report.name == name)
}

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

impl Fold<PathPoint> for PathFold<'_> {
    #[inline]
    fn push(&mut self, point: PathPoint, findings: &mut Findings) {
        (**self).push(point, findings);
    }

    fn finish(&mut self, findings: &mut Findings) {
        (**self).finish(findings);
    }
}
