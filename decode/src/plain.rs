//! The fast path: the five plain fields and flat attributes, written without escapes or exponents.
//!
//! It only ever accepts. Whatever it does not, valid or not, goes to the general decoder.

use hexwake_batch::{Scalar, Splitter};
use smallvec::SmallVec;

use super::value::MAX_ATTRS_BYTES;
use hexwake_model::time::{TimeFormat, checked_ms, scale_unix};
use hexwake_model::{EventRef, Point, check_id, check_kind};

/// The bytes before the first quote, backslash or control character. It looks at eight at a time.
#[inline]
pub(super) fn plain_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        // The top bit of each byte that is below `limit`. Only the lowest is certain, and only that is used.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
        let found =
            below(word, b' ') | below(word ^ (ONES * u64::from(b'"')), 1) | below(word ^ (ONES * u64::from(b'\\')), 1);
        if found != 0 {
            return Some(8 * index + found.trailing_zeros() as usize / 8);
        }
    }
    Some(8 * words.len() + rest.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?)
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Takes punctuation, and the one space that many writers put after it.
    fn expect(&mut self, byte: u8) -> Option<()> {
        self.eat(byte).then(|| self.at += usize::from(self.peek() == Some(b' ')))
    }

    #[inline(always)]
    fn string(&mut self) -> Option<&'a str> {
        self.eat(b'"').then_some(())?;
        let start = self.at;
        self.at += plain_length(&self.text.as_bytes()[start..])?;
        self.eat(b'"').then(|| &self.text[start..self.at - 1])
    }

    /// The value of 1 to `max` digits, and how many they were.
    fn digits(&mut self, max: usize) -> Option<(i64, usize)> {
        let (start, mut value) = (self.at, 0_i64);
        while let Some(digit @ b'0'..=b'9') = self.peek() {
            value = value.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.at += 1;
        }
        Some((value, self.at - start)).filter(|(_, count)| (1..=max).contains(count))
    }

    fn whole(&mut self, max_digits: usize) -> Option<i64> {
        if self.eat(b'0') { Some(0) } else { Some(self.digits(max_digits)?.0) }
    }

    /// In 1e-7 degrees. Further digits would need rounding, and are left to the general decoder.
    fn degrees(&mut self, limit: i64) -> Option<i32> {
        const SCALES: [i64; 8] = [10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
        let sign = if self.eat(b'-') { -1 } else { 1 };
        let whole = self.whole(3)?;
        let (fraction, digits) = if self.eat(b'.') { self.digits(7)? } else { (0, 0) };
        let e7 = whole * SCALES[0] + fraction * SCALES[digits];
        (e7 <= limit * SCALES[0]).then_some((sign * e7) as i32)
    }

    /// The JSON of a string, a number, `true`, `false` or `null`.
    #[inline(always)]
    fn scalar(&mut self) -> Option<&'a str> {
        let start = self.at;
        match self.peek()? {
            b'"' => self.string().map(|_| ())?,
            b't' | b'f' | b'n' => {
                self.at += ["true", "false", "null"].iter().find(|word| self.text[start..].starts_with(**word))?.len()
            }
            _ => {
                self.eat(b'-');
                self.whole(usize::MAX)?;
                if self.eat(b'.') {
                    self.digits(usize::MAX)?;
                }
            }
        }
        Some(&self.text[start..self.at])
    }

    /// An object that is not empty. `member` takes the value of each name.
    #[inline]
    fn object(&mut self, mut member: impl FnMut(&'a str, &mut Self) -> Option<()>) -> Option<()> {
        self.expect(b'{')?;
        loop {
            let name = self.string()?;
            self.expect(b':')?;
            member(name, self)?;
            if self.eat(b'}') {
                return Some(());
            }
            self.expect(b',')?;
        }
    }

    fn time(&mut self) -> Option<i64> {
        if self.peek() == Some(b'"') {
            return TimeFormat::default().parse(self.string()?).ok();
        }
        checked_ms(scale_unix(self.whole(18)?, 0)).ok()
    }
}

