//! Reads the committed records of one topic, from offsets that may be chosen again and again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::{Connection, Error, Polled, Reader, Record, Result};

const POLL_WAIT: Duration = Duration::from_millis(100);

/// The next offset of each partition.
pub type Next = BTreeMap<i32, i64>;

/// A partition that `next` lacks is at 0.
pub fn has_reached(next: &Next, goal: &Next) -> bool {
    goal.iter().all(|(partition, end)| next.get(partition).unwrap_or(&0) >= end)
}

/// Its client is never closed, so it should be kept and used again.
pub struct Scan {
    reader: Reader,
    topic: String,
    next: Next,
}

impl Scan {
    /// `fetch_wait` is how long the broker holds a fetch that has no data.
    pub fn new(connection: &Connection, fetch_wait: Duration) -> Result<Self> {
        let wait_ms = fetch_wait.as_millis().to_string();
        let settings = [("fetch.wait.max.ms", &*wait_ms), ("queued.max.messages.kbytes", "8192")];
        Ok(Self { reader: Reader::new(connection, &settings)?, topic: String::new(), next: Next::new() })
    }

    /// Reads these partitions from now on, and no others.
    pub fn start(&mut self, topic: &str, from: &Next) -> Result<()> {
        self.stop();
        self.topic = topic.into();
        from.iter().try_for_each(|(partition, offset)| self.add(*partition, *offset))
    }

    pub fn add(&mut self, partition: i32, offset: i64) -> Result<()> {
        self.next.insert(partition, offset);
        self.reader.read_from(&self.topic, partition, offset).map_err(|error| self.failed(error))
    }

    pub fn stop(&mut self) {
        for partition in std::mem::take(&mut self.next).into_keys() {
            // It fails only if the client has, which the next start reports.
            let _ = self.reader.stop_reading_partition(&self.topic, partition);
        }
    }

    pub fn next(&self) -> &Next {
        &self.next
    }

    fn failed(&self, why: impl std::fmt::Display) -> Error {
        Error::Unavailable(format!("cannot read the topic {:?}: {why}", self.topic))
    }

    /// Shows `take` the next record, if one comes within `wait`. Returns whether any offset has moved.
    pub fn poll(&mut self, wait: Duration, take: impl FnOnce(&Record)) -> Result<bool> {
        let (partition, next) = match self.reader.poll(wait) {
            Some(Polled::Record(record)) => {
                take(&record);
                (record.partition(), record.offset() + 1)
            }
            Some(Polled::End(end)) => (end.partition(), end.offset()),
            Some(Polled::OutOfRange(_)) => return Err(Error::Gone(self.topic.clone())),
            Some(Polled::Denied(_)) => return Err(self.failed("this user needs the right to Read it")),
            Some(Polled::Damaged(_)) => return Err(self.failed("a batch of records has failed its checksum")),
            Some(Polled::Retrying) | None => return Ok(false),
        };
        self.next.entry(partition).and_modify(|known| *known = next.max(*known));
        Ok(true)
    }

    /// Reads from `from` until it has reached `goal`, `take` returns false, or nothing has come for `patience`. Returns
    /// how far it got, which may be past the goal.
    pub fn read(
        &mut self,
        topic: &str,
        [from, goal]: [&Next; 2],
        patience: Duration,
        mut take: impl FnMut(&Record) -> bool,
    ) -> Result<Next> {
        let mut read_all = || {
            self.start(topic, from)?;
            let mut heard = Instant::now();
            let mut is_wanted = true;
            while is_wanted && !has_reached(&self.next, goal) && heard.elapsed() < patience {
                if self.poll(POLL_WAIT, |record| is_wanted = take(record))? {
                    heard = Instant::now();
                }
            }
            Ok(self.next.clone())
        };
        let reached = read_all();
        self.stop();
        reached
    }
}
