//! `ingest`, `query`, and `dev`, which is both on an embedded broker.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::routing::get;
use clap::{Args, ValueEnum};
use hexwake_ingest::{SealPolicy, Start, StoreOptions};
use hexwake_kafka::cluster::ClusterName;
use hexwake_kafka::{Connection, LogId};
use hexwake_loadgen::Demo;
use hexwake_model::time::parse_duration;
use hexwake_net::Connector;
use hexwake_query::{IngestLink, Target};
use hexwake_store::archive::{Archive, DEFAULT_CACHE_MIB};
use rdkafka::mocking::MockCluster;

use crate::access::{Exposure, Http, secret};
use crate::cluster::NodeOptions;
use crate::options::{DEFAULT_DATA, DEFAULT_TOPIC, Horizon, Kafka, ShardBy, stop_signal};
use crate::retention::{MaxAge, parse_max_age, retention};
use crate::settings::Settings;
use crate::{telemetry, topics};

pub const DEFAULT_HEAD_MIB: u32 = 192;
const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// The one thread that reads Kafka cannot keep more of them busy.
const MAX_USEFUL_DECODERS: usize = 8;
const GRPC_ADDRESS: &str = "127.0.0.1:7701";
/// Each holds 5 MiB, so more of them let a direct producer run further ahead.
const EMBEDDED_PARTITIONS: i32 = 8;

#[derive(Args)]
struct Storage {
    /// The directory of the tablets
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// The number of tablets, fixed when the store is made [default: 4, or 16 in a cluster]
    #[arg(long, value_name = "N")]
    shards: Option<u32>,
    /// The H3 resolution of the area rows, fixed when the store is made [default: 6]
    #[arg(long, value_name = "R")]
    resolution: Option<u32>,
    /// The stretch of time whose rows are kept together, fixed when the store is made [default: 1d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    period: Option<Duration>,
    /// What picks an object's tablet, fixed when the store is made [default: object]
    #[arg(long, value_enum)]
    shard_by: Option<ShardBy>,
    /// Seal each tablet's head at least this often
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    seal_every: Duration,
    /// Seal sooner if the heads together reach this size. Up to twice as much is in use during seals
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_HEAD_MIB, value_parser = clap::value_parser!(u32).range(1..=65_536))]
    head_mib: u32,
    /// How many threads decode records [default: a quarter of the cores, up to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    decoders: Option<u16>,
    /// The size of the cache for the segments' indexes and RocksDB's blocks
    #[arg(long, value_name = "MIB", default_value_t = 64)]
    cache_mib: u32,
    /// Where older history is kept: file:///DIRECTORY, or s3://BUCKET/PREFIX with AWS_ACCESS_KEY_ID, AWS_REGION and the like
    #[arg(long, value_name = "URL")]
    archive: Option<String>,
    /// The age at which events leave the disk for the archive
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    archive_after: Duration,
    /// The memory for what has been read from the archive
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_CACHE_MIB, value_parser = clap::value_parser!(u32).range(8..))]
    archive_cache_mib: u32,
    /// The maximum age of events, such as 30d. The config file can set other rules for each kind
    #[arg(long, value_name = "DURATION", default_value = "forever", value_parser = parse_max_age)]
    retention: MaxAge,
    /// How often erased and expired events leave the files [default: a quarter of the shortest age, within 10s to 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    sweep_every: Option<Duration>,
    /// Where the fences' alerts go [default: the first topic's name, with .alerts added]
    #[arg(long, value_name = "TOPIC")]
    alerts_topic: Option<String>,
    /// How much may wait while alerts cannot be delivered. Then ingest pauses
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..=65_536))]
    outbox_mib: u32,
}

