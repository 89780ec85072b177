//! Gives a tablet the fences and visits that it has not come by through its own stream: from the state topic after a
//! crash or a restore, from the journal of `dev`, and from the old tablets of a reshard.

use std::sync::Arc;

use hexwake_model::stored::{JudgedRange, Judgement, Offset, OutboxEntry, StreamPosition};
use hexwake_model::{Layout, Offsets};
use prost::Message;

use super::catalog::Entry;
use super::judge::{Judge, entry_of};
use super::visits::Visitor;
use crate::erasures::Tombstones;
use crate::{Error, Result, Tablet};

/// A step of a recovery. All come before the tablet's first command.
pub enum Recovery {
    /// Some that Kafka has of one stream, in order. Those that the tablet has are passed over.
    Judgements(Arc<[Judgement]>),
    /// The last step. `newest` is the store's tablet with the latest version of the fences.
    Finish { newest: Arc<Tablet> },
}

fn is_of_same_objects(a: &JudgedRange, b: &JudgedRange) -> bool {
    (a.shards, a.shard, a.by_group) == (b.shards, b.shard, b.by_group)
}

impl Tablet {
    /// Whether, as it was last sealed, it has yet to read some of these records, and does not know that they have been judged.
    pub fn would_judge_again(&self, range: &JudgedRange) -> bool {
        let state = self.view().sealed;
        let judged = state.fences.iter().flat_map(|fences| &fences.judged).find(|own| is_of_same_objects(own, range));
        let (read, judged) = (Offsets::from_stored(&state.offsets), judged.map_or(&[][..], |own| &own.offsets));
        let judged = Offsets::from_stored(judged);
        Offsets::from_stored(&range.offsets).iter().any(|(partition, next)| {
            read.has_log(partition.log) && read.get(partition).max(judged.get(partition)).unwrap_or(0) < next
        })
    }
}

impl Judge {
    pub fn recover(&mut self, step: &Recovery, erased: &Tombstones) -> Result<()> {
        match step {
            Recovery::Judgements(judgements) => {
                for judgement in judgements.iter() {
                    self.note_judged(judgement.judged.clone().unwrap_or_default());
                    if self.advance(judgement.stream, judgement.number) {
                        self.adopt(judgement, erased)?;
                    }
                }
            }
            Recovery::Finish { newest } => {
                self.copy_fences(newest)?;
                self.tablet.fences.summary.lock().ancestors.clear();
            }
        }
        self.release();
        Ok(())
    }

    /// Takes note that Kafka has a stream up to `number`. Returns whether that judgement is news to this tablet.
    fn advance(&mut self, stream: u64, number: u64) -> bool {
        let Tablet { fences, outbox, .. } = &*self.tablet;
        let mut summary = fences.summary.lock();
        let known = match summary.ancestors.iter_mut().find(|ancestor| ancestor.stream == stream) {
            Some(ancestor) => {
                outbox.drop_inherited(stream, number);
                &mut ancestor.number
            }
            None => {
                outbox.note_published(number, None);
                &mut self.number
            }
        };
        std::mem::replace(known, number.max(*known)) < number
    }

    fn note_judged(&mut self, new: JudgedRange) {
        match self.judged.iter_mut().find(|range| is_of_same_objects(range, &new)) {
            Some(range) => {
                range.offsets = Offsets::from_stored(&[&range.offsets[..], &new.offsets].concat()).to_stored()
            }
            None => self.judged.push(new),
        }
    }

    fn adopt(&mut self, judgement: &Judgement, erased: &Tombstones) -> Result<()> {
        if let Some(change) = judgement.change.as_ref().filter(|change| change.version > self.fences_version.0) {
            // After a reshard, only tablet 0 may hear of every change. The others then copy its fences.
            if self.tablet.shard() == 0 || change.version == self.fences_version.0 + 1 {
                self.apply_change(&Arc::new(change.clone()))?;
            }
        }
        let (layout, shard) = (self.tablet.layout, self.tablet.shard());
        let own = judgement.objects.iter().filter(|object| layout.shard_of(&object.kind, &object.id) == shard);
        let mut own =
            Judgement { judged: judgement.judged.clone(), objects: own.cloned().collect(), ..Judgement::default() };
        erased.redact(&mut own);
        own.objects.iter().for_each(|object| self.visitors.replace(object));
        Ok(())
    }

