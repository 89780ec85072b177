//! The ingest process: Kafka in, tablets on disk, and the gRPC service that reads them.
//!
//! ```text
//! watcher ── partitions ──► consumer ── batches ──► a worker for each tablet
//!    └─ ends of the log ──► progress ◄── offsets ──────┘
//!                              └── lag, barriers ──► service ──► scan pool
//!                                                       └──► admin ──► upkeep ── errands ──► the workers
//! ```
//!
//! In a cluster, the module `cluster` takes the place of the consumer.

mod admin;
mod cluster;
mod config;
mod consumer;
mod erasures;
mod fault;
mod holdings;
mod intake;
mod metrics;
mod pool;
mod progress;
mod rejections;
mod router;
mod service;
mod upkeep;
mod watcher;
mod worker;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

pub use cluster::{Archive, Cluster};
pub use config::{Config, SealPolicy, Start, Topic};
use futures_util::StreamExt;
use hexwake_kafka::{Inspector, Reader};
use hexwake_model::wire::tablets_server::TabletsServer;
use hexwake_model::wire::{MAX_MESSAGE_BYTES, SECRET_KEY};
use hexwake_net::Listener;
use hexwake_store::Store;
pub use hexwake_store::{Options as StoreOptions, Retention, Rule};
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Request, Status};

use crate::admin::Admin;
use crate::consumer::Consumer;
use crate::holdings::Holdings;
use crate::intake::Intake;
use crate::progress::Progress;
use crate::rejections::Rejections;
use crate::router::Router;
use crate::service::Service;
use crate::upkeep::Upkeep;
use crate::watcher::Watcher;

/// How long the tablets get to seal at a stop. What is cut short is replayed, as after a crash.
const SEAL_TIME: Duration = Duration::from_secs(6);
const PEER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] hexwake_store::Error),
    #[error(transparent)]
    Kafka(#[from] hexwake_kafka::Error),
    #[error("the gRPC server failed: {0}")]
    Server(#[from] tonic::transport::Error),
    #[error("ingest had stopped: {0}")]
    Stopped(String),
}

/// An open store that is being fed.
pub struct Ingest {
    service: Service,
    stop: CancellationToken,
    /// The threads that must end before the process does.
    threads: Vec<thread::JoinHandle<()>>,
}

impl Ingest {
    /// Opens the store and starts consuming. It does not wait for the broker.
    pub fn start(config: Config) -> Result<Self, Error> {
        metrics::describe();
        let rejections = Arc::new(Rejections::new(&config)?);
        let ((progress, probe_wanted), config, stop) = (Progress::new(), Arc::new(config), CancellationToken::new());
        let (holdings, (sweeps, sweep_requests)) = (Holdings::new(progress.clone()), crossbeam_channel::bounded(64));
        let admin = Admin::new(config.clone(), holdings.clone(), sweeps)?;
        let service = Service::new(config.clone(), holdings.clone(), rejections.clone(), admin);
        let upkeep = Upkeep { holdings: holdings.clone(), sweep_every: config.sweep_every };
        let threads =
            match &config.cluster {
                None => start_alone(config, holdings, rejections, probe_wanted, &stop)?,
                Some(cluster) => {
                    let (store, stop) = (Store::lock(&config.data, &config.store)?, stop.clone());
                    if let Some(other) = store.cluster()?.filter(|own| *own != cluster.name.to_string()) {
                        let detail =
                            format!("{} is part of the cluster {other}: choose another --data", config.data.display());
                        return Err(hexwake_store::Error::Refused(detail).into());
                    }
                    vec![progress.spawn("node".into(), |_| {
                        cluster::run(config, store, holdings, rejections, probe_wanted, stop)
                    })]
                }
            };
        // It is not waited for at the end, since it can stop anywhere.
        progress.spawn("upkeep".into(), move |_| {
            upkeep.run(&sweep_requests);
            Ok(())
        });
        Ok(Self { service, stop, threads })
    }

    /// Answers reads until `shutdown`, then seals every tablet.
    pub async fn serve(self, listener: Listener, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { mut service, stop, threads } = self;
        service.node =
            service.config.cluster.as_ref().map_or(listener.address().to_string(), |cluster| cluster.address.clone());
        let service = Arc::new(service);
        let tablets = TabletsServer::from_arc(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let secret = service.config.secret.clone();
        let check_secret = move |request: Request<()>| {
            let offered = request.metadata().get(SECRET_KEY).map_or(&[][..], |value| value.as_bytes());
            let known = secret.as_ref().is_none_or(|secret| secret.matches(offered));
            known
                .then_some(request)
                .ok_or_else(|| Status::unauthenticated("query and ingest must have the same --secret"))
        };
        let connections = listener.connections(PEER_TIMEOUT).map(Ok::<_, std::io::Error>);
        let server = Server::builder().serve_with_incoming(InterceptedService::new(tablets, check_secret), connections);
        let served = tokio::select! {
            served = server => served,
            () = service.publish_gauges() => Ok(()),
            () = shutdown.cancelled() => Ok(()),
        };
        stop.cancel();
        let joined = tokio::task::spawn_blocking(|| threads.into_iter().try_for_each(thread::JoinHandle::join));
        match tokio::time::timeout(SEAL_TIME, joined).await {
            Ok(_) if service.progress.fault().is_none() => tracing::info!("sealed and stopped"),
            _ => tracing::warn!("stopped without sealing every tablet: the next start replays the rest"),
        }
        served?;
        service.progress.fault().map_or(Ok(()), |fault| Err(Error::Stopped(fault.detail)))
    }
}

/// Holds every tablet, and feeds them through channels. Returns the threads to wait for.
fn start_alone(
    config: Arc<Config>,
    holdings: Arc<Holdings>,
    rejections: Arc<Rejections>,
    probe_wanted: crossbeam_channel::Receiver<()>,
    stop: &CancellationToken,
) -> Result<Vec<thread::JoinHandle<()>>, Error> {
    let (inspector, reader) = (Inspector::new(&config.kafka)?, Reader::new(&config.kafka, &[])?);
    let mut writers = hexwake_store::open(&config.data, &config.store)?;
    if config.embedded_log.is_some() {
        writers.iter_mut().for_each(hexwake_store::Writer::start_journal);
    }
    let mut router = Router::new(*holdings.layout.get_or_init(|| writers[0].tablet().layout()), consumer::ROUND_BYTES);
    let (queues, mut threads): (_, Vec<_>) =
        writers.into_iter().map(|writer| holdings.add(writer, config.seal)).unzip();
    router.know_kinds(&holdings.tablets());
    let (intake, (assign, sightings)) =
        (Intake::new(config.clone(), reader, router, rejections), crossbeam_channel::bounded(64));
    let consumer = Consumer { config: config.clone(), intake, queues, stop: stop.clone() };
    threads.push(holdings.progress.spawn("consumer".into(), move |progress| consumer.run(&sightings, progress)));
    // It is not waited for at the end, since it may be stuck on a dead broker.
    let watcher = Watcher::of_machine(config, inspector, stop.clone(), assign, holdings.clone());
    holdings.progress.spawn("watcher".into(), move |progress| watcher.run(&probe_wanted, progress, Duration::default));
    Ok(threads)
}
