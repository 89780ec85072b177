//! `/v1/export`: a whole answer as one file, read and written a page at a time.
//!
//! It holds nothing beside the tablets between pages, so a slow client delays no rewrite or sweep.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hexwake_batch::{Events, Survey, Table};
use hexwake_files::{OutputFormat, Writer};
use hexwake_model::columns::MAX_COLUMNS;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{EventsQuestion, Filter};
use tokio::time::Instant;

use crate::access::Grant;
use crate::app::App;
use crate::download::{Out, Unsent, body_of_unknown_length, lacks_no_more, patiently};
use crate::notes::notes;
use crate::params::{Params, Route};
use crate::plan::{MAX_LIMIT, MAX_TIMEOUT, Plan, RowsEach};
use crate::problem::{Problem, Result};
use crate::reads::{Asked, ask};
use crate::respond::Meta;
use crate::scatter::scatter;
use crate::{metrics, summaries};

/// The pages of an export that have yet to be read.
#[derive(Clone)]
struct Pages {
    app: Arc<App>,
    plan: Plan,
    /// How many more events are wanted. It is 0 after the last page.
    left: u64,
    /// The time before which the next page should have nearly enough events, going by the last one.
    likely_end_ms: Option<i64>,
}

impl Pages {
    async fn next(&mut self) -> Result<(Events, Meta)> {
        self.plan.limit = self.left.min(MAX_LIMIT.into()) as u32;
        let deadline = Instant::now() + self.plan.timeout;
        // Without a near end, the tablets gather several times the events that they then return.
        let end_ms = self.likely_end_ms.take().filter(|end_ms| *end_ms < self.plan.filter.to_ms);
        let mut plan = self.plan.clone();
        plan.filter.to_ms = end_ms.unwrap_or(plan.filter.to_ms);
        let read = scatter(&self.app, &plan, RowsEach::Share, deadline);
        let (page, meta) = self.app.admission.run(plan.need(), deadline, read).await?;
        metrics::count_rows(Route::Export, meta.scanned, page.rows.len());
        let events = page.rows.into_events();
        self.left -= events.len() as u64;
        match (page.next, end_ms, &mut self.plan.question) {
            (Some(next), ..) => self.plan.resume(&next),
            (None, Some(end_ms), _) => self.plan.filter.from_ms = end_ms,
            (None, None, Question::Events(question)) if self.plan.shards_left.len() > 1 => {
                self.plan.shards_left.pop();
                question.after = None;
            }
            (None, None, _) => self.left = 0,
        }
        if let [first, .., last] = &events.block.rows[..]
            && matches!(
                self.plan.question,
                Question::Events(EventsQuestion { descending: false, by_object: false, .. })
            )
        {
            let span_ms = (last.ts_ms - first.ts_ms) as f64 * 0.9 * f64::from(MAX_LIMIT) / events.len() as f64;
            self.likely_end_ms = Some(self.plan.filter.from_ms.max(last.ts_ms).saturating_add(span_ms as i64 + 1));
        }
        Ok((events, meta))
    }

    /// `missing` are the tablets that the client knows it lacks.
    async fn next_patiently(&mut self, missing: &[u32]) -> Result<Option<Events>> {
        if self.left == 0 {
            return Ok(None);
        }
        let attempt = || async {
            let mut pages = self.clone();
            let (events, meta) = pages.next().await?;
            lacks_no_more(&meta, missing).map(|()| (pages, events))
        };
        let (pages, events) = patiently(self.plan.timeout, attempt).await?;
        *self = pages;
        Ok(Some(events))
    }

    /// The columns for the `first` page and all that follow.
    async fn table(&self, (first, meta): (&Events, &Meta), params: &Params) -> Result<Table> {
        let mut survey = Survey::default();
        crate::compute::compute(true, || first.block.iter().for_each(|(_, attrs)| survey.add(attrs)));
        if self.left > 0 {
            // This one read covers as much as all the pages.
            let timeout = if params.has("timeout") { self.plan.timeout } else { MAX_TIMEOUT };
            let surveyed = summaries::add_keys(
                &self.app,
                &Plan { timeout, shards_left: Vec::new(), ..self.plan.clone() },
                &mut survey,
            )
            .await?;
            lacks_no_more(&surveyed, &meta.missing_tablets)?;
        }
        survey.into_table().ok_or_else(|| {
            Problem::bad(format!(
                "the events have over {MAX_COLUMNS} attributes: choose some with attrs, or use flatten=false"
            ))
        })
    }

