//! Which columns hold the position, and what else in a row bears on it.

use hexwake_decode::{Fields, Value, position};
use hexwake_model::{Cause, Invalid, quoted};

use super::sample::Sample;
use crate::names::{LAT, LON, Role, plain, words};
use crate::{Options, Result, cells, unclear};

/// AIS's longitude for "not known".
const NO_LONGITUDE: f64 = 181.0;

pub struct Axis {
    pub column: String,
    /// The letters for positive and for negative.
    letters: [char; 2],
    /// A column that has one of them.
    pub hemisphere: Option<String>,
    /// Whether the header says that the numbers count south or west.
    is_reversed: bool,
}

pub enum PositionColumns {
    Point(String),
    Degrees {
        lat: Axis,
        lon: Axis,
        scale: Option<f64>,
        /// Whether longitudes may run on to 360.
        wraps: bool,
    },
}

fn letter(text: &str, letters: [char; 2]) -> Option<char> {
    let names = ["NORTH", "SOUTH", "EAST", "WEST"];
    let text = text.to_uppercase();
    text.chars().next().filter(|first| letters.contains(first) && (text.len() == 1 || names.contains(&&*text)))
}

/// Whether some number in the column says by itself on which side it is.
fn has_signs(sample: &Sample<'_>, column: &str, letters: [char; 2]) -> bool {
    let has_sign =
        |text: &String| cells::degrees(text, letters).parse().is_ok_and(|it: f64| it < 0.0 || text.contains(letters));
    sample.values(column).iter().any(has_sign)
}

fn has_letters(sample: &Sample<'_>, column: &str, letters: [char; 2]) -> bool {
    sample.mostly(column, |text| letter(text, letters).is_some())
}

impl Axis {
    fn new(sample: &Sample<'_>, column: String, role: &Role, letters: [char; 2]) -> Self {
        let is_named = |other: &&String| {
            let name = plain(other);
            let starts = if letters[0] == 'N' {
                ["ns", "sn", "north", "lat", "lat"]
            } else {
                ["ew", "we", "east", "lon", "lng"]
            };
            role.fits(other, None) || name.contains("hemi") || starts.iter().any(|start| name.starts_with(start))
        };
        let hemisphere =
            sample.columns.iter().filter(is_named).find(|other| has_letters(sample, other, letters)).cloned();
        let said = Vec::from_iter(words(&column).iter().filter_map(|word| letter(word, letters)));
        let is_reversed = said == [letters[1]] && !has_signs(sample, &column, letters);
        Self { column, letters, hemisphere, is_reversed }
    }

    /// Whether nothing has said on which side its degrees are.
    fn is_open(&self, sample: &Sample<'_>) -> bool {
        self.hemisphere.is_none() && !self.is_reversed && !has_signs(sample, &self.column, self.letters)
    }

    /// A column that may hold its hemisphere, though neither its name nor its letters make that plain.
    fn doubt<'s>(&self, other_axis: &Self, sample: &'s Sample<'_>) -> Option<&'s String> {
        let after = |name: Option<&String>| sample.columns.iter().skip_while(|column| Some(*column) != name).nth(1);
        let unused = || sample.left_over(&[]).filter(|column| Some(*column) != other_axis.hemisphere.as_ref());
        let has_partner =
            other_axis.hemisphere.is_some() || unused().any(|column| has_letters(sample, column, other_axis.letters));
        let has_own_letters = |column: &String| {
            let is_heading = ["heading", "direction", "course", "wind"].iter().any(|word| plain(column).contains(word));
            let has_negative = !sample.all(column, |text| letter(text, self.letters) != Some(self.letters[1]));
            let is_in_place = has_partner || Some(column) == after(Some(&self.column));
            has_letters(sample, column, self.letters) && has_negative && is_in_place && !is_heading
        };
        // Such as SW, or the O that is west in other languages.
        let has_other_letters = |column: &String| {
            let places = [after(Some(&self.column)), after(other_axis.hemisphere.as_ref())];
            let is_in_place = other_axis.hemisphere.is_some() && places.contains(&Some(column));
            let is_short = |text: &str| text.len() <= 2 && text.chars().all(char::is_alphabetic);
            (is_in_place || plain(column).contains("hemi")) && sample.mostly(column, is_short)
        };
        unused().find(|column| has_own_letters(column) || has_other_letters(column)).filter(|_| self.is_open(sample))
    }

