//! The ingest process: Kafka in, tablets on disk, and the gRPC service that reads them.
//!
//! ```text
//! input ─► intake ─► consumer ─────── channels ───────┐
//!                 └► forwarder ─► the feed, in Kafka ─┴─ commands ─► a worker for each tablet
//! watcher ── ends of the log ─► watermarks ◄────────── offsets ──────┘
//!                                   └── lag, barriers ─► service ─► pool of readers, admin
//! ```
//!
//! Workers pass their alerts on to the module `publishing`, and their moves to `live`.
//!
//! One machine has the consumer, and a node of a cluster the module `cluster`. Both follow the module `rules`.

mod admin;
mod alerts;
mod checkpoints;
mod cluster;
mod command;
mod config;
mod consumer;
mod dead_letters;
mod decoders;
mod erasures;
mod fault;
mod fences;
mod health;
mod intake;
mod live;
mod maintenance;
mod metrics;
mod parcel;
mod pool;
mod publishing;
mod registry;
mod rejections;
mod rewriters;
mod router;
mod rules;
mod scan;
mod scheduler;
mod service;
mod shared;
mod source;
mod watcher;
mod watermarks;
mod worker;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub use checkpoints::Checkpoints;
pub use cluster::refuse_part_of_cluster;
pub use config::{Cluster, Config, SealPolicy, Topic};
use crossbeam_channel::Receiver;
pub use fault::Error;
use futures_executor::block_on;
use futures_util::StreamExt;
use hexwake_kafka::Inspector;
use hexwake_model::Offsets;
use hexwake_net::Listener;
use hexwake_rpc::tablets_server::TabletsServer;
use hexwake_rpc::{InProcess, MAX_MESSAGE_BYTES, PROTOCOL_KEY, SECRET_KEY, check_protocol};
use hexwake_store::Writer;
use hexwake_store::backup::FROM_BACKUP;
pub use hexwake_store::{Options as StoreOptions, Retention, Rule};
pub use rules::Start;
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Request, Status};

use crate::admin::Admin;
use crate::alerts::Alerts;
use crate::command::Feeding;
use crate::consumer::Consumer;
use crate::erasures::Eraser;
use crate::fault::{Cause, Failure};
use crate::fences::FenceEditor;
use crate::health::{Health, Task};
use crate::maintenance::Maintenance;
use crate::registry::Registry;
use crate::rejections::Rejections;
use crate::rules::Sequencer;
use crate::service::Service;
use crate::shared::Shared;
use crate::watcher::{Role, Watcher};
use crate::watermarks::Watermarks;

/// How long the tablets get to seal at a stop. What is cut short is replayed, as after a crash.
const SEAL_TIME: Duration = Duration::from_secs(6);
const PEER_TIMEOUT: Duration = Duration::from_secs(60);
/// After a pause of this process, each call that has timed out meanwhile arrives already reset. Past this many,
/// HTTP/2 would close the connection, and fail all other calls on it. The default is 20.
const MAX_RESET_CALLS: usize = 1 << 16;

/// An open store that is being fed.
pub struct Ingest {
    shared: Arc<Shared>,
    admin: Admin,
    /// The threads that must end before the process does.
    threads: Vec<JoinHandle<()>>,
}

impl Ingest {
    /// Opens the store and starts consuming. It does not wait for the broker.
    pub fn start(config: Config) -> Result<Self, Error> {
        metrics::describe();
        let health = Arc::<Health>::default();
        health.report(Task::Probe, Some("Kafka has not answered yet".into()));
        let (watermarks, probe_wanted) = Watermarks::new();
        let watermarks = Arc::new(watermarks);
        let shared = Arc::new(Shared {
            registry: Arc::new(Registry::new(health.clone(), watermarks.clone(), config.outbox_bytes)),
            alerts: Alerts::new(&config),
            pool: pool::Pool::new(),
            unconcealed_topics: Default::default(),
            rejections: Rejections::new(&config)?,
            config: Arc::new(config),
            health,
            watermarks,
            stop: CancellationToken::new(),
        });
        let keeper = cluster::Keeper::default();
        let (transport, threads) = match &shared.config.cluster {
            None => start_alone(&shared, probe_wanted)?,
            Some(cluster) => cluster::start(&shared, cluster, keeper.clone(), probe_wanted)?,
        };
        let (sweeps, sweep_requests) = crossbeam_channel::bounded(64);
        let fences = FenceEditor::new(shared.clone(), transport.clone());
        let admin = Admin::new(shared.clone(), Eraser::new(&shared, transport)?, fences, sweeps);
        let streaming = shared.clone();
        shared.health.spawn("live", move || streaming.registry.live.run(&streaming.config.store.retention));
        rewriters::start(&shared);
        let maintenance = Maintenance::new(&shared, keeper);
        // It is not waited for at the end, since it can stop anywhere.
        shared.health.spawn("maintenance", move || {
            maintenance.run(&sweep_requests);
            Ok(())
        });
        Ok(Self { shared, admin, threads })
    }

