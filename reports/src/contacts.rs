//! Contacts: the stretches of time in which a path is near that of a subject.

use std::ops::RangeInclusive;

use hexwake_geo::vector::{self, Vector, dot, length, minus, plus};
use hexwake_geo::{EARTH_RADIUS_M, GreatArc, Rect, Shape};
use hexwake_model::stored::{Fix, Line};
use hexwake_model::wire::Path;

use crate::report::Unit::{DegreesE7, Metres, Time};
use crate::report::{Measure, Report, Setting, Source};
use crate::{Findings, Fold, PathPoint};

pub const WITHIN: Setting = Setting {
    name: "within",
    measure: Measure::Metres { max: 1_000_000.0 },
    default: None,
    meaning: "How many metres apart two paths may be.",
};

pub const REPORT: Report = Report {
    name: "contacts",
    path: "/v1/objects/{kind}/{id}/contacts",
    page: "ContactPage",
    summary: "When other objects were near this one.",
    settings: &[WITHIN],
    columns: &[("start", Time), ("end", Time), ("min_distance_m", Metres), ("lat", DegreesE7), ("lon", DegreesE7)],
    source: Source::Contacts,
};

/// A way of this length is within 5 mm of a straight line through the ground.
const STRAIGHT_M: f64 = 500.0;
const LEGS_PER_PIECE: usize = 8;

/// A point that follows a gap stands as a leg of no length and no time, so that it can be in contact too.
#[derive(Debug, Clone, Copy)]
struct Leg {
    from: Fix,
    to: Fix,
    length_m: f64,
}

impl Leg {
    #[inline]
    fn leading_to(PathPoint { fix, is_joined }: PathPoint, last: &mut Fix) -> Self {
        let before = std::mem::replace(last, fix);
        let from = if is_joined { before } else { fix };
        Self { from, to: fix, length_m: from.point().distance_m(fix.point()) }
    }
}

/// A leg, made ready to tell its place at any time.
struct Motion {
    arc: GreatArc,
    start_ms: f64,
    duration_ms: f64,
    metres_per_ms: f64,
}

impl Motion {
    fn new(Leg { from, to, length_m }: Leg) -> Self {
        let duration_ms = (to.ts_ms - from.ts_ms).max(1) as f64;
        let arc = GreatArc::new(from.point(), to.point());
        Self { arc, start_ms: from.ts_ms as f64, duration_ms, metres_per_ms: length_m / duration_ms }
    }

    fn at(&self, ts_ms: f64) -> Vector {
        self.arc.at((ts_ms - self.start_ms) / self.duration_ms)
    }
}

/// Some legs of the subject.
#[derive(Debug)]
struct Piece {
    times: RangeInclusive<i64>,
    /// A box around all that is within the distance of contact from these legs.
    bounds: Rect,
}

/// The path that the others are held against.
#[derive(Debug)]
pub struct Subject {
    within_m: f64,
    legs: Vec<Leg>,
    pieces: Vec<Piece>,
}

impl Subject {
    pub fn new(path: &Path, within_m: f64) -> Self {
        let points = path.line.iter().flat_map(|line| line.points()).zip(&path.ts_ms).zip(&path.is_joined);
        let points = points.map(|((point, &ts_ms), &is_joined)| PathPoint { fix: Fix::new(ts_ms, point), is_joined });
        let mut last = Fix::default();
        let legs: Vec<_> = points.map(|point| Leg::leading_to(point, &mut last)).collect();
        let piece = |legs: &[Leg]| {
            let ends = legs.iter().map(|leg| Rect::at(leg.to.point()));
            let bounds = ends.fold(Rect::at(legs[0].from.point()), Rect::join).with_arcs().grown(within_m);
            Piece { times: legs[0].from.ts_ms..=legs[legs.len() - 1].to.ts_ms, bounds }
        };
        let unbroken = legs.chunk_by(|leg, next| leg.to.ts_ms == next.from.ts_ms);
        let pieces = unbroken.flat_map(|legs| legs.chunks(LEGS_PER_PIECE)).map(piece).collect();
        Self { within_m, legs, pieces }
    }

    /// From its first point to its last.
    pub fn times(&self) -> Option<RangeInclusive<i64>> {
        Some(self.legs.first()?.from.ts_ms..=self.legs.last()?.to.ts_ms)
    }

    /// A stretch that holds all of these times at which something in the box could be in contact.
    pub fn times_near(&self, times: RangeInclusive<i64>, bounds: Rect) -> Option<RangeInclusive<i64>> {
        let (start_ms, end_ms) = times.into_inner();
        let pieces = &self.pieces[self.pieces.partition_point(|piece| *piece.times.end() < start_ms)..];
        let pieces = &pieces[..pieces.partition_point(|piece| *piece.times.start() <= end_ms)];
        let first = pieces.iter().find(|piece| piece.bounds.meets(bounds))?;
        let last = pieces.iter().rfind(|piece| piece.bounds.meets(bounds))?;
        Some(start_ms.max(*first.times.start())..=end_ms.min(*last.times.end()))
    }
}

