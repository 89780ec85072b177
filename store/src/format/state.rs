//! What a tablet does with its state row. `stored.proto` defines the row.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use hexwake_model::stored::{Generation, Period, State};

use super::keys::Keys;

/// The rows that the seals of some minutes have written.
pub struct GenerationRef<'a> {
    pub keys: Keys,
    pub periods: &'a [Period],
    /// No event is outside it.
    pub span: RangeInclusive<i64>,
}

pub trait StateExt {
    fn events(&self) -> u64;
    /// The frozen one and the active one, if they have rows.
    fn generations(&self, keys: Keys) -> [Option<GenerationRef<'_>>; 2];
    /// Takes note of a seal's events, which are by period.
    fn add_events(&mut self, events: BTreeMap<i32, u64>, span: RangeInclusive<i64>);
    /// Starts a new generation. None may be frozen.
    fn freeze(&mut self);
}

impl StateExt for State {
    fn events(&self) -> u64 {
        let periods = self.periods.iter().chain(self.frozen.iter().flat_map(|frozen| &frozen.periods));
        self.segment_events + periods.map(|period| period.events).sum::<u64>()
    }

    fn generations(&self, keys: Keys) -> [Option<GenerationRef<'_>>; 2] {
        let generation =
            |second_prefix, periods, span| GenerationRef { keys: Keys { second_prefix, ..keys }, periods, span };
        let frozen = self
            .frozen
            .as_ref()
            .map(|frozen| generation(!self.second_prefix, &frozen.periods[..], frozen.first_ms..=frozen.last_ms));
        let active = self
            .first_ms
            .zip(self.last_ms)
            .map(|(first_ms, last_ms)| generation(self.second_prefix, &self.periods[..], first_ms..=last_ms));
        [frozen, active].map(|generation| generation.filter(|generation| !generation.periods.is_empty()))
    }

    fn add_events(&mut self, mut events: BTreeMap<i32, u64>, span: RangeInclusive<i64>) {
        for period in &self.periods {
            *events.entry(period.number).or_default() += period.events;
        }
        self.periods = events.into_iter().map(|(number, events)| Period { number, events }).collect();
        self.first_ms = Some(self.first_ms.unwrap_or(i64::MAX).min(*span.start()));
        self.last_ms = self.last_ms.max(Some(*span.end()));
    }

    fn freeze(&mut self) {
        let (first_ms, last_ms) = (self.first_ms.take().unwrap_or(0), self.last_ms.take().unwrap_or(0));
        self.frozen = Some(Generation { periods: std::mem::take(&mut self.periods), first_ms, last_ms });
        self.second_prefix = !self.second_prefix;
        self.frozen_at_seal = self.seal;
        // Deleting the generation purges these too.
        self.unpurged.clear();
    }
}
