//! Finds the events in a document: it follows `each`, opens GeoJSON, and leaves out what fails `where`.

use std::borrow::Cow;
use std::sync::Arc;

use super::json::flatten_feature;
use super::position::check_crs;
use super::value::MAX_ATTRS_BYTES;
use super::{Fields, Item, Mapping, Value};
use hexwake_model::condition::{self, Condition};
use hexwake_model::{Cause, Invalid, quoted};

/// Every event gets a copy of the enclosing fields that are used, so a small document could make any amount of work.
const MAX_COPIED_BYTES: usize = 256 << 20;
const FIELD_BYTES: usize = 32;
/// Of each enclosing object, while it is not known which are wanted.
const MAX_OTHER_FIELDS: usize = 100;

/// An event, or `None` for one that fails the condition.
pub type Unpacked<'a> = Result<Option<Item<'a>>, Invalid>;

#[derive(Debug, Default)]
pub struct Unpacker {
    each: Option<String>,
    /// With the path of each of its fields.
    condition: Option<(Arc<Condition>, Vec<String>)>,
    /// The paths and names that the mapping looks up in what encloses an event.
    wanted: Vec<String>,
    /// If not, some other enclosing fields come with each event too.
    is_settled: bool,
    uses_geometry: bool,
    /// Whether all values are text, as a table's are.
    pub is_untyped: bool,
    /// Whether `1,030` in such a text is little over 1.
    pub has_decimal_commas: bool,
    copied_bytes: usize,
}

impl Unpacker {
    /// `is_settled` says that the mapping has all its paths, and no others will be looked up.
    pub fn new(mapping: &Mapping, is_settled: bool) -> Self {
        let fields = |condition: &Condition| Vec::from_iter(condition.fields().iter().map(|keys| keys.join(".")));
        let condition = mapping.condition.as_ref().map(|condition| (condition.clone(), fields(condition)));
        let tested = condition.iter().flat_map(|(_, paths)| paths.clone());
        Self {
            each: mapping.each.clone(),
            wanted: mapping.paths().map(String::from).chain(tested).collect(),
            is_settled,
            condition,
            uses_geometry: mapping.uses_geometry(),
            ..Self::default()
        }
    }

    /// Renews the bound on the work for one record.
    pub fn start_record(&mut self) {
        self.copied_bytes = 0;
    }

