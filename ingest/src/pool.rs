//! The threads that run reads. They are few and yield to ingest, so that reads cannot starve it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use crossbeam_channel::Sender;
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
                // A job that panics drops its sender, which is how its caller learns of it.
                waiting.iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
            };
            thread::Builder::new().name("scan".into()).spawn(run).expect("a thread to spare");
        }
        Self { jobs }
    }

    /// `None` if too many jobs are waiting.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<oneshot::Receiver<T>> {
        let (done, result) = oneshot::channel();
        self.jobs.try_send(Box::new(move || drop(done.send(job())))).ok().map(|()| result)
    }
}

#[allow(unsafe_code, reason = "the standard library cannot set a thread's priority")]
pub fn lower_priority() {
    // Elsewhere, `nice` would apply to the whole process.
    if cfg!(target_os = "linux") {
        // SAFETY: `nice` takes an integer and touches no memory.
        unsafe { libc::nice(10) };
    }
}
