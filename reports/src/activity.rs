//! Sums of distance and time for each step. A leg or a stop over the end of a step is split by time.

use std::ops::Range;

use hexwake_geo::Shape;
use hexwake_model::Point;
use hexwake_model::calendar::{DAY_MS, Steps};

use crate::parts::{Part, Parts, STOP_AFTER, STOP_RADIUS, StopRule};
use crate::report::Unit::{Count, Metres, Milliseconds, Time};
use crate::report::{Asked, Measure, PathFold, Report, Setting, Source};
use crate::{Findings, Fold};

const STEP: Setting = Setting {
    name: "step",
    measure: Measure::Step,
    default: Some(DAY_MS as f64),
    meaning: "The time that a row covers: 1d by default.",
};

#[rustfmt::skip]
pub const REPORT: Report = Report {
    name: "activity",
    path: "/v1/activity",
    page: "ActivityPage",
    summary: "Distance and time for each object and step.",
    settings: &[STEP, STOP_RADIUS, STOP_AFTER],
    columns: &[
        ("ts", Time), ("distance_m", Metres), ("moving_s", Milliseconds), ("stopped_s", Milliseconds),
        ("trips", Count), ("stops", Count),
    ],
    source: Source::Paths { fold, reach: Some(&STOP_RADIUS) },
};

fn fold<'a>(asked: &'a Asked, shape: Option<&'a Shape>) -> PathFold<'a> {
    let steps = asked.steps.as_ref().expect("it has a step");
    Box::new(Parts::new(StopRule::of(asked), Activities { steps, shape, step: 0..0, sums: Activity::default() }))
}

#[derive(Default)]
struct Activity {
    distance_m: f64,
    moving_ms: i64,
    stopped_ms: i64,
    trips: u32,
    stops: u32,
}

/// With a shape, it sums only the legs that start in it and the stops that lie in it.
struct Activities<'a> {
    steps: &'a Steps,
    shape: Option<&'a Shape>,
    /// Empty until the first part.
    step: Range<i64>,
    sums: Activity,
}

impl Activities<'_> {
    fn counts(&self, point: Point) -> bool {
        self.shape.is_none_or(|shape| shape.contains(point))
    }

    /// The sums of the step that the instant is in. It ends the step before.
    #[inline]
    fn sums_at(&mut self, ts_ms: i64, findings: &mut Findings) -> &mut Activity {
        if !self.step.contains(&ts_ms) {
            self.finish(findings);
            self.step = self.steps.around(ts_ms);
        }
        &mut self.sums
    }

    /// Gives `add` each step's sums, with how many milliseconds of the times are in it.
    #[inline]
    fn split(&mut self, times: Range<i64>, findings: &mut Findings, add: impl Fn(&mut Activity, i64)) {
        let mut at_ms = times.start;
        while at_ms < times.end && !findings.is_done() {
            self.sums_at(at_ms, findings);
            add(&mut self.sums, times.end.min(self.step.end) - at_ms);
            // A stop of months has many steps, and those of earlier pages need not be made again.
            at_ms = if self.step.end < times.end { self.step.end.max(findings.wanted_from_ms()) } else { times.end };
        }
    }
}

impl Fold<Part> for Activities<'_> {
    #[inline]
    fn push(&mut self, part: Part, findings: &mut Findings) {
        match part {
            Part::Start(fix) if self.counts(fix.point()) => {
                self.sums_at(fix.ts_ms, findings);
            }
            Part::Leg { from, to, starts_trip } if self.counts(from.point()) => {
                self.sums_at(from.ts_ms, findings).trips += u32::from(starts_trip);
                let metres_per_ms = from.point().distance_m(to.point()) / (to.ts_ms - from.ts_ms) as f64;
                self.split(from.ts_ms..to.ts_ms, findings, |sums, length_ms| {
                    sums.moving_ms += length_ms;
                    sums.distance_m += metres_per_ms * length_ms as f64;
                });
            }
            Part::Stop { start_ms, end_ms, place } if self.counts(place) => {
                self.sums_at(start_ms, findings).stops += 1;
                self.split(start_ms..end_ms, findings, |sums, length_ms| sums.stopped_ms += length_ms);
            }
            _ => {}
        }
        // The first leg after such a start counts as a trip, so it must fall into a step that has been sent.
        if let Part::Start(fix) | Part::Leg { to: fix, .. } = part
            && fix.ts_ms < self.step.end
            && !self.step.is_empty()
        {
            findings.may_resume_at(fix.ts_ms);
        }
    }

    fn finish(&mut self, findings: &mut Findings) {
        if !self.step.is_empty() {
            let Activity { distance_m, moving_ms, stopped_ms, trips, stops } = std::mem::take(&mut self.sums);
            let values =
                [self.step.start as f64, distance_m, moving_ms as f64, stopped_ms as f64, trips.into(), stops.into()];
            findings.add(self.step.start, &values, None);
        }
    }
}
