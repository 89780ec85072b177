//! Splits attributes into a layout, which is their keys, and values, which go into a column for each key and type.
//!
//! Plain decimal numbers are stored as numbers. Any other value is stored as its JSON: in the column's dictionary while
//! that has room, and otherwise in the run. Attributes with too many keys, or with new ones once the segment has too
//! many, are one such value as a whole. So all of them come back digit for digit.

use foldhash::HashMap;
use hexwake_model::attrs::{members, value_len};
use hexwake_model::stored::{AttrsColumn, AttrsLayout};

/// What stands for a value in a skeleton. JSON never has these bytes.
pub const OTHER: u8 = 1;
const DECIMAL: u8 = 2;
/// Too long to be given decimals without overflow, so it has a column of its own.
const LONG_INTEGER: u8 = 3;

/// The layout of events without attributes. The others are numbered from 1.
pub const NO_ATTRS: u32 = 0;
pub const MAX_DECIMALS: u32 = 9;
const MAX_LAYOUTS: usize = 4096;
const MAX_COLUMNS: usize = 1024;
const MAX_VALUES: usize = 256;
/// For all skeletons, and again for all dictionaries. They are read whole whenever the segment is opened.
const MAX_TEXT_BYTES: usize = 2 << 20;
const MAX_DICTIONARY_ENTRIES: usize = 4096;

#[inline]
pub fn is_mark(byte: u8) -> bool {
    (OTHER..=LONG_INTEGER).contains(&byte)
}

#[derive(Debug, Clone, Copy)]
pub enum Cell {
    /// With how many of its digits follow the point.
    Number { digits: i64, decimals: u32 },
    /// Where the value is in the event's JSON.
    Other { start: usize, end: usize },
}

/// `None` for a value that its digits and decimals would not spell the same again.
#[inline]
fn number(value: &[u8]) -> Option<(u8, Cell)> {
    let unsigned = value.strip_prefix(b"-").unwrap_or(value);
    if unsigned.len() > 18 {
        return None;
    }
    let mut digits = 0_i64;
    let mut point = unsigned.len();
    for (at, byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' => point = at,
            _ => return None,
        }
    }
    let decimals = unsigned.len().saturating_sub(point + 1) as u32;
    let negative = unsigned.len() < value.len();
    let mark = match (point, decimals) {
        _ if negative && digits == 0 => return None,
        (..=9, ..=MAX_DECIMALS) => DECIMAL,
        (_, 0) => LONG_INTEGER,
        _ => return None,
    };
    Some((mark, Cell::Number { digits: if negative { -digits } else { digits }, decimals }))
}

/// The layouts and columns of a segment that is being written.
#[derive(Default)]
pub struct Schema {
    pub layouts: Vec<AttrsLayout>,
    pub columns: Vec<AttrsColumn>,
    /// The values of the attributes that were split last.
    pub cells: Vec<Cell>,
    skeleton: Vec<u8>,
    layout_numbers: HashMap<Vec<u8>, u32>,
    /// By the keys that lead to it, followed by its mark.
    column_numbers: HashMap<String, u32>,
    /// By column: each entry's place in the dictionary.
    entries: Vec<HashMap<String, u32>>,
    skeleton_bytes: usize,
    dictionary_bytes: usize,
}

impl Schema {
    /// Returns the layout's number, and leaves the values in `cells`.
    #[inline]
    pub fn split(&mut self, json: &str) -> u32 {
        self.cells.clear();
        if json.is_empty() {
            return NO_ATTRS;
        }
        self.skeleton.clear();
        let bytes = json.as_bytes();
        let mut at = 0;
        let mut copied = 0;
        while let Some(byte) = bytes.get(at) {
            if *byte != b'"' {
                at += 1;
                continue;
            }
            // A key, and after its colon a value.
            at += value_len(&bytes[at..]) + 1;
            if !matches!(bytes.get(at), None | Some(b'{' | b'n')) {
                let end = at + value_len(&bytes[at..]);
                let (mark, cell) = number(&bytes[at..end]).unwrap_or((OTHER, Cell::Other { start: at, end }));
                self.skeleton.extend_from_slice(&bytes[copied..at]);
                self.skeleton.push(mark);
                self.cells.push(cell);
                (at, copied) = (end, end);
            }
        }
        self.skeleton.extend_from_slice(&bytes[copied..]);
        self.layout_numbers.get(&self.skeleton).copied().unwrap_or_else(|| self.add_layout(json.len()))
    }

    #[cold]
    fn add_layout(&mut self, json_bytes: usize) -> u32 {
        let has_room = self.cells.len() <= MAX_VALUES
            && self.layouts.len() < MAX_LAYOUTS
            && self.columns.len() < MAX_COLUMNS
            && self.skeleton_bytes < MAX_TEXT_BYTES;
        if !has_room {
            self.skeleton = vec![OTHER];
            self.cells = vec![Cell::Other { start: 0, end: json_bytes }];
        }
        if let Some(number) = self.layout_numbers.get(&self.skeleton) {
            return *number;
        }
        let skeleton = String::from_utf8(self.skeleton.clone()).expect("it was cut at ASCII");
        let mut columns = Vec::new();
        self.find_columns(&skeleton, "", &mut columns);
        self.skeleton_bytes += skeleton.len();
        self.layouts.push(AttrsLayout { skeleton, columns });
        *self.layout_numbers.entry(self.skeleton.clone()).or_insert(self.layouts.len() as u32)
    }

    fn find_columns(&mut self, part: &str, path: &str, found: &mut Vec<u32>) {
        match part.as_bytes() {
            [mark] if is_mark(*mark) => {
                let next = self.columns.len() as u32;
                let column = *self.column_numbers.entry([path, part].concat()).or_insert(next);
                if column == next {
                    self.columns.push(AttrsColumn { is_number: *mark != OTHER, ..AttrsColumn::default() });
                    self.entries.push(HashMap::default());
                }
                found.push(column);
            }
            _ => members(part).for_each(|(key, value)| self.find_columns(value, &[path, key].concat(), found)),
        }
    }

    /// The value's place in its column's dictionary, unless that has no room for it.
    #[inline]
    pub fn entry(&mut self, column: u32, value: &str) -> Option<u32> {
        let entries = &mut self.entries[column as usize];
        if let Some(place) = entries.get(value) {
            return Some(*place);
        }
        let place = entries.len();
        if place >= MAX_DICTIONARY_ENTRIES || self.dictionary_bytes + value.len() > MAX_TEXT_BYTES {
            return None;
        }
        self.dictionary_bytes += value.len();
        self.columns[column as usize].dictionary.push(value.into());
        Some(*entries.entry(value.into()).or_insert(place as u32))
    }
}
