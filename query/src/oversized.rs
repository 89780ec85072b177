//! Explains why a request's head is too long.
//!
//! hyper refuses such a request before any route sees it, with an answer that has no body and cannot be configured.
//! So the connection holds that answer back, and a problem document is sent in its place.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::http::StatusCode;
use hexwake_net::Connection;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::problem::Problem;

/// hyper's own limit on a URL is 64 KiB.
pub const MAX_HEAD_BYTES: usize = 128 << 10;

pub struct Intercepting {
    connection: Connection,
    /// The status of the answer that was held back.
    refusal: Option<StatusCode>,
}

impl Intercepting {
    pub fn new(connection: Connection) -> Self {
        Self { connection, refusal: None }
    }

    /// Call it once hyper has let go of the connection. It does nothing unless an answer was held back.
    pub async fn explain(mut self) -> io::Result<()> {
        let Some(status) = self.refusal else { return Ok(()) };
        let detail = format!(
            "the request's head is too long: a URL may have 64 KiB, and the headers with it {} KiB. Send the \
             parameters as a JSON object in the body of a POST",
            MAX_HEAD_BYTES >> 10
        );
        let body = serde_json::to_string(&Problem::new(status, detail))?;
        let head = format!(
            "HTTP/1.1 {status}\r\ncontent-type: application/problem+json\r\ncontent-length: {}\r\nconnection: close",
            body.len()
        );
        self.connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
        self.connection.shutdown().await?;
        // Closing with input unread would reset the connection, and the client might not see the answer.
        tokio::io::copy(&mut self.connection, &mut tokio::io::sink()).await.map(drop)
    }
}

/// No route answers with these two.
fn refusal_in(bytes: &[u8]) -> Option<StatusCode> {
    let status = StatusCode::from_bytes(bytes.strip_prefix(b"HTTP/1.1 ")?.get(..3)?).ok()?;
    let is_refusal = matches!(status, StatusCode::URI_TOO_LONG | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
    (is_refusal && bytes.ends_with(b"\r\n\r\n")).then_some(status)
}

impl AsyncRead for Intercepting {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_read(context, buffer)
    }
}

impl AsyncWrite for Intercepting {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [whole] = parts
            && let Some(status) = refusal_in(whole)
        {
            self.refusal = Some(status);
            return Poll::Ready(Ok(whole.len()));
        }
        Pin::new(&mut self.connection).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.connection.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.refusal.is_some() { Poll::Ready(Ok(())) } else { Pin::new(&mut self.connection).poll_shutdown(context) }
    }
}