    fn is_of_latest(&self) -> bool {
        matches!(self.plan.question, Question::Latest(_))
    }
}

fn failed(error: impl ToString) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

/// Runs a step of the writer on a thread of its own.
async fn writing<T: Send + 'static>(step: impl FnOnce() -> hexwake_files::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(step).await.map_err(failed)?.map_err(failed)
}

/// Writes each page while it reads the next. With `flat`, each attribute stands by itself.
async fn transfer(
    mut pages: Pages,
    (first, meta): (Events, Meta),
    (format, flat): (OutputFormat, Option<Table>),
    out: Out,
) -> Result<()> {
    let unsent = Unsent::default();
    let (mut page, mut writer) = (Some(first), Writer::new(format, flat, unsent.clone()).map_err(failed)?);
    while let Some(events) = page {
        let wrote = async {
            let wrote = writing(move || writer.write(&events).map(|misfits| (writer, misfits))).await?;
            out.send(unsent.take()).await.map(|()| wrote)
        };
        let (wrote, next) = tokio::join!(wrote, pages.next_patiently(&meta.missing_tablets));
        let misfits;
        (writer, misfits) = wrote?;
        // The columns fit all that was stored when the export began, so a misfit is newer than the export and need not be
        // in it. But if it is an object's latest, the object would be missing.
        if misfits > 0 && pages.is_of_latest() {
            return Err(Problem::unavailable("an object has gained an attribute that the file has no column for"));
        }
        page = next?;
    }
    writing(move || writer.finish()).await?;
    out.send(unsent.take()).await
}

/// Tablets have no object in common, so the order of objects needs no merge.
async fn tablet_by_tablet(app: &App, plan: Plan) -> Result<Plan> {
    if plan.allow_partial {
        return Err(Problem::bad("order=object finds a missing tablet too late to say so: leave out allow_partial"));
    }
    let layout = app.tablets.survey(Instant::now() + plan.timeout).await?.layout;
    let Filter { kinds, ids, id_prefix, .. } = &plan.filter;
    Ok(Plan { shards_left: layout.shards_for(kinds, ids, id_prefix), layout: Some(layout), ..plan })
}

fn media_type(format: OutputFormat) -> &'static str {
    match format {
        OutputFormat::Parquet => "application/vnd.apache.parquet",
        OutputFormat::Arrow => "application/vnd.apache.arrow.stream",
        OutputFormat::Csv => "text/csv; charset=utf-8",
        OutputFormat::JsonLines => "application/x-ndjson",
        OutputFormat::GeoJson => "application/geo+json",
    }
}

pub async fn export(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let Asked { head, params, mut plan, .. } = ask(Route::Export, &app, None, request).await?;
    let format = params.text("format").and_then(OutputFormat::from_extension).unwrap_or(OutputFormat::Csv);
    let is_flat = if params.has("flatten") { params.flag("flatten") } else { format.is_table() };
    let limit = params
        .parsed("limit", |text| text.parse().ok().filter(|limit| *limit > 0).ok_or("use a whole number from 1"))?;
    let headers = [
        (header::CONTENT_TYPE, media_type(format).into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"hexwake.{}\"", format.extension())),
        (header::CACHE_CONTROL, "no-cache".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
    ];
    // DuckDB and GDAL ask for the length first, which nobody knows.
    if head.method == Method::HEAD {
        return Ok((headers, body_of_unknown_length()).into_response());
    }
    let download = app.downloads.begin(&head)?;

    if matches!(plan.question, Question::Events(EventsQuestion { by_object: true, .. })) {
        plan = tablet_by_tablet(&app, plan).await?;
    }
    let mut pages = Pages { app: app.clone(), plan, left: limit.unwrap_or(u64::MAX), likely_end_ms: None };
    let (first, mut meta) = pages.next().await?;
    meta.notes = notes(&app, &pages.plan, &params, Grant::of(&head.extensions), !first.is_empty(), &meta).await;
    let flat = match (is_flat, format.is_table()) {
        (true, true) => Some(pages.table((&first, &meta), &params).await?),
        _ => is_flat.then(Table::default),
    };
    let response =
        (headers, meta.headers(), download.respond(|out| transfer(pages, (first, meta), (format, flat), out)));
    Ok(response.into_response())
}
