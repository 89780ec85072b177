//! Three ingest nodes and two query processes.

mod brokers;
pub mod chaos;
mod growth;
mod large_records;

use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use super::Broker;
use super::s3::Environment;
use crate::harness::*;

pub struct Cluster {
    pub apis: [Api; 2],
    nodes: [Option<Process>; 3],
    ports: [u16; 3],
    pub dir: TempDir,
    pub node_words: String,
    pub environment: Environment,
    _queries: [Process; 2],
}

impl Cluster {
    /// No node runs yet. `DIR` in the options is the cluster's directory.
    pub fn new(broker: &Broker, name: &str, options: &str) -> Self {
        Self::at(&broker.address, name, options, "")
    }

    pub fn at(brokers: &str, name: &str, options: &str, query_options: &str) -> Self {
        let common = format!("--brokers {brokers} --cluster {name}");
        let (dir, http) = (tempfile::tempdir().unwrap(), free_ports());
        let query =
            |port| Process::start(&mut hexwake(&format!("query {common} {query_options} --listen 127.0.0.1:{port}")));
        Self {
            apis: [http, http + 1].map(Api::new),
            _queries: [http, http + 1].map(query),
            nodes: [None, None, None],
            ports: [(); 3].map(|()| free_ports()),
            node_words: format!("ingest {common} {}", options.replace("DIR", dir.path().to_str().unwrap())),
            environment: Vec::new(),
            dir,
        }
    }

    pub fn data(&self, node: usize) -> PathBuf {
        self.dir.path().join(format!("node-{node}"))
    }

    pub fn start(&mut self, node: usize) {
        let port = self.ports[node];
        let mut command =
            hexwake(&format!("{} --listen 127.0.0.1:{port} --metrics 127.0.0.1:{} --data", self.node_words, port + 1));
        self.nodes[node] = Some(Process::start(command.arg(self.data(node)).envs(self.environment.clone())));
    }

    pub fn node(&mut self, node: usize) -> &mut Process {
        self.nodes[node].as_mut().unwrap()
    }

    pub fn metric(&self, node: usize, name: &str, label: &str) -> f64 {
        Api::new(self.ports[node] + 1).metric(name, label)
    }

    #[track_caller]
    pub fn wait_for_fault(&self, node: usize, cause: &str) {
        eventually(cause, || (self.metric(node, "hexwake_ingest_fault", cause) == 1.0).then_some(()));
    }

    /// Waits until both query processes see this many nodes, and every tablet on just as many as it should be.
    #[track_caller]
    pub fn settle(&self, nodes: usize, replicas: usize) -> Value {
        let settled = |api: &Api| {
            let status: Value = serde_json::from_str(&api.get("/v1/status").text).ok()?;
            let (listed, tablets) = (status["nodes"].as_array()?, status["tablets"].as_array()?);
            let calm = listed.len() == nodes
                && listed.iter().all(|node| node["arriving"][0].is_null() && node["problem"].is_null());
            let placed = tablets.iter().all(|tablet| {
                let members: Vec<_> = listed.iter().map(|node| node["address"].as_str().unwrap().to_owned()).collect();
                let rightful =
                    hexwake_kafka::cluster::holders(&members, tablet["shard"].as_u64().unwrap() as u32, replicas);
                tablet["node"] == rightful[0] && tablet["replicas"] == Value::from(&rightful[1..])
            });
            (calm && placed && status["problem"].is_null()).then_some(status)
        };
        eventually("a settled cluster", || settled(&self.apis[0]).and_then(|_| settled(&self.apis[1])))
    }
}
