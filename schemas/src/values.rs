//! How the types that JSON lacks are written, and the bound on what a record may unpack to.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hexwake_decode::Value;
use hexwake_model::{Cause, Invalid};
use jiff::Timestamp;

const MAX_DEPTH: usize = 32;
const MAX_UNPACKED_BYTES: usize = 128 << 20;
const VALUE_BYTES: usize = 64;
const MAX_SCALE: u32 = 64;

/// A schema can make any number of values from no bytes at all, so each is counted as it is made.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    /// `name_bytes` are those that the value takes from the schema.
    #[inline]
    pub fn spend(&mut self, name_bytes: usize, depth: usize) -> Result<(), Invalid> {
        self.0 += VALUE_BYTES + name_bytes;
        if self.0 > MAX_UNPACKED_BYTES || depth > MAX_DEPTH {
            let mib = MAX_UNPACKED_BYTES >> 20;
            return Err(
                Cause::TooLarge.because(format!("the record unpacks to over {mib} MiB, or over {MAX_DEPTH} levels"))
            );
        }
        Ok(())
    }
}

pub fn boolean(value: bool) -> Value<'static> {
    Value::Json(if value { "true" } else { "false" }.into())
}

pub fn bytes(bytes: &[u8]) -> Value<'static> {
    Value::Text(BASE64_STANDARD.encode(bytes).into())
}

/// RFC 3339, or the number itself if no date is that far away.
pub fn instant(nanoseconds: i128) -> String {
    Timestamp::from_nanosecond(nanoseconds).map_or_else(
        |_| nanoseconds.to_string(),
        |instant| jiff::fmt::temporal::DateTimePrinter::new().timestamp_to_string(&instant),
    )
}

/// As in ISO 8601, without a zone.
pub fn time_of_day(nanoseconds: i128) -> String {
    instant(nanoseconds).trim_start_matches("1970-01-01T").trim_end_matches('Z').into()
}

/// From the two's complement of its digits, with the highest byte first.
pub fn decimal(bytes: &[u8], scale: u32) -> Result<Value<'static>, Invalid> {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
    let digits = bytes.iter().try_fold(sign, |high: i128, byte| high.checked_mul(256)?.checked_add((*byte).into()));
    let too_long = || Cause::TooLarge.because(format!("a decimal has over 38 digits, or a scale of over {MAX_SCALE}"));
    let digits = digits.filter(|_| scale <= MAX_SCALE).ok_or_else(too_long)?;
    let mut text = format!("{:0width$}", digits.unsigned_abs(), width = scale as usize + 1);
    if scale > 0 {
        text.insert(text.len() - scale as usize, '.');
    }
    Ok(Value::Json(if digits < 0 { format!("-{text}") } else { text }.into()))
}
