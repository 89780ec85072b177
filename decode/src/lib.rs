//! Turns records, request bodies and the rows of files into valid events.

mod budget;
mod gtfs;
mod item;
mod json;
mod mapping;
mod plain;
pub mod position;
pub mod protobuf;
mod unpack;
mod value;

use std::time::Duration;

pub use gtfs::each_vehicle;
pub use item::Item;
pub use json::each_object;
pub use mapping::{Attributes, IdSource, KindSource, Mapping, RecordContext, TimeSource};
pub use unpack::{Unpacked, Unpacker, check_collection};
pub use value::{Fields, Value, uuid};

use hexwake_batch::{AttrsRef, Splitter};
use serde_json::value::RawValue;

use self::budget::ErrorBudget;
use hexwake_model::time::rfc3339;
use hexwake_model::{Cause, EventRef, Invalid};

pub const MAX_RECORD_BYTES: usize = 32 << 20;

/// Refuses events from too far ahead, which would stay an object's latest until their time came.
#[derive(Debug, Clone, Copy)]
pub struct Horizon {
    pub now_ms: i64,
    pub max_future: Duration,
}

impl Horizon {
    pub const DEFAULT_MAX_FUTURE: Duration = Duration::from_secs(3600);

    /// The horizon of a Kafka record. It counts from the record's timestamp, so that a replay judges the record as the
    /// first reading did. A timestamp that is missing or itself too far ahead gives way to the clock.
    pub fn of_record(self, record_ms: Option<i64>) -> Self {
        let is_plausible = |record_ms: &i64| *record_ms > 0 && self.is_within(*record_ms);
        Self { now_ms: record_ms.filter(is_plausible).unwrap_or(self.now_ms), ..self }
    }

    fn is_within(self, ts_ms: i64) -> bool {
        i128::from(ts_ms) - i128::from(self.now_ms) <= self.max_future.as_millis() as i128
    }

    pub fn admit(self, event: EventRef<'_>) -> Result<EventRef<'_>, Invalid> {
        if self.is_within(event.ts_ms) {
            return Ok(event);
        }
        Err(Cause::Future.because(format!(
            "ts {} is more than {} s in the future, as it was sent at {}: check the sender's clock and time unit, \
             or raise --max-future",
            rfc3339(event.ts_ms),
            self.max_future.as_secs(),
            rfc3339(self.now_ms)
        )))
    }
}

/// How the records of a topic are written.
#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "there is one for each topic")]
pub enum Format {
    /// JSON, read through the mapping, or a Protobuf batch. The first byte tells them apart.
    Events(Mapping),
    GtfsRealtime {
        kind: String,
    },
}

impl Default for Format {
    fn default() -> Self {
        Self::Events(Mapping::default())
    }
}

impl Format {
    /// Whether an event in the plain form is valid in a topic of this format.
    pub fn takes_plain_events(&self) -> bool {
        let sample = br#"{"kind":"k","id":"1","lat":1,"lon":0,"ts":"2020-01-01T00:00:00.000Z"}"#;
        let mut valid = false;
        Decoder::new(self.clone()).record(sample, RecordContext { key: None, ts_ms: Some(1) }, |event| {
            valid = event.is_ok_and(|event| event.point.lat_e7 == 10_000_000);
        });
        valid
    }
}

/// The events of a record that are left out, and are no errors.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Skipped {
    /// By the mapping's condition.
    pub unwanted: u64,
    /// Vehicles of a GTFS-Realtime feed.
    pub without_position: u64,
}

/// Decodes records, reusing its buffers from one event to the next.
#[derive(Debug)]
pub struct Decoder {
    mapping: Mapping,
    is_plain: bool,
    unpacker: Unpacker,
    gtfs: bool,
    attrs: String,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new(Format::default())
    }
}

impl Decoder {
    pub fn new(format: Format) -> Self {
        let (mapping, gtfs) = match format {
            Format::Events(mapping) => (mapping, false),
            Format::GtfsRealtime { kind } => (Mapping { kind: KindSource::Fixed(kind), ..Mapping::default() }, true),
        };
        Self {
            is_plain: mapping.is_plain(),
            unpacker: Unpacker::new(&mapping, true),
            mapping,
            gtfs,
            attrs: String::new(),
        }
    }

