//! The control topic: a cluster's settings, and which tablets each node has ready.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::time::Duration;

use hexwake_kafka::{Outgoing, Producer, Tail};
use hexwake_model::stored::{ClusterConfig, ControlRecord};
use hexwake_rpc::PROTOCOL;
use prost::Message;

use crate::config::Config;
use crate::fault::Failure;

/// Of the parcels, the checkpoints and this topic.
pub const VERSION: u32 = 2;

#[derive(Default)]
pub struct Known {
    pub config: Option<ClusterConfig>,
    /// By address.
    pub ready: HashMap<String, Vec<u32>>,
    pub protocols: HashMap<String, Option<u32>>,
}

impl Known {
    fn take(&mut self, value: &[u8]) {
        let ControlRecord { config, node, ready, protocol } = ControlRecord::decode(value).unwrap_or_default();
        if config.is_none() {
            self.protocols.insert(node.clone(), protocol);
            self.ready.insert(node, ready);
        } else if self.config.is_none() {
            self.config = config;
        }
    }
}

pub struct Control {
    pub known: Known,
    topic: String,
    /// Closing it could wait for a broker that is down.
    tail: ManuallyDrop<Tail>,
    producer: Producer,
}

impl Control {
    pub fn read(config: &Config, topic: String) -> hexwake_kafka::Result<Self> {
        let mut known = Known::default();
        let tail = Tail::read_all(&config.kafka, &topic, 1, Duration::from_millis(500), |value, _| known.take(value))?;
        Ok(Self { known, topic, tail: ManuallyDrop::new(tail), producer: super::feed_writer::producer(&config.kafka)? })
    }

    pub fn close(self) {
        drop(ManuallyDrop::into_inner(self.tail));
    }

    pub fn refresh(&mut self) {
        self.tail.read_more(|value, _| self.known.take(value));
    }

    fn record<'a>(&'a self, key: &'a str, value: &'a [u8]) -> Outgoing<'a> {
        Outgoing::to(&self.topic, value).in_partition(0).with_key(key.as_bytes())
    }

    pub fn propose(&self, config: ClusterConfig) -> Result<(), Failure> {
        // A key of its own, so that compaction never replaces the first.
        let key = format!("charter/{}/{}", config.founder, hexwake_model::time::now_ms());
        let value = ControlRecord { config: Some(config), ..ControlRecord::default() }.encode_to_vec();
        let sent = futures_executor::block_on(self.producer.send(self.record(&key, &value)));
        sent.map(drop)
            .map_err(|error| Failure::Transient(format!("cannot write to the topic {:?}: {error}", self.topic)))
    }

    /// It may be lost. [`Self::known`] shows when it has arrived.
    pub fn announce(&self, node: &str, ready: Vec<u32>) {
        let value = ControlRecord { config: None, node: node.into(), ready, protocol: Some(PROTOCOL) }.encode_to_vec();
        let _ = self.producer.enqueue(self.record(&format!("node/{node}"), &value));
    }
}
