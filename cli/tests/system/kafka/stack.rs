//! The services of docker-compose.yml, run with their own commands and settings but without Docker.
//!
//! Each service gets a loopback address of its own in place of its container, and a directory in place of its
//! volumes. Grafana is left out: Prometheus is asked each of its panels' queries.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

struct Stack {
    services: Value,
    dir: TempDir,
    running: BTreeMap<String, Process>,
}

impl Stack {
    fn new() -> Self {
        let mut compose = Command::new("docker-compose");
        compose.args(["--profile", "*", "config", "--format", "json"]).current_dir(in_repository(""));
        let config: Value = serde_json::from_str(&run(compose.env("RATE", "2000")).ok()).unwrap();
        Self { services: config["services"].clone(), dir: tempfile::tempdir().unwrap(), running: BTreeMap::new() }
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.services.as_object().unwrap().keys()
    }

    fn address(&self, service: &str) -> String {
        format!("127.77.{}.{}", std::process::id() % 256, 1 + self.names().position(|name| name == service).unwrap())
    }

    /// What a text of this service means here.
    fn native(&self, service: &str, text: &str) -> String {
        let mut text = text.replace("0.0.0.0", &self.address(service));
        for volume in self.services[service]["volumes"].as_array().into_iter().flatten() {
            let [source, target] = ["source", "target"].map(|end| volume[end].as_str().unwrap());
            if let Some((before, rest)) =
                text.split_once(target).filter(|(before, _)| ["", "file://"].contains(before) || before.ends_with('='))
            {
                return format!("{before}{}/volumes/{source}{rest}", self.dir.path().display());
            }
        }
        // In reverse, `query` would be found within `cluster-query`.
        for name in self.names() {
            for digit in ["1", "7", "9"] {
                text = text.replace(&format!("{name}:{digit}"), &format!("{}:{digit}", self.address(name)));
            }
            text = text.replace(&format!("/tcp/{name}/"), &format!("/tcp/{}/", self.address(name)));
        }
        text
    }

    fn words(&self, service: &str, list: &Value) -> Vec<String> {
        list.as_array().into_iter().flatten().map(|word| self.native(service, word.as_str().unwrap())).collect()
    }

    /// Returns once its health check passes.
    fn start(&mut self, name: &str) {
        let service = &self.services[name];
        let environment = service["environment"].as_object().into_iter().flatten();
        let environment = environment.map(|(key, value)| (key.clone(), self.native(name, value.as_str().unwrap())));
        let mut command = match name {
            "kafka" => {
                let mut kafka = Command::new(in_repository("scripts/kafka"));
                kafka.arg("--dir").arg(self.dir.path().join("kafka"));
                for (key, value) in environment {
                    kafka.args([
                        "--set",
                        &format!("{}={value}", key["KAFKA_".len()..].to_lowercase().replace('_', ".")),
                    ]);
                }
                kafka
            }
            "prometheus" => {
                let copy = std::path::PathBuf::from(self.native(name, "/etc/prometheus"));
                fs::create_dir_all(&copy).unwrap();
                for file in fs::read_dir(in_repository("prometheus")).unwrap().map(Result::unwrap) {
                    fs::write(
                        copy.join(file.file_name()),
                        self.native(name, &fs::read_to_string(file.path()).unwrap()),
                    )
                    .unwrap();
                }
                Command::new("prometheus")
            }
            _ => {
                let mut hexwake = hexwake("");
                hexwake.envs(environment);
                hexwake
            }
        };
        let process = Process::start(command.args(self.words(name, &service["command"])));
        if let [_, program, arguments @ ..] = &self.words(name, &service["healthcheck"]["test"])[..] {
            let check = || run(Command::new(program).args(arguments).env("no_proxy", "*")).code == 0;
            eventually(name, || check().then_some(()));
        }
        self.running.insert(name.into(), process);
    }
}

#[test]
#[ignore = "starts Apache Kafka and Prometheus, and needs docker-compose"]
fn the_compose_stack_runs_and_every_panel_has_data() {
    let mut stack = Stack::new();
    for (name, service) in stack.services.as_object().unwrap() {
        let mut ports = service["ports"].as_array().into_iter().flatten();
        assert!(ports.all(|port| port["host_ip"] == "127.0.0.1"), "{name} is published beyond loopback");
    }
    ["kafka", "ingest", "query", "prometheus", "loadgen"].into_iter().for_each(|name| stack.start(name));
    let (query, prometheus) = (Api::at(&stack.address("query"), 7700), Api::at(&stack.address("prometheus"), 9090));
    // The name by which Prometheus and the load generator reach it in Docker.
    assert_eq!(query.request(Method::GET, "/metrics", |request| request.header("host", "query:7700")).status, 200);
    let source = fs::read_to_string(in_repository("grafana/provisioning/datasources/prometheus.yml")).unwrap();
    assert!(stack.native("grafana", &source).contains(&format!("url: {}\n", prometheus.url)));

    let mut queries = 0;
    for file in fs::read_dir(in_repository("grafana/dashboards")).unwrap() {
        let dashboard: Value = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        for panel in dashboard["panels"].as_array().unwrap() {
            assert!(source.contains(&format!("uid: {}\n", panel["datasource"]["uid"].as_str().unwrap())));
            for target in panel["targets"].as_array().unwrap() {
                let expression =
                    target["expr"].as_str().unwrap().replace("$__rate_interval", "1m").replace("$__range", "30m");
                eventually(&expression, || {
                    let answer =
                        prometheus.request(Method::GET, "/api/v1/query", |ask| ask.query(&[("query", &expression)]));
                    answer.json()["data"]["result"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .any(|series| series["value"][1] != "NaN")
                        .then_some(())
                });
                queries += 1;
            }
        }
    }
    assert!(queries >= 40, "only {queries} queries were found");

    let known = prometheus.get("/api/v1/label/__name__/values").json()["data"].clone();
    let alerts = fs::read_to_string(in_repository("prometheus/alerts.yml")).unwrap();
    for name in alerts.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("hexwake_")) {
        assert!(known.as_array().unwrap().contains(&name.into()), "an alert uses {name}, which nothing exports");
    }
    for (service, port) in [("ingest", 7702), ("query", 7700), ("loadgen", 7703)] {
        let metrics = Api::at(&stack.address(service), port).get("/metrics").text;
        run_with_input(Command::new("promtool").args(["check", "metrics"]), metrics.as_bytes()).ok();
    }
    let loadgen = stack.running.get_mut("loadgen").unwrap();
    loadgen.terminate();
    assert!(loadgen.log().contains("0 lost, 0 duplicated, 0 unexpected"), "{}", loadgen.log());

    ["node-1", "node-2", "node-3", "cluster-query"].into_iter().for_each(|name| stack.start(name));
    assert_eq!(Api::at(&stack.address("cluster-query"), 7710).patient().counts(), query.counts());
    let scraped = || prometheus.get("/api/v1/query?query=count(hexwake_cluster_nodes==3)").json();
    eventually("three nodes", || (scraped()["data"]["result"][0]["value"][1] == "3").then_some(()));
}
