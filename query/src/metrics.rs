//! The metrics of the query process. No label takes its values from users' text.

use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

use crate::params::Route;
use crate::tablets::{STATUS_TIMEOUT, Tablets};

const REQUESTS: &str = "hexwake_query_requests_total";
const DURATION: &str = "hexwake_query_duration_seconds";
const INGEST_UP: &str = "hexwake_query_ingest_up";
const SCANNED: &str = "hexwake_query_rows_scanned_total";
const RETURNED: &str = "hexwake_query_rows_returned_total";
pub const WRITTEN: &str = "hexwake_query_events_written_total";
pub const STREAMS: &str = "hexwake_query_streams";
pub const STREAMED: &str = "hexwake_query_stream_events_total";
pub const RESYNCS: &str = "hexwake_query_stream_resyncs_total";

pub fn describe() {
    describe_counter!(REQUESTS, "HTTP requests, by route and status.");
    describe_histogram!(DURATION, "Time to answer an HTTP request, by route.");
    describe_gauge!(INGEST_UP, "1 while every tablet answers. None does when ingest has refused to start.");
    describe_counter!(SCANNED, "Events that the tablets looked at, by route.");
    describe_counter!(RETURNED, "Events or cells in answers, by route.");
    describe_counter!(WRITTEN, "Events accepted by /v1/write.");
    describe_gauge!(STREAMS, "Open streams of server-sent events, by route.");
    describe_counter!(STREAMED, "Server-sent events, by route.");
    describe_counter!(RESYNCS, "Times that a stream of positions skipped ahead to the newest state.");
    counter!(RESYNCS).increment(0);
    for route in [Route::Stream, Route::Alerts] {
        gauge!(STREAMS, "route" => route.path()).set(0);
        counter!(STREAMED, "route" => route.path()).increment(0);
    }
}

pub fn count_rows(route: Route, scanned: u64, returned: usize) {
    counter!(SCANNED, "route" => route.path()).increment(scanned);
    counter!(RETURNED, "route" => route.path()).increment(returned as u64);
}

/// Keeps a gauge current, for as long as it is polled.
pub async fn watch_ingest(tablets: &Tablets) {
    loop {
        let up = tablets
            .survey(tokio::time::Instant::now() + STATUS_TIMEOUT)
            .await
            .is_ok_and(|survey| survey.missing().is_empty());
        gauge!(INGEST_UP).set(u8::from(up));
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub async fn observe(request: Request, next: Next) -> Response {
    let started = Instant::now();
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    histogram!(DURATION, "route" => route.clone()).record(started.elapsed());
    counter!(REQUESTS, "route" => route, "status" => response.status().as_str().to_owned()).increment(1);
    response
}
