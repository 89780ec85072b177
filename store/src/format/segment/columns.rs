//! The attributes of a run: each event's layout, and then each column that those layouts have, in order.
//!
//! ```text
//! layouts                                                            a series
//! numbers   scale * 2 + has zeros | values | zeros, if it has them
//! others    texts | codes | and if there are texts: lengths | packed length * 2 + is compressed | the texts
//! ```
//!
//! A column has a value only for the events whose layouts have it. Numbers are scaled to the run's most decimals. If
//! not all have that many, `zeros` says how many zeros end each one's decimals. A code is 0 for the run's next text, 1 for
//! its last text again, and from 2 on a place in the dictionary.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hexwake_batch::{self as batch, AttrsRef, Block, Layout, MAX_DECIMALS, OTHER, Projection, is_mark};
use hexwake_model::condition::Value;
use hexwake_model::stored::{AttrsColumn, AttrsLayout};
use smallvec::SmallVec;

use super::breakdown::NO_VALUE;
use super::run::{MAX_ROWS, Places};
use super::schema::{NO_ATTRS, Schema};
use super::{MISFIT, decompress};
use crate::Result;
use crate::format::column::{Reader, put_varint};
use crate::format::series::{Encoder, Series};

const NEXT_TEXT: i64 = 0;
const SAME_TEXT: i64 = 1;
const FIRST_ENTRY: i64 = 2;
/// Below this, zstd's own header would take most of what it saves.
const MIN_BYTES_TO_COMPRESS: usize = 96;

#[derive(Default)]
struct Buffer {
    /// Digits, or codes.
    values: Vec<i64>,
    /// Each number's decimals, or each text's length.
    sizes: Vec<i64>,
    texts: Vec<u8>,
    /// The last value that is no number, and its code if it comes again. An object's next event most often has it too.
    last: (Vec<u8>, i64),
}

/// The attributes of a run that is being written.
#[derive(Default)]
pub struct Builder {
    layouts: Vec<i64>,
    /// In the order of the columns' numbers.
    buffers: Vec<(u32, Buffer)>,
}

impl Builder {
    #[inline]
    pub fn push(&mut self, attrs: AttrsRef<'_>, schema: &mut Schema) {
        match attrs.layout.map(|layout| schema.number_of(layout)) {
            None => self.layouts.push(NO_ATTRS.into()),
            Some(Some(layout)) => self.push_values(layout, attrs.values(), schema),
            Some(None) => {
                let json = attrs.to_json();
                self.push_values(schema.opaque_layout(), [batch::Value::Other(json.as_bytes())].into_iter(), schema);
            }
        }
    }

