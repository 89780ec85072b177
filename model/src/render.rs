//! How events are written on their way out: JSON, GeoJSON and CSV.

use std::borrow::Cow;

use compact_str::{CompactString, format_compact};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::attrs::{members, unquote};
use crate::columns::column_name;
use crate::point::Origin;
use crate::time::{rfc3339, write_rfc3339};
use crate::{EventRef, Point};

/// What a read adds to its events, or leaves out.
#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub keys_only: bool,
    /// Adds `distance_m` from here.
    pub origin: Option<Origin>,
}

/// A position of one object at one time.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Event))]
pub struct EventJson<'a> {
    pub kind: &'a str,
    pub id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lat: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lon: Option<f64>,
    /// RFC 3339, in UTC, with milliseconds.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub ts: CompactString,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Object>))]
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
    MultiPolygon(Vec<Vec<Vec<[f64; 2]>>>),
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
            distance_m: self.distance_m(event.point),
        }
    }

    /// Appends what [`Self::json`] serialises to. Most of a long answer's time goes here, so it is written by hand.
    pub fn write_json(self, event: EventRef<'_>, out: &mut Vec<u8>) {
        write_names(event.kind, event.id, out);
        let attrs = |out: &mut Vec<u8>| out.extend_from_slice(event.attrs.as_bytes());
        self.write_after_names(event.ts_ms, event.point, (!event.attrs.is_empty()).then_some(attrs), out);
    }

    /// What follows [`write_names`].
    #[inline]
    pub fn write_after_names(
        self,
        ts_ms: i64,
        point: Point,
        attrs: Option<impl FnOnce(&mut Vec<u8>)>,
        out: &mut Vec<u8>,
    ) {
        if !self.keys_only {
            put_degrees(r#","lat":"#, point.lat_e7, out);
            put_degrees(r#","lon":"#, point.lon_e7, out);
        }
        out.extend_from_slice(br#","ts":""#);
        write_rfc3339(ts_ms, out);
        out.push(b'"');
        if let Some(write_attrs) = attrs.filter(|_| !self.keys_only) {
            out.extend_from_slice(br#","attrs":"#);
            write_attrs(out);
        }
        if let Some(distance_m) = self.distance_m(point) {
            put_field(r#","distance_m":"#, distance_m, out);
        }
        out.push(b'}');
    }

    /// Appends one line of JSON Lines.
    pub fn write_line(self, event: EventRef<'_>, out: &mut Vec<u8>) {
        self.write_json(event, out);
        out.push(b'\n');
    }

    fn distance_m(self, point: Point) -> Option<f64> {
        self.origin.filter(|_| !self.keys_only).map(|origin| (origin.distance_m(point) * 1e3).round() / 1e3)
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

/// Appends the start of an event's JSON, which is the same for all events of an object.
pub fn write_names(kind: &str, id: &str, out: &mut Vec<u8>) {
    put_field(r#"{"kind":"#, kind, out);
    put_field(r#","id":"#, id, out);
}

/// Appends the event as a GeoJSON Feature whose attributes are properties of their own, named as columns are.
pub fn write_flat_feature(event: EventRef<'_>, feature_id: Option<&str>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"type":"Feature""#);
    feature_id.inspect(|id| put_field(r#","id":"#, id, out));
    put_degrees(r#","geometry":{"type":"Point","coordinates":["#, event.point.lon_e7, out);
    put_degrees(",", event.point.lat_e7, out);
    out.extend_from_slice(br#"]},"properties":"#);
    write_flat_json(Style { keys_only: true, origin: None }, event, out);
    out.push(b'}');
}

/// Appends the event as an object whose attributes are fields of their own, named as columns are.
pub fn write_flat_json(style: Style, event: EventRef<'_>, out: &mut Vec<u8>) {
    style.write_json(EventRef { attrs: "", ..event }, out);
    out.pop();
    for (key, value) in members(event.attrs) {
        put_field(",", column_name(&unquote(key)), out);
        out.push(b':');
        out.extend_from_slice(value.as_bytes());
    }
    out.push(b'}');
}

#[inline]
fn put_field(name: &str, value: impl Serialize, out: &mut Vec<u8>) {
    out.extend_from_slice(name.as_bytes());
    serde_json::to_writer(out, &value).expect("memory takes any write");
}

/// The digits of the shortest float, which are those of the integer without its last zeros.
#[inline]
fn put_degrees(name: &str, degrees_e7: i32, out: &mut Vec<u8>) {
    let mut rest = degrees_e7.unsigned_abs();
    if rest < 1000 {
        // These may have an exponent.
        return put_field(name, f64::from(degrees_e7) / 1e7, out);
    }
    let mut text = *b"-000.0000000";
    for place in [11, 10, 9, 8, 7, 6, 5, 3, 2, 1] {
        text[place] += (rest % 10) as u8;
        rest /= 10;
    }
    let start = (1..3).find(|place| text[*place] != b'0').unwrap_or(3);
    let last = (6..12).rfind(|place| text[*place] != b'0').unwrap_or(5);
    text[start - 1] = b'-';
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(&text[start - usize::from(degrees_e7 < 0)..=last]);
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
    fn the_json_that_is_written_by_hand_is_what_serde_writes() {
        let origin = Some(Origin::new(1.0, 2.0));
        for (keys_only, origin) in [(false, None), (true, None), (false, origin), (true, origin)] {
            for (lat_e7, ts_ms, id, attrs) in
                [(0, 0, "a", ""), (-1, -1, "\"é\n", r#"{"a":1.0}"#), (356_812_000, 1 << 41, "\\", "")]
            {
                let event =
                    EventRef { kind: "car", id, ts_ms, point: crate::Point { lat_e7, lon_e7: -2 * lat_e7 }, attrs };
                let (style, mut written) = (Style { keys_only, origin }, Vec::new());
                style.write_json(event, &mut written);
                assert_eq!(written, serde_json::to_vec(&style.json(event)).unwrap());
            }
        }
    }

    #[test]
    fn degrees_are_written_as_floats_are() {
        let round =
            (0..10).flat_map(|zeros| (-180..=180).filter_map(move |digits| 10_i32.pow(zeros).checked_mul(digits)));
        for degrees_e7 in (-1_800_000_000..1_800_000_000).step_by(12_347).chain(round) {
            let mut written = Vec::new();
            put_degrees("", degrees_e7, &mut written);
            assert_eq!(written, serde_json::to_vec(&(f64::from(degrees_e7) / 1e7)).unwrap(), "{degrees_e7}");
        }
    }

    #[test]
    fn formulas_are_escaped_in_a_way_that_can_be_undone() {
        for text in ["=1+1", "+81", "-x", "@a", "\t=1", " =1", "'=1", "'"] {
            assert_eq!(escape_cell(text), format!("'{text}"));
            assert_eq!(unescape_cell(&escape_cell(text)), text);
        }
        assert_eq!((escape_cell("a=1").as_ref(), unescape_cell("'t Hart")), ("a=1", "'t Hart"));
    }
}
