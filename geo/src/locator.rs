//! Finds the H3 cells of many points, far faster than H3 does.
//!
//! H3 projects a point onto a face of an icosahedron, where the cells are a regular grid of hexagons. Within a patch of some
//! kilometres, that projection needs no trigonometry, and the processor does several points at once. H3 is then asked once for
//! each hexagon. It also gets each point that is too close to an edge to be sure of, so the result is always H3's.

use std::sync::LazyLock;

use foldhash::HashMap;
use h3o::{CellIndex, LatLng, Resolution};
use hexwake_model::point::RADIANS_PER_E7;

use super::Point;
use super::vector::{Vector, cross, dot, length, plus, unit_vector};

/// Finer cells are so small that H3's own rounding shows.
const FINEST: Resolution = Resolution::Thirteen;
/// A patch reaches `1 << shift` from its centre: at most 93 km, where its series are off by a centimetre.
const MAX_SHIFT: u32 = 23;
/// A patch must lie within one face, so near an edge smaller ones are tried.
const SMALLER_BY: [u32; 3] = [0, 4, 8];
/// The cells that it remembers before it starts anew. Each takes about 20 bytes.
const MAX_CELLS: usize = 1 << 18;
const MAX_PATCHES: usize = 1 << 14;
/// The highest bit of a key, which no H3 index has.
const IN_PATCH: u64 = 1 << 63;

/// The icosahedron's corners are the centres of H3's pentagons.
static CORNERS: LazyLock<Vec<Vector>> = LazyLock::new(|| {
    let centres = Resolution::Zero.pentagons().map(LatLng::from);
    centres.map(|centre| unit_vector(centre.lat_radians(), centre.lng_radians())).collect()
});

fn scaled(vector: Vector, by: f64) -> Vector {
    vector.map(|part| part * by)
}

fn unit(vector: Vector) -> Vector {
    scaled(vector, 1.0 / length(vector))
}

/// The projection around one point, in the coordinates of the grid: along two axes, 60° apart, in steps of one hexagon.
#[derive(Clone, Copy)]
struct Patch {
    /// The high half of its keys.
    key: u64,
    centre: Point,
    reach_e7: u32,
    sin_lat: f32,
    cos_lat: f32,
    /// For each axis: the fraction of the centre's coordinate, and the weights of north and east.
    axes: [[f32; 3]; 2],
    /// The weights of up, north and east in the distance along the face's normal.
    depth: [f32; 3],
    /// 1 is a hexagon's edge. This is less by the most that rounding can add up to.
    inner_edge: f32,
}

impl Patch {
    /// `None` if it would reach over the edge of a face.
    fn new(number: u32, centre: Point, shift: u32, resolution: Resolution) -> Option<Self> {
        let [lat, lon] = [centre.lat_e7, centre.lon_e7].map(|degrees_e7| f64::from(degrees_e7) * RADIANS_PER_E7);
        let (up, east) = (unit_vector(lat, lon), [-lon.sin(), lon.cos(), 0.0]);
        let north = cross(up, east);
        let mut corners: [Vector; 12] = std::array::from_fn(|corner| CORNERS[corner]);
        corners.sort_unstable_by(|a, b| dot(*b, up).total_cmp(&dot(*a, up)));
        let [a, b, c, ..] = corners;
        let reach = f64::from(1_u32 << shift) * RADIANS_PER_E7;
        if [(a, b), (b, c), (c, a)].into_iter().any(|(from, to)| dot(unit(cross(from, to)), up).abs() < 1.5 * reach) {
            return None;
        }

        // At resolution 0, the first axis reaches a corner in two steps. Each finer one is smaller by the root of 7, and the
        // odd ones are turned anticlockwise.
        let normal = unit(plus(plus(a, 1.0, b), 1.0, c));
        let to_corner = plus(scaled(a, 1.0 / dot(a, normal)), -1.0, normal);
        let steps = 2.0 * 7_f64.sqrt().powi(u8::from(resolution).into()) / length(to_corner);
        let turn = if resolution.is_class3() { (3.0_f64 / 28.0).sqrt().asin() } else { 0.0 };
        let along = plus(scaled(unit(to_corner), turn.cos()), turn.sin(), cross(normal, unit(to_corner)));
        let second = scaled(cross(normal, along), steps * 2.0 / 3_f64.sqrt());
        let axes = [plus(scaled(along, steps), -0.5, second), second].map(|axis| {
            let at_centre = dot(axis, up) / dot(normal, up);
            let from_centre = plus(axis, -at_centre, normal);
            [at_centre.fract(), dot(from_centre, north), dot(from_centre, east)].map(|weight| weight as f32)
        });
        // Those of `f32`, of the series, and of H3. A face's corners are stretched by 1.6, and the test adds three errors.
        let error = 2e-6 + steps * (5e-6 * reach + 0.5 * reach.powi(4) + 1e-9);
        Some(Self {
            key: IN_PATCH | u64::from(number) << 32,
            centre,
            reach_e7: 1 << shift,
            sin_lat: lat.sin() as f32,
            cos_lat: lat.cos() as f32,
            axes,
            depth: [up, north, east].map(|direction| dot(normal, direction) as f32),
            inner_edge: (1.0 - error) as f32,
        })
    }

