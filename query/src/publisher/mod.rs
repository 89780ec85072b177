//! What all writes share: the way into Kafka, and the room that they have.

mod refused;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hexwake_kafka::{Delivered, Inspector, LogId, Outgoing, Producer};
use hexwake_model::{ATOMIC_HEADER, KeyedRecord, Offsets, Partition};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

pub use self::refused::Refused;
use crate::config::Config;
use crate::plan::DEFAULT_TIMEOUT;
use crate::problem::{Problem, Result};

/// How many parts of writes the embedded broker may hold unread.
const EMBEDDED_PARTS: usize = 6;
pub const MAX_PENDING: usize = 256;
/// A topic that is made again gets a new identity, which tokens must carry.
const LOG_ID_LIFETIME: Duration = Duration::from_secs(5);

pub struct Publisher {
    pub refused: Refused,
    producer: Producer,
    inspector: Arc<Inspector>,
    log: Mutex<Option<(LogId, Instant)>>,
    pub embedded_room: Semaphore,
    pub pending_room: Arc<Semaphore>,
    pub stored_kinds: parking_lot::Mutex<BTreeSet<String>>,
}

impl Publisher {
    pub fn new(config: &Config) -> hexwake_kafka::Result<Self> {
        let settings = [("linger.ms", "1"), ("queue.buffering.max.kbytes", "262144")];
        Ok(Self {
            refused: Refused::default(),
            producer: Producer::new(&config.kafka, DEFAULT_TIMEOUT, &settings)?,
            inspector: Arc::new(Inspector::new(&config.kafka)?),
            log: Mutex::new(None),
            embedded_room: Semaphore::new(EMBEDDED_PARTS),
            pending_room: Arc::new(Semaphore::new(MAX_PENDING)),
            stored_kinds: parking_lot::Mutex::default(),
        })
    }

    pub async fn log_id(&self, topic: &str) -> Result<LogId> {
        let mut known = self.log.lock().await;
        if let Some((log, _)) = known.filter(|(_, at)| at.elapsed() < LOG_ID_LIFETIME) {
            return Ok(log);
        }
        let (inspector, topic) = (self.inspector.clone(), topic.to_owned());
        let log =
            tokio::task::spawn_blocking(move || inspector.ensure_topic(&topic).and_then(|_| inspector.log_id(&topic)));
        let log = log
            .await
            .expect("it does not panic")
            .map_err(|error| Problem::unavailable(format!("nothing was written: {error}")))?;
        Ok(known.insert((log, Instant::now())).0)
    }

    /// Puts the records in Kafka's queue, in order. The future that it returns gives the offsets after them.
    pub async fn enqueue(
        &self,
        topic: &str,
        log: LogId,
        records: &[KeyedRecord],
        is_atomic: bool,
    ) -> Result<impl Future<Output = Result<Offsets>>> {
        let mut outgoing = Vec::with_capacity(records.len());
        for KeyedRecord { key, value } in records {
            let header = is_atomic.then_some((ATOMIC_HEADER, &[][..]));
            outgoing.push(Outgoing { header, ..Outgoing::to(topic, value).with_key(key.as_bytes()) });
        }
        let delivered = self.producer.enqueue_all(outgoing).await.map_err(unconfirmed)?;
        let after = move |Delivered { partition, offset }| (Partition { log: log.0, index: partition }, offset + 1);
        Ok(async move { Ok(delivered.await.map_err(unconfirmed)?.into_iter().map(after).collect()) })
    }
}

pub fn unconfirmed(cause: impl std::fmt::Display) -> Problem {
    Problem::unavailable(format!("{cause}. Some events may be stored; sending them all again is safe"))
}
