//! JSON that is parsed only as deep as it is looked at, and its canonical form.
//!
//! Canonical means: keys sorted, no spaces, one way to escape a string. Numbers keep their digits, so
//! that nothing is lost to floating point. Equal attributes are then equal text.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use hexwake_model::{Cause, Invalid, quoted};

pub(super) const MAX_ATTRS_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone)]
pub enum Value<'a> {
    /// Valid JSON, not yet parsed.
    Json(Cow<'a, str>),
    Text(Cow<'a, str>),
    Object(Fields<'a>),
    /// The flag marks the items that a mapping has used.
    Array(Vec<(Value<'a>, bool)>),
}

/// The members of an object, in their order.
#[derive(Debug, Clone, Default)]
pub struct Fields<'a>(pub Vec<(Cow<'a, str>, Value<'a>)>);

pub(super) fn syntax(error: serde_json::Error) -> Invalid {
    Cause::Syntax.because(format!("not valid JSON for an event: {error}"))
}

pub(super) fn too_large() -> Invalid {
    Cause::TooLarge.because(format!("attributes take more than {MAX_ATTRS_BYTES} bytes: send fewer"))
}

impl<'a> Value<'a> {
    fn borrowed(raw: &'a RawValue) -> Self {
        Self::Json(Cow::Borrowed(raw.get()))
    }

    /// Null for `None`, and for a float that is not finite.
    pub fn number(number: impl serde::Serialize) -> Self {
        Self::Json(serde_json::to_string(&number).expect("a number serialises").into())
    }

    /// Roughly its size as JSON.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Json(text) | Self::Text(text) => text.len(),
            Self::Object(fields) => fields.bytes(),
            Self::Array(items) => items.iter().map(|(item, _)| item.bytes()).sum(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Json(json) if json == "null")
    }

    /// The first byte of its JSON.
    pub(super) fn opening(&self) -> u8 {
        match self {
            Self::Json(json) => json.bytes().next().unwrap_or(b'n'),
            Self::Text(_) => b'"',
            Self::Object(_) => b'{',
            Self::Array(_) => b'[',
        }
    }

    /// The content of a string, or the digits of a number. `None` for any other value.
    pub fn scalar(&self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Json(json) => match (json.as_bytes().first()?, json) {
                (b'-' | b'0'..=b'9', _) => Some(json.clone()),
                (b'"', Cow::Borrowed(json)) if !json.contains('\\') => Some(Cow::Borrowed(&json[1..json.len() - 1])),
                (b'"', _) => serde_json::from_str(json).ok().map(Cow::Owned),
                _ => None,
            },
            Self::Object(_) | Self::Array(_) => None,
        }
    }

    /// Parses one more level, if this is an unparsed object or array.
    pub fn open(&mut self) -> Result<&mut Self, Invalid> {
        match self {
            Self::Json(json) if !json.starts_with(['{', '[']) => {}
            Self::Json(Cow::Borrowed(json)) => *self = Self::parse_level(json)?,
            Self::Json(Cow::Owned(json)) => *self = Value::parse_level(json)?.into_owned(),
            _ => {}
        }
        Ok(self)
    }

    fn parse_level(json: &'a str) -> Result<Self, Invalid> {
        if json.starts_with('{') {
            return serde_json::from_str(json).map(Self::Object).map_err(syntax);
        }
        let items: Vec<&RawValue> = serde_json::from_str(json).map_err(syntax)?;
        Ok(Self::Array(items.into_iter().map(|item| (Self::borrowed(item), false)).collect()))
    }

    fn into_owned(self) -> Value<'static> {
        match self {
            Self::Json(json) => Value::Json(json.into_owned().into()),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Object(fields) => Value::Object(fields.into_owned()),
            Self::Array(items) => {
                Value::Array(items.into_iter().map(|(item, used)| (item.into_owned(), used)).collect())
            }
        }
    }

    /// Takes what is at `path`, and tells whether nothing else is left of this value.
    fn take(&mut self, path: &str) -> Option<(Self, bool)> {
        match self.open().ok()? {
            Self::Object(fields) => Some((fields.take_path(path)?, fields.0.is_empty())),
            Self::Array(items) => {
                let (index, rest) = path.split_once('.').map_or((path, None), |(index, rest)| (index, Some(rest)));
                let (item, used) = items.get_mut(index.parse::<usize>().ok()?)?;
                let value;
                (value, *used) = rest.map_or(Some((item.clone(), true)), |rest| item.take(rest))?;
                Some((value, items.iter().all(|(_, used)| *used)))
            }
            Self::Json(_) | Self::Text(_) => None,
        }
    }

    fn write(&mut self, out: &mut String, depth: usize) -> Result<(), Invalid> {
        if depth > MAX_DEPTH {
            return Err(
                Cause::TooLarge.because(format!("attributes are nested more than {MAX_DEPTH} deep: flatten them"))
            );
        }
        match self.open()? {
            Self::Json(json) if json.contains('\\') => {
                write_string(&serde_json::from_str::<String>(json).map_err(syntax)?, out)
            }
            Self::Json(json) => out.push_str(json),
            Self::Text(text) => write_string(text, out),
            Self::Object(fields) => fields.write(out, depth)?,
            Self::Array(items) => {
                out.push('[');
                for (index, (item, _)) in items.iter_mut().enumerate() {
                    out.push_str(if index == 0 { "" } else { "," });
                    item.write(out, depth + 1)?;
                }
                out.push(']');
            }
        }
        if out.len() >= MAX_ATTRS_BYTES {
            return Err(too_large());
        }
        Ok(())
    }
}

/// With its hyphens, as text formats have it, so that an object has one id whichever way it comes.
pub fn uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

pub(super) fn write_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(&serde_json::to_string(text).expect("a string serialises"));
    } else {
        out.extend(["\"", text, "\""]);
    }
}

