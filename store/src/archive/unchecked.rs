//! Late events that came while the archive could not say whether it has them already.
//!
//! Ingest does not wait for it. They are stored, and the segments that could not be asked are marked as *unchecked*. No read
//! uses those until the repeats have been dropped again, so none sees an event twice.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hexwake_batch::Block;
use hexwake_model::Point;
use rocksdb::WriteBatch;

use crate::masks::Masks;
use crate::rewrite::{self, Outputs};
use crate::segment::{RunReader, Segment, kinds_of, objects_in};
use crate::{Result, Tablet};

type Events = HashSet<(i64, Point, String)>;

/// Adds those of an object that the segment shows.
fn add_events(segment: &Segment, masks: &Masks, object: u32, events: &mut Events) -> Result<()> {
    let (mut reader, mut block, masks) = (RunReader::default(), Block::default(), masks.of_segment(&segment.info));
    segment.read_all(|index| {
        reader.forget_file();
        for run in index.runs_of(&Vec::from_iter(kinds_of(index.info).map(|kind| (kind, object))))? {
            reader.read_shown(index, &[run], masks, &mut block)?;
            let own = block.rows.iter().filter(|row| row.object == object);
            events.extend(own.map(|row| (row.ts_ms, row.point, block.attrs.get(row.attrs).to_json())));
        }
        Ok(())
    })
}

impl Tablet {
    /// Returns false if one of the segments has been replaced meanwhile, so that the new one must be asked.
    pub(crate) fn mark_unchecked(&self, numbers: &[u64]) -> Result<bool> {
        let _committing = self.committing.lock();
        let view = self.view();
        if !numbers.iter().all(|number| view.segments.iter().any(|segment| segment.info.number == *number)) {
            return Ok(false);
        }
        let new = HashSet::<_>::from_iter(numbers.iter().filter(|number| !view.sealed.unchecked.contains(number)));
        if !new.is_empty() {
            self.commit(WriteBatch::new(), |state| state.unchecked.extend(new))?;
        }
        // After the commit, so that each read has either the marks or a count that changes.
        self.unchecked_batches.fetch_add(1, Ordering::SeqCst);
        Ok(true)
    }

    /// Drops the unchecked events that the archive has, if there are any. `seal` must seal all that has been applied.
    pub fn drop_repeats(&self, seal: impl FnOnce() -> Result<()>) -> Result<()> {
        let (batches, marked) = {
            let _committing = self.committing.lock();
            (self.unchecked_batches.load(Ordering::Relaxed), self.view())
        };
        if marked.sealed.unchecked.is_empty() {
            return Ok(());
        }
        let is_marked = |segment: &&Arc<Segment>| marked.sealed.unchecked.contains(&segment.info.number);
        let unchecked = Vec::from_iter(marked.segments.iter().filter(is_marked).cloned());
        drop(marked);
        // While the archive is down, this spares the work below.
        unchecked.iter().try_for_each(|segment| segment.read_all(|index| index.schema().map(drop)))?;
        let _merging = self.merging.lock();
        seal()?;
        self.rewrite_all_rows()?;
        let segments = self.view().segments;
        let is_checked = |segment: &Arc<Segment>| !unchecked.iter().any(|other| Arc::ptr_eq(other, segment));
        for segment in segments.iter().filter(|segment| segment.archived().is_none() && is_checked(segment)) {
            let info = &segment.info;
            let overlaps =
                |other: &&Arc<Segment>| other.info.first_ms <= info.last_ms && info.first_ms <= other.info.last_ms;
            self.drop_copies(segment, &Vec::from_iter(unchecked.iter().filter(overlaps)))?;
        }
        let _committing = self.committing.lock();
        if self.unchecked_batches.load(Ordering::Relaxed) == batches {
            self.commit(WriteBatch::new(), |state| state.unchecked.clear())?;
        }
        Ok(())
    }

    fn drop_copies(&self, segment: &Arc<Segment>, originals: &[&Arc<Segment>]) -> Result<()> {
        if originals.is_empty() {
            return Ok(());
        }
        let (old, mut outputs) = (std::slice::from_ref(segment), Outputs::in_place_of(self, segment));
        let (masks, mut known, mut dropped) = (outputs.masks.clone(), (None, Events::new()), 0);
        rewrite::copy(self, old, &masks, |kind, row, attrs| {
            if known.0.replace(row.object) != Some(row.object) {
                known.1.clear();
                for original in
                    originals.iter().filter(|original| !objects_in(&original.info, &[row.object]).is_empty())
                {
                    add_events(original, &masks, row.object, &mut known.1)?;
                }
            }
            let is_copy = known.1.contains(&(row.ts_ms, row.point, attrs.to_json()));
            dropped += u64::from(is_copy);
            if is_copy { Ok(()) } else { outputs.push(kind, row, attrs) }
        })?;
        if dropped > 0 {
            self.swap_segments(old, outputs.finish()?, |state| {
                state.repeats += dropped;
                self.dropped_repeats.fetch_add(dropped, Ordering::Relaxed);
            })?;
        }
        Ok(())
    }
}