#[derive(Clone, Copy)]
struct Stretch {
    start_ms: i64,
    end_ms: i64,
    /// The least distance, straight through the ground and in radii, and where the subject was then.
    closest: (f64, Vector),
}

/// Finds one object's contacts, or those that are closest while the subject is in a shape.
pub struct Contacts<'a> {
    subject: &'a Subject,
    shape: Option<&'a Shape>,
    /// The subject's, without those that ended before the last leg of this object.
    legs: &'a [Leg],
    last: Fix,
    stretch: Option<Stretch>,
}

impl<'a> Contacts<'a> {
    pub fn new(subject: &'a Subject, shape: Option<&'a Shape>) -> Self {
        Self { subject, shape, legs: &subject.legs, last: Fix::default(), stretch: None }
    }

    /// Halves the time until both move in straight lines.
    fn search(&mut self, subject: &Motion, other: &Motion, [start_ms, end_ms]: [f64; 2], findings: &mut Findings) {
        let from = subject.at(start_ms);
        let apart = minus(other.at(start_ms), from);
        let ways_m = (subject.metres_per_ms + other.metres_per_ms) * (end_ms - start_ms);
        if EARTH_RADIUS_M * length(apart) > self.subject.within_m + ways_m * 1.001 {
            return;
        }
        let middle_ms = start_ms.midpoint(end_ms);
        if ways_m > STRAIGHT_M && start_ms < middle_ms && middle_ms < end_ms {
            self.search(subject, other, [start_ms, middle_ms], findings);
            return self.search(subject, other, [middle_ms, end_ms], findings);
        }
        let to = subject.at(end_ms);
        let reach = 2.0 * (self.subject.within_m / EARTH_RADIUS_M / 2.0).sin();
        let Some(([enter, closest, leave], least)) = approach(apart, minus(other.at(end_ms), to), reach) else {
            return;
        };
        let [start_ms, end_ms] = [enter, leave].map(|share| (start_ms + share * (end_ms - start_ms)).round() as i64);
        self.add(Stretch { start_ms, end_ms, closest: (least, plus(from, closest, minus(to, from))) }, findings);
    }

    fn add(&mut self, next: Stretch, findings: &mut Findings) {
        let Some(stretch) = self.stretch.as_mut().filter(|stretch| next.start_ms <= stretch.end_ms) else {
            self.finish(findings);
            self.stretch = Some(next);
            return;
        };
        stretch.end_ms = stretch.end_ms.max(next.end_ms);
        if next.closest.0 < stretch.closest.0 {
            stretch.closest = next.closest;
        }
    }
}

/// For a vector that changes evenly from `first` to `last`: the shares of that change at which it comes within
/// `reach`, is shortest, and leaves again; and its least length.
fn approach(first: Vector, last: Vector, reach: f64) -> Option<([f64; 3], f64)> {
    let change = minus(last, first);
    let square = dot(change, change).max(f64::MIN_POSITIVE);
    // Where it would be shortest if the change had no ends.
    let vertex = -dot(first, change) / square;
    let closest = vertex.clamp(0.0, 1.0);
    let least = length(plus(first, closest, change));
    let half = ((reach * reach - length(plus(first, vertex, change)).powi(2)).max(0.0) / square).sqrt();
    // Exact at the ends, so that a contact goes on from one leg to the next.
    let enter = if length(first) <= reach { 0.0 } else { (vertex - half).clamp(0.0, closest) };
    let leave = if length(last) <= reach { 1.0 } else { (vertex + half).clamp(closest, 1.0) };
    (least <= reach).then_some(([enter, closest, leave], least))
}

impl Fold<PathPoint> for Contacts<'_> {
    #[inline]
    fn push(&mut self, point: PathPoint, findings: &mut Findings) {
        let leg = Leg::leading_to(point, &mut self.last);
        let is_over = |other: &Leg| other.to.ts_ms < leg.from.ts_ms;
        let over = if point.is_joined {
            self.legs.iter().take_while(|other| is_over(other)).count()
        } else {
            self.legs.partition_point(is_over)
        };
        self.legs = &self.legs[over..];
        for own in self.legs.iter().take_while(|own| own.from.ts_ms <= leg.to.ts_ms) {
            let furthest_m = (self.subject.within_m + own.length_m + leg.length_m) * 1.001;
            if own.from.point().distance_m(leg.from.point()) <= furthest_m {
                let times = [own.from.ts_ms.max(leg.from.ts_ms), own.to.ts_ms.min(leg.to.ts_ms)];
                self.search(&Motion::new(*own), &Motion::new(leg), times.map(|ts_ms| ts_ms as f64), findings);
            }
        }
    }

    fn finish(&mut self, findings: &mut Findings) {
        let Some(Stretch { start_ms, end_ms, closest: (chord, place) }) = self.stretch.take() else { return };
        let place = vector::to_point(place);
        if self.shape.is_none_or(|shape| shape.contains(place)) {
            let min_distance_m = 2.0 * EARTH_RADIUS_M * (chord / 2.0).asin();
            let values = [start_ms as f64, end_ms as f64, min_distance_m, place.lat_e7.into(), place.lon_e7.into()];
            findings.add(start_ms, &values, Some(Line::from_iter([place])));
        }
    }
}
