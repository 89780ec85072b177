//! Turns frozen rows into segments. The track rows have every event, and in the order that a segment needs.

use hexwake_model::stored::Period;
use rocksdb::ReadOptions;

use super::Outputs;
use super::outputs::MIN_PERIOD_EVENTS;
use crate::format::block::Block;
use crate::format::keys::{Keys, RowKey, Series};
use crate::segment::Segment;
use crate::{Error, Result, Tablet, masks};

/// Small periods are taken together, up to about this many events.
const MAX_GATHERED_EVENTS: u64 = 128 << 10;

/// Takes the first of the `periods` if it is large, and otherwise the small ones that they start with. Returns how
/// many it took.
pub fn rewrite_first(tablet: &Tablet, keys: Keys, periods: &[Period]) -> Result<(usize, Vec<Segment>)> {
    let mut total = 0;
    let small = periods.iter().take_while(|period| {
        total += period.events;
        period.events < MIN_PERIOD_EVENTS && total <= MAX_GATHERED_EVENTS
    });
    let small = small.count();
    let taken = &periods[..small.max(1).min(periods.len())];
    let Some((first, last)) = taken.first().zip(taken.last()) else { return Ok((0, Vec::new())) };

    let mut outputs = Outputs::new(tablet);
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    let mut rows = tablet.db.raw_iterator_opt(options);
    rows.seek(keys.row(RowKey::first(Series::Track { object: 0 }, keys.times_of(first.number).start)));
    let mut block = Block::default();
    let mut events = 0;
    while let Some((key, value)) = rows.item()
        && let Some(RowKey { series: Series::Track { object }, start_ms, seal, .. }) = keys.parse_row(key)
        && start_ms < keys.times_of(last.number).end
    {
        tablet.closing.check()?;
        block.decode(start_ms, value)?;
        let kind = tablet.objects.read().kind_of(object).ok_or(Error::corrupt("an event is of an unknown object"))?;
        events += block.rows.len() as u64;
        block.rows.iter_mut().for_each(|row| row.object = object);
        masks::apply(outputs.masks.of_seal(seal), &mut block);
        for row in &block.rows {
            let attrs = block.attrs.get(row.attrs);
            if small > 0 { outputs.gather(kind, *row, &attrs)? } else { outputs.push(kind, *row, &attrs)? }
        }
        rows.next();
    }
    // An iterator that failed looks like one that ended.
    rows.status()?;
    if events != taken.iter().map(|period| period.events).sum::<u64>() {
        return Err(Error::corrupt("its rows hold another number of events than its state says"));
    }
    Ok((taken.len(), outputs.finish()?))
}
