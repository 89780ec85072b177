//! A read's filter in one tablet's terms: numbers of kinds and objects in place of names.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use h3o::CellIndex;
use hexwake_batch::Row;
use hexwake_geo::{Locator, Rect, Shape};
use hexwake_model::object_hash;
use hexwake_model::wire::CellRange;

use super::by_name::ByName;
use super::scan::{Area, EVERY_CELL, Order, Source};
use super::{Read, Scanner, Visitor};
use crate::format::segment::cells::bounds_of;
use crate::objects::{MAX_AHEAD_MS, Object};
use crate::{Cancel, Result, Tablet};

/// How many objects are looked at for each hold of their lock, so that the writer never waits long.
pub const OBJECTS_PER_LOCK: usize = 4096;
/// Up to this many objects are read by their tracks. With a shape, the area rows win much sooner.
pub const MAX_TRACKS: usize = 4096;
const MAX_TRACKS_WITH_SHAPE: usize = 16;
const FEW_NAMED: usize = MAX_TRACKS_WITH_SHAPE + 1;

/// The exact test of an event's object and position.
pub struct Matcher<'a> {
    shape: Option<&'a Shape>,
    /// A cell as the shape is tested faster through a locator.
    cell: Option<(CellIndex, Locator)>,
    /// By object number, if the filter names objects.
    chosen: Option<FixedBitSet>,
    /// Set if one test of the shape is a whole step, after which the read may be stopped or made to wait.
    slow: Option<&'a Cancel>,
}

impl Matcher<'_> {
    /// Whether every event matches that the scan shows.
    pub fn takes_all(&self) -> bool {
        self.shape.is_none() && self.chosen.is_none()
    }

    /// Replaces `matching` with those of the `rows` that match. The caller must hold no lock.
    #[inline]
    pub fn select(&mut self, rows: &[Row], matching: &mut Vec<Row>) {
        matching.clear();
        for rows in rows.chunk_by(|a, b| a.object == b.object) {
            // An object that stands, or is far from the shape's border, needs one test for all its events.
            let is_inside = |shape: &Shape| {
                let (low, high) = bounds_of(rows).corners();
                shape.surely_contains(low, high)
            };
            if rows.len() > 8 && self.shape.is_none_or(is_inside) && self.is_chosen(rows[0].object) {
                matching.extend_from_slice(rows);
            } else {
                matching.extend(rows.iter().filter(|row| self.matches(row)));
            }
        }
    }

    /// True only if every point of the box is in the shape. The caller must hold no lock.
    pub fn encloses(&self, bounds: Rect) -> bool {
        self.slow.is_none_or(|cancel| cancel.check().is_ok()) && self.shape.is_none_or(|shape| shape.encloses(bounds))
    }

    pub fn chooses_objects(&self) -> bool {
        self.chosen.is_some()
    }

    #[inline]
    pub fn is_chosen(&self, object: u32) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.contains(object as usize))
    }

    /// The part of the test that is quick for any shape.
    #[inline]
    pub fn may_match(&self, row: &Row) -> bool {
        self.shape.is_none_or(|shape| shape.bounds().contains(row.point)) && self.is_chosen(row.object)
    }

    /// The caller must hold no lock.
    #[inline]
    pub fn matches(&mut self, row: &Row) -> bool {
        let inside = match (self.shape, &mut self.cell) {
            (None, _) => true,
            (Some(shape), None) => self.slow.is_none_or(|cancel| cancel.check().is_ok()) && shape.contains(row.point),
            (Some(shape), Some((cell, locator))) => {
                shape.bounds().contains(row.point) && locator.cell(row.point) == *cell
            }
        };
        inside && self.is_chosen(row.object)
    }
}

/// The rows worth reading.
#[derive(Clone)]
pub struct Scope<'a> {
    pub times: Range<i64>,
    pub bounds: Option<Rect>,
    /// A box that an object's latest position must be in, beside the shape.
    pub clip: Option<Rect>,
    /// Set if an event after this time is not its object's latest.
    pub present_until_ms: Option<i64>,
    /// By kind number.
    kinds: FixedBitSet,
    /// By kind number, the time before which events have expired. Empty if `times` sees to that.
    pub floors_ms: Vec<i64>,
    /// The objects that the filter names, if it names any. All are of the right kinds.
    pub objects: Option<Vec<u32>>,
    cover: &'a [CellRange],
}

