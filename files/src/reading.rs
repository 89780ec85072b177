//! How one file is understood: which fields make the event, as its first rows show.

use hexwake_model::decode::{Fields, IdSource, KindSource, Mapping, TimeSource, Value};
use hexwake_model::time::TimeFormat;
use hexwake_model::{check_id, check_kind, quoted};
use serde_json::value::RawValue;

use crate::names::{ID, LAT, LON, TIME, list, plain};
use crate::{Error, Options, Result, cells, dates, unclear};

const MAX_PATH_DEPTH: usize = 4;
const MAX_COLUMNS: usize = 2000;

/// The dotted paths of a row's values, into objects and short arrays.
fn add_paths(prefix: &str, fields: &mut Fields<'_>, depth: usize, paths: &mut Vec<String>) {
    for (name, value) in fields.0.iter_mut().filter(|(name, _)| depth > 0 || name != "attrs") {
        let mut found = vec![format!("{prefix}{name}")];
        match value.open() {
            Ok(Value::Object(inner)) if depth < MAX_PATH_DEPTH => {
                add_paths(&format!("{}.", found.remove(0)), inner, depth + 1, paths)
            }
            Ok(Value::Array(items)) => {
                found = (0..items.len().min(3)).map(|index| format!("{prefix}{name}.{index}")).collect()
            }
            _ => {}
        }
        found.retain(|path| !paths.contains(path) && paths.len() < MAX_COLUMNS);
        paths.append(&mut found);
    }
}

struct Sample<'a> {
    rows: &'a [Fields<'static>],
    columns: Vec<String>,
}

impl Sample<'_> {
    /// Without the empty ones.
    fn values(&self, column: &str) -> Vec<String> {
        let texts = self.rows.iter().filter_map(|row| row.clone().take_path(column)?.scalar());
        texts.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).collect()
    }

    fn named(&self, name: &str) -> Option<String> {
        self.columns.iter().find(|column| plain(column) == name).cloned()
    }

    fn column_where(&self, test: impl Fn(&str) -> bool) -> Vec<String> {
        let fits = |column: &&String| {
            self.rows
                .iter()
                .find_map(|row| row.get(column)?.scalar().filter(|text| !text.is_empty()))
                .is_some_and(|text| test(&text))
        };
        self.columns.iter().filter(fits).cloned().collect()
    }
}

