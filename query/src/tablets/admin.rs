//! The calls that are not reads, each made to the nodes that it concerns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hexwake_model::stored::EventChoice;
use hexwake_model::wire::{BackupRequest, Chunk, EraseEventsRequest, EraseRequest, Filter, Nothing, TabletHeat};
use hexwake_model::{Layout, id_hash};
use tokio::time::Instant;
use tonic::Response;

use super::node::{Node, within};
use super::{STATUS_TIMEOUT, Survey, Tablets};
use crate::access::Grant;
use crate::plan::MAX_TIMEOUT;
use crate::problem::{Problem, Result};

impl Survey {
    pub(super) fn holder(&self, shard: u32) -> Result<Arc<Node>> {
        let missing = || {
            Problem::unavailable(format!("nothing was done, because tablet {shard} is missing: {}", self.why_missing()))
        };
        Ok(self.holders(shard).first().ok_or_else(missing)?.0.clone())
    }

    /// Each node with the shards that it answers for.
    pub(super) fn shares(&self, shards: impl Iterator<Item = u32>) -> Result<Vec<(Arc<Node>, Vec<u32>)>> {
        let mut shares = BTreeMap::new();
        for shard in shards {
            let node = self.holder(shard)?;
            shares.entry(node.address.clone()).or_insert((node, Vec::new())).1.push(shard);
        }
        Ok(shares.into_values().collect())
    }
}

impl Tablets {
    pub(super) async fn look(&self) -> Result<Survey> {
        self.survey(Instant::now() + 5 * STATUS_TIMEOUT).await
    }

    pub async fn erase(&self, request: EraseRequest) -> Result<()> {
        let (survey, timeout_ms) = (self.look().await?, request.timeout_ms);
        let shard = survey.layout.shard_of(&request.kind, &request.id);
        // The timeout is for catching up. The tablet's write and Kafka's come after it.
        let (node, timeout) = (survey.holder(shard)?, Duration::from_millis(timeout_ms));
        within(Instant::now() + 3 * timeout, node.client().erase(request))
            .await
            .map_err(|status| node.problem(&status))?;
        self.wait_for_replicas(survey.layout, shard, timeout).await.map_err(|why| {
            Problem::unavailable(format!("the erasure is safe in Kafka, but a node may still show the object: {why}"))
        })
    }

    /// Returns how many events it erased, or in a dry run would have. It does not look at the filter's shape.
    pub async fn erase_events(&self, filter: Filter, grant: &Grant, dry_run: bool, timeout: Duration) -> Result<u64> {
        let (survey, Filter { kinds, ids, id_prefix, from_ms, to_ms, condition, .. }) = (self.look().await?, filter);
        if from_ms >= to_ms {
            return Ok(0);
        }
        let (layout, shards) = (survey.layout, survey.layout.shards_for(&kinds, &ids, &id_prefix));
        let id_hashes = ids.iter().map(|id| id_hash(id).into()).collect();
        let events = EventChoice {
            kinds,
            id_hashes,
            id_prefix,
            from_ms,
            to_ms,
            condition,
            layout: Some(layout),
            ..EventChoice::default()
        };
        let erase = |(node, shards): (Arc<Node>, Vec<u32>)| {
            let request = EraseEventsRequest {
                events: Some(events.clone()),
                shards,
                dry_run,
                is_limited: grant.is_limited(),
                timeout_ms: timeout.as_millis() as u64,
            };
            // Counting comes after catching up and erasing.
            let deadline = Instant::now() + 2 * timeout + MAX_TIMEOUT;
            async move {
                within(deadline, node.client().erase_events(request)).await.map_err(|status| node.problem(&status))
            }
        };
        let replies = join_all(survey.shares(shards.iter().copied())?.into_iter().map(erase)).await;
        let is_uneven = !dry_run && replies.iter().any(|reply| reply.is_ok());
        let erased =
            replies.into_iter().map(|reply| Ok(reply?.events)).sum::<Result<u64>>().map_err(
                |problem| match is_uneven {
                    true => Problem::unavailable(format!(
                        "only some nodes have erased, so send this again. On another, {}",
                        problem.detail
                    )),
                    false => problem,
                },
            )?;
        let replicas =
            shards.into_iter().filter(|_| !dry_run).map(|shard| self.wait_for_replicas(layout, shard, timeout));
        try_join_all(replicas).await.map(|_| erased).map_err(|why| {
            Problem::unavailable(format!(
                "the erasure of {erased} events is safe in Kafka, but a node may still show them: {why}"
            ))
        })
    }

