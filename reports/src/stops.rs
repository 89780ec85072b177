//! Stops, or those whose place is in a shape.

use hexwake_geo::Shape;
use hexwake_model::stored::Line;

use crate::parts::{Part, Parts, STOP_AFTER, STOP_RADIUS, StopRule};
use crate::report::Unit::{DegreesE7, Milliseconds, Time};
use crate::report::{Report, Source};
use crate::{Findings, Fold};

pub const REPORT: Report = Report {
    name: "stops",
    path: "/v1/stops",
    page: "StopPage",
    summary: "Where objects stood, and for how long.",
    settings: &[STOP_RADIUS, STOP_AFTER],
    columns: &[("start", Time), ("end", Time), ("lat", DegreesE7), ("lon", DegreesE7), ("duration_s", Milliseconds)],
    source: Source::Paths {
        fold: |asked, shape| Box::new(Parts::new(StopRule::of(asked), Stops(shape))),
        reach: Some(&STOP_RADIUS),
    },
};

pub struct Stops<'a>(pub Option<&'a Shape>);

impl Fold<Part> for Stops<'_> {
    #[inline]
    fn push(&mut self, part: Part, findings: &mut Findings) {
        if let Part::Stop { start_ms, end_ms, place } = part
            && self.0.is_none_or(|shape| shape.contains(place))
        {
            let values = [start_ms, end_ms, place.lat_e7.into(), place.lon_e7.into(), end_ms - start_ms];
            findings.may_resume_at(start_ms);
            findings.add(start_ms, &values.map(|value| value as f64), Some(Line::from_iter([place])));
        }
    }

    fn finish(&mut self, _: &mut Findings) {}
}
