//! `POST /v1/write`: checks every event, then produces them all to Kafka.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use futures_util::{StreamExt, TryStreamExt, stream};
use hexwake_kafka::{Context, Inspector, LogId};
use hexwake_model::decode::{Decoder, Horizon, RecordContext};
use hexwake_model::render::Style;
use hexwake_model::time::now_ms;
use hexwake_model::wire::{ReadRequest, Token};
use hexwake_model::{Offsets, Partition, admit_kind};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use crate::plan::DEFAULT_TIMEOUT;
use crate::problem::{InvalidEvent, Problem, Result};
use crate::tablets::{self, STATUS_TIMEOUT};
use crate::{App, Config, compute, cursor, metrics};

/// Well under the 1 MB that brokers take by default.
const RECORD_BYTES: usize = 256 << 10;
/// The embedded broker keeps 5 MiB a partition, so no more than this many records may be unread.
const EMBEDDED_RECORDS: usize = 8;
const MAX_ERRORS_LISTED: usize = 1000;
const MAX_ERRORS_IN_DETAIL: usize = 10;
/// A topic that is made again gets a new identity, which tokens must carry.
const LOG_ID_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Serialize, ToSchema)]
pub struct Receipt {
    /// How many events the body held, repeats included.
    accepted: usize,
    /// Pass it as `after` to read these events back.
    token: String,
}

pub struct Publisher {
    producer: FutureProducer<Context>,
    context: Context,
    inspector: Arc<Inspector>,
    log: Mutex<Option<(LogId, Instant)>>,
    embedded_room: Semaphore,
    stored_kinds: parking_lot::Mutex<BTreeSet<String>>,
}

impl Publisher {
    pub fn new(config: &Config) -> hexwake_kafka::Result<Self> {
        let (context, timeout_ms) = (Context::default(), DEFAULT_TIMEOUT.as_millis().to_string());
        let settings =
            [("linger.ms", "1"), ("message.timeout.ms", &*timeout_ms), ("queue.buffering.max.kbytes", "262144")];
        Ok(Self {
            producer: config.kafka.producer(context.clone(), &settings)?,
            context,
            inspector: Arc::new(Inspector::new(&config.kafka)?),
            log: Mutex::new(None),
            embedded_room: Semaphore::new(EMBEDDED_RECORDS),
            stored_kinds: parking_lot::Mutex::default(),
        })
    }

    async fn log_id(&self, topic: &str) -> Result<LogId> {
        let mut known = self.log.lock().await;
        if let Some((log, _)) = known.filter(|(_, at)| at.elapsed() < LOG_ID_LIFETIME) {
            return Ok(log);
        }
        let (inspector, topic) = (self.inspector.clone(), topic.to_owned());
        let log =
            tokio::task::spawn_blocking(move || inspector.ensure_topic(&topic).and_then(|_| inspector.log_id(&topic)));
        let log = log
            .await
            .expect("it does not panic")
            .map_err(|error| Problem::unavailable(format!("nothing was written: {error}")))?;
        Ok(known.insert((log, Instant::now())).0)
    }

    async fn produce(&self, config: &Config, log: LogId, record: Vec<u8>) -> Result<(Partition, i64)> {
        match self.producer.send(FutureRecord::<(), _>::to(&config.topic).payload(&record), DEFAULT_TIMEOUT).await {
            Ok(delivery) => Ok((Partition { log: log.0, index: delivery.partition }, delivery.offset + 1)),
            Err((error, _)) => Err(unconfirmed(self.context.explain(&config.kafka, error))),
        }
    }
}

fn unconfirmed(cause: impl std::fmt::Display) -> Problem {
    Problem::unavailable(format!("{cause}. Some events may be stored; sending them all again is safe"))
}

