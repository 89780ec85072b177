//! The first rows of a file, and their columns.

use std::collections::HashSet;

use hexwake_decode::{Fields, Item, Value, position};
use hexwake_model::columns::FIXED;
use hexwake_model::quoted;

use crate::cells::is_exported_time;
use crate::names::{LAT, Role, list, plain};
use crate::{Options, Result, unclear};

const MAX_PATH_DEPTH: usize = 4;
/// The answer of an API may wrap its list in many objects.
const MAX_LIST_DEPTH: usize = 12;
const MAX_COLUMNS: usize = 2000;

/// The dotted paths of a row's values, into objects and short arrays.
fn add_paths(prefix: &str, fields: &mut Fields<'_>, depth: usize, paths: &mut (Vec<String>, HashSet<String>)) {
    for (name, value) in fields.0.iter_mut().filter(|(name, _)| depth > 0 || name != "attrs") {
        let mut found = vec![format!("{prefix}{name}")];
        match value.open() {
            Ok(Value::Object(inner)) if depth < MAX_PATH_DEPTH => {
                add_paths(&format!("{}.", found.remove(0)), inner, depth + 1, paths)
            }
            Ok(Value::Array(items)) => {
                found = (0..items.len().min(3)).map(|index| format!("{prefix}{name}.{index}")).collect()
            }
            _ => {}
        }
        let (in_order, known) = &mut *paths;
        found.retain(|path| !known.contains(path) && known.len() < MAX_COLUMNS && known.insert(path.clone()));
        in_order.append(&mut found);
    }
}

fn paths_of<'a, 'f: 'a>(rows: impl Iterator<Item = &'a Fields<'f>>) -> Vec<String> {
    let mut paths = Default::default();
    rows.for_each(|row| add_paths("", &mut row.clone(), 0, &mut paths));
    paths.0
}

pub struct Sample<'a> {
    pub rows: &'a [Item<'static>],
    /// The events' own.
    pub columns: Vec<String>,
    /// Those of what encloses the events.
    pub outer: Vec<String>,
    /// The user has said that these mean nothing.
    dropped: &'a [String],
    is_table: bool,
}

