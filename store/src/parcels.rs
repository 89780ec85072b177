//! Packs batches into parcels, and takes from parcels what follows on from a tablet's offsets.
//!
//! An old and a new router of a partition cut their spans differently, and may both be sending. A tablet drops the
//! records that it has, and refuses a span that would leave a gap, since its router will go back and send it again.

use hexwake_model::{EventRef, Offsets, Partition, Point, object_hash};

use crate::{Batch, Parcel, Span};

impl Span {
    pub fn new(Partition { log, index }: Partition, from: i64, to: i64, first: bool) -> Self {
        Self { log, partition: index, from, to, first, ..Self::default() }
    }

    pub fn source(&self) -> Partition {
        Partition { log: self.log, index: self.partition }
    }

    /// Whether a tablet that has come to `applied` would miss no record by taking this.
    pub fn follows(&self, applied: &Offsets) -> bool {
        applied.get(self.source()).map_or(self.first, |next| self.from <= next)
    }

    /// Adds the span to a batch. `None` if its columns do not fit together.
    pub fn unpack(&self, batch: &mut Batch) -> Option<()> {
        let (mut offset, mut ts_ms, mut text) = (0_i64, 0_i64, self.text.as_str());
        for (index, offset_step) in self.offset_steps.iter().enumerate() {
            (offset, ts_ms) = (offset.checked_add(*offset_step)?, ts_ms.checked_add(*self.time_steps.get(index)?)?);
            let mut next = |part| {
                let (taken, rest) = text.split_at_checked(*self.lengths.get(3 * index + part)? as usize)?;
                text = rest;
                Some(taken)
            };
            let (kind, id, attrs) = (next(0)?, next(1)?, next(2)?);
            let point = Point { lat_e7: *self.lats_e7.get(index)?, lon_e7: *self.lons_e7.get(index)? };
            batch.push(EventRef { kind, id, ts_ms, point, attrs }, object_hash(kind, id), self.source(), offset);
        }
        self.rejected.iter().for_each(|offset| batch.reject(self.source(), *offset));
        batch.reaches.advance(self.source(), self.to);
        Some(())
    }
}

impl Parcel {
    /// `spans` are empty, and there is one for each partition that the batch has records of.
    pub fn pack(batch: &Batch, mut spans: Vec<Span>, first_record_ms: Option<i64>) -> Self {
        for span in &mut spans {
            let (mut last, source) = ((0, 0), span.source());
            for (event, offset) in batch.events_of(source) {
                span.offset_steps.push(offset - last.0);
                span.time_steps.push(event.ts_ms - last.1);
                span.lats_e7.push(event.point.lat_e7);
                span.lons_e7.push(event.point.lon_e7);
                for text in [event.kind, event.id, event.attrs] {
                    span.lengths.push(text.len() as u32);
                    span.text.push_str(text);
                }
                last = (offset, event.ts_ms);
            }
            span.rejected.extend(batch.rejected_of(source));
        }
        Self { spans, erasure: None, first_record_ms }
    }
}
