//! The options that say where a server listens, and who may talk to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::http::Uri;
use clap::{Args, value_parser};
use hexwake_model::time::parse_duration;
use hexwake_net::{Listener, Secret};
use hexwake_query::{Access, ClientLimits, Role};

/// Parsed here and not by clap, whose errors would show the value.
pub fn secret(option: &str, text: Option<&str>) -> anyhow::Result<Option<Secret>> {
    let invalid =
        || format!("{option} is empty, or has spaces or characters outside ASCII: try `openssl rand -hex 16`");
    text.map(|text| Secret::new(text).with_context(invalid)).transpose()
}

#[derive(Args)]
#[command(next_help_heading = "Access")]
pub struct Exposure {
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback although anyone who can connect may then read, write and erase
    #[arg(long)]
    insecure: bool,
}

impl Exposure {
    /// `unset_guard` names what would keep strangers out, if nothing does.
    pub async fn listen(&self, address: &str, unset_guard: Option<&str>) -> anyhow::Result<Listener> {
        let taken = || format!("cannot listen on {address} (choose another --listen HOST:PORT)");
        let listener = Listener::bind(address).await.with_context(taken)?;
        if let Some(guard) = unset_guard.filter(|_| !self.insecure && !listener.address().ip().is_loopback()) {
            anyhow::bail!(
                "--listen {address} would let other machines read, write and erase: set {guard}, or add --insecure"
            );
        }
        ensure!(self.tls_cert.is_some() == self.tls_key.is_some(), "--tls-cert and --tls-key go together: give both");
        Ok(match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((chain, key)) => listener.with_tls(chain, key)?,
            None => listener,
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Access")]
pub struct Http {
    /// Where the HTTP API is served
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7700")]
    listen: String,
    #[command(flatten)]
    exposure: Exposure,
    /// The token that may do everything. With any token set, every route with data needs one. Prefer the variable
    #[arg(long, value_name = "TOKEN", hide_default_value = true)]
    admin_token: Option<String>,
    /// The token that may write and read
    #[arg(long, value_name = "TOKEN", hide_default_value = true)]
    write_token: Option<String>,
    /// The token that may only read
    #[arg(long, value_name = "TOKEN", hide_default_value = true)]
    read_token: Option<String>,
    /// Origins whose web pages may use the API, such as https://app.example.com, or *
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',', value_parser = parse_origin)]
    allow_origin: Vec<String>,
    /// Names by which clients reach this server, beside localhost and its addresses
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// What links in answers start with, as in https://example.com/fleet [default: as the request's headers say]
    #[arg(long, value_name = "URL", value_parser = parse_public_url)]
    public_url: Option<String>,
    /// How many clients may be connected
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_connections: u32,
    /// How many streams of server-sent events may be open, beside those
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(..=1_000_000))]
    max_streams: u32,
    /// How long a client may take to send a request's head, to send its body, and to take the answer
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    client_timeout: Duration,
}

fn parse_origin(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/');
    let valid = origin == "*"
        || origin.split_once("://").is_some_and(|(_, host)| !host.is_empty() && !host.contains(['/', '*']));
    valid.then(|| origin.to_lowercase()).ok_or("use a scheme and a host without a path, as in https://app.example.com")
}

fn parse_public_url(text: &str) -> Result<String, &'static str> {
    let is_valid = |url: Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
    let url = text.trim().trim_end_matches('/');
    url.parse()
        .is_ok_and(is_valid)
        .then(|| url.into())
        .ok_or("use a URL without a query, as in https://example.com/fleet")
}

impl Http {
    pub async fn listen(self) -> anyhow::Result<(Listener, Access, ClientLimits)> {
        let mut tokens = Vec::new();
        for (role, option, text) in [
            (Role::Admin, "--admin-token", self.admin_token),
            (Role::Write, "--write-token", self.write_token),
            (Role::Read, "--read-token", self.read_token),
        ] {
            tokens.extend(secret(option, text.as_deref())?.map(|token| (role, token)));
        }
        ensure!(!self.client_timeout.is_zero(), "--client-timeout must be more than zero");
        let listener = self.exposure.listen(&self.listen, tokens.is_empty().then_some("HEXWAKE_ADMIN_TOKEN")).await?;
        // A server that is meant to be reached, and that asks for a token, gains nothing by checking its name.
        let any_name = !tokens.is_empty() && !listener.address().ip().is_loopback();
        let hosts = if any_name && self.allow_host.is_empty() { vec!["*".into()] } else { self.allow_host };
        let limits =
            ClientLimits { connections: self.max_connections, streams: self.max_streams, timeout: self.client_timeout };
        Ok((listener, Access { tokens, origins: self.allow_origin, hosts, public_url: self.public_url }, limits))
    }
}
