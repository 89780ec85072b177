//! The list of objects. A tablet counts their events by itself.

use crate::Findings;
use crate::report::{Measure, Report, Setting, Source, Unit};

pub const BY_PATH: Setting = Setting {
    name: "path",
    measure: Measure::Flag,
    default: Some(0.0),
    meaning: "Also the objects whose path meets the shape between two events.",
};

pub const REPORT: Report = Report {
    name: "objects",
    path: "/v1/objects",
    page: "ObjectPage",
    summary: "The objects that have events which pass the filters.",
    settings: &[BY_PATH],
    columns: &[("count", Unit::Count), ("first", Unit::Time), ("last", Unit::Time)],
    source: Source::Objects,
};

pub fn add(findings: &mut Findings, events: u64, first_ms: i64, last_ms: i64) {
    // Its key has no time, so that it keeps its place when a late event comes between two pages.
    findings.add(0, &[events as f64, first_ms as f64, last_ms as f64], None);
}
