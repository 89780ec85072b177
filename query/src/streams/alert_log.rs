//! Reads the alerts' topic for all the streams of a process.
//!
//! One thread follows the topic's end, and keeps the last alerts in memory. A stream that is further behind reads from
//! Kafka by itself. So a stream holds nothing but its offsets, however slow its client is.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use hexwake_fence::TESTED_HEADER;
use hexwake_kafka::{Connection, Error, Inspector, LogId, Next, Record, Scan, erasures_topic};
use hexwake_model::attrs::members;
use hexwake_model::time::TimeFormat;
use hexwake_model::{EventRef, Point};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Deserializer};
use tokio::sync::{Semaphore, watch};
use xxhash_rust::xxh3::xxh3_64;

use super::erased::Erased;
use crate::config::Config;

/// Of all partitions together.
const RECENT_BYTES: usize = 32 << 20;
/// What one stream takes at a time.
const BATCH_BYTES: usize = 256 << 10;
const CATCH_UP_BYTES: usize = 4 << 20;
const CATCH_UP_TIME: Duration = Duration::from_secs(2);
/// Of the calls to Kafka that single streams make.
const CONCURRENT_CALLS: usize = 4;
const FETCH_WAIT: Duration = Duration::from_millis(100);
/// Under load, the streams wake this often.
const ROUND: Duration = Duration::from_millis(20);
/// How often it looks whether the topic has been replaced, or has more partitions.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
pub struct Heading {
    pub fence: CompactString,
    pub r#type: CompactString,
    pub kind: CompactString,
    pub id: CompactString,
    #[serde(rename = "ts", default, deserialize_with = "time")]
    pub ts_ms: Option<i64>,
}

fn time<'a, D: Deserializer<'a>>(json: D) -> Result<Option<i64>, D::Error> {
    TimeFormat::default().parse(<&str>::deserialize(json)?).map(Some).map_err(serde::de::Error::custom)
}

pub struct Alert {
    pub partition: usize,
    pub offset: i64,
    /// When its event was read.
    read_ms: Option<i64>,
    pub heading: Heading,
    pub json: Box<[u8]>,
    /// The attributes that its fence tested. `None` if the record does not say.
    pub tested: Option<Vec<Vec<String>>>,
}

impl Alert {
    /// `None` for a record that something else has put in the topic.
    fn of(record: &Record) -> Option<Arc<Self>> {
        let json = record.value().filter(|json| !json.contains(&b'\n') && !json.contains(&b'\r'))?;
        let heading = serde_json::from_slice(json).ok()?;
        let tested = record.headers().into_iter().find(|(name, _)| name.to_bytes() == TESTED_HEADER.as_bytes());
        Some(Arc::new(Self {
            tested: tested.and_then(|(_, paths)| serde_json::from_slice(paths?).ok()),
            partition: record.partition() as usize,
            offset: record.offset(),
            read_ms: record.ts_ms(),
            heading,
            json: json.into(),
        }))
    }

