//! Has RocksDB write rows anew: to drop what was deleted, or to gather a period in one run of files.

use hexwake_model::stored::Period;
use rocksdb::{BottommostLevelCompaction, CompactOptions, WriteBatch};

use crate::{Result, Tablet};

/// A period smaller than this is mostly in RocksDB's memory anyway.
const MIN_EVENTS_TO_MERGE: u64 = 500_000;

impl Tablet {
    /// The periods that are worth merging: those that have ended, or any if the tablet is `idle`.
    ///
    /// A seek costs once for each run of files that the period is in. It must have doubled since its last merge,
    /// so that late events cannot have it rewritten again and again.
    pub fn periods_to_merge(&self, idle: bool) -> Vec<i32> {
        let sealed = self.view().sealed;
        let worth = |period: &&Period| {
            let ended = Some(self.keys.times_of(period.number).end) <= sealed.last_ms;
            (idle || ended) && period.events >= MIN_EVENTS_TO_MERGE.max(2 * period.merged_events)
        };
        sealed.periods.iter().filter(worth).map(|period| period.number).collect()
    }

    pub fn merge(&self, number: i32) -> Result<()> {
        for keys in self.keys.period(number) {
            self.compact(&keys.start, &keys.end, BottommostLevelCompaction::Skip)?;
        }
        self.commit(WriteBatch::new(), false, |state| {
            let merged = state.periods.iter_mut().filter(|period| period.number == number);
            merged.for_each(|period| period.merged_events = period.events);
        })
    }

    /// A deleted row stays in RocksDB's log and files until this has been done.
    pub(crate) fn purge(&self, first: &[u8], last: &[u8]) -> Result<()> {
        self.db.flush()?;
        self.compact(first, last, BottommostLevelCompaction::ForceOptimized)
    }

    fn compact(&self, first: &[u8], last: &[u8], bottom: BottommostLevelCompaction) -> Result<()> {
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        options.set_bottommost_level_compaction(bottom);
        self.db.compact_range_opt(Some(first), Some(last), &options);
        // That call reports nothing. A shutdown cuts it short, and after one failure RocksDB may skip it for good.
        self.closing.check()?;
        if self.db.property_int_value(rocksdb::properties::BACKGROUND_ERRORS)? > Some(0) {
            return Err(crate::Error::Refused(
                "RocksDB could not rewrite a file: see that the disk has room, and restart ingest".into(),
            ));
        }
        Ok(())
    }
}
