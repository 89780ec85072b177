//! Packs commands into parcels, which are the records of the feed, and unpacks them. `stored.proto` has the fields.

use hexwake_batch::{Packer as AttrsPacker, Unpacker};
use hexwake_model::stored::{PackedRange, Parcel};
use hexwake_model::{EventRef, Partition, Point, Position};
use hexwake_store::{Batch, Incoming, Origin};
use prost::Message;

use crate::command::{Command, OffsetRange, Records};

/// The most that each takes in a parcel, not counting an event's text.
const RANGE_BYTES: usize = 160;
const EVENT_BYTES: usize = 50;
const REJECTION_BYTES: usize = 16;

/// The parcels of a command, none larger than `max_bytes`. Most commands need one.
///
/// A parcel may end within a record that is too large for one. Its range then ends before that record, so a tablet could not tell if that
/// parcel were lost. So each must have reached the feed, with all before it, before the next is sent.
pub fn pack(command: &Command, max_bytes: usize) -> Vec<Vec<u8>> {
    let records = match command {
        Command::Write(records) => records,
        Command::Erase(erasure) => {
            return vec![Parcel { erasure: Some(erasure.clone()), ..Parcel::default() }.encode_to_vec()];
        }
        Command::Prepare(step) => {
            return vec![Parcel { preparation: Some(step.clone()), ..Parcel::default() }.encode_to_vec()];
        }
        Command::Fences(change) => {
            return vec![Parcel { fences: Some((**change).clone()), ..Parcel::default() }.encode_to_vec()];
        }
    };
    let parcel =
        Parcel { first_record_ms: records.first_record_ms, read_ms: records.batch.read_ms, ..Parcel::default() };
    let mut packer =
        Packer { max_bytes, full: Vec::new(), parcel, bytes: 0, previous: [0; 3], attrs: AttrsPacker::default() };
    for range in &records.ranges {
        packer.open(range);
        let mut rejected = records.batch.rejected_of(range.partition).peekable();
        for record in Vec::from_iter(records.batch.events_of(range.partition)).chunk_by(|a, b| a.origin == b.origin) {
            let origin = record[0].origin;
            // A record's invalid events come after its valid ones, so they are counted only with its last parcel.
            while let Some((origin, count)) = rejected.next_if(|(rejected, _)| rejected.offset < origin.offset) {
                packer.add_rejection(origin, count);
            }
            packer.keep_together(origin, record.iter().map(bytes_of).sum());
            record.iter().for_each(|event| packer.add_event(event));
        }
        rejected.for_each(|(origin, count)| packer.add_rejection(origin, count));
    }
    packer.finish_parcel();
    packer.full
}

fn bytes_of(event: &Incoming<'_>) -> usize {
    EVENT_BYTES + event.bare.kind.len() + event.bare.id.len() + AttrsPacker::max_bytes(event.attrs)
}

struct Packer {
    max_bytes: usize,
    full: Vec<Vec<u8>>,
    /// Events go into its last range.
    parcel: Parcel,
    bytes: usize,
    /// The offset, the time and the record's time of that range's last event.
    previous: [i64; 3],
    /// Of that range's events.
    attrs: AttrsPacker,
}

impl Packer {
    fn open(&mut self, range: &OffsetRange) {
        self.finish_range();
        if self.bytes + RANGE_BYTES > self.max_bytes {
            self.finish_parcel();
        }
        let OffsetRange { partition: Partition { log, index }, from, to, first, skips } = *range;
        let packed =
            PackedRange { log, partition: index, from, to: to.next, last: to.last, first, skips, ..Default::default() };
        self.parcel.ranges.push(packed);
        self.bytes += RANGE_BYTES;
        self.previous = [0; 3];
    }

    /// A record that fits one parcel is not split, so that a tablet applies it in one step.
    fn keep_together(&mut self, record: Origin, bytes: usize) {
        if RANGE_BYTES + bytes <= self.max_bytes {
            self.make_room(bytes, record.offset);
        }
    }

    /// Starts a new parcel unless this one has room for so many bytes of the record at `offset`.
    fn make_room(&mut self, bytes: usize, offset: i64) {
        if self.bytes + bytes > self.max_bytes {
            let cut = self.parcel.ranges.last_mut().expect("a range is open");
            let rest = OffsetRange { from: offset, first: false, skips: false, ..range_of(cut) };
            cut.to = offset;
            cut.last = None;
            self.finish_parcel();
            self.open(&rest);
        }
    }

