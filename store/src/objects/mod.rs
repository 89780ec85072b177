//! Every object of a tablet, in memory: its number, its name, and its newest event.
//!
//! An object that is erased or has expired is *retired*: its name is free for a new object, and its number stays
//! taken until a sweep has removed its events. The number is then *free*.

mod kinds;
mod order;
mod pages;
mod squares;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fixedbitset::FixedBitSet;
use hashbrown::HashTable;
use hexwake_batch::{AttrsRef, OwnedAttrs, Row};
use hexwake_geo::Rect;
use hexwake_model::{Event, EventRef, Point, object_hash};
use parking_lot::Mutex;

use self::kinds::Kinds;
use self::order::NameOrder;
pub use self::pages::Due;
use self::squares::{Squares, square_of};
use crate::{Error, Result};

/// An event that is dated further ahead than this is not the present.
pub const MAX_AHEAD_MS: i64 = 60_000;
pub const PAGE: usize = 1024;
/// A tablet's hashes agree in their remainder by the shard count, so the table must not use the low bits.
pub fn table_hash(object_hash: u64) -> u64 {
    object_hash.rotate_right(24)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Life {
    Live,
    Retired,
    #[default]
    Free,
}

#[derive(Default)]
pub struct Object {
    pub ts_ms: i64,
    pub point: Point,
    attrs: OwnedAttrs,
    pub kind: u16,
    /// The batch that brought its newest event, if the tablet numbers them.
    pub batch: u32,
    life: Life,
    id_len: u16,
    id_start: u32,
    place_in_square: u32,
}

impl Object {
    fn id<'a>(&self, ids: &'a str) -> &'a str {
        &ids[self.id_start as usize..][..self.id_len.into()]
    }
}

#[derive(Default)]
struct PageState {
    ids: String,
    /// An object has come or gone since the page was stored.
    has_new_names: bool,
    /// The first seal with a latest position that the stored page lacks.
    stale_since: Option<u32>,
}

#[derive(Default)]
pub struct Objects {
    kinds: Kinds,
    objects: Vec<Object>,
    pages: Vec<PageState>,
    by_name: HashTable<u32>,
    order: Mutex<NameOrder>,
    squares: Squares,
    /// For each retired object, the last seal that can hold events of it. 0 if it was retired before the tablet opened.
    retired: BTreeMap<u32, u32>,
    free: BTreeSet<u32>,
    /// The objects whose newest events are after `ahead_of_ms`. They may not be in the square where they are now.
    ahead: BTreeSet<u32>,
    ahead_of_ms: i64,
    /// The number of the batch that is being applied.
    pub batch: u32,
    /// The number of the seal that will hold the events which are being applied.
    pub seal: u32,
}

impl Objects {
    pub fn new(kinds: Vec<String>, now_ms: i64) -> Self {
        let mut objects = Self { kinds: Kinds::new(kinds), ..Self::default() };
        objects.set_time(now_ms);
        objects
    }

    pub fn set_time(&mut self, now_ms: i64) {
        // Half of what counts as ahead, so that a clock which is set back a little hides none.
        let ahead_of_ms = now_ms + MAX_AHEAD_MS / 2;
        if ahead_of_ms.abs_diff(self.ahead_of_ms) >= 1000 {
            self.ahead_of_ms = ahead_of_ms;
            self.ahead.retain(|number| self.objects[*number as usize].ts_ms > ahead_of_ms);
        }
    }

    /// Every object whose newest event is dated ahead, among a few others.
    pub fn ahead(&self) -> &BTreeSet<u32> {
        &self.ahead
    }