impl<'a> Fields<'a> {
    pub fn push(&mut self, name: impl Into<Cow<'a, str>>, value: Value<'a>) {
        self.0.push((name.into(), value));
    }

    pub fn get(&self, name: &str) -> Option<&Value<'a>> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn take(&mut self, name: &str) -> Option<Value<'a>> {
        let index = self.0.iter().position(|(key, _)| key == name)?;
        Some(self.0.swap_remove(index).1)
    }

    /// Takes the field of that name or, failing that, follows dots into objects and arrays.
    pub fn take_path(&mut self, path: &str) -> Option<Value<'a>> {
        self.take(path).or_else(|| {
            let (index, (value, emptied)) = self.0.iter_mut().enumerate().find_map(|(index, (key, value))| {
                Some((index, value.take(path.strip_prefix(key.as_ref())?.strip_prefix('.')?)?))
            })?;
            if emptied {
                self.0.swap_remove(index);
            }
            Some(value)
        })
    }

    /// A copy of what [`Self::take_path`] would take.
    pub fn at(&self, path: &str) -> Option<Value<'a>> {
        self.get(path).cloned().or_else(|| {
            let within = |(key, value): &(Cow<'a, str>, Value<'a>)| {
                let rest = path.strip_prefix(key.as_ref())?.strip_prefix('.')?;
                Some(value.clone().take(rest)?.0)
            };
            self.0.iter().find_map(within)
        })
    }

    /// Adds a value where `path` leads, with the objects on the way.
    pub(super) fn put_path(&mut self, path: &'a str, value: Value<'a>) {
        let Some((name, rest)) = path.split_once('.') else { return self.push(path, value) };
        let mut inner = match self.take(name) {
            Some(Value::Object(inner)) => inner,
            _ => Self::default(),
        };
        inner.put_path(rest, value);
        self.push(name, Value::Object(inner));
    }

    /// Roughly their size as JSON.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.bytes()).sum()
    }

    pub fn into_owned(self) -> Fields<'static> {
        Fields(self.0.into_iter().map(|(name, value)| (name.into_owned().into(), value.into_owned())).collect())
    }

    /// Replaces `out` with these fields and those inside `attrs` as one canonical object, or with nothing.
    pub fn write_attrs(mut self, out: &mut String) -> Result<(), Invalid> {
        out.clear();
        if let Some(mut attrs) = self.take("attrs").filter(|attrs| !attrs.is_null()) {
            match attrs.open()? {
                Value::Object(inner) => self.0.append(&mut inner.0),
                _ => self.push("attrs", attrs),
            }
        }
        if self.0.is_empty() { Ok(()) } else { self.write(out, 0) }
    }

    fn write(&mut self, out: &mut String, depth: usize) -> Result<(), Invalid> {
        self.0.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = self.0.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Cause::Attributes.because(format!("attribute {} is given twice: keep one", quoted(&pair[0].0))));
        }
        out.push('{');
        for (index, (name, value)) in self.0.iter_mut().enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            write_string(name, out);
            out.push(':');
            value.write(out, depth + 1)?;
        }
        out.push('}');
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::with_capacity(8);
                while let Some((Name(name), value)) = map.next_entry()? {
                    fields.push((name, Value::borrowed(value)));
                }
                Ok(Fields(fields))
            }
        }

        deserializer.deserialize_map(Members)
    }
}
