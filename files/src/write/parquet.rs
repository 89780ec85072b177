//! Writes events as GeoParquet 1.1, with their attributes as JSON or with a column for each.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use hexwake_model::Event;
use hexwake_model::attrs::unquote;
use hexwake_model::columns::{Column, ColumnType, Table};
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;

const FIXED_COLUMNS: &str = "required binary kind (STRING);
    required binary id (STRING);
    required int64 ts (TIMESTAMP(MILLIS, true));
    required double lat;
    required double lon;";

/// Without a `crs`, the coordinates are longitude and latitude on WGS 84.
const GEO: &str = r#"{"version":"1.1.0","primary_column":"geometry",
    "columns":{"geometry":{"encoding":"WKB","geometry_types":["Point"]}}}"#;

pub struct ParquetWriter<W: Write>(SerializedFileWriter<W>);

fn field(column: &Column) -> Result<Arc<Type>> {
    let (physical, logical) = match column.r#type {
        ColumnType::Boolean => (Physical::BOOLEAN, None),
        ColumnType::Integer => (Physical::INT64, None),
        ColumnType::Float => (Physical::DOUBLE, None),
        ColumnType::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        ColumnType::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
    };
    let builder = Type::primitive_type_builder(&column.name, physical);
    builder.with_logical_type(logical).with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W, flat: Option<&Table>) -> Result<Self> {
        let more = if flat.is_some() { "" } else { "optional binary attrs (JSON);" };
        let mut fields =
            parse_message_type(&format!("message events {{ {FIXED_COLUMNS} {more} }}"))?.get_fields().to_vec();
        fields.extend(flat.map_or(&[][..], Table::columns).iter().map(field).collect::<Result<Vec<_>>>()?);
        let geometry = Type::primitive_type_builder("geometry", Physical::BYTE_ARRAY);
        fields.push(geometry.with_repetition(Repetition::REQUIRED).build()?.into());
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            // They stay in memory until the end of the file, so there are none for each page.
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_data_page_row_count_limit(usize::MAX)
            .set_key_value_metadata(Some(vec![KeyValue::new("geo".into(), GEO.to_owned())]));
        for (name, encoding) in [
            ("ts", Encoding::DELTA_BINARY_PACKED),
            ("lat", Encoding::PLAIN),
            ("lon", Encoding::PLAIN),
            ("geometry", Encoding::PLAIN),
        ] {
            properties =
                properties.set_column_dictionary_enabled(name.into(), false).set_column_encoding(name.into(), encoding);
        }
        // A dictionary pays only for numbers that repeat often. Once it has this size, the rest are written plainly.
        for column in flat.map_or(&[][..], Table::columns).iter().filter(|column| column.r#type != ColumnType::Text) {
            properties = properties.set_column_dictionary_page_size_limit(column.name.as_str().into(), 64 << 10);
        }
        let schema = Type::group_type_builder("events").with_fields(fields).build()?;
        SerializedFileWriter::new(out, schema.into(), properties.build().into()).map(Self)
    }

    /// Writes one row group.
    pub fn write(&mut self, events: &[Event]) -> Result<()> {
        let events = Vec::from_iter(events);
        let Some(mut group) = self.start_group(&events)? else { return Ok(()) };
        let present = Vec::from_iter(events.iter().map(|event| i16::from(!event.attrs.is_empty())));
        let attrs = events.iter().map(|event| event.attrs.as_bytes()).filter(|attrs| !attrs.is_empty());
        put::<ByteArrayType>(&mut group, byte_arrays(attrs), Some(&present))?;
        finish_group(group, &events)
    }

    /// Writes one row group of the events that fit the table, and returns how many did not.
    pub fn write_flat(&mut self, events: &[Event], table: &Table) -> Result<usize> {
        // By column, each value with its row. Most rows may have none.
        let mut columns = vec![Vec::new(); table.columns().len()];
        let (mut fitting, mut cells) = (Vec::with_capacity(events.len()), Vec::new());
        for event in events {
            if table.split(&event.attrs, &mut cells) {
                cells.iter().for_each(|(place, value)| columns[*place].push((fitting.len(), *value)));
                fitting.push(event);
            }
        }
        let Some(mut group) = self.start_group(&fitting)? else { return Ok(events.len()) };
        for (column, cells) in table.columns().iter().zip(columns) {
            let mut present = vec![0; fitting.len()];
            cells.iter().for_each(|(row, _)| present[*row] = 1);
            let (values, present) = (cells.iter().map(|(_, value)| *value), Some(&present[..]));
            match column.r#type {
                ColumnType::Boolean => put::<BoolType>(&mut group, parsed(values), present),
                ColumnType::Integer => put::<Int64Type>(&mut group, parsed(values), present),
                ColumnType::Float => put::<DoubleType>(&mut group, parsed(values), present),
                ColumnType::Text | ColumnType::Json => {
                    let texts = values.map(|value| if value.starts_with('"') { unquote(value) } else { value.into() });
                    put::<ByteArrayType>(&mut group, byte_arrays(texts.map(Text)), present)
                }
            }?;
        }
        finish_group(group, &fitting).map(|()| events.len() - fitting.len())
    }

    /// Writes the columns that both layouts have. There is no group without events.
    fn start_group(&mut self, events: &[&Event]) -> Result<Option<SerializedRowGroupWriter<'_, W>>> {
        if events.is_empty() {
            return Ok(None);
        }
        let mut group = self.0.next_row_group()?;
        put::<ByteArrayType>(&mut group, byte_arrays(events.iter().map(|event| event.kind.as_bytes())), None)?;
        put::<ByteArrayType>(&mut group, byte_arrays(events.iter().map(|event| event.id.as_bytes())), None)?;
        put::<Int64Type>(&mut group, events.iter().map(|event| event.ts_ms).collect(), None)?;
        put::<DoubleType>(&mut group, events.iter().map(|event| event.point().lat()).collect(), None)?;
        put::<DoubleType>(&mut group, events.iter().map(|event| event.point().lon()).collect(), None)?;
        Ok(Some(group))
    }

    pub fn finish(self) -> Result<()> {
        self.0.close().map(drop)
    }
}

