//! Parquet and GeoParquet.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use hexwake_decode::{Fields, Value, position, uuid};
use hexwake_model::quoted;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::file::metadata::FileMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::value::RawValue;

use super::Rows;
use crate::names::{LAT, plain};
use crate::{Options, Result, unclear};

pub fn read(file: File, progress: &AtomicU64, options: &Options, rows: &mut dyn Rows) -> Result<()> {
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
    let geometry = geometry_to_use(metadata, options)?;

    let mut records = guarded(|| reader.get_row_iter(None))??;
    for number in 1.. {
        let Some(row) = guarded(|| records.next())? else { break };
        let (row, mut fields, mut point) = (row?, Fields::default(), None);
        for ((name, field), column) in row.get_column_iter().zip(metadata.schema().get_fields()) {
            match field {
                Field::Null => {}
                Field::Bytes(bytes) if Some(name) == geometry.as_ref() => point = position::from_binary(bytes.data()),
                Field::Group(_) if Some(name) == geometry.as_ref() => {
                    point = position::geometry(&value(field, Some(column)))
                }
                field => fields.push(name, value(field, Some(column))),
            }
        }
        if let Some(Ok((lat, lon))) = point {
            for (name, degrees) in [("lat", lat), ("lon", lon)] {
                // An export is known by the order of its columns.
                match fields.0.iter_mut().find(|(own, _)| own == name) {
                    Some((_, value)) => *value = Value::number(degrees),
                    None => fields.push(name, Value::number(degrees)),
                }
            }
        }
        progress.store(
            (u128::from(size) * u128::from(number) / metadata.num_rows().max(1) as u128) as u64,
            Ordering::Relaxed,
        );
        // A line or an area does no harm in a row that has its own latitude.
        let refused =
            point.and_then(|point| point.err()).filter(|_| !fields.0.iter().any(|(name, _)| LAT.fits(name, None)));
        rows.row(number, refused.map_or(Ok(fields), Err))?;
    }
    Ok(())
}

/// The library panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).or_else(|_| unclear("the Parquet file is damaged"))
}

/// The column whose points become `lat` and `lon`. There is none if the user names other columns.
fn geometry_to_use(metadata: &FileMetaData, options: &Options) -> Result<Option<String>> {
    let geo = metadata.key_value_metadata().into_iter().flatten().find(|entry| entry.key == "geo");
    let geo: serde_json::Value =
        geo.and_then(|geo| serde_json::from_str(geo.value.as_deref()?).ok()).unwrap_or_default();
    let columns = metadata.schema().get_fields();
    let typed = |column: &Type| match column.get_basic_info().logical_type_ref()? {
        LogicalType::Geometry(geometry) => Some(geometry.crs.clone()),
        LogicalType::Geography(geography) => Some(geography.crs.clone()),
        _ => None,
    };
    let first_typed = columns.iter().find(|column| typed(column).is_some()).map(|column| column.name());
    let primary = geo["primary_column"].as_str().or(first_typed).unwrap_or("geometry");

    let is_column = |name: &&str| columns.iter().any(|column| plain(column.name()) == plain(name));
    let given = options.position.as_deref().or(options.lat.as_deref());
    let named = given.and_then(|path| Some(path).filter(is_column).or(path.split('.').next().filter(is_column)));
    let name = named.unwrap_or(primary);
    let of_type = columns.iter().find(|column| column.name() == name).and_then(|column| typed(column)?);
    let crs = match (&geo["columns"][name]["crs"], of_type) {
        (serde_json::Value::Null, Some(text)) => serde_json::from_str(&text).unwrap_or(text.into()),
        (crs, _) => crs.clone(),
    };
    let refused = crs_name(&crs).and_then(|name| position::check_crs(&name).err());
    match refused {
        Some(invalid) => unclear(format!("in column {}, {invalid}, with --lat and --lon", quoted(name))),
        None => Ok(named.is_none().then(|| primary.into())),
    }
}

/// From PROJJSON or a text. It ends in the code, if there is one.
fn crs_name(crs: &serde_json::Value) -> Option<String> {
    let (name, authority, code) = (crs["name"].as_str(), crs["id"]["authority"].as_str(), &crs["id"]["code"]);
    match (crs.as_str(), authority) {
        (Some(text), _) => Some(text.into()),
        (None, Some(authority)) => {
            Some(format!("{}, {authority}:{}", name.unwrap_or("a system"), code.to_string().trim_matches('"')))
        }
        (None, None) => name.filter(|name| !matches!(*name, "WGS 84" | "WGS 84 (CRS84)")).map(String::from),
    }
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
        Field::Bytes(bytes) if logical == Some(&LogicalType::Uuid) && bytes.len() == 16 => {
            Value::Text(uuid(bytes.data().try_into().expect("it has 16 bytes")).into())
        }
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
        Field::Group(row) => {
            let members = column.filter(|column| column.is_group()).map_or(&[][..], Type::get_fields);
            let of = |name: &str| members.iter().find(|member| member.name() == name).map(|member| &**member);
            Value::Object(Fields(
                row.get_column_iter().map(|(name, field)| (name.into(), value(field, of(name)))).collect(),
            ))
        }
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