    #[inline]
    fn push_values<'a>(&mut self, layout: u32, values: impl Iterator<Item = batch::Value<'a>>, schema: &mut Schema) {
        self.layouts.push(layout.into());
        let mut likely = 0;
        for (place, value) in values.enumerate() {
            let column = schema.layouts[layout as usize - 1].columns[place];
            if self.buffers.get(likely).is_none_or(|(number, _)| *number != column) {
                likely = self.buffers.binary_search_by_key(&column, |(number, _)| *number).unwrap_or_else(|at| {
                    self.buffers.insert(at, (column, Buffer::default()));
                    at
                });
            }
            let buffer = &mut self.buffers[likely].1;
            match value {
                batch::Value::Number { digits, decimals } => {
                    buffer.values.push(digits);
                    buffer.sizes.push(decimals.into());
                }
                batch::Value::Other(json) => buffer.add_other(json, |json| schema.entry(column, json)),
            }
            likely += 1;
        }
    }

    /// For each event, its whole number or its place in the dictionary. Empty if the run lacks the column, and `None` if that has
    /// another value.
    pub fn plain_values(&self, column: u32, schema: &Schema) -> Option<Vec<i64>> {
        let found = self.buffers.iter().find(|(number, buffer)| *number == column && !buffer.values.is_empty());
        let Some((_, Buffer { values, sizes, .. })) = found else { return Some(Vec::new()) };
        let first = if schema.columns[column as usize].is_number { 0 } else { FIRST_ENTRY };
        if sizes.iter().any(|size| *size != 0) || values.contains(&NO_VALUE) {
            return None;
        }
        let (is_dense, mut values) = (values.len() == self.layouts.len(), values.iter().map(|value| value - first));
        let has_it = |layout: i64| {
            is_dense || layout != i64::from(NO_ATTRS) && schema.layouts[layout as usize - 1].columns.contains(&column)
        };
        Some(self.layouts.iter().map(|it| has_it(*it).then(|| values.next()).flatten().unwrap_or(NO_VALUE)).collect())
    }

    /// Empties it. `note_bounds` hears of each column, with its least and its most.
    pub fn encode(
        &mut self,
        schema: &Schema,
        encoder: &mut Encoder,
        out: &mut Vec<u8>,
        mut note_bounds: impl FnMut(u32, i64, i64),
    ) {
        encoder.put(out, &self.layouts);
        self.layouts.clear();
        self.buffers.retain(|(_, buffer)| !buffer.values.is_empty());
        for (column, buffer) in &mut self.buffers {
            let is_number = schema.columns[*column as usize].is_number;
            let (least, most) =
                if is_number { buffer.encode_numbers(encoder, out) } else { buffer.encode_others(encoder, out) };
            note_bounds(*column, least, most);
            buffer.values.clear();
            buffer.sizes.clear();
            (buffer.texts, buffer.last) = Default::default();
        }
    }
}

impl Buffer {
    #[inline]
    fn add_other(&mut self, json: &[u8], entry_of: impl FnOnce(&[u8]) -> Option<u32>) {
        let (last, code_again) = &mut self.last;
        if !self.values.is_empty() && last == json {
            return self.values.push(*code_again);
        }
        let entry = entry_of(json).map(|entry| FIRST_ENTRY + i64::from(entry));
        let is_last_text = || self.sizes.last() == Some(&(json.len() as i64)) && self.texts.ends_with(json);
        let code = entry.unwrap_or_else(|| if is_last_text() { SAME_TEXT } else { NEXT_TEXT });
        if code == NEXT_TEXT {
            self.sizes.push(json.len() as i64);
            self.texts.extend_from_slice(json);
        }
        self.values.push(code);
        json.clone_into(last);
        *code_again = code.max(SAME_TEXT);
    }

    /// Returns whole numbers that bound them.
    fn encode_numbers(&mut self, encoder: &mut Encoder, out: &mut Vec<u8>) -> (i64, i64) {
        let scale = self.sizes.iter().copied().max().unwrap_or(0);
        let has_zeros = self.sizes.iter().any(|decimals| *decimals < scale);
        if has_zeros {
            for (digits, size) in self.values.iter_mut().zip(&mut self.sizes) {
                let decimals = std::mem::replace(size, trailing_zeros(*digits, *size as u32).into());
                *digits = digits.wrapping_mul(10_i64.pow((scale - decimals) as u32));
            }
        }
        put_varint(out, (scale * 2) as u64 + u64::from(has_zeros));
        encoder.put(out, &self.values);
        if has_zeros {
            encoder.put(out, &self.sizes);
        }
        let one = 10_i64.pow(scale as u32);
        let (least, most) =
            self.values.iter().fold((i64::MAX, i64::MIN), |(least, most), value| (least.min(*value), most.max(*value)));
        (least.div_euclid(one), -(-most).div_euclid(one))
    }

    /// Returns the bounds of their places in the dictionary. A value that is not there counts as the place -1.
    fn encode_others(&self, encoder: &mut Encoder, out: &mut Vec<u8>) -> (i64, i64) {
        put_varint(out, self.sizes.len() as u64);
        encoder.put(out, &self.values);
        if !self.sizes.is_empty() {
            encoder.put(out, &self.sizes);
            let texts = &self.texts[..];
            let compressed = (texts.len() >= MIN_BYTES_TO_COMPRESS)
                .then(|| zstd::bulk::compress(texts, 1).expect("it is in memory"));
            let packed = compressed.as_deref().unwrap_or(texts);
            put_varint(out, 2 * packed.len() as u64 + u64::from(compressed.is_some()));
            out.extend_from_slice(packed);
        }
        let places = self.values.iter().map(|code| (code - FIRST_ENTRY).max(-1));
        places.fold((i64::MAX, i64::MIN), |(least, most), place| (least.min(place), most.max(place)))
    }
}

