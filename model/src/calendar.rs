//! Local days, and the steps that counts and reports are split into.

use std::ops::Range;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::time::{ALL_TIME, parse_zone};

pub const DAY_MS: i64 = 86_400_000;

/// The first instant of a day, even where the clocks skip midnight or show it twice.
fn start_of(day: Date, zone: &TimeZone) -> Option<i64> {
    Some(zone.to_ambiguous_timestamp(day.into()).compatible().ok()?.as_millisecond())
}

/// When the day starts, if the text is a date and no more, as in 2026-03-29. Without a zone, in UTC.
pub fn parse_date(text: &str, zone: Option<&TimeZone>) -> Option<i64> {
    let is_plain = text.len() == 10 && text.as_bytes()[4] == b'-';
    let day = text.parse().ok().filter(|_| is_plain)?;
    // The last day of the calendar is often written for "no end", and is past the last instant.
    Some(start_of(day, zone.unwrap_or(&TimeZone::UTC)).unwrap_or(i64::MAX))
}

/// Stretches of one length that follow each other, counted from the start of 1970.
#[derive(Debug, Clone)]
pub struct Steps {
    length_ms: i64,
    /// Set if they keep to local midnights, which only whole days and even parts of a day can.
    zone: Option<TimeZone>,
}

impl Steps {
    /// An empty `zone` is UTC.
    pub fn new(length_ms: i64, zone: &str) -> Result<Self, String> {
        if length_ms <= 0 {
            return Err("step is zero: use 1ms or more".into());
        }
        let zone = (!zone.is_empty()).then(|| parse_zone(zone)).transpose()?;
        Ok(Self { length_ms, zone: zone.filter(|_| length_ms % DAY_MS == 0 || DAY_MS % length_ms == 0) })
    }

    /// The step that an instant is in.
    pub fn around(&self, ts_ms: i64) -> Range<i64> {
        let ts_ms = ts_ms.clamp(ALL_TIME.start, ALL_TIME.end);
        let counted_from = |origin_ms: i64| {
            let start_ms = ts_ms - (ts_ms - origin_ms).rem_euclid(self.length_ms);
            start_ms..start_ms.saturating_add(self.length_ms)
        };
        let Some(zone) = &self.zone else { return counted_from(0) };
        let day = day_of(ts_ms, zone);
        if self.length_ms < DAY_MS {
            let step = counted_from(midnight(day, zone));
            return step.start..step.end.min(midnight(day + 1, zone));
        }
        let days = self.length_ms / DAY_MS;
        let first = day - day.rem_euclid(days);
        midnight(first, zone)..midnight(first + days, zone)
    }
}

/// The start of a day that is counted from 1970. Beyond the calendar, that in UTC.
fn midnight(day: i64, zone: &TimeZone) -> i64 {
    let in_utc_ms = day.saturating_mul(DAY_MS);
    let local = date(1970, 1, 1).checked_add(SignedDuration::from_millis(in_utc_ms));
    local.ok().and_then(|local| start_of(local, zone)).unwrap_or(in_utc_ms)
}

fn day_of(ts_ms: i64, zone: &TimeZone) -> i64 {
    let offset = zone.to_offset(Timestamp::from_millisecond(ts_ms).expect("the time of an event"));
    let day = (ts_ms + i64::from(offset.seconds()) * 1000).div_euclid(DAY_MS);
    // Clocks that go back over midnight show the day before once more, but the new day has started.
    if midnight(day + 1, zone) <= ts_ms { day + 1 } else { day }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{TimeFormat, rfc3339};

    const HOUR_MS: i64 = 3_600_000;

    fn step(hours: i64, zone: &str, at: &str) -> (String, f64) {
        let step = Steps::new(hours * HOUR_MS, zone).unwrap().around(TimeFormat::default().parse(at).unwrap());
        (rfc3339(step.start).to_string()[..16].into(), (step.end - step.start) as f64 / HOUR_MS as f64)
    }

    #[test]
    fn steps_keep_to_local_midnights() {
        assert_eq!(step(24, "", "2026-03-29T12:00:00Z"), ("2026-03-29T00:00".into(), 24.0));
        assert_eq!(step(24, "Europe/Berlin", "2026-03-29T12:00:00Z"), ("2026-03-28T23:00".into(), 23.0));
        assert_eq!(step(24, "Europe/Berlin", "2026-10-25T22:59:59Z"), ("2026-10-24T22:00".into(), 25.0));
        assert_eq!(step(1, "Asia/Kolkata", "2026-03-29T12:00:00Z"), ("2026-03-29T11:30".into(), 1.0));
        assert_eq!(step(12, "Europe/Berlin", "2026-03-29T21:00:00Z"), ("2026-03-29T11:00".into(), 11.0));
        // Santiago has no midnight on this day.
        assert_eq!(step(24, "America/Santiago", "2026-09-06T12:00:00Z"), ("2026-09-06T04:00".into(), 23.0));
    }

    #[test]
    fn every_instant_is_in_its_step_and_the_next_starts_where_it_ends() {
        // Goose Bay's clocks went back over midnight, and Apia skipped a day.
        let changes = [("America/Goose_Bay", "2010-11-06T00:00:00Z"), ("Pacific/Apia", "2011-12-29T00:00:00Z")];
        for ((zone, from), hours) in
            changes.into_iter().flat_map(|change| [1, 6, 7, 24, 168].map(|hours| (change, hours)))
        {
            let (steps, from_ms) =
                (Steps::new(hours * HOUR_MS, zone).unwrap(), TimeFormat::default().parse(from).unwrap());
            for ts_ms in
                (from_ms..from_ms + 3 * DAY_MS).step_by(600_000).chain([ALL_TIME.start, ALL_TIME.end - 9 * DAY_MS])
            {
                let step = steps.around(ts_ms);
                assert!(step.contains(&ts_ms), "{zone} {hours} {ts_ms}");
                assert_eq!(steps.around(step.end).start, step.end, "{zone} {hours} {ts_ms}");
            }
        }
    }
}
