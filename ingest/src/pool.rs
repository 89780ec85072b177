//! The threads that run reads. They have a lower priority than ingest, so that reads cannot starve it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use hexwake_model::wire::Lane;
use hexwake_net::{Gate, Pass};
use hexwake_store::Cancel;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tonic::Status;

use crate::scheduler::{Account, Scheduler};

/// In each lane, this many reads for each core have begun. Each has a thread, so that the scheduler decides which waits.
const READS_PER_CORE: usize = 8;
/// In each lane, begun or not.
const MAX_READS: usize = 384;
/// How long a job without a deadline of its own may wait behind others.
const SMALL_JOBS_WAIT: Duration = Duration::from_secs(10);
const LARGE_JOBS_WAIT: Duration = Duration::from_secs(600);

pub static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(4, usize::from));

/// Only its pool of blocking threads is used, which starts threads as they are needed and ends the idle ones.
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    // A read that begins alone has a thread for each core, and keeps them while its lane fills.
    let threads = 2 * Lane::COUNT * READS_PER_CORE * *CORES;
    builder.thread_name("scan").max_blocking_threads(threads).on_thread_start(lower_priority);
    builder.build().expect("it opens nothing")
});

type Job = Box<dyn FnOnce(&Cancel) + Send>;

/// A call is dropped when its client leaves or its time is up, and its scans then stop too.
pub struct CancelOnDrop(pub Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub struct Pool {
    scheduler: Arc<Scheduler>,
    lanes: [Gate; Lane::COUNT],
}

/// The jobs of one read, one for each tablet.
struct Read {
    jobs: Mutex<Vec<Job>>,
    cancel: Cancel,
    scheduler: Arc<Scheduler>,
    account: Arc<Account>,
    /// It is held until the last job has ended, even if the caller has left.
    _pass: Pass,
}

impl Pool {
    pub fn new() -> Self {
        let lanes = std::array::from_fn(|_| Gate::new(READS_PER_CORE * *CORES, MAX_READS));
        // More turns than cores, since a read may be waiting for the disk.
        Self { scheduler: Scheduler::new(2 * *CORES), lanes }
    }

    /// Runs one job, which is cancelled if the caller leaves.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        job: impl FnOnce(&Cancel) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let deadline = Instant::now() + if lane == Lane::Small { SMALL_JOBS_WAIT } else { LARGE_JOBS_WAIT };
        let guard = CancelOnDrop(Cancel::default());
        let mut results = self.run_all([job], lane, deadline, &guard.0).await?;
        results.remove(0).await.map_err(|_| Status::aborted("the read panicked"))
    }

    /// Runs one large read. The error is a sentence for the user.
    pub async fn read_history<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Cancel) -> hexwake_store::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let outcome = self.run(Lane::Large, job).await.map_err(|status| status.message().to_owned())?;
        outcome.map_err(|error| error.to_string())
    }

    /// Returns once the jobs have begun. Each must check the `Cancel` that it is given between its steps, which is where it
    /// is made to wait.
    ///
    /// The first job is started last, so that awaiting the results in order wakes the caller about once.
    pub async fn run_all<T: Send + 'static>(
        &self,
        jobs: impl IntoIterator<Item = impl FnOnce(&Cancel) -> T + Send + 'static>,
        lane: Lane,
        deadline: Instant,
        cancel: &Cancel,
    ) -> Result<Vec<oneshot::Receiver<T>>, Status> {
        let pass = self.lanes[lane as usize].enter(1, deadline).await;
        let pass = pass.map_err(|why| Status::aborted(format!("{why}: try again shortly")))?;
        let (jobs, results): (Vec<Job>, _) = jobs
            .into_iter()
            .map(|job| {
                let (done, result) = oneshot::channel();
                (Box::new(move |cancel: &Cancel| drop(done.send(job(cancel)))) as Job, result)
            })
            .unzip();
        let read = Read {
            jobs: Mutex::new(jobs),
            cancel: cancel.clone(),
            scheduler: self.scheduler.clone(),
            account: self.scheduler.open_account(),
            _pass: pass,
        };
        // Once there are reads enough to fill the cores, more threads would only take more memory.
        work_through(Arc::new(read), (2 * *CORES / self.lanes[lane as usize].inside()).clamp(1, *CORES));
        Ok(results)
    }
}

