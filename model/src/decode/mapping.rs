//! Where a source keeps an event's kind, id, time and position.

use std::borrow::Cow;

use super::{Fields, Value};
use crate::time::{TimeFormat, checked_ms};
use crate::{Cause, Invalid, Point, check_id, check_kind, quoted};

/// The default finds each field by its usual names. A path is a field's name, with dots for nesting.
#[derive(Debug, Clone, Default)]
pub struct Mapping {
    pub kind: KindSource,
    pub id: IdSource,
    pub lat: Option<String>,
    pub lon: Option<String>,
    pub time: TimeSource,
    pub time_format: TimeFormat,
}

#[derive(Debug, Clone, Default)]
pub enum KindSource {
    #[default]
    Usual,
    Path(String),
    Fixed(String),
}

#[derive(Debug, Clone, Default)]
pub enum IdSource {
    #[default]
    Usual,
    Joined {
        paths: Vec<String>,
        separator: String,
    },
    Fixed(String),
    RecordKey,
}

#[derive(Debug, Clone, Default)]
pub enum TimeSource {
    #[default]
    Usual,
    Path(String),
    Record,
}

/// What Kafka knows of a record besides its value.
#[derive(Debug, Clone, Copy, Default)]
pub struct RecordContext<'a> {
    pub key: Option<&'a [u8]>,
    pub ts_ms: Option<i64>,
}

pub(super) struct Core<'a> {
    pub kind: Cow<'a, str>,
    pub id: Cow<'a, str>,
    pub ts_ms: i64,
    pub point: Point,
}

struct Role {
    cause: Cause,
    /// The first is the plain form's own name, which wins over the others.
    names: &'static [&'static str],
}

const KIND: Role = Role { cause: Cause::Kind, names: &["kind"] };
const ID: Role = Role { cause: Cause::Id, names: &["id"] };
const LAT: Role = Role { cause: Cause::Position, names: &["lat", "latitude"] };
const LON: Role = Role { cause: Cause::Position, names: &["lon", "lng", "long", "longitude"] };
const TIME: Role = Role { cause: Cause::Time, names: &["ts", "timestamp", "time"] };

impl Role {
    fn take<'a>(&self, fields: &mut Fields<'a>, path: Option<&str>) -> Result<Cow<'a, str>, Invalid> {
        let name = path.unwrap_or(self.names[0]);
        let value = match path {
            Some(path) => fields.take_path(path),
            None => fields.take(name).map_or_else(|| self.take_by_other_name(fields), |value| Ok(Some(value)))?,
        };
        let refuse = |why: &str| Err(self.cause.because(format!("field {} {why}", quoted(name))));
        match value.as_ref().filter(|value| !value.is_null()).map(Value::scalar) {
            Some(Some(_)) if fields.get(name).is_some() => refuse("is given twice: keep one"),
            Some(Some(text)) if !text.is_empty() => Ok(text),
            Some(None) => refuse("must be a string or a number"),
            _ => refuse(&format!("is missing or empty: an event needs its {}", self.names[0])),
        }
    }

    fn take_by_other_name<'a>(&self, fields: &mut Fields<'a>) -> Result<Option<Value<'a>>, Invalid> {
        let fits = |index: &usize| self.names.iter().any(|name| fields.0[*index].0.eq_ignore_ascii_case(name));
        let mut fitting = (0..fields.0.len()).filter(fits);
        match (fitting.next(), fitting.next()) {
            (Some(a), Some(b)) => Err(self.cause.because(format!(
                "both {} and {} could be the {name}: call the right one \"{name}\"",
                quoted(&fields.0[a].0),
                quoted(&fields.0[b].0),
                name = self.names[0]
            ))),
            (only, _) => Ok(only.map(|index| fields.0.swap_remove(index).1)),
        }
    }

    fn take_degrees(&self, fields: &mut Fields<'_>, path: Option<&str>) -> Result<f64, Invalid> {
        let text = self.take(fields, path)?;
        text.trim().parse().map_err(|_| {
            self.cause.because(format!("{} {} is not a number: use decimal degrees", self.names[0], quoted(&text)))
        })
    }
}

impl Mapping {
    /// Whether it reads the plain form as the plain form.
    pub(super) fn is_plain(&self) -> bool {
        let usual = matches!(self, Self { kind: KindSource::Usual, id: IdSource::Usual, time: TimeSource::Usual, .. });
        usual && self.lat.is_none() && self.lon.is_none() && self.time_format.patterns.is_empty()
    }

    /// Takes the mapped fields out, which leaves the attributes.
    pub(super) fn take_core<'a, 'f: 'a>(
        &'a self,
        fields: &mut Fields<'f>,
        record: RecordContext<'a>,
    ) -> Result<Core<'a>, Invalid> {
        let point =
            Point::new(LAT.take_degrees(fields, self.lat.as_deref())?, LON.take_degrees(fields, self.lon.as_deref())?)?;
        let kind = match &self.kind {
            KindSource::Usual => KIND.take(fields, None)?,
            KindSource::Path(path) => KIND.take(fields, Some(path))?,
            KindSource::Fixed(kind) => kind.into(),
        };
        check_kind(&kind)?;
        let id = match &self.id {
            IdSource::Usual => ID.take(fields, None)?,
            IdSource::Joined { paths, separator } => {
                let parts: Result<Vec<_>, _> = paths.iter().map(|path| ID.take(fields, Some(path))).collect();
                parts?.join(separator).into()
            }
            IdSource::Fixed(id) => id.into(),
            IdSource::RecordKey => {
                let key = record.key.and_then(|key| str::from_utf8(key).ok());
                key.ok_or_else(|| {
                    Cause::Id.because("the record's key is missing or not text, and the id is taken from it")
                })?
                .into()
            }
        };
        check_id(&id)?;
        let ts_ms =
            match &self.time {
                TimeSource::Usual => self.time_format.parse(TIME.take(fields, None)?.trim())?,
                TimeSource::Path(path) => self.time_format.parse(TIME.take(fields, Some(path))?.trim())?,
                TimeSource::Record => checked_ms(record.ts_ms.ok_or_else(|| {
                    Cause::Time.because("the record has no timestamp, and the time is taken from it")
                })?)?,
            };
        Ok(Core { kind, id, ts_ms, point })
    }
}
