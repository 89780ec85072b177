//! What is wrong with ingest, if anything: a fault that has stopped it, or problems that may pass.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::fault::{Cause, Failure, Fault};
use crate::metrics;

/// A new topic or a change of leaders fails a call or two, which is not worth a line in the log.
const FIRST_WARNING: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(400))
    .with_jitter()
    .without_max_times();

/// What can have a problem. If several have one, the first is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Start,
    Probe,
    JoinNodes,
    JoinForwarders,
    ReadInput,
    /// Getting the schema of a record.
    Schema,
    Forward,
    ReadFeed,
    /// Opening or restoring this tablet.
    Load(u32),
    /// Waiting for room in this tablet's outbox.
    Outbox(u32),
}

struct Problem {
    detail: String,
    next_warning: Instant,
    warned: bool,
}

#[derive(Default)]
pub struct Health {
    fault: watch::Sender<Option<Fault>>,
    problems: Mutex<BTreeMap<Task, Problem>>,
    lost_records: AtomicU64,
}

impl Health {
    /// Only the first fault is kept, since the others follow from it.
    pub fn fail(&self, fault: Fault) {
        tracing::error!("{fault}");
        ::metrics::gauge!(metrics::FAULT, "cause" => fault.cause.name()).set(1);
        self.fault.send_modify(|first| *first = first.take().or(Some(fault)));
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.borrow().clone()
    }

    /// Waits for a fault.
    pub async fn stopped(&self) -> Fault {
        let mut faults = self.fault.subscribe();
        let fault = faults.wait_for(Option::is_some).await.expect("the sender is in self");
        fault.clone().expect("it was waited for")
    }

    /// Sets or clears a task's problem. One that lasts is logged.
    pub fn report(&self, task: Task, detail: Option<String>) {
        let mut problems = self.problems.lock();
        let Some(detail) = detail else {
            if let Some(solved) = problems.remove(&task).filter(|problem| problem.warned) {
                tracing::info!("this has passed: {}", solved.detail);
            }
            return;
        };
        let now = Instant::now();
        let new = Problem { detail: String::new(), next_warning: now + FIRST_WARNING, warned: false };
        let problem = problems.entry(task).or_insert(new);
        if now >= problem.next_warning {
            tracing::warn!("{detail}; trying again, while eventual reads go on");
            problem.next_warning = now + WARNING_INTERVAL;
            problem.warned = true;
        }
        problem.detail = detail;
    }

    /// Why nothing is being consumed, if so.
    pub fn problem(&self) -> Option<String> {
        let first_problem = || Some(self.problems.lock().first_key_value()?.1.detail.clone());
        self.fault().map(|fault| fault.to_string()).or_else(first_problem)
    }

    pub fn note_lost(&self, records: u64) {
        self.lost_records.fetch_add(records, Ordering::Relaxed);
        ::metrics::counter!(metrics::LOST_RECORDS).increment(records);
    }

    pub fn lost_records(&self) -> u64 {
        self.lost_records.load(Ordering::Relaxed)
    }

    /// Tries until it works, and meanwhile shows each failure as the task's problem. `None` if it is no longer `wanted`.
    pub fn retry<T>(
        &self,
        task: Task,
        wanted: impl Fn() -> bool,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<Option<T>, Fault> {
        let once = || match wanted().then(&mut attempt).transpose() {
            Ok(done) => Ok(Ok(done)),
            Err(Failure::Fault(fault)) => Ok(Err(fault)),
            Err(Failure::Transient(detail)) => Err(detail),
        };
        let outcome = once.retry(RETRIES).notify(|detail, _| self.report(task, Some(detail.clone()))).call();
        self.report(task, None);
        outcome.expect("there is no limit on the attempts")
    }

    /// Starts a thread under [`Self::guard`].
    pub fn spawn(
        self: &Arc<Self>,
        name: impl Into<String>,
        job: impl FnOnce() -> Result<(), Fault> + Send + 'static,
    ) -> JoinHandle<()> {
        let health = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || health.guard(job)).expect("a thread to spare")
    }

    /// Runs a thread's job. Its failure or panic stops ingest with a reason, while reads go on.
    pub fn guard(&self, job: impl FnOnce() -> Result<(), Fault>) {
        let panicked = |_| {
            let name = thread::current().name().unwrap_or_default().to_owned();
            Err(Cause::Panic
                .because(format!("the thread {name} panicked: restart ingest, which resumes from the last seal")))
        };
        if let Err(fault) = catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(panicked) {
            self.fail(fault);
        }
    }
}
