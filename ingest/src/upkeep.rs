//! The thread that sweeps the tablets and merges their files, one at a time and at a low priority.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::counter;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use hexwake_model::time::now_ms;
use hexwake_store::{Sweep, Tablet};
use tokio::sync::oneshot;

use crate::errands::{Errand, Errands};
use crate::{metrics, pool};

const TICK: Duration = Duration::from_secs(1);
/// A tablet that has had no event for this long is idle.
const IDLE: Duration = Duration::from_secs(5);
/// So that a process which is often restarted still sweeps.
const FIRST_SWEEP: Duration = Duration::from_secs(60);

/// Hears how many events went, or why the sweep failed.
pub type SweepRequest = oneshot::Sender<Result<u64, String>>;

pub struct Upkeep {
    pub tablets: Vec<Arc<Tablet>>,
    pub errands: Errands,
    pub sweep_every: Duration,
}

impl Upkeep {
    pub fn run(self, requests: &Receiver<SweepRequest>) {
        pool::lower_priority();
        let mut due = Instant::now() + self.sweep_every.min(FIRST_SWEEP);
        let mut last_changes = vec![(0, Instant::now()); self.tablets.len()];
        loop {
            let askers: Vec<_> = match requests.recv_timeout(TICK) {
                Ok(first) => [first].into_iter().chain(requests.try_iter()).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let running = self.errands.progress.fault().is_none();
            if !askers.is_empty() || running && Instant::now() >= due {
                let outcome = self.sweep(!askers.is_empty());
                askers.into_iter().for_each(|asker| drop(asker.send(outcome.clone())));
                due = Instant::now() + self.sweep_every;
            }
            for (tablet, (events, since)) in self.tablets.iter().zip(&mut last_changes).filter(|_| running) {
                if std::mem::replace(events, tablet.counts().events) != *events {
                    *since = Instant::now();
                }
                if let Err(why) = self.merge(tablet, since.elapsed() > IDLE) {
                    tracing::debug!("cannot merge tablet {}: {why}", tablet.shard());
                }
            }
        }
    }

    fn seal(&self, tablet: &Tablet, before: Option<Sweep>) -> Result<(), String> {
        futures_executor::block_on(self.errands.run(tablet.shard(), |done| Errand::Seal { before, done }))
    }

    /// A tablet that fails does not keep the others from being swept.
    fn sweep(&self, exact: bool) -> Result<u64, String> {
        let sweep_one = |tablet: &Arc<Tablet>| {
            let (sweep, shard) = (Sweep { now_ms: now_ms(), exact }, tablet.shard());
            let swept =
                self.seal(tablet, Some(sweep)).and_then(|()| tablet.sweep(sweep).map_err(|error| error.to_string()));
            counter!(metrics::SWEEPS, "outcome" => if swept.is_ok() { "finished" } else { "failed" }).increment(1);
            swept
                .inspect(|removed| counter!(metrics::REMOVED).increment(*removed))
                .map_err(|why| format!("the sweep of tablet {shard} did not finish: {why}"))
                .inspect_err(|why| tracing::warn!("{why}"))
        };
        let outcomes: Vec<_> = self.tablets.iter().filter(|tablet| tablet.needs_sweep()).map(sweep_one).collect();
        outcomes.into_iter().sum()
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
