//! The gRPC service in front of the tablets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::{counter, gauge};
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use hexwake_model::stored::EventChoice;
use hexwake_model::time::now_ms;
use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::{
    BackupRequest, ChangeFencesReply, ChangeFencesRequest, Chunk, EraseEventsReply, EraseEventsRequest, EraseRequest,
    HeatReply, Lane, ListFencesReply, ListFencesRequest, Moves, Nothing, ReadReply, ReadRequest, RetentionRule,
    StatusReply, SweepReply, TabletReply, TabletStatus, WatchRequest,
};
use hexwake_model::{Erasure, EventFilter, Layout, Offsets};
use hexwake_rpc::PROTOCOL;
use hexwake_rpc::tablets_server::Tablets;
use hexwake_store::backup::FROM_BACKUP;
use hexwake_store::{Cancel, Chosen, Rule, Tablet};
use tokio::time::timeout_at;
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::metrics;
use crate::registry::moved;
use crate::scan::scan;
use crate::shared::{Blocked, Shared};
use crate::watermarks::{Barrier, Unreachable};
use hexwake_fence::FENCES_SHARD;

/// For this long after a start, eventual reads wait for the replay, so that a quick restart takes back nothing.
const REPLAY_GRACE: Duration = Duration::from_secs(3);
const RECOVERY_WAIT: Duration = Duration::from_secs(8);
/// Every read tests its events against these, until a sweep.
const MAX_MASKS: usize = 256;

pub struct Service {
    /// The address that this process is known by.
    node: String,
    shared: Arc<Shared>,
    admin: Admin,
    mapped_topics: Vec<String>,
    opened: Instant,
}

fn nothing_erased(status: Status) -> Status {
    Status::aborted(format!("nothing was erased: {}", status.message()))
}

impl Service {
    pub fn new(node: String, shared: Arc<Shared>, admin: Admin) -> Self {
        let mapped = shared.config.topics.iter().filter(|topic| !topic.takes_plain_events());
        let mapped_topics = mapped.map(|topic| topic.name.clone()).collect();
        Self { node, shared, admin, mapped_topics, opened: Instant::now() }
    }

    fn layout(&self) -> Result<Layout, Status> {
        self.shared.registry.layout.get().copied().ok_or_else(|| Status::aborted(self.shared.delay()))
    }

    /// Returns how many events it erased. Without a `timeout` for that, it only counts them.
    async fn erase_in(
        &self,
        tablet: Arc<Tablet>,
        events: EventChoice,
        timeout: Option<Duration>,
    ) -> Result<u64, Status> {
        let choice = EventFilter::of_erasure(&events).map_err(Status::invalid_argument)?;
        let erased = match timeout {
            Some(timeout) => self.admin.erase(tablet.shard(), Erasure::of_events(events, now_ms()), timeout).await?,
            None => None,
        };
        let count =
            move |cancel: &Cancel| erased.unwrap_or_else(|| Chosen::new(&tablet, &choice)).count(now_ms(), cancel);
        let counted = self.shared.pool.read_history(count).await;
        let done = if timeout.is_some() { "erased, but not" } else { "not" };
        let count = counted.map_err(|why| Status::aborted(format!("the events were {done} counted: {why}")))?;
        counter!(metrics::ERASED_EVENTS).increment(timeout.map_or(0, |_| count));
        Ok(count)
    }

    async fn pass(&self, barrier: &Barrier, shards: &[u32], deadline: tokio::time::Instant) -> Result<(), Status> {
        let late = |_| Status::aborted(format!("the tablets did not catch up in time: {}", self.shared.delay()));
        timeout_at(deadline, self.shared.pass(barrier, shards)).await.map_err(late)?.map_err(|blocked| match blocked {
            Blocked::Stopped(fault) => Status::aborted(fault.to_string()),
            Blocked::Unreachable(Unreachable::Moved(shard)) => Status::not_found(moved(shard)),
            Blocked::Unreachable(Unreachable::OtherLog) => {
                Status::invalid_argument("after: the token is for a topic or a cluster that this store does not read")
            }
        })
    }

    fn retention(&self) -> Vec<RetentionRule> {
        let retention = &self.shared.config.store.retention;
        let named = retention.kinds.iter().map(|(kind, rule)| (Some(kind.clone()), *rule));
        let to_wire = |(kind, Rule { max_age, max_events, intersection })| RetentionRule {
            kind,
            max_age_ms: max_age.map(|age| age.as_millis() as u64),
            max_events,
            intersection,
        };
        named.chain([(None, retention.other_kinds)]).map(to_wire).collect()
    }

    /// A tablet that has just moved here may be minutes behind the one that answered before.
    fn current_tablet(&self, shard: u32) -> Result<Arc<Tablet>, Status> {
        let Shared { config, registry, watermarks, .. } = &*self.shared;
        let tablet = registry.get(shard).filter(|_| config.cluster.is_none() || watermarks.is_ready(shard));
        tablet.ok_or_else(|| Status::not_found(moved(shard)))
    }

