//! Several threads make of a backlog just what one does.

use std::collections::{BTreeMap, BTreeSet};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use rdkafka::producer::FutureRecord;
use serde_json::json;

use super::{Broker, Pipeline};
use crate::harness::*;

#[test]
#[ignore = "starts Apache Kafka"]
fn several_decoders_store_and_refuse_the_same_events_as_one() {
    let (broker, mut random) = (Broker::start(&[]), Pcg64::seed_from_u64(1));
    let producer = plain_producer(&broker.address, &[("linger.ms", "20")]);
    // New kinds keep coming until well past the limit, so the order decides which are stored.
    let deliveries = Vec::from_iter((0..30_000).map(|second| {
        let kind = (!random.random_ratio(1, 50)).then(|| format!("k{}", random.random_range(0..=second / 10)));
        let value = match &kind {
            Some(kind) => event(kind, "1", (1.0, 2.0), second).to_string(),
            None => format!("not an event {second}"),
        };
        (producer.send_result(FutureRecord::<(), _>::to("positions").partition(0).payload(&value)).unwrap(), kind)
    }));
    // A new partition may refuse the first batch, which then lands behind later ones. So the offsets give the order.
    let log =
        BTreeMap::from_iter(deliveries.into_iter().map(|(sent, kind)| (block_on(sent).unwrap().unwrap().offset, kind)));
    let (mut kinds, mut valid) = (BTreeSet::new(), 0);
    for kind in log.values().flatten() {
        if kinds.len() < 1024 {
            kinds.insert(kind);
        }
        valid += u64::from(kinds.contains(kind));
    }

    let [one, several] = [1, 3].map(|decoders| {
        let pipeline = Pipeline::start(&broker, "", &format!("--decoders {decoders}"));
        assert_eq!(pipeline.api.counts(), [valid, 0, 30_000 - valid]);
        let rejections = pipeline.api.get("/v1/rejections").json()["rejections"].as_array().unwrap().clone();
        let offsets = Vec::from_iter(rejections.iter().map(|rejection| rejection["offset"].as_i64().unwrap()));
        (pipeline.api.all_events(json!({ "limit": 100_000, "timeout": "1m" })), offsets)
    });
    assert!(one.0.len() as u64 == valid && !one.1.is_empty());
    assert!(one == several);
}
