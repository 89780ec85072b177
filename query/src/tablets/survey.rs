//! What the nodes say of themselves, and so which one answers for each tablet.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hexwake_kafka::cluster::rank;
use hexwake_model::Layout;
use hexwake_model::wire::{StatusReply, TabletStatus};

use super::node::{Heard, Node, tablet_in};

/// Below this, a tablet's reads stay with the same node, so that one answer is seldom older than the last.
const STALE_MS: u64 = 1500;

pub struct Survey {
    pub layout: Layout,
    pub(crate) nodes: Vec<(Arc<Node>, Heard)>,
}

impl Survey {
    pub fn answers(&self) -> impl Iterator<Item = &StatusReply> {
        self.nodes.iter().filter_map(|(_, heard)| heard.as_deref().ok())
    }

    /// The nodes that have the tablet, the best first.
    pub(super) fn candidates(&self, shard: u32) -> Vec<(&Arc<Node>, &TabletStatus)> {
        let is_outside = |node: &Node| node.outside.load(Ordering::Relaxed);
        let held = self.nodes.iter().filter_map(|(node, heard)| Some((node, heard.as_deref().ok()?)));
        // After a broker's restart, sound nodes are outside the group until they rejoin. One with a problem no longer
        // hears of erasures.
        let held = held.filter(|(node, status)| !is_outside(node) || status.problem.is_none());
        let mut held: Vec<_> =
            held.filter_map(|(node, status)| Some((node, status, tablet_in(status, shard)?))).collect();
        held.sort_by_key(|(node, status, tablet)| {
            (
                tablet.replaying,
                is_outside(node),
                status.not_ready.is_some(),
                (tablet.lag_ms / STALE_MS).checked_ilog(8),
                rank(&node.address, shard),
            )
        });
        held.into_iter().map(|(node, _, tablet)| (node, tablet)).collect()
    }

    /// Those of them that can answer for it now.
    pub(crate) fn holders(&self, shard: u32) -> Vec<(&Arc<Node>, &TabletStatus)> {
        self.candidates(shard).into_iter().filter(|(_, tablet)| !tablet.replaying).collect()
    }

    /// Each once, by shard.
    pub fn tablets(&self) -> Vec<&TabletStatus> {
        (0..self.layout.shards).filter_map(|shard| Some(self.holders(shard).first()?.1)).collect()
    }

    pub fn missing(&self) -> Vec<u32> {
        (0..self.layout.shards).filter(|shard| self.holders(*shard).is_empty()).collect()
    }

    pub fn kinds(&self) -> BTreeSet<String> {
        self.answers().flat_map(|status| status.kinds.clone()).collect()
    }

    pub fn lost_records(&self) -> u64 {
        self.answers().map(|status| status.lost_records).sum()
    }

    /// Why a node that Kafka still counts does not answer, if there is one.
    pub(super) fn silent_member(&self) -> Option<&String> {
        let mut members = self.nodes.iter().filter(|(node, _)| !node.outside.load(Ordering::Relaxed));
        members.find_map(|(_, heard)| heard.as_ref().err())
    }

    pub(super) fn why_missing(&self) -> String {
        let trouble = self.nodes.iter().find_map(|(_, heard)| {
            heard.as_ref().map_or_else(|why| Some(why.clone()), |status| status.problem.clone())
        });
        trouble.unwrap_or("they are moving between nodes".into())
    }

    fn absence(&self) -> Option<String> {
        Some(self.missing())
            .filter(|missing| !missing.is_empty())
            .map(|missing| format!("tablets {missing:?} are missing: {}", self.why_missing()))
    }

    pub fn problem(&self) -> Option<String> {
        self.absence().or_else(|| self.answers().find_map(|status| status.problem.clone()))
    }

    pub fn not_ready(&self) -> Option<String> {
        let is_used = |status: &&StatusReply| {
            self.tablets().iter().any(|used| status.tablets.iter().any(|own| std::ptr::eq(own, *used)))
        };
        self.absence().or_else(|| self.answers().filter(is_used).find_map(|status| status.not_ready.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{IngestLink, Target};

    fn node(port: u16, shards: &[u32], outside: bool, problem: Option<&str>) -> (Arc<Node>, Heard) {
        let address = format!("127.0.0.1:{port}");
        let link = IngestLink { target: Target::Address(address.clone()), connector: Default::default(), secret: None };
        let node = Node::new(&address, &link).unwrap();
        node.outside.store(outside, Ordering::Relaxed);
        let tablets = shards.iter().map(|&shard| TabletStatus { shard, ..TabletStatus::default() }).collect();
        (node, Ok(Arc::new(StatusReply { tablets, problem: problem.map(Into::into), ..StatusReply::default() })))
    }

    #[tokio::test]
    async fn a_node_outside_the_group_answers_last_and_only_while_it_is_sound() {
        let nodes = vec![
            node(1, &[0, 1, 2, 3, 4], true, None),
            node(2, &[0, 1, 2, 3], false, None),
            node(3, &[4, 5], true, Some("ingest has stopped")),
        ];
        let survey = Survey { layout: Layout { shards: 6, ..Layout::default() }, nodes };
        let holders = |shard| Vec::from_iter(survey.holders(shard).iter().map(|(node, _)| node.address.clone()));
        (0..4).for_each(|shard| assert_eq!(holders(shard), ["127.0.0.1:2", "127.0.0.1:1"]));
        assert_eq!(holders(4), ["127.0.0.1:1"]);
        assert_eq!(survey.missing(), [5]);
    }
}
