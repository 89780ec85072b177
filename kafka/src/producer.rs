//! Producers that outlive librdkafka's fatal errors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use futures_util::FutureExt;
use futures_util::future::{Map, try_join_all};
use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer as _};
use rdkafka::types::RDKafkaErrorCode;

use crate::{Connection, Context, Error, Result};

/// So that an error which lasts does not cost a new connection for each record.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(20);

/// An idempotent producer stops for good after some errors, as when it starts before its user may write. This makes
/// a new one then.
pub struct Renewing<P> {
    make: Box<dyn Fn() -> Result<P> + Send + Sync>,
    is_dead: fn(&P) -> bool,
    /// With when it was made.
    current: Mutex<(Arc<P>, Instant)>,
}

impl<P: Send + Sync + 'static> Renewing<P> {
    pub fn new(make: impl Fn() -> Result<P> + Send + Sync + 'static, is_dead: fn(&P) -> bool) -> Result<Self> {
        let current = Mutex::new((Arc::new(make()?), Instant::now()));
        Ok(Self { make: Box::new(make), is_dead, current })
    }

    pub fn get(&self) -> Arc<P> {
        let mut current = self.current.lock();
        if (self.is_dead)(&current.0)
            && current.1.elapsed() > MIN_LIFETIME
            && let Ok(new) = (self.make)()
        {
            let old = std::mem::replace(&mut *current, (Arc::new(new), Instant::now()));
            // Closing it waits for its threads.
            std::thread::spawn(move || drop(old));
        }
        current.0.clone()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Outgoing<'a> {
    pub topic: &'a str,
    /// Without one, the key chooses.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    /// A name and its value.
    pub header: Option<(&'a str, &'a [u8])>,
    /// Without one, it is when the record is sent.
    pub ts_ms: Option<i64>,
}

impl<'a> Outgoing<'a> {
    pub fn to(topic: &'a str, value: &'a [u8]) -> Self {
        Self { topic, partition: None, key: None, value, header: None, ts_ms: None }
    }

    pub fn in_partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn with_key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }

    pub(crate) fn headers(self) -> Option<OwnedHeaders> {
        self.header.map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Delivered {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct SendError(KafkaError);

impl SendError {
    /// Whether sending the record again is of no use until someone changes Kafka's settings.
    pub fn is_refusal(&self) -> bool {
        use RDKafkaErrorCode::{ClusterAuthorizationFailed, MessageSizeTooLarge, TopicAuthorizationFailed};
        matches!(
            self.0.rdkafka_error_code(),
            Some(ClusterAuthorizationFailed | MessageSizeTooLarge | TopicAuthorizationFailed)
        )
    }
}

type Outcome = std::result::Result<Delivered, SendError>;
/// Resolves once Kafka has the record on all in-sync replicas.
pub type Delivery = Map<DeliveryFuture, fn(<DeliveryFuture as Future>::Output) -> Outcome>;

fn outcome(report: <DeliveryFuture as Future>::Output) -> Outcome {
    let delivery = report.map_err(|_| SendError(KafkaError::Canceled))?.map_err(|(error, _)| SendError(error))?;
    Ok(Delivered { partition: delivery.partition, offset: delivery.offset })
}

pub struct Producer {
    client: Renewing<FutureProducer<Context>>,
    connection: Connection,
    context: Context,
    timeout: Duration,
}

impl Producer {
    /// A record fails if it is not delivered within `timeout`. The user's properties override the `defaults`.
    pub fn new(connection: &Connection, timeout: Duration, defaults: &[(&'static str, &'static str)]) -> Result<Self> {
        let context = Context::default();
        let make = {
            let (connection, context, defaults) = (connection.clone(), context.clone(), defaults.to_vec());
            let timeout_ms = timeout.as_millis().to_string();
            move || {
                // The queue is bounded in bytes, however small the records are.
                let common = [("message.timeout.ms", &*timeout_ms), ("queue.buffering.max.messages", "0")];
                connection.producer(context.clone(), &[&common, &defaults[..]].concat())
            }
        };
        let client = Renewing::new(make, |client: &FutureProducer<Context>| client.client().fatal_error().is_some())?;
        Ok(Self { client, connection: connection.clone(), context, timeout })
    }

    /// Records reach their partition in the order of these calls.
    pub fn enqueue(&self, record: Outgoing<'_>) -> std::result::Result<Delivery, SendError> {
        let (Outgoing { topic, partition, key, value, ts_ms: timestamp, .. }, headers) = (record, record.headers());
        let record = FutureRecord { partition, key, headers, timestamp, ..FutureRecord::to(topic).payload(value) };
        let delivery = self.client.get().send_result(record).map_err(|(error, _)| SendError(error))?;
        Ok(delivery.map(outcome))
    }

    /// Enqueues the records in order, waiting for room if need be. The future that it returns waits for their delivery.
    pub async fn enqueue_all<'a>(
        &'a self,
        records: Vec<Outgoing<'_>>,
    ) -> Result<impl Future<Output = Result<Vec<Delivered>>> + use<'a>> {
        let pauses = self.timeout.div_duration_f32(QUEUE_FULL_PAUSE) as usize;
        let patience = ConstantBuilder::new().with_delay(QUEUE_FULL_PAUSE).with_max_times(pauses);
        let is_full = |error: &SendError| error.0.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
        let mut deliveries = Vec::new();
        for record in records {
            let enqueued = (|| std::future::ready(self.enqueue(record))).retry(patience).when(is_full).await;
            deliveries.push(enqueued.map_err(|error| self.explain(&error))?);
        }
        Ok(async move { try_join_all(deliveries).await.map_err(|error| self.explain(&error)) })
    }

    pub async fn send(&self, record: Outgoing<'_>) -> Result<Delivered> {
        let delivery = self.enqueue(record).map_err(|error| self.explain(&error))?;
        delivery.await.map_err(|error| self.explain(&error))
    }

    /// Adds why the connection last failed.
    pub fn explain(&self, error: &SendError) -> Error {
        self.context.explain(&self.connection, error)
    }
}
