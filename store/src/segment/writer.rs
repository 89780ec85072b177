//! Writes a segment as its events come. Only the indexes of one part, and one run, stay in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};

use hexwake_batch::{AttrsRef, Row, Survey};
use hexwake_geo::{Locator, Rect};
use hexwake_model::stored::{CellIndex, CellPage, KindKeys, Section, SegmentFooter, SegmentInfo};
use prost::Message;

use super::{Segment, Sizes, bounds_of};
use crate::format::segment::cells::{self, RESOLUTIONS};
use crate::format::segment::schema::Schema;
use crate::format::segment::table::{PageInfo, PageList, encode_runs};
use crate::format::segment::{self as format, Bounds, CHECKSUM_BYTES, MAGIC, RunInfo, breakdown, run};
use crate::format::series::Encoder;
use crate::{Error, Result};

/// A table of runs that would fill no more pages than this stays in the footer.
const MAX_PAGES_IN_FOOTER: usize = 16;
/// The keys of a part's kinds are left out if they take more.
const MAX_KEYS_BYTES: usize = 256 << 10;

/// What is worth keeping from one segment to the next.
pub struct Tools {
    locators: [Locator; RESOLUTIONS.len()],
    encoder: Encoder,
}

impl Default for Tools {
    fn default() -> Self {
        Self { locators: RESOLUTIONS.map(Locator::new), encoder: Encoder::default() }
    }
}

struct Output {
    segment: Segment,
    file: BufWriter<File>,
    /// In the part that is being written.
    offset: u32,
}

impl Output {
    fn put(&mut self, content: &[u8]) -> Result<Section> {
        let section = Section { offset: self.offset, bytes: (content.len() + CHECKSUM_BYTES) as u32 };
        let written =
            self.file.write_all(content).and_then(|()| self.file.write_all(&format::checksum(content, self.offset)));
        written.map_err(Error::at(self.segment.path()))?;
        self.offset += section.bytes;
        Ok(section)
    }
}

/// A part that is being written.
#[derive(Default)]
struct Part {
    info: SegmentInfo,
    schema: Schema,
    /// Of the open run.
    kind: u16,
    run: run::Builder,
    /// Of that kind, and of those before it.
    survey: Survey,
    keys: Vec<KindKeys>,
    runs: Vec<RunInfo>,
    /// By column.
    bounds: BTreeMap<u32, Vec<Bounds>>,
    cells: [cells::Builder; RESOLUTIONS.len()],
    values: breakdown::Values,
    buffer: Vec<u8>,
}

pub struct SegmentWriter {
    output: Output,
    sizes: Sizes,
    part: Part,
}

impl SegmentWriter {
    /// `segment` has no sizes and bounds so far, and is not listed.
    pub fn create(segment: Segment, sizes: Sizes) -> Result<Self> {
        let file = File::create(segment.path()).map_err(Error::at(segment.path()))?;
        let output = Output { segment, file: BufWriter::with_capacity(256 << 10, file), offset: 0 };
        Ok(Self { output, sizes, part: Part::default() })
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.output.segment.info.file_bytes + u64::from(self.output.offset) >= self.sizes.file_bytes
    }

    /// Events must come in the order of kind and object. In the order of time, they pack best.
    #[inline]
    pub fn push(&mut self, kind: u16, row: Row, attrs: AttrsRef<'_>, tools: &mut Tools) -> Result<()> {
        if self.part.info.events == self.sizes.part_events {
            self.end_part(tools)?;
        }
        let part = &mut self.part;
        if !part.run.rows.is_empty() && (kind != part.kind || part.run.ends_before(&row)) {
            part.write_run(&mut self.output, tools)?;
            if kind != part.kind {
                part.end_kind();
            }
        }
        part.kind = kind;
        part.survey.add(attrs);
        part.run.push(row, attrs, &mut part.schema);
        part.info.events += 1;
        part.info.attrs_bytes += attrs.json_bytes() as u64;
        Ok(())
    }

    fn end_part(&mut self, tools: &mut Tools) -> Result<()> {
        let part = std::mem::take(&mut self.part).finish(&mut self.output, self.sizes, tools)?;
        let whole = &mut self.output.segment.info;
        let offset = whole.file_bytes;
        whole.file_bytes += part.file_bytes;
        whole.parts.push(SegmentInfo { offset, ..part });
        self.output.offset = 0;
        Ok(())
    }

    /// The file is on disk when this returns, though its name may not be. It must have an event.
    pub fn finish(mut self, tools: &mut Tools) -> Result<Segment> {
        self.end_part(tools)?;
        let Output { mut segment, mut file, .. } = self.output;
        file.flush().and_then(|()| file.get_ref().sync_all()).map_err(Error::at(segment.path()))?;
        let SegmentInfo { number, masked_through, sequence, ref mut parts, .. } = segment.info;
        let whole = parts.iter().cloned().reduce(join).expect("a part has just ended");
        let parts = if parts.len() > 1 { std::mem::take(parts) } else { Vec::new() };
        segment.info = SegmentInfo { number, masked_through, sequence, parts, ..whole };
        Ok(segment)
    }
}

