//! Records that need a schema, as Confluent's serializers write them.

use std::fs;

use rdkafka::producer::FutureRecord;
use serde_json::json;

use super::*;

#[test]
#[ignore = "starts Apache Kafka, and needs Python's confluent-kafka with its serializers"]
fn records_are_read_by_their_schemas_and_wait_for_the_registry() {
    let (broker, port, dir) = (Broker::start(&[]), free_ports(), tempfile::tempdir().unwrap());
    let path = |name: &str| dir.path().join(name).display().to_string();
    make_certificate(&path("cert"), &path("key"));
    let python = |action: &str| {
        let mut python = Command::new("python3");
        python.arg(in_repository("cli/tests/system/kafka/registry.py")).args([action, &port.to_string(), &path("")]);
        python.env("no_proxy", "*");
        python
    };
    let _registry = Process::start(&mut python("serve"));
    eventually("a registry", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
    ["avro", "json", "protobuf", "own", "envelopes"].into_iter().for_each(|topic| broker.create_topic(topic, 1, &[]));
    run(python("produce").args([&broker.address, "first"])).ok();

    let registry = format!("registry = 'https://fleet:p%40ss@127.0.0.1:{port}'\nregistry_ca = '{}'", path("cert"));
    let gps = "lat = 'gps.lat'\nlon = 'gps.lon'";
    let topics = [
        ("avro", format!("format = 'avro'\n{registry}\n{gps}\nid = 'vehicle'\ntime = 'sent'")),
        ("json", format!("{registry}\nid_from_key = true")),
        ("protobuf", format!("format = 'protobuf'\n{registry}\n{gps}")),
        ("own", format!("descriptor = '{}'\nmessage = 'fleet.Outer.Report'\n{gps}", path("descriptors"))),
    ];
    let tables = topics.map(|(name, keys)| format!("[[topics]]\nname = '{name}'\nkind = '{name}'\n{keys}\n"));
    fs::write(path("config"), tables.concat()).unwrap();
    let mut pipeline =
        Pipeline::start(&broker, "", &format!("--topic positions --decoders 2 --config {}", path("config")));
    let api = pipeline.api.clone();
    let stored = |kind: &str| api.get(&format!("/v1/events?kind={kind}&consistency=strong")).events();
    let event = |kind: &str, id: &str, attrs| json!({ "kind": kind, "id": id, "lat": -33.4501, "lon": -70.6601, "ts": "2024-03-15T10:20:30.000Z", "attrs": attrs });
    let mut attrs = json!({ "day": "2024-03-15", "doors": { "a": [true] }, "state": "BUSY" });
    let first = event("avro", "00000000-0000-0000-0000-000000000001", attrs.clone());
    assert_eq!(stored("avro"), std::slice::from_ref(&first));
    assert_eq!(stored("json")[0]["id"], "j7");
    let standing = |kind, id| event(kind, id, json!({ "speed": 0.0 }));
    assert_eq!(stored("protobuf,own"), [standing("own", "3"), standing("protobuf", "1"), standing("protobuf", "2")]);

    // A new version of the schema comes while the registry is down. Only its partition waits, also over a restart.
    fs::write(path("down"), "").unwrap();
    run(python("produce").args([&broker.address, "evolved"])).ok();
    let waits = || api.get("/v1/status").text.contains(r#"partition 0 of \"avro\" waits, because the schema registry"#);
    eventually("a waiting partition", || waits().then_some(()));
    api.write(&fleet(1));
    eventually("other topics", || (api.get("/v1/events?kind=car").events().len() == 100).then_some(()));
    pipeline.restart_ingest(&format!("--topic positions --config {}", path("config")));
    eventually("its cause", || api.get("/v1/status").text.contains("503 Service Unavailable").then_some(()));
    fs::remove_file(path("down")).unwrap();
    eventually("no problem", || api.get("/v1/status").json()["problem"].is_null().then_some(()));
    attrs["speed"] = json!(8.1);
    assert_eq!(stored("avro"), [first, event("avro", "00000000-0000-0000-0000-000000000002", attrs)]);
    assert_eq!(api.counts()[2], 0);

    let producer = plain_producer(&broker.address, &[]);
    send(&producer, FutureRecord::to("avro").payload(&b"\0\0\0\x03\xe7\x02"[..]));
    eventually("a rejection", || api.get("/v1/rejections").text.contains("cannot use schema 999").then_some(()));
    assert!(!pipeline.ingest.log().contains("p%40ss") && !pipeline.ingest.log().contains("p@ss"));

    let preview = |words: &str| run(&mut hexwake(&format!("preview --brokers {} {words}", broker.address)));
    let shown = preview(&format!("--topic protobuf --config {}", path("config"))).ok();
    assert!(shown.contains("2 records: 2 events would be stored, 0 skipped and 0 rejected"), "{shown}");
    preview("--topic json").fails_with("give the topic's `registry`");
    produce(
        &producer,
        "envelopes",
        0,
        json!({ "imei": 5, "fixes": [{ "GPSTime": 1_710_498_030, "latE7": 1, "lngE7": 2 }] }),
    );
    let proposal = preview("--topic envelopes").ok();
    let keys = "each = \"fixes\"\nkind = \"thing\"\nid = \"imei\"\nlat = \"latE7\"\nlon = \"lngE7\"\nscale = ";
    assert!(proposal.contains(keys) && proposal.contains("1 events would be stored"), "{proposal}");
}
