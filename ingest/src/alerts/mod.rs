//! How the alerts of a process stand, and the topic of their state.

mod state_topic;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

pub use self::state_topic::{StateTopic, split};
use crate::config::Config;

/// A change of Kafka's leaders holds alerts up for a moment, which is no problem yet.
const PATIENCE: Duration = Duration::from_secs(2);
const STOP_WAIT: Duration = Duration::from_secs(1);

/// What the publishers of a process share.
pub struct Alerts {
    pub state_topic: StateTopic,
    /// The tablets whose alerts this process should publish. A wrong idea of that costs time, and never an alert.
    pub leading: Mutex<BTreeSet<u32>>,
    /// By shard: since when a publisher has been trying, and why it has not succeeded.
    pub attempts: Mutex<BTreeMap<u32, (Instant, String)>>,
    /// Each transaction holds it for reading.
    pub transactions: RwLock<()>,
}

impl Alerts {
    pub fn new(config: &Config) -> Self {
        Self {
            state_topic: StateTopic::new(config),
            leading: Mutex::default(),
            attempts: Mutex::default(),
            transactions: RwLock::default(),
        }
    }

    pub fn is_leading(&self, shard: u32) -> bool {
        self.leading.lock().contains(&shard)
    }

    /// Why the tablet's alerts wait, if they have done so for more than a moment.
    pub fn problem(&self, shard: u32) -> Option<String> {
        let attempts = self.attempts.lock();
        let (since, why) = attempts.get(&shard).filter(|(since, _)| since.elapsed() > PATIENCE)?;
        Some(format!("alerts have not been delivered for {} s, and wait: {why}", since.elapsed().as_secs()))
    }

    /// A transaction that is left open hides all later alerts until it times out, so a stop waits a moment for them.
    pub fn finish_transactions(&self) {
        drop(self.transactions.try_write_for(STOP_WAIT));
    }
}
