//! Events as Arrow's record batches, with their attributes as JSON or with a column for each.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, Float64Array, RecordBatch, TimestampMillisecondArray};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY, Json};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef, TimeUnit};
use hexwake_batch::{Events, Row, Table, Value};
use hexwake_model::Point;
use hexwake_model::attrs::unquote;
use hexwake_model::columns::ColumnType;

/// Of one record batch, however many of them are null.
const MAX_CELLS: usize = 1 << 20;
const MAX_ROWS: usize = 8192;

pub fn schema(flat: Option<&Table>) -> SchemaRef {
    let attribute = |name: &str, column_type| match column_type {
        ColumnType::Boolean => Field::new(name, DataType::Boolean, true),
        ColumnType::Integer => Field::new(name, DataType::Int64, true),
        ColumnType::Float => Field::new(name, DataType::Float64, true),
        ColumnType::Text => Field::new(name, DataType::Utf8, true),
        ColumnType::Json => Field::new(name, DataType::Utf8, true).with_extension_type(Json::default()),
    };
    let mut fields = vec![
        Field::new("kind", DataType::Utf8, false),
        Field::new("id", DataType::Utf8, false),
        Field::new("ts", DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), false),
        Field::new("lat", DataType::Float64, false),
        Field::new("lon", DataType::Float64, false),
    ];
    match flat {
        Some(table) => fields.extend(table.columns().iter().map(|column| attribute(&column.name, column.r#type))),
        None => fields.push(attribute("attrs", ColumnType::Json)),
    }
    let geo_arrow =
        [(EXTENSION_TYPE_NAME_KEY, "geoarrow.wkb"), (EXTENSION_TYPE_METADATA_KEY, r#"{"crs":"OGC:CRS84"}"#)];
    let geo_arrow = HashMap::from(geo_arrow.map(|(key, value)| (key.to_owned(), value.to_owned())));
    fields.push(Field::new("geometry", DataType::Binary, false).with_metadata(geo_arrow));
    Schema::new(fields).into()
}

/// The events must fit the table.
pub fn batches(
    schema: &SchemaRef,
    events: &Events,
    mut flat: Option<&mut Table>,
) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    events.block.rows.chunks((MAX_CELLS / schema.fields().len()).min(MAX_ROWS)).map(move |rows| {
        let [mut kinds, mut ids] = [0; 2].map(|_| StringBuilder::with_capacity(rows.len(), 16 * rows.len()));
        let mut geometry = BinaryBuilder::with_capacity(rows.len(), 21 * rows.len());
        for row in rows {
            let (kind, id) = events.name(row.object);
            kinds.append_value(kind);
            ids.append_value(id);
            geometry.append_value(well_known_binary(row.point));
        }
        let times = TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| row.ts_ms)).with_timezone("UTC");
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(kinds.finish()),
            Arc::new(ids.finish()),
            Arc::new(times),
            Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.point.lat()))),
            Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.point.lon()))),
        ];
        match flat.as_deref_mut() {
            Some(table) => columns.extend(typed_columns(events, rows, table)),
            None => columns.push(json_column(events, rows)),
        }
        columns.push(Arc::new(geometry.finish()));
        RecordBatch::try_new(schema.clone(), columns)
    })
}

fn json_column(events: &Events, rows: &[Row]) -> ArrayRef {
    let (mut column, mut json) = (StringBuilder::new(), String::new());
    for attrs in rows.iter().map(|row| events.block.attrs.get(row.attrs)) {
        column.append_option(attrs.layout.map(|_| attrs.json_in(&mut json)));
    }
    Arc::new(column.finish())
}

fn typed_columns(events: &Events, rows: &[Row], table: &mut Table) -> impl Iterator<Item = ArrayRef> {
    let mut builders = Vec::from_iter(table.columns().iter().map(|column| Builder::new(column.r#type, rows.len())));
    let mut json = Vec::new();
    for (place, row) in rows.iter().enumerate() {
        table.split(events.block.attrs.get(row.attrs), |column, value| builders[column].set(place, value, &mut json));
    }
    builders.into_iter().map(|builder| builder.finish(rows.len()))
}

enum Builder {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
}

impl Builder {
    fn new(column_type: ColumnType, rows: usize) -> Self {
        match column_type {
            ColumnType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            ColumnType::Integer => Self::Integer(Int64Builder::with_capacity(rows)),
            ColumnType::Float => Self::Float(Float64Builder::with_capacity(rows)),
            ColumnType::Text | ColumnType::Json => Self::Text(StringBuilder::with_capacity(rows, 0)),
        }
    }

    /// Makes the rows before `end` null, unless they have a value.
    #[inline]
    fn pad(&mut self, end: usize) {
        match self {
            Self::Boolean(column) if column.len() < end => column.append_nulls(end - column.len()),
            Self::Integer(column) if column.len() < end => column.append_nulls(end - column.len()),
            Self::Float(column) if column.len() < end => column.append_nulls(end - column.len()),
            Self::Text(column) if column.len() < end => column.append_nulls(end - column.len()),
            _ => {}
        }
    }

    #[inline]
    fn set(&mut self, row: usize, value: Value<'_>, buffer: &mut Vec<u8>) {
        self.pad(row);
        match (self, value) {
            (Self::Integer(column), Value::Number { digits, .. }) => column.append_value(digits),
            // Both are exact as floats, so their quotient is the float that the text would be parsed to.
            (Self::Float(column), Value::Number { digits, decimals }) if digits.unsigned_abs() <= 1 << 53 => {
                column.append_value(digits as f64 / 10_i64.pow(decimals) as f64);
            }
            (Self::Boolean(column), _) => column.append_value(value == Value::Other(b"true")),
            (Self::Integer(column), _) => column.append_option(value.json_in(buffer).parse().ok()),
            (Self::Float(column), _) => column.append_option(value.json_in(buffer).parse().ok()),
            (Self::Text(column), _) => match value.json_in(buffer) {
                text if text.starts_with('"') => column.append_value(unquote(text)),
                json => column.append_value(json),
            },
        }
    }

    fn finish(mut self, rows: usize) -> ArrayRef {
        self.pad(rows);
        match self {
            Self::Boolean(mut column) => Arc::new(column.finish()),
            Self::Integer(mut column) => Arc::new(column.finish()),
            Self::Float(mut column) => Arc::new(column.finish()),
            Self::Text(mut column) => Arc::new(column.finish()),
        }
    }
}

fn well_known_binary(point: Point) -> [u8; 21] {
    let mut bytes = [0; _];
    // Little-endian, and a point.
    bytes[..2].fill(1);
    bytes[5..13].copy_from_slice(&point.lon().to_le_bytes());
    bytes[13..].copy_from_slice(&point.lat().to_le_bytes());
    bytes
}
