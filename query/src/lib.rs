//! The query process: the HTTP API. It holds no data; it plans each read, scatters it to the tablets
//! and merges what they answer.

mod access;
mod admin;
mod admission;
mod app;
mod body;
mod compute;
mod config;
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
mod publisher;
mod reads;
mod report_rows;
mod reports;
mod respond;
mod routes;
mod scatter;
mod server;
mod shapes;
mod sse;
mod status;
mod streams;
mod summaries;
mod tablets;
mod tiles;
mod write;

use std::sync::Arc;

use axum::{Router, middleware};
use hexwake_net::Listener;
use tokio_util::sync::CancellationToken;

pub use crate::access::{Access, AuditLog, Limits, OpenId, Scope, sign};
use crate::app::App;
pub use crate::config::{Config, Error, IngestLink, Target};
pub use crate::server::ClientLimits;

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
        publisher: publisher::Publisher::new(&config)?,
        bodies: body::Bodies::new(config.clients.timeout),
        admission: admission::Admission::default(),
        searches: Default::default(),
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
