//! The threads that run reads. They have a lower priority than ingest, so that reads cannot starve it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::thread;

use hexwake_store::Cancel;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::scheduler::{Account, Scheduler};

/// Running or waiting. Each has a thread of its own, so that the scheduler alone decides which waits.
const MAX_READS: usize = 1024;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(4, usize::from));

/// Only its pool of blocking threads is used, which starts threads as they are needed and ends the idle ones.
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.thread_name("scan").max_blocking_threads(2 * MAX_READS).on_thread_start(lower_priority);
    builder.build().expect("it opens nothing")
});

type Job = Box<dyn FnOnce(&Cancel) + Send>;

pub struct Pool {
    scheduler: Arc<Scheduler>,
    room: Arc<Semaphore>,
}

/// The jobs of one read, one for each tablet.
struct Read {
    jobs: Mutex<Vec<Job>>,
    cancel: Cancel,
    scheduler: Arc<Scheduler>,
    account: Arc<Account>,
    _room: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new() -> Self {
        // More turns than cores, since a read may be waiting for the disk.
        Self { scheduler: Scheduler::new(2 * *CORES), room: Arc::new(Semaphore::new(MAX_READS)) }
    }

    /// `None` if there are too many reads.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<oneshot::Receiver<T>> {
        self.run_all([|_: &Cancel| job()], &Cancel::default())?.pop()
    }

    /// Each job must check the `Cancel` that it is given between its steps, which is where it is made to wait.
    ///
    /// The first job is started last, so that awaiting the results in order wakes the caller about once.
    pub fn run_all<T: Send + 'static>(
        &self,
        jobs: impl IntoIterator<Item = impl FnOnce(&Cancel) -> T + Send + 'static>,
        cancel: &Cancel,
    ) -> Option<Vec<oneshot::Receiver<T>>> {
        let room = self.room.clone().try_acquire_owned().ok()?;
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
            _room: room,
        };
        work_through(Arc::new(read), *CORES);
        Some(results)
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
    use super::*;

    #[test]
    fn a_panic_fails_only_its_own_job() {
        let job = |number| {
            move |_: &Cancel| {
                assert_ne!(number, 11);
                number
            }
        };
        let results = Pool::new().run_all((0..16).map(job), &Cancel::default()).unwrap();
        let results = Vec::from_iter(results.into_iter().map(|result| result.blocking_recv().ok()));
        assert_eq!(results, Vec::from_iter((0..16).map(|number| (number != 11).then_some(number))));
    }

    #[test]
    fn a_read_ends_while_any_number_of_endless_ones_run() {
        let (pool, cancel) = (Pool::new(), Cancel::default());
        let endless = |cancel: &Cancel| while cancel.check().is_ok() {};
        let large: Vec<_> = (0..16).flat_map(|_| pool.run_all([endless; 4], &cancel).unwrap()).collect();
        let small = |cancel: &Cancel| (0..1000).all(|_| cancel.check().is_ok());
        assert!(pool.run_all([small], &Cancel::default()).unwrap().remove(0).blocking_recv().unwrap());
        cancel.cancel();
        large.into_iter().for_each(|result| result.blocking_recv().unwrap());
    }
}
