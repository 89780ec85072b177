//! Probes Kafka for the topics' partitions and ends, and decides where reading starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use hexwake_kafka::{Inspector, LogId};
use hexwake_model::{Layout, Offsets, Partition};
use tokio_util::sync::CancellationToken;

use crate::fault::{Failure, Fault};
use crate::holdings::Holdings;
use crate::progress::Progress;
use crate::{Config, Start, erasures};

/// On one machine, the lag of an idle store stays below this.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A topic's identity and oldest offsets are checked this often, and whenever its partitions look different.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

/// What the consumer is told about a partition, at first and then at each survey.
#[derive(Debug, Clone, Copy)]
pub struct Sighting {
    /// Its place in the configuration.
    pub topic: usize,
    pub partition: Partition,
    /// The offsets that Kafka has are `start..end`.
    pub start: i64,
    pub end: i64,
    /// Where a store that has never read the partition begins.
    pub begin: i64,
    /// When Kafka was asked.
    pub at: Instant,
}

struct Survey {
    log: LogId,
    ends: Vec<i64>,
    at: Instant,
}

pub struct Watcher {
    config: Arc<Config>,
    inspector: Inspector,
    stop: CancellationToken,
    surveys: Vec<Option<Survey>>,
    /// On one machine: who hears of the partitions.
    sightings: Option<Sender<Sighting>>,
    /// On one machine: until the tablets have been told of past erasures.
    to_remind: Option<Arc<Holdings>>,
    /// In a cluster: its topic, identity and partitions. Erasures come through it, so reads wait for its ends too.
    feed: Option<(String, LogId, i32)>,
}

impl Watcher {
    fn new(config: Arc<Config>, inspector: Inspector, stop: CancellationToken) -> Self {
        let surveys = config.topics.iter().map(|_| None).collect();
        Self { config, inspector, stop, surveys, sightings: None, to_remind: None, feed: None }
    }

    pub fn of_machine(
        config: Arc<Config>,
        inspector: Inspector,
        stop: CancellationToken,
        sightings: Sender<Sighting>,
        holdings: Arc<Holdings>,
    ) -> Self {
        Self { sightings: Some(sightings), to_remind: Some(holdings), ..Self::new(config, inspector, stop) }
    }

    pub fn of_node(
        config: Arc<Config>,
        inspector: Inspector,
        stop: CancellationToken,
        feed: LogId,
        layout: Layout,
    ) -> Self {
        let feed = config.cluster.as_ref().map(|cluster| (cluster.name.feed_topic(), feed, layout.shards as i32));
        Self { feed, ..Self::new(config, inspector, stop) }
    }

    fn probe_all(&mut self, sent: Instant, progress: &Progress) -> Result<Offsets, Failure> {
        let mut ends = Offsets::default();
        for topic in 0..self.surveys.len() {
            ends.extend(self.probe(topic, sent, progress)?.iter());
        }
        if let Some((topic, LogId(log), partitions)) = &self.feed {
            ends.extend(
                (0..).map(|index| Partition { log: *log, index }).zip(self.inspector.ends(topic, *partitions)?),
            );
        }
        Ok(ends)
    }

    /// `pause` is the time between two batches of a tablet. Probing more often would tell little.
    pub fn run(
        mut self,
        probe_wanted: &Receiver<()>,
        progress: &Progress,
        pause: impl Fn() -> Duration,
    ) -> Result<(), Fault> {
        let (mut answered, mut reported) = (Instant::now(), None);
        while !self.stop.is_cancelled() {
            let sent = Instant::now();
            match self.probe_all(sent, progress) {
                Ok(ends) => {
                    progress.note_probe(sent, ends);
                    answered = sent;
                    if reported.take().is_some() {
                        tracing::info!("Kafka answers again");
                    }
                }
                Err(Failure::Fault(fault)) => return Err(fault),
                Err(Failure::Passing(error)) => {
                    // A new topic or a change of leaders fails a probe or two, which is no news.
                    let lasting = answered.elapsed() > Duration::from_secs(2);
                    if lasting && reported.is_none_or(|at: Instant| at.elapsed() > Duration::from_secs(30)) {
                        tracing::warn!("{error}; waiting for it, while eventual reads go on");
                        reported = Some(Instant::now());
                    }
                    progress.note_trouble(error);
                    std::thread::sleep(PROBE_INTERVAL);
                }
            }
            let _ = probe_wanted.recv_timeout(PROBE_INTERVAL.max(pause()));
        }
        Ok(())
    }

