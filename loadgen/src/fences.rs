//! Seeded fences where a fleet drives.

use std::f32::consts::TAU;
use std::time::Instant;

use anyhow::Context;
use hexwake_client::Client;
use hexwake_model::Point;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::json;

use crate::Config;
use crate::fleet::{City, scatter};

pub const PREFIX: &str = "sim/fence/";
const CORNERS: usize = 16;
const MAX_RADIUS_M: f32 = 120.0;
/// More than any fence spans from south to north.
const MAX_HEIGHT_E7: i32 = 25_000;
const FENCES_PER_REQUEST: usize = 20_000;

/// A polygon about 200 m wide.
struct Polygon {
    number: u32,
    corners: [Point; CORNERS],
}

/// Sorted by the latitude of their first corners.
pub struct Fences(Vec<Polygon>);

impl Polygon {
    fn feature(&self) -> String {
        let ring = Vec::from_iter(self.corners.iter().chain(&self.corners[..1]).map(|at| [at.lon(), at.lat()]));
        let geometry = json!({ "type": "Polygon", "coordinates": [ring] });
        json!({ "properties": { "name": format!("{PREFIX}{}", self.number) }, "geometry": geometry }).to_string()
    }

    /// By counting the edges to the east. The border is in. It shares no code with the store.
    fn contains(&self, point: Point) -> bool {
        let from_point = |at: Point| [at.lon_e7, at.lat_e7].map(i64::from);
        let [x, y] = from_point(point);
        let mut is_in = false;
        for (index, corner) in self.corners.iter().enumerate() {
            let [ax, ay] = from_point(*corner);
            let [bx, by] = from_point(self.corners[(index + 1) % CORNERS]);
            let side = (bx - ax) * (y - ay) - (by - ay) * (x - ax);
            if side == 0 && (ax.min(bx)..=ax.max(bx)).contains(&x) && (ay.min(by)..=ay.max(by)).contains(&y) {
                return true;
            }
            is_in ^= (ay > y) != (by > y) && (side > 0) == (by > ay);
        }
        is_in
    }
}

impl Fences {
    pub fn new(config: &Config) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(config.seed ^ 0xfe_ce5);
        let cities = config.scenario.cities();
        let polygon = |number: u32| {
            let city = City::new(cities[number as usize % cities.len()]);
            let [east_m, north_m] = scatter(&mut random);
            let corner = |index| {
                let (sin, cos) = (TAU * index as f32 / CORNERS as f32).sin_cos();
                let radius_m = random.random_range(80.0..MAX_RADIUS_M);
                city.point([east_m + radius_m * cos, north_m + radius_m * sin])
            };
            Polygon { number, corners: std::array::from_fn(corner) }
        };
        let mut polygons = Vec::from_iter((0..config.fences).map(polygon));
        polygons.sort_by_key(|polygon| polygon.corners[0].lat_e7);
        Self(polygons)
    }

    /// Those of an earlier load go first, so that every object starts out.
    pub async fn store(&self, client: &Client) -> anyhow::Result<()> {
        remove(client).await?;
        let started = Instant::now();
        for part in self.0.chunks(FENCES_PER_REQUEST) {
            client
                .put_fences(&Vec::from_iter(part.iter().map(Polygon::feature)))
                .await
                .context("cannot store fences")?;
        }
        eprintln!("Stored {} fences in {:.1} s", self.0.len(), started.elapsed().as_secs_f64());
        Ok(())
    }

    /// The numbers of the fences that the point is in.
    pub fn around(&self, point: Point) -> impl Iterator<Item = u32> {
        let first_from = |lat_e7| self.0.partition_point(|polygon| polygon.corners[0].lat_e7 < lat_e7);
        let near = &self.0[first_from(point.lat_e7 - MAX_HEIGHT_E7)..first_from(point.lat_e7 + MAX_HEIGHT_E7)];
        near.iter().filter(move |polygon| polygon.contains(point)).map(|polygon| polygon.number)
    }
}

pub async fn remove(client: &Client) -> anyhow::Result<()> {
    client.delete_fences(PREFIX).await.map(drop).context("cannot remove the load's fences")
}