/// What two stretches of events amount to. The second follows the first.
fn join(mut first: SegmentInfo, second: SegmentInfo) -> SegmentInfo {
    let Rect { south, west, north, east } = bounds_of(&first).join(bounds_of(&second));
    first.kinds.extend(second.kinds);
    first.kinds.dedup();
    SegmentInfo {
        file_bytes: first.file_bytes + second.file_bytes,
        events: first.events + second.events,
        attrs_bytes: first.attrs_bytes + second.attrs_bytes,
        first_ms: first.first_ms.min(second.first_ms),
        last_ms: first.last_ms.max(second.last_ms),
        south,
        west,
        north,
        east,
        first_object: first.first_object.min(second.first_object),
        last_object: first.last_object.max(second.last_object),
        kinds: first.kinds,
        ..SegmentInfo::default()
    }
}

impl Part {
    fn end_kind(&mut self) {
        self.keys.push(KindKeys { kind: self.kind.into(), keys: std::mem::take(&mut self.survey).into_keys() });
    }

    fn write_run(&mut self, output: &mut Output, tools: &mut Tools) -> Result<()> {
        let number = self.runs.len() as u32;
        let (times, columns) = (self.run.rows.iter().map(|row| row.ts_ms), self.schema.columns.len() as u32);
        self.values.start_run(times, columns, |column| self.run.attrs.plain_values(column, &self.schema));
        for (index, locator) in self.cells.iter_mut().zip(&mut tools.locators) {
            index.add(number, &self.run.rows, &self.values, locator);
        }
        self.buffer.clear();
        let info =
            self.run.encode(self.kind, &self.schema, &mut tools.encoder, &mut self.buffer, |column, least, most| {
                self.bounds.entry(column).or_default().push(Bounds { run: number, least, most });
            });
        self.runs.push(RunInfo { number, section: output.put(&self.buffer)?, ..info });
        Ok(())
    }

    fn finish(mut self, output: &mut Output, sizes: Sizes, tools: &mut Tools) -> Result<SegmentInfo> {
        self.write_run(output, tools)?;
        self.end_kind();
        let Self { mut info, schema: Schema { layouts, mut columns, .. }, runs, mut keys, .. } = self;
        if keys.iter().map(Message::encoded_len).sum::<usize>() > MAX_KEYS_BYTES {
            keys.clear();
        }
        for (column, bounds) in &self.bounds {
            self.buffer.clear();
            format::encode_bounds(bounds, &mut tools.encoder, &mut self.buffer);
            columns[*column as usize].bounds = Some(output.put(&self.buffer)?);
        }
        let mut cell_indexes = Vec::new();
        for (index, resolution) in self.cells.into_iter().zip(RESOLUTIONS) {
            if index.is_worth_keeping() || Some(&resolution) == RESOLUTIONS.last() {
                let mut pages = Vec::new();
                let breakdowns = index.finish(
                    &runs,
                    &self.values,
                    &mut tools.encoder,
                    |page, Rect { south, west, north, east }| {
                        pages.push(CellPage { section: Some(output.put(page)?), south, west, north, east });
                        Ok(())
                    },
                )?;
                cell_indexes.push(CellIndex { resolution: u8::from(resolution).into(), pages, breakdowns });
            }
        }
        let mut footer =
            SegmentFooter { run_count: runs.len() as u32, runs: Vec::new(), layouts, columns, cell_indexes, keys };
        if runs.len() > MAX_PAGES_IN_FOOTER * sizes.page_runs {
            info.run_pages = Some(write_pages(&runs, sizes.page_runs, output, &mut tools.encoder)?);
        } else {
            footer.runs = encode_runs(&runs, &mut tools.encoder);
        }
        let footer = output.put(&zstd::bulk::compress(&footer.encode_to_vec(), 3).expect("it is in memory"))?;
        let trailer = [footer.bytes.to_le_bytes(), MAGIC].concat();
        output.file.write_all(&trailer).map_err(Error::at(output.segment.path()))?;

        info.file_bytes = u64::from(output.offset) + trailer.len() as u64;
        Rect { south: info.south, west: info.west, north: info.north, east: info.east } =
            runs.iter().map(|run| run.bounds).reduce(Rect::join).expect("it has an event");
        info.first_ms = runs.iter().map(|run| run.first_ms).min().unwrap_or(0);
        info.last_ms = runs.iter().map(|run| run.last_ms).max().unwrap_or(0);
        info.first_object = runs.iter().map(|run| run.first_object).min().unwrap_or(0);
        info.last_object = runs.iter().map(|run| run.last_object).max().unwrap_or(0);
        info.kinds = runs.chunk_by(|a, b| a.kind == b.kind).map(|same| same[0].kind.into()).collect();
        Ok(info)
    }
}

/// Returns the section that lists them.
fn write_pages(runs: &[RunInfo], page_runs: usize, output: &mut Output, encoder: &mut Encoder) -> Result<Section> {
    let mut pages = Vec::new();
    for page in runs.chunks(page_runs) {
        let (first, last) = (page[0], page[page.len() - 1]);
        pages.push(PageInfo {
            section: output.put(&encode_runs(page, encoder))?,
            first_run_offset: first.section.offset,
            first: (first.kind, first.first_object),
            last: (last.kind, last.last_object),
        });
    }
    output.put(&PageList { run_count: runs.len(), page_runs, pages }.encode(encoder))
}
