//! Each object's last event, now or as of a past moment.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use hexwake_batch::{Attrs, AttrsRef, Block, Events, Row};
use hexwake_geo::{Origin, Rect};
use hexwake_model::time::ALL_TIME;
use hexwake_model::wire::{Answer, LatestQuestion};

use super::by_name::{ByName, named};
use super::scan::Order;
use super::selection::{Matcher, OBJECTS_PER_LOCK, Scope, Selection};
use super::top::{First, Top};
use super::{Read, Scanner, Source, Visitor};
use crate::Result;
use crate::head::is_after;
use crate::objects::Objects;

/// With more objects than this in a box, looking at all objects is no slower than listing them.
const MAX_NEAR: usize = 32_768;
const FIRST_RADIUS_M: f64 = 400.0;
/// A page looks at this many objects at a time, or more.
const MIN_STEP: usize = if cfg!(test) { 3 } else { 128 };
/// The lock on the objects is let go once this much has been copied.
const FULL_BYTES: usize = 1 << 20;

/// Takes the last events that pass the filter.
pub trait Sink {
    /// If not, it may be given events without their kinds, ids and attributes.
    const NEEDS_TEXT: bool = true;

    /// False if no event of this object could be taken, which spares reading its track. The objects are locked, so
    /// this and the next must be quick.
    fn wants_object(&self, _objects: &Objects, _object: u32) -> bool {
        true
    }

    /// False if this event could not be taken, which spares copying it.
    fn wants_row(&self, _row: &Row) -> bool {
        true
    }

    fn take(&mut self, row: Row, name: (&str, &str), attrs: AttrsRef<'_>);
}

/// The only objects whose last events can pass, if they are few.
fn candidates(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    at_ms: Option<i64>,
) -> Result<Option<Vec<u32>>> {
    let Selection { scope, matcher } = selection;
    let listed = match (at_ms, scope.bounds) {
        (_, None) => None,
        _ if scope.tracks().is_some() => None,
        // The index has only where objects are now.
        (None, _) if scanner.until_batch.is_some() => None,
        (None, Some(bounds)) => {
            let ahead = ahead(scanner, scope);
            near(scanner, bounds, &ahead).map(|near| [near, ahead].concat())
        }
        // An object's last event can be in the shape only if some event of it is.
        (Some(at_ms), Some(_)) => {
            let times = scope.times.start..scope.times.end.min(at_ms.saturating_add(1));
            let mut visitors = Visitors { times, matcher, seen: FixedBitSet::new() };
            scope.scan(scanner, None, &mut visitors)?;
            Some(visitors.seen.ones().map(|number| number as u32).collect())
        }
    };
    Ok(listed.or_else(|| scope.objects.clone()))
}

pub fn each(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    (read, at_ms): (&Read, Option<i64>),
    sink: &mut impl Sink,
) -> Result<()> {
    let listed = candidates(scanner, selection, at_ms)?;
    check(scanner, selection, listed.as_deref(), (read, at_ms), sink)
}

/// In order: the objects that may not be where their newest events say, if that matters to this read.
fn ahead(scanner: &Scanner<'_>, scope: &Scope<'_>) -> Vec<u32> {
    scope.present_until_ms.map_or(Vec::new(), |_| scanner.tablet.objects.read().ahead().iter().copied().collect())
}

/// The objects that may be in the box, apart from those `ahead`, unless they are too many.
fn near(scanner: &Scanner<'_>, bounds: Rect, ahead: &[u32]) -> Option<Vec<u32>> {
    let mut near = scanner.tablet.objects.read().near(bounds, MAX_NEAR)?;
    near.retain(|number| ahead.binary_search(number).is_err());
    Some(near)
}

/// Checks the `listed` objects, or else all.
fn check<S: Sink>(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    listed: Option<&[u32]>,
    (read, at_ms): (&Read, Option<i64>),
    sink: &mut S,
) -> Result<()> {
    let (tablet, Selection { scope, matcher }) = (scanner.tablet, selection);
    let mut places = listed.map_or_else(|| tablet.objects.read().numbers(), |listed| 0..listed.len() as u32);
    let (at_ms, condition) = (at_ms.or(scope.present_until_ms), scanner.condition);
    let has_unlisted_prefix = scope.objects.is_none() && !read.filter.id_prefix().is_empty();
    let (mut copies, mut projection, mut projected) = (Events::default(), read.shown(), Attrs::default());
    // For each copy: its object, and whether the event to show is an earlier one than its newest.
    let mut numbers = Vec::new();
    while !places.is_empty() {
        scanner.cancel.check()?;
        copies.clear();
        numbers.clear();
        let objects = tablet.objects.read();
        for place in places.by_ref().take(OBJECTS_PER_LOCK) {
            let number = listed.map_or(place, |listed| listed[place as usize]);
            scanner.scanned += 1;
            if !objects.live(number).is_some_and(|object| scope.may_have(object)) {
                continue;
            }
            let (row, attrs) = objects.newest(number);
            let has_moved_on = at_ms.is_some_and(|at_ms| row.ts_ms > at_ms)
                || scanner.until_batch.is_some_and(|until| is_after(objects.get(number).batch, until));
            let may_pass = || scope.times.contains(&row.ts_ms) && matcher.may_match(&row) && sink.wants_row(&row);
            if !((has_moved_on || may_pass()) && sink.wants_object(&objects, number))
                || has_unlisted_prefix && !read.filter.has_id(objects.name(number).1)
            {
                continue;
            }
            numbers.push((number, has_moved_on));
            let object = copies.add_name(if S::NEEDS_TEXT { objects.name(number) } else { ("", "") });
            let needs_attrs = !has_moved_on && (S::NEEDS_TEXT || condition.is_some());
            copies.block.push(Row { object, ..row }, if needs_attrs { attrs } else { AttrsRef::default() });
            if copies.bytes() >= FULL_BYTES {
                break;
            }
        }
        drop(objects);

        for ((copy, attrs), &(object, has_moved_on)) in copies.block.iter().zip(&numbers) {
            let times = scope.times.start..at_ms.map_or(ALL_TIME.end, |at_ms| at_ms + 1);
            let earlier = has_moved_on.then(|| last_event(scanner, object, times)).transpose()?;
            let event = earlier.as_ref().map_or(Some((Row { object, ..copy }, attrs)), |earlier| earlier.iter().next());
            let Some((row, mut attrs)) = event.filter(|(row, attrs)| {
                scope.times.contains(&row.ts_ms)
                    && scope.clip.is_none_or(|clip| clip.contains(row.point))
                    && condition.is_none_or(|condition| attrs.pass(condition))
                    && matcher.matches(row)
            }) else {
                continue;
            };
            if let Some(projection) = &mut projection {
                projected.clear();
                let number = projection.push(attrs, &mut projected);
                attrs = projected.get(number);
            }
            sink.take(row, copies.name(copy.object), attrs);
        }
    }
    Ok(())
}

/// Marks the objects that have a matching event.
struct Visitors<'a, 'm> {
    times: Range<i64>,
    matcher: &'a mut Matcher<'m>,
    seen: FixedBitSet,
}

impl Visitor for Visitors<'_, '_> {
    const NEEDS_ATTRS: bool = false;

    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        for row in block.rows.iter().filter(|row| self.matcher.matches(row)) {
            self.seen.grow_and_insert(row.object as usize);
        }
        Ok(())
    }
}

