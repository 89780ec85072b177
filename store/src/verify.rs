//! Reads a whole store without changing it. RocksDB checks each block's checksum on the way.

use std::collections::BTreeMap;
use std::path::Path;

use hexwake_model::geo::Locator;
use rocksdb::ReadOptions;
use xxhash_rust::xxh3::Xxh3Default;

use crate::format::block::{Block, Row};
use crate::format::directory::{self, Entry};
use crate::format::keys::{RowKey, Series};
use crate::open::open_read_only;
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

#[derive(Default)]
struct Period {
    area_events: Tally,
    track_events: Tally,
    area_rows: Tally,
    listed_rows: Tally,
}

/// Returns, for each tablet, its number of events or what is wrong with it.
pub fn verify(dir: &Path) -> Result<impl Iterator<Item = Result<u64>>> {
    Ok(open_read_only(dir)?.map(|writer| check(writer?.tablet())))
}

fn ensure(sound: bool, flaw: &'static str) -> Result<()> {
    if sound { Ok(()) } else { Err(Error::corrupt(flaw)) }
}

fn check(tablet: &Tablet) -> Result<u64> {
    let (keys, state, objects) = (tablet.keys, tablet.view().sealed, tablet.objects.read());
    let retired = objects.retired();
    let (mut block, mut locator) = (Block::default(), Locator::new(tablet.layout.cell_resolution()));
    let mut periods: BTreeMap<i32, Period> = BTreeMap::new();
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    let mut rows = tablet.db.raw_iterator_opt(options);
    rows.seek_to_first();
    while let Some((key, value)) = rows.item() {
        let Some(key @ RowKey { series, start_ms, seal, part }) = keys.parse_row(key) else {
            ensure(keys.all_meta().contains(&key.to_vec()), "a row has a key of no known form")?;
            rows.next();
            continue;
        };
        ensure(seal <= state.seal, "a row is of a seal that the state does not know")?;
        let period = periods.entry(keys.period_of(start_ms)).or_default();
        if series.is_directory() {
            directory::decode(start_ms, value)?.for_each(|entry| period.listed_rows.add((entry, seal)));
            rows.next();
            continue;
        }
        block.decode(start_ms, value)?;
        let end_ms = block.rows.iter().map(|row| row.ts_ms).max().unwrap_or(start_ms);
        ensure(end_ms - start_ms <= state.block_reach_ms, "a row is longer than reads look back")?;
        if let Series::Area { kind, cell } = key.series {
            period.area_rows.add((Entry { start_ms, end_ms, kind, cell, part }, seal));
        }
        for &Row { ts_ms, point, object, attrs } in &block.rows {
            let (tally, object) = match series {
                Series::Track { object } => (&mut period.track_events, object),
                _ => (&mut period.area_events, object),
            };
            tally.add((object, ts_ms, point, block.attrs.get(attrs), seal));
            let known = objects.numbers().contains(&object).then(|| objects.live(object)).flatten();
            ensure(known.is_some() || retired.contains(object as usize), "an event is of an unknown object")?;
            ensure(known.is_none_or(|known| known.ts_ms >= ts_ms), "an event is newer than its object's newest")?;
            if let Series::Area { kind, cell } = series {
                let placed = u64::from(locator.cell(point)) == cell && known.is_none_or(|known| known.kind == kind);
                ensure(placed, "an event is in the row of another cell or kind")?;
            }
        }
        rows.next();
    }
    rows.status()?;

    for period in periods.values() {
        ensure(period.area_events == period.track_events, "its area rows and its track rows hold different events")?;
        ensure(period.area_rows == period.listed_rows, "its directory does not list its area rows")?;
    }
    let counted = periods.iter().map(|(number, period)| (*number, period.area_events.count));
    let stated = state.periods.iter().map(|period| (period.number, period.events));
    ensure(counted.eq(stated), "its rows hold another number of events than its state says")?;
    Ok(tablet.counts().events)
}
