//! Rewrites rows into segments, and small segments into larger ones.
//!
//! Every few minutes the active generation of rows is frozen, and seals go on in a new one. The frozen rows become
//! segments, a period at a time. Each step writes its files, and then swaps them for their sources in one synced write.
//! So a crash leaves either the sources or the segments, and at most some files that nothing lists.

mod merge;
mod outputs;
mod rows;

use rocksdb::WriteBatch;

pub(crate) use self::merge::{Cursor, copy};
pub(crate) use self::outputs::Outputs;
use crate::format::keys::Keys;
use crate::format::state::StateExt;
use crate::{Result, Tablet};

/// Five minutes, by default. Longer leaves more slow rows to read, and shorter makes more small segments to merge.
const SEALS_PER_GENERATION: u32 = 10;
/// Each period costs a read some seeks, and devices with broken clocks can bring thousands.
const MAX_PERIODS: usize = 32;
/// After an import, this many are worth rewriting at once.
const MIN_IDLE_EVENTS: u64 = 50_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Events are coming in.
    Busy,
    /// None has come for a while.
    Idle,
}

impl Tablet {
    /// Does the next step of rewriting that is due, and returns whether there was one. One thread at a time may
    /// rewrite or sweep.
    pub fn rewrite(&self, now_ms: i64, pace: Pace) -> Result<bool> {
        let state = self.view().sealed;
        if state.frozen.is_some() {
            return self.rewrite_frozen().map(|_| true);
        }
        let events: u64 = state.periods.iter().map(|period| period.events).sum();
        let is_due = state.seal - state.frozen_at_seal >= SEALS_PER_GENERATION
            || state.periods.len() > MAX_PERIODS
            || pace == Pace::Idle && events >= MIN_IDLE_EVENTS;
        if events > 0 && is_due {
            return self.commit(WriteBatch::new(), StateExt::freeze).map(|()| true);
        }
        self.merge_some(now_ms, false)
    }

    /// Whether a seal would leave enough rows to rewrite while it is idle.
    pub fn is_worth_sealing(&self) -> bool {
        let view = self.view();
        let events = self.counts().events;
        events > view.sealed.events() && events - view.sealed.segment_events.min(events) >= MIN_IDLE_EVENTS
    }

    /// Rewrites all rows that are sealed so far, and returns how many erased events it dropped.
    pub(crate) fn rewrite_all_rows(&self) -> Result<u64> {
        let finish_frozen = || {
            let mut dropped = 0;
            while self.view().sealed.frozen.is_some() {
                dropped += self.rewrite_frozen()?;
            }
            Ok::<_, crate::Error>(dropped)
        };
        let dropped = finish_frozen()?;
        let state = self.view().sealed;
        if !state.periods.is_empty() || !state.unpurged.is_empty() {
            self.commit(WriteBatch::new(), StateExt::freeze)?;
        }
        Ok(dropped + finish_frozen()?)
    }

    /// Leaves each period that has ended in as few segments as it can have.
    pub(crate) fn merge_ended(&self, now_ms: i64) -> Result<()> {
        while self.merge_some(now_ms, true)? {}
        Ok(())
    }

    /// Rewrites the first periods of the frozen generation, and deletes their rows. Returns how many erased events it dropped.
    fn rewrite_frozen(&self) -> Result<u64> {
        let state = self.view().sealed;
        let keys = Keys { second_prefix: !state.second_prefix, ..self.keys };
        let periods = state.frozen.as_ref().map_or(&[][..], |frozen| &frozen.periods);
        let (count, segments) = rows::rewrite_first(self, keys, periods)?;
        let kept: u64 = segments.iter().map(|segment| segment.info.events).sum();
        let dropped = periods[..count].iter().map(|period| period.events).sum::<u64>() - kept;
        self.swap_segments(&[], segments, |state| {
            drop(state.frozen.as_mut().map(|frozen| frozen.periods.drain(..count)))
        })?;

        // A read makes its iterator only when it needs one, so the rows must stay for as long as its view lists them.
        self.wait_for_reads()?;
        let next = periods.get(count).map(|period| period.number);
        let mut batch = WriteBatch::new();
        let ranges = keys.rows_before(next);
        ranges.iter().for_each(|keys| batch.delete_range(&keys.start, &keys.end));
        self.write(batch)?;
        if next.is_some() {
            return ranges.iter().try_for_each(|keys| self.purge(keys)).map(|()| dropped);
        }
        let [areas, _, tracks] = ranges;
        self.purge(&(areas.start..tracks.end))?;
        self.commit(WriteBatch::new(), |state| state.frozen = None).map(|()| dropped)
    }
}
