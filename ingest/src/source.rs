//! Reads partitions from Kafka, each under its cursor. The input and the feed are both read through this.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hexwake_kafka::{Inspector, LogId, Polled, Reader, Record};
use hexwake_model::{LastRecord, Partition, Position};

use crate::config::Config;
use crate::fault::{Cause, Failure, Fault};
use crate::health::{Health, Task};
use crate::rules::{self, Cursor, Truncated};

/// Between two tries to go on with a partition whose reading has stopped.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    OutOfRange,
    /// Until a record, or the partition's end, shows that the user may read it after all.
    Denied,
    /// The caller could not take its next record yet, and nothing is fetched until it says so.
    Held,
}

struct Assigned {
    cursor: Cursor,
    state: State,
}

struct Topic {
    name: String,
    /// By partition number.
    partitions: Vec<Option<Assigned>>,
}

pub enum Next {
    /// `topic` is the topic's place in the list, and `position` is after the record.
    Record {
        topic: usize,
        partition: Partition,
        position: Position,
        record: Record,
    },
    /// A position has moved past offsets that have no records.
    Moved,
    /// Something has come that the caller need not know of.
    Other,
    Idle,
}

/// Offsets that have left Kafka unread. The cursor has been moved past them.
pub struct Expired {
    pub topic: usize,
    pub partition: Partition,
    pub offsets: Range<i64>,
}

pub struct Source {
    reader: Reader,
    inspector: Inspector,
    config: Arc<Config>,
    topics: Vec<Topic>,
    health: Arc<Health>,
    /// Either reading the input, or reading the feed.
    task: Task,
    /// Set while some partition is not being read.
    next_recovery: Option<Instant>,
}

fn truncation(task: Task, truncated: Truncated, topic: &str, partition: i32) -> Fault {
    if task == Task::ReadFeed { truncated.in_feed(topic, partition) } else { truncated.in_input(topic, partition) }
}

fn unreadable(topic: &str, partition: i32, error: impl std::fmt::Display) -> Fault {
    Cause::Kafka.because(format!("cannot read partition {partition} of {topic:?}: {error}"))
}

impl Source {
    /// `settings` replace the reader's defaults.
    pub fn new(
        config: &Arc<Config>,
        health: &Arc<Health>,
        task: Task,
        topics: Vec<String>,
        settings: &[(&str, &str)],
    ) -> hexwake_kafka::Result<Self> {
        Ok(Self {
            reader: Reader::new(&config.kafka, settings)?,
            inspector: Inspector::new(&config.kafka)?,
            config: config.clone(),
            topics: topics.into_iter().map(|name| Topic { name, partitions: Vec::new() }).collect(),
            health: health.clone(),
            task,
            next_recovery: None,
        })
    }

    /// Starts reading the cursor's partition, in place of any earlier reading of it.
    pub fn start(&mut self, topic: usize, cursor: Cursor) -> Result<(), Fault> {
        let Topic { name, partitions } = &mut self.topics[topic];
        let index = cursor.partition().index;
        self.reader.read_from(name, index, cursor.fetching()).map_err(|error| unreadable(name, index, error))?;
        tracing::debug!("reading partition {index} of {name:?} from offset {}", cursor.position().next);
        partitions.resize_with(partitions.len().max(index as usize + 1), || None);
        partitions[index as usize] = Some(Assigned { cursor, state: State::Reading });
        Ok(())
    }

    pub fn stop(&mut self, topic: usize, index: i32) -> Result<(), Fault> {
        let Topic { name, partitions } = &mut self.topics[topic];
        partitions[index as usize] = None;
        self.reader.stop_reading_partition(name, index).map_err(|error| unreadable(name, index, error))
    }

    /// Each with its topic's place in the list.
    pub fn cursors(&self) -> impl Iterator<Item = (usize, &Cursor)> {
        let topics = self.topics.iter().enumerate();
        topics
            .flat_map(|(place, topic)| topic.partitions.iter().flatten().map(move |assigned| (place, &assigned.cursor)))
    }

    pub fn cursors_mut(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.topics.iter_mut().flat_map(|topic| &mut topic.partitions).flatten().map(|assigned| &mut assigned.cursor)
    }

    /// Tells Kafka's monitoring tools how far each partition has come.
    pub fn publish(&self, offset_of: impl Fn(Partition) -> Option<i64>) {
        let offset = |(topic, cursor): (usize, &Cursor)| {
            Some((self.topics[topic].name.as_str(), cursor.partition().index, offset_of(cursor.partition())?))
        };
        let offsets: Vec<_> = self.cursors().filter_map(offset).collect();
        if !offsets.is_empty()
            && let Err(error) = self.reader.commit(offsets)
        {
            tracing::debug!("cannot commit offsets: {error}");
        }
    }

    #[inline]
    pub fn poll(&mut self, wait: Duration) -> Result<Next, Fault> {
        self.poll_if(wait, |_, _| true)
    }

