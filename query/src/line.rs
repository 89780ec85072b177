//! A track as a line.

use hexwake_batch::Row;
use hexwake_geo::EARTH_RADIUS_M;
use hexwake_geo::vector::{Vector, dot, length, minus, of_point, plus};
use hexwake_model::render::{Feature, Geometry};
use hexwake_model::time::rfc3339;
use hexwake_model::{Event, Point};
use serde::Serialize;

/// Douglas-Peucker is quadratic at worst, so it runs on stretches of this many points.
const STRETCH: usize = 2000;

#[derive(Serialize)]
pub struct Properties<'a> {
    kind: &'a str,
    id: &'a str,
    /// One for each event. The positions added on the antimeridian have none.
    times: Vec<String>,
}

pub fn feature(events: &[Event]) -> Option<Feature<Properties<'_>>> {
    let first = events.first()?;
    let times = events.iter().map(|event| rfc3339(event.ts_ms).to_string()).collect();
    let geometry = geometry(events.iter().map(Event::point));
    Some(Feature { geometry, properties: Properties { kind: &first.kind, id: &first.id, times } })
}

/// A LineString, cut at the antimeridian as RFC 7946 asks. One point alone is a Point.
pub fn geometry(points: impl Iterator<Item = Point>) -> Option<Geometry> {
    let mut positions = points.map(|point| [point.lon(), point.lat()]);
    let (mut finished, mut line) = (Vec::new(), vec![positions.next()?]);
    for [lon, lat] in positions {
        let [from_lon, from_lat] = line[line.len() - 1];
        if (lon - from_lon).abs() > 180.0 {
            let (edge, before, after) = (180_f64.copysign(from_lon), 180.0 - from_lon.abs(), 180.0 - lon.abs());
            let crossing_lat = from_lat + (lat - from_lat) * before / (before + after).max(f64::MIN_POSITIVE);
            line.push([edge, crossing_lat]);
            finished.push(std::mem::replace(&mut line, vec![[-edge, crossing_lat]]));
        }
        line.push([lon, lat]);
    }
    Some(match (finished.is_empty(), line.len()) {
        (true, 1) => Geometry::Point(line[0]),
        (true, _) => Geometry::LineString(line),
        (false, _) => Geometry::MultiLineString([finished, vec![line]].concat()),
    })
}

/// All three are in metres from the Earth's centre.
fn distance_to_segment(point: Vector, from: Vector, to: Vector) -> f64 {
    let (along, offset) = (minus(to, from), minus(point, from));
    let share = (dot(offset, along) / dot(along, along).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
    // The chord runs under the ground, so its nearest point is lifted back to the surface.
    let nearest = plus(from, share, along);
    let lift = EARTH_RADIUS_M / length(nearest).max(1.0);
    length(plus(point, -lift, nearest))
}

/// Drops the events that lie within `tolerance_m` of the line through the others.
///
/// Distances are taken in space, so that the poles and the antimeridian are like anywhere else.
pub fn simplify(events: &mut Vec<Row>, tolerance_m: f64) {
    let in_space = |event: &Row| of_point(event.point).map(|radii| radii * EARTH_RADIUS_M);
    let points: Vec<Vector> = events.iter().map(in_space).collect();
    let mut keep = vec![false; points.len()];
    let mut stretches: Vec<_> =
        (0..points.len()).step_by(STRETCH).map(|first| (first, (first + STRETCH).min(points.len() - 1))).collect();
    while let Some((first, last)) = stretches.pop() {
        (keep[first], keep[last]) = (true, true);
        let distances =
            (first + 1..last).map(|index| (distance_to_segment(points[index], points[first], points[last]), index));
        if let Some((_, furthest)) =
            distances.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(distance_m, _)| *distance_m > tolerance_m)
        {
            stretches.extend([(first, furthest), (furthest, last)]);
        }
    }
    let mut keep = keep.into_iter();
    events.retain(|_| keep.next() == Some(true));
}
