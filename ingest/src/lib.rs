//! The ingest process: Kafka in, tablets on disk, and the gRPC service that reads them.
//!
//! ```text
//! watcher ── partitions ──► consumer ── batches ──► a worker for each tablet
//!    └─ ends of the log ──► progress ◄── offsets ──────┘
//!                              └── lag, barriers ──► service ──► scan pool
//!                                                       └──► admin ──► upkeep ── errands ──► the workers
//! ```

mod admin;
mod config;
mod consumer;
mod erasures;
mod errands;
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

pub use config::{Config, SealPolicy, Start, Topic};
use futures_util::StreamExt;
use hexwake_kafka::{Inspector, Reader};
use hexwake_model::wire::tablets_server::TabletsServer;
use hexwake_model::wire::{MAX_MESSAGE_BYTES, SECRET_KEY};
use hexwake_net::Listener;
pub use hexwake_store::{Options as StoreOptions, Retention, Rule};
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Request, Status};

use crate::admin::Admin;
use crate::consumer::Consumer;
use crate::errands::Errands;
use crate::progress::{Fault, Progress};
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
        let (inspector, reader) = (Inspector::new(&config.kafka)?, Reader::new(&config.kafka)?);
        let rejections = Arc::new(Rejections::new(&config)?);
        let mut writers = hexwake_store::open(&config.data, &config.store)?;
        if config.embedded_log.is_some() {
            writers.iter_mut().for_each(hexwake_store::Writer::start_journal);
        }
        let tablets: Vec<_> = writers.iter().map(|writer| writer.tablet().clone()).collect();
        let (progress, probe_wanted) = Progress::new(&writers);
        let (config, stop) = (Arc::new(config), CancellationToken::new());

        let (mut threads, mut queues, mut workers) = (Vec::new(), Vec::new(), Vec::new());
        for writer in writers {
            let (queue, work) = crossbeam_channel::bounded(worker::QUEUE_BATCHES);
            let (worker, errands) = crossbeam_channel::bounded(errands::MAX_WAITING);
            let (name, policy) = (format!("worker-{}", writer.tablet().shard()), config.seal);
            threads
                .push(spawn(name, &progress, move |progress| worker::run(writer, &work, &errands, policy, progress)));
            queues.push(queue);
            workers.push(worker);
        }
        let (errands, (sweeps, sweep_requests)) =
            (Errands { workers, progress: progress.clone() }, crossbeam_channel::bounded(64));
        let admin = Admin::new(config.clone(), tablets.clone(), errands.clone(), sweeps)?;
        let service = Service::new(config.clone(), tablets.clone(), progress.clone(), rejections.clone(), admin);

        let (assign, assignments) = crossbeam_channel::bounded(64);
        let consumer = Consumer::new(config.clone(), reader, Router::new(&tablets, queues), rejections, stop.clone());
        threads.push(spawn("consumer".into(), &progress, move |progress| consumer.run(&assignments, progress)));
        // These two are not waited for at the end: one may be stuck on a dead broker, and the other can stop anywhere.
        let watcher =
            Watcher::new(config.clone(), inspector, assign, stop.clone(), tablets[0].layout(), errands.clone());
        spawn("watcher".into(), &progress, move |progress| watcher.run(&probe_wanted, progress));
        let upkeep = Upkeep { tablets, errands, sweep_every: config.sweep_every };
        spawn("upkeep".into(), &progress, move |_| {
            upkeep.run(&sweep_requests);
            Ok(())
        });

        Ok(Self { service, stop, threads })
    }

    /// Answers reads until `shutdown`, then seals every tablet.
    pub async fn serve(self, listener: Listener, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { mut service, stop, threads } = self;
        service.node = listener.address().to_string();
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

fn spawn(
    name: String,
    progress: &Arc<Progress>,
    job: impl FnOnce(&Progress) -> Result<(), Fault> + Send + 'static,
) -> thread::JoinHandle<()> {
    let progress = progress.clone();
    let run = move || progress.guard(|| job(&progress));
    thread::Builder::new().name(name).spawn(run).expect("the system has threads to spare")
}
