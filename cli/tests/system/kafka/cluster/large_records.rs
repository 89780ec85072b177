//! Records that are small in Kafka, and large once they are decoded.

use rdkafka::producer::FutureRecord;

use super::super::Broker;
use super::Cluster;
use crate::harness::*;

#[test]
#[ignore = "starts Apache Kafka"]
fn no_record_stops_a_cluster() {
    let broker = Broker::start(&[]);
    let mut cluster = Cluster::new(&broker, "fleet", "--checkpoints file://DIR/archive --shards 6 --config DIR/c.toml");
    let mapping = "[[topics]]\nname = 'positions'\nkind = 'van'\nid_from_key = true\n";
    std::fs::write(cluster.dir.path().join("c.toml"), mapping).unwrap();
    (0..3).for_each(|node| cluster.start(node));
    cluster.settle(3, 1);

    let settings = [("compression.type", "zstd"), ("message.max.bytes", "40000000")];
    let (producer, key) = (plain_producer(&broker.address, &settings), "k".repeat(256));
    let lines: String = (1..=260_000).map(|second| format!("{{\"lat\":1,\"lon\":2,\"ts\":{second}}}\n")).collect();
    let ones = (16 << 20) - 100;
    let array = format!("[{}{{\"lat\":3,\"lon\":4,\"ts\":5}}]", "1,".repeat(ones));
    for (key, value) in [(&*key, &*lines), ("among the invalid", &array), ("after", r#"{"lat":5,"lon":6,"ts":7}"#)] {
        send(&producer, FutureRecord::to("positions").partition(0).key(key).payload(value.as_bytes()));
    }
    let api = cluster.apis[0].patient();
    assert_eq!(api.counts(), [260_002, 0, ones as u64]);
    assert_eq!(api.get("/v1/latest").ids(), ["after", "among the invalid", &key]);
    cluster.settle(3, 1);
    let letter = eventually("its dead letter", || broker.records("positions.dead").pop());
    assert!(rdkafka::Message::payload(&letter) == Some(array.as_bytes()));
}
