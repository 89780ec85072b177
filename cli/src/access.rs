//! The options that say where a server listens, and who may talk to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::http::Uri;
use clap::{Args, value_parser};
use hexwake_model::time::parse_duration;
use hexwake_net::{Listener, Secret};
use hexwake_query::{Access, AuditLog, ClientLimits, OpenId, Scope};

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
pub struct SigningKeys {
    /// The keys of signed tokens, comma-separated. The first signs, and all verify. Prefer the variable
    #[arg(long, value_name = "KEYS", hide_default_value = true)]
    token_keys: Option<String>,
}

impl SigningKeys {
    pub fn parse(&self) -> anyhow::Result<Vec<Secret>> {
        let texts = self.token_keys.iter().flat_map(|keys| keys.split(','));
        let keys: Vec<_> =
            texts.filter_map(|key| secret("a key in --token-keys", Some(key)).transpose()).collect::<Result<_, _>>()?;
        if keys.iter().any(|key| key.expose().len() < 32) {
            tracing::warn!("anyone with a token can guess a short signing key: make one with `openssl rand -hex 32`");
        }
        Ok(keys)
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
    #[command(flatten)]
    keys: SigningKeys,
    /// Also accept the tokens of this OpenID Connect provider, written as their `iss` is
    #[arg(long, value_name = "URL")]
    oidc_issuer: Option<String>,
    /// The `aud` that its tokens must have
    #[arg(long, value_name = "TEXT")]
    oidc_audience: Option<String>,
    /// The claim of its tokens that has a user's roles, such as roles or realm_access.roles
    #[arg(long, value_name = "NAME")]
    oidc_rights_claim: Option<String>,
    /// Its key set [default: as its discovery document says]
    #[arg(long, value_name = "URL")]
    oidc_keys: Option<String>,
    /// Append the audit log to this file, as JSON Lines [default: the ordinary log]
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// Put every request in the audit log, and not only erasures, changes of fences, sweeps, backups and exports
    #[arg(long)]
    audit_all: bool,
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
    fn provider(&self) -> anyhow::Result<Option<OpenId>> {
        let needed = [&self.oidc_issuer, &self.oidc_audience, &self.oidc_rights_claim].map(Option::clone);
        let (issuer, audience, rights_claim) = match needed {
            [None, None, None] if self.oidc_keys.is_none() => return Ok(None),
            [Some(issuer), Some(audience), Some(rights_claim)] => (issuer, audience, rights_claim),
            _ => anyhow::bail!(
                "an OpenID Connect provider needs all of --oidc-issuer, --oidc-audience and --oidc-rights-claim, \
                 which names the claim with a user's roles"
            ),
        };
        let source = self.oidc_keys.as_ref().unwrap_or(&issuer);
        let is_safe = |url: Uri| {
            url.scheme_str() == Some("https") || matches!(url.host(), Some("localhost" | "127.0.0.1" | "[::1]"))
        };
        ensure!(
            source.parse().is_ok_and(is_safe),
            "keys from {source:?} could be forged on their way: use an https URL"
        );
        Ok(Some(OpenId { issuer, audience, rights_claim, keys_url: self.oidc_keys.clone() }))
    }

    pub async fn listen(self) -> anyhow::Result<(Listener, Access, ClientLimits)> {
        let (provider, mut tokens) = (self.provider()?, Vec::new());
        for (scope, option, text) in [
            (Scope::Admin, "--admin-token", self.admin_token),
            (Scope::Write, "--write-token", self.write_token),
            (Scope::Read, "--read-token", self.read_token),
        ] {
            tokens.extend(secret(option, text.as_deref())?.map(|token| (scope, token)));
        }
        ensure!(!self.client_timeout.is_zero(), "--client-timeout must be more than zero");
        let audit = AuditLog { file: self.audit_log, all: self.audit_all };
        audit.check().context("cannot write to --audit-log")?;
        let (signing_keys, origins, hosts) = (self.keys.parse()?, self.allow_origin, self.allow_host);
        let mut access = Access { tokens, signing_keys, provider, audit, origins, hosts, public_url: self.public_url };
        let listener =
            self.exposure.listen(&self.listen, (!access.needs_token()).then_some("HEXWAKE_ADMIN_TOKEN")).await?;
        // A server that is meant to be reached, and that asks for a token, gains nothing by checking its name.
        if access.needs_token() && !listener.address().ip().is_loopback() && access.hosts.is_empty() {
            access.hosts.push("*".into());
        }
        let limits =
            ClientLimits { connections: self.max_connections, streams: self.max_streams, timeout: self.client_timeout };
        Ok((listener, access, limits))
    }
}
