//! How a tablet's load has been spread over its row keys in the last minutes. It is kept in memory only.

use std::collections::VecDeque;

use foldhash::HashMap;
use h3o::{CellIndex, LatLng};
use hexwake_model::time::now_ms;
use hexwake_model::wire::{
    self, Answer, HEAT_STEP_MS, HEAT_STEPS, HotObject, Load, LoadStep, RECENT_HEAT_STEPS, TabletHeat,
};
use hexwake_model::{Layout, Point, object_hash};

use crate::Tablet;

/// Objects are counted in this many equal ranges of their hashes.
const PARTS: usize = 32;
/// With more cells than this in a step, they are counted by a coarser resolution.
const MAX_CELLS: usize = 512;
/// A read is counted by this many rows of its answer, since finding a row's cell takes a while.
const SAMPLES: usize = 8;

#[derive(Clone, Copy, Default)]
struct Part {
    events: u64,
    /// Boyer and Moore's vote: an object with most of the events ends up here, with its lead over all others.
    candidate: u64,
    lead: u64,
}

#[derive(Default)]
pub struct Tally {
    parts: [Part; PARTS],
    cells: HashMap<u64, u64>,
    /// The digits of a cell that are set to zero, which gives the first key of its ancestor.
    dropped_bits: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, object_hash: Option<u64>, cell: u64, events: u64) {
        if let Some(hash) = object_hash {
            let part = &mut self.parts[(hash >> (u64::BITS - PARTS.ilog2())) as usize];
            part.events += events;
            (part.candidate, part.lead) = match part.candidate == hash {
                true => (hash, part.lead + events),
                false => (if events > part.lead { hash } else { part.candidate }, part.lead.abs_diff(events)),
            };
        }
        *self.cells.entry(cell & !self.dropped_bits).or_default() += events;
        while self.cells.len() > MAX_CELLS {
            self.coarsen(cell);
        }
    }

    /// It ends at the latest with the 122 base cells.
    #[cold]
    fn coarsen(&mut self, any_cell: u64) {
        let unused_bits = 3 * (15 - (any_cell >> 52 & 15));
        self.dropped_bits = self.dropped_bits << 3 | 7 << unused_bits;
        for (cell, events) in std::mem::take(&mut self.cells) {
            *self.cells.entry(cell & !self.dropped_bits).or_default() += events;
        }
    }
}

#[derive(Default)]
pub struct Heat(VecDeque<(i64, Tally)>);

impl Heat {
    pub fn at(&mut self, now_ms: i64) -> &mut Tally {
        let step = now_ms / HEAT_STEP_MS;
        if self.0.back().is_none_or(|(last, _)| *last < step) {
            self.0.retain(|(other, _)| step - other <= HEAT_STEPS);
            self.0.push_back((step, Tally::default()));
        }
        &mut self.0.back_mut().expect("pushed above").1
    }

    /// The parts in which one object has had most of the recent events, the hottest first. A lead is never more than the
    /// object's events, so the sum of its leads is a lower bound.
    fn hottest(&self, now_ms: i64) -> Vec<(u32, Part)> {
        let recent = Vec::from_iter(self.0.iter().filter(|(step, _)| now_ms / HEAT_STEP_MS - step < RECENT_HEAT_STEPS));
        let of_part = |part: usize| {
            let votes = || recent.iter().map(|(_, tally)| tally.parts[part]);
            let lead_of = |hash| votes().filter(|vote| vote.candidate == hash).map(|vote| vote.lead).sum::<u64>();
            let (lead, candidate) = votes().map(|vote| (lead_of(vote.candidate), vote.candidate)).max()?;
            let events = votes().map(|vote| vote.events).sum();
            (lead > events / 3).then_some((part as u32, Part { events, candidate, lead }))
        };
        let mut hottest = Vec::from_iter((0..PARTS).filter_map(of_part));
        hottest.sort_by_key(|(_, part)| std::cmp::Reverse(part.lead));
        hottest
    }

