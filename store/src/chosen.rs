//! The events that an erasure by time and condition takes from one tablet.

use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hexwake_batch::{Block, Row};
use hexwake_model::time::ALL_TIME;
use hexwake_model::{Event, EventFilter, EventRef};

use crate::format::segment::RunInfo;
use crate::masks::{MAX_STRETCHES, Mask, Stretch, UNSEALED};
use crate::read::{Area, MAX_TRACKS, OBJECTS_PER_LOCK, Scanner, Source, Visitor, last_event};
use crate::tablet::View;
use crate::{Cancel, Result, Tablet};

/// It keeps old rows and files on disk as a read does, so it must not be kept for long.
pub struct Chosen {
    tablet: Arc<Tablet>,
    /// From before the erasure.
    view: View,
    pub(crate) mask: Arc<Mask>,
}

impl Chosen {
    /// What an erasure would take now.
    pub fn new(tablet: &Arc<Tablet>, choice: &EventFilter) -> Self {
        let view = tablet.view();
        let mut chosen = FixedBitSet::new();
        let mut numbers = tablet.objects.read().numbers();
        while !numbers.is_empty() {
            let objects = tablet.objects.read();
            let is_chosen = |number: &u32| {
                objects.live(*number).is_some_and(|object| object.ts_ms >= choice.times.start) && {
                    let (kind, id) = objects.name(*number);
                    choice.names(kind, id)
                }
            };
            chosen.extend(numbers.by_ref().take(OBJECTS_PER_LOCK).filter(is_chosen).map(|number| number as usize));
        }
        let times = choice.times.start.max(ALL_TIME.start)..choice.times.end.min(ALL_TIME.end);
        let mask = Mask::new(UNSEALED, chosen, times, choice.condition.clone());
        Self { tablet: tablet.clone(), view, mask: mask.into() }
    }

    /// How many of them a read would have returned.
    pub fn count(&self, now_ms: i64, cancel: &Cancel) -> Result<u64> {
        let (Self { tablet, view, mask }, names) = (self, self.tablet.kinds_by_number());
        let mut scanner = Scanner::new(tablet, view.clone(), cancel);
        scanner.hide_before(names.iter().map(|kind| tablet.retention.rule(kind).floor_ms(now_ms)).collect());
        let mut tally = Tally { mask, events: 0, stretches: None };
        tally.scan(scanner).map(|()| tally.events)
    }

    /// For each object whose newest event is among them, the newest that is not, if it has one.
    pub fn fallbacks(&self, cancel: &Cancel) -> Result<Vec<Event>> {
        let masks = self.view.masks.with(self.mask.clone());
        let mut scanner = Scanner::new(&self.tablet, View { masks, ..self.view.clone() }, cancel);
        scanner.takes_repeats = true;
        let mut found = Vec::new();
        for (object, newest) in self.newest_events() {
            let end_ms = if self.mask.condition.is_some() { newest.ts_ms + 1 } else { self.mask.times.start };
            for (Row { ts_ms, point, .. }, attrs) in last_event(&mut scanner, object, ALL_TIME.start..end_ms)?.iter() {
                found.push(EventRef { ts_ms, point, attrs: &attrs.to_json(), ..newest.view() }.to_event());
            }
        }
        Ok(found)
    }

    /// Those of them that are their objects' newest, each with the object's number. It holds no lock between two.
    pub(crate) fn newest_events(&self) -> impl Iterator<Item = (u32, Event)> {
        self.mask.objects.ones().map(|number| number as u32).filter_map(|number| {
            let objects = self.tablet.objects.read();
            let (row, attrs) = objects.live(number).map(|_| objects.newest(number))?;
            self.mask.hides(&row, attrs).then(|| (number, objects.newest_event(number)))
        })
    }
}

impl Tablet {
    /// Finds out where its new masks hide anything, so that reads need test them only there.
    pub fn narrow_masks(&self) -> Result<()> {
        let masks = self.view().masks;
        for mask in masks.all().iter().filter(|mask| mask.stretches.get().is_none()) {
            // What an earlier mask hides is removed no later than this mask is.
            let view = self.view();
            let mut scanner = Scanner::new(self, View { masks: view.masks.within(..mask.seal), ..view }, &self.closing);
            scanner.takes_repeats = true;
            let mut tally = Tally { mask, events: 0, stretches: Some(Vec::new()) };
            tally.scan(scanner)?;
            mask.stretches.get_or_init(|| tally.stretches);
            let mut view = self.view.lock();
            view.masks = view.masks.within(..);
        }
        Ok(())
    }
}

/// Finds the events that a mask would hide.
struct Tally<'a> {
    mask: &'a Mask,
    events: u64,
    /// `None` if they are not wanted, or too many.
    stretches: Option<Vec<Stretch>>,
}

impl<'a> Tally<'a> {
    fn scan(&mut self, mut scanner: Scanner<'a>) -> Result<()> {
        (scanner.fills_cache, scanner.condition) = (false, self.mask.condition.as_ref());
        let objects = Vec::from_iter(self.mask.objects.ones().take(MAX_TRACKS + 1).map(|number| number as u32));
        let kinds = (0..scanner.tablet.kinds_by_number().len()).collect();
        let source =
            if objects.len() > MAX_TRACKS { Source::Area(Area::everywhere(&kinds)) } else { Source::Tracks(&objects) };
        scanner.all(source, None, self)
    }
}

impl Visitor for Tally<'_> {
    const NEEDS_ATTRS: bool = false;

    fn times(&self) -> Range<i64> {
        self.mask.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        for rows in block.rows.chunk_by(|a, b| a.object == b.object) {
            if self.mask.objects.contains(rows[0].object as usize) {
                self.events += rows.len() as u64;
                let around = |times: Range<i64>, row: &Row| times.start.min(row.ts_ms)..times.end.max(row.ts_ms + 1);
                let stretch = || (rows[0].object, rows.iter().fold(rows[0].ts_ms..rows[0].ts_ms, around));
                self.stretches.iter_mut().for_each(|stretches| stretches.push(stretch()));
                self.stretches.take_if(|stretches| stretches.len() > MAX_STRETCHES);
            }
        }
        Ok(())
    }

    fn take_run(&mut self, run: &RunInfo) -> bool {
        let is_whole = self.mask.times.contains(&run.first_ms) && self.mask.times.contains(&run.last_ms);
        if is_whole && self.mask.objects.contains(run.first_object as usize) {
            self.events += u64::from(run.rows);
        }
        is_whole
    }
}
