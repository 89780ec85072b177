//! The one test of an event's names, time and attributes. Reads, fences, streams, tokens and erasures all use it.

use std::ops::Range;

use crate::condition::Condition;
use crate::stored::{EventChoice, HashedText};
use crate::time::ALL_TIME;
use crate::wire::Filter;
use crate::{EventRef, Layout, id_hash};

/// Events pass if they meet every part that is not empty.
#[derive(Debug, Clone)]
pub struct EventFilter {
    /// Both are sorted.
    kinds: Vec<String>,
    ids: Vec<String>,
    id_prefix: String,
    of_erasure: Option<Box<HashedNames>>,
    pub times: Range<i64>,
    pub condition: Option<Condition>,
}

/// How an erasure names its objects.
#[derive(Debug, Clone)]
struct HashedNames {
    /// Sorted.
    ids: Vec<Vec<u8>>,
    prefix: Option<HashedText>,
    /// The tablet whose objects it is for.
    tablet: Option<(Layout, u32)>,
}

fn sorted<T: Ord + Clone>(items: &[T]) -> Vec<T> {
    let mut items = items.to_vec();
    items.sort_unstable();
    items.dedup();
    items
}

fn allows(sorted: &[String], name: &str) -> bool {
    sorted.is_empty() || sorted.binary_search_by(|listed| listed.as_str().cmp(name)).is_ok()
}

impl EventFilter {
    /// All of a filter but its shape.
    pub fn new(Filter { kinds, ids, id_prefix, from_ms, to_ms, condition, .. }: &Filter) -> Result<Self, String> {
        Ok(Self {
            kinds: sorted(kinds),
            ids: sorted(ids),
            id_prefix: id_prefix.clone(),
            of_erasure: None,
            times: *from_ms..*to_ms,
            condition: (!condition.is_empty()).then(|| Condition::parse(condition)).transpose()?,
        })
    }

    pub fn of_erasure(events: &EventChoice) -> Result<Self, String> {
        let (mut id_prefix, mut prefix) = (events.id_prefix.clone(), None);
        if events.is_concealed && !id_prefix.is_empty() {
            prefix = Some(HashedText::parse(&std::mem::take(&mut id_prefix)).ok_or("its prefix is no hash")?);
        }
        let tablet = events.layout.filter(|layout| layout.shards > 0).map(|layout| (layout, events.shard));
        Ok(Self {
            kinds: sorted(&events.kinds),
            ids: Vec::new(),
            id_prefix,
            of_erasure: Some(Box::new(HashedNames { ids: sorted(&events.id_hashes), prefix, tablet })),
            times: events.from_ms..events.to_ms,
            condition: (!events.condition.is_empty())
                .then(|| Condition::parse_stored(&events.condition))
                .transpose()?,
        })
    }

    pub fn ids(&self) -> &[String] {
        &self.ids
    }

    pub fn id_prefix(&self) -> &str {
        &self.id_prefix
    }

    /// Whether every event passes if its object does.
    pub fn takes_whole_objects(&self) -> bool {
        self.condition.is_none() && self.times.start <= ALL_TIME.start && self.times.end >= ALL_TIME.end
    }

    pub fn takes_all(&self) -> bool {
        let names_all = self.kinds.is_empty() && self.ids.is_empty() && self.id_prefix.is_empty();
        names_all && self.of_erasure.is_none() && self.takes_whole_objects()
    }

    #[inline]
    pub fn has_kind(&self, kind: &str) -> bool {
        allows(&self.kinds, kind)
    }

    #[inline]
    pub fn has_id(&self, id: &str) -> bool {
        let is_hashed = |HashedNames { ids, prefix, .. }: &HashedNames| {
            (ids.is_empty() || ids.binary_search_by(|listed| listed[..].cmp(&id_hash(id))).is_ok())
                && prefix.as_ref().is_none_or(|prefix| prefix.strip_from(id).is_some())
        };
        allows(&self.ids, id) && id.starts_with(&self.id_prefix) && self.of_erasure.as_deref().is_none_or(is_hashed)
    }

    /// Whether any event of this object could pass.
    #[inline]
    pub fn names(&self, kind: &str, id: &str) -> bool {
        let tablet = self.of_erasure.as_ref().and_then(|names| names.tablet);
        self.has_kind(kind)
            && tablet.is_none_or(|(layout, shard)| layout.shard_of(kind, id) == shard)
            && self.has_id(id)
    }

    #[inline]
    pub fn includes(&self, event: EventRef<'_>) -> bool {
        self.includes_if(event, |condition| condition.passes_json(event.attrs))
    }

    /// The same, for a caller that has the attributes in another form and tests them itself.
    #[inline]
    pub fn includes_if(&self, event: EventRef<'_>, passes: impl FnOnce(&Condition) -> bool) -> bool {
        self.times.contains(&event.ts_ms)
            && self.names(event.kind, event.id)
            && self.condition.as_ref().is_none_or(passes)
    }
}