impl Storage {
    fn config(
        self,
        kafka: Connection,
        plain_topics: &[String],
        horizon: &Horizon,
        settings: &Settings,
    ) -> anyhow::Result<hexwake_ingest::Config> {
        let topics = topics::topics(plain_topics, &settings.topics)?;
        let retention = retention(self.retention, &settings.kinds)?;
        let by_age = retention.shortest_age().map(|age| (age / 4).clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let period_ms = self.period.map(|period| period.as_millis() as i64);
        let archive =
            |url: String| Archive::new(&url, Some(self.archive_after), (self.archive_cache_mib as usize) << 20);
        Ok(hexwake_ingest::Config {
            kafka,
            alerts_topic: topics::alerts_topic(self.alerts_topic, plain_topics, &topics)?,
            outbox_bytes: (self.outbox_mib as usize) << 20,
            decoders: self.decoders.map_or((cores / 4).clamp(1, MAX_USEFUL_DECODERS), usize::from),
            topics,
            data: self.data,
            store: StoreOptions {
                shards: self.shards,
                resolution: self.resolution,
                period_ms,
                by_group: self.shard_by.map(|shard_by| shard_by == ShardBy::Group),
                cache_bytes: (self.cache_mib as usize) << 20,
                retention: retention.into(),
                archive: self.archive.map(archive).transpose()?,
                ..StoreOptions::default()
            },
            sweep_every: self.sweep_every.or(by_age).unwrap_or(MAX_SWEEP_INTERVAL),
            secret: None,
            cluster: None,
            seal: SealPolicy { age: self.seal_every, bytes: (self.head_mib as usize) << 20 },
            start: Start::Earliest,
            max_future: horizon.max_future,
            skip_missing: false,
            embedded_log: None,
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum StartAt {
    Earliest,
    Latest,
}

#[derive(Args)]
pub struct Ingest {
    #[command(flatten)]
    kafka: Kafka,
    /// Topics in the plain format, comma-separated [default: positions, unless the config file has topics]
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,
    /// Where query processes reach the tablets, over gRPC
    #[arg(long, value_name = "HOST:PORT", default_value = GRPC_ADDRESS)]
    listen: String,
    /// Where /metrics is served
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7702")]
    metrics: String,
    #[command(flatten)]
    storage: Storage,
    /// Where to begin in a topic that the store has never read
    #[arg(long, value_enum, default_value = "earliest")]
    start: StartAt,
    /// If the stored offsets have left Kafka, or the topic is a new one, go on from the oldest record there is
    #[arg(long)]
    skip_missing: bool,
    #[command(flatten)]
    horizon: Horizon,
    #[command(flatten)]
    cluster: NodeOptions,
    #[command(flatten)]
    exposure: Exposure,
    /// What query processes must show. Prefer the variable
    #[arg(long, hide_default_value = true)]
    secret: Option<String>,
}

impl Ingest {
    pub async fn run(mut self, settings: &Settings) -> anyhow::Result<()> {
        let (stop, metrics) = (stop_signal()?, telemetry::start_metrics()?.route("/healthz", get(async || "ok\n")));
        if self.topic.is_empty() && settings.topics.is_empty() {
            self.topic.push(DEFAULT_TOPIC.into());
        }
        let secret = secret("--secret", self.secret.as_deref())?;
        let grpc = self.exposure.listen(&self.listen, secret.is_none().then_some("HEXWAKE_SECRET")).await?;
        let http = telemetry::listen(&self.metrics).await?;
        let config = hexwake_ingest::Config {
            secret,
            cluster: self.cluster.cluster(grpc.address())?,
            start: if let StartAt::Latest = self.start { Start::Latest } else { Start::Earliest },
            skip_missing: self.skip_missing,
            ..self.storage.config(self.kafka.connection(settings)?, &self.topic, &self.horizon, settings)?
        };
        let names: Vec<_> = config.topics.iter().map(|topic| topic.name.clone()).collect();
        let ingest = hexwake_ingest::Ingest::start(config)?;
        tracing::info!(
            "ingesting {}; gRPC on {}, metrics on http://{}/metrics",
            names.join(", "),
            grpc.address(),
            http.local_addr()?
        );
        tokio::spawn(axum::serve(http, metrics).into_future());
        Ok(ingest.serve(grpc, stop).await?)
    }
}

#[derive(Args)]
struct Map {
    /// Show streets on the map from the start: `osm`, or the URL of raster tiles with {z}, {x} and {y}
    #[arg(long, value_name = "URL")]
    basemap: Option<hexwake_web::Basemap>,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    kafka: Kafka,
    /// Where /v1/write produces: a topic that ingest reads in the plain format
    #[arg(long, default_value = DEFAULT_TOPIC)]
    topic: String,
    /// Where /v1/alerts reads [default: the topic that ingest names]
    #[arg(long, value_name = "TOPIC")]
    alerts_topic: Option<String>,
    /// The gRPC address of the ingest process. Start it with https:// for TLS
    #[arg(long, value_name = "HOST:PORT", default_value = GRPC_ADDRESS)]
    ingest: String,
    /// Ask the nodes of this cluster, in place of --ingest
    #[arg(long, value_name = "NAME")]
    cluster: Option<ClusterName>,
    #[command(flatten)]
    horizon: Horizon,
    #[command(flatten)]
    map: Map,
    #[command(flatten)]
    http: Http,
    /// Reach ingest over TLS, and trust only the certificates that this authority has signed
    #[arg(long, value_name = "FILE")]
    ingest_ca: Option<PathBuf>,
    /// The secret that ingest was given. Prefer the variable
    #[arg(long, hide_default_value = true)]
    secret: Option<String>,
}

impl Query {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let (stop, metrics, (http, access, clients)) =
            (stop_signal()?, telemetry::start_metrics()?, self.http.listen().await?);
        let (kafka, topic, max_future) = (self.kafka.connection(settings)?, self.topic, self.horizon.max_future);
        let tls = self.ingest.starts_with("https://") || self.ingest_ca.is_some();
        let address = self.ingest.trim_start_matches("https://").trim_start_matches("http://");
        let ingest = IngestLink {
            target: self.cluster.map_or(Target::Address(address.into()), Target::Cluster),
            connector: if tls { Connector::with_tls(self.ingest_ca.as_deref())? } else { Connector::default() },
            secret: secret("--secret", self.secret.as_deref())?,
        };
        let config = hexwake_query::Config {
            kafka,
            topic,
            alerts_topic: self.alerts_topic,
            ingest,
            access,
            clients,
            max_future,
            embedded_log: None,
            pending_writes: None,
        };
        tracing::info!("the map and the HTTP API are on {}", http.url());
        Ok(hexwake_query::serve(config, http, metrics.merge(hexwake_web::routes(self.map.basemap)), stop).await?)
    }
}

#[derive(Args)]
pub struct Dev {
    /// Add a fleet that moves around Tokyo, its last three hours if the store is new, and some fences
    #[arg(long)]
    demo: bool,
    /// The topic of the embedded broker, in the plain format
    #[arg(long, default_value = DEFAULT_TOPIC)]
    topic: String,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    horizon: Horizon,
    #[command(flatten)]
    map: Map,
    #[command(flatten)]
    http: Http,
}

impl Dev {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let (stop, metrics) = (stop_signal()?, telemetry::start_metrics()?);
        let (http, access, clients) = self.http.listen().await?;
        // It lives as long as the process, so that no client outlasts it and complains.
        let broker = Box::leak(Box::new(MockCluster::new(1).context("cannot start the embedded broker")?));
        // The embedded broker writes no checksum in the records that end transactions.
        let kafka = Connection { brokers: broker.bootstrap_servers(), properties: vec!["check.crcs=false".parse()?] };
        let embedded_log = Some(LogId::random());
        let (url, data, topic) = (http.url(), self.storage.data.clone(), self.topic);
        let config = hexwake_ingest::Config {
            embedded_log,
            ..self.storage.config(kafka.clone(), std::slice::from_ref(&topic), &self.horizon, settings)?
        };
        let alerts_topic = Some(config.alerts_topic.clone());
        let of_positions = config.topics.iter().flat_map(|topic| [Some(&topic.name), topic.dead_letters.as_ref()]);
        for name in BTreeSet::from_iter(of_positions.flatten().chain(&alerts_topic)) {
            broker.create_topic(name, EMBEDDED_PARTITIONS, 1)?;
        }
        broker.create_topic(&hexwake_kafka::erasures_topic(&topic), 1, 1)?;
        let mut demo = self.demo.then(Demo::default);
        if let Some(demo) = &mut demo {
            crate::demo::write_history(demo, &data, &config.store)?;
        }
        // The tablets stop last, so that the writes in flight can finish.
        let stop_tablets = tokio_util::sync::CancellationToken::new();
        let (tablets, ingest) = hexwake_ingest::Ingest::start(config)?.serve_in_process(stop_tablets.clone());
        println!(
            "Hexwake is running, with its data in {}\n\n  Map and API  {url}\n  Kafka        {}, topic {topic}\n\nTry:\n",
            data.display(),
            kafka.brokers
        );
        if let Some(demo) = demo {
            let (kafka, topic, stop) = (kafka.clone(), topic.clone(), stop.clone());
            std::thread::spawn(move || {
                demo.drive(&kafka, &topic, &stop)
                    .inspect_err(|error| tracing::error!("the demo fleet stopped: {error:#}"))
            });
            println!("  hexwake watch alerts --url {url}");
        } else {
            println!(
                r#"  curl {url}/v1/write -d '{{"kind":"taxi","id":"1","lat":35.6817,"lon":139.7639,"ts":'$(date +%s)'}}'"#
            );
        }
        println!("  curl '{url}/v1/events?kind=taxi&lat=35.6812&lon=139.7671&radius=2000&from=-5m&limit=3'\n");

        let max_future = self.horizon.max_future;
        let config = hexwake_query::Config {
            kafka,
            topic,
            alerts_topic,
            ingest: IngestLink { target: Target::InProcess(tablets), connector: Connector::default(), secret: None },
            access,
            clients,
            max_future,
            embedded_log,
            pending_writes: Some(data.join("pending-writes")),
        };
        if self.demo {
            let config = config.clone();
            tokio::spawn(async move {
                let stored = hexwake_query::put_fences(&config, hexwake_loadgen::DEMO_FENCES.as_bytes()).await;
                stored.inspect_err(|why| tracing::error!("the demo has no fences: {why}"))
            });
        }
        let api = async {
            let _then_stop_tablets = stop_tablets.drop_guard_ref();
            hexwake_query::serve(config, http, metrics.merge(hexwake_web::routes(self.map.basemap)), stop).await
        };
        let (served, ingested) = tokio::join!(api, ingest);
        served?;
        Ok(ingested?)
    }
}
