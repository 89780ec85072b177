//! How one file is understood: which fields make the event, as its first rows show.
//!
//! Names choose the columns. Then what is left over in the rows is held against that choice: a hemisphere, a zone or a
//! time of day is used if it is plain what it is, and otherwise the user is asked.

mod id;
mod place;
mod sample;
mod time;

use std::collections::BTreeMap;

use hexwake_decode::{Decoder, Fields, Format, IdSource, Item, KindSource, Mapping, TimeSource, Value, position};
use hexwake_model::columns::renamed_key;
use hexwake_model::{Invalid, check_kind, quoted};
use serde_json::value::RawValue;

use self::place::PositionColumns;
use self::sample::Sample;
pub use self::sample::find_each;
use self::time::Time;
use crate::names::list;
use crate::{Error, Options, Result, cells, unclear};

pub struct Reading {
    pub mapping: Mapping,
    /// For people: each part of the event, and where it is taken from.
    pub summary: Vec<(&'static str, String)>,
    /// By column, how many cells look like numbers with separators of thousands, and the first of them.
    pub grouped_numbers: BTreeMap<String, (u64, String)>,
    place: PositionColumns,
    time: Time,
    /// Whether the values are the untyped text of a table.
    untyped: bool,
    /// Whether the file is in Hexwake's own plain form, whose ids are exact.
    own: bool,
    decimal_comma: bool,
    /// The columns that the mapping uses, which stay text.
    used: Vec<String>,
    /// How a column of whole points writes 0, 0.
    zero_as_text: Option<String>,
}

fn kind_source(sample: &Sample<'_>, options: &Options) -> Result<(KindSource, String)> {
    match (&options.kind, sample.named("kind")) {
        (Some(kind), _) => {
            check_kind(kind).map_err(|why| Error::Unclear(why.detail))?;
            Ok((KindSource::Fixed(kind.clone()), quoted(kind)))
        }
        (None, Some(column)) => Ok((KindSource::Path(column.clone()), format!("column {}", quoted(&column)))),
        (None, None) => unclear("the file does not say what kind of thing moves: say it with --kind, as in --kind bus"),
    }
}

fn attributes_summary(sample: &Sample<'_>, used: &[&str], options: &Options) -> String {
    let chosen = &options.attributes;
    let has_attrs = sample.rows.iter().any(|row| row.own.get("attrs").is_some());
    let all = || sample.left_over(used).cloned().chain(has_attrs.then(|| "attrs".into())).collect();
    let mut names: Vec<String> = chosen.keep.clone().unwrap_or_else(all);
    names.retain(|name| chosen.rename.iter().all(|(old, new)| old != name && new != name));
    names.extend(chosen.rename.iter().map(|(_, new)| new.clone()));
    if names.is_empty() { "none".into() } else { list(&names) }
}

impl Reading {
    pub fn new(rows: &[Item<'static>], untyped: bool, is_table: bool, options: &Options) -> Result<Self> {
        let sample = Sample::new(rows, is_table, options);
        // In Hexwake's own plain form, no other column competes with these.
        let own =
            ["kind", "id", "lat", "lon", "ts"].iter().all(|name| sample.columns.iter().any(|column| column == name));
        let is_new_name = |path: &String| options.attributes.rename.iter().any(|(_, new)| new == path);
        if let Some(path) = options.attributes.paths().find(|path| untyped && !sample.has(path) && !is_new_name(path)) {
            return unclear(format!(
                "there is no column {} to keep, drop or rename: the columns are {}",
                quoted(path),
                list(&sample.columns)
            ));
        }
        let place = PositionColumns::new(&sample, own, options)?;
        let time = Time::new(&sample, own, options)?;
        let given_id = options.id.clone().or(own.then(|| "id".into()));
        let (id, id_columns, id_summary) = id::source(&sample, given_id.clone(), own, options)?;
        let (kind, kind_summary) = kind_source(&sample, options)?;

        let mut used = [place.columns(), vec![time.column.clone()], id_columns.clone()].concat();
        used.extend(time.date.clone());
        used.extend(if let KindSource::Path(column) = &kind { Some(column.clone()) } else { None });
        let names = Vec::from_iter(used.iter().map(String::as_str));
        let mut mapping = Mapping {
            kind,
            id,
            time: TimeSource::Path(time.column.clone()),
            time_format: time.format(),
            attributes: options.attributes.clone(),
            ..Mapping::default()
        };
        let mut decimal_comma = false;
        match &place {
            PositionColumns::Point(column) => (mapping.position, mapping.scale) = (Some(column.clone()), options.scale),
            PositionColumns::Degrees { lat, lon, scale, .. } => {
                (mapping.lat, mapping.lon, mapping.scale) =
                    (Some(lat.column.clone()), Some(lon.column.clone()), *scale);
                let mut texts = [lat, lon].into_iter().flat_map(|axis| sample.values(&axis.column));
                decimal_comma = texts.any(|text| cells::has_decimal_comma(&text));
            }
        }
        let summary = vec![
            ("kind", kind_summary),
            ("id", id_summary),
            ("time", time.summary.clone()),
            ("position", place.summary(&sample)),
            ("attributes", attributes_summary(&sample, &names, options)),
        ];
        let grouped_numbers = BTreeMap::new();
        let mut reading = Self {
            mapping,
            summary,
            grouped_numbers,
            place,
            time,
            untyped,
            own,
            decimal_comma,
            used: used.clone(),
            zero_as_text: None,
        };
        if let [column] = &id_columns[..] {
            let mut decoder = Decoder::new(Format::Events(reading.mapping.clone()));
            let fix = |row: &Item<'static>| {
                decoder.item(reading.prepare(row.clone()).ok()?, |event| {
                    event.ok().map(|event| (event.ts_ms, event.point))
                })
            };
            let fixes = Vec::from_iter(rows.iter().map(fix));
            if given_id.is_none() {
                id::check_not_row_number(&sample, &names, column, &fixes)?;
            }
            let chosen = [(column, "--id", &given_id), (&reading.time.column, "--time", &options.time)];
            let is_guessed_outside = |(column, _, given): &(&String, _, &Option<String>)| {
                given.is_none() && !sample.columns.contains(column)
            };
            if let Some((outside, option, _)) = chosen.into_iter().find(is_guessed_outside) {
                id::check_enclosing(&sample, column, (outside, option), &fixes)?;
            }
            reading.grouped_numbers.clear();
        }
        Ok(reading)
    }