pub struct Reading {
    pub mapping: Mapping,
    /// For people: each part of the event, and where it is taken from.
    pub summary: Vec<(&'static str, String)>,
    /// Whether the values are the untyped text of a table.
    untyped: bool,
    /// Whether the file is in Hexwake's own plain form, whose ids are exact.
    own: bool,
    decimal_comma: bool,
    /// The columns that the mapping uses, which stay text.
    used: Vec<String>,
    /// A column of dates, to go before the time's column of clock times.
    date: Option<String>,
    /// A column of `POINT (lon lat)`.
    point: Option<String>,
}

impl Reading {
    pub fn new(rows: &[Fields<'static>], untyped: bool, options: &Options) -> Result<Self> {
        let mut columns = Vec::new();
        rows.iter().for_each(|row| add_paths("", &mut row.clone(), 0, &mut columns));
        let sample = Sample { rows, columns };
        let columns = &sample.columns;
        // In Hexwake's own plain form, no other column competes with these.
        let has = |names: &[&str]| names.iter().all(|name| columns.iter().any(|column| column == name));
        let own = has(&["kind", "id", "lat", "lon", "ts"]);
        // A geometry is read as `lat` and `lon`, and a file often keeps the columns that it was made from.
        let exact = |option: &Option<String>, name: &str| option.clone().or(has(&["lat", "lon"]).then(|| name.into()));
        let given = |option: &'_ Option<String>, name: &'static str| option.clone().or(own.then(|| name.into()));

        let mut points = sample.column_where(|text| cells::well_known_point(text).is_some());
        let point = points.pop().filter(|_| {
            points.is_empty() && options.lat.is_none() && !columns.iter().any(|column| LAT.fits(column, None))
        });
        let (lat, lon) = match &point {
            Some(_) => ("lat".into(), "lon".into()),
            None => (
                LAT.require(columns, exact(&options.lat, "lat").as_deref())?,
                LON.require(columns, exact(&options.lon, "lon").as_deref())?,
            ),
        };
        let (time, date) = time_columns(&sample, given(&options.time, "ts"))?;
        let (time_format, time_summary) = time_format(&sample, &time, date.as_deref(), own, options)?;
        let (id, id_columns, id_summary) = id_source(&sample, given(&options.id, "id"), own, options)?;
        let (kind, kind_summary) = match (&options.kind, sample.named("kind")) {
            (Some(kind), _) => (
                check_kind(kind).map(|()| KindSource::Fixed(kind.clone())).map_err(|why| Error::Unclear(why.detail))?,
                quoted(kind),
            ),
            (None, Some(column)) => (KindSource::Path(column.clone()), format!("column {}", quoted(&column))),
            (None, None) => {
                return unclear("the file does not say what kind of thing moves: say it with --kind, as in --kind bus");
            }
        };

        let mut used = [vec![lat.clone(), lon.clone(), time.clone()], id_columns].concat();
        used.extend(if let KindSource::Path(column) = &kind { Some(column.clone()) } else { None });
        let others: Vec<_> = columns
            .iter()
            .filter(|column| !used.contains(column) && ![&date, &point].contains(&&Some(column.to_string())))
            .cloned()
            .collect();
        let position = point.as_ref().map_or_else(
            || format!("columns {} and {}", quoted(&lat), quoted(&lon)),
            |column| format!("column {}", quoted(column)),
        );
        let others =
            [others, rows.iter().any(|row| row.get("attrs").is_some()).then(|| "attrs".into()).into_iter().collect()]
                .concat();
        let attrs = if others.is_empty() { "none".into() } else { list(&others) };
        Ok(Self {
            summary: vec![
                ("kind", kind_summary),
                ("id", id_summary),
                ("time", time_summary),
                ("position", position),
                ("attributes", attrs),
            ],
            untyped,
            own,
            decimal_comma: sample
                .values(&lat)
                .iter()
                .chain(&sample.values(&lon))
                .any(|text| cells::has_decimal_comma(text)),
            mapping: Mapping { kind, id, lat: Some(lat), lon: Some(lon), time: TimeSource::Path(time), time_format },
            used,
            date,
            point,
        })
    }

    /// Makes a row ready for the mapping.
    pub fn prepare<'a>(&self, mut row: Fields<'a>) -> Fields<'a> {
        let mut take_text = |column: &Option<String>| row.take(column.as_deref()?)?.scalar();
        let (date, point) = (take_text(&self.date), take_text(&self.point));
        if let Some((lon, lat)) = point.as_deref().and_then(cells::well_known_point) {
            row.0.extend(
                [("lat", lat), ("lon", lon)].map(|(name, text)| (name.into(), Value::Text(text.to_owned().into()))),
            );
        }
        row.0.retain_mut(|(name, value)| {
            let is = |column: &Option<String>| column.as_deref() == Some(&**name);
            if let (KindSource::Fixed(kind), "kind") = (&self.mapping.kind, &**name)
                && value.scalar().is_some_and(|text| text == *kind)
            {
                return false;
            }
            if matches!(&self.mapping.id, IdSource::Joined { paths, .. } if !self.own && paths.iter().any(|path| path == name))
                && let Some(digits) = value.scalar().and_then(|id| cells::whole_number(&id, self.decimal_comma))
            {
                *value = Value::Text(digits.into());
            }
            let is_time = matches!(&self.mapping.time, TimeSource::Path(time) if time == name);
            if let Some(text) = value.scalar().filter(|_| is_time || is(&self.mapping.lat) || is(&self.mapping.lon)) {
                *value = Value::Text(text);
            }
            let Value::Text(text) = value else { return true };
            if self.untyped && text.is_empty() {
                return false;
            }
            if is(&self.mapping.lat) || is(&self.mapping.lon) {
                *text = cells::degrees(text, if is(&self.mapping.lat) { ['N', 'S'] } else { ['E', 'W'] }).into();
            } else if is_time {
                *text = spell_time(date.as_deref(), text).into();
            } else if name == "attrs" && text.starts_with('{') && serde_json::from_str::<&RawValue>(text).is_ok() {
                *value = Value::Json(std::mem::take(text));
            } else if self.untyped && !self.used.iter().any(|used| used == name) {
                *value = cells::typed(std::mem::take(text), self.decimal_comma);
            }
            true
        });
        row
    }
}

fn spell_time(date: Option<&str>, text: &str) -> String {
    let text = if cells::has_decimal_comma(text) { text.replace(',', ".") } else { text.into() };
    // Some systems put a narrow space before AM and PM.
    date.into_iter().chain(text.split_whitespace()).collect::<Vec<_>>().join(" ")
}

