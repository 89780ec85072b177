//! The events that an erasure by time and condition takes from one tablet.

use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hexwake_batch::Block;
use hexwake_model::time::ALL_TIME;
use hexwake_model::{Choice, Event, EventRef};

use crate::format::segment::RunInfo;
use crate::masks::{Mask, UNSEALED};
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
    pub fn new(tablet: &Arc<Tablet>, choice: &Choice) -> Self {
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
        let mask = Mask { seal: UNSEALED, objects: chosen, times, condition: choice.condition.clone() };
        Self { tablet: tablet.clone(), view, mask: mask.into() }
    }

    /// How many of them a read would have returned.
    pub fn count(&self, now_ms: i64, cancel: &Cancel) -> Result<u64> {
        let (Self { tablet, view, mask }, names) = (self, self.tablet.kinds_by_number());
        let mut scanner = Scanner::new(tablet, view.clone(), cancel);
        scanner.fills_cache = false;
        scanner.condition = mask.condition.as_ref().map(|(condition, _)| condition);
        scanner.hide_before(names.iter().map(|kind| tablet.retention.rule(kind).floor_ms(now_ms)).collect());
        let objects = Vec::from_iter(mask.objects.ones().take(MAX_TRACKS + 1).map(|number| number as u32));
        let kinds = (0..names.len()).collect();
        let source =
            if objects.len() > MAX_TRACKS { Source::Area(Area::everywhere(&kinds)) } else { Source::Tracks(&objects) };
        let mut tally = Tally { mask, events: 0 };
        scanner.all(source, None, &mut tally).map(|()| tally.events)
    }

    /// For each object whose newest event is among them, the newest that is not, if it has one.
    pub fn fallbacks(&self, cancel: &Cancel) -> Result<Vec<Event>> {
        let masks = self.view.masks.with(self.mask.clone());
        let mut scanner = Scanner::new(&self.tablet, View { masks, ..self.view.clone() }, cancel);
        scanner.takes_repeats = true;
        let mut found = Vec::new();
        for (object, newest) in self.newest_events() {
            let end_ms = if self.mask.condition.is_some() { newest.ts_ms + 1 } else { self.mask.times.start };
            if let Some((row, attrs)) = last_event(&mut scanner, object, ALL_TIME.start..end_ms)? {
                found.push(EventRef { ts_ms: row.ts_ms, point: row.point, attrs: &attrs, ..newest.view() }.to_event());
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

struct Tally<'a> {
    mask: &'a Mask,
    events: u64,
}

impl Visitor for Tally<'_> {
    const NEEDS_ATTRS: bool = false;

    fn times(&self) -> Range<i64> {
        self.mask.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        let Mask { times, objects, .. } = self.mask;
        let chosen =
            block.rows.iter().filter(|row| times.contains(&row.ts_ms) && objects.contains(row.object as usize));
        self.events += chosen.count() as u64;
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
