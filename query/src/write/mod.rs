//! `POST /v1/write`: checks every event, then produces them all to Kafka.

mod pending;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt};
use hexwake_decode::{Decoder, Horizon, RecordContext};
use hexwake_kafka::LogId;
use hexwake_model::stored::Token;
use hexwake_model::time::now_ms;
use hexwake_model::wire::{ReadRequest, StatusReply};
use hexwake_model::{KeyedRecord, KeyedRecords, MAX_ATOMIC_BYTES, Offsets, admit_kind};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

pub use self::pending::finish_all as finish_pending;
use crate::access::{Grant, forbidden};
use crate::app::App;
use crate::compute::compute;
use crate::params::{Params, Route};
use crate::plan::DEFAULT_TIMEOUT;
use crate::problem::{InvalidEvent, Problem, Result};
use crate::publisher::{Refused, unconfirmed};
use crate::tablets::{self, STATUS_TIMEOUT};
use crate::{cursor, metrics};

/// The embedded broker keeps 5 MiB a partition, so records go to it in parts of about this size.
const EMBEDDED_PART_BYTES: usize = 256 << 10;
/// A token with limits that lists no kinds makes none beyond so many, or one device could use them all up.
const MAX_KINDS_BY_LIMITED_TOKENS: usize = 64;
const MAX_ERRORS_LISTED: usize = 1000;
const MAX_ERRORS_IN_DETAIL: usize = 10;

#[derive(Serialize, ToSchema)]
pub struct Receipt {
    /// How many events the body held, repeats included.
    accepted: usize,
    /// Pass it as `after` to read these events back.
    token: String,
}

pub async fn write(State(app): State<Arc<App>>, request: Request) -> Result<Json<Receipt>> {
    let params = Params::new(Route::Write, request.uri().query().unwrap_or_default(), b"");
    let params = params.map_err(|problem| Problem::bad(format!("{}. The events go in the body", problem.detail)))?;
    let (is_atomic, grant) = (params.flag("atomic"), Grant::of(request.extensions()).clone());
    let (body, _permit) = app.bodies.read(request.into_body()).await?;
    let horizon = Horizon { now_ms: now_ms(), max_future: app.config.max_future };
    let Checked { records, events: accepted, kinds } =
        compute(body.len() > 64 << 10, || check(&body, horizon, &grant, &app.publisher.refused))?;
    drop(body);
    let mut records = if is_atomic { vec![as_one(records)?] } else { records.into_records() };
    check_kinds(&app, kinds, &grant).await?;
    check_topic(&app).await?;

    let token = match app.config.embedded_log.map(|log| log.sibling(&app.config.topic)) {
        Some(log) => match app.config.pending_writes.as_ref().filter(|_| is_atomic) {
            Some(dir) => pending::store_whole(&app, log, dir, records.remove(0)).await?,
            None => store(&app, log, &records, is_atomic).await?,
        },
        None => {
            let late = |_| {
                Problem::unavailable(format!(
                    "nothing was written: Kafka at {} does not answer",
                    app.config.kafka.brokers
                ))
            };
            let log = timeout_at(Instant::now() + DEFAULT_TIMEOUT, app.publisher.log_id(&app.config.topic))
                .await
                .map_err(late)??;
            let offsets = app.publisher.enqueue(&app.config.topic, log, &records, is_atomic).await?.await?;
            match grant.is_limited() {
                true => Token { is_strong: true, ..Token::default() },
                false => Token { offsets: offsets.to_stored(), ..Token::default() },
            }
        }
    };
    ::metrics::counter!(metrics::WRITTEN).increment(accepted as u64);
    Ok(Json(Receipt { accepted, token: cursor::encode(&token) }))
}

fn as_one(records: KeyedRecords) -> Result<KeyedRecord> {
    if records.bytes() > MAX_ATOMIC_BYTES {
        let (kib, max_kib) = (records.bytes().div_ceil(1024), MAX_ATOMIC_BYTES >> 10);
        let detail = format!(
            "nothing was written, because an atomic write may have {max_kib} KiB as JSON Lines, and this has {kib}"
        );
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    records.into_one_record().ok_or_else(|| Problem::bad("nothing was written, because there are no events"))
}

/// The embedded log is not durable, so this waits until the tablets are.
async fn store(app: &App, log: LogId, mut records: &[KeyedRecord], is_atomic: bool) -> Result<Token> {
    let lost = async || app.tablets.survey(Instant::now() + DEFAULT_TIMEOUT).await.map(|survey| survey.lost_records());
    let lost_before = lost().await?;
    let mut waiting = FuturesUnordered::new();
    while !records.is_empty() {
        // The parts under way hold room until they are polled to their end.
        let room = tokio::select! {
            room = app.publisher.embedded_room.acquire() => room.expect("never closed"),
            Some(applied) = waiting.next() => {
                applied?;
                continue;
            }
        };
        let delivered = app.publisher.enqueue(&app.config.topic, log, take_part(&mut records), is_atomic).await?;
        waiting.push(async move {
            let _room = room;
            wait_until_applied(app, delivered.await?).await
        });
    }
    waiting.try_collect::<()>().await?;
    if lost().await? != lost_before {
        return Err(unconfirmed("another producer overran the embedded broker during this write"));
    }
    Ok(Token { stored: true, ..Token::default() })
}

fn take_part<'a>(records: &mut &'a [KeyedRecord]) -> &'a [KeyedRecord] {
    let (mut count, mut bytes) = (0, 0);
    while count < records.len() && bytes < EMBEDDED_PART_BYTES {
        bytes += records[count].key.len() + records[count].value.len();
        count += 1;
    }
    records.split_off(..count).expect("counted above")
}

