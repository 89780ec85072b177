//! `GET /v1/keys`: the load on ranges of row keys over time, for the key visualizer.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use h3o::{CellIndex, LatLng};
use hexwake_model::time::{now_ms, rfc3339};
use hexwake_model::wire::{HEAT_STEP_MS, HEAT_STEPS, Load, LoadStep, RECENT_HEAT_STEPS, TabletHeat};
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;
use crate::compute::compute;
use crate::problem::Result;

const AREA_RANGES: usize = 96;

/// Each list of figures has one for each of `times`: events written, or rows answered with.
#[derive(Serialize, ToSchema)]
pub struct Keys {
    step_ms: i64,
    /// The start of each step. The last is still under way.
    times: Vec<String>,
    objects: Vec<ObjectRange>,
    areas: Vec<AreaRange>,
}

/// Some of a tablet's objects, by their hashes.
#[derive(Serialize, ToSchema)]
pub struct ObjectRange {
    shard: u32,
    part: usize,
    writes: Vec<u64>,
    reads: Vec<u64>,
    /// The object that has had most of the range's load in the last minute, if one has.
    hottest: Hottest<Name>,
    /// It has had at least this much.
    hottest_events: Counts,
}

/// H3 cells that are neighbours in key order, in all tablets together.
#[derive(Serialize, ToSchema)]
pub struct AreaRange {
    first: String,
    last: String,
    writes: Vec<u64>,
    reads: Vec<u64>,
    /// The cell with the most load in the last minute.
    hottest: Hottest<HotCell>,
}

#[derive(Serialize, ToSchema)]
pub struct Counts {
    writes: u64,
    reads: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Hottest<T> {
    writes: Option<T>,
    reads: Option<T>,
}

#[derive(Serialize, ToSchema)]
pub struct Name {
    kind: String,
    id: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Place)]
pub struct HotCell {
    cell: String,
    lat: f64,
    lon: f64,
}

/// For writes and for reads: events, by their step.
type CellLoads = [Vec<(usize, u64)>; 2];

struct Window {
    start_ms: i64,
}

impl Window {
    fn steps<'a>(&self, load: &'a Option<Load>) -> impl Iterator<Item = (usize, &'a LoadStep)> {
        let column = |step: &LoadStep| (step.start_ms - self.start_ms) / HEAT_STEP_MS;
        let steps = load.iter().flat_map(|load| &load.steps).map(move |step| (column(step), step));
        steps.filter(|(column, _)| (0..HEAT_STEPS).contains(column)).map(|(column, step)| (column as usize, step))
    }

    fn objects(&self, tablet: &TabletHeat) -> Vec<ObjectRange> {
        let loads = [&tablet.writes, &tablet.reads];
        let range = |part| {
            let [writes, reads] = loads.map(|load| {
                let mut events = vec![0; HEAT_STEPS as usize];
                self.steps(load).for_each(|(column, step)| events[column] = step.parts[part]);
                events
            });
            let hot = loads.map(|load| load.iter().flat_map(|load| &load.hot).find(|hot| hot.part as usize == part));
            let [written, read] = hot.map(|hot| hot.map(|hot| Name { kind: hot.kind.clone(), id: hot.id.clone() }));
            let [own_writes, own_reads] = hot.map(|hot| hot.map_or(0, |hot| hot.events));
            ObjectRange {
                shard: tablet.shard,
                part,
                writes,
                reads,
                hottest: Hottest { writes: written, reads: read },
                hottest_events: Counts { writes: own_writes, reads: own_reads },
            }
        };
        let parts = loads.into_iter().flat_map(|load| self.steps(load)).map(|(_, step)| step.parts.len()).max();
        (0..parts.unwrap_or(0)).map(range).collect()
    }

    /// Each range has as many of the cells that saw any load.
    fn areas(&self, tablets: &[TabletHeat]) -> Vec<AreaRange> {
        let mut cells: BTreeMap<u64, CellLoads> = BTreeMap::new();
        for (side, load) in tablets.iter().flat_map(|tablet| [(0, &tablet.writes), (1, &tablet.reads)]) {
            for (column, step) in self.steps(load) {
                for (cell, events) in step.cells.iter().zip(&step.cell_events) {
                    cells.entry(*cell).or_default()[side].push((column, *events));
                }
            }
        }
        let cells = Vec::from_iter(cells);
        let range = |cells: &[(u64, CellLoads)]| {
            let [writes, reads] = [0, 1].map(|side| {
                let mut total = vec![0; HEAT_STEPS as usize];
                cells.iter().flat_map(|(_, loads)| &loads[side]).for_each(|(column, events)| total[*column] += events);
                total
            });
            let [written, read] = [0, 1].map(|side| {
                let if_recent = |&(column, events): &(usize, u64)| {
                    (column as i64 >= HEAT_STEPS - RECENT_HEAT_STEPS).then_some(events)
                };
                let totals =
                    cells.iter().map(|(cell, loads)| (loads[side].iter().filter_map(if_recent).sum::<u64>(), *cell));
                let cell = CellIndex::try_from(totals.max().filter(|(events, _)| *events > 0)?.1).ok()?;
                Some(HotCell { cell: cell.to_string(), lat: LatLng::from(cell).lat(), lon: LatLng::from(cell).lng() })
            });
            let [first, last] = [0, cells.len() - 1].map(|end| format!("{:x}", cells[end].0));
            AreaRange { first, last, writes, reads, hottest: Hottest { writes: written, reads: read } }
        };
        cells.chunks(cells.len().div_ceil(AREA_RANGES).max(1)).map(range).collect()
    }
}

pub async fn keys(State(app): State<Arc<App>>) -> Result<Json<Keys>> {
    let tablets = app.tablets.heat().await?;
    let window = Window { start_ms: (now_ms() / HEAT_STEP_MS + 1 - HEAT_STEPS) * HEAT_STEP_MS };
    Ok(Json(compute(true, || Keys {
        step_ms: HEAT_STEP_MS,
        times: (0..HEAT_STEPS).map(|step| rfc3339(window.start_ms + step * HEAT_STEP_MS).to_string()).collect(),
        objects: tablets.iter().flat_map(|tablet| window.objects(tablet)).collect(),
        areas: window.areas(&tablets),
    })))
}
