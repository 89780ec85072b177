//! Reads fences from a request. Shapes and filters are read as those of a read are.

use std::collections::HashSet;

use hexwake_decode::{Fields, Value};
use hexwake_fence::{self, MAX_FENCE_BYTES};
use hexwake_model::quoted;
use hexwake_model::stored::{AlertType, Fence};
use hexwake_model::wire::{Filter, filter};
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::filter::{alert_types, duration_text, filter};
use crate::params::{Params, Route, invalid, without_bom};
use crate::problem::{Problem, Result};
use crate::shapes;

const MAX_NAME_BYTES: usize = 256;
const MAX_VERTICES: usize = 50_000;
const DEFAULT_DETECT: [AlertType; 3] = [AlertType::Enter, AlertType::Exit, AlertType::Dwell];

#[derive(Deserialize)]
struct Collection<'a> {
    #[serde(borrow)]
    features: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Feature<'a> {
    #[serde(borrow)]
    properties: Option<&'a RawValue>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
}

pub fn one(name: &str, query: &str, body: &[u8]) -> Result<Fence> {
    let parse = || {
        if query.is_empty() && body.trim_ascii().is_empty() {
            return Err(Problem::bad("the body is empty: send a JSON object with its shape and settings"));
        }
        fence_of(name, &Params::new(Route::Fence, query, body)?)
    };
    parse().map_err(|problem| Problem::bad(format!("the fence {} is not valid: {}", quoted(name), problem.detail)))
}

/// The fences of a FeatureCollection: all of them, or an error.
pub fn many(body: &[u8]) -> Result<Vec<Fence>> {
    let refuse = |why: String| Problem::bad(format!("no fence was stored, because {why}"));
    let collection: Collection<'_> = serde_json::from_slice(without_bom(body))
        .map_err(|error| refuse(format!("the body is not a GeoJSON FeatureCollection: {error}")))?;
    let mut names = HashSet::new();
    let mut fences = Vec::new();
    for (index, feature) in collection.features.iter().enumerate() {
        let feature: Feature<'_> = serde_json::from_str(feature.get())
            .map_err(|error| refuse(format!("features[{index}] is not a GeoJSON Feature: {error}")))?;
        let properties = feature.properties.and_then(|properties| serde_json::from_str(properties.get()).ok());
        let properties: Fields<'_> = properties.unwrap_or_default();
        let name = properties.get("name").and_then(Value::scalar);
        let name = name.ok_or_else(|| refuse(format!("features[{index}] has no `name` in its properties")))?;
        let misfit = |why: &str| refuse(format!("the fence {} (features[{index}]) is not valid: {why}", quoted(&name)));
        if !names.insert(name.clone()) {
            return Err(misfit("an earlier feature has the same name"));
        }
        let fence = params_of(properties, feature.geometry).and_then(|params| fence_of(&name, &params));
        fences.push(fence.map_err(|problem| misfit(&problem.detail))?);
    }
    Ok(fences)
}

/// A Point is the centre of a circle, a line is that of a corridor, and any other geometry is read as a polygon.
fn params_of<'a>(mut fields: Fields<'a>, geometry: Option<&'a RawValue>) -> Result<Params> {
    #[derive(Deserialize)]
    struct Geometry<'a> {
        r#type: &'a str,
        coordinates: &'a RawValue,
    }
    // The features of a file are the rows of a table, and a GIS writes its blank cells as nulls.
    fields.0.retain(|(_, value)| !value.is_null());
    if let Some(geometry) = geometry {
        match serde_json::from_str(geometry.get()) {
            Ok(Geometry { r#type: "Point", coordinates }) => {
                let shapes::Position(lon, lat, _) = serde_json::from_str(coordinates.get())
                    .map_err(|error| Problem::bad(format!("its coordinates do not fit a Point: {error}")))?;
                fields.0.extend([("lat".into(), Value::number(lat)), ("lon".into(), Value::number(lon))]);
            }
            Ok(Geometry { r#type: "LineString" | "MultiLineString", .. }) => {
                fields.0.push(("line".into(), Value::Json(geometry.get().into())));
            }
            _ => fields.0.push(("polygon".into(), Value::Json(geometry.get().into()))),
        }
    }
    let mut params = Params::new(Route::Fence, "", b"")?;
    params.extend(fields)?;
    Ok(params)
}

fn fence_of(name: &str, params: &Params) -> Result<Fence> {
    // Browsers and most clients would take `.` and `..` in a URL for directories.
    if name.len() > MAX_NAME_BYTES || matches!(name, "" | "." | "..") || name.contains(char::is_control) {
        return Err(Problem::bad(format!(
            "a name needs 1 to {MAX_NAME_BYTES} bytes without control characters, and cannot be `.` or `..`"
        )));
    }
    if let Some(other) = params.text("name").filter(|other| *other != name) {
        return Err(invalid("name", other, "it differs from the name in the path"));
    }
    let shape = shapes::shape(params, shapes::origin(params)?)?;
    let vertices: usize = match &shape {
        Some(filter::Shape::Polygon(polygon)) => polygon.rings.iter().map(|ring| ring.lat_e7.len()).sum(),
        Some(filter::Shape::Corridor(corridor)) => corridor.lines.iter().map(|line| line.lat_e7.len()).sum(),
        _ => 0,
    };
    if vertices > MAX_VERTICES {
        return Err(Problem::bad(format!("it has {vertices} vertices: simplify it to at most {MAX_VERTICES}")));
    }
    let detect = alert_types(params, "detect")?.unwrap_or(DEFAULT_DETECT.into());
    let stored = Fence {
        name: name.into(),
        margin_m: params.metres("margin")?.unwrap_or(0.0),
        confirm: duration_text(params, "confirm")?.unwrap_or_default(),
        dwell: duration_text(params, "dwell")?.unwrap_or_default(),
        detect: detect.into_iter().map(i32::from).collect(),
        ..Fence::of(Filter { shape, ..filter(params, None, None, 0)? })
    };
    if stored.encoded_len() > MAX_FENCE_BYTES {
        return Err(Problem::bad(format!("it takes over {MAX_FENCE_BYTES} bytes: list fewer ids, or use id_prefix")));
    }
    hexwake_fence::Fence::new(&stored).map_err(Problem::bad)?;
    Ok(stored)
}
