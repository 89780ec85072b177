//! Which columns hold the time, how it is written, and in which zone.

use std::collections::HashMap;

use hexwake_decode::{Item, Value};
use hexwake_model::calendar::DAY_MS;
use hexwake_model::time::{TimeFormat, checked_ms, parse_zone, rfc3339};
use hexwake_model::{Cause, Invalid, quoted};

use super::sample::Sample;
use crate::names::{TIME, plain, words};
use crate::{Error, Options, Result, cells, dates, unclear};

const CLOCK_WORDS: [&str; 12] =
    ["time", "hour", "hr", "hms", "hhmm", "hhmmss", "seconds", "clock", "utc", "gmt", "hora", "heure"];
const ZONE_NAMES: [&str; 8] =
    ["timezone", "tz", "zone", "utcoffset", "gmtoffset", "tzoffset", "timezoneoffset", "offset"];
/// Several zones share most of these, so they are asked about and never guessed.
#[rustfmt::skip]
const ABBREVIATIONS: [&str; 27] = [
    "CET", "CEST", "EET", "EEST", "WET", "BST", "MSK", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT", "AKST",
    "HST", "BRT", "IST", "JST", "KST", "SGT", "HKT", "AEST", "AEDT", "NZST", "SAST",
];
const MAX_ZONES: usize = 1000;
/// As receivers of aircraft name it.
const AGE: &str = "seen_pos";

pub struct Time {
    pub column: String,
    /// A column of dates, to go before the times of day.
    pub date: Option<String>,
    /// Whether the times of day are numbers, which may have lost their first zeros.
    is_compact: bool,
    format: TimeFormat,
    /// A column that says each row's zone.
    zone: Option<String>,
    by_zone: HashMap<String, TimeFormat>,
    /// Whether the time is that of a whole list, and each row's position is [`AGE`] seconds older.
    has_age: bool,
    pub summary: String,
}

/// A time of day and no more, but for AM, PM or a zone.
fn is_clock(text: &str) -> bool {
    let has_hour = text.split_once(':').is_some_and(|(hour, _)| hour.len() <= 2 && hour.parse::<u8>().is_ok());
    has_hour
        && !text.split_whitespace().skip(1).any(|word| word.starts_with(|c: char| c.is_ascii_digit()) || word.len() > 6)
}

/// As in `102030`.
fn is_compact_clock(text: &str) -> bool {
    let whole = text.split('.').next().filter(|whole| whole.len() <= 6).and_then(|whole| whole.parse::<u32>().ok());
    whole.is_some_and(|whole| whole < 240_000 && whole / 100 % 100 < 60 && whole % 100 < 60)
}

fn has_word(column: &str, wanted: &[&str]) -> bool {
    words(column).iter().any(|word| wanted.contains(&word.as_str()))
}

/// A name such as `Europe/Berlin`, or an offset such as `UTC-3` or `+09:00`, as [`parse_zone`] takes it.
fn zone_of(text: &str) -> Option<String> {
    let text = text.trim().replace('−', "-");
    let offset = text.strip_prefix("UTC").or(text.strip_prefix("GMT")).map(str::trim_start);
    let zone = match (offset, offset.unwrap_or(&text).split_at_checked(1)) {
        (Some(""), _) | (None, Some(("Z", ""))) => "UTC".into(),
        (_, Some((sign @ ("+" | "-"), digits))) => match digits.trim().split_once(':') {
            Some((hours, minutes)) => format!("{sign}{hours:0>2}:{minutes}"),
            None if offset.is_some() && digits.trim().len() <= 2 => format!("{sign}{:0>2}:00", digits.trim()),
            // A bare number could count hours, minutes or seconds.
            None => Some(format!("{sign}{digits}"))
                .filter(|_| digits.len() == 4 && (offset.is_some() || digits.starts_with('0')))?,
        },
        _ => Some(text.clone()).filter(|name| name.contains('/'))?,
    };
    parse_zone(&zone).is_ok().then_some(zone)
}