    #[inline]
    fn note_time(&mut self, number: u32, ts_ms: i64) {
        if ts_ms > self.ahead_of_ms {
            self.ahead.insert(number);
        }
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub fn kinds_mut(&mut self) -> &mut Kinds {
        &mut self.kinds
    }

    pub fn numbers(&self) -> Range<u32> {
        0..self.objects.len() as u32
    }

    pub fn get(&self, number: u32) -> &Object {
        &self.objects[number as usize]
    }

    pub fn live(&self, number: u32) -> Option<&Object> {
        Some(self.get(number)).filter(|object| object.life == Life::Live)
    }

    pub fn live_count(&self) -> usize {
        self.by_name.len()
    }

    pub fn retired(&self) -> FixedBitSet {
        self.retired.keys().map(|number| *number as usize).collect()
    }

    /// The retired objects whose events are all in the seals up to this one.
    pub fn retired_by(&self, seal: u32) -> Vec<u32> {
        self.retired.iter().filter(|(_, last)| **last <= seal).map(|(number, _)| *number).collect()
    }

    /// The kind and the id.
    pub fn name(&self, number: u32) -> (&str, &str) {
        let object = self.get(number);
        (&self.kinds.names()[usize::from(object.kind)], object.id(&self.pages[number as usize / PAGE].ids))
    }

    pub fn event<'a>(&'a self, row: Row, attrs: &'a str) -> EventRef<'a> {
        let (kind, id) = self.name(row.object);
        EventRef { kind, id, ts_ms: row.ts_ms, point: row.point, attrs }
    }

    #[inline]
    pub fn newest(&self, number: u32) -> (Row, AttrsRef<'_>) {
        let object = self.get(number);
        (Row { ts_ms: object.ts_ms, point: object.point, object: number, attrs: 0 }, object.attrs.get())
    }

    /// By number.
    pub fn newest_times(&self) -> Vec<i64> {
        self.objects.iter().map(|object| object.ts_ms).collect()
    }

    pub fn newest_event(&self, number: u32) -> Event {
        let (row, attrs) = self.newest(number);
        Event { attrs: attrs.to_json(), ..self.event(row, "").to_event() }
    }

    /// Whether an event comes after its object's newest, in the order of reads.
    #[inline]
    pub fn is_after_newest(&self, row: &Row, attrs: AttrsRef<'_>) -> bool {
        let (newest, newest_attrs) = self.newest(row.object);
        let by_attrs = || attrs.order().cmp(&newest_attrs.order());
        (row.ts_ms, row.point).cmp(&(newest.ts_ms, newest.point)).then_with(by_attrs).is_gt()
    }

    pub fn find(&self, kind: &str, id: &str, object_hash: u64) -> Option<u32> {
        self.find_by(object_hash, |other_kind, other_id| (other_kind, other_id) == (kind, id))
    }

    #[inline]
    pub fn find_by(&self, object_hash: u64, is_name: impl Fn(&str, &str) -> bool) -> Option<u32> {
        let is_wanted = |&number: &u32| {
            let (kind, id) = self.name(number);
            is_name(kind, id)
        };
        self.by_name.find(table_hash(object_hash), is_wanted).copied()
    }

    /// Most likely the object with this hash, without a look at its name.
    #[inline]
    pub fn guess(&self, object_hash: u64) -> Option<u32> {
        self.by_name.find(table_hash(object_hash), |_| true).copied()
    }

    /// Brings the object's id into the cache.
    #[inline]
    pub fn warm_name(&self, number: u32) {
        let (object, ids) = (self.get(number), self.pages[number as usize / PAGE].ids.as_bytes());
        std::hint::black_box(ids.get(object.id_start as usize).copied());
    }

    /// The same for its id and its attributes.
    #[inline]
    pub fn warm_texts(&self, number: u32) {
        self.warm_name(number);
        self.get(number).attrs.warm();
    }

    /// Whether the object would leave its square for this point.
    #[inline]
    pub fn leaves_square(&self, number: u32, to: Point) -> bool {
        square_of(self.get(number).point) != square_of(to)
    }

    /// Brings the squares of such a move into the cache.
    #[inline]
    pub fn warm_squares(&self, number: u32, to: Point) {
        let object = self.get(number);
        self.squares.warm(object.point, object.place_in_square, to);
    }

    /// Adds an object with its first event. `event` has all of that but the attributes.
    pub fn add(&mut self, event: EventRef<'_>, attrs: AttrsRef<'_>, object_hash: u64) -> Result<u32> {
        let full = |what| Error::Refused(format!("a tablet cannot hold more {what}"));
        let kind = self.kinds.number_of(event.kind).ok_or_else(|| full("kinds"))?;
        let number = self.free.pop_first().or_else(|| self.grow()).ok_or_else(|| full("objects"))?;
        self.put(number, event, attrs, kind, object_hash);
        Ok(number)
    }

    fn grow(&mut self) -> Option<u32> {
        let number = u32::try_from(self.objects.len() + 1).ok()? - 1;
        self.pages.resize_with(number as usize / PAGE + 1, PageState::default);
        // Room that is not used takes no memory, and each move copies all objects while reads wait.
        if self.objects.len() == self.objects.capacity() {
            self.objects.reserve_exact(3 * self.objects.len());
        }
        self.objects.push(Object::default());
        Some(number)
    }

    fn put(&mut self, number: u32, event: EventRef<'_>, attrs: AttrsRef<'_>, kind: u16, object_hash: u64) {
        self.kinds.add_object(kind);
        self.note_time(number, event.ts_ms);
        let page = &mut self.pages[number as usize / PAGE];
        self.objects[number as usize] = Object {
            life: Life::Live,
            ts_ms: event.ts_ms,
            point: event.point,
            attrs: OwnedAttrs::default(),
            kind,
            batch: self.batch,
            id_len: event.id.len() as u16,
            id_start: page.ids.len() as u32,
            place_in_square: self.squares.enter(event.point, number),
        };
        page.ids.push_str(event.id);
        self.order.get_mut().add(number, self.objects.len());
        page.has_new_names = true;
        self.objects[number as usize].attrs.set(attrs);

        if self.by_name.len() < self.by_name.capacity() {
            self.by_name.insert_unique(table_hash(object_hash), number, |_| unreachable!("it has room"));
        } else {
            self.index_names();
        }
    }

    /// Makes the table of names anew, with room for as many again. Left to itself, it would take them in a random order,
    /// and miss the cache twice for each.
    #[cold]
    fn index_names(&mut self) {
        let mut by_name = HashTable::with_capacity(2 * self.by_name.len().max(1));
        for number in self.numbers().filter(|number| self.live(*number).is_some()) {
            let (kind, id) = self.name(number);
            by_name.insert_unique(table_hash(object_hash(kind, id)), number, |_| unreachable!("it has room"));
        }
        self.by_name = by_name;
    }

    /// It keeps its name and its newest event in memory, for the reads in flight.
    pub fn retire(&mut self, number: u32) {
        let (kind, id) = self.name(number);
        let named = self.by_name.find_entry(table_hash(object_hash(kind, id)), |other| *other == number);
        named.expect("only a live object retires").remove();
        let (page, object) = (&mut self.pages[number as usize / PAGE], &mut self.objects[number as usize]);
        (page.has_new_names, object.life) = (true, Life::Retired);
        let (point, place) = (object.point, object.place_in_square);
        self.leave_square(point, place);
        self.retired.insert(number, self.seal);
    }

    /// `numbers` are retired, and in order.
    pub fn free(&mut self, numbers: &[u32]) {
        for same_page in numbers.chunk_by(|a, b| *a as usize / PAGE == *b as usize / PAGE) {
            for &number in same_page {
                // A page does not store a retired object's name, so one that was loaded is in no kind and no order.
                if self.retired.remove(&number) > Some(0) {
                    self.order.lock().remove(self, number);
                    self.kinds.remove_object(self.get(number).kind);
                }
                self.objects[number as usize] = Object::default();
                self.free.insert(number);
            }
            let index = same_page[0] as usize / PAGE;
            let page = &mut self.pages[index];
            let ids = std::mem::take(&mut page.ids);
            for object in self.objects[index * PAGE..].iter_mut().take(PAGE) {
                let id = object.id(&ids);
                object.id_start = page.ids.len() as u32;
                page.ids.push_str(id);
            }
            page.has_new_names = true;
        }
    }

    #[inline]
    pub fn set_newest(&mut self, row: Row, attrs: AttrsRef<'_>) {
        let number = row.object;
        self.note_time(number, row.ts_ms);
        self.pages[number as usize / PAGE].stale_since.get_or_insert(self.seal);
        let object = &mut self.objects[number as usize];
        let (left, place) = (object.point, object.place_in_square);
        (object.ts_ms, object.point) = (row.ts_ms, row.point);
        object.batch = self.batch;
        object.attrs.set(attrs);
        if square_of(left) != square_of(row.point) {
            self.leave_square(left, place);
            self.objects[number as usize].place_in_square = self.squares.enter(row.point, number);
        }
    }

    fn leave_square(&mut self, point: Point, place: u32) {
        self.squares.leave(point, place, |moved, place| self.objects[moved as usize].place_in_square = place);
    }

    /// The objects that are now in the squares that `rect` touches, or `None` if more than `max` are.
    pub fn near(&self, rect: Rect, max: usize) -> Option<Vec<u32>> {
        self.squares.near(rect, max)
    }
}
