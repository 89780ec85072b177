//! The query process: the HTTP API. It holds no data; it plans each read, scatters it to the tablets
//! and merges what they answer.

mod access;
mod admin;
mod admission;
mod body;
mod cursor;
mod download;
mod export;
mod fences;
mod filter;
mod keys;
mod line;
mod links;
mod merge;
mod metrics;
mod notes;
mod ogc;
mod openapi;
mod oversized;
mod params;
mod plan;
mod problem;
mod reads;
mod reports;
mod respond;
mod routes;
mod server;
mod shapes;
mod status;
mod streams;
mod summaries;
mod tablets;
mod tiles;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
use hexwake_kafka::cluster::ClusterName;
use hexwake_kafka::{Connection, LogId};
use hexwake_net::{Connector, Listener, Secret};
use hexwake_rpc::InProcess;
use tokio_util::sync::CancellationToken;

pub use crate::access::{Access, AuditLog, Limits, OpenId, Scope, sign};
pub use crate::server::ClientLimits;

#[derive(Debug, Clone)]
pub enum Target {
    /// One process, as `host:port`.
    Address(String),
    Cluster(ClusterName),
    InProcess(InProcess),
}

/// How the processes that hold the tablets are reached.
#[derive(Debug, Clone)]
pub struct IngestLink {
    pub target: Target,
    pub connector: Connector,
    pub secret: Option<Secret>,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub kafka: Connection,
    /// Where `/v1/write` produces.
    pub topic: String,
    /// Where `/v1/alerts` reads. Without it, ingest is asked.
    pub alerts_topic: Option<String>,
    pub ingest: IngestLink,
    pub access: Access,
    pub clients: ClientLimits,
    pub max_future: Duration,
    /// Set if the broker is the embedded one. A write is then durable only once the tablets have it.
    pub embedded_log: Option<LogId>,
    /// With the embedded broker: the directory in which atomic writes outlive a crash.
    pub pending_writes: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kafka(#[from] hexwake_kafka::Error),
    #[error("--ingest {0:?} is not an address: use HOST:PORT")]
    Address(String),
    #[error("cannot finish the atomic writes that a crash broke off: {0}")]
    PendingWrites(std::io::Error),
}

struct App {
    config: Config,
    /// Where it listens.
    url: String,
    downloads: download::Downloads,
    tablets: tablets::Tablets,
    publisher: write::Publisher,
    bodies: body::Bodies,
    admission: admission::Admission,
    searches: notes::Searches,
    streams: streams::Streams,
}

/// Serves the API, and `extra` routes beside it, until `shutdown`. It waits for neither ingest nor Kafka.
pub async fn serve(
    config: Config,
    listener: Listener,
    extra: Router,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    metrics::describe();
    let guard = Arc::new(access::Guard::new(config.access.clone()));
    let app = Arc::new(App {
        url: listener.url(),
        downloads: download::Downloads::default(),
        tablets: tablets::Tablets::new(&config)?,
        publisher: write::Publisher::new(&config)?,
        bodies: body::Bodies::new(config.clients.timeout),
        admission: admission::Admission::default(),
        searches: notes::Searches::default(),
        streams: streams::Streams::new(&config, shutdown.clone()),
        config,
    });
    let router = routes::routes()
        .with_state(app.clone())
        .merge(extra)
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::wrong_method)
        .layer(middleware::from_fn_with_state(guard.clone(), access::guard_token))
        .layer(guard.access.cors())
        .layer(middleware::from_fn_with_state(guard.clone(), access::guard_site))
        .layer(middleware::from_fn(metrics::observe));
    shutdown.run_until_cancelled(write::finish_pending(&app)).await.transpose().map_err(Error::PendingWrites)?;
    tokio::select! {
        () = guard.follow_provider() => {}
        () = server::serve(listener, router, app.config.clients, shutdown) => {}
        () = app.tablets.follow_cluster() => {}
        () = metrics::watch_ingest(&app.tablets) => {}
    }
    Ok(())
}

/// Does what `POST /v1/fences` does, for a caller that has no token.
pub async fn put_fences(config: &Config, features: &[u8]) -> Result<(), String> {
    let tablets = tablets::Tablets::new(config).map_err(|error| error.to_string())?;
    let fences = fences::parse_many(features).map_err(|problem| problem.detail)?;
    tablets.change_fences(fences, None).await.map(drop).map_err(|problem| problem.detail)
}

/// A request of this size takes long enough to parse that other requests would notice.
const HEAVY_BYTES: usize = 16 << 10;

/// Runs `work` without holding up the other requests of this thread, if it is `heavy` enough to matter.
fn compute<T>(heavy: bool, work: impl FnOnce() -> T) -> T {
    if heavy { tokio::task::block_in_place(work) } else { work() }
}
