//! `export`: saves the stream of `/v1/export` as a file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use futures_util::TryStreamExt;
use hexwake_files::{OutputFormat, count_events};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use crate::find::{Attrs, Filter, Moment, Names, Order, Rows, parameters};
use crate::options::Server;

#[derive(Args)]
pub struct Export {
    /// Its extension picks the format: .parquet, .csv, .jsonl, .geojson or .arrow
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Each object's last event, in place of its history
    #[arg(long)]
    latest: bool,
    /// Give each attribute a typed column of its own, in place of one column of JSON [default: true for CSV, Parquet and Arrow]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    flatten: Option<bool>,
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
        let rows = self.write(format, &draft).await.inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
        std::fs::rename(&draft, &self.output).with_context(|| format!("cannot write {}", self.output.display()))?;
        eprintln!("Wrote {rows} events to {}", self.output.display());
        Ok(())
    }

    /// Returns how many events it wrote.
    async fn write(&self, format: OutputFormat, draft: &Path) -> anyhow::Result<u64> {
        let unwritable = || format!("cannot write {}", draft.display());
        let mut file = File::create(draft).with_context(unwritable)?;
        let layout = json!({ "format": format.extension(), "flatten": self.flatten, "latest": self.latest });
        let chosen = [json!(self.names), json!(self.filter), json!(self.moment), json!(self.attrs)];
        let parameters = parameters(&[&chosen[..], &[json!(self.rows), json!(self.order), layout]].concat())?;
        let (chunks, warnings) = self.server.client()?.export(&parameters).await?;
        warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        let style = ProgressStyle::with_template("{spinner} {bytes}, {bytes_per_sec}")?;
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let mut chunks = std::pin::pin!(chunks);
        while let Some(chunk) =
            chunks.try_next().await.context("the export failed, and the server's log may say why")?
        {
            file.write_all(&chunk).with_context(unwritable)?;
            bar.inc(chunk.len() as u64);
        }
        Ok(count_events(format, File::open(draft)?)?)
    }
}
