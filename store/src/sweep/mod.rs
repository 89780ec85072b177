//! Removes from the files what reads no longer show, and the events beyond an object's maximum number.
//!
//! A sweep deletes the segments that have expired, has all rows rewritten, and then replaces one segment at a time. So it
//! can stop anywhere.

mod criteria;

use std::sync::Arc;

use hexwake_batch::Block;
use rocksdb::WriteBatch;

use self::criteria::Criteria;
use crate::archive::Due;
use crate::format::keys::{Keys, Meta};
use crate::masks::Hiding;
use crate::rewrite::{self, Outputs};
use crate::segment::{Index, RunReader, Segment, kinds_of, objects_in};
use crate::{Result, Rule, Tablet};

/// With an age of this many periods or more, waiting for a whole one costs at most a quarter more disk.
const PERIODS_WORTH_WAITING: i64 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    pub now_ms: i64,
    /// Remove every event that is past its age, without waiting for the rest of its period, and merge the periods that
    /// have ended.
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

/// What a sweep does about the segments in the archive.
#[derive(Clone, Copy)]
pub enum Duty<'a> {
    /// It replaces them with files, and calls this to have those archived before they fill the disk.
    Keeper(&'a dyn Fn() -> Result<()>),
    /// It leaves them to another replica, and goes on hiding what they should lose.
    Replica,
}

impl Duty<'_> {
    fn may_change(self, segment: &Segment) -> bool {
        matches!(self, Self::Keeper(_)) || segment.archived().is_none()
    }
}

impl Tablet {
    pub fn needs_sweep(&self) -> bool {
        let has_rule = self.kinds().iter().any(|kind| self.retention.rule(kind) != Rule::default());
        let has_unused_kind = self.objects.read().kinds().unused().next().is_some();
        has_rule || has_unused_kind || self.hides_events()
    }

    /// Whether its files may hold events of an erasure, or of an object that has expired.
    pub fn hides_events(&self) -> bool {
        let view = self.view();
        !view.retired.is_empty() || !view.masks.all().is_empty()
    }

    /// Sweeps the sealed events, and returns how many it removed. One thread at a time may.
    pub fn sweep(&self, sweep: Sweep) -> Result<u64> {
        self.sweep_as(Duty::Keeper(&|| self.archive(Due { now_ms: sweep.now_ms, all: true })), sweep)
    }

