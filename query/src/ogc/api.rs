//! The OGC routes in OpenAPI. The standard's clients read version 3.0, so they get a document of their own.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::{Map, Value, json};

use super::{Call, GEOJSON, JSON, OPENAPI, SCHEMA};
use crate::app::App;
use crate::params::{Parameter, Route, in_path};
use crate::plan::{DEFAULT_LIMIT, MAX_LIMIT};
use crate::problem::Result;

/// QGIS takes its page size from `limit`. It follows a reference only to this one place.
fn limit() -> Value {
    let schema = json!({ "type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT });
    json!({ "name": "limit", "in": "query", "style": "form", "explode": false, "schema": schema })
}

fn as_in_standard(mut parameter: Value) -> Value {
    match parameter["name"].as_str() {
        Some("limit") => parameter = limit(),
        Some("bbox") => {
            parameter["schema"] =
                json!({ "type": "array", "items": { "type": "number" }, "minItems": 4, "maxItems": 6 })
        }
        _ => {}
    }
    parameter["style"] = "form".into();
    parameter["explode"] = (parameter["name"] == "id").into();
    parameter
}

/// Each route by its path, which starts with `root`.
pub fn paths(root: &str) -> Map<String, Value> {
    let collection = |rest: &str| format!("/collections/{{collection}}{rest}");
    let routes = [
        ("/".into(), "landing_page", "Links to the rest of OGC API Features.", JSON),
        ("/api".into(), "api", "The OGC routes in OpenAPI 3.0.", OPENAPI),
        ("/conformance".into(), "conformance", "The parts of the standard that are met.", JSON),
        ("/collections".into(), "collections", "`latest.KIND` and `events.KIND` for each kind.", JSON),
        (collection(""), "collection", "One collection, with its extent.", JSON),
        (collection("/queryables"), "queryables", "The attributes that `filter` can name.", SCHEMA),
        (collection("/schema"), "schema", "The properties of a collection's features.", SCHEMA),
        (collection("/items"), "features", "A page of features.", GEOJSON),
        (collection("/items/{feature}"), "feature", "One feature.", GEOJSON),
    ];
    let describe = |(path, id, summary, media_type): (String, &str, &str, &str)| {
        let route = if id == "features" { Route::Items } else { Route::Ogc };
        let parameters =
            in_path(&path).into_iter().chain(route.parameters().map(Parameter::in_query).map(as_in_standard));
        let answer = |description: &str, media_type: &str| json!({ "description": description, "content": { media_type: { "schema": { "type": "object" } } } });
        let get = json!({
            "operationId": format!("ogc_{id}"),
            "summary": summary,
            "parameters": Value::from_iter(parameters),
            "responses": {
                "200": answer(summary, media_type),
                "default": answer("What is wrong, and its fix.", "application/problem+json"),
            },
        });
        ([root, &path].concat(), json!({ "get": get }))
    };
    routes.into_iter().map(describe).collect()
}

pub async fn document(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let call = Call::new(Route::Ogc, app, request)?;
    let document = json!({
        "openapi": "3.0.3",
        "info": { "title": "Hexwake: OGC API Features", "version": env!("CARGO_PKG_VERSION") },
        "servers": [{ "url": call.root }],
        "paths": paths(""),
        "components": {
            "parameters": { "limit": limit() },
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
        "security": [{}, { "token": [] }],
    });
    Ok(super::document(OPENAPI, document))
}
