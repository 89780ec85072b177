//! The columns of each report. One table serves JSON, CSV, GeoJSON and the OpenAPI document.

use hexwake_model::Point;
use hexwake_model::render::{Geometry, escape_cell};
use hexwake_model::stored::Line;
use hexwake_model::time::rfc3339;
use hexwake_model::wire::Finding;
use hexwake_model::wire::finding::Detail;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::line;
use crate::params::Route;

#[derive(Clone, Copy)]
enum Type {
    Text,
    Time,
    TimeOrNull,
    Integer,
    Number,
}

use Type::{Integer, Number, Text, Time, TimeOrNull};

const NAMES: &[(&str, Type)] = &[("kind", Text), ("id", Text)];

#[derive(Clone, Copy)]
pub struct Table {
    /// The key of its rows in JSON.
    pub name: &'static str,
    /// Those after the names.
    columns: &'static [(&'static str, Type)],
}

impl Table {
    #[rustfmt::skip]
    pub fn of(route: Route) -> Self {
        let (name, columns): (_, &[_]) = match route {
            Route::Objects => ("objects", &[("count", Integer), ("first", Time), ("last", Time)]),
            Route::Visits => ("visits", &[("enter", Time), ("exit", TimeOrNull), ("duration_s", Number)]),
            Route::Stops => ("stops", &[
                ("start", Time), ("end", Time), ("lat", Number), ("lon", Number), ("duration_s", Number),
            ]),
            Route::Trips => ("trips", &[
                ("start", Time), ("end", Time), ("distance_m", Number), ("duration_s", Number),
                ("start_lat", Number), ("start_lon", Number), ("end_lat", Number), ("end_lon", Number),
            ]),
            Route::Activity => ("activity", &[
                ("ts", Time), ("distance_m", Number), ("moving_s", Number), ("stopped_s", Number),
                ("trips", Integer), ("stops", Integer),
            ]),
            _ => ("contacts", &[
                ("start", Time), ("end", Time), ("min_distance_m", Number), ("lat", Number), ("lon", Number),
            ]),
        };
        Self { name, columns }
    }

    fn all_columns(self) -> impl Iterator<Item = &'static (&'static str, Type)> {
        NAMES.iter().chain(self.columns)
    }

    pub fn header(self) -> Vec<&'static str> {
        self.all_columns().map(|(name, _)| *name).collect()
    }

    pub fn row(self, finding: &Finding) -> Row<'_> {
        Row { table: self, finding }
    }

    /// The JSON Schema of a row.
    pub fn schema(self) -> serde_json::Value {
        let of_type = |column: Type| match column {
            Text => json!({ "type": "string" }),
            Time => json!({ "type": "string", "format": "date-time" }),
            TimeOrNull => json!({ "type": ["string", "null"], "format": "date-time" }),
            Integer => json!({ "type": "integer" }),
            Number => json!({ "type": "number" }),
        };
        let properties: serde_json::Value =
            self.all_columns().map(|(name, column)| (*name, of_type(*column))).collect();
        json!({ "type": "object", "required": self.header(), "properties": properties })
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
        let (kind, id, start_ms, _) = self.finding.sort_key();
        let end_ms = self.finding.end_ms;
        let (start, end) = (Value::Time(start_ms), Value::Time(end_ms));
        let seconds = |length_ms: i64| Value::Number(length_ms as f64 / 1e3);
        let metres = |metres: f64| Value::Number((metres * 1e3).round() / 1e3);
        let count = |count: u64| Value::Number(count as f64);
        let degrees = |point: Point| [Value::Number(point.lat()), Value::Number(point.lon())];
        let duration = seconds(end_ms - start_ms);
        let own = match &self.finding.detail {
            Some(Detail::Presence(presence)) => vec![count(presence.events), Value::Time(presence.first_ms), end],
            Some(Detail::Visit(visit)) => vec![start, if visit.has_ended { end } else { Value::Null }, duration],
            Some(Detail::Stop(place)) => {
                let [lat, lon] = degrees((*place).into());
                vec![start, end, lat, lon, duration]
            }
            Some(Detail::Trip(trip)) => {
                let points = || trip.line.iter().flat_map(Line::points);
                let places = points().next().into_iter().chain(points().last()).flat_map(degrees);
                [start, end, metres(trip.distance_m), duration].into_iter().chain(places).collect()
            }
            Some(Detail::Activity(sums)) => {
                let [trips, stops] = [sums.trips, sums.stops].map(|number| count(number.into()));
                vec![start, metres(sums.distance_m), seconds(sums.moving_ms), seconds(sums.stopped_ms), trips, stops]
            }
            Some(Detail::Contact(contact)) => {
                let [lat, lon] = degrees(contact.place.unwrap_or_default().into());
                vec![start, end, metres(contact.min_distance_m), lat, lon]
            }
            Some(Detail::Path(_)) | None => Vec::new(),
        };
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
        match self.finding.detail.as_ref()? {
            Detail::Stop(place) => line::geometry([Point::from(*place)].into_iter()),
            Detail::Contact(contact) => line::geometry(contact.place.map(Point::from).into_iter()),
            Detail::Trip(trip) => line::geometry(trip.line.as_ref()?.points()),
            _ => None,
        }
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.table.all_columns().map(|(name, _)| name).zip(self.values()))
    }
}
