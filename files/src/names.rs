//! The usual names of columns.

use hexwake_model::quoted;

use crate::{Result, unclear};

pub struct Role {
    pub what: &'static str,
    pub option: &'static str,
    /// Whole names, without case or punctuation. A name in one list beats all names in later ones.
    pub names: &'static [&'static [&'static str]],
    /// Words that suggest the role within a longer name. They rank just after the first list.
    pub words: &'static [&'static str],
}

pub const LAT: Role =
    Role { what: "latitude", option: "--lat", names: &[&["lat", "latitude"], &["y"]], words: &["lat", "latitude"] };

pub const LON: Role = Role {
    what: "longitude",
    option: "--lon",
    names: &[&["lon", "lng", "long", "longitude"], &["x"]],
    words: &["lon", "lng", "long", "longitude"],
};

#[rustfmt::skip]
pub const TIME: Role = Role {
    what: "time",
    option: "--time",
    names: &[
        &[
            "ts", "timestamp", "time", "datetime", "basedatetime",
            "timeutc", "timestamputc", "datetimeutc", "recordedat", "recordedattime",
        ],
        &["t", "dt", "when"],
        &["lastreported", "lastseen", "lastupdate", "lastupdated", "now"],
    ],
    words: &["ts", "time", "timestamp", "datetime", "date", "utc", "epoch", "at", "tst", "tmstmp"],
};

#[rustfmt::skip]
pub const ID: Role = Role {
    what: "id",
    option: "--id",
    names: &[
        &[
            "id", "objectid", "vehicleid", "vehicle", "vehicleref", "vehicleno", "vehiclenumber", "vehid", "veh", "vid",
            "deviceid", "device", "unitid", "assetid", "trackerid", "imei", "taxiid", "cabid", "carid", "truckid", "busid",
            "trainid", "bikeid", "scooterid", "mmsi", "shipid", "vesselid", "icao24", "icao", "icaoaddress", "hex", "hexident",
            "aircraftid", "individuallocalidentifier", "individualid", "animalid", "playerid",
        ],
        &[
            "taglocalidentifier", "tagid", "imo", "vin", "plate", "licenseplate", "registration", "medallion",
            "driverid", "userid", "uid",
        ],
        &["trackid", "trajectoryid", "trajid", "flightid", "callsign", "vesselname", "shipname"],
    ],
    words: &[],
};

/// Lower case, with only letters and digits.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Splits at punctuation, and where a capital follows a small letter.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect()
}

/// The word in `GPSTime`, or in `GPSTIME` and `gpstime`.
fn after_acronym(name: &str) -> Option<&str> {
    let capitals = name.bytes().take_while(u8::is_ascii_uppercase).count();
    let is_known = name.get(..3).is_some_and(|start| ["gps", "ais", "utc"].contains(&&*start.to_lowercase()));
    let rest = name.get(if is_known { 3 } else { capitals.checked_sub(1).filter(|length| *length > 1)? }..)?;
    rest.split(|c: char| !c.is_alphabetic()).next()
}

impl Role {
    /// Lower for a better fit.
    fn rank(&self, column: &str) -> Option<usize> {
        let name = plain(column);
        let listed = self.names.iter().position(|names| names.contains(&name.as_str())).map(|list| 2 * list);
        listed.or_else(|| words(column).iter().any(|word| self.words.contains(&word.as_str())).then_some(1)).or_else(
            || {
                let is_last_word = |word: &&str| {
                    word.len() > 2 && after_acronym(column).is_some_and(|last| last.eq_ignore_ascii_case(word))
                };
                self.words.iter().any(is_last_word).then_some(2 * self.names.len())
            },
        )
    }

    pub fn fits(&self, column: &str, given: Option<&str>) -> bool {
        given.map_or_else(|| self.rank(column).is_some(), |given| column == given || plain(column) == plain(given))
    }

    /// The column that was `given`, or the one that fits best. `None` if none fits at all.
    pub fn choose(&self, columns: &[String], given: Option<&str>) -> Result<Option<String>> {
        let Self { what, option, .. } = self;
        if let Some(given) = given {
            let found = columns
                .iter()
                .find(|column| *column == given)
                .or_else(|| columns.iter().find(|column| self.fits(column, Some(given))));
            return match found {
                Some(column) => Ok(Some(column.clone())),
                None => {
                    unclear(format!("{option} {} names no column: the columns are {}", quoted(given), list(columns)))
                }
            };
        }
        let best = columns.iter().filter_map(|column| self.rank(column)).min();
        let fitting: Vec<_> =
            columns.iter().filter(|column| best.is_some() && self.rank(column) == best).cloned().collect();
        if fitting.len() > 1 {
            return unclear(format!(
                "the {what} could be in any of the columns {}: choose with {option} COLUMN",
                list(&fitting)
            ));
        }
        Ok(fitting.into_iter().next())
    }
}

pub fn list(columns: &[String]) -> String {
    let named: Vec<_> = columns.iter().take(40).map(|column| quoted(column)).collect();
    named.join(", ") + if columns.len() > named.len() { ", …" } else { "" }
}
