//! The value of an area row or a track row: events sorted by object and time, column by column.
//!
//! A run is one object's events. Within it, only the steps from event to event are stored.
//!
//! ```text
//! span_ms | events | runs                                        varints
//! object step | length | time - start | latitude | longitude    a column each, one value per run
//! time step | latitude step | longitude step                    a column each, one value per later event
//! attributes                                                     only if any event has some; see `attrs`
//! ```
//!
//! The start time is in the row's key.

use std::ops::RangeInclusive;

use hexwake_model::Point;

use super::attrs::Attrs;
use super::column::{Reader, put_column, put_varint};
use crate::{Error, Result};

pub const MAX_EVENTS: usize = 4096;
/// A block ends with the event that takes its attributes past this.
pub const FULL_ATTRS_BYTES: usize = 64 << 10;
/// Bounds how far before a time range a scan must start to see every block that reaches into it.
pub const MAX_SPAN_MS: i64 = 64_000;

/// An event inside a tablet. Its attributes are a number in some [`Attrs`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Row {
    pub ts_ms: i64,
    pub point: Point,
    pub object: u32,
    pub attrs: u32,
}

/// The times that a block or a directory page covers, without decoding it.
pub fn span_of(start_ms: i64, value: &[u8]) -> Result<RangeInclusive<i64>> {
    Ok(start_ms..=start_ms + Reader(value).count(2 * MAX_SPAN_MS as usize)? as i64)
}

/// Appends the block of `rows`, which are not empty and not before `start_ms`, and returns their last time.
pub fn encode(start_ms: i64, rows: &[Row], attrs: &Attrs, out: &mut Vec<u8>) -> i64 {
    let end_ms = rows.iter().fold(start_ms, |max, row| max.max(row.ts_ms));
    let runs: Vec<&[Row]> = rows.chunk_by(|a, b| a.object == b.object).collect();
    for number in [end_ms.abs_diff(start_ms), rows.len() as u64, runs.len() as u64] {
        put_varint(out, number);
    }

    let mut object = 0;
    put_column(
        out,
        runs.iter().map(|run| i64::from(run[0].object) - i64::from(std::mem::replace(&mut object, run[0].object))),
    );
    put_column(out, runs.iter().map(|run| run.len() as i64));
    put_column(out, runs.iter().map(|run| run[0].ts_ms - start_ms));
    put_column(out, runs.iter().map(|run| run[0].point.lat_e7.into()));
    put_column(out, runs.iter().map(|run| run[0].point.lon_e7.into()));
    let steps = || runs.iter().flat_map(|run| run.windows(2));
    put_column(out, steps().map(|pair| pair[1].ts_ms - pair[0].ts_ms));
    put_column(out, steps().map(|pair| pair[1].point.lat_e7.wrapping_sub(pair[0].point.lat_e7).into()));
    put_column(out, steps().map(|pair| pair[1].point.lon_e7.wrapping_sub(pair[0].point.lon_e7).into()));

    if rows.iter().any(|row| row.attrs != 0) {
        attrs.encode(rows, out);
    }
    end_ms
}

/// Events being read, from a row or from a head. It keeps its buffers from one use to the next.
#[derive(Debug, Default)]
pub struct Block {
    pub(crate) rows: Vec<Row>,
    pub(crate) attrs: Attrs,
    columns: [Vec<i64>; 8],
}

impl Block {
    pub(crate) fn clear(&mut self) {
        self.rows.clear();
        self.attrs.clear();
    }

    pub(crate) fn push(&mut self, row: Row, attrs: &Attrs) {
        self.rows.push(Row { attrs: self.attrs.copy(attrs, row.attrs), ..row });
    }

    /// Replaces the content with that of a row's value.
    pub fn decode(&mut self, start_ms: i64, value: &[u8]) -> Result<()> {
        self.decode_as(start_ms, value, true)
    }

