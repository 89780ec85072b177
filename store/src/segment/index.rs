//! One part of a segment, open for a read. Its footer and its table of runs are fetched only as far as that needs them.

use std::cell::OnceCell;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use h3o::Resolution;
use hexwake_batch::Layout;
use hexwake_geo::Rect;
use hexwake_model::stored::{CellIndex, CellPage, KindKeys, Section, SegmentFooter, SegmentInfo};
use prost::Message;

use super::{Piece, Segment};
use crate::archive::Object;
use crate::format::segment::cells::{Cell, CellsPage, Posting};
use crate::format::segment::columns::SchemaRef;
use crate::format::segment::table::{PageList, decode_runs};
use crate::format::segment::{self as format, MAGIC, MAX_SECTION_BYTES, MISFIT, RunInfo, TRAILER_BYTES, checked};
use crate::{Cancel, Error, Result, in_memory};

/// Neighbouring sections are read together, up to this size.
const READ_AHEAD_BYTES: usize = 128 << 10;
/// Reading this much that is not needed costs about as much as one more call.
const MAX_GAP_BYTES: usize = 2 << 10;
/// What an open file counts for in the cache, which so bounds their number too.
const FILE_WEIGHT: usize = 16 << 10;

pub enum Content {
    File(File, PathBuf),
    Archived(Object),
}

impl Content {
    fn read_at(&self, range: Range<usize>, buffer: &mut Vec<u8>) -> Result<()> {
        if range.len() > MAX_SECTION_BYTES {
            return Err(MISFIT);
        }
        buffer.resize(range.len(), 0);
        match self {
            Self::Archived(_) if in_memory::is_trying() => Err(Error::Cancelled),
            Self::File(file, _) if in_memory::is_trying() => in_memory::read_cached(file, buffer, range.start as u64),
            Self::Archived(object) => object.read_at(range.start, buffer),
            Self::File(file, path) => {
                file.read_exact_at(buffer, range.start as u64).map_err(|error| match error.kind() {
                    ErrorKind::UnexpectedEof => Error::corrupt("the file is cut short"),
                    _ => Error::at(path)(error),
                })
            }
        }
    }
}

fn range_of(section: Section) -> Range<usize> {
    section.offset as usize..section.offset as usize + section.bytes as usize
}

fn bounds_of(page: &CellPage) -> Rect {
    Rect { south: page.south, west: page.west, north: page.north, east: page.east }
}

struct Footer {
    /// Its indexes of cells have the finest first.
    stored: SegmentFooter,
    typed: Vec<Arc<Layout>>,
}

impl Footer {
    fn schema(&self) -> SchemaRef<'_> {
        SchemaRef { layouts: &self.stored.layouts, typed: &self.typed, columns: &self.stored.columns }
    }
}

/// A page of the table of runs, or all of a table that is in the footer.
struct RunPage {
    /// In the order of the file.
    runs: Vec<RunInfo>,
    /// Their places, in the order of kind, object and time. In format 2, the runs of several kinds alternate.
    by_object: Vec<u32>,
}

impl RunPage {
    fn runs_of(&self, wanted: (u16, u32)) -> impl Iterator<Item = &RunInfo> {
        let run = |place: &u32| &self.runs[*place as usize];
        let first = self.by_object.partition_point(|place| (run(place).kind, run(place).last_object) < wanted);
        self.by_object[first..].iter().map(run).take_while(move |run| (run.kind, run.first_object) <= wanted)
    }
}

/// The whole table of runs.
pub struct Runs {
    pages: Vec<Arc<RunPage>>,
    /// Of each page but the last.
    page_runs: u32,
    pub count: usize,
}

impl Runs {
    #[inline]
    pub fn get(&self, number: u32) -> Option<&RunInfo> {
        self.pages.get((number / self.page_runs) as usize)?.runs.get((number % self.page_runs) as usize)
    }

    /// In the order of the file.
    pub fn iter(&self) -> impl Iterator<Item = &RunInfo> {
        self.pages.iter().flat_map(|page| &page.runs)
    }

    /// In the order of kind, object and time.
    pub fn by_object(&self) -> Vec<RunInfo> {
        self.pages.iter().flat_map(|page| page.by_object.iter().map(|place| page.runs[*place as usize])).collect()
    }
}

pub struct Index<'a> {
    segment: &'a Segment,
    pub info: &'a SegmentInfo,
    content: OnceCell<Arc<Content>>,
    footer: OnceCell<Arc<Footer>>,
    runs: OnceCell<Runs>,
}

fn once<T>(cell: &OnceCell<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(loaded) => Ok(loaded),
        None => load().map(|loaded| cell.get_or_init(|| loaded)),
    }
}

impl<'a> Index<'a> {
    /// `info` is one of the segment's parts.
    pub fn new(segment: &'a Segment, info: &'a SegmentInfo) -> Self {
        Self { segment, info, content: OnceCell::new(), footer: OnceCell::new(), runs: OnceCell::new() }
    }

