//! The ingest process: Kafka in, tablets on disk, and the gRPC service that reads them.
//!
//! ```text
//! watcher ── partitions ──► consumer ── batches ──► a worker for each tablet
//!    └─ ends of the log ──► progress ◄── offsets ──────┘
//!                              └── lag, barriers ──► service ──► scan pool
//! ```

mod config;
mod consumer;
mod metrics;
mod pool;
mod progress;
mod rejections;
mod router;
mod service;
mod watcher;
mod worker;

use std::sync::Arc;
use std::thread;

pub use config::{Config, SealPolicy, Start, Topic};
use hexwake_kafka::{Inspector, Reader};
use hexwake_model::wire::MAX_MESSAGE_BYTES;
use hexwake_model::wire::tablets_server::TabletsServer;
pub use hexwake_store::Options as StoreOptions;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Server, TcpIncoming};

use crate::consumer::Consumer;
use crate::progress::{Fault, Progress};
use crate::rejections::Rejections;
use crate::router::Router;
use crate::service::Service;
use crate::watcher::Watcher;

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
        let mut writers = hexwake_store::open(&config.data, config.store)?;
        if config.embedded_log.is_some() {
            writers.iter_mut().for_each(hexwake_store::Writer::start_journal);
        }
        let tablets: Vec<_> = writers.iter().map(|writer| writer.tablet().clone()).collect();
        let (progress, probe_wanted) = Progress::new(&writers);
        let (config, stop) = (Arc::new(config), CancellationToken::new());

        let service = Service::new(config.clone(), tablets.clone(), progress.clone(), rejections.clone());

        let mut threads = Vec::new();
        let mut queues = Vec::new();
        for writer in writers {
            let (queue, work) = crossbeam_channel::bounded(worker::QUEUE_BATCHES);
            let (name, policy) = (format!("worker-{}", writer.tablet().shard()), config.seal);
            threads.push(spawn(name, &progress, move |progress| worker::run(writer, &work, policy, progress)));
            queues.push(queue);
        }
        let (assign, assignments) = crossbeam_channel::bounded(64);
        let consumer = Consumer::new(config.clone(), reader, Router::new(&tablets, queues), rejections, stop.clone());
        threads.push(spawn("consumer".into(), &progress, move |progress| consumer.run(&assignments, progress)));
        // Not waited for at the end, since it holds no data and may be stuck on a dead broker.
        let watcher = Watcher::new(config, inspector, assign, stop.clone());
        spawn("watcher".into(), &progress, move |progress| watcher.run(&probe_wanted, progress));

        Ok(Self { service, stop, threads })
    }

    /// Answers reads until `shutdown`, then seals every tablet.
    pub async fn serve(self, listener: TcpListener, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { mut service, stop, threads } = self;
        service.node = listener.local_addr().map(|address| address.to_string()).unwrap_or_default();
        let service = Arc::new(service);
        let tablets = TabletsServer::from_arc(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let server =
            Server::builder().serve_with_incoming(tablets, TcpIncoming::from(listener).with_nodelay(Some(true)));
        let served = tokio::select! {
            served = server => served,
            () = service.publish_gauges() => Ok(()),
            () = shutdown.cancelled() => Ok(()),
        };
        stop.cancel();
        let joined = tokio::task::spawn_blocking(|| threads.into_iter().try_for_each(thread::JoinHandle::join)).await;
        joined.expect("joining does not panic").expect("the threads catch their panics");
        served?;
        service.progress.fault().map_or(Ok(()), |fault| Err(Error::Stopped(fault.detail)))
    }
}

/// A thread whose failure or panic stops ingest with a reason, while reads go on.
fn spawn(
    name: String,
    progress: &Arc<Progress>,
    job: impl FnOnce(&Progress) -> Result<(), Fault> + Send + 'static,
) -> thread::JoinHandle<()> {
    let progress = progress.clone();
    let builder = thread::Builder::new().name(name.clone());
    let run = move || match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job(&progress))) {
        Ok(Ok(())) => {}
        Ok(Err(fault)) => progress.fail(fault),
        Err(_) => progress.fail(Fault::panic(&name)),
    };
    builder.spawn(run).expect("the system has threads to spare")
}
