//! Gets imported events to the HTTP API or to Kafka, in batches of JSON Lines.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Context as _;
use backon::{ExponentialBuilder, Retryable};
use futures_util::future::try_join_all;
use hexwake_client::{Client, Status};
use hexwake_kafka::{Connection, Inspector, Outgoing, Producer};
use hexwake_model::time::{now_ms, rfc3339};
use hexwake_model::{EventRef, KeyedRecord, KeyedRecords, object_hash};
use tokio::sync::mpsc;

const BATCH_BYTES: usize = 256 << 10;
/// An object always takes the same lane, and a lane sends one batch at a time, so its events keep their order.
const LANES: usize = 4;
/// Sending again is safe, since a repeat is stored once.
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(400)).with_max_times(3).with_jitter();
const CATCH_UP: Duration = Duration::from_secs(600);

/// What has been sent.
#[derive(Default)]
struct Tally {
    events: u64,
    /// The earliest time of each kind.
    oldest_ms: BTreeMap<String, i64>,
}

impl Tally {
    fn note(&mut self, kind: &str, ts_ms: i64) {
        if self.oldest_ms.get(kind).is_none_or(|oldest_ms| ts_ms < *oldest_ms) {
            self.oldest_ms.insert(kind.into(), ts_ms);
        }
    }

    fn add(&mut self, other: Self) {
        self.events += other.events;
        other.oldest_ms.iter().for_each(|(kind, ts_ms)| self.note(kind, *ts_ms));
    }
}

#[derive(Default)]
pub struct Batch {
    records: KeyedRecords,
    tally: Tally,
}

struct Lane {
    open: Batch,
    queue: mpsc::Sender<Batch>,
}

impl Lane {
    fn flush(&mut self) -> ControlFlow<()> {
        let failed = self.open.tally.events > 0 && self.queue.blocking_send(std::mem::take(&mut self.open)).is_err();
        if failed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// The reading thread's end. It breaks once delivery has failed.
pub struct Batches(Vec<Lane>);

impl Batches {
    pub fn new() -> (Self, Vec<mpsc::Receiver<Batch>>) {
        let (queues, receivers): (Vec<_>, _) = (0..LANES).map(|_| mpsc::channel(2)).unzip();
        (Self(queues.into_iter().map(|queue| Lane { open: Batch::default(), queue }).collect()), receivers)
    }

    pub fn push(&mut self, event: EventRef<'_>) -> ControlFlow<()> {
        let lane = &mut self.0[object_hash(event.kind, event.id) as usize % LANES];
        lane.open.records.push(event);
        lane.open.tally.events += 1;
        lane.open.tally.note(event.kind, event.ts_ms);
        if lane.open.records.bytes() >= BATCH_BYTES { lane.flush() } else { ControlFlow::Continue(()) }
    }

    pub fn flush(&mut self) -> ControlFlow<()> {
        self.0.iter_mut().try_for_each(Lane::flush)
    }
}

struct Kafka {
    producer: Producer,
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
            anyhow::Ok(Kafka { producer: Producer::new(&connection, Duration::from_secs(60), &[])?, topic })
        };
        Ok(Self { client, kafka: kafka.map(connect).transpose()? })
    }

    async fn send(&self, records: &[KeyedRecord]) -> anyhow::Result<()> {
        if let Some(Kafka { producer, topic }) = &self.kafka {
            let outgoing =
                records.iter().map(|KeyedRecord { key, value }| Outgoing::to(topic, value).with_key(key.as_bytes()));
            producer.enqueue_all(outgoing.collect()).await?.await?;
            return Ok(());
        }
        let client = self.client.as_ref().expect("there is a URL unless there are brokers");
        let lines = Vec::from_iter(records.iter().map(|record| &record.value[..])).concat();
        Ok((|| client.write(lines.clone())).retry(RETRIES).when(|error| error.is_transient()).await?)
    }

    async fn deliver_lane(&self, mut queue: mpsc::Receiver<Batch>) -> anyhow::Result<Tally> {
        let mut sent = Tally::default();
        while let Some(batch) = queue.recv().await {
            self.send(&batch.records.into_records()).await?;
            sent.add(batch.tally);
        }
        Ok(sent)
    }

    /// Returns how many events there were, once they can be found.
    pub async fn deliver(&self, lanes: Vec<mpsc::Receiver<Batch>>) -> anyhow::Result<u64> {
        let mut sent = Tally::default();
        for tally in try_join_all(lanes.into_iter().map(|queue| self.deliver_lane(queue))).await? {
            sent.add(tally);
        }
        let Tally { events, oldest_ms } = sent;
        if let Some(client) = self.client.as_ref().filter(|_| events > 0) {
            self.wait_until_stored(client, oldest_ms)
                .await
                .with_context(|| format!("{events} events are in Kafka, but cannot be found yet"))?;
        }
        Ok(events)
    }

    async fn wait_until_stored(&self, client: &Client, oldest_ms: BTreeMap<String, i64>) -> anyhow::Result<()> {
        let status = match client.status().await {
            // A token that has limits may not ask for it, and one that only writes may not read either.
            Err(error) if error.is_forbidden() => {
                return Ok(client
                    .catch_up(CATCH_UP)
                    .await
                    .or_else(|error| if error.is_forbidden() { Ok(()) } else { Err(error) })?);
            }
            status => status?,
        };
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
