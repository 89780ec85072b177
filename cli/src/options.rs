//! Options that several commands share.

use std::time::Duration;

use clap::Args;
use hexwake_client::Client;
use hexwake_kafka::Connection;
use hexwake_model::time::parse_duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

pub const DEFAULT_URL: &str = "http://127.0.0.1:7700";
pub const DEFAULT_TOPIC: &str = "positions";

#[derive(Args)]
pub struct Properties {
    /// A librdkafka property, such as security.protocol=sasl_ssl. Repeat it for more
    #[arg(short = 'X', long, value_name = "KEY=VALUE", value_delimiter = '\n')]
    kafka: Vec<String>,
}

impl Properties {
    pub fn connection(&self, brokers: &str, settings: &Settings) -> anyhow::Result<Connection> {
        // Parsed here and not by clap, whose errors would show the value.
        let properties =
            settings.kafka.iter().chain(&self.kafka).map(|property| property.parse()).collect::<Result<_, _>>()?;
        Ok(Connection { brokers: brokers.into(), properties })
    }
}

#[derive(Args)]
pub struct Kafka {
    /// Kafka's bootstrap servers, comma-separated
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    brokers: String,
    #[command(flatten)]
    properties: Properties,
}

impl Kafka {
    pub fn connection(&self, settings: &Settings) -> anyhow::Result<Connection> {
        self.properties.connection(&self.brokers, settings)
    }
}

#[derive(Args)]
pub struct Server {
    /// Where the HTTP API is
    #[arg(long, default_value = DEFAULT_URL)]
    url: String,
}

impl Server {
    pub fn client(&self) -> anyhow::Result<Client> {
        Ok(Client::new(&self.url)?)
    }
}

#[derive(Args)]
pub struct Horizon {
    /// Refuse events dated further ahead than this
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub max_future: Duration,
}

/// Cancelled by SIGTERM or Ctrl-C. A second signal ends the process at once.
pub fn stop_signal() -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        for _ in 0..2 {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            token.cancel();
        }
        crate::exit(130);
    });
    Ok(stop)
}
