//! Accepts HTTP connections, within bounds on their number and on how slow a client may be.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::routing::get;
use futures_util::StreamExt;
use hexwake_net::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::oversized::{Intercepting, MAX_HEAD_BYTES};
use crate::problem::Problem;

pub const LAST_EVENT_ID: axum::http::HeaderName = axum::http::HeaderName::from_static("last-event-id");
/// How long requests in flight may take to finish once a stop is asked for.
const DRAIN: Duration = Duration::from_secs(3);
/// Beyond the limit, this many connections get this long to hear why they are refused.
const MAX_REFUSING: usize = 256;
const REFUSING_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub struct ClientLimits {
    pub connections: u32,
    /// Connections with server-sent events, which do not count among the others.
    pub streams: u32,
    /// For each of sending a request's head, sending its body, and taking the answer.
    pub timeout: Duration,
}

/// In every request's extensions.
#[derive(Clone)]
pub struct Client {
    pub timeout: Duration,
    /// Cancelling it closes the connection.
    pub hang_up: CancellationToken,
    /// The connection's place within a limit.
    permit: Arc<Mutex<OwnedSemaphorePermit>>,
}

impl Client {
    /// From now on, the connection counts against another limit.
    pub fn exchange_permit(&self, permit: OwnedSemaphorePermit) {
        *self.permit.lock() = permit;
    }
}

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn serve(listener: Listener, router: Router, limits: ClientLimits, shutdown: CancellationToken) {
    let (open, refusing) =
        (Arc::new(Semaphore::new(limits.connections as usize)), Arc::new(Semaphore::new(MAX_REFUSING)));
    let full = format!("{} connections are open, which is all that --max-connections allows", limits.connections);
    // A busy process is alive, and restarting it would not help.
    let refusal = Router::new()
        .route("/healthz", get(async || ([(CONNECTION, "close")], alive().await)))
        .fallback(async || ([(CONNECTION, "close")], Problem::unavailable(full)));
    let mut connections = listener.connections(limits.timeout);
    while let Some(Some(connection)) = shutdown.run_until_cancelled(connections.next()).await {
        let admitted = open.clone().try_acquire_owned().map(|permit| (permit, &router, limits.timeout));
        let Ok((permit, router, patience)) =
            admitted.or_else(|_| refusing.clone().try_acquire_owned().map(|permit| (permit, &refusal, REFUSING_TIME)))
        else {
            continue;
        };
        let (router, shutdown) = (router.clone(), shutdown.clone());
        tokio::spawn(async move {
            let mut connection = Intercepting::new(connection);
            let client =
                Client { timeout: patience, hang_up: CancellationToken::new(), permit: Arc::new(permit.into()) };
            converse(&mut connection, router, &client, shutdown).await;
            let _ = timeout(REFUSING_TIME, connection.explain()).await;
        });
    }
    drop(connections);
    let _ = timeout(DRAIN, open.acquire_many(limits.connections)).await;
}

async fn converse(connection: &mut Intercepting, router: Router, client: &Client, shutdown: CancellationToken) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(client.clone());
        router.call(request)
    });
    let mut http = http1::Builder::new();
    // Without `writev`, an answer for TLS would be copied, and would escape the bound on unsent answers.
    http.timer(TokioTimer::new()).header_read_timeout(client.timeout).max_buf_size(MAX_HEAD_BYTES).writev(true);
    let mut conversation = std::pin::pin!(http.serve_connection(TokioIo::new(connection), service));
    tokio::select! {
        _ = &mut conversation => {}
        () = client.hang_up.cancelled() => {}
        () = shutdown.cancelled() => {
            conversation.as_mut().graceful_shutdown();
            let _ = conversation.await;
        }
    }
}
