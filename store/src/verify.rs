//! Reads a whole store without changing it. Every checksum is checked on the way.

use std::path::Path;

use fixedbitset::FixedBitSet;
use hexwake_batch::{Block, Row};
use hexwake_geo::{Locator, Rect};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

use crate::format::block::{Decoder, Wanted};
use crate::format::keys::Sort;
use crate::format::segment::decode_bounds;
use crate::masks::{Hiding, Masks};
use crate::objects::Objects;
use crate::open::open_read_only;
use crate::rows::RowGroup;
use crate::segment::{Index, Needs, RunReader, bounds_of, span_of};
use crate::{Error, Result, Tablet};

/// Equal for two collections of the same things, in whatever order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Tally {
    count: u64,
    sum: u64,
}

impl Tally {
    fn add(&mut self, thing: impl std::hash::Hash) {
        let mut hasher = Xxh3Default::new();
        thing.hash(&mut hasher);
        (self.count, self.sum) = (self.count + 1, self.sum.wrapping_add(hasher.digest()));
    }
}

/// Returns, for each tablet, its number of events or what is wrong with it.
pub fn verify(dir: &Path) -> Result<impl Iterator<Item = Result<u64>>> {
    Ok(open_read_only(dir)?.map(|writer| check(writer?.tablet())))
}

fn ensure(sound: bool, flaw: &'static str) -> Result<()> {
    if sound { Ok(()) } else { Err(Error::corrupt(flaw)) }
}

fn check(tablet: &Tablet) -> Result<u64> {
    let (view, objects) = (tablet.view(), tablet.objects.read());
    let retired = objects.retired();
    let known = Known { objects: &objects, retired: &retired, masks: &view.masks };
    view.rows.iter().try_for_each(|group| check_rows(tablet, group, &known))?;
    let events: u64 = view.rows.iter().map(|group| group.events).sum();
    ensure(events == view.sealed.row_events, "its rows hold another number of events than its state says")?;
    for segment in view.segments.iter() {
        segment.read_all(|index| check_part(index, view.masks.of_segment(&segment.info), &known))?;
    }
    let events: u64 = view.segments.iter().map(|segment| segment.info.events).sum();
    ensure(events == view.sealed.segment_events, "its segments hold another number of events than its state says")?;
    Ok(tablet.counts().events)
}

struct Known<'a> {
    objects: &'a Objects,
    retired: &'a FixedBitSet,
    masks: &'a Masks,
}

impl Known<'_> {
    /// `masks` are those that hide where the events are. It drops the hidden ones from the block.
    fn check(&self, block: &mut Block, masks: Hiding<'_>, kind: u16) -> Result<()> {
        masks.apply(block);
        block.rows.iter().try_for_each(|row| self.check_one(row, kind))
    }

    fn check_one(&self, &Row { object, ts_ms, .. }: &Row, kind: u16) -> Result<()> {
        let Some(known) = self.objects.numbers().contains(&object).then(|| self.objects.live(object)).flatten() else {
            return ensure(self.retired.contains(object as usize), "an event is of an unknown object");
        };
        ensure(known.ts_ms >= ts_ms, "an event is newer than its object's newest")?;
        ensure(kind == known.kind, "an event is stored under another kind")
    }
}

fn check_part(index: &Index<'_>, masks: Hiding<'_>, known: &Known<'_>) -> Result<()> {
    // For each resolution: a sum over the events of their cells, runs and objects.
    let weight = |cell: u64, run: u32, object: u32| {
        xxh3_64_with_seed(&cell.to_le_bytes(), u64::from(run) << 32 | u64::from(object))
    };
    let mut sums: Vec<_> = index.resolutions()?.map(|resolution| (Locator::new(resolution), 0_u64)).collect();
    let (runs, mut reader, mut block) = (index.runs()?.by_object(), RunReader::default(), Block::default());
    for (place, run) in runs.iter().enumerate() {
        reader.read(index, &runs[place..], (&Wanted::ALL, None), Needs::all(), &mut block)?;
        for row in &block.rows {
            ensure(
                span_of(index.info).contains(&row.ts_ms) && bounds_of(index.info).contains(row.point),
                "an event is outside its bounds",
            )?;
            for (locator, sum) in &mut sums {
                *sum = sum.wrapping_add(weight(locator.cell(row.point).into(), run.number, row.object));
            }
        }
        known.check(&mut block, masks, run.kind)?;
    }
    for (locator, mut sum) in sums {
        index.each_page(locator.resolution(), Rect::WORLD, |page| {
            for (cell, postings) in page.with_postings(&index.postings(&page)?) {
                ensure(
                    cell.events == postings.iter().map(|posting| u64::from(posting.events)).sum::<u64>(),
                    "a cell's count is wrong",
                )?;
                for posting in postings {
                    sum = sum.wrapping_sub(
                        weight(cell.cell, posting.run, posting.object).wrapping_mul(posting.events.into()),
                    );
                }
            }
            Ok(())
        })?;
        ensure(sum == 0, "its index of cells does not list its events")?;
    }
    for column in index.schema()?.columns.iter().filter(|column| column.is_number || column.bounds.is_some()) {
        decode_bounds(index.section(column.bounds, &mut Vec::new())?).map(drop)?;
    }
    Ok(())
}

fn check_rows(tablet: &Tablet, group: &RowGroup, known: &Known<'_>) -> Result<()> {
    let (mut decoder, mut block, mut json) = (Decoder::default(), Block::default(), String::new());
    let (mut locator, directory) = (Locator::new(tablet.layout.cell_resolution()), &group.directory);
    let mut tally = |sort, entries: &[_]| {
        let mut tally = Tally::default();
        for entry in entries {
            decoder.all(&tablet.row(group.seal, sort, entry, false)?, &mut block)?;
            for (row, attrs) in block.iter() {
                let key = if sort == Sort::Area { locator.cell(row.point).into() } else { row.object.into() };
                let is_listed = (entry.first..=entry.last).contains(&key)
                    && entry.span().contains(&row.ts_ms)
                    && entry.bounds.contains(row.point)
                    && directory.period.is_none_or(|period| tablet.keys.period_of(row.ts_ms) == period);
                ensure(is_listed, "an event is outside the bounds of its row")?;
                tally.add((row.object, row.ts_ms, row.point, attrs.json_in(&mut json)));
            }
            known.check(&mut block, known.masks.of_seal(group.seal), entry.kind)?;
        }
        Ok::<_, Error>(tally)
    };
    let (areas, tracks) = (tally(Sort::Area, &directory.areas)?, tally(Sort::Track, &directory.tracks)?);
    ensure(areas == tracks && tracks.count == group.events, "its area rows and its track rows hold different events")
}