pub fn count_rows(file: &File) -> Result<u64> {
    Ok(ParquetMetaDataReader::new().parse_and_finish(file)?.file_metadata().num_rows() as u64)
}

/// The geometry is the last column of both layouts.
fn finish_group(mut group: SerializedRowGroupWriter<'_, impl Write + Send>, events: &[&Event]) -> Result<()> {
    put::<ByteArrayType>(&mut group, byte_arrays(events.iter().copied().map(well_known_binary)), None)?;
    group.close().map(drop)
}

fn well_known_binary(event: &Event) -> [u8; 21] {
    let mut bytes = [0; _];
    // Little-endian, and a point.
    bytes[..2].fill(1);
    bytes[5..13].copy_from_slice(&event.point().lon().to_le_bytes());
    bytes[13..].copy_from_slice(&event.point().lat().to_le_bytes());
    bytes
}

fn parsed<'a, T: std::str::FromStr>(values: impl Iterator<Item = &'a str>) -> Vec<T> {
    values.map(|value| value.parse().ok().expect("the value fits its column")).collect()
}

struct Text<'a>(std::borrow::Cow<'a, str>);

impl AsRef<[u8]> for Text<'_> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// They share one buffer, which spares an allocation for each.
fn byte_arrays(values: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<ByteArray> {
    let mut all = Vec::new();
    let add = |value| {
        let start = all.len();
        all.extend_from_slice(AsRef::as_ref(&value));
        start..all.len()
    };
    let ranges = Vec::from_iter(values.map(add));
    let all = Bytes::from(all);
    ranges.into_iter().map(|range| all.slice(range).into()).collect()
}

/// `present` has a 1 for each row that has one of the values, if not all do.
fn put<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
    values: Vec<T::T>,
    present: Option<&[i16]>,
) -> Result<()> {
    let mut column = group.next_column()?.expect("the schema has this column");
    column.typed::<T>().write_batch(&values, present, None)?;
    column.close()
}
