//! The topics that people already have.

use std::process::Command;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::json;

use super::{Broker, Pipeline};
use crate::harness::*;

const TOPICS: &str = r#"
[[topics]]
name = "vans"
kind = "van"
id = ["fleet", "vehicle.number"]
lat = "gps.coordinates.1"
lon = "gps.coordinates.0"
time = "sent"
time_format = "%d.%m.%Y %H:%M"
timezone = "Europe/Berlin"
dead_letter_topic = "broken"

[[topics]]
name = "players"
kind_path = "class"
id_from_key = true
time_from_record = true

[[topics]]
name = "feed"
format = "gtfs-realtime"
kind = "tram"
"#;

/// A feed whose header says second 7, with the entity "t" at (1, 2).
const FEED: &[u8] = b"\x0a\x07\x0a\x032.0\x18\x07\x12\x11\x0a\x01t\x22\x0c\x12\x0a\x0d\0\0\x80\x3f\x15\0\0\0\x40";

#[test]
#[ignore = "starts Apache Kafka"]
fn topics_have_their_own_mappings_and_bad_records_become_dead_letters() {
    let (broker, dir) = (Broker::start(&[]), tempfile::tempdir().unwrap());
    let producer = plain_producer(&broker.address, &[]);
    // These are in Kafka before any store is.
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let record = json!({ "Kind": "zipped", "ID": codec, "Latitude": "1.5", "lng": 2, "timestamp": 1, "padding": "x".repeat(2000) });
        produce(&plain_producer(&broker.address, &[("compression.type", codec)]), "positions", 0, record);
    }
    std::fs::write(dir.path().join("c.toml"), TOPICS).unwrap();
    let Pipeline { api, metrics, .. } =
        &Pipeline::start(&broker, "--topic positions", &format!("--config {}", dir.path().join("c.toml").display()));
    assert_eq!(api.get("/v1/latest?kind=zipped").ids(), ["gzip", "lz4", "snappy", "zstd"]);

    let van = json!({ "fleet": "north", "vehicle": { "number": 7 }, "gps": { "coordinates": [13.4, 52.5], "hdop": 2 }, "sent": "01.06.2018 12:00" });
    let mixed = format!("{van}\n{{\"fleet\":\"north\"}}");
    let trace = OwnedHeaders::new().insert(Header { key: "trace", value: Some("t1") });
    send(&producer, FutureRecord::to("vans").partition(1).key("k").payload(mixed.as_bytes()).headers(trace));
    send(
        &producer,
        FutureRecord::to("players")
            .key("zoë")
            .timestamp(1_700_000_000_123)
            .payload(&br#"{"class":"mage","lat":1,"long":2}"#[..]),
    );
    send(&producer, FutureRecord::to("feed").payload(FEED));
    for (topic, value) in
        [("positions", None), ("positions", Some(&b""[..])), ("positions", Some(FEED)), ("feed", Some(b"{}"))]
    {
        send(&producer, FutureRecord { payload: value, ..FutureRecord::to(topic) });
    }
    let mut van = event("van", "north/7", (52.5, 13.4), "2018-06-01T10:00:00.000Z");
    van["attrs"] = json!({ "gps": { "hdop": 2 } });
    let expected = [
        event("mage", "zoë", (1.0, 2.0), "2023-11-14T22:13:20.123Z"),
        event("tram", "t", (1.0, 2.0), "1970-01-01T00:00:07.000Z"),
        van,
    ];
    assert_eq!(api.get("/v1/latest?kind=van,mage,tram&consistency=strong").events(), expected);
    assert_eq!(api.counts(), [7, 0, 5]);
    assert_eq!(
        ["empty", "syntax", "position"].map(|cause| metrics.metric("hexwake_ingest_rejected_total", cause)),
        [2.0, 2.0, 1.0]
    );
    eventually("five dead letters", || {
        (metrics.metric("hexwake_ingest_dead_letters_total", "delivered") == 5.0).then_some(())
    });

    let consumer: BaseConsumer =
        ClientConfig::new().set("bootstrap.servers", &broker.address).set("group.id", "test").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    (0..4).for_each(|partition| partitions.add_partition_offset("broken", partition, Offset::Beginning).unwrap());
    consumer.assign(&partitions).unwrap();
    let letter = eventually("a dead letter", || consumer.poll(Duration::ZERO)?.ok().map(|letter| letter.detach()));
    assert_eq!((letter.key(), letter.payload()), (Some(&b"k"[..]), Some(mixed.as_bytes())));
    let headers: Vec<_> = letter
        .headers()
        .unwrap()
        .iter()
        .map(|header| format!("{}={}", header.key, String::from_utf8_lossy(header.value.unwrap())))
        .collect();
    assert_eq!(
        headers[..5],
        ["trace=t1", "hexwake.topic=vans", "hexwake.partition=1", "hexwake.offset=0", "hexwake.cause=position"]
    );
    assert!(headers[5].starts_with("hexwake.detail=event 2 of 2: field \"gps.coordinates.1\""), "{headers:?}");

    let mut late = Pipeline::start(&broker, "", "--start latest");
    late.api.write(&[event("car", "after", (0.0, 0.0), 1)]);
    late.restart_ingest("--start latest");
    late.api.wait_until_ready();
    assert_eq!(late.api.get("/v1/events?consistency=strong").ids(), ["after"]);
    consumer.unassign().unwrap();
}

