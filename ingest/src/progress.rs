//! How complete each tablet is. One mechanism gives both the lag and strong reads.
//!
//! A probe asks Kafka for the ends of all partitions. A tablet that has applied those ends holds all that
//! was acknowledged when the probe was sent: it is complete as of then. Its lag is the time since, and a
//! strong read waits until that moment is no earlier than its own start. Nothing rests on the clocks of
//! producers, and without a broker the lag simply grows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use hexwake_kafka::LogId;
use hexwake_model::time::now_ms;
use hexwake_model::{Offsets, Partition};
use hexwake_store::{Erasure, Writer};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::fault::Fault;
use crate::metrics;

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

struct TabletProgress {
    applied: Offsets,
    durable: Offsets,
    complete_at: Option<Instant>,
    /// Stands in until a probe of this process is reached.
    inherited_ms: Option<i64>,
    opened: Instant,
}

struct State {
    tablets: BTreeMap<u32, TabletProgress>,
    /// The tablets that are being restored or opened, and what is in the way.
    loading: BTreeMap<u32, Option<String>>,
    /// In a cluster, the log in which each tablet has a partition of its own.
    feed: Option<u64>,
    /// The probes that some tablet has yet to reach, oldest first.
    probes: VecDeque<(Instant, Offsets)>,
    ends: Option<Offsets>,
    /// Stands in for a store that was never complete.
    oldest_record_ms: Option<i64>,
    /// The only logs that an inherited moment speaks for.
    logs_at_start: Vec<u64>,
    trouble: Option<String>,
    fault: Option<Fault>,
    lost_records: u64,
}

impl TabletProgress {
    fn is_ready(&self) -> bool {
        self.complete_at >= Some(self.opened)
    }
}

impl State {
    fn settle(&mut self, shard: u32) {
        let Some(tablet) = self.tablets.get_mut(&shard) else { return };
        let reached = |(partition, end): (Partition, i64)| {
            let is_anothers = Some(partition.log) == self.feed && partition.index != shard as i32;
            is_anothers || tablet.applied.get(partition).unwrap_or(0) >= end
        };
        let unsettled = self.probes.iter().filter(|(sent, _)| Some(*sent) > tablet.complete_at);
        let settled = unsettled.take_while(|(_, ends)| ends.iter().all(reached)).last();
        tablet.complete_at = settled.map(|(sent, _)| *sent).or(tablet.complete_at);
        let slowest = self.tablets.values().map(|tablet| tablet.complete_at).min().flatten();
        while self.probes.pop_front_if(|(sent, _)| Some(*sent) <= slowest).is_some() {}
    }

    fn slowest(&self, offsets: fn(&TabletProgress) -> &Offsets, partition: Partition) -> Option<i64> {
        self.tablets.values().map(|tablet| offsets(tablet).get(partition)).min().flatten()
    }

    fn records_behind(&self) -> u64 {
        let behind = |(partition, end): (Partition, i64)| {
            (end - self.slowest(|tablet| &tablet.applied, partition).unwrap_or(0)).max(0) as u64
        };
        let ends = self.ends.iter().flat_map(Offsets::iter);
        ends.filter(|(partition, _)| Some(partition.log) != self.feed && !self.tablets.is_empty()).map(behind).sum()
    }
}

pub struct Progress {
    state: Mutex<State>,
    /// The erasures that came through a feed, with the offsets at which they took effect.
    pub erased: broadcast::Sender<Erasure>,
    changed: watch::Sender<()>,
    want_probe: Sender<()>,
}

impl Progress {
    /// Also returns the channel on which reads ask for a probe.
    pub fn new() -> (Arc<Self>, Receiver<()>) {
        let state = State {
            tablets: BTreeMap::new(),
            loading: BTreeMap::new(),
            feed: None,
            probes: VecDeque::new(),
            ends: None,
            oldest_record_ms: None,
            logs_at_start: Vec::new(),
            trouble: Some("Kafka has not answered yet".into()),
            fault: None,
            lost_records: 0,
        };
        let (want_probe, probe_wanted) = crossbeam_channel::bounded(1);
        (
            Arc::new(Self {
                state: Mutex::new(state),
                erased: broadcast::Sender::new(1024),
                changed: watch::Sender::new(()),
                want_probe,
            }),
            probe_wanted,
        )
    }

