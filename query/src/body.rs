//! Reads request bodies within bounds: of each one's size and time, and of all their memory together.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::problem::{Problem, Result};

const MAX_BYTES: usize = hexwake_model::decode::MAX_RECORD_BYTES;
const MAX_TOTAL_BYTES: usize = 8 * MAX_BYTES;
const MAX_TIME: Duration = Duration::from_secs(60);

pub struct Bodies(Semaphore);

impl Default for Bodies {
    fn default() -> Self {
        Self(Semaphore::new(MAX_TOTAL_BYTES))
    }
}

impl Bodies {
    /// The body counts against the total until the permit is dropped.
    pub async fn read(&self, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>)> {
        let too_large = || {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over {} MiB: send it in parts", MAX_BYTES >> 20),
            )
        };
        let reserve = |bytes: usize| {
            let busy =
                format!("the bodies in flight are over {} MiB together: try again shortly", MAX_TOTAL_BYTES >> 20);
            self.0.try_acquire_many(bytes as u32).map_err(|_| Problem::unavailable(busy))
        };
        if body.size_hint().lower() > MAX_BYTES as u64 {
            return Err(too_large());
        }
        let collect = async {
            let (mut bytes, mut permit, mut chunks) = (Vec::new(), reserve(0)?, body.into_data_stream());
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|error| Problem::bad(format!("the body broke off: {error}")))?;
                if bytes.len() + chunk.len() > MAX_BYTES {
                    return Err(too_large());
                }
                permit.merge(reserve(chunk.len())?);
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes, permit))
        };
        let slow = |_| {
            Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {} s to arrive", MAX_TIME.as_secs()))
        };
        timeout(MAX_TIME, collect).await.map_err(slow)?
    }
}