#[test]
#[ignore = "starts Apache Kafka"]
fn every_command_connects_with_tls_and_sasl_and_logs_no_secret() {
    const SECRET: &str = "correct-horse";
    let (dir, port) = (tempfile::tempdir().unwrap(), free_ports());
    let certificate = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem";
    run(Command::new("sh")
        .args(["-c", &format!("{certificate} && cat key.pem ca.pem > store.pem")])
        .current_dir(dir.path()))
    .ok();
    let (secure, path) = (format!("127.0.0.1:{}", port + 2), dir.path().display());
    let module = |mechanism: &str, class: &str, users: &str| {
        format!(
            "listener.name.sasl_ssl.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{class} required {users};"
        )
    };
    let settings = [
        format!("listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{},SASL_SSL://{secure}", port + 1),
        "ssl.keystore.type=PEM".into(),
        format!("ssl.keystore.location={path}/store.pem"),
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512".into(),
        module("plain", "plain.PlainLoginModule", &format!("user_ann=\"{SECRET}\"")),
        module("scram-sha-512", "scram.ScramLoginModule", ""),
    ];
    let user = format!("SCRAM-SHA-512=[name=ann,password={SECRET}]");
    let _broker = Broker::start_on(
        port,
        &settings.iter().flat_map(|setting| ["--set", setting]).chain(["--scram", &user]).collect::<Vec<_>>(),
    );

    for (mechanism, topic) in [("PLAIN", "a"), ("SCRAM-SHA-512", "b")] {
        let properties = format!(
            "[kafka]\nsecurity.protocol = \"sasl_ssl\"\nssl.ca.location = \"{path}/ca.pem\"\nsasl.username = \"ann\"\nsasl.password = \"{SECRET}\"\ndebug = \"conf,security\"\n"
        );
        std::fs::write(dir.path().join("c.toml"), properties).unwrap();
        let options = format!("--config {path}/c.toml --topic {topic} -X sasl.mechanism={mechanism}");
        let pipeline = Pipeline::start_at(&secure, &options, "");
        let client = |words: &str| {
            let mut command = hexwake(&format!("{words} {options} --brokers {secure} --url {}", pipeline.api.url));
            run_with_input(
                command.env("HEXWAKE_LOG", "debug"),
                if words.starts_with("import") { b"id,ts,lat,lon\n1,1700000000,0,0" } else { b"" },
            )
        };
        pipeline.api.write(&[event("car", "1", (0.0, 0.0), 1)]);
        let (imported, loaded) =
            (client("import - --kind bus"), client("loadgen --rate 10 --duration 1s --objects 10"));
        assert_eq!(pipeline.api.counts(), [12, 0, 0]);
        let refused = client(&format!("import - --kind bus -X sasl.password=in{SECRET}"));
        assert!(imported.err.contains("sasl.password"), "the debug log should list the properties");
        for log in [&pipeline.ingest.log(), &pipeline.query.log(), &imported.err, &loaded.err, &refused.err] {
            assert!(!log.contains(SECRET), "{log}");
        }
        refused.fails_with("uthentication failed");
    }
}

#[test]
#[ignore = "starts Apache Kafka, and needs kcat, a JDK and Python's confluent-kafka"]
fn the_example_producers_work() {
    let broker = Broker::start(&[]);
    let Pipeline { api, .. } = &Pipeline::start(&broker, "", "");
    let jars = run(Command::new(in_repository("scripts/kafka")).arg("--fetch")).ok();
    for words in ["sh kcat.sh", "python3 produce.py", "java Produce.java"] {
        let (program, file) = words.split_once(' ').unwrap();
        run(Command::new(program)
            .args([file, &broker.address])
            .env("CLASSPATH", format!("{}/*", jars.trim()))
            .current_dir(in_repository("examples")))
        .ok();
    }
    assert_eq!(api.get("/v1/latest?kind=taxi&max_age=10m&consistency=strong").ids(), ["java/1", "kcat/1", "python/1"]);
}
