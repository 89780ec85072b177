//! The threads that run reads. They are few and yield to ingest, so that reads cannot starve it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_WAITING: usize = 8192;

type Job = Box<dyn FnOnce() + Send>;

pub struct Pool {
    jobs: Sender<Job>,
}

impl Pool {
    pub fn new() -> Self {
        let (jobs, waiting) = crossbeam_channel::bounded::<Job>(MAX_WAITING);
        // More threads than cores, so that small reads do not queue behind one large one.
        for _ in 0..thread::available_parallelism().map_or(8, |cores| (2 * cores.get()).max(8)) {
            let waiting = waiting.clone();
            let run = move || {
                lower_priority();
                waiting.iter().for_each(run_job);
            };
            thread::Builder::new().name("scan".into()).spawn(run).expect("a thread to spare");
        }
        Self { jobs }
    }

    /// `None` if too many jobs are waiting.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<oneshot::Receiver<T>> {
        self.run_all([job])?.pop()
    }

    /// The first job is started last, so that awaiting the results in order wakes the caller about once.
    pub fn run_all<T: Send + 'static>(
        &self,
        jobs: impl IntoIterator<Item = impl FnOnce() -> T + Send + 'static>,
    ) -> Option<Vec<oneshot::Receiver<T>>> {
        let (jobs, results): (Vec<Job>, _) = jobs
            .into_iter()
            .map(|job| {
                let (done, result) = oneshot::channel();
                (Box::new(move || drop(done.send(job()))) as Job, result)
            })
            .unzip();
        self.jobs.try_send(work_through(Arc::new(Mutex::new(jobs)), self.jobs.clone())).ok().map(|()| results)
    }
}

/// A job that panics drops its sender, which is how its caller learns of it.
fn run_job(job: Job) {
    drop(catch_unwind(AssertUnwindSafe(job)));
}

/// Waking a thread costs more than a small read does. So each thread that finds work left calls just one more.
fn work_through(jobs: Arc<Mutex<Vec<Job>>>, pool: Sender<Job>) -> Job {
    Box::new(move || {
        if jobs.lock().len() > 1 {
            let _ = pool.try_send(work_through(jobs.clone(), pool.clone()));
        }
        std::iter::from_fn(|| jobs.lock().pop()).for_each(run_job);
    })
}

#[allow(unsafe_code, reason = "the standard library cannot set a thread's priority")]
pub fn lower_priority() {
    // Elsewhere, `nice` would apply to the whole process.
    if cfg!(target_os = "linux") {
        // SAFETY: `nice` takes an integer and touches no memory.
        unsafe { libc::nice(10) };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn slow_jobs_run_side_by_side_and_a_panic_fails_only_its_own() {
        let together = Arc::new(Barrier::new(8));
        let job = |number| {
            let together = together.clone();
            move || {
                together.wait();
                assert_ne!(number, 11);
                number
            }
        };
        let results = Pool::new().run_all((0..16).map(job)).unwrap();
        let results = Vec::from_iter(results.into_iter().map(|result| result.blocking_recv().ok()));
        assert_eq!(results, Vec::from_iter((0..16).map(|number| (number != 11).then_some(number))));
    }
}
