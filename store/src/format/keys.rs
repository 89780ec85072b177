//! Row keys. Numbers are big-endian, so that keys sort as their fields do. A tag is never reused.
//!
//! ```text
//! area      prefix:2 | 'A' | period:4 | kind:2 | cell:8 | time:4 | seal:4 | part:2
//! directory prefix:2 | 'D' | period:4 |                   time:4 | seal:4 | part:2
//! track     prefix:2 | 'T' | period:4 | object:4 |        time:4 | seal:4 | part:2
//! last edit  shard:2 | 'c' | 0:8
//! delivered  shard:2 | 'd' | 0:8
//! fence      shard:2 | 'f' | id:8
//! journal    shard:2 | 'j' | number:8
//! changes    shard:2 | 'k' | page:6 | number:2
//! latest     shard:2 | 'l' | page:8
//! segment    shard:2 | 'm' | number:8
//! names      shard:2 | 'n' | page:8
//! outbox     shard:2 | 'o' | number:8
//! visits     shard:2 | 'p' | object hash:8
//! erasure    shard:2 | 'r' | identity:8
//! state      shard:2 | 's' | 0:8
//! ```
//!
//! The prefix is the shard, with its top bit set in every second generation of rows. So a generation is one range of
//! keys, which is deleted at once when its events are in segments. Format 1 has only the first prefix.
//!
//! The period has its sign bit flipped. Time is in milliseconds into the period, and no event of the row is
//! before it. The seal number and the part keep rows of the same time apart.

use std::ops::Range;

/// The prefix, the tag and the period.
const PERIOD_PREFIX_BYTES: usize = 7;

/// A series of rows in time order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    Area { kind: u16, cell: u64 },
    Directory,
    Track { object: u32 },
}

impl Series {
    pub fn tag(self) -> u8 {
        match self {
            Self::Area { .. } => b'A',
            Self::Directory => b'D',
            Self::Track { .. } => b'T',
        }
    }

    pub fn is_directory(self) -> bool {
        self == Self::Directory
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub series: Series,
    pub start_ms: i64,
    pub seal: u32,
    pub part: u16,
}

impl RowKey {
    /// At or before every row of the series that starts at `start_ms`.
    pub fn first(series: Series, start_ms: i64) -> Self {
        Self { series, start_ms, seal: 0, part: 0 }
    }

    pub fn last(series: Series, start_ms: i64) -> Self {
        Self { series, start_ms, seal: u32::MAX, part: u16::MAX }
    }
}

/// The rows that hold no events of any period.
#[derive(Debug, Clone, Copy)]
#[repr(u8)]
pub enum Meta {
    /// The last change of fences.
    LastEdit = b'c',
    Delivered = b'd',
    Fence = b'f',
    Journal = b'j',
    Changes = b'k',
    Latest = b'l',
    Segment = b'm',
    Names = b'n',
    Outbox = b'o',
    Visits = b'p',
    Mask = b'q',
    Erasure = b'r',
    State = b's',
}

/// Encodes the keys of one tablet.
#[derive(Debug, Clone, Copy)]
pub struct Keys {
    pub shard: u16,
    pub period_ms: i64,
    /// Which generation's rows of events it is for.
    pub second_prefix: bool,
}

impl Keys {
    fn prefix(self) -> [u8; 2] {
        (self.shard | u16::from(self.second_prefix) << 15).to_be_bytes()
    }

    pub fn period_of(self, ts_ms: i64) -> i32 {
        ts_ms.div_euclid(self.period_ms) as i32
    }

    pub fn times_of(self, period: i32) -> Range<i64> {
        i64::from(period) * self.period_ms..(i64::from(period) + 1) * self.period_ms
    }

    pub fn meta(self, meta: Meta, number: u64) -> Vec<u8> {
        [&self.shard.to_be_bytes()[..], &[meta as u8], &number.to_be_bytes()].concat()
    }

    /// The rows that may hold the names or places of objects' events.
    pub fn all_meta(self) -> Range<Vec<u8>> {
        self.meta(Meta::Journal, 0)..self.meta(Meta::State, 1)
    }

