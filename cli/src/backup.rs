//! `backup`, `restore` and `verify`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use hexwake_store::backup;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::task::block_in_place;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::options::{DEFAULT_DATA, Server};

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    server: Server,
    /// A new or empty directory on this machine
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        backup::check_empty(&self.to)?;
        let archive = SyncIoBridge::new(StreamReader::new(Box::pin(self.server.client()?.backup().await?)));
        let style = ProgressStyle::with_template("{spinner} {bytes}, {bytes_per_sec}")?;
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        block_in_place(|| backup::unpack(bar.wrap_read(archive), &self.to)).context("no backup was made")?;
        drop(bar);
        println!("Backed up to {}", self.to.display());
        Ok(())
    }
}

#[derive(Args)]
pub struct Restore {
    /// The directory of the backup, which is verified first and is not changed
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// A new or empty directory for the tablets
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
}

impl Restore {
    pub fn run(self) -> anyhow::Result<()> {
        backup::check_empty(&self.data)?;
        let events = verify(&self.from).context("nothing was restored")?;
        backup::restore(&self.from, &self.data).context("nothing was restored")?;
        println!(
            "Restored {events} events to {}. Start Hexwake on it, and it catches up from Kafka",
            self.data.display()
        );
        Ok(())
    }
}

#[derive(Args)]
pub struct Verify {
    /// A backup, or the directory of a store that is not running
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
}

impl Verify {
    pub fn run(self) -> anyhow::Result<()> {
        println!("{} is sound, with {} events", self.data.display(), verify(&self.data)?);
        Ok(())
    }
}

/// Says how each tablet fares, and returns the number of events.
fn verify(dir: &Path) -> anyhow::Result<u64> {
    hexwake_ingest::refuse_part_of_cluster(dir)?;
    let (mut total, mut damaged) = (0, Vec::new());
    for (shard, outcome) in hexwake_store::verify(dir)?.enumerate() {
        match outcome {
            Ok(events) => {
                eprintln!("tablet {shard}: {events} events");
                total += events;
            }
            Err(error) => {
                eprintln!("tablet {shard}: {error}");
                damaged.push(shard);
            }
        }
    }
    ensure!(damaged.is_empty(), "tablets {damaged:?} of {} are damaged", dir.display());
    Ok(total)
}
