//! The OpenAPI document, made from the table of parameters and from the types that are answered with.

use axum::Json;
use serde_json::{Map, Value, json};
use utoipa::OpenApi;

use crate::access::TOKEN_IN_URL;
use crate::admin::{Erased, Swept};
use crate::fences::{Deleted, FencePage, Stored};
use crate::keys::Keys;
use crate::params::{Parameter, Route, in_path};
use crate::problem::Problem;
use crate::report_rows::Table;
use crate::respond::{CellPage, EventPage};
use crate::status::{Rejections, Status};
use crate::write::Receipt;
use crate::{ogc, tiles};

#[derive(OpenApi)]
#[openapi(
    info(title = "Hexwake", description = "Where moving things are and were."),
    components(schemas(
        EventPage, CellPage, Receipt, Status, Rejections, Keys, Swept, Erased, FencePage, Stored, Deleted, Problem
    ))
)]
struct Schemas;

fn content(media_type: &str, schema: &str) -> Value {
    json!({ media_type: { "schema": { "$ref": format!("#/components/schemas/{schema}") } } })
}

fn operation(id: &str, summary: &str, answer: Value) -> Value {
    let problem = json!({ "description": "What is wrong, and its fix.", "content": content("application/problem+json", "Problem") });
    let responses = json!({ "200": { "description": summary, "content": answer }, "default": problem });
    json!({ "operationId": id, "summary": summary, "responses": responses })
}

/// The route's parameters as a JSON object.
fn request_body(route: Route) -> Value {
    let in_body = |parameter: Parameter| {
        let mut schema = parameter.schema(true);
        schema["description"] = parameter.meaning.into();
        (parameter.name.to_owned(), schema)
    };
    let properties: Map<_, _> = route.parameters().map(in_body).collect();
    let required: Vec<_> =
        route.parameters().filter(|parameter| parameter.is_required).map(|parameter| parameter.name).collect();
    let body =
        json!({ "type": "object", "additionalProperties": false, "properties": properties, "required": required });
    json!({ "required": !required.is_empty(), "content": { "application/json": { "schema": body } } })
}

/// A route that takes its parameters in the URL of a GET, or in the body of a POST.
fn get_or_post(route: Route, id: &str, summary: &str, answer: Value) -> Value {
    let mut get = operation(id, summary, answer.clone());
    get["parameters"] = route.parameters().map(Parameter::in_query).collect();
    if matches!(route, Route::Object | Route::Latest) {
        get["responses"]["304"] = json!({ "description": "The `ETag` is one of those in `If-None-Match`." });
    }
    let mut post = operation(&format!("{id}_by_post"), summary, answer);
    post["requestBody"] = request_body(route);
    json!({ "parameters": in_path(route.path()), "get": get, "post": post })
}

fn without_answer(id: &str, summary: &str, outcome: &str) -> Value {
    let mut operation = operation(id, summary, Value::Null);
    operation["responses"] = json!({ "204": { "description": outcome }, "default": operation["responses"]["default"] });
    operation
}

fn in_all_formats(schema: &str) -> Value {
    let mut answer = content("application/json", schema);
    answer["application/geo+json"] = json!({ "schema": { "type": "object" } });
    answer["text/csv"] = json!({ "schema": { "type": "string" } });
    answer
}

fn add_reports(document: &mut Value) {
    for (route, report) in Route::reads().filter_map(|route| Some((route, route.report()?))) {
        let (table, name, summary) = (Table(report), report.page, report.summary);
        // All pages have the same `next` and `meta`.
        let mut properties = document["components"]["schemas"]["CellPage"]["properties"].clone();
        properties.as_object_mut().expect("a page is an object").remove("cells");
        properties[report.name] = json!({ "type": "array", "items": table.schema() });
        if table.has_total() {
            properties["total"] = json!({ "type": "integer", "description": "How many there are on all pages." });
        }
        document["components"]["schemas"][name] =
            json!({ "type": "object", "required": [report.name, "meta"], "properties": properties });
        document["paths"][route.path()] = get_or_post(route, report.name, summary, in_all_formats(name));
    }
}

fn add_reads(paths: &mut Value) {
    for (route, id, summary, answer) in [
        (Route::Events, "events", "History, by time, kind, id and content.", "EventPage"),
        (Route::Latest, "latest", "Each object's last event, if that event passes the filters.", "EventPage"),
        (Route::Cells, "cells", "Counts per H3 cell.", "CellPage"),
        (Route::Object, "object", "One object's newest event.", "Event"),
        (Route::Track, "track", "One object's history.", "EventPage"),
    ] {
        paths[route.path()] = get_or_post(route, id, summary, in_all_formats(answer));
    }
    for (route, id, summary) in [
        (
            Route::Stream,
            "stream",
            "A `position` for each object, then `ready`, then `position` and `leave` for changes.",
        ),
        (Route::Alerts, "alerts", "An `alert` for each alert, from now on or after `Last-Event-ID`."),
    ] {
        let answer = json!({ "text/event-stream": { "schema": { "type": "string" } } });
        paths[route.path()] = get_or_post(route, id, summary, answer);
    }
}

