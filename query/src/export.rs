//! `/v1/export`: a whole answer as one file, read and written a page at a time.
//!
//! It holds nothing beside the tablets between pages, so a slow client delays no rewrite or sweep.

use std::io::{self, Write};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hexwake_files::{OutputFormat, Writer};
use hexwake_model::Event;
use hexwake_model::columns::{KeySurvey, MAX_COLUMNS, Table};
use hexwake_model::wire::read_request::Question;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::access::Grant;
use crate::download::{Out, body_of_unknown_length, lacks_no_more, patiently};
use crate::notes::notes;
use crate::params::{Params, Route};
use crate::plan::{MAX_LIMIT, MAX_TIMEOUT, Plan, RowsEach};
use crate::problem::{Problem, Result};
use crate::reads::{Asked, ask, scatter};
use crate::respond::Meta;
use crate::{App, metrics, summaries};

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
    async fn next(&mut self) -> Result<(Vec<Event>, Meta)> {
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
        match (page.next, end_ms) {
            (Some(next), _) => self.plan.resume(&next),
            (None, Some(end_ms)) => self.plan.filter.from_ms = end_ms,
            (None, None) => self.left = 0,
        }
        if let [first, .., last] = &events[..]
            && !self.is_of_latest()
            && !self.plan.descending
        {
            let span_ms = (last.ts_ms - first.ts_ms) as f64 * 0.9 * f64::from(MAX_LIMIT) / events.len() as f64;
            self.likely_end_ms = Some(self.plan.filter.from_ms.max(last.ts_ms).saturating_add(span_ms as i64 + 1));
        }
        Ok((events, meta))
    }

    /// `missing` are the tablets that the client knows it lacks.
    async fn next_patiently(&mut self, missing: &[u32]) -> Result<Option<Vec<Event>>> {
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
    async fn table(&self, (first, meta): (&[Event], &Meta), params: &Params) -> Result<Table> {
        let mut survey = KeySurvey::default();
        crate::compute(true, || first.iter().for_each(|event| survey.add_attrs(&event.attrs)));
        if self.left > 0 {
            // This one read covers as much as all the pages.
            let timeout = if params.has("timeout") { self.plan.timeout } else { MAX_TIMEOUT };
            let surveyed = summaries::add_keys(&self.app, &Plan { timeout, ..self.plan.clone() }, &mut survey).await?;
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

/// What a writer has written since it was last taken.
#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<u8>>>);

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Written {
    fn take(&self) -> Bytes {
        std::mem::take(&mut *self.0.lock()).into()
    }
}

fn failed(error: impl ToString) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

/// Writes each page while it reads the next.
async fn transfer(
    mut pages: Pages,
    (first, meta): (Vec<Event>, Meta),
    (mut writer, written): (Writer<Written>, Written),
    out: Out,
) -> Result<()> {
    let mut page = Some(first);
    while let Some(events) = page {
        let writing =
            tokio::task::spawn_blocking(move || writer.write_fitting(&events).map(|misfits| (writer, misfits)));
        let (wrote, next) = tokio::join!(writing, pages.next_patiently(&meta.missing_tablets));
        let misfits;
        (writer, misfits) = wrote.map_err(failed)?.map_err(failed)?;
        // The columns fit all that was stored when the export began, so a misfit is newer than the export and need not be
        // in it. But if it is an object's latest, the object would be missing.
        if misfits > 0 && pages.is_of_latest() {
            return Err(Problem::unavailable("an object has gained an attribute that the file has no column for"));
        }
        out.send(written.take()).await?;
        page = next?;
    }
    writer.finish().map_err(failed)?;
    out.send(written.take()).await
}

fn media_type(format: OutputFormat) -> &'static str {
    match format {
        OutputFormat::Parquet => "application/vnd.apache.parquet",
        OutputFormat::Csv => "text/csv; charset=utf-8",
        OutputFormat::JsonLines => "application/x-ndjson",
        OutputFormat::GeoJson => "application/geo+json",
    }
}

pub async fn export(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let Asked { head, params, plan, .. } = ask(Route::Export, &app, None, request).await?;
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

    let mut pages = Pages { app: app.clone(), plan, left: limit.unwrap_or(u64::MAX), likely_end_ms: None };
    let (first, mut meta) = pages.next().await?;
    meta.notes = notes(&app, &pages.plan, &params, Grant::of(&head.extensions), !first.is_empty(), &meta).await;
    let written = Written::default();
    let writer = match (is_flat, format.is_table()) {
        (false, _) => Writer::new(format, written.clone()),
        (true, false) => Writer::flat(format, Table::default(), written.clone()),
        (true, true) => Writer::flat(format, pages.table((&first, &meta), &params).await?, written.clone()),
    };
    let output = (writer.map_err(failed)?, written);
    Ok((headers, meta.headers(), download.respond(|out| transfer(pages, (first, meta), output, out))).into_response())
}
