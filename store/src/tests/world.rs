//! Seeded events and questions that crowd where geometry and time are hard.

use h3o::{LatLng, Resolution};
use hexwake_model::stored::Corridor;
use hexwake_model::wire::{Circle, Filter, Rect, Ring, Rings, filter};
use hexwake_model::{Event, Point};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::brute::CONDITIONS;

const KINDS: [&str; 3] = ["taxi", "bus", "船"];
pub const HOUR_MS: i64 = 3_600_000;

pub struct World {
    pub random: Pcg64,
    places: Vec<(f64, f64)>,
    /// It starts just before 1970, so that times are of both signs.
    pub now_ms: i64,
    objects: u32,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Pcg64::seed_from_u64(seed);
        let pentagon = LatLng::from(Resolution::Zero.pentagons().nth(seed as usize % 12).unwrap());
        let places = vec![
            (90.0, 0.0),
            (-89.99, 40.0),
            (random.random_range(-80.0..80.0), 180.0),
            (pentagon.lat(), pentagon.lng()),
            (35.68, 139.77),
        ];
        Self { objects: *[5, 60, 600].choose(&mut random).unwrap(), random, places, now_ms: -200_000 }
    }

    fn near(&mut self, (lat, lon): (f64, f64), spread: f64) -> Point {
        let lat = (lat + self.random.random_range(-spread..spread)).clamp(-90.0, 90.0);
        Point::new(lat, (lon + self.random.random_range(-spread..spread) + 540.0) % 360.0 - 180.0).unwrap()
    }

    fn spread(&mut self) -> f64 {
        10_f64.powf(self.random.random_range(-4.0..2.3))
    }

    pub fn point(&mut self) -> Point {
        let (place, spread) = (*self.places.choose(&mut self.random).unwrap(), self.spread());
        self.near(place, spread)
    }

    fn id(&mut self) -> String {
        let number = self.random.random_range(0..self.objects);
        format!("{}/{number}", ["a", "ab", "é"][number as usize % 3])
    }

    /// Few keys, with values of many types and forms.
    pub fn attrs(&mut self) -> String {
        let usual = ["", "", r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":-0.50,"b":"x"}"#];
        let odd = [
            "null",
            "\"1\"",
            "1e0",
            "1.000",
            "-0",
            "[1,{\"a\":2}]",
            "{}",
            "0.12345678901234567",
            "true",
            "\"\\n\\\"\"",
        ];
        let random = &mut self.random;
        match random.random_range(0..10) {
            0..6 => usual.choose(random).unwrap().to_string(),
            6 => format!(r#"{{"a":{}}}"#, odd.choose(random).unwrap()),
            7 => format!(
                r#"{{"long":{},"note":"{}"}}"#,
                random.random_range(1_700_000_000_000_i64..1_700_000_000_004),
                random.random::<u32>()
            ),
            _ => format!(
                r#"{{"gps":{{"fix":{}}},"speed":{}}}"#,
                random.random::<bool>(),
                f64::from(random.random_range(0..680)) / 10.0
            ),
        }
    }

    /// On time, late, tied in time with an earlier event, or a repeat of one.
    pub fn event(&mut self, earlier: &[Event]) -> Event {
        self.now_ms += *[0, 0, 1, 40, 900].choose(&mut self.random).unwrap()
            + if self.random.random_ratio(1, 1500) { HOUR_MS } else { 0 };
        let Point { lat_e7, lon_e7 } = self.point();
        let attrs = self.attrs();
        let kind = (*KINDS.choose(&mut self.random).unwrap()).into();
        let fresh = Event { kind, id: self.id().into(), ts_ms: self.now_ms, lat_e7, lon_e7, attrs };
        let recent = &earlier[earlier.len().saturating_sub(*[20, 100_000].choose(&mut self.random).unwrap())..];
        match (self.random.random_range(0..12), recent.choose(&mut self.random).cloned()) {
            (0, Some(old)) => old,
            (1, Some(old)) => Event { attrs: fresh.attrs, ..old },
            (2, Some(old)) => Event { lat_e7, lon_e7, ..old },
            (3, Some(old)) => Event { ts_ms: self.now_ms, ..old },
            (4, _) => Event { ts_ms: self.now_ms - self.random.random_range(0..3 * HOUR_MS), ..fresh },
            (5, _) => Event { ts_ms: self.now_ms - self.random.random_range(0..100_000), ..fresh },
            _ => fresh,
        }
    }

    pub fn time(&mut self, events: &[Event]) -> i64 {
        events.choose(&mut self.random).map_or(0, |event| event.ts_ms) + self.random.random_range(-1..=1)
    }

    /// Shapes often have a stored point on their border.
    fn shape(&mut self, events: &[Event]) -> filter::Shape {
        let stored = events.choose(&mut self.random).map_or(Point::default(), Event::point);
        let (place, spread) = ((stored.lat(), stored.lon()), self.spread());
        let other = self.near(place, spread);
        match self.random.random_range(0..6) {
            0 | 1 => filter::Shape::Circle(Circle {
                lat: other.lat(),
                lon: other.lon(),
                radius_m: spread * self.random.random_range(0.0..200_000.0),
            }),
            2 => {
                let (south, north) = (stored.lat_e7.min(other.lat_e7), stored.lat_e7.max(other.lat_e7));
                filter::Shape::Rect(Rect { west: stored.lon_e7, east: other.lon_e7, south, north })
            }
            3 => filter::Shape::Cell(
                stored.cell(Resolution::try_from(self.random.random_range(0..=15_u8)).unwrap()).into(),
            ),
            4 => {
                let line = |world: &mut Self| (0..3).map(|_| world.near(place, spread.min(30.0))).collect();
                let lines = vec![line(self), line(self)];
                filter::Shape::Corridor(Corridor { lines, radius_m: spread * self.random.random_range(1.0..30_000.0) })
            }
            _ => {
                let rings = (0..self.random.random_range(1..5)).map(|ring| {
                    let mut points: Vec<Point> =
                        (0..self.random.random_range(2..12)).map(|_| self.near(place, spread)).collect();
                    points.push(if ring == 0 { stored } else { other });
                    Ring {
                        part: ring / 2,
                        lat_e7: points.iter().map(|at| at.lat_e7).collect(),
                        lon_e7: points.iter().map(|at| at.lon_e7).collect(),
                    }
                });
                filter::Shape::Polygon(Rings { rings: rings.collect() })
            }
        }
    }

    pub fn filter(&mut self, events: &[Event]) -> Filter {
        let mut filter = Filter { from_ms: i64::MIN, to_ms: i64::MAX, ..Filter::default() };
        if self.random.random_ratio(3, 4) {
            filter.shape = Some(self.shape(events));
        }
        if self.random.random_ratio(1, 3) {
            filter.kinds =
                ["taxi", "船", "unknown"].choose_multiple(&mut self.random, 2).map(|kind| kind.to_string()).collect();
        }
        if self.random.random_ratio(1, 5) {
            filter.ids = (0..*[1, 3, 40].choose(&mut self.random).unwrap()).map(|_| self.id()).collect();
        }
        if self.random.random_ratio(1, 5) {
            filter.id_prefix = ["a", "a/", "é/2", "z"].choose(&mut self.random).unwrap().to_string();
        }
        if self.random.random_ratio(1, 2) {
            filter.from_ms = self.time(events);
        }
        if self.random.random_ratio(1, 3) {
            filter.to_ms = self.time(events);
        }
        if self.random.random_ratio(1, 3) {
            filter.condition = CONDITIONS.choose(&mut self.random).unwrap().0.into();
        }
        filter
    }
}
