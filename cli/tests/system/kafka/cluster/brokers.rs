//! A Kafka of more than one broker.

use hexwake_kafka::{Connection, Inspector, Membership};

use super::Broker;
use crate::harness::*;

#[test]
#[ignore = "starts Apache Kafka"]
fn the_members_are_known_while_another_broker_is_silent() {
    // The long session keeps the silent broker in the cluster.
    let (first, log) = (Broker::start(&["--set", "broker.session.timeout.ms=120000"]), tempfile::tempdir().unwrap());
    let kafka = Connection::new(&first.address);
    eventually("a topic", || Inspector::new(&kafka).unwrap().ensure_topic("any").ok());
    let member = Membership::join(&kafka, "nodes", "node-1", &["any"]).unwrap();
    eventually("a share", || member.poll());

    let second = first.second(log.path());
    eventually("two brokers", || {
        let cluster = first.admin().inner().fetch_metadata(None, std::time::Duration::from_secs(1)).ok()?;
        (cluster.brokers().len() == 2).then_some(())
    });
    let inspector = Inspector::new(&kafka).unwrap();
    let members = || eventually("the members", || inspector.members("nodes").ok());
    assert_eq!(members(), ["node-1"]);
    second.process.signal("STOP");
    assert_eq!(members(), ["node-1"]);
}
