//! The calls of a live stream. It reads each tablet's state and its moves from the same node, since replicas are at
//! different places in the feed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use hexwake_batch::Events;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::tablet_reply::Outcome;
use hexwake_model::wire::{LatestQuestion, Moves, ReadRequest, WatchRequest};
use hexwake_model::{Event, Layout};
use tokio::time::Instant;

use super::fences::problem;
use super::node::{Node, within};
use super::{STATUS_TIMEOUT, Tablets};
use crate::plan::{Plan, RowsEach};
use crate::problem::{Problem, Result};

/// Each node with the shards that it serves to one stream.
#[derive(Clone)]
pub struct Sources {
    layout: Layout,
    shares: Vec<(Arc<Node>, Vec<u32>)>,
}

/// Reads the newest events, a page at a time.
pub struct Snapshot {
    unread: Vec<(Arc<Node>, ReadRequest)>,
    timeout: Duration,
}

impl Tablets {
    pub async fn sources(&self, plan: &Plan) -> Result<Sources> {
        let survey = self.recent_survey().await?;
        let shards = plan.request(survey.layout, RowsEach::WholePage).shards;
        Ok(Sources { layout: survey.layout, shares: survey.shares(shards.into_iter())? })
    }

    /// False once another node would be chosen for some tablet, as when one has frozen or fallen behind.
    pub fn are_still_best(&self, Sources { layout, shares }: &Sources) -> bool {
        let survey = self.last_survey(*layout);
        let is_best = |node, shard| survey.holder(shard).is_ok_and(|best| Arc::ptr_eq(&best, node));
        self.cluster.is_none() || shares.iter().all(|(node, shards)| shards.iter().all(|shard| is_best(node, *shard)))
    }
}

impl Sources {
    /// Waits for what the plan's `consistency` and `after` ask for.
    pub async fn catch_up(&self, plan: &Plan) -> Result<()> {
        if !plan.strong && plan.after.is_none() {
            return Ok(());
        }
        let catch_up = |(node, shards): (Arc<Node>, Vec<u32>)| async move {
            let after = plan.after.clone().filter(|_| !plan.strong);
            node.catch_up(self.layout, shards, after, plan.timeout).await.map_err(|status| problem(&node, &status))
        };
        try_join_all(self.shares.clone().into_iter().map(catch_up)).await.map(drop)
    }

    /// The moves from now on. It ends as soon as one node's do.
    ///
    /// It must be polled without pause. Its connections also carry the reads, which would wait behind unread moves.
    pub async fn watch(&self, plan: &Plan) -> Result<BoxStream<'static, Moves>> {
        let ReadRequest { layout, filter, attrs, present, .. } = plan.request(self.layout, RowsEach::WholePage);
        let watch = |(node, shards): (Arc<Node>, Vec<u32>)| {
            let request = WatchRequest { layout, shards, filter: filter.clone(), attrs: attrs.clone(), present };
            async move {
                let moves = within(Instant::now() + plan.timeout, node.client().watch(request)).await;
                let moves = moves.map_err(|status| problem(&node, &status))?;
                Ok::<_, Problem>(moves.map(std::result::Result::ok).chain(stream::iter([None])))
            }
        };
        let merged = stream::select_all(try_join_all(self.shares.clone().into_iter().map(watch)).await?);
        Ok(merged.scan((), |(), moves| future::ready(moves)).boxed())
    }

    pub fn snapshot(&self, plan: &Plan) -> Snapshot {
        let request = ReadRequest {
            strong: false,
            after: None,
            timeout_ms: plan.timeout.as_millis() as u64,
            ..plan.request(self.layout, RowsEach::WholePage)
        };
        let of_node = |(node, shards)| (node, ReadRequest { shards, ..request.clone() });
        Snapshot { unread: self.shares.iter().cloned().map(of_node).collect(), timeout: plan.timeout }
    }
}

impl Snapshot {
    pub async fn next_page(&mut self) -> Result<Option<Vec<Event>>> {
        let Some((node, request)) = self.unread.pop() else { return Ok(None) };
        let reply = within(Instant::now() + self.timeout + STATUS_TIMEOUT, node.client().read(request.clone())).await;
        let mut events = Vec::new();
        for tablet in reply.map_err(|status| problem(&node, &status))?.tablets {
            let mut answer = match tablet.outcome {
                Some(Outcome::Answer(answer)) => answer,
                Some(Outcome::Failure(why)) => return Err(Problem::unavailable(why)),
                None => return Err(Problem::unavailable(format!("tablet {} did not answer", tablet.shard))),
            };
            let own = Events::take_from(&mut answer);
            if let Some(last) = own.len().checked_sub(1).filter(|_| answer.more) {
                let question =
                    Some(Question::Latest(LatestQuestion { after: Some(own.key(last)), ..Default::default() }));
                self.unread
                    .push((node.clone(), ReadRequest { shards: vec![tablet.shard], question, ..request.clone() }));
            }
            events.extend(own.to_events());
        }
        Ok(Some(events))
    }
}
