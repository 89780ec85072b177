//! A series of integers, each stored as its difference from what those before it predict. The reader knows the count.
//!
//! ```text
//! series = 0 | value                                  all are the same
//!        | predictor | base | unit | usual step | length | groups        a byte, four varints, and bits
//! group  = k (6 bits; 63 if all are zero) | 16 codes
//! code   = n zeros | a one | the number's low bits, without its highest one if n > 0
//! ```
//!
//! Two bits of the predictor's byte say that the unit is 1, and that the usual step is 0. Each is then left out.
//!
//! In a code, n is how many bits the number has beyond k. Bits fill bytes from the low end. Unlike a fixed width, this
//! lets one large number, as when a van drives off, cost only its own bits.

use super::column::{Reader, put_varint};
use crate::{Error, Result};

const GROUP: usize = 16;
const ALL_ZERO: u32 = 63;
const BROKEN: Error = Error::corrupt("a series of numbers cannot be read");

const CONSTANT: u8 = 0;
/// Each is the base, which is the least.
const LEVEL: u8 = 1;
/// Each is the one before, and the usual step. The base is the first.
const STEP: u8 = 2;
/// Each makes the same step as the one before.
const TREND: u8 = 3;
const NO_UNIT: u8 = 4;
const NO_USUAL_STEP: u8 = 8;

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn unzigzag(code: u64) -> i64 {
    (code >> 1) as i64 ^ -((code & 1) as i64)
}

/// Up to 63. The shift spares the test for zero.
#[inline]
fn rough_bit_len(value: u64) -> u32 {
    (value << 1 | value >> 63 << 63 | 1).ilog2()
}

fn bit_len(value: u64) -> u32 {
    rough_bit_len(value) + (value >> 63) as u32
}

fn common_factor(steps: &[i64]) -> i64 {
    let mut factor = 0;
    for step in steps {
        let mut other = step.unsigned_abs();
        // Nearly always the factor so far divides it.
        if factor != 0 && other % factor == 0 {
            continue;
        }
        while factor != 0 {
            (factor, other) = (other % factor, factor);
        }
        factor = other;
        if factor == 1 {
            break;
        }
    }
    i64::try_from(factor).unwrap_or(1)
}

/// It keeps its buffers from one series to the next.
#[derive(Default)]
pub struct Encoder {
    steps: Vec<i64>,
    residuals: Vec<u64>,
    buffer: Vec<u8>,
}

impl Encoder {
    pub fn put(&mut self, out: &mut Vec<u8>, values: &[i64]) {
        let Some(&first) = values.first() else { return };
        let Self { steps, residuals, buffer } = self;
        if values.iter().all(|value| *value == first) {
            out.push(CONSTANT);
            return put_varint(out, zigzag(first));
        }
        steps.clear();
        steps.extend(values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])));
        // Steps that have wrapped around could share a factor that the values do not.
        let (least, most) =
            values.iter().fold((first, first), |(least, most), value| (least.min(*value), most.max(*value)));
        let unit = most.checked_sub(least).map_or(1, |_| common_factor(steps));
        if unit > 1 {
            steps.iter_mut().for_each(|step| *step /= unit);
        }

        let above_least = (first.wrapping_sub(least) as u64 / unit as u64) as i64;
        let mut samples = [1, 2, 3].map(|quarter| steps[steps.len() * quarter / 4]);
        samples.sort_unstable();
        let mut choices =
            [(rough_bit_len(above_least as u64), LEVEL, 0), (0, STEP, 0), (0, STEP, samples[1]), (0, TREND, 0)];
        let (mut level, mut before) = (above_least, 0_i64);
        for &step in steps.iter() {
            level = level.wrapping_add(step);
            choices[0].0 += rough_bit_len(level as u64);
            choices[1].0 += rough_bit_len(zigzag(step));
            choices[2].0 += rough_bit_len(zigzag(step.wrapping_sub(samples[1])));
            choices[3].0 += rough_bit_len(zigzag(step.wrapping_sub(std::mem::replace(&mut before, step))));
        }
        let (_, predictor, usual) = choices.into_iter().min().expect("there are four");
        residuals.clear();
        (level, before) = (above_least, 0);
        match predictor {
            LEVEL => residuals.extend([0].iter().chain(&*steps).map(|step| {
                level = level.wrapping_add(*step);
                level as u64
            })),
            STEP => residuals.extend(steps.iter().map(|step| zigzag(step.wrapping_sub(usual)))),
            _ => residuals
                .extend(steps.iter().map(|step| zigzag(step.wrapping_sub(std::mem::replace(&mut before, *step))))),
        }
        // A code has at most 129 bits, and the writer stores 8 bytes at a time.
        buffer.resize(buffer.len().max(17 * residuals.len() + 16), 0);
        let mut bits = BitWriter { bytes: buffer, pending: 0, bit: 0 };
        residuals.chunks(GROUP).for_each(|group| bits.put_group(group));

        out.push(predictor | if unit == 1 { NO_UNIT } else { 0 } | if usual == 0 { NO_USUAL_STEP } else { 0 });
        put_varint(out, zigzag(if predictor == LEVEL { least } else { first }));
        if unit != 1 {
            put_varint(out, unit as u64);
        }
        if usual != 0 {
            put_varint(out, zigzag(usual));
        }
        let packed = &bits.bytes[..bits.bit.div_ceil(8)];
        put_varint(out, packed.len() as u64);
        out.extend_from_slice(packed);
    }
}

