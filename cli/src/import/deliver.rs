//! Gets imported events to the HTTP API or to Kafka, in batches of JSON Lines.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::{TryStreamExt, stream};
use hexwake_client::{Client, Status};
use hexwake_kafka::{Connection, Context, Inspector};
use hexwake_model::EventRef;
use hexwake_model::render::Style;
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
            tokio::task::block_in_place(|| Inspector::new(&connection)?.ensure_topic(&topic))?;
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
        let batches = stream::poll_fn(|context| queue.poll_recv(context).map(|batch| batch.map(anyhow::Ok)));
        let sends =
            batches.map_ok(async |batch| self.send(batch.lines).await.map(|()| batch.events)).try_buffered(IN_FLIGHT);
        let events = sends.try_fold(0, async |total, events| Ok(total + events)).await?;
        if let Some(client) = self.client.as_ref().filter(|_| events > 0) {
            self.wait_until_stored(client)
                .await
                .with_context(|| format!("{events} events are in Kafka, but cannot be found yet"))?;
        }
        Ok(events)
    }

    async fn wait_until_stored(&self, client: &Client) -> anyhow::Result<()> {
        let Status { topic, topics, .. } = client.status().await?;
        let topic = self.kafka.as_ref().map_or(&topic, |kafka| &kafka.topic);
        anyhow::ensure!(
            topics.contains(topic),
            "they went to the topic {topic:?}, and ingest reads only {topics:?}: check --topic"
        );
        Ok(client.catch_up(CATCH_UP).await?)
    }
}
