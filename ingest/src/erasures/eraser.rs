//! Takes one erasure through its tablet, and then records it.

use std::sync::Arc;
use std::time::Duration;

use ::metrics::counter;
use hexwake_kafka::{Inspector, MAX_FEED_RECORD_BYTES, Producer};
use hexwake_model::stored::{EventChoice, Preparation};
use hexwake_model::time::now_ms;
use hexwake_model::{Erasure, EventFilter};
use hexwake_store::Chosen;
use prost::Message;
use tokio::sync::{Mutex, OnceCell, Semaphore, oneshot};

use super::topic;
use crate::command::{Command, Transport};
use crate::metrics;
use crate::registry::moved;
use crate::shared::Shared;

const MAX_AT_ONCE: usize = 1024;

pub struct Eraser {
    shared: Arc<Shared>,
    transport: Arc<dyn Transport>,
    inspector: Arc<Inspector>,
    producer: Producer,
    has_topics: OnceCell<()>,
    room: Semaphore,
    /// By shard. One erasure of events would void the fallbacks that another is finding, so they take turns.
    turns: [Mutex<()>; 256],
}

impl Eraser {
    pub fn new(shared: &Arc<Shared>, transport: Arc<dyn Transport>) -> hexwake_kafka::Result<Self> {
        Ok(Self {
            shared: shared.clone(),
            transport,
            inspector: Inspector::new(&shared.config.kafka)?.into(),
            producer: topic::producer(&shared.config)?,
            has_topics: OnceCell::new(),
            room: Semaphore::new(MAX_AT_ONCE),
            turns: std::array::from_fn(|_| Mutex::default()),
        })
    }

    /// The caller must first wait until the tablet has all that Kafka has acknowledged. Each step in the tablet may take up to
    /// `timeout`. Returns the events of an erasure that chooses some. The error is a sentence for the user.
    pub async fn erase(&self, shard: u32, mut erasure: Erasure, timeout: Duration) -> Result<Option<Chosen>, String> {
        let busy = |_| format!("nothing was erased, because {MAX_AT_ONCE} erasures are under way: try again shortly");
        let _room = self.room.try_acquire().map_err(busy)?;
        let has_topics = self.has_topics.get_or_try_init(|| self.ensure_topics()).await;
        has_topics.map_err(|error| format!("nothing was erased: {error}"))?;

        let (identity, what) = (erasure.identity(), if erasure.events.is_some() { "selection" } else { "object" });
        let mut turn = None;
        if let Some(events) = &erasure.events {
            let refusal = |why: &str| format!("tablet {shard} has erased nothing: {why}");
            let waited = tokio::time::timeout(timeout, self.turns[shard as usize].lock()).await;
            turn = Some(waited.map_err(|_| refusal("another erasure is still under way, so send this again"))?);
            if let Err(why) = self.prepare(shard, identity, events, timeout).await {
                let end = Preparation { erasure: identity, ..Preparation::default() };
                let _ = self.transport.send(shard, Command::Prepare(end)).await;
                return Err(refusal(&why));
            }
        }
        // It also takes what has been written while it waited.
        let at_ms = *erasure.at_ms.insert(now_ms());
        let applied = self.apply(shard, identity, Command::Erase(erasure), timeout).await;
        drop(turn);
        let (applied, chosen) =
            applied.map_err(|why| format!("the {what} may not be erased, so send this again: {why}"))?;
        self.record(&Erasure { at_ms: Some(at_ms), ..applied }).await.map_err(|why| {
            format!("the {what} is hidden, but a replay of the topic could bring it back, so send this again: {why}")
        })?;
        counter!(metrics::ERASURES).increment(chosen.is_none().into());
        Ok(chosen)
    }

    async fn ensure_topics(&self) -> hexwake_kafka::Result<()> {
        let inspector = self.inspector.clone();
        let topics =
            Vec::from_iter(topic::names(&self.shared.config).filter(|_| self.shared.config.embedded_log.is_none()));
        let ensure = move || topics.iter().try_for_each(|topic| inspector.ensure_compacted_topic(topic));
        tokio::task::spawn_blocking(ensure).await.expect("it does not panic")
    }

    /// Finds the objects' next latest positions as a read, and tells every copy of the tablet.
    async fn prepare(&self, shard: u32, erasure: u64, events: &EventChoice, timeout: Duration) -> Result<(), String> {
        let begin = Preparation { erasure, begins: Some(events.clone()), fallbacks: Vec::new() };
        self.apply(shard, erasure, Command::Prepare(begin), timeout).await?;
        let (tablet, choice) =
            (self.shared.registry.get(shard).ok_or_else(|| moved(shard))?, EventFilter::of_erasure(events)?);
        let found =
            self.shared.pool.read_history(move |cancel| Chosen::new(&tablet, &choice).fallbacks(cancel)).await?;
        let mut found = found.into_iter().peekable();
        while found.peek().is_some() {
            let (mut fallbacks, mut bytes) = (Vec::new(), 0);
            // Half of a record leaves room for the event that passes that mark.
            while let Some(event) = found.next_if(|_| bytes < MAX_FEED_RECORD_BYTES / 2) {
                bytes += event.encoded_len();
                fallbacks.push(event);
            }
            self.transport.send(shard, Command::Prepare(Preparation { erasure, begins: None, fallbacks })).await?;
        }
        Ok(())
    }

    /// Returns once this process's copy of the tablet has applied the command. An erasure then has its offsets.
    async fn apply(
        &self,
        shard: u32,
        identity: u64,
        command: Command,
        timeout: Duration,
    ) -> Result<(Erasure, Option<Chosen>), String> {
        let (waiter, applied) = oneshot::channel();
        self.shared.registry.erasure_waiters.lock().insert(identity, waiter);
        let wait = async {
            self.transport.send(shard, command).await?;
            tokio::select! {
                biased;
                Ok(applied) = applied => Ok(applied),
                fault = self.shared.health.stopped() => Err(fault.to_string()),
                () = tokio::time::sleep(timeout) => Err(self.shared.delay()),
            }
        };
        let outcome = wait.await;
        self.shared.registry.erasure_waiters.lock().remove(&identity);
        outcome
    }

    async fn record(&self, erasure: &Erasure) -> Result<(), String> {
        for name in topic::names(&self.shared.config) {
            // A later erasure of an object covers this one, so compaction may keep only the last.
            let written = topic::write(&self.producer, &name, &erasure.fingerprint, erasure).await;
            written.map_err(|error| format!("{name:?}: {error}"))?;
        }
        Ok(())
    }
}
