//! Removes from the files what reads no longer show, and the events beyond an object's maximum number.
//!
//! Each write of a sweep removes events from their area and track rows together, so it can stop anywhere.

mod criteria;
mod rewrite;

use std::sync::Arc;
use std::time::Duration;

use rocksdb::WriteBatch;

use self::criteria::Criteria;
use crate::format::keys::Keys;
use crate::format::state::StateExt;
use crate::{Result, Rule, Tablet};

/// With an age of this many periods or more, waiting for a whole one costs at most a quarter more disk.
const PERIODS_WORTH_WAITING: i64 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    pub now_ms: i64,
    /// Remove every event that is past its age, and do not wait for the rest of its period to be.
    pub exact: bool,
}

impl Sweep {
    /// The events before this are old enough to remove.
    pub(crate) fn old_before_ms(self, rule: Rule, keys: Keys) -> i64 {
        match rule.max_age.map(|age| age.as_millis() as i64) {
            None => i64::MIN,
            Some(age_ms) if self.exact || age_ms < PERIODS_WORTH_WAITING * keys.period_ms => self.now_ms - age_ms,
            Some(age_ms) => keys.times_of(keys.period_of(self.now_ms - age_ms)).start,
        }
    }
}

impl Tablet {
    pub fn needs_sweep(&self) -> bool {
        let has_rule = self.kinds().iter().any(|kind| self.retention.rule(kind) != Rule::default());
        let has_unused_kind = self.objects.read().kinds().unused().next().is_some();
        let view = self.view();
        has_rule || has_unused_kind || !view.retired.is_empty() || !view.sealed.unpurged.is_empty()
    }

    /// Sweeps the sealed events, and returns how many it removed. One thread at a time may.
    pub fn sweep(&self, sweep: Sweep) -> Result<u64> {
        let sealed = self.view().sealed;
        let retired = self.objects.read().retired_by(sealed.seal);
        let criteria = Criteria::new(self, sweep, &sealed.kinds, &retired)?;
        let mut removed = 0;
        for period in sealed.periods.iter().map(|period| period.number) {
            self.closing.check()?;
            removed += match self.drop_period(period, &criteria)? {
                Some(dropped) => dropped,
                None => rewrite::period(self, period, sealed.seal, &criteria)?,
            };
        }
        self.purge_removed()?;

        // A read in flight may still name these objects, and holds on to the old files.
        self.wait_for_reads()?;
        for numbers in retired.chunks(crate::read::OBJECTS_PER_LOCK) {
            let mut objects = self.objects.write();
            objects.free(numbers);
            self.view.lock().retired = Arc::new(objects.retired());
        }
        let unused = self.objects.write().kinds_mut().remove_unused();
        if !unused.is_empty() {
            // A read in flight may have chosen one of these kinds by its number, and would take a new kind for it.
            self.wait_for_reads()?;
            self.objects.write().kinds_mut().release(unused);
        }
        Ok(removed)
    }

    /// Waits for the reads that have begun so far.
    fn wait_for_reads(&self) -> Result<()> {
        let readers = std::mem::take(&mut self.view.lock().readers);
        while Arc::strong_count(&readers) > 1 {
            self.closing.check()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// `None` unless the whole period has expired.
    fn drop_period(&self, number: i32, criteria: &Criteria<'_>) -> Result<Option<u64>> {
        // A seal could bring a kind that is kept for longer.
        let _no_seal = self.committing.lock();
        if self.keys.times_of(number).end > criteria.all_before_ms(&self.view().sealed.kinds) {
            return Ok(None);
        }
        let (ranges, mut rows) = (self.keys.period(number), WriteBatch::new());
        ranges.iter().for_each(|keys| rows.delete_range(&keys.start, &keys.end));
        self.commit(rows, false, |state| {
            ranges.iter().for_each(|keys| state.note_unpurged(&keys.start, &keys.end));
            Some(state.remove_events(number, u64::MAX))
        })
    }

    fn purge_removed(&self) -> Result<()> {
        let unpurged = self.view().sealed.unpurged.clone();
        if !unpurged.is_empty() {
            unpurged.iter().try_for_each(|keys| self.purge(&keys.first, &keys.last))?;
            self.commit(WriteBatch::new(), false, |state| {
                state.unpurged.clear();
                self.first_listed_ms().map(|first_ms| state.note_first(first_ms))
            })??;
        }
        // Earlier versions of the pages of objects hold their names and last positions.
        let meta = self.keys.all_meta();
        self.purge(&meta.start, &meta.end)
    }

    fn first_listed_ms(&self) -> Result<Option<i64>> {
        let mut rows = self.db.raw_iterator();
        rows.seek(self.keys.directory_start());
        let page = rewrite::row_under(&rows, self.keys)?.filter(|(key, _)| key.series.is_directory());
        Ok(page.map(|(key, _)| key.start_ms))
    }
}
