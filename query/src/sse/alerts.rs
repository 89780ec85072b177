//! `/v1/alerts`: the alerts' topic as server-sent events. An event's id holds the next offset of every partition.

use std::borrow::Cow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use hexwake_kafka::Error;
use hexwake_model::EventFilter;
use hexwake_model::stored::{AlertCursor, AlertType};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::alert_cursor::{self, NO_LOG};
use crate::access::{Grant, Limits};
use crate::app::App;
use crate::cursor;
use crate::filter::{alert_types, filter};
use crate::params::{Params, Route, invalid};
use crate::problem::{Problem, Result};
use crate::server::LAST_EVENT_ID;
use crate::streams::alert_log::{Alert, Batch, Heading, Log};
use crate::streams::{KEEP_ALIVE, Sender};
use crate::tablets::STATUS_TIMEOUT;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Those of format 2 do not say what their fence tested.
const UNTESTED: &str = "has some from before an upgrade, which a token with limits on attributes may not see";

struct Wanted {
    /// Empty for all.
    fences: HashSet<String>,
    types: Vec<AlertType>,
    filter: EventFilter,
    grant: Arc<Grant>,
}

impl Wanted {
    fn new(params: &Params, grant: Arc<Grant>) -> Result<Self> {
        let types = alert_types(params, "type")?.unwrap_or(AlertType::ALL.into());
        if types.is_empty() {
            return Err(invalid("type", "", "use enter, exit, dwell or cross"));
        }
        let filter = grant.limits.narrow(filter(params, None, None, 0)?)?;
        let filter = EventFilter::new(&filter).map_err(Problem::bad)?;
        Ok(Self { fences: params.all("fence").map(String::from).collect(), types, filter, grant })
    }

    fn includes(&self, alert: &Heading) -> bool {
        (self.fences.is_empty() || self.fences.contains(alert.fence.as_str()))
            && self.types.iter().any(|wanted| wanted.name() == alert.r#type)
            && self.filter.names(&alert.kind, &alert.id)
            && alert.ts_ms.is_none_or(|ts_ms| self.filter.times.contains(&ts_ms))
    }
}

struct Feed {
    app: Arc<App>,
    wanted: Arc<Wanted>,
    cursor: AlertCursor,
    /// Where the topic ended when the stream began. The alerts before that may be of events that had been erased.
    first_ends: Vec<i64>,
    grown: watch::Receiver<()>,
    sender: Sender,
}

pub async fn alerts(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let (body, _body_permit) = app.bodies.read(body).await?;
    let params = Params::new(Route::Alerts, head.uri.query().unwrap_or_default(), &body)?;
    let wanted = Arc::new(Wanted::new(&params, Grant::of(&head.extensions).clone())?);
    let last_id = head.headers.get(LAST_EVENT_ID).map(|id| id.to_str().unwrap_or("?")).filter(|id| !id.is_empty());
    let decode =
        |id| cursor::decode(id).ok_or_else(|| invalid("Last-Event-ID", id, "pass the id of an alert's event, whole"));
    let resumed: Option<AlertCursor> = last_id.or(params.text("cursor")).map(decode).transpose()?;
    let permit = app.streams.admit()?;
    let filter_room = app.streams.reserve(4 * (body.len() + head.uri.query().map_or(0, str::len)))?;

    learn_topic(&app).await?;
    let log = app.streams.alert_log.call(|log| log.describe()).await;
    let log = log.map_err(|error| Problem::unavailable(format!("the alerts cannot be read: {error}")))?;
    let ends = Vec::from_iter(log.iter().flat_map(|log| &log.bounds).map(|bounds| bounds.end));
    let cursor = start(&app, resumed, log)?;
    if cursor.next != ends {
        let learnt = app.streams.alert_log.call(|log| log.learn_erasures()).await;
        learnt.map_err(|error| Problem::unavailable(format!("cannot tell which alerts are erased: {error}")))?;
    }
    if wanted.grant.limits.attrs.is_some() && cursor.next != ends {
        // Such alerts come first, so a look at the next few is enough.
        let (from, ends, wanted) = (cursor.next.clone(), ends.clone(), wanted.clone());
        let next = app.streams.alert_log.call(move |log| log.catch_up(&from, &ends, |it| wanted.includes(it))).await;
        if next.is_ok_and(|next| next.alerts.iter().any(|alert| alert.tested.is_none())) {
            return Err(gone(&app, UNTESTED));
        }
    }
    let grown = app.streams.alert_log.subscribe();
    let shared = app.clone();
    Ok(app.streams.respond(Route::Alerts, &head, permit, |sender| async move {
        let _filter_room = filter_room;
        Feed { app: shared, wanted, cursor, first_ends: ends, grown, sender }.run().await
    }))
}

/// While ingest is away, the topic that it last named is used.
async fn learn_topic(app: &App) -> Result<()> {
    if app.config.alerts_topic.is_some() {
        return Ok(());
    }
    if app.tablets.last_heard().is_empty() {
        let _ = app.tablets.survey(Instant::now() + STATUS_TIMEOUT).await;
    }
    if let Some(status) = app.tablets.last_heard().iter().find(|status| !status.alerts_topic.is_empty()) {
        app.streams.alert_log.set_topic(&status.alerts_topic);
    }
    if app.streams.alert_log.topic().is_empty() {
        return Err(Problem::unavailable("ingest has not said yet which topic has the alerts: see /v1/status"));
    }
    Ok(())
}

fn gone(app: &App, why: &str) -> Problem {
    let topic = app.streams.alert_log.topic();
    let fix = "connect without Last-Event-ID to go on from now";
    Problem::new(StatusCode::GONE, format!("alerts may have been missed, because the topic {topic:?} {why}: {fix}"))
}

fn start(app: &App, resumed: Option<AlertCursor>, log: Option<Log>) -> Result<AlertCursor> {
    let Some(Log { id, bounds }) = log else {
        return match resumed {
            Some(cursor) if cursor.log != NO_LOG => Err(gone(app, "has been deleted")),
            _ => Ok(AlertCursor::default()),
        };
    };
    let at = |next| AlertCursor { log: id, next, sealed: Vec::new() };
    let Some(mut cursor) = resumed.map(|cursor| alert_cursor::unseal(cursor, id)) else {
        return Ok(at(bounds.iter().map(|bounds| bounds.end).collect()));
    };
    // The embedded broker is a new one after each restart, and gets the alerts that the last one did not.
    if cursor.log == NO_LOG || (cursor.log != id && app.config.embedded_log.is_some()) {
        cursor = at(Vec::new());
    }
    if cursor.log != id || cursor.next.len() > bounds.len() {
        return Err(gone(app, "has been replaced"));
    }
    cursor.next.resize(bounds.len(), 0);
    if cursor.next.iter().zip(&bounds).any(|(next, bounds)| !(bounds.start..=bounds.end).contains(next)) {
        return Err(gone(app, "no longer has those after that id"));
    }
    Ok(cursor)
}

/// `None` if the alert is not one that Hexwake has written.
fn with_visible_attrs(alert: &Alert, limits: &Limits) -> Option<Vec<u8>> {
    let attrs = alert.attrs()?;
    let start = str::from_utf8(&alert.json).ok()?.strip_suffix('}')?.strip_suffix(attrs)?;
    let visible = limits.visible(attrs);
    Some([start, if visible.is_empty() { "{}" } else { &visible }, "}"].concat().into())
}

impl Feed {
    async fn run(mut self) -> Result<Infallible> {
        // So that a client which reconnects before its first alert misses nothing.
        self.send_place().await?;
        let mut told_place = Instant::now();
        loop {
            self.grown.mark_unchanged();
            match self.next_batch().await? {
                Some(batch) if batch.next != self.cursor.next => self.send(batch).await?,
                _ => drop(timeout(KEEP_ALIVE, self.grown.changed()).await),
            }
            // Otherwise the id of a client that wants few alerts would fall out of the topic's retention.
            if told_place.elapsed() >= KEEP_ALIVE {
                self.send_place().await?;
                told_place = Instant::now();
            }
        }
    }

