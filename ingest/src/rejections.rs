//! What becomes of an invalid record: a count, a log line, a place in the recent list, and a dead letter.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use hexwake_kafka::Record;
use hexwake_model::time::now_ms;
use hexwake_model::wire::{REJECTIONS_KEPT, REJECTIONS_PER_RECORD, Rejection};
use hexwake_model::{Cause, Invalid};
use hexwake_store::Origin;
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::config::{Config, Topic};
use crate::dead_letters::DeadLetters;
use crate::metrics;

/// A flood of bad records must not become a flood of logs. The counts and the dead letters stay whole.
const MAX_LINES_PER_SECOND: u32 = 50;

/// The invalid events of one record.
#[derive(Default)]
pub struct Refusals {
    /// Valid or not.
    events: usize,
    counts: BTreeMap<Cause, u32>,
    /// The first few, each with its place among the record's events.
    described: Vec<(usize, Invalid)>,
}

impl Refusals {
    /// Takes note of the record's next event.
    #[inline]
    pub fn note(&mut self, outcome: Result<(), Invalid>) {
        if let Err(invalid) = outcome {
            *self.counts.entry(invalid.cause).or_default() += 1;
            if self.described.len() < REJECTIONS_PER_RECORD {
                self.described.push((self.events, invalid));
            }
        }
        self.events += 1;
    }

    #[inline]
    pub fn invalid(&self) -> u32 {
        if self.described.is_empty() { 0 } else { self.counts.values().sum() }
    }
}

/// The items of a JSON array, or else the lines.
fn parts_of(record: &[u8]) -> Vec<&[u8]> {
    match serde_json::from_slice::<Vec<&RawValue>>(record) {
        Ok(items) => items.into_iter().map(|item| item.get().as_bytes()).collect(),
        Err(_) => record.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).collect(),
    }
}

struct Recent {
    newest_first: VecDeque<Rejection>,
    second: Instant,
    in_second: u32,
}

pub struct Rejections {
    recent: Mutex<Recent>,
    pub dead_letters: DeadLetters,
}

impl Rejections {
    pub fn new(config: &Config) -> hexwake_kafka::Result<Self> {
        Ok(Self {
            recent: Mutex::new(Recent { newest_first: VecDeque::new(), second: Instant::now(), in_second: 0 }),
            dead_letters: DeadLetters::new(config)?,
        })
    }

    pub fn recent(&self) -> Vec<Rejection> {
        self.recent.lock().newest_first.iter().cloned().collect()
    }

    pub fn report(&self, topic: &Topic, origin: Origin, record: &Record, refusals: &Refusals) {
        for (cause, count) in &refusals.counts {
            ::metrics::counter!(metrics::REJECTED, "cause" => cause.name()).increment((*count).into());
        }
        let (value, events) = (record.value().unwrap_or_default(), refusals.events);
        let (mut details, parts) = (Vec::new(), parts_of(value));
        for (index, invalid) in &refusals.described {
            let part = if parts.len() == events { parts[*index] } else { value };
            let detail =
                if events > 1 { format!("event {} of {events}: {invalid}", index + 1) } else { invalid.to_string() };
            details.push(detail.clone());
            self.remember(Rejection {
                seen_ms: now_ms(),
                topic: topic.name.clone(),
                partition: record.partition(),
                offset: record.offset(),
                cause: invalid.cause.name().into(),
                detail,
                excerpt: Rejection::excerpt_of(part),
            });
        }
        if let Some(to) = &topic.dead_letters {
            let headers = [
                ("hexwake.topic", topic.name.clone()),
                ("hexwake.partition", record.partition().to_string()),
                ("hexwake.offset", record.offset().to_string()),
                ("hexwake.cause", refusals.described[0].1.cause.name().into()),
                ("hexwake.detail", details.join("\n")),
            ];
            self.dead_letters.send(to, origin, record, &headers);
        }
    }

    fn remember(&self, rejection: Rejection) {
        let mut recent = self.recent.lock();
        if recent.second.elapsed() >= Duration::from_secs(1) {
            (recent.second, recent.in_second) = (Instant::now(), 0);
        }
        recent.in_second += 1;
        let Rejection { topic, partition, offset, cause, detail, .. } = &rejection;
        if recent.in_second <= MAX_LINES_PER_SECOND {
            tracing::warn!(topic, partition, offset, cause, "rejected: {detail}");
        } else if recent.in_second == MAX_LINES_PER_SECOND + 1 {
            tracing::warn!(
                "more events are being rejected; for the rest of this second they are counted but not logged"
            );
        }
        recent.newest_first.truncate(REJECTIONS_KEPT - 1);
        recent.newest_first.push_front(rejection);
    }
}
