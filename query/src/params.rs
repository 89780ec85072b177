//! The parameters of the routes. One table serves the parser and the OpenAPI document.

use std::fmt::Display;

use axum::extract::RawPathParams;
use axum::extract::rejection::RawPathParamsRejection;
use hexwake_decode::{Fields, Value};
use hexwake_model::quoted;
use hexwake_reports::{Measure, Report, Setting, Source};
use serde_json::json;

use crate::problem::{Problem, Result};

const MAX_VALUES: usize = 10_100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Events,
    Latest,
    Cells,
    Object,
    Track,
    /// By its place in [`hexwake_reports::ALL`].
    Report(usize),
    Stream,
    Alerts,
    /// Its parameters are the settings of one fence.
    Fence,
    Fences,
    Write,
    /// `DELETE` on the path of events.
    Erase,
    Export,
    Tile,
    TileJson,
    /// The features of an OGC collection.
    Items,
    /// Every other OGC route.
    Ogc,
}

impl Route {
    pub fn reads() -> impl Iterator<Item = Self> {
        [Events, Latest, Cells, Object, Track].into_iter().chain((0..hexwake_reports::ALL.len()).map(Self::Report))
    }

    pub fn path(self) -> &'static str {
        match self {
            Events | Erase => "/v1/events",
            Write => "/v1/write",
            Latest => "/v1/latest",
            Cells => "/v1/cells",
            Object => "/v1/objects/{kind}/{id}",
            Track => "/v1/objects/{kind}/{id}/track",
            Self::Report(place) => hexwake_reports::ALL[place].path,
            Stream => "/v1/stream",
            Alerts => "/v1/alerts",
            Fence => "/v1/fences/{name}",
            Fences => "/v1/fences",
            Export => "/v1/export",
            Tile => "/v1/tiles/{z}/{x}/{y}.mvt",
            TileJson => "/v1/tiles.json",
            Items => "/ogc/collections/{collection}/items",
            Ogc => "/ogc",
        }
    }

    pub fn report(self) -> Option<&'static Report> {
        if let Self::Report(place) = self { Some(&hexwake_reports::ALL[place]) } else { None }
    }

    /// Here a filter that is left out reaches more objects, and a null or an empty one is too easily a variable that was not set.
    fn refuses_blanks(self) -> bool {
        matches!(self, Erase | Fence)
    }

    pub fn parameters(self) -> impl Iterator<Item = Parameter> {
        let listed_as = match self.report().map(|report| report.source) {
            None => [self; 2],
            // A fence's own JSON can be sent as it is, to ask for its visits.
            Some(Source::Visits) => [ANY_REPORT, VISITS],
            Some(_) => [ANY_REPORT; 2],
        };
        let is_own =
            move |parameter: &Parameter| parameter.routes.iter().copied().flatten().any(|it| listed_as.contains(it));
        let of_setting = |setting: &Setting| {
            let value = match setting.measure {
                Measure::Flag => Boolean,
                Measure::Metres { .. } => Number,
                Measure::Duration { .. } | Measure::Step => Text,
            };
            Parameter { is_required: setting.default.is_none(), ..parameter(setting.name, value, &[], setting.meaning) }
        };
        let settings = self.report().into_iter().flat_map(|report| report.settings).map(of_setting);
        PARAMETERS.iter().filter(move |parameter| is_own(parameter)).copied().chain(settings)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Text,
    Number,
    Integer,
    Boolean,
    /// May be given more than once.
    List,
    /// Comma-separated, or a JSON array.
    Numbers,
    Json,
    OneOf(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: &'static str,
    pub value: Type,
    routes: Routes,
    pub is_required: bool,
    pub meaning: &'static str,
}

impl Parameter {
    /// Its JSON Schema.
    pub fn schema(self, in_body: bool) -> serde_json::Value {
        match self.value {
            Type::Numbers if in_body => {
                json!({ "type": "array", "items": { "type": "number" }, "minItems": 4, "maxItems": 4 })
            }
            Type::Json if in_body => json!({ "type": "object" }),
            Type::Text | Type::Numbers | Type::Json => json!({ "type": "string" }),
            Type::Number => json!({ "type": "number" }),
            Type::Integer => json!({ "type": "integer" }),
            Type::Boolean => json!({ "type": "boolean" }),
            Type::List => json!({ "type": "array", "items": { "type": "string" } }),
            Type::OneOf(choices) => json!({ "type": "string", "enum": choices }),
        }
    }

    /// As OpenAPI describes it in a URL.
    pub fn in_query(self) -> serde_json::Value {
        let schema = self.schema(false);
        let (name, description) = (self.name, self.meaning);
        json!({ "name": name, "in": "query", "description": description, "required": self.is_required, "schema": schema })
    }
}

/// The OpenAPI parameters for the parts of a path that are left open.
pub fn in_path(path: &str) -> Vec<serde_json::Value> {
    let names = path.split('{').filter_map(|rest| Some(rest.split_once('}')?.0));
    names.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })).collect()
}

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

