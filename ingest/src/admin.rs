//! What only an admin may do: erase, change fences, start a sweep, take a backup.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use ::metrics::counter;
use crossbeam_channel::Sender;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hexwake_model::Erasure;
use hexwake_model::wire::{BackupRequest, ChangeFencesRequest, Chunk};
use hexwake_store::{Chosen, backup};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tonic::Status;

use crate::erasures::Eraser;
use crate::fences::FenceEditor;
use crate::maintenance::SweepRequest;
use crate::metrics;
use crate::registry::moved;
use crate::shared::Shared;
use crate::watermarks::Barrier;
use crate::worker::Request;

/// A sweep or a backup waits this long for what Kafka has acknowledged, and then goes on without it.
const CATCH_UP: Duration = Duration::from_secs(5);
const CHUNK_BYTES: usize = 1 << 20;

pub struct Admin {
    shared: Arc<Shared>,
    eraser: Arc<Eraser>,
    pub fences: Arc<FenceEditor>,
    sweeps: Sender<SweepRequest>,
    backups: Arc<Semaphore>,
}

impl Admin {
    pub fn new(shared: Arc<Shared>, eraser: Eraser, fences: FenceEditor, sweeps: Sender<SweepRequest>) -> Self {
        Self { shared, eraser: eraser.into(), fences: fences.into(), sweeps, backups: Arc::new(Semaphore::new(1)) }
    }

    /// Runs [`Eraser::erase`], which goes on even if the caller leaves.
    pub async fn erase(&self, shard: u32, erasure: Erasure, timeout: Duration) -> Result<Option<Chosen>, Status> {
        let eraser = self.eraser.clone();
        let erased = tokio::spawn(async move { eraser.erase(shard, erasure, timeout).await });
        erased.await.expect("it does not panic").map_err(Status::aborted)
    }

    /// Runs [`FenceEditor::change`], which goes on even if the caller leaves.
    pub async fn change_fences(&self, request: ChangeFencesRequest) -> Result<u64, Status> {
        let fences = self.fences.clone();
        tokio::spawn(async move { fences.change(request).await }).await.expect("it does not panic")
    }

    async fn try_to_catch_up(&self) {
        let _ = tokio::time::timeout(CATCH_UP, self.shared.pass(&Barrier::now(), &self.shared.registry.shards())).await;
    }

    pub async fn sweep(&self) -> Result<HashMap<u32, u64>, Status> {
        self.try_to_catch_up().await;
        let (request, outcome) = oneshot::channel();
        self.sweeps.try_send(request).map_err(|_| Status::aborted("too many sweeps are waiting: try again later"))?;
        outcome.await.unwrap_or_else(|_| Err("the sweep panicked".into())).map_err(Status::aborted)
    }

    /// Does nothing if one is waiting already.
    pub fn start_sweep(&self) {
        if self.sweeps.is_empty() {
            let _ = self.sweeps.try_send(oneshot::channel().0);
        }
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
            self.shared
                .registry
                .ask(shard, |done| Request::Seal { before: None, done })
                .await
                .map_err(Status::aborted)?;
            tablets.push(self.shared.registry.get(shard).ok_or_else(|| Status::aborted(moved(shard)))?);
        }
        let dir = self.shared.config.data.clone();
        let (sender, mut chunks) = mpsc::channel(4);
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
