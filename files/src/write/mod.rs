//! Writes events in the forms that `import` reads back.

mod parquet;

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use hexwake_model::attrs::unquote;
use hexwake_model::columns::{FIXED, Table};
use hexwake_model::render::{Style, escape_cell, write_flat_feature, write_flat_json};
use hexwake_model::{Event, EventRef};

use self::parquet::ParquetWriter;
use crate::{Result, unclear};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    Parquet,
    Csv,
    JsonLines,
    GeoJson,
}

impl OutputFormat {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let why =
            || format!("cannot tell a format from {}: end it with .parquet, .csv, .jsonl or .geojson", path.display());
        Self::from_extension(&extension.to_lowercase()).map_or_else(|| unclear(why()), Ok)
    }

    pub fn from_extension(extension: &str) -> Option<Self> {
        match extension {
            "parquet" | "geoparquet" => Some(Self::Parquet),
            "csv" => Some(Self::Csv),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "geojson" => Some(Self::GeoJson),
            _ => None,
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
            Self::GeoJson => "geojson",
        }
    }

    /// Whether it names its columns before its first row.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Parquet | Self::Csv)
    }
}

enum Output<W: Write + Send> {
    Parquet(Box<ParquetWriter<W>>),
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
    /// With all attributes together, as JSON.
    pub fn new(format: OutputFormat, out: W) -> Result<Self> {
        Self::start(format, None, out)
    }

    /// With each attribute by itself. Only a format that [is a table](OutputFormat::is_table) looks at `table`.
    pub fn flat(format: OutputFormat, table: Table, out: W) -> Result<Self> {
        Self::start(format, Some(table), out)
    }

    fn start(format: OutputFormat, flat: Option<Table>, mut out: W) -> Result<Self> {
        let output = match format {
            OutputFormat::Parquet => Output::Parquet(ParquetWriter::new(out, flat.as_ref())?.into()),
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

    pub fn write(&mut self, events: &[Event]) -> Result<()> {
        match self.write_fitting(events)? {
            0 => Ok(()),
            misfits => unclear(format!("{misfits} events have attributes that do not fit the columns")),
        }
    }

    /// Leaves out the events with an attribute that does not fit the table, and returns how many those were.
    pub fn write_fitting(&mut self, events: &[Event]) -> Result<usize> {
        let (style, mut views, mut text) = (Style::default(), events.iter().map(Event::view), Vec::new());
        match (&mut self.output, &self.flat) {
            (Output::Parquet(parquet), None) => parquet.write(events)?,
            (Output::Parquet(parquet), Some(table)) => return Ok(parquet.write_flat(events, table)?),
            (Output::Csv(csv), None) => views.try_for_each(|event| csv.write_record(style.csv_row(event)))?,
            (Output::Csv(csv), Some(table)) => return write_flat_csv(events, table, csv),
            (Output::JsonLines(out), flat) => {
                for event in views {
                    if flat.is_some() {
                        write_flat_json(style, event, &mut text)
                    } else {
                        style.write_json(event, &mut text)
                    }
                    text.push(b'\n');
                }
                out.write_all(&text)?;
            }
            (Output::GeoJson { out, separator }, flat) => {
                for event in views {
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
        Ok(0)
    }

    pub fn finish(self) -> Result<()> {
        match self.output {
            Output::Parquet(parquet) => parquet.finish()?,
            Output::Csv(mut csv) => csv.flush()?,
            Output::JsonLines(_) => {}
            Output::GeoJson { mut out, .. } => out.write_all(b"\n]}\n")?,
        }
        Ok(())
    }
}

fn write_flat_csv(events: &[Event], table: &Table, csv: &mut csv::Writer<impl Write>) -> Result<usize> {
    let (mut cells, mut misfits, mut row) = (Vec::new(), 0, vec![""; table.columns().len()]);
    for event in events {
        if !table.split(&event.attrs, &mut cells) {
            misfits += 1;
            continue;
        }
        let fixed = Style::default().csv_row(EventRef { attrs: "", ..event.view() });
        fixed.take(FIXED.len()).try_for_each(|cell| csv.write_field(cell))?;
        cells.iter().for_each(|(place, value)| row[*place] = value);
        for value in row.iter_mut().map(std::mem::take) {
            // A negative number starts like a formula, but is none.
            if value.starts_with('"') {
                csv.write_field(escape_cell(&unquote(value)).as_bytes())?
            } else {
                csv.write_field(value)?
            }
        }
        csv.write_record(None::<&[u8]>)?;
    }
    Ok(misfits)
}

/// How many events there are in a file that a [`Writer`] has written.
pub fn count_events(format: OutputFormat, file: File) -> Result<u64> {
    let lines = |file| BufReader::new(file).split(b'\n').try_fold(0_u64, |count, line| line.map(|_| count + 1));
    Ok(match format {
        OutputFormat::Parquet => parquet::count_rows(&file)?,
        OutputFormat::Csv => {
            csv::Reader::from_reader(file).byte_records().try_fold(0, |count, row| row.map(|_| count + 1))?
        }
        OutputFormat::JsonLines => lines(file)?,
        // Its first and last lines hold none.
        OutputFormat::GeoJson => lines(file)?.saturating_sub(2),
    })
}
