//! A Kafka as companies run it: with an authorizer, limits on topics, and tokens from an identity provider.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use base64::Engine;
use serde_json::json;

use super::cluster::Cluster;
use super::{Broker, Pipeline, fleet, settings};
use crate::harness::*;
use crate::sse::Sse;

const USERS: [&str; 4] = ["ingest", "query", "node", "cluster-query"];

/// The plain listener is the tests' own, and may do anything. Returns the address of the one for users too.
fn start_guarded() -> (Broker, String) {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_ports());
    let jars = run(Command::new(in_repository("scripts/kafka")).arg("--fetch")).ok();
    let mut javac = Command::new("javac");
    javac.args(["-Xlint:all,-path", "-Werror", "-cp", &format!("{}/*", jars.trim()), "-d"]).arg(dir.path());
    run(javac.arg(in_repository("cli/tests/system/kafka/Hosted.java"))).ok();
    let address = format!("127.0.0.1:{}", port + 2);
    let passwords = USERS.map(|user| format!("user_{user}=\"{user}\"")).join(" ");
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule";
    let options = [
        format!(
            "listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{},SASL_PLAINTEXT://{address}",
            port + 1
        ),
        "sasl.enabled.mechanisms=PLAIN".into(),
        format!("listener.name.sasl_plaintext.plain.sasl.jaas.config={module} required {passwords};"),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".into(),
        "super.users=User:ANONYMOUS".into(),
        "auto.create.topics.enable=false".into(),
        "create.topic.policy.class.name=Hosted".into(),
    ];
    (Broker::start_in(dir, port, &settings(&options)), address)
}

fn as_user(user: &str) -> String {
    format!(
        "-X security.protocol=sasl_plaintext -X sasl.mechanism=PLAIN -X sasl.username={user} -X sasl.password={user}"
    )
}

/// The type, the name and the operation of each right that the manual lists for these processes.
fn documented(processes: &[&str]) -> Vec<[String; 3]> {
    let mut rights = Vec::new();
    for line in fs::read_to_string(in_repository("docs/kafka.md")).unwrap().lines() {
        if let ["", process, resource, operations, _, ""] = Vec::from_iter(line.split('|').map(str::trim))[..]
            && let Some((kind @ ("topic" | "group" | "transactional_id"), name)) =
                resource.replace(" id ", "_id ").split_once(' ')
            && processes.contains(&process)
        {
            let name = name.trim_matches('`').replace("TOPIC", "positions").replace("NAME", "fleet");
            rights.extend(operations.split(", ").map(|operation| [kind, &name, operation].map(String::from)));
        }
    }
    assert!(!rights.is_empty(), "the manual lists no rights for {processes:?}");
    rights
}

fn grant(broker: &Broker, user: &str, rights: &[[String; 3]]) {
    const SCRIPT: &str = r#"
import json, sys
from confluent_kafka.admin import AclBinding, AdminClient
admin = AdminClient({"bootstrap.servers": sys.argv[1]})
rights = [
    AclBinding(kind, name.rstrip("*"), "prefixed" if name.endswith("*") else "literal", f"User:{sys.argv[2]}", "*", operation, "allow")
    for kind, name, operation in json.loads(sys.argv[3])
]
for granted in admin.create_acls(rights).values():
    granted.result()
"#;
    run(Command::new("python3").args(["-c", SCRIPT, &broker.address, user, &json!(rights).to_string()])).ok();
}

fn use_everything(broker: &Broker, api: &Api) {
    api.fence("south", json!({ "bbox": [0, 0, 9, 0.01] }));
    let mut alerts = Sse::open(api, "/v1/alerts");
    api.write(&fleet(2));
    assert_eq!(alerts.next().1["id"], "0");
    produce(&plain_producer(&broker.address, &[]), "positions", 0, "invalid");
    api.erase("car/7");
    api.write(&fleet(3));
    api.post("/v1/sweep", "").json();
    eventually("a dead letter", || broker.records("positions.dead").pop());
}