fn is_abbreviation(word: &str) -> bool {
    ABBREVIATIONS.contains(&word)
}

fn zone_in_header(header: &str) -> Result<Option<String>> {
    let is_in_zone = |c: char| c.is_ascii_alphanumeric() || "/_:.+-−".contains(c);
    let upper = header.to_uppercase().replace(' ', "");
    let after_utc = upper.split_once("UTC").or(upper.split_once("GMT")).map(|(_, after)| after);
    let offset =
        after_utc.and_then(|after| after.split(|c| !is_in_zone(c)).next()).filter(|it| it.contains(char::is_numeric));
    let named = || header.split(|c| !is_in_zone(c)).filter(|part| part.len() > 3).find_map(zone_of);
    let stated = offset.map_or_else(named, |offset| zone_of(&format!("UTC{offset}")));
    let is_vague = offset.is_some()
        || has_word(header, &["local", "lcl", "eastern", "central", "mountain", "pacific"])
        // In small letters, only at the end, since `est_time` is an estimate.
        || words(header).iter().rfind(|word| !word.is_empty()).is_some_and(|last| is_abbreviation(&last.to_uppercase()))
        || header.split(|c: char| !c.is_alphabetic()).any(is_abbreviation);
    if stated.is_none() && is_vague {
        return unclear(format!(
            "the header {} says that the times are not in UTC: name their zone, as in --timezone Europe/Berlin",
            quoted(header)
        ));
    }
    Ok(stated.or(has_word(header, &["utc", "gmt"]).then(|| "UTC".into())))
}

fn zone_column(sample: &Sample<'_>) -> Result<Option<String>> {
    for column in sample.columns.iter().chain(&sample.outer) {
        let name = plain(column);
        let is_named = ZONE_NAMES.iter().any(|known| name == *known || known.len() > 6 && name.contains(known));
        let takes_offsets = is_named || ["utc", "gmt", "tz"].iter().any(|start| name.starts_with(start));
        if sample.mostly(column, |text| zone_of(text).is_some() && (takes_offsets || text.contains('/'))) {
            return Ok(Some(column.clone()));
        }
        // These two names have other meanings too.
        let is_zone = |text: &str| {
            is_abbreviation(text)
                || name == "offset" && text.parse().is_ok_and(|hours: f32| (-12.0..0.0).contains(&hours))
        };
        let is_plain = !matches!(&*name, "zone" | "offset") || sample.mostly(column, is_zone);
        if is_named && is_plain && sample.values(column).iter().any(|text| text != "0") {
            return unclear(format!(
                "column {} seems to give the zone, but not as a name or as +HH:MM: say it with --timezone, which may be UTC",
                quoted(column)
            ));
        }
    }
    Ok(None)
}

impl Time {
    /// `own` says that the file is in Hexwake's plain form.
    pub fn new(sample: &Sample<'_>, own: bool, options: &Options) -> Result<Self> {
        let given = options.time.as_deref().or(own.then_some("ts"));
        if let Some((date, time)) = given.filter(|given| !sample.has(given)).and_then(|given| given.split_once(',')) {
            return Self::of(
                sample,
                sample.require(&TIME, Some(time))?,
                Some(sample.require(&TIME, Some(date))?),
                own,
                options,
            );
        }
        let column = sample.require(&TIME, given)?;
        let mut dates = sample.left_over(&[]).filter(|other| **other != column && has_word(other, &["date"]));
        let date = sample
            .named("date")
            .filter(|date| *date != column)
            .or(dates.next().filter(|_| dates.next().is_none()).cloned());
        let counts_seconds = options.time_format.as_ref().is_some_and(|pattern| !pattern.contains("%H"));
        if sample.mostly(&column, is_clock) && date.is_none() {
            return unclear(format!(
                "column {} has times without dates: name both columns, as in --time DATE,TIME",
                quoted(&column)
            ));
        }
        let is_of_day =
            sample.mostly(&column, is_clock) || !own && !counts_seconds && sample.mostly(&column, is_compact_clock);
        let time = Self::of(sample, column, date.filter(|_| is_of_day), own, options)?;
        if given.is_none() && time.date.is_none() { time.unless_only_days(sample, options) } else { Ok(time) }
    }