/// An object's last event within the times, if it has one.
pub fn last_event(scanner: &mut Scanner<'_>, object: u32, times: Range<i64>) -> Result<Block> {
    let mut last = Last { times, found: Block::default() };
    scanner.all(Source::Tracks(&[object]), Some(Order::Newest), &mut last)?;
    Ok(last.found)
}

struct Last {
    times: Range<i64>,
    found: Block,
}

impl Visitor for Last {
    /// The condition applies to the last event, and not to which one that is.
    const FILTERED: bool = false;

    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        let last_ms = block.rows.iter().map(|row| row.ts_ms).max();
        for (row, attrs) in block.iter().filter(|(row, _)| Some(row.ts_ms) == last_ms) {
            let is_later = |(found, own): (Row, AttrsRef<'_>)| {
                (row.ts_ms, row.point)
                    .cmp(&(found.ts_ms, found.point))
                    .then_with(|| attrs.order().cmp(&own.order()))
                    .is_gt()
            };
            if self.found.iter().all(is_later) {
                self.times.start = row.ts_ms;
                self.found.clear();
                self.found.push(row, attrs);
            }
        }
        Ok(())
    }
}

fn offer(top: &mut Top, rank: i64, row: Row, name: (&str, &str), attrs: AttrsRef<'_>) {
    let object = top.add_name(name);
    top.push(rank, Row { object, ..row }, attrs);
    top.trim_if_full();
}

fn answer(top: Top) -> Answer {
    let First { events, more, .. } = top.finish();
    events.into_answer(more)
}

