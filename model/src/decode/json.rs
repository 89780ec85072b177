//! The ways in which JSON holds events: one object, an array, JSON Lines, and GeoJSON.

use serde_json::value::RawValue;

use super::value::syntax;
use super::{Fields, Value};
use crate::{Cause, Invalid, quoted};

/// Reports each object of a record in order, and at least once. A broken line costs only itself.
pub fn each_object<'a>(record: &'a [u8], report: &mut impl FnMut(Result<Fields<'a>, Invalid>)) {
    let record = record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record).trim_ascii();
    if record.is_empty() {
        return report(Err(Cause::Empty.because("there is nothing to read: send an event as JSON")));
    }
    let mut rest = record;
    if let Ok(text) = str::from_utf8(record) {
        if text.starts_with('[') {
            match serde_json::from_str::<Vec<&RawValue>>(text) {
                Ok(items) if items.is_empty() => return report(Err(Cause::Empty.because("the array holds no events"))),
                Ok(items) => {
                    return items.iter().for_each(|item| report(serde_json::from_str(item.get()).map_err(syntax)));
                }
                Err(error) => return report(Err(syntax(error))),
            }
        }
        let mut objects = serde_json::Deserializer::from_str(text).into_iter();
        while let Some(object) = objects.next() {
            match object {
                Ok(fields) => report(Ok(fields)),
                // One broken object spread over lines is one fault, not one for each line.
                Err(error)
                    if !rest
                        .split(|byte| *byte == b'\n')
                        .any(|line| line.starts_with(b"{") && line.trim_ascii().ends_with(b"}")) =>
                {
                    return report(Err(syntax(error)));
                }
                Err(_) => break,
            }
            rest = &record[objects.byte_offset()..];
        }
    } else if !record.starts_with(b"{") {
        return report(Err(
            Cause::Syntax.because("this is binary data, not JSON: check the format that the topic is read in")
        ));
    }
    for line in rest.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
        report(serde_json::from_slice(line).map_err(syntax));
    }
}

/// Makes a GeoJSON Point Feature into its properties with `lat` and `lon`. Leaves other objects alone.
pub fn flatten_feature(mut feature: Fields<'_>) -> Result<Fields<'_>, Invalid> {
    if feature.get("type").and_then(Value::scalar).is_none_or(|name| name != "Feature") || feature.get("lat").is_some()
    {
        return Ok(feature);
    }
    let geometry = feature.take_path("geometry.type").and_then(|name| name.scalar()).unwrap_or("null".into());
    if geometry != "Point" {
        return Err(
            Cause::Position.because(format!("the feature's geometry is {}: an event needs a Point", quoted(&geometry)))
        );
    }
    let mut fields = match feature.take("properties").as_mut().map(Value::open).transpose()? {
        Some(Value::Object(properties)) => std::mem::take(properties),
        _ => Fields::default(),
    };
    for (name, path) in [("lon", "geometry.coordinates.0"), ("lat", "geometry.coordinates.1")] {
        fields.take(name);
        fields.0.extend(feature.take_path(path).map(|value| (name.into(), value)));
    }
    for (name, path) in [("altitude", "geometry.coordinates.2"), ("id", "id")] {
        if fields.get(name).is_none() {
            fields.0.extend(feature.take_path(path).map(|value| (name.into(), value)));
        }
    }
    Ok(fields)
}
