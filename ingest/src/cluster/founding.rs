//! How a node finds its cluster or founds it, from nothing or from the store of one machine.

use hexwake_kafka::{Inspector, LogId};
use hexwake_model::Offsets;
use hexwake_model::stored::ClusterConfig;
use hexwake_rpc::check_protocol;
use hexwake_store::backup::FROM_BACKUP;
use hexwake_store::{Options, Positions, Store};

use super::control::{Control, VERSION};
use super::{Cluster, checkpointer, directory};
use crate::fault::{Cause, Failure};
use crate::rules::Start;
use crate::shared::Shared;
use crate::{erasures, publishing};

/// More than on one machine, so that they can spread evenly over a few nodes.
const DEFAULT_SHARDS: u32 = 16;

pub struct Joined {
    pub control: Control,
    pub config: ClusterConfig,
    pub feed: LogId,
}

fn refusal(detail: String) -> Failure {
    Cause::Settings.because(detail).into()
}

pub fn join(shared: &Shared, cluster: &Cluster, store: &mut Store, inspector: &Inspector) -> Result<Joined, Failure> {
    let (config, name) = (&*shared.config, &cluster.name);
    inspector.ensure_compacted_topic(&name.control_topic())?;
    let control = Control::read(config, name.control_topic())?;
    let joined = find_or_found(shared, cluster, store, inspector, &control).and_then(|found| {
        // The nodes that are there go on, and the one that comes says why it cannot.
        for member in inspector.members(&name.nodes_group())?.iter().filter(|member| **member != cluster.address) {
            if let Some(stated) = control.known.protocols.get(member) {
                check_protocol(&format!("the node {member}"), *stated).map_err(Failure::Transient)?;
            }
        }
        let layout = found.layout.unwrap_or_default();
        let partitions = inspector.ensure_lasting_topic(&name.feed_topic(), layout.shards as i32)?;
        if partitions < layout.shards as i32 {
            return Err(refusal(format!("the topic {:?} needs {} partitions", name.feed_topic(), layout.shards)));
        }
        let feed = inspector.log_id(&name.feed_topic())?;
        store.check_layout(layout).map_err(|error| refusal(format!("cannot join the cluster {name}: {error}")))?;
        // Marked first, so that a crash cannot leave a directory that passes for a whole store.
        directory::mark(&config.data, name)?;
        store.adopt(layout)?;
        let _ = std::fs::remove_file(config.data.join(FROM_BACKUP));
        Ok((found, feed))
    });
    match joined {
        Ok((config, feed)) => Ok(Joined { control, config, feed }),
        Err(failure) => {
            control.close();
            Err(failure)
        }
    }
}

fn find_or_found(
    shared: &Shared,
    cluster: &Cluster,
    store: &mut Store,
    inspector: &Inspector,
    control: &Control,
) -> Result<ClusterConfig, Failure> {
    let config = &*shared.config;
    let stands_alone = store.layout().is_some() && directory::cluster_of(&config.data)?.is_none();
    let mut ends = Offsets::default();
    for topic in &config.topics {
        inspector.ensure_topic(&topic.name)?;
        ends.extend(config.describe(inspector, &topic.name)?.ends().iter());
    }
    let Some(found) = control.known.config.clone() else {
        let options = Options { shards: config.store.shards.or(Some(DEFAULT_SHARDS)), ..config.store.clone() };
        let layout = store.layout().map_or_else(|| options.layout(), Ok)?;
        let begin = match (stands_alone, config.start) {
            (true, _) => seed(shared, cluster, store, inspector)?,
            (false, Start::Latest) => ends,
            (false, Start::Earliest) => Offsets::default(),
        };
        control.propose(ClusterConfig {
            version: VERSION,
            layout: Some(layout),
            begin: begin.to_stored(),
            seeded: stands_alone,
            founder: cluster.address.clone(),
        })?;
        return Err(Failure::Transient(format!("the cluster {} is being founded", cluster.name)));
    };
    if !(1..=VERSION).contains(&found.version) {
        return Err(refusal(format!(
            "the cluster has format version {}, and this Hexwake reads up to {VERSION}: use a newer Hexwake",
            found.version
        )));
    }
    if stands_alone && !(found.seeded && found.founder == cluster.address) {
        return Err(refusal(format!(
            "{} holds a store of its own, and the cluster {} exists without it: join with an empty --data, or start this node first under a new name",
            config.data.display(),
            cluster.name
        )));
    }
    Ok(found)
}

/// Takes the first checkpoint of every tablet, and returns where the cluster must begin to read.
fn seed(shared: &Shared, cluster: &Cluster, store: &mut Store, inspector: &Inspector) -> Result<Offsets, Failure> {
    let config = &*shared.config;
    // Only this node knows if the store is from a backup, so the checkpoints must have the erasures and alerts since.
    let erasures = erasures::read(shared, inspector)?;
    let mut writers = store.all_tablets()?;
    tracing::info!(
        "founding the cluster {} on the {} tablets in {}",
        cluster.name,
        writers.len(),
        config.data.display()
    );
    writers.iter_mut().try_for_each(|writer| writer.recall(&erasures))?;
    let tablets = Vec::from_iter(writers.iter().map(|writer| writer.tablet().clone()));
    let tell = |shard: u32, step| Ok(writers[shard as usize].recover(&step)?);
    publishing::recover(config, &shared.alerts.state_topic, inspector, &tablets, tell)?;
    for writer in &mut writers {
        writer.freeze(writer.sealed_complete_at_ms())?.write()?;
        checkpointer::take(config, cluster, (writer.tablet(), None), &mut Default::default(), |_| Default::default())
            .map_err(Failure::Transient)?;
    }
    let store = Positions::slowest(&Vec::from_iter(writers.iter().map(|writer| writer.positions().clone())));
    Ok(store.applied.held_back_by(&store.unreported))
}
