//! How every part of Hexwake connects to Kafka, and the few calls that rdkafka does not wrap.

pub mod cluster;
mod connection;
#[allow(
    unsafe_code,
    reason = "rdkafka has no DescribeTopics, leaks the cluster id, and drops a partial list of groups"
)]
mod describe;
mod inspector;
mod log_id;
mod membership;
mod producer;
#[allow(unsafe_code, reason = "rdkafka drops the offset from an end-of-partition event")]
mod reader;
mod scan;
mod tail;
mod topics;
mod transactions;

pub use connection::{Connection, Context, Error, Property, Result};
pub use inspector::Inspector;
pub use log_id::LogId;
pub use membership::{Commit, Membership, Share};
pub use producer::{Delivered, Delivery, Outgoing, Producer, Renewing, SendError};
pub use reader::{Polled, Reader, Record};
pub use scan::{Next, Scan, has_reached};
pub use tail::Tail;
pub use topics::{MAX_FEED_RECORD_BYTES, erasures_topic};
pub use transactions::Transactions;
