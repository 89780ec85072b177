//! A segment's index of H3 cells at one resolution. It says which runs a place has, and answers counts by itself.
//!
//! A page has some cells, in order, and then their postings. A posting is the events of one object in one cell and run.
//!
//! ```text
//! cells | postings                                                        varints
//! cell | events | postings | south | west | north − south | east − west     a series each; the box is of its events
//! run − that of the cell's posting before | object − the run's first | events      a series each
//! breakdowns                                                               see `breakdown`
//! ```
//!
//! Each resolution has its own index, because a fine cell's parent is not always the point's coarse cell.

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use h3o::Resolution;
use hexwake_batch::Row;
use hexwake_geo::{Locator, Rect};

use super::breakdown::{self, Tallies, Tally, Values};
use super::{MAX_EVENTS, MISFIT, RunInfo};
use crate::Result;
use crate::format::column::{Reader, put_varint};
use crate::format::series::{Encoder, Series};

/// The finest come first. The last has so few cells that it is always kept.
pub const RESOLUTIONS: [Resolution; 5] =
    [Resolution::Eight, Resolution::Seven, Resolution::Six, Resolution::Five, Resolution::Three];
const PAGE_CELLS: usize = 64;
const FULL_PAGE_POSTINGS: usize = 1024;
/// With more cells than this, or fewer events in each than that, an index is not worth its room.
const MAX_CELLS: usize = 1 << 17;
const MIN_EVENTS_PER_CELL: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Posting {
    pub run: u32,
    pub object: u32,
    pub events: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Cell {
    pub cell: u64,
    pub events: u64,
    pub postings: usize,
    pub bounds: Rect,
}

pub fn bounds_of(rows: &[Row]) -> Rect {
    rows.iter().fold(Rect::at(rows[0].point), |bounds, row| bounds.join(Rect::at(row.point)))
}

/// An index that is being written.
#[derive(Default)]
pub struct Builder {
    cells: Vec<Cell>,
    places: HashMap<u64, u32>,
    /// Each with its cell's place.
    postings: Vec<(u32, Posting)>,
    events: usize,
    tallies: Tallies,
    /// For the locator.
    keys: Vec<u64>,
}

impl Builder {
    /// `rows` are all of the run.
    pub fn add(&mut self, run: u32, mut rows: &[Row], values: &Values, locator: &mut Locator) {
        self.events += rows.len();
        if self.cells.len() > MAX_CELLS {
            return;
        }
        let mut keys = std::mem::take(&mut self.keys);
        locator.keys(rows.iter().map(|row| row.point), &mut keys);
        let (mut first_posting, mut rest) = (self.postings.len(), &keys[..]);
        while let (Some(&Row { object, point, .. }), Some(&key)) = (rows.first(), rest.first()) {
            let count = rows.iter().zip(rest).take_while(|(row, own)| (row.object, **own) == (object, key)).count();
            let stay;
            ((stay, rows), rest) = (rows.split_at(count), &rest[count..]);
            let place = self.add_stay(run, first_posting, locator.cell_of(key, point).into(), stay);
            let end = keys.len() - rest.len();
            self.tallies.add(place, values, end - count..end);
            if rows.first().is_some_and(|next| next.object != object) {
                first_posting = self.postings.len();
            }
        }
        self.keys = keys;
    }

    /// `rows` are all in the cell. The postings from `first_posting` on are of the same object and run. Returns the cell's place.
    fn add_stay(&mut self, run: u32, first_posting: usize, cell: u64, rows: &[Row]) -> u32 {
        let bounds = bounds_of(rows);
        let place = *self.places.entry(cell).or_insert_with(|| {
            self.cells.push(Cell { cell, events: 0, postings: 0, bounds });
            self.cells.len() as u32 - 1
        });
        let known = &mut self.cells[place as usize];
        known.events += rows.len() as u64;
        known.bounds = known.bounds.join(bounds);
        match self.postings[first_posting..].iter_mut().find(|(other, _)| *other == place) {
            Some((_, posting)) => posting.events += rows.len() as u32,
            None => {
                known.postings += 1;
                self.postings.push((place, Posting { run, object: rows[0].object, events: rows.len() as u32 }));
            }
        }
        place
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.cells.len() <= MAX_CELLS.min(self.events / MIN_EVENTS_PER_CELL)
    }

    /// Gives `write` each page, with the box of its events. Returns the breakdowns that they have.
    pub fn finish(
        self,
        runs: &[RunInfo],
        values: &Values,
        encoder: &mut Encoder,
        mut write: impl FnMut(&[u8], Rect) -> Result<()>,
    ) -> Result<Vec<u32>> {
        let mut order: Vec<_> = (0..self.cells.len()).collect();
        order.sort_unstable_by_key(|place| self.cells[*place].cell);
        // The postings are sorted by counting, which keeps each cell's in the order of their runs.
        let (mut next_slots, mut new_places) = (vec![0; order.len()], vec![0; order.len()]);
        let mut total = 0;
        for (new_place, &place) in order.iter().enumerate() {
            new_places[place] = new_place;
            next_slots[place] = total;
            total += self.cells[place].postings;
        }
        let mut postings = vec![Posting { run: 0, object: 0, events: 0 }; total];
        for (place, posting) in self.postings {
            postings[next_slots[place as usize]] = posting;
            next_slots[place as usize] += 1;
        }

        let breakdowns = self.tallies.finish(values, self.events, &new_places);
        let cells: Vec<_> = order.into_iter().map(|place| self.cells[place]).collect();
        let (mut cells, mut postings) = (&cells[..], &postings[..]);
        while !cells.is_empty() {
            let (mut count, mut posting_count) = (0, 0);
            while count < cells.len().min(PAGE_CELLS) && posting_count < FULL_PAGE_POSTINGS {
                posting_count += cells[count].postings;
                count += 1;
            }
            let first = new_places.len() - cells.len();
            let page = cells.split_off(..count).expect("counted above");
            let mut bytes =
                encode_page(page, postings.split_off(..posting_count).expect("counted above"), runs, encoder);
            breakdowns.values().for_each(|own| breakdown::encode(own, first..first + count, encoder, &mut bytes));
            write(&bytes, page.iter().fold(page[0].bounds, |bounds, cell| bounds.join(cell.bounds)))?;
        }
        Ok(breakdowns.into_keys().collect())
    }
}

fn encode_page(cells: &[Cell], postings: &[Posting], runs: &[RunInfo], encoder: &mut Encoder) -> Vec<u8> {
    let mut out = Vec::new();
    put_varint(&mut out, cells.len() as u64);
    put_varint(&mut out, postings.len() as u64);
    let columns: [fn(&Cell) -> i64; 7] = [
        |cell| cell.cell as i64,
        |cell| cell.events as i64,
        |cell| cell.postings as i64,
        |cell| cell.bounds.south.into(),
        |cell| cell.bounds.west.into(),
        |cell| i64::from(cell.bounds.north) - i64::from(cell.bounds.south),
        |cell| i64::from(cell.bounds.east) - i64::from(cell.bounds.west),
    ];
    for column in columns {
        encoder.put(&mut out, &Vec::from_iter(cells.iter().map(column)));
    }
    let mut steps = Vec::with_capacity(postings.len());
    let mut rest = postings;
    for cell in cells {
        let mut last = 0;
        let own = rest.split_off(..cell.postings).expect("each cell has its postings");
        steps.extend(own.iter().map(|posting| i64::from(posting.run - std::mem::replace(&mut last, posting.run))));
    }
    encoder.put(&mut out, &steps);
    encoder.put(
        &mut out,
        &Vec::from_iter(
            postings.iter().map(|posting| (posting.object - runs[posting.run as usize].first_object).into()),
        ),
    );
    encoder.put(&mut out, &Vec::from_iter(postings.iter().map(|posting| posting.events.into())));
    out
}

/// A page that is being read. Its postings are unpacked only if they are asked for.
pub struct CellsPage<'a> {
    pub cells: Vec<Cell>,
    posting_count: usize,
    postings: [Series<'a>; 3],
    breakdowns: &'a [u8],
}

impl<'a> CellsPage<'a> {
    /// Without `with_bounds`, which is quicker, each cell's box is the whole world.
    pub fn decode(section: &'a [u8], with_bounds: bool) -> Result<Self> {
        let mut reader = Reader(section);
        let (count, posting_count) = (reader.count(PAGE_CELLS)?, reader.count(MAX_EVENTS)?);
        let mut columns = [[0; PAGE_CELLS]; 7];
        for (number, column) in columns.iter_mut().enumerate() {
            let series = reader.series(count)?;
            if number < 3 || with_bounds {
                series.unpack_into(&mut column[..count])?;
            }
        }
        let [cells, events, postings, south, west, heights, widths] = &columns;
        let cell = |at: usize| {
            let [north, east] = [south[at].wrapping_add(heights[at]), west[at].wrapping_add(widths[at])];
            let bounds =
                Rect { south: south[at] as i32, west: west[at] as i32, north: north as i32, east: east as i32 };
            let bounds = if with_bounds { bounds } else { Rect::WORLD };
            Cell {
                cell: cells[at] as u64,
                events: events[at] as u32 as u64,
                postings: postings[at] as u32 as usize,
                bounds,
            }
        };
        let cells: Vec<_> = (0..count).map(cell).collect();
        if cells.iter().map(|cell| cell.postings).sum::<usize>() != posting_count {
            return Err(MISFIT);
        }
        Ok(Self {
            cells,
            posting_count,
            postings: [reader.series(posting_count)?, reader.series(posting_count)?, reader.series(posting_count)?],
            breakdowns: reader.0,
        })
    }

    /// Those of the breakdown at this place among its index's.
    pub fn tallies(&self, place: usize) -> Result<impl Iterator<Item = Tally>> {
        breakdown::decode(Reader(self.breakdowns), place)
    }

    /// Each cell with its own part of what [`Self::postings`] gave.
    pub fn with_postings<'v>(&self, mut postings: &'v [Posting]) -> impl Iterator<Item = (&Cell, &'v [Posting])> {
        self.cells.iter().map(move |cell| (cell, postings.split_off(..cell.postings).unwrap_or_default()))
    }

    /// Adds the numbers of the runs that have events in the `wanted` cells. Unlike the postings, these need no table of runs.
    pub fn add_runs(&self, wanted: impl Fn(&Cell) -> bool, runs: &mut FixedBitSet) -> Result<()> {
        let mut steps = Vec::new();
        self.postings[0].unpack(&mut steps)?;
        let mut rest = &steps[..];
        for cell in &self.cells {
            let (own, mut run) = (rest.split_off(..cell.postings).unwrap_or_default(), 0_usize);
            for step in own.iter().filter(|_| wanted(cell)) {
                run = Some(run.wrapping_add(*step as usize)).filter(|run| *run < MAX_EVENTS).ok_or(MISFIT)?;
                runs.grow_and_insert(run);
            }
        }
        Ok(())
    }

    /// Those of all its cells, one cell after another. `run_at` finds a run by its number.
    pub fn postings<'r>(&self, run_at: impl Fn(u32) -> Option<&'r RunInfo>) -> Result<Vec<Posting>> {
        let mut columns = [const { Vec::new() }; 3];
        self.postings.iter().zip(&mut columns).try_for_each(|(series, column)| series.unpack(column))?;
        let [steps, objects, events] = columns;
        let mut postings = Vec::with_capacity(self.posting_count);
        for cell in &self.cells {
            let mut run = 0_u32;
            for at in postings.len()..postings.len() + cell.postings {
                run = run.wrapping_add(steps[at] as u32);
                let object = run_at(run).ok_or(MISFIT)?.first_object.wrapping_add(objects[at] as u32);
                postings.push(Posting { run, object, events: events[at] as u32 });
            }
        }
        Ok(postings)
    }
}
