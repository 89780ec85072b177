//! History, in the order of time or of objects.

use std::ops::Range;

use hexwake_batch::{Attrs, Block, Events, Projection, Row};
use hexwake_geo::Rect;
use hexwake_model::stored::EventKey;
use hexwake_model::wire::{Answer, EventsQuestion};
use hexwake_model::{EventRef, Point};

use super::by_name::AllNamed;
use super::scan::Order;
use super::selection::{Matcher, OBJECTS_PER_LOCK, Selection};
use super::top::{First, Top};
use super::{Limit, Read, Scanner, Source, Visitor};
use crate::{Result, Tablet};

/// Collects the first events after a cursor, in the order of time.
struct Collector<'a, 'm> {
    tablet: &'a Tablet,
    after: Option<&'a EventKey>,
    descending: bool,
    matcher: &'a mut Matcher<'m>,
    times: Range<i64>,
    bounds: Option<Rect>,
    top: Top,
    matching: Vec<Row>,
    /// Set if the scan gives more attributes than the answer shows.
    shown: Option<(Projection<'a>, Attrs)>,
}

impl<'a, 'm> Collector<'a, 'm> {
    fn new(
        tablet: &'a Tablet,
        (after, descending): (Option<&'a EventKey>, bool),
        (scope_times, bounds): (&Range<i64>, Option<Rect>),
        matcher: &'a mut Matcher<'m>,
        (limit, shown): (Limit, Option<Projection<'a>>),
    ) -> Self {
        let mut times = scope_times.clone();
        match (after, descending) {
            (None, _) => {}
            (Some(after), false) => times.start = times.start.max(after.ts_ms.min(times.end)),
            (Some(after), true) => times.end = times.end.min(after.ts_ms.max(times.start).saturating_add(1)),
        }
        Self {
            tablet,
            after,
            descending,
            matcher,
            times,
            bounds,
            top: Top::new(limit, descending),
            matching: Vec::new(),
            shown: shown.map(|shown| (shown, Attrs::default())),
        }
    }
}

impl Visitor for Collector<'_, '_> {
    fn times(&self) -> Range<i64> {
        match (self.top.last_rank(), self.descending) {
            (None, _) => self.times.clone(),
            (Some(last_ms), false) => self.times.start..last_ms + 1,
            (Some(last_ms), true) => last_ms..self.times.end,
        }
    }

    fn bounds(&self) -> Option<Rect> {
        self.bounds
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        self.matcher.select(&block.rows, &mut self.matching);
        for rows in self.matching.chunks(OBJECTS_PER_LOCK) {
            let objects = self.tablet.objects.read();
            let is_new = |row: &Row| {
                self.after.filter(|after| after.ts_ms == row.ts_ms).is_none_or(|after| {
                    let (EventRef { kind, id, point, .. }, &EventKey { lat_e7, lon_e7, .. }) =
                        (objects.event(*row, ""), after);
                    let by_attrs =
                        |hash: &[u8; 16]| block.attrs.get(row.attrs).order().cmp(&u128::from_be_bytes(*hash));
                    let order = (kind, id, point).cmp(&(&after.kind, &after.id, Point { lat_e7, lon_e7 }));
                    let order = after.attrs_hash.first_chunk().map_or(order, |hash| order.then_with(|| by_attrs(hash)));
                    if self.descending { order.is_lt() } else { order.is_gt() }
                })
            };
            if rows[0].object != rows[rows.len() - 1].object {
                rows.iter().for_each(|row| objects.warm_name(row.object));
            }
            for rows in rows.chunk_by(|a, b| a.object == b.object) {
                let object = self.top.object(rows[0].object, || objects.name(rows[0].object));
                for row in rows.iter().filter(|row| is_new(row)) {
                    let (row, attrs) = (Row { object, ..*row }, block.attrs.get(row.attrs));
                    let Some((shown, part)) = &mut self.shown else {
                        self.top.push(row.ts_ms, row, attrs);
                        continue;
                    };
                    part.clear();
                    let number = shown.push(attrs, part);
                    self.top.push_part(row.ts_ms, row, part.get(number), attrs.order());
                }
            }
        }
        self.top.trim_if_full();
        Ok(())
    }
}

fn by_time<'a>(
    scanner: &mut Scanner<'a>,
    selection: &mut Selection<'_>,
    question: &EventsQuestion,
    read: &'a Read,
    shown: &dyn Fn() -> Option<Projection<'a>>,
) -> Result<First> {
    let (Selection { scope, matcher }, order) = (selection, (question.after.as_ref(), question.descending));
    let mut collector =
        Collector::new(scanner.tablet, order, (&scope.times, scope.bounds), matcher, (read.limit, shown()));
    scope.scan(scanner, Some(if question.descending { Order::Newest } else { Order::Oldest }), &mut collector)?;
    Ok(collector.top.finish())
}

/// One track after another, in the order of names. Segments have each in one piece, so next to nothing is sorted.
fn by_object<'a>(
    scanner: &mut Scanner<'a>,
    selection: &mut Selection<'_>,
    question: &EventsQuestion,
    read: &'a Read,
    shown: &dyn Fn() -> Option<Projection<'a>>,
) -> Result<First> {
    let (Selection { scope, matcher }, tablet, after) = (selection, scanner.tablet, question.after.as_ref());
    let mut page =
        First { events: Events::default(), orders: Vec::new(), more: false, has_ties: false, attrs_bytes: 0 };
    let mut objects = AllNamed::new(scanner, scope, &read.filter, after.map(|after| (&*after.kind, &*after.id)))?;
    while !page.more
        && let Some(object) = objects.next(scanner, scope)?
    {
        let after = after.filter(|after| (&*after.kind, &*after.id) == (&object.kind, &object.id));
        let rows = read.limit.rows - page.events.len();
        let limit = Limit { rows, attrs_bytes: read.limit.attrs_bytes - page.attrs_bytes };
        let mut collector =
            Collector::new(tablet, (after, false), (&scope.times, scope.bounds), matcher, (limit, shown()));
        scanner.all(Source::Tracks(&[object.number]), None, &mut collector)?;
        let First { events, orders, more, has_ties, attrs_bytes } = collector.top.finish();
        page.orders.extend(orders);
        page.events.extend_from(&[&events], (0..events.len()).map(|place| (0, place)));
        page.attrs_bytes = read.limit.attrs_bytes.min(page.attrs_bytes + attrs_bytes);
        (page.more, page.has_ties) = (more, page.has_ties || has_ties);
        // A track's first event is taken however large it is.
        page.more |= page.attrs_bytes == read.limit.attrs_bytes;
    }
    Ok(page)
}

pub fn read<'a>(
    scanner: &mut Scanner<'a>,
    selection: &mut Selection<'_>,
    question: &EventsQuestion,
    read: &'a Read,
) -> Result<Answer> {
    let first = if question.by_object { by_object } else { by_time };
    // Only events that differ in nothing else are ordered by their attributes. Unless there are such, the scan need not unpack
    // any attributes that the answer leaves out.
    if read.attrs.is_none() || question.after.as_ref().is_none_or(|after| after.attrs_hash.is_empty()) {
        scanner.projection = read.shown();
        let First { events, more, has_ties, .. } = first(scanner, selection, question, read, &|| None)?;
        if read.attrs.is_none() || !has_ties {
            return Ok(events.into_answer(more));
        }
    }
    scanner.projection = read.visible();
    let First { events, orders, more, has_ties, .. } = first(scanner, selection, question, read, &|| read.shown())?;
    let attrs_hashes = orders.into_iter().filter(|_| has_ties).flat_map(u128::to_be_bytes).collect();
    Ok(Answer { attrs_hashes, ..events.into_answer(more) })
}
