//! Counts per H3 cell and time step.
//!
//! Each point is indexed at the asked resolution, because a fine cell's parent is not always the point's
//! coarse cell. An object lives in one tablet, so the tablets' counts of distinct objects add up.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};
use h3o::Resolution;
use hexwake_batch::{AttrsRef, Block, Row};
use hexwake_geo::{Locator, Rect};
use hexwake_model::Point;
use hexwake_model::calendar::Steps;
use hexwake_model::stored::CellCount;
use hexwake_model::wire::{Answer, CellsQuestion, Count};
use parking_lot::Mutex;

use super::latest::{self, Sink};
use super::scan::{Order, WholePart};
use super::selection::{Matcher, Selection};
use super::{Read, Scanner, Visitor};
use crate::format::segment::breakdown::{BY_HOUR, HOUR_MS, Tally};
use crate::format::segment::cells::Posting;
use crate::{Error, Result};

/// About 90 MB of pairs of a cell and an object.
const MAX_DISTINCT: usize = 3_500_000;

/// The start of the time step and the cell, both inverted if the order is descending.
type Key = (i64, u64);

/// Events of one cell and step that have yet to be added to the counts.
#[derive(Clone, Copy, Default)]
struct Slot {
    /// The locator's, or 0 if the slot is free.
    key: u64,
    step_ms: i64,
    /// Of the first of them.
    point: Point,
    object: u32,
    events: u32,
}

const SLOT_BITS: u32 = if cfg!(test) { 4 } else { 14 };

/// Most events cost only an addition here. It is kept from one read to the next.
pub struct CellCache {
    locator: Locator,
    keys: Vec<u64>,
    /// By a hash of the key and the step.
    slots: Box<[Slot; 1 << SLOT_BITS]>,
    /// The places of those that are not free.
    used: Vec<usize>,
}

impl CellCache {
    fn new(resolution: Resolution) -> Self {
        let slots = vec![Slot::default(); 1 << SLOT_BITS].try_into().ok().expect("it has that length");
        Self { locator: Locator::new(resolution), keys: Vec::new(), slots, used: Vec::new() }
    }
}

struct Counter<'a> {
    question: &'a CellsQuestion,
    steps: Option<Steps>,
    /// The last one that was needed. The next event is most often in it too.
    step: Range<i64>,
    limit: usize,
    cache: CellCache,
    counts: HashMap<Key, u64>,
    distinct: HashSet<(Key, u32)>,
    /// The first key beyond the limit, once known.
    beyond: Option<Key>,
    /// If set, the events in all other cells have been counted from the segment's index.
    only_cells: Option<HashSet<u64>>,
}

