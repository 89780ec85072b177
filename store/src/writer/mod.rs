//! The one thread that changes a tablet.

mod fallbacks;
mod insert;
mod removal;

use std::ops::Range;
use std::sync::Arc;

use hexwake_batch::{Packer, Unpacker};
use hexwake_geo::Locator;
use hexwake_model::stored::{FenceChange, JournalEntry};
use hexwake_model::{Erasure, Offsets};
use parking_lot::RwLockWriteGuard;
use prost::Message;

use self::fallbacks::Fallbacks;
use crate::erasures::Tombstones;
use crate::fences::Judge;
use crate::format::keys::Meta;
use crate::head::Head;
use crate::objects::Due;
use crate::recent::Recent;
use crate::tablet::View;
use crate::{Batch, Counts, Error, Moves, Origin, Positions, Recovery, Result, Seal, Tablet, Verdicts};

pub struct Writer {
    tablet: Arc<Tablet>,
    positions: Positions,
    locator: Locator,
    recent: Recent,
    tombstones: Tombstones,
    /// Set while an erasure of events is being prepared.
    fallbacks: Option<Fallbacks>,
    /// Whether a seal may have left a row of such a preparation.
    has_stored_preparation: bool,
    pub(crate) judge: Judge,
    moves: Moves,
    /// For the attributes of a move's two events.
    json: [String; 2],
    /// Set if the next seal must store all latest positions. After an erasure, a start could not take them from the rows,
    /// and a sweep could not delete those.
    stores_all_latest: bool,
    /// Set if the input will not be there after a restart.
    journaling: bool,
    unsynced: JournalEntry,
    unsynced_attrs: Packer,
    /// The journal rows that the active head holds.
    journal: Range<u64>,
}

impl Writer {
    pub(crate) fn resume(tablet: Arc<Tablet>) -> Result<Self> {
        let mut writer = Self {
            positions: Positions::of(&tablet.view().sealed),
            locator: Locator::new(tablet.layout.cell_resolution()),
            recent: Recent::new(tablet.layout.shards),
            tombstones: Tombstones::default(),
            fallbacks: None,
            has_stored_preparation: true,
            judge: Judge::open(tablet.clone())?,
            moves: Moves::default(),
            json: Default::default(),
            stores_all_latest: false,
            journaling: false,
            unsynced: JournalEntry::default(),
            unsynced_attrs: Packer::default(),
            journal: 0..0,
            tablet: tablet.clone(),
        };
        tablet.each_meta(Meta::Erasure, |_, erasure| writer.tombstones.load(erasure))?;
        tablet.each_meta(Meta::Journal, |number, entry: JournalEntry| {
            let (mut batch, mut attrs) = (Batch::default(), entry.attrs.as_ref().map(Unpacker::new));
            for event in &entry.events {
                let pushed = batch.push_stored(event.view(), attrs.as_mut(), Origin::NOWHERE);
                pushed.ok_or(Error::corrupt("its journal cannot be read"))?;
            }
            writer.insert(&batch.events_from(&Offsets::default(), &Tombstones::default()), entry.rejected, None)?;
            entry.outbox.into_iter().try_for_each(|raised| writer.judge.replay(raised))?;
            entry.erasure.into_iter().try_for_each(|erasure| writer.enforce(erasure).map(drop))?;
            writer.journal = if writer.journal.is_empty() { number } else { writer.journal.start }..number + 1;
            Ok(())
        })?;
        Ok(writer)
    }

    pub fn tablet(&self) -> &Arc<Tablet> {
        &self.tablet
    }

    /// What readers can see. It is durable only after a seal or, with the journal, a [`Self::sync`].
    pub fn applied(&self) -> &Offsets {
        &self.positions.applied
    }

    pub fn positions(&self) -> &Positions {
        &self.positions
    }

    /// Every erasure that the tablet has applied or been told of.
    pub(crate) fn erasures(&self) -> impl Iterator<Item = &Erasure> {
        self.tombstones.all()
    }

    /// When the last seal was known to hold all that was in the log.
    pub fn sealed_complete_at_ms(&self) -> Option<i64> {
        self.tablet.view().sealed.complete_at_ms
    }

    /// The size of the head that is being filled.
    pub fn head_bytes(&self) -> usize {
        self.tablet.view().active.read().bytes() + self.judge.unsealed_bytes
    }

    /// Whether a frozen head has yet to be written.
    pub fn is_sealing(&self) -> bool {
        self.tablet.view().sealing.is_some()
    }

    /// From now on, journals all input, and stores no new offsets, because the log cannot replay it.
    pub fn start_journal(&mut self) {
        self.journaling = true;
    }

    pub fn is_journaling(&self) -> bool {
        self.journaling
    }