    /// Leaves plain decimal degrees in its column.
    fn prepare(&self, row: &mut Fields<'_>, wraps: bool) -> std::result::Result<(), Invalid> {
        let side = self.hemisphere.as_ref().and_then(|column| row.take(column)?.scalar());
        let Some((_, value)) = row.0.iter_mut().find(|(name, _)| *name == self.column) else { return Ok(()) };
        let Some(text) = value.scalar() else { return Ok(()) };
        let mut degrees = cells::degrees(&text, self.letters);
        let is_negative = degrees.starts_with('-');
        match side
            .as_deref()
            .and_then(|side| letter(side.trim(), self.letters))
            .or(self.is_reversed.then_some(self.letters[1]))
        {
            _ if degrees.is_empty() => {}
            Some(side) if side == self.letters[1] && !is_negative => degrees.insert(0, '-'),
            Some(side) if side == self.letters[1] || !is_negative => {}
            None if self.hemisphere.is_none() => {}
            _ => {
                let side = quoted(side.as_deref().unwrap_or_default());
                return Err(
                    Cause::Position.because(format!("{} does not go with the hemisphere {side}", quoted(&text)))
                );
            }
        }
        if let Some(east) = degrees.parse().ok().filter(|east| wraps && is_past_180(*east)) {
            degrees = (east - 360.0).to_string();
        }
        *value = Value::Text(degrees.into());
        Ok(())
    }
}

fn is_past_180(lon: f64) -> bool {
    lon > 180.0 && lon <= 360.0 && lon != NO_LONGITUDE
}

/// As in `latitudeE7`.
fn scale_in_name(column: &str) -> Option<f64> {
    let is_end = |end: &str| {
        words(column).last().is_some_and(|last| last == end) || plain(column).ends_with(&format!("lat{end}"))
    };
    [("e5", 1e-5), ("e6", 1e-6), ("e7", 1e-7)].into_iter().find(|(end, _)| is_end(end)).map(|(_, scale)| scale)
}

impl PositionColumns {
    /// `own` says that the file is in Hexwake's plain form.
    pub fn new(sample: &Sample<'_>, own: bool, options: &Options) -> Result<Self> {
        if let Some(given) = &options.position {
            return sample.require(&Role { option: "--position", ..LAT }, Some(given)).map(Self::Point);
        }
        if options.lat.is_none() && sample.choose(&LAT, None).is_ok_and(|lat| lat.is_none()) {
            return Self::in_one_column(sample);
        }
        if own && options.lat.is_none() && options.lon.is_none() && sample.is_export() {
            let axis =
                |column: &str, letters| Axis { column: column.into(), letters, hemisphere: None, is_reversed: false };
            let (lat, lon) = (axis("lat", ['N', 'S']), axis("lon", ['E', 'W']));
            return Ok(Self::Degrees { lat, lon, scale: options.scale, wraps: false });
        }
        // A geometry is read as `lat` and `lon`, and a file often keeps the columns that it was made from.
        let has_both = ["lat", "lon"].iter().all(|name| sample.columns.iter().any(|column| column == name));
        let axis = |role: &Role, given: &Option<String>, name: &str, letters| {
            let column = match given.as_deref().or(has_both.then_some(name)) {
                None => number_column(sample, role, letters)?,
                given => sample.require(role, given)?,
            };
            Ok::<_, crate::Error>(Axis::new(sample, column, role, letters))
        };
        let (lat, lon) = (axis(&LAT, &options.lat, "lat", ['N', 'S'])?, axis(&LON, &options.lon, "lon", ['E', 'W'])?);
        // A name such as `LatLng` fits both.
        if lat.column == lon.column {
            return Self::in_one_column(sample);
        }
        if let Some(other) = lat.doubt(&lon, sample).or(lon.doubt(&lat, sample)) {
            return unclear(format!(
                "column {0} may hold the hemisphere: if so, give each axis a column named N/S or E/W with those letters, and if not, say --drop {0}",
                quoted(other)
            ));
        }
        let scale = options.scale.or(scale_in_name(&lat.column));
        let wraps = !own && !has_signs(sample, &lon.column, lon.letters) && scale.is_none() && lon.hemisphere.is_none();
        Ok(Self::Degrees { lat, lon, scale, wraps })
    }

