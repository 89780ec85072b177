//! How a node finds its cluster or founds it, from nothing or from the store of one machine.

use hexwake_kafka::{Inspector, LogId};
use hexwake_model::{Offsets, Partition};
use hexwake_store::backup::FROM_BACKUP;
use hexwake_store::{Options, Store, Writer};

use super::control::{Charter, Control, VERSION};
use super::{Cluster, MAX_PARCEL_BYTES, checkpointer};
use crate::fault::{Failure, Fault};
use crate::{Config, Start, erasures};

/// More than on one machine, so that they can spread evenly over a few nodes.
const DEFAULT_SHARDS: u32 = 16;

fn refusal(detail: String) -> Failure {
    Failure::Fault(Fault { cause: "settings", detail })
}

/// Also returns the identity of the feed.
pub fn join(
    config: &Config,
    cluster: &Cluster,
    store: &mut Store,
    inspector: &Inspector,
) -> Result<(Control, Charter, LogId), Failure> {
    let name = &cluster.name;
    inspector.ensure_compacted_topic(&name.control_topic())?;
    let control = Control::read(config, name.control_topic())?;
    let joined = charter(config, cluster, store, inspector, &control).and_then(|charter| {
        let layout = charter.layout.unwrap_or_default();
        let partitions = inspector.ensure_lasting_topic(&name.feed_topic(), layout.shards as i32, MAX_PARCEL_BYTES)?;
        if partitions < layout.shards as i32 {
            return Err(refusal(format!("the topic {:?} needs {} partitions", name.feed_topic(), layout.shards)));
        }
        let feed = inspector.log_id(&name.feed_topic())?;
        store.join(&name.to_string(), layout).map_err(|error| refusal(error.to_string()))?;
        let _ = std::fs::remove_file(config.data.join(FROM_BACKUP));
        Ok((charter, feed))
    });
    match joined {
        Ok((charter, feed)) => Ok((control, charter, feed)),
        Err(failure) => {
            control.close();
            Err(failure)
        }
    }
}

fn charter(
    config: &Config,
    cluster: &Cluster,
    store: &mut Store,
    inspector: &Inspector,
    control: &Control,
) -> Result<Charter, Failure> {
    let stands_alone = store.layout().is_some() && store.cluster()?.is_none();
    let mut ends = Offsets::default();
    for topic in &config.topics {
        let (count, log) = (inspector.ensure_topic(&topic.name)?, inspector.log_id(&topic.name)?);
        ends.extend((0..).map(|index| Partition { log: log.0, index }).zip(inspector.ends(&topic.name, count)?));
    }
    if stands_alone && erasures::is_from_backup(config) {
        // Those who restore its checkpoints could not tell that it must not do without them.
        erasures::read(config, inspector)?;
    }
    let Some(charter) = control.known.charter.clone() else {
        let options = Options { shards: config.store.shards.or(Some(DEFAULT_SHARDS)), ..config.store.clone() };
        let layout = store.layout().map_or_else(|| options.layout(), Ok)?;
        let begin = match (stands_alone, config.start) {
            (true, _) => seed(config, cluster, store)?,
            (false, Start::Latest) => ends,
            (false, Start::Earliest) => Offsets::default(),
        };
        let founder = cluster.address.clone();
        control.propose(Charter {
            version: VERSION,
            layout: Some(layout),
            begin: begin.to_wire(),
            seeded: stands_alone,
            founder,
        })?;
        return Err(Failure::Passing(format!("the cluster {} is being founded", cluster.name)));
    };
    if charter.version != VERSION {
        return Err(refusal(format!(
            "the cluster has format version {}, and this Hexwake reads {VERSION}: use a newer Hexwake",
            charter.version
        )));
    }
    if stands_alone && !(charter.seeded && charter.founder == cluster.address) {
        return Err(refusal(format!(
            "{} holds a store of its own, and the cluster {} exists without it: join with an empty --data, or start this node first under a new name",
            config.data.display(),
            cluster.name
        )));
    }
    Ok(charter)
}

/// Takes the first checkpoint of every tablet, and returns the offsets that they all have.
fn seed(config: &Config, cluster: &Cluster, store: &mut Store) -> Result<Offsets, Failure> {
    let mut writers = store.all_tablets()?;
    tracing::info!(
        "founding the cluster {} on the {} tablets in {}",
        cluster.name,
        writers.len(),
        config.data.display()
    );
    for writer in &mut writers {
        writer.freeze(writer.sealed_complete_at_ms())?.write()?;
        checkpointer::take(config, cluster, writer.tablet(), None, &mut Default::default())
            .map_err(Failure::Passing)?;
    }
    Ok(Offsets::slowest(writers.iter().map(Writer::applied)))
}