    /// Returns once each node of a cluster that could answer for the tablet has all that is in its feed now.
    pub(super) async fn wait_for_replicas(
        &self,
        layout: Layout,
        shard: u32,
        timeout: Duration,
    ) -> std::result::Result<(), String> {
        if self.cluster.is_none() {
            return Ok(());
        }
        let pass = |node: Arc<Node>| async move {
            let stopped = node.heard.borrow().as_ref().is_ok_and(|status| status.not_ready.is_some());
            match node.catch_up(layout, vec![shard], None, timeout).await {
                Err(status) if status.code() == tonic::Code::Aborted && !stopped => Err(node.explain(&status)),
                _ => Ok(()),
            }
        };
        let holders: Vec<_> =
            self.last_survey(layout).holders(shard).into_iter().map(|(node, _)| node.clone()).collect();
        try_join_all(holders.into_iter().map(pass)).await.map(drop)
    }

    pub async fn heat(&self) -> Result<Vec<TabletHeat>> {
        let survey = self.look().await?;
        let ask = |(node, shards): (Arc<Node>, Vec<u32>)| async move {
            let reply = within(Instant::now() + 5 * STATUS_TIMEOUT, node.client().heat(Nothing {})).await;
            let tablets = reply.map_err(|status| node.problem(&status))?.tablets;
            Ok::<_, Problem>(Vec::from_iter(tablets.into_iter().filter(|tablet| shards.contains(&tablet.shard))))
        };
        let shares = survey.shares(survey.tablets().iter().map(|tablet| tablet.shard))?;
        let mut tablets = try_join_all(shares.into_iter().map(ask)).await?.concat();
        tablets.sort_by_key(|tablet| tablet.shard);
        Ok(tablets)
    }

    /// Every copy of a tablet is swept, and one of them is counted.
    pub async fn sweep(&self) -> Result<u64> {
        let (survey, mut removed) = (self.look().await?, BTreeMap::new());
        survey.shares(0..survey.layout.shards)?;
        if let Some(why) = survey.silent_member() {
            return Err(Problem::unavailable(format!("nothing was swept, because {why}")));
        }
        let nodes: Vec<_> =
            survey.nodes.iter().filter(|(_, heard)| heard.is_ok()).map(|(node, _)| node.clone()).collect();
        let sweep = |node: Arc<Node>| async move {
            node.client().sweep(Nothing {}).await.map_err(|status| node.problem(&status))
        };
        for reply in join_all(nodes.into_iter().map(sweep)).await {
            for (shard, events) in reply?.into_inner().removed {
                removed.insert(shard, removed.get(&shard).map_or(events, |other: &u64| events.max(*other)));
            }
        }
        Ok(removed.values().sum())
    }

    /// The nodes' parts of one archive, one after another.
    pub async fn backup(&self) -> Result<impl Stream<Item = tonic::Result<Chunk>> + use<>> {
        let survey = self.look().await?;
        let mut shares = survey.shares(0..survey.layout.shards)?;
        let ((node, shards), others) = (shares.remove(0), shares.len());
        let first = node
            .client()
            .backup(BackupRequest { shards, last: others == 0 })
            .await
            .map_err(|status| node.problem(&status))?;
        let rest = stream::iter((1..).zip(shares)).then(move |(number, (node, shards))| async move {
            node.client().backup(BackupRequest { shards, last: number == others }).await.map(Response::into_inner)
        });
        Ok(first.into_inner().chain(rest.try_flatten()))
    }
}
