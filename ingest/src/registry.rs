//! The tablets that this process holds, each with its worker. In a cluster, they come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use crossbeam_channel::{Sender, TrySendError};
use hexwake_model::Layout;
use hexwake_store::{Sweep, Tablet, Writer};
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;

use crate::command::{Command, Queue, Transport};
use crate::config::SealPolicy;
use crate::health::Health;
use crate::live::Live;
use crate::rules::Sequencer;
use crate::watermarks::Watermarks;
use crate::worker::{ErasureWaiters, Request, Worker};

const MAX_REQUESTS: usize = 1024;

struct Entry {
    tablet: Arc<Tablet>,
    commands: Queue,
    requests: Sender<Request>,
}

pub struct Registry {
    /// A node knows it once it has read its cluster's settings.
    pub layout: OnceLock<Layout>,
    pub erasure_waiters: Arc<ErasureWaiters>,
    /// The tablets that are being restored or opened.
    pub loading: Mutex<BTreeSet<u32>>,
    pub live: Arc<Live>,
    entries: RwLock<BTreeMap<u32, Entry>>,
    /// Rises whenever a sweep may have removed kinds.
    kinds_version: AtomicU64,
    /// For all tablets together.
    outbox_bytes: usize,
    health: Arc<Health>,
    watermarks: Arc<Watermarks>,
}

/// The way to a tablet's worker. Dropping it has the worker apply what is queued, seal and end.
pub struct WorkerHandle {
    pub commands: Queue,
    requests: Sender<Request>,
}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        // An error means that the worker has failed, and has said why.
        let _ = self.requests.send(Request::Stop);
    }
}

impl Registry {
    pub fn new(health: Arc<Health>, watermarks: Arc<Watermarks>, outbox_bytes: usize) -> Self {
        Self {
            layout: OnceLock::new(),
            erasure_waiters: Arc::default(),
            loading: Mutex::default(),
            live: Arc::default(),
            outbox_bytes,
            entries: RwLock::default(),
            kinds_version: AtomicU64::new(0),
            health,
            watermarks,
        }
    }

    /// Starts the tablet's worker.
    pub fn add(&self, writer: Writer, sequencer: Sequencer, seal: SealPolicy) -> (WorkerHandle, JoinHandle<()>) {
        let shard = writer.tablet().shard();
        let (commands, inbox) = Queue::new();
        let (requests, queued_requests) = crossbeam_channel::bounded(MAX_REQUESTS);
        self.watermarks.add(&writer);
        let entry = Entry { tablet: writer.tablet().clone(), commands: commands.clone(), requests: requests.clone() };
        self.entries.write().insert(shard, entry);
        let worker = Worker {
            outbox_bytes: self.outbox_bytes / writer.tablet().layout().shards as usize,
            live: self.live.clone(),
            writer,
            sequencer,
            policy: seal,
            health: self.health.clone(),
            watermarks: self.watermarks.clone(),
            erasure_waiters: self.erasure_waiters.clone(),
        };
        let thread =
            self.health.spawn(format!("worker-{shard}"), move || worker.run(&inbox.receiver, &queued_requests));
        (WorkerHandle { commands, requests }, thread)
    }

    pub fn remove(&self, shard: u32) {
        self.entries.write().remove(&shard);
        self.watermarks.remove(shard);
        self.live.end_all();
    }

    pub fn get(&self, shard: u32) -> Option<Arc<Tablet>> {
        self.entries.read().get(&shard).map(|entry| entry.tablet.clone())
    }

    /// One at a time, so that the work on one keeps no other from moving to another node.
    pub fn each_tablet(&self) -> impl Iterator<Item = Arc<Tablet>> {
        self.shards().into_iter().filter_map(|shard| self.get(shard))
    }

    /// Blocks until the tablet has sealed.
    pub fn seal(&self, shard: u32, before: Option<Sweep>) -> Result<(), String> {
        futures_executor::block_on(self.ask(shard, |done| Request::Seal { before, done }))
    }

    pub fn shards(&self) -> Vec<u32> {
        self.entries.read().keys().copied().collect()
    }

    pub fn tablets(&self) -> Vec<Arc<Tablet>> {
        self.entries.read().values().map(|entry| entry.tablet.clone()).collect()
    }

    pub fn kinds(&self) -> BTreeSet<String> {
        self.tablets().iter().flat_map(|tablet| tablet.kinds()).collect()
    }

    pub fn kinds_version(&self) -> u64 {
        self.kinds_version.load(Ordering::Acquire)
    }

    pub fn note_kinds_removed(&self) {
        self.kinds_version.fetch_add(1, Ordering::Release);
    }

    /// Asks a tablet's worker for something, and waits until it is done. The error is a sentence for the user.
    pub async fn ask(&self, shard: u32, request: impl FnOnce(oneshot::Sender<()>) -> Request) -> Result<(), String> {
        let (done, outcome) = oneshot::channel();
        let requests =
            self.entries.read().get(&shard).map(|entry| entry.requests.clone()).ok_or_else(|| moved(shard))?;
        match requests.try_send(request(done)) {
            Err(TrySendError::Full(_)) => return Err(format!("tablet {shard} is too busy: try again shortly")),
            Err(TrySendError::Disconnected(_)) => return Err(self.why_gone(shard)),
            // A request that its worker has left behind is dropped only with the channel's last sender.
            Ok(()) => drop(requests),
        }
        tokio::select! {
            biased;
            outcome = outcome => outcome.map_err(|_| self.why_gone(shard)),
            fault = self.health.stopped() => Err(fault.to_string()),
        }
    }

    fn why_gone(&self, shard: u32) -> String {
        self.health
            .fault()
            .map_or_else(|| format!("tablet {shard} has stopped or moved: see /v1/status"), |fault| fault.to_string())
    }
}

/// On one machine, a command goes straight into the tablet's queue.
#[tonic::async_trait]
impl Transport for Registry {
    async fn send(&self, shard: u32, command: Command) -> Result<(), String> {
        let queue = self.entries.read().get(&shard).map(|entry| entry.commands.clone()).ok_or_else(|| moved(shard))?;
        let send = move || queue.send(command, None);
        let sent = tokio::task::spawn_blocking(send).await.expect("it does not panic");
        sent.then_some(()).ok_or_else(|| self.why_gone(shard))
    }
}

pub fn moved(shard: u32) -> String {
    format!("tablet {shard} is not on this node now")
}
