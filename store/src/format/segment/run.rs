//! A run: a few events of one kind, in the order of their objects and, nearly always, of time.
//!
//! ```text
//! latitudes | longitudes | times − the first | objects − the first        a series each
//! attributes                                                             see `columns`
//! ```
//!
//! Positions come first, since a read by place needs no more of most runs.

use hexwake_batch::{AttrsRef, Row};
use hexwake_model::Point;
use hexwake_model::stored::Section;

use super::cells::bounds_of;
use super::schema::Schema;
use super::{MISFIT, RunInfo, columns};
use crate::Result;
use crate::format::block::Wanted;
use crate::format::column::Reader;
use crate::format::series::{Encoder, Series};

/// Longer runs pack better, and shorter ones make a small circle unpack less.
pub const MAX_ROWS: usize = 128;
/// With this many, a run ends where its object does, which keeps it short in space and time.
const ROWS_TO_END_EARLY: usize = 48;
const FULL_ATTRS_BYTES: usize = 256 << 10;

/// A run that is being written.
#[derive(Default)]
pub struct Builder {
    pub rows: Vec<Row>,
    attrs_bytes: usize,
    /// The object that the run before ended with.
    last_object: Option<u32>,
    pub attrs: columns::Builder,
    values: Vec<i64>,
}

impl Builder {
    #[inline]
    pub fn ends_before(&self, row: &Row) -> bool {
        let has_other_object = || self.rows.last().is_some_and(|last| last.object != row.object);
        // Nor does the end of a long track share a run: the box of a shared run says little about either object.
        let ends_long_track = || Some(self.rows[0].object) == self.last_object;
        self.rows.len() >= MAX_ROWS
            || self.attrs_bytes >= FULL_ATTRS_BYTES
            || has_other_object() && (self.rows.len() >= ROWS_TO_END_EARLY || ends_long_track())
    }

    #[inline]
    pub fn push(&mut self, row: Row, attrs: AttrsRef<'_>, schema: &mut Schema) {
        self.rows.push(row);
        self.attrs_bytes += attrs.packed.len();
        self.attrs.push(attrs, schema);
    }

    /// Empties it, and returns its entry without its number and its section. `note_bounds` is as for the attributes.
    pub fn encode(
        &mut self,
        kind: u16,
        schema: &Schema,
        encoder: &mut Encoder,
        out: &mut Vec<u8>,
        note_bounds: impl FnMut(u32, i64, i64),
    ) -> RunInfo {
        let times = || self.rows.iter().map(|row| row.ts_ms);
        let info = RunInfo {
            number: 0,
            section: Section::default(),
            kind,
            rows: self.rows.len() as u16,
            first_object: self.rows[0].object,
            last_object: self.rows[self.rows.len() - 1].object,
            first_ms: times().min().expect("a run has rows"),
            last_ms: times().max().expect("a run has rows"),
            bounds: bounds_of(&self.rows),
        };
        let columns: [fn(&Row, &RunInfo) -> i64; 4] = [
            |row, _| row.point.lat_e7.into(),
            |row, _| row.point.lon_e7.into(),
            |row, info| row.ts_ms - info.first_ms,
            |row, info| (row.object - info.first_object).into(),
        ];
        for column in columns {
            self.values.clear();
            self.values.extend(self.rows.iter().map(|row| column(row, &info)));
            encoder.put(out, &self.values);
        }
        self.attrs.encode(schema, encoder, out, note_bounds);
        self.last_object = Some(info.last_object);
        self.rows.clear();
        self.attrs_bytes = 0;
        info
    }
}

/// Some events of a run, by their places in it, in order.
#[derive(Default)]
pub struct Places(Vec<u8>);

impl Places {
    #[inline]
    fn set_all(&mut self, rows: usize) {
        self.0.clear();
        self.0.extend(0..rows as u8);
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.iter().map(|place| usize::from(*place))
    }

    /// How many of the run's events must be unpacked to have these. 0 if there are none.
    #[inline]
    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |last| usize::from(*last) + 1)
    }

    /// Unlike `retain`, it does not branch on the outcomes, which no processor could predict.
    #[inline]
    pub fn keep(&mut self, mut passes: impl FnMut(usize) -> bool) {
        let (places, mut kept) = (&mut self.0[..], 0);
        for at in 0..places.len() {
            let place = places[at];
            places[kept] = place;
            kept += usize::from(passes(place.into()));
        }
        self.0.truncate(kept);
    }
}

