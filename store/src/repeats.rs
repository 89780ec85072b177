//! Finds which late events a tablet already holds outside its active head.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use hexwake_model::{EventRef, Point};

use crate::format::block::{Block, MAX_SPAN_MS};
use crate::format::state::StateExt;
use crate::read::{Scanner, Source, Visitor};
use crate::tablet::View;
use crate::{Cancel, Result, Tablet};

pub struct Late<'a> {
    pub object: u32,
    pub event: EventRef<'a>,
    pub cell: u64,
    pub stored: bool,
    /// Its place among the events of its batch.
    pub place: usize,
}

/// Some events of one object, close in time, so that one pass over its track settles them all.
struct Lookup<'a> {
    times: Range<i64>,
    wanted: HashMap<(i64, Point), HashSet<&'a str>>,
}

impl Visitor for Lookup<'_> {
    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        for row in block.rows.iter().filter(|row| self.times.contains(&row.ts_ms)) {
            if let Some(attrs) = self.wanted.get_mut(&(row.ts_ms, row.point)) {
                attrs.remove(&*block.attrs.get(row.attrs));
            }
        }
        Ok(())
    }
}

pub fn mark_stored(tablet: &Tablet, view: &View, late: &mut [Late<'_>]) -> Result<()> {
    if let Some(head) = &view.sealing {
        let head = head.read();
        late.iter_mut().for_each(|late| late.stored |= head.contains(late.object, late.event));
    }
    // Of two copies in one batch the later must be the repeat, since fences take events in that order.
    late.sort_unstable_by_key(|late| (late.object, late.event.ts_ms, late.place));
    let never = Cancel::default();
    let mut scanner = Scanner::new(tablet, view.clone(), &never);
    (scanner.takes_repeats, scanner.unread) = (true, Some(Vec::new()));
    let last_of_rows =
        view.sealed.generations(tablet.keys).into_iter().flatten().map(|generation| *generation.span.end());
    let last_ms = last_of_rows.chain(view.segments.iter().map(|segment| segment.info.last_ms)).max();
    for group in late.chunk_by_mut(|a, b| a.object == b.object && b.event.ts_ms - a.event.ts_ms <= MAX_SPAN_MS) {
        let times = group[0].event.ts_ms..group[group.len() - 1].event.ts_ms + 1;
        if last_ms < Some(times.start) {
            continue;
        }
        let mut lookup = Lookup { times, wanted: HashMap::default() };
        for Late { event, .. } in group.iter() {
            lookup.wanted.entry((event.ts_ms, event.point)).or_default().insert(event.attrs);
        }
        scanner.sealed(Source::Tracks(&[group[0].object]), None, &mut lookup)?;
        for Late { event, stored, .. } in group {
            *stored |= !lookup.wanted[&(event.ts_ms, event.point)].contains(event.attrs);
        }
    }
    let mut unread = scanner.unread.take().unwrap_or_default();
    unread.sort_unstable();
    unread.dedup();
    if unread.is_empty() || tablet.mark_unchecked(&unread)? {
        Ok(())
    } else {
        mark_stored(tablet, &tablet.view(), late)
    }
}
