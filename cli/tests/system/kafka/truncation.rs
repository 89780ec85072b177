//! A broker loses the end of a partition, as in a power cut, and producers fill it up again.

use std::fs::{self, File};

use super::cluster::Cluster;
use super::{Broker, Pipeline};
use crate::harness::*;

fn produce_cars(broker: &Broker, topic: &str, seconds: std::ops::Range<i64>) {
    let producer = plain_producer(&broker.address, &[]);
    seconds.for_each(|second| produce(&producer, topic, 0, event("car", "1", (0.0, 0.0), second)));
}

fn size_of(broker: &Broker, topic: &str) -> u64 {
    broker.segment(topic, 0).metadata().unwrap().len()
}

/// Each is a topic, and the size that its first partition is left with.
fn cut(broker: &mut Broker, cuts: &[(&str, u64)]) {
    broker.process.kill();
    for (topic, bytes) in cuts {
        File::options().write(true).open(broker.segment(topic, 0)).unwrap().set_len(*bytes).unwrap();
    }
    broker.restart();
    broker.wait();
}

#[test]
#[ignore = "starts Apache Kafka"]
fn one_machine_stops_whether_it_was_running_or_not() {
    let mut broker = Broker::start(&[]);
    let topics = ["paused", "stopped", "killed", "whole"];
    let mut pipelines = topics.map(|topic| Pipeline::start(&broker, &format!("--topic {topic}"), "--seal-every 100ms"));
    let cuts = topics.map(|topic| {
        produce_cars(&broker, topic, 0..5);
        let bytes = size_of(&broker, topic);
        produce_cars(&broker, topic, 5..10);
        (topic, bytes)
    });
    pipelines.iter().for_each(|pipeline| assert_eq!(pipeline.api.counts()[0], 10));
    let [paused, stopped, killed, whole] = &mut pipelines;
    let seals = || killed.metrics.metric("hexwake_ingest_seal_duration_seconds_count", "");
    let before = seals();
    eventually("seals", || (seals() > before + 8.0).then_some(()));
    paused.ingest.signal("STOP");
    assert!(stopped.ingest.terminate().success());
    killed.ingest.kill();

    cut(&mut broker, &cuts[..3]);
    topics.iter().for_each(|topic| produce_cars(&broker, topic, 10..30));
    paused.ingest.signal("CONT");
    stopped.restart_ingest("");
    killed.restart_ingest("");
    for pipeline in [paused, stopped, killed] {
        // A restart does not clear it.
        for _ in 0..2 {
            pipeline.wait_for_fault("truncated", "was cut back");
            pipeline.api.get("/v1/events?consistency=strong").problem(503, "Kafka has lost records");
            assert_eq!(pipeline.ingest.terminate().code(), Some(1));
            pipeline.restart_ingest("");
        }
    }
    assert_eq!(whole.api.patient().counts(), [30, 0, 0]);
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_node_stops_when_its_input_or_its_feed_was_cut() {
    let mut broker = Broker::start(&[]);
    let names = ["paused", "stopped", "feed"];
    let mut clusters = names.map(|name| {
        let mut cluster =
            Cluster::new(&broker, name, &format!("--topic {name} --checkpoints file://DIR/archive --shards 1"));
        cluster.start(0);
        cluster
    });
    let mut cuts = Vec::new();
    for ((name, cluster), cut_topic) in names.iter().zip(&clusters).zip(["paused", "stopped", "hexwake.feed.tablets"]) {
        cluster.settle(1, 1);
        produce_cars(&broker, name, 0..5);
        assert_eq!(cluster.apis[0].patient().counts()[0], 5);
        cuts.push((cut_topic, size_of(&broker, cut_topic)));
        produce_cars(&broker, name, 5..10);
        assert_eq!(cluster.apis[0].patient().counts()[0], 10);
    }
    clusters[0].node(0).signal("STOP");
    (1..3).for_each(|cluster| assert!(clusters[cluster].node(0).terminate().success()));

    cut(&mut broker, &cuts);
    names[..2].iter().for_each(|name| produce_cars(&broker, name, 10..30));
    // Empty parcels, as other nodes would go on sending.
    let producer = plain_producer(&broker.address, &[]);
    (0..200).for_each(|_| produce(&producer, "hexwake.feed.tablets", 0, ""));
    clusters[0].node(0).signal("CONT");
    // With no disk, only the group's commit can show what had been read.
    fs::remove_dir_all(clusters[1].data(0)).unwrap();
    (1..3).for_each(|cluster| clusters[cluster].start(0));
    for (cluster, topic) in clusters.iter_mut().zip(cuts) {
        cluster.wait_for_fault(0, "truncated");
        assert!(cluster.node(0).log().contains(&format!("partition 0 of {:?} was cut back", topic.0)));
    }
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_flipped_bit_on_a_broker_is_not_stored() {
    let broker = Broker::start(&[]);
    produce_cars(&broker, "positions", 0..3);
    let mut bytes = fs::read(broker.segment("positions", 0)).unwrap();
    let digit = bytes.windows(7).rposition(|window| window == br#""lat":0"#).unwrap() + 6;
    bytes[digit] ^= 1;
    fs::write(broker.segment("positions", 0), bytes).unwrap();
    let pipeline = Pipeline::spawn(&broker.address, "", "");
    pipeline.wait_for_fault("kafka", "CRC32C");
    assert_eq!(pipeline.api.get("/v1/events?bbox=-1,0.5,1,2").ids(), [""; 0]);
}