/// More attributes than this go to the general decoder.
const MAX_ATTRS: usize = 64;

/// The names and the values' JSON.
#[derive(Default)]
struct Attributes<'a> {
    members: SmallVec<[(&'a str, &'a str); 12]>,
}

impl<'a> Attributes<'a> {
    #[inline(always)]
    fn take(&mut self, name: &'a str, json: &mut Scanner<'a>) -> Option<()> {
        self.members.push((name, json.scalar()?));
        (self.members.len() <= MAX_ATTRS).then_some(())
    }

    fn offer_to(&mut self, splitter: &mut Splitter) -> Option<()> {
        self.members.sort_unstable_by_key(|(name, _)| *name);
        splitter.begin();
        self.members
            .iter()
            .try_for_each(|(name, json)| splitter.offer(name.as_bytes(), Scalar::Json(json.as_bytes())))?;
        splitter.end()
    }

    /// In canonical form.
    fn write(&mut self, out: &mut String) -> Option<()> {
        let members = &mut self.members[..];
        members.sort_unstable_by_key(|(name, _)| *name);
        for (index, (name, value)) in members.iter().enumerate() {
            out.extend([if index == 0 { "{\"" } else { ",\"" }, name, "\":", value]);
        }
        out.push('}');
        (members.windows(2).all(|pair| pair[0].0 != pair[1].0) && out.len() < MAX_ATTRS_BYTES).then_some(())
    }
}

/// Replaces `out` with a flat object's canonical form.
pub(super) fn attrs(object: &str, out: &mut String) -> Option<()> {
    let (mut json, mut attrs) = (Scanner { text: object, at: 0 }, Attributes::default());
    json.object(|name, json| attrs.take(name, json))?;
    out.clear();
    attrs.write(out).filter(|()| json.at == object.len())
}

/// Reads the first line of `text`, and leaves the rest.
pub(super) fn decode<'a, 't: 'a>(
    text: &mut &'t str,
    out: &'a mut String,
    splitter: &mut Splitter,
) -> Option<EventRef<'a>> {
    fn once<T>(slot: &mut Option<T>, value: Option<T>) -> Option<()> {
        slot.replace(value?).is_none().then_some(())
    }
    let (mut json, mut attrs) = (Scanner { text, at: 0 }, Attributes::default());
    let (mut kind, mut id, mut lat_e7, mut lon_e7, mut ts_ms, mut nested) = (None, None, None, None, None, None);
    json.object(|name, json| match name {
        "kind" => once(&mut kind, json.string()),
        "id" => once(&mut id, json.string()),
        "lat" => once(&mut lat_e7, json.degrees(90)),
        "lon" => once(&mut lon_e7, json.degrees(180)),
        "ts" => once(&mut ts_ms, json.time()),
        "attrs" => once(&mut nested, json.object(|name, json| attrs.take(name, json))),
        _ => attrs.take(name, json),
    })?;
    let event =
        EventRef { kind: kind?, id: id?, ts_ms: ts_ms?, point: Point { lat_e7: lat_e7?, lon_e7: lon_e7? }, attrs: "" };
    let rest = &text[json.at..];
    let ends_line = rest.is_empty() || rest.starts_with('\n') || rest.starts_with("\r\n");
    let rest = rest.trim_ascii_start();
    // The general decoder takes the rest for a whole record, where anything else at the start has a meaning.
    let objects_follow = rest.is_empty() || rest.starts_with('{');
    (ends_line && objects_follow && check_kind(event.kind).is_ok() && check_id(event.id).is_ok()).then_some(())?;
    out.clear();
    if !attrs.members.is_empty() && attrs.offer_to(splitter).is_none() {
        attrs.write(out)?;
    }
    *text = rest;
    Some(EventRef { attrs: out, ..event })
}
