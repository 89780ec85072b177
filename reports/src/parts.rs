//! Splits a path into stops and the legs between them.
//!
//! A stop is the points that stay within a radius of the first of them for long enough. Gaps do not end it.
//!
//! What follows a start, or the end of a leg, does not depend on what came before. So a later page may begin there.

use super::report::{Asked, Measure, Setting};
use super::undecided::Undecided;
use super::{Findings, Fold, PathPoint};
use hexwake_geo::vector::{self, Vector};
use hexwake_model::Point;
use hexwake_model::stored::Fix;

/// A day of one event a second fits.
const MAX_UNDECIDED: usize = 100_000;

pub const STOP_RADIUS: Setting = Setting {
    name: "stop_radius",
    measure: Measure::Metres { max: 100_000.0 },
    default: Some(100.0),
    meaning: "A stop stays within this many metres of its first event: 100 by default.",
};
pub const STOP_AFTER: Setting = Setting {
    name: "stop_after",
    measure: Measure::Duration { may_be_zero: false },
    default: Some(300_000.0),
    meaning: "A stop lasts at least this long: 5m by default.",
};

#[derive(Debug, Clone, Copy)]
pub struct StopRule {
    pub radius_m: f64,
    pub after_ms: i64,
}

impl StopRule {
    pub fn of(asked: &Asked) -> Self {
        Self { radius_m: asked.get(&STOP_RADIUS), after_ms: asked.get(&STOP_AFTER) as i64 }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Part {
    /// A point that no leg leads to.
    Start(Fix),
    Leg {
        from: Fix,
        to: Fix,
        starts_trip: bool,
    },
    Stop {
        start_ms: i64,
        end_ms: i64,
        place: Point,
    },
}

/// The mean of some points around a first one.
struct Mean {
    first: Point,
    /// Whether the sum is of places in space. Otherwise it is of differences from the first, which is much faster.
    in_space: bool,
    sum: Vector,
    count: f64,
}

impl Mean {
    fn new(first: Point) -> Self {
        // Degrees can be averaged where they are nearly flat and do not wrap.
        let in_space = first.lat().abs() > 80.0 || first.lon().abs() > 170.0;
        Self { first, in_space, sum: [0.0; 3], count: 0.0 }
    }

    #[inline]
    fn add(&mut self, point: Point) {
        let offset = || [f64::from(point.lat_e7 - self.first.lat_e7), f64::from(point.lon_e7 - self.first.lon_e7), 0.0];
        self.sum = vector::plus(self.sum, 1.0, if self.in_space { vector::of_point(point) } else { offset() });
        self.count += 1.0;
    }

    fn place(&self) -> Point {
        if self.in_space {
            return vector::to_point(self.sum);
        }
        let [north, east, _] = self.sum.map(|sum| (sum / self.count).round() as i32);
        Point { lat_e7: self.first.lat_e7 + north, lon_e7: self.first.lon_e7 + east }
    }
}

pub struct Parts<F> {
    rule: StopRule,
    /// All are within the radius of the first, but not yet for long enough.
    undecided: Undecided,
    /// The stop under way: its start, and its points.
    stop: Option<(i64, Mean)>,
    /// The last point that is decided.
    last: Fix,
    is_on_trip: bool,
    next: F,
}

impl<F: Fold<Part>> Parts<F> {
    pub fn new(rule: StopRule, next: F) -> Self {
        Self { rule, undecided: Undecided::default(), stop: None, last: Fix::default(), is_on_trip: false, next }
    }

    #[inline]
    fn is_near(&self, first: Point, fix: Fix) -> bool {
        first.distance_m(fix.point()) <= self.rule.radius_m
    }

    /// Takes a point that is in no stop, or is the first of one.
    #[inline]
    fn move_to(&mut self, PathPoint { fix, is_joined }: PathPoint, findings: &mut Findings) {
        let from = std::mem::replace(&mut self.last, fix);
        let starts_trip = !std::mem::replace(&mut self.is_on_trip, is_joined);
        self.next.push(if is_joined { Part::Leg { from, to: fix, starts_trip } } else { Part::Start(fix) }, findings);
    }

    /// Decides each undecided point that a later point, up to `newest`, is too far from. None of them can start a stop,
    /// because all that lies between the two spans less than `stop_after`.
    #[inline]
    fn pass_over_non_stops(&mut self, newest: Fix, findings: &mut Findings) {
        let mut far = newest;
        while let Some(passed) = self.undecided.pop() {
            self.move_to(passed, findings);
            let Some(first) = self.undecided.points().front().map(|first| first.fix) else { return };
            // What was too far from the last point is most often too far from this one, and that spares a search.
            let is_far = |fix: &Fix| fix.ts_ms > first.ts_ms && !self.is_near(first.point(), *fix);
            let likeliest = [far, newest].into_iter().find(is_far);
            let found = likeliest.or_else(|| self.undecided.last_beyond(first.point(), self.rule.radius_m));
            let Some(found) = found else { return };
            far = found;
        }
    }

    fn start_stop(&mut self, findings: &mut Findings) {
        let points = self.undecided.points();
        let (first, last) = (points[0], points[points.len() - 1]);
        self.move_to(first, findings);
        let mut mean = Mean::new(first.fix.point());
        std::iter::from_fn(|| self.undecided.pop()).for_each(|point| mean.add(point.fix.point()));
        self.stop = Some((first.fix.ts_ms, mean));
        self.last = last.fix;
        self.is_on_trip = false;
    }

    fn end_stop(&mut self, findings: &mut Findings) {
        if let Some((start_ms, mean)) = self.stop.take() {
            self.next.push(Part::Stop { start_ms, end_ms: self.last.ts_ms, place: mean.place() }, findings);
        }
    }
}

impl<F: Fold<Part>> Fold<PathPoint> for Parts<F> {
    #[inline]
    fn push(&mut self, point: PathPoint, findings: &mut Findings) {
        if let Some((_, mean)) = &mut self.stop {
            if mean.first.distance_m(point.fix.point()) <= self.rule.radius_m {
                mean.add(point.fix.point());
                self.last = point.fix;
                return;
            }
            self.end_stop(findings);
        }
        if self.undecided.points().front().is_some_and(|first| !self.is_near(first.fix.point(), point.fix)) {
            self.pass_over_non_stops(point.fix, findings);
        }
        self.undecided.push(point);
        if point.fix.ts_ms - self.undecided.points()[0].fix.ts_ms >= self.rule.after_ms {
            self.start_stop(findings);
        } else if self.undecided.points().len() > MAX_UNDECIDED {
            findings.refuse("has over 100,000 events within stop_after: use a shorter one");
        }
    }

    fn finish(&mut self, findings: &mut Findings) {
        self.end_stop(findings);
        while let Some(point) = self.undecided.pop() {
            self.move_to(point, findings);
        }
        self.next.finish(findings);
    }
}