pub async fn write(State(app): State<Arc<App>>, request: Request) -> Result<Json<Receipt>> {
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(Problem::bad("/v1/write takes no parameters: put the events in the body"));
    }
    let (body, _permit) = app.bodies.read(request.into_body()).await?;
    let horizon = Horizon { now_ms: now_ms(), max_future: app.config.max_future };
    let Checked { records, events: accepted, kinds } = compute(body.len() > 64 << 10, || check(&body, horizon))?;
    drop(body);
    check_kinds(&app, kinds).await?;

    let token = match app.config.embedded_log {
        Some(log) => store(&app, log.sibling(&app.config.topic), records).await?,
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
            let deliveries = stream::iter(records)
                .map(|record| app.publisher.produce(&app.config, log, record))
                .buffer_unordered(32);
            Token { offsets: deliveries.try_collect::<Offsets>().await?.to_wire(), stored: false }
        }
    };
    ::metrics::counter!(metrics::WRITTEN).increment(accepted as u64);
    Ok(Json(Receipt { accepted, token: cursor::encode(&token) }))
}

/// The embedded log is not durable, so this waits until the tablets are.
async fn store(app: &App, log: LogId, records: Vec<Vec<u8>>) -> Result<Token> {
    let lost = async || app.tablets.survey(Instant::now() + DEFAULT_TIMEOUT).await.map(|survey| survey.lost_records());
    let lost_before = lost().await?;
    let store_one = |record| async move {
        let _room = app.publisher.embedded_room.acquire().await.expect("never closed");
        let offsets = Offsets::from_iter([app.publisher.produce(&app.config, log, record).await?]).to_wire();
        let barrier = |layout: hexwake_model::Layout| ReadRequest {
            layout: Some(layout),
            shards: (0..layout.shards).collect(),
            after: Some(Token { offsets: offsets.clone(), stored: false }),
            ..ReadRequest::default()
        };
        match app.tablets.read(Instant::now() + DEFAULT_TIMEOUT, barrier).await {
            Ok(replies) if replies.iter().all(tablets::is_answer) => Ok(()),
            Ok(_) => Err(unconfirmed("the tablets do not answer")),
            Err(problem) => Err(unconfirmed(problem.detail)),
        }
    };
    futures_util::future::try_join_all(records.into_iter().map(store_one)).await?;
    if lost().await? != lost_before {
        return Err(unconfirmed("another producer overran the embedded broker during this write"));
    }
    Ok(Token { offsets: Vec::new(), stored: true })
}

/// Refuses kinds that ingest would. A write does not need ingest, so without its answer they pass.
async fn check_kinds(app: &App, kinds: BTreeSet<String>) -> Result<()> {
    if !kinds.is_subset(&app.publisher.stored_kinds.lock())
        && let Ok(survey) = app.tablets.survey(Instant::now() + STATUS_TIMEOUT).await
    {
        let mut all = survey.kinds();
        app.publisher.stored_kinds.lock().clone_from(&all);
        let admitted = kinds.iter().try_for_each(|kind| admit_kind(&mut all, kind));
        admitted.map_err(|invalid| Problem::bad(format!("nothing was written: {invalid}")))?;
    }
    Ok(())
}

struct Checked {
    /// JSON Lines in the plain form.
    records: Vec<Vec<u8>>,
    events: usize,
    kinds: BTreeSet<String>,
}

fn check(body: &[u8], horizon: Horizon) -> Result<Checked> {
    let mut kinds = BTreeSet::new();
    let (mut records, mut errors, mut count, mut invalid) = (Vec::<Vec<u8>>::new(), Vec::new(), 0, 0);
    Decoder::default().record(body, RecordContext::default(), |event| {
        match event
            .and_then(|event| horizon.admit(event))
            .and_then(|event| admit_kind(&mut kinds, event.kind).map(|()| event))
        {
            Ok(event) => {
                if records.last().is_none_or(|record| record.len() >= RECORD_BYTES) {
                    records.push(Vec::new());
                }
                Style::default().write_line(event, records.last_mut().expect("pushed above"));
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
    if invalid == 0 {
        return Ok(Checked { records, events: count, kinds });
    }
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
