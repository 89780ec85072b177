//! Which attributes the events of a read have, which a table must know before its first row.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use hexwake_batch::{AttrsRef, Block, Projection, Row, Survey};
use hexwake_model::attrs::unquote;
use hexwake_model::wire::{Answer, KeysQuestion};

use super::latest::{self, Sink};
use super::scan::WholePart;
use super::selection::{Matcher, Selection};
use super::{Read, Scanner, Visitor};
use crate::Result;
use crate::segment::bounds_of;

impl Sink for Survey {
    fn take(&mut self, _: Row, _: (&str, &str), attrs: AttrsRef<'_>) {
        self.add(attrs);
    }
}

struct History<'a, 'm> {
    survey: &'a mut Survey,
    shown: Option<Projection<'a>>,
    matcher: &'a mut Matcher<'m>,
    times: Range<i64>,
}

impl Visitor for History<'_, '_> {
    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn needs_times(&self) -> bool {
        false
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        block.iter().filter(|(row, _)| self.matcher.matches(row)).for_each(|(_, attrs)| self.survey.add(attrs));
        Ok(())
    }

    /// A part has the keys of each of its kinds, which serve if the read takes all of a kind's events there.
    fn take_stored(&mut self, part: &WholePart<'_>) -> Result<Option<FixedBitSet>> {
        let is_whole = part.is_within(&self.times) && !part.has_erased_objects() && !self.matcher.chooses_objects();
        if !is_whole
            || part.filter.is_some()
            || !self.matcher.encloses(bounds_of(part.index.info))
            || part.index.keys()?.is_empty()
        {
            return Ok(None);
        }
        for key in part.index.keys()?.iter().filter(|of| part.area.has_kind(of.kind as u16)).flat_map(|of| &of.keys) {
            match self.shown.as_ref().map_or(Some(true), |shown| shown.keeps(&unquote(&key.key))) {
                Some(true) => self.survey.add_key(&key.key, key.types),
                Some(false) => {}
                None => return Ok(None),
            }
        }
        Ok(Some(FixedBitSet::new()))
    }
}

pub fn read<'a>(
    scanner: &mut Scanner<'a>,
    selection: &mut Selection<'_>,
    question: &KeysQuestion,
    read: &'a Read,
) -> Result<Answer> {
    let mut survey = Survey::default();
    if question.latest {
        latest::each(scanner, selection, (read, question.at_ms), &mut survey)?;
    } else {
        let Selection { scope, matcher } = selection;
        (scanner.fills_cache, scanner.projection) = (false, read.shown());
        let mut history = History { survey: &mut survey, shown: read.shown(), matcher, times: scope.times.clone() };
        scope.scan(scanner, None, &mut history)?;
    }
    Ok(Answer { keys: survey.into_keys(), ..Answer::default() })
}
