//! What a tablet is fed: its share of some records, and how far they reach in the log.

use hexwake_model::{EventRef, Offsets, Partition, Point};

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
    /// Where the kind, the id and the attributes start and end in the text.
    bounds: [u32; 4],
}

/// It costs no allocation per event.
#[derive(Debug, Default)]
pub struct Batch {
    items: Vec<Item>,
    text: String,
    /// The records that have invalid events, each with their number.
    rejected: Vec<(Origin, u32)>,
    /// Where the tablet stands once it has applied this batch.
    pub positions: Positions,
    /// When its records were read. Fences tell by it which events are dated ahead.
    pub read_ms: Option<i64>,
}

impl Batch {
    pub fn push(&mut self, event: EventRef<'_>, object_hash: u64, origin: Origin) {
        let bounds = ["", event.kind, event.id, event.attrs].map(|text| {
            self.text.push_str(text);
            self.text.len() as u32
        });
        self.items.push(Item { origin, object_hash, ts_ms: event.ts_ms, point: event.point, bounds });
    }

    /// Adds the events and the rejections of later records.
    pub fn append(&mut self, later: &Self) {
        let start = self.text.len() as u32;
        self.items.extend(later.items.iter().map(|item| Item { bounds: item.bounds.map(|at| start + at), ..*item }));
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
        size_of_val(&self.items[..]) + self.text.len() + size_of_val(&self.rejected[..])
    }

    #[inline(always)]
    fn event(&self, item: &Item) -> EventRef<'_> {
        let [kind, id, attrs] =
            [0, 1, 2].map(|part| &self.text[item.bounds[part] as usize..item.bounds[part + 1] as usize]);
        EventRef { kind, id, ts_ms: item.ts_ms, point: item.point, attrs }
    }

    pub fn events_of(&self, partition: Partition) -> impl Iterator<Item = (Origin, EventRef<'_>)> {
        let items = self.items.iter().filter(move |item| item.origin.partition == partition);
        items.map(|item| (item.origin, self.event(item)))
    }

    pub fn rejected_of(&self, partition: Partition) -> impl Iterator<Item = (Origin, u32)> {
        self.rejected.iter().copied().filter(move |(origin, _)| origin.partition == partition)
    }

    /// The events that are neither before `applied` nor erased, each with its object's hash and its record.
    pub(crate) fn events_from<'a>(
        &'a self,
        applied: &'a Offsets,
        erased: &'a Tombstones,
    ) -> impl Iterator<Item = (EventRef<'a>, u64, Origin)> {
        let mut last = None;
        let is_fresh = move |item: &&Item| {
            let Origin { partition, offset, .. } = item.origin;
            let known = last.filter(|(known, _)| *known == partition);
            let (_, next) = *last.insert(known.unwrap_or_else(|| (partition, applied.get(partition).unwrap_or(0))));
            offset >= next && !erased.covers(item.object_hash, item.origin, || self.event(item))
        };
        self.items.iter().filter(is_fresh).map(|item| (self.event(item), item.object_hash, item.origin))
    }

    pub(crate) fn rejected_from(&self, applied: &Offsets) -> u64 {
        self.rejected
            .iter()
            .filter(|(origin, _)| !origin.is_before(applied))
            .map(|(_, events)| u64::from(*events))
            .sum()
    }
}