    pub fn add(&self, writer: &Writer) {
        let (applied, mut state) = (writer.applied().clone(), self.state.lock());
        // In a cluster, a tablet is not read until it has caught up, and its keeper checks its logs.
        if state.feed.is_none() {
            state.logs_at_start.extend(applied.iter().map(|(partition, _)| partition.log));
        }
        let (inherited_ms, opened) = (writer.sealed_complete_at_ms(), Instant::now());
        let tablet = TabletProgress { durable: applied.clone(), applied, complete_at: None, inherited_ms, opened };
        state.tablets.insert(writer.tablet().shard(), tablet);
    }

    pub fn remove(&self, shard: u32) {
        self.change(|state| drop(state.tablets.remove(&shard)));
    }

    pub fn set_feed(&self, feed: LogId) {
        self.state.lock().feed = Some(feed.0);
    }

    /// `obstacle` is why the last try failed.
    pub fn note_loading(&self, shard: u32, obstacle: Option<String>) {
        self.state.lock().loading.insert(shard, obstacle);
    }

    pub fn end_loading(&self, shard: u32) {
        self.state.lock().loading.remove(&shard);
    }

    pub fn loading(&self) -> Vec<u32> {
        self.state.lock().loading.keys().copied().collect()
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
            if state.ends.is_none() && ends.iter().any(|(partition, _)| !state.logs_at_start.contains(&partition.log)) {
                state.tablets.values_mut().for_each(|tablet| tablet.inherited_ms = None);
            }
            state.probes.push_back((sent, ends.clone()));
            (state.ends, state.trouble) = (Some(ends), None);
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

    pub fn note_lost(&self, records: u64) {
        self.state.lock().lost_records += records;
        ::metrics::counter!(metrics::LOST_RECORDS).increment(records);
    }

    /// Something that may pass by itself. The next probe that succeeds clears it.
    pub fn note_trouble(&self, trouble: String) {
        self.state.lock().trouble = Some(trouble);
    }

    pub fn spawn(
        self: &Arc<Self>,
        name: String,
        job: impl FnOnce(&Self) -> Result<(), Fault> + Send + 'static,
    ) -> JoinHandle<()> {
        let progress = self.clone();
        let run = move || progress.guard(|| job(&progress));
        std::thread::Builder::new().name(name).spawn(run).expect("the system has threads to spare")
    }

    /// Runs a thread's job. Its failure or panic stops ingest with a reason, while reads go on.
    pub fn guard(&self, job: impl FnOnce() -> Result<(), Fault>) {
        let panicked = |_| {
            let name = std::thread::current().name().unwrap_or_default().to_owned();
            let detail = format!("the thread {name} panicked: restart ingest, which resumes from the last seal");
            Err(Fault { cause: "panic", detail })
        };
        if let Err(fault) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)).unwrap_or_else(panicked) {
            self.fail(fault);
        }
    }

    fn fail(&self, fault: Fault) {
        tracing::error!("ingest has stopped: {}", fault.detail);
        ::metrics::gauge!(metrics::FAULT, "cause" => fault.cause).set(1);
        self.change(|state| state.fault = state.fault.take().or(Some(fault)));
    }

    pub fn fault(&self) -> Option<Fault> {
        self.state.lock().fault.clone()
    }

    /// Waits for a fault.
    pub async fn stopped(&self) -> Fault {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(fault) = self.fault() {
                return fault;
            }
            changed.changed().await.expect("the sender is in self");
        }
    }

    /// Why nothing is being consumed, if so.
    pub fn problem(&self) -> Option<String> {
        let state = self.state.lock();
        let stopped = state.fault.as_ref().map(|fault| format!("ingest has stopped: {}", fault.detail));
        stopped.or(state.trouble.clone()).or(state.loading.values().flatten().next().cloned())
    }

    /// Whether every tablet has been complete at some moment since the start.
    pub fn has_caught_up(&self) -> bool {
        self.state.lock().tablets.values().all(TabletProgress::is_ready)
    }

    /// Whether the tablet has been complete at some moment since it was opened.
    pub fn is_ready(&self, shard: u32) -> bool {
        self.state.lock().tablets.get(&shard).is_some_and(TabletProgress::is_ready)
    }

    pub fn lost_records(&self) -> u64 {
        self.state.lock().lost_records
    }

    pub fn records_behind(&self) -> u64 {
        self.state.lock().records_behind()
    }

    pub fn applied(&self, shard: u32) -> Offsets {
        self.state.lock().tablets.get(&shard).map(|tablet| tablet.applied.clone()).unwrap_or_default()
    }

    /// The offset that every tablet has applied.
    pub fn applied_by_all(&self, partition: Partition) -> Option<i64> {
        self.state.lock().slowest(|tablet| &tablet.applied, partition)
    }

    pub fn durable_in_all(&self, partition: Partition) -> Option<i64> {
        self.state.lock().slowest(|tablet| &tablet.durable, partition)
    }

    /// The logs that any tablet had offsets in when it was opened.
    pub fn known_logs(&self) -> Vec<u64> {
        self.state.lock().logs_at_start.clone()
    }

    pub fn complete_at_ms(&self, shard: u32) -> Option<i64> {
        let state = self.state.lock();
        let tablet = state.tablets.get(&shard)?;
        tablet.complete_at.map(|at| now_ms() - at.elapsed().as_millis() as i64).or(tablet.inherited_ms)
    }

    /// The tablet holds all that Kafka had acknowledged this long ago. With nothing to go by, that is 1970.
    pub fn lag_ms(&self, shard: u32) -> u64 {
        let complete_at_ms =
            self.complete_at_ms(shard).unwrap_or_else(|| self.state.lock().oldest_record_ms.unwrap_or(0));
        (now_ms() - complete_at_ms).max(0) as u64
    }

    /// Waits until the tablets are past the barrier. It gives up only when they never can be.
    pub async fn pass(&self, barrier: &Barrier, shards: &[u32]) -> Result<(), Blocked> {
        let mut changed = self.changed.subscribe();
        if barrier.complete_at.is_some() {
            // A full channel means that a probe is wanted already and has yet to be sent.
            let _ = self.want_probe.try_send(());
        }
        loop {
            {
                let state = self.state.lock();
                if let Some(shard) = shards.iter().find(|shard| !state.tablets.contains_key(shard)) {
                    return Err(Blocked::Moved(*shard));
                }
                let mut tablets = shards.iter().map(|shard| &state.tablets[shard]);
                if tablets
                    .all(|tablet| tablet.complete_at >= barrier.complete_at && tablet.applied.reach(&barrier.offsets))
                {
                    return Ok(());
                }
                if let Some(fault) = &state.fault {
                    return Err(Blocked::Stopped(fault.detail.clone()));
                }
                let unread = |ends: &Offsets| {
                    barrier.offsets.iter().any(|(wanted, _)| ends.iter().all(|(read, _)| read.log != wanted.log))
                };
                if state.ends.as_ref().is_some_and(unread) {
                    return Err(Blocked::OtherLog);
                }
            }
            changed.changed().await.expect("the sender is in self");
        }
    }

    /// The likeliest reason that a barrier has not been passed.
    pub fn delay(&self) -> String {
        self.problem().unwrap_or_else(|| match self.records_behind() {
            0 => "Kafka has not reported these offsets".into(),
            behind => format!("ingest is {behind} offsets behind, through load or an open transaction"),
        })
    }
}

#[derive(Debug)]
pub enum Blocked {
    Stopped(String),
    Moved(u32),
    /// The offsets are in a log that this store does not read.
    OtherLog,
}
