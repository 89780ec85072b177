//! Probes Kafka for the topics' partitions and ends, and notices a topic that has been replaced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use hexwake_kafka::{Inspector, LogId};
use hexwake_model::{Offsets, Partition};

use crate::config::Topic;
use crate::dead_letters::MAX_LETTER_BYTES;
use crate::fault::{Failure, Fault};
use crate::health::Task;
use crate::rules::{self, TopicInfo};
use crate::shared::Shared;

/// On one machine, the lag of an idle store stays below this.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A topic's identity is checked this often, and whenever its partitions look different.
const IDENTITY_INTERVAL: Duration = Duration::from_secs(1);

type Leaders = BTreeMap<i32, i32>;

/// What the last probe of a topic found.
struct Known {
    log: LogId,
    ends: Vec<i64>,
    /// Empty unless the last probe has asked, and was answered.
    leaders: Leaders,
    identified: Instant,
}

/// A cluster's feed. Erasures come through it, so reads wait for its ends too.
pub struct Feed {
    pub topic: String,
    pub log: LogId,
    pub partitions: i32,
}

pub enum Role {
    /// The consumer hears of each topic at first, and again when it has more partitions.
    Machine(Sender<(usize, TopicInfo)>),
    Node(Feed),
}

pub struct Watcher {
    shared: Arc<Shared>,
    inspector: Inspector,
    role: Role,
    /// In the order of the configured topics.
    known: Vec<Option<Known>>,
}

fn offsets_in(LogId(log): LogId, ends: Vec<i64>) -> impl Iterator<Item = (Partition, i64)> {
    (0..).map(move |index| Partition { log, index }).zip(ends)
}

impl Watcher {
    pub fn new(shared: &Arc<Shared>, inspector: Inspector, role: Role) -> Self {
        let known = shared.config.topics.iter().map(|_| None).collect();
        Self { shared: shared.clone(), inspector, role, known }
    }

    /// `pause` is the time between two commands of a tablet. Probing more often would tell little.
    pub fn run(mut self, probe_wanted: &Receiver<()>, pause: impl Fn() -> Duration) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let wanted = || !shared.stop.is_cancelled();
        while let Some((sent, ends)) = shared.health.retry(Task::Probe, wanted, || self.probe_all())? {
            shared.watermarks.note_probe(sent, ends);
            let _ = probe_wanted.recv_timeout(PROBE_INTERVAL.max(pause()));
        }
        Ok(())
    }

    /// Also returns when it began.
    fn probe_all(&mut self) -> Result<(Instant, Offsets), Failure> {
        let sent = Instant::now();
        let mut ends = Offsets::default();
        for topic in 0..self.known.len() {
            let known = self.probe(topic).inspect_err(|_| {
                // A failed probe may have taught the client other leaders than these.
                if let Some(known) = &mut self.known[topic] {
                    known.leaders.clear();
                }
            })?;
            ends.extend(offsets_in(known.log, known.ends.clone()));
            self.known[topic] = Some(known);
        }
        if let Role::Node(Feed { topic, log, partitions }) = &self.role {
            ends.extend(offsets_in(*log, self.inspector.ends(topic, *partitions)?));
        }
        Ok((sent, ends))
    }

    fn probe(&self, topic: usize) -> Result<Known, Failure> {
        let config = &self.shared.config;
        let name = &config.topics[topic].name;
        let Some(known) = &self.known[topic] else {
            self.inspector.ensure_topic(name)?;
            self.prepare(&config.topics[topic]);
            return self.describe(topic, None);
        };
        let (leaders, ends) = self.ask_at_once(name, known)?;
        if leaders.len() != known.ends.len() {
            return self.describe(topic, Some(known.log));
        }
        // A broker that no longer leads may not know it, and give an old end.
        let ends = ends.filter(|_| leaders == known.leaders);
        let ends = ends.map_or_else(|| self.inspector.ends(name, leaders.len() as i32), Ok)?;
        let has_only_grown = known.ends.iter().zip(&ends).all(|(before, now)| before <= now);
        if has_only_grown && known.identified.elapsed() < IDENTITY_INTERVAL {
            return Ok(Known { ends, leaders, ..*known });
        }
        check_same(name, known.log, config.log_id(&self.inspector, name)?)?;
        Ok(Known { log: known.log, ends, leaders, identified: Instant::now() })
    }

    /// A strong read must see a partition that has just been added, so the ends of the known ones are not enough.
    /// Asked at once, the two questions take one round trip.
    fn ask_at_once(&self, topic: &str, known: &Known) -> Result<(Leaders, Option<Vec<i64>>), Failure> {
        let (inspector, partitions) = (&self.inspector, known.ends.len() as i32);
        thread::scope(|scope| {
            let ends = thread::Builder::new().spawn_scoped(scope, || inspector.ends(topic, partitions).ok());
            Ok((inspector.leaders(topic)?, ends.ok().and_then(|ends| ends.join().ok()?)))
        })
    }

    /// For a topic that is new or has new partitions.
    fn describe(&self, topic: usize, expected: Option<LogId>) -> Result<Known, Failure> {
        let config = &self.shared.config;
        let info = config.describe(&self.inspector, &config.topics[topic].name)?;
        check_same(&info.name, expected.unwrap_or(info.log), info.log)?;
        let ends = info.bounds.iter().map(|bounds| bounds.end).collect();
        let known = Known { log: info.log, ends, leaders: Leaders::new(), identified: Instant::now() };
        if let Role::Machine(consumer) = &self.role {
            // An error means that the consumer has stopped, and has said why.
            let _ = consumer.send((topic, info));
        }
        Ok(known)
    }

    /// Nothing here is worth stopping for.
    fn prepare(&self, topic: &Topic) {
        if let Some(name) = &topic.dead_letters
            && let Err(error) = self.inspector.ensure_topic_for_large_records(name, MAX_LETTER_BYTES)
        {
            tracing::warn!("{error}; invalid records will be counted and logged, but not kept");
        }
        if self.shared.config.embedded_log.is_none() && self.inspector.is_compacted(&topic.name).unwrap_or(false) {
            tracing::warn!(
                "the topic {:?} is compacted, so a replay, or catching up after an outage, can miss positions",
                topic.name
            );
        }
    }
}

fn check_same(topic: &str, before: LogId, now: LogId) -> Result<(), Fault> {
    if before == now { Ok(()) } else { Err(rules::replaced(topic, before, now)) }
}
