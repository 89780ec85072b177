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

use crate::cluster::Keeper;
use crate::publishing::Compactor;
use crate::shared::Shared;
use crate::{erasures, metrics, pool};

const TICK: Duration = Duration::from_secs(1);
const PAUSE_FOR_ARCHIVE: Duration = Duration::from_secs(10);
const OUTBOX_PATIENCE: Duration = Duration::from_secs(10);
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
    shared: Arc<Shared>,
    /// In a cluster, what moves segments to the archive.
    keeper: Keeper,
    compactor: Compactor,
    /// The tablets whose last sweep left alerts in their outboxes. Those may be of erased events.
    unfinished: BTreeSet<u32>,
}

impl Maintenance {
    pub fn new(shared: &Arc<Shared>, keeper: Keeper) -> Self {
        Self { shared: shared.clone(), keeper, compactor: Compactor::new(shared), unfinished: BTreeSet::new() }
    }

    pub fn run(mut self, requests: &Receiver<SweepRequest>) {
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
                self.tend(&tablet, activities.entry(tablet.shard()).or_insert(new));
            }
        }
    }

    /// A tablet that fails does not keep the others from being swept.
    fn sweep(&mut self, is_asked: bool) -> Result<HashMap<u32, u64>, String> {
        let mut removed = HashMap::new();
        let mut failure = None;
        let (again, mut patience) = (std::mem::take(&mut self.unfinished), OUTBOX_PATIENCE);
        let is_due = |tablet: &Arc<Tablet>| is_asked || tablet.needs_sweep() || again.contains(&tablet.shard());
        for tablet in self.shared.registry.each_tablet().filter(is_due) {
            let has_erased = tablet.hides_events() || again.contains(&tablet.shard());
            let is_published = !has_erased || tablet.outbox().wait_until_published(patience);
            let mut swept = self.sweep_tablet(&tablet, Sweep { now_ms: now_ms(), exact: is_asked });
            if !is_published {
                self.unfinished.insert(tablet.shard());
                patience = Duration::ZERO;
                swept = swept.and(Err("alerts wait to be delivered, and may be of erased events".into()));
            }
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
        let of_topics = [erasures::conceal_old_records(&self.shared), self.compactor.run(&self.shared)];
        for why in of_topics.into_iter().filter_map(Result::err) {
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
        let keeps = self.shared.config.cluster.is_none() || !tablet.has_archive() || self.keeper.keeps(tablet.shard());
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
        if sweep.exact && self.keeper.keeps(tablet.shard()) {
            self.keeper.renew_checkpoints(tablet, due)?;
        }
        Ok(removed)
    }

    fn drop_repeats(&self, tablet: &Tablet) -> Result<(), Error> {
        tablet.drop_repeats(|| self.shared.registry.seal(tablet.shard(), None).map_err(Error::Refused))
    }

    /// One round.
    fn archive(&self, tablet: &Tablet, due: Due) -> Result<(), Error> {
        match self.shared.config.cluster {
            Some(_) => self.keeper.archive(tablet, due).map_err(Error::Archive),
            None => tablet.archive(due),
        }
    }

    /// Narrows new masks, and looks after the archive. In a cluster, the checkpoints move the segments there.
    fn tend(&self, tablet: &Tablet, activity: &mut Activity) {
        if Instant::now() < activity.next_archive_try {
            return;
        }
        let due = Due { now_ms: now_ms(), all: false };
        // Even with nothing due, a crash or a backup may have left objects to delete.
        let is_turn = self.shared.config.cluster.is_none()
            && (activity.archived.is_none_or(|at| at.elapsed() > self.shared.config.sweep_every)
                || tablet.has_due(due));
        let tended = self.drop_repeats(tablet).and_then(|()| if is_turn { tablet.archive(due) } else { Ok(()) });
        match tended.and_then(|()| tablet.hold_archive()).and_then(|()| tablet.narrow_masks()) {
            Err(copied @ Error::Copied(_)) => self.shared.health.fail(copied.into()),
            Ok(()) if is_turn => activity.archived = Some(Instant::now()),
            Ok(()) | Err(Error::Cancelled) => {}
            Err(error) => {
                tracing::warn!("the history of tablet {} waits: {error}", tablet.shard());
                activity.next_archive_try = Instant::now() + PAUSE_FOR_ARCHIVE;
            }
        }
    }
}