    /// Returns the range that those bytes go into.
    fn reserve(&mut self, bytes: usize, offset: i64) -> &mut PackedRange {
        self.make_room(bytes, offset);
        self.bytes += bytes;
        self.parcel.ranges.last_mut().expect("a range is open")
    }

    fn add_event(&mut self, incoming: &Incoming<'_>) {
        let Incoming { bare: event, attrs, origin, .. } = *incoming;
        self.reserve(bytes_of(incoming), origin.offset);
        self.attrs.push(attrs);
        let [offset, ts_ms, record_ms] =
            std::mem::replace(&mut self.previous, [origin.offset, event.ts_ms, origin.ts_ms]);
        let range = self.parcel.ranges.last_mut().expect("a range is open");
        range.offset_steps.push(origin.offset - offset);
        range.time_steps.push(event.ts_ms - ts_ms);
        range.record_time_steps.push(origin.ts_ms - record_ms);
        range.lats_e7.push(event.point.lat_e7);
        range.lons_e7.push(event.point.lon_e7);
        for text in [event.kind, event.id, ""] {
            range.lengths.push(text.len() as u32);
            range.text.push_str(text);
        }
    }

    fn add_rejection(&mut self, origin: Origin, count: u32) {
        let range = self.reserve(REJECTION_BYTES, origin.offset);
        range.rejected.push(origin.offset);
        range.rejected_counts.push(count);
    }

    fn finish_range(&mut self) {
        if let (Some(attrs), Some(range)) = (self.attrs.take(), self.parcel.ranges.last_mut()) {
            range.attrs = Some(attrs);
        }
    }

    fn finish_parcel(&mut self) {
        self.finish_range();
        for range in &mut self.parcel.ranges {
            if range.record_time_steps.iter().all(|step| *step == 0) {
                range.record_time_steps.clear();
            }
            if range.rejected_counts.iter().all(|count| *count == 1) {
                range.rejected_counts.clear();
            }
        }
        self.full.push(self.parcel.encode_to_vec());
        self.parcel.ranges.clear();
        self.bytes = 0;
    }
}

fn range_of(packed: &PackedRange) -> OffsetRange {
    let PackedRange { log, partition, from, to, last, first, skips, .. } = *packed;
    OffsetRange { partition: Partition { log, index: partition }, from, to: Position { next: to, last }, first, skips }
}

/// `None` if the bytes are not a parcel.
pub fn unpack(bytes: &[u8]) -> Option<Command> {
    let Parcel { ranges, erasure, first_record_ms, fences, read_ms, preparation } = Parcel::decode(bytes).ok()?;
    if let Some(step) = preparation {
        return ranges.is_empty().then_some(Command::Prepare(step));
    }
    if let Some(erasure) = erasure {
        return ranges.is_empty().then_some(Command::Erase(erasure));
    }
    if let Some(change) = fences {
        return ranges.is_empty().then_some(Command::Fences(change.into()));
    }
    let mut batch = Batch::default();
    batch.read_ms = read_ms;
    for range in &ranges {
        unpack_range(range, &mut batch)?;
    }
    Some(Command::Write(Records { ranges: ranges.iter().map(range_of).collect(), batch, first_record_ms }))
}

