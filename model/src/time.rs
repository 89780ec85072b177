//! Instants, as milliseconds since 1970 in UTC, and durations: how they are read and written.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::{Cause, Invalid, quoted};

/// Every instant that an event can have: the years 1 to 9998.
pub const ALL_TIME: Range<i64> = -62_135_596_800_000..253_370_764_800_000;

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

fn instant(ts_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ts_ms.clamp(ALL_TIME.start, ALL_TIME.end)).expect("clamped")
}

/// RFC 3339 in UTC, with milliseconds.
pub fn rfc3339(ts_ms: i64) -> impl Display {
    std::fmt::from_fn(move |f| write!(f, "{:.3}", instant(ts_ms)))
}

/// The same, and faster.
pub fn write_rfc3339(ts_ms: i64, out: &mut Vec<u8>) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    PRINTER.print_timestamp(&instant(ts_ms), out).expect("memory takes any write");
}

pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    zone.map_err(|_| format!("time zone {} is unknown: use a name such as Europe/London, or +09:00", quoted(name)))
}

/// How a source writes its times.
#[derive(Debug, Clone, Default)]
pub struct TimeFormat {
    /// strftime patterns, of which the first to fit applies. Without any: RFC 3339, or Unix time with its unit
    /// told by size.
    pub patterns: Vec<String>,
    /// The zone of times that name none. Without one, such times are refused.
    pub zone: Option<TimeZone>,
}

impl TimeFormat {
    /// Times that name no zone are in `zone`, or else in UTC.
    pub fn new(pattern: Option<String>, zone: Option<&str>) -> Result<Self, String> {
        let zone = zone.map_or(Ok(TimeZone::UTC), parse_zone)?;
        Ok(Self { patterns: pattern.into_iter().collect(), zone: Some(zone) })
    }

    /// Reads an instant. What is finer than a millisecond is dropped.
    pub fn parse(&self, text: &str) -> Result<i64, Invalid> {
        let ts_ms = match &self.patterns[..] {
            [] => unix_ms(text).map_or_else(|| self.parse_iso(text), Ok),
            [only] => self.parse_by(only, text),
            patterns => self.parse_by(
                patterns.iter().find(|pattern| strtime::parse(pattern, text).is_ok()).unwrap_or(&patterns[0]),
                text,
            ),
        };
        ts_ms.and_then(in_range).map_err(|why| Cause::Time.because(format!("time {} {why}", quoted(text))))
    }

    fn parse_iso(&self, text: &str) -> Result<i64, String> {
        if let Ok(instant) = text.parse() {
            return Ok(floor_ms(instant));
        }
        if let Some(usual) = normalised(text) {
            return self.parse_iso(&usual);
        }
        let named_utc = text.strip_suffix("UTC").or(text.strip_suffix("GMT")).map(str::trim_end);
        match (named_utc.unwrap_or(text).parse::<jiff::civil::DateTime>(), named_utc) {
            (Ok(civil), Some(_)) => in_zone(civil, &TimeZone::UTC),
            (Ok(civil), None) => self.in_own_zone(civil),
            (Err(_), _) => Err("is not a time: use RFC 3339, as in 2020-03-28T13:23:32Z, or Unix time".into()),
        }
    }

    fn parse_by(&self, pattern: &str, text: &str) -> Result<i64, String> {
        let mismatch = |error: jiff::Error| format!("does not fit the format {}: {error}", quoted(pattern));
        let parts = strtime::parse(pattern, text).map_err(mismatch)?;
        if parts.offset().is_some() || parts.timestamp().is_some() {
            return parts.to_timestamp().map(floor_ms).map_err(mismatch);
        }
        if let Some(name) = parts.iana_time_zone() {
            return in_zone(parts.to_datetime().map_err(mismatch)?, &TimeZone::get(name).map_err(mismatch)?);
        }
        let civil = parts.to_datetime().map_err(mismatch)?;
        if civil.year() < 100 {
            return Err(format!("has a year of two digits, which needs %y in the format {}", quoted(pattern)));
        }
        self.in_own_zone(civil)
    }

    fn in_own_zone(&self, civil: jiff::civil::DateTime) -> Result<i64, String> {
        in_zone(
            civil,
            self.zone.as_ref().ok_or("names no zone: write it as in 2020-03-28T13:23:32Z, or with an offset")?,
        )
    }
}

/// Go's `2024-03-15 10:20:30 +0100 CET m=+0.1` and GDAL's `2024/03/15 10:20:30+01`, as RFC 3339 has them.
fn normalised(text: &str) -> Option<String> {
    if let [_, _, _, _, b'/', _, _, b'/', _, _, b' ', ..] = text.as_bytes() {
        return Some(text.replace('/', "-"));
    }
    let mut words = text.split(' ');
    let (date, clock, offset) = (words.next()?, words.next()?, words.next()?);
    let is_go =
        offset.len() == 5 && offset.starts_with(['+', '-']) && words.nth(1).is_none_or(|more| more.starts_with("m="));
    is_go.then(|| format!("{date}T{clock}{offset}"))
}

fn in_zone(civil: jiff::civil::DateTime, zone: &TimeZone) -> Result<i64, String> {
    let local = zone.to_ambiguous_timestamp(civil);
    let name = zone.iana_name().unwrap_or("that zone");
    match local.offset() {
        AmbiguousOffset::Unambiguous { .. } => local.unambiguous().map(floor_ms).map_err(|error| error.to_string()),
        AmbiguousOffset::Gap { .. } => Err(format!("does not exist in {name}, where the clocks skipped it")),
        AmbiguousOffset::Fold { .. } => {
            Err(format!("happened twice in {name}, as the clocks went back: add its offset"))
        }
    }
}

