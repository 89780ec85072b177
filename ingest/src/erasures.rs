//! Erases objects and events, and keeps the erasures in Kafka so that a replay or a restored backup brings nothing back.
//!
//! Each input topic has a compacted companion, which producers of positions have no need to write to. Every
//! erasure goes to all of them, so that it is found with any of the topics.

use std::sync::Arc;
use std::time::Duration;

use ::metrics::counter;
use hexwake_kafka::{Error, Inspector, Outgoing, Producer, Tail};
use hexwake_model::Erasure;
use hexwake_store::Chosen;
use hexwake_store::backup::FROM_BACKUP;
use prost::Message;
use tokio::sync::{OnceCell, Semaphore, oneshot};

use crate::command::{Command, Transport};
use crate::fault::{Cause, Failure};
use crate::shared::Shared;
use crate::worker::Request;
use crate::{Config, metrics};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_AT_ONCE: usize = 1024;

fn topics(config: &Config) -> impl Iterator<Item = String> {
    config.topics.iter().filter(|_| config.embedded_log.is_none()).map(crate::Topic::erasures)
}

/// Such a store must not be read until it has been told of the erasures since its backup.
pub fn is_from_backup(config: &Config) -> bool {
    config.data.join(FROM_BACKUP).exists()
}

/// Every erasure there has been.
pub fn read(config: &Config, inspector: &Inspector) -> hexwake_kafka::Result<Vec<Erasure>> {
    let mut erasures = Vec::new();
    for topic in topics(config) {
        let partitions = match inspector.partition_count(&topic) {
            Err(Error::NoTopic(_)) => continue,
            // Reading only the positions must stay possible.
            Err(denied @ Error::Denied(_)) if !is_from_backup(config) => {
                tracing::warn!("{denied}; this store cannot erase objects, and will not know what another has erased");
                continue;
            }
            count => count?,
        };
        let mut foreign = 0;
        let take = |value: &[u8], record_ms| match Erasure::decode(value) {
            // Earlier versions stored no time, but wrote the record a moment after they had erased.
            Ok(erasure) if !erasure.fingerprint.is_empty() => {
                erasures.push(Erasure { at_ms: erasure.at_ms.or(record_ms), ..erasure });
            }
            _ => foreign += 1,
        };
        Tail::read_all(&config.kafka, &topic, partitions, Duration::from_millis(100), take)?;
        if foreign > 0 {
            tracing::warn!("{foreign} records of {topic:?} are not erasures, and are passed over");
        }
    }
    Ok(erasures)
}

/// Tells tablets that are open already of every erasure. It must come before their first command.
pub fn recall(shared: &Shared, inspector: &Inspector) -> Result<(), Failure> {
    let Shared { config, registry, .. } = shared;
    let erasures: Arc<[_]> = read(config, inspector)?.into();
    let from_backup = is_from_backup(config);
    let tell_all = async {
        for shard in registry.shards() {
            registry.ask(shard, |done| Request::Recall { erasures: erasures.clone(), done }).await?;
            if from_backup {
                registry.ask(shard, |done| Request::Seal { before: None, done }).await?;
            }
        }
        Ok(())
    };
    futures_executor::block_on(tell_all).map_err(Failure::Transient)?;
    if from_backup {
        std::fs::remove_file(config.data.join(FROM_BACKUP))
            .map_err(|error| Cause::Storage.because(format!("cannot remove {FROM_BACKUP}: {error}")))?;
    }
    Ok(())
}

pub struct Eraser {
    shared: Arc<Shared>,
    transport: Arc<dyn Transport>,
    inspector: Arc<Inspector>,
    producer: Producer,
    has_topics: OnceCell<()>,
    room: Semaphore,
}

impl Eraser {
    pub fn new(shared: &Arc<Shared>, transport: Arc<dyn Transport>) -> hexwake_kafka::Result<Self> {
        let kafka = &shared.config.kafka;
        // A topic that the broker made by itself would drop its records by age.
        let settings = [("linger.ms", "0"), ("allow.auto.create.topics", "false")];
        Ok(Self {
            shared: shared.clone(),
            transport,
            inspector: Inspector::new(kafka)?.into(),
            producer: Producer::new(kafka, TIMEOUT, &settings)?,
            has_topics: OnceCell::new(),
            room: Semaphore::new(MAX_AT_ONCE),
        })
    }

    /// The caller must first wait until the tablet has all that Kafka has acknowledged, and then waits up to `timeout` for
    /// it to apply this. Returns the events of an erasure that chooses some. The error is a sentence for the user.
    pub async fn erase(&self, shard: u32, erasure: Erasure, timeout: Duration) -> Result<Option<Chosen>, String> {
        let busy = |_| format!("nothing was erased, because {MAX_AT_ONCE} erasures are under way: try again shortly");
        let _room = self.room.try_acquire().map_err(busy)?;
        let has_topics = self.has_topics.get_or_try_init(|| self.ensure_topics()).await;
        has_topics.map_err(|error| format!("nothing was erased: {error}"))?;

        let (identity, what) = (erasure.identity(), if erasure.events.is_some() { "selection" } else { "object" });
        let applied = self.apply(shard, erasure, timeout).await;
        self.shared.registry.erasure_waiters.lock().remove(&identity);
        let (applied, chosen) =
            applied.map_err(|why| format!("the {what} may not be erased, so send this again: {why}"))?;
        self.record(&applied).await.map_err(|why| {
            format!("the {what} is hidden, but a replay of the topic could bring it back, so send this again: {why}")
        })?;
        counter!(metrics::ERASURES).increment(chosen.is_none().into());
        Ok(chosen)
    }

    async fn ensure_topics(&self) -> hexwake_kafka::Result<()> {
        let inspector = self.inspector.clone();
        let topics = Vec::from_iter(topics(&self.shared.config));
        let ensure = move || topics.iter().try_for_each(|topic| inspector.ensure_compacted_topic(topic));
        tokio::task::spawn_blocking(ensure).await.expect("it does not panic")
    }

    /// Returns the erasure with its offsets, once this process's copy of the tablet has applied it.
    async fn apply(
        &self,
        shard: u32,
        erasure: Erasure,
        timeout: Duration,
    ) -> Result<(Erasure, Option<Chosen>), String> {
        let (waiter, applied) = oneshot::channel();
        self.shared.registry.erasure_waiters.lock().insert(erasure.identity(), waiter);
        self.transport.send(shard, Command::Erase(erasure)).await?;
        tokio::select! {
            biased;
            Ok(applied) = applied => Ok(applied),
            fault = self.shared.health.stopped() => Err(fault.to_string()),
            () = tokio::time::sleep(timeout) => Err(self.shared.delay()),
        }
    }

    async fn record(&self, erasure: &Erasure) -> Result<(), String> {
        let value = erasure.encode_to_vec();
        for topic in topics(&self.shared.config) {
            // A later erasure of an object covers this one, so compaction may keep only the last.
            let record = Outgoing {
                topic: &topic,
                partition: None,
                key: Some(&erasure.fingerprint),
                value: &value,
                header: None,
            };
            self.producer.send(record).await.map_err(|error| format!("{topic:?}: {error}"))?;
        }
        Ok(())
    }
}
