//! Reads request bodies within bounds: of each one's size and time, and of all their memory together.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use axum::extract::Request;

use crate::problem::{Problem, Result};

const MAX_BYTES: usize = hexwake_decode::MAX_RECORD_BYTES;
const MAX_TOTAL_BYTES: usize = 8 * MAX_BYTES;
const DISCARD_TIME: Duration = Duration::from_secs(2);

/// A client that is still sending would otherwise see a broken connection in place of the refusal.
pub async fn discard(chunks: &mut BodyDataStream) {
    let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
}

pub struct Bodies {
    room: Semaphore,
    max_time: Duration,
}

impl Bodies {
    pub fn new(max_time: Duration) -> Self {
        Self { room: Semaphore::new(MAX_TOTAL_BYTES), max_time }
    }

    /// The body counts against the total until the permit is dropped.
    pub async fn read(&self, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>)> {
        let announced = body.size_hint().lower();
        let mut chunks = body.into_data_stream();
        let slow = |_| {
            Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took over {:?} to arrive, which is --client-timeout", self.max_time),
            )
        };
        let outcome = timeout(self.max_time, self.collect(announced, &mut chunks)).await.map_err(slow)?;
        if outcome.is_err() {
            discard(&mut chunks).await;
        }
        outcome
    }

    async fn collect(&self, announced: u64, chunks: &mut BodyDataStream) -> Result<(Vec<u8>, SemaphorePermit<'_>)> {
        let busy = |_| {
            Problem::unavailable(format!(
                "the bodies in flight are over {} MiB together: try again shortly",
                MAX_TOTAL_BYTES >> 20
            ))
        };
        let (mut bytes, mut permit) = (Vec::new(), self.room.try_acquire_many(0).map_err(busy)?);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| Problem::bad(format!("the body broke off: {error}")))?;
            if announced.max((bytes.len() + chunk.len()) as u64) > MAX_BYTES as u64 {
                let detail = format!("the body is over {} MiB: send it in parts", MAX_BYTES >> 20);
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
            }
            permit.merge(self.room.try_acquire_many(chunk.len() as u32).map_err(busy)?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, permit))
    }
}

impl Bodies {
    /// An erasure that ignored `to=…` would remove more than was meant. `effect` is what the route does without them.
    pub async fn refuse_parameters(&self, request: Request, effect: &str) -> Result<()> {
        let (head, body) = request.into_parts();
        let (body, _permit) = self.read(body).await?;
        if head.uri.query().is_none_or(str::is_empty) && matches!(body.trim_ascii(), b"" | b"{}") {
            return Ok(());
        }
        Err(Problem::bad(format!(
            "nothing was done, because {} on this route takes no parameters and no body. Without them, it {effect}",
            head.method
        )))
    }
}