fn in_range(ts_ms: i64) -> Result<i64, String> {
    if ALL_TIME.contains(&ts_ms) { Ok(ts_ms) } else { Err("is outside the years 1 to 9998".into()) }
}

/// Checks a time that arrived as a number of milliseconds.
pub fn checked_ms(ts_ms: i64) -> Result<i64, Invalid> {
    in_range(ts_ms).map_err(|why| Cause::Time.because(format!("time {ts_ms} ms {why}")))
}

fn floor_ms(instant: Timestamp) -> i64 {
    instant.as_nanosecond().div_euclid(1_000_000) as i64
}

/// Unix time in decimal arithmetic, because a float would make .123 into .122999.
fn unix_ms(text: &str) -> Option<i64> {
    if let Ok(whole) = text.parse::<i64>() {
        return Some(scale_unix(whole, 0));
    }
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let in_full = text.contains(['e', 'E']).then(|| number.to_string());
    let decimal = in_full.as_deref().unwrap_or(text);
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let thousandths: i64 = format!("{fraction:0<3.3}").parse().ok()?;
    let sign = if number < 0.0 { -1 } else { 1 };
    Some(whole.parse().map_or(i64::MAX, |whole| scale_unix(whole, sign * thousandths)))
}

pub fn scale_unix(whole: i64, thousandths: i64) -> i64 {
    match whole.unsigned_abs() {
        0..100_000_000_000 => whole * 1000 + thousandths,
        100_000_000_000..100_000_000_000_000 => whole,
        100_000_000_000_000..100_000_000_000_000_000 => whole.div_euclid(1000),
        _ => whole.div_euclid(1_000_000),
    }
}

/// Reads `90s`, `15m`, `7d` or `1h30m`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = text.parse::<jiff::Span>().ok();
    span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|duration| Duration::try_from(duration).ok())
        .ok_or_else(|| {
            format!("{} is not a duration: use a number and a unit, as in 500ms, 90s, 15m or 7d", quoted(text))
        })
}

/// A time as a request writes it: RFC 3339, Unix time, a date, `now`, or relative, as in `-15m`. A time of day without an
/// offset is refused unless there is a zone.
pub fn parse_instant(text: &str, zone: Option<TimeZone>, now_ms: i64) -> Result<i64, String> {
    if let Some(start_ms) = crate::calendar::parse_date(text, zone.as_ref()) {
        return Ok(start_ms);
    }
    match text.strip_prefix('-').filter(|_| text.ends_with(char::is_alphabetic)) {
        Some(ago) => parse_duration(ago).map(|ago| now_ms - ago.as_millis() as i64),
        None if text == "now" => Ok(now_ms),
        None => TimeFormat { patterns: Vec::new(), zone }
            .parse(text)
            .map_err(|why| format!("{why}; or relative, as in -15m")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: &TimeFormat, text: &str) -> String {
        format.parse(text).map_or_else(|error| error.detail, |ts_ms| rfc3339(ts_ms).to_string())
    }

    #[test]
    fn every_form_gives_the_same_instant() {
        for text in [
            "2020-03-28T13:23:32.123Z",
            "2020-03-28T22:23:32.1239+09:00",
            "2020-03-28 13:23:32.123 UTC",
            "2020-03-28 14:23:32.123000456 +0100 CET m=+0.000012",
            "2020/03/28 18:53:32.123+0530",
            "1585401812.123",
            "1.585401812123e9",
            "1585401812123",
            "1585401812123.0",
            "1585401812123999",
            "1585401812123999999",
        ] {
            assert_eq!(read(&TimeFormat::default(), text), "2020-03-28T13:23:32.123Z", "{text}");
        }
        assert_eq!(read(&TimeFormat::default(), "-1.5"), "1969-12-31T23:59:58.500Z");
        assert_eq!(read(&TimeFormat::default(), "99999999999"), "5138-11-16T09:46:39.000Z");
        assert_eq!(read(&TimeFormat::default(), "100000000000"), "1973-03-03T09:46:40.000Z");
    }

    #[test]
    fn unclear_times_are_refused_with_the_reason() {
        let london = TimeFormat::new(None, Some("Europe/London")).unwrap();
        assert!(read(&TimeFormat::default(), "2016-01-14 12:00:00").contains("names no zone"));
        assert!(read(&TimeFormat::default(), "1e300").contains("outside the years"));
        assert!(read(&TimeFormat::default(), "NaN").contains("is not a time"));
        assert!(read(&london, "2025-10-26 01:30:00").contains("happened twice"));
        assert!(read(&london, "2025-03-30 01:30:00").contains("does not exist"));
    }

    #[test]
    fn patterns_and_zones_apply() {
        let tokyo = TimeFormat::new(Some("%d/%m/%Y %H:%M".into()), Some("+09:00")).unwrap();
        assert_eq!(read(&tokyo, "01/06/2018 09:00"), "2018-06-01T00:00:00.000Z");
        assert_eq!(
            read(&TimeFormat::new(None, Some("UTC")).unwrap(), "2016-01-14 12:00:00"),
            "2016-01-14T12:00:00.000Z"
        );
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("250ms"), Ok(Duration::from_millis(250)));
        assert!(parse_duration("90").is_err() && parse_duration("-5s").is_err());
    }
}
