//! What becomes of an invalid record: a log line, a place in the recent list, and a dead letter.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hexwake_kafka::{Context, Record};
use hexwake_model::Invalid;
use hexwake_model::time::now_ms;
use hexwake_model::wire::Rejection;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;

use crate::{Config, Topic, metrics};

const MAX_RECENT: usize = 100;
const EXCERPT_BYTES: usize = 256;
/// A flood of bad records must not become a flood of logs. The counts and the dead letters stay whole.
const MAX_LINES_PER_SECOND: u32 = 50;
/// The longest that a full queue of dead letters may hold up the stream, for each letter.
const MAX_WAIT: Duration = Duration::from_secs(1);

struct Recent {
    newest_first: VecDeque<Rejection>,
    second: Instant,
    in_second: u32,
}

pub struct Rejections {
    recent: Mutex<Recent>,
    dead_letters: Option<ThreadedProducer<DeadLetters>>,
}

impl Rejections {
    /// How many of one record's invalid events are described. All are counted.
    pub const MAX_PER_RECORD: usize = 10;

    pub fn new(config: &Config) -> hexwake_kafka::Result<Self> {
        let settings = [("queue.buffering.max.kbytes", "65536"), ("message.max.bytes", "33554432")];
        let wanted = config.topics.iter().any(|topic| topic.dead_letters.is_some());
        Ok(Self {
            recent: Mutex::new(Recent { newest_first: VecDeque::new(), second: Instant::now(), in_second: 0 }),
            dead_letters: wanted.then(|| config.kafka.producer(DeadLetters::default(), &settings)).transpose()?,
        })
    }

    pub fn recent(&self) -> Vec<Rejection> {
        self.recent.lock().newest_first.iter().cloned().collect()
    }

    /// `refusals` are by their place among the record's `events`.
    pub fn report(&self, topic: &Topic, record: &Record<'_>, events: usize, refusals: &[(usize, Invalid)]) {
        let value = record.value().unwrap_or_default();
        let mut details = Vec::new();
        for (index, invalid) in refusals {
            let detail =
                if events > 1 { format!("event {} of {events}: {invalid}", index + 1) } else { invalid.to_string() };
            details.push(detail.clone());
            self.remember(Rejection {
                seen_ms: now_ms(),
                topic: topic.name.clone(),
                partition: record.partition(),
                offset: record.offset(),
                cause: invalid.cause.name().into(),
                detail,
                excerpt: String::from_utf8_lossy(&value[..value.len().min(EXCERPT_BYTES)]).into_owned(),
            });
        }
        if let Some((producer, dead_letters)) = self.dead_letters.as_ref().zip(topic.dead_letters.as_ref()) {
            let ours = [
                ("hexwake.topic", topic.name.clone()),
                ("hexwake.partition", record.partition().to_string()),
                ("hexwake.offset", record.offset().to_string()),
                ("hexwake.cause", refusals[0].1.cause.name().into()),
                ("hexwake.detail", details.join("\n")),
            ];
            let mut headers = OwnedHeaders::new();
            for (key, value) in record.headers() {
                headers = headers.insert(Header { key: &key.to_string_lossy(), value });
            }
            for (key, value) in &ours {
                headers = headers.insert(Header { key, value: Some(value) });
            }
            send(
                producer,
                BaseRecord {
                    payload: record.value(),
                    key: record.key(),
                    ..BaseRecord::to(dead_letters).headers(headers)
                },
            );
        }
    }

    fn remember(&self, rejection: Rejection) {
        let mut recent = self.recent.lock();
        if recent.second.elapsed() >= Duration::from_secs(1) {
            (recent.second, recent.in_second) = (Instant::now(), 0);
        }
        recent.in_second += 1;
        let Rejection { topic, partition, offset, cause, detail, .. } = &rejection;
        if recent.in_second <= MAX_LINES_PER_SECOND {
            tracing::warn!(topic, partition, offset, cause, "rejected: {detail}");
        } else if recent.in_second == MAX_LINES_PER_SECOND + 1 {
            tracing::warn!(
                "more events are being rejected; for the rest of this second they are counted but not logged"
            );
        }
        recent.newest_first.truncate(MAX_RECENT - 1);
        recent.newest_first.push_front(rejection);
    }

    pub fn flush(&self) {
        if let Some(Err(error)) = self.dead_letters.as_ref().map(|producer| producer.flush(2 * MAX_WAIT)) {
            tracing::warn!("some dead letters were not delivered: {error}");
        }
    }
}

fn send(producer: &ThreadedProducer<DeadLetters>, mut letter: BaseRecord<'_, [u8], [u8]>) {
    let started = Instant::now();
    while let Err((error, returned)) = producer.send(letter) {
        let patient = started.elapsed() < MAX_WAIT && !*producer.context().failing.lock();
        if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) || !patient {
            return producer.context().settle(Err(&error));
        }
        std::thread::sleep(Duration::from_millis(5));
        letter = returned;
    }
}

#[derive(Default)]
struct DeadLetters {
    context: Context,
    /// While letters fail, the stream does not wait for room for more.
    failing: Mutex<bool>,
}

impl DeadLetters {
    fn settle(&self, outcome: Result<(), &KafkaError>) {
        let was_failing = std::mem::replace(&mut *self.failing.lock(), outcome.is_err());
        ::metrics::counter!(metrics::DEAD_LETTERS, "outcome" => if outcome.is_ok() { "delivered" } else { "failed" })
            .increment(1);
        if let (Err(error), false) = (outcome, was_failing) {
            tracing::error!("cannot write to the dead-letter topic: {error}");
        }
    }
}

impl ClientContext for DeadLetters {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ProducerContext for DeadLetters {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.settle(result.as_ref().map(|_| ()).map_err(|(error, _)| error));
    }
}
