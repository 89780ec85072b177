//! Reads this node's share of the input, and sends each tablet its part through the feed.
//!
//! It commits only what the feed has acknowledged for every tablet. After a rebalance or a failed send it starts
//! again from the group's commits, and the tablets drop what they get twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{JoinAll, join_all};
use hexwake_kafka::{Context, Membership, Reader, Share};
use hexwake_model::{Offsets, Partition};
use hexwake_store::{Parcel, Span};
use prost::Message;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};

use super::{Node, PAUSE_PER_NODE, RETRY_PAUSE, feed_producer, persist};
use crate::fault::{Failure, Fault};
use crate::intake::{self, Intake};
use crate::rejections::Rejections;
use crate::router::Router;

/// Events wait for their round anyway, so a broker may gather them for this long, or up to `GATHER_BYTES`.
const GATHER: Duration = PAUSE_PER_NODE;
const GATHER_BYTES: &str = "524288";
/// After this long without a record, a fetch has been read to its end.
const LULL: Duration = Duration::from_millis(2);
const ROUND_BYTES: usize = 4 << 20;
const MAX_ROUNDS_IN_FLIGHT: usize = 8;
const GROUP_INTERVAL: Duration = Duration::from_millis(100);
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);

struct Forwarder<'a> {
    node: &'a Node,
    membership: &'a Membership,
    intake: &'a mut Intake,
    producer: &'a FutureProducer<Context>,
    /// For each partition, an empty span from where the next one starts.
    spans: Vec<Span>,
    in_flight: VecDeque<(Offsets, JoinAll<DeliveryFuture>)>,
    acknowledged: Offsets,
}

enum Ended {
    Stopped,
    Rebalanced(Share),
    Failed(String),
}

pub fn run(node: &Node, rejections: Arc<Rejections>) -> Result<(), Fault> {
    let (config, progress) = (&node.config, &node.holdings.progress);
    let topics: Vec<_> = config.topics.iter().map(|topic| topic.name.as_str()).collect();
    let membership =
        Membership::join(&config.kafka, &node.cluster.name.routers_group(node.feed), &node.cluster.address, &topics)?;
    let router = Router::new(node.layout, ROUND_BYTES);
    let gather_ms = GATHER.as_millis().to_string();
    let reader = Reader::new(&config.kafka, &[("fetch.wait.max.ms", &gather_ms), ("fetch.min.bytes", GATHER_BYTES)])?;
    let mut intake = Intake::new(config.clone(), reader, router, rejections.clone());
    let (mut share, mut producer) = (Share::new(), feed_producer(config)?);
    loop {
        let start = || {
            membership.poll().into_iter().for_each(|newer| share = newer);
            begin(node, &membership, &mut intake, &share)
        };
        let Some(spans) = persist(|| node.is_running(), |why| progress.note_trouble(why), start)? else { break };
        let (in_flight, acknowledged) = Default::default();
        let forwarder = Forwarder {
            node,
            membership: &membership,
            intake: &mut intake,
            producer: &producer,
            spans,
            in_flight,
            acknowledged,
        };
        match forwarder.forward()? {
            Ended::Stopped => break,
            Ended::Rebalanced(newer) => share = newer,
            Ended::Failed(why) => {
                tracing::warn!("{why}; going back to the last commit");
                std::thread::sleep(RETRY_PAUSE);
                // Some failures are final for an idempotent producer.
                producer = feed_producer(config)?;
            }
        }
    }
    rejections.flush();
    Ok(())
}

/// Starts reading the share from the group's commits, and returns where each partition's first span starts.
fn begin(node: &Node, membership: &Membership, intake: &mut Intake, share: &Share) -> Result<Vec<Span>, Failure> {
    intake.reset()?;
    intake.router.know_kinds(&node.holdings.tablets());
    let mut spans = Vec::new();
    for (topic, name) in node.config.topics.iter().map(|topic| &topic.name).enumerate() {
        let ours: Vec<_> = share.iter().filter(|(given, _)| given == name).map(|(_, index)| *index).collect();
        let Some(count) = ours.iter().max().map(|last| last + 1) else { continue };
        let commits = ours.iter().map(|index| membership.committed(name, *index)).collect::<Result<Vec<_>, _>>()?;
        let (log, starts, ends) =
            (node.inspector.log_id(name)?, node.inspector.starts(name, count)?, node.inspector.ends(name, count)?);
        for (index, committed) in ours.into_iter().zip(commits) {
            let (partition, start) = (Partition { log: log.0, index }, starts[index as usize]);
            let from = committed.or(node.begin.get(partition)).unwrap_or(start);
            if from > ends[index as usize] {
                return Err(Failure::Fault(intake::truncated(name, index, from)));
            } else if from < start {
                intake::skip_expired(&node.config, &node.holdings.progress, name, index, from..start)?;
            }
            intake.read_from(topic, partition, from.max(start))?;
            let first = committed.is_none();
            spans.push(Span { skips: first && node.config.skip_missing, ..Span::new(partition, from, from, first) });
        }
    }
    Ok(spans)
}

