//! How the writer applies erasures, and retires the objects that have expired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use foldhash::HashMap;
use hexwake_batch::{Attrs, Row};
use hexwake_model::time::now_ms;
use hexwake_model::{Erasure, Event, EventFilter, Offsets, object_hash};

use super::Writer;
use crate::erasures::{self, choice_of};
use crate::objects::MAX_AHEAD_MS;
use crate::read::OBJECTS_PER_LOCK;
use crate::{Cancel, Chosen, Error, Move, Result, Seal, Sweep, Tablet};

const ARCHIVE_PATIENCE: Duration = Duration::from_secs(600);

/// For an erasure that comes unprepared, as in a feed of format 2. The tablet must apply that before all that follows, so it waits for the archive.
fn search(tablet: &Tablet, chosen: &Chosen) -> Result<HashMap<u32, Event>> {
    let (each_second, started) = (ConstantBuilder::new().without_max_times(), Instant::now());
    let warn = |error: &Error, _| tracing::warn!("an erasure holds up its tablet, because {error}");
    let may_pass = |error: &Error| matches!(error, Error::Archive(_)) && started.elapsed() < ARCHIVE_PATIENCE;
    let found = (|| chosen.fallbacks(&Cancel::default())).retry(each_second).when(may_pass).notify(warn).call()?;
    let objects = tablet.objects.read();
    let number_of = |event: &Event| objects.find(&event.kind, &event.id, object_hash(&event.kind, &event.id));
    Ok(found.into_iter().filter_map(|event| Some((number_of(&event)?, event))).collect())
}

impl Writer {
    /// Hides, durably, all that has been applied of an object or of some events. Returns the erasure with its offsets,
    /// which whoever may replay the log into another store must keep, and the events if it has chosen some.
    ///
    /// An erasure of chosen events seals, so no other seal may be unwritten.
    pub fn erase(&mut self, mut erasure: Erasure) -> Result<(Erasure, Option<Chosen>)> {
        if self.journaling {
            // This log is never read again, so there is nothing to keep out later.
            erasure.at_ms = None;
        } else {
            erasure.offsets = Offsets::from_iter(self.applied().iter()).to_stored();
        }
        let chosen = self.enforce(erasure.clone())?;
        if chosen.is_none() {
            self.unsynced.erasure = Some(erasure.clone());
        }
        self.sync().map(|()| (erasure, chosen))
    }

