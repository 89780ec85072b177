//! The points that may yet become a stop.

use std::collections::VecDeque;

use hexwake_model::Point;
use hexwake_model::stored::Fix;

use crate::PathPoint;

const POINTS_PER_CIRCLE: usize = 64;
/// More than the rounding of two distances.
const MARGIN_M: f64 = 1e-4;

/// An object that creeps has each of these tested against all the others. Circles around stretches of them spare nearly all of that.
#[derive(Default)]
pub struct Undecided {
    points: VecDeque<PathPoint>,
    /// How many of the first points have lost their circle.
    loose: usize,
    /// A centre and a radius for each stretch after those.
    circles: VecDeque<(Point, f64)>,
}

impl Undecided {
    #[inline]
    pub fn points(&self) -> &VecDeque<PathPoint> {
        &self.points
    }

    #[inline]
    pub fn push(&mut self, point: PathPoint) {
        self.points.push_back(point);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<PathPoint> {
        if self.loose == 0 && self.circles.pop_front().is_some() {
            self.loose = POINTS_PER_CIRCLE;
        }
        self.loose = self.loose.saturating_sub(1);
        self.points.pop_front()
    }

    /// The last point that is further than `radius_m` from `first`.
    pub fn last_beyond(&mut self, first: Point, radius_m: f64) -> Option<Fix> {
        let start_of = |circle: usize| self.loose + circle * POINTS_PER_CIRCLE;
        let stretch = |circle: usize| start_of(circle)..start_of(circle + 1);
        while start_of(self.circles.len() + 1) <= self.points.len() {
            let centre = self.points[start_of(self.circles.len()) + POINTS_PER_CIRCLE / 2].fix.point();
            let distances = self.points.range(stretch(self.circles.len())).map(|it| centre.distance_m(it.fix.point()));
            self.circles.push_back((centre, distances.fold(0.0, f64::max)));
        }
        let reaches_out =
            |(_, (centre, own_m)): &(usize, &(Point, f64))| first.distance_m(*centre) + own_m + MARGIN_M > radius_m;
        let circled = self.circles.iter().enumerate().rev().filter(reaches_out).map(|(circle, _)| stretch(circle));
        let newest = start_of(self.circles.len())..self.points.len();
        let stretches = std::iter::once(newest).chain(circled).chain(std::iter::once(0..self.loose));
        let mut fixes = stretches.flat_map(|stretch| self.points.range(stretch).rev()).map(|point| point.fix);
        fixes.find(|fix| first.distance_m(fix.point()) > radius_m)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_finds_what_testing_every_point_does() {
        let (mut random, mut undecided, mut lat_e7) = (rand_pcg::Pcg64::seed_from_u64(1), Undecided::default(), 0);
        for ts_ms in 0..5000 {
            lat_e7 += random.random_range(-40..50);
            undecided.push(PathPoint { fix: Fix { ts_ms, lat_e7, lon_e7: 0 }, is_joined: true });
            (0..if random.random_ratio(1, 200) { 150 } else { 0 }).for_each(|_| _ = undecided.pop());
            let Some(first) = undecided.points().front().map(|first| first.fix.point()) else { continue };
            let radius_m = random.random_range(0.0..20.0);
            let mut all = undecided.points().iter().map(|point| point.fix);
            let expected = all.rfind(|fix| first.distance_m(fix.point()) > radius_m);
            assert_eq!(undecided.last_beyond(first, radius_m), expected);
        }
    }
}
