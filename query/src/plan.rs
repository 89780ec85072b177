//! Turns a request's parameters into a validated read.

use std::time::Duration;

use hexwake_geo::{Shape, cover};
use hexwake_model::Layout;
use hexwake_model::render::Style;
use hexwake_model::stored::{Cursor, Fence, Token};
use hexwake_model::time::{ALL_TIME, now_ms, parse_duration};
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{
    Answer, CellsQuestion, Count, EventsQuestion, Filter, Lane, LatestQuestion, MovementQuestion, Names,
    NearestQuestion, ReadRequest,
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::access::Grant;
use crate::admission::Need;
use crate::filter::{filter, instant, step, within_fence};
use crate::params::{Params, Route};
use crate::problem::{Problem, Result};
use crate::{cursor, reports, shapes};

pub const DEFAULT_LIMIT: u32 = 1000;
pub const MAX_LIMIT: u32 = 100_000;
const MAX_ATTRS: usize = 256;
const ROWS_PER_SHARE: u32 = 5000;
/// For a read in which each tablet remembers something of every object that it sees.
const WORKING_SHARES: u32 = 8;
const ATTRS_BYTES_PER_SHARE: u32 = 4 << 20;
/// From one tablet.
const MAX_ATTRS_BYTES: u32 = 16 << 20;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    GeoJson,
    Csv,
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub route: Route,
    pub filter: Filter,
    pub question: Question,
    pub limit: u32,
    /// If set, the only attributes to return.
    pub attrs: Option<Vec<String>>,
    /// Whether it asks where things are now, and so must not take an event that is dated ahead.
    pub present: bool,
    pub descending: bool,
    /// What the cursor of the next page starts from.
    pub cursor: Cursor,
    pub strong: bool,
    pub after: Option<Token>,
    pub timeout: Duration,
    pub max_lag: Option<Duration>,
    pub allow_partial: bool,
    pub format: Format,
    pub style: Style,
    pub simplify_m: Option<f64>,
    /// Whether its shape takes long to cover.
    pub is_heavy: bool,
    /// Whether the reader may not see the whole fleet, and so must not learn how much of it was looked at.
    pub is_limited: bool,
    /// If there are any, only the last is asked, and the store must have this layout.
    pub shards_left: Vec<u32>,
    pub layout: Option<Layout>,
}

impl Plan {
    /// `object` is the kind and id in the path of an object route, and `fence` is the one that the parameters name.
    pub fn new(
        route: Route,
        params: &Params,
        object: Option<(String, String)>,
        fence: Option<&Fence>,
        grant: &Grant,
    ) -> Result<Self> {
        object.iter().try_for_each(|(kind, id)| grant.check_object(kind, id))?;
        let resumed: Option<Cursor> =
            params.parsed("cursor", |text| cursor::decode(text).ok_or("pass `next` of the page before, whole"))?;
        let now_ms = resumed.as_ref().map_or_else(now_ms, |cursor| cursor.now_ms.clamp(0, ALL_TIME.end));
        let origin = shapes::origin(params)?;
        let at_ms = instant(params, "at", now_ms)?;
        // The filter of contacts chooses the others, and not the object in the URL.
        let (subject, object) = if route.report().is_some() { (object, None) } else { (None, object) };
        let filter = Filter { shape: shapes::shape(params, origin)?, ..filter(params, object, at_ms, now_ms)? };
        let filter = grant.limits.narrow(fence.into_iter().try_fold(filter, within_fence)?)?;

        let descending = params.text("order") == Some("desc");
        let nearest = params.integer("nearest", 1..=MAX_LIMIT)?;
        // An export's limit is not that of a page.
        let limit = if route == Route::Export { None } else { params.integer("limit", 1..=MAX_LIMIT)? };
        let mut question = match (route, origin.filter(|_| nearest.is_some())) {
            (_, Some(_)) if resumed.is_some() || descending || limit.is_some_and(|limit| Some(limit) < nearest) => {
                return Err(Problem::bad(
                    "nearest gives one page, nearest first: leave out cursor, order and a smaller limit",
                ));
            }
            (_, Some(origin)) => Question::Nearest(NearestQuestion { lat: origin.lat, lon: origin.lon, at_ms }),
            (Route::Export, _) if !params.flag("latest") && params.has("max_age") => {
                return Err(Problem::bad("at and max_age go with latest=true: add it, or use from and to"));
            }
            (Route::Events | Route::Track | Route::Export, _) if !params.flag("latest") => {
                Question::Events(EventsQuestion {
                    after: None,
                    descending,
                    by_object: params.text("order") == Some("object"),
                })
            }
            (Route::Cells, _) => Question::Cells(CellsQuestion { descending, at_ms, ..cells(params)? }),
            (Route::Report(place), _) => {
                Question::Movement(reports::question(&hexwake_reports::ALL[place], params, &filter, subject, fence)?)
            }
            _ => Question::Latest(LatestQuestion { after: None, descending, at_ms }),
        };

        let mut identity = filter.encode_to_vec();
        question.encode(&mut identity);
        let fingerprint = xxh3_64(&identity);
        if let Some(resumed) = resumed {
            if resumed.fingerprint != fingerprint {
                return Err(Problem::bad(
                    "cursor belongs to another read: repeat the route, filters and order of its first page",
                ));
            }
            resume(&mut question, resumed);
        }

        Ok(Self {
            route,
            filter,
            question,
            limit: nearest.or(limit).unwrap_or(DEFAULT_LIMIT),
            attrs: attrs(params)?,
            present: params.has("max_age") && at_ms.is_none(),
            descending,
            cursor: Cursor { fingerprint, now_ms, ..Cursor::default() },
            strong: params
                .text("consistency")
                .map_or(matches!(route, Route::Object | Route::Track), |chosen| chosen == "strong"),
            after: params
                .parsed("after", |text| cursor::decode(text).ok_or("pass the `token` that /v1/write gave, whole"))?,
            timeout: timeout(params)?.unwrap_or(DEFAULT_TIMEOUT),
            max_lag: params.parsed("max_lag", parse_duration)?,
            allow_partial: params.flag("allow_partial"),
            format: match params.text("format") {
                Some("geojson") => Format::GeoJson,
                Some("csv") => Format::Csv,
                _ => Format::Json,
            },
            style: Style { keys_only: params.text("fields") == Some("keys"), origin },
            simplify_m: params.metres("simplify")?,
            is_heavy: false,
            is_limited: grant.is_limited(),
            shards_left: Vec::new(),
            layout: None,
        })
    }

