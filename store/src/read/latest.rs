//! Each object's last event, now or as of a past moment.

use std::ops::Range;

use hexwake_model::geo::{Origin, Rect};
use hexwake_model::wire::{Answer, LatestQuestion};

use super::scan::Order;
use super::selection::{Matcher, OBJECTS_PER_LOCK, Selection};
use super::top::Top;
use super::{Limit, Scanner, Source, Visitor};
use crate::format::block::{Block, Row};
use crate::objects::Objects;
use crate::{Result, Tablet};

/// With more objects than this in a box, looking at all objects is no slower than listing them.
const MAX_NEAR: usize = 32_768;
const FIRST_RADIUS_M: f64 = 400.0;

/// Takes the last events that pass the filter.
pub trait Sink {
    /// False if no event of this object could be taken, which spares reading its track.
    fn wants(&self, _objects: &Objects, _object: u32) -> bool {
        true
    }

    fn take(&mut self, objects: &Objects, row: Row, attrs: &str);
}

pub fn each(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    at_ms: Option<i64>,
    sink: &mut impl Sink,
) -> Result<()> {
    let Selection { scope, matcher } = selection;
    let listed = match (at_ms, scope.bounds) {
        (_, None) => None,
        _ if scope.tracks().is_some() => None,
        (None, Some(bounds)) => scanner.tablet.objects.read().near(bounds, MAX_NEAR),
        // An object's last event can be in the shape only if some event of it is.
        (Some(at_ms), Some(_)) => {
            let times = scope.times.start..scope.times.end.min(at_ms.saturating_add(1));
            let mut visitors = Visitors { times, matcher, seen: Vec::new() };
            scope.scan(scanner, None, &mut visitors)?;
            Some((0..).zip(visitors.seen).filter_map(|(number, seen)| seen.then_some(number)).collect())
        }
    };
    check(scanner, selection, listed, at_ms, sink)
}

/// Checks the `listed` objects, or else all that the filter allows.
fn check(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    listed: Option<Vec<u32>>,
    at_ms: Option<i64>,
    sink: &mut impl Sink,
) -> Result<()> {
    let (tablet, Selection { scope, matcher }) = (scanner.tablet, selection);
    let listed = listed.as_ref().or(scope.objects.as_ref());
    let mut places = listed.map_or_else(|| tablet.objects.read().numbers(), |listed| 0..listed.len() as u32);
    let mut passes = |row: &Row| scope.times.contains(&row.ts_ms) && matcher.matches(row);
    while !places.is_empty() {
        scanner.cancel.check()?;
        let mut moved_on = Vec::new();
        let objects = tablet.objects.read();
        for number in
            places.by_ref().take(OBJECTS_PER_LOCK).map(|place| listed.map_or(place, |listed| listed[place as usize]))
        {
            scanner.scanned += 1;
            let (row, attrs) = objects.newest(number);
            if !objects.live(number).is_some_and(|object| scope.may_have(object)) {
                continue;
            }
            if let Some(at_ms) = at_ms.filter(|at_ms| row.ts_ms > *at_ms) {
                moved_on.push((number, at_ms));
            } else if passes(&row) && sink.wants(&objects, number) {
                sink.take(&objects, row, attrs);
            }
        }
        drop(objects);

        for (number, at_ms) in moved_on {
            if !sink.wants(&tablet.objects.read(), number) {
                continue;
            }
            let mut last = Last { tablet, times: scope.times.start..at_ms + 1, found: None };
            scanner.all(Source::Tracks(&[number]), Some(Order::Newest), &mut last)?;
            if let Some((row, attrs)) = last.found.filter(|(row, _)| passes(row)) {
                sink.take(&tablet.objects.read(), row, &attrs);
            }
        }
    }
    Ok(())
}

/// Marks the objects that have a matching event.
struct Visitors<'a, 'm> {
    times: Range<i64>,
    matcher: &'a mut Matcher<'m>,
    seen: Vec<bool>,
}

impl Visitor for Visitors<'_, '_> {
    const NEEDS_ATTRS: bool = false;

    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        for row in block.rows.iter().filter(|row| self.times.contains(&row.ts_ms) && self.matcher.matches(row)) {
            self.seen.resize(self.seen.len().max(row.object as usize + 1), false);
            self.seen[row.object as usize] = true;
        }
        Ok(())
    }
}

/// Finds the last event of one track.
struct Last<'a> {
    tablet: &'a Tablet,
    times: Range<i64>,
    found: Option<(Row, String)>,
}

impl Visitor for Last<'_> {
    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        let objects = self.tablet.objects.read();
        let last_ms = block.rows.iter().map(|row| row.ts_ms).filter(|ts_ms| self.times.contains(ts_ms)).max();
        for row in block.rows.iter().filter(|row| Some(row.ts_ms) == last_ms) {
            let attrs = block.attrs.get(row.attrs);
            let is_later = |(found, text): &(Row, String)| {
                objects.event(*row, &attrs).sort_key() > objects.event(*found, text).sort_key()
            };
            if self.found.as_ref().is_none_or(is_later) {
                (self.times.start, self.found) = (row.ts_ms, Some((*row, attrs.into_owned())));
            }
        }
        Ok(())
    }
}

struct ByName<'a> {
    question: &'a LatestQuestion,
    top: Top,
}

impl Sink for ByName<'_> {
    fn wants(&self, objects: &Objects, object: u32) -> bool {
        let unseen = self.question.after.as_ref().is_none_or(|after| {
            let order = objects.name(object).cmp(&(after.kind.as_str(), after.id.as_str()));
            if self.question.descending { order.is_lt() } else { order.is_gt() }
        });
        unseen && self.top.wants(objects, (0, objects.newest(object).0, ""))
    }

    fn take(&mut self, objects: &Objects, row: Row, attrs: &str) {
        self.top.offer(objects, (0, row, attrs));
    }
}

pub fn by_name(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    question: &LatestQuestion,
    limit: Limit,
) -> Result<Answer> {
    let mut sink = ByName { question, top: Top::new(limit, question.descending) };
    each(scanner, selection, question.at_ms, &mut sink)?;
    Ok(sink.top.finish(&scanner.tablet.objects))
}

struct ByDistance {
    origin: Origin,
    within_m: f64,
    top: Top,
}

impl Sink for ByDistance {
    fn take(&mut self, objects: &Objects, row: Row, attrs: &str) {
        let distance_m = self.origin.distance_m(row.point);
        if distance_m <= self.within_m {
            // Floats that are not negative sort as their bits do.
            self.top.offer(objects, (distance_m.to_bits() as i64, row, attrs));
        }
    }
}

pub fn nearest(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    origin: Origin,
    at_ms: Option<i64>,
    limit: Limit,
) -> Result<Answer> {
    let objects = &scanner.tablet.objects;
    let within = |within_m| ByDistance { origin, within_m, top: Top::new(limit, false) };
    // A circle that holds enough objects holds the nearest, so widen one until it does.
    let mut radius_m = FIRST_RADIUS_M;
    while at_ms.is_none() && selection.scope.tracks().is_none() {
        let rect = Rect::around(origin, radius_m);
        let Some(listed) = objects.read().near(rect, MAX_NEAR).filter(|_| rect != Rect::WORLD) else { break };
        let mut sink = within(radius_m);
        check(scanner, selection, Some(listed), None, &mut sink)?;
        if sink.top.is_full() {
            return Ok(sink.top.finish(objects));
        }
        radius_m *= 2.0;
    }
    let mut sink = within(f64::INFINITY);
    each(scanner, selection, at_ms, &mut sink)?;
    Ok(sink.top.finish(objects))
}
