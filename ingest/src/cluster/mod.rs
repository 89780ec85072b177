//! A node of a cluster. Kafka decides who the members are, and orders each tablet's input.
//!
//! ```text
//! input topics ─► forwarder ─► the feed: a partition for each tablet ─► a keeper for each tablet held ─► its worker
//!                                                                        ▲ starts and stops    ▲ restores
//! the group of nodes ─► supervisor ──────────────────────────────────────┘      archive ◄─ checkpointer
//! ```
//!
//! Every holder of a tablet is a whole replica that follows the feed by itself. So nothing needs fencing: a wrong
//! idea of who holds what costs time, and never an event.

mod archive;
mod checkpointer;
mod control;
mod feed;
mod forwarder;
mod founding;
mod keeper;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use hexwake_kafka::cluster::ClusterName;
use hexwake_kafka::{Context, Inspector, LogId};
use hexwake_model::{Layout, Offsets, Partition};
use hexwake_store::Store;
use parking_lot::Mutex;
use rdkafka::producer::FutureProducer;
use tokio_util::sync::CancellationToken;

pub use self::archive::Archive;
use crate::Config;
use crate::fault::{Failure, Fault};
use crate::holdings::Holdings;
use crate::rejections::Rejections;
use crate::watcher::Watcher;

/// A parcel holds its share of at least one whole record, and a record may have 32 MiB.
const MAX_PARCEL_BYTES: usize = 64 << 20;
/// A parcel costs much more than an event, and so the cluster as a whole sends no more of them when it grows.
const PAUSE_PER_NODE: Duration = Duration::from_millis(60);
const MAX_PAUSE: Duration = Duration::from_millis(240);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct Cluster {
    pub name: ClusterName,
    /// Where query processes reach this node. It is also what the node is known by.
    pub address: String,
    pub replicas: usize,
    pub archive: Archive,
    pub checkpoint_every: Duration,
}

/// What the threads of a node share.
struct Node {
    config: Arc<Config>,
    cluster: Cluster,
    store: Store,
    layout: Layout,
    /// Where the input was first read from.
    begin: Offsets,
    /// The cluster grew from a store, so no tablet may start empty.
    seeded: bool,
    feed: LogId,
    holdings: Arc<Holdings>,
    inspector: Inspector,
    /// The addresses in the group of nodes.
    members: Mutex<Vec<String>>,
    subscribe: Sender<feed::Subscription>,
    stop: CancellationToken,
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
        !self.stop.is_cancelled() && self.holdings.progress.fault().is_none()
    }
}

pub fn feed_producer(config: &Config) -> hexwake_kafka::Result<FutureProducer<Context>> {
    let max_bytes = MAX_PARCEL_BYTES.to_string();
    let settings = [
        ("linger.ms", "1"),
        // Parcels are packed already, and a broker unpacks each compressed one to check it.
        ("compression.type", "none"),
        ("message.timeout.ms", "10000"),
        ("message.max.bytes", &*max_bytes),
        ("allow.auto.create.topics", "false"),
    ];
    config.kafka.producer(Context::default(), &settings)
}

/// Tries until it works, or is of no more use. `note` hears of each failure that may pass.
fn persist<T>(
    wanted: impl Fn() -> bool,
    note: impl Fn(String),
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<Option<T>, Fault> {
    let mut attempts = 0;
    while wanted() {
        match attempt() {
            Ok(done) => return Ok(Some(done)),
            Err(Failure::Fault(fault)) => return Err(fault),
            Err(Failure::Passing(why)) => {
                // A new topic or a change of leaders fails once or twice, which is no news.
                attempts += 1;
                if attempts % 30 == 3 {
                    tracing::warn!("{why}; trying again");
                }
                note(why);
                std::thread::sleep(RETRY_PAUSE);
            }
        }
    }
    Ok(None)
}

/// Runs a node until `stop`, and returns once its tablets are sealed.
pub fn run(
    config: Arc<Config>,
    mut store: Store,
    holdings: Arc<Holdings>,
    rejections: Arc<Rejections>,
    probe_wanted: Receiver<()>,
    stop: CancellationToken,
) -> Result<(), Fault> {
    let (cluster, progress) = (config.cluster.clone().expect("this is a node"), holdings.progress.clone());
    let inspector = Inspector::new(&config.kafka)?;
    let found = || founding::join(&config, &cluster, &mut store, &inspector);
    let Some((control, charter, feed)) = persist(|| !stop.is_cancelled(), |why| progress.note_trouble(why), found)?
    else {
        return Ok(());
    };
    let layout = *holdings.layout.get_or_init(|| charter.layout.unwrap_or_default());
    progress.set_feed(feed);
    let watcher = Watcher::of_node(config.clone(), Inspector::new(&config.kafka)?, stop.clone(), feed, layout);
    let (subscribe, subscriptions) = crossbeam_channel::bounded(layout.shards as usize);
    let (begin, seeded, members) = (Offsets::from_wire(&charter.begin), charter.seeded, Mutex::default());
    let node = Arc::new(Node {
        config,
        cluster,
        store,
        layout,
        begin,
        seeded,
        feed,
        holdings,
        inspector,
        members,
        subscribe,
        stop,
    });
    let [watching, feeding, forwarding, checkpointing] = [(); 4].map(|()| node.clone());
    progress.spawn("watcher".into(), move |progress| watcher.run(&probe_wanted, progress, || watching.pause()));
    progress.spawn("feed".into(), move |_| feed::run(&feeding, &subscriptions));
    let forwarder = progress.spawn("forwarder".into(), move |_| forwarder::run(&forwarding, rejections));
    progress.spawn("checkpointer".into(), move |_| checkpointer::run(&checkpointing));
    let supervised = supervisor::run(&node, control);
    if supervised.is_ok() {
        let _ = forwarder.join();
    }
    supervised
}