/// Unpacks a series only when it is needed, and only as far as the last event that is still wanted.
#[derive(Default)]
pub struct Decoder {
    pub places: Places,
    /// In the order of the file. Each is empty until it is unpacked.
    series: [Vec<i64>; 4],
}

/// A run whose series have been passed over.
pub struct Packed<'a> {
    info: &'a RunInfo,
    series: [Series<'a>; 4],
    pub attrs: Reader<'a>,
}

const LATS: usize = 0;
const LONS: usize = 1;
const TIMES: usize = 2;
const OBJECTS: usize = 3;

impl Decoder {
    /// Leaves the wanted events in `places`.
    #[inline]
    pub fn open<'a>(&mut self, run: &'a [u8], info: &'a RunInfo, wanted: &Wanted<'_>) -> Result<Packed<'a>> {
        let mut reader = Reader(run);
        let mut next = || reader.series(info.rows.into());
        let packed = Packed { info, series: [next()?, next()?, next()?, next()?], attrs: reader };
        self.series.iter_mut().for_each(Vec::clear);
        self.places.set_all(info.rows.into());
        if let Some(objects) = wanted.objects.filter(|_| info.first_object != info.last_object) {
            self.keep(&packed, OBJECTS, |step| objects.binary_search(&(info.first_object + step as u32)).is_ok())?;
        }
        if !wanted.times.contains(&info.first_ms) || !wanted.times.contains(&info.last_ms) {
            self.keep(&packed, TIMES, |step| wanted.times.contains(&(info.first_ms + step)))?;
        }
        if let Some(bounds) = wanted.bounds.filter(|bounds| !bounds.encloses(info.bounds)) {
            self.keep(&packed, LATS, |lat| (bounds.south <= lat as i32) & (lat as i32 <= bounds.north))?;
            self.keep(&packed, LONS, |lon| bounds.contains(Point { lat_e7: bounds.south, lon_e7: lon as i32 }))?;
        }
        Ok(packed)
    }

    #[inline]
    fn keep(&mut self, packed: &Packed<'_>, series: usize, passes: impl Fn(i64) -> bool) -> Result<()> {
        self.unpack(packed, series)?;
        self.places.keep(|place| passes(self.series[series][place]));
        Ok(())
    }

    fn unpack(&mut self, Packed { info, series: all, .. }: &Packed<'_>, series: usize) -> Result<()> {
        let (values, end) = (&mut self.series[series], self.places.end());
        if end == 0 || !values.is_empty() {
            return Ok(());
        }
        all[series].first(end).unpack(values)?;
        let most = match series {
            TIMES => info.last_ms - info.first_ms,
            OBJECTS => (info.last_object - info.first_object).into(),
            _ => return Ok(()),
        };
        // The sign bit shows a step that is negative or too large.
        let signs = values.iter().fold(0, |signs, step| signs | step | most.wrapping_sub(*step));
        if signs < 0 { Err(MISFIT) } else { Ok(()) }
    }

    /// Appends the events in `places`, without attributes. Without `with_times`, all get the run's first time.
    #[inline]
    pub fn rows(&mut self, packed: &Packed<'_>, with_times: bool, rows: &mut Vec<Row>) -> Result<()> {
        let RunInfo { first_ms, first_object, last_object, .. } = *packed.info;
        let needed = [(LATS, true), (LONS, true), (TIMES, with_times), (OBJECTS, first_object != last_object)];
        needed
            .into_iter()
            .filter(|(_, is_needed)| *is_needed)
            .try_for_each(|(series, _)| self.unpack(packed, series))?;
        let [lats, lons, times, objects] = self.series.each_ref().map(Vec::as_slice);
        rows.extend(self.places.iter().map(|place| Row {
            ts_ms: first_ms + times.get(place).unwrap_or(&0),
            point: Point { lat_e7: lats[place] as i32, lon_e7: lons[place] as i32 },
            object: first_object + *objects.get(place).unwrap_or(&0) as u32,
            attrs: 0,
        }));
        Ok(())
    }
}