    /// Does the work that no call asks for, for as long as it is polled.
    pub async fn keep_house(&self) {
        tokio::join!(self.publish_gauges(), self.admin.fences.finish_changes());
    }

    async fn publish_gauges(&self) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            gauge!(metrics::CONSUMER_LAG).set(self.shared.watermarks.records_behind() as f64);
            gauge!(metrics::CONSUMING).set(u8::from(self.shared.health.problem().is_none()));
            for tablet in self.shared.registry.tablets() {
                let alerts_are_held = self.shared.alerts.problem(tablet.shard()).is_some();
                metrics::publish(&tablet, self.shared.watermarks.lag_ms(tablet.shard()), alerts_are_held);
            }
            ticks.tick().await;
        }
    }
}

#[tonic::async_trait]
impl Tablets for Service {
    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<ReadReply>, Status> {
        let (request, started) = (request.into_inner(), Instant::now());
        if request.layout != Some(self.layout()?) {
            return Err(Status::failed_precondition("the read was planned for another store"));
        }
        let timeout = Duration::from_millis(request.timeout_ms.min(u32::MAX.into()));
        let deadline = (started + timeout).into();
        // A tablet that has just moved here may be minutes behind the one that answered before.
        let readable = |shard: &u32| {
            self.shared.config.cluster.is_none() || request.strong || self.shared.watermarks.is_ready(*shard)
        };
        let (mut tablets, mut absent) = (Vec::new(), Vec::new());
        for shard in &request.shards {
            match self.shared.registry.get(*shard).filter(|_| readable(shard)) {
                Some(tablet) => tablets.push(tablet),
                None => absent.push(TabletReply {
                    shard: *shard,
                    lag_ms: 0,
                    outcome: Some(Outcome::Failure("the tablet is moving between nodes".into())),
                }),
            }
        }
        if self.shared.config.cluster.is_none() && !self.shared.watermarks.has_caught_up() {
            let replayed = Barrier { complete_at: Some(self.opened), ..Barrier::default() };
            let patience = started + timeout / 2;
            let _ = timeout_at(
                patience.min(self.opened + REPLAY_GRACE).into(),
                self.shared.pass(&replayed, &request.shards),
            )
            .await;
            if !self.shared.watermarks.has_caught_up() && crate::erasures::is_from_backup(&self.shared.config) {
                return Err(Status::aborted(format!(
                    "the store is from a backup, and has yet to read from Kafka what was erased since: {}. \
                     To read it as it is, remove the file {FROM_BACKUP} from its directory",
                    self.shared.delay()
                )));
            }
        }
        let token = request.after.as_ref().filter(|token| !token.stored);
        let offsets = token.map(|token| Offsets::from_stored(&token.offsets)).unwrap_or_default();
        let is_strong = request.strong || token.is_some_and(|token| token.is_strong);
        let barrier = Barrier { complete_at: is_strong.then_some(started), offsets };
        self.pass(&barrier, &Vec::from_iter(tablets.iter().map(|tablet| tablet.shard())), deadline).await?;
        let late = |_| Status::aborted("the tablets did not finish the read in time: narrow it, or raise timeout");
        absent.append(
            &mut timeout_at(deadline, scan(&self.shared.pool, &self.shared.watermarks, request, tablets, deadline))
                .await
                .map_err(late)??,
        );
        Ok(Response::new(ReadReply { tablets: absent }))
    }

    async fn erase(&self, request: Request<EraseRequest>) -> Result<Response<Nothing>, Status> {
        let (EraseRequest { kind, id, timeout_ms }, started) = (request.into_inner(), Instant::now());
        let timeout = Duration::from_millis(timeout_ms.min(u32::MAX.into()));
        let shard = self.layout()?.shard_of(&kind, &id);
        self.pass(&Barrier::now(), &[shard], (started + timeout).into()).await.map_err(nothing_erased)?;
        self.admin.erase(shard, Erasure::new(&kind, &id, now_ms()), timeout).await.map(|_| Response::new(Nothing {}))
    }

    async fn erase_events(&self, request: Request<EraseEventsRequest>) -> Result<Response<EraseEventsReply>, Status> {
        let EraseEventsRequest { events, shards, dry_run, timeout_ms, is_limited } = request.into_inner();
        let (events, timeout) = (events.unwrap_or_default(), Duration::from_millis(timeout_ms.min(u32::MAX.into())));
        if events.layout != Some(self.layout()?) {
            return Err(Status::aborted(
                "nothing was erased, because the store has changed its layout: send this again",
            ));
        }
        self.pass(&Barrier::now(), &shards, (Instant::now() + timeout).into()).await.map_err(nothing_erased)?;
        let tablets = shards.iter().map(|shard| self.current_tablet(*shard)).collect::<Result<Vec<_>, _>>()?;
        // Tokens with limits are in the hands of customers, and leave some room to the operator.
        let max_masks = if is_limited { MAX_MASKS / 4 * 3 } else { MAX_MASKS };
        if !dry_run && tablets.iter().any(|tablet| tablet.mask_count() >= max_masks) {
            self.admin.start_sweep();
            let why = format!("{max_masks} erasures wait for a sweep, which has now begun: send this again after it");
            return Err(nothing_erased(Status::aborted(why)));
        }
        let of_tablet = |tablet: Arc<Tablet>| {
            let events = EventChoice { shard: tablet.shard(), ..events.clone() };
            self.erase_in(tablet, events, (!dry_run).then_some(timeout))
        };
        let counts = join_all(tablets.into_iter().map(of_tablet)).await;
        Ok(Response::new(EraseEventsReply { events: counts.into_iter().sum::<Result<_, _>>()? }))
    }