    /// Makes it the plan of the page after the one that gave this cursor.
    pub fn resume(&mut self, next: &str) {
        resume(&mut self.question, cursor::decode(next).expect("it was encoded here"));
    }

    /// For contacts, the read of the subject's path, which must come first.
    pub fn of_subject(&self) -> Option<Self> {
        let Question::Movement(MovementQuestion { subject: Some(subject), max_gap_ms, max_speed, .. }) = &self.question
        else {
            return None;
        };
        let (kinds, ids, Filter { from_ms, to_ms, .. }) =
            (vec![subject.kind.clone()], vec![subject.id.clone()], &self.filter);
        let report = hexwake_reports::WHOLE_PATH.name.into();
        let question =
            MovementQuestion { report, max_gap_ms: *max_gap_ms, max_speed: *max_speed, ..Default::default() };
        Some(Self {
            filter: Filter { kinds, ids, from_ms: *from_ms, to_ms: *to_ms, ..Filter::default() },
            question: Question::Movement(question),
            allow_partial: false,
            ..self.clone()
        })
    }

    /// Takes the answers to [`Self::of_subject`].
    pub fn give_subject(&mut self, answers: Vec<Answer>) {
        if let Question::Movement(MovementQuestion { subject: Some(subject), .. }) = &mut self.question {
            let mut findings = answers.into_iter().flat_map(|answer| answer.findings);
            subject.path = Some(findings.find_map(|finding| finding.path).unwrap_or_default());
        }
    }

    /// How much memory the answer may take, in shares.
    fn answer_shares(&self) -> u32 {
        1 + self.limit / ROWS_PER_SHARE
    }

    pub fn need(&self) -> Need {
        Need { waits_for_log: self.strong || self.after.is_some(), lane: self.lane(), shares: self.shares() }
    }

    /// How much memory the read may take, here or beside the tablets, in shares.
    fn shares(&self) -> u32 {
        let counts_objects = matches!(&self.question, Question::Cells(cells) if cells.count() == Count::Objects);
        let takes_much = counts_objects || self.is_report_on_many();
        self.answer_shares().max(if takes_much { WORKING_SHARES } else { 0 })
    }

    fn is_report_on_many(&self) -> bool {
        self.route.report().is_some() && self.filter.ids.len() != 1
    }

    fn lane(&self) -> Lane {
        let counts_history = matches!(&self.question, Question::Cells(cells) if cells.count() != Count::Latest);
        let surveys_history = matches!(&self.question, Question::Keys(keys) if !keys.latest);
        if self.answer_shares() > 1 || counts_history || surveys_history || self.is_report_on_many() {
            Lane::Large
        } else if self.reads_history() && !self.filter.condition.is_empty() {
            Lane::Search
        } else {
            Lane::Small
        }
    }

