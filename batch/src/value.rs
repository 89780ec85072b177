//! One attribute's value, and its bytes. They are part of the stored format.
//!
//! ```text
//! decimal        zigzag(digits) << 4 | decimals      a varint
//! long integer   zigzag(digits)                      a varint
//! other          length | its JSON                   a varint, and bytes
//! ```

/// The marks, which stand for values in a skeleton and give their types. JSON never has these bytes.
pub const OTHER: u8 = 1;
pub const DECIMAL: u8 = 2;
/// Too long to be given decimals without overflow.
pub const LONG_INTEGER: u8 = 3;

pub const MAX_DECIMALS: u32 = 9;
const MAX_WHOLE_DIGITS: usize = 9;
/// With the point, if there is one.
const MAX_NUMBER_BYTES: usize = 18;

#[inline]
pub fn is_mark(byte: u8) -> bool {
    (OTHER..=LONG_INTEGER).contains(&byte)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    /// `decimals` of the digits follow the point, so 8.50 comes back as 8.50.
    Number { digits: i64, decimals: u32 },
    /// A text, a boolean, an array or an unusual number, as JSON in UTF-8.
    Other(&'a [u8]),
}

/// prost's own goes through `BufMut` for each byte, which is slow.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Bytes that are cut short count as zeros.
#[inline]
pub(crate) fn take_varint(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0_u64, 0_u32);
    while let Some((&byte, rest)) = bytes.split_first() {
        *bytes = rest;
        number |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte < 0x80 {
            break;
        }
        shift = shift.wrapping_add(7);
    }
    number
}

/// A length, and then that many bytes or all that are left.
#[inline]
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = (take_varint(bytes) as usize).min(bytes.len());
    let (taken, rest) = bytes.split_at(length);
    *bytes = rest;
    taken
}

impl<'a> Value<'a> {
    /// The value that `json` starts with, its mark, and its length there.
    #[inline]
    pub fn parse(json: &'a [u8]) -> (Self, u8, usize) {
        Self::parse_number(json).unwrap_or_else(|| {
            let length = hexwake_model::attrs::value_len(json);
            (Self::Other(&json[..length]), OTHER, length)
        })
    }

    /// `None` for anything that digits and decimals would not give back exactly.
    #[inline]
    fn parse_number(json: &[u8]) -> Option<(Self, u8, usize)> {
        let sign = usize::from(json.first() == Some(&b'-'));
        let (mut digits, mut length, mut point) = (0_i64, 0, None);
        for byte in &json[sign..] {
            match byte {
                b'0'..=b'9' if length < MAX_NUMBER_BYTES => digits = digits * 10 + i64::from(byte - b'0'),
                b'.' => point = Some(length),
                b',' | b'}' if length > 0 => break,
                _ => return None,
            }
            length += 1;
        }
        let decimals = point.map_or(0, |point| length - point - 1) as u32;
        let mark = match (point.unwrap_or(length), decimals) {
            _ if sign == 1 && digits == 0 => return None,
            (..=MAX_WHOLE_DIGITS, ..=MAX_DECIMALS) => DECIMAL,
            (_, 0) => LONG_INTEGER,
            _ => return None,
        };
        Some((Self::Number { digits: if sign == 1 { -digits } else { digits }, decimals }, mark, sign + length))
    }

    /// The mark that [`Self::parse`] would give this number once it is written out, unless that is `OTHER`.
    #[inline]
    pub(crate) fn mark_of(digits: i64, decimals: u32) -> Option<u8> {
        // Any number of up to nine digits fits, and nearly all are such.
        if digits.unsigned_abs() < 10_u64.pow(MAX_WHOLE_DIGITS as u32) && decimals <= MAX_DECIMALS {
            return Some(DECIMAL);
        }
        let length = digits.unsigned_abs().checked_ilog10().map_or(1, |log| log as usize + 1);
        match (length.saturating_sub(decimals as usize), decimals) {
            (..=MAX_WHOLE_DIGITS, ..=MAX_DECIMALS) if length < MAX_NUMBER_BYTES => Some(DECIMAL),
            (..=MAX_NUMBER_BYTES, 0) => Some(LONG_INTEGER),
            _ => None,
        }
    }

    #[inline]
    pub fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Self::Number { digits, decimals } => {
                // A copy of a fixed length needs no call.
                let start = out.len();
                out.extend_from_slice(&DECIMAL_ROOM);
                let length = put_decimal(digits, decimals as usize, &mut out[start..]);
                out.truncate(start + length);
            }
            Self::Other(json) => out.extend_from_slice(json),
        }
    }

    /// The same, by way of `buffer` if it is a number.
    #[inline]
    pub fn json_in(self, buffer: &'a mut Vec<u8>) -> &'a str {
        let json = if let Self::Other(json) = self {
            json
        } else {
            buffer.clear();
            self.write_json(buffer);
            buffer
        };
        str::from_utf8(json).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn pack(self, mark: u8, out: &mut Vec<u8>) {
        match self {
            Self::Number { digits, decimals } => {
                let zigzag = ((digits << 1) ^ (digits >> 63)) as u64;
                put_varint(out, if mark == DECIMAL { zigzag << 4 | u64::from(decimals) } else { zigzag });
            }
            Self::Other(json) => {
                put_varint(out, json.len() as u64);
                out.extend_from_slice(json);
            }
        }
    }

    /// Any bytes give some value, so damage that has passed a checksum cannot cause a panic.
    #[inline]
    pub(crate) fn unpack(mark: u8, bytes: &mut &'a [u8]) -> Self {
        if mark == OTHER {
            return Self::Other(take_bytes(bytes));
        }
        let code = take_varint(bytes);
        let (zigzag, decimals) =
            if mark == DECIMAL { (code >> 4, MAX_DECIMALS.min(code as u32 & 15)) } else { (code, 0) };
        Self::Number { digits: (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64), decimals }
    }
}

/// For any `i64`, with its sign and a point.
const DECIMAL_ROOM: [u8; 24] = [b'-'; _];

/// `room` starts as [`DECIMAL_ROOM`], and what the digits do not overwrite is the sign. Returns the length.
#[inline]
fn put_decimal(number: i64, decimals: usize, room: &mut [u8]) -> usize {
    let mut rest = number.unsigned_abs();
    let digits = (rest.checked_ilog10().unwrap_or(0) as usize).max(decimals) + 1;
    let length = usize::from(number < 0) + digits + usize::from(decimals > 0);
    let mut at = length;
    for place in 0..digits {
        if place == decimals && place > 0 {
            at -= 1;
            room[at] = b'.';
        }
        at -= 1;
        room[at] = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
    length
}

/// `decimals` of the digits follow the point. They are at most 15.
#[inline]
pub fn write_decimal(number: i64, decimals: usize, out: &mut String) {
    let mut room = DECIMAL_ROOM;
    let length = put_decimal(number, decimals, &mut room);
    out.extend(room[..length].iter().map(|byte| char::from(*byte)));
}
