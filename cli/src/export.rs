//! `export`: streams a selection to a file, a page at a time.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use hexwake_client::Client;
use hexwake_files::{OutputFormat, Writer};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::find::{Attrs, Filter, Moment, Names, Order, Rows, each_page, parameters};
use crate::options::Server;

#[derive(Args)]
pub struct Export {
    /// Its extension picks the format: .parquet, .csv, .jsonl or .geojson
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Each object's last event, in place of its history
    #[arg(long)]
    latest: bool,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    moment: Moment,
    #[command(flatten)]
    attrs: Attrs,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    order: Order,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let format = OutputFormat::of(&self.output)?;
        // Renamed once whole, so that a failed export never looks like a short one.
        let draft = self.output.with_added_extension("part");
        let file = File::create(&draft).with_context(|| format!("cannot write {}", draft.display()))?;
        let rows = self.write(format, file).await.inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
        std::fs::rename(&draft, &self.output).with_context(|| format!("cannot write {}", self.output.display()))?;
        eprintln!("Wrote {rows} events to {}", self.output.display());
        Ok(())
    }

    async fn write(&self, format: OutputFormat, file: File) -> anyhow::Result<u64> {
        let (client, selection) =
            (self.server.client()?, parameters(&[json!(self.names), json!(self.filter), json!(self.moment)])?);
        let bar = self.progress_bar(&client, selection.clone()).await?;
        let parameters = parameters(&[selection, json!(self.attrs), json!(self.rows), json!(self.order)])?;
        let (route, mut writer) = ([if self.latest { "latest" } else { "events" }], Writer::new(format, file)?);
        each_page(&client, &route, parameters, self.rows.limit, |page| {
            let events = page.events()?;
            writer.write(&events)?;
            bar.inc(events.len() as u64);
            Ok(events.len() as u64)
        })
        .await?;
        writer.finish()?;
        Ok(bar.position())
    }

    async fn progress_bar(&self, client: &Client, mut selection: Value) -> anyhow::Result<ProgressBar> {
        let bar = ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear);
        selection["count"] = if self.latest { "latest" } else { "events" }.into();
        selection["timeout"] = "2s".into();
        // The total only serves the bar, so it is not worth a long wait or a failure.
        let total = if bar.is_hidden() { None } else { client.count(selection).await.ok() };
        total.inspect(|total| bar.set_length(self.rows.limit.unwrap_or(u64::MAX).min(*total)));
        let template = if total.is_some() {
            "{bar:32} {human_pos} of {human_len} events, {eta} left"
        } else {
            "{spinner} {human_pos} events"
        };
        Ok(bar.with_style(ProgressStyle::with_template(template)?))
    }
}