    fn reads_history(&self) -> bool {
        match &self.question {
            Question::Events(_) | Question::Movement(_) => true,
            Question::Latest(LatestQuestion { at_ms, .. }) | Question::Nearest(NearestQuestion { at_ms, .. }) => {
                at_ms.is_some()
            }
            Question::Keys(keys) => !keys.latest || keys.at_ms.is_some(),
            Question::Cells(cells) => cells.count() != Count::Latest || cells.at_ms.is_some(),
        }
    }

    /// Whether the rows of a page should come about evenly from all tablets.
    pub fn can_share(&self) -> bool {
        matches!(self.question, Question::Events(_) | Question::Latest(_)) && self.filter.ids.is_empty()
    }

    /// The request for a store of this layout: its shape as key ranges, sent only to the tablets that matter.
    pub fn request(&self, layout: Layout, rows: RowsEach) -> ReadRequest {
        let Filter { kinds, ids, id_prefix, shape, .. } = &self.filter;
        let shards =
            self.shards_left.last().map_or_else(|| layout.shards_for(kinds, ids, id_prefix), |last| vec![*last]);
        let shape = shape.as_ref().filter(|_| self.reads_history()).and_then(Shape::new);
        let cover = shape.map(|shape| cover(&shape, layout.cell_resolution())).unwrap_or_default();
        ReadRequest {
            layout: self.layout.or(Some(layout)),
            attrs_bytes: (self.answer_shares() * ATTRS_BYTES_PER_SHARE / shards.len() as u32).min(MAX_ATTRS_BYTES),
            limit: if rows == RowsEach::Share && self.can_share() && shards.len() > 1 {
                share_of(self.limit, layout.shards)
            } else {
                self.limit
            },
            shards,
            filter: Some(Filter { cover, ..self.filter.clone() }),
            attrs: self.attrs.clone().map(|names| Names { names }),
            present: self.present,
            question: Some(self.question.clone()),
            strong: self.strong,
            after: self.after.clone(),
            timeout_ms: 0,
            lane: self.lane().into(),
            // A stream tells of each move by itself.
            whole_records: self.route != Route::Stream && !(ids.is_empty() && id_prefix.is_empty()),
        }
    }
}

pub fn timeout(params: &Params) -> Result<Option<Duration>> {
    let is_valid = |timeout: &Duration| (Duration::from_millis(1)..=MAX_TIMEOUT).contains(timeout);
    params.parsed("timeout", |text| Some(parse_duration(text)?).filter(is_valid).ok_or(String::from("use 1ms to 10m")))
}

fn resume(question: &mut Question, cursor: Cursor) {
    match question {
        Question::Events(EventsQuestion { after, .. }) | Question::Latest(LatestQuestion { after, .. }) => {
            *after = cursor.event
        }
        Question::Cells(CellsQuestion { after, .. }) => *after = cursor.cell,
        Question::Movement(MovementQuestion { after, .. }) => *after = cursor.finding,
        Question::Nearest(_) | Question::Keys(_) => {}
    }
}

/// How many rows a read asks of each tablet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowsEach {
    /// Its part of the page, with some to spare. The page comes out short if a few objects have most of its events.
    Share,
    WholePage,
}

fn share_of(limit: u32, tablets: u32) -> u32 {
    let even = limit / tablets;
    (even + even / 4 + 4 * even.isqrt() + 16).min(limit)
}

fn attrs(params: &Params) -> Result<Option<Vec<String>>> {
    if params.text("fields") == Some("keys") {
        return Ok(Some(Vec::new()));
    }
    let names: Vec<_> = params.items("attrs").take(MAX_ATTRS + 1).map(String::from).collect();
    if names.len() > MAX_ATTRS {
        return Err(Problem::bad(format!("attrs lists too many: ask for at most {MAX_ATTRS}, or leave it out")));
    }
    Ok(params.has("attrs").then_some(names))
}

fn cells(params: &Params) -> Result<CellsQuestion> {
    let resolution = params
        .integer("res", 0..=15)?
        .ok_or(Problem::bad("res is missing: give an H3 resolution from 0 to 15, as in res=8"))?;
    let count =
        params.text("count").and_then(|count| Count::from_str_name(&count.to_uppercase())).unwrap_or(Count::Events);
    if count != Count::Latest && params.has("max_age") {
        return Err(Problem::bad("at and max_age go with count=latest: add it, or use from and to"));
    }
    let (step_ms, timezone) = step(params)?;
    Ok(CellsQuestion { resolution, count: count.into(), step_ms, timezone, ..CellsQuestion::default() })
}
