//! Writes commands into the feed.

use std::time::Duration;

use hexwake_kafka::cluster::ClusterName;
use hexwake_kafka::{Connection, Delivery, MAX_FEED_RECORD_BYTES, Outgoing, Producer, SendError};

use crate::command::{Command, Transport};
use crate::parcel;

/// For the feed and the control topic.
pub fn producer(kafka: &Connection) -> hexwake_kafka::Result<Producer> {
    let settings = [
        ("linger.ms", "1"),
        // Parcels are packed already, and a broker unpacks each compressed one to check it.
        ("compression.type", "none"),
        ("allow.auto.create.topics", "false"),
    ];
    Producer::new(kafka, Duration::from_secs(10), &settings)
}

pub struct FeedWriter {
    pub topic: String,
    producer: Producer,
}

impl FeedWriter {
    pub fn new(kafka: &Connection, cluster: &ClusterName) -> hexwake_kafka::Result<Self> {
        Ok(Self { topic: cluster.feed_topic(), producer: producer(kafka)? })
    }

    pub fn enqueue(&self, shard: u32, parcel: &[u8]) -> Result<Delivery, SendError> {
        self.producer.enqueue(Outgoing::to(&self.topic, parcel).in_partition(shard as i32))
    }

    /// Sends each parcel once the one before it has been acknowledged.
    pub async fn send_in_turn(&self, shard: u32, parcels: &[Vec<u8>]) -> Result<(), SendError> {
        for parcel in parcels {
            self.enqueue(shard, parcel)?.await?;
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Transport for FeedWriter {
    async fn send(&self, shard: u32, command: Command) -> Result<(), String> {
        let sent = self.send_in_turn(shard, &parcel::pack(&command, MAX_FEED_RECORD_BYTES)).await;
        sent.map_err(|error| self.producer.explain(&error).to_string())
    }
}
