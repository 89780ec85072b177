//! Writes events as GeoParquet 1.1.

use std::fs::File;
use std::sync::Arc;

use hexwake_model::Event;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

const SCHEMA: &str = "message events {
    required binary kind (STRING);
    required binary id (STRING);
    required int64 ts (TIMESTAMP(MILLIS, true));
    required double lat;
    required double lon;
    optional binary attrs (JSON);
    required binary geometry;
}";

/// Without a `crs`, the coordinates are longitude and latitude on WGS 84.
const GEO: &str = r#"{"version":"1.1.0","primary_column":"geometry",
    "columns":{"geometry":{"encoding":"WKB","geometry_types":["Point"]}}}"#;

pub struct ParquetWriter(SerializedFileWriter<File>);

impl ParquetWriter {
    pub fn new(file: File) -> Result<Self> {
        let geo = KeyValue::new("geo".into(), GEO.to_owned());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_key_value_metadata(Some(vec![geo]));
        SerializedFileWriter::new(file, Arc::new(parse_message_type(SCHEMA)?), Arc::new(properties.build())).map(Self)
    }

    /// Writes one row group.
    pub fn write(&mut self, events: &[Event]) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let mut group = self.0.next_row_group()?;
        column::<ByteArrayType>(&mut group, events, |event| Some(event.kind.as_str().into()))?;
        column::<ByteArrayType>(&mut group, events, |event| Some(event.id.as_str().into()))?;
        column::<Int64Type>(&mut group, events, |event| Some(event.ts_ms))?;
        column::<DoubleType>(&mut group, events, |event| Some(event.point().lat()))?;
        column::<DoubleType>(&mut group, events, |event| Some(event.point().lon()))?;
        column::<ByteArrayType>(&mut group, events, |event| {
            (!event.attrs.is_empty()).then(|| event.attrs.as_str().into())
        })?;
        column::<ByteArrayType>(&mut group, events, |event| Some(well_known_binary(event)))?;
        group.close().map(drop)
    }

    pub fn finish(self) -> Result<()> {
        self.0.close().map(drop)
    }
}

fn well_known_binary(event: &Event) -> ByteArray {
    const LITTLE_ENDIAN_POINT: &[u8] = &[1, 1, 0, 0, 0];
    [LITTLE_ENDIAN_POINT, &event.point().lon().to_le_bytes(), &event.point().lat().to_le_bytes()].concat().into()
}

fn column<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, File>,
    events: &[Event],
    value: impl Fn(&Event) -> Option<T::T>,
) -> Result<()> {
    let values: Vec<_> = events.iter().map(value).collect();
    let present: Vec<i16> = values.iter().map(|value| value.is_some().into()).collect();
    let mut column = group.next_column()?.expect("the schema has this column");
    column.typed::<T>().write_batch(&values.into_iter().flatten().collect::<Vec<_>>(), Some(&present), None)?;
    column.close()
}
