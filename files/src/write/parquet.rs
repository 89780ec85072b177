//! The settings that make a Parquet file of events GeoParquet 1.1, and quick to write.

use std::io::Write;

use arrow_schema::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

/// Without a `crs`, the coordinates are longitude and latitude on WGS 84.
const GEO: &str = r#"{"version":"1.1.0","primary_column":"geometry",
    "columns":{"geometry":{"encoding":"WKB","geometry_types":["Point"]}}}"#;

pub fn writer<W: Write + Send>(out: W, schema: &SchemaRef) -> Result<ArrowWriter<W>> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        // They stay in memory until the end of the file, so there are none for each page.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_column_statistics_enabled("geometry".into(), EnabledStatistics::None)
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
    for field in schema.fields().iter().filter(|field| *field.data_type() != DataType::Utf8) {
        properties = properties.set_column_dictionary_page_size_limit(field.name().as_str().into(), 64 << 10);
    }
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_schema_root("events".into());
    ArrowWriter::try_new_with_options(out, schema.clone(), options.with_skip_arrow_metadata(true))
}
