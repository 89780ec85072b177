//! Separate ingest and query processes on a real Apache Kafka.

mod acls;
mod alert_audit;
mod alerts;
mod archive;
mod chaos;
mod cluster;
mod consistency;
mod dead_letters;
mod decoders;
mod erasures;
mod faults;
mod hosts;
mod producers;
mod recovery;
mod s3;
mod schemas;
mod stack;
mod truncation;
mod upgrade;
mod writes;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use tempfile::TempDir;

use crate::harness::*;

pub struct Broker {
    pub address: String,
    pub port: u16,
    process: Process,
    command: Command,
    dir: TempDir,
}

impl Broker {
    pub fn start(options: &[&str]) -> Self {
        Self::start_on(free_ports(), options)
    }

    fn start_on(port: u16, options: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), port, options)
    }

    /// The broker finds plugins in `dir` too.
    fn start_in(dir: TempDir, port: u16, options: &[&str]) -> Self {
        let mut command = Command::new(in_repository("scripts/kafka"));
        command.env("KAFKA_PLUGINS", dir.path());
        command.args(["--port", &port.to_string(), "--dir"]).arg(dir.path()).args(options);
        let broker =
            Self { address: format!("127.0.0.1:{port}"), port, process: Process::start(&mut command), command, dir };
        broker.wait();
        broker
    }

    fn wait(&self) {
        let metadata = || self.admin().inner().fetch_metadata(None, Duration::from_secs(1)).ok();
        eventually("a broker", || metadata().filter(|cluster| !cluster.brokers().is_empty()));
    }

    fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(1)) };
        eventually(name, || block_on(self.admin().create_topics([&topic], &Default::default())).ok()?[0].clone().ok());
    }

    /// All that a topic holds.
    fn records(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("group.id", "test").set("enable.partition.eof", "true");
        let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
        let metadata = consumer.fetch_metadata(Some(topic), Duration::from_secs(30)).unwrap();
        let mut unfinished = metadata.topics()[0].partitions().len() as i32;
        let mut all = rdkafka::TopicPartitionList::new();
        all.add_partition_range(topic, 0, unfinished - 1);
        all.set_all_offsets(rdkafka::Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let mut records = Vec::new();
        while unfinished > 0 {
            match consumer.poll(Duration::from_secs(60)).expect("a record or an end") {
                Ok(record) => records.push(record.detach()),
                Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
                Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BrokerTransportFailure)) => {}
                Err(error) => panic!("{error}"),
            }
        }
        records
    }

    /// The first file of a partition's log.
    fn segment(&self, topic: &str, partition: i32) -> PathBuf {
        self.dir.path().join(format!("log/{topic}-{partition}/00000000000000000000.log"))
    }

    /// Another broker of the same cluster, with its log in `log`.
    fn second(&self, log: &Path) -> Self {
        let (id, port) = (self.admin().inner().fetch_cluster_id(Duration::from_secs(10)).unwrap(), free_ports());
        std::fs::write(log.join("meta.properties"), format!("version=1\nnode.id=2\ncluster.id={id}\n")).unwrap();
        let settings = [
            "process.roles=broker".into(),
            "node.id=2".into(),
            format!("listeners=PLAINTEXT://127.0.0.1:{port}"),
            format!("controller.quorum.bootstrap.servers=127.0.0.1:{}", self.port + 1),
            format!("log.dirs={}", log.display()),
        ];
        Self::start_on(port, &self::settings(&settings))
    }

    fn restart(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.command);
    }

    /// Removes every record, as retention would.
    fn expire(&self, topic: &str) {
        let mut all = rdkafka::TopicPartitionList::new();
        all.add_partition_range(topic, 0, 3);
        all.set_all_offsets(rdkafka::Offset::End).unwrap();
        block_on(self.admin().delete_records(&all, &Default::default())).unwrap();
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        ClientConfig::new().set("bootstrap.servers", &self.address).create().unwrap()
    }
}

pub struct Pipeline {
    pub api: Api,
    /// Ingest's own HTTP port.
    pub metrics: Api,
    pub ingest: Process,
    pub query: Process,
    pub data: PathBuf,
    ingest_words: String,
    query_words: String,
    dir: TempDir,
}

impl Pipeline {
    /// Both processes get the `common` options.
    pub fn start(broker: &Broker, common: &str, ingest_options: &str) -> Self {
        Self::start_at(&broker.address, common, ingest_options)
    }

    fn start_at(brokers: &str, common: &str, ingest_options: &str) -> Self {
        let pipeline = Self::spawn(brokers, common, ingest_options);
        pipeline.api.wait_until_ready();
        pipeline
    }

    pub fn spawn(brokers: &str, common: &str, ingest_options: &str) -> Self {
        let (dir, grpc) = (tempfile::tempdir().unwrap(), free_ports());
        let (common, metrics, http) = (format!("--brokers {brokers} {common}"), grpc + 1, grpc + 2);
        let ingest_words = format!("ingest {common} --listen 127.0.0.1:{grpc} --metrics 127.0.0.1:{metrics}");
        let query_words = format!("query {common} --ingest 127.0.0.1:{grpc} --listen 127.0.0.1:{http}");
        let data = dir.path().join("data");
        Self {
            api: Api::new(http),
            metrics: Api::new(metrics),
            ingest: Process::start(hexwake(&format!("{ingest_words} {ingest_options} --data")).arg(&data)),
            query: Process::start(&mut hexwake(&query_words)),
            data,
            ingest_words,
            query_words,
            dir,
        }
    }

    /// After a `kill -9`, if it still runs.
    pub fn restart_ingest(&mut self, options: &str) {
        self.ingest.kill();
        self.ingest = Process::start(hexwake(&format!("{} {options} --data", self.ingest_words)).arg(&self.data));
    }

    pub fn restart_query(&mut self, options: &str) {
        self.query.kill();
        self.query = Process::start(&mut hexwake(&format!("{} {options}", self.query_words)));
    }

    #[track_caller]
    fn wait_for_fault(&self, cause: &str, words: &str) {
        eventually(cause, || (self.metrics.metric("hexwake_ingest_fault", cause) == 1.0).then_some(()));
        eventually(words, || self.api.get("/v1/status").text.contains(words).then_some(()));
    }
}

/// As options of `scripts/kafka`.
fn settings(settings: &[String]) -> Vec<&str> {
    settings.iter().flat_map(|setting| ["--set", setting]).collect()
}

/// A hundred cars at one second.
fn fleet(second: i64) -> Vec<serde_json::Value> {
    (0..100).map(|id| event("car", &id.to_string(), (f64::from(id) / 9.0, 2.0), second)).collect()
}