struct AfterName<'a> {
    after: Option<(&'a str, &'a str)>,
    descending: bool,
    top: Top,
}

impl Sink for AfterName<'_> {
    fn wants_object(&self, objects: &Objects, object: u32) -> bool {
        self.after.is_none_or(
            |after| if self.descending { objects.name(object) < after } else { objects.name(object) > after },
        )
    }

    fn take(&mut self, row: Row, name: (&str, &str), attrs: AttrsRef<'_>) {
        offer(&mut self.top, 0, row, name, attrs);
    }
}

pub fn by_name(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    &LatestQuestion { ref after, descending, at_ms }: &LatestQuestion,
    read: &Read,
) -> Result<Answer> {
    let after = after.as_ref().map(|after| (&*after.kind, &*after.id));
    let mut sink = AfterName { after, descending, top: Top::new(read.limit, descending) };
    if let Some(listed) = candidates(scanner, selection, at_ms)? {
        let Some(at_ms) = at_ms else {
            return check(scanner, selection, Some(&listed), (read, None), &mut sink).map(|()| answer(sink.top));
        };
        // In order, so that no more tracks are read than the page needs.
        let mut numbers = Vec::from_iter(named(scanner, &selection.scope, &listed, None)?.iter().map(|it| it.number));
        if descending {
            numbers.reverse();
        }
        let mut steps = numbers.chunks(MIN_STEP);
        while let Some(step) = steps.next().filter(|_| sink.top.room() > 0) {
            check(scanner, selection, Some(step), (read, Some(at_ms)), &mut sink)?;
        }
        return Ok(answer(sink.top));
    }
    let mut walk = ByName::new(scanner.tablet, &read.filter, descending, scanner.cancel)?.after(after);
    while sink.top.room() > 0
        && let numbers = walk.next(sink.top.room().clamp(MIN_STEP, OBJECTS_PER_LOCK))?
        && !numbers.is_empty()
    {
        check(scanner, selection, Some(&numbers), (read, at_ms), &mut sink)?;
    }
    Ok(answer(sink.top))
}

#[derive(Clone)]
struct ByDistance {
    origin: Origin,
    within_m: f64,
    /// Around that circle. It is far quicker to test than the distance.
    bounds: Rect,
    top: Top,
}

impl ByDistance {
    /// `None` if the row is too far away.
    fn rank(&self, row: &Row) -> Option<i64> {
        let distance_m = self.origin.distance_m(row.point);
        // Floats that are not negative sort as their bits do.
        let rank = distance_m.to_bits() as i64;
        (distance_m <= self.within_m && self.top.last_rank().is_none_or(|last| rank <= last)).then_some(rank)
    }
}

impl Sink for ByDistance {
    fn wants_row(&self, row: &Row) -> bool {
        self.bounds.contains(row.point) && self.rank(row).is_some()
    }

    fn take(&mut self, row: Row, name: (&str, &str), attrs: AttrsRef<'_>) {
        if let Some(rank) = self.rank(&row) {
            offer(&mut self.top, rank, row, name, attrs);
        }
    }
}

pub fn nearest(
    scanner: &mut Scanner<'_>,
    selection: &mut Selection<'_>,
    origin: Origin,
    at_ms: Option<i64>,
    read: &Read,
) -> Result<Answer> {
    let empty = ByDistance { origin, within_m: f64::INFINITY, bounds: Rect::WORLD, top: Top::new(read.limit, false) };
    if at_ms.is_none() && selection.scope.tracks().is_none() && scanner.until_batch.is_none() {
        let ahead = ahead(scanner, &selection.scope);
        let mut of_ahead = empty.clone();
        check(scanner, selection, Some(&ahead), (read, None), &mut of_ahead)?;
        // A circle that holds enough objects holds the nearest, so widen one until it does.
        for radius_m in std::iter::successors(Some(FIRST_RADIUS_M), |radius_m| Some(2.0 * radius_m)) {
            let rect = Rect::around(origin, radius_m);
            let Some(listed) = near(scanner, rect, &ahead).filter(|_| rect != Rect::WORLD) else { break };
            let mut sink = ByDistance { within_m: radius_m, bounds: rect, ..of_ahead.clone() };
            check(scanner, selection, Some(&listed), (read, None), &mut sink)?;
            if sink.top.is_full_by(radius_m.to_bits() as i64) {
                return Ok(answer(sink.top));
            }
        }
    }
    let mut sink = empty;
    each(scanner, selection, (read, at_ms), &mut sink)?;
    Ok(answer(sink.top))
}