impl<'a> Sample<'a> {
    pub fn new(rows: &'a [Item<'static>], is_table: bool, options: &'a Options) -> Self {
        let columns = paths_of(rows.iter().map(|row| &row.own));
        let outer = paths_of(rows.iter().map(|row| &row.outer));
        Self { rows, columns, outer, dropped: &options.attributes.drop, is_table }
    }

    pub fn text(row: &Item<'_>, column: &str) -> Option<String> {
        Some(row.at(column)?.scalar()?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Without the empty ones.
    pub fn values(&self, column: &str) -> Vec<String> {
        self.each_value(column).collect()
    }

    fn each_value(&self, column: &str) -> impl Iterator<Item = String> {
        // A table has it in the same place in every row, which spares a search among hundreds.
        let place = self.columns.iter().position(|own| own == column).filter(|_| self.is_table);
        self.rows.iter().filter_map(move |row| match place.and_then(|place| row.own.0.get(place)) {
            Some((name, Value::Text(text))) if name == column => {
                Some(text.trim().to_owned()).filter(|it| !it.is_empty())
            }
            _ => Self::text(row, column),
        })
    }

    /// Whether it has values, and all pass.
    pub fn all(&self, column: &str, test: impl Fn(&str) -> bool) -> bool {
        let mut values = self.each_value(column).peekable();
        values.peek().is_some() && values.all(|text| test(&text))
    }

    /// Whether most of its values pass. A row of units or a stray cell then changes nothing.
    pub fn mostly(&self, column: &str, test: impl Fn(&str) -> bool) -> bool {
        let values = self.values(column);
        values.iter().filter(|text| test(text)).count() * 2 > values.len()
    }

    /// Whether Hexwake seems to have written it, given that it has Hexwake's columns. Parquet keeps no form of times.
    pub fn is_export(&self) -> bool {
        let is_in_order = self.columns.iter().zip(FIXED).all(|(column, fixed)| column == fixed);
        self.all("ts", |text| is_exported_time(text) || is_in_order && text.ends_with('Z'))
    }

    pub fn has(&self, path: &str) -> bool {
        self.rows.iter().any(|row| row.at(path).is_some())
    }

    pub fn named(&self, name: &str) -> Option<String> {
        self.columns.iter().chain(&self.outer).find(|column| plain(column) == name).cloned()
    }

    /// The columns that are neither `used` nor dropped.
    pub fn left_over<'s>(&'s self, used: &'s [&str]) -> impl Iterator<Item = &'s String> {
        self.columns.iter().filter(|column| !used.contains(&column.as_str()) && !self.dropped.contains(column))
    }

    /// An event's own columns come before those around it.
    pub fn choose(&self, role: &Role, given: Option<&str>) -> Result<Option<String>> {
        match given {
            Some(path) if self.has(path) => Ok(Some(path.into())),
            Some(_) => role.choose(&[&self.columns[..], &self.outer].concat(), given),
            None => {
                role.choose(&self.columns, None)?.map_or_else(|| role.choose(&self.outer, None), |own| Ok(Some(own)))
            }
        }
    }

    pub fn require(&self, role: &Role, given: Option<&str>) -> Result<String> {
        self.choose(role, given)?.map_or_else(|| self.lacks(role), Ok)
    }

    pub fn lacks<T>(&self, Role { what, option, .. }: &Role) -> Result<T> {
        let or_all = if self.is_table { " or, if the file has no header, name all with --columns A,B,C" } else { "" };
        let columns = list(&self.columns);
        unclear(format!("no column looks like the {what}, among {columns}: name it with {option} COLUMN{or_all}"))
    }
}

fn has_position(fields: &Fields<'_>, options: &Options) -> bool {
    match options.position.as_deref().or(options.lat.as_deref()) {
        Some(given) => fields.at(given).is_some() || fields.0.iter().any(|(name, _)| LAT.fits(name, Some(given))),
        None => {
            paths_of([fields].into_iter()).iter().any(|path| LAT.fits(path, None))
                || fields.0.iter().any(|(name, value)| name == "geometry" || position::geometry(value).is_some())
        }
    }
}

/// What the first element of an array is.
#[derive(PartialEq)]
enum Element {
    WithPosition,
    OtherObject,
    /// An array with enough values for an event.
    Row,
}

/// The paths of the arrays that may hold events. `*` leads into an object without a position.
fn add_lists(prefix: &str, fields: &Fields<'_>, options: &Options, lists: &mut Vec<(String, Element)>) {
    for (name, value) in fields.0.iter().filter(|_| prefix.split('.').count() <= MAX_LIST_DEPTH) {
        let path = format!("{prefix}{name}");
        match value.clone().open() {
            Ok(Value::Object(inner)) => add_lists(&format!("{path}."), inner, options, lists),
            Ok(Value::Array(items)) => match items.first_mut().map(|(first, _)| first.open()) {
                Some(Ok(Value::Object(first))) if has_position(first, options) => {
                    lists.push((path, Element::WithPosition))
                }
                Some(Ok(Value::Object(first))) => {
                    lists.push((path.clone(), Element::OtherObject));
                    add_lists(&format!("{path}.*."), first, options, lists);
                }
                Some(Ok(Value::Array(values))) if values.len() > 2 => lists.push((path, Element::Row)),
                _ => {}
            },
            _ => {}
        }
    }
}

/// Where the events are in a document that is no event itself. `is_whole_file` says that it is no line or element.
pub fn find_each(document: &Fields<'_>, is_whole_file: bool, options: &Options) -> Result<Option<String>> {
    let mut lists = Vec::new();
    if !has_position(document, options) {
        add_lists("", document, options, &mut lists);
    }
    let has_any = lists.iter().any(|(_, first)| *first == Element::WithPosition);
    if let Some((path, _)) = lists.iter().find(|(_, first)| *first == Element::Row).filter(|_| !has_any) {
        return unclear(format!(
            "the rows at {0} are arrays, which name no columns: say --each {0}, and give --lat, --lon, --time and --id the \
             places of those in a row, counted from 0",
            quoted(path)
        ));
    }
    // If none seems to have positions, the one list there is still has the columns to choose from.
    let is_only = lists.len() == 1 && is_whole_file;
    lists.retain(|(_, first)| *first == Element::WithPosition || is_only);
    let mut lists = Vec::from_iter(lists.into_iter().map(|(path, _)| path));
    if lists.len() > 1 {
        return unclear(format!("the events could be in any of {}: choose with --each PATH", list(&lists)));
    }
    Ok(lists.pop())
}
