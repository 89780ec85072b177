//! JSON Lines, an array of objects, a GeoJSON FeatureCollection, or an object around one such array.

use std::fmt;
use std::io::{BufRead, Read};

use hexwake_model::decode::{Fields, MAX_RECORD_BYTES, Value, each_object, flatten_feature};
use hexwake_model::{Cause, Invalid};
use serde::de::{DeserializeSeed, Deserializer, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Rows, not_utf8};
use crate::names::LAT;
use crate::{Error, Result, unclear};

/// Sequences of GeoJSON start each text with this.
const RECORD_SEPARATOR: u8 = 0x1e;

pub fn read(head: &[u8], text: impl BufRead, rows: &mut dyn Rows) -> Result<()> {
    let mut lines = head.split(|byte| *byte == b'\n').map(trim).filter(|line| !line.is_empty());
    let whole = |line: &[u8]| line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok();
    // The first line may be a broken one, but not the opening of a document.
    let is_lines = lines.next().zip(lines.next()).is_some_and(|(first, second)| {
        whole(first) || (whole(second) && !first.starts_with(b"[") && !first.ends_with(b"["))
    });
    if is_lines { read_lines(text, rows) } else { read_document(text, rows) }
}

fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix(&[RECORD_SEPARATOR]).unwrap_or(line).trim_ascii()
}

fn read_lines(mut text: impl BufRead, rows: &mut dyn Rows) -> Result<()> {
    rows.start("JSON Lines".into(), "line", false);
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
            each_object(trim(&line), &mut |object| objects.push(object));
            objects.into_iter().try_for_each(|object| rows.row(number, object.and_then(flatten_feature)))?;
        }
    }
    Ok(())
}

fn read_document(text: impl BufRead, rows: &mut dyn Rows) -> Result<()> {
    rows.start("JSON".into(), "item", false);
    let mut items = Items { rows, count: 0, failure: None };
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
        self.rows.row(self.count, item.and_then(flatten_feature)).map_err(|failure| {
            self.failure = Some(failure);
            E::custom("stopped")
        })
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
            if name == "features" && !has_position(&fields) {
                members.next_value_seed(&mut *self)?;
                streamed = true;
            } else {
                fields.push(
                    name,
                    Value::Json(String::from(Box::<str>::from(members.next_value::<Box<RawValue>>()?)).into()),
                );
            }
        }
        let lists: Vec<_> = fields.0.iter().filter_map(|(_, value)| list_of_objects(value)).collect();
        match lists[..] {
            _ if streamed => Ok(()),
            [list] if !has_position(&fields) => {
                self.deserialize(&mut serde_json::Deserializer::from_str(list)).map_err(A::Error::custom)
            }
            _ => self.emit(Ok(fields)),
        }
    }
}

fn has_position(fields: &Fields<'_>) -> bool {
    fields.0.iter().any(|(name, _)| LAT.fits(name, None) || name == "geometry")
}

fn list_of_objects<'a>(value: &'a Value<'_>) -> Option<&'a str> {
    let Value::Json(json) = value else { return None };
    json.strip_prefix('[')?.trim_start().starts_with('{').then_some(json)
}
