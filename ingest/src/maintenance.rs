//! The thread that sweeps the tablets and archives their segments, one at a time and at a low priority.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::counter;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use hexwake_model::time::now_ms;
use hexwake_store::archive::Due;
use hexwake_store::{Duty, Error, Sweep, Tablet};
use tokio::sync::oneshot;

use crate::shared::Shared;
use crate::{erasures, metrics, pool};

const TICK: Duration = Duration::from_secs(1);
const PAUSE_FOR_ARCHIVE: Duration = Duration::from_secs(10);
/// So that a process which is often restarted still sweeps.
const FIRST_SWEEP: Duration = Duration::from_secs(60);

/// Hears how many events went from each tablet, or why the sweep failed.
pub type SweepRequest = oneshot::Sender<Result<HashMap<u32, u64>, String>>;

/// What has been seen of one tablet.
struct Activity {
    archived: Option<Instant>,
    next_archive_try: Instant,
}

pub struct Maintenance {
    pub shared: Arc<Shared>,
}

impl Maintenance {
    pub fn run(self, requests: &Receiver<SweepRequest>) {
        pool::lower_priority();
        let sweep_every = self.shared.config.sweep_every;
        let mut due = Instant::now() + sweep_every.min(FIRST_SWEEP);
        let mut activities = HashMap::<u32, Activity>::new();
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
            for tablet in self.shared.registry.each_tablet().filter(|_| self.shared.is_running()) {
                let new = Activity { archived: None, next_archive_try: Instant::now() };
                self.tend_archive(&tablet, activities.entry(tablet.shard()).or_insert(new));
            }
        }
    }

    /// A tablet that fails does not keep the others from being swept.
    fn sweep(&self, is_asked: bool) -> Result<HashMap<u32, u64>, String> {
        let mut removed = HashMap::new();
        let mut failure = None;
        for tablet in self.shared.registry.each_tablet().filter(|tablet| is_asked || tablet.needs_sweep()) {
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
        if let Err(why) = erasures::conceal_old_records(&self.shared) {
            counter!(metrics::SWEEPS, "outcome" => "failed").increment(1);
            tracing::warn!("{why}");
            failure.get_or_insert(why);
        }
        failure.map_or(Ok(removed), Err)
    }

    fn sweep_tablet(&self, tablet: &Tablet, sweep: Sweep) -> Result<u64, String> {
        // If the archive is down, the files here must still be swept.
        let checked = self.drop_repeats(tablet);
        self.shared.registry.seal(tablet.shard(), Some(sweep))?;
        let (kinds, due) = (tablet.kinds(), Due { now_ms: sweep.now_ms, all: sweep.exact });
        let archive = || self.archive(tablet, Due { all: true, ..due });
        let keeps =
            self.shared.config.cluster.is_none() || !tablet.has_archive() || self.shared.keeper.keeps(tablet.shard());
        let removed = tablet.sweep_as(if keeps { Duty::Keeper(&archive) } else { Duty::Replica }, sweep);
        let removed = removed.map_err(|error| error.to_string())?;
        if !BTreeSet::from_iter(tablet.kinds()).is_superset(&BTreeSet::from_iter(kinds)) {
            self.shared.registry.note_kinds_removed();
            // So that a crash does not bring them back.
            self.shared.registry.seal(tablet.shard(), None)?;
        }
        checked.map_err(|error| error.to_string())?;
        if keeps && tablet.has_archive() && (sweep.exact || removed > 0) {
            loop {
                self.archive(tablet, due).map_err(|error| error.to_string())?;
                if !tablet.has_due(due) {
                    break;
                }
            }
        }
        if sweep.exact && self.shared.keeper.keeps(tablet.shard()) {
            self.shared.keeper.renew_checkpoints(tablet, due)?;
        }
        Ok(removed)
    }

    fn drop_repeats(&self, tablet: &Tablet) -> Result<(), Error> {
        tablet.drop_repeats(|| self.shared.registry.seal(tablet.shard(), None).map_err(Error::Refused))
    }

    /// One round.
    fn archive(&self, tablet: &Tablet, due: Due) -> Result<(), Error> {
        match self.shared.config.cluster {
            Some(_) => self.shared.keeper.archive(tablet, due).map_err(Error::Archive),
            None => tablet.archive(due),
        }
    }

    /// In a cluster this only drops repeats, since the checkpoints move the segments.
    fn tend_archive(&self, tablet: &Tablet, activity: &mut Activity) {
        if Instant::now() < activity.next_archive_try {
            return;
        }
        let due = Due { now_ms: now_ms(), all: false };
        // Even with nothing due, a crash or a backup may have left objects to delete.
        let is_turn = self.shared.config.cluster.is_none()
            && (activity.archived.is_none_or(|at| at.elapsed() > self.shared.config.sweep_every)
                || tablet.has_due(due));
        let outcome = self.drop_repeats(tablet).and_then(|()| if is_turn { tablet.archive(due) } else { Ok(()) });
        match outcome {
            Ok(()) if is_turn => activity.archived = Some(Instant::now()),
            Ok(()) | Err(Error::Cancelled) => {}
            Err(error) => {
                tracing::warn!("the history of tablet {} waits: {error}", tablet.shard());
                activity.next_archive_try = Instant::now() + PAUSE_FOR_ARCHIVE;
            }
        }
    }
}