    pub(crate) fn decode_as(&mut self, start_ms: i64, value: &[u8], with_attrs: bool) -> Result<()> {
        self.clear();
        let mut reader = Reader(value);
        reader.varint()?;
        let events = reader.count(MAX_EVENTS)?;
        let runs = reader.count(events)?;
        for (index, column) in self.columns.iter_mut().enumerate() {
            reader.column_into(if index < 5 { runs } else { events - runs }, column)?;
        }
        let [objects, lengths, times, lats, lons, time_steps, lat_steps, lon_steps] = &mut self.columns;
        if lengths.iter().any(|length| !(1..=MAX_EVENTS as i64).contains(length))
            || lengths.iter().sum::<i64>() != events as i64
        {
            return Err(Error::corrupt("the runs of a block do not add up"));
        }

        // The sums are kept apart: copying a `Row` whose fields were just written stalls the processor.
        self.rows.resize(events, Row::default());
        let (mut object, mut step, mut rest) = (0_u32, 0, &mut self.rows[..]);
        for run in 0..runs {
            object = object.wrapping_add(objects[run] as u32);
            let (mut ts_ms, mut lat_e7, mut lon_e7) =
                (start_ms.wrapping_add(times[run]), lats[run] as i32, lons[run] as i32);
            let (first, rows) =
                rest.split_off_mut(..lengths[run] as usize).and_then(<[Row]>::split_first_mut).expect("they add up");
            *first = Row { ts_ms, point: Point { lat_e7, lon_e7 }, object, attrs: 0 };
            for (row, ((time, lat), lon)) in
                rows.iter_mut().zip(time_steps[step..].iter().zip(&lat_steps[step..]).zip(&lon_steps[step..]))
            {
                ts_ms = ts_ms.wrapping_add(*time);
                lat_e7 = lat_e7.wrapping_add(*lat as i32);
                lon_e7 = lon_e7.wrapping_add(*lon as i32);
                *row = Row { ts_ms, point: Point { lat_e7, lon_e7 }, object, attrs: 0 };
            }
            step += rows.len();
        }

        if with_attrs && !reader.0.is_empty() {
            self.attrs.decode(&mut reader, &mut self.rows)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;

    #[test]
    fn the_bytes_are_pinned() {
        let mut texts = Attrs::default();
        let [first, second] = [r#"{"a":1.5}"#, r#"{"a":1.7}"#].map(|json| texts.add(json));
        let row = |object, ts_ms, lat_e7, attrs| Row { ts_ms, point: Point { lat_e7, lon_e7: -3 }, object, attrs };
        let mut value = Vec::new();
        let end_ms =
            encode(1000, &[row(5, 1002, 10, first), row(5, 1009, 8, second), row(7, 1000, 13, 0)], &texts, &mut value);
        assert_eq!(end_ms, 1009);
        let columns: [&[u8]; 15] = [
            &[9, 3, 2],
            &[4, 2, 0b00_11],
            &[2, 1, 0b0_1],
            &[0, 2, 0b00_10],
            &[20, 2, 0b11_00],
            &[5, 0],
            &[14],
            &[3],
            &[0],
            &[0, 2, 0b00_01_10],
            &[14],
            b"{\"a\":\x01}",
            &[30],
            &[4],
            &[2, 0],
        ];
        assert_eq!(value, columns.concat());
    }

    #[test]
    fn random_blocks_come_back_and_damaged_ones_never_panic() {
        let mut random = Pcg64::seed_from_u64(4);
        let mut block = Block::default();
        for _ in 0..500 {
            let mut texts = Attrs::default();
            let choices = [
                "",
                r#"{"a":"é"}"#,
                r#"{"b":1}"#,
                r#"{"b":-999999999999999}"#,
                r#"{"b":0.25,"c":[7,8]}"#,
                r#"{"b":3.0,"c":[9,-1]}"#,
            ]
            .map(|json| texts.add(json));
            let (reach, objects, kinds_of_attrs) =
                (1 << random.random_range(0..31), random.random_range(1..50_u32), random.random_range(1..=6));
            let mut rows: Vec<Row> = (0..random.random_range(1..300))
                .map(|_| Row {
                    ts_ms: random.random_range(-MAX_SPAN_MS..=0),
                    point: Point { lat_e7: random.random_range(-reach..reach), lon_e7: random.random() },
                    object: random.random_range(0..objects).wrapping_mul(0x9e37_79b9),
                    attrs: choices[random.random_range(0..kinds_of_attrs)],
                })
                .collect();
            rows.sort_by_key(|row| (row.object, row.ts_ms));
            let mut value = Vec::new();
            let span = -MAX_SPAN_MS..=encode(-MAX_SPAN_MS, &rows, &texts, &mut value);
            assert_eq!(span_of(*span.start(), &value).unwrap(), span);

            block.decode(*span.start(), &value).unwrap();
            let spelled = |rows: &[Row], texts: &Attrs| -> Vec<_> {
                rows.iter().map(|row| (row.ts_ms, row.point, row.object, texts.get(row.attrs).into_owned())).collect()
            };
            assert_eq!(spelled(&block.rows, &block.attrs), spelled(&rows, &texts));

            assert!(block.decode(0, &value[..5]).is_err());
            for _ in 0..20 {
                let at = random.random_range(0..value.len());
                value[at] = random.random();
                assert!(block.decode(0, &value).is_err() || spelled(&block.rows, &block.attrs).len() <= MAX_EVENTS);
            }
        }
    }
}
