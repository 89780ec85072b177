//! The schemas that a registry has given. Requests run on threads of their own, so a slow registry holds up no reader.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hexwake_model::{Cause, Invalid};

use crate::Schema;
use crate::registry::{Failure, Registry, SchemaId};

const MAX_SCHEMAS: usize = 1000;
/// A registry that is well answers within this, and reading then need not be stopped and started.
const BRIEF_WAIT: Duration = Duration::from_millis(250);
/// For how long a schema that the registry did not have is not asked for again.
const UNKNOWN_FOR: Duration = Duration::from_secs(10);

/// A registry's other nodes learn of a new schema later than its leader, so one that is missing is asked for again for this long.
const MAX_LAG: Duration = Duration::from_secs(3);
/// But not so soon after a schema has stayed missing, or each record with a made-up id would hold its partition up.
const IMPATIENT_FOR: Duration = Duration::from_secs(60);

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
    /// When the registry first said that it has no such schema.
    missing_since: Option<Instant>,
}

pub struct Cache {
    registry: Arc<Registry>,
    known: HashMap<SchemaId, Known>,
    /// At most one for each partition, since that then waits.
    requests: HashMap<SchemaId, Request>,
    last_given_up: Option<Instant>,
}

impl Cache {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { registry, known: HashMap::default(), requests: HashMap::default(), last_given_up: None }
    }

    #[inline]
    pub fn load(&mut self, id: SchemaId) -> Result<Loaded, Waiting> {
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

    fn start(&self, id: SchemaId, problem: Option<String>) -> Request {
        let (registry, (reply, answer)) = (self.registry.clone(), mpsc::channel());
        std::thread::spawn(move || drop(reply.send(registry.fetch(id))));
        Request { answer, problem, missing_since: None }
    }

    fn ask(&mut self, id: SchemaId) -> Result<(), Waiting> {
        let (request, wait) =
            self.requests.remove(&id).map_or_else(|| (self.start(id, None), BRIEF_WAIT), |old| (old, Duration::ZERO));
        let registry = &self.registry;
        let reject = |why: String| {
            Err(Cause::Syntax.because(format!("cannot use schema {} of the registry at {registry:?}: {why}", id.id)))
        };
        let (schema, until) = match request.answer.recv_timeout(wait) {
            Ok(Ok(schema)) => (Ok(schema), None),
            Ok(Err(Failure::Unusable(why))) => (reject(why), None),
            Ok(Err(Failure::Unknown(why))) => {
                let since = request.missing_since.unwrap_or_else(Instant::now);
                if since.elapsed() < MAX_LAG && self.last_given_up.is_none_or(|at| at.elapsed() > IMPATIENT_FOR) {
                    return Err(self.wait_for(id, Request { missing_since: Some(since), ..self.start(id, Some(why)) }));
                }
                self.last_given_up = Some(Instant::now());
                (reject(why), Some(Instant::now() + UNKNOWN_FOR))
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => (reject("reading it has failed".into()), None),
            Ok(Err(Failure::Unreachable(why))) => return Err(self.wait_for(id, self.start(id, Some(why)))),
            Err(mpsc::RecvTimeoutError::Timeout) => return Err(self.wait_for(id, request)),
        };
        self.known.insert(id, Known { schema: Arc::new(schema), until });
        Ok(())
    }

    fn wait_for(&mut self, id: SchemaId, request: Request) -> Waiting {
        let why = request.problem.as_deref().unwrap_or("it has not answered yet");
        let waiting =
            Waiting(format!("the schema registry at {:?} has not given schema {}: {why}", self.registry, id.id));
        self.requests.insert(id, request);
        waiting
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::Access;

    /// `answer` gets the number and the first line of a request, and gives nothing for a schema that is not there.
    fn cache(answer: fn(usize, &str) -> Option<&'static str>) -> Cache {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (number, mut socket) in listener.incoming().map(Result::unwrap).enumerate() {
                let head = Vec::from_iter(
                    BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
                );
                let (status, body) = answer(number, &head[0]).map_or((404, r#"{"error_code":40403}"#), |it| (200, it));
                let _ = write!(socket, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
            }
        });
        Cache::new(Registry::new(&url, "vans", Access::default()).unwrap().into())
    }

    const JSON: &str = r#"{"schema":"{}","schemaType":"JSON"}"#;

    fn refusal(cache: &mut Cache, id: u32) -> Option<String> {
        let id = SchemaId { id, is_of_key: false };
        let mut tries =
            (0..3000).map(|_| cache.load(id).inspect_err(|_| std::thread::sleep(Duration::from_millis(20))));
        tries.find_map(Result::ok).unwrap().as_ref().as_ref().err().map(ToString::to_string)
    }

    #[test]
    fn a_registry_that_lags_costs_no_record_and_a_wrong_id_stops_none() {
        let mut cache = cache(|number, request| (number > 3 && !request.contains("/9")).then_some(JSON));
        assert_eq!(refusal(&mut cache, 1), None);
        assert!(refusal(&mut cache, 9).unwrap().contains("it has no schemas/ids/9"));
        assert!(refusal(&mut cache, 1 << 31).unwrap().contains("so high an id"));
    }

    #[test]
    fn a_schema_and_its_references_are_found_in_the_context_of_the_topic() {
        let mut cache = cache(|_, request| match request.split(' ').nth(1)? {
            "/schemas/ids/1?subject=vans-value" => Some(
                r#"{"subject":":.north:vans-value","references":[{"name":"Gps","subject":"gps","version":1}],
                    "schema":"{\"type\":\"record\",\"name\":\"Van\",\"fields\":[{\"name\":\"at\",\"type\":\"Gps\"}]}"}"#,
            ),
            "/subjects/:.north:gps/versions/1?deleted=true" => {
                Some(r#"{"schema":"{\"type\":\"record\",\"name\":\"Gps\",\"fields\":[]}"}"#)
            }
            "/schemas/ids/1" => Some(r#"{"schema":"","schemaType":"of the default context"}"#),
            "/schemas/ids/2" => Some(JSON),
            _ => None,
        });
        assert_eq!([1, 2].map(|id| refusal(&mut cache, id)), [None, None]);
    }
}
