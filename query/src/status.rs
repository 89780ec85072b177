//! What the store says about itself.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use hexwake_model::time::rfc3339;
use hexwake_model::wire::{RetentionRule, TabletStatus};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::app::App;
use crate::problem::{Problem, Result};
use crate::tablets::{Heard, STATUS_TIMEOUT, Survey};

/// The counts are stored with the offsets, and outlive a restart.
#[derive(Serialize, ToSchema)]
pub struct Status {
    /// On disk or in the heads, including those that wait for a sweep.
    events: u64,
    repeats: u64,
    /// With the invalid events of the writes that this process has refused since it started.
    rejected: u64,
    objects: u64,
    /// The size of one copy of each tablet.
    disk_bytes: u64,
    lag_ms: u64,
    /// Why nothing is being consumed, or why alerts wait, if so.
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
    fences: u64,
    alerts: Alerts,
    resolution: u32,
    /// `object` or `group`.
    shard_by: &'static str,
    /// The last rule is that of all other kinds.
    retention: Vec<Rule>,
    tablets: Vec<Tablet>,
    /// In a cluster: the tablets that no node can answer for now. The counts lack them.
    missing_tablets: Vec<u32>,
    nodes: Vec<Node>,
}

#[derive(Serialize, ToSchema)]
pub struct Alerts {
    topic: String,
    /// Raised, and not yet in Kafka.
    waiting: u64,
    /// Why they cannot be delivered, if so.
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Node {
    address: String,
    /// Absent while it does not answer.
    protocol: Option<u32>,
    problem: Option<String>,
    tablets: Vec<u32>,
    /// The tablets that it is restoring or catching up on.
    arriving: Vec<u32>,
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
    /// Where its reads go.
    node: String,
    /// The other nodes that could answer them.
    replicas: Vec<String>,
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
    /// When ingest read the record, or the write was refused.
    ts: String,
    /// For a refused write it is `/v1/write`, the partition is -1, and the offset is the event's place in the body.
    topic: String,
    partition: i32,
    offset: i64,
    cause: String,
    detail: String,
    /// The start of the record.
    excerpt: String,
}

async fn ask(app: &App) -> Result<Survey> {
    app.tablets.survey(Instant::now() + STATUS_TIMEOUT).await
}

fn node(address: &str, heard: &Heard) -> Node {
    let held = |replaying| {
        heard
            .iter()
            .flat_map(|status| &status.tablets)
            .filter(move |tablet| tablet.replaying == replaying)
            .map(|tablet| tablet.shard)
    };
    let loading = heard.iter().flat_map(|status| &status.loading).copied();
    Node {
        address: address.into(),
        protocol: heard.as_ref().ok().map(|status| status.protocol.unwrap_or(1)),
        problem: heard.as_ref().map_or_else(|why| Some(why.clone()), |status| status.problem.clone()),
        tablets: held(false).collect(),
        arriving: held(true).chain(loading).collect(),
    }
}

pub async fn status(State(app): State<Arc<App>>) -> Result<Json<Status>> {
    let survey = ask(&app).await?;
    let (any, tablets) = (survey.answers().next().expect("a survey has an answer"), survey.tablets());
    let total = |figure: fn(&TabletStatus) -> u64| tablets.iter().map(|tablet| figure(tablet)).sum();
    let render = |ts_ms| rfc3339(ts_ms).to_string();
    let tablet = |&&TabletStatus { shard, ref node, events, objects, disk_bytes, lag_ms, .. }: &&TabletStatus| {
        let replicas = survey.holders(shard).into_iter().skip(1).map(|(_, tablet)| tablet.node.clone()).collect();
        Tablet { shard, node: node.clone(), replicas, events, objects, disk_bytes, lag_ms }
    };
    let rule = |RetentionRule { kind, max_age_ms, max_events, intersection }| Rule {
        kind,
        max_age_ms,
        max_events,
        combine: if intersection { "intersection" } else { "union" },
    };
    let replicas = || survey.answers().flat_map(|status| &status.tablets);
    let alerts = Alerts {
        topic: any.alerts_topic.clone(),
        waiting: replicas().filter_map(|tablet| tablet.alerts_waiting).sum(),
        problem: replicas().find_map(|tablet| tablet.alerts_problem.clone()),
    };
    Ok(Json(Status {
        events: total(|tablet| tablet.events),
        repeats: total(|tablet| tablet.repeats),
        rejected: total(|tablet| tablet.rejected) + app.publisher.refused.count(),
        objects: total(|tablet| tablet.objects),
        disk_bytes: total(|tablet| tablet.disk_bytes),
        lag_ms: tablets.iter().map(|tablet| tablet.lag_ms).max().unwrap_or(0),
        problem: survey.problem().or_else(|| alerts.problem.clone()),
        lost_records: survey.lost_records(),
        first_ts: tablets.iter().filter_map(|tablet| tablet.first_ms).min().map(render),
        last_ts: tablets.iter().filter_map(|tablet| tablet.last_ms).max().map(render),
        brokers: app.config.kafka.brokers.clone(),
        topic: app.config.topic.clone(),
        topics: any.topics.clone(),
        kinds: survey.kinds().into_iter().collect(),
        fences: tablets.first().map_or(0, |tablet| tablet.fences),
        alerts,
        retention: any.retention.iter().cloned().map(rule).collect(),
        resolution: survey.layout.resolution,
        shard_by: if survey.layout.by_group { "group" } else { "object" },
        tablets: tablets.iter().map(tablet).collect(),
        missing_tablets: survey.missing(),
        nodes: survey.nodes.iter().map(|(one, heard)| node(&one.address, heard)).collect(),
    }))
}

pub async fn rejections(State(app): State<Arc<App>>) -> Result<Json<Rejections>> {
    let render = |hexwake_model::wire::Rejection { seen_ms, topic, partition, offset, cause, detail, excerpt }| {
        Rejection { ts: rfc3339(seen_ms).to_string(), topic, partition, offset, cause, detail, excerpt }
    };
    let mut all: Vec<_> = ask(&app).await?.answers().flat_map(|status| status.rejections.clone()).collect();
    all.extend(app.publisher.refused.recent());
    all.sort_by_key(|rejection| std::cmp::Reverse(rejection.seen_ms));
    Ok(Json(Rejections {
        rejections: all.into_iter().take(hexwake_model::wire::REJECTIONS_KEPT).map(render).collect(),
    }))
}

pub async fn ready(State(app): State<Arc<App>>) -> Result<&'static str> {
    ask(&app).await?.not_ready().map_or(Ok("ready\n"), |why| Err(Problem::unavailable(why)))
}
