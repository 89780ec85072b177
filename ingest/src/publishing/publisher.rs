//! The thread that empties one tablet's outbox.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::{counter, histogram};
use hexwake_fence::TESTED_HEADER;
use hexwake_kafka::{Inspector, Outgoing, Transactions};
use hexwake_model::stored::{Offset, OutboxEntry, StreamPosition};
use hexwake_store::{Outbox, Tablet};

use crate::alerts::split;
use crate::fault::{Cause, Failure, Fault};
use crate::metrics;
use crate::shared::Shared;

/// A transaction costs Kafka far more than an alert. So the more alerts one had, the longer the next one gathers them.
const INTERVAL_PER_ALERT: Duration = Duration::from_millis(2);
const MIN_INTERVAL: Duration = Duration::from_millis(20);
const MAX_INTERVAL: Duration = Duration::from_millis(250);
pub(super) const TRANSACTION_BYTES: usize = 4 << 20;
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// If a node has been shut out because its tablet has moved, it hears so within this time.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How often a replica asks what the leader has published, and the leader where the state topic ends.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

struct Publisher {
    shared: Arc<Shared>,
    shard: u32,
    outbox: Arc<Outbox>,
    inspector: Option<Inspector>,
    session: Option<Session>,
    checked: Instant,
}

/// It lasts until the first error.
struct Session {
    transactions: Transactions,
    /// In the tablet's partition of the state topic. `None` in `dev`, which has none.
    offset: Option<Offset>,
}

/// It runs until ingest stops, or this copy of the tablet is closed.
pub fn spawn_publisher(shared: &Arc<Shared>, tablet: &Tablet) {
    let shard = tablet.shard();
    let outbox = tablet.outbox().clone();
    let publisher =
        Publisher { shared: shared.clone(), shard, outbox, inspector: None, session: None, checked: Instant::now() };
    // It is not waited for at the end, since it may be stuck on a dead broker.
    shared.health.spawn(format!("alerts-{shard}"), move || publisher.run());
}