    /// Takes an entry of the journal, whose events are stored again without being judged.
    pub fn replay(&mut self, entry: OutboxEntry) -> Result<()> {
        let unreadable = |_| Error::corrupt("its journal cannot be read");
        self.adopt(&Judgement::decode(&entry.judgement[..]).map_err(unreadable)?, &Tombstones::default())?;
        self.number = entry.number;
        self.raised.push(entry);
        self.release();
        Ok(())
    }

    /// A crash or a backup can fall between two tablets' copies of one change.
    fn copy_fences(&mut self, newest: &Tablet) -> Result<()> {
        let theirs = newest.fences.summary();
        let Some(store_id) = theirs.store_id.filter(|_| theirs.version > self.fences_version.0) else { return Ok(()) };
        self.join(store_id, None)?;
        self.take_fences_of(newest)
    }

    fn take_fences_of(&mut self, other: &Tablet) -> Result<()> {
        let all = |tablet: &Tablet| Vec::from_iter(tablet.fences.catalog.read().all(tablet.shard()).cloned());
        let lacks = |tablet: &Tablet, entry: &Entry| {
            let catalog = tablet.fences.catalog.read();
            catalog.with_id(entry.fence.id, tablet.shard()).is_none_or(|own| own.encoded != entry.encoded)
        };
        let version = other.fences.summary().version;
        let mut missing = all(other);
        missing.retain(|entry| lacks(&self.tablet, entry));
        for part in missing.chunks(4096) {
            self.edit(std::iter::empty(), &Vec::from_iter(part.iter().map(|entry| entry.stored())), (version, None))?;
        }
        let mut surplus = all(&self.tablet);
        surplus.retain(|entry| lacks(other, entry));
        self.edit(surplus.iter().map(|entry| entry.fence.name.as_str()), &[], (version, None))
    }

    /// Makes this empty tablet of a new store the heir of the `sources`, for the objects that are now its own.
    pub fn inherit(&mut self, sources: &[&Self], store_id: u64, applied: &Offsets) -> Result<()> {
        let newest = sources.iter().max_by_key(|source| source.fences_version.0).expect("a store has tablets");
        let Some(old_store_id) = newest.tablet.fences.summary().store_id else { return Ok(()) };
        let position_of = |source: &Self| source.tablet.stream_position(old_store_id);
        let (layout, shard) = (self.tablet.layout, self.tablet.shard());
        let offset: Option<Offset> = position_of(sources[shard as usize % sources.len()]).offset;
        self.join(store_id, offset)?;
        self.take_fences_of(&newest.tablet)?;

        let mut ancestors = newest.tablet.fences.summary().ancestors;
        for source in sources {
            let position = position_of(source);
            ancestors.push(position);
            source.judged.iter().cloned().for_each(|range| self.note_judged(range));
            // Its records in the state topic must not pass for those of a store that has gone further.
            let Layout { shards, by_group, .. } = source.tablet.layout;
            let offsets = source.tablet.view().sealed.offsets.clone();
            self.note_judged(JudgedRange { shards, shard: source.tablet.shard(), offsets, by_group });
            let own =
                source.visitors.iter().map(Visitor::to_stored).filter(|it| layout.shard_of(&it.kind, &it.id) == shard);
            own.for_each(|object| self.visitors.replace(&object));
            for waiting in source.tablet.outbox.first(usize::MAX) {
                let own = waiting.alerts.iter().filter(|alert| {
                    alert.key.split_once('/').is_some_and(|(kind, id)| layout.shard_of(kind, id) == shard)
                });
                let inherited = waiting.inherited.or(Some(StreamPosition { number: waiting.number, ..position }));
                let entry = entry_of(&self.next_judgement(applied), own.cloned().collect());
                self.raised.push(OutboxEntry { inherited, read_ms: waiting.read_ms, ..entry });
            }
        }
        self.tablet.fences.summary.lock().ancestors = ancestors;
        self.release();
        Ok(())
    }
}