/// The time's column, and the date's if that is another.
fn time_columns(sample: &Sample<'_>, given: Option<String>) -> Result<(String, Option<String>)> {
    if let Some((date, time)) = given
        .as_deref()
        .filter(|given| !sample.columns.iter().any(|column| column == given))
        .and_then(|given| given.split_once(','))
    {
        return Ok((TIME.require(&sample.columns, Some(time))?, Some(TIME.require(&sample.columns, Some(date))?)));
    }
    let time = TIME.require(&sample.columns, given.as_deref())?;
    let is_clock =
        |text: &str| text.split_once(':').is_some_and(|(hour, _)| hour.len() <= 2 && hour.parse::<u8>().is_ok());
    if !sample.column_where(is_clock).contains(&time) {
        return Ok((time, None));
    }
    match sample.named("date") {
        Some(date) => Ok((time, Some(date))),
        None => unclear(format!(
            "column {} has times without dates: name both columns, as in --time DATE,TIME",
            quoted(&time)
        )),
    }
}

fn time_format(
    sample: &Sample<'_>,
    time: &str,
    date: Option<&str>,
    own: bool,
    options: &Options,
) -> Result<(TimeFormat, String)> {
    let text = |row: &Fields<'static>, column: &str| {
        row.clone().take_path(column)?.scalar().filter(|text| !text.trim().is_empty())
    };
    let spell = |row| Some(spell_time(date.and_then(|date| text(row, date)).as_deref(), &text(row, time)?));
    let times: Vec<_> = sample.rows.iter().filter_map(spell).collect();
    let mut format =
        TimeFormat::new(options.time_format.clone(), options.timezone.as_deref()).map_err(Error::Unclear)?;
    // In the plain form a number is Unix time, however small.
    if format.patterns.is_empty() && !(own && times.iter().all(|time| format.parse(time).is_ok())) {
        format = dates::detect(&times, format)?;
    }
    let columns = date
        .map_or(format!("column {}", quoted(time)), |date| format!("columns {} and {}", quoted(date), quoted(time)));
    let pattern = dates::pattern_for(&format, times.first().map_or("", String::as_str));
    Ok((format, format!("{columns}, as {pattern}; without a zone, {}", options.timezone.as_deref().unwrap_or("UTC"))))
}

/// The source, its columns, and its summary.
fn id_source(
    sample: &Sample<'_>,
    given: Option<String>,
    own: bool,
    options: &Options,
) -> Result<(IdSource, Vec<String>, String)> {
    if let Some(id) = &options.id_value {
        check_id(id).map_err(|why| Error::Unclear(why.detail))?;
        return Ok((IdSource::Fixed(id.clone()), Vec::new(), quoted(id)));
    }
    let paths = match given {
        Some(given) if !sample.columns.contains(&given) => {
            given.split(',').map(|part| ID.require(&sample.columns, Some(part))).collect::<Result<_>>()?
        }
        given => match ID.choose(&sample.columns, given.as_deref())? {
            Some(column) if given.is_none() => vec![unless_row_number(sample, column)?],
            Some(column) => vec![column],
            None => {
                let mend = "name it with --id COLUMN or, if the file is all one object, give its id with --id-value ID";
                return unclear(format!("no column looks like an id, among {}: {mend}", list(&sample.columns)));
            }
        },
    };
    let ids = sample.values(&paths[0]);
    if let Some(id) = ids.iter().find(|id| !own && cells::lost_digits(id)) {
        return unclear(format!("the id {} has lost digits, as in a spreadsheet: save the column as text", quoted(id)));
    }
    let counts_up = ids.len() > 10
        && ids.windows(2).all(|pair| pair[0].parse::<u64>().is_ok_and(|id| pair[1].parse() == Ok(id.wrapping_add(1))));
    let warning =
        if counts_up { " (it counts up: if it numbers the rows, choose the object's column with --id)" } else { "" };
    let summary = format!("column {}{warning}", list(&paths));
    Ok((IdSource::Joined { paths: paths.clone(), separator: "/".into() }, paths, summary))
}

/// A column with a general name and no value twice may number the rows, if another could be the id and repeats.
fn unless_row_number(sample: &Sample<'_>, column: String) -> Result<String> {
    let repeats = |column: &str| {
        let values = sample.values(column);
        values.iter().collect::<std::collections::HashSet<_>>().len() < values.len()
    };
    let suspect = matches!(plain(&column).as_str(), "id" | "objectid") && !repeats(&column);
    match sample.columns.iter().find(|other| suspect && ID.fits(other, None) && repeats(other)) {
        Some(other) => unclear(format!(
            "the id could be in any of the columns {}: choose with --id COLUMN",
            list(&[column, other.clone()])
        )),
        None => Ok(column),
    }
}
