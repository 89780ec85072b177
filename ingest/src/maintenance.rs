//! The thread that sweeps the tablets and merges their files, one at a time and at a low priority.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::counter;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use hexwake_model::time::now_ms;
use hexwake_store::{Sweep, Tablet};
use tokio::sync::oneshot;

use crate::shared::Shared;
use crate::worker::Request;
use crate::{metrics, pool};

const TICK: Duration = Duration::from_secs(1);
/// A tablet that has had no event for this long is idle.
const IDLE: Duration = Duration::from_secs(5);
/// So that a process which is often restarted still sweeps.
const FIRST_SWEEP: Duration = Duration::from_secs(60);

/// Hears how many events went from each tablet, or why the sweep failed.
pub type SweepRequest = oneshot::Sender<Result<HashMap<u32, u64>, String>>;

pub struct Maintenance {
    pub shared: Arc<Shared>,
}

impl Maintenance {
    pub fn run(self, requests: &Receiver<SweepRequest>) {
        pool::lower_priority();
        let sweep_every = self.shared.config.sweep_every;
        let mut due = Instant::now() + sweep_every.min(FIRST_SWEEP);
        let mut last_changes = HashMap::new();
        loop {
            let askers: Vec<_> = match requests.recv_timeout(TICK) {
                Ok(first) => [first].into_iter().chain(requests.try_iter()).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let running = self.shared.health.fault().is_none();
            if !askers.is_empty() || running && Instant::now() >= due {
                let outcome = self.sweep(!askers.is_empty());
                askers.into_iter().for_each(|asker| drop(asker.send(outcome.clone())));
                due = Instant::now() + sweep_every;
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
        self.shared.registry.shards().into_iter().filter_map(|shard| self.shared.registry.get(shard))
    }

    fn seal(&self, tablet: &Tablet, before: Option<Sweep>) -> Result<(), String> {
        futures_executor::block_on(self.shared.registry.ask(tablet.shard(), |done| Request::Seal { before, done }))
    }

    /// A tablet that fails does not keep the others from being swept.
    fn sweep(&self, is_asked: bool) -> Result<HashMap<u32, u64>, String> {
        let mut removed = HashMap::new();
        let mut failure = None;
        for tablet in self.each_tablet().filter(|tablet| tablet.needs_sweep()) {
            let swept = self.sweep_tablet(&tablet, Sweep { now_ms: now_ms(), exact: is_asked });
            counter!(metrics::SWEEPS, "outcome" => if swept.is_ok() { "finished" } else { "failed" }).increment(1);
            match swept {
                Ok(events) => {
                    counter!(metrics::REMOVED).increment(events);
                    removed.insert(tablet.shard(), events);
                }
                Err(why) => {
                    let why = format!("the sweep of tablet {} did not finish: {why}", tablet.shard());
                    tracing::warn!("{why}");
                    failure.get_or_insert(why);
                }
            }
        }
        // A node also counts the kinds that it has forwarded to other nodes, whose sweeps it does not see.
        if is_asked {
            self.shared.registry.note_kinds_removed();
        }
        failure.map_or(Ok(removed), Err)
    }

    fn sweep_tablet(&self, tablet: &Tablet, sweep: Sweep) -> Result<u64, String> {
        self.seal(tablet, Some(sweep))?;
        let kinds = tablet.kinds();
        let removed = tablet.sweep(sweep).map_err(|error| error.to_string())?;
        if !BTreeSet::from_iter(tablet.kinds()).is_superset(&BTreeSet::from_iter(kinds)) {
            self.shared.registry.note_kinds_removed();
            // So that a crash does not bring them back.
            self.seal(tablet, None)?;
        }
        Ok(removed)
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
