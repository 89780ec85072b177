//! The handler of all read routes: admit, plan, scatter, gather, respond.

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use prost::Message;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use crate::access::{Grant, note_parameters};
use crate::app::App;
use crate::compute::{HEAVY_BYTES, compute};
use crate::download::{Out, lacks_no_more, patiently};
use crate::merge::Page;
use crate::notes::notes;
use crate::params::{Params, PathParams, Route, object_in};
use crate::plan::{Format, MAX_LIMIT, Plan, RowsEach};
use crate::problem::Result;
use crate::respond::{Meta, body_in_parts, headers, respond};
use crate::scatter::{MANY_ROWS, answers, full_page};
use crate::{fences, metrics};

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
    if let Some(of_subject) = plan.of_subject() {
        let (answers, meta) = answers(app, &of_subject, RowsEach::Share, deadline).await?;
        scanned += meta.scanned;
        plan.to_mut().give_subject(answers);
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
