//! What only an admin may do: erase an object, start a sweep, take a backup.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use ::metrics::counter;
use crossbeam_channel::Sender;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hexwake_kafka::LogId;
use hexwake_model::wire::{BackupRequest, Chunk, Offset};
use hexwake_store::{Erasure, backup};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tonic::Status;

use crate::erasures::Recorder;
use crate::holdings::{Holdings, moved};
use crate::progress::Barrier;
use crate::upkeep::SweepRequest;
use crate::worker::Errand;
use crate::{Config, metrics};

/// A sweep or a backup waits this long for what Kafka has acknowledged, and then goes on without it.
const CATCH_UP: Duration = Duration::from_secs(5);
const CHUNK_BYTES: usize = 1 << 20;

pub struct Admin {
    config: Arc<Config>,
    holdings: Arc<Holdings>,
    recorder: Recorder,
    sweeps: Sender<SweepRequest>,
    backups: Arc<Semaphore>,
}

impl Admin {
    pub fn new(
        config: Arc<Config>,
        holdings: Arc<Holdings>,
        sweeps: Sender<SweepRequest>,
    ) -> hexwake_kafka::Result<Self> {
        let recorder = Recorder::new(config.clone())?;
        Ok(Self { config, holdings, recorder, sweeps, backups: Arc::new(Semaphore::new(1)) })
    }

    /// The tablet must have caught up. Once it has been asked, the erasure goes on even if the caller leaves.
    pub async fn erase(self: Arc<Self>, shard: u32, kind: String, id: String) -> Result<(), Status> {
        self.recorder.prepare().await.map_err(|error| Status::aborted(format!("nothing was erased: {error}")))?;
        let erase = async move {
            let erasure = match &self.config.cluster {
                None => self.holdings.run(shard, |done| Errand::Erase { kind, id, done }).await?,
                Some(cluster) => {
                    let erased = self.erase_through_feed(cluster.name.feed_topic(), shard, Erasure::new(&kind, &id));
                    erased.await.map_err(|why| format!("the object may not be erased, so send this again: {why}"))?
                }
            };
            self.recorder.record(&erasure).await.map_err(|error| {
                format!(
                    "the object is hidden, but a replay of the topic could bring it back, so send this again: {error}"
                )
            })?;
            counter!(metrics::ERASURES).increment(1);
            Ok::<_, String>(())
        };
        tokio::spawn(erase).await.expect("it does not panic").map_err(Status::aborted)
    }

    /// Returns once this node's copy of the tablet has applied it.
    async fn erase_through_feed(&self, topic: String, shard: u32, erasure: Erasure) -> Result<Erasure, String> {
        let mut erased = self.holdings.progress.erased.subscribe();
        let offset =
            self.recorder.send_through_feed(&topic, shard, &erasure).await.map_err(|error| error.to_string())?;
        let is_ours = |applied: &Erasure| {
            let is_past = |at: &Offset| LogId(at.log).is_named(&topic) && at.next > offset;
            applied.fingerprint == erasure.fingerprint && applied.offsets.iter().any(is_past)
        };
        let applied = async {
            loop {
                if let Some(applied) = erased.recv().await.ok().filter(is_ours) {
                    break applied;
                }
            }
        };
        tokio::time::timeout(2 * CATCH_UP, applied).await.map_err(|_| self.holdings.progress.delay())
    }

    async fn try_to_catch_up(&self) {
        let _ =
            tokio::time::timeout(CATCH_UP, self.holdings.progress.pass(&Barrier::now(), &self.holdings.shards())).await;
    }

    pub async fn sweep(&self) -> Result<HashMap<u32, u64>, Status> {
        self.try_to_catch_up().await;
        let (request, outcome) = oneshot::channel();
        self.sweeps.try_send(request).map_err(|_| Status::aborted("too many sweeps are waiting: try again later"))?;
        outcome.await.unwrap_or_else(|_| Err("the sweep panicked".into())).map_err(Status::aborted)
    }

    pub async fn backup(
        &self,
        BackupRequest { shards, last }: BackupRequest,
    ) -> Result<BoxStream<'static, Result<Chunk, Status>>, Status> {
        let busy = |_| Status::aborted("another backup is being taken: wait until it ends");
        let permit = self.backups.clone().try_acquire_owned().map_err(busy)?;
        // Sealed, so that the backup holds as much as it can without Kafka.
        self.try_to_catch_up().await;
        let mut tablets = Vec::new();
        for shard in shards {
            self.holdings.run(shard, |done| Errand::Seal { before: None, done }).await.map_err(Status::aborted)?;
            tablets.push(self.holdings.get(shard).ok_or_else(|| Status::aborted(moved(shard)))?);
        }
        let (dir, (sender, mut chunks)) = (self.config.data.clone(), mpsc::channel(4));
        tokio::task::spawn_blocking(move || {
            let written =
                backup::write_archive(&dir, &tablets, last, BufWriter::with_capacity(CHUNK_BYTES, Chunks(&sender)));
            drop(permit);
            counter!(metrics::BACKUPS, "outcome" => if written.is_ok() { "finished" } else { "failed" }).increment(1);
            if let Err(error) = written {
                tracing::warn!("a backup failed: {error}");
                let _ = sender.blocking_send(Err(Status::aborted(format!("the backup failed: {error}"))));
            }
        });
        // Until the first chunk has gone out, a failure can still be answered with its cause.
        let first = chunks.recv().await.unwrap_or_else(|| Err(Status::aborted("the backup panicked")))?;
        Ok(stream::iter([Ok(first)]).chain(stream::poll_fn(move |context| chunks.poll_recv(context))).boxed())
    }
}

struct Chunks<'a>(&'a mpsc::Sender<Result<Chunk, Status>>);

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Chunk { bytes: bytes.into() }));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("its client left"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