struct BitWriter<'a> {
    bytes: &'a mut [u8],
    /// The bits of the last byte.
    pending: u64,
    bit: usize,
}

impl BitWriter<'_> {
    /// `value` has no bits beyond `count`, which is at most 56. It takes no branch, since none could be predicted.
    #[inline(always)]
    fn put(&mut self, value: u64, count: u32) {
        self.pending |= value << (self.bit % 8);
        self.bytes[self.bit / 8..self.bit / 8 + 8].copy_from_slice(&self.pending.to_le_bytes());
        self.pending >>= (self.bit % 8 + count as usize) & !7;
        self.bit += count as usize;
    }

    #[inline(always)]
    fn put_group(&mut self, group: &[u64]) {
        let mut lens = [0_u8; GROUP];
        lens.iter_mut().zip(group).for_each(|(len, value)| *len = bit_len(*value) as u8);
        let longest = lens.into_iter().max().unwrap_or(0);
        if longest == 0 {
            return self.put(ALL_ZERO.into(), 6);
        }
        // Raising k costs each number a bit. It saves one for those a bit longer than k, and two for the longer ones.
        let longer_than = |k: u8| lens.iter().map(|len| u8::from(*len > k)).sum::<u8>() as usize;
        let mut k = (longest - 1).min(ALL_ZERO as u8 - 1);
        while k > 0 && longer_than(k - 1) + longer_than(k) <= group.len() {
            k -= 1;
        }
        self.put(k.into(), 6);
        for (value, len) in group.iter().zip(lens) {
            let extra = u32::from(len.saturating_sub(k));
            let kept = u32::from(k) + extra.saturating_sub(1);
            let low = value & ((1 << kept) - 1);
            if extra + kept < 56 {
                self.put((low << 1 | 1) << extra, extra + 1 + kept);
            } else {
                let code = low << 1 | 1;
                for (bits, count) in [(0, extra / 2), (0, extra - extra / 2), (code & 0xffff_ffff, 32.min(kept + 1))] {
                    self.put(bits, count);
                }
                self.put(code >> 32, (kept + 1).saturating_sub(32));
            }
        }
    }
}

/// A series that has been passed over, and can be unpacked or not.
#[derive(Debug, Clone, Copy, Default)]
pub struct Series<'a> {
    count: usize,
    predictor: u8,
    base: i64,
    unit: i64,
    usual: i64,
    bytes: usize,
    /// Set if it has more numbers than `count`, which are not wanted.
    is_cut: bool,
    /// From its bits to the end of the section, so that a load of 8 bytes seldom passes the end.
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn series(&mut self, count: usize) -> Result<Series<'a>> {
        if count == 0 {
            return Ok(Series::default());
        }
        let head = self.bytes(1)?[0];
        let predictor = head & !(NO_UNIT | NO_USUAL_STEP);
        let base = unzigzag(self.varint()?);
        if predictor == CONSTANT {
            return Ok(Series { count, base, ..Series::default() });
        }
        let unit = if head & NO_UNIT == 0 { self.varint()? as i64 } else { 1 };
        let usual = if head & NO_USUAL_STEP == 0 { unzigzag(self.varint()?) } else { 0 };
        let bytes = self.count(usize::MAX)?;
        let rest = self.0;
        self.bytes(bytes)?;
        Ok(Series { count, predictor, base, unit, usual, bytes, is_cut: false, rest })
    }

    /// The next series, unpacked.
    pub fn values(&mut self, count: usize) -> Result<Vec<i64>> {
        let mut values = Vec::new();
        self.series(count)?.unpack(&mut values).map(|()| values)
    }

    /// The same for several series of one length.
    pub fn all_values<const N: usize>(&mut self, count: usize) -> Result<[Vec<i64>; N]> {
        let mut all = [const { Vec::new() }; N];
        all.iter_mut().try_for_each(|values| self.series(count)?.unpack(values)).map(|()| all)
    }
}

