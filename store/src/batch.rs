//! What a tablet is fed: its share of some records, and how far they reach in the log.

use hexwake_batch::{Attrs, AttrsRef, Unpacker};
use hexwake_model::{EventRef, Offsets, Partition, Point, object_hash};

use crate::Positions;
use crate::erasures::Tombstones;

/// The record that an event came in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub partition: Partition,
    pub offset: i64,
    /// Kafka's timestamp of the record, or 0 if that is not known.
    pub ts_ms: i64,
}

impl Origin {
    /// For events that are in no log, such as those that are copied from another store.
    pub const NOWHERE: Self = Self { partition: Partition { log: 0, index: -1 }, offset: 0, ts_ms: 0 };

    pub(crate) fn is_before(self, offsets: &Offsets) -> bool {
        self.offset < offsets.get(self.partition).unwrap_or(0)
    }
}

#[derive(Debug, Clone, Copy)]
struct Item {
    origin: Origin,
    object_hash: u64,
    ts_ms: i64,
    point: Point,
    /// Where the kind and the id start and end in the text.
    bounds: [u32; 3],
    attrs: u32,
}

/// An event of a batch.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    /// All but its attributes.
    pub bare: EventRef<'a>,
    pub attrs: AttrsRef<'a>,
    pub object_hash: u64,
    pub origin: Origin,
}

/// It costs no allocation per event.
#[derive(Debug, Default)]
pub struct Batch {
    items: Vec<Item>,
    text: String,
    attrs: Attrs,
    /// The records that have invalid events, each with their number.
    rejected: Vec<(Origin, u32)>,
    /// Where the tablet stands once it has applied this batch.
    pub positions: Positions,
    /// When its records were read. Fences tell by it which events are dated ahead.
    pub read_ms: Option<i64>,
}

impl Batch {
    pub fn push(&mut self, event: EventRef<'_>, object_hash: u64, origin: Origin) {
        let attrs = self.attrs.push_json(event.attrs);
        self.push_item(event, attrs, object_hash, origin);
    }

    /// The event has these attributes in place of its own.
    #[inline]
    pub fn push_typed(&mut self, event: EventRef<'_>, attrs: AttrsRef<'_>, object_hash: u64, origin: Origin) {
        let attrs = self.attrs.push(attrs);
        self.push_item(event, attrs, object_hash, origin);
    }

    /// Adds an event of a stored message, which up to format 2 had its attributes as JSON. `None` if the message is damaged.
    pub fn push_stored(&mut self, event: EventRef<'_>, typed: Option<&mut Unpacker<'_>>, origin: Origin) -> Option<()> {
        let hash = object_hash(event.kind, event.id);
        match typed {
            Some(typed) => self.push_typed(event, typed.take()?, hash, origin),
            None => self.push(event, hash, origin),
        }
        Some(())
    }

    #[inline]
    fn push_item(&mut self, event: EventRef<'_>, attrs: u32, object_hash: u64, origin: Origin) {
        let bounds = ["", event.kind, event.id].map(|text| {
            self.text.push_str(text);
            self.text.len() as u32
        });
        self.items.push(Item { origin, object_hash, ts_ms: event.ts_ms, point: event.point, bounds, attrs });
    }

    /// Adds the events and the rejections of later records.
    pub fn append(&mut self, later: &Self) {
        let start = self.text.len() as u32;
        self.items.extend(later.items.iter().map(|item| Item {
            bounds: item.bounds.map(|at| start + at),
            attrs: self.attrs.push(later.attrs.get(item.attrs)),
            ..*item
        }));
        self.text.push_str(&later.text);
        self.rejected.extend(&later.rejected);
    }

    /// Counts a record's invalid events, which like valid ones must be counted once only.
    pub fn reject(&mut self, origin: Origin, events: u32) {
        self.rejected.push((origin, events));
    }

    /// Drops the last events, as far as they came in this record.
    pub fn take_back(&mut self, origin: Origin) {
        while self.items.pop_if(|item| item.origin == origin).is_some() {}
    }

    /// Drops all that came from one partition.
    pub fn discard(&mut self, partition: Partition) {
        self.items.retain(|item| item.origin.partition != partition);
        self.rejected.retain(|(origin, _)| origin.partition != partition);
    }

    /// Puts the events of each record in time order, in which fences judge them.
    pub fn sort_records(&mut self) {
        for record in self.items.chunk_by_mut(|a, b| a.origin == b.origin) {
            record.sort_by_key(|item| item.ts_ms);
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.items[..]) + self.text.len() + self.attrs.bytes() + size_of_val(&self.rejected[..])
    }

    #[inline(always)]
    fn event(&self, item: &Item) -> Incoming<'_> {
        let Item { origin, object_hash, ts_ms, point, bounds, attrs } = *item;
        let [kind, id] = [0, 1].map(|part| &self.text[bounds[part] as usize..bounds[part + 1] as usize]);
        let bare = EventRef { kind, id, ts_ms, point, attrs: "" };
        Incoming { bare, attrs: self.attrs.get(attrs), object_hash, origin }
    }

    pub fn events_of(&self, partition: Partition) -> impl Iterator<Item = Incoming<'_>> {
        self.items.iter().filter(move |item| item.origin.partition == partition).map(|item| self.event(item))
    }

    pub fn rejected_of(&self, partition: Partition) -> impl Iterator<Item = (Origin, u32)> {
        self.rejected.iter().copied().filter(move |(origin, _)| origin.partition == partition)
    }

    /// The events that are neither before `applied` nor erased.
    pub(crate) fn events_from(&self, applied: &Offsets, erased: &Tombstones) -> Vec<Incoming<'_>> {
        let mut last = None;
        let is_fresh = |event: &Incoming<'_>| {
            let Origin { partition, offset, .. } = event.origin;
            let known = last.filter(|(known, _)| *known == partition);
            let (_, next) = *last.insert(known.unwrap_or_else(|| (partition, applied.get(partition).unwrap_or(0))));
            offset >= next && !erased.covers(event)
        };
        let mut events = Vec::with_capacity(self.items.len());
        events.extend(self.items.iter().map(|item| self.event(item)).filter(is_fresh));
        events
    }

    pub(crate) fn rejected_from(&self, applied: &Offsets) -> u64 {
        self.rejected
            .iter()
            .filter(|(origin, _)| !origin.is_before(applied))
            .map(|(_, events)| u64::from(*events))
            .sum()
    }
}
