//! The metrics of the load generator.

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};

pub const EVENTS: &str = "hexwake_loadgen_events_total";
pub const FRESHNESS: &str = "hexwake_loadgen_freshness_seconds";
pub const QUERIES: &str = "hexwake_loadgen_query_duration_seconds";
pub const FAILURES: &str = "hexwake_loadgen_failures_total";
const TARGET: &str = "hexwake_loadgen_target_events_per_second";

pub fn describe(rate: u64) {
    describe_counter!(EVENTS, "Events handed to the producer.");
    describe_histogram!(FRESHNESS, "From when an event was due until a query returned it.");
    describe_histogram!(QUERIES, "From when a query was due until its answer.");
    describe_counter!(FAILURES, "Reads that got no good answer.");
    describe_gauge!(TARGET, "The rate that was asked for.");
    gauge!(TARGET).set(rate as f64);
    ["freshness", "query"].into_iter().for_each(|read| counter!(FAILURES, "read" => read).increment(0));
}
