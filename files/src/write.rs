//! Writes events in the forms that `import` reads back unchanged.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use hexwake_model::Event;
use hexwake_model::render::Style;

use crate::geoparquet::ParquetWriter;
use crate::{Result, unclear};

#[derive(Debug, Clone, Copy)]
pub enum OutputFormat {
    Parquet,
    Csv,
    JsonLines,
    GeoJson,
}

impl OutputFormat {
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().and_then(|extension| extension.to_str()).map(str::to_lowercase).as_deref() {
            Some("parquet" | "geoparquet") => Ok(Self::Parquet),
            Some("csv") => Ok(Self::Csv),
            Some("jsonl" | "ndjson") => Ok(Self::JsonLines),
            Some("geojson") => Ok(Self::GeoJson),
            _ => unclear(format!(
                "cannot tell a format from {}: end it with .parquet, .csv, .jsonl or .geojson",
                path.display()
            )),
        }
    }
}

enum Output {
    Parquet(Box<ParquetWriter>),
    Csv(Box<csv::Writer<File>>),
    JsonLines(File),
    GeoJson { file: BufWriter<File>, separator: &'static str },
}

pub struct Writer(Output);

impl Writer {
    pub fn new(format: OutputFormat, mut file: File) -> Result<Self> {
        Ok(Self(match format {
            OutputFormat::Parquet => Output::Parquet(ParquetWriter::new(file)?.into()),
            OutputFormat::Csv => {
                let mut csv = csv::Writer::from_writer(file);
                csv.write_record(Style::default().csv_header())?;
                Output::Csv(csv.into())
            }
            OutputFormat::JsonLines => Output::JsonLines(file),
            OutputFormat::GeoJson => {
                file.write_all(br#"{"type":"FeatureCollection","features":["#)?;
                Output::GeoJson { file: BufWriter::new(file), separator: "\n" }
            }
        }))
    }

    pub fn write(&mut self, events: &[Event]) -> Result<()> {
        let (style, mut views) = (Style::default(), events.iter().map(Event::view));
        match &mut self.0 {
            Output::Parquet(parquet) => parquet.write(events)?,
            Output::Csv(csv) => views.try_for_each(|event| csv.write_record(style.csv_row(event)))?,
            Output::JsonLines(file) => {
                let mut lines = Vec::new();
                views.for_each(|event| style.write_line(event, &mut lines));
                file.write_all(&lines)?;
            }
            Output::GeoJson { file, separator } => {
                for event in views {
                    file.write_all(std::mem::replace(separator, ",\n").as_bytes())?;
                    serde_json::to_writer(&mut *file, &style.feature(event)).map_err(std::io::Error::from)?;
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        match self.0 {
            Output::Parquet(parquet) => parquet.finish()?,
            Output::Csv(mut csv) => csv.flush()?,
            Output::JsonLines(_) => {}
            Output::GeoJson { mut file, .. } => file.write_all(b"\n]}\n").and_then(|()| file.flush())?,
        }
        Ok(())
    }
}
