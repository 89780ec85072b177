//! Gets imported events to the HTTP API or to Kafka, in batches of JSON Lines.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::{TryStreamExt, stream};
use hexwake_client::{Client, Status};
use hexwake_kafka::{Connection, Context, Inspector};
use hexwake_model::EventRef;
use hexwake_model::render::Style;
use hexwake_model::time::{now_ms, rfc3339};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::sync::mpsc;

/// Well under the 1 MB that brokers take by default.
const BATCH_BYTES: usize = 256 << 10;
const IN_FLIGHT: usize = 4;
/// Sending again is safe, since a repeat is stored once.
const ATTEMPTS: u32 = 4;
const CATCH_UP: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Batch {
    lines: Vec<u8>,
    events: u64,
    /// The earliest time of each kind.
    oldest_ms: BTreeMap<String, i64>,
}

/// The reading thread's end. It breaks once delivery has failed.
pub struct Batches {
    open: Batch,
    queue: mpsc::Sender<Batch>,
}

impl Batches {
    pub fn new() -> (Self, mpsc::Receiver<Batch>) {
        let (queue, receiver) = mpsc::channel(IN_FLIGHT);
        (Self { open: Batch::default(), queue }, receiver)
    }

    pub fn push(&mut self, event: EventRef<'_>) -> ControlFlow<()> {
        Style::default().write_line(event, &mut self.open.lines);
        self.open.events += 1;
        if self.open.oldest_ms.get(event.kind).is_none_or(|oldest_ms| event.ts_ms < *oldest_ms) {
            self.open.oldest_ms.insert(event.kind.into(), event.ts_ms);
        }
        if self.open.lines.len() >= BATCH_BYTES { self.flush() } else { ControlFlow::Continue(()) }
    }

    pub fn flush(&mut self) -> ControlFlow<()> {
        let failed = self.open.events > 0 && self.queue.blocking_send(std::mem::take(&mut self.open)).is_err();
        if failed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

struct Kafka {
    connection: Connection,
    context: Context,
    producer: FutureProducer<Context>,
    topic: String,
}

pub struct Destination {
    client: Option<Client>,
    kafka: Option<Kafka>,
}

impl Destination {
    pub fn new(client: Option<Client>, kafka: Option<Connection>, topic: String) -> anyhow::Result<Self> {
        let connect = |connection: Connection| {
            tokio::task::block_in_place(|| Inspector::new(&connection)?.reach_topic(&topic))?;
            let context = Context::default();
            let producer = connection.producer(context.clone(), &[("message.timeout.ms", "60000")])?;
            anyhow::Ok(Kafka { connection, context, producer, topic })
        };
        Ok(Self { client, kafka: kafka.map(connect).transpose()? })
    }

    async fn send(&self, lines: Vec<u8>) -> anyhow::Result<()> {
        if let Some(Kafka { connection, context, producer, topic }) = &self.kafka {
            let delivery =
                producer.send(FutureRecord::<(), _>::to(topic).payload(&lines), Duration::from_secs(60)).await;
            return Ok(delivery.map(drop).map_err(|(error, _)| context.explain(connection, error))?);
        }
        let client = self.client.as_ref().expect("there is a URL unless there are brokers");
        for attempt in 1..ATTEMPTS {
            match client.write(lines.clone()).await {
                Err(error) if error.is_transient() => tokio::time::sleep(attempt * Duration::from_millis(400)).await,
                outcome => return Ok(outcome?),
            }
        }
        Ok(client.write(lines).await?)
    }

    /// Returns how many events there were, once they can be found.
    pub async fn deliver(&self, mut queue: mpsc::Receiver<Batch>) -> anyhow::Result<u64> {
        let mut oldest_ms = BTreeMap::new();
        let batches = stream::poll_fn(|context| queue.poll_recv(context).map(|batch| batch.map(anyhow::Ok)));
        let batches = batches.inspect_ok(|batch| {
            for (kind, &ts_ms) in &batch.oldest_ms {
                oldest_ms.entry(kind.clone()).and_modify(|oldest| *oldest = ts_ms.min(*oldest)).or_insert(ts_ms);
            }
        });
        let sends =
            batches.map_ok(async |batch| self.send(batch.lines).await.map(|()| batch.events)).try_buffered(IN_FLIGHT);
        let events = sends.try_fold(0, async |total, events| Ok(total + events)).await?;
        if let Some(client) = self.client.as_ref().filter(|_| events > 0) {
            self.wait_until_stored(client, oldest_ms)
                .await
                .with_context(|| format!("{events} events are in Kafka, but cannot be found yet"))?;
        }
        Ok(events)
    }

    async fn wait_until_stored(&self, client: &Client, oldest_ms: BTreeMap<String, i64>) -> anyhow::Result<()> {
        let status = client.status().await?;
        for (kind, oldest_ms) in oldest_ms {
            if let Some(floor_ms) =
                status.max_age_ms(&kind).map(|age_ms| now_ms() - age_ms).filter(|floor_ms| oldest_ms < *floor_ms)
            {
                eprintln!(
                    "warning: the events of kind {kind} from before {} are past the store's retention, and no read returns them",
                    rfc3339(floor_ms)
                );
            }
        }
        let Status { topic, topics, .. } = &status;
        let topic = self.kafka.as_ref().map_or(topic, |kafka| &kafka.topic);
        anyhow::ensure!(
            topics.contains(topic),
            "they went to the topic {topic:?}, and ingest reads only {topics:?}: check --topic"
        );
        Ok(client.catch_up(CATCH_UP).await?)
    }
}