#[test]
#[ignore = "starts Apache Kafka, and needs a JDK and Python's confluent-kafka"]
fn one_machine_needs_only_the_documented_rights_and_names_one_that_is_missing() {
    let (broker, address) = start_guarded();
    let (reading, others): (Vec<_>, _) =
        documented(&["ingest"]).into_iter().partition(|right| right[1..] == ["positions", "Read"]);
    grant(&broker, "ingest", &[others, vec![["topic", "positions", "Describe"].map(String::from)]].concat());
    let mut pipeline = Pipeline::spawn(&address, "", &as_user("ingest"));
    pipeline.restart_query(&as_user("query"));
    let api = pipeline.api.clone();
    eventually("the cause", || api.get("/v1/status").text.contains("the right to Read the topic").then_some(()));
    eventually("the gauge", || (pipeline.metrics.metric("hexwake_ingest_consuming", "") == 0.0).then_some(()));
    grant(&broker, "ingest", &reading);
    eventually("no problem", || api.get("/v1/status").json()["problem"].is_null().then_some(()));

    // Query has started before it may write, which is the end of an idempotent producer.
    grant(&broker, "query", &[["topic", "positions", "Describe"].map(String::from)]);
    api.post("/v1/write", json!(fleet(1))).problem(503, "");
    grant(&broker, "query", &documented(&["query"]));
    api.patient().write(&fleet(1));

    use_everything(&broker, &api);
    pipeline.ingest.kill();
    fs::remove_dir_all(&pipeline.data).unwrap();
    pipeline.restart_ingest(&as_user("ingest"));
    api.wait_until_ready();
    assert_eq!(api.counts(), [298, 0, 1]);
    assert!(!pipeline.ingest.log().contains("authorization"), "{}", pipeline.ingest.log());
}

#[test]
#[ignore = "starts Apache Kafka, and needs a JDK and Python's confluent-kafka"]
fn a_cluster_needs_only_the_documented_rights_and_no_large_messages() {
    let (broker, address) = start_guarded();
    let (groups, topics): (Vec<_>, _) =
        documented(&["ingest", "node"]).into_iter().partition(|right| right[0] == "group");
    grant(&broker, "node", &topics);
    grant(&broker, "cluster-query", &documented(&["query", "query of a cluster"]));
    let options = format!(
        "{} --checkpoints file://DIR/archive --shards 4 --seal-every 500ms --checkpoint-every 1s",
        as_user("node")
    );
    let mut cluster = Cluster::at(&address, "fleet", &options, &as_user("cluster-query"));
    cluster.start(0);
    eventually("the cause", || cluster.node(0).log().contains("the right to Read the group").then_some(()));
    grant(&broker, "node", &groups);
    cluster.start(1);
    cluster.settle(2, 1);

    let api = cluster.apis[0].patient();
    api.write(&fleet(1));
    use_everything(&broker, &api);
    let feed_start =
        || broker.admin().inner().fetch_watermarks("hexwake.fleet.tablets", 0, std::time::Duration::from_secs(5));
    eventually("a trimmed feed", || feed_start().ok().filter(|(start, _)| *start > 0));
    (0..2).for_each(|node| assert!(cluster.node(node).terminate().success()));
    cluster.start(2);
    cluster.settle(1, 1);
    api.post("/v1/sweep", "").json();
    assert_eq!(api.counts(), [298, 0, 1]);
    assert_eq!(cluster.metric(2, "hexwake_cluster_checkpoints_total", "failed"), 0.0);
}

/// Gives an unsigned token to the client `ann` with the secret `correct-horse`. Returns its URL.
fn start_identity_provider() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let part = |value: serde_json::Value| base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let claims = json!({ "sub": "ann", "iat": now_ms() / 1000 - 60, "exp": now_ms() / 1000 + 3600 });
    let body = json!({ "access_token": format!("{}.{}.", part(json!({ "alg": "none" })), part(claims)) }).to_string();
    let credentials = base64::prelude::BASE64_STANDARD.encode("ann:correct-horse");
    std::thread::spawn(move || {
        for stream in listener.incoming().take(1000).flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
            let status =
                if head.iter().any(|line| line.ends_with(&credentials)) { "200 OK" } else { "401 Unauthorized" };
            let headers =
                format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
            let _ = write!(&stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}");
            // The request's body, which ends when the client closes.
            lines.count();
        }
    });
    url
}

#[test]
#[ignore = "starts Apache Kafka"]
fn tokens_can_come_from_an_identity_provider() {
    let port = free_ports();
    let address = format!("127.0.0.1:{}", port + 2);
    let module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule";
    let options = [
        format!(
            "listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{},SASL_PLAINTEXT://{address}",
            port + 1
        ),
        "sasl.enabled.mechanisms=OAUTHBEARER".into(),
        format!(
            "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config={module} required unsecuredLoginStringClaim_sub=\"kafka\";"
        ),
    ];
    let _broker = Broker::start_on(port, &settings(&options));
    let properties = [
        "security.protocol=sasl_plaintext",
        "sasl.mechanism=OAUTHBEARER",
        "sasl.oauthbearer.method=oidc",
        "sasl.oauthbearer.client.id=ann",
        "sasl.oauthbearer.client.secret=correct-horse",
        &format!("sasl.oauthbearer.token.endpoint.url={}", start_identity_provider()),
    ];
    let pipeline = Pipeline::start_at(&address, &properties.map(|property| format!("-X {property}")).join(" "), "");
    pipeline.api.write(&fleet(1));
    pipeline.api.erase("car/7");
    assert_eq!(pipeline.api.get("/v1/latest?consistency=strong").ids().len(), 99);
    assert!(!pipeline.ingest.log().contains("correct-horse"));
}
