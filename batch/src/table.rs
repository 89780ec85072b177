//! Attributes as the typed columns of a table.
//!
//! Each top-level key is one column, so that the table can be read back as the same attributes.

use foldhash::HashMap;
use hexwake_model::attrs::{members, unquote};
use hexwake_model::columns::{Column, ColumnType, MAX_COLUMNS, column_name, type_of_digits, type_of_json};
use hexwake_model::stored::KeyTypes;

use crate::layout::ByLayout;
use crate::{AttrsRef, Value};

/// The keys of some events, with the sorts of values that each has.
#[derive(Default)]
pub struct Survey {
    /// It takes no new key once it has one more than [`MAX_COLUMNS`].
    keys: HashMap<String, u32>,
    /// What has yet to be added to those: the sorts of each value of a layout.
    recent: ByLayout<Vec<u32>>,
}

impl Survey {
    #[inline]
    pub fn add(&mut self, attrs: AttrsRef<'_>) {
        let Some(layout) = attrs.layout else { return };
        if self.recent.is_full() {
            self.settle();
        }
        let sorts = self.recent.get(layout, || vec![0; layout.value_count()]);
        for (types, value) in sorts.iter_mut().zip(attrs.values()) {
            *types |= match value {
                Value::Number { digits, decimals } => type_of_digits(digits, decimals),
                Value::Other(json) => type_of_json(json),
            };
        }
    }

    pub fn add_key(&mut self, key: &str, types: u32) {
        if let Some(known) = self.keys.get_mut(key) {
            *known |= types;
        } else if self.keys.len() <= MAX_COLUMNS {
            self.keys.insert(key.into(), types);
        }
    }

    fn settle(&mut self) {
        for (layout, sorts) in self.recent.drain() {
            for (key, value, places) in layout.members() {
                // Nulls and objects show in the skeleton.
                let is_mark = value.len() == 1;
                self.add_key(key, if is_mark { sorts[places.start] } else { type_of_json(value.as_bytes()) });
            }
        }
    }

    /// In order.
    pub fn into_keys(mut self) -> Vec<KeyTypes> {
        self.settle();
        let mut keys = Vec::from_iter(self.keys.into_iter().map(|(key, types)| KeyTypes { key, types }));
        keys.sort_unstable_by(|a, b| unquote(&a.key).cmp(&unquote(&b.key)));
        keys
    }

    /// `None` if there are more than [`MAX_COLUMNS`].
    pub fn into_table(self) -> Option<Table> {
        let column = |KeyTypes { key, types }| Column {
            name: column_name(&unquote(&key)).into(),
            key,
            r#type: ColumnType::of(types),
        };
        let columns = Vec::from_iter(self.into_keys().into_iter().map(column));
        let places = columns.iter().zip(0..).map(|(column, place)| (column.key.clone(), place)).collect();
        (columns.len() <= MAX_COLUMNS).then_some(Table { columns, places, ..Table::default() })
    }
}

/// The columns for the attributes of some events, in the order of their keys.
#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
    /// By key.
    places: HashMap<String, usize>,
    /// The column of each value. `None` for a layout with an object in it, which goes by way of its JSON.
    by_layout: ByLayout<Option<Vec<usize>>>,
    json: String,
}

impl Table {
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Whether each value of these events has a column that can take it.
    pub fn fits<'a>(&self, all: impl IntoIterator<Item = AttrsRef<'a>>) -> bool {
        let mut survey = Survey::default();
        all.into_iter().for_each(|attrs| survey.add(attrs));
        survey.settle();
        survey.keys.len() <= MAX_COLUMNS
            && survey.keys.iter().all(|(key, types)| {
                self.places.get(key).map_or(*types == 0, |place| self.columns[*place].r#type.takes(*types))
            })
    }

    /// Shows `take` each value that is not null, with its column's place. The attributes must [fit](Self::fits).
    #[inline]
    pub fn split(&mut self, attrs: AttrsRef<'_>, mut take: impl FnMut(usize, Value<'_>)) {
        let Some(layout) = attrs.layout else { return };
        if self.by_layout.is_full() {
            self.by_layout.drain();
        }
        let places = self.by_layout.get(layout, || {
            let present = layout.members().filter(|(_, value, _)| *value != "null");
            present.map(|(key, value, _)| (value.len() == 1).then(|| self.places[key])).collect()
        });
        match places {
            Some(places) => places.iter().zip(attrs.values()).for_each(|(place, value)| take(*place, value)),
            None => members(attrs.json_in(&mut self.json))
                .filter(|(_, value)| *value != "null")
                .for_each(|(key, value)| take(self.places[key], Value::Other(value.as_bytes()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Attrs;

    fn with<T>(json: &str, call: impl FnOnce(AttrsRef<'_>) -> T) -> T {
        let mut attrs = Attrs::default();
        let number = attrs.push_json(json);
        call(attrs.get(number))
    }

    fn table(all: impl IntoIterator<Item = String>) -> Option<Table> {
        let mut survey = Survey::default();
        all.into_iter().for_each(|json| with(&json, |attrs| survey.add(attrs)));
        survey.into_table()
    }

    #[test]
    fn a_column_has_the_narrowest_type_that_keeps_all_its_values() {
        use ColumnType::*;
        for (values, expected) in [
            ("1 -2 null", Integer),
            ("1 9223372036854775807", Integer),
            ("1 2.0 1e3 9007199254740992", Float),
            ("1.5 9007199254740993", Text),
            ("9223372036854775808", Text),
            ("1e999", Text),
            ("true null", Boolean),
            ("true 1", Text),
            ("\"1\" 1", Text),
            ("[1] {\"a\":1}", Json),
            ("[1] 1", Text),
            ("null", Text),
        ] {
            let table = table(values.split(' ').map(|value| format!(r#"{{"a":{value}}}"#))).unwrap();
            assert_eq!(table.columns()[0].r#type, expected, "{values}");
            assert!(values.split(' ').all(|value| expected.holds(value)), "{values}");
        }
    }

    #[test]
    fn what_a_table_has_not_seen_does_not_fit() {
        let mut table = table([r#"{"b":1}"#.into(), r#"{"a":"x"}"#.into()]).unwrap();
        for (json, expected) in
            [(r#"{"a":2,"b":3,"c":null}"#, "0=2 1=3 "), (r#"{"a":{"c":2},"b":3}"#, r#"0={"c":2} 1=3 "#)]
        {
            let mut cells = Vec::new();
            with(json, |attrs| {
                assert!(table.fits([attrs]));
                table.split(attrs, |place, value| {
                    cells.extend(format!("{place}=").bytes());
                    value.write_json(&mut cells);
                    cells.push(b' ');
                });
            });
            assert_eq!(cells, expected.as_bytes());
        }
        assert!([r#"{"b":1.5}"#, r#"{"c":1}"#].into_iter().all(|json| with(json, |attrs| !table.fits([attrs]))));
    }

    #[test]
    fn columns_are_bounded() {
        let with_keys = |count| table((0..count).map(|key| format!(r#"{{"{key}":1}}"#)));
        assert!(with_keys(MAX_COLUMNS).is_some() && with_keys(MAX_COLUMNS + 1).is_none() && with_keys(5000).is_none());
    }
}
