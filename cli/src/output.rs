//! Joins the pages of a read into one document.

use std::io::{BufWriter, IsTerminal, Write};

use clap::ValueEnum;
use hexwake_client::Reply;
use hexwake_decode::{Fields, Value};
use serde_json::value::RawValue;
use unicode_width::UnicodeWidthStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
    Geojson,
}

impl Format {
    /// What to ask the server for.
    pub fn asked(self) -> &'static str {
        match self {
            Self::Table | Self::Json => "json",
            Self::Csv => "csv",
            Self::Geojson => "geojson",
        }
    }
}

/// For rows that are not events, and so have no CSV or GeoJSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Listing {
    Table,
    Json,
}

impl Listing {
    pub fn or_default(chosen: Option<Self>) -> Self {
        chosen.unwrap_or(if std::io::stdout().is_terminal() { Self::Table } else { Self::Json })
    }
}

/// Standard output. On a terminal it escapes the control characters in users' texts, in any format.
pub fn stdout() -> Box<dyn Write + Send> {
    let out = BufWriter::new(std::io::stdout());
    if std::io::stdout().is_terminal() { Box::new(Escaping(out)) } else { Box::new(out) }
}

/// Each write must have whole characters.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let lines = Vec::from_iter(String::from_utf8_lossy(bytes).split('\n').map(hexwake_model::printable));
        self.0.write_all(lines.join("\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

pub struct Printer<W> {
    format: Format,
    out: W,
    started: bool,
    rows: u64,
    table: Vec<Fields<'static>>,
}

impl<W: Write> Printer<W> {
    pub fn new(format: Format, out: W) -> Self {
        Self { format, out, started: false, rows: 0, table: Vec::new() }
    }

    /// Returns how many rows the page had.
    pub fn page(&mut self, page: &Reply) -> anyhow::Result<u64> {
        let (before, first) = (self.rows, !std::mem::replace(&mut self.started, true));
        match self.format {
            Format::Csv => {
                let header = page.body.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                self.out.write_all(&page.body[if first { 0 } else { header }..])?;
                self.rows += csv::Reader::from_reader(&page.body[..]).into_byte_records().count() as u64;
            }
            Format::Table => {
                self.table.extend(page.rows()?.into_iter().map(Fields::into_owned));
                self.rows = self.table.len() as u64;
            }
            Format::Json => {
                for row in page.rows::<&RawValue>()? {
                    writeln!(self.out, "{row}")?;
                    self.rows += 1;
                }
            }
            Format::Geojson => {
                self.out.write_all(if first { br#"{"type":"FeatureCollection","features":["# } else { b"" })?;
                for feature in page.rows::<&RawValue>()? {
                    write!(self.out, "{}\n{feature}", if self.rows == 0 { "" } else { "," })?;
                    self.rows += 1;
                }
            }
        }
        Ok(self.rows - before)
    }

    /// Returns how many rows there were.
    pub fn finish(mut self) -> anyhow::Result<u64> {
        match self.format {
            Format::Geojson => self.out.write_all(b"\n]}\n")?,
            Format::Table => write_table(&self.table, &mut self.out)?,
            Format::Json | Format::Csv => {}
        }
        self.out.flush()?;
        Ok(self.rows)
    }
}

/// Control characters are escaped, so that users' text cannot drive the terminal.
pub fn cell(value: Option<&Value<'_>>) -> String {
    let text = value
        .and_then(|value| value.scalar().or(if let Value::Json(json) = value { Some(json.clone()) } else { None }));
    hexwake_model::printable(&text.unwrap_or_default())
}

pub fn write_table(rows: &[Fields<'_>], out: &mut impl Write) -> std::io::Result<()> {
    let is_in_rows = |(name, _): &(&str, _)| rows.first().is_some_and(|row| row.get(name).is_some());
    match hexwake_reports::ALL.iter().find(|report| report.columns.iter().all(is_in_rows)) {
        Some(report) => {
            let own = report.columns.iter().map(|(name, _)| *name);
            write_columns(&Vec::from_iter(["kind", "id"].into_iter().chain(own)), rows, out)
        }
        None => write_columns(&["cell", "kind", "id", "ts", "lat", "lon", "distance_m", "count", "attrs"], rows, out),
    }
}

/// A table of those of the `known` columns that some row has.
pub fn write_columns(known: &[&str], rows: &[Fields<'_>], out: &mut impl Write) -> std::io::Result<()> {
    let columns: Vec<_> = known.iter().copied().filter(|name| rows.iter().any(|row| row.get(name).is_some())).collect();
    let header = (!rows.is_empty()).then(|| columns.iter().map(|name| name.to_string()).collect());
    let lines: Vec<Vec<String>> = header
        .into_iter()
        .chain(rows.iter().map(|row| columns.iter().map(|name| cell(row.get(name))).collect()))
        .collect();
    let widths: Vec<usize> =
        (0..columns.len()).map(|column| lines.iter().map(|line| line[column].width()).max().unwrap_or(0)).collect();
    for line in &lines {
        let padded = line.iter().zip(&widths).zip(&columns).map(|((text, width), name)| {
            let padding = " ".repeat(width - text.width());
            let is_amount =
                name.ends_with("_m") || name.ends_with("_s") || matches!(*name, "count" | "trips" | "stops");
            if is_amount { padding + text } else { text.clone() + &padding }
        });
        writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_drives_a_terminal() {
        let mut out = Escaping(Vec::new());
        writeln!(out, "é,\u{1b}]0;x\u{7}\n\u{9b}\u{202e}").unwrap();
        assert_eq!(String::from_utf8(out.0).unwrap(), "é,\\u{1b}]0;x\\u{7}\n\\u{9b}\\u{202e}\n");
    }
}