    /// Applies the records of `batch` that are not applied yet, and counts them. After an error, open
    /// the tablet anew.
    ///
    /// Fences judge the events in the batch's order: see [`Batch::sort_records`].
    pub fn apply(&mut self, batch: &Batch) -> Result<Counts> {
        let applied = self.applied().clone();
        let (events, rejected) = (batch.events_from(&applied, &self.tombstones), batch.rejected_from(&applied));
        let mut arrivals = self.has_fences().then(Vec::new);
        if self.journaling {
            self.unsynced.events.extend(events.iter().map(|event| event.bare.to_event()));
            events.iter().for_each(|event| self.unsynced_attrs.push(event.attrs));
            self.unsynced.rejected += rejected;
        }
        self.fallbacks.take_if(|fallbacks| fallbacks.is_abandoned());
        self.fallbacks.iter_mut().for_each(|fallbacks| fallbacks.before(&self.tablet.objects.read(), &events));
        let outcome = self.insert(&events, rejected, arrivals.as_mut())?;
        self.fallbacks.iter_mut().for_each(|fallbacks| fallbacks.after(&self.tablet.objects.read(), &events));
        self.positions.advance(&batch.positions);
        if let Some(arrivals) = arrivals {
            self.judge.judge(events.iter().zip(arrivals), batch.read_ms, [&applied, &self.positions.applied]);
        }
        Ok(outcome)
    }

    pub fn has_fences(&self) -> bool {
        self.judge.has_fences()
    }

    /// Applies a change, unless the tablet has it or another with its version. It is durable once
    /// [`crate::Outbox::has_secured`] says so.
    pub fn change_fences(&mut self, change: Arc<FenceChange>) -> Result<()> {
        self.judge.change(change, &self.positions.applied, self.journaling)
    }

    /// The tablet must have been told of its store's erasures before.
    pub fn recover(&mut self, step: &Recovery) -> Result<()> {
        self.judge.recover(step, &self.tombstones)
    }

    /// Since the last call.
    pub fn take_verdicts(&mut self) -> Verdicts {
        std::mem::take(&mut self.judge.verdicts)
    }

    /// Since the last call. There are none unless the tablet is watched.
    pub fn take_moves(&mut self) -> Moves {
        std::mem::take(&mut self.moves)
    }

    /// Puts on disk, in one write, all that was journaled since the last call. Its alerts then go to the outbox.
    pub fn sync(&mut self) -> Result<()> {
        if self.journaling {
            self.unsynced.outbox = self.judge.raised().to_vec();
            self.unsynced.attrs = self.unsynced_attrs.take();
        }
        if self.unsynced != JournalEntry::default() {
            let mut rows = rocksdb::WriteBatch::new();
            rows.put(
                self.tablet.keys.meta(Meta::Journal, self.journal.end),
                std::mem::take(&mut self.unsynced).encode_to_vec(),
            );
            self.tablet.write(rows)?;
            self.journal.end += 1;
        }
        self.judge.release();
        Ok(())
    }

    /// Starts a new head and returns the job of writing the old one, which any thread may do.
    ///
    /// # Panics
    /// If the previous seal has not been written.
    pub fn freeze(&mut self, complete_at_ms: Option<i64>) -> Result<Seal> {
        self.sync()?;
        let tablet = self.tablet.clone();
        let View { rows, sealed, .. } = tablet.view();
        let rewritten = rows.first().map_or(sealed.seal, |oldest| oldest.seal - 1);
        let due = if std::mem::take(&mut self.stores_all_latest) { Due::All } else { Due::StaleBy(rewritten) };
        let (number, latest_through, mut meta_rows, kinds) = {
            let mut objects = tablet.objects.write();
            let (pages, number, latest_through) = (objects.take_due_pages(due), objects.seal, objects.latest_through());
            objects.seal += 1;
            let objects = RwLockWriteGuard::downgrade(objects);
            (number, latest_through, objects.encode(&pages), objects.kinds().names().to_vec())
        };
        for erasure in self.tombstones.take_unsealed() {
            meta_rows.push((Meta::Erasure, erasure.identity(), Some(erasure.encode_to_vec())));
        }
        let preparation = self.fallbacks.as_ref().map(|known| known.to_stored().encode_to_vec());
        if std::mem::replace(&mut self.has_stored_preparation, preparation.is_some()) || preparation.is_some() {
            meta_rows.push((Meta::Preparation, 0, preparation));
        }
        let fences = self.judge.freeze(&mut meta_rows);
        let next = Arc::new(Head::with_room_of(&tablet.view().active.read()).into());
        let head = {
            let mut view = tablet.view.lock();
            assert!(view.sealing.is_none(), "one seal at a time");
            let head = std::mem::replace(&mut view.active, next);
            view.sealing.insert(head).clone()
        };
        let journal = self.journal.clone();
        self.journal.start = journal.end;
        let positions = (!self.journaling).then(|| self.positions.clone());
        let counts = *tablet.counts.lock();
        Ok(Seal {
            tablet,
            head,
            number,
            positions,
            complete_at_ms,
            counts,
            kinds,
            fences,
            meta_rows,
            latest_through,
            journal,
            mask: None,
        })
    }

    /// Seals, and empties RocksDB's own log so that the next start has nothing to replay.
    pub fn close(mut self, complete_at_ms: Option<i64>) -> Result<()> {
        self.stores_all_latest = true;
        // Rows that were kept only to replay latest positions can go after this seal.
        let sealed = self.freeze(complete_at_ms).and_then(|seal| seal.write());
        let tidied = sealed.and_then(|_| self.tablet.delete_rewritten_rows());
        self.tablet.closing.cancel();
        tidied?;
        self.tablet.flush()?;
        self.tablet.db.cancel_all_background_work(true);
        Ok(())
    }
}
