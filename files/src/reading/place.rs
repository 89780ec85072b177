//! Which columns hold the position, and what else in a row bears on it.

use hexwake_model::decode::{Fields, Value, position};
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

pub enum Place {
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

impl Axis {
    fn new(sample: &Sample<'_>, column: String, role: &Role, letters: [char; 2]) -> Self {
        let own = [&*column];
        let names = [letters, [letters[1], letters[0]]].map(|pair| String::from_iter(pair).to_lowercase());
        let is_named = |other: &&String| {
            let name = plain(other);
            role.fits(other, None)
                || name.contains("hemi")
                || names.iter().any(|letters| name.starts_with(letters) && name.len() < 12)
        };
        let is_hemisphere =
            |other: &&String| is_named(other) && sample.all(other, |text| letter(text, letters).is_some());
        let hemisphere = sample.left_over(&own).find(is_hemisphere).cloned();
        let said = Vec::from_iter(words(&column).iter().filter_map(|word| letter(word, letters)));
        let is_reversed = said == [letters[1]]
            && sample.all(&column, |text| !text.starts_with(['-', '−']) && !text.contains(letters));
        Self { column, letters, hemisphere, is_reversed }
    }

    /// A column that is not in use, and has only this axis's letters, the negative one among them.
    fn doubt<'s>(&self, sample: &'s Sample<'_>) -> Option<&'s String> {
        let is_doubt = |other: &&String| {
            sample.all(other, |text| letter(text, self.letters).is_some())
                && !sample.all(other, |text| letter(text, self.letters) == Some(self.letters[0]))
        };
        let is_unsigned = self.hemisphere.is_none()
            && sample.all(&self.column, |text| text.starts_with(|c: char| c.is_ascii_digit()));
        let next = sample.columns.iter().skip_while(|column| **column != self.column).nth(1);
        sample.left_over(&[]).filter(|other| is_unsigned && Some(*other) == next).find(is_doubt)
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
    [("e5", 1e-5), ("e6", 1e-6), ("e7", 1e-7)]
        .into_iter()
        .find(|(end, _)| plain(column).ends_with(end))
        .map(|(_, scale)| scale)
}

impl Place {
    /// `own` says that the file is in Hexwake's plain form.
    pub fn new(sample: &Sample<'_>, own: bool, options: &Options) -> Result<Self> {
        if let Some(given) = &options.position {
            return sample.require(&Role { option: "--position", ..LAT }, Some(given)).map(Self::Point);
        }
        if options.lat.is_none() && sample.choose(&LAT, None).is_ok_and(|lat| lat.is_none()) {
            return Self::in_one_column(sample);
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
        if let Some(other) = lat.doubt(sample).or(lon.doubt(sample)) {
            return unclear(format!(
                "column {0} may hold the hemisphere: if so, name it N/S or E/W, and if not, say --drop {0}",
                quoted(other)
            ));
        }
        let scale = options.scale.or(scale_in_name(&lat.column));
        let is_signed =
            sample.values(&lon.column).iter().any(|text| cells::degrees(text, lon.letters).starts_with('-'));
        let wraps = !own && !is_signed && scale.is_none() && lon.hemisphere.is_none();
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
            ([], []) => LAT.require(&sample.columns, None).map(Self::Point),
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

    /// A condition that leaves out the events at 0, 0.
    pub fn not_at_zero(&self) -> String {
        match self {
            Self::Point(column) => format!("{} <> '…'", name_in_condition(column)),
            Self::Degrees { lat, lon, .. } => {
                format!("{} <> 0 OR {} <> 0", name_in_condition(&lat.column), name_in_condition(&lon.column))
            }
        }
    }
}

/// A column of hemispheres may have a name like that of its degrees, as `lat_dir` has.
fn number_column(sample: &Sample<'_>, role: &Role, letters: [char; 2]) -> Result<String> {
    let is_other =
        |column: &&String| !role.fits(column, None) || !sample.all(column, |text| letter(text, letters).is_some());
    let columns = Vec::from_iter(sample.columns.iter().filter(is_other).cloned());
    role.choose(&columns, None)?.map_or_else(|| sample.require(role, None), Ok)
}

fn name_in_condition(column: &str) -> String {
    let is_plain = column.starts_with(char::is_alphabetic) && column.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain { column.into() } else { format!("\"{}\"", column.replace('"', "\"\"")) }
}