    pub fn unpack<'a>(&mut self, document: Value<'a>, report: &mut dyn FnMut(Unpacked<'a>)) {
        let is_collection = |fields: &Fields<'_>| {
            // A mapping that leads into one of the features wants only that.
            has_type(fields, "FeatureCollection") && !self.wanted.iter().any(|path| path.starts_with("features."))
        };
        let each = match (&self.each, &document) {
            (Some(each), _) => each.clone(),
            (None, Value::Object(fields)) if is_collection(fields) => "features".into(),
            (None, _) => return report(self.item(document, &Fields::default())),
        };
        self.follow(document, Some(&each), &Fields::default(), report);
    }

    fn is_wanted(&self, name: &str) -> bool {
        let fits = |path: &String| {
            path.eq_ignore_ascii_case(name) || path.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'))
        };
        self.wanted.iter().any(fits)
    }

    /// What encloses the things within `fields`. `None` once the record has made too much work.
    fn enclosing<'a>(&mut self, fields: &Fields<'a>, outer: &Fields<'a>) -> Option<Fields<'a>> {
        let mut others = 0..if self.is_settled { 0 } else { MAX_OTHER_FIELDS };
        let mut is_offered =
            |value: &Value<'_>| !others.is_empty() && value.bytes() < MAX_ATTRS_BYTES && others.next().is_some();
        let wanted = fields.0.iter().filter(|(name, value)| self.is_wanted(name) || is_offered(value));
        let copies = Fields(wanted.chain(&outer.0).cloned().collect());
        self.copied_bytes += copies.bytes() + FIELD_BYTES * copies.0.len();
        (!self.is_settled || self.copied_bytes <= MAX_COPIED_BYTES).then_some(copies)
    }

    fn follow<'a>(
        &mut self,
        mut value: Value<'a>,
        path: Option<&str>,
        outer: &Fields<'a>,
        report: &mut dyn FnMut(Unpacked<'a>),
    ) {
        if let Err(invalid) = value.open() {
            return report(Err(invalid));
        }
        let Some(path) = path else {
            return match value {
                // An array of plain values is one row, and not a list of events.
                Value::Array(items) if items.is_empty() || items.iter().any(|(item, _)| is_nested(item)) => {
                    items.into_iter().for_each(|(item, _)| report(self.item(item, outer)));
                }
                value => report(self.item(value, outer)),
            };
        };
        let (step, rest) = path.split_once('.').map_or((path, None), |(step, rest)| (step, Some(rest)));
        let (inner, rest, outer) = match value {
            Value::Array(items) if step == "*" => {
                (items.into_iter().map(|(item, _)| item).collect(), rest, outer.clone())
            }
            Value::Array(items) => {
                let item = step.parse().ok().and_then(|index: usize| items.into_iter().nth(index));
                let Some((item, _)) = item else { return self.lacks(path, outer.clone().into(), report) };
                (vec![item], rest, outer.clone())
            }
            Value::Object(mut fields) => {
                if let (true, Err(invalid)) = (self.uses_geometry, check_collection(&fields)) {
                    return report(Err(invalid));
                }
                let (step, rest) = if fields.get(path).is_some() { (path, None) } else { (step, rest) };
                let is_inner =
                    |(name, value): &mut (Cow<'a, str>, Value<'a>)| (step == "*" || name == step) && is_nested(value);
                let inner = Vec::from_iter(fields.0.extract_if(.., is_inner).map(|(_, value)| value));
                let Some(enclosing) = self.enclosing(&fields, outer) else { return report(Err(too_much())) };
                if inner.is_empty() && (step != "*" || !fields.0.is_empty()) {
                    return self.lacks(path, Item { own: fields, outer: enclosing, is_feature: false }, report);
                }
                (inner, rest, enclosing)
            }
            Value::Json(_) | Value::Text(_) => return self.lacks(path, outer.clone().into(), report),
        };
        inner.into_iter().for_each(|value| self.follow(value, rest, &outer, report));
    }

    /// A document of another sort is no error if the condition leaves it out.
    fn lacks<'a>(&self, path: &str, found: Item<'a>, report: &mut dyn FnMut(Unpacked<'a>)) {
        let why =
            || Cause::Syntax.because(format!("there is no array or object at {}, where `each` leads", quoted(path)));
        report(if self.passes(&found) { Err(why()) } else { Ok(None) });
    }

    #[inline]
    fn item<'a>(&mut self, mut value: Value<'a>, outer: &Fields<'a>) -> Unpacked<'a> {
        value.open()?;
        let own = match value {
            Value::Object(fields) => fields,
            Value::Array(items) => {
                Fields((0_u32..).zip(items).map(|(at, (item, _))| (at.to_string().into(), item)).collect())
            }
            _ => return Err(Cause::Syntax.because("an event must be an object, or an array of its values")),
        };
        let is_feature = has_type(&own, "Feature") && own.get("lat").is_none();
        let outer = match (is_feature, outer.0.is_empty()) {
            (false, true) => Fields::default(),
            (false, false) => self.enclosing(&Fields::default(), outer).ok_or_else(too_much)?,
            (true, _) => self.enclosing(&own, outer).ok_or_else(too_much)?,
        };
        let mut item = Item { own, outer, is_feature };
        let mut has_point = Ok(());
        if is_feature {
            has_point = check_collection(&item.own).and(flatten_feature(&mut item.own));
        }
        if !self.passes(&item) {
            return Ok(None);
        }
        has_point.or_else(|invalid| if self.uses_geometry { Err(invalid) } else { Ok(()) }).map(|()| Some(item))
    }

    fn passes(&self, item: &Item<'_>) -> bool {
        let Some((condition, paths)) = &self.condition else { return true };
        let values = Vec::from_iter(paths.iter().map(|path| item.at(path)));
        condition.passes(|field| match &values[field] {
            None => condition::Value::Null,
            Some(Value::Json(json)) => condition::Value::from_json(Some(json)),
            Some(Value::Text(text)) if self.is_untyped => cell(text, self.has_decimal_commas),
            Some(Value::Text(text)) => condition::Value::Text(Cow::Borrowed(text)),
            Some(Value::Object(_) | Value::Array(_)) => condition::Value::Other,
        })
    }
}

/// A condition compares a text that holds a number as one, so that can stay text.
fn cell(text: &str, has_decimal_commas: bool) -> condition::Value<'_> {
    let is_digits = |part: &str| part.trim_start_matches('-').parse::<u64>().is_ok();
    match text {
        "" => condition::Value::Null,
        _ if text.eq_ignore_ascii_case("true") => condition::Value::Boolean(true),
        _ if text.eq_ignore_ascii_case("false") => condition::Value::Boolean(false),
        _ if text.split_once(',').is_some_and(|(whole, part)| {
            is_digits(whole) && is_digits(part) && (has_decimal_commas || part.len() != 3)
        }) =>
        {
            condition::Value::Text(text.replace(',', ".").into())
        }
        _ => condition::Value::Text(text.into()),
    }
}

fn is_nested(value: &Value<'_>) -> bool {
    matches!(value.opening(), b'{' | b'[')
}

#[inline]
fn has_type(fields: &Fields<'_>, name: &str) -> bool {
    fields.get("type").and_then(Value::scalar).is_some_and(|own| own == name)
}

/// The GeoJSON of 2008 could name another reference system.
pub fn check_collection(fields: &Fields<'_>) -> Result<(), Invalid> {
    let is_geojson = has_type(fields, "FeatureCollection") || has_type(fields, "Feature");
    let name = is_geojson.then(|| fields.at("crs.properties.name")?.scalar()).flatten();
    name.map_or(Ok(()), |name| check_crs(&name))
}

fn too_much() -> Invalid {
    let mib = MAX_COPIED_BYTES >> 20;
    Cause::TooLarge
        .because(format!("the events of this record repeat over {mib} MiB of what encloses them: send fewer in one"))
}
