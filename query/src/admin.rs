//! The routes of an admin: erase, sweep and back up.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use hexwake_model::time::now_ms;
use hexwake_model::wire::EraseRequest;
use hexwake_model::{check_id, check_kind};
use serde::Serialize;
use utoipa::ToSchema;

use crate::access::{Grant, note, note_parameters};
use crate::app::App;
use crate::filter::filter;
use crate::params::{Params, PathParams, Route, object_in};
use crate::plan::{DEFAULT_TIMEOUT, timeout};
use crate::problem::{Problem, Result};

const ERASE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_SWEEP_WAIT: Duration = Duration::from_secs(600);

#[derive(Serialize, ToSchema)]
pub struct Erased {
    /// How many events it erased, or in a dry run would have.
    erased: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Swept {
    /// How many events it removed. Null, with status 202, if it is still running after 10 minutes.
    removed: Option<u64>,
}

pub async fn erase(State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<StatusCode> {
    let grant = Grant::of(request.extensions()).clone();
    app.bodies
        .refuse_parameters(request, "erases the object's whole history, of all times. For a part, see /v1/events")
        .await?;
    let (kind, id) = object_in(path)?.expect("the route has both");
    grant.check_object(&kind, &id).and(grant.limits.check_all_times())?;
    check_kind(&kind).and(check_id(&id)).map_err(|invalid| Problem::bad(invalid.detail))?;
    app.tablets.erase(EraseRequest { kind, id, timeout_ms: DEFAULT_TIMEOUT.as_millis() as u64 }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn erase_events(State(app): State<Arc<App>>, request: Request) -> Result<Json<Erased>> {
    let (head, body) = request.into_parts();
    let (body, _permit) = app.bodies.read(body).await?;
    let params = Params::new(Route::Erase, head.uri.query().unwrap_or_default(), &body)?;
    let dry_run = params.flag("dry_run");
    note_parameters(&head.extensions, &params);
    note(&head.extensions, "action", if dry_run { "count_to_erase" } else { "erase" });
    if !["kind", "id", "id_prefix", "from", "to", "where"].into_iter().any(|name| params.has(name)) {
        return Err(Problem::bad("nothing was erased: give at least one of kind, id, id_prefix, from, to and where"));
    }
    let grant = Grant::of(&head.extensions);
    let filter = grant.limits.narrow(filter(&params, None, None, now_ms())?)?;
    let erased = app.tablets.erase_events(filter, grant, dry_run, timeout(&params)?.unwrap_or(ERASE_TIMEOUT)).await?;
    note(&head.extensions, "events", erased);
    Ok(Json(Erased { erased }))
}

pub async fn sweep(State(app): State<Arc<App>>, request: Request) -> Result<(StatusCode, Json<Swept>)> {
    app.bodies.refuse_parameters(request, "sweeps the whole store").await?;
    let removed = tokio::time::timeout(MAX_SWEEP_WAIT, app.tablets.sweep()).await.ok().transpose()?;
    Ok((if removed.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(Swept { removed })))
}

pub async fn backup(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    app.bodies.refuse_parameters(request, "backs up the whole store").await?;
    let archive = Body::from_stream(app.tablets.backup().await?.map_ok(|chunk| chunk.bytes));
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], archive).into_response())
}
