//! The handler of all read routes: admit, plan, scatter, gather, respond.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::{Answer, TabletReply};
use prost::Message;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use crate::access::{Grant, note_parameters};
use crate::download::{Out, lacks_no_more, patiently};
use crate::merge::{Page, merge};
use crate::notes::notes;
use crate::params::{Params, Route};
use crate::plan::{Format, MAX_LIMIT, Plan, RowsEach};
use crate::problem::{Problem, Result};
use crate::respond::{Meta, body_in_parts, headers, respond};
use crate::{App, HEAVY_BYTES, compute, fences, metrics, reports};

/// This many take long enough to merge or to spell that other requests would notice.
pub const MANY_ROWS: usize = 2000;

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

/// A request for a read, understood.
pub struct Asked<'a> {
    pub head: Parts,
    pub params: Params,
    pub plan: Plan,
    _body_permit: SemaphorePermit<'a>,
}

/// `object` is the kind and id in the path of an object route.
pub async fn ask(route: Route, app: &App, object: Option<(String, String)>, request: Request) -> Result<Asked<'_>> {
    let (head, body) = request.into_parts();
    let (body, _body_permit) = app.bodies.read(body).await?;
    let heavy = body.len() > HEAVY_BYTES;
    let params = compute(heavy, || Params::new(route, head.uri.query().unwrap_or_default(), &body))?;
    if !body.is_empty() {
        note_parameters(&head.extensions, &params);
    }
    let plan = plan(route, app, (&params, object), Grant::of(&head.extensions), heavy).await?;
    Ok(Asked { head, params, plan, _body_permit })
}

/// `heavy` says that the parameters take long to understand.
pub async fn plan(
    route: Route,
    app: &App,
    (params, object): (&Params, Option<(String, String)>),
    grant: &Grant,
    heavy: bool,
) -> Result<Plan> {
    let fence = fences::named_in(params, app, grant).await?;
    let heavy = heavy || fence.as_ref().is_some_and(|fence| fence.encoded_len() > HEAVY_BYTES);
    Ok(Plan { is_heavy: heavy, ..compute(heavy, || Plan::new(route, params, object, fence.as_ref(), grant))? })
}

pub async fn read(route: Route, State(app): State<Arc<App>>, path: PathParams, request: Request) -> Result<Response> {
    let started = Instant::now();
    let Asked { head, params, mut plan, _body_permit } = ask(route, &app, object_in(path)?, request).await?;
    // The tools that take these formats follow no cursor.
    let is_whole = plan.format != Format::Json && !params.has("limit");
    let mut kept_notes = Vec::new();
    let one_page = async {
        let (page, mut meta) = measured_page(&app, &plan, started).await?;
        meta.notes = notes(&app, &plan, &params, Grant::of(&head.extensions), page.rows.len() > 0, &meta).await;
        if is_whole && page.next.is_some() {
            kept_notes = meta.notes;
            return Ok(None);
        }
        compute(page.rows.len() > MANY_ROWS, || respond(&plan, page, &meta, &head, &app.admission)).map(Some)
    };
    if let Some(response) = app.admission.run(plan.need(), started + plan.timeout, one_page).await? {
        return Ok(response);
    }
    // Most answers are short, so only now does it start again as a large read.
    let download = app.downloads.begin(&head)?;
    plan.limit = MAX_LIMIT;
    let (mut first, app) = (large_page(&app, &plan).await?, app.clone());
    first.1.notes = kept_notes;
    Ok((headers(&plan, &first.1), download.respond(|out| send_whole(app, plan, first, out))).into_response())
}

/// Sends the rows of all pages as one document.
async fn send_whole(app: Arc<App>, mut plan: Plan, (mut page, meta): (Page, Meta), out: Out) -> Result<()> {
    let (mut end, mut has_rows) = (None, false);
    loop {
        let next = page.next.take();
        let [start, rows, own_end] = compute(true, || body_in_parts(&plan, page, &meta));
        if end.is_none() {
            out.send(start).await?;
            end = Some(own_end);
        }
        if !rows.is_empty() {
            if std::mem::replace(&mut has_rows, true) && plan.format == Format::GeoJson {
                out.send(",").await?;
            }
            out.send(rows).await?;
        }
        let Some(next) = next else { return out.send(end.unwrap_or_default()).await };
        plan.resume(&next);
        let attempt = || async {
            let (page, own) = large_page(&app, &plan).await?;
            lacks_no_more(&own, &meta.missing_tablets).map(|()| page)
        };
        page = patiently(plan.timeout, attempt).await?;
    }
}

async fn large_page(app: &App, plan: &Plan) -> Result<(Page, Meta)> {
    let started = Instant::now();
    app.admission.run(plan.need(), started + plan.timeout, measured_page(app, plan, started)).await
}

async fn measured_page(app: &App, plan: &Plan, started: Instant) -> Result<(Page, Meta)> {
    let mut plan = Cow::Borrowed(plan);
    let deadline = started + plan.timeout;
    let mut scanned = 0;
    if let Some(of_subject) = reports::plan_for_subject(&plan) {
        let (answers, meta) = answers(app, &of_subject, RowsEach::Share, deadline).await?;
        scanned += meta.scanned;
        reports::give_subject(plan.to_mut(), answers);
    }
    let (page, mut meta) = full_page(app, &plan, deadline).await?;
    meta.scanned += scanned;
    meta.elapsed_ms = started.elapsed().as_micros() as f64 / 1e3;
    metrics::count_rows(plan.route, meta.scanned, page.rows.len());
    if plan.is_limited {
        meta.scanned = 0;
    }
    Ok((page, meta))
}

/// One page, for a route that spells it in its own way.
pub async fn page(app: &App, plan: &Plan) -> Result<(Page, Meta)> {
    let deadline = Instant::now() + plan.timeout;
    let (page, meta) = app.admission.run(plan.need(), deadline, full_page(app, plan, deadline)).await?;
    metrics::count_rows(plan.route, meta.scanned, page.rows.len());
    Ok((page, meta))
}

/// Asks each tablet for its share, and for more if the page then comes out short.
async fn full_page(app: &App, plan: &Plan, deadline: Instant) -> Result<(Page, Meta)> {
    let (page, first) = scatter(app, plan, RowsEach::Share, deadline).await?;
    if page.next.is_none() || page.rows.len() >= plan.limit as usize || !plan.can_share() {
        return Ok((page, first));
    }
    let (page, meta) = scatter(app, plan, RowsEach::WholePage, deadline).await?;
    Ok((page, Meta { scanned: first.scanned + meta.scanned, ..meta }))
}

pub async fn scatter(app: &App, plan: &Plan, rows_each: RowsEach, deadline: Instant) -> Result<(Page, Meta)> {
    let (answers, meta) = answers(app, plan, rows_each, deadline).await?;
    let is_large =
        answers.iter().any(|answer| answer.events.len() + answer.cells.len() + answer.findings.len() > MANY_ROWS);
    Ok((compute(is_large, || merge(plan, answers))?, meta))
}

pub async fn answers(app: &App, plan: &Plan, rows_each: RowsEach, deadline: Instant) -> Result<(Vec<Answer>, Meta)> {
    gather(plan, app.tablets.read(deadline, |layout| compute(plan.is_heavy, || plan.request(layout, rows_each))).await?)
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
