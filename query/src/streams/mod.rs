//! Server-sent events: the room that streams have, and how an event reaches its client.

pub mod alert_log;
mod erased;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ::metrics::{counter, gauge};
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::alert_log::AlertLog;
use crate::access::Grant;
use crate::config::Config;
use crate::metrics;
use crate::params::Route;
use crate::problem::{Problem, Result};
use crate::server::Client;

const EVENT_STREAM: &str = "text/event-stream";
/// Proxies close a connection that has been quiet for a minute or so.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 32 << 10;
/// For all that streams remember of their objects, and all that waits for their clients.
const ROOM_BYTES: usize = 512 << 20;
/// So that many streams which start at once do not crowd out the reads.
const CONCURRENT_SNAPSHOT_READS: usize = 4;

/// A browser's `EventSource` never connects again after a status other than 200. So it is told of a failure that may pass by a
/// stream that ends at once.
pub async fn keep_browsers_trying(request: Request, next: Next) -> Response {
    let is_event_source = request.headers().get(header::ACCEPT).is_some_and(|types| types == EVENT_STREAM);
    let response = next.run(request).await;
    if !is_event_source || response.status() != StatusCode::SERVICE_UNAVAILABLE {
        return response;
    }
    let problem = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let events = [&b"retry: 1000\nevent: reset\ndata: "[..], &problem, b"\n\n"].concat();
    ([(header::CONTENT_TYPE, EVENT_STREAM), (header::CACHE_CONTROL, "no-cache")], events).into_response()
}

pub struct Streams {
    limit: u32,
    open: Arc<Semaphore>,
    room: Arc<Semaphore>,
    pub snapshot_reads: Semaphore,
    pub alert_log: Arc<AlertLog>,
    shutdown: CancellationToken,
}

impl Streams {
    pub fn new(config: &Config, shutdown: CancellationToken) -> Self {
        Self {
            limit: config.clients.streams,
            open: Arc::new(Semaphore::new(config.clients.streams as usize)),
            room: Arc::new(Semaphore::new(ROOM_BYTES)),
            snapshot_reads: Semaphore::new(CONCURRENT_SNAPSHOT_READS),
            alert_log: Arc::new(AlertLog::new(config)),
            shutdown,
        }
    }

    pub fn admit(&self) -> Result<OwnedSemaphorePermit> {
        let full = |_| {
            Problem::unavailable(format!("{} streams are open, which is all that --max-streams allows", self.limit))
        };
        self.open.clone().try_acquire_owned().map_err(full)
    }

    /// The bytes count against the streams' room until the permit is dropped.
    pub fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).map_err(|_| {
            Problem::unavailable(format!(
                "the open streams hold {} MiB, which is all that they may: narrow the filters, or try again later",
                ROOM_BYTES >> 20
            ))
        })
    }

    /// Answers with the events that `feed` sends. If it fails, the last event is a `reset` that says why.
    pub fn respond<F>(
        &self,
        route: Route,
        request: &Parts,
        permit: OwnedSemaphorePermit,
        feed: impl FnOnce(Sender) -> F,
    ) -> Response
    where
        F: Future<Output = Result<Infallible>> + Send + 'static,
    {
        let client: &Client = request.extensions.get().expect("the server adds the client");
        client.exchange_permit(permit);
        let (out, chunks) = mpsc::channel(1);
        let new_sender = || Sender { route, out: out.clone(), buffer: Vec::new(), events: 0, client: client.clone() };
        let mut last_word = new_sender();
        let feed = feed(new_sender());
        let shutdown = self.shutdown.clone();
        let grant = Grant::of(&request.extensions).clone();
        tokio::spawn(async move {
            let open = gauge!(metrics::STREAMS, "route" => route.path());
            open.increment(1);
            tokio::select! {
                biased;
                problem = grant.expiry() => last_word.reset(&problem.detail).await,
                Err(problem) = feed => last_word.reset(&problem.detail).await,
                () = out.closed() => {}
                () = shutdown.cancelled() => {}
            }
            open.decrement(1);
        });
        let body = futures_util::stream::unfold(chunks, |mut chunks| async move {
            let chunk = timeout(KEEP_ALIVE, chunks.recv()).await.unwrap_or(Some(Bytes::from_static(b":\n\n")))?;
            Some((Ok::<_, Infallible>(chunk), chunks))
        });
        let headers = [
            (header::CONTENT_TYPE, EVENT_STREAM),
            (header::CACHE_CONTROL, "no-cache"),
            // The connection counts as a stream now, so it must not go on to other requests.
            (header::CONNECTION, "close"),
            // Otherwise nginx holds events back until it has a buffer full.
            (HeaderName::from_static("x-accel-buffering"), "no"),
        ];
        (headers, Body::from_stream(body)).into_response()
    }
}

/// Gathers the events of one stream, and hands them to its connection in chunks.
pub struct Sender {
    route: Route,
    out: mpsc::Sender<Bytes>,
    buffer: Vec<u8>,
    events: u64,
    client: Client,
}

impl Sender {
    /// `write_data` appends JSON on one line.
    pub fn push(&mut self, name: &str, id: Option<&str>, write_data: impl FnOnce(&mut Vec<u8>)) {
        self.push_field("event", name);
        if let Some(id) = id {
            self.push_field("id", id);
        }
        self.buffer.extend_from_slice(b"data: ");
        write_data(&mut self.buffer);
        self.buffer.extend_from_slice(b"\n\n");
        self.events += 1;
    }

    /// Moves the client's place on. Without data it is no event, so the client's program sees nothing.
    pub fn push_id(&mut self, id: &str) {
        self.push_field("id", id);
        self.buffer.push(b'\n');
    }

    fn push_field(&mut self, name: &str, value: &str) {
        [name, ": ", value, "\n"].iter().for_each(|text| self.buffer.extend_from_slice(text.as_bytes()));
    }

    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= CHUNK_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Waits for the client. One that takes nothing for `--client-timeout` is cut off.
    pub async fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        counter!(metrics::STREAMED, "route" => self.route.path()).increment(std::mem::take(&mut self.events));
        let chunk = std::mem::take(&mut self.buffer).into();
        self.out.send_timeout(chunk, self.client.timeout).await.map_err(|_| {
            self.client.hang_up.cancel();
            Problem::unavailable("the client has stopped reading")
        })
    }

    async fn reset(&mut self, why: &str) {
        self.push("reset", None, |data| data.extend(serde_json::json!({ "detail": why }).to_string().bytes()));
        // The stream ends either way.
        let _ = self.flush().await;
    }
}
