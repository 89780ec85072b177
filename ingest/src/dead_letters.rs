//! Sends invalid records to their dead-letter topic, and knows which have yet to arrive.
//!
//! The stream does not wait for them. Instead, the offset of the first one that is still on its way is stored with
//! the tablets' offsets, or holds back the cluster's commit. Whoever reads next goes back to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use hexwake_decode::MAX_RECORD_BYTES;
use hexwake_kafka::{Context, Record, Renewing};
use hexwake_model::{Offsets, Partition};
use hexwake_store::Origin;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;

use crate::config::Config;
use crate::metrics;

/// The largest record, with room for its key and headers.
pub const MAX_LETTER_BYTES: usize = MAX_RECORD_BYTES + (1 << 20);
/// A full queue may hold up the stream for a second, for each letter.
const WAIT_FOR_ROOM: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(5)).with_max_times(200);
const FLUSH_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Ledger {
    /// The offsets of the records whose letters have neither arrived nor failed.
    on_their_way: Mutex<BTreeMap<Partition, BTreeSet<i64>>>,
    /// While letters fail, the stream does not wait for room for more.
    failing: AtomicBool,
}

impl Ledger {
    fn settle(&self, origin: Origin, outcome: Result<(), &KafkaError>) {
        let label = if outcome.is_ok() { "delivered" } else { "failed" };
        ::metrics::counter!(metrics::DEAD_LETTERS, "outcome" => label).increment(1);
        let was_failing = self.failing.swap(outcome.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (outcome, was_failing) {
            tracing::error!("cannot write to the dead-letter topic: {error}");
        }
        self.on_their_way.lock().entry(origin.partition).or_default().remove(&origin.offset);
    }
}

pub struct DeadLetters {
    /// `None` if no topic has dead letters.
    producer: Option<Renewing<ThreadedProducer<Reports>>>,
    ledger: Arc<Ledger>,
}

impl DeadLetters {
    pub fn new(config: &Config) -> hexwake_kafka::Result<Self> {
        let ledger = Arc::<Ledger>::default();
        let make = {
            let (kafka, ledger) = (config.kafka.clone(), ledger.clone());
            move || {
                let max_bytes = MAX_LETTER_BYTES.to_string();
                let settings = [("queue.buffering.max.kbytes", "65536"), ("message.max.bytes", &max_bytes)];
                kafka.producer(Reports { context: Context::default(), ledger: ledger.clone() }, &settings)
            }
        };
        let is_dead = |producer: &ThreadedProducer<Reports>| producer.client().fatal_error().is_some();
        let wanted = config.topics.iter().any(|topic| topic.dead_letters.is_some());
        Ok(Self { producer: wanted.then(|| Renewing::new(make, is_dead)).transpose()?, ledger })
    }

    /// Sends the record as it is, with `more_headers` after its own.
    pub fn send(&self, topic: &str, origin: Origin, record: &Record, more_headers: &[(&str, String)]) {
        let producer = self.producer.as_ref().expect("a topic has dead letters").get();
        let mut headers = OwnedHeaders::new();
        for (key, value) in record.headers() {
            headers = headers.insert(Header { key: &key.to_string_lossy(), value });
        }
        for (key, value) in more_headers {
            headers = headers.insert(Header { key, value: Some(value) });
        }
        self.ledger.on_their_way.lock().entry(origin.partition).or_default().insert(origin.offset);
        let enqueue = || {
            let letter = BaseRecord::with_opaque_to(topic, Box::new(origin)).headers(headers.clone());
            producer
                .send(BaseRecord { payload: record.value(), key: record.key(), ..letter })
                .map_err(|(error, _)| error)
        };
        let is_worth_waiting = |error: &KafkaError| {
            error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull)
                && !self.ledger.failing.load(Ordering::Relaxed)
        };
        if let Err(error) = enqueue.retry(WAIT_FOR_ROOM).when(is_worth_waiting).call() {
            self.ledger.settle(origin, Err(&error));
        }
    }

    /// In each partition, the first record whose letter is still on its way.
    pub fn unreported(&self) -> Offsets {
        let on_their_way = self.ledger.on_their_way.lock();
        on_their_way.iter().filter_map(|(partition, offsets)| Some((*partition, *offsets.first()?))).collect()
    }

    /// Gives the letters a moment to arrive, before a stop.
    pub fn flush(&self) {
        if self.producer.as_ref().is_some_and(|producer| producer.get().flush(FLUSH_TIME).is_err()) {
            let count: usize = self.ledger.on_their_way.lock().values().map(BTreeSet::len).sum();
            tracing::warn!(
                "{count} dead letters are not delivered yet, and will be sent when their records are read again"
            );
        }
    }
}

struct Reports {
    context: Context,
    ledger: Arc<Ledger>,
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Origin>;

    fn delivery(&self, result: &DeliveryResult<'_>, origin: Box<Origin>) {
        self.ledger.settle(*origin, result.as_ref().map(|_| ()).map_err(|(error, _)| error));
    }
}
