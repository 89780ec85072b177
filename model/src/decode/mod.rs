//! Turns records, request bodies and the rows of files into valid events.

mod budget;
mod gtfs;
mod json;
mod mapping;
mod plain;
pub mod protobuf;
mod value;

use std::time::Duration;

pub use gtfs::each_vehicle;
pub use json::{each_object, flatten_feature};
pub use mapping::{IdSource, KindSource, Mapping, RecordContext, TimeSource};
pub use value::{Fields, Value};

use self::budget::ErrorBudget;
use crate::time::rfc3339;
use crate::{Cause, EventRef, Invalid};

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

/// How the records of a topic are spelled.
#[derive(Debug, Clone)]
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
        let sample = br#"{"kind":"k","id":"1","lat":0,"lon":0,"ts":"2020-01-01T00:00:00.000Z"}"#;
        let mut valid = true;
        Decoder::new(self.clone()).record(sample, RecordContext { key: None, ts_ms: Some(1) }, |event| {
            valid &= event.is_ok();
        });
        valid
    }
}

/// Decodes records, reusing its buffers from one event to the next.
#[derive(Debug, Default)]
pub struct Decoder {
    mapping: Mapping,
    gtfs: bool,
    attrs: String,
}

impl Decoder {
    pub fn new(format: Format) -> Self {
        let (mapping, gtfs) = match format {
            Format::Events(mapping) => (mapping, false),
            Format::GtfsRealtime { kind } => (Mapping { kind: KindSource::Fixed(kind), ..Mapping::default() }, true),
        };
        Self { mapping, gtfs, attrs: String::new() }
    }

    /// Reports each event of a record, valid or not, in order. Past the first thousand invalid ones, some have no detail.
    pub fn record(
        &mut self,
        mut record: &[u8],
        context: RecordContext<'_>,
        mut report: impl FnMut(Result<EventRef<'_>, Invalid>),
    ) {
        if record.len() > MAX_RECORD_BYTES {
            let detail = format!("the record has {} bytes: send at most {MAX_RECORD_BYTES} in one", record.len());
            return report(Err(Cause::TooLarge.because(detail)));
        }
        let budget = ErrorBudget::default();
        let mut report = |event: Result<EventRef<'_>, Invalid>| {
            if event.is_err() {
                budget.spend();
            }
            report(event);
        };
        if !self.gtfs && protobuf::is_batch(record) {
            return protobuf::each_event(record, &mut self.attrs, &budget, report);
        }
        if self.mapping.is_plain()
            && let Ok(mut rest) = str::from_utf8(record)
        {
            while let Some(event) = plain::decode(&mut rest, &mut self.attrs) {
                report(Ok(event));
                if rest.is_empty() {
                    return;
                }
            }
            record = rest.as_bytes();
        }
        let gtfs = self.gtfs;
        let mut decode = |fields: Result<Fields<'_>, Invalid>| match fields {
            Ok(fields) => self.fields(fields, context, &mut report),
            Err(invalid) => report(Err(invalid)),
        };
        if gtfs {
            gtfs::each_vehicle_within(record, &budget, decode);
        } else {
            json::each_object_within(record, &budget, &mut |object| decode(object.and_then(flatten_feature)));
        }
    }

    /// Reports the event that these fields make, or why they make none.
    pub fn fields<T>(
        &mut self,
        mut fields: Fields<'_>,
        context: RecordContext<'_>,
        report: impl FnOnce(Result<EventRef<'_>, Invalid>) -> T,
    ) -> T {
        let core = self.mapping.take_core(&mut fields, context);
        match core.and_then(|core| fields.write_attrs(&mut self.attrs).map(|()| core)) {
            Ok(core) => report(Ok(EventRef {
                kind: &core.kind,
                id: &core.id,
                ts_ms: core.ts_ms,
                point: core.point,
                attrs: &self.attrs,
            })),
            Err(invalid) => report(Err(invalid)),
        }
    }
}

#[cfg(test)]
mod tests;
