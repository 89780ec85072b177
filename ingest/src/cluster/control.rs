//! The control topic: a cluster's settings, and which tablets each node has ready. A tag is never reused.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::time::Duration;

use hexwake_kafka::{Context, Tail};
use hexwake_model::{Layout, wire};
use prost::Message;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use crate::Config;
use crate::fault::Failure;

/// Of the parcels, the checkpoints and this topic.
pub const VERSION: u32 = 1;

/// Nodes that start together may each write one. The first in the topic counts.
#[derive(Clone, PartialEq, Message)]
pub struct Charter {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(message, optional, tag = "2")]
    pub layout: Option<Layout>,
    #[prost(message, repeated, tag = "3")]
    pub begin: Vec<wire::Offset>,
    #[prost(bool, tag = "4")]
    pub seeded: bool,
    #[prost(string, tag = "5")]
    pub founder: String,
}

#[derive(Clone, PartialEq, Message)]
struct Notice {
    #[prost(message, optional, tag = "1")]
    charter: Option<Charter>,
    #[prost(string, tag = "2")]
    node: String,
    #[prost(uint32, repeated, tag = "3")]
    ready: Vec<u32>,
}

#[derive(Default)]
pub struct Known {
    pub charter: Option<Charter>,
    /// By address.
    pub ready: HashMap<String, Vec<u32>>,
}

impl Known {
    fn take(&mut self, value: &[u8]) {
        match Notice::decode(value).unwrap_or_default() {
            Notice { charter: Some(charter), .. } => drop(self.charter.get_or_insert(charter)),
            Notice { node, ready, .. } => drop(self.ready.insert(node, ready)),
        }
    }
}

pub struct Control {
    pub known: Known,
    topic: String,
    /// Closing it could wait for a broker that is down.
    tail: ManuallyDrop<Tail>,
    producer: FutureProducer<Context>,
}

impl Control {
    pub fn read(config: &Config, topic: String) -> hexwake_kafka::Result<Self> {
        let mut known = Known::default();
        let tail = Tail::read_all(&config.kafka, &topic, 1, Duration::from_millis(500), |value| known.take(value))?;
        Ok(Self { known, topic, tail: ManuallyDrop::new(tail), producer: super::feed_producer(config)? })
    }

    pub fn close(self) {
        drop(ManuallyDrop::into_inner(self.tail));
    }

    pub fn refresh(&mut self) {
        self.tail.read_more(|value| self.known.take(value));
    }

    fn send(&self, key: &str, notice: &Notice) -> Option<DeliveryFuture> {
        self.producer
            .send_result(FutureRecord::to(&self.topic).partition(0).key(key).payload(&notice.encode_to_vec()))
            .ok()
    }

    pub fn propose(&self, charter: Charter) -> Result<(), Failure> {
        // A key of its own, so that compaction never replaces the first.
        let key = format!("charter/{}/{}", charter.founder, hexwake_model::time::now_ms());
        let delivery = self.send(&key, &Notice { charter: Some(charter), ..Notice::default() });
        let delivered = delivery.is_some_and(|delivery| matches!(futures_executor::block_on(delivery), Ok(Ok(_))));
        delivered.then_some(()).ok_or_else(|| Failure::Passing(format!("cannot write to the topic {:?}", self.topic)))
    }

    /// It may be lost. [`Self::known`] shows when it has arrived.
    pub fn announce(&self, node: &str, ready: Vec<u32>) {
        self.send(&format!("node/{node}"), &Notice { charter: None, node: node.into(), ready });
    }
}
