//! Attributes, as templates and numbers. An object's attributes mostly differ only in their numbers.
//!
//! A template is the JSON with the byte 1, which JSON never has, in place of each plain decimal number. A number is
//! its digits and how many of them follow the point, so that it comes back as it was spelled. In a block:
//!
//! ```text
//! code per event                   a column: 0 none, 1 the last event's template, 2 the next new one, 3 an earlier one
//! length per new template          a column, and then their texts
//! template per code 3              a column
//! first | step | decimals          three columns for each place in a template
//! ```
//!
//! A number is a step if the event before is of the same object and has one in that place, and a first otherwise.

use std::borrow::Cow;

use foldhash::HashMap;
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::block::Row;
use super::column::{Reader, put_column, put_varint};
use crate::{Error, Result};

const MARK: u8 = 1;
/// Further numbers, and longer ones, stay in the template.
const MAX_NUMBERS: usize = 64;
const MAX_DIGITS: usize = 15;

/// The digits, with the decimals in the low 4 bits.
type Number = i64;

/// The attributes of many events, each known by a number. Number 0 is none.
#[derive(Debug, Default)]
pub struct Attrs {
    text: String,
    /// Where each is in `text`, and how many marks it has.
    templates: Vec<(u32, u32, u8)>,
    by_text: HashTable<u32>,
    /// For each event, as varints: its template, and then its numbers.
    entries: Vec<u8>,
}

/// `None` for a number that its digits and decimals would not spell the same again.
fn parse_number(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (mut digits, mut point) = (0_i64, None);
    for (at, byte) in unsigned.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if at < MAX_DIGITS => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' => point = Some(at),
            _ => return None,
        }
    }
    let (decimals, negative) = (point.map_or(0, |at| unsigned.len() - at - 1) as i64, unsigned.len() < text.len());
    (!negative || digits != 0).then_some(if negative { -digits } else { digits } << 4 | decimals)
}

/// `decimals` of the digits follow the point. They are at most 15.
#[inline]
pub fn write_decimal(number: i64, decimals: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number.unsigned_abs());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
    out.push_str(if number < 0 { "-" } else { "" });
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if decimals > 0 {
        out.push_str(&".000000000000000"[..1 + decimals - fraction.len()]);
        out.push_str(fraction);
    }
}

impl Attrs {
    pub fn clear(&mut self) {
        self.text.clear();
        self.templates.clear();
        self.by_text.clear();
        self.entries.clear();
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + 20 * self.templates.len() + self.entries.len()
    }

    /// `json` is valid, or empty.
    #[inline]
    pub fn add(&mut self, json: &str) -> u32 {
        if json.is_empty() { 0 } else { self.split(json) }
    }

    /// Adds the JSON that `write` appends, as it is. That is quicker than [`Self::add`] for what is read only once.
    #[inline]
    pub fn add_with(&mut self, write: impl FnOnce(&mut String)) -> u32 {
        let start = self.text.len();
        write(&mut self.text);
        self.push_template(start, 0);
        self.put(self.templates.len() as u32 - 1, std::iter::empty())
    }

    fn split(&mut self, json: &str) -> u32 {
        let (bytes, start, mut numbers) = (json.as_bytes(), self.text.len(), [0; MAX_NUMBERS]);
        let (mut at, mut copied, mut count) = (0, 0, 0);
        while at < bytes.len() && count < MAX_NUMBERS {
            match bytes[at] {
                b'"' => {
                    at += 1;
                    while let Some(byte) = bytes.get(at).filter(|byte| **byte != b'"') {
                        at += 1 + usize::from(*byte == b'\\');
                    }
                    at += 1;
                }
                b'-' | b'0'..=b'9' => {
                    let length = bytes[at..].iter().take_while(|byte| !matches!(byte, b',' | b']' | b'}')).count();
                    if let Some(number) = parse_number(&json[at..at + length]) {
                        self.text.push_str(&json[copied..at]);
                        self.text.push(MARK.into());
                        (numbers[count], count, copied) = (number, count + 1, at + length);
                    }
                    at += length;
                }
                _ => at += 1,
            }
        }
        self.text.push_str(&json[copied..]);
        let template = self.intern(start, count);
        self.put(template, numbers[..count].iter().copied())
    }

