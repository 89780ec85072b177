//! The gRPC service in front of the tablets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::{counter, gauge, histogram};
use hexwake_model::Offsets;
use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::tablets_server::Tablets;
use hexwake_model::wire::{ReadReply, ReadRequest, StatusReply, StatusRequest, TabletReply, TabletStatus, filter};
use hexwake_store::{Cancel, Error, Read, Tablet};
use tokio::time::timeout_at;
use tonic::{Request, Response, Status};

use crate::pool::Pool;
use crate::progress::{Barrier, Blocked, Progress};
use crate::rejections::Rejections;
use crate::{Config, metrics};

/// For this long after a start, eventual reads wait for the replay, so that a quick restart takes back nothing.
const REPLAY_GRACE: Duration = Duration::from_secs(3);

pub struct Service {
    pub node: String,
    pub progress: Arc<Progress>,
    config: Arc<Config>,
    tablets: Vec<Arc<Tablet>>,
    rejections: Arc<Rejections>,
    pool: Pool,
    opened: Instant,
}

/// A call is dropped when its client leaves or its time is up, and its scans then stop too.
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

fn busy() -> Status {
    Status::unavailable("too many reads are waiting for the tablets: try again shortly")
}

impl Service {
    pub fn new(
        config: Arc<Config>,
        tablets: Vec<Arc<Tablet>>,
        progress: Arc<Progress>,
        rejections: Arc<Rejections>,
    ) -> Self {
        Self { node: String::new(), progress, config, tablets, rejections, pool: Pool::new(), opened: Instant::now() }
    }

    async fn scan(&self, request: ReadRequest) -> Result<Vec<TabletReply>, Status> {
        let Some(question) = request.question else { return Ok(Vec::new()) };
        let filter = request.filter.unwrap_or_default();
        let slow_to_prepare = matches!(filter.shape, Some(filter::Shape::Polygon(_)));
        let prepare = move || Read::new(filter, question, request.limit as usize);
        let read = if slow_to_prepare {
            self.pool.run(prepare).ok_or_else(busy)?.await.map_err(|_| busy())?
        } else {
            prepare()
        };
        let read = Arc::new(read.map_err(|error| Status::invalid_argument(error.to_string()))?);

        let guard = CancelOnDrop(Cancel::default());
        let mut scans = Vec::new();
        for shard in request.shards {
            let (tablet, read, cancel) = (self.tablets[shard as usize].clone(), read.clone(), guard.0.clone());
            let lag_ms = self.progress.lag_ms(shard);
            scans.push((shard, lag_ms, self.pool.run(move || scan_one(&tablet, &read, &cancel)).ok_or_else(busy)?));
        }
        let mut replies = Vec::new();
        for (shard, lag_ms, scan) in scans {
            let outcome = match scan.await {
                Ok(Ok(answer)) => Outcome::Answer(answer),
                Ok(Err(Error::BadRead(why))) => return Err(Status::invalid_argument(why)),
                Ok(Err(error)) => Outcome::Failure(error.to_string()),
                Err(_) => Outcome::Failure("the read panicked".into()),
            };
            if let Outcome::Failure(why) = &outcome {
                tracing::error!(shard, "a read failed: {why}");
            }
            replies.push(TabletReply { shard, lag_ms, outcome: Some(outcome) });
        }
        Ok(replies)
    }

    /// Keeps the gauges current, for as long as it is polled.
    pub async fn publish_gauges(&self) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            gauge!(metrics::CONSUMER_LAG).set(self.progress.records_behind() as f64);
            gauge!(metrics::CONSUMING).set(u8::from(self.progress.problem().is_none()));
            self.tablets.iter().for_each(|tablet| metrics::publish(tablet, self.progress.lag_ms(tablet.shard())));
            ticks.tick().await;
        }
    }
}

fn scan_one(tablet: &Tablet, read: &Read, cancel: &Cancel) -> hexwake_store::Result<hexwake_model::wire::Answer> {
    let started = Instant::now();
    let answer = tablet.read(read, cancel);
    let outcome = match &answer {
        Ok(_) => "answered",
        Err(Error::Cancelled) => "cancelled",
        Err(Error::BadRead(_)) => "refused",
        Err(_) => "failed",
    };
    counter!(metrics::READS, "shard" => tablet.shard().to_string(), "outcome" => outcome).increment(1);
    histogram!(metrics::READ_TIME).record(started.elapsed());
    answer
}

#[tonic::async_trait]
impl Tablets for Service {
    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<ReadReply>, Status> {
        let (request, started) = (request.into_inner(), Instant::now());
        if request.layout != Some(self.tablets[0].layout())
            || request.shards.iter().any(|shard| *shard as usize >= self.tablets.len())
        {
            return Err(Status::failed_precondition("the read was planned for another store"));
        }
        let timeout = Duration::from_millis(request.timeout_ms.min(u32::MAX.into()));
        let deadline = (started + timeout).into();
        if !self.progress.has_caught_up() {
            let (replayed, patience) =
                (Barrier { complete_at: Some(self.opened), ..Barrier::default() }, started + timeout / 2);
            let _ = timeout_at(
                patience.min(self.opened + REPLAY_GRACE).into(),
                self.progress.pass(&replayed, &request.shards),
            )
            .await;
        }
        let token = request.after.as_ref().filter(|token| !token.stored);
        let offsets = token.map(|token| Offsets::from_wire(&token.offsets)).unwrap_or_default();
        let barrier = Barrier { complete_at: request.strong.then_some(started), offsets };
        match timeout_at(deadline, self.progress.pass(&barrier, &request.shards)).await {
            Ok(Ok(())) => {}
            Ok(Err(Blocked::Stopped(why))) => return Err(Status::aborted(format!("ingest has stopped: {why}"))),
            Ok(Err(Blocked::OtherLog)) => {
                return Err(Status::invalid_argument(
                    "after: the token is for a topic or a cluster that this store does not read",
                ));
            }
            Err(_) => {
                return Err(Status::aborted(format!(
                    "the tablets did not catch up in time: {}",
                    self.progress.delay()
                )));
            }
        }
        let late = |_| Status::aborted("the tablets did not finish the read in time: narrow it, or raise timeout");
        Ok(Response::new(ReadReply { tablets: timeout_at(deadline, self.scan(request)).await.map_err(late)?? }))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusReply>, Status> {
        let status = |tablet: &Arc<Tablet>| {
            let (counts, span) = (tablet.counts(), tablet.span());
            TabletStatus {
                shard: tablet.shard(),
                node: self.node.clone(),
                events: counts.events,
                repeats: counts.repeats,
                rejected: counts.rejected,
                objects: tablet.object_count(),
                disk_bytes: tablet.disk_bytes(),
                lag_ms: self.progress.lag_ms(tablet.shard()),
                first_ms: span.as_ref().map(|span| *span.start()),
                last_ms: span.as_ref().map(|span| *span.end()),
            }
        };
        Ok(Response::new(StatusReply {
            layout: Some(self.tablets[0].layout()),
            tablets: self.tablets.iter().map(status).collect(),
            topics: self.config.topics.iter().map(|topic| topic.name.clone()).collect(),
            kinds: BTreeSet::from_iter(self.tablets.iter().flat_map(|tablet| tablet.kinds())).into_iter().collect(),
            problem: self.progress.problem(),
            lost_records: self.progress.lost_records(),
            rejections: self.rejections.recent(),
            not_ready: (self.progress.fault().is_some() || !self.progress.has_caught_up())
                .then(|| self.progress.delay()),
        }))
    }
}
