//! For fuzzing: damages a small segment behind its checksums, and reads it in every way.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use hexwake_batch::{Attrs, Block, Row};
use hexwake_geo::Rect;
use hexwake_model::Point;
use hexwake_model::condition::Condition;
use hexwake_model::stored::{SegmentFooter, SegmentInfo};
use prost::Message;

use super::{Filter, Index, IndexCache, Needs, RunReader, Segment, SegmentWriter, Sizes, Tools};
use crate::Result;
use crate::format::block::Wanted;
use crate::format::segment::table::PageList;
use crate::format::segment::{CHECKSUM_BYTES, MAGIC, TRAILER_BYTES, checksum, decompress};

struct Sample {
    info: SegmentInfo,
    /// The sections, and then the footer before it is compressed.
    bytes: Vec<u8>,
    footer_start: usize,
    sections: Vec<Range<usize>>,
}

/// Its file is removed when it is dropped.
fn temporary(info: SegmentInfo) -> Segment {
    let info = SegmentInfo { number: std::process::id().into(), ..info };
    Segment::new(Path::new(&std::env::temp_dir()), info, &IndexCache::new(1 << 20), false)
}

fn sample() -> Result<Sample> {
    let mut writer =
        SegmentWriter::create(temporary(SegmentInfo::default()), Sizes { page_runs: 1, ..Sizes::default() })?;
    let (mut tools, mut typed) = (Tools::default(), Attrs::default());
    let wide = Vec::from_iter((0..300).map(|key| format!(r#""{key}":0"#))).join(",");
    for number in 0..150 {
        let attrs = match number % 5 {
            0 => String::new(),
            1 if number == 1 => format!("{{{wide}}}"),
            1 | 2 => format!(r#"{{"a":{},"b":"é{}"}}"#, f64::from(number) / 4.0, number / 50),
            _ => format!(r#"{{"a":1700000000{number},"c":{{"d":[true]}}}}"#),
        };
        let point = Point { lat_e7: number * number * 10, lon_e7: number * 999 };
        let attrs = typed.push_json(&attrs);
        writer.push(
            // Each kind has runs of its own, and so many of them fill several pages.
            number.max(130) as u16,
            Row { ts_ms: (number * 20).into(), point, object: number as u32 / 30, attrs: 0 },
            typed.get(attrs),
            &mut tools,
        )?;
    }
    let segment = writer.finish(&mut tools)?;
    let mut bytes = std::fs::read(segment.path()).expect("just written");
    let trailer = bytes.split_off(bytes.len() - TRAILER_BYTES);
    let footer_start = bytes.len() - u32::from_le_bytes(trailer[..4].try_into().expect("4 bytes")) as usize;
    let plain = decompress(&bytes[footer_start..bytes.len() - CHECKSUM_BYTES])?;
    bytes.splice(footer_start.., plain);

    let footer = SegmentFooter::decode(&bytes[footer_start..]).expect("just written");
    let index = Index::new(&segment, &segment.info);
    let table = PageList::decode(index.section(segment.info.run_pages, &mut Vec::new())?)?.pages;
    let runs = index
        .runs()?
        .iter()
        .map(|run| run.section)
        .chain(table.iter().map(|page| page.section))
        .chain(segment.info.run_pages);
    let pages = footer.cell_indexes.iter().flat_map(|index| &index.pages).filter_map(|page| page.section);
    let sections = runs.chain(pages).chain(footer.columns.iter().filter_map(|column| column.bounds));
    let sections = sections.map(|section| section.offset as usize..(section.offset + section.bytes) as usize).collect();
    Ok(Sample { info: segment.info.clone(), bytes, footer_start, sections })
}

/// Each change is a place and its new byte.
pub fn read_damaged_segment(changes: &[(u16, u8)]) {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(|| sample().expect("the temporary directory takes a file"));
    let mut bytes = SAMPLE.bytes.clone();
    changes.iter().for_each(|(place, byte)| bytes[usize::from(*place) % SAMPLE.bytes.len()] = *byte);
    let footer = zstd::bulk::compress(&bytes.split_off(SAMPLE.footer_start), 1).expect("it is in memory");
    bytes.extend(footer.into_iter().chain([0; CHECKSUM_BYTES]));
    let footer = SAMPLE.footer_start..bytes.len();
    for section in SAMPLE.sections.iter().chain([&footer]) {
        let (content, sum) = bytes[section.clone()].split_last_chunk_mut().expect("it has a checksum");
        *sum = checksum(content, section.start as u32);
    }
    bytes.extend([(footer.len() as u32).to_le_bytes(), MAGIC].concat());

    let segment = temporary(SegmentInfo { file_bytes: bytes.len() as u64, ..SAMPLE.info.clone() });
    std::fs::write(segment.path(), bytes).expect("the temporary directory takes a file");
    let outcome = segment.read_all(read_all);
    assert!(outcome.is_ok() || !changes.is_empty(), "{outcome:?}");
}

fn read_all(index: &Index<'_>) -> Result<()> {
    let condition = Condition::parse("a > 3 OR b LIKE 'é%' OR c.d IS NULL AND \"7\" = 0").expect("valid");
    let (mut filter, mut runs) = (Filter::new(&condition, index)?, index.runs()?.by_object());
    let (mut reader, mut block) = (RunReader::default(), Block::default());
    for run in 0..runs.len() {
        reader.read(index, &runs[run..], (&Wanted::ALL, Some(&mut filter)), Needs::all(), &mut block)?;
        reader.read(index, &runs[run..], (&Wanted::ALL, None), Needs::all(), &mut block)?;
        block.iter().for_each(|(_, attrs)| drop(attrs.to_json()));
    }
    index.runs_of(&[(0, 1), (1, 4)])?;
    filter.narrow(&mut runs)?;
    index.runs_numbered(&index.runs_in(Rect::WORLD, &crate::Cancel::default())?)?;
    index
        .resolutions()?
        .try_for_each(|resolution| index.each_page(resolution, Rect::WORLD, |page| index.postings(&page).map(drop)))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    #[test]
    fn damage_behind_the_checksums_is_an_error_and_no_panic() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        for round in 0..20_000 {
            super::read_damaged_segment(&Vec::from_iter((0..round % 4).map(|_| (random.random(), random.random()))));
        }
    }
}
