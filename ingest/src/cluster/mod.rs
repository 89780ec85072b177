//! A node of a cluster. Kafka decides who the members are, and orders each tablet's commands.
//!
//! ```text
//! input topics ─► forwarder ─► the feed: a partition for each tablet ─► feed reader ─► the tablet's worker
//!                                                                          ▲ subscribes
//! the group of nodes ─► supervisor ── starts and stops ─► a follower for each tablet ◄─ checkpoints ◄─ checkpointer
//! ```
//!
//! Every holder of a tablet is a whole replica that follows the feed by itself. So a wrong idea of who holds what
//! costs time, and never an event. Only alerts must come from one holder, which Kafka's transactions see to.

mod checkpointer;
mod control;
mod directory;
mod feed_reader;
mod feed_writer;
mod follower;
mod forwarder;
mod founding;
mod supervisor;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use hexwake_kafka::{Inspector, LogId};
use hexwake_model::{Layout, Offsets, Partition};
use hexwake_store::Store;
use parking_lot::Mutex;

pub use self::checkpointer::Keeper;
pub use self::directory::refuse_part_of_cluster;
use self::feed_reader::Subscription;
use self::feed_writer::FeedWriter;
use self::founding::Joined;
use crate::checkpoints::Hashes;
use crate::command::Feeding;
use crate::config::Cluster;
use crate::fault::{Error, Fault};
use crate::health::Task;
use crate::rules::Pacer;
use crate::shared::Shared;
use crate::watcher::{Feed, Role, Watcher};

/// A parcel costs much more than an event, and so the cluster as a whole sends no more of them when it grows.
const PAUSE_PER_NODE: Duration = Pacer::GATHER;
const MAX_PAUSE: Duration = Duration::from_millis(240);

/// What the threads of a node share.
struct Node {
    shared: Arc<Shared>,
    cluster: Cluster,
    store: Store,
    layout: Layout,
    /// Where the input was first read from.
    begin: Offsets,
    /// The cluster grew from a store, so no tablet may start empty.
    seeded: bool,
    feed: LogId,
    inspector: Inspector,
    /// The addresses in the group of nodes.
    members: Mutex<Vec<String>>,
    subscribe: Sender<Subscription>,
    /// By shard. Whoever takes a checkpoint holds the lock.
    hashes: Mutex<HashMap<u32, Hashes>>,
    /// The tablets that must be restored anew, since their segments in the archive are not the checkpoints'.
    outdated: Mutex<HashSet<u32>>,
}

impl Node {
    fn feed_of(&self, shard: u32) -> Partition {
        Partition { log: self.feed.0, index: shard as i32 }
    }

    /// The time between two rounds of parcels.
    fn pause(&self) -> Duration {
        MAX_PAUSE.min(PAUSE_PER_NODE * self.members.lock().len().max(1) as u32)
    }

    fn is_running(&self) -> bool {
        self.shared.is_running()
    }

    fn spawn(
        self: &Arc<Self>,
        name: impl Into<String>,
        job: impl FnOnce(&Self) -> Result<(), Fault> + Send + 'static,
    ) -> std::thread::JoinHandle<()> {
        let node = self.clone();
        self.shared.health.spawn(name, move || job(&node))
    }
}

/// Starts a node. Its thread ends once its tablets are sealed.
pub fn start(
    shared: &Arc<Shared>,
    cluster: &Cluster,
    keeper: Keeper,
    probe_wanted: Receiver<()>,
) -> Result<Feeding, Error> {
    let config = &shared.config;
    let store = Store::lock(&config.data, &config.store)?;
    directory::refuse_other_cluster(&config.data, &cluster.name)?;
    let transport = Arc::new(FeedWriter::new(&config.kafka, &cluster.name)?);
    let (running, cluster) = (shared.clone(), cluster.clone());
    Ok((transport, vec![shared.health.spawn("node", move || run(running, cluster, store, &keeper, probe_wanted))]))
}

fn run(
    shared: Arc<Shared>,
    cluster: Cluster,
    mut store: Store,
    keeper: &Keeper,
    probe_wanted: Receiver<()>,
) -> Result<(), Fault> {
    let inspector = Inspector::new(&shared.config.kafka)?;
    let join = || founding::join(&shared, &cluster, &mut store, &inspector);
    let Some(Joined { control, config, feed }) = shared.health.retry(Task::Start, || shared.is_running(), join)? else {
        return Ok(());
    };
    let layout = *shared.registry.layout.get_or_init(|| config.layout.unwrap_or_default());
    shared.watermarks.set_feed(feed);
    let role = Role::Node(Feed { topic: cluster.name.feed_topic(), log: feed, partitions: layout.shards as i32 });
    let watcher = Watcher::new(&shared, Inspector::new(&shared.config.kafka)?, role);
    let (subscribe, subscriptions) = crossbeam_channel::bounded(layout.shards as usize);
    let node = Arc::new(Node {
        shared,
        cluster,
        store,
        layout,
        begin: Offsets::from_stored(&config.begin),
        seeded: config.seeded,
        feed,
        inspector,
        members: Mutex::default(),
        subscribe,
        hashes: Mutex::default(),
        outdated: Mutex::default(),
    });
    let _ = keeper.0.set(Arc::downgrade(&node));
    node.spawn("watcher", move |node| watcher.run(&probe_wanted, || node.pause()));
    node.spawn("feed", move |node| feed_reader::run(node, &subscriptions));
    node.spawn("checkpointer", checkpointer::run);
    let forwarder = node.spawn("forwarder", forwarder::run);
    supervisor::run(&node, control)?;
    let _ = forwarder.join();
    Ok(())
}
