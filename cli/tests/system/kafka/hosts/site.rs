//! Three brokers, three nodes, an S3 server and two query processes, each on a host of its own.

use std::fs;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::super::s3::{Environment, start_s3_on};
use super::super::{Broker, settings};
use super::network::{ip, on};
use crate::harness::*;

pub const BROKERS: Range<usize> = 0..3;
pub const NODES: Range<usize> = 3..6;
const S3: usize = 6;
const QUERIES: [usize; 2] = [7, 8];
pub const HOSTS: usize = 9;
const NODE: &str = "--checkpoints s3://bucket/checkpoints --archive s3://bucket/archive --archive-after 20s --replicas 2 \
    --shards 4 --seal-every 1s --checkpoint-every 5s --sweep-every 15s";

pub struct Site {
    pub apis: [Api; 2],
    pub brokers: Vec<Broker>,
    pub nodes: Vec<Process>,
    pub s3: Process,
    environment: Environment,
    _queries: [Process; 2],
    dir: TempDir,
}

fn each_broker(render: impl Fn(usize) -> String) -> String {
    Vec::from_iter(BROKERS.map(render)).join(",")
}

pub fn bootstrap() -> String {
    each_broker(|host| format!("{}:9092", ip(host)))
}

fn start_broker(host: usize) -> Broker {
    let mut properties = vec![
        format!("node.id={host}"),
        format!("listeners=PLAINTEXT://{0}:9092,CONTROLLER://{0}:9093", ip(host)),
        format!("controller.quorum.voters={}", each_broker(|host| format!("{host}@{}:9093", ip(host)))),
        format!("controller.quorum.bootstrap.servers={}", each_broker(|host| format!("{}:9093", ip(host)))),
    ];
    let replicated = ["default", "offsets.topic", "transaction.state.log"];
    properties.extend(replicated.map(|topics| format!("{topics}.replication.factor=3")));
    let others = "min.insync.replicas=2 transaction.state.log.min.isr=2 replica.lag.time.max.ms=5000 \
        broker.session.timeout.ms=5000 broker.heartbeat.interval.ms=1000";
    properties.extend(others.split_whitespace().map(String::from));
    let (dir, mut command) = (tempfile::tempdir().unwrap(), on(host, in_repository("scripts/kafka")));
    command.arg("--dir").arg(dir.path()).args(settings(&properties));
    // Without the optimising compiler, a broker is back in half the time.
    command.envs([("KAFKA_CLUSTER_ID", "hexwakeAAAAAAAAAAAAAAA"), ("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")]);
    Broker { address: bootstrap(), port: 9092, process: Process::start(&mut command), command, dir }
}

fn hexwake_on(host: usize, role: &str, options: &str) -> Command {
    let mut command = on(host, env!("CARGO_BIN_EXE_hexwake"));
    let words =
        format!("{role} --brokers {} --cluster fleet --insecure --listen {}:7700 {options}", bootstrap(), ip(host));
    command.args(words.split_whitespace());
    command
}

fn wait_for_all(brokers: &[Broker]) {
    let metadata = || brokers[0].admin().inner().fetch_metadata(None, Duration::from_secs(1)).ok();
    eventually("three brokers", || metadata().filter(|cluster| cluster.brokers().len() == 3));
}

impl Site {
    /// No fault of this test is one that a node may need a restart for.
    pub fn assert_that_no_node_has_stopped(&self) {
        for log in self.nodes.iter().map(Process::log) {
            assert_eq!(log.lines().find(|line| line.contains("ingest has stopped") || line.contains("panicked")), None);
        }
    }

    pub fn wait_until_whole(&self) {
        wait_for_all(&self.brokers);
        let is_whole = |status: Value| status["problem"].is_null() && status["nodes"].as_array().unwrap().len() == 3;
        eventually("three sound nodes", || is_whole(self.apis[0].patient().get("/v1/status").json()).then_some(()));
    }

    pub fn start() -> Self {
        let (brokers, dir) = (Vec::from_iter(BROKERS.map(start_broker)), tempfile::tempdir().unwrap());
        let mut compile = Command::new("cc");
        compile.args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"]).arg(dir.path().join("skew.so"));
        run(compile.arg(in_repository("cli/tests/skew.c"))).ok();
        let (s3, environment) = start_s3_on(on(S3, "weed"), &ip(S3), dir.path());
        wait_for_all(&brokers);
        let mut site = Self {
            apis: QUERIES.map(|host| Api::at(&ip(host), 7700)),
            _queries: QUERIES.map(|host| Process::start(&mut hexwake_on(host, "query", ""))),
            nodes: Vec::new(),
            brokers,
            s3,
            environment,
            dir,
        };
        site.nodes = NODES.map(|host| site.start_node(host, 0)).collect();
        site.apis.iter().for_each(Api::wait_until_ready);
        site
    }

    /// Only this process sees its clock as so many seconds ahead.
    pub fn start_node(&self, host: usize, skew_s: i32) -> Process {
        let mut command = hexwake_on(host, "ingest", NODE);
        command.arg("--data").arg(self.dir.path().join(format!("node-{host}"))).envs(self.environment.clone());
        if skew_s != 0 {
            command.env("LD_PRELOAD", self.dir.path().join("skew.so")).env("SKEW_S", skew_s.to_string());
        }
        Process::start(&mut command)
    }

    /// By the broker that has seen the latest election.
    pub fn controller(&self) -> Option<usize> {
        let known_to = |broker: &Broker| {
            let state = fs::read(broker.dir.path().join("log/__cluster_metadata-0/quorum-state")).ok()?;
            let state: Value = serde_json::from_slice(&state).ok()?;
            Some((state["leaderEpoch"].as_u64()?, state["leaderId"].as_u64()? as usize))
        };
        self.brokers.iter().filter_map(known_to).max().map(|(_, leader)| leader)
    }

    pub fn leader(&self, topic: &str, partition: usize) -> Option<usize> {
        let metadata = self.brokers[0].admin().inner().fetch_metadata(Some(topic), Duration::from_secs(3)).ok()?;
        metadata.topics().first()?.partitions().get(partition)?.leader().try_into().ok()
    }
}
