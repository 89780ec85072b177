//! What the collections are: their extents, and their features' properties.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use h3o::Resolution;
use hexwake_batch::Survey;
use hexwake_model::columns::{Column, ColumnType, FIXED, renamed_key};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{CRS84, Call, Collection, GEOJSON, JSON, SCHEMA, document};
use crate::app::App;
use crate::params::{PathParams, Route, segments_in};
use crate::plan::{MAX_LIMIT, Plan};
use crate::problem::Result;
use crate::respond::outline;
use crate::summaries;

/// For what a description may go without, if the history is too long to sum up.
const PATIENCE: Duration = Duration::from_secs(3);
const CONCURRENT_EXTENTS: usize = 4;
/// A fleet in no more coarse cells than this gets its extent from fine ones.
const FEW_CELLS: usize = 16;

/// West, south, east and north of the cells that hold the features. Segments have counts at both resolutions.
async fn extent(call: &Call, collection: &Collection, deadline: Instant) -> Option<[f64; 4]> {
    let timeout = deadline.checked_duration_since(Instant::now())?;
    let plan = Plan { timeout, ..call.plan(collection, Vec::new()).await.ok()? };
    let count = |resolution| summaries::counts(&call.app, &plan, resolution, MAX_LIMIT);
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

async fn describe(call: &Call, collection: Collection, deadline: Instant) -> Value {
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
            call.link("self", JSON, &path),
            call.link("items", GEOJSON, &format!("{path}/items")),
            call.link("describedby", SCHEMA, &format!("{path}/schema")),
            call.link("http://www.opengis.net/def/rel/ogc/1.0/queryables", SCHEMA, &format!("{path}/queryables")),
        ],
    });
    if let Some(bbox) = extent(call, &collection, deadline).await {
        description["extent"] = json!({ "spatial": { "bbox": [bbox], "crs": CRS84 } });
    }
    description
}

pub async fn list(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let (call, deadline) = (Call::new(Route::Ogc, app, request)?, Instant::now() + PATIENCE);
    let all = call.kinds(|_| true).await?.into_iter().flat_map(Collection::of_kind);
    let described = stream::iter(Vec::from_iter(all.map(|collection| describe(&call, collection, deadline))));
    let collections: Vec<_> = described.buffered(CONCURRENT_EXTENTS).collect().await;
    Ok(document(JSON, json!({ "links": [call.link("self", JSON, "/collections")], "collections": collections })))
}

async fn open(app: Arc<App>, path: PathParams, request: Request) -> Result<(Call, Collection)> {
    let call = Call::new(Route::Ogc, app, request)?;
    let collection = call.collection(&segments_in(path)?[0]).await?;
    Ok((call, collection))
}

pub async fn one(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (call, collection) = open(app, path, request).await?;
    Ok(document(JSON, describe(&call, collection, Instant::now() + PATIENCE).await))
}

/// The attributes of all the features or, if that takes too long, of the latest positions.
async fn columns(call: &Call, collection: &Collection) -> Result<Vec<Column>> {
    let (plan, mut survey) = (call.plan(collection, Vec::new()).await?, Survey::default());
    if summaries::add_keys(&call.app, &Plan { timeout: PATIENCE, ..plan }, &mut survey).await.is_err() {
        let latest = call.plan(&Collection { route: Route::Latest, kind: collection.kind.clone() }, Vec::new()).await?;
        summaries::add_keys(&call.app, &latest, &mut survey).await?;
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

fn object_schema(call: &Call, collection: &Collection, name: &str, properties: Value) -> Response {
    let mut schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": format!("{}{}/{name}", call.root, collection.path()),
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
    let (call, collection) = open(app, path, request).await?;
    let mut columns = columns(&call, &collection).await?;
    columns.retain(|column| column.r#type != ColumnType::Json && renamed_key(&column.name).is_none());
    Ok(object_schema(&call, &collection, "queryables", columns.iter().map(property).collect()))
}

/// A feature's schema. Without it, GDAL knows only the properties on the first page, and cuts later values to their types.
pub async fn schema(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (call, collection) = open(app, path, request).await?;
    let mut properties: Map<_, _> = columns(&call, &collection).await?.iter().map(property).collect();
    properties.extend(["kind", "id"].map(|name| (name.into(), json!({ "type": "string" }))));
    properties.insert("ts".into(), json!({ "type": "string", "format": "date-time" }));
    let feature = json!({ "properties": { "type": "object", "properties": properties } });
    Ok(object_schema(&call, &collection, "schema", feature))
}
