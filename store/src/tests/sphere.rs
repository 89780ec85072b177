//! Plain geometry for the models, which shares nothing with the product's.

use hexwake_model::Point;

const RADIUS_M: f64 = 6_371_008.8;

pub type Vector = [f64; 3];

pub fn vector(point: Point) -> Vector {
    let (lat, lon) = (point.lat().to_radians(), point.lon().to_radians());
    [lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()]
}

pub fn point([x, y, z]: Vector) -> Point {
    Point::new(z.atan2(x.hypot(y)).to_degrees(), y.atan2(x).to_degrees()).unwrap()
}

pub fn between_m(a: Vector, b: Vector) -> f64 {
    let length = |sign: f64| (0..3).map(|axis| (a[axis] + sign * b[axis]).powi(2)).sum::<f64>().sqrt();
    2.0 * RADIUS_M * length(-1.0).atan2(length(1.0))
}

pub fn distance_m(a: Point, b: Point) -> f64 {
    between_m(vector(a), vector(b))
}

/// A share of the way along the great circle.
pub fn along(from: Vector, to: Vector, share: f64) -> Vector {
    let angle = (between_m(from, to) / RADIUS_M).max(1e-30);
    [0, 1, 2].map(|axis| (from[axis] * ((1.0 - share) * angle).sin() + to[axis] * (share * angle).sin()) / angle.sin())
}

/// The least value from 0 to 1 of a function that has at most one turning point.
pub fn least(value: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..60 {
        let third = (high - low) / 3.0;
        if value(low + third) < value(high - third) { high -= third } else { low += third }
    }
    value(low).min(value(0.0)).min(value(1.0))
}

/// Only to be compared with distances of under 9,000 km.
pub fn distance_to_arc_m(place: Point, from: Point, to: Point) -> f64 {
    let [place, from, to] = [place, from, to].map(vector);
    // To spare most events the search.
    if between_m(place, from) > between_m(from, to) + 9e6 {
        return f64::INFINITY;
    }
    least(|share| between_m(place, along(from, to, share)))
}

/// This far north and east of a place, as seen on a map that touches the Earth there.
pub fn offset(place: Point, [north_m, east_m]: [f64; 2]) -> Point {
    let (lat, lon) = (place.lat().to_radians(), place.lon().to_radians());
    let north = [-lat.sin() * lon.cos(), -lat.sin() * lon.sin(), lat.cos()];
    let east = [-lon.sin(), lon.cos(), 0.0];
    point([0, 1, 2].map(|axis| vector(place)[axis] * RADIUS_M + north[axis] * north_m + east[axis] * east_m))
}
