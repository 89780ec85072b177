//! How complete each tablet is. One mechanism gives both the lag and strong reads.
//!
//! A probe asks Kafka for the ends of all partitions. A tablet that has applied those ends holds all that
//! was acknowledged when the probe was sent: it is complete as of then. Its lag is the time since, and a
//! strong read waits until that moment is no earlier than its own start. Nothing rests on the clocks of
//! producers, and without a broker the lag simply grows.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use hexwake_model::time::now_ms;
use hexwake_model::{Offsets, Partition};
use hexwake_store::Writer;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::metrics;

/// Beyond this, every other waiting probe is dropped, which can only overstate the lag.
const MAX_PROBES: usize = 1024;

/// Why ingest has stopped for good. It takes an operator and a restart to go on.
#[derive(Debug, Clone)]
pub struct Fault {
    /// One of [`Fault::CAUSES`].
    pub cause: &'static str,
    pub detail: String,
}

impl Fault {
    pub const CAUSES: [&str; 9] = [
        "expired",
        "truncated",
        "topic_replaced",
        "cluster_replaced",
        "kafka",
        "disk_full",
        "corrupt",
        "storage",
        "panic",
    ];
}

impl From<hexwake_store::Error> for Fault {
    fn from(error: hexwake_store::Error) -> Self {
        let resumes = "restart ingest, which resumes from the last seal";
        match error {
            hexwake_store::Error::Corrupt(_) => Self { cause: "corrupt", detail: error.to_string() },
            hexwake_store::Error::DiskFull(_) => Self { cause: "disk_full", detail: format!("{error}, and {resumes}") },
            _ => Self { cause: "storage", detail: format!("{error}: mend the disk, and {resumes}") },
        }
    }
}

/// What a read waits for.
#[derive(Debug, Default)]
pub struct Barrier {
    pub complete_at: Option<Instant>,
    pub offsets: Offsets,
}

struct TabletProgress {
    applied: Offsets,
    durable: Offsets,
    complete_at: Option<Instant>,
    /// Stands in until a probe of this process is reached.
    inherited_ms: Option<i64>,
}

struct State {
    tablets: Vec<TabletProgress>,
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

impl State {
    fn settle(&mut self, shard: usize) {
        let tablet = &mut self.tablets[shard];
        let unsettled = self.probes.iter().filter(|(sent, _)| Some(*sent) > tablet.complete_at);
        tablet.complete_at = unsettled
            .take_while(|(_, ends)| tablet.applied.reach(ends))
            .last()
            .map(|(sent, _)| *sent)
            .or(tablet.complete_at);
        let slowest = self.tablets.iter().map(|tablet| tablet.complete_at).min().flatten();
        while self.probes.pop_front_if(|(sent, _)| Some(*sent) <= slowest).is_some() {}
    }

    fn slowest(&self, offsets: fn(&TabletProgress) -> &Offsets, partition: Partition) -> Option<i64> {
        self.tablets.iter().map(|tablet| offsets(tablet).get(partition)).min().flatten()
    }

    fn records_behind(&self) -> u64 {
        let behind = |(partition, end): (Partition, i64)| {
            (end - self.slowest(|tablet| &tablet.applied, partition).unwrap_or(0)).max(0) as u64
        };
        self.ends.iter().flat_map(Offsets::iter).map(behind).sum()
    }
}

pub struct Progress {
    state: Mutex<State>,
    changed: watch::Sender<()>,
    want_probe: Sender<()>,
}

impl Progress {
    /// Also returns the channel on which reads ask for a probe.
    pub fn new(writers: &[Writer]) -> (Arc<Self>, Receiver<()>) {
        let tablet = |writer: &Writer| TabletProgress {
            applied: writer.applied().clone(),
            durable: writer.applied().clone(),
            complete_at: None,
            inherited_ms: writer.sealed_complete_at_ms(),
        };
        let state = State {
            tablets: writers.iter().map(tablet).collect(),
            probes: VecDeque::new(),
            ends: None,
            oldest_record_ms: None,
            logs_at_start: writers
                .iter()
                .flat_map(|writer| writer.applied().iter())
                .map(|(partition, _)| partition.log)
                .collect(),
            trouble: Some("Kafka has not answered yet".into()),
            fault: None,
            lost_records: 0,
        };
        let (want_probe, probe_wanted) = crossbeam_channel::bounded(1);
        (Arc::new(Self { state: Mutex::new(state), changed: watch::Sender::new(()), want_probe }), probe_wanted)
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
                state.tablets.iter_mut().for_each(|tablet| tablet.inherited_ms = None);
            }
            state.probes.push_back((sent, ends.clone()));
            (state.ends, state.trouble) = (Some(ends), None);
            (0..state.tablets.len()).for_each(|shard| state.settle(shard));
        });
    }

    pub fn note_applied(&self, shard: u32, applied: &Offsets) {
        self.change(|state| {
            state.tablets[shard as usize].applied.clone_from(applied);
            state.settle(shard as usize);
        });
    }

    pub fn note_durable(&self, shard: u32, durable: Offsets) {
        self.state.lock().tablets[shard as usize].durable = durable;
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
        state.fault.as_ref().map(|fault| format!("ingest has stopped: {}", fault.detail)).or(state.trouble.clone())
    }

    /// Whether every tablet has been complete at some moment since the start.
    pub fn has_caught_up(&self) -> bool {
        self.state.lock().tablets.iter().all(|tablet| tablet.complete_at.is_some())
    }

    pub fn lost_records(&self) -> u64 {
        self.state.lock().lost_records
    }

    pub fn records_behind(&self) -> u64 {
        self.state.lock().records_behind()
    }

    pub fn applied(&self, shard: u32) -> Offsets {
        self.state.lock().tablets[shard as usize].applied.clone()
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
        let tablet = &self.state.lock().tablets[shard as usize];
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
                let mut tablets = shards.iter().map(|shard| &state.tablets[*shard as usize]);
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
    /// The offsets are in a log that this store does not read.
    OtherLog,
}