    fn of(sample: &Sample<'_>, column: String, date: Option<String>, own: bool, options: &Options) -> Result<Self> {
        let is_compact = date.is_some()
            && sample.mostly(&column, is_compact_clock)
            && !sample.mostly(&column, |text| text.len() <= 4);
        let format =
            TimeFormat::new(options.time_format.clone(), options.timezone.as_deref()).map_err(Error::Unclear)?;
        let has_age = !sample.columns.contains(&column) && sample.has(AGE);
        let mut time = Self {
            column,
            date,
            is_compact,
            format,
            zone: None,
            by_zone: HashMap::new(),
            has_age,
            summary: String::new(),
        };
        let texts = time.texts(sample);
        // In the plain form a number is Unix time, however small.
        if time.format.patterns.is_empty() && !(own && texts.iter().all(|text| time.format.parse(text).is_ok())) {
            time.format = dates::detect(&texts, time.format)?;
        }
        let elsewhere = TimeFormat { zone: parse_zone("+09:00").ok(), ..time.format.clone() };
        let lacks_zone = texts.iter().take(20).any(|text| time.format.parse(text).ok() != elsewhere.parse(text).ok());
        let mut zone = options.timezone.clone();
        if zone.is_none() && lacks_zone {
            let headers =
                [Some(&time.column), time.date.as_ref()].into_iter().flatten().map(|header| zone_in_header(header));
            match headers.filter_map(Result::transpose).next() {
                Some(Ok(stated)) => zone = Some(stated),
                Some(Err(vague)) => time.zone = Some(zone_column(sample)?.ok_or(vague)?),
                // Beside a column of local times, as in Movebank's files, the zone is of that column.
                None if sample.columns.iter().any(|other| has_word(other, &["local"]) && TIME.fits(other, None)) => {}
                None => time.zone = zone_column(sample)?,
            }
            time.format.zone = Some(parse_zone(zone.as_deref().unwrap_or("UTC")).map_err(Error::Unclear)?);
        }
        let columns = match &time.date {
            Some(date) => format!("columns {} and {}", quoted(date), quoted(&time.column)),
            None if has_age => format!("column {} less {} seconds", quoted(&time.column), quoted(AGE)),
            None => format!("column {}", quoted(&time.column)),
        };
        let pattern = dates::pattern_for(&time.format, texts.first().map_or("", String::as_str));
        let zone = time.zone.as_ref().map(|column| format!("that of column {}", quoted(column))).or(zone);
        time.summary = format!("{columns}, as {pattern}; without a zone, {}", zone.as_deref().unwrap_or("UTC"));
        Ok(time)
    }

    /// If every time is a midnight, another column may have the time of day.
    fn unless_only_days(self, sample: &Sample<'_>, options: &Options) -> Result<Self> {
        let in_utc = TimeFormat { zone: parse_zone("UTC").ok(), ..self.format.clone() };
        let texts = self.texts(sample);
        // A file of one day starts so, if many objects report at its first second.
        let states_midnight = plain(&self.column).contains("time") && texts.iter().all(|text| text.contains(':'));
        let days = Vec::from_iter(texts.iter().filter_map(|text| in_utc.parse(text).ok()));
        if days.is_empty() || days.iter().any(|ts_ms| ts_ms % DAY_MS != 0) {
            return Ok(self);
        }
        let used = [&*self.column];
        let is_same_day =
            |text: &str| in_utc.parse(text).is_ok_and(|ts_ms| days.iter().any(|day| (day - ts_ms).abs() < 2 * DAY_MS));
        let finer = |other: &&String| {
            let has_times_of_day =
                !sample.mostly(other, |text| in_utc.parse(text).is_ok_and(|ts_ms| ts_ms % DAY_MS == 0));
            let has_clocks =
                sample.mostly(other, |text| text.contains(':') && text.starts_with(|c: char| c.is_ascii_digit()));
            has_times_of_day && (has_clocks || sample.mostly(other, is_same_day))
                || has_word(other, &CLOCK_WORDS) && sample.mostly(other, |text| text.parse::<f64>().is_ok())
        };
        match &Vec::from_iter(sample.left_over(&used).filter(finer))[..] {
            [] => Ok(self),
            [clock]
                if options.time_format.is_none() && has_word(clock, &CLOCK_WORDS) && sample.mostly(clock, is_clock) =>
            {
                Self::of(sample, (*clock).clone(), Some(self.column), false, options)
            }
            _ if states_midnight => Ok(self),
            [other, ..] => {
                let is_whole = sample.mostly(other, |text| text.len() > 9 && !is_clock(text));
                let both = if is_whole { (*other).clone() } else { format!("{},{other}", self.column) };
                unclear(format!(
                    "column {0} has only days, and column {1} may have the time: say --time {2}, or for midnights --time {0}",
                    quoted(&self.column),
                    quoted(other),
                    quoted(&both)
                ))
            }
        }
    }

