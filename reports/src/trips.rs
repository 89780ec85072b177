//! Trips: the legs between one stop or gap and the next.

use hexwake_geo::Shape;
use hexwake_model::stored::{Fix, Line};

use crate::parts::{Part, Parts, STOP_AFTER, STOP_RADIUS, StopRule};
use crate::report::Unit::{DegreesE7, Metres, Milliseconds, Time};
use crate::report::{Report, Source};
use crate::{Findings, Fold};

#[rustfmt::skip]
pub const REPORT: Report = Report {
    name: "trips",
    path: "/v1/trips",
    page: "TripPage",
    summary: "The paths between stops and gaps.",
    settings: &[STOP_RADIUS, STOP_AFTER],
    columns: &[
        ("start", Time), ("end", Time), ("distance_m", Metres), ("duration_s", Milliseconds),
        ("start_lat", DegreesE7), ("start_lon", DegreesE7), ("end_lat", DegreesE7), ("end_lon", DegreesE7),
    ],
    source: Source::Paths {
        fold: |asked, shape| Box::new(Parts::new(StopRule::of(asked), Trips::new(shape, asked.with_lines))),
        reach: None,
    },
};

const MAX_LINE_POINTS: usize = 200_000;

struct UnderWay {
    start_ms: i64,
    end: Fix,
    distance_m: f64,
    /// Without its end.
    line: Line,
    is_wanted: bool,
}

/// Finds the trips, or those that meet a shape.
pub struct Trips<'a> {
    shape: Option<&'a Shape>,
    with_lines: bool,
    trip: Option<UnderWay>,
}

impl<'a> Trips<'a> {
    pub fn new(shape: Option<&'a Shape>, with_lines: bool) -> Self {
        Self { shape, with_lines, trip: None }
    }
}

impl Fold<Part> for Trips<'_> {
    #[inline]
    fn push(&mut self, part: Part, findings: &mut Findings) {
        let Part::Leg { from, to, starts_trip } = part else { return self.finish(findings) };
        let start =
            || UnderWay { start_ms: from.ts_ms, end: to, distance_m: 0.0, line: Line::default(), is_wanted: false };
        let trip = self.trip.get_or_insert_with(start);
        if starts_trip || self.with_lines && trip.line.lat_e7.len() < MAX_LINE_POINTS {
            trip.line.push(from.point());
        }
        trip.end = to;
        trip.distance_m += from.point().distance_m(to.point());
        trip.is_wanted = trip.is_wanted || self.shape.is_none_or(|shape| shape.is_met_by(from.point(), to.point()));
    }

    fn finish(&mut self, findings: &mut Findings) {
        if let Some(UnderWay { start_ms, end, distance_m, mut line, is_wanted: true }) = self.trip.take() {
            if line.lat_e7.len() == MAX_LINE_POINTS {
                findings
                    .refuse("has a trip of over 200,000 events: bring from and to closer together, or ask for JSON");
            }
            line.push(end.point());
            findings.may_resume_at(end.ts_ms);
            let places = [line.lat_e7[0], line.lon_e7[0], end.lat_e7, end.lon_e7].map(f64::from);
            let values = [[start_ms as f64, end.ts_ms as f64, distance_m, (end.ts_ms - start_ms) as f64], places];
            findings.add(start_ms, values.as_flattened(), Some(line));
        }
    }
}
