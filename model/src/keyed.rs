//! Packs events into Kafka records that each hold one object.
//!
//! The key keeps an object in one partition, and so in order. A compacted topic needs a key too, and keeps only the
//! last record of each, which is why objects do not share one.

use foldhash::HashMap;

use crate::EventRef;
use crate::render::Style;

/// Well under the 1 MB that brokers take by default.
const FULL_RECORD_BYTES: usize = 256 << 10;

pub struct KeyedRecord {
    /// `KIND/ID`. No kind has a slash, so no two objects have the same.
    pub key: String,
    /// JSON Lines in the plain form.
    pub value: Vec<u8>,
}

#[derive(Default)]
pub struct KeyedRecords {
    records: Vec<KeyedRecord>,
    /// For each key, the place of its last record.
    last: HashMap<String, usize>,
    bytes: usize,
}

impl KeyedRecords {
    pub fn push(&mut self, event: EventRef<'_>) {
        let key = [event.kind, event.id].join("/");
        let open = self.last.get(&key).copied().filter(|place| self.records[*place].value.len() < FULL_RECORD_BYTES);
        let place = open.unwrap_or_else(|| {
            self.last.insert(key.clone(), self.records.len());
            self.records.push(KeyedRecord { key, value: Vec::new() });
            self.records.len() - 1
        });
        let value = &mut self.records[place].value;
        let before = value.len();
        Style::default().write_line(event, value);
        self.bytes += value.len() - before;
    }

    /// The size of all values.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Sent in this order, they keep the order of each object's events.
    pub fn records(&self) -> &[KeyedRecord] {
        &self.records
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Point;
    use crate::decode::{Decoder, RecordContext};

    #[test]
    fn each_record_has_one_object_and_its_events_keep_their_order() {
        let names = [("bus", "1"), ("taxi", "1"), ("bus", "1/2")];
        let mut keyed = KeyedRecords::default();
        for ts_ms in 0..30_000 {
            let (kind, id) = names[ts_ms as usize % 3];
            keyed.push(EventRef { kind, id, ts_ms, point: Point::default(), attrs: "" });
        }
        let mut times = HashMap::<_, Vec<_>>::default();
        for record in keyed.records() {
            assert!(record.value.len() < FULL_RECORD_BYTES + 100);
            Decoder::default().record(&record.value, RecordContext::default(), |event| {
                let event = event.unwrap();
                assert_eq!(record.key, format!("{}/{}", event.kind, event.id));
                times.entry(record.key.clone()).or_default().push(event.ts_ms);
            });
        }
        assert!(keyed.records().len() > 3 && times.len() == 3);
        assert!(times.values().all(|times| times.len() == 10_000 && times.is_sorted()));
    }
}
