//! Puts a batch's events into the head, all but the repeats.

use std::hint::black_box;

use hexwake_model::EventRef;
use hexwake_model::stored::Fix;
use hexwake_model::time::now_ms;

use super::Writer;
use crate::head::{Arrival, Head};
use crate::objects::Objects;
use crate::repeats::{Late, mark_stored};
use crate::{Counts, MAX_AHEAD_MS, Move, Result, Tablet, fences};

/// An event, with its object's hash and its cell.
type Located<'a> = (EventRef<'a>, u64, u64);

/// What these touch stays in the nearest caches.
const WARMED_EVENTS: usize = 64;

impl Writer {
    /// `arrivals` gets one item for each event.
    pub(super) fn insert<'a>(
        &mut self,
        events: impl Iterator<Item = (EventRef<'a>, u64)>,
        rejected: u64,
        mut arrivals: Option<&mut Vec<fences::Arrival>>,
    ) -> Result<Counts> {
        let (tablet, now_ms) = (&*self.tablet.clone(), now_ms());
        let events = self.locate(events, now_ms);
        let view = tablet.view();
        let mut outcome = Counts { rejected, events: events.len() as u64, repeats: 0 };
        let mut late = Vec::new();
        let batch = tablet.layout.by_group.then(|| view.batch.wrapping_add(1));
        self.recent.renew(|| tablet.objects.read().newest_times());
        {
            let (mut objects, mut head) = (tablet.objects.write(), view.active.write());
            objects.set_time(now_ms);
            head.batch = batch;
            objects.batch = batch.unwrap_or(0);
            let is_watched = tablet.is_watched();
            for (place, &(event, hash, cell)) in events.iter().enumerate() {
                if place % WARMED_EVENTS == 0 {
                    self.warm(&objects, &head, &events[place..events.len().min(place + WARMED_EVENTS)]);
                }
                let mut previous_ms = None;
                let known = objects.find(event.kind, event.id, hash);
                if let Some(arrivals) = &mut arrivals {
                    let newest = known.map(|object| Fix::new(objects.get(object).ts_ms, objects.get(object).point));
                    arrivals.push(fences::Arrival { newest, is_repeat: false });
                }
                if is_watched && known.is_none_or(|object| event.ts_ms > objects.get(object).ts_ms) {
                    self.moves.push(Move::To { event, from: known.map(|object| objects.newest_event(object)) });
                }
                let object = match known {
                    None => objects.add(event, hash, tablet.keys.period_of(event.ts_ms))?,
                    // Newer than its object's newest, so it cannot be a repeat.
                    Some(object) if event.ts_ms > objects.get(object).ts_ms => {
                        previous_ms = Some(objects.get(object).ts_ms);
                        objects.set_newest(object, event);
                        object
                    }
                    Some(object) => {
                        let event = Late { object, event, cell, stored: false, place };
                        if self.recent.is_surely_new(object, event.event.ts_ms, objects.get(object).ts_ms) {
                            self.store_late(tablet, &mut objects, &mut head, &event, now_ms);
                        } else {
                            late.push(event);
                        }
                        continue;
                    }
                };
                head.push(event, object, objects.get(object).kind, cell, Arrival::OnTime { previous_ms });
                self.recent.add(object, event.ts_ms);
            }
        }

        if !late.is_empty() {
            // This may read the disk, so no lock is held.
            mark_stored(tablet, &view, &mut late)?;
            let (mut objects, mut head) = (tablet.objects.write(), view.active.write());
            for late in &late {
                if !late.stored && !head.contains(late.object, late.event) {
                    self.store_late(tablet, &mut objects, &mut head, late, now_ms);
                    continue;
                }
                (outcome.events, outcome.repeats) = (outcome.events - 1, outcome.repeats + 1);
                if let Some(arrivals) = &mut arrivals {
                    arrivals[late.place].is_repeat = true;
                }
            }
        }

        batch.inspect(|batch| tablet.view.lock().batch = *batch);
        let mut counts = tablet.counts.lock();
        counts.events += outcome.events;
        counts.repeats += outcome.repeats;
        counts.rejected += rejected;
        Ok(outcome)
    }

    /// Finds the cells before any lock that reads need is taken.
    fn locate<'a>(&mut self, events: impl Iterator<Item = (EventRef<'a>, u64)>, now_ms: i64) -> Vec<Located<'a>> {
        let mut located = Vec::with_capacity(events.size_hint().1.unwrap_or(0));
        located.extend(events.map(|(event, hash)| (event, hash, self.locator.cell(event.point).into())));
        let mut heat = self.tablet.write_heat.lock();
        let tally = heat.at(now_ms);
        located.iter().for_each(|(_, hash, cell)| tally.add(Some(*hash), *cell, 1));
        located
    }

    /// Reads what inserting these events will touch. Each event misses the cache several times in a row, and in these
    /// short loops the processor waits for many such misses at once.
    fn warm(&self, objects: &Objects, head: &Head, events: &[Located<'_>]) {
        let mut guesses = [None; WARMED_EVENTS];
        guesses.iter_mut().zip(events).for_each(|(guess, (_, hash, _))| *guess = objects.guess(*hash));
        let known = || guesses.iter().zip(events).filter_map(|(guess, (event, ..))| Some(((*guess)?, event.ts_ms)));
        for (object, ts_ms) in known() {
            black_box((objects.get(object).ts_ms, head.trail_len(object)));
            self.recent.warm(object, ts_ms);
        }
        for (object, _) in known() {
            objects.warm_texts(object);
            head.warm_trail(object);
        }
        for (object, ts_ms) in known() {
            head.warm_rows(object, ts_ms <= objects.get(object).ts_ms);
        }
    }

    /// For an event that is no repeat.
    fn store_late(&mut self, tablet: &Tablet, objects: &mut Objects, head: &mut Head, late: &Late<'_>, now_ms: i64) {
        let Late { object, event, cell, .. } = *late;
        if tablet.is_watched() {
            let newest = objects.newest_event(object);
            if event.sort_key() > newest.sort_key() {
                self.moves.push(Move::To { event, from: Some(newest) });
            } else if newest.ts_ms > now_ms + MAX_AHEAD_MS {
                self.moves.push(Move::StandIn(event));
            }
        }
        objects.note_late(object, event, tablet.keys.period_of(event.ts_ms));
        head.push(event, object, objects.get(object).kind, cell, Arrival::Late);
        self.recent.add(object, event.ts_ms);
    }
}
