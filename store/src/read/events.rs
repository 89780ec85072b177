//! History, in time order.

use std::ops::Range;

use hexwake_model::wire::{Answer, EventsQuestion};

use super::scan::Order;
use super::selection::{Matcher, Selection};
use super::top::Top;
use super::{Limit, Scanner, Visitor};
use crate::format::block::Block;
use crate::{Result, Tablet};

struct Page<'a, 'm> {
    tablet: &'a Tablet,
    question: &'a EventsQuestion,
    matcher: &'a mut Matcher<'m>,
    times: Range<i64>,
    top: Top,
}

impl Visitor for Page<'_, '_> {
    fn times(&self) -> Range<i64> {
        match (self.top.last_rank(), self.question.descending) {
            (None, _) => self.times.clone(),
            (Some(last_ms), false) => self.times.start..last_ms + 1,
            (Some(last_ms), true) => last_ms..self.times.end,
        }
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        let times = self.times();
        let mut locked = None;
        for row in block.rows.iter().filter(|row| times.contains(&row.ts_ms) && self.matcher.matches(row)) {
            let (objects, attrs) =
                (locked.get_or_insert_with(|| self.tablet.objects.read()), &*block.attrs.get(row.attrs));
            let seen = self.question.after.as_ref().filter(|after| after.ts_ms == row.ts_ms).is_some_and(|after| {
                let order = objects.event(*row, attrs).sort_key().cmp(&after.sort_key());
                if self.question.descending { order.is_ge() } else { order.is_le() }
            });
            if !seen {
                self.top.offer(objects, (row.ts_ms, *row, attrs));
            }
        }
        Ok(())
    }
}

pub fn read(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    question: &EventsQuestion,
    limit: Limit,
) -> Result<Answer> {
    let mut times = selection.scope.times.clone();
    match (&question.after, question.descending) {
        (None, _) => {}
        (Some(after), false) => times.start = times.start.max(after.ts_ms.min(times.end)),
        (Some(after), true) => times.end = times.end.min(after.ts_ms.max(times.start).saturating_add(1)),
    }
    let (tablet, top) = (scanner.tablet, Top::new(limit, question.descending));
    let mut page = Page { tablet, question, matcher: &mut selection.matcher, times, top };
    selection.scope.scan(scanner, Some(if question.descending { Order::Newest } else { Order::Oldest }), &mut page)?;
    Ok(page.top.finish(&tablet.objects))
}