use Route::{
    Alerts, Cells, Erase, Events, Export, Fence, Fences, Items, Latest, Object, Ogc, Stream, Tile, TileJson, Track,
    Write,
};
use Type::{Boolean, Integer, Json, List, Number, Numbers, OneOf, Text};

/// All the routes of some lists.
type Routes = &'static [&'static [Route]];

/// In the table below, these stand for every report and for that of visits.
const ANY_REPORT: Route = Route::Report(usize::MAX);
const VISITS: Route = Route::Report(usize::MAX - 1);
const REPORTS: &[Route] = &[ANY_REPORT];
const PLAIN_READS: &[Route] = &[Events, Latest, Cells, Object, Track, ANY_REPORT];
/// Answers without pages, for other tools.
const FILES: &[Route] = &[Export, Tile, TileJson];
const FLEET: Routes = &[&[Events, Latest, Cells, Stream, Alerts, Fence, Erase], REPORTS, FILES];
const SHAPED: Routes = &[&[Events, Latest, Cells, Track, Stream, Fence], REPORTS, FILES];
const TIMED: Routes = &[&[Events, Latest, Cells, Track, Stream, Erase], REPORTS, FILES];
const PAGED: Routes = &[&[Events, Latest, Cells, Track, Fences], REPORTS];
const OF_EVENTS: Routes = &[&[Events, Latest, Object, Track, Stream]];
const OF_FENCES: Routes = &[&[Fence, VISITS]];
/// GDAL sends the parameters of the URL that it was given to every route. They choose only features.
const OGC: Routes = &[&[Items, Ogc]];
const ITEMS: Routes = &[&[Items]];
const READS: Routes = &[PLAIN_READS, FILES];
const READS_AND_STREAM: Routes = &[PLAIN_READS, &[Stream], FILES];

const fn parameter(name: &'static str, value: Type, routes: Routes, meaning: &'static str) -> Parameter {
    Parameter { name, value, routes, is_required: false, meaning }
}

