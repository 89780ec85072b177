//! How long events are kept, by kind.

use std::collections::BTreeMap;
use std::time::Duration;

/// Without either limit, it keeps everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rule {
    pub max_age: Option<Duration>,
    /// For each object.
    pub max_events: Option<u32>,
    /// An event goes only when it is past both limits, and not as soon as it is past either.
    pub intersection: bool,
}

impl Rule {
    /// The age past which an event is gone, whatever else its object has.
    pub fn hard_age(self) -> Option<Duration> {
        self.max_age.filter(|_| !self.intersection)
    }

    /// No read returns an event from before this.
    pub fn floor_ms(self, now_ms: i64) -> i64 {
        self.hard_age().map_or(i64::MIN, |age| now_ms - age.as_millis() as i64)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Retention {
    pub kinds: BTreeMap<String, Rule>,
    pub other_kinds: Rule,
}

impl Retention {
    pub fn rule(&self, kind: &str) -> Rule {
        self.kinds.get(kind).copied().unwrap_or(self.other_kinds)
    }

    pub fn shortest_age(&self) -> Option<Duration> {
        self.kinds.values().chain([&self.other_kinds]).filter_map(|rule| rule.max_age).min()
    }
}