    pub fn attrs(&self) -> Option<&str> {
        members(str::from_utf8(&self.json).ok()?).find_map(|(key, value)| (key == r#""attrs""#).then_some(value))
    }

    pub fn is_erased(&self, erased: &Erased) -> bool {
        let Heading { kind, id, ts_ms, .. } = &self.heading;
        let (ts_ms, attrs) = (ts_ms.unwrap_or_default(), self.attrs().unwrap_or_default());
        let event = EventRef { kind, id, ts_ms, point: Point::default(), attrs };
        self.read_ms.is_some_and(|read_ms| erased.covers(event, read_ms))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.json.len()
            + self.tested.iter().flatten().flatten().map(|key| size_of_val(key) + key.len()).sum::<usize>()
    }
}

/// A topic as it is now.
pub struct Log {
    /// It changes when the topic is deleted and made again.
    pub id: u64,
    pub bounds: Vec<Range<i64>>,
}

/// Some alerts, and the offsets that follow them.
pub struct Batch {
    pub alerts: Vec<Arc<Alert>>,
    pub next: Vec<i64>,
}

pub struct Recent {
    pub log: u64,
    partitions: Vec<Partition>,
}

#[derive(Default)]
struct Partition {
    /// It has all the alerts of these offsets.
    offsets: Range<i64>,
    alerts: VecDeque<Arc<Alert>>,
    bytes: usize,
}

impl Recent {
    pub fn ends(&self) -> Vec<i64> {
        self.partitions.iter().map(|partition| partition.offsets.end).collect()
    }

    /// The wanted alerts from these offsets on. `None` if some are no longer here.
    pub fn from(&self, next: &[i64], is_wanted: impl Fn(&Heading) -> bool) -> Option<Batch> {
        let mut batch = Batch { alerts: Vec::new(), next: next.to_vec() };
        for (partition, next) in self.partitions.iter().zip(&mut batch.next) {
            if *next < partition.offsets.start {
                return None;
            }
            let first = partition.alerts.partition_point(|alert| alert.offset < *next);
            *next = partition.offsets.end.max(*next);
            let mut bytes = 0;
            for alert in partition.alerts.range(first..).filter(|alert| is_wanted(&alert.heading)) {
                if bytes > BATCH_BYTES / self.partitions.len() {
                    *next = alert.offset;
                    break;
                }
                bytes += alert.bytes();
                batch.alerts.push(alert.clone());
            }
        }
        Some(batch)
    }

    fn extend(&mut self, alerts: Vec<Arc<Alert>>, next: &Next) {
        for alert in alerts {
            let partition = &mut self.partitions[alert.partition];
            partition.bytes += alert.bytes();
            partition.alerts.push_back(alert);
        }
        let max_bytes = RECENT_BYTES / self.partitions.len();
        for (partition, end) in self.partitions.iter_mut().zip(next.values()) {
            partition.offsets.end = *end;
            while let Some(oldest) = partition.alerts.pop_front_if(|_| partition.bytes > max_bytes) {
                partition.bytes -= oldest.bytes();
                partition.offsets.start = oldest.offset + 1;
            }
        }
    }
}

pub struct AlertLog {
    kafka: Connection,
    embedded_log: Option<LogId>,
    /// Empty until ingest has named it.
    topic: Mutex<String>,
    /// `None` while the topic is not being followed.
    pub recent: RwLock<Option<Recent>>,
    pub erased: Erased,
    /// Each stream has a receiver.
    grown: watch::Sender<()>,
    follower: OnceLock<Thread>,
    // Kafka's clients are made on first use, so that a process which serves no alerts has none.
    inspector: Mutex<Option<Arc<Inspector>>>,
    idle_scans: Mutex<Vec<Scan>>,
    calls: Arc<Semaphore>,
}

fn numbered(offsets: &[i64]) -> Next {
    (0..).zip(offsets.iter().copied()).collect()
}

impl AlertLog {
    pub fn new(config: &Config) -> Self {
        Self {
            kafka: config.kafka.clone(),
            embedded_log: config.embedded_log,
            topic: config.alerts_topic.clone().unwrap_or_default().into(),
            recent: RwLock::default(),
            erased: Erased::new(erasures_topic(&config.topic)),
            grown: watch::Sender::default(),
            follower: OnceLock::new(),
            inspector: Mutex::default(),
            idle_scans: Mutex::default(),
            calls: Arc::new(Semaphore::new(CONCURRENT_CALLS)),
        }
    }

    pub fn topic(&self) -> String {
        self.topic.lock().clone()
    }

    pub fn set_topic(&self, topic: &str) {
        topic.clone_into(&mut self.topic.lock());
    }

    /// The topic is followed for as long as a receiver lives. It is told whenever `recent` changes.
    pub fn subscribe(self: &Arc<Self>) -> watch::Receiver<()> {
        let receiver = self.grown.subscribe();
        let log = self.clone();
        self.follower.get_or_init(|| std::thread::spawn(move || log.follow_for_ever()).thread().clone()).unpark();
        receiver
    }

    /// Runs a call to Kafka on a thread that may block.
    pub async fn call<T: Send + 'static>(self: &Arc<Self>, call: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let permit = self.calls.clone().acquire_owned().await;
        let log = self.clone();
        let run = move || {
            let _permit = permit;
            call(&log)
        };
        tokio::task::spawn_blocking(run).await.expect("it does not panic")
    }

    fn inspector(&self) -> Result<Arc<Inspector>, Error> {
        let mut inspector = self.inspector.lock();
        match &*inspector {
            Some(inspector) => Ok(inspector.clone()),
            None => Ok(inspector.insert(Arc::new(Inspector::new(&self.kafka)?)).clone()),
        }
    }

    /// `None` until the store's first fence has made the topic.
    pub fn describe(&self) -> Result<Option<Log>, Error> {
        let topic = self.topic();
        let inspector = self.inspector()?;
        let bounds = match inspector.bounds(&topic) {
            Err(Error::NoTopic(_)) => return Ok(None),
            bounds => bounds?,
        };
        let id = self.embedded_log.map_or_else(|| inspector.log_id(&topic), Ok)?;
        Ok(Some(Log { id: xxh3_64(&id.0.to_be_bytes()), bounds }))
    }

    fn with_scan<T>(&self, read: impl FnOnce(&mut Scan) -> Result<T, Error>) -> Result<T, Error> {
        let idle = self.idle_scans.lock().pop();
        let mut scan = idle.map_or_else(|| Scan::new(&self.kafka, FETCH_WAIT), Ok)?;
        let outcome = read(&mut scan);
        self.idle_scans.lock().push(scan);
        outcome
    }

    pub fn learn_erasures(&self) -> Result<(), Error> {
        self.with_scan(|scan| self.erased.refresh(&*self.inspector()?, scan))
    }

    /// The wanted alerts from `from` on, towards `goal`, straight from Kafka.
    pub fn catch_up(&self, from: &[i64], goal: &[i64], is_wanted: impl Fn(&Heading) -> bool) -> Result<Batch, Error> {
        let started = Instant::now();
        let mut alerts = Vec::new();
        let mut bytes = 0;
        let take = |record: &Record| {
            if let Some(alert) = Alert::of(record).filter(|alert| is_wanted(&alert.heading)) {
                bytes += alert.bytes();
                alerts.push(alert);
            }
            bytes < CATCH_UP_BYTES && started.elapsed() < CATCH_UP_TIME
        };
        let reached =
            self.with_scan(|scan| scan.read(&self.topic(), [&numbered(from), &numbered(goal)], CATCH_UP_TIME, take));
        Ok(Batch { alerts, next: reached?.into_values().collect() })
    }

    fn follow_for_ever(&self) -> ! {
        let mut scan = None;
        let mut was_failing = false;
        loop {
            while self.grown.is_closed() {
                std::thread::park();
            }
            let outcome = self.follow(&mut scan);
            *self.recent.write() = None;
            scan.iter_mut().for_each(Scan::stop);
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::warn!("the streams of alerts wait: {error}");
            }
            was_failing = outcome.is_err();
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// Returns when no stream is left, or the topic has changed.
    fn follow(&self, scan: &mut Option<Scan>) -> Result<(), Error> {
        let scan = match scan {
            Some(scan) => scan,
            None => scan.insert(Scan::new(&self.kafka, FETCH_WAIT)?),
        };
        let Some(Log { id, bounds }) = self.describe()? else { return Ok(()) };
        let empty_at = |bounds: &Range<i64>| Partition { offsets: bounds.end..bounds.end, ..Partition::default() };
        let recent = Recent { log: id, partitions: bounds.iter().map(empty_at).collect() };
        scan.start(&self.topic(), &numbered(&recent.ends()))?;
        *self.recent.write() = Some(recent);
        self.grown.send_replace(());
        while !self.grown.is_closed() {
            let checked = Instant::now();
            while checked.elapsed() < CHECK_INTERVAL {
                self.read_round(scan)?;
            }
            if self.describe()?.is_none_or(|now| now.id != id || now.bounds.len() != bounds.len()) {
                break;
            }
        }
        Ok(())
    }

    fn read_round(&self, scan: &mut Scan) -> Result<(), Error> {
        let mut alerts = Vec::new();
        let mut take = |record: &Record| alerts.extend(Alert::of(record));
        if !scan.poll(FETCH_WAIT, &mut take)? {
            return Ok(());
        }
        let end = Instant::now() + ROUND;
        while let Some(left) = end.checked_duration_since(Instant::now())
            && scan.poll(left, &mut take)?
        {}
        self.recent.write().as_mut().expect("the topic is being followed").extend(alerts, scan.next());
        self.grown.send_replace(());
        Ok(())
    }
}
