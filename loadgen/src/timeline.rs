//! Figures over the time of a load, in a bounded number of steps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const MAX_STEPS: u32 = 600;

#[derive(Debug, Clone)]
pub struct Timeline {
    start: Instant,
    step: Duration,
    values: BTreeMap<u32, f64>,
}

impl Timeline {
    pub fn from_now(duration: Duration) -> Self {
        let step = (duration / MAX_STEPS).max(Duration::from_secs(1).min(duration / 10));
        Self { start: Instant::now(), step, values: BTreeMap::new() }
    }

    pub fn at(&mut self, moment: Instant) -> &mut f64 {
        self.values.entry(moment.saturating_duration_since(self.start).div_duration_f64(self.step) as u32).or_default()
    }

    /// By the second in the middle of each step that has a value.
    pub fn points(&self) -> Vec<(f64, f64)> {
        self.values.iter().map(|(step, value)| ((f64::from(*step) + 0.5) * self.step.as_secs_f64(), *value)).collect()
    }

    /// The values as counts a second, up to the last step, which is cut short.
    pub fn rates(mut self) -> Vec<(f64, f64)> {
        for step in 0..self.values.pop_last().map_or(0, |(last, _)| last) {
            *self.values.entry(step).or_default() /= self.step.as_secs_f64();
        }
        self.points()
    }
}
