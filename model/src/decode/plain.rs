//! The fast path: one event of exactly the five plain fields, spelled without escapes or exponents.
//!
//! It only ever accepts. Whatever it does not, valid or not, goes to the general decoder.

use crate::time::{TimeFormat, checked_ms, scale_unix};
use crate::{EventRef, Point, check_id, check_kind};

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

    fn string(&mut self) -> Option<&'a str> {
        self.eat(b'"').then_some(())?;
        let start = self.at;
        self.at += self.text.as_bytes()[start..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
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

    fn time(&mut self) -> Option<i64> {
        if self.peek() == Some(b'"') {
            return TimeFormat::default().parse(self.string()?).ok();
        }
        checked_ms(scale_unix(self.whole(18)?, 0)).ok()
    }
}

pub(super) fn decode(record: &[u8]) -> Option<EventRef<'_>> {
    let mut json = Scanner { text: str::from_utf8(record.trim_ascii_end()).ok()?, at: 0 };
    let (mut kind, mut id, mut lat_e7, mut lon_e7, mut ts_ms) = (None, None, None, None, None);
    // Five members must set all five, which also rules out one that is given twice.
    for opener in *b"{,,,," {
        json.expect(opener)?;
        let name = json.string()?;
        json.expect(b':')?;
        match name {
            "kind" => kind = Some(json.string()?),
            "id" => id = Some(json.string()?),
            "lat" => lat_e7 = Some(json.degrees(90)?),
            "lon" => lon_e7 = Some(json.degrees(180)?),
            "ts" => ts_ms = Some(json.time()?),
            _ => return None,
        }
    }
    let event =
        EventRef { kind: kind?, id: id?, ts_ms: ts_ms?, point: Point { lat_e7: lat_e7?, lon_e7: lon_e7? }, attrs: "" };
    (&json.text[json.at..] == "}" && check_kind(event.kind).is_ok() && check_id(event.id).is_ok()).then_some(event)
}