    pub fn sweep_as(&self, duty: Duty<'_>, sweep: Sweep) -> Result<u64> {
        let merging = self.merging.lock();
        let seal = self.view().sealed.seal;
        let retired = self.objects.read().retired_by(seal);
        // This comes first because it needs no room, and may make the room for the rest.
        let mut removed = self.delete_expired_segments(duty, sweep)?;
        removed += self.rewrite_all_rows()?;
        removed += self.delete_expired_segments(duty, sweep)?;
        let kinds = self.kinds_by_number();
        let criteria = Criteria::new(self, sweep, &kinds, &retired)?;
        let (mut failure, mut is_whole) = (None, true);
        let segments = self.view().segments.to_vec();
        for segment in segments {
            self.closing.check()?;
            // A damaged segment does not keep the others from being swept.
            let was_archived = segment.archived().is_some();
            match self.sweep_segment(segment, &criteria, duty) {
                Ok(Some(events)) => removed += events,
                Ok(None) => is_whole = false,
                Err(error) => failure = failure.or(Some(error)),
            }
            if let Duty::Keeper(archive) = duty
                && was_archived
                && self.is_round_due(sweep.now_ms)
            {
                archive()?;
            }
        }
        failure.map_or(Ok(()), Err)?;
        if !is_whole {
            return Ok(removed);
        }
        self.drop_masks_through(seal)?;
        if sweep.exact {
            self.merge_ended(sweep.now_ms)?;
        }
        drop(merging);

        // A read in flight may still name these objects, and holds on to the old rows and files.
        self.wait_for_reads()?;
        self.delete_rewritten_rows()?;
        // Earlier versions of the pages of objects hold their names and last positions.
        self.purge(self.default_family(), &self.keys.all_meta())?;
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

    fn drop_masks_through(&self, seal: u32) -> Result<()> {
        let mut rows = WriteBatch::new();
        for mask in self.view().masks.all().iter().filter(|mask| mask.seal <= seal) {
            rows.delete(self.keys.meta(Meta::Mask, mask.seal.into()));
        }
        if rows.is_empty() {
            return Ok(());
        }
        self.commit_with(rows, |view| view.masks = view.masks.within(seal + 1..), |_| ())
    }

    /// Returns how many events it removed.
    fn delete_expired_segments(&self, duty: Duty<'_>, sweep: Sweep) -> Result<u64> {
        let segments = self.view().segments;
        let rules: Vec<_> = self.kinds_by_number().iter().map(|kind| self.retention.rule(kind)).collect();
        let has_expired = |segment: &&Arc<Segment>| {
            let mut rules = kinds_of(&segment.info).map(|kind| rules[usize::from(kind)]);
            rules.all(|rule| !rule.intersection && segment.info.last_ms < sweep.old_before_ms(rule, self.keys))
        };
        let expired: Vec<_> =
            segments.iter().filter(|segment| duty.may_change(segment)).filter(has_expired).cloned().collect();
        if !expired.is_empty() {
            self.swap_segments(&expired, Vec::new(), |_| ())?;
        }
        Ok(expired.iter().map(|segment| segment.info.events).sum())
    }

    /// Returns how many events it removed. `None` if it has left some for another replica to remove.
    fn sweep_segment(&self, segment: Arc<Segment>, criteria: &Criteria<'_>, duty: Duty<'_>) -> Result<Option<u64>> {
        let (old, mut outputs) = (std::slice::from_ref(&segment), Outputs::in_place_of(self, &segment));
        let all_masks = outputs.masks.clone();
        let masks = all_masks.of_segment(&segment.info);
        let is_suspect = !masks.is_empty()
            || !objects_in(&segment.info, criteria.retired).is_empty()
            || kinds_of(&segment.info).any(|kind| segment.info.first_ms < criteria.some_before_ms(kind));
        let parts = segment.parts().iter().filter(|_| is_suspect);
        let mut answers = parts.map(|part| segment.read(part, |index| self.has_removals(index, criteria, masks)));
        if !answers.find(|answer| !matches!(answer, Ok(false))).unwrap_or(Ok(false))? {
            return Ok(Some(0));
        }
        if !duty.may_change(&segment) {
            return Ok(None);
        }
        rewrite::copy(self, old, &all_masks, |kind, row, attrs| {
            if criteria.removes(kind, &row, attrs) { Ok(()) } else { outputs.push(kind, row, attrs) }
        })?;
        let new = outputs.finish()?;
        let kept: u64 = new.iter().map(|segment| segment.info.events).sum();
        self.swap_segments(old, new, |_| ())?;
        Ok(Some(segment.info.events - kept))
    }

    fn has_removals(&self, index: &Index<'_>, criteria: &Criteria<'_>, masks: Hiding<'_>) -> Result<bool> {
        let (mut reader, mut block) = (RunReader::default(), Block::default());
        for run in index.runs()?.iter() {
            let next_retired =
                criteria.retired.get(criteria.retired.partition_point(|object| *object < run.first_object));
            if run.first_ms < criteria.some_before_ms(run.kind)
                || next_retired.is_some_and(|object| *object <= run.last_object)
                || masks.may_hide(run.first_object..=run.last_object, run.span())
            {
                self.closing.check()?;
                reader.read_shown(index, &[*run], masks, &mut block)?;
                let goes = |(row, attrs)| criteria.removes(run.kind, &row, attrs);
                if block.rows.len() < usize::from(run.rows) || block.iter().any(goes) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
