//! Copies a store that is not running into a new one with another layout.

use std::path::Path;

use hexwake_batch::Events;
use hexwake_model::stored::EventKey;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{EventsQuestion, Filter};
use hexwake_model::{object_hash, random_id};

use crate::open::{Store, open_read_only};
use crate::{Batch, Cancel, Limit, Options, Origin, Positions, Read, Result, Tablet, Writer, backup};

const PAGE: Limit = Limit { rows: 20_000, attrs_bytes: 16 << 20 };
/// For all new tablets together.
const HEAD_BYTES: usize = 256 << 20;

fn page(tablet: &Tablet, after: Option<EventKey>) -> Result<Events> {
    let filter = Filter { from_ms: i64::MIN, to_ms: i64::MAX, ..Filter::default() };
    let read =
        Read::new(filter, Question::Events(EventsQuestion { after, descending: false, by_object: false }), PAGE, 0)?;
    tablet.read(&read, &Cancel::default()).map(|mut answer| Events::take_from(&mut answer))
}

/// What `options` leave open stays as it is. Returns the number of events, and tells `progress` of each page.
pub fn reshard(from: &Path, to: &Path, options: &Options, mut progress: impl FnMut(u64, u64)) -> Result<u64> {
    let sources = open_read_only(from)?.collect::<Result<Vec<_>>>()?;
    let layout = crate::open::layout_with(sources[0].tablet().layout(), options)?;
    let counts: Vec<_> = sources.iter().map(|source| source.tablet().counts()).collect();
    let (total, mut copied) = (counts.iter().map(|counts| counts.events).sum(), 0);
    backup::fill(to, || {
        let store = Store::unlocked(to, layout, options);
        let mut writers = (0..layout.shards).map(|shard| store.tablet(shard, true)).collect::<Result<Vec<_>>>()?;
        // They are told while they are empty, so they erase none of the events that were written later.
        for writer in &mut writers {
            writer.recall(sources.iter().flat_map(Writer::erasures))?;
        }
        let mut cursors: Vec<(&Writer, Option<EventKey>)> = sources.iter().map(|source| (source, None)).collect();
        // The tablets are read side by side in time order, which fills the new rows as ingest would.
        while let Some(oldest) = (0..cursors.len()).min_by_key(|index| cursors[*index].1.as_ref().map(|key| key.ts_ms))
        {
            let (source, after) = cursors.swap_remove(oldest);
            let events = page(source.tablet(), after)?;
            cursors.extend(events.len().checked_sub(1).map(|last| (source, Some(events.key(last)))));
            let mut batches: Vec<_> = writers.iter().map(|_| Batch::default()).collect();
            for (event, attrs) in events.iter() {
                let hash = object_hash(event.kind, event.id);
                batches[layout.shard_with_hash(hash, event.id) as usize].push_typed(
                    event,
                    attrs,
                    hash,
                    Origin::NOWHERE,
                );
            }
            for (writer, batch) in writers.iter_mut().zip(&batches) {
                copied += writer.apply(batch)?.events;
                if writer.head_bytes() > HEAD_BYTES / batches.len() {
                    writer.freeze(None)?.write()?;
                    writer.tablet().rewrite_all_rows()?;
                }
            }
            progress(copied, total);
        }
        let mut last = Batch::default();
        last.positions = Positions::slowest(&Vec::from_iter(sources.iter().map(|source| source.positions().clone())));
        let mut totals = writers[0].tablet().counts.lock();
        totals.repeats = counts.iter().map(|counts| counts.repeats).sum();
        totals.rejected = counts.iter().map(|counts| counts.rejected).sum();
        drop(totals);
        let judges = Vec::from_iter(sources.iter().map(|source| &source.judge));
        let store_id = random_id();
        for mut writer in writers {
            writer.apply(&last)?;
            writer.judge.inherit(&judges, store_id, &last.positions.applied)?;
            writer.freeze(None)?.write()?;
            writer.tablet().rewrite_all_rows()?;
            writer.tablet().merge_ended(hexwake_model::time::now_ms())?;
            writer.close(sources.iter().map(Writer::sealed_complete_at_ms).min().flatten())?;
            // Only the first tablet counts invalid events, and keeps track of their dead letters.
            last.positions.unreported = Default::default();
        }
        Ok(layout)
    })?;
    Ok(copied)
}