    /// Answers reads until `shutdown`, then seals every tablet.
    pub async fn serve(self, listener: Listener, shutdown: CancellationToken) -> Result<(), Error> {
        let config = self.shared.config.clone();
        let node = config.cluster.as_ref().map_or(listener.address().to_string(), |cluster| cluster.address.clone());
        let service = Arc::new(Service::new(node, self.shared.clone(), self.admin));
        let tablets = TabletsServer::from_arc(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let secret = config.secret.clone();
        let check_caller = move |request: Request<()>| {
            let offered = request.metadata().get(SECRET_KEY).map_or(&[][..], |value| value.as_bytes());
            let known = secret.as_ref().is_none_or(|secret| secret.matches(offered));
            known
                .then_some(())
                .ok_or_else(|| Status::unauthenticated("query and ingest must have the same --secret"))?;
            let stated = request.metadata().get(PROTOCOL_KEY).and_then(|value| value.to_str().ok()?.parse().ok());
            check_protocol("query", stated).map(|()| request).map_err(Status::aborted)
        };
        let connections = listener.connections(PEER_TIMEOUT).map(Ok::<_, std::io::Error>);
        let server = Server::builder()
            .http2_max_pending_accept_reset_streams(Some(MAX_RESET_CALLS))
            .serve_with_incoming(InterceptedService::new(tablets, check_caller), connections);
        run(self.shared, service, self.threads, server, shutdown).await
    }

    /// The same for a caller in this process, which gets the service itself.
    pub fn serve_in_process(self, shutdown: CancellationToken) -> (InProcess, impl Future<Output = Result<(), Error>>) {
        let service = Arc::new(Service::new(InProcess::ADDRESS.into(), self.shared.clone(), self.admin));
        (InProcess::new(service.clone()), run(self.shared, service, self.threads, std::future::pending(), shutdown))
    }
}

async fn run(
    shared: Arc<Shared>,
    service: Arc<Service>,
    threads: Vec<JoinHandle<()>>,
    server: impl Future<Output = Result<(), tonic::transport::Error>>,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let served = tokio::select! {
        served = server => served,
        () = service.keep_house() => Ok(()),
        () = shutdown.cancelled() => Ok(()),
    };
    shared.stop.cancel();
    let stopping = shared.clone();
    let joined = tokio::task::spawn_blocking(move || {
        stopping.alerts.finish_transactions();
        threads.into_iter().try_for_each(JoinHandle::join)
    });
    match tokio::time::timeout(SEAL_TIME, joined).await {
        Ok(_) if shared.health.fault().is_none() => tracing::info!("sealed and stopped"),
        _ => tracing::warn!("stopped without sealing every tablet: the next start replays the rest"),
    }
    served?;
    shared.health.fault().map_or(Ok(()), |fault| Err(Error::Stopped(fault.detail)))
}

/// Holds every tablet, and feeds them through channels.
fn start_alone(shared: &Arc<Shared>, probe_wanted: Receiver<()>) -> Result<Feeding, Error> {
    let Shared { config, health, registry, .. } = &**shared;
    let inspector = Inspector::new(&config.kafka)?;
    refuse_part_of_cluster(&config.data)?;
    let mut writers = hexwake_store::open(&config.data, &config.store)?;
    if config.embedded_log.is_some() {
        writers.iter_mut().for_each(Writer::start_journal);
    }
    let layout = *registry.layout.get_or_init(|| writers[0].tablet().layout());
    let positions = writers.iter().map(|writer| writer.positions().clone()).collect();
    let start_worker = |writer| registry.add(writer, Sequencer::new(config.policy(), Offsets::default()), config.seal);
    let (workers, mut threads): (_, Vec<_>) = writers.into_iter().map(start_worker).unzip();
    registry.tablets().iter().for_each(|tablet| publishing::spawn_publisher(shared, tablet));

    let (announce, topics) = crossbeam_channel::bounded(64);
    let consumer = Consumer::new(shared, layout, workers, positions)?;
    threads.push(health.spawn("consumer", move || consumer.run(&topics)));
    let watching = shared.clone();
    // It is not waited for at the end, since it may be stuck on a dead broker.
    health.spawn("watcher", move || {
        // The consumer reads nothing until the watcher tells it of a topic.
        let recall = || recover(&watching, &inspector);
        match watching.health.retry(Task::Start, || watching.is_running(), recall)? {
            Some(()) => {
                Watcher::new(&watching, inspector, Role::Machine(announce)).run(&probe_wanted, Duration::default)
            }
            None => Ok(()),
        }
    });
    Ok((registry.clone(), threads))
}

/// Takes in what Kafka has of the erasures and the fences since the last seal, and then lets the publishers start.
fn recover(shared: &Shared, inspector: &Inspector) -> Result<(), Failure> {
    let Shared { alerts, config, registry, .. } = shared;
    erasures::recall(shared, inspector)?;
    let tell = |shard, step| {
        block_on(registry.ask(shard, |done| worker::Request::Recover { step, done })).map_err(Failure::Transient)
    };
    let is_from_backup = erasures::is_from_backup(config);
    // What a tablet has copied from another is in no topic.
    if publishing::recover(config, &alerts.state_topic, inspector, &registry.tablets(), tell)? || is_from_backup {
        registry.shards().into_iter().try_for_each(|shard| registry.seal(shard, None)).map_err(Failure::Transient)?;
    }
    if is_from_backup {
        std::fs::remove_file(config.data.join(FROM_BACKUP))
            .map_err(|error| Cause::Storage.because(format!("cannot remove {FROM_BACKUP}: {error}")))?;
    }
    alerts.leading.lock().extend(registry.shards());
    Ok(())
}
