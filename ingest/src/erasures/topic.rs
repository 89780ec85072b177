//! Keeps the erasures in Kafka, so that a replay or a restored backup brings nothing back.
//!
//! Each input topic has a compacted companion, which producers of positions have no need to write to. Every
//! erasure goes to all of them, so that it is found with any of the topics.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use hexwake_kafka::{Error, Inspector, Outgoing, Producer, Result, Tail, erasures_topic};
use hexwake_model::Erasure;
use prost::Message;

use super::is_from_backup;
use crate::config::Config;
use crate::shared::Shared;

const TIMEOUT: Duration = Duration::from_secs(10);
const RECORDS_AT_ONCE: usize = 1000;

pub fn names(config: &Config) -> impl Iterator<Item = String> {
    config.topics.iter().map(|topic| erasures_topic(&topic.name))
}

pub fn producer(config: &Config) -> Result<Producer> {
    // A topic that the broker made by itself would drop its records by age.
    Producer::new(&config.kafka, TIMEOUT, &[("linger.ms", "0"), ("allow.auto.create.topics", "false")])
}

pub async fn write(producer: &Producer, topic: &str, key: &[u8], erasure: &Erasure) -> Result<()> {
    producer.send(Outgoing::to(topic, &erasure.encode_to_vec()).with_key(key)).await.map(drop)
}

/// Of all the partitions that this process may read. They change with each erasure.
pub fn bounds(config: &Config, inspector: &Inspector) -> Result<Vec<Range<i64>>> {
    let of = |topic: String| match inspector.bounds(&topic) {
        Err(Error::NoTopic(_) | Error::Denied(_)) => Ok(Vec::new()),
        bounds => bounds,
    };
    Ok(names(config).map(of).collect::<Result<Vec<_>>>()?.concat())
}

/// Every erasure there has been.
pub fn read(shared: &Shared, inspector: &Inspector) -> Result<Vec<Erasure>> {
    let mut erasures = Vec::new();
    for topic in names(&shared.config) {
        let partitions = match inspector.partition_count(&topic) {
            Err(Error::NoTopic(_)) => continue,
            // Reading only the positions must stay possible.
            Err(denied @ Error::Denied(_)) if !is_from_backup(&shared.config) => {
                tracing::warn!("{denied}; this store cannot erase objects, and will not know what another has erased");
                continue;
            }
            count => count?,
        };
        let (own, has_texts) = read_one(&shared.config, &topic, partitions)?;
        if has_texts {
            shared.unconcealed_topics.lock().insert(topic);
        }
        erasures.extend(own);
    }
    Ok(erasures)
}

/// Returns them concealed, and whether the topic has any that are not.
fn read_one(config: &Config, topic: &str, partitions: i32) -> Result<(Vec<Erasure>, bool)> {
    let (mut erasures, mut has_texts, mut foreign) = (Vec::new(), false, 0);
    let take = |value: &[u8], record_ms| match Erasure::decode(value) {
        Ok(mut erasure) if !erasure.fingerprint.is_empty() => {
            has_texts |= erasure.conceal();
            // Format 1 stored no time, but wrote the record a moment after it had erased.
            erasures.push(Erasure { at_ms: erasure.at_ms.or(record_ms), ..erasure });
        }
        _ => foreign += 1,
    };
    Tail::read_all(&config.kafka, topic, partitions, Duration::from_millis(100), take)?;
    if foreign > 0 {
        tracing::warn!("{foreign} records of {topic:?} are not erasures, and are passed over");
    }
    Ok((erasures, has_texts))
}

/// Replaces the records of format 2, which hold the texts that they erase. The error is a sentence for the user.
pub fn conceal_old_records(shared: &Shared) -> std::result::Result<(), String> {
    let topics = shared.unconcealed_topics.lock().clone();
    for topic in topics {
        rewrite(&shared.config, &topic).map_err(|error| {
            format!(
                "{topic:?} still holds erased texts. Rewriting it takes the rights AlterConfigs and Delete: {error}"
            )
        })?;
        shared.unconcealed_topics.lock().remove(&topic);
    }
    Ok(())
}

fn rewrite(config: &Config, topic: &str) -> Result<()> {
    let (inspector, producer) = (Inspector::new(&config.kafka)?, producer(config)?);
    inspector.replace_compacted(topic, |partitions| {
        let (erasures, _) = read_one(config, topic, partitions)?;
        let copy = async |erasure: &Erasure| {
            // With its own key, a copy cannot displace a newer erasure of the same object.
            let key = [&erasure.fingerprint[..], &erasure.identity().to_be_bytes()].concat();
            write(&producer, topic, &key, erasure).await
        };
        let mut parts = erasures.chunks(RECORDS_AT_ONCE);
        parts.try_for_each(|part| futures_executor::block_on(try_join_all(part.iter().map(&copy))).map(drop))
    })
}
