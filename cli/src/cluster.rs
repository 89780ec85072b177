//! The options of a node, and `reshard`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::{Args, value_parser};
use hexwake_ingest::{Checkpoints, Cluster};
use hexwake_kafka::cluster::ClusterName;
use hexwake_model::time::parse_duration;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::options::ShardBy;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct NodeOptions {
    /// Be a node of this cluster. The first node founds it
    #[arg(long, value_name = "NAME")]
    cluster: Option<ClusterName>,
    /// Where all nodes keep checkpoints: file:///DIRECTORY, or s3://BUCKET/PREFIX with AWS_ACCESS_KEY_ID, AWS_REGION and the like
    #[arg(long, value_name = "URL")]
    checkpoints: Option<String>,
    /// Where query processes reach this node. It keeps its tablets as long as this stays the same [default: --listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// How many nodes hold each tablet
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    replicas: u8,
    /// How often each tablet is checkpointed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    checkpoint_every: Duration,
}

impl NodeOptions {
    pub fn cluster(self, listening: SocketAddr) -> anyhow::Result<Option<Cluster>> {
        let Some(name) = self.cluster else {
            ensure!(
                self.checkpoints.is_none() && self.replicas == 1,
                "--checkpoints and --replicas need --cluster NAME"
            );
            return Ok(None);
        };
        let url =
            self.checkpoints.context("--cluster needs --checkpoints URL, in a place that every node can reach")?;
        let checkpoints = Checkpoints::new(&url, &name.to_string())
            .map_err(|why| anyhow!("cannot use --checkpoints {url}: {why}"))?;
        let own = (!listening.ip().is_unspecified()).then(|| listening.to_string());
        let address = self
            .advertise
            .or(own)
            .with_context(|| format!("others cannot connect to {listening}: add --advertise HOST:PORT"))?;
        let has_port = address.parse::<axum::http::uri::Authority>().is_ok_and(|address| address.port().is_some());
        ensure!(has_port, "--advertise {address:?} is not an address: use HOST:PORT");
        Ok(Some(Cluster {
            name,
            address,
            replicas: self.replicas.into(),
            checkpoints,
            checkpoint_every: self.checkpoint_every,
        }))
    }
}

#[derive(Args)]
pub struct Reshard {
    /// A backup, or the directory of a store that is not running. It is not changed
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// A new or empty directory for the tablets
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The new number of tablets [default: as it is]
    #[arg(long, value_name = "N")]
    shards: Option<u32>,
    /// What picks an object's tablet [default: as it is]
    #[arg(long, value_enum)]
    shard_by: Option<ShardBy>,
    /// The new H3 resolution of the area rows [default: as it is]
    #[arg(long, value_name = "R")]
    resolution: Option<u32>,
    /// The new period [default: as it is]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    period: Option<Duration>,
}

impl Reshard {
    pub fn run(self) -> anyhow::Result<()> {
        hexwake_ingest::refuse_part_of_cluster(&self.from).context("no store was made")?;
        let (shards, period_ms) = (self.shards, self.period.map(|period| period.as_millis() as i64));
        let by_group = self.shard_by.map(|shard_by| shard_by == ShardBy::Group);
        let options =
            hexwake_store::Options { shards, resolution: self.resolution, period_ms, by_group, ..Default::default() };
        let style = ProgressStyle::with_template("{bar:24} {human_pos} of {human_len} events, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let show = move |copied, total| {
            bar.set_length(total);
            bar.set_position(copied);
        };
        let events = hexwake_store::reshard(&self.from, &self.data, &options, show).context("no store was made")?;
        let tablets = shards.map(|shards| format!("{shards} tablets in ")).unwrap_or_default();
        println!("Copied {events} events into {tablets}{}", self.data.display());
        Ok(())
    }
}