    /// The two coordinates of the point's hexagon in 16 bits each, or 0 if it is not certain. It has no branch.
    #[inline(always)]
    fn hexagon(&self, point: Point) -> u32 {
        /// Adding it rounds to a whole number, which is then in the low bits. Its own are 1 << 15.
        const ROUNDER: f32 = 12_615_680.0;
        let lat_e7 = point.lat_e7.wrapping_sub(self.centre.lat_e7);
        let lon_e7 = point.lon_e7.wrapping_sub(self.centre.lon_e7);
        let is_near = (lat_e7.unsigned_abs() | lon_e7.unsigned_abs()) < self.reach_e7;
        let (lat, lon) = (lat_e7 as f32 * RADIANS_PER_E7 as f32, lon_e7 as f32 * RADIANS_PER_E7 as f32);
        let sin = |angle: f32| angle - angle * angle * angle * (1.0 / 6.0);
        let cos_step = 1.0 - 0.5 * lat * lat;
        let cos_lat = self.cos_lat * cos_step - self.sin_lat * sin(lat);
        let inward = 0.5 * cos_lat * lon * lon;
        let (up, north, east) =
            (cos_step - self.cos_lat * inward, sin(lat) + self.sin_lat * inward, cos_lat * sin(lon));
        let scale = 1.0 / (self.depth[0] * up + self.depth[1] * north + self.depth[2] * east);
        let coordinate = |[start, by_north, by_east]: [f32; 3]| start + (by_north * north + by_east * east) * scale;
        let (x, y) = (coordinate(self.axes[0]), coordinate(self.axes[1]));

        // The three coordinates of a hexagon add up to 0, so the one that was rounded furthest follows from the others.
        let round = |number: f32| number + ROUNDER - ROUNDER;
        let (i, j, k) = (round(x), round(y), round(-x - y));
        let (off_i, off_j, off_k) = ((x - i).abs(), (y - j).abs(), (x + y + k).abs());
        let (i, j) = (
            if (off_i > off_j) & (off_i > off_k) { -j - k } else { i },
            if (off_j >= off_i) & (off_j > off_k) { -i - k } else { j },
        );
        let (x, y, edge) = (x - i, y - j, self.inner_edge);
        let is_inside = ((x + x + y).abs() < edge) & ((x + y + y).abs() < edge) & ((x - y).abs() < edge);
        let hexagon = (i + ROUNDER).to_bits() << 16 | (j + ROUNDER).to_bits() & 0xffff;
        if is_near & is_inside { hexagon } else { 0 }
    }
}

/// Gives the same cells as [`Point::cell`], in bounded memory.
pub struct Locator {
    resolution: Resolution,
    shift: u32,
    /// By the coordinates of their squares, and their shift.
    patches: HashMap<(i32, i32, u32), Option<Patch>>,
    patches_made: u32,
    /// By key.
    cells: HashMap<u64, CellIndex>,
    points: Vec<Point>,
    hexagons: Vec<u32>,
}

impl Locator {
    pub fn new(resolution: Resolution) -> Self {
        let edge_e7 = (resolution.edge_length_rads() / RADIANS_PER_E7) as u32;
        // With more hexagons in a patch, `f32` would leave too many points to H3.
        let shift = (edge_e7.ilog2() + 9).min(MAX_SHIFT);
        let (patches, cells, points, hexagons) = Default::default();
        Self { resolution, shift, patches, patches_made: 0, cells, points, hexagons }
    }

    pub fn resolution(&self) -> Resolution {
        self.resolution
    }

    #[inline]
    pub fn cell(&mut self, point: Point) -> CellIndex {
        let key = self.key(point);
        self.cell_of(key, point)
    }

    /// Replaces `keys` with a number for each point. Points with the same key are in the same cell, and a cell has few keys.
    /// It is fastest for points that are near each other.
    #[inline]
    pub fn keys(&mut self, points: impl Iterator<Item = Point>, keys: &mut Vec<u64>) {
        keys.clear();
        self.points.clear();
        self.points.extend(points);
        self.keys_of_points(keys);
    }

