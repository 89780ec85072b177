//! Ingest dies, or its log changes under it.

use std::time::Duration;

use rand::{Rng, SeedableRng};
use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::{Broker, Pipeline};
use crate::harness::*;

#[test]
#[ignore = "starts Apache Kafka"]
fn each_record_is_applied_exactly_once_through_kills() {
    const RECORDS: u64 = 4000;
    let broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "", "--seal-every 300ms");
    let producer = plain_producer(&broker.address, &[("enable.idempotence", "true")]);
    std::thread::scope(|scope| {
        // Each record has events for every tablet, one repeat and one invalid event.
        let producing = scope.spawn(|| {
            for record in 0..RECORDS {
                let ids = (0..20).chain([0]).map(|id| event("car", &id.to_string(), (1.0, 1.0), record));
                produce(&producer, "positions", record as i32 % 4, json!(ids.chain([json!({})]).collect::<Vec<_>>()));
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let mut random = rand_pcg::Pcg64::seed_from_u64(10);
        while !producing.is_finished() {
            std::thread::sleep(Duration::from_millis(random.random_range(100..1200)));
            pipeline.restart_ingest("--seal-every 300ms");
        }
    });
    pipeline.api.wait_until_ready();
    assert_eq!(pipeline.api.counts(), [20 * RECORDS, RECORDS, RECORDS]);
    for count in ["/v1/cells?res=0", "/v1/cells?res=0&id_prefix=1"]
        .map(|path| pipeline.api.get(path).json()["cells"][0]["count"].clone())
        .iter()
        .zip([20, 11])
    {
        assert_eq!(*count.0, count.1 * RECORDS);
    }

    pipeline.ingest.kill();
    pipeline.api.get("/v1/events").problem(503, "tablets [0, 1, 2, 3] are missing");
    pipeline.api.get("/readyz").problem(503, "does not answer");
    let partial = pipeline.api.get("/v1/events?allow_partial=true").json();
    assert_eq!(
        json!([partial["events"], partial["meta"]["partial"], partial["meta"]["missing_tablets"]]),
        json!([[], true, [0, 1, 2, 3]])
    );
    assert_eq!(pipeline.api.get("/healthz").status, 200);
    assert!(pipeline.query.terminate().success());
}

#[test]
#[ignore = "starts Apache Kafka"]
fn a_log_that_changed_is_never_skipped_silently() {
    let broker = Broker::start(&[]);
    let (admin, producer, options) = (broker.admin(), plain_producer(&broker.address, &[]), AdminOptions::new());
    let mut pipeline = Pipeline::start(&broker, "", "");
    let api = pipeline.api.clone();
    let stops_with = |pipeline: &Pipeline, cause: &str, words: &str| {
        eventually(cause, || (pipeline.metrics.metric("hexwake_ingest_fault", cause) == 1.0).then_some(()));
        eventually(words, || api.get("/v1/status").text.contains(words).then_some(()));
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
