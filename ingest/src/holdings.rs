//! The tablets that this process holds, each with its worker. In a cluster, they come and go.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use hexwake_model::Layout;
use hexwake_store::{Tablet, Writer};
use parking_lot::RwLock;
use tokio::sync::oneshot;

use crate::SealPolicy;
use crate::progress::Progress;
use crate::worker::{self, Errand, Work};

const MAX_ERRANDS: usize = 1024;

/// A tablet, and the way to its worker.
type Held = (Arc<Tablet>, Sender<Errand>);

pub struct Holdings {
    /// A node knows it once it has read its cluster's settings.
    pub layout: OnceLock<Layout>,
    pub progress: Arc<Progress>,
    held: RwLock<BTreeMap<u32, Held>>,
}

impl Holdings {
    pub fn new(progress: Arc<Progress>) -> Arc<Self> {
        Arc::new(Self { layout: OnceLock::new(), progress, held: RwLock::default() })
    }

    /// Starts the tablet's worker, which seals and ends when the queue that is returned closes.
    pub fn add(&self, writer: Writer, policy: SealPolicy) -> (Sender<Work>, JoinHandle<()>) {
        let (queue, work) = crossbeam_channel::bounded(worker::QUEUE_BATCHES);
        let ((asker, errands), shard) = (crossbeam_channel::bounded(MAX_ERRANDS), writer.tablet().shard());
        self.progress.add(&writer);
        self.held.write().insert(shard, (writer.tablet().clone(), asker));
        (
            queue,
            self.progress.spawn(format!("worker-{shard}"), move |progress| {
                worker::run(writer, &work, &errands, policy, progress)
            }),
        )
    }

    pub fn remove(&self, shard: u32) {
        self.held.write().remove(&shard);
        self.progress.remove(shard);
    }

    pub fn get(&self, shard: u32) -> Option<Arc<Tablet>> {
        self.held.read().get(&shard).map(|(tablet, _)| tablet.clone())
    }

    pub fn shards(&self) -> Vec<u32> {
        self.held.read().keys().copied().collect()
    }

    pub fn tablets(&self) -> Vec<Arc<Tablet>> {
        self.held.read().values().map(|(tablet, _)| tablet.clone()).collect()
    }

    /// Has a tablet's worker run an errand. The error is a sentence for the user.
    pub async fn run<T>(&self, shard: u32, errand: impl FnOnce(oneshot::Sender<T>) -> Errand) -> Result<T, String> {
        let (done, outcome) = oneshot::channel();
        let sent = self
            .held
            .read()
            .get(&shard)
            .map(|(_, worker)| worker.try_send(errand(done)).map_err(|error| error.is_full()));
        if sent == Some(Err(true)) {
            return Err(format!("{MAX_ERRANDS} erasures are waiting for a tablet already: try again shortly"));
        }
        tokio::select! {
            biased;
            outcome = outcome => outcome.map_err(|_| format!("tablet {shard} has stopped or moved: see /v1/status")),
            fault = self.progress.stopped() => Err(format!("ingest has stopped: {}", fault.detail)),
        }
    }
}

pub fn moved(shard: u32) -> String {
    format!("tablet {shard} is not on this node now")
}