impl Counter<'_> {
    /// Its own inverse.
    fn directed(&self, (ts_ms, cell): Key) -> Key {
        if self.question.descending { (!ts_ms, !cell) } else { (ts_ms, cell) }
    }

    #[inline]
    fn step_of(&mut self, ts_ms: i64) -> i64 {
        let Some(steps) = &self.steps else { return 0 };
        if !self.step.contains(&ts_ms) {
            self.step = steps.around(ts_ms);
        }
        self.step.start
    }

    /// Whether all steps between these times begin on the hour. It gives up on a span of many weeks.
    fn steps_by_hours(&self, first_ms: i64, last_ms: i64) -> bool {
        let Some(steps) = self.steps.as_ref().filter(|_| last_ms - first_ms < 1000 * HOUR_MS) else { return false };
        let starts = std::iter::successors(Some(first_ms), |ts_ms| Some(steps.around(*ts_ms).end)).skip(1);
        starts.take_while(|ts_ms| *ts_ms <= last_ms).all(|ts_ms| ts_ms % HOUR_MS == 0)
    }

    fn count(&mut self, rows: &[Row]) {
        let mut keys = std::mem::take(&mut self.cache.keys);
        self.cache.locator.keys(rows.iter().map(|row| row.point), &mut keys);
        let counts_objects = self.question.count() == Count::Objects;
        for (row, &key) in rows.iter().zip(&keys) {
            let (step_ms, object) = (self.step_of(row.ts_ms), if counts_objects { row.object } else { 0 });
            // Fibonacci hashing.
            let hash = key.wrapping_add((step_ms as u64) << 21).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let place = (hash >> (u64::BITS - SLOT_BITS)) as usize;
            let slot = &mut self.cache.slots[place];
            if (slot.key == key) & (slot.step_ms == step_ms) & (slot.object == object) & (slot.events < u32::MAX) {
                slot.events += 1;
            } else {
                self.replace(place, Slot { key, step_ms, point: row.point, object, events: 1 });
            }
        }
        self.cache.keys = keys;
        // The counts must show when the page is full.
        if self.cache.used.len() > self.limit {
            self.flush();
        }
    }

    #[inline(never)]
    fn replace(&mut self, place: usize, new: Slot) {
        match std::mem::replace(&mut self.cache.slots[place], new) {
            Slot { key: 0, .. } => self.cache.used.push(place),
            Slot { key, step_ms, point, object, events } => {
                let cell = self.cache.locator.cell_of(key, point);
                self.add(self.directed((step_ms, cell.into())), object, events.into());
            }
        }
    }

    fn flush(&mut self) {
        while let Some(place) = self.cache.used.pop() {
            self.replace(place, Slot::default());
        }
    }

    /// Counts `events` events of one object.
    fn add(&mut self, key: Key, object: u32, events: u64) {
        let seen = self.question.after.is_some_and(|after| key <= self.directed((after.ts_ms, after.cell)));
        let is_counted = self.only_cells.as_ref().is_some_and(|cells| !cells.contains(&self.directed(key).1));
        if events == 0 || seen || is_counted || self.beyond.is_some_and(|beyond| key >= beyond) {
            return;
        }
        let distinct = self.question.count() == Count::Objects;
        *self.counts.entry(key).or_default() +=
            if distinct { self.distinct.insert((key, object)).into() } else { events };
        if self.counts.len() > 2 * self.limit {
            self.trim();
        }
    }

    fn check_size(&self) -> Result<()> {
        if self.distinct.len() > MAX_DISTINCT {
            return Err(Error::BadRead(format!(
                "count=objects would have to remember more than {MAX_DISTINCT} visits in one tablet: \
                 lower limit, or narrow the area or the time"
            )));
        }
        Ok(())
    }

    fn trim(&mut self) {
        if self.counts.len() > self.limit {
            let mut keys: Vec<Key> = self.counts.keys().copied().collect();
            let beyond = *keys.select_nth_unstable(self.limit).1;
            self.counts.retain(|key, _| *key < beyond);
            self.distinct.retain(|(key, _)| *key < beyond);
            self.beyond = Some(beyond);
        }
    }

    fn finish(mut self, spare: &Mutex<Option<CellCache>>) -> Answer {
        self.flush();
        self.trim();
        let mut counts: Vec<_> = self.counts.iter().collect();
        counts.sort_unstable();
        let cells = counts.into_iter().map(|(key, count)| {
            let (ts_ms, cell) = self.directed(*key);
            CellCount { ts_ms, cell, count: *count }
        });
        let answer = Answer { cells: cells.collect(), more: self.beyond.is_some(), ..Answer::default() };
        *spare.lock() = Some(self.cache);
        answer
    }
}

impl Sink for Counter<'_> {
    const NEEDS_TEXT: bool = false;

    fn take(&mut self, row: Row, _: (&str, &str), _: AttrsRef<'_>) {
        let key = (self.step_of(row.ts_ms), self.cache.locator.cell(row.point).into());
        self.add(self.directed(key), row.object, 1);
    }
}

struct History<'a, 'm> {
    counter: Counter<'a>,
    matcher: &'a mut Matcher<'m>,
    times: Range<i64>,
    matching: Vec<Row>,
}

impl Visitor for History<'_, '_> {
    const NEEDS_ATTRS: bool = false;

    /// With steps, only the times from the cursor's step to that of the last key that fits.
    fn times(&self) -> Range<i64> {
        let (question, times) = (self.counter.question, &self.times);
        let Some(steps) = &self.counter.steps else { return times.clone() };
        let ends =
            (question.after.map(|after| after.ts_ms), self.counter.beyond.map(|key| self.counter.directed(key).0));
        let (first, last) = if question.descending { (ends.1, ends.0) } else { ends };
        let within = |ts_ms: i64| ts_ms.min(times.end).max(times.start);
        first.map_or(times.start, within)..last.map_or(times.end, |last| within(steps.around(last).end))
    }

    fn needs_times(&self) -> bool {
        self.counter.steps.is_some()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        if self.matcher.takes_all() {
            self.counter.count(&block.rows);
        } else {
            self.matcher.select(&block.rows, &mut self.matching);
            self.counter.count(&self.matching);
        }
        self.counter.check_size()
    }

