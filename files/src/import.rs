//! Reads one file into events, and keeps count of the rows that make none.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use hexwake_decode::{Attributes, Decoder, Fields, Format, Horizon, Item, Mapping, Unpacked, Unpacker, Value};
use hexwake_model::condition::Condition;
use hexwake_model::time::now_ms;
use hexwake_model::{Cause, EventRef, Invalid, Point, quoted};

use crate::read::{self, Input, InputFormat, Rows};
use crate::reading::{Reading, find_each};
use crate::{Error, Result, cells};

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
    pub id_from_file_name: bool,
    /// Of a workbook.
    pub sheet: Option<String>,
    /// These are as in a [`Mapping`].
    pub each: Option<String>,
    pub condition: Option<Arc<Condition>>,
    pub position: Option<String>,
    pub scale: Option<f64>,
    pub attributes: Attributes,
    /// `None` admits any time.
    pub max_future: Option<Duration>,
}

impl Options {
    /// The keys that it shares with a topic's mapping.
    pub(crate) fn mapping(&self) -> Mapping {
        let Self { each, condition, position, scale, attributes, lat, lon, .. } = self.clone();
        Mapping { each, condition, position, scale, attributes, lat, lon, ..Mapping::default() }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub events: u64,
    pub skipped: BTreeMap<Cause, Skipped>,
    /// What places are counted in: "line", "row" and so on.
    pub unit: &'static str,
    /// How many rows were no events and no errors, by why.
    pub left_out: BTreeMap<&'static str, u64>,
    /// What was stored, but perhaps not as the user expects.
    pub warnings: Vec<String>,
    /// How the rows were read, once that is known.
    pub mapping: Option<Mapping>,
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
    options: Options,
    understood: &'a mut dyn FnMut(Summary<'_>),
    take: &'a mut dyn FnMut(EventRef<'_>) -> ControlFlow<()>,
    /// Those that the input's place gives to all its rows.
    columns: Vec<(String, String)>,
    format: String,
    untyped: bool,
    unpacker: Unpacker,
    /// In one JSON document, events are counted and not lines.
    items: u64,
    sample: Vec<(u64, Item<'static>)>,
    sample_bytes: usize,
    reading: Option<(Reading, Decoder)>,
    at_zero: u64,
    report: Report,
}

impl Importer<'_> {
    fn settle(&mut self) -> Result<()> {
        let (places, rows): (Vec<_>, Vec<_>) = std::mem::take(&mut self.sample).into_iter().unzip();
        let reading = Reading::new(&rows, self.untyped, self.format.starts_with("a table"), &self.options)?;
        let each = self.options.each.as_ref().map(|each| ("events", format!("at {}", quoted(each))));
        let summary = [("format", self.format.clone())].into_iter().chain(each).chain(reading.summary.clone());
        (self.understood)(&Vec::from_iter(summary));
        let decoder = Decoder::new(Format::Events(reading.mapping.clone()));
        self.reading = Some((reading, decoder));
        places.into_iter().zip(rows).try_for_each(|(place, row)| self.item(place, row))
    }

    /// Until there is a first event, a document that is none may show where they are.
    fn look_for_events(&mut self, document: &Fields<'_>, is_whole_file: bool) -> Result<()> {
        let is_open = self.options.each.is_none() && self.reading.is_none() && self.sample.is_empty();
        if is_open && let Some(each) = find_each(document, is_whole_file, &self.options)? {
            self.options.each = Some(each);
            self.unpacker = Unpacker::new(&self.options.mapping(), false);
        }
        Ok(())
    }

    fn item(&mut self, place: u64, row: Item<'_>) -> Result<()> {
        let Some((reading, decoder)) = &mut self.reading else {
            self.sample_bytes += row.own.bytes() + row.outer.bytes();
            self.sample.push((place, row.into_owned()));
            let is_enough = self.sample.len() >= SAMPLE_ROWS || self.sample_bytes >= SAMPLE_BYTES;
            return if is_enough { self.settle() } else { Ok(()) };
        };
        let horizon = self.options.max_future.map(|max_future| Horizon { now_ms: now_ms(), max_future });
        let take = |event: EventRef<'_>| {
            self.at_zero += u64::from(event.point == Point::default());
            (self.take)(event)
        };
        let taken = reading.prepare(row).and_then(|row| {
            decoder.item(row, |event| {
                event.and_then(|event| horizon.map_or(Ok(event), |horizon| horizon.admit(event))).map(take)
            })
        });
        match taken {
            Ok(ControlFlow::Continue(())) => self.report.events += 1,
            Ok(ControlFlow::Break(())) => return Err(Error::Stopped),
            Err(invalid) => self.report.skip(place, invalid),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Report> {
        if !self.sample.is_empty() {
            self.settle()?;
        }
        let Some((reading, _)) = self.reading else { return Ok(self.report) };
        if self.at_zero > 0 {
            let option =
                |condition: String| format!(": --where '{}' leaves them out", condition.replace('\'', r"'\''"));
            let advice = reading.not_at_zero().map(option).unwrap_or_default();
            let warning = format!(
                "{} events are at exactly 0, 0, which receivers send when they have no fix{advice}",
                self.at_zero
            );
            self.report.warnings.push(warning);
        }
        let is_kept = |column: &String| {
            let Attributes { keep, drop, .. } = &self.options.attributes;
            !drop.contains(column) && keep.as_ref().is_none_or(|keep| keep.contains(column))
        };
        for (column, (cells, first)) in reading.grouped_numbers.iter().filter(|(column, _)| is_kept(column)) {
            self.report.warnings.push(format!(
                "{cells} cells of column {}, such as {}, stay text, so `where` will not take them as numbers: save them \
                 without separators of thousands",
                quoted(column),
                quoted(first)
            ));
        }
        Ok(Report { mapping: Some(Mapping { each: self.options.each, ..reading.mapping }), ..self.report })
    }
}

