//! The visits of a tablet's objects. An object that is out of every fence takes no room here.
//!
//! They are kept by name and not by number, since a recovery can tell of an object before its events are read again.

use compact_str::CompactString;
use foldhash::HashSet;
use hashbrown::HashTable;
use hexwake_model::stored::{Fix, ObjectVisits, Visit, VisitsRow};
use hexwake_model::{EventFilter, EventRef, object_hash};
use prost::Message;
use smallvec::SmallVec;

use crate::format::keys::Meta;
use crate::objects::table_hash;
use crate::seal::MetaRow;

/// An `ObjectVisits` that usually needs no allocation.
pub struct Visitor {
    pub hash: u64,
    kind: CompactString,
    id: CompactString,
    pub visits: SmallVec<[Visit; 2]>,
    pub last: Option<Fix>,
    pub ahead: bool,
}

impl Visitor {
    pub fn new(hash: u64, kind: &str, id: &str) -> Self {
        Self { hash, kind: kind.into(), id: id.into(), visits: SmallVec::new(), last: None, ahead: false }
    }

    pub fn is_named_by(&self, choice: &EventFilter) -> bool {
        choice.names(&self.kind, &self.id)
    }

    pub fn to_stored(&self) -> ObjectVisits {
        ObjectVisits {
            kind: self.kind.to_string(),
            id: self.id.to_string(),
            visits: self.visits.to_vec(),
            last: self.last,
            ahead: self.ahead,
        }
    }
}

/// Drops the erased events from the state of an object that the erasure names. The visits go on, since their alerts have been sent.
pub fn drop_events(ObjectVisits { kind, id, visits, last, .. }: &mut ObjectVisits, erased: &EventFilter) {
    // An entry or an exit that waits to be confirmed would carry its first event into an alert.
    for visit in visits.iter_mut() {
        visit.pending.take_if(|event| erased.includes(EventRef { kind, id, ..event.view() }));
    }
    visits.retain(|visit| !visit.is_empty());
    // A fix has no attributes to test, so it goes if it could be among them.
    last.take_if(|last| erased.times.contains(&last.ts_ms));
}

#[derive(Default)]
pub struct Visitors {
    table: HashTable<Visitor>,
    /// The hashes whose rows the next seal must write.
    dirty: HashSet<u64>,
}

impl Visitors {
    #[inline]
    pub fn get_mut(&mut self, hash: u64, kind: &str, id: &str) -> Option<&mut Visitor> {
        self.table.find_mut(table_hash(hash), |other| other.hash == hash && other.id == id && other.kind == kind)
    }

    /// Brings an object's visits into the processor's cache.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        let first = self.table.find(table_hash(hash), |_| true);
        std::hint::black_box(first.map(|visitor| (visitor.hash, visitor.id.len(), visitor.visits.len(), visitor.last)));
    }

    pub fn note_changed(&mut self, hash: u64) {
        self.dirty.insert(hash);
    }

    /// Adds one that is not here.
    pub fn insert(&mut self, visitor: Visitor) {
        self.table.insert_unique(table_hash(visitor.hash), visitor, |other| table_hash(other.hash));
    }

    /// Adds one from the disk.
    pub fn load(&mut self, stored: &ObjectVisits) {
        let ObjectVisits { kind, id, visits, last, ahead } = stored;
        let new = Visitor::new(object_hash(kind, id), kind, id);
        self.insert(Visitor { visits: visits.iter().cloned().collect(), last: *last, ahead: *ahead, ..new });
    }

    pub fn replace(&mut self, stored: &ObjectVisits) {
        let hash = object_hash(&stored.kind, &stored.id);
        self.remove(hash, |kind, id| kind == stored.kind && id == stored.id);
        self.load(stored);
        self.note_changed(hash);
    }

    pub fn remove(&mut self, hash: u64, is_name: impl Fn(&str, &str) -> bool) {
        let is_wanted = |other: &Visitor| other.hash == hash && is_name(&other.kind, &other.id);
        if let Ok(found) = self.table.find_entry(table_hash(hash), is_wanted) {
            found.remove();
            self.note_changed(hash);
        }
    }

    pub fn clear(&mut self) {
        self.dirty.extend(std::mem::take(&mut self.table).into_iter().map(|visitor| visitor.hash));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Visitor> {
        self.table.iter()
    }

    pub fn take_rows(&mut self) -> impl Iterator<Item = MetaRow> {
        std::mem::take(&mut self.dirty).into_iter().map(|hash| {
            let visitors = self.table.iter_hash(table_hash(hash)).filter(|visitor| visitor.hash == hash);
            let row = VisitsRow { objects: visitors.map(Visitor::to_stored).collect() };
            (Meta::Visits, hash, (!row.objects.is_empty()).then(|| row.encode_to_vec()))
        })
    }
}
