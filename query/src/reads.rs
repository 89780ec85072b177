//! The handler of all read routes: admit, plan, scatter, gather, respond.

use std::sync::Arc;

use ::metrics::counter;
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request, State};
use axum::response::Response;
use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::{Answer, TabletReply};
use prost::Message;
use tokio::time::Instant;

use crate::merge::merge;
use crate::params::{Params, Route};
use crate::plan::{Plan, RowsEach};
use crate::problem::{Problem, Result};
use crate::respond::{Meta, respond};
use crate::{App, HEAVY_BYTES, compute, fences, metrics, reports};

pub type PathParams = std::result::Result<RawPathParams, RawPathParamsRejection>;

/// The parts of the path that the route leaves open, decoded.
pub fn segments_in(path: PathParams) -> Result<Vec<String>> {
    let path = path.map_err(|rejection| Problem::bad(format!("the path is not valid: {}", rejection.body_text())))?;
    Ok(path.iter().map(|(_, value)| value.to_owned()).collect())
}

/// The kind and the id in the path, if the route has them.
pub fn object_in(path: PathParams) -> Result<Option<(String, String)>> {
    let mut segments = segments_in(path)?.into_iter();
    Ok(segments.next().zip(segments.next()))
}

pub async fn read(route: Route, State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let (started, object) = (Instant::now(), object_in(path)?);
    let (head, body) = request.into_parts();
    let (body, _body_permit) = app.bodies.read(body).await?;
    let heavy = body.len() > HEAVY_BYTES;
    let params = compute(heavy, || Params::new(route, head.uri.query().unwrap_or_default(), &body))?;
    let fence = fences::named_in(&params, &app).await?;
    let heavy = heavy || fence.as_ref().is_some_and(|fence| fence.encoded_len() > HEAVY_BYTES);
    let mut plan = compute(heavy, || Plan::new(route, &params, object, fence.as_ref()))?;

    let deadline = started + plan.timeout;
    let _admitted = app.admission.admit(&plan, deadline).await?;
    let (mut rows_each, mut scanned) = (RowsEach::Share, 0);
    if let Some(of_subject) = reports::plan_for_subject(&plan) {
        let replies = app.tablets.read(deadline, |layout| of_subject.request(layout, rows_each)).await?;
        let (answers, meta) = gather(&of_subject, replies)?;
        scanned += meta.scanned;
        reports::give_subject(&mut plan, answers);
    }
    loop {
        let replies = app.tablets.read(deadline, |layout| compute(heavy, || plan.request(layout, rows_each))).await?;
        let (answers, mut meta) = gather(&plan, replies)?;
        scanned += meta.scanned;
        let is_large =
            answers.iter().any(|answer| answer.events.len() + answer.cells.len() + answer.findings.len() > 2000);
        let page = compute(is_large, || merge(&plan, answers))?;
        let is_short = page.next.is_some() && page.rows.len() < plan.limit as usize;
        if is_short && rows_each == RowsEach::Share && plan.can_share() {
            rows_each = RowsEach::WholePage;
            continue;
        }
        counter!(metrics::SCANNED, "route" => route.path()).increment(scanned);
        counter!(metrics::RETURNED, "route" => route.path()).increment(page.rows.len() as u64);
        (meta.scanned, meta.elapsed_ms) = (scanned, started.elapsed().as_micros() as f64 / 1e3);
        return compute(is_large, || respond(&plan, page, &meta, &head, &app.admission));
    }
}

/// Refuses an answer that is less complete or less fresh than was asked for.
fn gather(plan: &Plan, replies: Vec<TabletReply>) -> Result<(Vec<Answer>, Meta)> {
    let (mut answers, mut meta, mut cause) = (Vec::new(), Meta::default(), String::new());
    for reply in replies {
        match reply.outcome {
            Some(Outcome::Answer(answer)) => {
                meta.lag_ms = meta.lag_ms.max(Some(reply.lag_ms));
                meta.scanned += answer.scanned;
                answers.push(answer);
            }
            failed => {
                meta.missing_tablets.push(reply.shard);
                if let Some(Outcome::Failure(why)) = failed {
                    cause = why;
                }
            }
        }
    }
    meta.partial = !meta.missing_tablets.is_empty();
    // Without its one tablet, nothing at all can be said of an object.
    if meta.partial && (!plan.allow_partial || plan.route == Route::Object) {
        return Err(Problem::unavailable(format!(
            "tablets {:?} are missing from the answer: {cause}",
            meta.missing_tablets
        )));
    }
    if let Some((lag_ms, max_lag)) =
        meta.lag_ms.zip(plan.max_lag).filter(|(lag_ms, max_lag)| u128::from(*lag_ms) > max_lag.as_millis())
    {
        return Err(Problem::unavailable(format!(
            "the answer may be {lag_ms} ms stale, and max_lag is {} ms: see /v1/status",
            max_lag.as_millis()
        )));
    }
    Ok((answers, meta))
}
