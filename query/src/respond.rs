//! Writes a page as JSON, GeoJSON or CSV.

use std::collections::BTreeMap;
use std::hash::Hash;

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use h3o::CellIndex;
use hexwake_batch::{Events, Layout};
use hexwake_model::render::{EventJson, Feature, Geometry, Style};
use hexwake_model::stored::CellCount;
use hexwake_model::time::rfc3339;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{Filter, Finding};
use hexwake_model::{Event, quoted};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use xxhash_rust::xxh3::Xxh3Default;

use crate::admission::Admission;
use crate::line;
use crate::merge::{Page, Rows};
use crate::params::Route;
use crate::plan::{Format, Plan};
use crate::problem::{Problem, Result};
use crate::report_rows::{Row, Table};

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Meta {
    /// The answer holds all that Kafka had acknowledged this long before the read. Null if no tablet answered.
    pub lag_ms: Option<u64>,
    /// Whether tablets are missing, which only `allow_partial` lets through.
    pub partial: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub missing_tablets: Vec<u32>,
    /// How many events the tablets looked at. It is 0 for a token with limits.
    pub scanned: u64,
    pub elapsed_ms: f64,
    /// Why `where` cannot match. Only the first page has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub notes: Vec<String>,
}

fn text(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("ASCII")
}

impl Meta {
    /// A CSV, a tile or a single event has no room for these in its body.
    pub fn headers(&self) -> HeaderMap {
        let missing = self.missing_tablets.iter().map(u32::to_string).reduce(|list, shard| format!("{list},{shard}"));
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let notes = Some(self.notes.join("\n")).filter(|notes| !notes.is_empty());
        let values = [
            ("hexwake-lag-ms", self.lag_ms.map(|lag| lag.to_string())),
            ("hexwake-missing-tablets", missing),
            ("hexwake-notes", notes.map(|notes| utf8_percent_encode(&notes, ESCAPED).to_string())),
        ];
        values.into_iter().filter_map(|(name, value)| Some((HeaderName::from_static(name), text(value?)))).collect()
    }
}

#[derive(Serialize, ToSchema)]
pub struct EventPage<'a> {
    events: Vec<EventJson<'a>>,
    /// The `cursor` for the next page, or null on the last.
    next: Option<&'a str>,
    meta: &'a Meta,
}

#[derive(Serialize, ToSchema)]
pub struct CellPage<'a> {
    cells: Vec<Cell>,
    /// The `cursor` for the next page, or null on the last.
    next: Option<&'a str>,
    meta: &'a Meta,
}

#[derive(Serialize, ToSchema)]
pub struct Cell {
    cell: String,
    /// The start of the time step, with `step`.
    #[serde(skip_serializing_if = "Option::is_none")]
    ts: Option<String>,
    count: u64,
}

#[derive(Serialize)]
#[serde(tag = "type")]
struct FeatureCollection<'a, P> {
    features: Vec<Feature<P>>,
    next: Option<&'a str>,
    meta: &'a Meta,
}

/// Those that are the same for all pages of a read.
pub fn headers(plan: &Plan, meta: &Meta) -> HeaderMap {
    let content_type = match plan.format {
        Format::Json => "application/json",
        Format::GeoJson => "application/geo+json",
        Format::Csv => "text/csv; charset=utf-8",
    };
    let mut headers = meta.headers();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers
}

