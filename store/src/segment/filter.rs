//! Tests a condition against a segment's columns, without putting any event's attributes together.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hexwake_batch::{Layout, Slot};
use hexwake_model::attrs;
use hexwake_model::condition::{Clause, Condition, Known, Value};
use hexwake_model::stored::{AttrsColumn, AttrsLayout};

use super::Index;
use crate::Result;
use crate::format::segment::columns::{Columns, SchemaRef};
use crate::format::segment::run::Places;
use crate::format::segment::{Bounds, MAX_EVENTS, MISFIT, RunInfo, decode_bounds};

/// Where one layout has the value of one of the condition's fields.
#[derive(Clone, Copy)]
enum Location {
    /// Missing or null.
    Nowhere,
    Object,
    Column(u32),
    /// This column has the attributes as a whole.
    Within(u32),
}

impl Location {
    fn of((layout, typed): (&AttrsLayout, &Arc<Layout>), path: &[String]) -> Self {
        match typed.find(path) {
            _ if typed.is_opaque() => Self::Within(layout.columns[0]),
            Slot::Nowhere => Self::Nowhere,
            Slot::Object => Self::Object,
            Slot::Value(place) => Self::Column(layout.columns[place]),
        }
    }

    fn column(self) -> Option<u32> {
        if let Self::Column(column) | Self::Within(column) = self { Some(column) } else { None }
    }
}

/// Testing a dictionary's entry costs about this much less than reading a run.
const ENTRIES_PER_RUN: usize = 8;

/// One clause of the condition.
struct Test<'a> {
    clause: Clause<'a>,
    fields: Vec<usize>,
    /// For a clause with one field: outcomes by the low bits of a stored value, with that value and what it is of.
    outcomes: Box<[(i64, u32, bool); 1024]>,
}

pub struct Filter<'a> {
    condition: &'a Condition,
    tests: Vec<Test<'a>>,
    index: &'a Index<'a>,
    schema: SchemaRef<'a>,
    /// By layout, from that of no attributes on, and then by field.
    locations: Vec<Vec<Location>>,
    needed: FixedBitSet,
}

impl<'a> Filter<'a> {
    pub fn new(condition: &'a Condition, index: &'a Index<'a>) -> Result<Self> {
        let (fields, schema) = (condition.fields(), index.schema()?);
        let of_layout = |layout| fields.iter().map(|path| Location::of(layout, path)).collect();
        let mut locations = vec![vec![Location::Nowhere; fields.len()]];
        locations.extend(schema.layouts.iter().zip(schema.typed).map(of_layout));
        let needed = locations.iter().flatten().filter_map(|location| Some(location.column()? as usize)).collect();
        let test =
            |clause: Clause<'a>| Test { clause, fields: clause.fields(), outcomes: Box::new([(0, 0, false); _]) };
        Ok(Self { condition, tests: condition.clauses().map(test).collect(), index, schema, locations, needed })
    }

    /// Set if the condition goes by one column alone, and by null for the events that lack it.
    pub fn only_column(&self) -> Option<u32> {
        let is_plain = |locations: &Vec<_>| matches!(locations[..], [Location::Nowhere | Location::Column(_)]);
        let column = self.needed.minimum().filter(|_| self.needed.count_ones(..) == 1)?;
        self.locations.iter().all(is_plain).then_some(column as u32)
    }

    /// Whether an event passes that has this whole number or this place in the dictionary there, or else no value.
    pub fn passes_with(&self, column: u32, value: Option<i64>) -> bool {
        let column = &self.schema.columns[column as usize];
        self.condition.passes(|_| match value {
            None => Value::Null,
            Some(digits) if column.is_number => Value::from_digits(digits, 0),
            Some(place) => Value::from_json(column.dictionary.get(place as usize).map(String::as_str)),
        })
    }

    pub(super) fn needs(&self, column: u32) -> bool {
        self.needed.contains(column as usize)
    }

    /// Drops the runs in which, by their keys and the bounds of their values, no event can pass.
    pub fn narrow(&self, runs: &mut Vec<RunInfo>) -> Result<()> {
        for test in &self.tests {
            if let Some(passing) = self.runs_by_dictionary(test, ENTRIES_PER_RUN * runs.len())? {
                runs.retain(|run| passing.contains(run.number as usize));
            }
        }
        let fields = (0..self.condition.fields().len()).map(|field| self.known_by_run(field));
        let known = fields.collect::<Result<Vec<_>>>()?;
        if known.iter().any(|known| !known.is_empty()) {
            let of_run = |run: u32, field: usize| known[field].get(run as usize).copied().unwrap_or(Known::Nothing);
            runs.retain(|run| self.condition.may_pass(|field| of_run(run.number, field)));
        }
        Ok(())
    }

