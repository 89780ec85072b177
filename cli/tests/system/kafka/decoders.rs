//! Several threads make of a backlog just what one does.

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
    let (mut kinds, mut valid) = (Vec::new(), 0);
    // New kinds keep coming until well past the limit, so the order decides which are stored.
    let records = Vec::from_iter((0..30_000).map(|second| {
        if random.random_ratio(1, 50) {
            return format!("not an event {second}");
        }
        let kind = format!("k{}", random.random_range(0..=second / 10));
        if !kinds.contains(&kind) && kinds.len() < 1024 {
            kinds.push(kind.clone());
        }
        valid += u64::from(kinds.contains(&kind));
        event(&kind, "1", (1.0, 2.0), second).to_string()
    }));
    let send = |record: &String| {
        producer.send_result(FutureRecord::<(), _>::to("positions").partition(0).payload(record)).unwrap()
    };
    Vec::from_iter(records.iter().map(send)).into_iter().for_each(|sent| assert!(block_on(sent).unwrap().is_ok()));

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
