//! The metrics of the query process. No label takes its values from users' text.

use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use metrics::{counter, describe_counter, describe_histogram, histogram};

const REQUESTS: &str = "hexwake_query_requests_total";
const DURATION: &str = "hexwake_query_duration_seconds";
pub const SCANNED: &str = "hexwake_query_rows_scanned_total";
pub const RETURNED: &str = "hexwake_query_rows_returned_total";
pub const WRITTEN: &str = "hexwake_query_events_written_total";

pub fn describe() {
    describe_counter!(REQUESTS, "HTTP requests, by route and status.");
    describe_histogram!(DURATION, "Time to answer an HTTP request, by route.");
    describe_counter!(SCANNED, "Events that the tablets looked at, by route.");
    describe_counter!(RETURNED, "Events or cells in answers, by route.");
    describe_counter!(WRITTEN, "Events accepted by /v1/write.");
}

pub async fn observe(request: Request, next: Next) -> Response {
    let started = Instant::now();
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    histogram!(DURATION, "route" => route.clone()).record(started.elapsed());
    counter!(REQUESTS, "route" => route, "status" => response.status().as_str().to_owned()).increment(1);
    response
}
