//! Writes events as files. `import` reads all but Arrow back.

mod arrow;
mod parquet;

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use ::parquet::arrow::ArrowWriter;
use ::parquet::file::metadata::ParquetMetaDataReader;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::SchemaRef;
use hexwake_batch::{Events, Table};
use hexwake_model::EventRef;
use hexwake_model::attrs::unquote;
use hexwake_model::columns::FIXED;
use hexwake_model::render::{Style, escape_cell, write_flat_feature, write_flat_json};

use crate::{Result, unclear};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    Parquet,
    /// An IPC stream.
    Arrow,
    Csv,
    JsonLines,
    GeoJson,
}

impl OutputFormat {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let why = || {
            format!(
                "cannot tell a format from {}: end it with .parquet, .csv, .jsonl, .geojson or .arrow",
                path.display()
            )
        };
        Self::from_extension(&extension.to_lowercase()).map_or_else(|| unclear(why()), Ok)
    }

    pub fn from_extension(extension: &str) -> Option<Self> {
        match extension {
            "parquet" | "geoparquet" => Some(Self::Parquet),
            "arrow" | "arrows" => Some(Self::Arrow),
            "csv" => Some(Self::Csv),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "geojson" => Some(Self::GeoJson),
            _ => None,
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Arrow => "arrow",
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
            Self::GeoJson => "geojson",
        }
    }

    /// Whether it names its columns before its first row.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow | Self::Csv)
    }
}

enum Output<W: Write + Send> {
    Parquet(Box<ArrowWriter<W>>, SchemaRef),
    Arrow(Box<StreamWriter<W>>, SchemaRef),
    Csv(Box<csv::Writer<W>>),
    JsonLines(W),
    GeoJson { out: W, separator: &'static str },
}

pub struct Writer<W: Write + Send = File> {
    output: Output<W>,
    /// Set if each attribute is a column or a field of its own.
    flat: Option<Table>,
}

impl<W: Write + Send> Writer<W> {
    /// With `flat`, each attribute stands by itself, and otherwise all are together as JSON. Only a format that
    /// [is a table](OutputFormat::is_table) looks at its columns.
    pub fn new(format: OutputFormat, flat: Option<Table>, mut out: W) -> Result<Self> {
        let schema = arrow::schema(flat.as_ref());
        let output = match format {
            OutputFormat::Parquet => Output::Parquet(parquet::writer(out, &schema)?.into(), schema),
            OutputFormat::Arrow => Output::Arrow(StreamWriter::try_new(out, &schema)?.into(), schema),
            OutputFormat::Csv => {
                let mut csv = csv::Writer::from_writer(out);
                let names: Vec<&str> = match &flat {
                    Some(table) => {
                        FIXED.into_iter().chain(table.columns().iter().map(|column| &*column.name)).collect()
                    }
                    None => Style::default().csv_header().into(),
                };
                csv.write_record(names.into_iter().map(|name| escape_cell(name).into_owned()))?;
                Output::Csv(csv.into())
            }
            OutputFormat::JsonLines => Output::JsonLines(out),
            OutputFormat::GeoJson => {
                out.write_all(br#"{"type":"FeatureCollection","features":["#)?;
                Output::GeoJson { out, separator: "\n" }
            }
        };
        Ok(Self { output, flat })
    }

    /// Leaves out the events with an attribute that does not fit the table, and returns how many those were.
    pub fn write(&mut self, all: &Events) -> Result<usize> {
        let is_table = matches!(self.output, Output::Parquet(..) | Output::Arrow(..) | Output::Csv(_));
        let events = &*self.flat.as_ref().filter(|_| is_table).map_or(Cow::Borrowed(all), |table| fitting(all, table));
        let (style, mut json, mut text) = (Style::default(), String::new(), Vec::new());
        match (&mut self.output, self.flat.as_mut()) {
            (Output::Parquet(parquet, schema), flat) => {
                arrow::batches(schema, events, flat).try_for_each(|batch| parquet.write(&batch?))?;
                // Each call is one row group, which bounds the memory.
                parquet.flush()?;
            }
            (Output::Arrow(stream, schema), flat) => {
                arrow::batches(schema, events, flat).try_for_each(|batch| stream.write(&batch?))?;
            }
            (Output::Csv(csv), None) => {
                for (event, attrs) in events.iter() {
                    csv.write_record(style.csv_row(EventRef { attrs: attrs.json_in(&mut json), ..event }))?;
                }
            }
            (Output::Csv(csv), Some(table)) => write_flat_csv(events, table, csv)?,
            (Output::JsonLines(out), None) => {
                events.write_json(style, b'\n', &mut text);
                out.write_all(&text)?;
            }
            (Output::JsonLines(out), Some(_)) => {
                for (event, attrs) in events.iter() {
                    write_flat_json(style, EventRef { attrs: attrs.json_in(&mut json), ..event }, &mut text);
                    text.push(b'\n');
                }
                out.write_all(&text)?;
            }
            (Output::GeoJson { out, separator }, flat) => {
                for (event, attrs) in events.iter() {
                    let event = EventRef { attrs: attrs.json_in(&mut json), ..event };
                    text.extend_from_slice(std::mem::replace(separator, ",\n").as_bytes());
                    match flat {
                        Some(_) => write_flat_feature(event, None, &mut text),
                        None => {
                            serde_json::to_writer(&mut text, &style.feature(event)).map_err(std::io::Error::from)?
                        }
                    }
                }
                out.write_all(&text)?;
            }
        }
        Ok(all.len() - events.len())
    }

    pub fn finish(self) -> Result<()> {
        match self.output {
            Output::Parquet(parquet, _) => drop(parquet.close()?),
            Output::Arrow(mut stream, _) => stream.finish()?,
            Output::Csv(mut csv) => csv.flush()?,
            Output::JsonLines(mut out) => out.flush()?,
            Output::GeoJson { mut out, .. } => out.write_all(b"\n]}\n").and_then(|()| out.flush())?,
        }
        Ok(())
    }
}

fn fitting<'a>(events: &'a Events, table: &Table) -> Cow<'a, Events> {
    if table.fits(events.block.iter().map(|(_, attrs)| attrs)) {
        return Cow::Borrowed(events);
    }
    let places = Vec::from_iter((0..events.len()).filter(|place| table.fits([events.get(*place).1])));
    Cow::Owned(events.pick(places.into_iter()))
}