    fn cached<T: Send + Sync + 'static>(
        &self,
        piece: Piece,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.segment.cache.get(self.segment.cache_key, piece, load)
    }

    /// The range is within the part.
    fn read_at(&self, range: Range<usize>, buffer: &mut Vec<u8>) -> Result<()> {
        let content = once(&self.content, || self.cached(Piece::File, || Ok((self.segment.open()?, FILE_WEIGHT))))?;
        let start = self.info.offset as usize;
        content.read_at(start + range.start..start + range.end, buffer)
    }

    pub fn section<'b>(&self, section: Option<Section>, buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        let section = section.ok_or(MISFIT)?;
        self.read_at(range_of(section), buffer)?;
        checked(buffer, section.offset)
    }

    fn footer(&self) -> Result<&Footer> {
        once(&self.footer, || self.cached(Piece::Footer { part: self.info.offset }, || self.load_footer()))
            .map(Arc::as_ref)
    }

    fn load_footer(&self) -> Result<(Footer, usize)> {
        let mut buffer = Vec::new();
        let end = (self.info.file_bytes as usize).saturating_sub(TRAILER_BYTES);
        self.read_at(end..end + TRAILER_BYTES, &mut buffer)?;
        let length = buffer.strip_suffix(&MAGIC).and_then(|length| length.try_into().ok()).map(u32::from_le_bytes);
        let start =
            length.and_then(|length| end.checked_sub(length as usize)).ok_or(Error::corrupt("its end is damaged"))?;
        self.read_at(start..end, &mut buffer)?;
        let plain = format::decompress(checked(&buffer, start as u32)?)?;
        let stored = SegmentFooter::decode(&plain[..]).map_err(|_| MISFIT)?;
        let typed = Vec::from_iter(stored.layouts.iter().map(|layout| Arc::new(Layout::new(&layout.skeleton))));
        let entries: usize = stored.columns.iter().map(|column| column.dictionary.len()).sum();
        let bytes = plain.len() + entries * size_of::<String>() + typed.iter().map(|it| it.bytes()).sum::<usize>();
        let footer = Footer { stored, typed };
        if footer.schema().is_valid() && !footer.stored.cell_indexes.is_empty() {
            Ok((footer, bytes))
        } else {
            Err(MISFIT)
        }
    }

    pub fn schema(&self) -> Result<SchemaRef<'_>> {
        self.footer().map(Footer::schema)
    }

    /// Empty if they are not stored.
    pub fn keys(&self) -> Result<&[KindKeys]> {
        self.footer().map(|footer| &footer.stored.keys[..])
    }

    /// `None` if the table is in the footer.
    fn page_list(&self) -> Result<Option<Arc<PageList>>> {
        let load = || {
            let list = PageList::decode(self.section(self.info.run_pages, &mut Vec::new())?)?;
            let bytes = size_of_val(&list.pages[..]);
            Ok((list, bytes))
        };
        self.info.run_pages.map(|_| self.cached(Piece::PageList { part: self.info.offset }, load)).transpose()
    }

    fn page(&self, list: Option<&PageList>, number: usize) -> Result<Arc<RunPage>> {
        self.cached(Piece::Page { part: self.info.offset, number }, || {
            let runs = match list {
                None => self
                    .footer()
                    .and_then(|Footer { stored, .. }| decode_runs(&stored.runs, stored.run_count as usize, 0, 0))?,
                Some(PageList { run_count, page_runs, pages }) => {
                    let (page, first, mut buffer) = (pages.get(number).ok_or(MISFIT)?, number * page_runs, Vec::new());
                    let table = self.section(Some(page.section), &mut buffer)?;
                    decode_runs(table, (run_count - first).min(*page_runs), first as u32, page.first_run_offset)?
                }
            };
            let is_listed =
                |run: &RunInfo| self.info.kinds.contains(&run.kind.into()) && run.last_object <= self.info.last_object;
            runs.iter().all(is_listed).then_some(()).ok_or(MISFIT)?;
            let mut by_object = Vec::from_iter(0..runs.len() as u32);
            by_object.sort_by_key(|place| runs[*place as usize].kind);
            let bytes = size_of_val(&runs[..]) + size_of_val(&by_object[..]);
            Ok((RunPage { runs, by_object }, bytes))
        })
    }

    pub fn runs(&self) -> Result<&Runs> {
        once(&self.runs, || {
            let list = self.page_list()?;
            let (count, page_runs) =
                list.as_ref().map_or((1, u32::MAX), |list| (list.pages.len(), list.page_runs as u32));
            let pages = (0..count).map(|number| self.page(list.as_deref(), number)).collect::<Result<Vec<_>>>()?;
            let runs = Runs { count: pages.iter().map(|page| page.runs.len()).sum(), pages, page_runs };
            let events: u64 = runs.iter().map(|run| u64::from(run.rows)).sum();
            if events == self.info.events { Ok(runs) } else { Err(MISFIT) }
        })
    }

    /// It fetches only the pages that have them.
    pub fn runs_numbered(&self, numbers: &FixedBitSet) -> Result<Vec<RunInfo>> {
        let (numbers, mut runs) = (Vec::from_iter(numbers.ones()), Vec::new());
        let list = if numbers.is_empty() { None } else { self.page_list()? };
        let page_runs = list.as_ref().map_or(usize::MAX, |list| list.page_runs);
        for numbers in numbers.chunk_by(|a, b| a / page_runs == b / page_runs) {
            let page = self.page(list.as_deref(), numbers[0] / page_runs)?;
            for number in numbers {
                runs.push(*page.runs.get(number % page_runs).ok_or(MISFIT)?);
            }
        }
        Ok(runs)
    }

    /// In the order of the file: the runs that may have events of these objects, each with its kind. They are in order.
    pub fn runs_of(&self, objects: &[(u16, u32)]) -> Result<Vec<RunInfo>> {
        let (list, mut runs) = (self.page_list()?, Vec::new());
        let mut open: Option<(usize, Arc<RunPage>)> = None;
        for &wanted in
            objects.iter().filter(|(_, object)| (self.info.first_object..=self.info.last_object).contains(object))
        {
            let numbers = list.as_ref().map_or(0..1, |list| {
                list.pages.partition_point(|page| page.last < wanted)
                    ..list.pages.partition_point(|page| page.first <= wanted)
            });
            for number in numbers {
                let page = match open.take().filter(|(known, _)| *known == number) {
                    Some((_, page)) => page,
                    None => self.page(list.as_deref(), number)?,
                };
                runs.extend(page.runs_of(wanted));
                open = Some((number, page));
            }
        }
        runs.sort_unstable_by_key(|run: &RunInfo| run.number);
        runs.dedup_by_key(|run| run.number);
        Ok(runs)
    }

    /// The finest first.
    pub fn resolutions(&self) -> Result<impl Iterator<Item = Resolution>> {
        let indexes = self.footer()?.stored.cell_indexes.iter();
        Ok(indexes.filter_map(|index| Resolution::try_from(index.resolution as u8).ok()))
    }

    fn cell_index(&self, resolution: Resolution) -> Result<Option<&CellIndex>> {
        Ok(self.footer()?.stored.cell_indexes.iter().find(|index| index.resolution == u32::from(u8::from(resolution))))
    }

    /// Its place among the breakdowns of this resolution's index, if that has it.
    pub fn breakdown(&self, resolution: Resolution, by: u32) -> Result<Option<usize>> {
        Ok(self.cell_index(resolution)?.and_then(|index| index.breakdowns.iter().position(|own| *own == by)))
    }

    /// Shows `take` each page of this resolution that has events in the box. For the whole world, its cells come without
    /// their own boxes.
    pub fn each_page(
        &self,
        resolution: Resolution,
        bounds: Rect,
        mut take: impl FnMut(CellsPage<'_>) -> Result<()>,
    ) -> Result<()> {
        let index = self.cell_index(resolution)?.into_iter();
        let pages = index.flat_map(|index| &index.pages).filter(|page| bounds.meets(bounds_of(page)));
        let sections: Vec<_> = pages.map(|page| page.section.unwrap_or_default()).collect();
        let mut window = Window::default();
        for (place, section) in sections.iter().enumerate() {
            take(CellsPage::decode(
                window.read(self, *section, sections[place + 1..].iter().copied())?,
                bounds != Rect::WORLD,
            )?)?;
        }
        Ok(())
    }

    /// The postings of a page of cells.
    pub fn postings(&self, page: &CellsPage<'_>) -> Result<Vec<Posting>> {
        self.runs().and_then(|runs| page.postings(|number| runs.get(number)))
    }

    /// The numbers of the runs that may have events in the box.
    pub fn runs_in(&self, bounds: Rect, cancel: &Cancel) -> Result<FixedBitSet> {
        let mut runs = FixedBitSet::new();
        self.each_page(self.resolutions()?.next().ok_or(MISFIT)?, bounds, |page| {
            cancel.check()?;
            let is_wanted = |cell: &Cell| bounds.meets(cell.bounds);
            if page.cells.iter().any(is_wanted) { page.add_runs(is_wanted, &mut runs) } else { Ok(()) }
        })?;
        Ok(runs)
    }
}

/// The range that was read last.
#[derive(Default)]
pub(super) struct Window {
    pub start: usize,
    pub bytes: Vec<u8>,
}

impl Window {
    /// The section's content. If it must read, it takes along those of the `next` sections that are close behind.
    pub fn read(&mut self, index: &Index<'_>, section: Section, next: impl Iterator<Item = Section>) -> Result<&[u8]> {
        let wanted = range_of(section);
        if wanted.start < self.start || wanted.end > self.start + self.bytes.len() {
            let mut end = wanted.end;
            for next in next.map(range_of) {
                if !(end..=end + MAX_GAP_BYTES).contains(&next.start) || next.end - wanted.start > READ_AHEAD_BYTES {
                    break;
                }
                end = next.end;
            }
            self.start = wanted.start;
            index.read_at(wanted.start..end, &mut self.bytes).inspect_err(|_| self.bytes.clear())?;
        }
        checked(&self.bytes[wanted.start - self.start..wanted.end - self.start], section.offset)
    }
}
