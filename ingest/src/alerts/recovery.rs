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

use super::StateTopic;
use crate::Config;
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
        for source in &sources {
            read(state_topic, inspector, source, &mut tell)?;
        }
    }
    let newest = newest();
    tablets.iter().try_for_each(|tablet| tell(tablet.shard(), Recovery::Finish { newest: newest.clone() }))?;
    Ok(true)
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
    let read = state_topic.read(inspector, (*position, shards[0]), true, |judgement| {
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