    fn columns_of(&self, field: usize) -> Vec<&'a AttrsColumn> {
        let numbers = self.locations.iter().filter_map(|locations| Some(locations[field].column()? as usize));
        FixedBitSet::from_iter(numbers).ones().map(|number| &self.schema.columns[number]).collect()
    }

    /// The runs that may pass a test of one field whose values are in a dictionary. `None` for any other test.
    fn runs_by_dictionary(
        &self,
        Test { clause, fields, .. }: &Test<'_>,
        max_entries: usize,
    ) -> Result<Option<FixedBitSet>> {
        let &[field] = &fields[..] else { return Ok(None) };
        let &[column] = &self.columns_of(field)[..] else { return Ok(None) };
        if column.is_number
            || column.bounds.is_none()
            || column.dictionary.len() > max_entries
            || self.locations.iter().any(|locations| matches!(locations[field], Location::Within(_)))
            || [Value::Null, Value::Other].iter().any(|value| clause.passes(|_| value.clone()))
        {
            return Ok(None);
        }
        let entries = (0..).zip(&column.dictionary).filter(|(_, json)| clause.passes(|_| Value::from_json(Some(json))));
        // Any value outside the dictionary may pass.
        let passing = Vec::from_iter([-1].into_iter().chain(entries.map(|(place, _)| place)));
        let may_pass = |bounds: &Bounds| {
            passing
                .get(passing.partition_point(|place| *place < bounds.least))
                .is_some_and(|place| *place <= bounds.most)
        };
        let all = decode_bounds(self.index.section(column.bounds, &mut Vec::new())?)?;
        Ok(Some(all.filter(may_pass).map(|bounds| (bounds.run as usize).min(MAX_EVENTS)).collect()))
    }

    /// Empty if the field has other values too, since a text may hold a number.
    fn known_by_run(&self, field: usize) -> Result<Vec<Known>> {
        let columns = self.columns_of(field);
        if !columns.iter().all(|column| column.is_number) {
            return Ok(Vec::new());
        }
        let is_absent = self.locations.iter().all(|locations| matches!(locations[field], Location::Nowhere));
        let mut known = vec![if is_absent { Known::Absent } else { Known::NoNumbers }; self.index.runs()?.count];
        let mut buffer = Vec::new();
        for column in columns {
            for bounds in decode_bounds(self.index.section(column.bounds, &mut buffer)?)? {
                let (least, most) = (bounds.least as f64, bounds.most as f64);
                let known = known.get_mut(bounds.run as usize).ok_or(MISFIT)?;
                *known = match *known {
                    Known::NumbersWithin(low, high) => Known::NumbersWithin(low.min(least), high.max(most)),
                    _ => Known::NumbersWithin(least, most),
                };
            }
        }
        Ok(known)
    }

    /// Keeps the events that pass. The columns that it [needs](Self::needs) must be unpacked.
    pub(super) fn apply(&mut self, columns: &Columns, places: &mut Places) {
        let Self { condition, tests, schema, locations, .. } = self;
        let locations_at = |row: usize| &locations[columns.layouts[row] as usize];
        let value = |row: usize, field: usize| match locations_at(row)[field] {
            Location::Nowhere => Value::Null,
            Location::Object => Value::Other,
            Location::Column(column) => columns.column(column).value(row, &schema.columns[column as usize]),
            Location::Within(column) => {
                let json = columns.column(column).json(row, &schema.columns[column as usize]);
                Value::from_json(attrs::find(json, &condition.fields()[field]))
            }
        };
        for Test { clause, fields, outcomes } in tests {
            let passes = |row: usize| clause.passes(|field| value(row, field));
            if let (Some(layout), &[field]) = (columns.one_layout, &fields[..])
                && let Location::Column(number) = locations[layout as usize][field]
                // A negative one is a text that only this run has.
                && let column = columns.column(number)
                && (schema.columns[number as usize].is_number || column.values.iter().all(|place| *place >= 0))
            {
                let (values, source) = (&column.values[..], (number + 1) << 4 | column.scale);
                places.keep(|row| {
                    let known = &mut outcomes[values[row] as usize % 1024];
                    if (known.0, known.1) != (values[row], source) {
                        *known = (values[row], source, passes(row));
                    }
                    known.2
                });
                continue;
            }
            // A status or a driver seldom changes from one event to the next.
            let mut last: Option<(usize, bool)> = None;
            places.keep(|row| {
                let is_like = |other: usize| {
                    let named = fields.iter().filter_map(|field| locations_at(row)[*field].column());
                    columns.layouts[other] == columns.layouts[row]
                        && named.map(|number| &columns.column(number).values).all(|values| values[other] == values[row])
                };
                let known = last.filter(|(other, _)| is_like(*other));
                last.insert(known.unwrap_or_else(|| (row, passes(row)))).1
            });
        }
    }
}