impl Publisher {
    fn run(mut self) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let Shared { alerts, config, .. } = &*shared;
        while shared.is_running() && Arc::strong_count(&self.outbox) > 1 {
            let has_entries = self.outbox.wait(IDLE_WAIT);
            let started = Instant::now();
            let interval =
                INTERVAL_PER_ALERT.saturating_mul(self.outbox.alerts() as u32).clamp(MIN_INTERVAL, MAX_INTERVAL);
            // A backlog that one transaction cannot take does not wait.
            let is_behind = self.outbox.bytes() > TRANSACTION_BYTES && alerts.is_leading(self.shard);
            let Some(position) = self.outbox.position() else { continue };
            let outcome = if alerts.is_leading(self.shard) {
                let unconfirmed = || (started, "Kafka has not confirmed them".into());
                alerts.attempts.lock().entry(self.shard).or_insert_with(unconfirmed);
                self.publish(position)
            } else {
                self.session = None;
                if has_entries && config.cluster.is_some() { self.follow(position) } else { Ok(()) }
            };
            match outcome {
                Ok(()) => {
                    alerts.attempts.lock().remove(&self.shard);
                }
                Err(Failure::Fault(fault)) => return Err(fault),
                Err(Failure::Transient(why)) => self.note_failure(why),
            }
            if has_entries && !is_behind {
                std::thread::sleep(interval.saturating_sub(started.elapsed()));
            }
        }
        alerts.attempts.lock().remove(&self.shard);
        Ok(())
    }

    fn note_failure(&mut self, why: String) {
        counter!(metrics::ALERT_FAILURES).increment(1);
        let mut attempts = self.shared.alerts.attempts.lock();
        let (_, known) = attempts.entry(self.shard).or_insert((Instant::now(), String::new()));
        if *known != why {
            tracing::warn!("the alerts of tablet {} wait, and are tried again: {why}", self.shard);
            *known = why;
        }
        drop(attempts);
        self.session = None;
        std::thread::sleep(PAUSE_AFTER_FAILURE);
    }

    /// A store without fences never needs one.
    fn take_inspector(&mut self) -> hexwake_kafka::Result<Inspector> {
        self.inspector.take().map_or_else(|| Inspector::new(&self.shared.config.kafka), Ok)
    }

    /// On a replica: drops the entries that the leader has published.
    fn follow(&mut self, position: StreamPosition) -> Result<(), Failure> {
        if self.checked.elapsed() < CHECK_INTERVAL {
            return Ok(());
        }
        self.checked = Instant::now();
        let inspector = self.take_inspector()?;
        let published = self.shared.alerts.state_topic.read(&inspector, (position, self.shard), false, |_, _| true);
        self.inspector = Some(inspector);
        let published = published?;
        self.outbox.note_published(published.number, Some(published.offset));
        Ok(())
    }

    fn publish(&mut self, position: StreamPosition) -> Result<(), Failure> {
        let inspector = self.take_inspector()?;
        let session = self.session.take().map_or_else(|| self.connect(&inspector, position), Ok);
        let outcome = session.and_then(|session| {
            self.commit(&inspector, &session, position.stream)?;
            self.session = Some(session);
            Ok(())
        });
        self.inspector = Some(inspector);
        outcome
    }

    fn connect(&self, inspector: &Inspector, position: StreamPosition) -> Result<Session, Failure> {
        let Shared { alerts, config, registry, .. } = &*self.shared;
        let state_topic = &alerts.state_topic;
        if config.embedded_log.is_some() {
            return Ok(Session { transactions: state_topic.take_over(position.stream)?, offset: None });
        }
        state_topic.ensure(inspector, registry.layout.get().map_or(1, |layout| layout.shards))?;
        let transactions = state_topic.take_over(position.stream)?;
        let published = state_topic.read(inspector, (position, self.shard), true, |_, _| true)?;
        // Replicas judge alike, so any may go on where another left off. Two copies of one machine's store do not.
        let is_foreign = published.publisher != state_topic.publisher && published.number > self.outbox.published();
        if is_foreign && config.cluster.is_none() {
            return Err(Failure::Fault(Cause::Settings.because(format!(
                "a copy of this store has published alerts to {:?} since this one started. Stop that copy, or give it \
                 its own --alerts-topic, and restart this one",
                config.alerts_topic
            ))));
        }
        self.outbox.note_published(published.number, Some(published.offset));
        Ok(Session { transactions, offset: Some(published.offset) })
    }

    fn commit(&mut self, inspector: &Inspector, session: &Session, stream: u64) -> Result<(), Failure> {
        let entries = self.outbox.first(TRANSACTION_BYTES);
        let Some(last) = entries.last() else { return Ok(()) };
        let started = Instant::now();
        let end = self.end_of_partition(inspector, session)?;
        let Shared { alerts, config, registry, .. } = &*self.shared;
        let _open = alerts.transactions.read();
        if !self.shared.is_running() {
            return Ok(());
        }
        let pack = |entry: &Arc<OutboxEntry>| split(alerts.state_topic.record_of(stream, entry));
        let states = Vec::from_iter(entries.iter().filter(|_| session.offset.is_some()).flat_map(pack));
        let partition = session.offset.map_or(0, |offset| offset.partition);
        let states = states.iter().map(|value| Outgoing::to(&alerts.state_topic.name, value).in_partition(partition));
        let raised = entries.iter().flat_map(|entry| {
            entry.alerts.iter().map(|alert| Outgoing {
                header: Some((TESTED_HEADER, &alert.tested[..])),
                ts_ms: entry.read_ms,
                ..Outgoing::to(&config.alerts_topic, &alert.json).with_key(alert.key.as_bytes())
            })
        });
        let count = raised.clone().count();
        if count > 0 || session.offset.is_some() {
            session.transactions.commit(raised.chain(states))?;
        }
        if let Some(tablet) = registry.get(self.shard).filter(|_| config.embedded_log.is_some()) {
            tablet.remember_delivered(last.number)?;
        }
        self.outbox.note_published(last.number, end);
        counter!(metrics::ALERTS_PUBLISHED).increment(count as u64);
        histogram!(metrics::ALERT_TRANSACTION).record(started.elapsed());
        Ok(())
    }

    /// Now and then, where the next reader may start. It holds only once a later transaction has been committed, which
    /// shows that no other publisher has written before it.
    fn end_of_partition(&mut self, inspector: &Inspector, session: &Session) -> Result<Option<Offset>, Failure> {
        let Some(offset) = session.offset.filter(|_| self.checked.elapsed() > CHECK_INTERVAL) else { return Ok(None) };
        self.checked = Instant::now();
        let ends = inspector.ends(&self.shared.alerts.state_topic.name, offset.partition + 1)?;
        Ok(Some(Offset { next: ends[offset.partition as usize], ..offset }))
    }
}
