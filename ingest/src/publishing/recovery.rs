//! Brings the tablets of a whole store up to what they, or the store that they are a copy of, have published.
//!
//! On one machine, a replay may interleave the partitions otherwise than the first reading did, and would raise other
//! alerts. So what was judged is not judged again: its outcome is taken from the state topic. A cluster needs none of
//! this, since its feed has one order.

use std::collections::BTreeMap;
use std::sync::Arc;

use hexwake_kafka::{Error, Inspector};
use hexwake_model::stored::{Judgement, StreamPosition};
use hexwake_store::{Recovery, Tablet};
use prost::Message;

use crate::alerts::StateTopic;
use crate::config::Config;
use crate::erasures;
use crate::fault::{Cause, Failure};

const STEP_BYTES: usize = 4 << 20;

/// A stream, and the shards that must hear of its judgements.
type Source = (StreamPosition, Vec<u32>);

/// `tablets` are by shard, and `tell` has the writer of one take a step. Returns whether the store has ever had fences.
pub fn recover(
    config: &Config,
    state_topic: &StateTopic,
    inspector: &Inspector,
    tablets: &[Arc<Tablet>],
    mut tell: impl FnMut(u32, Recovery) -> Result<(), Failure>,
) -> Result<bool, Failure> {
    let newest = || tablets.iter().max_by_key(|tablet| tablet.fences().summary().version).expect("a store has tablets");
    let store_id = newest().fences().summary().store_id.or(tablets[0].fences().summary().store_id);
    let Some(store_id) = store_id else { return Ok(false) };
    if config.embedded_log.is_none() {
        state_topic.ensure(inspector, tablets.len() as u32)?;
        let sources = sources(tablets, store_id);
        take_over_all(state_topic, &sources)?;
        let is_from_backup = erasures::is_from_backup(config);
        // A reshard marks its copy in the same way.
        let is_restored = is_from_backup && sources.len() == tablets.len();
        let mut is_superseded = false;
        for source @ (position, shards) in &sources {
            if is_from_backup && state_topic.has_gap(inspector, *position, shards[0])? {
                tracing::warn!("{:?} no longer reaches back to the backup, so alerts may repeat", state_topic.name);
            }
            read(state_topic, inspector, source, &mut tell, |stream, judgement| {
                is_superseded |= sources.iter().all(|(own, _)| own.stream != stream)
                    && Judgement::decode(judgement).is_ok_and(|other| supersedes(&other, tablets, is_restored));
            })?;
        }
        if is_superseded {
            return Err(Failure::Fault(Cause::Settings.because(format!(
                "a resharded copy of this store has gone on from it, and its alerts in {:?} would be raised again. Start \
                 that copy or a backup of it, or give this store its own --alerts-topic",
                config.alerts_topic
            ))));
        }
    }
    let newest = newest();
    tablets.iter().try_for_each(|tablet| tell(tablet.shard(), Recovery::Finish { newest: newest.clone() }))?;
    Ok(true)
}

/// Whether a judgement of another store shows that this one would repeat its alerts. A reshard gives its copy new streams, in
/// the partitions of the old ones. Stores that only share a topic have other fences, and may go on side by side.
fn supersedes(other: &Judgement, tablets: &[Arc<Tablet>], is_restored: bool) -> bool {
    let mut visits = other.objects.iter().flat_map(|object| &object.visits);
    let is_copy = is_restored || visits.any(|visit| tablets[0].fences().has(visit.fence));
    is_copy && other.judged.as_ref().is_some_and(|range| tablets.iter().any(|tablet| tablet.would_judge_again(range)))
}

fn sources(tablets: &[Arc<Tablet>], store_id: u64) -> Vec<Source> {
    let mut ancestors = BTreeMap::<u64, Source>::new();
    let mut own = Vec::new();
    for tablet in tablets {
        for position in tablet.fences().summary().ancestors {
            ancestors.entry(position.stream).or_insert((position, Vec::new())).1.push(tablet.shard());
        }
        own.push((tablet.stream_position(store_id), vec![tablet.shard()]));
    }
    ancestors.into_values().chain(own).collect()
}

/// Ends the transactions that a crash has left open. Each takes a while, so they go side by side.
fn take_over_all(state_topic: &StateTopic, sources: &[Source]) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let take_over = |(position, _): &Source| {
            let stream = position.stream;
            scope.spawn(move || state_topic.take_over(stream).map(drop))
        };
        let threads: Vec<_> = sources.iter().map(take_over).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })
}

fn read(
    state_topic: &StateTopic,
    inspector: &Inspector,
    (position, shards): &Source,
    tell: &mut impl FnMut(u32, Recovery) -> Result<(), Failure>,
    mut note_other: impl FnMut(u64, &[u8]),
) -> Result<(), Failure> {
    let mut pass_on = |encoded: Vec<Vec<u8>>| {
        let unreadable = |_| {
            Cause::Corrupt
                .because(format!("a record of {:?} is not Hexwake's: let only ingest write there", state_topic.name))
        };
        let judgements = encoded.iter().map(|bytes| Judgement::decode(&bytes[..]).map_err(unreadable));
        let judgements: Arc<[_]> = judgements.collect::<Result<_, _>>()?;
        shards.iter().try_for_each(|shard| tell(*shard, Recovery::Judgements(judgements.clone())))
    };
    let mut step = Vec::new();
    let mut bytes = 0;
    let mut passed = Ok(());
    let read = state_topic.read(inspector, (*position, shards[0]), true, |stream, judgement| {
        if stream != position.stream {
            note_other(stream, judgement);
            return true;
        }
        step.push(judgement.to_vec());
        bytes += judgement.len();
        if bytes > STEP_BYTES {
            passed = pass_on(std::mem::take(&mut step));
            bytes = 0;
        }
        passed.is_ok()
    });
    passed?;
    read?;
    pass_on(step)
}