pub fn respond(plan: &Plan, page: Page, meta: &Meta, request: &Parts, admission: &Admission) -> Result<Response> {
    let mut headers = headers(plan, meta);
    headers.extend(page.next.clone().map(|next| (HeaderName::from_static("hexwake-next"), text(next))));
    if plan.route == Route::Track {
        // A line or a simplified track does not show how many events its page has covered.
        headers.insert("hexwake-events", page.rows.len().into());
    }

    if let (Rows::Events(events), Route::Object | Route::Latest) = (&page.rows, plan.route) {
        if plan.route == Route::Object && events.is_empty() {
            let (kind, id) = (quoted(&plan.filter.kinds[0]), quoted(&plan.filter.ids[0]));
            let Filter { condition, shape, id_prefix, to_ms, .. } = &plan.filter;
            let passing = match (shape.is_some() || !id_prefix.is_empty() || *to_ms != i64::MAX, condition.is_empty()) {
                _ if plan.is_limited => " and a newest event that passes the filters and the token's limits",
                (true, _) => " and a newest event that passes the fence",
                (false, false) => " and a newest event that passes `where`",
                (false, true) => "",
            };
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("no object of kind {kind} has the id {id}{passing}"),
            ));
        }
        let tag = etag(plan, events, page.next.is_some(), meta);
        let unchanged = request.method != Method::POST && is_listed(&tag, &request.headers);
        // The body of a page also holds `meta`, which differs from one read to the next.
        headers.insert(header::ETAG, text(if plan.route == Route::Latest { format!("W/{tag}") } else { tag }));
        if unchanged {
            return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
        }
    }

    let body = admission.send(body(plan, page, meta), request.extensions.get().expect("the server adds the client"))?;
    Ok((headers, body).into_response())
}

fn body(plan: &Plan, mut page: Page, meta: &Meta) -> Vec<u8> {
    if let (Rows::Events(events), Some(tolerance_m)) = (&mut page.rows, plan.simplify_m) {
        line::simplify(&mut events.block.rows, tolerance_m);
    }
    let next = page.next.as_deref();
    match &page.rows {
        Rows::Events(events) => events_body(plan, events, next, meta),
        Rows::Cells(counts) => cells_body(plan, counts, next, meta),
        Rows::Findings(findings, total) => findings_body(plan, findings, *total, next, meta),
    }
}

/// A page of CSV or GeoJSON: what comes before its rows, the rows, and what follows them.
pub fn body_in_parts(plan: &Plan, page: Page, meta: &Meta) -> [Bytes; 3] {
    #[derive(Deserialize)]
    struct Features<'a> {
        #[serde(borrow)]
        features: &'a RawValue,
    }
    let body = Bytes::from(body(plan, page, meta));
    let rows = if plan.format == Format::Csv {
        body.iter().position(|byte| *byte == b'\n').expect("it has a header") + 1..body.len()
    } else {
        let list = serde_json::from_slice::<Features<'_>>(&body).expect("it was written above").features.get();
        let start = list.as_ptr().addr() - body.as_ptr().addr();
        start + 1..start + list.len() - 1
    };
    [body.slice(..rows.start), body.slice(rows.clone()), body.slice(rows.end..)]
}

fn etag(plan: &Plan, events: &Events, more: bool, meta: &Meta) -> String {
    let mut hash = Xxh3Default::new();
    hash.update(&[plan.format as u8, plan.style.keys_only.into(), more.into(), meta.partial.into()]);
    for (event, attrs) in events.iter() {
        (event, attrs.layout.map(|layout| Layout::hash(layout)), attrs.packed).hash(&mut hash);
    }
    format!("\"{:016x}\"", hash.digest())
}

fn is_listed(tag: &str, headers: &HeaderMap) -> bool {
    let lists = headers.get_all(header::IF_NONE_MATCH).iter().filter_map(|list| list.to_str().ok());
    lists
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .any(|listed| listed == "*" || listed.trim_start_matches("W/") == tag)
}

fn json(value: &impl Serialize) -> Vec<u8> {
    let mut body = serde_json::to_vec(value).expect("plain data serialises");
    body.push(b'\n');
    body
}

fn csv(header: &[&str], rows: impl Iterator<Item = impl IntoIterator<Item = String>>) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header).expect("memory takes any write");
    rows.for_each(|row| writer.write_record(row).expect("rows are as long as the header"));
    writer.into_inner().expect("memory takes any write")
}

fn events_body(plan: &Plan, typed: &Events, next: Option<&str>, meta: &Meta) -> Vec<u8> {
    let style = plan.style;
    if plan.format == Format::Json && plan.route != Route::Object {
        return event_page(style, typed, next, meta);
    }
    let events = typed.to_events();
    let views = events.iter().map(Event::view);
    match (plan.format, plan.route) {
        (Format::Csv, _) => csv(style.csv_header(), views.map(|event| style.csv_row(event))),
        (Format::Json, _) => json(&style.json(events[0].view())),
        (Format::GeoJson, Route::Object) => json(&style.feature(events[0].view())),
        (Format::GeoJson, Route::Track) => {
            json(&FeatureCollection { features: line::feature(&events).into_iter().collect(), next, meta })
        }
        (Format::GeoJson, _) => {
            json(&FeatureCollection { features: views.map(|event| style.feature(event)).collect(), next, meta })
        }
    }
}