    /// Reports each event of a record, valid or not, in order. Past the first thousand invalid ones, some have no detail.
    pub fn record(
        &mut self,
        record: &[u8],
        context: RecordContext<'_>,
        mut report: impl FnMut(Result<EventRef<'_>, Invalid>),
    ) -> Skipped {
        // A splitter that is never asked for attributes learns no layout, so all come as JSON.
        self.each_event(record, context, &mut Splitter::default(), |event, _| report(event))
    }

    /// The same with typed attributes, which come beside the event and may be missing from it.
    pub fn typed_record(
        &mut self,
        record: &[u8],
        context: RecordContext<'_>,
        splitter: &mut Splitter,
        mut report: impl FnMut(Result<(EventRef<'_>, AttrsRef<'_>), Invalid>),
    ) -> Skipped {
        self.each_event(record, context, splitter, |event, splitter| {
            report(event.map(|event| (event, splitter.take(event.attrs))));
        })
    }

    fn each_event(
        &mut self,
        mut record: &[u8],
        context: RecordContext<'_>,
        splitter: &mut Splitter,
        mut report: impl FnMut(Result<EventRef<'_>, Invalid>, &mut Splitter),
    ) -> Skipped {
        let mut skipped = Skipped::default();
        if record.len() > MAX_RECORD_BYTES {
            let detail = format!("the record has {} bytes: send at most {MAX_RECORD_BYTES} in one", record.len());
            report(Err(Cause::TooLarge.because(detail)), splitter);
            return skipped;
        }
        let budget = ErrorBudget::default();
        let mut report = |event: Result<EventRef<'_>, Invalid>, splitter: &mut Splitter| {
            if event.is_err() {
                budget.spend();
            }
            report(event, splitter);
        };
        if !self.gtfs && protobuf::is_batch(record) {
            protobuf::each_event(record, &mut self.attrs, splitter, &budget, report);
            return skipped;
        }
        if self.is_plain
            && let Ok(mut rest) = str::from_utf8(record)
        {
            while let Some(event) = plain::decode(&mut rest, &mut self.attrs, splitter) {
                report(Ok(event), splitter);
                if rest.trim_start_matches('\0').is_empty() {
                    return skipped;
                }
            }
            record = rest.as_bytes();
        }
        let mut report = |event: Result<EventRef<'_>, Invalid>| report(event, splitter);
        if schema_id(record).is_some() {
            let detail = "this record starts as a schema registry frames them: give the topic's `registry`";
            report(Err(Cause::Syntax.because(detail)));
            return skipped;
        }
        self.unpacker.start_record();
        let (gtfs, is_one_array) = (self.gtfs, self.mapping.takes_arrays() && json::trimmed(record).starts_with(b"["));
        let mut decode = |document: Result<Value<'_>, Invalid>| match document {
            Ok(document) => skipped.unwanted += self.unpack(document, context, &mut report),
            Err(invalid) => report(Err(invalid)),
        };
        let mut without_position = 0;
        if gtfs {
            gtfs::each_vehicle_within(record, &budget, &mut without_position, |fields| {
                decode(fields.map(Value::Object))
            });
        } else if is_one_array {
            let array = serde_json::from_slice::<&RawValue>(json::trimmed(record)).map_err(value::syntax);
            decode(array.map(|array| Value::Json(array.get().into())));
        } else {
            json::each_object_within(record, &budget, &mut |object| decode(object.map(Value::Object)));
        }
        Skipped { without_position, ..skipped }
    }

    /// The same for a record that is no JSON, and that something else has decoded.
    pub fn document(
        &mut self,
        document: Fields<'_>,
        context: RecordContext<'_>,
        mut report: impl FnMut(Result<EventRef<'_>, Invalid>),
    ) -> Skipped {
        self.unpacker.start_record();
        Skipped { unwanted: self.unpack(Value::Object(document), context, &mut report), ..Skipped::default() }
    }

    /// Returns how many events the condition has left out.
    fn unpack(
        &mut self,
        document: Value<'_>,
        context: RecordContext<'_>,
        report: &mut impl FnMut(Result<EventRef<'_>, Invalid>),
    ) -> u64 {
        let mut unwanted = 0;
        self.unpacker.unpack(document, &mut |unpacked| match unpacked {
            Ok(Some(item)) => map(&self.mapping, item, context, &mut self.attrs, &mut *report),
            Ok(None) => unwanted += 1,
            Err(invalid) => report(Err(invalid)),
        });
        unwanted
    }

    /// Reports the event that an item makes, or why it makes none.
    pub fn item<T>(&mut self, item: Item<'_>, report: impl FnOnce(Result<EventRef<'_>, Invalid>) -> T) -> T {
        map(&self.mapping, item, RecordContext::default(), &mut self.attrs, report)
    }
}

fn map<'a, T>(
    mapping: &'a Mapping,
    mut item: Item<'a>,
    context: RecordContext<'a>,
    attrs: &mut String,
    report: impl FnOnce(Result<EventRef<'_>, Invalid>) -> T,
) -> T {
    let named = mapping.attributes.named(&item);
    let core = mapping.take_core(&mut item, context);
    match core.and_then(|core| mapping.attributes.all(named, item).write_attrs(attrs).map(|()| core)) {
        Ok(core) => {
            report(Ok(EventRef { kind: &core.kind, id: &core.id, ts_ms: core.ts_ms, point: core.point, attrs }))
        }
        Err(invalid) => report(Err(invalid)),
    }
}

/// The id and the rest of a record that a schema registry's serializer has framed.
pub fn schema_id(record: &[u8]) -> Option<(u32, &[u8])> {
    let ([0, id @ ..], rest) = record.split_first_chunk::<5>()? else { return None };
    Some((u32::from_be_bytes(*id), rest))
}

#[cfg(test)]
mod tests;
