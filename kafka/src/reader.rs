//! Reads assigned partitions, and says exactly where each one ends.
//!
//! Offsets have gaps, so only the offset in an end-of-partition event proves that nothing more is to
//! come before it. rdkafka's `poll` drops that offset, and allocates for each record besides.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Connection, Context, Result};

pub struct Reader {
    /// Never closed: that can take 45 s when the broker is down, there is no group to leave, and records may outlive it.
    consumer: ManuallyDrop<BaseConsumer<Context>>,
}

pub enum Polled {
    Record(Record),
    /// The partition has no committed record from the last one given up to this offset.
    End(Record),
    /// The offset that is to be read next is not in the partition. Reading it has stopped.
    OutOfRange(Record),
    /// This user may not read the partition. librdkafka says so once, and keeps trying.
    Denied(Record),
    /// A batch of records has failed its checksum. librdkafka would go on after it.
    Damaged(Record),
    /// Something that librdkafka retries by itself. It has been logged, if it is of any interest.
    Retrying,
}

impl Reader {
    /// `settings` replace its defaults.
    pub fn new(connection: &Connection, settings: &[(&str, &str)]) -> Result<Self> {
        let defaults = [
            ("group.id", "hexwake"),
            // Otherwise a bit that has flipped on a broker's disk could be stored as a position.
            ("check.crcs", "true"),
            // The default pauses for a second whenever the local queue fills.
            ("fetch.queue.backoff.ms", "5"),
            // The end of a partition is reported only once a fetch comes back empty.
            ("fetch.wait.max.ms", "20"),
            ("fetch.error.backoff.ms", "100"),
            ("fetch.max.bytes", "8388608"),
            ("queued.min.messages", "50000"),
            ("queued.max.messages.kbytes", "32768"),
        ];
        let required = [
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
        ];
        let consumer: BaseConsumer<_> =
            connection.client(Context::default(), &[&defaults, settings].concat(), &required)?;
        // The native poll bypasses the context, and would print each failed connection. The other clients report them.
        if !connection.is_debugged() {
            // SAFETY: the client is alive, and the call sets an integer in it.
            unsafe { native::rd_kafka_set_log_level(consumer.client().native_ptr(), RDKafkaLogLevel::Critical as i32) };
        }
        Ok(Self { consumer: ManuallyDrop::new(consumer) })
    }

    /// Starts reading a partition at `offset`, or moves there.
    pub fn read_from(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()> {
        self.stop_reading_partition(topic, partition)?;
        self.consumer.incremental_assign(&list_of([(topic, partition, offset)])?)
    }

    pub fn stop_reading_partition(&self, topic: &str, partition: i32) -> KafkaResult<()> {
        if self.consumer.assignment()?.find_partition(topic, partition).is_none() {
            return Ok(());
        }
        self.consumer.incremental_unassign(&list_of([(topic, partition, 0)])?)
    }

    /// Tells Kafka how far the group has come, for monitoring tools. Nothing reads it back.
    pub fn commit<'a>(&self, offsets: impl IntoIterator<Item = (&'a str, i32, i64)>) -> KafkaResult<()> {
        self.consumer.commit(&list_of(offsets)?, CommitMode::Async)
    }

    pub fn poll(&self, timeout: Duration) -> Option<Polled> {
        // SAFETY: the client outlives the borrow, and the message, if any, is now ours to destroy.
        let message =
            unsafe { native::rd_kafka_consumer_poll(self.consumer.client().native_ptr(), timeout.as_millis() as i32) };
        let record = Record { message: NonNull::new(message)? };
        Some(match record.fields().err.into() {
            RDKafkaErrorCode::NoError => Polled::Record(record),
            RDKafkaErrorCode::PartitionEOF => Polled::End(record),
            RDKafkaErrorCode::AutoOffsetReset => Polled::OutOfRange(record),
            RDKafkaErrorCode::TopicAuthorizationFailed => Polled::Denied(record),
            // The probes report a broker that is away, and the group is only for monitoring tools.
            RDKafkaErrorCode::BrokerTransportFailure
            | RDKafkaErrorCode::AllBrokersDown
            | RDKafkaErrorCode::GroupAuthorizationFailed => Polled::Retrying,
            RDKafkaErrorCode::BadMessage => Polled::Damaged(record),
            code => {
                tracing::warn!("Kafka: {code}: {}", String::from_utf8_lossy(record.value().unwrap_or_default()));
                Polled::Retrying
            }
        })
    }
}

pub(crate) fn list_of<'a>(offsets: impl IntoIterator<Item = (&'a str, i32, i64)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in offsets {
        list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    }
    Ok(list)
}

/// A message in librdkafka's own buffers.
pub struct Record {
    message: NonNull<native::rd_kafka_message_t>,
}

// SAFETY: librdkafka lets any thread read and destroy a message, and its client is never destroyed.
unsafe impl Send for Record {}

impl Record {
    fn fields(&self) -> &native::rd_kafka_message_t {
        // SAFETY: the message is valid, and unchanged, until `drop`.
        unsafe { self.message.as_ref() }
    }

    pub fn topic(&self) -> &[u8] {
        let topic = self.fields().rkt;
        // SAFETY: the message holds a reference to its topic, whose name is a C string.
        if topic.is_null() { &[] } else { unsafe { CStr::from_ptr(native::rd_kafka_topic_name(topic)).to_bytes() } }
    }

    pub fn partition(&self) -> i32 {
        self.fields().partition
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        let fields = self.fields();
        // SAFETY: a key that is not null is `key_len` bytes that live as long as the message.
        (!fields.key.is_null()).then(|| unsafe { std::slice::from_raw_parts(fields.key.cast(), fields.key_len) })
    }

    pub fn value(&self) -> Option<&[u8]> {
        let fields = self.fields();
        // SAFETY: a payload that is not null is `len` bytes that live as long as the message.
        (!fields.payload.is_null()).then(|| unsafe { std::slice::from_raw_parts(fields.payload.cast(), fields.len) })
    }

    pub fn ts_ms(&self) -> Option<i64> {
        // SAFETY: the message is valid, and the timestamp's type may be left unasked.
        Some(unsafe { native::rd_kafka_message_timestamp(self.message.as_ptr(), std::ptr::null_mut()) })
            .filter(|ts_ms| *ts_ms >= 0)
    }

    /// Tells this record from another that has come to have its offset. It is part of the stored format.
    pub fn checksum(&self) -> u32 {
        xxh3_64_with_seed(self.value().unwrap_or_default(), self.ts_ms().unwrap_or(0) as u64) as u32
    }

    /// Names and values, in order.
    pub fn headers(&self) -> Vec<(&CStr, Option<&[u8]>)> {
        let (mut all, mut headers) = (Vec::new(), std::ptr::null_mut());
        let ok = |code: native::rd_kafka_resp_err_t| RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError;
        // SAFETY: the message owns its headers, and each pointer is read only after the call that set it succeeded.
        unsafe {
            let (mut name, mut value, mut size) = (std::ptr::null(), std::ptr::null(), 0);
            let any = ok(native::rd_kafka_message_headers(self.message.as_ptr(), &mut headers));
            while any && ok(native::rd_kafka_header_get_all(headers, all.len(), &mut name, &mut value, &mut size)) {
                all.push((
                    CStr::from_ptr(name),
                    (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size)),
                ));
            }
        }
        all
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and no borrow of the message outlives it.
        unsafe { native::rd_kafka_message_destroy(self.message.as_ptr()) }
    }
}
