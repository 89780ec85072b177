//! Which columns name the object.

use std::collections::{HashMap, HashSet};

use hexwake_model::decode::IdSource;
use hexwake_model::{Point, check_id, quoted};

use super::sample::Sample;
use crate::names::{ID, list, plain};
use crate::{Error, Options, Result, cells, unclear};

/// Faster than an airliner, in metres a millisecond.
const MAX_SPEED: f64 = 0.35;

/// The source, its columns, and its summary.
pub fn source(
    sample: &Sample<'_>,
    given: Option<String>,
    own: bool,
    options: &Options,
) -> Result<(IdSource, Vec<String>, String)> {
    if let Some(id) = &options.id_value {
        check_id(id).map_err(|why| Error::Unclear(why.detail))?;
        return Ok((IdSource::Fixed(id.clone()), Vec::new(), quoted(id)));
    }
    let paths = match given {
        Some(given) if !sample.has(&given) => {
            given.split(',').map(|part| sample.require(&ID, Some(part))).collect::<Result<_>>()?
        }
        given => match sample.choose(&ID, given.as_deref())? {
            Some(column) => vec![column],
            None => {
                let mend = "name it with --id COLUMN or, if the file is all one object, give its id with --id-value ID or --id-from-file-name";
                return unclear(format!("no column looks like an id, among {}: {mend}", list(&sample.columns)));
            }
        },
    };
    let ids = sample.values(&paths[0]);
    if let Some(id) = ids.iter().find(|id| !own && cells::lost_digits(id)) {
        return unclear(format!("the id {} has lost digits, as in a spreadsheet: save the column as text", quoted(id)));
    }
    let counts_up = ids.len() > 10
        && ids.windows(2).all(|pair| pair[0].parse::<u64>().is_ok_and(|id| pair[1].parse() == Ok(id.wrapping_add(1))));
    let warning =
        if counts_up { " (it counts up: if it numbers the rows, choose the object's column with --id)" } else { "" };
    let summary = format!("column {}{warning}", list(&paths));
    Ok((IdSource::Joined { paths: paths.clone(), separator: "/".into() }, paths, summary))
}

/// A column with a general name and no value twice may number the rows, if another repeats as an object's id would.
/// `fixes` has each row's time and place, if it is valid.
pub fn check_not_row_number(
    sample: &Sample<'_>,
    used: &[&str],
    column: &str,
    fixes: &[Option<(i64, Point)>],
) -> Result<()> {
    let repeats = |column: &str| {
        let values = sample.values(column);
        values.iter().collect::<HashSet<_>>().len() < values.len()
    };
    if !matches!(plain(column).as_str(), "id" | "objectid") || repeats(column) {
        return Ok(());
    }
    let numbers: Option<Vec<u64>> = sample.values(column).iter().map(|id| id.parse().ok()).collect();
    let is_counted = numbers.is_some_and(|numbers| numbers.is_sorted() || numbers.iter().rev().is_sorted());
    let is_random = sample.all(column, |id| id.len() >= 24 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-'));
    let is_like_an_object = |other: &str| {
        // A column with one value says nothing, and one of measurements repeats by chance.
        let values = sample.values(other);
        (is_counted || is_random)
            && values.iter().any(|value| *value != values[0])
            && !values.iter().any(|value| value.contains('.') && value.parse::<f64>().is_ok())
            && makes_tracks(sample, other, fixes)
    };
    match sample.left_over(used).find(|other| repeats(other) && (ID.fits(other, None) || is_like_an_object(other))) {
        Some(other) => unclear(format!(
            "the id could be in any of the columns {}: choose with --id COLUMN",
            list(&[column.into(), other.clone()])
        )),
        None => Ok(()),
    }
}

/// Whether most rows that share a value could follow each other on the way of one thing.
fn makes_tracks(sample: &Sample<'_>, column: &str, fixes: &[Option<(i64, Point)>]) -> bool {
    let mut tracks = HashMap::<_, Vec<_>>::new();
    for (row, fix) in sample.rows.iter().zip(fixes) {
        Sample::text(row, column)
            .zip(*fix)
            .into_iter()
            .for_each(|(value, fix)| tracks.entry(value).or_default().push(fix));
    }
    tracks.values_mut().for_each(|track| track.sort_unstable());
    let legs = Vec::from_iter(tracks.values().flat_map(|track| track.windows(2)));
    let is_possible = |leg: &&&[(i64, Point)]| leg[0].1.distance_m(leg[1].1) < MAX_SPEED * (leg[1].0 - leg[0].0) as f64;
    legs.len() * 3 >= fixes.len() && legs.iter().filter(is_possible).count() * 10 >= legs.len() * 9
}