/// The routes for other tools.
fn add_files(paths: &mut Value) {
    let formats = [
        "text/csv",
        "application/x-ndjson",
        "application/geo+json",
        "application/vnd.apache.parquet",
        "application/vnd.apache.arrow.stream",
    ];
    let files = formats.into_iter().map(|media_type| (media_type, json!({}))).collect();
    paths[Route::Export.path()] =
        get_or_post(Route::Export, "export", "All that passes the filters, as one file.", files);
    for (route, id, summary, media_type) in [
        (
            Route::Tile,
            "tile",
            "The latest positions in a vector tile: the layer `objects`, or `cells`.",
            tiles::MEDIA_TYPE,
        ),
        (Route::TileJson, "tile_json", "The TileJSON document for tiles with these filters.", "application/json"),
    ] {
        let mut get = operation(id, summary, json!({ media_type: {} }));
        get["parameters"] = route.parameters().map(Parameter::in_query).collect();
        paths[route.path()] = json!({ "parameters": in_path(route.path()), "get": get });
    }
    paths.as_object_mut().expect("paths are an object").extend(ogc::paths("/ogc"));
}

fn add_fences(paths: &mut Value) {
    let answer = |schema| content("application/json", schema);
    let mut put = operation("put_fence", "Makes or replaces a fence, for all that is written later.", answer("Fence"));
    put["requestBody"] = request_body(Route::Fence);
    paths[Route::Fence.path()] = json!({
        "parameters": in_path(Route::Fence.path()),
        "get": operation("fence", "One fence.", answer("Fence")),
        "put": put,
        "delete": without_answer("delete_fence", "Deletes a fence.", "Its visits have ended, without alerts."),
    });

    let mut list = operation("fences", "The fences, by name.", answer("FencePage"));
    list["parameters"] = Route::Fences.parameters().map(Parameter::in_query).collect();
    let mut post = operation("put_fences", "Stores fences: all of them, or none if any is invalid.", answer("Stored"));
    let features =
        json!({ "type": "object", "description": "A FeatureCollection. Properties hold `name` and settings." });
    post["requestBody"] = json!({ "required": true, "content": { "application/geo+json": { "schema": features } } });
    let mut delete =
        operation("delete_fences", "Deletes the fences whose names start with `prefix`.", answer("Deleted"));
    delete["parameters"] =
        json!([{ "name": "prefix", "in": "query", "required": true, "schema": { "type": "string" } }]);
    paths[Route::Fences.path()] = json!({ "get": list, "post": post, "delete": delete });
}

pub async fn document() -> Json<Value> {
    let get = |id, summary, answer| json!({ "get": operation(id, summary, answer) });
    let text = || json!({ "text/plain": { "schema": { "type": "string" } } });
    let event = json!({
        "type": "object",
        "description": "Other fields are attributes.",
        "required": ["kind", "id", "lat", "lon", "ts"],
        "properties": {
            "kind": { "type": "string" },
            "id": { "type": ["string", "number"] },
            "lat": { "type": "number", "minimum": -90, "maximum": 90 },
            "lon": { "type": "number", "minimum": -180, "maximum": 180 },
            "ts": { "type": ["string", "number"], "description": "RFC 3339, or Unix time." },
            "attrs": { "type": "object" },
        },
    });
    let mut write = operation(
        "write",
        "Stores events: all of them, or none if any is invalid.",
        content("application/json", "Receipt"),
    );
    write["parameters"] = Route::Write.parameters().map(Parameter::in_query).collect();
    write["requestBody"] = json!({ "required": true, "content": {
        "application/json": { "schema": { "oneOf": [event, { "type": "array", "items": event }] } },
        "application/x-ndjson": { "schema": { "type": "string" } },
        "application/x-protobuf": {
            "schema": { "type": "string", "format": "binary", "description": "A `hexwake.v1.Batch`." },
        },
    } });

    let mut document = json!(Schemas::openapi());
    document["paths"] = json!({
        "/v1/write": { "post": write },
        "/v1/status": get("status", "Counts, lag and tablets.", content("application/json", "Status")),
        "/v1/rejections": get("rejections", "The invalid events that ingest last read.", content("application/json", "Rejections")),
        "/v1/keys": get("keys", "The load on ranges of row keys, over the last minutes.", content("application/json", "Keys")),
        "/v1/sweep": { "post": operation("sweep", "Removes from the files what is erased or past its retention.", content("application/json", "Swept")) },
        "/v1/backup": get("backup", "A checkpoint of the store, as a tar archive.", json!({ "application/x-tar": {} })),
        "/healthz": get("healthz", "The process is alive.", text()),
        "/readyz": get("readyz", "Reads can be answered in full.", text()),
        "/metrics": get("metrics", "Prometheus metrics.", text()),
        "/openapi.json": get("openapi", "This document.", json!({ "application/json": {} })),
    });
    document["paths"]["/v1/sweep"]["post"]["responses"]["202"] = json!({ "description": "It is still running after 10 minutes.", "content": content("application/json", "Swept") });
    add_reads(&mut document["paths"]);
    add_reports(&mut document);
    add_files(&mut document["paths"]);
    add_fences(&mut document["paths"]);
    document["paths"][Route::Object.path()]["delete"] =
        without_answer("erase", "Erases all that was written of an object so far.", "No read returns it any more.");
    let mut erase = operation(
        "erase_events",
        "Erases the events so far that pass the filters.",
        content("application/json", "Erased"),
    );
    erase["parameters"] = Route::Erase.parameters().map(Parameter::in_query).collect();
    document["paths"][Route::Erase.path()]["delete"] = erase;
    document["components"]["securitySchemes"] = json!({
        "token": { "type": "http", "scheme": "bearer" },
        "link": { "type": "apiKey", "in": "query", "name": TOKEN_IN_URL, "description": "Only on a GET." },
    });
    // Whether a token is needed depends on how the server was started.
    document["security"] = json!([{}, { "token": [] }, { "link": [] }]);
    Json(document)
}