    /// If `can_take` refuses a record of a topic, its partition is held there until [`Self::release`].
    #[inline]
    pub fn poll_if(&mut self, wait: Duration, can_take: impl FnOnce(usize, &Record) -> bool) -> Result<Next, Fault> {
        let Some(polled) = self.reader.poll(wait) else { return Ok(Next::Idle) };
        let (Polled::Record(about)
        | Polled::End(about)
        | Polled::OutOfRange(about)
        | Polled::Denied(about)
        | Polled::Damaged(about)) = &polled
        else {
            return Ok(Next::Other);
        };
        let place = match &self.topics[..] {
            [_] => Some(0),
            topics => topics.iter().position(|topic| topic.name.as_bytes() == about.topic()),
        };
        let (index, Some(topic)) = (about.partition(), place) else { return Ok(Next::Other) };
        let Topic { name, partitions } = &mut self.topics[topic];
        let Some(Some(Assigned { cursor, state })) = partitions.get_mut(index as usize) else { return Ok(Next::Other) };
        match polled {
            _ if *state == State::Held => {}
            Polled::Record(record) => {
                if !can_take(topic, &record) {
                    *state = State::Held;
                    self.reader.stop_reading_partition(name, index).map_err(|error| unreadable(name, index, error))?;
                    return Ok(Next::Other);
                }
                *state = State::Reading;
                let checked = cursor.on_record(LastRecord { offset: record.offset(), checksum: record.checksum() });
                if checked.map_err(|truncated| truncation(self.task, truncated, name, index))? {
                    return Ok(Next::Record {
                        topic,
                        partition: cursor.partition(),
                        position: cursor.position(),
                        record,
                    });
                }
            }
            Polled::End(end) => {
                *state = State::Reading;
                if cursor.on_end(end.offset()) {
                    return Ok(Next::Moved);
                }
            }
            Polled::OutOfRange(_) => {
                *state = State::OutOfRange;
                self.next_recovery = Some(Instant::now());
            }
            Polled::Denied(_) => {
                *state = State::Denied;
                self.next_recovery.get_or_insert_with(Instant::now);
            }
            Polled::Damaged(error) => {
                let error = String::from_utf8_lossy(error.value().unwrap_or_default());
                return Err(unreadable(name, index, format!("{error}. Replace the broker's copy, and restart")));
            }
            Polled::Retrying => {}
        }
        Ok(Next::Other)
    }

    /// Reads on from the record at which a partition is held, if it still is.
    pub fn release(&mut self, topic: usize, index: i32) -> Result<(), Fault> {
        let Topic { name, partitions } = &mut self.topics[topic];
        let Some(Assigned { cursor, state: state @ State::Held }) = &mut partitions[index as usize] else {
            return Ok(());
        };
        *state = State::Reading;
        self.reader.read_from(name, index, cursor.fetching()).map_err(|error| unreadable(name, index, error))
    }

    /// Goes on with the partitions whose reading has stopped, or shows why it cannot. Call it between polls.
    pub fn recover(&mut self) -> Result<Vec<Expired>, Fault> {
        let mut expired = Vec::new();
        if self.next_recovery.is_none_or(|at| Instant::now() < at) {
            return Ok(expired);
        }
        let mut problem = None;
        for topic in 0..self.topics.len() {
            match self.recover_topic(topic, &mut expired) {
                Ok(()) => {}
                Err(Failure::Transient(detail)) => problem = Some(detail),
                Err(Failure::Fault(fault)) => return Err(fault),
            }
        }
        self.next_recovery = problem.is_some().then(|| Instant::now() + RECOVERY_INTERVAL);
        self.health.report(self.task, problem);
        Ok(expired)
    }

    fn recover_topic(&mut self, topic: usize, expired: &mut Vec<Expired>) -> Result<(), Failure> {
        let Topic { name, partitions } = &mut self.topics[topic];
        let any = |wanted| partitions.iter().flatten().any(|assigned| assigned.state == wanted);
        let is_denied = any(State::Denied);
        let info = any(State::OutOfRange).then(|| self.config.describe(&self.inspector, name)).transpose()?;
        for Assigned { cursor, state } in partitions
            .iter_mut()
            .flatten()
            .filter(|assigned| matches!(assigned.state, State::OutOfRange | State::Denied))
        {
            let partition = cursor.partition();
            if let Some(info) = info.as_ref().filter(|_| *state == State::OutOfRange) {
                let bounds = info.bounds.get(partition.index as usize).filter(|_| info.log.0 == partition.log);
                let bounds = bounds.ok_or_else(|| rules::replaced(name, LogId(partition.log), info.log))?;
                let recovered = cursor.recover(bounds.clone());
                let offsets = recovered.map_err(|truncated| truncation(self.task, truncated, name, partition.index))?;
                expired.extend((!offsets.is_empty()).then_some(Expired { topic, partition, offsets }));
                *state = State::Reading;
            }
            // A denied partition starts anew too, since librdkafka reports the end of a partition only once.
            let restarted = self.reader.read_from(name, partition.index, cursor.fetching());
            restarted.map_err(|error| unreadable(name, partition.index, error))?;
        }
        if is_denied {
            return Err(Failure::Transient(format!("this user needs the right to Read the topic {name:?}")));
        }
        Ok(())
    }
}
