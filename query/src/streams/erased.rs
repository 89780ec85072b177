//! Which alerts are of events that have been erased since. Kafka cannot take single records out of a topic, so a stream
//! that goes back in it leaves those out.

use std::collections::HashMap;
use std::time::Duration;

use hexwake_kafka::{Error, Inspector, Next, Scan, has_reached};
use hexwake_model::{Erasure, EventFilter, EventRef, fingerprint};
use parking_lot::{Mutex, RwLock};
use prost::Message;

const PATIENCE: Duration = Duration::from_secs(5);

/// The erasures in a topic, each with its time.
pub struct Erased {
    topic: String,
    /// The ends of the topic when it was last read, which is done by one thread at a time.
    read_until: Mutex<Next>,
    /// By the object's fingerprint.
    objects: RwLock<HashMap<Box<[u8]>, i64>>,
    /// By the erasure's identity.
    choices: RwLock<HashMap<u64, (i64, EventFilter)>>,
}

impl Erased {
    pub fn new(topic: String) -> Self {
        Self { topic, read_until: Mutex::default(), objects: RwLock::default(), choices: RwLock::default() }
    }

    /// Reads the erasures that have been recorded since the last call.
    pub fn refresh(&self, inspector: &Inspector, scan: &mut Scan) -> Result<(), Error> {
        let bounds = match inspector.bounds(&self.topic) {
            Err(Error::NoTopic(_)) => return Ok(()),
            bounds => bounds?,
        };
        let mut read_until = self.read_until.lock();
        let (mut from, mut goal) = (Next::new(), Next::new());
        for (partition, bounds) in (0..).zip(bounds) {
            let known = read_until.get(&partition).filter(|next| (bounds.start..=bounds.end).contains(next));
            from.insert(partition, known.copied().unwrap_or(bounds.start));
            goal.insert(partition, bounds.end);
        }
        if from != goal {
            *read_until = scan.read(&self.topic, [&from, &goal], PATIENCE, |record| {
                record.value().and_then(|value| Erasure::decode(value).ok()).into_iter().for_each(|it| self.add(&it));
                true
            })?;
            if !has_reached(&read_until, &goal) {
                return Err(Error::Unavailable(format!("cannot read the topic {:?} to its end", self.topic)));
            }
        }
        Ok(())
    }

    fn add(&self, erasure: &Erasure) {
        // Those of format 1 have no time, and are older than any alert.
        let Some(at_ms) = erasure.at_ms else { return };
        match &erasure.events {
            Some(events) => {
                self.choices
                    .write()
                    .extend(EventFilter::of_erasure(events).map(|choice| (erasure.identity(), (at_ms, choice))));
            }
            None => {
                let mut objects = self.objects.write();
                let known = objects.entry(erasure.fingerprint[..].into()).or_insert(at_ms);
                *known = at_ms.max(*known);
            }
        }
    }

    /// Whether an event that was read at `read_ms` has been erased.
    pub fn covers(&self, event: EventRef<'_>, read_ms: i64) -> bool {
        let objects = self.objects.read();
        !objects.is_empty() && objects.get(&fingerprint(event.kind, event.id)[..]) >= Some(&read_ms)
            || self.choices.read().values().any(|(at_ms, choice)| *at_ms >= read_ms && choice.includes(event))
    }
}
