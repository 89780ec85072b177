//! What the store says about itself.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use hexwake_model::time::rfc3339;
use hexwake_model::wire::{RetentionRule, StatusReply, TabletStatus};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::App;
use crate::problem::{Problem, Result};
use crate::tablets::STATUS_TIMEOUT;

/// The counts are stored with the offsets, and outlive a restart.
#[derive(Serialize, ToSchema)]
pub struct Status {
    /// On disk or in the heads, including those that wait for a sweep.
    events: u64,
    repeats: u64,
    rejected: u64,
    objects: u64,
    lag_ms: u64,
    /// Why nothing is being consumed, if so.
    problem: Option<String>,
    /// Offsets that left the log unread and were skipped, since ingest started.
    lost_records: u64,
    /// The time of the oldest event.
    first_ts: Option<String>,
    /// The time of the newest event.
    last_ts: Option<String>,
    brokers: String,
    /// Where `/v1/write` produces.
    topic: String,
    /// What ingest reads.
    topics: Vec<String>,
    kinds: Vec<String>,
    resolution: u32,
    /// The last rule is that of all other kinds.
    retention: Vec<Rule>,
    tablets: Vec<Tablet>,
}

#[derive(Serialize, ToSchema)]
pub struct Rule {
    kind: Option<String>,
    max_age_ms: Option<u64>,
    max_events: Option<u32>,
    /// `union` or `intersection`.
    combine: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct Tablet {
    shard: u32,
    node: String,
    events: u64,
    objects: u64,
    disk_bytes: u64,
    lag_ms: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Rejections {
    /// The last 100 since ingest started, the most recent first.
    rejections: Vec<Rejection>,
}

#[derive(Serialize, ToSchema)]
pub struct Rejection {
    /// When ingest read the record.
    ts: String,
    topic: String,
    partition: i32,
    offset: i64,
    cause: String,
    detail: String,
    /// The start of the record.
    excerpt: String,
}

async fn ask(app: &App) -> Result<StatusReply> {
    app.tablets.status(Instant::now() + STATUS_TIMEOUT).await
}

pub async fn status(State(app): State<Arc<App>>) -> Result<Json<Status>> {
    let reply = ask(&app).await?;
    let total = |figure: fn(&TabletStatus) -> u64| reply.tablets.iter().map(figure).sum();
    let spell = |ts_ms| rfc3339(ts_ms).to_string();
    let tablet = |TabletStatus { shard, node, events, objects, disk_bytes, lag_ms, .. }| Tablet {
        shard,
        node,
        events,
        objects,
        disk_bytes,
        lag_ms,
    };
    let rule = |RetentionRule { kind, max_age_ms, max_events, intersection }| Rule {
        kind,
        max_age_ms,
        max_events,
        combine: if intersection { "intersection" } else { "union" },
    };
    Ok(Json(Status {
        events: total(|tablet| tablet.events),
        repeats: total(|tablet| tablet.repeats),
        rejected: total(|tablet| tablet.rejected),
        objects: total(|tablet| tablet.objects),
        lag_ms: reply.tablets.iter().map(|tablet| tablet.lag_ms).max().unwrap_or(0),
        problem: reply.problem,
        lost_records: reply.lost_records,
        first_ts: reply.tablets.iter().filter_map(|tablet| tablet.first_ms).min().map(spell),
        last_ts: reply.tablets.iter().filter_map(|tablet| tablet.last_ms).max().map(spell),
        brokers: app.config.kafka.brokers.clone(),
        topic: app.config.topic.clone(),
        topics: reply.topics,
        kinds: reply.kinds,
        retention: reply.retention.into_iter().map(rule).collect(),
        resolution: reply.layout.unwrap_or_default().resolution,
        tablets: reply.tablets.into_iter().map(tablet).collect(),
    }))
}

pub async fn rejections(State(app): State<Arc<App>>) -> Result<Json<Rejections>> {
    let spell = |hexwake_model::wire::Rejection { seen_ms, topic, partition, offset, cause, detail, excerpt }| {
        Rejection { ts: rfc3339(seen_ms).to_string(), topic, partition, offset, cause, detail, excerpt }
    };
    Ok(Json(Rejections { rejections: ask(&app).await?.rejections.into_iter().map(spell).collect() }))
}

pub async fn ready(State(app): State<Arc<App>>) -> Result<&'static str> {
    ask(&app).await?.not_ready.map_or(Ok("ready\n"), |why| Err(Problem::unavailable(why)))
}