    fn in_one_column(sample: &Sample<'_>) -> Result<Self> {
        let first = &sample.rows[0].own.0;
        let mut names =
            Vec::from_iter(first.iter().map(|(name, _)| name.to_string()).chain(sample.columns.iter().cloned()));
        names.sort();
        names.dedup();
        let holding = |test: &dyn Fn(&Value<'_>) -> bool| {
            let holds =
                |name: &&String| sample.rows.iter().take(20).any(|row| row.at(name).is_some_and(|value| test(&value)));
            Vec::from_iter(names.iter().filter(holds).cloned())
        };
        let mut points = holding(&|value| position::geometry(value).is_some());
        // Debezium's point has its own bytes in it.
        points.dedup_by(|inner, outer| inner.starts_with(&format!("{outer}.")));
        let pairs =
            holding(&|value| value.scalar().is_some_and(|text| text.contains('.') && position::pair(&text).is_some()));
        match (&points[..], &pairs[..]) {
            ([only], _) => Ok(Self::Point(only.clone())),
            ([_, _, ..], _) => unclear(format!(
                "the position could be in any of {}: choose with --position COLUMN",
                crate::names::list(&points)
            )),
            ([], [pair, ..]) => unclear(format!(
                "column {0} may hold the position: if its latitude comes first, say --position {0}",
                quoted(pair)
            )),
            ([], []) => sample.lacks(&LAT),
        }
    }

    /// All that it takes from a row.
    pub fn columns(&self) -> Vec<String> {
        match self {
            Self::Point(column) => vec![column.clone()],
            Self::Degrees { lat, lon, .. } => {
                [Some(&lat.column), Some(&lon.column), lat.hemisphere.as_ref(), lon.hemisphere.as_ref()]
                    .into_iter()
                    .flatten()
                    .cloned()
                    .collect()
            }
        }
    }

    pub fn summary(&self, sample: &Sample<'_>) -> String {
        let Self::Degrees { lat, lon, scale, wraps } = self else {
            return format!("column {}", quoted(&self.columns()[0]));
        };
        let axis = |axis: &Axis| match (&axis.hemisphere, axis.is_reversed) {
            (Some(side), _) => format!("{} with {}", quoted(&axis.column), quoted(side)),
            (None, true) => format!("{} as negative", quoted(&axis.column)),
            (None, false) => quoted(&axis.column),
        };
        let is_wrapped = *wraps && sample.values(&lon.column).iter().any(|text| text.parse().is_ok_and(is_past_180));
        let more =
            scale.map(|scale| format!(", times {scale:e}")).or(is_wrapped.then(|| ", which runs from 0 to 360".into()));
        format!("columns {} and {}{}", axis(lat), axis(lon), more.unwrap_or_default())
    }

    pub fn prepare(&self, row: &mut Fields<'_>) -> std::result::Result<(), Invalid> {
        let Self::Degrees { lat, lon, wraps, .. } = self else { return Ok(()) };
        lat.prepare(row, false).and_then(|()| lon.prepare(row, *wraps))
    }

    /// A condition that leaves out the events at 0, 0. `as_text` is such a point, if the file has it as a text.
    pub fn not_at_zero(&self, as_text: Option<&str>) -> Option<String> {
        Some(match self {
            Self::Point(column) => format!("{} <> '{}'", name_in_condition(column), as_text?),
            Self::Degrees { lat, lon, .. } => {
                format!("{} <> 0 OR {} <> 0", name_in_condition(&lat.column), name_in_condition(&lon.column))
            }
        })
    }
}

/// A column of hemispheres may have a name like that of its degrees, as `lat_dir` has.
fn number_column(sample: &Sample<'_>, role: &Role, letters: [char; 2]) -> Result<String> {
    let is_other = |column: &&String| !role.fits(column, None) || !has_letters(sample, column, letters);
    let columns = Vec::from_iter(sample.columns.iter().filter(is_other).cloned());
    role.choose(&columns, None)?.map_or_else(|| sample.require(role, None), Ok)
}

fn name_in_condition(column: &str) -> String {
    let is_plain = column.starts_with(char::is_alphabetic) && column.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain { column.into() } else { format!("\"{}\"", column.replace('"', "\"\"")) }
}