pub struct Selection<'a> {
    pub scope: Scope<'a>,
    pub matcher: Matcher<'a>,
}

impl<'a> Selection<'a> {
    pub fn new(tablet: &Tablet, read: &'a Read, cancel: &'a Cancel) -> Result<Self> {
        let (filter, shape) = (&read.filter, read.shape.as_ref());
        let names = tablet.kinds_by_number();
        let is_wanted = |number: &usize| !names[*number].is_empty() && filter.has_kind(&names[*number]);
        let kinds: FixedBitSet = (0..names.len()).filter(is_wanted).collect();

        let mut named = Vec::new();
        let mut is_listed = !filter.ids().is_empty() || !filter.id_prefix().is_empty();
        if !filter.ids().is_empty() {
            for kind in kinds.ones().map(|number| &names[number]) {
                cancel.check()?;
                let (objects, ids) = (tablet.objects.read(), filter.ids().iter().filter(|id| filter.has_id(id)));
                named.extend(ids.filter_map(|id| objects.find(kind, id, object_hash(kind, id))));
            }
        } else if is_listed {
            let mut walk = ByName::new(tablet, filter, false, cancel)?;
            // A page that goes by name tests the prefix itself, and must not cost a list of a large fleet.
            let max = if read.goes_by_name() { FEW_NAMED } else { OBJECTS_PER_LOCK };
            while let more = walk.next(max)?
                && !more.is_empty()
                && is_listed
            {
                is_listed = !read.goes_by_name() || more.len() < max;
                named.extend(more);
            }
        }
        named.sort_unstable();
        let objects = is_listed.then_some(named);

        let cover = if shape.is_some() { &read.cover } else { EVERY_CELL };
        let mut floors_ms: Vec<_> =
            names.iter().map(|kind| tablet.retention.rule(kind).floor_ms(read.now_ms)).collect();
        let wanted_floors = || kinds.ones().map(|number| floors_ms[number]);
        let times = filter.times.start.max(wanted_floors().min().unwrap_or(i64::MIN))..filter.times.end;
        if wanted_floors().max() <= Some(times.start) {
            floors_ms.clear();
        }
        let scope = Scope {
            times,
            bounds: shape.map(Shape::bounds),
            clip: read.clip,
            present_until_ms: read.present.then_some(read.now_ms + MAX_AHEAD_MS),
            kinds,
            floors_ms,
            objects,
            cover,
        };
        let chosen = scope.objects.as_ref().filter(|_| scope.tracks().is_none());
        let chosen = chosen.map(|objects| objects.iter().map(|number| *number as usize).collect());
        let cell = shape.and_then(Shape::as_cell).map(|cell| (cell, Locator::new(cell.resolution())));
        let slow = shape.is_some_and(Shape::is_slow).then_some(cancel);
        Ok(Self { scope, matcher: Matcher { shape, cell, chosen, slow } })
    }
}

impl Scope<'_> {
    /// Whether the object is of a wanted kind and has not expired.
    pub fn may_have(&self, object: &Object) -> bool {
        let kind = usize::from(object.kind);
        self.kinds.contains(kind) && self.floors_ms.get(kind).is_none_or(|floor_ms| object.ts_ms >= *floor_ms)
    }

    /// The same without the shape.
    pub fn everywhere(&self) -> Self {
        Self { bounds: None, cover: EVERY_CELL, ..self.clone() }
    }

    /// The named objects, if their tracks are the cheaper way to their events.
    pub fn tracks(&self) -> Option<&[u32]> {
        let max = if self.bounds.is_some() { MAX_TRACKS_WITH_SHAPE } else { MAX_TRACKS };
        self.objects.as_deref().filter(|objects| objects.len() <= max)
    }

    /// Shows `visitor` every matching event of its times once, among others.
    pub fn scan(&self, scanner: &mut Scanner<'_>, order: Option<Order>, visitor: &mut impl Visitor) -> Result<()> {
        let area = Area { kinds: &self.kinds, cover: self.cover, bounds: self.bounds };
        scanner.all(self.tracks().map_or(Source::Area(area), Source::Tracks), order, visitor)
    }
}
