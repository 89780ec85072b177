//! `erase`: counts the events that pass a filter, asks, and erases them.

use anyhow::{anyhow, ensure};
use clap::Args;
use hexwake_model::time::{now_ms, parse_instant, parse_zone, rfc3339};
use serde_json::json;

use crate::find::{Names, parameters};
use crate::options::Server;

#[derive(Args)]
pub struct Erase {
    /// Only count
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long, conflicts_with = "dry_run")]
    yes: bool,
    /// For the tablets to catch up, and again to apply it [default: 1m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    names: Names,
    /// From this time on: RFC 3339, Unix time, a date, or relative, as in -15m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Events")]
    from: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Events")]
    to: Option<String>,
    /// Where dates start at midnight, as in Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, help_heading = "Events")]
    timezone: Option<String>,
    /// A condition on attributes, as in "driver = 'ann'"
    #[arg(long, value_name = "CONDITION", allow_hyphen_values = true, help_heading = "Events")]
    r#where: Option<String>,
}

impl Erase {
    pub async fn run(self) -> anyhow::Result<()> {
        let zone = self.timezone.as_deref().map(parse_zone).transpose().map_err(|why| anyhow!("--timezone: {why}"))?;
        // Fixed here, so that a relative time means the same in the count and in the erasure.
        let now_ms = now_ms();
        let instant = |option: &str, text: Option<String>| {
            let parse = |text: String| {
                parse_instant(&text, zone.clone(), now_ms)
                    .map_err(|why| anyhow!("{option} {text:?} is not valid: {why}"))
            };
            anyhow::Ok(text.map(parse).transpose()?.map(|ts_ms| rfc3339(ts_ms).to_string()))
        };
        let (from, to) = (instant("--from", self.from)?, instant("--to", self.to)?);
        let chosen = json!({ "from": from, "to": to, "where": self.r#where, "timeout": self.timeout });
        let (client, filter) = (self.server.client()?, parameters(&[json!(self.names), chosen])?);
        if !self.yes {
            let count = client.erase_events(&filter, true).await?;
            if self.dry_run || count == 0 {
                println!("{count} events match. Nothing was erased");
                return Ok(());
            }
            eprint!("{count} events match. Erase them for good? [y/N] ");
            let answer =
                tokio::task::block_in_place(|| std::io::stdin().lines().next().transpose())?.unwrap_or_default();
            ensure!(
                matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
                "nothing was erased: answer y, or add --yes"
            );
        }
        println!("Erased {} events", client.erase_events(&filter, false).await?);
        Ok(())
    }
}
