//! Gives the demo fleet a past.

use std::path::Path;

use hexwake_loadgen::Demo;
use hexwake_model::object_hash;
use hexwake_store::{Batch, Options, Origin, Store};

const BATCH_BYTES: usize = 1 << 20;

/// Writes to the tablets directly, so that all is there when the server starts. Only a new store gets it.
pub fn write_history(demo: &mut Demo, data: &Path, options: &Options) -> hexwake_store::Result<()> {
    let mut store = Store::lock(data, options)?;
    if store.layout().is_some() {
        return Ok(());
    }
    let writers = store.all_tablets()?;
    let layout = writers[0].tablet().layout();
    let mut tablets = Vec::from_iter(writers.into_iter().map(|writer| (writer, Batch::default())));
    demo.history(|event| {
        let hash = object_hash(event.kind, event.id);
        let (writer, batch) = &mut tablets[layout.shard_with_hash(hash, event.id) as usize];
        batch.push(event, hash, Origin::NOWHERE);
        if batch.bytes() < BATCH_BYTES { Ok(()) } else { writer.apply(&std::mem::take(batch)).map(drop) }
    })?;
    tablets.into_iter().try_for_each(|(mut writer, batch)| writer.apply(&batch).and_then(|_| writer.close(None)))
}
