//! How events are spelled on their way out: JSON, GeoJSON and CSV.

use std::borrow::Cow;

use compact_str::{CompactString, format_compact};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::EventRef;
use crate::geo::Origin;
use crate::time::rfc3339;

/// What a read adds to its events, or leaves out.
#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub keys_only: bool,
    /// Adds `distance_m` from here.
    pub origin: Option<Origin>,
}

/// A position of one object at one time.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Event)]
pub struct EventJson<'a> {
    pub kind: &'a str,
    pub id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lat: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lon: Option<f64>,
    /// RFC 3339, in UTC, with milliseconds.
    #[schema(value_type = String)]
    pub ts: CompactString,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub attrs: Option<&'a RawValue>,
    /// Metres from `lat` and `lon` of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distance_m: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type")]
pub struct Feature<P> {
    pub geometry: Option<Geometry>,
    pub properties: P,
}

/// Positions are `[lon, lat]`.
#[derive(Debug, Serialize)]
#[serde(tag = "type", content = "coordinates")]
pub enum Geometry {
    Point([f64; 2]),
    LineString(Vec<[f64; 2]>),
    MultiLineString(Vec<Vec<[f64; 2]>>),
    Polygon(Vec<Vec<[f64; 2]>>),
}

impl Style {
    pub fn json(self, event: EventRef<'_>) -> EventJson<'_> {
        let whole = !self.keys_only;
        EventJson {
            kind: event.kind,
            id: event.id,
            lat: whole.then(|| event.point.lat()),
            lon: whole.then(|| event.point.lon()),
            ts: format_compact!("{}", rfc3339(event.ts_ms)),
            attrs: (whole && !event.attrs.is_empty())
                .then(|| serde_json::from_str(event.attrs).expect("attributes are JSON")),
            distance_m: self
                .origin
                .filter(|_| whole)
                .map(|origin| (origin.distance_m(event.point) * 1e3).round() / 1e3),
        }
    }

    /// Appends one line of JSON Lines.
    pub fn write_line(self, event: EventRef<'_>, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, &self.json(event)).expect("memory takes any write");
        out.push(b'\n');
    }

    pub fn feature(self, event: EventRef<'_>) -> Feature<EventJson<'_>> {
        let json = self.json(event);
        let geometry = json.lon.zip(json.lat).map(|(lon, lat)| Geometry::Point([lon, lat]));
        Feature { geometry, properties: EventJson { lat: None, lon: None, ..json } }
    }

    pub fn csv_header(self) -> &'static [&'static str] {
        const COLUMNS: [&str; 7] = ["kind", "id", "ts", "lat", "lon", "attrs", "distance_m"];
        match (self.keys_only, self.origin) {
            (true, _) => &COLUMNS[..3],
            (false, None) => &COLUMNS[..6],
            (false, Some(_)) => &COLUMNS,
        }
    }

    pub fn csv_row(self, event: EventRef<'_>) -> impl Iterator<Item = String> {
        let json = self.json(event);
        let number = |number: Option<f64>| number.map(|number| number.to_string()).unwrap_or_default();
        let (kind, id) = (escape_cell(json.kind).into_owned(), escape_cell(json.id).into_owned());
        [kind, id, json.ts.into(), number(json.lat), number(json.lon), event.attrs.to_owned(), number(json.distance_m)]
            .into_iter()
            .take(self.csv_header().len())
    }
}

fn needs_escape(text: &str) -> bool {
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@', '\''])
}

/// Puts `'` before text that a spreadsheet would run, and before `'` itself so that it can be undone.
pub fn escape_cell(text: &str) -> Cow<'_, str> {
    if needs_escape(text) { format!("'{text}").into() } else { text.into() }
}

pub fn unescape_cell(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_escape(text)).unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_escaped_in_a_way_that_can_be_undone() {
        for text in ["=1+1", "+81", "-x", "@a", "\t=1", " =1", "'=1", "'"] {
            assert_eq!(escape_cell(text), format!("'{text}"));
            assert_eq!(unescape_cell(&escape_cell(text)), text);
        }
        assert_eq!((escape_cell("a=1").as_ref(), unescape_cell("'t Hart")), ("a=1", "'t Hart"));
    }
}
