//! Where reading stands in one partition, and whether the partition is still the one that was read.
//!
//! A log that was cut back and has grown again has other records under the same offsets. So every stored position
//! has a checksum of its last record, and reading resumes with that record.

use std::ops::Range;

use hexwake_model::{LastRecord, Partition, Position};

use crate::command::OffsetRange;

/// Kafka has lost records before this offset that had been read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Truncated(pub i64);

#[derive(Debug, Clone)]
pub struct Cursor {
    /// The records that have been read and not yet handed on.
    range: OffsetRange,
    /// The offset that is asked of Kafka next. It is before the end of the range while old records are checked.
    fetching: i64,
    /// The records that must still be as they were, the last first.
    checks: Vec<LastRecord>,
}

impl Cursor {
    /// Resumes at `from`, in a partition that has the offsets `log`. The `others` are further positions that are
    /// known, such as those of faster tablets. Also returns the offsets that have expired unread.
    pub fn resume(
        partition: Partition,
        from: Position,
        others: &[Position],
        log: Range<i64>,
    ) -> Result<(Self, Range<i64>), Truncated> {
        let known = || others.iter().chain([&from]);
        if let Some(beyond) = known().map(|position| position.next).filter(|next| *next > log.end).max() {
            return Err(Truncated(beyond));
        }
        let lowest = from.last.map_or(from.next, |last| last.offset);
        let mut checks: Vec<_> =
            known().filter_map(|position| position.last).filter(|last| last.offset >= lowest).collect();
        checks.sort_unstable_by_key(|check| -check.offset);
        let range = OffsetRange { partition, from: from.next, to: from, first: false, skips: false };
        let mut cursor = Self { range, fetching: lowest, checks };
        let expired = cursor.skip_to(log.start);
        Ok((cursor, expired))
    }

    /// Marks the next range as where reading began, so that a tablet takes it with nothing before it.
    pub fn begin(&mut self, skips: bool) {
        self.range.first = true;
        self.range.skips = skips;
    }

    /// Goes on after Kafka has said that the offset is out of range. Returns the offsets that have expired unread.
    pub fn recover(&mut self, log: Range<i64>) -> Result<Range<i64>, Truncated> {
        // An offset that has not expired was cut off, even if the log has grown past it since.
        if self.fetching >= log.start { Err(Truncated(self.range.to.next)) } else { Ok(self.skip_to(log.start)) }
    }

    fn skip_to(&mut self, start: i64) -> Range<i64> {
        let next = self.range.to.next;
        self.fetching = self.fetching.max(start);
        self.range.to.next = next.max(start);
        next..next.max(start)
    }

    pub fn partition(&self) -> Partition {
        self.range.partition
    }

    /// All records before this have been read.
    pub fn position(&self) -> Position {
        self.range.to
    }

    pub fn fetching(&self) -> i64 {
        self.fetching
    }

    /// Returns whether the record is new, and not just read again to be checked.
    #[inline]
    pub fn on_record(&mut self, record: LastRecord) -> Result<bool, Truncated> {
        // A record that is no longer there proves nothing, since compaction removes some.
        while let Some(check) = self.checks.pop_if(|check| check.offset <= record.offset) {
            if check.offset == record.offset && check != record {
                return Err(Truncated(record.offset + 1));
            }
        }
        self.fetching = record.offset + 1;
        let is_new = record.offset >= self.range.to.next;
        if is_new {
            self.range.to = Position { next: record.offset + 1, last: Some(record) };
        }
        Ok(is_new)
    }

    /// The partition has no more records before `end`. Returns whether that moves the position.
    pub fn on_end(&mut self, end: i64) -> bool {
        let moves = end > self.range.to.next;
        self.fetching = self.fetching.max(end);
        self.range.to.next = self.range.to.next.max(end);
        moves
    }

    /// What has been read since the last call, if there is anything to tell the tablets.
    pub fn take_range(&mut self) -> Option<OffsetRange> {
        let taken = self.range;
        self.range = OffsetRange { from: taken.to.next, first: false, skips: false, ..taken };
        (taken.first || taken.to.next > taken.from).then_some(taken)
    }
}