impl Forwarder<'_> {
    fn forward(mut self) -> Result<Ended, Fault> {
        let [mut sent, mut polled, mut committed] = [Instant::now(); 3];
        let (mut unsent, mut first_record_ms, mut reading) = (!self.spans.is_empty(), None, false);
        while self.node.is_running() {
            if polled.elapsed() > GROUP_INTERVAL {
                if let Some(share) = self.membership.poll() {
                    return Ok(Ended::Rebalanced(share));
                }
                polled = Instant::now();
            }
            if let Err(error) = self.settle() {
                return self.failed(&error);
            }
            if committed.elapsed() > COMMIT_INTERVAL {
                self.commit();
                committed = Instant::now();
            }
            if self.in_flight.len() >= MAX_ROUNDS_IN_FLIGHT {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
            let pause = self.node.pause();
            let (earliest, latest) = (pause - GATHER / 2, pause + GATHER / 2);
            let wait = match (reading, unsent) {
                (true, _) => LULL,
                (false, true) => latest.saturating_sub(sent.elapsed()).clamp(LULL, GROUP_INTERVAL),
                (false, false) => GROUP_INTERVAL,
            };
            let (moved, first_ms) = self.intake.fill(wait, &self.node.holdings.progress);
            (unsent, first_record_ms) = (unsent || moved, first_record_ms.or(first_ms));
            if self.intake.is_out_of_range() {
                return Ok(Ended::Failed("an offset is no longer in its partition".into()));
            }
            // A round leaves with the fetch that is nearest to its time, so that events do not wait twice.
            let fetch_ended = std::mem::replace(&mut reading, moved) && !moved;
            let due = if fetch_ended { earliest } else { latest };
            if unsent && (self.intake.router.is_full() || sent.elapsed() >= due) {
                if let Err(error) = self.send(first_record_ms.take()) {
                    return self.failed(&error);
                }
                (unsent, sent) = (false, Instant::now());
            }
        }
        self.commit();
        Ok(Ended::Stopped)
    }

    fn failed(&self, error: &KafkaError) -> Result<Ended, Fault> {
        use RDKafkaErrorCode::{ClusterAuthorizationFailed, MessageSizeTooLarge, TopicAuthorizationFailed};
        let detail = format!("cannot write to {:?}: {error}", self.node.cluster.name.feed_topic());
        match error.rdkafka_error_code() {
            Some(ClusterAuthorizationFailed | MessageSizeTooLarge | TopicAuthorizationFailed) => {
                Err(Fault { cause: "kafka", detail })
            }
            _ => Ok(Ended::Failed(detail)),
        }
    }

    /// Every tablet gets a parcel, since an empty one carries progress.
    fn send(&mut self, first_record_ms: Option<i64>) -> KafkaResult<()> {
        let (reaches, topic, mut deliveries) =
            (self.intake.positions(), self.node.cluster.name.feed_topic(), Vec::new());
        self.spans.iter_mut().for_each(|span| span.to = reaches.get(span.source()).unwrap_or(span.from));
        let news: Vec<_> = self.spans.iter().filter(|span| span.first || span.to > span.from).cloned().collect();
        for (shard, batch) in (0..).zip(self.intake.router.take()) {
            let parcel = Parcel::pack(&batch, news.clone(), first_record_ms).encode_to_vec();
            let delivery =
                self.producer.send_result(FutureRecord::<(), _>::to(&topic).partition(shard).payload(&parcel));
            deliveries.push(delivery.map_err(|(error, _)| error)?);
        }
        self.spans.iter_mut().for_each(|span| (span.from, span.first, span.skips) = (span.to, false, false));
        self.in_flight.push_back((reaches, join_all(deliveries)));
        Ok(())
    }

    fn settle(&mut self) -> KafkaResult<()> {
        while let Some((reaches, round)) = self.in_flight.front_mut()
            && let Some(deliveries) = round.now_or_never()
        {
            for delivery in deliveries {
                delivery.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)?;
            }
            self.acknowledged.extend(reaches.iter());
            self.in_flight.pop_front();
        }
        Ok(())
    }

    fn commit(&mut self) {
        let acknowledged = std::mem::take(&mut self.acknowledged);
        let partitions = self.intake.partitions();
        self.membership.commit(
            partitions.filter_map(|(topic, partition)| Some((topic, partition.index, acknowledged.get(partition)?))),
        );
    }
}
