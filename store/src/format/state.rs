//! What a tablet does with its state row. `stored.proto` defines the row.

use std::ops::RangeInclusive;

use hexwake_model::stored::{KeyRange, Period, State};

use super::keys::PERIOD_PREFIX_BYTES;

pub trait StateExt {
    fn events(&self) -> u64;
    fn span(&self) -> Option<RangeInclusive<i64>>;
    fn add_events(&mut self, period: i32, events: u64);
    /// Returns how many went, which is at most all of the period's.
    fn remove_events(&mut self, period: i32, events: u64) -> u64;
    /// `None` if no event is left.
    fn note_first(&mut self, first_ms: Option<i64>);
    fn note_unpurged(&mut self, first: &[u8], last: &[u8]);
}

impl StateExt for State {
    fn events(&self) -> u64 {
        self.periods.iter().map(|period| period.events).sum()
    }

    fn span(&self) -> Option<RangeInclusive<i64>> {
        Some(self.first_ms?..=self.last_ms?)
    }

    fn add_events(&mut self, number: i32, events: u64) {
        match self.periods.binary_search_by_key(&number, |period| period.number) {
            Ok(index) => self.periods[index].events += events,
            Err(index) => self.periods.insert(index, Period { number, events, merged_events: 0 }),
        }
    }

    fn remove_events(&mut self, number: i32, events: u64) -> u64 {
        let Some(period) = self.periods.iter_mut().find(|period| period.number == number) else { return 0 };
        let removed = events.min(period.events);
        period.events -= removed;
        self.periods.retain(|period| period.events > 0);
        removed
    }

    fn note_first(&mut self, first_ms: Option<i64>) {
        (self.first_ms, self.last_ms) = (first_ms, first_ms.and(self.last_ms));
    }

    fn note_unpurged(&mut self, first: &[u8], last: &[u8]) {
        match self.unpurged.iter_mut().find(|known| known.first.starts_with(&first[..PERIOD_PREFIX_BYTES])) {
            Some(known) => {
                *known = KeyRange { first: first.min(&known.first).into(), last: last.max(&known.last).into() }
            }
            None => self.unpurged.push(KeyRange { first: first.into(), last: last.into() }),
        }
    }
}