impl Rows for Importer<'_> {
    fn start(&mut self, format: String, unit: &'static str, untyped: bool) {
        (self.format, self.report.unit, self.untyped) = (format, unit, untyped);
        self.unpacker.is_untyped = untyped;
        self.unpacker.has_decimal_commas = self.format.ends_with("semicolons");
    }

    fn row(&mut self, place: u64, row: std::result::Result<Fields<'_>, Invalid>) -> Result<()> {
        if let (Ok(document), true) = (&row, self.format.starts_with("JSON")) {
            self.look_for_events(document, false)?;
        }
        let (mut unpacker, mut outcome) = (std::mem::take(&mut self.unpacker), Ok(()));
        let row = row.map(|mut row| {
            let lacking = self.columns.iter().filter(|(name, _)| row.get(name).is_none());
            let lacking = Vec::from_iter(
                lacking.map(|(name, text)| (name.clone().into(), cells::typed(text.clone().into(), false))),
            );
            row.0.extend(lacking);
            row
        });
        let mut take = |unpacked: Unpacked<'_>| {
            self.items += 1;
            let place = if self.report.unit == "item" { self.items } else { place };
            match unpacked {
                _ if outcome.is_err() => {}
                Ok(Some(item)) => outcome = self.item(place, item),
                Ok(None) => self.skip("by --where", 1),
                Err(invalid) => self.report.skip(place, invalid),
            }
        };
        match row {
            Ok(row) => unpacker.unpack(Value::Object(row), &mut take),
            Err(invalid) => take(Err(invalid)),
        }
        self.unpacker = unpacker;
        outcome
    }

    fn document(&mut self, place: u64, document: Fields<'_>) -> Result<()> {
        self.look_for_events(&document, true)?;
        self.row(place, Ok(document))
    }

    fn skip(&mut self, why: &'static str, rows: u64) {
        if rows > 0 {
            *self.report.left_out.entry(why).or_default() += rows;
        }
    }
}

/// Tells `understood` how the file is read, then gives `take` each valid event.
///
/// A file that is ambiguous fails before any event is given.
pub fn import(
    mut input: Input,
    options: &Options,
    understood: &mut dyn FnMut(Summary<'_>),
    take: &mut dyn FnMut(EventRef<'_>) -> ControlFlow<()>,
) -> Result<Report> {
    let mapping = options.mapping();
    mapping.check().map_err(Error::Unclear)?;
    let mut own = options.clone();
    if options.id_from_file_name {
        own.id_value = Some(
            input.stem.clone().ok_or(Error::Unclear("it has no name to take the id from: use --id-value".into()))?,
        );
    }
    let mut importer = Importer {
        options: own,
        understood,
        take,
        columns: std::mem::take(&mut input.columns),
        format: String::new(),
        untyped: false,
        unpacker: Unpacker::new(&mapping, false),
        items: 0,
        sample: Vec::new(),
        sample_bytes: 0,
        reading: None,
        at_zero: 0,
        report: Report::default(),
    };
    read::read(input, options, &mut importer)?;
    importer.finish()
}
