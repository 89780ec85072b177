//! How complete each tablet is. One mechanism gives both the lag and strong reads.
//!
//! A probe asks Kafka for the ends of all partitions. A tablet that has applied those ends holds all that
//! was acknowledged when the probe was sent: it is complete as of then. Its lag is the time since, and a
//! strong read waits until that moment is no earlier than its own start. Nothing rests on the clocks of
//! producers, and without a broker the lag simply grows.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use hexwake_kafka::LogId;
use hexwake_model::time::now_ms;
use hexwake_model::{Offsets, Partition};
use hexwake_store::Writer;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Beyond this, every other waiting probe is dropped, which can only overstate the lag.
const MAX_PROBES: usize = 1024;

/// What a read waits for.
#[derive(Debug, Default)]
pub struct Barrier {
    pub complete_at: Option<Instant>,
    pub offsets: Offsets,
}

impl Barrier {
    /// All that Kafka has acknowledged so far.
    pub fn now() -> Self {
        Self { complete_at: Some(Instant::now()), offsets: Offsets::default() }
    }
}

/// Why a barrier can never be passed.
#[derive(Debug)]
pub enum Unreachable {
    Moved(u32),
    /// The offsets are in a log that this store does not read.
    OtherLog,
}

struct Watermark {
    applied: Offsets,
    durable: Offsets,
    complete_at: Option<Instant>,
    /// When the tablet was complete by its last seal. It stands in until the tablet reaches a probe of this process.
    sealed_complete_at_ms: Option<i64>,
    /// The logs that this moment speaks for.
    sealed_logs: BTreeSet<u64>,
    opened: Instant,
}

impl Watermark {
    fn is_ready(&self) -> bool {
        self.complete_at >= Some(self.opened)
    }
}

#[derive(Default)]
struct State {
    tablets: BTreeMap<u32, Watermark>,
    /// In a cluster, the log in which each tablet has a partition of its own.
    feed: Option<u64>,
    /// The probes that some tablet has yet to reach, oldest first.
    probes: VecDeque<(Instant, Offsets)>,
    /// The answer to the newest probe.
    ends: Option<Offsets>,
    /// Stands in for a store that was never complete.
    oldest_record_ms: Option<i64>,
}

impl State {
    /// Moves a tablet's moment of completeness up to the newest probe that it has reached.
    fn settle(&mut self, shard: u32) {
        let Some(tablet) = self.tablets.get_mut(&shard) else { return };
        let reached = |(partition, end): (Partition, i64)| match self.feed {
            // Even in an empty partition, it must first have sealed where reading begins.
            None => tablet.applied.get(partition) >= Some(end),
            Some(feed) if partition.log == feed && partition.index != shard as i32 => true,
            Some(_) => tablet.applied.get(partition).unwrap_or(0) >= end,
        };
        let unsettled = self.probes.iter().filter(|(sent, _)| Some(*sent) > tablet.complete_at);
        let settled = unsettled.take_while(|(_, ends)| ends.iter().all(reached)).last();
        tablet.complete_at = settled.map(|(sent, _)| *sent).or(tablet.complete_at);
        let slowest = self.tablets.values().map(|tablet| tablet.complete_at).min().flatten();
        while self.probes.pop_front_if(|(sent, _)| Some(*sent) <= slowest).is_some() {}
    }

    fn slowest(&self, offsets: fn(&Watermark) -> &Offsets, partition: Partition) -> Option<i64> {
        self.tablets.values().map(|tablet| offsets(tablet).get(partition)).min().flatten()
    }

    /// `None` while the barrier is still ahead.
    fn outcome(&self, barrier: &Barrier, shards: &[u32]) -> Option<Result<(), Unreachable>> {
        if let Some(shard) = shards.iter().find(|shard| !self.tablets.contains_key(shard)) {
            return Some(Err(Unreachable::Moved(*shard)));
        }
        let is_past =
            |tablet: &Watermark| tablet.complete_at >= barrier.complete_at && tablet.applied.reach(&barrier.offsets);
        if shards.iter().all(|shard| is_past(&self.tablets[shard])) {
            return Some(Ok(()));
        }
        let ends = self.ends.as_ref()?;
        barrier.offsets.iter().any(|(wanted, _)| !ends.has_log(wanted.log)).then_some(Err(Unreachable::OtherLog))
    }
}

pub struct Watermarks {
    state: Mutex<State>,
    changed: watch::Sender<()>,
    want_probe: Sender<()>,
}

impl Watermarks {
    /// Also returns the channel on which reads ask for a probe.
    pub fn new() -> (Self, Receiver<()>) {
        let (want_probe, probe_wanted) = crossbeam_channel::bounded(1);
        (Self { state: Mutex::default(), changed: watch::Sender::new(()), want_probe }, probe_wanted)
    }

