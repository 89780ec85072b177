//! Ingest ends while the broker has yet to take its dead letters.

use std::collections::BTreeSet;

use rdkafka::Message;
use rdkafka::producer::FutureRecord;

use super::cluster::Cluster;
use super::{Broker, Pipeline};
use crate::harness::*;

const RECORDS: usize = 20_000;
/// Holds the letters in their producer's queue, as a frozen broker would, while the input can still be read.
const HELD_BACK: &str =
    "-X linger.ms=200000 -X message.timeout.ms=300000 -X batch.num.messages=1000000 -X batch.size=30000000";

fn produce_invalid(broker: &Broker, topic: &str) {
    let producer = plain_producer(&broker.address, &[("linger.ms", "20")]);
    let send =
        |number: usize| producer.send_result(FutureRecord::<(), _>::to(topic).payload(&number.to_string())).unwrap();
    Vec::from_iter((0..RECORDS).map(send))
        .into_iter()
        .for_each(|delivery| assert!(block_on(delivery).unwrap().is_ok()));
}

fn wait_for_every_letter(broker: &Broker, topic: &str) {
    let letters = || BTreeSet::from_iter(broker.records(topic).iter().map(|letter| letter.payload().unwrap().to_vec()));
    eventually("every dead letter", || (letters().len() == RECORDS).then_some(()));
}

#[test]
#[ignore = "starts Apache Kafka"]
fn dead_letters_that_were_on_their_way_are_sent_after_a_restart() {
    let broker = Broker::start(&[]);
    for topic in ["stopped", "killed"] {
        let options = format!("{HELD_BACK} --seal-every 100ms");
        let mut pipeline = Pipeline::start(&broker, &format!("--topic {topic}"), &options);
        produce_invalid(&broker, topic);
        assert_eq!(pipeline.api.counts(), [0, 0, RECORDS as u64]);
        // A second life that delivers none must not forget them either.
        for _ in 0..2 {
            pipeline.api.wait_until_ready();
            // Being ready does not say that the records behind the tablets' offsets have been read again.
            let read = || pipeline.metrics.metric("hexwake_ingest_records_total", "");
            eventually("every record", || (read() == RECORDS as f64).then_some(()));
            let seals = || pipeline.metrics.metric("hexwake_ingest_seal_duration_seconds_count", "");
            let before = seals();
            eventually("seals", || (seals() > before + 12.0).then_some(()));
            if topic == "stopped" {
                broker.process.signal("STOP");
                assert!(pipeline.ingest.terminate().success());
                assert!(pipeline.ingest.log().contains("dead letters are not delivered yet"));
                broker.process.signal("CONT");
            }
            pipeline.restart_ingest(&options);
        }
        pipeline.restart_ingest("");
        wait_for_every_letter(&broker, &format!("{topic}.dead"));
        pipeline.api.wait_until_ready();
        assert_eq!(pipeline.api.counts(), [0, 0, RECORDS as u64]);

        // Once they have arrived, they are not sent again.
        assert!(pipeline.ingest.terminate().success());
        pipeline.restart_ingest("");
        pipeline.api.wait_until_ready();
        assert_eq!(pipeline.metrics.metric("hexwake_ingest_records_total", ""), 0.0);
    }
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_node_commits_nothing_past_a_dead_letter_that_is_on_its_way() {
    let broker = Broker::start(&["--set", "auto.create.topics.enable=false"]);
    let mut cluster = Cluster::new(&broker, "fleet", "--checkpoints file://DIR/archive --shards 2");
    cluster.node_words += " -X topic.metadata.propagation.max.ms=300000";
    cluster.start(0);
    cluster.settle(1, 1);
    // The producer keeps letters for a topic that it expects to appear.
    block_on(broker.admin().delete_topics(&["positions.dead"], &Default::default())).unwrap()[0].as_ref().unwrap();
    produce_invalid(&broker, "positions");
    assert_eq!(cluster.apis[0].patient().counts(), [0, 0, RECORDS as u64]);
    assert_eq!(cluster.metric(0, "hexwake_ingest_dead_letters_total", ""), 0.0);
    assert!(cluster.node(0).terminate().success());
    cluster.start(0);
    cluster.settle(1, 1);
    wait_for_every_letter(&broker, "positions.dead");
    assert_eq!(cluster.apis[0].patient().counts(), [0, 0, RECORDS as u64]);
}
