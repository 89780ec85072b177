//! Answers of any length, which are sent while they are read: exports, and whole reads.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use backon::{ConstantBuilder, Retryable};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::access::Grant;
use crate::problem::{Problem, Result};
use crate::respond::Meta;

/// Each holds up to two pages of events, and three of their bytes.
const MAX_DOWNLOADS: usize = 8;
/// Tokens with limits are in the hands of customers and devices, so they cannot take all.
const MAX_OF_LIMITED_TOKENS: usize = 6;
const MAX_OF_ONE_LIMITED_TOKEN: usize = 2;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The grants of those that are running.
#[derive(Clone, Default)]
pub struct Downloads(Arc<Mutex<Vec<Arc<Grant>>>>);

/// It counts as running until it is dropped.
pub struct Download {
    all: Downloads,
    grant: Arc<Grant>,
}

/// The next bytes, or `None` once the answer is whole.
type Chunk = Option<Bytes>;

#[derive(Clone)]
pub struct Out(mpsc::Sender<Chunk>);

impl Out {
    async fn put(&self, chunk: Chunk) -> Result<()> {
        self.0.send(chunk).await.map_err(|_| Problem::unavailable("the client has left"))
    }

    pub async fn send(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.put(Some(bytes.into())).await
    }
}

/// What a file's writer has written and is yet to be sent. It never blocks, since some writers write when they are dropped.
#[derive(Clone, Default)]
pub struct Unsent(Arc<Mutex<Vec<u8>>>);

impl Unsent {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl io::Write for Unsent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Downloads {
    pub fn begin(&self, request: &Parts) -> Result<Download> {
        if request.version < Version::HTTP_11 {
            return Err(Problem::new(
                StatusCode::HTTP_VERSION_NOT_SUPPORTED,
                "in HTTP/1.0, an answer that broke off would look whole: use HTTP/1.1. In nginx, set `proxy_http_version 1.1`",
            ));
        }
        let (grant, mut running) = (Grant::of(&request.extensions), self.0.lock());
        let limited = || running.iter().filter(|other| other.is_limited() && grant.is_limited());
        for (count, max, whose) in [
            (limited().filter(|other| other.name == grant.name).count(), MAX_OF_ONE_LIMITED_TOKEN, " of this token"),
            (limited().count(), MAX_OF_LIMITED_TOKENS, " of tokens with limits"),
            (running.len(), MAX_DOWNLOADS, ""),
        ] {
            if count >= max {
                return Err(Problem::unavailable(format!(
                    "{max} exports{whose} are running already: try again shortly"
                )));
            }
        }
        running.push(grant.clone());
        Ok(Download { all: self.clone(), grant: grant.clone() })
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let mut running = self.all.0.lock();
        let place =
            running.iter().position(|grant| Arc::ptr_eq(grant, &self.grant)).expect("it was added at its start");
        running.swap_remove(place);
    }
}

impl Download {
    /// The response whose body `transfer` writes. If that fails, or the token expires, the chunked body is left without its end.
    pub fn respond<F>(self, transfer: impl FnOnce(Out) -> F) -> Response
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (out, chunks) = mpsc::channel(1);
        let (transfer, out) = (transfer(Out(out.clone())), Out(out));
        tokio::spawn(async move {
            let download = self;
            let outcome = tokio::select! {
                biased;
                () = out.0.closed() => return,
                problem = download.grant.expiry() => Err(problem),
                outcome = async { transfer.await?; out.put(None).await } => outcome,
            };
            if let Err(problem) = outcome {
                tracing::warn!("an export broke off: {}", problem.detail);
            }
        });
        ([(HeaderName::from_static("x-accel-buffering"), "no")], body(chunks)).into_response()
    }
}

fn body(chunks: mpsc::Receiver<Chunk>) -> Body {
    Body::from_stream(futures_util::stream::try_unfold(chunks, |mut chunks| async move {
        let chunk = chunks.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok::<_, io::Error>(chunk.map(|bytes| (bytes, chunks)))
    }))
}

/// For the answer to `HEAD`, which must not state a length of 0.
pub fn body_of_unknown_length() -> Body {
    body(mpsc::channel(1).1)
}

/// Reads a later page. It waits out a short outage, such as the move of a tablet.
pub async fn patiently<T, F: Future<Output = Result<T>>>(timeout: Duration, attempt: impl FnMut() -> F) -> Result<T> {
    let deadline = Instant::now() + timeout;
    let pauses = ConstantBuilder::new().with_delay(RETRY_PAUSE).without_max_times();
    attempt.retry(pauses).when(|problem| problem.is_transient() && Instant::now() < deadline).await
}

/// `missing` are the tablets that the client knows it lacks.
pub fn lacks_no_more(meta: &Meta, missing: &[u32]) -> Result<()> {
    let lost = meta.missing_tablets.iter().find(|shard| !missing.contains(shard));
    lost.map_or(Ok(()), |shard| Err(Problem::unavailable(format!("tablet {shard} has gone missing"))))
}