    /// A cell whose events are all in the shape needs no run. One that the border cuts needs the runs of its postings.
    fn take_stored(&mut self, stored: &WholePart<'_>) -> Result<Option<FixedBitSet>> {
        let (Self { counter, matcher, times, .. }, WholePart { index, .. }) = (self, stored);
        let (first_ms, last_ms) = (index.info.first_ms, index.info.last_ms);
        let (step_ms, resolution) = (counter.step_of(first_ms), counter.cache.locator.resolution());
        if !stored.is_within(times) || index.resolutions()?.all(|indexed| indexed != resolution) {
            return Ok(None);
        }
        let by_postings =
            counter.question.count() == Count::Objects || matcher.chooses_objects() || !stored.is_all_shown();
        let is_one_step = step_ms == counter.step_of(last_ms);
        let mut breakdown = None;
        if stored.filter.is_some() || !is_one_step {
            let by = match stored.filter {
                _ if by_postings => None,
                Some(filter) => filter.only_column().filter(|_| is_one_step),
                None => counter.steps_by_hours(first_ms, last_ms).then_some(BY_HOUR),
            };
            breakdown = by.map_or(Ok(None), |by| index.breakdown(resolution, by))?.zip(by);
            if breakdown.is_none() {
                return Ok(None);
            }
        }
        counter.flush();
        let bounds = stored.area.bounds.unwrap_or(Rect::WORLD);
        let mut runs = FixedBitSet::new();
        let mut cut_cells = HashSet::default();
        index.each_page(resolution, bounds, |page| {
            let whole: Vec<_> = page.cells.iter().map(|cell| matcher.encloses(cell.bounds)).collect();
            let table = (by_postings || whole.contains(&false)).then(|| index.runs()).transpose()?;
            let postings = table.map_or(Ok(Vec::new()), |_| index.postings(&page))?;
            let is_shown = |posting: &&Posting| {
                table.is_some_and(|table| stored.is_shown(posting, table)) && matcher.is_chosen(posting.object)
            };
            let mut passing = Vec::from_iter(page.cells.iter().map(|cell| cell.events));
            if let Some((place, by)) = breakdown {
                let passes = |value| stored.filter.is_some_and(|filter| filter.passes_with(by, value));
                let null_passes = passes(None);
                passing.iter_mut().for_each(|events| *events *= u64::from(null_passes));
                for Tally { place, value, events } in
                    page.tallies(place)?.filter(|it| whole.get(it.place) == Some(&true))
                {
                    if by == BY_HOUR {
                        let step_ms = counter.step_of(value.saturating_mul(HOUR_MS).min(last_ms).max(first_ms));
                        counter.add(counter.directed((step_ms, page.cells[place].cell)), 0, events);
                    } else if passes(Some(value)) != null_passes {
                        let before = passing[place];
                        passing[place] = if null_passes { before.saturating_sub(events) } else { before + events };
                    }
                }
            }
            for (((cell, postings), is_whole), passing) in page.with_postings(&postings).zip(whole).zip(passing) {
                let key = counter.directed((step_ms, cell.cell));
                let shown = postings.iter().filter(is_shown);
                if is_whole && !by_postings {
                    counter.add(key, 0, passing);
                } else if is_whole {
                    let mut last = None;
                    for posting in shown {
                        // An object's postings of a cell follow each other, and it counts only once.
                        if last.replace(posting.object) != Some(posting.object)
                            || counter.question.count() != Count::Objects
                        {
                            counter.add(key, posting.object, posting.events.into());
                        }
                    }
                } else if bounds.meets(cell.bounds) {
                    cut_cells.insert(cell.cell);
                    runs.extend(shown.map(|posting| posting.run as usize));
                }
            }
            counter.check_size()
        })?;
        counter.only_cells = Some(cut_cells);
        Ok(Some(runs))
    }

    fn end_segment(&mut self) {
        if self.counter.only_cells.is_some() {
            self.counter.flush();
        }
        self.counter.only_cells = None;
    }
}

pub fn read(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    question: &CellsQuestion,
    read: &Read,
) -> Result<Answer> {
    let resolution =
        u8::try_from(question.resolution).ok().and_then(|resolution| Resolution::try_from(resolution).ok());
    let resolution = resolution.ok_or_else(|| Error::BadRead("the resolution is not valid".into()))?;
    let steps = question.step_ms.map(|step_ms| Steps::new(step_ms, &question.timezone));
    let steps = steps.transpose().map_err(Error::BadRead)?;
    let spare = &scanner.tablet.spare_cell_cache;
    let cache = spare.lock().take_if(|cache| cache.locator.resolution() == resolution);
    let mut counter = Counter {
        question,
        steps,
        step: 0..0,
        limit: read.limit.rows,
        cache: cache.unwrap_or_else(|| CellCache::new(resolution)),
        counts: HashMap::default(),
        distinct: HashSet::default(),
        beyond: None,
        only_cells: None,
    };
    if question.count() == Count::Latest {
        latest::each(scanner, selection, (read, question.at_ms), &mut counter)?;
        return Ok(counter.finish(spare));
    }
    // A city's blocks would push all others out of the cache, and cost more to put there than to read again.
    scanner.fills_cache = false;
    let order = question.step_ms.map(|_| if question.descending { Order::Newest } else { Order::Oldest });
    let mut history = History {
        counter,
        matcher: &mut selection.matcher,
        times: selection.scope.times.clone(),
        matching: Vec::new(),
    };
    selection.scope.scan(scanner, order, &mut history)?;
    Ok(history.counter.finish(spare))
}
