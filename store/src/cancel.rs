//! How a long read or sweep is stopped, or made to wait for others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::{Error, Result};

/// Stops a read or a sweep at its next step.
#[derive(Clone, Default)]
pub struct Cancel {
    cancelled: Arc<AtomicBool>,
    deadline: Option<Instant>,
    between_steps: Option<Arc<dyn Fn() + Send + Sync>>,
    at_rest: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Cancel {
    pub(crate) fn at(deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..Self::default() }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// A copy that calls `hook` between steps. No lock of the tablet is held then, so the hook may block.
    pub fn with_hook(&self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { between_steps: Some(Arc::new(hook)), ..self.clone() }
    }

    /// A copy that calls `hook` while it waits for the archive, and so needs no CPU until its next step.
    pub fn with_rest_hook(&self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { at_rest: Some(Arc::new(hook)), ..self.clone() }
    }

    pub(crate) fn rest(&self) -> Result<()> {
        self.at_rest.iter().for_each(|hook| hook());
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Ends a step. The caller must hold no lock.
    pub fn check(&self) -> Result<()> {
        if let Some(hook) = &self.between_steps {
            hook();
        }
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
