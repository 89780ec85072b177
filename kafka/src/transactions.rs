//! Writes groups of records, each whole or not at all.

use std::time::{Duration, Instant};

use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;

use crate::{Connection, Context, Error, Outgoing, Result};

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// The broker aborts a transaction after this long, if no other producer with its id has done so.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_WAIT: Duration = Duration::from_millis(1);

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.note(&error.to_string());
        }
    }
}

/// After any error, open a new one: that settles the transaction which was under way, one way or the other.
pub struct Transactions {
    producer: BaseProducer<Context>,
    connection: Connection,
    id: String,
}

impl Transactions {
    /// Returns once every earlier producer with this `transactional.id` is shut out, and its last transaction has ended.
    pub fn open(connection: &Connection, id: &str) -> Result<Self> {
        let timeout_ms = TRANSACTION_TIMEOUT.as_millis().to_string();
        let defaults = [
            ("transaction.timeout.ms", &*timeout_ms),
            ("linger.ms", "2"),
            // A transaction that follows closely on the last is refused until the broker has finished with that.
            ("retry.backoff.ms", "10"),
            ("queue.buffering.max.messages", "0"),
            ("allow.auto.create.topics", "false"),
        ];
        let required = [
            ("transactional.id", id),
            ("enable.idempotence", "true"),
            ("delivery.report.only.error", "true"),
            // It then follows the transaction's timeout, which it must not exceed.
            ("message.timeout.ms", ""),
        ];
        let producer = connection.producer_with(Context::default(), &defaults, &required)?;
        let opened = Self { producer, connection: connection.clone(), id: id.into() };
        match opened.producer.init_transactions(OPEN_TIMEOUT).map_err(|error| opened.explain(error)) {
            // With too few brokers, the call only times out.
            Err(Error::Unavailable(why)) => Err(Error::Unavailable(format!(
                "{why}. With under three brokers, set transaction.state.log.replication.factor and \
                 transaction.state.log.min.isr to 1 on them"
            ))),
            outcome => outcome.map(|()| opened),
        }
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.producer.poll(POLL_WAIT);
        self.producer.context().explain(&self.connection, format!("the transactional id {:?}: {error}", self.id))
    }

    /// After an error, the records may or may not be there.
    pub fn commit<'a>(&self, records: impl IntoIterator<Item = Outgoing<'a>>) -> Result<()> {
        let deadline = Instant::now() + TRANSACTION_TIMEOUT;
        let write = || {
            self.producer.begin_transaction()?;
            for record in records {
                let (Outgoing { topic, partition, key, value, ts_ms: timestamp, .. }, headers) =
                    (record, record.headers());
                let mut record =
                    BaseRecord { partition, key, headers, timestamp, ..BaseRecord::to(topic).payload(value) };
                while let Err((error, returned)) = self.producer.send(record) {
                    if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || Instant::now() > deadline {
                        return Err(error);
                    }
                    self.producer.poll(POLL_WAIT);
                    record = returned;
                }
            }
            // rdkafka's commit would wait for the deliveries too, but in steps of 100 ms.
            while self.producer.in_flight_count() > 0 && Instant::now() < deadline {
                self.producer.poll(POLL_WAIT);
            }
            self.producer.commit_transaction(deadline.saturating_duration_since(Instant::now()))
        };
        write().map_err(|error| self.explain(error))
    }
}