    /// Makes a template of the text from `start` on, unless there is one like it.
    fn intern(&mut self, start: usize, marks: usize) -> u32 {
        let Self { text, templates, by_text, .. } = self;
        let text_of = |template: &u32| {
            &text.as_bytes()[templates[*template as usize].0 as usize..templates[*template as usize].1 as usize]
        };
        let (new, next) = (&text.as_bytes()[start..], templates.len() as u32);
        let template = *by_text
            .entry(xxh3_64(new), |known| text_of(known) == new, |known| xxh3_64(text_of(known)))
            .or_insert(next)
            .get();
        if template == next {
            self.push_template(start, marks)
        } else {
            self.text.truncate(start)
        }
        template
    }

    fn push_template(&mut self, start: usize, marks: usize) {
        let end = u32::try_from(self.text.len()).expect("a head is sealed long before 4 GiB");
        self.templates.push((start as u32, end, marks as u8));
    }

    fn put(&mut self, template: u32, numbers: impl Iterator<Item = Number>) -> u32 {
        let number = self.entries.len() as u32 + 1;
        put_varint(&mut self.entries, template.into());
        numbers.for_each(|number| put_varint(&mut self.entries, ((number << 1) ^ (number >> 63)) as u64));
        number
    }

    fn template(&self, template: u32) -> &str {
        let (start, end, _) = self.templates[template as usize];
        &self.text[start as usize..end as usize]
    }

    /// `number` is not 0.
    fn entry(&self, number: u32) -> (u32, impl ExactSizeIterator<Item = Number>) {
        let mut bytes = &self.entries[number as usize - 1..];
        let mut next = move || prost::encoding::decode_varint(&mut bytes).expect("written by `put`");
        let template = next() as u32;
        let numbers = (0..self.templates[template as usize].2).map(move |_| next());
        (template, numbers.map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)))
    }

    #[inline]
    pub fn copy(&mut self, other: &Self, number: u32) -> u32 {
        if number == 0 {
            return 0;
        }
        let ((template, numbers), start) = (other.entry(number), self.text.len());
        self.text.push_str(other.template(template));
        let template = self.intern(start, numbers.len());
        self.put(template, numbers)
    }

    #[inline]
    pub fn get(&self, number: u32) -> Cow<'_, str> {
        if number == 0 {
            return "".into();
        }
        let (template, numbers) = self.entry(number);
        if numbers.len() == 0 {
            return self.template(template).into();
        }
        let mut json = String::with_capacity(self.template(template).len() + 8 * numbers.len());
        let mut pieces = self.template(template).split(char::from(MARK));
        for (number, piece) in numbers.zip(pieces.by_ref()) {
            json.push_str(piece);
            write_decimal(number >> 4, (number & 15) as usize, &mut json);
        }
        json.extend(pieces);
        json.into()
    }

    /// At most what an event adds to a block, after one with the template `last`.
    #[inline]
    pub fn weight(&self, number: u32, last: &mut Option<u32>) -> usize {
        if number == 0 {
            return 0;
        }
        let (template, numbers) = self.entry(number);
        4 * numbers.len() + if last.replace(template) == Some(template) { 0 } else { self.template(template).len() }
    }

    pub(super) fn encode(&self, rows: &[Row], out: &mut Vec<u8>) {
        let (mut known, mut last) = (HashMap::default(), None);
        let (mut codes, mut new, mut reused) = (Vec::with_capacity(rows.len()), Vec::new(), Vec::new());
        let (mut places, mut run) = (Vec::<Place>::new(), Run::default());
        for row in rows {
            if row.attrs == 0 {
                codes.push(0);
                run.next(row.object, 0);
                continue;
            }
            let (template, numbers) = self.entry(row.attrs);
            codes.push(if last.replace(template) == Some(template) {
                1
            } else if let Some(index) = known.get(&template) {
                reused.push(*index);
                3
            } else {
                known.insert(template, new.len() as i64);
                new.push(self.template(template));
                2
            });
            places.resize_with(places.len().max(numbers.len()), Place::default);
            let steps = run.next(row.object, numbers.len());
            for (index, (place, number)) in places.iter_mut().zip(numbers).enumerate() {
                let before = std::mem::replace(&mut place.last, number >> 4);
                if index < steps {
                    place.steps.push(place.last - before)
                } else {
                    place.firsts.push(place.last)
                }
                place.decimals.push(number & 15);
            }
        }
        put_column(out, codes);
        put_column(out, new.iter().map(|text| text.len() as i64));
        new.iter().for_each(|text| out.extend_from_slice(text.as_bytes()));
        put_column(out, reused);
        places
            .into_iter()
            .flat_map(|place| [place.firsts, place.steps, place.decimals])
            .for_each(|column| put_column(out, column));
    }

    /// Gives the rows their attributes. It must be empty.
    pub(super) fn decode(&mut self, reader: &mut Reader<'_>, rows: &mut [Row]) -> Result<()> {
        const MISFIT: Error = Error::corrupt("the attributes of a block do not fit together");
        let codes = reader.column(rows.len())?;
        let with_code = |wanted| codes.iter().filter(|code| **code == wanted).count();
        for length in reader.column(with_code(2))? {
            let (text, start) = (reader.text(length as usize)?, self.text.len());
            self.text.push_str(text);
            let marks = Some(text.bytes().filter(|byte| *byte == MARK).count()).filter(|marks| *marks <= MAX_NUMBERS);
            self.push_template(start, marks.ok_or(MISFIT)?);
        }
        let (mut reused, mut new, mut last) = (reader.column(with_code(3))?.into_iter(), 0.., -1);
        // For each place, how many firsts and how many steps it has.
        let (mut sizes, mut run) = (Vec::<[usize; 2]>::new(), Run::default());
        for (row, code) in rows.iter_mut().zip(&codes) {
            last = match code {
                0 | 1 => last,
                2 => new.next().unwrap_or(-1),
                _ => reused.next().unwrap_or(-1),
            };
            let marks = if *code == 0 { 0 } else { self.templates.get(last as usize).ok_or(MISFIT)?.2.into() };
            sizes.resize(sizes.len().max(marks), [0; 2]);
            let steps = run.next(row.object, marks);
            sizes[..marks].iter_mut().enumerate().for_each(|(index, size)| size[usize::from(index < steps)] += 1);
            row.attrs = last as u32;
        }
        let mut places = Vec::new();
        for [firsts, steps] in sizes {
            places.push((
                0,
                [reader.column(firsts)?, reader.column(steps)?, reader.column(firsts + steps)?].map(Vec::into_iter),
            ));
        }
        let mut run = Run::default();
        for (row, code) in rows.iter_mut().zip(codes) {
            let marks = if code == 0 { 0 } else { self.templates[row.attrs as usize].2.into() };
            let steps = run.next(row.object, marks);
            let numbers = places[..marks].iter_mut().enumerate().map(|(index, (last, [firsts, stepped, decimals]))| {
                *last = if index < steps {
                    i64::wrapping_add(*last, stepped.next().unwrap_or(0))
                } else {
                    firsts.next().unwrap_or(0)
                };
                *last << 4 | decimals.next().unwrap_or(0) & 15
            });
            row.attrs = if code == 0 { 0 } else { self.put(row.attrs, numbers) };
        }
        Ok(())
    }
}

