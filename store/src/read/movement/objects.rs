//! Who has events that pass a filter, or a path that meets its shape.

use std::ops::Range;

use foldhash::HashMap;
use hexwake_batch::Block;
use hexwake_reports::Passage;

use super::Reader;
use crate::Result;
use crate::format::segment::RunInfo;
use crate::read::Visitor;
use crate::read::selection::Matcher;

#[derive(Clone, Copy)]
struct Seen {
    events: u64,
    first_ms: i64,
    last_ms: i64,
}

impl Seen {
    fn join(self, other: Self) -> Self {
        Self {
            events: self.events + other.events,
            first_ms: self.first_ms.min(other.first_ms),
            last_ms: self.last_ms.max(other.last_ms),
        }
    }
}

struct Tally<'a, 'm> {
    times: Range<i64>,
    matcher: &'a mut Matcher<'m>,
    by_object: HashMap<u32, Seen>,
}

impl Tally<'_, '_> {
    fn add(&mut self, object: u32, seen: Seen) {
        self.by_object.entry(object).and_modify(|known| *known = known.join(seen)).or_insert(seen);
    }
}

impl Visitor for Tally<'_, '_> {
    const NEEDS_ATTRS: bool = false;

    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        for rows in block.rows.chunk_by(|a, b| a.object == b.object) {
            let matching = rows.iter().filter(|row| self.times.contains(&row.ts_ms) && self.matcher.matches(row));
            let seen = matching.map(|row| Seen { events: 1, first_ms: row.ts_ms, last_ms: row.ts_ms });
            if let Some(seen) = seen.reduce(Seen::join) {
                self.add(rows[0].object, seen);
            }
        }
        Ok(())
    }

    fn take_run(&mut self, run: &RunInfo) -> bool {
        let is_in_times = self.times.contains(&run.first_ms) && self.times.contains(&run.last_ms);
        let all_match = is_in_times && self.matcher.is_chosen(run.first_object) && self.matcher.encloses(run.bounds);
        if all_match {
            self.add(run.first_object, Seen { events: run.rows.into(), first_ms: run.first_ms, last_ms: run.last_ms });
        }
        all_match
    }
}

impl Reader<'_, '_, '_> {
    /// Returns how many there are on all pages.
    pub(super) fn objects(&mut self, by_path: bool) -> Result<u64> {
        let times = self.tracks.times.clone();
        let mut tally =
            Tally { times: times.clone(), matcher: &mut self.selection.matcher, by_object: HashMap::default() };
        self.selection.scope.scan(self.tracks.scanner, None, &mut tally)?;
        let mut by_object = tally.by_object;

        if let Some(shape) = self.read.shape.as_ref().filter(|_| by_path) {
            let (cancel, max_gap_ms) = (self.tracks.scanner.cancel, self.tracks.max_gap_ms);
            let extents = self.extents_of_paths(times)?;
            let near =
                extents.windows(cancel, max_gap_ms, |times, bounds| bounds.meets(shape.bounds()).then_some(times))?;
            for (object, windows) in near {
                if by_object.contains_key(&object) {
                    continue;
                }
                let table = self.tracks.scanner.tablet.objects.read();
                let (kind, id) = table.name(object);
                self.findings.start_object(kind, id);
                drop(table);
                let mut passed = None;
                self.tracks.fold_path(object, &windows, Passage::new(shape, &mut passed), &mut self.findings)?;
                by_object.extend(passed.map(|(first_ms, last_ms)| (object, Seen { events: 0, first_ms, last_ms })));
            }
        }
        self.each(Some(&Vec::from_iter(by_object.keys().copied())), |reader, object| {
            let Seen { events, first_ms, last_ms } = by_object[&object.number];
            hexwake_reports::objects::add(&mut reader.findings, events, first_ms, last_ms);
            Ok(())
        })?;
        Ok(by_object.len() as u64)
    }
}
