//! Vector tiles of the latest positions: the objects themselves, or their counts by cell where they are too many.

mod grid;
mod mvt;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use h3o::CellIndex;
use hexwake_model::Event;
use hexwake_model::attrs::{members, unquote};
use hexwake_model::columns::{ColumnType, column_name};
use hexwake_model::time::rfc3339;
use hexwake_model::wire::filter::Shape;
use serde_json::json;

use self::grid::{MAX_ZOOM, Tile};
use self::mvt::{Builder, Value};
use crate::app::App;
use crate::compute::compute;
use crate::params::{PathParams, Route, segments_in};
use crate::problem::{Problem, Result};
use crate::reads::{Asked, ask};
use crate::scatter::page;
use crate::{links, summaries};

pub const MEDIA_TYPE: &str = "application/vnd.mapbox-vector-tile";
const MAX_OBJECTS: u32 = 5000;
const MAX_BYTES: usize = 500_000;
/// This many take well under [`MAX_BYTES`].
const MAX_CELLS: u32 = 4000;

fn tile_in(path: PathParams) -> Result<Tile> {
    let parts = segments_in(path)?;
    let parse =
        || Tile::new(parts[0].parse().ok()?, parts[1].parse().ok()?, parts[2].strip_suffix(".mvt")?.parse().ok()?);
    let fix = format!("there is no such tile: use /v1/tiles/Z/X/Y.mvt, with Z up to {MAX_ZOOM}, and X and Y below 2^Z");
    parse().ok_or(Problem::new(StatusCode::NOT_FOUND, fix))
}

fn property((key, json): (&str, &str)) -> Option<(String, Value)> {
    let value = match json {
        "null" => return None,
        _ if json.starts_with('"') => Value::Text(unquote(json).into()),
        _ if ColumnType::Boolean.holds(json) => Value::Boolean(json == "true"),
        _ if ColumnType::Integer.holds(json) => Value::Integer(json.parse().ok()?),
        _ if ColumnType::Float.holds(json) => Value::Float(json.parse().ok()?),
        _ => Value::Text(json.into()),
    };
    Some((column_name(&unquote(key)).into(), value))
}

fn objects_layer(tile: Tile, events: &[Event]) -> Vec<u8> {
    let mut layer = Builder::default();
    for event in events {
        let fixed =
            [("kind", event.kind.to_string()), ("id", event.id.to_string()), ("ts", rfc3339(event.ts_ms).to_string())];
        let fixed = fixed.into_iter().map(|(name, text)| (name.into(), Value::Text(text)));
        let properties = fixed.chain(members(&event.attrs).filter_map(property));
        layer.add_point(tile.project_inside(event.point()), properties);
    }
    layer.finish("objects")
}

fn cells_layer(tile: Tile, counts: Vec<(CellIndex, u64)>) -> Vec<u8> {
    let mut layer = Builder::default();
    for (cell, count) in counts {
        let properties =
            [("cell".into(), Value::Text(cell.to_string())), ("count".into(), Value::Integer(count as i64))];
        layer.add_polygons(tile.rings(cell), properties);
    }
    layer.finish("cells")
}

pub async fn tile(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let tile = tile_in(path)?;
    let Asked { head, mut plan, .. } = ask(Route::Tile, &app, None, request).await?;
    match plan.filter.shape {
        Some(_) => plan.filter.clip = Some(tile.bounds()),
        None => plan.filter.shape = Some(Shape::Rect(tile.bounds())),
    }
    plan.limit = MAX_OBJECTS;
    let (page, meta) = page(&app, &plan).await?;
    let objects = page.next.is_none().then(|| page.rows.into_events().to_events());
    let mut body = objects.map(|events| compute(events.len() > 500, || objects_layer(tile, &events)));
    body.take_if(|body| body.len() > MAX_BYTES);
    let mut resolution = tile.resolution();
    let body = loop {
        if let Some(body) = body {
            break body;
        }
        let counts = summaries::counts(&app, &plan, resolution, MAX_CELLS).await?;
        body = counts.map(|counts| compute(true, || cells_layer(tile, counts)));
        // The coarsest has only 122 cells.
        resolution = resolution.pred().unwrap_or(resolution);
    };
    let body = app.admission.send(body, head.extensions.get().expect("the server adds the client"))?;
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE), (header::CACHE_CONTROL, "no-cache")], meta.headers(), body)
        .into_response())
}

/// The TileJSON document. Its tiles have the parameters that it was asked with.
pub async fn describe(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let Asked { head, .. } = ask(Route::TileJson, &app, None, request).await?;
    let query = head.uri.query().filter(|query| !query.is_empty());
    // A brace would be taken for a placeholder.
    let query = query.map(|query| format!("?{}", query.replace('{', "%7B").replace('}', "%7D"))).unwrap_or_default();
    let tiles = format!("{}{}{query}", links::base_url(&app, &head), Route::Tile.path());
    let document = json!({
        "tilejson": "3.0.0",
        "name": "Hexwake",
        "tiles": [links::with_token(tiles, &head)],
        "minzoom": 0,
        "maxzoom": MAX_ZOOM,
        "vector_layers": [
            {
                "id": "objects",
                "description": "Each object's latest position, with its attributes as further fields.",
                "fields": { "kind": "String", "id": "String", "ts": "String" },
            },
            {
                "id": "cells",
                "description": "In a tile with too many objects: how many of them are in each H3 cell.",
                "fields": { "cell": "String", "count": "Number" },
            },
        ],
    });
    Ok(([(header::CACHE_CONTROL, "no-cache")], Json(document)).into_response())
}
