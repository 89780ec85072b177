//! Tests a condition against a segment's columns, without putting any event's attributes together.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hexwake_batch::{Layout, Row, Slot};
use hexwake_model::attrs;
use hexwake_model::condition::{Condition, Known, Value};
use hexwake_model::stored::AttrsLayout;

use super::Index;
use crate::Result;
use crate::format::segment::columns::{Columns, SchemaRef};
use crate::format::segment::{MISFIT, RunInfo, decode_bounds};

/// Where one layout has the value of one of the condition's fields.
#[derive(Clone, Copy)]
enum Place {
    /// Missing or null.
    Nowhere,
    Object,
    Column(u32),
    /// This column has the attributes as a whole.
    Within(u32),
}

impl Place {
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

pub struct Filter<'a> {
    condition: &'a Condition,
    index: &'a Index<'a>,
    schema: SchemaRef<'a>,
    /// By layout, from that of no attributes on, and then by field.
    places: Vec<Vec<Place>>,
    needed: FixedBitSet,
}

impl<'a> Filter<'a> {
    pub fn new(condition: &'a Condition, index: &'a Index<'a>) -> Result<Self> {
        let (fields, schema) = (condition.fields(), index.schema()?);
        let mut places = vec![vec![Place::Nowhere; fields.len()]];
        places.extend(
            schema
                .layouts
                .iter()
                .zip(schema.typed)
                .map(|layout| fields.iter().map(|path| Place::of(layout, path)).collect()),
        );
        let needed = places.iter().flatten().filter_map(|place| Some(place.column()? as usize)).collect();
        Ok(Self { condition, index, schema, places, needed })
    }

    pub(super) fn needs(&self, column: u32) -> bool {
        self.needed.contains(column as usize)
    }

    /// Drops the runs in which, by their keys and the bounds of their numbers, no event can pass.
    pub fn narrow(&self, runs: &mut Vec<RunInfo>) -> Result<()> {
        let fields = (0..self.condition.fields().len()).map(|field| self.known_by_run(field));
        let known = fields.collect::<Result<Vec<_>>>()?;
        runs.retain(|run| {
            self.condition.may_pass(|field| known[field].get(run.number as usize).copied().unwrap_or(Known::Nothing))
        });
        Ok(())
    }

    /// Empty if the field has other values too, since a text may hold a number.
    fn known_by_run(&self, field: usize) -> Result<Vec<Known>> {
        let numbers: FixedBitSet =
            self.places.iter().filter_map(|places| Some(places[field].column()? as usize)).collect();
        let columns = || numbers.ones().map(|number| &self.schema.columns[number]);
        if !columns().all(|column| column.is_number) {
            return Ok(Vec::new());
        }
        let is_absent = self.places.iter().all(|places| matches!(places[field], Place::Nowhere));
        let mut known = vec![if is_absent { Known::Absent } else { Known::NoNumbers }; self.index.runs()?.count];
        let mut buffer = Vec::new();
        for column in columns() {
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

    pub(super) fn apply(&self, columns: &Columns, rows: &mut Vec<Row>) {
        let schema = self.schema;
        let mut last: Option<(usize, bool)> = None;
        rows.retain(|row| {
            let row = row.attrs as usize;
            let places = &self.places[columns.layouts[row] as usize];
            // A status or a driver seldom changes from one event to the next.
            let is_like = |other: usize| {
                let mut named = places.iter().filter_map(|place| place.column());
                columns.layouts[other] == columns.layouts[row]
                    && named.all(|column| columns.stored(other, column) == columns.stored(row, column))
            };
            let value = |field: usize| match places[field] {
                Place::Nowhere => Value::Null,
                Place::Object => Value::Other,
                Place::Column(column) => columns.value(row, column, schema),
                Place::Within(column) => {
                    Value::from_json(attrs::find(columns.json(row, column, schema), &self.condition.fields()[field]))
                }
            };
            let known = last.filter(|(other, _)| is_like(*other));
            last.insert(known.unwrap_or_else(|| (row, self.condition.passes(value)))).1
        });
    }
}
