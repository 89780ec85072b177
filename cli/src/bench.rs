//! The hidden commands that the benchmarks use. They are not a stable interface.

use std::io::{BufRead, BufWriter};
use std::path::PathBuf;

use clap::Args;
use hexwake_loadgen::Scenario;
use hexwake_model::decode::{Decoder, RecordContext};
use hexwake_model::object_hash;
use hexwake_store::{Batch, Options, Origin};

use crate::servers::DEFAULT_HEAD_MIB;

const BATCH_BYTES: usize = 128 << 10;

#[derive(Args)]
pub struct Events {
    #[arg(long, value_enum, default_value = "city")]
    scenario: Scenario,
    #[arg(long)]
    objects: Option<u32>,
    #[arg(long)]
    events: u64,
}

impl Events {
    pub fn run(self) -> anyhow::Result<()> {
        let (objects, out) = (
            self.objects.unwrap_or(self.scenario.objects()),
            BufWriter::with_capacity(1 << 16, std::io::stdout().lock()),
        );
        Ok(hexwake_loadgen::write_history(self.scenario, objects, self.events, out)?)
    }
}

#[derive(Args)]
pub struct Load {
    #[arg(long)]
    data: PathBuf,
    #[arg(long)]
    resolution: Option<u32>,
    #[arg(long, default_value_t = DEFAULT_HEAD_MIB)]
    head_mib: u32,
}

impl Load {
    /// Does to each line of the input what ingest does to a record, up to merging the periods, on one thread.
    pub fn run(self) -> anyhow::Result<()> {
        let writers = hexwake_store::open(&self.data, &Options { resolution: self.resolution, ..Options::default() })?;
        let (layout, head_bytes) = (writers[0].tablet().layout(), ((self.head_mib as usize) << 20) / writers.len());
        let mut tablets: Vec<_> = writers.into_iter().map(|writer| (writer, Batch::default())).collect();
        let (mut input, mut line, mut decoder) = (std::io::stdin().lock(), Vec::new(), Decoder::default());
        while input.read_until(b'\n', &mut line)? > 0 {
            let mut shard = Ok(0);
            decoder.record(&line, RecordContext::default(), |event| {
                shard = event.map(|event| {
                    let hash = object_hash(event.kind, event.id);
                    tablets[layout.shard_of(hash) as usize].1.push(event, hash, Origin::NOWHERE);
                    layout.shard_of(hash) as usize
                });
            });
            let (writer, batch) = &mut tablets[shard?];
            if batch.bytes() >= BATCH_BYTES {
                writer.apply(&std::mem::take(batch))?;
                if writer.head_bytes() >= head_bytes {
                    writer.freeze(None)?.write()?;
                }
            }
            line.clear();
        }
        for (mut writer, batch) in tablets {
            writer.apply(&batch)?;
            writer.freeze(None)?.write()?;
            writer.tablet().periods_to_merge(true).into_iter().try_for_each(|period| writer.tablet().merge(period))?;
            writer.close(None)?;
        }
        Ok(())
    }
}
