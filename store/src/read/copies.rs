//! Events that are copied out from under the lock on the objects, to be worked on without it.

use hexwake_model::EventRef;

use crate::format::block::Row;

/// With this much text, the lock should be let go.
const FULL_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Copies {
    /// Each with where its kind, its id and its attributes start and end in the text.
    rows: Vec<(Row, [usize; 4])>,
    text: String,
}

impl Copies {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.text.clear();
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= FULL_BYTES
    }

    pub fn push(&mut self, row: Row, (kind, id): (&str, &str), attrs: &str) {
        let bounds = ["", kind, id, attrs].map(|text| {
            self.text.push_str(text);
            self.text.len()
        });
        self.rows.push((row, bounds));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Row, EventRef<'_>)> {
        self.rows.iter().map(|(row, bounds)| {
            let [kind, id, attrs] = [0, 1, 2].map(|part| &self.text[bounds[part]..bounds[part + 1]]);
            (*row, EventRef { kind, id, ts_ms: row.ts_ms, point: row.point, attrs })
        })
    }
}
