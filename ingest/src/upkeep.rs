//! The thread that sweeps the tablets and merges their files, one at a time and at a low priority.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::counter;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use hexwake_model::time::now_ms;
use hexwake_store::{Sweep, Tablet};
use tokio::sync::oneshot;

use crate::holdings::Holdings;
use crate::worker::Errand;
use crate::{metrics, pool};

const TICK: Duration = Duration::from_secs(1);
/// A tablet that has had no event for this long is idle.
const IDLE: Duration = Duration::from_secs(5);
/// So that a process which is often restarted still sweeps.
const FIRST_SWEEP: Duration = Duration::from_secs(60);

/// Hears how many events went from each tablet, or why the sweep failed.
pub type SweepRequest = oneshot::Sender<Result<HashMap<u32, u64>, String>>;

pub struct Upkeep {
    pub holdings: Arc<Holdings>,
    pub sweep_every: Duration,
}

impl Upkeep {
    pub fn run(self, requests: &Receiver<SweepRequest>) {
        pool::lower_priority();
        let mut due = Instant::now() + self.sweep_every.min(FIRST_SWEEP);
        let mut last_changes = HashMap::new();
        loop {
            let askers: Vec<_> = match requests.recv_timeout(TICK) {
                Ok(first) => [first].into_iter().chain(requests.try_iter()).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let running = self.holdings.progress.fault().is_none();
            if !askers.is_empty() || running && Instant::now() >= due {
                let outcome = self.sweep(!askers.is_empty());
                askers.into_iter().for_each(|asker| drop(asker.send(outcome.clone())));
                due = Instant::now() + self.sweep_every;
            }
            for tablet in self.each_tablet().filter(|_| running) {
                let (events, since) = last_changes.entry(tablet.shard()).or_insert((0, Instant::now()));
                if std::mem::replace(events, tablet.counts().events) != *events {
                    *since = Instant::now();
                }
                if let Err(why) = self.merge(&tablet, since.elapsed() > IDLE) {
                    tracing::debug!("cannot merge tablet {}: {why}", tablet.shard());
                }
            }
        }
    }

    /// One at a time, so that the work on one keeps no other from moving to another node.
    fn each_tablet(&self) -> impl Iterator<Item = Arc<Tablet>> {
        self.holdings.shards().into_iter().filter_map(|shard| self.holdings.get(shard))
    }

    fn seal(&self, tablet: &Tablet, before: Option<Sweep>) -> Result<(), String> {
        futures_executor::block_on(self.holdings.run(tablet.shard(), |done| Errand::Seal { before, done }))
    }

    /// A tablet that fails does not keep the others from being swept.
    fn sweep(&self, exact: bool) -> Result<HashMap<u32, u64>, String> {
        let sweep_one = |tablet: Arc<Tablet>| {
            let (sweep, shard) = (Sweep { now_ms: now_ms(), exact }, tablet.shard());
            let swept =
                self.seal(&tablet, Some(sweep)).and_then(|()| tablet.sweep(sweep).map_err(|error| error.to_string()));
            counter!(metrics::SWEEPS, "outcome" => if swept.is_ok() { "finished" } else { "failed" }).increment(1);
            swept
                .inspect(|removed| counter!(metrics::REMOVED).increment(*removed))
                .map(|removed| (shard, removed))
                .map_err(|why| format!("the sweep of tablet {shard} did not finish: {why}"))
                .inspect_err(|why| tracing::warn!("{why}"))
        };
        let outcomes: Vec<_> = self.each_tablet().filter(|tablet| tablet.needs_sweep()).map(sweep_one).collect();
        outcomes.into_iter().collect()
    }

    fn merge(&self, tablet: &Tablet, idle: bool) -> Result<(), String> {
        if idle && tablet.head_bytes() > 0 && !tablet.periods_to_merge(idle).is_empty() {
            self.seal(tablet, None)?;
        }
        // One at a time, so that a sweep that is asked for does not wait behind them all.
        let period = tablet.periods_to_merge(idle).pop();
        period.map_or(Ok(()), |period| tablet.merge(period).map_err(|error| error.to_string()))
    }
}