/// Among the last `decimals` digits.
fn trailing_zeros(mut digits: i64, decimals: u32) -> u32 {
    let mut zeros = 0;
    while zeros < decimals && digits % 10 == 0 {
        digits /= 10;
        zeros += 1;
    }
    zeros
}

/// A column that has been passed over.
#[derive(Default)]
struct Packed<'a> {
    scale: u32,
    values: Series<'a>,
    /// The zeros, or the lengths of the texts.
    sizes: Option<Series<'a>>,
    texts: &'a [u8],
    is_compressed: bool,
}

/// One column of a run, with a place for every event, whether or not that has a value in it.
#[derive(Default)]
pub struct Unpacked {
    number: u32,
    count: usize,
    is_unpacked: bool,
    pub scale: u32,
    /// Digits; or a place in the dictionary, or the complement of one among the texts.
    pub values: Vec<i64>,
    /// Empty if all numbers have `scale` decimals.
    zeros: Vec<i64>,
    texts: String,
    /// Where each text starts, and where the last ends.
    text_bounds: Vec<usize>,
}

/// The attributes of a run that is being read. It keeps its buffers from one run to the next.
#[derive(Default)]
pub struct Columns {
    /// By event.
    pub layouts: Vec<i64>,
    /// Set if all have the same.
    pub one_layout: Option<i64>,
    /// The first `used` are this run's, in the order of their numbers.
    columns: Vec<Unpacked>,
    used: usize,
}

/// The layouts and the columns of a segment.
#[derive(Clone, Copy)]
pub struct SchemaRef<'a> {
    pub layouts: &'a [AttrsLayout],
    /// The same, as events have them.
    pub typed: &'a [Arc<Layout>],
    pub columns: &'a [AttrsColumn],
}

impl<'a> SchemaRef<'a> {
    /// What the rest of this file takes for granted.
    pub fn is_valid(self) -> bool {
        self.layouts.iter().all(|layout| {
            let mut distinct = layout.columns.clone();
            distinct.sort_unstable();
            distinct.dedup();
            let marks = || layout.skeleton.bytes().filter(|byte| is_mark(*byte));
            let fits = |(mark, number): (u8, &u32)| {
                self.columns.get(*number as usize).is_some_and(|column| column.is_number == (mark != OTHER))
            };
            let starts_well = layout.skeleton.starts_with('{') || layout.skeleton.as_bytes() == [OTHER];
            starts_well
                && marks().count() == layout.columns.len()
                && distinct.len() == layout.columns.len()
                && marks().zip(&layout.columns).all(fits)
        })
    }

    #[inline]
    pub fn layout(self, number: i64) -> Option<&'a AttrsLayout> {
        self.layouts.get((number as usize).wrapping_sub(1))
    }

    #[inline]
    fn both(self, number: i64) -> Option<(&'a AttrsLayout, &'a Arc<Layout>)> {
        Some((self.layout(number)?, &self.typed[number as usize - 1]))
    }
}