    fn id(&self) -> String {
        alert_cursor::encode(&self.cursor, self.wanted.grant.is_limited())
    }

    async fn send_place(&mut self) -> Result<()> {
        self.sender.push_id(&self.id());
        self.sender.flush().await
    }

    /// `None` while the topic is missing, or Kafka is.
    async fn next_batch(&mut self) -> Result<Option<Batch>> {
        let alert_log = &self.app.streams.alert_log;
        let goal = {
            let recent = alert_log.recent.read();
            let Some(recent) = &*recent else { return Ok(None) };
            if self.cursor.log != NO_LOG && self.cursor.log != recent.log {
                return Err(gone(&self.app, "has been replaced"));
            }
            let ends = recent.ends();
            self.cursor.log = recent.log;
            self.cursor.next.resize(ends.len().max(self.cursor.next.len()), 0);
            match recent.from(&self.cursor.next, |alert| self.wanted.includes(alert)) {
                Some(batch) => return Ok(Some(batch)),
                None => ends,
            }
        };
        loop {
            let (from, goal, wanted) = (self.cursor.next.clone(), goal.clone(), self.wanted.clone());
            match alert_log.call(move |log| log.catch_up(&from, &goal, |alert| wanted.includes(alert))).await {
                Ok(batch) if batch.next != self.cursor.next => return Ok(Some(batch)),
                Err(Error::Gone(_)) => return Err(gone(&self.app, "dropped some before this client had taken them")),
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn send(&mut self, Batch { alerts, next }: Batch) -> Result<()> {
        let _room = self.app.streams.reserve(alerts.iter().map(|alert| alert.bytes()).sum())?;
        let limits = &self.wanted.grant.limits;
        for alert in alerts {
            let is_old = Some(&alert.offset) < self.first_ends.get(alert.partition);
            if is_old && alert.is_erased(&self.app.streams.alert_log.erased) {
                continue;
            }
            let mut json = Cow::from(&*alert.json);
            if limits.attrs.is_some() {
                let tested = alert.tested.as_ref().ok_or_else(|| gone(&self.app, UNTESTED))?;
                // An alert of a fence on a hidden attribute would give its value away.
                let may_see = tested.iter().all(|path| limits.shows(path));
                let Some(visible) = with_visible_attrs(&alert, limits).filter(|_| may_see) else { continue };
                json = visible.into();
            }
            self.cursor.next[alert.partition] = alert.offset + 1;
            self.sender.push("alert", Some(&self.id()), |data| data.extend_from_slice(&json));
            self.sender.flush_if_full().await?;
        }
        self.cursor.next = next;
        self.sender.flush().await
    }
}
