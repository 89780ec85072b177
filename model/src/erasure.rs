//! The order to erase an object, or some events.

use std::collections::HashSet;
use std::ops::Range;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::condition::{Condition, Salt};
use crate::stored::{EventChoice, HashedText};
use crate::time::ALL_TIME;
use crate::{Erasure, EventRef, Layout, object_hash, random_id};

pub fn fingerprint(kind: &str, id: &str) -> [u8; 16] {
    xxh3_128([kind, id].join("\0").as_bytes()).to_be_bytes()
}

impl Erasure {
    /// It gets its offsets when a tablet applies it.
    pub fn new(kind: &str, id: &str, at_ms: i64) -> Self {
        Self {
            object_hash: object_hash(kind, id),
            fingerprint: fingerprint(kind, id).into(),
            offsets: Vec::new(),
            at_ms: Some(at_ms),
            id: Some(random_id()),
            events: None,
        }
    }

    /// No later erasure stands in for it, so its fingerprint, which is its key in Kafka, is its own.
    pub fn of_events(events: EventChoice, at_ms: i64) -> Self {
        let fingerprint = [random_id(), random_id()].map(u64::to_be_bytes).concat();
        let mut erasure =
            Self { fingerprint, at_ms: Some(at_ms), id: Some(random_id()), events: Some(events), ..Self::default() };
        erasure.conceal();
        erasure
    }

    /// Replaces its prefix and the values in its condition with hashes. Returns false if that leaves it as it is.
    pub fn conceal(&mut self) -> bool {
        let Some(events) = self.events.as_mut().filter(|events| !events.is_concealed) else { return false };
        let EventChoice { id_prefix, condition, is_concealed, .. } = events;
        // The fingerprint is random, and the same in every copy.
        let salt: &Salt = self.fingerprint.first_chunk().unwrap_or(&[0; _]);
        if !condition.is_empty() {
            let Ok(parsed) = Condition::parse(condition) else { return false };
            (*condition, *is_concealed) = (parsed.conceal(salt), true);
        }
        if !id_prefix.is_empty() {
            (*id_prefix, *is_concealed) = (HashedText::conceal(id_prefix, salt), true);
        }
        *is_concealed
    }

    /// False only if the tablet can hold none of its events.
    pub fn may_concern(&self, layout: Layout, shard: u32) -> bool {
        match &self.events {
            Some(events) => events.layout != Some(layout) || events.shard == shard,
            // Its hashes do not tell the object's group.
            None => layout.by_group || layout.shard_with_hash(self.object_hash, "") == shard,
        }
    }

    pub fn is_of(&self, kind: &str, id: &str) -> bool {
        self.fingerprint == fingerprint(kind, id)
    }

    /// The same for all copies of one erasure. One that has no id is known by its object and its offsets.
    pub fn identity(&self) -> u64 {
        self.id.unwrap_or_else(|| {
            let mut hasher = Xxh3Default::new();
            hasher.update(&self.fingerprint);
            for offset in &self.offsets {
                for number in [offset.log, offset.partition as u64, offset.next as u64] {
                    hasher.update(&number.to_be_bytes());
                }
            }
            hasher.digest()
        })
    }
}

pub fn id_hash(id: &str) -> [u8; 16] {
    xxh3_128(id.as_bytes()).to_be_bytes()
}

/// An [`EventChoice`], ready to test events.
#[derive(Debug)]
pub struct Choice {
    kinds: HashSet<String>,
    id_hashes: HashSet<Vec<u8>>,
    /// At most one of these two is set.
    id_prefix: String,
    hashed_prefix: Option<HashedText>,
    /// The tablet whose objects it is for.
    tablet: Option<(Layout, u32)>,
    pub times: Range<i64>,
    /// With its text.
    pub condition: Option<(Condition, String)>,
}

impl Choice {
    pub fn new(events: &EventChoice) -> Result<Self, String> {
        let EventChoice { kinds, id_hashes, mut id_prefix, from_ms, to_ms, condition, layout, shard, is_concealed } =
            events.clone();
        let mut hashed_prefix = None;
        if is_concealed && !id_prefix.is_empty() {
            hashed_prefix = Some(HashedText::parse(&std::mem::take(&mut id_prefix)).ok_or("its prefix is no hash")?);
        }
        let parse = |text: String| Condition::parse_stored(&text).map(|condition| (condition, text));
        Ok(Self {
            kinds: kinds.into_iter().collect(),
            id_hashes: id_hashes.into_iter().collect(),
            id_prefix,
            hashed_prefix,
            tablet: layout.filter(|layout| layout.shards > 0).map(|layout| (layout, shard)),
            times: from_ms..to_ms,
            condition: Some(condition).filter(|text| !text.is_empty()).map(parse).transpose()?,
        })
    }

    pub fn names(&self, kind: &str, id: &str) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(kind))
            && id.starts_with(&self.id_prefix)
            && (self.id_hashes.is_empty() || self.id_hashes.contains(&id_hash(id)[..]))
            && self.tablet.is_none_or(|(layout, shard)| layout.shard_of(kind, id) == shard)
            && self.hashed_prefix.as_ref().is_none_or(|prefix| prefix.strip_from(id).is_some())
    }

    /// Whether it leaves no event of the objects that it names.
    pub fn takes_whole_objects(&self) -> bool {
        self.condition.is_none() && self.times.start <= ALL_TIME.start && self.times.end >= ALL_TIME.end
    }

    pub fn includes(&self, event: EventRef<'_>) -> bool {
        self.includes_if(event, |condition| condition.passes_json(event.attrs))
    }

    /// The same, for a caller that has the attributes in another form and tests them itself.
    pub fn includes_if(&self, event: EventRef<'_>, passes: impl FnOnce(&Condition) -> bool) -> bool {
        self.times.contains(&event.ts_ms)
            && self.names(event.kind, event.id)
            && self.condition.as_ref().is_none_or(|(condition, _)| passes(condition))
    }
}