impl Columns {
    /// Reads the layouts of `rows` events, and finds out which columns follow.
    pub fn open(&mut self, reader: &mut Reader<'_>, rows: usize, schema: SchemaRef<'_>) -> Result<()> {
        let series = reader.series(rows)?;
        series.unpack(&mut self.layouts)?;
        (self.used, self.one_layout) = (0, series.constant());
        let mut rest = &self.layouts[..];
        while let Some(&layout) = rest.first() {
            let count = self.one_layout.map_or_else(|| rest.iter().take_while(|it| **it == layout).count(), |_| rows);
            rest = &rest[count..];
            if layout == i64::from(NO_ATTRS) {
                continue;
            }
            for &number in &schema.layout(layout).ok_or(MISFIT)?.columns {
                let at = self.columns[..self.used].partition_point(|column| column.number < number);
                if at == self.used || self.columns[at].number != number {
                    self.used += 1;
                    self.columns.resize_with(self.columns.len().max(self.used), Unpacked::default);
                    self.columns[at..self.used].rotate_right(1);
                    let new = &mut self.columns[at];
                    (new.number, new.count, new.is_unpacked) = (number, 0, false);
                }
                self.columns[at].count += count;
            }
        }
        Ok(())
    }

    /// Unpacks the columns that are `wanted`, at least for the first `end` events. `reader` is where [`Self::open`] left it.
    pub fn unpack(
        &mut self,
        mut reader: Reader<'_>,
        schema: SchemaRef<'_>,
        end: usize,
        wanted: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let is_due = |column: &Unpacked| !column.is_unpacked && wanted(column.number);
        let Some(last) = self.columns[..self.used].iter().rposition(is_due) else { return Ok(()) };
        for column in &mut self.columns[..=last] {
            let (number, info) = (column.number, &schema.columns[column.number as usize]);
            let packed = pass_over(&mut reader, column.count, info.is_number)?;
            if !is_due(column) {
                continue;
            }
            column.unpack(&packed, info, end)?;
            if column.count < self.layouts.len() {
                let has_it = |layout: &i64| schema.layout(*layout).is_some_and(|it| it.columns.contains(&number));
                for values in [&mut column.values, &mut column.zeros].into_iter().filter(|values| !values.is_empty()) {
                    let mut dense = std::mem::take(values).into_iter();
                    let spread = |layout| has_it(layout).then(|| dense.next()).flatten().unwrap_or(0);
                    values.extend(self.layouts[..end].iter().map(spread));
                }
            }
        }
        Ok(())
    }

    /// It must be unpacked.
    #[inline]
    pub fn column(&self, number: u32) -> &Unpacked {
        &self.columns[self.columns[..self.used].partition_point(|column| column.number < number)]
    }

    /// The columns that the `projection` keeps anything of.
    pub fn kept_by(&self, projection: &mut Projection<'_>, schema: SchemaRef<'_>) -> FixedBitSet {
        let mut kept = FixedBitSet::new();
        for same in self.layouts.chunk_by(|a, b| a == b) {
            if let Some((layout, typed)) = schema.both(same[0]) {
                let places = if typed.is_opaque() { &[0][..] } else { &projection.of_layout(typed).1 };
                kept.extend(places.iter().map(|place| layout.columns[*place] as usize));
            }
        }
        kept
    }

    /// Puts the attributes of the events at these `places` into the block, whose rows they are. The columns must be unpacked.
    pub fn gather(
        &self,
        places: &Places,
        schema: SchemaRef<'_>,
        mut projection: Option<&mut Projection<'_>>,
        Block { rows, attrs }: &mut Block,
    ) {
        let mut events = rows.iter_mut().zip(places.iter()).peekable();
        while let Some(number) = events.peek().map(|(_, place)| self.layouts[*place]) {
            let same = std::iter::from_fn(|| events.next_if(|(_, place)| self.layouts[*place] == number));
            let Some((layout, typed)) = schema.both(number) else {
                same.for_each(drop);
                continue;
            };
            let column =
                |place: usize| (self.column(layout.columns[place]), &schema.columns[layout.columns[place] as usize]);
            if typed.is_opaque() {
                for (row, place) in same {
                    let json = column(0).0.json(place, column(0).1);
                    row.attrs = match &projection {
                        Some(projection) => attrs.push_json(&projection.of_json(json)),
                        None => attrs.push_json(json),
                    };
                }
                continue;
            }
            let (kept, columns): (_, SmallVec<[_; 8]>) = match projection.as_deref_mut().map(|it| it.of_layout(typed)) {
                Some((kept, places)) => (kept.as_ref(), places.iter().copied().map(column).collect()),
                None => (Some(typed), (0..layout.columns.len()).map(column).collect()),
            };
            for (row, place) in same {
                let values = columns.iter().map(|(column, info)| column.typed(place, info));
                row.attrs = kept.map_or(0, |kept| attrs.push_values(kept, values));
            }
        }
    }
}