    /// The keys of the area, directory and track rows of all periods before this one, or else of all.
    pub fn rows_before(self, period: Option<i32>) -> [Range<Vec<u8>>; 3] {
        [Series::Area { kind: 0, cell: 0 }, Series::Directory, Series::Track { object: 0 }].map(|series| {
            let start_of = |tag| [&self.prefix()[..], &[tag]].concat();
            let end = period.map(|period| {
                self.row(RowKey::first(series, self.times_of(period).start))[..PERIOD_PREFIX_BYTES].to_vec()
            });
            start_of(series.tag())..end.unwrap_or_else(|| start_of(series.tag() + 1))
        })
    }

    pub fn parse_meta(self, meta: Meta, key: &[u8]) -> Option<u64> {
        let number = key.strip_prefix(&self.shard.to_be_bytes())?.strip_prefix(&[meta as u8])?;
        Some(u64::from_be_bytes(number.try_into().ok()?))
    }

    pub fn row(self, key: RowKey) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(27);
        bytes.extend(self.prefix());
        bytes.push(key.series.tag());
        bytes.extend((self.period_of(key.start_ms) ^ i32::MIN).to_be_bytes());
        match key.series {
            Series::Area { kind, cell } => bytes.extend(kind.to_be_bytes().into_iter().chain(cell.to_be_bytes())),
            Series::Directory => {}
            Series::Track { object } => bytes.extend(object.to_be_bytes()),
        }
        bytes.extend((key.start_ms.rem_euclid(self.period_ms) as u32).to_be_bytes());
        bytes.extend(key.seal.to_be_bytes());
        bytes.extend(key.part.to_be_bytes());
        bytes
    }

    /// `None` for the key of a meta row, or of the other generation.
    pub fn parse_row(self, mut key: &[u8]) -> Option<RowKey> {
        fn take<const N: usize>(key: &mut &[u8]) -> Option<[u8; N]> {
            key.split_off(..N)?.try_into().ok()
        }
        let key = &mut key;
        take(key).filter(|prefix| *prefix == self.prefix())?;
        let [tag] = take(key)?;
        let period = i32::from_be_bytes(take(key)?) ^ i32::MIN;
        let series = match tag {
            b'A' => Series::Area { kind: u16::from_be_bytes(take(key)?), cell: u64::from_be_bytes(take(key)?) },
            b'D' => Series::Directory,
            b'T' => Series::Track { object: u32::from_be_bytes(take(key)?) },
            _ => return None,
        };
        let start_ms = self.times_of(period).start + i64::from(u32::from_be_bytes(take(key)?));
        Some(RowKey { series, start_ms, seal: u32::from_be_bytes(take(key)?), part: u16::from_be_bytes(take(key)?) })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;

    const KEYS: Keys = Keys { shard: 3, period_ms: 86_400_000, second_prefix: false };

    #[test]
    fn the_bytes_are_pinned() {
        let hex = |key: Vec<u8>| key.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let row = |series| hex(KEYS.row(RowKey { series, start_ms: 2 * 86_400_000 + 16, seal: 9, part: 1 }));
        let area = Series::Area { kind: 2, cell: 0x0872_f5a3_2dff_ffff };
        assert_eq!(row(area), "0003 41 80000002 0002 0872f5a32dffffff 00000010 00000009 0001".replace(' ', ""));
        assert_eq!(row(Series::Directory), "0003 44 80000002 00000010 00000009 0001".replace(' ', ""));
        assert_eq!(
            row(Series::Track { object: 7 }),
            "0003 54 80000002 00000007 00000010 00000009 0001".replace(' ', "")
        );
        assert_eq!(Keys { second_prefix: true, ..KEYS }.row(RowKey::first(area, 0))[..3], [0x80, 3, b'A']);
        assert_eq!(hex(KEYS.meta(Meta::Names, 5)), "0003 6e 0000000000000005".replace(' ', ""));
    }

    #[test]
    fn keys_sort_alike_as_values_and_as_bytes() {
        let mut random = Pcg64::seed_from_u64(5);
        let mut key = || RowKey {
            series: Series::Area { kind: random.random_range(255..257), cell: random.random_range(255..258) },
            start_ms: random.random_range(-3..3) * 43_200_000,
            seal: random.random_range(255..257),
            part: random.random(),
        };
        for _ in 0..5000 {
            let (a, b) = (key(), key());
            assert_eq!(KEYS.parse_row(&KEYS.row(a)), Some(a));
            assert_eq!(
                KEYS.row(a).cmp(&KEYS.row(b)),
                (KEYS.period_of(a.start_ms), a).cmp(&(KEYS.period_of(b.start_ms), b))
            );
        }
    }
}
