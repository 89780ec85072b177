//! JSON Lines, an array of objects, a GeoJSON FeatureCollection, or any other document. The importer finds the events in each.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use hexwake_decode::{Fields, MAX_RECORD_BYTES, Mapping, Value, check_collection, each_object};
use hexwake_model::{Cause, Invalid};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Rows, not_utf8};
use crate::names::LAT;
use crate::{Error, Options, Result, unclear};

/// Sequences of GeoJSON start each text with this.
const RECORD_SEPARATOR: u8 = 0x1e;

/// NUL is nowhere valid in JSON, and pads the files of devices that lost their power.
struct WithoutNul<R>(R);

impl<R: Read> Read for WithoutNul<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        buffer[..count].iter_mut().for_each(|byte| *byte = if *byte == 0 { b' ' } else { *byte });
        Ok(count)
    }
}

pub fn read(head: &[u8], text: impl Read, options: &Options, rows: &mut dyn Rows) -> Result<()> {
    let mut lines = head.split(|byte| *byte == b'\n').map(trim).filter(|line| !line.is_empty());
    let whole = |line: &[u8]| line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok();
    // The first line may be a broken one, but not the opening of a document.
    let is_lines = lines.next().zip(lines.next()).is_some_and(|(first, second)| {
        whole(first) || (whole(second) && !first.starts_with(b"[") && !first.ends_with(b"["))
    });
    if super::is_not_text(head) {
        return super::not_text();
    }
    let text = BufReader::new(WithoutNul(text));
    if is_lines { read_lines(text, false, rows) } else { read_document(text, options, rows) }
}

fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix(&[RECORD_SEPARATOR]).unwrap_or(line).trim_ascii()
}

/// What a log or a recorder has put before a line's object, such as a time or a topic; and the rest.
fn split_prefix(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.iter().position(|byte| *byte == b'{').unwrap_or(0))
}

pub fn has_prefixes(head: &[u8]) -> bool {
    let has_prefix = |(prefix, json): (&[u8], &[u8])| {
        prefix.last().is_some_and(u8::is_ascii_whitespace)
            && prefix.iter().any(u8::is_ascii_alphanumeric)
            && serde_json::from_slice::<IgnoredAny>(json).is_ok()
    };
    head.split(|byte| *byte == b'\n')
        .map(trim)
        .filter(|line| !line.is_empty())
        .take(2)
        .map(split_prefix)
        .all(has_prefix)
}

/// A line's prefix becomes the field `prefix`.
pub fn read_lines(mut text: impl BufRead, has_prefixes: bool, rows: &mut dyn Rows) -> Result<()> {
    rows.start(format!("JSON Lines{}", if has_prefixes { ", each after a prefix" } else { "" }), "line", false);
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if text.by_ref().take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.len() == MAX_RECORD_BYTES && !line.ends_with(b"\n") {
            text.skip_until(b'\n')?;
            rows.row(number, Err(Cause::TooLarge.because(format!("the line has over {MAX_RECORD_BYTES} bytes"))))?;
        } else if str::from_utf8(&line).is_err() {
            return not_utf8(number);
        } else if !trim(&line).is_empty() {
            let mut objects = Vec::new();
            let (prefix, json) = if has_prefixes { split_prefix(trim(&line)) } else { (&[][..], trim(&line)) };
            each_object(json, &mut |object| objects.push(object));
            for fields in objects.iter_mut().flatten().filter(|it| !prefix.is_empty() && it.get("prefix").is_none()) {
                fields.push("prefix", Value::Text(String::from_utf8_lossy(prefix.trim_ascii())));
            }
            objects.into_iter().try_for_each(|object| rows.row(number, object))?;
        }
    }
    Ok(())
}

fn read_document(text: impl BufRead, options: &Options, rows: &mut dyn Rows) -> Result<()> {
    rows.start("JSON".into(), "item", false);
    let mut items = Items { rows, mapping: options.mapping(), count: 0, failure: None };
    let mut json = serde_json::Deserializer::from_reader(text);
    // Documents may follow one another, as from `jq`.
    let mut outcome = Ok(());
    while outcome.is_ok() && json.end().is_err() {
        outcome = (&mut items).deserialize(&mut json);
    }
    match (items.failure, outcome) {
        (Some(failure), _) => Err(failure),
        (None, Err(error)) if error.is_io() => Err(Error::Io(error.into())),
        (None, Err(error)) if error.to_string().contains("unicode code point") => not_utf8(error.line() as u64),
        (None, Err(error)) => unclear(format!("this is not valid JSON: {error}")),
        (None, Ok(())) => Ok(()),
    }
}

/// Hands on the items of a document as they are parsed.
struct Items<'a> {
    rows: &'a mut dyn Rows,
    mapping: Mapping,
    count: u64,
    /// Serde's errors cannot carry ours.
    failure: Option<Error>,
}

impl Items<'_> {
    fn emit<E: serde::de::Error>(
        &mut self,
        item: std::result::Result<Fields<'_>, Invalid>,
    ) -> std::result::Result<(), E> {
        self.count += 1;
        self.rows.row(self.count, item).map_err(|failure| self.stop(failure))
    }

    fn stop<E: serde::de::Error>(&mut self, failure: Error) -> E {
        self.failure = Some(failure);
        E::custom("stopped")
    }

    fn check_crs<E: serde::de::Error>(&mut self, collection: &Fields<'_>) -> std::result::Result<(), E> {
        let checked = if self.mapping.uses_geometry() { check_collection(collection) } else { Ok(()) };
        checked.map_err(|invalid| self.stop(Error::Unclear(invalid.detail)))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> std::result::Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            if self.mapping.takes_arrays() {
                // The star takes the one member of this as it would take an element of the array.
                self.emit(Ok(Fields(vec![("0".into(), Value::Json(item.get().into()))])))?;
                continue;
            }
            self.emit(
                serde_json::from_str(item.get())
                    .map_err(|error| Cause::Syntax.because(format!("the item is not an event: {error}"))),
            )?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> std::result::Result<(), A::Error> {
        let (mut fields, mut streamed) = (Fields::default(), false);
        while let Some(name) = members.next_key::<String>()? {
            // A collection may be larger than memory.
            if name == "features" && self.mapping.each.is_none() && !has_position(&fields) {
                self.check_crs(&fields)?;
                members.next_value_seed(&mut *self)?;
                streamed = true;
            } else {
                fields.push(
                    name,
                    Value::Json(String::from(Box::<str>::from(members.next_value::<Box<RawValue>>()?)).into()),
                );
            }
        }
        if streamed {
            return self.check_crs(&fields);
        }
        self.count += 1;
        self.rows.document(self.count, fields).map_err(|failure| self.stop(failure))
    }
}

fn has_position(fields: &Fields<'_>) -> bool {
    fields.0.iter().any(|(name, _)| LAT.fits(name, None) || name == "geometry")
}