impl Series<'_> {
    /// Its one number, if all are the same.
    pub fn constant(&self) -> Option<i64> {
        (self.predictor == CONSTANT).then_some(self.base)
    }

    /// Only its first numbers, of which there must be some.
    #[inline]
    pub fn first(self, count: usize) -> Self {
        Self { count: count.min(self.count), is_cut: count < self.count, ..self }
    }

    /// At least 57 bits from this one on. Past the end they are zeros.
    #[inline(always)]
    fn bits_at(&self, bit: usize) -> u64 {
        let word = match self.rest.get(bit / 8..bit / 8 + 8) {
            Some(word) => word.try_into().expect("8 bytes"),
            None => self.padded(bit / 8),
        };
        u64::from_le_bytes(word) >> (bit % 8)
    }

    #[cold]
    fn padded(&self, start: usize) -> [u8; 8] {
        std::array::from_fn(|index| self.rest.get(start + index).copied().unwrap_or(0))
    }

    /// For a code that is too long for one load.
    #[cold]
    fn long_code(&self, bit: &mut usize, k: u32) -> Result<u64> {
        let extra = (0..=64 - k).find(|zeros| self.bits_at(*bit + *zeros as usize) & 1 == 1).ok_or(BROKEN)?;
        let (start, kept) = (*bit + extra as usize + 1, k + extra.saturating_sub(1));
        *bit = start + kept as usize;
        let low = self.bits_at(start) & 0xffff_ffff | self.bits_at(start + 32) << 32;
        Ok(low & ((1 << kept) - 1) | u64::from(extra > 0) << kept)
    }

    pub fn unpack(&self, values: &mut Vec<i64>) -> Result<()> {
        values.resize(self.count, 0);
        self.unpack_into(values)
    }

    /// `values` must be as long as the series.
    pub fn unpack_into(&self, values: &mut [i64]) -> Result<()> {
        let known = if self.predictor == CONSTANT { values.len() } else { 1 };
        values[..known].fill(self.base);
        let (mut value, mut step) = (self.base, 0_i64);
        match self.predictor {
            CONSTANT => Ok(()),
            LEVEL => self.fill(values, |code| self.base.wrapping_add((code as i64).wrapping_mul(self.unit))),
            STEP => self.fill(&mut values[1..], |code| {
                value = value.wrapping_add(unzigzag(code).wrapping_add(self.usual).wrapping_mul(self.unit));
                value
            }),
            TREND => self.fill(&mut values[1..], |code| {
                step = step.wrapping_add(unzigzag(code));
                value = value.wrapping_add(step.wrapping_mul(self.unit));
                value
            }),
            _ => Err(BROKEN),
        }
    }

    #[inline(always)]
    fn fill(&self, values: &mut [i64], mut next: impl FnMut(u64) -> i64) -> Result<()> {
        let mut bit = 0;
        for group in values.chunks_mut(GROUP) {
            let k = self.bits_at(bit) as u32 & 63;
            bit += 6;
            match k {
                ALL_ZERO => group.fill_with(|| next(0)),
                ..=8 => self.fill_group::<4>(group, k, &mut bit, &mut next)?,
                _ => self.fill_group::<2>(group, k, &mut bit, &mut next)?,
            }
        }
        if bit.div_ceil(8) == self.bytes || self.is_cut { Ok(()) } else { Err(BROKEN) }
    }

    /// Each code starts where the last one ends, so waiting for a load takes most of the time. One load gives `N` codes.
    #[inline(always)]
    fn fill_group<const N: usize>(
        &self,
        group: &mut [i64],
        k: u32,
        bit: &mut usize,
        next: &mut impl FnMut(u64) -> i64,
    ) -> Result<()> {
        let (chunks, rest) = group.as_chunks_mut::<N>();
        for chunk in chunks {
            let codes = self.short_codes::<N>(bit, k).map_or_else(|| self.any_codes(bit, k), Ok)?;
            chunk.iter_mut().zip(codes).for_each(|(value, code)| *value = next(code));
        }
        for value in rest {
            let [code] = self.short_codes(bit, k).map_or_else(|| self.any_codes(bit, k), Ok)?;
            *value = next(code);
        }
        Ok(())
    }

    /// `None` unless one load has them all.
    #[inline(always)]
    fn short_codes<const N: usize>(&self, bit: &mut usize, k: u32) -> Option<[u64; N]> {
        let (mut word, mut used, mut codes) = (self.bits_at(*bit), 0, [0; N]);
        for code in &mut codes {
            let (extra, is_short) = (word.trailing_zeros(), word & 1);
            let highest = 1_u64.wrapping_shl(k + extra + is_short as u32 - 1);
            *code = word.wrapping_shr(extra + 1) & (highest - 1) | highest & is_short.wrapping_sub(1);
            let beyond_k = 2 * extra + is_short as u32;
            (word, used) = ((word >> k).wrapping_shr(beyond_k), used + k + beyond_k);
        }
        (used <= 57).then(|| *bit += used as usize).map(|()| codes)
    }

    #[cold]
    fn any_codes<const N: usize>(&self, bit: &mut usize, k: u32) -> Result<[u64; N]> {
        let mut codes = [0; N];
        for code in &mut codes {
            *code = self.short_codes(bit, k).map_or_else(|| self.long_code(bit, k), |[code]| Ok(code))?;
        }
        Ok(codes)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;

    fn packed(values: &[i64]) -> Vec<u8> {
        let mut out = Vec::new();
        Encoder::default().put(&mut out, values);
        out
    }

    #[test]
    fn any_numbers_come_back() {
        let mut random = Pcg64::seed_from_u64(1);
        for _ in 0..20_000 {
            let (shift, unit, sums) =
                (random.random_range(0..64), [1, 1, 10, 1 << 62][random.random_range(0..4)], random.random_range(0..3));
            let number = |_| match random.random_range(0..40) {
                0 => [i64::MIN, i64::MAX, 0][random.random_range(0..3)],
                _ => (random.random::<i64>() >> shift).wrapping_mul(unit),
            };
            let mut values: Vec<_> = (0..shift % 7 * 9).map(number).collect();
            for _ in 0..sums {
                (1..values.len()).for_each(|index| values[index] = values[index].wrapping_add(values[index - 1]));
            }
            let bytes = packed(&values);
            let mut reader = Reader(&bytes);
            assert_eq!(reader.values(values.len()).unwrap(), values);
            assert!(reader.0.is_empty());
            let (count, mut first) = (random.random_range(1..60), Vec::new());
            Reader(&bytes).series(values.len()).unwrap().first(count).unpack(&mut first).unwrap();
            assert_eq!(first, values[..count.min(values.len())]);
        }
    }

    #[test]
    fn the_bytes_are_pinned_and_steady_steps_take_no_room() {
        assert_eq!(packed(&[-3; 100]), [CONSTANT, 5]);
        assert_eq!(packed(&Vec::from_iter((0..33).map(|step| 7 + 20 * step))), [STEP, 14, 20, 2, 2, 0xff, 0x0f]);
        assert_eq!(packed(&[10, 40, 10, 20]), [LEVEL | NO_USUAL_STEP, 20, 10, 2, 0b0100_0000, 0b0010_1110]);
        assert_eq!(packed(&[1, 4, 1, 2]), [LEVEL | NO_UNIT | NO_USUAL_STEP, 2, 2, 0b0100_0000, 0b0010_1110]);
        let of_format_2 = [LEVEL, 2, 1, 0, 2, 0b0100_0000, 0b0010_1110];
        assert_eq!(Reader(&of_format_2).values(4).unwrap(), [1, 4, 1, 2]);
    }
}
