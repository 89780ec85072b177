//! The log changes under ingest.

use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::{Broker, Pipeline};
use crate::harness::*;

#[test]
#[ignore = "starts Apache Kafka"]
fn a_log_that_changed_is_never_skipped_silently() {
    // Otherwise any producer that refreshes its metadata brings a deleted topic back.
    let broker = Broker::start(&["--set", "auto.create.topics.enable=false"]);
    let (admin, producer, options) = (broker.admin(), plain_producer(&broker.address, &[]), AdminOptions::new());
    let mut pipeline = Pipeline::start(&broker, "", "");
    let api = pipeline.api.clone();
    let stops_with = |pipeline: &Pipeline, cause: &str, words: &str| {
        pipeline.wait_for_fault(cause, words);
        api.get("/v1/events?consistency=strong").problem(503, "--skip-missing");
        assert!(!api.get("/v1/events").ids().is_empty());
    };
    let skip_missing = |pipeline: &mut Pipeline| {
        pipeline.restart_ingest("--skip-missing");
        api.wait_until_ready();
    };

    block_on(admin.create_partitions([&NewPartitions::new("positions", 6)], &options)).unwrap()[0].as_ref().unwrap();
    let added = plain_producer(&broker.address, &[("topic.metadata.refresh.interval.ms", "100")]);
    eventually("a new partition", || {
        let metadata = admin.inner().fetch_metadata(Some("positions"), Duration::from_secs(5)).unwrap();
        (metadata.topics()[0].partitions().len() == 6).then_some(())
    });
    produce(&added, "positions", 5, event("car", "in a new partition", (0.0, 0.0), 1));
    assert_eq!(api.counts(), [1, 0, 0]);

    assert!(pipeline.ingest.terminate().success());
    (0..3).for_each(|second| produce(&producer, "positions", 0, event("car", "1", (0.0, 0.0), second)));
    let mut expired = TopicPartitionList::new();
    expired.add_partition_offset("positions", 0, Offset::Offset(2)).unwrap();
    block_on(admin.delete_records(&expired, &options)).unwrap();
    pipeline.restart_ingest("");
    stops_with(&pipeline, "expired", "offsets 0 to 1 of partition 0");
    skip_missing(&mut pipeline);
    assert_eq!((api.counts(), &api.get("/v1/status").json()["lost_records"]), ([2, 0, 0], &json!(2)));

    let old_token = api.write(&[event("car", "2", (0.0, 0.0), 1)]);
    assert_eq!(api.counts()[0], 3);
    block_on(admin.delete_topics(&["positions"], &options)).unwrap()[0].as_ref().unwrap();
    eventually("the topic gone", || api.get("/v1/status").text.contains("does not exist").then_some(()));
    let anew = NewTopic::new("positions", 4, TopicReplication::Fixed(1));
    block_on(admin.create_topics([&anew], &options)).unwrap()[0].as_ref().unwrap();
    produce(&plain_producer(&broker.address, &[]), "positions", 0, event("car", "3", (0.0, 0.0), 1));
    stops_with(&pipeline, "topic_replaced", "deleted and made again");
    assert_eq!(pipeline.ingest.terminate().code(), Some(1));
    skip_missing(&mut pipeline);
    assert_eq!(api.counts(), [4, 0, 0]);
    assert_eq!(api.get(&format!("/v1/events?id=2&after={old_token}")).ids(), ["2"]);

    assert!(pipeline.ingest.terminate().success());
    let port = broker.port;
    drop((admin, producer, added, broker));
    let _other = Broker::start_on(port, &[]);
    pipeline.restart_ingest("");
    stops_with(&pipeline, "cluster_replaced", "different Kafka cluster");
}