    fn keys_of_points(&mut self, keys: &mut Vec<u64>) {
        let Some(&first) = self.points.first() else { return };
        let patch = self.patch(first);
        self.hexagons.clear();
        match &patch {
            Some(patch) => self.hexagons.extend(self.points.iter().map(|point| patch.hexagon(*point))),
            None => self.hexagons.resize(self.points.len(), 0),
        }
        let high = patch.map_or(0, |patch| patch.key);
        keys.extend(self.hexagons.iter().map(|hexagon| high | u64::from(*hexagon)));
        if self.hexagons.contains(&0) {
            for (place, key) in keys.iter_mut().enumerate().filter(|(_, key)| **key == high) {
                *key = self.key(self.points[place]);
            }
        }
    }

    /// `point` is one that had this key.
    #[inline]
    pub fn cell_of(&mut self, key: u64, point: Point) -> CellIndex {
        if key & IN_PATCH == 0 {
            return key.try_into().expect("any other key is a cell");
        }
        if self.cells.len() == MAX_CELLS {
            self.cells.clear();
        }
        *self.cells.entry(key).or_insert_with(|| point.cell(self.resolution))
    }

    #[inline]
    fn key(&mut self, point: Point) -> u64 {
        match self.patch(point).map(|patch| (patch.key, patch.hexagon(point))) {
            Some((high, hexagon @ 1..)) => high | u64::from(hexagon),
            _ => point.cell(self.resolution).into(),
        }
    }

    #[inline]
    fn patch(&mut self, point: Point) -> Option<Patch> {
        if self.patches.len() >= MAX_PATCHES {
            self.patches.clear();
        }
        SMALLER_BY.into_iter().filter(|_| self.resolution <= FINEST).find_map(|smaller_by| {
            let shift = self.shift - smaller_by;
            let (lat, lon) = (point.lat_e7 >> shift, point.lon_e7 >> shift);
            *self.patches.entry((lat, lon, shift)).or_insert_with(|| {
                let middle = |square: i32| square << shift | 1 << (shift - 1);
                self.patches_made = self.patches_made.wrapping_add(1);
                Patch::new(
                    self.patches_made,
                    Point { lat_e7: middle(lat), lon_e7: middle(lon) },
                    shift,
                    self.resolution,
                )
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;
    use crate::vector::{minus, to_point};

    /// Crowds of points hug the edges of cells, where a wrong margin would show.
    #[test]
    fn it_agrees_with_h3_along_the_edges_of_cells() {
        let mut random = Pcg64::seed_from_u64(3);
        let (mut shortcuts, mut all, mut keys) = (0, 0, Vec::new());
        for resolution in Resolution::range(Resolution::Zero, Resolution::Fifteen) {
            let mut places = vec![(90.0, 0.0), (-90.0, 0.0), (10.0, 180.0)];
            places.extend((0..100).map(|_| (random.random_range(-90.0..90.0), random.random_range(-180.0..180.0))));
            let mut places = Vec::from_iter(places.iter().map(|&(lat, lon)| Point::new(lat, lon).unwrap()));
            // The middles of the icosahedron's edges and faces are among these.
            let [a, b] = [CORNERS[0], CORNERS[1]];
            places.extend(
                CORNERS[2..].iter().flat_map(|c| [plus(a, 1.0, *c), plus(plus(a, 1.0, b), 1.0, *c)]).map(to_point),
            );
            let mut cells = Vec::from_iter(places.iter().map(|place| place.cell(resolution)));
            cells.extend(resolution.pentagons().take(4).flat_map(|cell| cell.grid_disk::<Vec<_>>(1)));

            let mut locator = Locator::new(resolution);
            for cell in cells {
                let corners: Vec<_> =
                    cell.boundary().iter().map(|at| unit_vector(at.lat_radians(), at.lng_radians())).collect();
                for (a, b) in corners.iter().zip(corners.iter().cycle().skip(1)) {
                    let on_edge = plus(*a, random.random(), minus(*b, *a));
                    // The first chooses the patch, and is as far from the others as that reaches.
                    let reach = f64::from(1_u32 << locator.shift) * RADIANS_PER_E7;
                    let points = Vec::from_iter((0..100).map(|number| {
                        let close =
                            resolution.edge_length_rads().min(2e-3) * 10_f64.powf(random.random_range(-5.0..0.5));
                        let spread = if number == 0 { reach } else { close };
                        to_point(on_edge.map(|part| part + random.random_range(-spread..spread)))
                    }));
                    locator.keys(points.iter().copied(), &mut keys);
                    for (point, key) in points.into_iter().zip(&keys) {
                        let found = [locator.cell_of(*key, point), locator.cell(point)];
                        assert_eq!(found, [point.cell(resolution); 2], "{point:?} at {resolution}");
                        (shortcuts, all) = (shortcuts + usize::from(key & IN_PATCH != 0), all + 1);
                    }
                }
            }
        }
        assert!(shortcuts > all / 3, "only {shortcuts} of {all} points took the shortcut");
    }
}
