//! Keeps erasures in Kafka, so that a replay or a restored backup brings back no erased event.
//!
//! Each input topic has a compacted companion, which producers of positions have no need to write to. Every
//! erasure goes to all of them, so that it is found with any of the topics.

use std::sync::Arc;
use std::time::Duration;

use hexwake_kafka::{Context, Error, Inspector, Tail};
use hexwake_store::backup::FROM_BACKUP;
use hexwake_store::{Erasure, Parcel};
use prost::Message;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::Config;
use crate::fault::{Failure, Fault};
use crate::holdings::Holdings;
use crate::worker::Errand;

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);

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
        Tail::read_all(&config.kafka, &topic, partitions, Duration::from_millis(100), |value| match Erasure::decode(
            value,
        )
        .ok()
        .filter(|erasure| !erasure.fingerprint.is_empty())
        {
            Some(erasure) => erasures.push(erasure),
            None => foreign += 1,
        })?;
        if foreign > 0 {
            tracing::warn!("{foreign} records of {topic:?} are not erasures, and are passed over");
        }
    }
    Ok(erasures)
}

/// Tells the tablets of one machine of every erasure. It must come before their first batch.
pub fn recall(config: &Config, inspector: &Inspector, holdings: &Holdings) -> Result<(), Failure> {
    let (all, storage) = (read(config, inspector)?, |detail| Failure::Fault(Fault { cause: "storage", detail }));
    for (shard, layout) in holdings.tablets().iter().map(|tablet| (tablet.shard(), tablet.layout())) {
        let erasures = all.iter().filter(|erasure| layout.shard_of(erasure.object_hash) == shard).cloned().collect();
        let recalled = futures_executor::block_on(holdings.run(shard, |done| Errand::Recall { erasures, done }));
        recalled.map_err(storage)?;
        if is_from_backup(config) {
            futures_executor::block_on(holdings.run(shard, |done| Errand::Seal { before: None, done }))
                .map_err(storage)?;
        }
    }
    if is_from_backup(config) {
        std::fs::remove_file(config.data.join(FROM_BACKUP))
            .map_err(|error| storage(format!("cannot remove {FROM_BACKUP}: {error}")))?;
    }
    Ok(())
}

pub struct Recorder {
    config: Arc<Config>,
    context: Context,
    inspector: Arc<Inspector>,
    producer: FutureProducer<Context>,
    prepared: tokio::sync::OnceCell<()>,
}

impl Recorder {
    pub fn new(config: Arc<Config>) -> hexwake_kafka::Result<Self> {
        let (context, timeout_ms) = (Context::default(), DELIVERY_TIMEOUT.as_millis().to_string());
        // A topic that the broker made by itself would drop its records by age.
        let settings =
            [("linger.ms", "0"), ("message.timeout.ms", &*timeout_ms), ("allow.auto.create.topics", "false")];
        let (producer, inspector) =
            (config.kafka.producer(context.clone(), &settings)?, Inspector::new(&config.kafka)?);
        Ok(Self { config, context, inspector: inspector.into(), producer, prepared: tokio::sync::OnceCell::new() })
    }

    /// Makes the topics that are missing.
    pub async fn prepare(&self) -> hexwake_kafka::Result<()> {
        self.prepared.get_or_try_init(|| self.ensure_topics()).await.copied()
    }

    async fn ensure_topics(&self) -> hexwake_kafka::Result<()> {
        let (inspector, topics) = (self.inspector.clone(), Vec::from_iter(topics(&self.config)));
        let ensure = move || topics.iter().try_for_each(|topic| inspector.ensure_compacted_topic(topic));
        tokio::task::spawn_blocking(ensure).await.expect("it does not panic")
    }

    /// In a cluster, an erasure takes its place among a tablet's parcels. Returns its offset.
    pub async fn send_through_feed(&self, topic: &str, shard: u32, erasure: &Erasure) -> hexwake_kafka::Result<i64> {
        let parcel = Parcel { erasure: Some(erasure.clone()), ..Parcel::default() }.encode_to_vec();
        let record = FutureRecord::<(), _>::to(topic).partition(shard as i32).payload(&parcel);
        let delivery = self.producer.send(record, DELIVERY_TIMEOUT).await;
        delivery.map(|delivery| delivery.offset).map_err(|(error, _)| self.context.explain(&self.config.kafka, error))
    }

    pub async fn record(&self, erasure: &Erasure) -> hexwake_kafka::Result<()> {
        // A later erasure of the object covers this one, so compaction may keep only the last.
        let (key, value) = (&erasure.fingerprint, erasure.encode_to_vec());
        for topic in topics(&self.config) {
            let delivery =
                self.producer.send(FutureRecord::to(&topic).key(key).payload(&value), DELIVERY_TIMEOUT).await;
            delivery.map_err(|(error, _)| self.context.explain(&self.config.kafka, format!("{topic:?}: {error}")))?;
        }
        Ok(())
    }
}