/// An [`EventPage`], with its events written straight into the body.
fn event_page(style: Style, events: &Events, next: Option<&str>, meta: &Meta) -> Vec<u8> {
    const START: &[u8] = br#"{"events":["#;
    let (without_events, mut body) = (json(&EventPage { events: Vec::new(), next, meta }), START.to_vec());
    events.write_json(style, b',', &mut body);
    body.pop_if(|last| *last == b',');
    body.extend_from_slice(&without_events[START.len()..]);
    body
}

fn cells_body(plan: &Plan, counts: &[CellCount], next: Option<&str>, meta: &Meta) -> Vec<u8> {
    let stepped = matches!(&plan.question, Question::Cells(question) if question.step_ms.is_some());
    let render = |count: &CellCount| Cell {
        cell: format!("{:x}", count.cell),
        ts: stepped.then(|| rfc3339(count.ts_ms).to_string()),
        count: count.count,
    };
    match plan.format {
        Format::Json => json(&CellPage { cells: counts.iter().map(render).collect(), next, meta }),
        Format::Csv => {
            let row = |cell: Cell| [Some(cell.cell), cell.ts, Some(cell.count.to_string())].into_iter().flatten();
            csv(if stepped { &["cell", "ts", "count"] } else { &["cell", "count"] }, counts.iter().map(render).map(row))
        }
        Format::GeoJson => {
            let feature = |count: &CellCount| Feature {
                geometry: CellIndex::try_from(count.cell).ok().map(|cell| Geometry::Polygon(vec![outline(cell)])),
                properties: render(count),
            };
            json(&FeatureCollection { features: counts.iter().map(feature).collect(), next, meta })
        }
    }
}

fn findings_body(plan: &Plan, findings: &[Finding], total: u64, next: Option<&str>, meta: &Meta) -> Vec<u8> {
    #[derive(Serialize)]
    struct WithTotal<P> {
        #[serde(flatten)]
        page: P,
        #[serde(skip_serializing_if = "Option::is_none")]
        total: Option<u64>,
    }
    #[derive(Serialize)]
    struct ReportPage<'a> {
        #[serde(flatten)]
        rows: BTreeMap<&'a str, Vec<Row<'a>>>,
        next: Option<&'a str>,
        meta: &'a Meta,
    }
    let table = Table(plan.route.report().expect("only a report has findings"));
    let total = table.has_total().then_some(total);
    let rows = findings.iter().map(|finding| table.row(finding));
    match plan.format {
        Format::Csv => csv(&Vec::from_iter(table.header()), rows.map(Row::into_texts)),
        Format::Json => {
            json(&WithTotal { page: ReportPage { rows: [(table.0.name, rows.collect())].into(), next, meta }, total })
        }
        Format::GeoJson => {
            let features = rows.map(|row| Feature { geometry: row.geometry(), properties: row }).collect();
            json(&WithTotal { page: FeatureCollection { features, next, meta }, total })
        }
    }
}

/// A closed ring of `[lon, lat]`. On the antimeridian, longitudes run on past ±180 so that the cell stays in one piece.
pub fn outline(cell: CellIndex) -> Vec<[f64; 2]> {
    let corners = cell.boundary();
    let mut ring: Vec<[f64; 2]> = Vec::new();
    for corner in corners.iter().chain(corners.first()) {
        let turns = ring.last().map_or(0.0, |last| ((last[0] - corner.lng()) / 360.0).round());
        ring.push([corner.lng() + 360.0 * turns, corner.lat()].map(|degrees| (degrees * 1e7).round() / 1e7));
    }
    let (first, last) = (ring[0], ring[ring.len() - 1]);
    if first != last {
        let pole = 90_f64.copysign(first[1]);
        ring.extend([[last[0], pole], [first[0], pole], first]);
    }
    ring
}