#[rustfmt::skip]
const PARAMETERS: &[Parameter] = &[
    parameter("kind", List, FLEET, "Kinds, comma-separated."),
    parameter("id", List, FLEET, "An id. Repeat it for several."),
    parameter("id_prefix", Text, FLEET, "Only ids that start with this."),
    parameter("lat", Number, SHAPED, "The centre of a circle, or the place for `nearest`."),
    parameter("lon", Number, SHAPED, "Goes with `lat`."),
    parameter("radius", Number, SHAPED, "Metres around `line`, or else around `lat` and `lon`."),
    parameter("bbox", Numbers, SHAPED, "West,south,east,north. West greater than east crosses the antimeridian."),
    parameter("polygon", Json, SHAPED, "A GeoJSON Polygon or MultiPolygon, or a Feature of one."),
    parameter("cell", Text, SHAPED, "An H3 cell of any resolution."),
    parameter("line", Json, SHAPED, "A GeoJSON LineString or MultiLineString, or a Feature of one. With `radius`, a corridor."),
    parameter("from", Text, TIMED, "From this time on: RFC 3339, Unix time, a date, or relative, as in -15m."),
    parameter("to", Text, TIMED, "Before this time."),
    parameter("timezone", Text, TIMED, "Where dates and steps start at midnight, as in Europe/Berlin. UTC by default."),
    parameter("where", Text, &[PLAIN_READS, &[Stream, Fence, Erase], FILES], "A condition on attributes, in CQL2 text: status = 'free' AND seats >= 4."),
    parameter("fence", Text, READS_AND_STREAM, "The name of a fence, for its shape and its filters."),
    parameter("attrs", List, &[&[Events, Latest, Object, Track, Stream], FILES], "Only these attributes, comma-separated. Empty gives none."),
    parameter("nearest", Integer, &[&[Latest]], "This many objects nearest to `lat` and `lon`, nearest first."),
    parameter("at", Text, &[&[Latest, Cells], FILES], "As of this time, inclusive. It needs `max_age`."),
    parameter("max_age", Text, &[&[Latest, Cells, Stream], FILES], "Only objects heard from within this long of `at`, or of now."),
    Parameter { is_required: true, ..parameter("res", Integer, &[&[Cells]], "The H3 resolution, 0 to 15. Required.") },
    parameter("count", OneOf(&["events", "objects", "latest"]), &[&[Cells]], "Events, distinct objects, or objects there now."),
    parameter("step", Text, &[&[Cells]], "Splits the counts by time, as in 5m."),
    parameter("max_gap", Text, &[REPORTS], "No leg joins events that are further apart than this: 10m by default."),
    parameter("max_speed", Number, &[REPORTS], "Leaves out events that could only be reached at more metres a second."),
    parameter("simplify", Number, &[&[Track]], "Drops points that lie within this many metres of the line."),
    parameter("limit", Integer, PAGED, "Rows in a page, 100,000 at most. Without it, JSON has pages of 1,000, and CSV and GeoJSON the whole answer."),
    parameter("cursor", Text, PAGED, "`next` of the page before."),
    parameter("order", OneOf(&["asc", "desc"]), &[&[Events, Latest, Cells, Track]], "The direction of the order."),
    parameter("order", OneOf(&["asc", "desc", "object"]), &[&[Export]], "By time, or each object's events together, which needs no sort."),
    parameter("fields", OneOf(&["all", "keys"]), OF_EVENTS, "`keys` gives only kind, id and ts."),
    parameter("format", OneOf(&["json", "geojson", "csv"]), &[PLAIN_READS], "The format of the answer."),
    parameter("consistency", OneOf(&["eventual", "strong"]), READS_AND_STREAM, "`strong` sees all that Kafka had acknowledged."),
    parameter("after", Text, READS_AND_STREAM, "The token of a write that the read must see."),
    parameter("timeout", Text, READS_AND_STREAM, "10s by default, 10m at most."),
    parameter("max_lag", Text, READS, "A 503 rather than an answer that may be staler than this."),
    parameter("allow_partial", Boolean, READS, "Accept an answer that lacks tablets."),
    parameter("format", OneOf(&["csv", "jsonl", "geojson", "parquet", "arrow"]), &[&[Export]], "The file's format: csv by default."),
    parameter("flatten", Boolean, &[&[Export]], "Each attribute by itself. The default for csv and parquet."),
    parameter("latest", Boolean, &[&[Export]], "Each object's last event, in place of its history."),
    parameter("limit", Integer, &[&[Export]], "At most this many events. By default, all."),
    parameter("atomic", Boolean, &[&[Write]], "All the events are stored or none, through any crash."),
    parameter("dry_run", Boolean, &[&[Erase]], "Only counts."),
    parameter("timeout", Text, &[&[Erase]], "For the tablets to catch up, and again to apply it: 1m by default, 10m at most."),
    parameter("f", OneOf(&["json", "geojson"]), OGC, "The answer is JSON either way."),
    parameter("bbox", Numbers, ITEMS, "West,south,east,north."),
    parameter("datetime", Text, ITEMS, "An instant, or an interval with both ends included. `..` is an open end."),
    parameter("filter", Text, OGC, "A condition on attributes, as `where` is."),
    parameter("filter-lang", OneOf(&["cql2-text"]), ITEMS, "The language of `filter`."),
    parameter("limit", Integer, ITEMS, "Features in a page."),
    parameter("cursor", Text, ITEMS, "Set by the `next` link."),
    parameter("id", List, OGC, "An object's id. Repeat it for several."),
    parameter("id_prefix", Text, OGC, "Only ids that start with this."),
    parameter("fence", Text, OGC, "The name of a fence, for its shape and its filters."),
    parameter("consistency", OneOf(&["eventual", "strong"]), ITEMS, "`strong` sees all that Kafka had acknowledged."),
    parameter("timeout", Text, ITEMS, "10s by default, 10m at most."),
    parameter("fence", List, &[&[Alerts]], "The name of a fence. Repeat it for several."),
    parameter("type", List, &[&[Alerts]], "Any of enter, exit, dwell and cross, comma-separated."),
    parameter("cursor", Text, &[&[Alerts]], "The id of the last event that was received. `Last-Event-ID` overrides it."),
    parameter("prefix", Text, &[&[Fences]], "Only names that start with this."),
    parameter("name", Text, OF_FENCES, "A fence's own name. When it is stored, the same as in the URL."),
    parameter("margin", Number, &[&[Fence]], "A visiting object is out only when it is more than this many metres away."),
    parameter("confirm", Text, &[&[Fence]], "A change counts once an event this much later agrees, as in 30s."),
    parameter("dwell", Text, OF_FENCES, "Raises one alert when a visit has lasted this long, as in 10m."),
    parameter("detect", List, OF_FENCES, "Any of enter, exit, dwell and cross. By default, the first three."),
];

/// A request's parameters, each known to its route, as text.
pub struct Params {
    route: Route,
    values: Vec<(Parameter, String)>,
}

/// The error for one parameter's value.
pub fn invalid(name: &str, value: &str, fix: impl Display) -> Problem {
    Problem::bad(format!("{name}={} is not valid: {fix}", quoted(value)))
}

fn blank(name: &str, sort: &str) -> Problem {
    Problem::bad(format!("{name} is {sort}: give it a value, or leave it out"))
}

/// A body that is sent straight from a file may start with a byte order mark.
pub fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

