//! The one thread that changes a tablet.

use std::ops::Range;
use std::sync::Arc;

use hexwake_model::geo::Locator;
use hexwake_model::{EventRef, Offsets, object_hash};
use prost::Message;

use crate::format::keys::Meta;
use crate::format::meta::{JournalEntry, State};
use crate::repeats::{Late, mark_stored};
use crate::{Batch, Counts, Error, Result, Seal, Tablet};

pub struct Writer {
    tablet: Arc<Tablet>,
    applied: Offsets,
    locator: Locator,
    /// Set if the input will not be there after a restart.
    journaling: bool,
    unsynced: JournalEntry,
    /// The journal rows that the active head holds.
    journal: Range<u64>,
}

impl Writer {
    pub(crate) fn resume(tablet: Arc<Tablet>) -> Result<Self> {
        let mut writer = Self {
            applied: Offsets::from_wire(&tablet.view().sealed.offsets),
            locator: Locator::new(tablet.layout.cell_resolution()),
            journaling: false,
            unsynced: JournalEntry::default(),
            journal: 0..0,
            tablet: tablet.clone(),
        };
        let mut rows = tablet.db.raw_iterator();
        rows.seek(tablet.keys.meta(Meta::Journal, 0));
        while let Some((number, value)) =
            rows.item().and_then(|(key, value)| Some((tablet.keys.parse_meta(Meta::Journal, key)?, value)))
        {
            let entry = JournalEntry::decode(value).map_err(|_| Error::Corrupt("its journal cannot be read"))?;
            writer.insert(
                entry.events.iter().map(|event| (event.view(), object_hash(&event.kind, &event.id))),
                entry.rejected,
            )?;
            writer.journal = if writer.journal.is_empty() { number } else { writer.journal.start }..number + 1;
            rows.next();
        }
        rows.status()?;
        Ok(writer)
    }

    pub fn tablet(&self) -> &Arc<Tablet> {
        &self.tablet
    }

    /// What readers can see. It is durable only after a seal or, with the journal, a [`Self::sync`].
    pub fn applied(&self) -> &Offsets {
        &self.applied
    }

    /// When the last seal was known to hold all that was in the log.
    pub fn sealed_complete_at_ms(&self) -> Option<i64> {
        self.tablet.view().sealed.complete_at_ms
    }

    /// The size of the head that is being filled.
    pub fn head_bytes(&self) -> usize {
        self.tablet.view().active.read().bytes()
    }

    /// From now on, journals all input, and stores no new offsets, because the log cannot replay it.
    pub fn start_journal(&mut self) {
        self.journaling = true;
    }

    /// Applies the records of `batch` that are not applied yet, and counts them. After an error, open
    /// the tablet anew.
    pub fn apply(&mut self, batch: &Batch) -> Result<Counts> {
        let applied = self.applied.clone();
        let rejected = batch.rejected_from(&applied);
        if self.journaling {
            self.unsynced.events.extend(batch.events_from(&applied).map(|(event, _)| event.to_event()));
            self.unsynced.rejected += rejected;
        }
        let outcome = self.insert(batch.events_from(&applied), rejected)?;
        self.applied.extend(batch.reaches.iter());
        Ok(outcome)
    }

    fn insert<'a>(&mut self, events: impl Iterator<Item = (EventRef<'a>, u64)>, rejected: u64) -> Result<Counts> {
        let tablet = &*self.tablet;
        let view = tablet.view();
        let mut outcome = Counts { rejected, ..Counts::default() };
        let mut late = Vec::new();
        {
            let (mut objects, mut head) = (tablet.objects.write(), view.active.write());
            for (event, hash) in events {
                let object = match objects.find(event.kind, event.id, hash) {
                    None => objects.add(event, hash, tablet.keys.period_of(event.ts_ms))?,
                    // Newer than its object's newest, so it cannot be a repeat.
                    Some(object) if event.ts_ms > objects.get(object).ts_ms => {
                        objects.set_newest(object, event);
                        object
                    }
                    Some(object) => {
                        late.push(Late { object, event, stored: false });
                        continue;
                    }
                };
                head.push(event, object, objects.get(object).kind, self.locator.cell(event.point).into(), true);
                outcome.events += 1;
            }
        }

        if !late.is_empty() {
            // This may read the disk, so no lock is held.
            mark_stored(tablet, &view, &mut late)?;
            let (mut objects, mut head) = (tablet.objects.write(), view.active.write());
            for Late { object, event, stored } in late {
                if stored || head.contains(object, event) {
                    outcome.repeats += 1;
                    continue;
                }
                objects.note_late(object, event, tablet.keys.period_of(event.ts_ms));
                head.push(event, object, objects.get(object).kind, self.locator.cell(event.point).into(), false);
                outcome.events += 1;
            }
        }

        let mut counts = tablet.counts.lock();
        counts.events += outcome.events;
        counts.repeats += outcome.repeats;
        counts.rejected += rejected;
        Ok(outcome)
    }

    /// Puts on disk, in one write, all that was journaled since the last call.
    pub fn sync(&mut self) -> Result<()> {
        if self.unsynced != JournalEntry::default() {
            let mut rows = rocksdb::WriteBatch::new();
            rows.put(
                self.tablet.keys.meta(Meta::Journal, self.journal.end),
                std::mem::take(&mut self.unsynced).encode_to_vec(),
            );
            self.tablet.write_durably(rows)?;
            self.journal.end += 1;
        }
        Ok(())
    }

    /// Starts a new head and returns the job of writing the old one, which any thread may do.
    ///
    /// # Panics
    /// If the previous seal has not been written.
    pub fn freeze(&mut self, complete_at_ms: Option<i64>) -> Result<Seal> {
        self.sync()?;
        let tablet = self.tablet.clone();
        let pages = tablet.objects.write().take_changes();
        let (head, previous) = {
            let mut view = tablet.view.lock();
            assert!(view.sealing.is_none(), "one seal at a time");
            let head = std::mem::take(&mut view.active);
            view.sealing = Some(head.clone());
            (head, view.sealed.clone())
        };
        let (Counts { events, repeats, rejected }, span) = (tablet.counts(), tablet.span());
        let state = State {
            seal: previous.seal + 1,
            offsets: if self.journaling { previous.offsets.clone() } else { self.applied.to_wire() },
            events,
            repeats,
            rejected,
            kinds: tablet.kinds(),
            first_ms: span.as_ref().map(|span| *span.start()),
            last_ms: span.as_ref().map(|span| *span.end()),
            complete_at_ms,
            ..State::clone(&previous)
        };
        let journal = self.journal.clone();
        self.journal.start = self.journal.end;
        Ok(Seal { tablet, head, state, pages, journal })
    }

    /// Seals, and empties RocksDB's own log so that the next start has none to replay.
    pub fn close(mut self, complete_at_ms: Option<i64>) -> Result<()> {
        self.freeze(complete_at_ms)?.write()?;
        self.tablet.db.flush()?;
        self.tablet.db.cancel_all_background_work(true);
        Ok(())
    }
}
