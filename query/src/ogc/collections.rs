//! What the collections are: their extents, and their features' properties.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use h3o::Resolution;
use hexwake_model::columns::{Column, ColumnType, FIXED, KeySurvey, renamed_key};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{CRS84, Collection, GEOJSON, JSON, SCHEMA, Visit, document};
use crate::params::Route;
use crate::plan::{MAX_LIMIT, Plan};
use crate::problem::Result;
use crate::reads::{PathParams, segments_in};
use crate::respond::outline;
use crate::{App, summaries};

/// For what a description may go without, if the history is too long to sum up.
const PATIENCE: Duration = Duration::from_secs(3);
const CONCURRENT_EXTENTS: usize = 4;
/// A fleet in no more coarse cells than this gets its extent from fine ones.
const FEW_CELLS: usize = 16;

/// West, south, east and north of the cells that hold the features. Segments have counts at both resolutions.
async fn extent(visit: &Visit, collection: &Collection, deadline: Instant) -> Option<[f64; 4]> {
    let timeout = deadline.checked_duration_since(Instant::now())?;
    let plan = Plan { timeout, ..visit.plan(collection, Vec::new()).await.ok()? };
    let count = |resolution| summaries::counts(&visit.app, &plan, resolution, MAX_LIMIT);
    let mut cells = count(Resolution::Three).await.ok()??;
    if cells.len() <= FEW_CELLS {
        cells = count(Resolution::Seven).await.ok()??;
    }
    let corners = cells.into_iter().flat_map(|(cell, _)| outline(cell)).map(|[lon, lat]| [lon, lat, lon, lat]);
    let [west, south, east, north] =
        corners.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])])?;
    // A cell's edges bend towards the nearer pole.
    let margin = (north - south) / 50.0;
    let (west, east) = if west < -180.0 || east > 180.0 { (-180.0, 180.0) } else { (west, east) };
    Some([west, (south - margin).max(-90.0), east, (north + margin).min(90.0)])
}

async fn describe(visit: &Visit, collection: Collection, deadline: Instant) -> Value {
    let (kind, path) = (&collection.kind, collection.path());
    let mut description = json!({
        "id": collection.id(),
        "title": collection.id(),
        "description": if collection.route == Route::Latest {
            format!("The latest position of each {kind}.")
        } else {
            format!("Every position of each {kind}, in time order.")
        },
        "itemType": "feature",
        "crs": [CRS84],
        "links": [
            visit.link("self", JSON, &path),
            visit.link("items", GEOJSON, &format!("{path}/items")),
            visit.link("describedby", SCHEMA, &format!("{path}/schema")),
            visit.link("http://www.opengis.net/def/rel/ogc/1.0/queryables", SCHEMA, &format!("{path}/queryables")),
        ],
    });
    if let Some(bbox) = extent(visit, &collection, deadline).await {
        description["extent"] = json!({ "spatial": { "bbox": [bbox], "crs": CRS84 } });
    }
    description
}

pub async fn list(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let (visit, deadline) = (Visit::new(Route::Ogc, app, request)?, Instant::now() + PATIENCE);
    let all = visit.kinds(|_| true).await?.into_iter().flat_map(Collection::of_kind);
    let described = stream::iter(Vec::from_iter(all.map(|collection| describe(&visit, collection, deadline))));
    let collections: Vec<_> = described.buffered(CONCURRENT_EXTENTS).collect().await;
    Ok(document(JSON, json!({ "links": [visit.link("self", JSON, "/collections")], "collections": collections })))
}

async fn open(app: Arc<App>, path: PathParams, request: Request) -> Result<(Visit, Collection)> {
    let visit = Visit::new(Route::Ogc, app, request)?;
    let collection = visit.collection(&segments_in(path)?[0]).await?;
    Ok((visit, collection))
}

pub async fn one(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (visit, collection) = open(app, path, request).await?;
    Ok(document(JSON, describe(&visit, collection, Instant::now() + PATIENCE).await))
}

/// The attributes of all the features or, if that takes too long, of the latest positions.
async fn columns(visit: &Visit, collection: &Collection) -> Result<Vec<Column>> {
    let (plan, mut survey) = (visit.plan(collection, Vec::new()).await?, KeySurvey::default());
    if summaries::add_keys(&visit.app, &Plan { timeout: PATIENCE, ..plan }, &mut survey).await.is_err() {
        let latest =
            visit.plan(&Collection { route: Route::Latest, kind: collection.kind.clone() }, Vec::new()).await?;
        summaries::add_keys(&visit.app, &latest, &mut survey).await?;
    }
    Ok(survey.into_table().unwrap_or_default().columns().into())
}

fn property(column: &Column) -> (String, Value) {
    let name = match column.r#type {
        ColumnType::Boolean => "boolean",
        ColumnType::Integer => return (column.name.clone(), json!({ "type": "integer", "format": "int64" })),
        ColumnType::Float => "number",
        ColumnType::Text | ColumnType::Json => "string",
    };
    (column.name.clone(), json!({ "type": name }))
}

fn object_schema(visit: &Visit, collection: &Collection, name: &str, properties: Value) -> Response {
    let mut schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": format!("{}{}/{name}", visit.root, collection.path()),
        "title": collection.id(),
        "type": "object",
        "properties": properties,
        "additionalProperties": true,
    });
    if name == "queryables" {
        schema["propertyNames"] = json!({ "not": { "enum": FIXED } });
    }
    document(SCHEMA, schema)
}

/// What `filter` can name: the attributes that are plain values under their own names.
pub async fn queryables(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (visit, collection) = open(app, path, request).await?;
    let mut columns = columns(&visit, &collection).await?;
    columns.retain(|column| column.r#type != ColumnType::Json && renamed_key(&column.name).is_none());
    Ok(object_schema(&visit, &collection, "queryables", columns.iter().map(property).collect()))
}

/// A feature's schema. Without it, GDAL knows only the properties on the first page, and cuts later values to their types.
pub async fn schema(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (visit, collection) = open(app, path, request).await?;
    let mut properties: Map<_, _> = columns(&visit, &collection).await?.iter().map(property).collect();
    properties.extend(["kind", "id"].map(|name| (name.into(), json!({ "type": "string" }))));
    properties.insert("ts".into(), json!({ "type": "string", "format": "date-time" }));
    let feature = json!({ "properties": { "type": "object", "properties": properties } });
    Ok(object_schema(&visit, &collection, "schema", feature))
}