fn pass_over<'a>(reader: &mut Reader<'a>, count: usize, is_number: bool) -> Result<Packed<'a>> {
    if is_number {
        let head = reader.count(2 * MAX_DECIMALS as usize + 1)?;
        let values = reader.series(count)?;
        let sizes = (head % 2 == 1).then(|| reader.series(count)).transpose()?;
        return Ok(Packed { scale: head as u32 / 2, values, sizes, ..Packed::default() });
    }
    let texts = reader.count(MAX_ROWS)?;
    let values = reader.series(count)?;
    if texts == 0 {
        return Ok(Packed { values, ..Packed::default() });
    }
    let sizes = Some(reader.series(texts)?);
    let head = reader.count(usize::MAX)?;
    Ok(Packed { scale: 0, values, sizes, texts: reader.bytes(head / 2)?, is_compressed: head % 2 == 1 })
}

impl Unpacked {
    fn unpack(&mut self, packed: &Packed<'_>, info: &AttrsColumn, end: usize) -> Result<()> {
        self.is_unpacked = true;
        self.scale = packed.scale;
        packed.values.first(end).unpack(&mut self.values)?;
        packed
            .sizes
            .unwrap_or_default()
            .first(if info.is_number { end } else { usize::MAX })
            .unpack(&mut self.zeros)?;
        if info.is_number {
            return Ok(());
        }
        let texts = if packed.is_compressed { decompress(packed.texts)? } else { packed.texts.to_vec() };
        self.texts = String::from_utf8(texts).map_err(|_| MISFIT)?;
        self.text_bounds.clear();
        self.text_bounds.push(0);
        let mut end = 0_usize;
        for length in self.zeros.drain(..) {
            end = end.checked_add(length as usize).filter(|end| self.texts.is_char_boundary(*end)).ok_or(MISFIT)?;
            self.text_bounds.push(end);
        }
        let mut texts_taken = 0;
        for code in &mut self.values {
            texts_taken += usize::from(*code == NEXT_TEXT);
            *code = match *code {
                NEXT_TEXT | SAME_TEXT if (1..self.text_bounds.len()).contains(&texts_taken) => {
                    !(texts_taken as i64 - 1)
                }
                FIRST_ENTRY.. if ((*code - FIRST_ENTRY) as usize) < info.dictionary.len() => *code - FIRST_ENTRY,
                _ => return Err(MISFIT),
            };
        }
        Ok(())
    }

    /// The event's layout must have this column.
    #[inline]
    pub fn value<'a>(&'a self, row: usize, info: &'a AttrsColumn) -> Value<'a> {
        if info.is_number {
            Value::from_digits(self.values[row], self.scale)
        } else {
            Value::from_json(Some(self.json(row, info)))
        }
    }

    #[inline]
    pub fn json<'a>(&'a self, row: usize, info: &'a AttrsColumn) -> &'a str {
        match self.values[row] {
            entry @ 0.. => &info.dictionary[entry as usize],
            text => &self.texts[self.text_bounds[!text as usize]..self.text_bounds[!text as usize + 1]],
        }
    }

    #[inline]
    fn typed<'a>(&'a self, row: usize, info: &'a AttrsColumn) -> batch::Value<'a> {
        if !info.is_number {
            return batch::Value::Other(self.json(row, info).as_bytes());
        }
        let digits = self.values[row];
        let dropped =
            self.zeros.get(row).map_or(0, |kept| trailing_zeros(digits, self.scale).saturating_sub(*kept as u32));
        let digits = if dropped == 0 { digits } else { digits / 10_i64.pow(dropped) };
        batch::Value::Number { digits, decimals: self.scale - dropped }
    }
}
