//! Turns records, request bodies and the rows of files into valid events.

mod json;
mod mapping;
mod value;

use std::time::Duration;

pub use json::{each_object, flatten_feature};
pub use mapping::{IdSource, KindSource, Mapping, RecordContext, TimeSource};
pub use value::{Fields, Value};

use crate::time::rfc3339;
use crate::{Cause, EventRef, Invalid};

/// Refuses events from too far ahead, which would stay an object's latest until their time came.
#[derive(Debug, Clone, Copy)]
pub struct Horizon {
    pub now_ms: i64,
    pub max_future: Duration,
}

impl Horizon {
    pub const DEFAULT_MAX_FUTURE: Duration = Duration::from_secs(3600);

    pub fn admit(self, event: EventRef<'_>) -> Result<EventRef<'_>, Invalid> {
        if i128::from(event.ts_ms - self.now_ms) <= self.max_future.as_millis() as i128 {
            return Ok(event);
        }
        Err(Cause::Future.because(format!(
            "ts {} is more than {} s in the future: check the sender's clock and time unit, or raise --max-future",
            rfc3339(event.ts_ms),
            self.max_future.as_secs()
        )))
    }
}

/// How the records of a topic are spelled.
#[derive(Debug, Clone)]
pub enum Format {
    Json(Mapping),
}

impl Default for Format {
    fn default() -> Self {
        Self::Json(Mapping::default())
    }
}

/// Decodes records, reusing its buffers from one event to the next.
#[derive(Debug, Default)]
pub struct Decoder {
    mapping: Mapping,
    attrs: String,
}

impl Decoder {
    pub fn new(Format::Json(mapping): Format) -> Self {
        Self { mapping, attrs: String::new() }
    }

    /// Reports each event of a record, valid or not, in order. It reports at least once.
    pub fn record(
        &mut self,
        record: &[u8],
        context: RecordContext<'_>,
        mut report: impl FnMut(Result<EventRef<'_>, Invalid>),
    ) {
        each_object(record, &mut |object| match object.and_then(flatten_feature) {
            Ok(fields) => self.fields(fields, context, &mut report),
            Err(invalid) => report(Err(invalid)),
        });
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
