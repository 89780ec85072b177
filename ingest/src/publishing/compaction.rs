//! Takes what has been erased out of the state topic.
//!
//! Kafka can only trim a partition from its start, and a restored backup still needs those records. So they are first copied to
//! its end, without what is erased. The copies keep only each object's last visits, so the next compaction has little to read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use hexwake_kafka::{Error, Inspector, Outgoing, Result};
use hexwake_model::stored::{Judgement, ObjectVisits, OriginalRecord, StateRecord};
use hexwake_model::time::now_ms;
use hexwake_store::Tombstones;
use prost::Message;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::publisher::TRANSACTION_BYTES;
use crate::alerts::{StateTopic, split};
use crate::erasures;
use crate::shared::Shared;

pub struct Compactor {
    /// Not the publishers' own, which would wait for a long read.
    topic: StateTopic,
    /// By partition: the bounds that the topics of erasures had at its last compaction.
    done: BTreeMap<i32, Vec<Range<i64>>>,
}

/// What a first reading of a partition has found.
#[derive(Default)]
struct Survey {
    /// The offset of the first judgement. It stays, since it shows how far back the copies reach.
    first: Option<i64>,
    /// By stream and by [`key_of`] an object: the offset of the last judgement that has it.
    streams: HashMap<u64, i64>,
    objects: HashMap<u128, i64>,
    /// The streams of which a visit has been kept. By that, a store knows a resharded copy of itself.
    visited: HashSet<u64>,
}

fn key_of(stream: u64, object: &ObjectVisits) -> u128 {
    xxh3_128_with_seed([&*object.kind, &*object.id].join("\0").as_bytes(), stream)
}

impl Survey {
    fn note(&mut self, judgement: &Judgement, offset: i64) {
        self.first.get_or_insert(offset);
        self.streams.insert(judgement.stream, offset);
        self.objects.extend(judgement.objects.iter().map(|object| (key_of(judgement.stream, object), offset)));
    }

    /// What must stay of a judgement, if anything must.
    fn keep(&mut self, mut judgement: Judgement, offset: i64, erased: &Tombstones) -> Option<Judgement> {
        let stream = judgement.stream;
        let is_last = |object: &ObjectVisits| self.objects.get(&key_of(stream, object)) == Some(&offset);
        judgement.objects.retain(|object| is_last(object) || !self.visited.contains(&stream));
        erased.redact(&mut judgement);
        self.visited.extend(judgement.objects.iter().any(|object| !object.visits.is_empty()).then_some(stream));
        let is_at_an_end = self.first == Some(offset) || self.streams.get(&stream) == Some(&offset);
        (is_at_an_end || judgement.change.is_some() || !judgement.objects.is_empty()).then_some(judgement)
    }
}

impl Compactor {
    pub fn new(shared: &Shared) -> Self {
        Self { topic: StateTopic::new(&shared.config), done: BTreeMap::new() }
    }

    /// Compacts the partitions of the tablets that this process publishes for, if there are new erasures. The error is a
    /// sentence for the user.
    pub fn run(&mut self, shared: &Shared) -> std::result::Result<(), String> {
        let has_had_fences = shared.registry.each_tablet().any(|tablet| tablet.outbox().position().is_some());
        if !has_had_fences || shared.config.embedded_log.is_some() {
            return Ok(());
        }
        match self.compact_all(shared) {
            Ok(()) | Err(Error::NoTopic(_)) => Ok(()),
            Err(error) => Err(format!(
                "{:?} may still hold erased events. Rewriting it takes the right Delete: {error}",
                self.topic.name
            )),
        }
    }

    fn compact_all(&mut self, shared: &Shared) -> Result<()> {
        let inspector = Inspector::new(&shared.config.kafka)?;
        let recorded = erasures::bounds(&shared.config, &inspector)?;
        if recorded.iter().all(Range::is_empty) {
            return Ok(());
        }
        let shards = shared.registry.layout.get().map_or(1, |layout| layout.shards);
        let is_due = |partition: &i32| {
            shared.alerts.is_leading(*partition as u32 % shards) && self.done.get(partition) != Some(&recorded)
        };
        let due = Vec::from_iter((0..inspector.partition_count(&self.topic.name)?).filter(is_due));
        if due.is_empty() {
            return Ok(());
        }
        let mut erased = Tombstones::default();
        let loaded = erasures::read(shared, &inspector)?.into_iter().try_for_each(|erasure| erased.load(erasure));
        loaded.map_err(|error| Error::Settings(error.to_string()))?;
        for partition in due {
            self.compact(&inspector, partition, &erased)?;
            self.done.insert(partition, recorded.clone());
        }
        Ok(())
    }

    fn compact(&self, inspector: &Inspector, partition: i32, erased: &Tombstones) -> Result<()> {
        let name = &*self.topic.name;
        // This shuts out any other process that is compacting it, and may know fewer erasures.
        let transactions = self.topic.take_over(xxh3_64_with_seed(name.as_bytes(), partition as u64))?;
        let bounds = inspector.bounds(name)?.swap_remove(partition as usize);
        // This removes nothing. Without the right to trim, copies would only pile up.
        inspector.trim(name, partition, bounds.start)?;
        // Kafka takes a copy for new, so it would never expire.
        let age_ms = inspector.retention(name)?.and_then(|age| i64::try_from(age.as_millis()).ok());
        let oldest_ms = age_ms.map(|age_ms| now_ms() - age_ms);
        let decode = |record: &StateRecord, original: OriginalRecord| {
            Judgement::decode(&record.judgement[..]).ok().filter(|_| Some(original.ts_ms) >= oldest_ms)
        };

        let mut survey = Survey::default();
        let end = self.topic.scan((partition, 0), bounds.clone(), true, |record, original| {
            decode(&record, original).iter().for_each(|judgement| survey.note(judgement, original.offset));
            true
        })?;
        let commit = |values: Vec<Vec<u8>>| {
            transactions.commit(values.iter().map(|value| Outgoing::to(name, value).in_partition(partition)))
        };
        let (mut values, mut bytes, mut written) = (Vec::new(), 0, Ok(()));
        self.topic.scan((partition, 0), bounds, true, |record, original| {
            if let Some(kept) = decode(&record, original).and_then(|it| survey.keep(it, original.offset, erased)) {
                bytes += kept.encoded_len();
                values.extend(split(StateRecord {
                    judgement: kept.encode_to_vec(),
                    original: Some(original),
                    ..record
                }));
            }
            if bytes > TRANSACTION_BYTES {
                (written, bytes) = (commit(std::mem::take(&mut values)), 0);
            }
            written.is_ok()
        })?;
        written?;
        commit(values)?;
        inspector.trim(name, partition, end)
    }
}