fn write_flat_csv(events: &Events, table: &mut Table, csv: &mut csv::Writer<impl Write>) -> Result<()> {
    let (mut cells, mut json) = (vec![String::new(); table.columns().len()], Vec::new());
    for (event, attrs) in events.iter() {
        Style::default().csv_row(event).take(FIXED.len()).try_for_each(|cell| csv.write_field(cell))?;
        table.split(attrs, |column, value| match value.json_in(&mut json) {
            text if text.starts_with('"') => cells[column].push_str(&escape_cell(&unquote(text))),
            // A negative number starts like a formula, but is none.
            json => cells[column].push_str(json),
        });
        csv.write_record(&cells)?;
        cells.iter_mut().for_each(String::clear);
    }
    Ok(())
}

/// How many events there are in a file that a [`Writer`] has written.
pub fn count_events(format: OutputFormat, file: File) -> Result<u64> {
    let lines = |file| BufReader::new(file).split(b'\n').try_fold(0_u64, |count, line| line.map(|_| count + 1));
    Ok(match format {
        OutputFormat::Parquet => {
            ParquetMetaDataReader::new().parse_and_finish(&file)?.file_metadata().num_rows() as u64
        }
        OutputFormat::Arrow => {
            let batches = StreamReader::try_new_buffered(file, Some(Vec::new()))?;
            batches.map(|batch| Ok(batch?.num_rows() as u64)).sum::<Result<_>>()?
        }
        OutputFormat::Csv => {
            csv::Reader::from_reader(file).byte_records().try_fold(0, |count, row| row.map(|_| count + 1))?
        }
        OutputFormat::JsonLines => lines(file)?,
        // Its first and last lines hold none.
        OutputFormat::GeoJson => lines(file)?.saturating_sub(2),
    })
}
