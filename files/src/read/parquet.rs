//! Parquet and GeoParquet.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use hexwake_model::decode::{Fields, Value};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::value::RawValue;

use super::Rows;
use crate::{Result, unclear};

pub fn read(file: File, progress: &AtomicU64, rows: &mut dyn Rows) -> Result<()> {
    rows.start("Parquet".into(), "row", false);
    let size = file.metadata()?.len();
    let reader = guarded(|| SerializedFileReader::new(file))??;
    let metadata = reader.metadata().file_metadata();
    // The row reader would panic on these.
    if let Some(column) =
        metadata.schema_descr().columns().iter().find(|column| column.converted_type() == ConvertedType::INTERVAL)
    {
        return unclear(format!("column {:?} holds intervals, which cannot be read: cast it to text", column.name()));
    }
    let geo = metadata
        .key_value_metadata()
        .into_iter()
        .flatten()
        .find(|entry| entry.key == "geo")
        .and_then(|entry| entry.value.as_deref());
    let geo: serde_json::Value = geo.and_then(|geo| serde_json::from_str(geo).ok()).unwrap_or_default();
    let geometry = geo["primary_column"].as_str().unwrap_or("geometry");

    let mut records = guarded(|| reader.get_row_iter(None))??;
    for number in 1.. {
        let Some(row) = guarded(|| records.next())? else { break };
        let (row, mut fields, mut point) = (row?, Fields::default(), None);
        for ((name, field), column) in row.get_column_iter().zip(metadata.schema().get_fields()) {
            match field {
                Field::Bytes(bytes) if name == geometry => point = well_known_point(bytes.data()),
                Field::Null => {}
                field => fields.push(name, value(field, Some(column))),
            }
        }
        if let Some((lon, lat)) = point {
            for (name, degrees) in [("lat", lat), ("lon", lon)] {
                fields.take(name);
                fields.push(name, Value::number(degrees));
            }
        }
        progress.store(
            (u128::from(size) * u128::from(number) / metadata.num_rows().max(1) as u128) as u64,
            Ordering::Relaxed,
        );
        rows.row(number, Ok(fields))?;
    }
    Ok(())
}

/// The library panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).or_else(|_| unclear("the Parquet file is damaged"))
}

fn well_known_point(bytes: &[u8]) -> Option<(f64, f64)> {
    let (little_endian, code) = (*bytes.first()? == 1, bytes.get(1..5)?.try_into().ok()?);
    let code = if little_endian { u32::from_le_bytes(code) } else { u32::from_be_bytes(code) };
    let number = |at: usize| {
        bytes.get(at..at + 8)?.try_into().ok().map(if little_endian { f64::from_le_bytes } else { f64::from_be_bytes })
    };
    // The thousands say whether a height or a measure follows.
    number(5).zip(number(13)).filter(|_| code < 4000 && code % 1000 == 1)
}

fn value<'a>(field: &'a Field, column: Option<&Type>) -> Value<'a> {
    let logical = column.and_then(|column| column.get_basic_info().logical_type_ref());
    let time_type = if let Some(LogicalType::Timestamp(time_type)) = logical { Some(time_type) } else { None };
    // A time that is not adjusted to UTC is a reading of some clock, which --timezone can place.
    let time = |nanos: i128| {
        let text = jiff::Timestamp::from_nanosecond(nanos).map_or(nanos.to_string(), |time| time.to_string());
        Value::Text(
            if time_type.is_none_or(|time| time.is_adjusted_to_u_t_c) {
                text
            } else {
                text.trim_end_matches('Z').into()
            }
            .into(),
        )
    };
    match field {
        Field::Null => Value::Json("null".into()),
        Field::Str(text) if logical == Some(&LogicalType::Json) && serde_json::from_str::<&RawValue>(text).is_ok() => {
            Value::Json(text.trim().into())
        }
        Field::Str(text) => Value::Text(text.into()),
        Field::Bytes(bytes) => Value::Text(bytes.as_utf8().map_or_else(
            |_| bytes.data().iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
            Into::into,
        )),
        Field::TimestampMillis(millis) => time(i128::from(*millis) * 1_000_000),
        Field::TimestampMicros(micros) => time(i128::from(*micros) * 1000),
        Field::Long(nanos) if time_type.is_some_and(|time| time.unit == TimeUnit::NANOS) => time((*nanos).into()),
        Field::Float(number) => Value::number(number),
        Field::Float16(number) => Value::number(number.to_f32()),
        Field::Double(number) => Value::number(number),
        Field::Group(row) => Value::Object(Fields(
            row.get_column_iter().map(|(name, field)| (name.into(), value(field, None))).collect(),
        )),
        Field::ListInternal(list) => {
            Value::Array(list.elements().iter().map(|field| (value(field, None), false)).collect())
        }
        Field::MapInternal(map) => Value::Object(Fields(
            map.entries()
                .iter()
                .map(|(key, field)| (value(key, None).scalar().unwrap_or_default(), value(field, None)))
                .collect(),
        )),
        Field::Date(_) | Field::TimeMillis(_) | Field::TimeMicros(_) => Value::Text(field.to_string().into()),
        // Booleans, integers and decimals, all of which print as JSON does, but for a bare point.
        _ => crate::cells::typed(field.to_string().trim_end_matches('.').to_owned().into(), false),
    }
}