    pub fn add(&self, writer: &Writer) {
        let tablet = Watermark {
            applied: writer.applied().clone(),
            durable: writer.applied().clone(),
            complete_at: None,
            sealed_complete_at_ms: writer.sealed_complete_at_ms(),
            sealed_logs: writer.applied().iter().map(|(partition, _)| partition.log).collect(),
            opened: Instant::now(),
        };
        self.state.lock().tablets.insert(writer.tablet().shard(), tablet);
    }

    pub fn remove(&self, shard: u32) {
        self.change(|state| drop(state.tablets.remove(&shard)));
    }

    pub fn set_feed(&self, feed: LogId) {
        self.state.lock().feed = Some(feed.0);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.send_replace(());
    }

    pub fn note_probe(&self, sent: Instant, ends: Offsets) {
        self.change(|state| {
            if state.probes.len() >= MAX_PROBES {
                state.probes = state.probes.drain(..).step_by(2).collect();
            }
            if state.ends.is_none() {
                // A seal says nothing of a log that the tablet had not read by then.
                let has_new_log = |tablet: &&mut Watermark| {
                    ends.iter().any(|(partition, _)| !tablet.sealed_logs.contains(&partition.log))
                };
                state.tablets.values_mut().filter(has_new_log).for_each(|tablet| tablet.sealed_complete_at_ms = None);
            }
            state.probes.push_back((sent, ends.clone()));
            state.ends = Some(ends);
            Vec::from_iter(state.tablets.keys().copied()).into_iter().for_each(|shard| state.settle(shard));
        });
    }

    pub fn note_applied(&self, shard: u32, applied: &Offsets) {
        self.change(|state| {
            state.tablets.entry(shard).and_modify(|tablet| tablet.applied.clone_from(applied));
            state.settle(shard);
        });
    }

    pub fn note_durable(&self, shard: u32, durable: Offsets) {
        self.state.lock().tablets.entry(shard).and_modify(|tablet| tablet.durable = durable);
    }

    pub fn note_record_time(&self, ts_ms: i64) {
        let mut state = self.state.lock();
        state.oldest_record_ms = Some(state.oldest_record_ms.unwrap_or_else(now_ms).min(ts_ms));
    }

    /// Whether every tablet has been complete at some moment since it was opened.
    pub fn has_caught_up(&self) -> bool {
        self.state.lock().tablets.values().all(Watermark::is_ready)
    }

    /// The same, for one tablet.
    pub fn is_ready(&self, shard: u32) -> bool {
        self.state.lock().tablets.get(&shard).is_some_and(Watermark::is_ready)
    }

    /// The offsets of the input that some tablet has yet to apply.
    pub fn records_behind(&self) -> u64 {
        let state = self.state.lock();
        let behind = |(partition, end): (Partition, i64)| {
            (end - state.slowest(|tablet| &tablet.applied, partition).unwrap_or(0)).max(0) as u64
        };
        let ends = state.ends.iter().flat_map(Offsets::iter);
        ends.filter(|(partition, _)| Some(partition.log) != state.feed && !state.tablets.is_empty()).map(behind).sum()
    }

    /// What each tablet has applied.
    pub fn applied(&self) -> Vec<Offsets> {
        self.state.lock().tablets.values().map(|tablet| tablet.applied.clone()).collect()
    }

    pub fn durable_in_all(&self, partition: Partition) -> Option<i64> {
        self.state.lock().slowest(|tablet| &tablet.durable, partition)
    }

    pub fn complete_at_ms(&self, shard: u32) -> Option<i64> {
        let state = self.state.lock();
        let tablet = state.tablets.get(&shard)?;
        tablet.complete_at.map(|at| now_ms() - at.elapsed().as_millis() as i64).or(tablet.sealed_complete_at_ms)
    }

    /// The tablet holds all that Kafka had acknowledged this long ago. With nothing to go by, that is 1970.
    pub fn lag_ms(&self, shard: u32) -> u64 {
        let complete_at_ms =
            self.complete_at_ms(shard).unwrap_or_else(|| self.state.lock().oldest_record_ms.unwrap_or(0));
        (now_ms() - complete_at_ms).max(0) as u64
    }

    /// Waits until the tablets are past the barrier. It gives up only when they never can be.
    pub async fn pass(&self, barrier: &Barrier, shards: &[u32]) -> Result<(), Unreachable> {
        let mut changed = self.changed.subscribe();
        if barrier.complete_at.is_some() {
            // A full channel means that a probe is wanted already and has yet to be sent.
            let _ = self.want_probe.try_send(());
        }
        loop {
            if let Some(outcome) = self.state.lock().outcome(barrier, shards) {
                return outcome;
            }
            changed.changed().await.expect("the sender is in self");
        }
    }
}
