//! Reads one file into events, and keeps count of the rows that make none.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use hexwake_model::decode::{Decoder, Fields, Format, Horizon, RecordContext};
use hexwake_model::time::now_ms;
use hexwake_model::{Cause, EventRef, Invalid};

use crate::read::{self, Input, InputFormat, Rows};
use crate::reading::Reading;
use crate::{Error, Result};

/// How many rows are looked at before any is decoded. The more, the likelier a day over 12 among the dates.
const SAMPLE_ROWS: usize = 2000;
const SAMPLE_BYTES: usize = 16 << 20;
const PLACES_KEPT: usize = 5;

/// What is `None` is worked out from the file.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub format: Option<InputFormat>,
    pub encoding: Option<String>,
    pub columns: Vec<String>,
    pub kind: Option<String>,
    pub id: Option<String>,
    pub id_value: Option<String>,
    pub lat: Option<String>,
    pub lon: Option<String>,
    pub time: Option<String>,
    pub time_format: Option<String>,
    pub timezone: Option<String>,
    /// `None` admits any time.
    pub max_future: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub events: u64,
    pub skipped: BTreeMap<Cause, Skipped>,
    /// What places are counted in: "line", "row" and so on.
    pub unit: &'static str,
}

/// The rows skipped for one cause.
#[derive(Debug)]
pub struct Skipped {
    pub rows: u64,
    pub first_places: Vec<u64>,
    pub first_detail: String,
}

impl Report {
    fn skip(&mut self, place: u64, invalid: Invalid) {
        let skipped = self.skipped.entry(invalid.cause).or_insert(Skipped {
            rows: 0,
            first_places: Vec::new(),
            first_detail: invalid.detail,
        });
        skipped.rows += 1;
        skipped.first_places.extend((skipped.first_places.len() < PLACES_KEPT).then_some(place));
    }
}

type Summary<'a> = &'a [(&'static str, String)];

struct Importer<'a> {
    options: &'a Options,
    understood: &'a mut dyn FnMut(Summary<'_>),
    take: &'a mut dyn FnMut(EventRef<'_>) -> ControlFlow<()>,
    format: String,
    untyped: bool,
    sample: Vec<(u64, Fields<'static>)>,
    sample_bytes: usize,
    reading: Option<(Reading, Decoder)>,
    report: Report,
}

impl Importer<'_> {
    fn settle(&mut self) -> Result<()> {
        let (places, rows): (Vec<_>, Vec<_>) = std::mem::take(&mut self.sample).into_iter().unzip();
        let reading = Reading::new(&rows, self.untyped, self.options)?;
        (self.understood)(&[vec![("format", self.format.clone())], reading.summary.clone()].concat());
        let decoder = Decoder::new(Format::Events(reading.mapping.clone()));
        self.reading = Some((reading, decoder));
        places.into_iter().zip(rows).try_for_each(|(place, row)| self.row(place, Ok(row)))
    }
}

impl Rows for Importer<'_> {
    fn start(&mut self, format: String, unit: &'static str, untyped: bool) {
        (self.format, self.report.unit, self.untyped) = (format, unit, untyped);
    }

    fn row(&mut self, place: u64, row: std::result::Result<Fields<'_>, Invalid>) -> Result<()> {
        match (row, &mut self.reading) {
            (Err(invalid), _) => self.report.skip(place, invalid),
            (Ok(row), None) => {
                self.sample_bytes += row.0.iter().map(|(name, value)| name.len() + value.bytes()).sum::<usize>();
                self.sample.push((place, row.into_owned()));
                if self.sample.len() >= SAMPLE_ROWS || self.sample_bytes >= SAMPLE_BYTES {
                    self.settle()?;
                }
            }
            (Ok(row), Some((reading, decoder))) => {
                let horizon = self.options.max_future.map(|max_future| Horizon { now_ms: now_ms(), max_future });
                let take = &mut self.take;
                let taken = decoder.fields(reading.prepare(row), RecordContext::default(), |event| {
                    event.and_then(|event| horizon.map_or(Ok(event), |horizon| horizon.admit(event))).map(take)
                });
                match taken {
                    Ok(ControlFlow::Continue(())) => self.report.events += 1,
                    Ok(ControlFlow::Break(())) => return Err(Error::Stopped),
                    Err(invalid) => self.report.skip(place, invalid),
                }
            }
        }
        Ok(())
    }
}

/// Tells `understood` how the file is read, then gives `take` each valid event.
///
/// A file that is ambiguous fails before any event is given.
pub fn import(
    input: Input,
    options: &Options,
    understood: &mut dyn FnMut(Summary<'_>),
    take: &mut dyn FnMut(EventRef<'_>) -> ControlFlow<()>,
) -> Result<Report> {
    let (format, sample, report) = (String::new(), Vec::new(), Report::default());
    let mut importer =
        Importer { options, understood, take, format, untyped: false, sample, sample_bytes: 0, reading: None, report };
    read::read(input, options, &mut importer)?;
    if !importer.sample.is_empty() {
        importer.settle()?;
    }
    Ok(importer.report)
}
