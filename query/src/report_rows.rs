//! The rows of a report as JSON, CSV and GeoJSON, and their schema.

use hexwake_model::render::{Geometry, escape_cell};
use hexwake_model::time::rfc3339;
use hexwake_model::wire::Finding;
use hexwake_reports::{NO_TIME, Report, Source, Unit};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::line;

const NAMES: [&str; 2] = ["kind", "id"];

#[derive(Clone, Copy)]
pub struct Table(pub &'static Report);

impl Table {
    pub fn header(self) -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().chain(self.0.columns.iter().map(|(name, _)| *name))
    }

    /// Whether a page says how many rows there are on all.
    pub fn has_total(self) -> bool {
        matches!(self.0.source, Source::Objects)
    }

    pub fn row(self, finding: &Finding) -> Row<'_> {
        Row { table: self, finding }
    }

    /// The JSON Schema of a row.
    pub fn schema(self) -> serde_json::Value {
        let own = self.0.columns.iter().map(|(_, unit)| match unit {
            Unit::Time => json!({ "type": "string", "format": "date-time" }),
            Unit::TimeOrNull => json!({ "type": ["string", "null"], "format": "date-time" }),
            Unit::Count => json!({ "type": "integer" }),
            Unit::Metres | Unit::Milliseconds | Unit::DegreesE7 => json!({ "type": "number" }),
        });
        let types = NAMES.map(|_| json!({ "type": "string" })).into_iter().chain(own);
        let properties: serde_json::Value = self.header().zip(types).collect();
        json!({ "type": "object", "required": Vec::from_iter(self.header()), "properties": properties })
    }
}

enum Value<'a> {
    Text(&'a str),
    Time(i64),
    Number(f64),
    Null,
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Text(text) => serializer.serialize_str(text),
            Self::Time(ts_ms) => serializer.collect_str(&rfc3339(ts_ms)),
            Self::Number(number) if number.fract() == 0.0 => serializer.serialize_i64(number as i64),
            Self::Number(number) => serializer.serialize_f64(number),
            Self::Null => serializer.serialize_none(),
        }
    }
}

pub struct Row<'a> {
    table: Table,
    finding: &'a Finding,
}

impl<'a> Row<'a> {
    /// In the order of the table's columns.
    fn values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let (kind, id, ..) = self.finding.sort_key();
        let own = self.table.0.columns.iter().zip(&self.finding.values).map(|((_, unit), &number)| match unit {
            Unit::TimeOrNull if number == NO_TIME => Value::Null,
            Unit::Time | Unit::TimeOrNull => Value::Time(number as i64),
            Unit::Count => Value::Number(number),
            Unit::Metres => Value::Number((number * 1e3).round() / 1e3),
            Unit::Milliseconds => Value::Number(number / 1e3),
            Unit::DegreesE7 => Value::Number(number / 1e7),
        });
        [Value::Text(kind), Value::Text(id)].into_iter().chain(own)
    }

    /// The cells of a line of CSV.
    pub fn into_texts(self) -> impl Iterator<Item = String> + use<'a> {
        self.values().map(|value| match value {
            Value::Text(text) => escape_cell(text).into_owned(),
            Value::Time(ts_ms) => rfc3339(ts_ms).to_string(),
            Value::Number(number) => number.to_string(),
            Value::Null => String::new(),
        })
    }

    pub fn geometry(&self) -> Option<Geometry> {
        line::geometry(self.finding.line.as_ref()?.points())
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.table.header().zip(self.values()))
    }
}
