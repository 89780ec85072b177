//! Works out how a file writes its times, from a sample of them.

use hexwake_model::quoted;
use hexwake_model::time::TimeFormat;

use crate::{Result, unclear};

/// Dates with dots never have the month first.
#[rustfmt::skip]
const DATES: [&str; 22] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y",
    "%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d",
    "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y",
];
const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H.%M.%S"];
const ZONES: [&str; 3] = ["", " %z", " %:z"];
/// As Unix time, the first two would be instants of the 1970s.
const COMPACT: [(usize, &str); 3] = [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")];
/// A number that reads as a time before March 1973 is more likely a count of days or of seconds since a start.
const EARLIEST_LIKELY_MS: i64 = 100_000_000_000;

fn with_clocks(date: &str) -> Vec<String> {
    let timed = [" ", "T", ", "]
        .into_iter()
        .flat_map(|gap| CLOCKS.iter().flat_map(move |clock| ZONES.map(|zone| format!("{date}{gap}{clock}{zone}"))));
    // A spreadsheet leaves out the time of midnight.
    timed.chain([date.into()]).collect()
}

fn read_all(format: &TimeFormat, samples: &[String]) -> Vec<Option<i64>> {
    samples.iter().map(|sample| format.parse(sample).ok()).collect()
}

/// The options that would read dates of six digits, each followed by `clock`. Empty if none would.
fn short_dates(samples: &[String], clock: &str) -> String {
    let patterns = ["%y%m%d", "%d%m%y", "%m%d%y"].map(|date| format!("{date}{clock}"));
    let fits = |pattern: &&String| {
        let format = TimeFormat::new(Some(pattern.to_string()), None).expect("it names no zone");
        let fits = |sample: &&String| sample.find(' ').unwrap_or(sample.len()) == 6 && format.parse(sample).is_ok();
        samples.iter().filter(fits).count() * 2 >= samples.len()
    };
    Vec::from_iter(patterns.iter().filter(fits).map(|pattern| format!("--time-format '{pattern}'"))).join(" or ")
}

/// `plain` has the zone to use, and no patterns.
pub fn detect(samples: &[String], plain: TimeFormat) -> Result<TimeFormat> {
    let Some(first) = samples.first() else { return Ok(plain) };
    let by = |patterns| TimeFormat { patterns, zone: plain.zone.clone() };
    let read = read_all(&plain, samples);
    if samples.iter().filter(|sample| sample.parse::<f64>().is_ok()).count() * 2 > samples.len() {
        let example = quoted(first);
        let mut compact = COMPACT.iter().map(|(digits, pattern)| (*digits, by(vec![pattern.to_string()])));
        let fits = |digits: usize, format: &TimeFormat, sample: &String| {
            sample.len() == digits && sample.starts_with(['1', '2']) && format.parse(sample).is_ok()
        };
        if let Some((_, format)) = compact.find(|(digits, format)| {
            samples.iter().filter(|sample| fits(*digits, format, sample)).count() * 2 > samples.len()
        }) {
            return Ok(format);
        }
        let as_dates = short_dates(samples, "");
        if !as_dates.is_empty() {
            let or_else = "if it is a time of day, name its date too, as in --time DATE,TIME";
            return unclear(format!("the time {example} has six digits: if it is a date, say {as_dates}; {or_else}"));
        }
        if read.iter().flatten().all(|ts_ms| *ts_ms < EARLIEST_LIKELY_MS) {
            let mend = "if it is Unix seconds, say --time-format %s; if it is a spreadsheet's day number, save the column as dates";
            return unclear(format!("the time {example} would be before 1973: {mend}"));
        }
        let short_years = by(vec!["%y%m%d%H%M%S".into()]);
        if samples.iter().all(|sample| sample.len() == 12 && short_years.parse(sample).is_ok()) {
            return unclear(format!(
                "the time {example} would be Unix milliseconds of the last century: if it is a date, say --time-format %y%m%d%H%M%S"
            ));
        }
        if samples.iter().all(|sample| crate::cells::lost_digits(sample)) {
            return unclear(format!(
                "the time {example} has lost digits, as in a spreadsheet: save the column as whole numbers"
            ));
        }
        return Ok(plain);
    }
    if read.iter().all(Option::is_some) {
        return Ok(plain);
    }

    // The readings that explain the most samples. Where they disagree, the file does not say which is meant.
    let count = |times: &[Option<i64>]| times.iter().flatten().count();
    let mut readings = vec![("RFC 3339", plain.clone(), read)];
    for date in DATES {
        let format = by(with_clocks(date));
        if samples.iter().take(20).any(|sample| format.parse(sample).is_ok()) {
            readings.push((date, format.clone(), read_all(&format, samples)));
        }
    }
    let most = readings.iter().map(|(_, _, times)| count(times)).max().unwrap_or(0);
    if most == 0 {
        let compact = by(vec!["%Y%m%d %H%M%S%.f".into(), "%Y%m%d %H:%M:%S%.f".into(), "%Y-%m-%d %H%M%S%.f".into()]);
        if samples.iter().all(|sample| sample.find(' ') >= Some(8) && compact.parse(sample).is_ok()) {
            return Ok(compact);
        }
        let choices = [" %H%M%S", " %H%M%S%.f", " %H:%M:%S"].map(|clock| short_dates(samples, clock));
        if let Some(choices) = choices.iter().find(|choices| !choices.is_empty()) {
            return unclear(format!("the date in {} has a year of two digits: say {choices}", quoted(first)));
        }
        return unclear(format!(
            "the time {} is in no usual format: give its strftime pattern with --time-format",
            quoted(first)
        ));
    }
    readings.retain(|(_, _, times)| count(times) == most);
    let (date, format, times) = &readings[0];
    for (other_date, other, other_times) in &readings[1..] {
        // Samples such as 01/01/2018 agree by chance, and the rows after them would not.
        let rivals = [date, other_date].iter().all(|date| date.contains("%m") && !date.starts_with("%Y"));
        if let Some((sample, _)) =
            samples.iter().zip(times.iter().zip(other_times)).find(|(_, (a, b))| a != b || (rivals && a.is_some()))
        {
            let (one, another) = (pattern_for(format, sample), pattern_for(other, sample));
            return unclear(format!(
                "the date in {} can be read two ways: choose --time-format '{one}' or --time-format '{another}'",
                quoted(sample)
            ));
        }
    }
    Ok(readings.swap_remove(0).1)
}

/// The pattern that reads `sample`, for showing.
pub fn pattern_for(format: &TimeFormat, sample: &str) -> String {
    let fitting = format.patterns.iter().find(|pattern| jiff::fmt::strtime::parse(pattern, sample).is_ok());
    fitting.or(format.patterns.first()).map_or("RFC 3339 or Unix time".into(), |pattern| {
        pattern.replace(
            "%.f",
            if sample.contains(":") && sample.rsplit(':').next().is_some_and(|end| end.contains('.')) {
                "%.f"
            } else {
                ""
            },
        )
    })
}
