//! The shortest way between two places, and distances from it.

use super::vector::{Vector, cross, dot, length, minus, plus, unit_vector};
use super::{EARTH_RADIUS_M, Origin, Point, Rect};

/// How far an edge that is straight in latitude and longitude may be from the arc that stands in for it.
const MAX_BULGE_M: f64 = 0.005;

/// Latitude and longitude, in degrees.
pub(super) type Radians = [f64; 2];

fn vector_of([lat, lon]: Radians) -> Vector {
    unit_vector(lat.to_radians(), lon.to_radians())
}

/// Subtracting first keeps the digits of places that are close together.
fn normal_of(a: Vector, b: Vector) -> Vector {
    cross(a, minus(b, a))
}

fn angle(a: Vector, b: Vector) -> f64 {
    length(normal_of(a, b)).atan2(dot(a, b))
}

/// A piece of a great circle, of at most half its length. Both ends may be the same.
#[derive(Debug, Clone, Copy)]
pub struct GreatArc {
    from: Vector,
    to: Vector,
    normal: Vector,
}

impl GreatArc {
    pub fn new(from: Point, to: Point) -> Self {
        Self::between([from.lat(), from.lon()], [to.lat(), to.lon()])
    }

    pub(super) fn between(from: Radians, to: Radians) -> Self {
        let (from, to) = (vector_of(from), vector_of(to));
        Self { from, to, normal: normal_of(from, to) }
    }

    pub fn length_m(self) -> f64 {
        EARTH_RADIUS_M * angle(self.from, self.to)
    }

    /// The place that is this share of the way along it.
    pub fn at(self, share: f64) -> Vector {
        let (sin, cos) = (share * angle(self.from, self.to)).sin_cos();
        let ahead = cross(self.normal, self.from);
        plus(self.from.map(|part| part * cos), sin / length(ahead).max(f64::MIN_POSITIVE), ahead)
    }

    /// A box that holds every point within `reach_m` of the arc.
    pub fn bounds(self, reach_m: f64) -> Rect {
        let [x, y, z] = [0, 1, 2].map(|axis| self.from[axis] + self.to[axis]);
        if length([x, y, z]) < 1.0 {
            return Rect::WORLD;
        }
        let middle = Origin::new(z.atan2(x.hypot(y)).to_degrees(), y.atan2(x).to_degrees());
        Rect::around(middle, self.length_m() / 2.0 + reach_m)
    }

    /// From the nearest point of the arc.
    pub(super) fn distance_m(self, place: Radians) -> f64 {
        EARTH_RADIUS_M * self.angle_to(vector_of(place))
    }

    fn angle_to(self, place: Vector) -> f64 {
        let Self { from, to, normal } = self;
        let is_past_start = dot(cross(normal, from), minus(place, from)) > 0.0;
        let is_before_end = dot(cross(to, normal), minus(place, to)) > 0.0;
        if is_past_start && is_before_end {
            (self.height(place).abs() / length(normal)).min(1.0).asin()
        } else {
            angle(from, place).min(angle(to, place))
        }
    }

    /// Its sign tells on which side of the arc's circle a place is.
    fn height(self, place: Vector) -> f64 {
        dot(self.normal, minus(place, self.from))
    }

    /// Between the nearest points of both.
    pub(super) fn distance_to_arc_m(self, other: Self) -> f64 {
        // Two great circles meet twice. These signs agree only if both arcs hold the same one of those points.
        let signs = [-self.height(other.from), self.height(other.to), other.height(self.from), -other.height(self.to)];
        // Arcs on one circle have heights that are only rounding. If they overlap, an end of one is on the other.
        let least = |arc: Self| 1e-13 * length(arc.normal);
        let is_clear = signs[0].abs().max(signs[1].abs()) > least(self);
        if is_clear && (signs.iter().all(|sign| *sign > 0.0) || signs.iter().all(|sign| *sign < 0.0)) {
            return 0.0;
        }
        let angles =
            [self.angle_to(other.from), self.angle_to(other.to), other.angle_to(self.from), other.angle_to(self.to)];
        EARTH_RADIUS_M * angles.into_iter().fold(f64::INFINITY, f64::min)
    }

    /// Whether it comes within `reach_m` of an edge that is straight in latitude and longitude.
    ///
    /// Such an edge is a curve on the sphere. It is halved until each half is too far away, or as good as an arc.
    pub(super) fn nears_edge(self, from: Radians, to: Radians, reach_m: f64) -> bool {
        let [north, east] = [0, 1].map(|axis| (to[axis] - from[axis]).to_radians().abs());
        let widest_cos = 0_f64.clamp(from[0].min(to[0]), from[0].max(to[0])).to_radians().cos();
        let most_length_m = EARTH_RADIUS_M * north.hypot(east * widest_cos);
        let middle = [0, 1].map(|axis| from[axis].midpoint(to[axis]));
        if self.distance_m(middle) > reach_m + most_length_m / 2.0 {
            return false;
        }
        // The edge turns by at most twice the longitude that it covers.
        if most_length_m * east / 4.0 < MAX_BULGE_M && most_length_m < EARTH_RADIUS_M {
            return self.distance_to_arc_m(Self::between(from, to)) <= reach_m;
        }
        self.nears_edge(from, middle, reach_m) || self.nears_edge(middle, to, reach_m)
    }
}
