//! Attributes as the typed columns of a table.
//!
//! Each top-level key is one column, so that the table can be read back as the same attributes.

use std::borrow::Cow;

pub const MAX_COLUMNS: usize = 1024;
/// The columns that every table starts with.
pub const FIXED: [&str; 5] = ["kind", "id", "ts", "lat", "lon"];
/// It goes before a key that would be mistaken for another column.
const PREFIX: &str = "attrs.";

// The sorts of values that a key can have, as bits. A null has none.
const BOOLEAN: u32 = 1;
const INTEGER: u32 = 2;
/// An integer of 64 bits that a float would round.
const LONG_INTEGER: u32 = 4;
const FLOAT: u32 = 8;
const TEXT: u32 = 16;
const NESTED: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    Boolean,
    Integer,
    Float,
    /// Also for values of mixed types, each as it is written in JSON but without quotes.
    Text,
    /// Objects and arrays.
    Json,
}

impl ColumnType {
    pub fn of(types: u32) -> Self {
        match types {
            0 => Self::Text,
            BOOLEAN => Self::Boolean,
            NESTED => Self::Json,
            _ if types & !(INTEGER | LONG_INTEGER) == 0 => Self::Integer,
            _ if types & !(INTEGER | FLOAT) == 0 => Self::Float,
            _ => Self::Text,
        }
    }

    /// Whether the column can take values of these sorts.
    #[inline]
    pub fn takes(self, types: u32) -> bool {
        let allowed = match self {
            Self::Boolean => BOOLEAN,
            Self::Integer => INTEGER | LONG_INTEGER,
            Self::Float => INTEGER | FLOAT,
            Self::Json => NESTED,
            Self::Text => return true,
        };
        types & !allowed == 0
    }

    /// Whether it can take this JSON value.
    pub fn holds(self, value: &str) -> bool {
        self.takes(type_of_json(value.as_bytes()))
    }
}

/// The bit for the sort of a value.
#[inline]
pub fn type_of_json(value: &[u8]) -> u32 {
    match value.first() {
        None | Some(b'n') => 0,
        Some(b'"') => TEXT,
        Some(b't' | b'f') => BOOLEAN,
        Some(b'{' | b'[') => NESTED,
        Some(_) => type_of_number(str::from_utf8(value).unwrap_or_default()),
    }
}

/// The same for a number of which `decimals` digits follow the point.
#[inline]
pub fn type_of_digits(digits: i64, decimals: u32) -> u32 {
    match decimals {
        0 if digits.unsigned_abs() <= 1 << 53 => INTEGER,
        0 => LONG_INTEGER,
        _ => FLOAT,
    }
}

/// A number that neither an integer nor a float can hold counts as text, which keeps its digits.
fn type_of_number(number: &str) -> u32 {
    if number.contains(['.', 'e', 'E']) {
        if number.parse::<f64>().is_ok_and(f64::is_finite) { FLOAT } else { TEXT }
    } else {
        number.parse().map_or(TEXT, |digits| type_of_digits(digits, 0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// The key, with its quotes.
    pub key: String,
    pub name: String,
    pub r#type: ColumnType,
}

/// Tools compare the names of columns without regard to case.
fn is_reserved(key: &str) -> bool {
    let bare = key.trim_start_matches(PREFIX);
    // GDAL takes a column `fid` for the key of a GeoPackage, and writes nothing if two rows share one.
    FIXED.iter().chain(&["attrs", "geometry", "fid", ""]).any(|reserved| reserved.eq_ignore_ascii_case(bare))
}

/// The name of the column for this key.
pub fn column_name(key: &str) -> Cow<'_, str> {
    if is_reserved(key) { [PREFIX, key].concat().into() } else { key.into() }
}

/// The key that a column stands for, if [`column_name`] has changed it.
pub fn renamed_key(name: &str) -> Option<&str> {
    name.strip_prefix(PREFIX).filter(|key| is_reserved(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_keys_share_a_name() {
        for key in ["id", "LAT", "", "attrs", "attrs.id", "attrs.attrs."] {
            assert_eq!(renamed_key(&column_name(key)), Some(key));
        }
        assert_eq!(column_name("FID"), "attrs.FID");
        assert_eq!((&*column_name("attrs.speed"), renamed_key("attrs.speed")), ("attrs.speed", None));
    }
}
