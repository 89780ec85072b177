//! The erasures that a tablet has applied. They keep erased events out when a log is read again.

use foldhash::HashMap;
use hexwake_model::stored::{EventChoice, Judgement};
use hexwake_model::{Erasure, EventFilter, Offsets, object_hash};
use smallvec::SmallVec;

use crate::batch::Incoming;
use crate::fences::drop_events;
use crate::{Error, Origin, Positions, Result};

#[derive(Default)]
pub struct Tombstones {
    /// By the object's hash.
    by_object: HashMap<u64, SmallVec<[Erasure; 1]>>,
    /// Those of chosen events.
    choices: Vec<(Erasure, EventFilter)>,
    /// The furthest that any of those reaches, in offsets and in time. Nearly every record is past both.
    choices_end: (Offsets, Option<i64>),
    /// Those that the next seal must write.
    unsealed: Vec<Erasure>,
}

impl Tombstones {
    pub fn contains(&self, erasure: &Erasure) -> bool {
        let of_object = self.by_object.get(&erasure.object_hash).into_iter().flatten();
        let mut known =
            of_object.chain(self.choices.iter().map(|(known, _)| known).filter(|_| erasure.events.is_some()));
        known.any(|known| known.identity() == erasure.identity())
    }

    pub fn all(&self) -> impl Iterator<Item = &Erasure> {
        self.by_object.values().flatten().chain(self.choices.iter().map(|(erasure, _)| erasure))
    }

    /// Adds one that is on disk.
    pub fn load(&mut self, erasure: Erasure) -> Result<()> {
        let Some(choice) = choice_of(&erasure)? else {
            self.by_object.entry(erasure.object_hash).or_default().push(erasure);
            return Ok(());
        };
        let (offsets, at_ms) = &mut self.choices_end;
        offsets.extend(Offsets::from_stored(&erasure.offsets).iter());
        *at_ms = erasure.at_ms.max(*at_ms);
        self.choices.push((erasure, choice));
        Ok(())
    }

    pub fn add(&mut self, mut erasure: Erasure) -> Result<()> {
        if erasure.events.is_some() {
            // A feed or a backup may still have one of format 2.
            erasure.conceal();
            if !self.contains(&erasure) {
                self.load(erasure.clone())?;
                self.unsealed.push(erasure);
            }
            return Ok(());
        }
        let known = self.by_object.entry(erasure.object_hash).or_default();
        match known.iter_mut().find(|known| known.identity() == erasure.identity()) {
            // An old erasure has its time only in the copy that was read from its topic.
            Some(known) if known.at_ms.is_none() && erasure.at_ms.is_some() => known.clone_from(&erasure),
            Some(_) => return Ok(()),
            None => known.push(erasure.clone()),
        }
        self.unsealed.push(erasure);
        Ok(())
    }

    pub fn take_unsealed(&mut self) -> Vec<Erasure> {
        std::mem::take(&mut self.unsealed)
    }

    /// Takes out of a judgement the objects and the events that were erased after it.
    pub fn redact(&self, judgement: &mut Judgement) {
        let judged = Offsets::from_stored(judgement.judged.as_ref().map_or(&[], |range| &range.offsets));
        let is_later = |erasure: &Erasure| Offsets::from_stored(&erasure.offsets).reach(&judged);
        judgement.objects.retain_mut(|object| {
            let mut of_object = self.by_object.get(&object_hash(&object.kind, &object.id)).into_iter().flatten();
            let mut is_gone = of_object.any(|erasure| erasure.is_of(&object.kind, &object.id) && is_later(erasure));
            for (erasure, choice) in &self.choices {
                if choice.names(&object.kind, &object.id) && is_later(erasure) {
                    is_gone |= choice.takes_whole_objects();
                    drop_events(object, choice);
                }
            }
            !is_gone
        });
    }

    #[inline]
    pub(crate) fn covers(&self, event: &Incoming<'_>) -> bool {
        let Incoming { bare, origin, .. } = event;
        let covers = |erasure: &Erasure| was_written_before(*origin, erasure) && erasure.is_of(bare.kind, bare.id);
        self.by_object.get(&event.object_hash).is_some_and(|erasures| erasures.iter().any(covers))
            || !self.choices.is_empty() && self.has_chosen(event)
    }

    fn has_chosen(&self, &Incoming { bare, attrs, origin, .. }: &Incoming<'_>) -> bool {
        let (offsets, at_ms) = &self.choices_end;
        let covers = |(erasure, choice): &(Erasure, EventFilter)| {
            was_written_before(origin, erasure) && choice.includes_if(bare, |condition| attrs.pass(condition))
        };
        (origin.is_before(offsets) || Some(origin.ts_ms) <= *at_ms) && self.choices.iter().any(covers)
    }
}

/// `None` if it is of an object.
pub fn choice_of(erasure: &Erasure) -> Result<Option<EventFilter>> {
    erasure.events.as_ref().map(parse_choice).transpose()
}

pub fn parse_choice(events: &EventChoice) -> Result<EventFilter> {
    let refused = |why| Error::Refused(format!("an erasure cannot be applied, so it may be a newer Hexwake's: {why}"));
    EventFilter::of_erasure(events).map_err(refused)
}

/// Offsets decide in the logs that the erasure's store had read. In any other, only the record's timestamp can.
fn was_written_before(record: Origin, erasure: &Erasure) -> bool {
    let mut in_log = erasure.offsets.iter().filter(|offset| offset.log == record.partition.log).peekable();
    match in_log.peek() {
        Some(_) => in_log.any(|offset| offset.partition == record.partition.index && record.offset < offset.next),
        None => record.ts_ms > 0 && Some(record.ts_ms) <= erasure.at_ms,
    }
}

/// Whether a tablet that has no tombstone for an erasure may hold events that were written after it. Those must stay.
///
/// That is so for a tablet from before tombstones, and for another store on the same topic. `complete_at_ms` is when
/// the tablet last held all that was in its logs.
pub fn is_past(erasure: &Erasure, tablet: &Positions, complete_at_ms: Option<i64>) -> bool {
    if tablet.moved_at_ms.is_some() && tablet.moved_at_ms < erasure.at_ms {
        return false;
    }
    let erased = Offsets::from_stored(&erasure.offsets);
    let has_run_since = complete_at_ms.is_some() && complete_at_ms >= erasure.at_ms;
    tablet.applied.iter().any(|(partition, next)| {
        // Offsets in a log that the erasure does not know may be from before it or after it.
        next > erased.get(partition).unwrap_or(0) && (erased.has_log(partition.log) || has_run_since)
    })
}