    /// A condition that leaves out the events at 0, 0.
    pub fn not_at_zero(&self) -> Option<String> {
        self.place.not_at_zero(self.zero_as_text.as_deref())
    }

    /// Makes a row ready for the mapping.
    pub fn prepare<'a>(&mut self, mut row: Item<'a>) -> std::result::Result<Item<'a>, Invalid> {
        // What is nested or outside becomes a field of the row, named by its whole path.
        for path in &self.used {
            if row.own.get(path).is_none()
                && let Some(value) = row.take(path)
            {
                row.own.push(path.clone(), value);
            }
        }
        if self.untyped {
            row.own.0.retain(|(_, value)| !matches!(value, Value::Text(text) if text.is_empty()));
        }
        self.place.prepare(&mut row.own)?;
        if let (PositionColumns::Point(column), None) = (&self.place, &self.zero_as_text) {
            let value =
                row.own.get(column).filter(|value| position::read(column, Some((*value).clone())) == Ok((0.0, 0.0)));
            self.zero_as_text = value.and_then(Value::scalar).map(String::from);
        }
        self.time.prepare(&mut row)?;
        row.own.0.retain_mut(|(name, value)| {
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
            let Value::Text(text) = value else { return true };
            if name == "attrs" && text.starts_with('{') && serde_json::from_str::<&RawValue>(text).is_ok() {
                *value = Value::Json(std::mem::take(text));
            } else if self.untyped && !self.used.iter().any(|used| used == name) {
                *value = cells::typed(std::mem::take(text), self.decimal_comma);
                if let Value::Text(text) = value
                    && text.ends_with(|c: char| c.is_ascii_digit())
                    && cells::has_thousands(text, self.decimal_comma)
                {
                    self.grouped_numbers.entry(name.to_string()).or_insert_with(|| (0, text.to_string())).0 += 1;
                }
            }
            true
        });
        if self.own && row.own.get("attrs").is_none() {
            restore_renamed(&mut row.own);
        }
        Ok(row)
    }
}

/// Moves the columns that a flat export has renamed, such as `attrs.id`, into `attrs` under their own keys.
fn restore_renamed(fields: &mut Fields<'_>) {
    let renamed = fields.0.extract_if(.., |(name, _)| renamed_key(name).is_some());
    let keyed = renamed.filter_map(|(name, value)| Some((renamed_key(&name)?.to_owned().into(), value)));
    let attrs = Fields(keyed.collect());
    if !attrs.0.is_empty() {
        fields.push("attrs", Value::Object(attrs));
    }
}
