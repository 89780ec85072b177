//! What becomes each object's latest position if an erasure takes its newest event.
//!
//! Searching history for those can take minutes, and may need the archive, so the writer leaves it to a reader. Meanwhile it goes on
//! taking events, and notes here what that search may not have seen.

use foldhash::{HashMap, HashSet};
use hexwake_batch::AttrsRef;
use hexwake_model::stored::{EventChoice, Preparation, PreparationRow};
use hexwake_model::time::now_ms;
use hexwake_model::{Event, EventFilter, EventRef, attrs_hash, object_hash};

use super::Writer;
use crate::erasures::parse_choice;
use crate::format::keys::Meta;
use crate::objects::Objects;
use crate::{Incoming, Result};

/// In case the node that began a search has died.
const LIFETIME_MS: i64 = 6 * 3_600_000;

pub(super) struct Fallbacks {
    /// The identity of the erasure.
    pub erasure: u64,
    events: EventChoice,
    choice: EventFilter,
    began_ms: i64,
    /// The newest event that is known to be spared.
    pub by_object: HashMap<u32, Event>,
    /// The hashes of the objects that have been retired meanwhile. What the search found for those names is void.
    retired: HashSet<u64>,
}

impl Fallbacks {
    fn takes(&self, bare: EventRef<'_>, attrs: AttrsRef<'_>) -> bool {
        self.choice.includes_if(bare, |condition| attrs.pass(condition))
    }

    fn takes_newest(&self, objects: &Objects, object: u32) -> bool {
        let (row, attrs) = objects.newest(object);
        self.takes(objects.event(row, ""), attrs)
    }

    fn offer(&mut self, object: u32, event: Event) {
        let order = |event: &Event| (event.ts_ms, event.point(), attrs_hash(&event.attrs));
        if self.by_object.get(&object).is_none_or(|known| order(known) < order(&event)) {
            self.by_object.insert(object, event);
        }
    }

    /// Before the events are inserted: notes the spared events that they may displace.
    pub fn before(&mut self, objects: &Objects, events: &[Incoming<'_>]) {
        for event in events {
            if self.takes(event.bare, event.attrs)
                && let Some(object) = objects.find(event.bare.kind, event.bare.id, event.object_hash)
                && !self.takes_newest(objects, object)
            {
                self.offer(object, objects.newest_event(object));
            }
        }
    }

    /// After that: notes those of them that are spared, while their objects' newest are not.
    pub fn after(&mut self, objects: &Objects, events: &[Incoming<'_>]) {
        for event in events {
            if let Some(object) = objects.find(event.bare.kind, event.bare.id, event.object_hash)
                && self.takes_newest(objects, object)
                && !self.takes(event.bare, event.attrs)
            {
                self.offer(object, Event { attrs: event.attrs.to_json(), ..event.bare.to_event() });
            }
        }
    }

    pub fn retire(&mut self, objects: &Objects, object: u32) {
        let (kind, id) = objects.name(object);
        self.by_object.remove(&object);
        self.retired.insert(object_hash(kind, id));
    }

    /// A copy that has recalled this erasure at its start has no such object left to retire.
    pub fn note_erased(&mut self, object_hash: u64) {
        self.retired.insert(object_hash);
    }

    pub fn is_abandoned(&self) -> bool {
        now_ms() - self.began_ms > LIFETIME_MS
    }

    /// It goes into each seal, so that a copy of the tablet which starts from there need not search history either.
    pub fn to_stored(&self) -> PreparationRow {
        let fallbacks = self.by_object.values().cloned().collect();
        let steps = Preparation { erasure: self.erasure, begins: Some(self.events.clone()), fallbacks };
        PreparationRow { steps: Some(steps), began_ms: self.began_ms, retired: self.retired.iter().copied().collect() }
    }
}

impl Writer {
    /// Takes a step towards an erasure of events. After the first, [`crate::Chosen::fallbacks`] gives what the others must bring.
    ///
    /// A tablet that has had no first step searches by itself when the erasure comes.
    pub fn prepare(&mut self, Preparation { erasure, begins, fallbacks }: Preparation) -> Result<()> {
        if let Some(events) = begins {
            let (choice, (by_object, retired)) = (parse_choice(&events)?, Default::default());
            self.fallbacks = Some(Fallbacks { erasure, events, choice, began_ms: now_ms(), by_object, retired });
            return Ok(());
        }
        self.fallbacks.take_if(|known| known.erasure == erasure && fallbacks.is_empty());
        let Some(known) = self.fallbacks.as_mut().filter(|known| known.erasure == erasure) else { return Ok(()) };
        let objects = self.tablet.objects.read();
        for event in fallbacks {
            let hash = object_hash(&event.kind, &event.id);
            if let Some(object) = objects.find(&event.kind, &event.id, hash).filter(|_| !known.retired.contains(&hash))
            {
                known.offer(object, event);
            }
        }
        Ok(())
    }

    /// For a replica: goes on with the preparation that its last seal had, since the feed will bring the rest.
    pub fn resume_preparation(&mut self) -> Result<()> {
        self.tablet.clone().each_meta(Meta::Preparation, |_, PreparationRow { steps, began_ms, retired }| {
            let mut steps = steps.unwrap_or_default();
            self.prepare(Preparation { erasure: steps.erasure, begins: steps.begins.take(), fallbacks: Vec::new() })?;
            if !steps.fallbacks.is_empty() {
                self.prepare(steps)?;
            }
            if let Some(known) = &mut self.fallbacks {
                (known.began_ms, known.retired) = (began_ms, retired.into_iter().collect());
            }
            Ok(())
        })
    }
}
