//! A segment's file: events sorted by kind, object and time, in parts that follow each other. Format 2 has one part. Each is:
//!
//! ```text
//! run | run | …                       see `run`
//! bounds of each column               count | run | least | most − least        a varint and three series
//! pages of each index of cells        see `cells`
//! pages of the table of runs          only if there are many runs; see `table`
//! the list of those pages
//! footer                              a `SegmentFooter`, compressed with zstd
//! the footer's length (4 bytes, little-endian) | "HXW2"
//! ```
//!
//! Each of these sections ends with 4 bytes of XXH3, seeded with its offset in the part. So a reader takes only the ranges
//! that it needs.

pub mod breakdown;
pub mod cells;
pub mod columns;
pub mod run;
pub mod schema;
pub mod table;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::table::RunInfo;
use super::column::{Reader, put_varint};
use super::series::Encoder;
use crate::{Error, Result};

pub const MAGIC: [u8; 4] = *b"HXW2";
pub const TRAILER_BYTES: usize = 8;
pub const CHECKSUM_BYTES: usize = 4;
/// A part ends when it has this many, which bounds the memory for writing it.
pub const MAX_EVENTS: usize = 1 << 20;
/// No section, unpacked, is larger.
pub const MAX_SECTION_BYTES: usize = 64 << 20;

pub const MISFIT: Error = Error::corrupt("its parts do not fit together");

pub fn checksum(content: &[u8], offset: u32) -> [u8; CHECKSUM_BYTES] {
    (xxh3_64_with_seed(content, offset.into()) as u32).to_le_bytes()
}

/// The content of the section that was read from `offset`.
#[inline]
pub fn checked(section: &[u8], offset: u32) -> Result<&[u8]> {
    match section.split_last_chunk() {
        Some((content, sum)) if *sum == checksum(content, offset) => Ok(content),
        _ => Err(Error::corrupt("a checksum does not match")),
    }
}

pub fn decompress(packed: &[u8]) -> Result<Vec<u8>> {
    let size =
        zstd::zstd_safe::get_frame_content_size(packed).ok().flatten().filter(|size| *size <= MAX_SECTION_BYTES as u64);
    zstd::bulk::decompress(packed, size.ok_or(MISFIT)? as usize).map_err(|_| MISFIT)
}

/// The least and the most that one column has in one run, rounded outwards to whole numbers, or as places in its dictionary.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub run: u32,
    pub least: i64,
    pub most: i64,
}

pub fn encode_bounds(bounds: &[Bounds], encoder: &mut Encoder, out: &mut Vec<u8>) {
    put_varint(out, bounds.len() as u64);
    let columns: [fn(&Bounds) -> i64; 3] = [|of| of.run.into(), |of| of.least, |of| of.most - of.least];
    for column in columns {
        encoder.put(out, &Vec::from_iter(bounds.iter().map(column)));
    }
}

pub fn decode_bounds(section: &[u8]) -> Result<impl Iterator<Item = Bounds> + use<>> {
    let mut reader = Reader(section);
    let count = reader.count(MAX_EVENTS)?;
    let (runs, least, widths) = (reader.values(count)?, reader.values(count)?, reader.values(count)?);
    Ok((0..count).map(move |at| Bounds {
        run: runs[at] as u32,
        least: least[at],
        most: least[at].saturating_add(widths[at]),
    }))
}
