//! `loadgen`, and the benchmark of reads.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, value_parser};
use hexwake_client::Client;
use hexwake_loadgen::{Scenario, Subject};
use hexwake_model::time::parse_duration;

use crate::options::{DEFAULT_TOPIC, Kafka, Server, stop_signal};
use crate::settings::Settings;
use crate::telemetry;

#[derive(Args)]
struct Target {
    #[command(flatten)]
    kafka: Kafka,
    /// The topic to produce to
    #[arg(long, default_value = DEFAULT_TOPIC)]
    topic: String,
    #[command(flatten)]
    server: Server,
    /// The size of the fleet. Its ids start with sim/ [default: 300,000, or as the scenario says]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..100_000_000))]
    objects: Option<u32>,
}

#[derive(Args)]
pub struct Loadgen {
    #[command(flatten)]
    target: Target,
    /// Events a second
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    rate: u64,
    /// Search for the highest rate at which the SLO holds, from --rate on, in trials of --duration
    #[arg(long)]
    find_max: bool,
    /// How long to send
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    duration: Duration,
    /// How the fleet behaves
    #[arg(long, value_enum, default_value = "city")]
    scenario: Scenario,
    /// One JSON event in each record, or Protobuf batches
    #[arg(long, default_value = "json", value_parser = ["json", "protobuf"])]
    format: String,
    /// Queries a second beside the load
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(..=10_000))]
    queries: u32,
    /// Events a second whose freshness is measured. Each is polled for, so a slower store gets more reads
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..=1000))]
    probes: u32,
    /// Put this many fences where the fleet drives, and measure and audit their alerts
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=2_000_000))]
    fences: u32,
    /// Keep this many live streams open, and measure and audit them
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=10_000))]
    streams: u32,
    /// The bound on the 99th percentile of each latency
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    slo: Duration,
    /// The same seed gives the same movements
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Write the outcome here, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the outcome here, as a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Serve /metrics here during the load
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
}

impl Loadgen {
    /// Returns the verdict.
    pub async fn run(self, settings: &Settings) -> anyhow::Result<bool> {
        let Self { target, rate, duration, slo, seed, .. } = self;
        // Before the load, so that a wrong path does not waste it.
        let create =
            |path: PathBuf| std::fs::File::create(&path).with_context(|| format!("cannot write {}", path.display()));
        let (file, page) = (self.report.map(create).transpose()?, self.html.map(create).transpose()?);
        if let Some(address) = &self.metrics {
            tokio::spawn(axum::serve(telemetry::listen(address).await?, telemetry::start_metrics()?).into_future());
        }
        let (kafka, topic, objects) =
            (target.kafka.connection(settings)?, target.topic, target.objects.unwrap_or(self.scenario.objects()));
        let config = hexwake_loadgen::Config {
            kafka,
            topic,
            rate,
            duration,
            objects,
            seed,
            scenario: self.scenario,
            protobuf: self.format == "protobuf",
            queries_per_second: self.queries,
            probes_per_second: self.probes,
            fences: self.fences,
            streams: self.streams,
            slo,
        };
        let (client, stop) = (target.server.client()?, stop_signal()?);
        let report = if self.find_max {
            hexwake_loadgen::find_max(config, client, stop).await?
        } else {
            hexwake_loadgen::run(config, client, stop).await?
        };
        file.map(|file| serde_json::to_writer_pretty(file, &report)).transpose()?;
        page.map(|mut page| page.write_all(report.html().as_bytes())).transpose()?;
        println!("{report}");
        Ok(report.passed)
    }
}

#[derive(Args)]
pub struct BenchReads {
    /// The store that gets one minute of history, at one event a second for each object
    #[command(flatten)]
    target: Target,
    /// How much history the other store gets
    #[arg(long, default_value_t = 10)]
    minutes: u32,
    #[arg(long)]
    other_topic: String,
    #[arg(long)]
    other_url: String,
}

impl BenchReads {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let Target { kafka, topic, server, objects } = self.target;
        let stores = [
            Subject { client: server.client()?, topic, minutes: 1 },
            Subject {
                client: Client::new(&self.other_url, None, None)?,
                topic: self.other_topic,
                minutes: self.minutes,
            },
        ];
        let objects = objects.unwrap_or(Scenario::City.objects());
        hexwake_loadgen::bench_reads(&kafka.connection(settings)?, stores, objects).await
    }
}