impl Params {
    pub fn new(route: Route, query: &str, body: &[u8]) -> Result<Self> {
        let mut params = Self::of(route, form_urlencoded::parse(query.as_bytes()).into_owned())?;
        if !body.trim_ascii().is_empty() {
            let unreadable = |error| Problem::bad(format!("the body must be a JSON object of parameters: {error}"));
            params.extend(serde_json::from_slice(without_bom(body)).map_err(unreadable)?)?;
        }
        Ok(params)
    }

    pub fn of(route: Route, values: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> Result<Self> {
        let mut params = Self { route, values: Vec::new() };
        values.into_iter().try_for_each(|(name, value)| params.add(params.find(name.as_ref())?, value))?;
        Ok(params)
    }

    pub fn extend(&mut self, fields: Fields<'_>) -> Result<()> {
        fields.0.into_iter().try_for_each(|(name, value)| self.add_json(self.find(&name)?, value))
    }

    fn find(&self, name: &str) -> Result<Parameter> {
        self.route.parameters().find(|parameter| parameter.name == name).ok_or_else(|| {
            let known: Vec<_> = self.route.parameters().map(|parameter| parameter.name).collect();
            Problem::bad(format!("{} has no parameter {}: use {}", self.route.path(), quoted(name), known.join(", ")))
        })
    }

    fn add_json(&mut self, parameter: Parameter, mut value: Value<'_>) -> Result<()> {
        let misfit = || Problem::bad(format!("{} has the wrong JSON type. {}", parameter.name, parameter.meaning));
        match (parameter.value, &value) {
            _ if value.is_null() && self.route.refuses_blanks() => Err(blank(parameter.name, "null")),
            _ if value.is_null() => Ok(()),
            (List | Numbers, Value::Json(json)) if json.starts_with('[') => {
                let Ok(Value::Array(items)) = value.open() else { return Err(misfit()) };
                let texts: Vec<_> =
                    items.iter().map(|(item, _)| item.scalar()).collect::<Option<_>>().ok_or_else(misfit)?;
                if parameter.value == Numbers || texts.is_empty() {
                    return self.add(parameter, texts.join(","));
                }
                texts.into_iter().try_for_each(|text| self.add(parameter, text.into_owned()))
            }
            (Boolean | Json, Value::Json(json)) if !json.starts_with('"') => self.add(parameter, json.to_string()),
            _ => self.add(parameter, value.scalar().ok_or_else(misfit)?.into_owned()),
        }
    }

    fn add(&mut self, parameter: Parameter, value: String) -> Result<()> {
        let name = parameter.name;
        if self.values.len() >= MAX_VALUES {
            return Err(Problem::bad(format!("{name} is given too often: ask for at most 10,000 at once")));
        }
        if parameter.value != List && self.has(name) {
            return Err(Problem::bad(format!("{name} is given twice: keep one")));
        }
        // A flag needs no value, and a fence that detects nothing still serves reads.
        if self.route.refuses_blanks() && value.is_empty() && parameter.value != Boolean && name != "detect" {
            return Err(blank(name, "empty"));
        }
        match parameter.value {
            OneOf(choices) if !choices.contains(&&*value) => {
                return Err(invalid(name, &value, format!("use {}", choices.join(" or "))));
            }
            Boolean if !["", "true", "1", "false", "0"].contains(&&*value) => {
                return Err(invalid(name, &value, "use true or false"));
            }
            _ => self.values.push((parameter, value)),
        }
        Ok(())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(parameter, value)| (parameter.name, value.as_str()))
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.values.iter().filter(move |(parameter, _)| parameter.name == name).map(|(_, value)| value.as_str())
    }

    /// The items of a list that may also be comma-separated.
    pub fn items(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.all(name).flat_map(|items| items.split(',')).map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn text(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn has(&self, name: &'static str) -> bool {
        self.text(name).is_some()
    }

    pub fn flag(&self, name: &'static str) -> bool {
        matches!(self.text(name), Some("" | "true" | "1"))
    }

    /// The error of `parse` should tell the user what to write instead.
    pub fn parsed<T, E: Display>(
        &self,
        name: &'static str,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        self.text(name).map(|text| parse(text).map_err(|fix| invalid(name, text, fix))).transpose()
    }

    pub fn integer(&self, name: &'static str, range: std::ops::RangeInclusive<u32>) -> Result<Option<u32>> {
        let fix = || format!("use a whole number from {} to {}", range.start(), range.end());
        self.parsed(name, |text| text.parse().ok().filter(|number| range.contains(number)).ok_or_else(fix))
    }

    pub fn metres(&self, name: &'static str) -> Result<Option<f64>> {
        let valid = |metres: &f64| metres.is_finite() && *metres >= 0.0;
        self.parsed(name, |text| {
            text.parse().ok().filter(valid).ok_or("use a number of metres, 0 or more, without a unit")
        })
    }
}
