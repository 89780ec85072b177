//! What other threads ask of a tablet's worker. It runs an errand between two batches.

use std::sync::Arc;

use crossbeam_channel::Sender;
use hexwake_store::{Erasure, Sweep};
use tokio::sync::oneshot;

use crate::progress::Progress;

pub const MAX_WAITING: usize = 1024;

pub enum Errand {
    Erase {
        kind: String,
        id: String,
        done: oneshot::Sender<Erasure>,
    },
    Recall {
        erasures: Vec<Erasure>,
        done: oneshot::Sender<()>,
    },
    /// Before a sweep, it first retires the objects that have expired.
    Seal {
        before: Option<Sweep>,
        done: oneshot::Sender<()>,
    },
}

#[derive(Clone)]
pub struct Errands {
    /// By shard.
    pub workers: Vec<Sender<Errand>>,
    pub progress: Arc<Progress>,
}

impl Errands {
    /// The error is a sentence for the user.
    pub async fn run<T>(&self, shard: u32, errand: impl FnOnce(oneshot::Sender<T>) -> Errand) -> Result<T, String> {
        let (done, outcome) = oneshot::channel();
        if self.workers[shard as usize].try_send(errand(done)).is_err_and(|error| error.is_full()) {
            return Err(format!("{MAX_WAITING} erasures are waiting for a tablet already: try again shortly"));
        }
        tokio::select! {
            Ok(outcome) = outcome => Ok(outcome),
            fault = self.progress.stopped() => Err(format!("ingest has stopped: {}", fault.detail)),
        }
    }
}
