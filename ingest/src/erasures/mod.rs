//! Erases objects and events, for good.

mod eraser;
mod topic;

use std::sync::Arc;

use hexwake_kafka::Inspector;
use hexwake_store::backup::FROM_BACKUP;

pub use self::eraser::Eraser;
pub use self::topic::{bounds, conceal_old_records, read};
use crate::config::Config;
use crate::fault::Failure;
use crate::shared::Shared;
use crate::worker::Request;

/// Such a store must not be read until it has been told of the erasures since its backup.
pub fn is_from_backup(config: &Config) -> bool {
    config.data.join(FROM_BACKUP).exists()
}

/// Tells tablets that are open already of every erasure. It must come before their first command.
pub fn recall(shared: &Shared, inspector: &Inspector) -> Result<(), Failure> {
    let erasures: Arc<[_]> = read(shared, inspector)?.into();
    for shard in shared.registry.shards() {
        let told = shared.registry.ask(shard, |done| Request::Recall { erasures: erasures.clone(), done });
        futures_executor::block_on(told).map_err(Failure::Transient)?;
    }
    Ok(())
}