/// The numbers in one place of the templates.
#[derive(Default)]
struct Place {
    last: i64,
    firsts: Vec<i64>,
    steps: Vec<i64>,
    decimals: Vec<i64>,
}

/// The object of the last event, and how many numbers that had.
#[derive(Default)]
struct Run(u32, usize);

impl Run {
    /// Returns how many of the next event's numbers are steps.
    fn next(&mut self, object: u32, numbers: usize) -> usize {
        let last = std::mem::replace(self, Self(object, numbers));
        if last.0 == object { last.1 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_json_comes_back_as_it_was_spelled() {
        let numbers = [
            "0",
            "-0",
            "-0.0",
            "0.000",
            "8.50",
            "-0.05",
            "1e5",
            "1.5E-3",
            "999999999999999",
            "-99999999999999.9",
            "0.0000000000001",
            "12345678901234567890",
        ];
        let mut texts =
            numbers.map(|number| format!(r#"{{"a\\":"\"1,","é":[{number},{{"2":{number}}}],"z":{number}}}"#)).to_vec();
        texts.extend([
            format!(r#"{{"a":{:?}}}"#, Vec::from_iter(-50..50)).replace(' ', ""),
            r#"{"a":[true,null]}"#.into(),
        ]);
        let (mut attrs, mut copies) = (Attrs::default(), Attrs::default());
        for text in &texts {
            let number = attrs.add(text);
            let copy = copies.copy(&attrs, number);
            assert_eq!([attrs.get(number), copies.get(copy)], [text.as_str(); 2]);
        }
        assert_eq!(attrs.templates.len(), 9);
    }
}