fn unpack_range(range: &PackedRange, batch: &mut Batch) -> Option<()> {
    let mut origin = Origin { partition: range_of(range).partition, offset: 0, ts_ms: 0 };
    let mut ts_ms = 0_i64;
    let (mut text, mut typed) = (range.text.as_str(), range.attrs.as_ref().map(Unpacker::new));
    for (index, offset_step) in range.offset_steps.iter().enumerate() {
        origin.offset = origin.offset.checked_add(*offset_step)?;
        origin.ts_ms = origin.ts_ms.checked_add(range.record_time_steps.get(index).copied().unwrap_or(0))?;
        ts_ms = ts_ms.checked_add(*range.time_steps.get(index)?)?;
        let mut next = |part| {
            let (taken, rest) = text.split_at_checked(*range.lengths.get(3 * index + part)? as usize)?;
            text = rest;
            Some(taken)
        };
        let (kind, id, attrs) = (next(0)?, next(1)?, next(2)?);
        let point = Point { lat_e7: *range.lats_e7.get(index)?, lon_e7: *range.lons_e7.get(index)? };
        batch.push_stored(EventRef { kind, id, ts_ms, point, attrs }, typed.as_mut(), origin)?;
    }
    for (index, offset) in range.rejected.iter().enumerate() {
        batch.reject(Origin { offset: *offset, ..origin }, range.rejected_counts.get(index).copied().unwrap_or(1));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use hexwake_model::stored::{FenceChange, Offset};
    use hexwake_model::{Erasure, LastRecord, object_hash};

    use super::*;

    fn hex(command: &Command) -> String {
        pack(command, 1000).concat().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn two_events(record_ms: i64, invalid: u32, last: Option<LastRecord>) -> Command {
        let partition = Partition { log: 1, index: 0 };
        let mut batch = Batch::default();
        for (offset, ts_ms) in [(0, 5), (1, 3)] {
            let event = EventRef { kind: "k", id: "é", ts_ms, point: Point { lat_e7: -1, lon_e7: 2 }, attrs: "" };
            batch.push(event, object_hash("k", "é"), Origin { partition, offset, ts_ms: record_ms });
        }
        batch.read_ms = last.map(|_| 4);
        batch.reject(Origin { partition, offset: 0, ts_ms: record_ms }, invalid);
        let ranges =
            vec![OffsetRange { partition, from: 0, to: Position { next: 2, last }, first: true, skips: false }];
        Command::Write(Records { ranges, batch, first_record_ms: Some(1) })
    }

    #[test]
    fn a_record_that_fits_a_parcel_is_never_split() {
        let (partition, mut batch) = (Partition { log: 1, index: 0 }, Batch::default());
        for number in 0..70 {
            let event = EventRef { kind: "k", id: "i", ts_ms: number, point: Point::default(), attrs: "" };
            batch.push(event, 0, Origin { partition, offset: number / 7, ts_ms: 0 });
        }
        let ranges = vec![OffsetRange { partition, from: 0, to: 10.into(), first: false, skips: false }];
        let parcels = pack(&Command::Write(Records { ranges, batch, first_record_ms: None }), 1000);
        let events = |bytes: &Vec<u8>| Parcel::decode(&bytes[..]).unwrap().ranges[0].offset_steps.len();
        assert_eq!(Vec::from_iter(parcels.iter().map(events)), [14; 5]);
    }

    #[test]
    fn attributes_travel_typed_and_come_back_as_they_were() {
        let (partitions, mut batch) = ([0, 1].map(|index| Partition { log: 1, index }), Batch::default());
        let all = [r#"{"a":8.50,"b":"x"}"#, "", r#"{"a":null}"#, r#"{"a":-1,"b":[1]}"#, r#"{"c":{"d":true}}"#];
        let sent = Vec::from_iter(all.into_iter().cycle().take(200));
        for (attrs, offset) in sent.iter().zip(0..) {
            let event = EventRef { kind: "k", id: "i", ts_ms: offset, point: Point::default(), attrs };
            batch.push(event, 0, Origin { partition: partitions[offset as usize / 100], offset, ts_ms: 0 });
        }
        let range = |partition| OffsetRange { partition, from: 0, to: 200.into(), first: false, skips: false };
        let command = Command::Write(Records { ranges: partitions.map(range).into(), batch, first_record_ms: None });
        let mut received = Vec::new();
        for parcel in pack(&command, 1000) {
            assert!(parcel.len() <= 1000 && !String::from_utf8_lossy(&parcel).contains("8.50"));
            let Some(Command::Write(Records { batch, .. })) = unpack(&parcel) else { panic!("it is no write") };
            received.extend(partitions.iter().flat_map(|it| batch.events_of(*it)).map(|event| event.attrs.to_json()));
        }
        assert_eq!(received, sent);
    }

    #[test]
    fn the_bytes_of_a_parcel_are_pinned() {
        let range = "090100000000000000 2002 2801 32020002 3a020a03 4208ffffffffffffffff 4a080200000002000000 \
            5206010200010200 5a066bc3a96bc3a9 620100";
        let optional = "72020e00 7a0103 820107 0801 1509000000";
        let erasure =
            Erasure { object_hash: 1, fingerprint: vec![7], offsets: vec![Offset::default()], ..Erasure::default() };
        for (command, expected) in [
            (two_events(0, 1, None), format!("0a3c {range} 1802")),
            (
                two_events(7, 3, Some(LastRecord { offset: 1, checksum: 9 })),
                format!("0a4d {range} {optional} 1802 2808"),
            ),
            (Command::Erase(erasure), "120e 090100000000000000 120107 1a00".into()),
            (
                Command::Fences(FenceChange { version: 2, delete: vec!["a".into()], ..Default::default() }.into()),
                "2205 0802 220161".into(),
            ),
        ] {
            assert_eq!(hex(&command), expected.replace(' ', ""));
            assert_eq!(format!("{:?}", unpack(&pack(&command, 1000)[0]).unwrap()), format!("{command:?}"));
        }
    }
}
