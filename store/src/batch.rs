//! What a tablet is fed: its share of some records, and how far they reach in the log.

use hexwake_model::{EventRef, Offsets, Partition, Point};

use crate::erasures::Pending;

#[derive(Debug, Clone, Copy)]
struct Item {
    partition: Partition,
    offset: i64,
    object_hash: u64,
    ts_ms: i64,
    point: Point,
    /// Where the kind, the id and the attributes start and end in the text.
    bounds: [u32; 4],
}

/// A batch ends between records, never inside one. It costs no allocation per event.
#[derive(Debug, Default)]
pub struct Batch {
    items: Vec<Item>,
    text: String,
    rejected: Vec<(Partition, i64)>,
    /// With this batch, the tablet has been given its share of all records before these offsets.
    pub reaches: Offsets,
}

impl Batch {
    pub fn push(&mut self, event: EventRef<'_>, object_hash: u64, partition: Partition, offset: i64) {
        let bounds = ["", event.kind, event.id, event.attrs].map(|text| {
            self.text.push_str(text);
            self.text.len() as u32
        });
        self.items.push(Item { partition, offset, object_hash, ts_ms: event.ts_ms, point: event.point, bounds });
    }

    /// Counts an invalid event, which like a valid one must be counted once only.
    pub fn reject(&mut self, partition: Partition, offset: i64) {
        self.rejected.push((partition, offset));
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

    /// Each with its offset.
    pub(crate) fn events_of(&self, partition: Partition) -> impl Iterator<Item = (EventRef<'_>, i64)> {
        self.items.iter().filter(move |item| item.partition == partition).map(|item| (self.event(item), item.offset))
    }

    pub(crate) fn rejected_of(&self, partition: Partition) -> impl Iterator<Item = i64> {
        self.rejected.iter().filter(move |(source, _)| *source == partition).map(|(_, offset)| *offset)
    }

    /// The events that are neither before `applied` nor erased, each with its object's hash.
    pub(crate) fn events_from<'a>(
        &'a self,
        applied: &'a Offsets,
        erased: &'a Pending,
    ) -> impl Iterator<Item = (EventRef<'a>, u64)> {
        let mut last = None;
        let is_fresh = move |item: &&Item| {
            let known = last.filter(|(partition, _)| *partition == item.partition);
            let (_, next) =
                *last.insert(known.unwrap_or_else(|| (item.partition, applied.get(item.partition).unwrap_or(0))));
            item.offset >= next && !erased.covers(|| self.event(item), item.object_hash, item.partition, item.offset)
        };
        self.items.iter().filter(is_fresh).map(|item| (self.event(item), item.object_hash))
    }

    pub(crate) fn rejected_from(&self, applied: &Offsets) -> u64 {
        self.rejected.iter().filter(|(partition, offset)| *offset >= applied.get(*partition).unwrap_or(0)).count()
            as u64
    }
}
