//! Each cell's count, split by the hour or by the value of an attribute that has few. So a count with `step`, or with a `where`
//! on a status, needs no event.
//!
//! A page of cells ends with one table for each breakdown that its index lists:
//!
//! ```text
//! tallies                                           a varint
//! the cell's place in the page | value | events     a series each
//! ```
//!
//! A value is an hour since 1970, a whole number, or a place in the column's dictionary. Events without one have no tally.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::MAX_EVENTS;
use crate::Result;
use crate::format::column::{Reader, put_varint};
use crate::format::series::Encoder;

pub const HOUR_MS: i64 = 3_600_000;
/// A breakdown is known by its column's number, or by this.
pub const BY_HOUR: u32 = u32::MAX;
pub const NO_VALUE: i64 = i64::MIN;
const MAX_COLUMNS: usize = 16;
const MAX_VALUES: usize = if cfg!(test) { 4 } else { 16 };
/// With more tallies than this in an index, or fewer events in each than that, they are not worth their room.
const MAX_TALLIES: usize = 1 << 18;
const MIN_EVENTS_PER_TALLY: usize = if cfg!(test) { 1 } else { 8 };

/// The breakdowns that a part can still have, and their values in the run that is being written.
#[derive(Default)]
pub struct Values {
    /// By column: its distinct values so far.
    distinct: BTreeMap<u32, Vec<i64>>,
    /// The columns from this one on have yet to be seen.
    next_column: u32,
    /// Each breakdown that the run has, with a value for each event.
    of_run: Vec<(u32, Vec<i64>)>,
}

impl Values {
    /// `columns` is how many the part has so far. `values_of` gives `None` if some value of the column cannot be tallied.
    pub fn start_run(
        &mut self,
        times: impl Iterator<Item = i64>,
        columns: u32,
        values_of: impl Fn(u32) -> Option<Vec<i64>>,
    ) {
        self.of_run.clear();
        self.of_run.push((BY_HOUR, times.map(|ts_ms| ts_ms.div_euclid(HOUR_MS)).collect()));
        let mut has_few = |column: u32, distinct: &mut Vec<i64>| {
            let Some(values) = values_of(column) else { return false };
            for same in values.chunk_by(|a, b| a == b).filter(|same| same[0] != NO_VALUE) {
                if !distinct.contains(&same[0]) {
                    distinct.push(same[0]);
                }
                if distinct.len() > MAX_VALUES {
                    return false;
                }
            }
            self.of_run.extend((!values.is_empty()).then_some((column, values)));
            true
        };
        self.distinct.retain(|column, distinct| has_few(*column, distinct));
        for column in std::mem::replace(&mut self.next_column, columns)..columns {
            let mut distinct = Vec::new();
            if self.distinct.len() < MAX_COLUMNS && has_few(column, &mut distinct) {
                self.distinct.insert(column, distinct);
            }
        }
    }
}

pub struct Tally {
    pub place: usize,
    pub value: i64,
    pub events: u64,
}

/// Those of an index that is being written: by breakdown, the cell's place, and value.
#[derive(Default)]
pub struct Tallies(HashMap<(u32, u32, i64), u32>);

impl Tallies {
    /// These `events` of the run are all in the cell.
    #[inline]
    pub fn add(&mut self, place: u32, values: &Values, events: std::ops::Range<usize>) {
        if self.0.len() > MAX_TALLIES {
            return;
        }
        for (by, values) in &values.of_run {
            for same in values[events.clone()].chunk_by(|a, b| a == b).filter(|same| same[0] != NO_VALUE) {
                *self.0.entry((*by, place, same[0])).or_default() += same.len() as u32;
            }
        }
    }

    /// The breakdowns that are worth keeping, each in the order of the cells' new places.
    pub fn finish(self, values: &Values, events: usize, new_places: &[usize]) -> BTreeMap<u32, Vec<Tally>> {
        let (mut all, is_whole) = (BTreeMap::<_, Vec<_>>::new(), self.0.len() <= MAX_TALLIES);
        for ((by, place, value), events) in self.0 {
            if is_whole && (by == BY_HOUR || values.distinct.contains_key(&by)) {
                all.entry(by).or_default().push(Tally {
                    place: new_places[place as usize],
                    value,
                    events: events.into(),
                });
            }
        }
        let is_one_hour = |by: u32, own: &[Tally]| by == BY_HOUR && own.iter().all(|it| it.value == own[0].value);
        all.retain(|by, own| own.len() * MIN_EVENTS_PER_TALLY <= events && !is_one_hour(*by, own));
        all.values_mut().for_each(|own| own.sort_unstable_by_key(|tally| (tally.place, tally.value)));
        all
    }
}

/// Writes those of the `tallies` whose cells are at these `places`, which are a page.
pub fn encode(tallies: &[Tally], places: std::ops::Range<usize>, encoder: &mut Encoder, out: &mut Vec<u8>) {
    let [start, end] = [places.start, places.end].map(|place| tallies.partition_point(|tally| tally.place < place));
    let own = &tallies[start..end];
    put_varint(out, own.len() as u64);
    encoder.put(out, &Vec::from_iter(own.iter().map(|tally| (tally.place - places.start) as i64)));
    encoder.put(out, &Vec::from_iter(own.iter().map(|tally| tally.value)));
    encoder.put(out, &Vec::from_iter(own.iter().map(|tally| tally.events as i64)));
}

/// Reads the table that follows `skipped` others.
pub fn decode(mut reader: Reader<'_>, skipped: usize) -> Result<impl Iterator<Item = Tally>> {
    for _ in 0..skipped {
        let count = reader.count(MAX_EVENTS)?;
        (0..3).try_for_each(|_| reader.series(count).map(drop))?;
    }
    let count = reader.count(MAX_EVENTS)?;
    let [places, values, events] = reader.all_values(count)?;
    Ok((0..count).map(move |at| Tally {
        place: places[at] as usize,
        value: values[at],
        events: (events[at] as u32).into(),
    }))
}
