//! Options that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use encoding_rs_io::DecodeReaderBytesBuilder;
use hexwake_client::Client;
use hexwake_kafka::Connection;
use hexwake_model::time::parse_duration;
use hexwake_net::Secret;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::access::secret;
use crate::settings::Settings;

pub const DEFAULT_URL: &str = "http://127.0.0.1:7700";
pub const DEFAULT_DATA: &str = "hexwake-data";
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
    #[command(flatten)]
    credentials: Credentials,
}

impl Server {
    pub fn client(&self) -> anyhow::Result<Client> {
        self.credentials.client(&self.url)
    }
}

#[derive(Args)]
pub struct Credentials {
    /// The token for the server [default: the strongest of HEXWAKE_ADMIN_TOKEN, _WRITE_TOKEN and _READ_TOKEN]
    #[arg(long, hide_default_value = true)]
    token: Option<String>,
    /// Trust only the certificates that this authority has signed, for an https URL
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Credentials {
    pub fn client(&self, url: &str) -> anyhow::Result<Client> {
        let servers_own = ["ADMIN", "WRITE", "READ"].map(|role| std::env::var(format!("HEXWAKE_{role}_TOKEN")).ok());
        let token = secret("--token", self.token.clone().or(servers_own.into_iter().flatten().next()).as_deref())?;
        let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let authority = self.ca.as_ref().map(read).transpose()?;
        Ok(Client::new(url, token.as_ref().map(Secret::expose), authority.as_deref())?)
    }
}

#[derive(Args)]
pub struct Horizon {
    /// Refuse events dated further ahead than this
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub max_future: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ShardBy {
    /// The kind and the whole id, which spreads objects evenly
    Object,
    /// The id up to its first slash, which keeps a group in one tablet
    Group,
}

/// A file in UTF-8, or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let file = std::fs::File::open(path)?;
    std::io::read_to_string(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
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