    pub fn note_answer(&mut self, answer: &Answer, layout: Layout, now_ms: i64) {
        let (tally, resolution) = (self.at(now_ms), layout.cell_resolution());
        if let Some(sent @ wire::Events { names, name_ends, objects, .. }) = answer.events.as_deref() {
            let step = objects.len().div_ceil(SAMPLES).max(1);
            let text =
                |at: usize| &names[at.checked_sub(1).map_or(0, |at| name_ends[at] as usize)..name_ends[at] as usize];
            for place in (0..objects.len()).step_by(step) {
                let (at, point) =
                    (2 * objects[place] as usize, Point { lat_e7: sent.lats_e7[place], lon_e7: sent.lons_e7[place] });
                let events = step.min(objects.len() - place) as u64;
                tally.add(Some(object_hash(text(at), text(at + 1))), point.cell(resolution).into(), events);
            }
        }
        for counts in answer.cells.chunks(answer.cells.len().div_ceil(SAMPLES).max(1)) {
            let centre = CellIndex::try_from(counts[0].cell).map(LatLng::from).expect("counted by its index");
            tally.add(None, centre.to_cell(resolution).into(), counts.len() as u64);
        }
    }
}

impl Tablet {
    pub fn heat(&self) -> TabletHeat {
        let [writes, reads] = [&self.write_heat, &self.read_heat].map(|heat| {
            let heat = heat.lock();
            let hottest = heat.hottest(now_ms());
            let step = |(step, tally): &(i64, Tally)| LoadStep {
                start_ms: step * HEAT_STEP_MS,
                parts: tally.parts.iter().map(|part| part.events).collect(),
                cells: tally.cells.keys().copied().collect(),
                cell_events: tally.cells.values().copied().collect(),
            };
            let steps = heat.0.iter().map(step).collect();
            drop(heat);
            // Named only now, so that an erased object is never shown.
            let objects = self.objects.read();
            let name = |(part, Part { candidate, lead, .. })| {
                let (kind, id) =
                    objects.name(objects.find_by(candidate, |kind, id| object_hash(kind, id) == candidate)?);
                Some(HotObject { part, kind: kind.into(), id: id.into(), events: lead })
            };
            Some(Load { steps, hot: hottest.into_iter().filter_map(name).collect() })
        });
        TabletHeat { shard: self.shard(), writes, reads }
    }
}

#[cfg(test)]
mod tests {
    use h3o::Resolution;

    use super::*;

    #[test]
    fn a_burst_is_named_for_a_minute_and_never_laid_at_its_neighbours_door() {
        let (mut heat, cell) = (Heat::default(), LatLng::new(0.0, 0.0).unwrap().to_cell(Resolution::Six).into());
        heat.at(0).add(Some(1), cell, 1000);
        for step in 0..=RECENT_HEAT_STEPS {
            heat.at(step * HEAT_STEP_MS).add(Some(2), cell, 10);
            let named = heat.hottest(step * HEAT_STEP_MS)[0].1;
            assert_eq!((named.candidate, named.lead), if step < RECENT_HEAT_STEPS { (1, 990) } else { (2, 60) });
        }
        assert!(heat.hottest(20 * HEAT_STEP_MS).is_empty());
    }

    #[test]
    fn a_tally_stays_small_and_loses_no_event() {
        for resolution in [Resolution::Zero, Resolution::Seven, Resolution::Fifteen] {
            let mut heat = Heat::default();
            for number in 0..20_000 {
                let place = LatLng::new(f64::from(number % 179) - 89.0, f64::from(number) / 7.0).unwrap();
                heat.at(i64::from(number) / 10_000 * 60 * HEAT_STEP_MS).add(
                    Some(7),
                    place.to_cell(resolution).into(),
                    2,
                );
            }
            for (_, tally) in &heat.0 {
                assert!(
                    tally.cells.len() <= MAX_CELLS && tally.cells.keys().all(|cell| CellIndex::try_from(*cell).is_ok())
                );
                assert_eq!((tally.cells.values().sum::<u64>(), tally.parts[0].lead), (20_000, 20_000));
            }
            heat.at(61 * HEAT_STEP_MS);
            assert_eq!(heat.0.len(), 2);
        }
    }
}
