//! The schemas that a registry has given. Requests run on threads of their own, so a slow registry holds up no reader.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hexwake_model::{Cause, Invalid};

use crate::Schema;
use crate::registry::{Failure, Registry};

const MAX_SCHEMAS: usize = 1000;
/// A registry that is well answers within this, and reading then need not be stopped and started.
const BRIEF_WAIT: Duration = Duration::from_millis(250);
/// For how long a schema that the registry did not have is not asked for again.
const UNKNOWN_FOR: Duration = Duration::from_secs(10);

/// A record cannot be read yet. Ask again later.
#[derive(Debug)]
pub struct Waiting(pub String);

/// A schema, or why the records that name it are invalid.
pub type Loaded = Arc<Result<Schema, Invalid>>;

struct Known {
    schema: Loaded,
    until: Option<Instant>,
}

struct Request {
    answer: mpsc::Receiver<Result<Schema, Failure>>,
    /// Why the one before it failed.
    problem: Option<String>,
}

pub struct Cache {
    registry: Arc<Registry>,
    known: HashMap<u32, Known>,
    /// At most one for each partition, since that then waits.
    requests: HashMap<u32, Request>,
}

impl Cache {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { registry, known: HashMap::default(), requests: HashMap::default() }
    }

    #[inline]
    pub fn load(&mut self, id: u32) -> Result<Loaded, Waiting> {
        let is_current = |known: &&Known| known.until.is_none_or(|until| Instant::now() < until);
        if let Some(known) = self.known.get(&id).filter(is_current) {
            return Ok(known.schema.clone());
        }
        if self.known.len() > MAX_SCHEMAS {
            self.known.clear();
        }
        self.ask(id)?;
        Ok(self.known[&id].schema.clone())
    }

    fn start(&self, id: u32, problem: Option<String>) -> Request {
        let (registry, (reply, answer)) = (self.registry.clone(), mpsc::channel());
        std::thread::spawn(move || drop(reply.send(registry.fetch(id))));
        Request { answer, problem }
    }

    fn ask(&mut self, id: u32) -> Result<(), Waiting> {
        let (request, wait) =
            self.requests.remove(&id).map_or_else(|| (self.start(id, None), BRIEF_WAIT), |old| (old, Duration::ZERO));
        let registry = &self.registry;
        let reject = |why: String| {
            Err(Cause::Syntax.because(format!("cannot use schema {id} of the registry at {registry:?}: {why}")))
        };
        let (schema, until) = match request.answer.recv_timeout(wait) {
            Ok(Ok(schema)) => (Ok(schema), None),
            Ok(Err(Failure::Unusable(why))) => (reject(why), None),
            Ok(Err(Failure::Unknown(why))) => (reject(why), Some(Instant::now() + UNKNOWN_FOR)),
            Err(mpsc::RecvTimeoutError::Disconnected) => (reject("reading it has failed".into()), None),
            Ok(Err(Failure::Unreachable(why))) => return Err(self.wait_for(id, self.start(id, Some(why)))),
            Err(mpsc::RecvTimeoutError::Timeout) => return Err(self.wait_for(id, request)),
        };
        self.known.insert(id, Known { schema: Arc::new(schema), until });
        Ok(())
    }

    fn wait_for(&mut self, id: u32, request: Request) -> Waiting {
        let why = request.problem.as_deref().unwrap_or("it has not answered yet");
        let waiting = Waiting(format!("the schema registry at {:?} has not given schema {id}: {why}", self.registry));
        self.requests.insert(id, request);
        waiting
    }
}