    fn probe(&mut self, topic: usize, sent: Instant, progress: &Progress) -> Result<Offsets, Failure> {
        let config = self.config.clone();
        let name = &config.topics[topic].name;
        if let Some(holdings) = &self.to_remind {
            erasures::recall(&config, &self.inspector, holdings)?;
            self.to_remind = None;
        }
        let count = if self.surveys[topic].is_some() {
            self.inspector.partition_count(name)
        } else {
            self.inspector.ensure_topic(name)
        }?;
        let ends = self.inspector.ends(name, count)?;
        let settled = |survey: &&mut Survey| {
            let same_partitions =
                survey.ends.len() == ends.len() && survey.ends.iter().zip(&ends).all(|(before, now)| before <= now);
            same_partitions && survey.at.elapsed() < SURVEY_INTERVAL
        };
        let log = match self.surveys[topic].as_mut().filter(settled) {
            Some(survey) => {
                survey.ends.clone_from(&ends);
                survey.log
            }
            None => self.survey(topic, &ends, sent, progress)?,
        };
        Ok((0..).zip(ends).map(|(index, end)| (Partition { log: log.0, index }, end)).collect())
    }

    fn survey(&mut self, topic: usize, ends: &[i64], at: Instant, progress: &Progress) -> Result<LogId, Failure> {
        let name = &self.config.topics[topic].name;
        let log =
            self.config.embedded_log.map_or_else(|| self.inspector.log_id(name), |broker| Ok(broker.sibling(name)))?;
        let starts = self.inspector.starts(name, ends.len() as i32)?;
        let mut from_latest = false;
        match &self.surveys[topic] {
            Some(survey) if survey.log != log => return Err(Failure::Fault(replaced(name, survey.log, log))),
            Some(_) => {}
            None => {
                let earlier: Vec<_> =
                    progress.known_logs().into_iter().map(LogId).filter(|known| known.same_name(log)).collect();
                match earlier.first().filter(|_| !earlier.contains(&log)) {
                    Some(other) if !self.config.skip_missing => {
                        return Err(Failure::Fault(replaced(name, *other, log)));
                    }
                    Some(_) => tracing::warn!(
                        "the topic {name:?} is not the one that the store has read; reading it from its start"
                    ),
                    None => from_latest = earlier.is_empty() && self.config.start == Start::Latest,
                }
                self.create_dead_letters(topic);
            }
        }
        for (index, (start, &end)) in (0..).zip(starts.into_iter().zip(ends)) {
            let partition = Partition { log: log.0, index };
            let sighting = Sighting { topic, partition, start, end, begin: if from_latest { end } else { start }, at };
            // An error means that the consumer has stopped, and has said why.
            let _ = self.sightings.as_ref().map(|consumer| consumer.send(sighting));
        }
        self.surveys[topic] = Some(Survey { log, ends: ends.to_vec(), at });
        Ok(log)
    }

    fn create_dead_letters(&self, topic: usize) {
        if let Some(name) = &self.config.topics[topic].dead_letters
            && let Err(error) = self.inspector.ensure_topic(name)
        {
            tracing::warn!("{error}; invalid records will be counted and logged, but not kept");
        }
    }
}

pub fn replaced(topic: &str, before: LogId, now: LogId) -> Fault {
    let mend = "To keep the stored events and read the new topic from its start, restart once with --skip-missing";
    if before.same_name_and_cluster(now) {
        Fault { cause: "topic_replaced", detail: format!("the topic {topic:?} was deleted and made again. {mend}") }
    } else {
        let detail = format!("the store has read {topic:?} from a different Kafka cluster: check --brokers. {mend}");
        Fault { cause: "cluster_replaced", detail }
    }
}
