//! The values that a condition compares.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::Timestamp;

use crate::attrs::unquote;

#[derive(Debug, Clone)]
pub enum Value<'a> {
    /// Also a missing one.
    Null,
    Boolean(bool),
    Number(Number<'a>),
    Text(Cow<'a, str>),
    /// Only as a literal. It compares with the texts that are dates or times.
    Instant(Timestamp),
    /// An object or an array.
    Other,
}

/// A float settles most comparisons, and the digits settle the rest.
#[derive(Debug, Clone)]
pub struct Number<'a> {
    pub(super) approximate: f64,
    digits: Digits<'a>,
}

#[derive(Debug, Clone)]
enum Digits<'a> {
    Text(Cow<'a, str>),
    /// An integer, and how many of its digits follow the point.
    Scaled(i64, u32),
}

/// Two floats that are further apart than this share of their size are in the order of their numbers.
pub(super) const FLOAT_ERROR: f64 = 1e-14;

impl<'a> Number<'a> {
    pub(super) fn parse(text: Cow<'a, str>) -> Option<Self> {
        Some(Self { approximate: text.parse().ok()?, digits: Digits::Text(text) })
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        match &self.digits {
            Digits::Text(text) => Cow::Borrowed(text),
            Digits::Scaled(digits, scale) => format!("{digits}e-{scale}").into(),
        }
    }

    /// The same bytes for two numbers just when they are equal. Stored erasures have hashes of them.
    pub(super) fn key(&self) -> Vec<u8> {
        let mut float = self.approximate;
        if !self.is_short() {
            let (sign, power, digits) = self.exact();
            if digits.len() > 15 || power.abs() > 300 {
                return format!("exactly {sign} {power} {digits}").into();
            }
            float = self.text().parse().expect("it is a number");
        }
        // Adding zero takes the sign off a negative one.
        (float + 0.0).to_be_bytes().into()
    }

    /// The sign, the power of ten of the first digit, and the digits without zeros at either end.
    fn exact(&self) -> (i8, i128, String) {
        let text = self.text();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
        let beyond = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
        let unsigned = mantissa.trim_start_matches(['+', '-']);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        let digits = all.trim_start_matches('0');
        if digits.is_empty() {
            return (0, 0, String::new());
        }
        let power = i128::from(exponent.parse().unwrap_or(beyond)) + digits.len() as i128 - fraction.len() as i128;
        (if mantissa.starts_with('-') { -1 } else { 1 }, power, digits.trim_end_matches('0').into())
    }

    /// Two numbers of up to 15 digits have the same float only if they are equal.
    fn is_short(&self) -> bool {
        match &self.digits {
            Digits::Text(text) => text.len() <= 15 && !text.contains(['e', 'E']),
            Digits::Scaled(digits, _) => digits.unsigned_abs() < 10_u64.pow(15),
        }
    }

    pub(super) fn is_small_integer(&self) -> bool {
        self.is_short() && self.approximate.fract() == 0.0
    }

    #[inline]
    fn compare(&self, other: &Self) -> Ordering {
        let (a, b) = (self.approximate, other.approximate);
        if (a - b).abs() > FLOAT_ERROR * a.abs() + f64::MIN_POSITIVE || self.is_short() && other.is_short() {
            return a.partial_cmp(&b).unwrap_or(Ordering::Equal);
        }
        let (a, b) = (self.exact(), other.exact());
        if a.0 < 0 && b.0 < 0 { b.cmp(&a) } else { a.cmp(&b) }
    }
}

/// A time with its offset, or a date, which stands for its start in UTC.
pub(super) fn instant_in(text: &str) -> Option<Timestamp> {
    if text.len() == "2000-01-01".len() { format!("{text}T00:00:00Z").parse().ok() } else { text.parse().ok() }
}

/// `None` unless the text is a number of JSON.
pub(super) fn number_in(text: &str) -> Option<Number<'_>> {
    let starts_well = text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    let is_json = || serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok();
    (starts_well && is_json()).then(|| Number::parse(text.into()))?
}

impl<'a> Value<'a> {
    #[inline]
    pub fn from_json(json: Option<&'a str>) -> Self {
        let Some(json) = json else { return Self::Null };
        match json.as_bytes().first() {
            Some(b'"') => Self::Text(unquote(json)),
            Some(b't') => Self::Boolean(true),
            Some(b'f') => Self::Boolean(false),
            Some(b'n') | None => Self::Null,
            Some(b'{' | b'[') => Self::Other,
            Some(_) => Number::parse(json.into()).map_or(Self::Other, Self::Number),
        }
    }

    /// The number `digits` with a point before its last `scale` digits, which are at most 18.
    #[inline]
    pub fn from_digits(digits: i64, scale: u32) -> Self {
        let approximate = digits as f64 / 10_i64.pow(scale) as f64;
        Self::Number(Number { approximate, digits: Digits::Scaled(digits, scale) })
    }

    /// `None` if they cannot be compared.
    #[inline]
    pub(super) fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        match (self, other) {
            (Value::Number(a), Value::Number(b)) => Some(a.compare(b)),
            (Value::Text(a), Value::Text(b)) => Some(a.as_bytes().cmp(b.as_bytes())),
            (Value::Boolean(a), Value::Boolean(b)) => Some(a.cmp(b)),
            (Value::Number(a), Value::Text(b)) => Some(a.compare(&number_in(b)?)),
            (Value::Text(a), Value::Number(b)) => Some(number_in(a)?.compare(b)),
            (Value::Instant(a), Value::Instant(b)) => Some(a.cmp(b)),
            (Value::Instant(a), Value::Text(b)) => Some(a.cmp(&instant_in(b)?)),
            (Value::Text(a), Value::Instant(b)) => Some(instant_in(a)?.cmp(b)),
            _ => None,
        }
    }
}