    async fn change_fences(
        &self,
        request: Request<ChangeFencesRequest>,
    ) -> Result<Response<ChangeFencesReply>, Status> {
        let request = request.into_inner();
        let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.min(u32::MAX.into()));
        // What was written before the change is judged by the fences as they were. A query process sees to that for
        // a cluster's other tablets.
        let shards =
            if self.shared.config.cluster.is_some() { vec![FENCES_SHARD] } else { self.shared.registry.shards() };
        let behind = |status: Status| Status::aborted(format!("no fence was changed: {}", status.message()));
        self.pass(&Barrier::now(), &shards, deadline.into()).await.map_err(behind)?;
        Ok(Response::new(ChangeFencesReply { deleted: self.admin.change_fences(request).await? }))
    }

    async fn list_fences(&self, request: Request<ListFencesRequest>) -> Result<Response<ListFencesReply>, Status> {
        let ListFencesRequest { names, after, limit } = request.into_inner();
        let tablet = self.current_tablet(FENCES_SHARD)?;
        // On one machine, the last changes before a crash come back from Kafka, and the publishers start after that.
        let deadline = Instant::now() + RECOVERY_WAIT;
        while self.shared.config.cluster.is_none()
            && tablet.fences().summary().store_id.is_some()
            && !self.shared.alerts.is_leading(FENCES_SHARD)
        {
            if Instant::now() > deadline {
                return Err(Status::aborted(format!(
                    "the fences have yet to be read from Kafka: {}",
                    self.shared.delay()
                )));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Response::new(tablet.fences().list(&names.unwrap_or_default(), &after, limit as usize)))
    }

    type WatchStream = BoxStream<'static, Result<Moves, Status>>;

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let request = request.into_inner();
        if request.layout != Some(self.layout()?) {
            return Err(Status::failed_precondition("the stream was planned for another store"));
        }
        let tablets = request.shards.iter().map(|shard| self.current_tablet(*shard)).collect::<Result<Vec<_>, _>>()?;
        let live = self.shared.registry.live.clone();
        // A polygon can be slow to prepare.
        self.shared.pool.run(Lane::Small, move |_| live.subscribe(request, &tablets)).await?.map(Response::new)
    }

    async fn sweep(&self, _: Request<Nothing>) -> Result<Response<SweepReply>, Status> {
        Ok(Response::new(SweepReply { removed: self.admin.sweep().await? }))
    }

    type BackupStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn backup(&self, request: Request<BackupRequest>) -> Result<Response<Self::BackupStream>, Status> {
        self.admin.backup(request.into_inner()).await.map(Response::new)
    }

    async fn heat(&self, _: Request<Nothing>) -> Result<Response<HeatReply>, Status> {
        let tablets = self.shared.registry.tablets();
        let heat = self.shared.pool.run(Lane::Small, move |_| tablets.iter().map(|tablet| tablet.heat()).collect());
        Ok(Response::new(HeatReply { tablets: heat.await? }))
    }

    async fn status(&self, _: Request<Nothing>) -> Result<Response<StatusReply>, Status> {
        let tablets = self.shared.registry.tablets();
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
                lag_ms: self.shared.watermarks.lag_ms(tablet.shard()),
                first_ms: span.as_ref().map(|span| *span.start()),
                replaying: self.shared.config.cluster.is_some() && !self.shared.watermarks.is_ready(tablet.shard()),
                last_ms: span.as_ref().map(|span| *span.end()),
                fences: tablet.fences().summary().count,
                alerts_waiting: self.shared.alerts.is_leading(tablet.shard()).then(|| tablet.outbox().alerts()),
                alerts_problem: self.shared.alerts.problem(tablet.shard()),
            }
        };
        Ok(Response::new(StatusReply {
            layout: Some(self.layout()?),
            loading: self.shared.registry.loading.lock().iter().copied().collect(),
            tablets: tablets.iter().map(status).collect(),
            topics: self.shared.config.topic_names(),
            mapped_topics: self.mapped_topics.clone(),
            protocol: Some(PROTOCOL),
            alerts_topic: self.shared.config.alerts_topic.clone(),
            kinds: self.shared.registry.kinds().into_iter().collect(),
            retention: self.retention(),
            problem: self.shared.health.problem(),
            lost_records: self.shared.health.lost_records(),
            rejections: self.shared.rejections.recent(),
            not_ready: (self.shared.health.fault().is_some()
                || self.shared.config.cluster.is_none() && !self.shared.watermarks.has_caught_up())
            .then(|| self.shared.delay()),
        }))
    }
}
