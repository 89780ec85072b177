//! The routes that store, list and delete fences.

mod json;
mod parse;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hexwake_model::quoted;
use hexwake_model::stored::{Fence, FenceCursor};
use hexwake_model::wire::{FenceNames, ListFencesReply, ListFencesRequest};
use serde::Serialize;
use utoipa::ToSchema;

use self::json::FenceJson;
pub use self::parse::many as parse_many;
use crate::access::{Grant, forbidden, note};
use crate::app::App;
use crate::compute::{HEAVY_BYTES, compute};
use crate::cursor;
use crate::params::{Params, PathParams, Route, segments_in};
use crate::plan::{DEFAULT_LIMIT, MAX_LIMIT};
use crate::problem::{Problem, Result};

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

pub async fn find(app: &App, name: &str) -> Result<Option<Fence>> {
    let request = ListFencesRequest { names: Some(exactly(name)), after: String::new(), limit: 1 };
    Ok(app.tablets.list_fences(request).await?.fences.pop())
}

/// The fence of a read's `fence=NAME`.
pub async fn named_in(params: &Params, app: &App, grant: &Grant) -> Result<Option<Fence>> {
    let Some(name) = params.text("fence") else { return Ok(None) };
    let fence = find(app, name).await?.filter(|fence| !grant.is_limited() || grant.limits.may_use(fence));
    fence.ok_or_else(|| missing(StatusCode::BAD_REQUEST, name)).map(Some)
}

/// Whether there is a fence of this name that a token with limits may neither see nor change.
async fn is_anothers(app: &App, name: &str, grant: &Grant) -> Result<bool> {
    Ok(grant.is_limited() && find(app, name).await?.is_some_and(|fence| !grant.owns(&fence)))
}

/// The first of the `wanted` fences that the token may see, and whether there may be more.
async fn list_own(app: &App, mut wanted: ListFencesRequest, grant: &Grant) -> Result<ListFencesReply> {
    if !grant.is_limited() {
        return app.tablets.list_fences(wanted).await;
    }
    let (limit, mut own) = (std::mem::replace(&mut wanted.limit, MAX_LIMIT) as usize, Vec::new());
    loop {
        let ListFencesReply { fences, more } = app.tablets.list_fences(wanted.clone()).await?;
        wanted.after = fences.last().map(|last| last.name.clone()).unwrap_or_default();
        own.extend(fences.into_iter().filter(|fence| grant.owns(fence)));
        // A page ends only at a fence of the token's own, since its cursor has that fence's name.
        if !more || !own.is_empty() {
            let more = more || own.len() > limit;
            own.truncate(limit);
            return Ok(ListFencesReply { fences: own, more });
        }
    }
}

pub async fn get(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let grant = Grant::of(request.extensions()).clone();
    app.bodies.refuse_parameters(request, "returns the fence").await?;
    let name = name_in(path)?;
    let fence = find(&app, &name)
        .await?
        .filter(|fence| grant.owns(fence))
        .ok_or_else(|| missing(StatusCode::NOT_FOUND, &name))?;
    Ok(Json(FenceJson::of(&fence)).into_response())
}

pub async fn put(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let (body, _permit) = app.bodies.read(body).await?;
    let name = name_in(path)?;
    let fence = compute(body.len() > HEAVY_BYTES, || parse::one(&name, head.uri.query().unwrap_or_default(), &body))?;
    let grant = Grant::of(&head.extensions);
    if !grant.owns(&fence) {
        return Err(forbidden("the fence must keep within the token's limits: give it their kind, id or id_prefix"));
    }
    if is_anothers(&app, &name, grant).await? {
        return Err(forbidden("a fence of this name exists, and is not within the token's limits"));
    }
    app.tablets.change_fences(vec![fence.clone()], None).await?;
    Ok(Json(FenceJson::of(&fence)).into_response())
}

pub async fn delete(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<StatusCode> {
    let grant = Grant::of(request.extensions()).clone();
    app.bodies.refuse_parameters(request, "deletes the fence").await?;
    let name = name_in(path)?;
    if is_anothers(&app, &name, &grant).await? {
        return Err(missing(StatusCode::NOT_FOUND, &name));
    }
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
    let grant = Grant::of(request.extensions()).clone();
    let listed = list_own(&app, wanted, &grant).await?;
    let last = listed.fences.last().filter(|_| listed.more);
    let next = last.map(|last| cursor::encode(&FenceCursor { after: last.name.clone() }));
    let render = || serde_json::to_vec(&FencePage { fences: listed.fences.iter().map(FenceJson::of).collect(), next });
    let body = compute(true, render).expect("plain data serialises");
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
    note(&head.extensions, "stored", stored);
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
