//! The routes that store, list and delete fences.

mod parse;
mod spell;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hexwake_model::quoted;
use hexwake_model::stored::{Fence, FenceCursor};
use hexwake_model::wire::{FenceNames, ListFencesRequest};
use serde::Serialize;
use utoipa::ToSchema;

pub use self::parse::{alert_types, many as parse_many};
use self::spell::FenceJson;
use crate::admin::refuse_parameters;
use crate::params::{Params, Route};
use crate::plan::{DEFAULT_LIMIT, MAX_LIMIT};
use crate::problem::{Problem, Result};
use crate::reads::{PathParams, segments_in};
use crate::{App, HEAVY_BYTES, compute, cursor};

#[derive(Serialize, ToSchema)]
pub struct FencePage<'a> {
    /// By name.
    fences: Vec<FenceJson<'a>>,
    /// The `cursor` for the next page, or null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Stored {
    stored: usize,
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    deleted: u64,
}

fn name_in(path: PathParams) -> Result<String> {
    Ok(segments_in(path)?.pop().expect("the route has a name"))
}

fn exactly(name: &str) -> FenceNames {
    FenceNames { text: name.into(), is_prefix: false }
}

fn starting_with(prefix: &str) -> FenceNames {
    FenceNames { text: prefix.into(), is_prefix: true }
}

fn missing(status: StatusCode, name: &str) -> Problem {
    Problem::new(status, format!("there is no fence named {}: see /v1/fences", quoted(name)))
}

async fn find(app: &App, name: &str) -> Result<Option<Fence>> {
    let request = ListFencesRequest { names: Some(exactly(name)), after: String::new(), limit: 1 };
    Ok(app.tablets.list_fences(request).await?.fences.pop())
}

/// The fence of a read's `fence=NAME`.
pub async fn named_in(params: &Params, app: &App) -> Result<Option<Fence>> {
    let Some(name) = params.text("fence") else { return Ok(None) };
    find(app, name).await?.ok_or_else(|| missing(StatusCode::BAD_REQUEST, name)).map(Some)
}

pub async fn get(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    refuse_parameters(&app, request, "returns the fence").await?;
    let name = name_in(path)?;
    let fence = find(&app, &name).await?.ok_or_else(|| missing(StatusCode::NOT_FOUND, &name))?;
    Ok(Json(FenceJson::of(&fence)).into_response())
}

pub async fn put(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let (body, _permit) = app.bodies.read(body).await?;
    let name = name_in(path)?;
    let fence = compute(body.len() > HEAVY_BYTES, || parse::one(&name, head.uri.query().unwrap_or_default(), &body))?;
    app.tablets.change_fences(vec![fence.clone()], None).await?;
    Ok(Json(FenceJson::of(&fence)).into_response())
}

pub async fn delete(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<StatusCode> {
    refuse_parameters(&app, request, "deletes the fence").await?;
    let name = name_in(path)?;
    match app.tablets.change_fences(Vec::new(), Some(exactly(&name))).await? {
        0 => Err(missing(StatusCode::NOT_FOUND, &name)),
        _ => Ok(StatusCode::NO_CONTENT),
    }
}

pub async fn list(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let params = Params::new(Route::Fences, request.uri().query().unwrap_or_default(), b"")?;
    let resumed: Option<FenceCursor> =
        params.parsed("cursor", |text| cursor::decode(text).ok_or("pass `next` of the page before, whole"))?;
    let wanted = ListFencesRequest {
        names: Some(starting_with(params.text("prefix").unwrap_or_default())),
        after: resumed.unwrap_or_default().after,
        limit: params.integer("limit", 1..=MAX_LIMIT)?.unwrap_or(DEFAULT_LIMIT),
    };
    let listed = app.tablets.list_fences(wanted).await?;
    let last = listed.fences.last().filter(|_| listed.more);
    let next = last.map(|last| cursor::encode(&FenceCursor { after: last.name.clone() }));
    let spell = || serde_json::to_vec(&FencePage { fences: listed.fences.iter().map(FenceJson::of).collect(), next });
    let body = compute(true, spell).expect("plain data serialises");
    let body = app.admission.send(body, request.extensions().get().expect("the server adds the client"))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub async fn put_many(State(app): State<Arc<App>>, request: Request) -> Result<Json<Stored>> {
    let (head, body) = request.into_parts();
    let (body, _permit) = app.bodies.read(body).await?;
    if head.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Problem::bad("no fence was stored: put the settings in each feature's properties, not in the URL"));
    }
    let fences = compute(body.len() > HEAVY_BYTES, || parse_many(&body))?;
    let stored = fences.len();
    app.tablets.change_fences(fences, None).await?;
    Ok(Json(Stored { stored }))
}

pub async fn delete_many(State(app): State<Arc<App>>, request: Request) -> Result<Json<Deleted>> {
    let params = Params::new(Route::Fences, request.uri().query().unwrap_or_default(), b"")?;
    // An empty prefix is too easily a variable that was not set.
    let prefix = params.text("prefix").filter(|prefix| !prefix.is_empty());
    let Some(prefix) = prefix.filter(|_| !params.has("limit") && !params.has("cursor")) else {
        return Err(Problem::bad("nothing was deleted: give `prefix`, the start of the names, and no other parameter"));
    };
    Ok(Json(Deleted { deleted: app.tablets.change_fences(Vec::new(), Some(starting_with(prefix))).await? }))
}