    /// Applies those of a store's past erasures that are of this tablet and that it has missed, as a backup or a new
    /// tablet has. It must be told of all of them before its first batch, and no seal may be unwritten.
    pub fn recall<'a>(&mut self, all: impl IntoIterator<Item = &'a Erasure>) -> Result<()> {
        let (layout, shard) = (self.tablet.layout, self.tablet.shard());
        for erasure in all.into_iter().filter(|erasure| erasure.may_concern(layout, shard)) {
            if self.tombstones.contains(erasure)
                || erasures::is_past(erasure, &self.positions, self.sealed_complete_at_ms())
            {
                self.tombstones.add(erasure.clone())?;
            } else {
                self.enforce(erasure.clone())?;
            }
        }
        Ok(())
    }

    pub(super) fn enforce(&mut self, erasure: Erasure) -> Result<Option<Chosen>> {
        let choice = choice_of(&erasure)?;
        if choice.is_none() {
            let number = self.tablet.objects.read().find_by(erasure.object_hash, |kind, id| erasure.is_of(kind, id));
            self.retire(number.as_slice());
            self.fallbacks.iter_mut().for_each(|fallbacks| fallbacks.note_erased(erasure.object_hash));
            self.judge.forget(erasure.object_hash, |kind, id| erasure.is_of(kind, id));
        }
        let prepared = self.fallbacks.take_if(|_| choice.is_some()).filter(|known| known.erasure == erasure.identity());
        if erasure.at_ms.is_some() || !erasure.offsets.is_empty() {
            self.tombstones.add(erasure)?;
        }
        choice.map(|choice| self.mask(&choice, prepared.map(|known| known.by_object))).transpose()
    }

    /// The mask, the objects' new latest positions and the tombstone all reach the disk in one seal.
    fn mask(&mut self, choice: &EventFilter, prepared: Option<HashMap<u32, Event>>) -> Result<Chosen> {
        let chosen = Chosen::new(&self.tablet, choice);
        if chosen.mask.objects.is_clear() {
            return Ok(chosen);
        }
        let tablet = self.tablet.clone();
        let mut fallbacks = prepared.map_or_else(|| search(&tablet, &chosen), Ok)?;
        for (number, newest) in chosen.newest_events() {
            let Some(left) = fallbacks.remove(&number) else {
                self.forget_visits(number);
                self.retire(&[number]);
                continue;
            };
            let mut objects = tablet.objects.write();
            if tablet.is_watched() {
                // A stream never goes back in time for an object that it has, so the object leaves and comes again.
                self.moves.push(Move::Gone(newest.view()));
                self.moves.push(Move::To { event: left.view(), from: None });
            }
            let (mut attrs, row) =
                (Attrs::default(), Row { ts_ms: left.ts_ms, point: left.point(), object: number, attrs: 0 });
            let typed = attrs.push_json(&left.attrs);
            objects.set_newest(row, attrs.get(typed));
        }
        self.renew_dated_ahead(&chosen);
        self.judge.forget_events(choice);
        self.stores_all_latest = true;
        let seal = self.freeze(self.sealed_complete_at_ms())?;
        Seal { mask: Some((*chosen.mask).clone()), ..seal }.write()?;
        Ok(chosen)
    }

    /// Streams hold an object's events that are dated ahead until their time, and show an earlier one meanwhile. Any of those may be erased.
    fn renew_dated_ahead(&mut self, chosen: &Chosen) {
        let (objects, horizon_ms) = (self.tablet.objects.read(), now_ms() + MAX_AHEAD_MS);
        let is_ahead = |number: &&u32| objects.live(**number).is_some_and(|object| object.ts_ms > horizon_ms);
        for &number in objects.ahead().iter().filter(is_ahead) {
            if self.tablet.is_watched() && chosen.mask.objects.contains(number as usize) {
                let newest = objects.newest_event(number);
                self.moves.push(Move::Gone(newest.view()));
                self.moves.push(Move::To { event: newest.view(), from: None });
                self.moves.are_incomplete = true;
            }
        }
    }

    fn forget_visits(&mut self, number: u32) {
        let objects = self.tablet.objects.read();
        let name = objects.name(number);
        self.judge.forget(object_hash(name.0, name.1), |kind, id| (kind, id) == name);
    }

    /// Retires the objects that have no event which `sweep` would keep. After the next seal, it can free them.
    pub fn retire_expired(&mut self, sweep: Sweep) {
        self.stores_all_latest = true;
        let Tablet { objects, retention, keys, .. } = &*self.tablet;
        let rules = self.tablet.kinds_by_number().into_iter().map(|kind| retention.rule(&kind));
        let floors: Vec<_> = rules.map(|rule| rule.hard_age().map(|_| sweep.old_before_ms(rule, *keys))).collect();
        let expired: Vec<_> = {
            let objects = objects.read();
            let is_expired = |number: &u32| {
                objects.live(*number).is_some_and(|object| Some(object.ts_ms) < floors[usize::from(object.kind)])
            };
            objects.numbers().filter(is_expired).collect()
        };
        // During a replay, an object that seems to have expired may have later events, and visits that came of them.
        if !self.judge.is_ahead_of(&self.positions.applied) {
            expired.iter().for_each(|number| self.forget_visits(*number));
            if self.sealed_complete_at_ms().is_some() {
                self.judge.forget_erased_objects();
            }
        }
        expired.chunks(OBJECTS_PER_LOCK).for_each(|numbers| self.retire(numbers));
    }

    fn retire(&mut self, numbers: &[u32]) {
        let (mut objects, mut view) = (self.tablet.objects.write(), self.tablet.view.lock());
        for &number in numbers {
            if self.tablet.is_watched() {
                self.moves.push(Move::Gone(objects.newest_event(number).view()));
            }
            self.fallbacks.iter_mut().for_each(|fallbacks| fallbacks.retire(&objects, number));
            objects.retire(number);
            self.stores_all_latest = true;
            Arc::make_mut(&mut view.retired).grow_and_insert(number as usize);
        }
    }
}
