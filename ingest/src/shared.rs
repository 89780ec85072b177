//! What the threads of an ingest process share.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::alerts::Alerts;
use crate::config::Config;
use crate::fault::Fault;
use crate::health::Health;
use crate::pool::Pool;
use crate::registry::Registry;
use crate::rejections::Rejections;
use crate::watermarks::{Barrier, Unreachable, Watermarks};

pub struct Shared {
    pub config: Arc<Config>,
    pub health: Arc<Health>,
    pub watermarks: Arc<Watermarks>,
    pub registry: Arc<Registry>,
    pub rejections: Rejections,
    pub alerts: Alerts,
    pub pool: Pool,
    /// The topics of erasures that the next sweep must rewrite.
    pub unconcealed_topics: Mutex<BTreeSet<String>>,
    /// Cancelled when the process is asked to stop.
    pub stop: CancellationToken,
}

#[derive(Debug)]
pub enum Blocked {
    Stopped(Fault),
    Unreachable(Unreachable),
}

impl Shared {
    pub fn is_running(&self) -> bool {
        !self.stop.is_cancelled() && self.health.fault().is_none()
    }

    /// Waits until the tablets are past the barrier, unless ingest stops first.
    pub async fn pass(&self, barrier: &Barrier, shards: &[u32]) -> Result<(), Blocked> {
        tokio::select! {
            biased;
            passed = self.watermarks.pass(barrier, shards) => passed.map_err(Blocked::Unreachable),
            fault = self.health.stopped() => Err(Blocked::Stopped(fault)),
        }
    }

    /// The likeliest reason that a barrier has not been passed.
    pub fn delay(&self) -> String {
        self.health.problem().unwrap_or_else(|| match self.watermarks.records_behind() {
            0 => "Kafka has not reported these offsets".into(),
            behind => format!("ingest is {behind} offsets behind, through load or an open transaction"),
        })
    }
}