async fn wait_until_applied(app: &App, offsets: Offsets) -> Result<()> {
    let barrier = |layout: hexwake_model::Layout| ReadRequest {
        layout: Some(layout),
        shards: (0..layout.shards).collect(),
        after: Some(Token { offsets: offsets.to_stored(), ..Token::default() }),
        ..ReadRequest::default()
    };
    match app.tablets.read(Instant::now() + DEFAULT_TIMEOUT, barrier).await {
        Ok(replies) if replies.iter().all(tablets::is_answer) => Ok(()),
        Ok(_) => Err(unconfirmed("the tablets do not answer")),
        Err(problem) => Err(unconfirmed(problem.detail)),
    }
}

/// Refuses a write that no read would ever see. A write does not need ingest, so without its answer it passes.
async fn check_topic(app: &App) -> Result<()> {
    let topic = &app.config.topic;
    let takes_it = |status: &StatusReply| status.topics.contains(topic) && !status.mapped_topics.contains(topic);
    // What ingest said a moment ago is enough to go on, but not to refuse.
    let heard = app.tablets.last_heard();
    if heard.is_empty() || heard.iter().any(|status| takes_it(status)) {
        return Ok(());
    }
    let Ok(survey) = app.tablets.survey(Instant::now() + STATUS_TIMEOUT).await else { return Ok(()) };
    let Some(status) = survey.answers().next().filter(|_| !survey.answers().any(takes_it)) else { return Ok(()) };
    let why = if status.topics.contains(topic) {
        "ingest reads it through a mapping that plain events do not fit".into()
    } else {
        format!("ingest reads only {:?}", status.topics)
    };
    Err(Problem::unavailable(format!(
        "nothing was written, because writes go to the topic {topic:?}, and {why}: give query and ingest the same \
         --topic, of one without a mapping"
    )))
}

/// Refuses kinds that ingest would. A write does not need ingest, so without its answer they pass.
async fn check_kinds(app: &App, kinds: BTreeSet<String>, grant: &Grant) -> Result<()> {
    if !kinds.is_subset(&app.publisher.stored_kinds.lock())
        && let Ok(survey) = app.tablets.survey(Instant::now() + STATUS_TIMEOUT).await
    {
        let mut all = survey.kinds();
        app.publisher.stored_kinds.lock().clone_from(&all);
        let is_crowded = !kinds.is_subset(&all) && all.union(&kinds).count() > MAX_KINDS_BY_LIMITED_TOKENS;
        if is_crowded && grant.is_limited() && grant.limits.kind.is_none() {
            return Err(forbidden(
                "nothing was written, because the token lists no kinds, and may make no more new ones",
            ));
        }
        let admitted = kinds.iter().try_for_each(|kind| admit_kind(&mut all, kind));
        if let Err(invalid) = admitted {
            let problem = Problem::bad(format!("nothing was written: {invalid}"));
            app.publisher.refused.note(
                1,
                &[InvalidEvent { index: 0, cause: invalid.cause.name(), detail: invalid.detail }],
                b"",
            );
            return Err(problem);
        }
    }
    Ok(())
}

struct Checked {
    records: KeyedRecords,
    events: usize,
    kinds: BTreeSet<String>,
}

fn check(body: &[u8], horizon: Horizon, grant: &Grant, refused: &Refused) -> Result<Checked> {
    let (is_limited, mut refusal) = (grant.is_limited(), None);
    let mut kinds = BTreeSet::new();
    let mut records = KeyedRecords::default();
    let mut errors = Vec::new();
    let (mut count, mut invalid) = (0, 0);
    Decoder::default().record(body, RecordContext::default(), |event| {
        match event
            .and_then(|event| horizon.admit(event))
            .and_then(|event| admit_kind(&mut kinds, event.kind).map(|()| event))
        {
            Ok(event) => {
                if is_limited && refusal.is_none() {
                    refusal = grant.check_write(event).err().map(|problem| (count, problem.detail));
                }
                records.push(event);
            }
            Err(why) => {
                invalid += 1;
                errors.extend((invalid <= MAX_ERRORS_LISTED).then(|| InvalidEvent {
                    index: count,
                    cause: why.cause.name(),
                    detail: why.detail,
                }));
            }
        }
        count += 1;
    });
    if let Some((index, why)) = refusal {
        return Err(forbidden(format!("nothing was written, because at index {index}, {why}")));
    }
    if invalid == 0 {
        return Ok(Checked { records, events: count, kinds });
    }
    refused.note(invalid, &errors, body);
    let named: Vec<_> = errors
        .iter()
        .take(MAX_ERRORS_IN_DETAIL)
        .map(|error| format!("at index {}, {}", error.index, error.detail))
        .collect();
    let mut problem = Problem::bad(format!(
        "nothing was written, because {invalid} of {count} events are invalid: {}",
        named.join("; ")
    ));
    problem.errors = errors;
    Err(problem)
}