    fn texts(&self, sample: &Sample<'_>) -> Vec<String> {
        let render = |row| {
            let date = self.date.as_ref().and_then(|date| Sample::text(row, date));
            Some(self.render(date.as_deref(), &Sample::text(row, &self.column)?))
        };
        sample.rows.iter().filter_map(render).collect()
    }

    fn render(&self, date: Option<&str>, text: &str) -> String {
        let mut text = if cells::has_decimal_comma(text) { text.replace(',', ".") } else { text.into() };
        if self.is_compact {
            text.insert_str(0, &"0".repeat(6_usize.saturating_sub(text.find('.').unwrap_or(text.len()))));
        }
        let date = date.map(|date| date.trim_end_matches(" 00:00:00").trim_end_matches("T00:00:00"));
        // Some systems put a narrow space before AM and PM.
        date.into_iter().chain(text.split_whitespace()).collect::<Vec<_>>().join(" ")
    }

    /// What reads the times that [`Self::prepare`] leaves.
    pub fn format(&self) -> TimeFormat {
        if self.zone.is_some() || self.has_age { TimeFormat::default() } else { self.format.clone() }
    }

    /// Leaves the whole time in its column.
    pub fn prepare(&mut self, Item { own: row, outer, .. }: &mut Item<'_>) -> std::result::Result<(), Invalid> {
        let date = self.date.as_ref().and_then(|date| row.take(date)?.scalar());
        let Some(text) = row.get(&self.column).and_then(Value::scalar) else { return Ok(()) };
        let mut text = self.render(date.as_deref(), &text);
        if let Some(column) = &self.zone {
            let name = row.at(column).or_else(|| outer.at(column)).and_then(|name| name.scalar()).unwrap_or_default();
            if self.by_zone.len() > MAX_ZONES {
                self.by_zone.clear();
            }
            // Without a zone, only a time that has its own offset is taken.
            let in_zone =
                || TimeFormat { zone: zone_of(&name).and_then(|zone| parse_zone(&zone).ok()), ..self.format.clone() };
            let format = self.by_zone.entry(name.to_string()).or_insert_with(in_zone);
            let named = |invalid: Invalid| Cause::Time.because(format!("{invalid} (its zone is {})", quoted(&name)));
            text = rfc3339(format.parse(&text).map_err(named)?).to_string();
        }
        if self.has_age {
            let age_s = row.get(AGE).and_then(Value::scalar).and_then(|seconds| seconds.parse::<f64>().ok());
            let listed_ms =
                if self.zone.is_some() { TimeFormat::default().parse(&text) } else { self.format.parse(&text) }?;
            text = rfc3339(checked_ms(listed_ms.saturating_sub((age_s.unwrap_or(0.0) * 1e3) as i64))?).to_string();
        }
        if let Some((_, value)) = row.0.iter_mut().find(|(name, _)| *name == self.column) {
            *value = Value::Text(text.into());
        }
        Ok(())
    }
}