/// Waking a thread costs more than a small read does. So each thread that finds work left calls just one more, up to
/// `threads` in all.
fn work_through(read: Arc<Read>, threads: usize) {
    THREADS.spawn_blocking(move || {
        if threads > 1 && read.jobs.lock().len() > 1 {
            work_through(read.clone(), threads - 1);
        }
        let runner = Arc::new(Mutex::new(read.scheduler.runner(read.account.clone(), read.cancel.clone())));
        let resting = runner.clone();
        let cancel = read.cancel.with_hook(move || runner.lock().step()).with_rest_hook(move || resting.lock().rest());
        for job in std::iter::from_fn(|| read.jobs.lock().pop()) {
            // A job that panics drops its sender, which is how its caller learns of it.
            drop(catch_unwind(AssertUnwindSafe(|| job(&cancel))));
        }
    });
}

pub fn lower_priority() {
    lower_priority_by(10);
}

/// Puts this thread so many steps below the process.
#[allow(unsafe_code, reason = "the standard library cannot set a thread's priority")]
pub fn lower_priority_by(steps: i32) {
    // Elsewhere, it would apply to the whole process.
    if cfg!(target_os = "linux") {
        // SAFETY: both calls take integers and touch no memory.
        unsafe {
            libc::setpriority(libc::PRIO_PROCESS, 0, libc::getpriority(libc::PRIO_PROCESS, std::process::id()) + steps)
        };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;

    use super::*;

    fn far_off() -> Instant {
        Instant::now() + Duration::from_secs(3600)
    }

    #[tokio::test]
    async fn a_panic_fails_only_its_own_job() {
        let job = |number| {
            move |_: &Cancel| {
                assert_ne!(number, 11);
                number
            }
        };
        let results = Pool::new().run_all((0..16).map(job), Lane::Small, far_off(), &Cancel::default()).await.unwrap();
        for (number, result) in (0..).zip(results) {
            assert_eq!(result.await.ok(), (number != 11).then_some(number));
        }
    }

    #[tokio::test]
    async fn endless_reads_take_few_threads_and_keep_no_small_one_from_ending() {
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        let (pool, cancel) = (Pool::new(), Cancel::default());
        let endless = |cancel: &Cancel| {
            RUNNING.fetch_add(1, Ordering::Relaxed);
            while cancel.check().is_ok() {}
        };
        let offer = |_| Box::pin(pool.run_all([endless; 4], Lane::Large, far_off(), &cancel));
        let mut reads = Vec::from_iter((0..MAX_READS + 1).map(offer));
        let mut first = Vec::from_iter(reads.iter_mut().map(|read| tokio::task::unconstrained(read).now_or_never()));
        let refusal = first.pop().flatten().unwrap().unwrap_err();
        assert!(refusal.message().starts_with(&hexwake_net::Busy::Full(MAX_READS).to_string()));
        let begun = Vec::from_iter(first.into_iter().flatten().map(Result::unwrap));
        assert_eq!(begun.len(), MAX_READS.min(READS_PER_CORE * *CORES));

        let small = |cancel: &Cancel| (0..1000).all(|_| cancel.check().is_ok());
        let mut ended = pool.run_all([small], Lane::Small, far_off(), &Cancel::default()).await.unwrap();
        assert!(ended.remove(0).await.unwrap());
        assert!(RUNNING.load(Ordering::Relaxed) <= 2 * begun.len());
        drop(reads);
        cancel.cancel();
        for result in begun.into_iter().flatten() {
            result.await.unwrap();
        }
    }
}
