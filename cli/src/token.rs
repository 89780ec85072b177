//! `token`: signs a token, without asking a server.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use hexwake_model::time::{now_ms, parse_duration, parse_instant};
use hexwake_model::{check_id, check_kind};
use hexwake_query::{Limits, Scope};

use crate::access::SigningKeys;

#[derive(Args)]
pub struct Token {
    /// Whose it is, as the audit log will say
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Any of read, write and admin, comma-separated. Each gives only itself, but admin gives all
    #[arg(long, required = true, value_delimiter = ',')]
    scope: Vec<Scope>,
    /// How long it lasts, such as 1h or 90d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    expires: Duration,
    /// Only these kinds, comma-separated
    #[arg(long, value_delimiter = ',', help_heading = "Limits")]
    kind: Option<Vec<String>>,
    /// Only this id. Repeat it for several
    #[arg(long, allow_hyphen_values = true, help_heading = "Limits")]
    id: Option<Vec<String>>,
    /// Only ids that start with this, such as the group ateam/
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new(), help_heading = "Limits")]
    id_prefix: Option<String>,
    /// Only events from this time on: RFC 3339, Unix time, a date, or relative to the signing, as in -15m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Limits")]
    from: Option<String>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Limits")]
    to: Option<String>,
    /// Only these attributes, comma-separated. An empty list gives none
    #[arg(long, value_name = "NAMES", allow_hyphen_values = true, help_heading = "Limits")]
    attrs: Option<String>,
    #[command(flatten)]
    keys: SigningKeys,
}

impl Token {
    pub fn run(self) -> anyhow::Result<()> {
        let keys = self.keys.parse()?;
        let key = keys.first().context("there is no key to sign with: set HEXWAKE_TOKEN_KEYS, as on the server")?;
        self.kind.iter().flatten().try_for_each(|kind| check_kind(kind))?;
        self.id.iter().flatten().try_for_each(|id| check_id(id))?;
        ensure!(self.expires >= Duration::from_secs(1), "--expires must be at least 1s");
        let now_ms = now_ms();
        let instant = |option: &str, text: Option<String>| {
            text.map(|text| {
                parse_instant(&text, None, now_ms).map_err(|why| anyhow!("{option} {text:?} is not valid: {why}"))
            })
            .transpose()
        };
        let (from_ms, to_ms) = (instant("--from", self.from)?, instant("--to", self.to)?);
        ensure!(from_ms.zip(to_ms).is_none_or(|(from_ms, to_ms)| from_ms < to_ms), "--from must be before --to");
        let names =
            |list: String| list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
        let limits = Limits {
            kind: self.kind,
            id: self.id,
            id_prefix: self.id_prefix,
            from_ms,
            to_ms,
            attrs: self.attrs.map(names),
        };
        let expires_s = (now_ms + self.expires.as_millis() as i64) / 1000;
        println!("{}", hexwake_query::sign(key, &self.name, &self.scope, expires_s, &limits));
        Ok(())
    }
}
