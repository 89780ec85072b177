//! The query process: the HTTP API. It holds no data; it plans each read, scatters it to the tablets
//! and merges what they answer.

mod admission;
mod body;
mod cursor;
mod line;
mod merge;
mod metrics;
mod openapi;
mod params;
mod plan;
mod problem;
mod reads;
mod respond;
mod shapes;
mod status;
mod tablets;
mod write;

use std::sync::Arc;
use std::time::Duration;

use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use hexwake_kafka::{Connection, LogId};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::params::Route;

/// How long requests in flight may take to finish once a stop is asked for.
const DRAIN: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct Config {
    pub kafka: Connection,
    /// Where `/v1/write` produces.
    pub topic: String,
    /// The gRPC address of the ingest process, as `host:port`.
    pub ingest: String,
    pub max_future: Duration,
    /// Set if the broker is the embedded one. A write is then durable only once the tablets have it.
    pub embedded_log: Option<LogId>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kafka(#[from] hexwake_kafka::Error),
    #[error("--ingest {0:?} is not an address: use HOST:PORT")]
    Address(String),
    #[error("the HTTP server failed: {0}")]
    Server(#[from] std::io::Error),
}

struct App {
    config: Config,
    tablets: tablets::Tablets,
    publisher: write::Publisher,
    bodies: body::Bodies,
    admission: admission::Admission,
}

/// Serves the API, and `extra` routes beside it, until `shutdown`. It waits for neither ingest nor Kafka.
pub async fn serve(
    config: Config,
    listener: TcpListener,
    extra: Router,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    metrics::describe();
    let app = Arc::new(App {
        tablets: tablets::Tablets::new(&config.ingest)?,
        publisher: write::Publisher::new(&config)?,
        bodies: body::Bodies::default(),
        admission: admission::Admission::default(),
        config,
    });
    let mut router = Router::new()
        .route("/v1/write", post(write::write))
        .route("/v1/status", get(status::status))
        .route("/v1/rejections", get(status::rejections))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(status::ready))
        .route("/openapi.json", get(openapi::document))
        .route(
            "/",
            get(async || "Hexwake is running. Its API is described at /openapi.json; try /v1/latest?limit=3\n"),
        );
    for route in Route::ALL {
        let read = move |app, path, request| reads::read(route, app, path, request);
        router = router.route(route.path(), get(read).post(read));
    }
    let router = router
        .with_state(app)
        .merge(extra)
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::wrong_method)
        .layer(middleware::from_fn(metrics::observe));

    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.clone().cancelled_owned());
    tokio::select! {
        served = server => Ok(served?),
        () = async { shutdown.cancelled().await; tokio::time::sleep(DRAIN).await } => Ok(()),
    }
}

/// Runs `work` without holding up the other requests of this thread, if it is `heavy` enough to matter.
fn compute<T>(heavy: bool, work: impl FnOnce() -> T) -> T {
    if heavy { tokio::task::block_in_place(work) } else { work() }
}
