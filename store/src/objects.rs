//! Every object of a tablet, in memory: its number, its name, and its newest event.
//!
//! It is stored in pages. A seal writes the pages that changed, so opening a tablet reads no events.
//!
//! ```text
//! names   count | kind | id length (a column each) | the ids
//! latest  count | time | latitude | longitude | first period | attributes' length (a column each) | the attributes
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashTable;
use hexwake_model::geo::Rect;
use hexwake_model::{EventRef, Point, object_hash};

use crate::format::block::Row;
use crate::format::column::{Reader, put_column, put_varint};
use crate::format::keys::Meta;
use crate::{Error, Result};

const PAGE: usize = 1024;
/// Squares of about 730 m. Latest positions are indexed by square, which costs a shift where H3 costs
/// trigonometry.
const SQUARE_SHIFT: u32 = 16;

type Square = (i32, i32);

fn square_of(point: Point) -> Square {
    (point.lat_e7 >> SQUARE_SHIFT, point.lon_e7 >> SQUARE_SHIFT)
}

/// A tablet's hashes agree in their remainder by the shard count, so the table must not use the low bits.
fn table_hash(object_hash: u64) -> u64 {
    object_hash.rotate_right(24)
}

pub struct Object {
    pub ts_ms: i64,
    pub point: Point,
    pub attrs: Box<str>,
    /// No track row of this object is in an earlier period.
    pub first_period: i32,
    pub kind: u16,
    id_len: u16,
    id_start: u32,
    place_in_square: u32,
}

#[derive(Default)]
struct Page {
    ids: String,
    names_changed: bool,
    latest_changed: bool,
}

#[derive(Default)]
pub struct Objects {
    kinds: Vec<String>,
    kind_numbers: foldhash::HashMap<String, u16>,
    objects: Vec<Object>,
    pages: Vec<Page>,
    by_name: HashTable<u32>,
    by_square: BTreeMap<Square, Vec<u32>>,
}

impl Objects {
    pub fn new(kinds: Vec<String>) -> Self {
        Self { kind_numbers: kinds.iter().cloned().zip(0..).collect(), kinds, ..Self::default() }
    }

    pub fn kinds(&self) -> &[String] {
        &self.kinds
    }

    pub fn numbers(&self) -> Range<u32> {
        0..self.objects.len() as u32
    }

    pub fn get(&self, number: u32) -> &Object {
        &self.objects[number as usize]
    }

    /// The kind and the id.
    pub fn name(&self, number: u32) -> (&str, &str) {
        let object = self.get(number);
        let id = &self.pages[number as usize / PAGE].ids[object.id_start as usize..][..object.id_len.into()];
        (&self.kinds[usize::from(object.kind)], id)
    }

    pub fn event<'a>(&'a self, row: Row, attrs: &'a str) -> EventRef<'a> {
        let (kind, id) = self.name(row.object);
        EventRef { kind, id, ts_ms: row.ts_ms, point: row.point, attrs }
    }

    pub fn newest(&self, number: u32) -> (Row, &str) {
        let object = self.get(number);
        (Row { ts_ms: object.ts_ms, point: object.point, object: number, attrs: 0 }, &object.attrs)
    }

    pub fn find(&self, kind: &str, id: &str, object_hash: u64) -> Option<u32> {
        self.by_name.find(table_hash(object_hash), |&number| self.name(number) == (kind, id)).copied()
    }

    /// Adds an object with its first event.
    pub fn add(&mut self, event: EventRef<'_>, object_hash: u64, period: i32) -> Result<u32> {
        let full = |what| Error::Refused(format!("a tablet cannot hold more {what}"));
        let kind = match self.kind_numbers.get(event.kind) {
            Some(kind) => *kind,
            None => {
                let kind = u16::try_from(self.kinds.len()).map_err(|_| full("kinds"))?;
                self.kinds.push(event.kind.into());
                *self.kind_numbers.entry(event.kind.into()).or_insert(kind)
            }
        };
        let number = u32::try_from(self.objects.len() + 1).map_err(|_| full("objects"))? - 1;
        self.pages.resize_with(number as usize / PAGE + 1, Page::default);
        let page = &mut self.pages[number as usize / PAGE];
        self.objects.push(Object {
            ts_ms: event.ts_ms,
            point: event.point,
            attrs: event.attrs.into(),
            first_period: period,
            kind,
            id_len: event.id.len() as u16,
            id_start: page.ids.len() as u32,
            place_in_square: 0,
        });
        page.ids.push_str(event.id);
        (page.names_changed, page.latest_changed) = (true, true);
        self.enter_square(number);

        let mut by_name = std::mem::take(&mut self.by_name);
        by_name.insert_unique(table_hash(object_hash), number, |&number| {
            let (kind, id) = self.name(number);
            table_hash(hexwake_model::object_hash(kind, id))
        });
        self.by_name = by_name;
        Ok(number)
    }

    pub fn set_newest(&mut self, number: u32, event: EventRef<'_>) {
        self.pages[number as usize / PAGE].latest_changed = true;
        let object = &mut self.objects[number as usize];
        let (left, place) = (square_of(object.point), object.place_in_square);
        (object.ts_ms, object.point) = (event.ts_ms, event.point);
        if *object.attrs != *event.attrs {
            object.attrs = event.attrs.into();
        }
        if left != square_of(event.point) {
            self.leave_square(left, place);
            self.enter_square(number);
        }
    }

    /// Takes note of an event that is not newer, by time, than the object's newest.
    pub fn note_late(&mut self, number: u32, event: EventRef<'_>, period: i32) {
        if period < self.get(number).first_period {
            self.objects[number as usize].first_period = period;
            self.pages[number as usize / PAGE].latest_changed = true;
        }
        let (row, attrs) = self.newest(number);
        if event.sort_key() > self.event(row, attrs).sort_key() {
            self.set_newest(number, event);
        }
    }

    fn enter_square(&mut self, number: u32) {
        let object = &mut self.objects[number as usize];
        let members = self.by_square.entry(square_of(object.point)).or_default();
        object.place_in_square = members.len() as u32;
        members.push(number);
    }

    fn leave_square(&mut self, square: Square, place: u32) {
        let members = self.by_square.get_mut(&square).expect("every object is in its square");
        members.swap_remove(place as usize);
        if let Some(&moved) = members.get(place as usize) {
            self.objects[moved as usize].place_in_square = place;
        } else if members.is_empty() {
            self.by_square.remove(&square);
        }
    }

    /// The objects that are now in the squares that `rect` touches, or `None` if more than `max` are.
    pub fn near(&self, rect: Rect, max: usize) -> Option<Vec<u32>> {
        let mut found = Vec::new();
        // The halves of a box that goes nearly round the Earth can end in the same square.
        let mut taken_from_column = i32::MAX;
        for piece in rect.pieces() {
            let (mut row, west) = square_of(Point { lat_e7: piece.south, lon_e7: piece.west });
            let (north, east) = square_of(Point { lat_e7: piece.north, lon_e7: piece.east });
            let east = east.min(std::mem::replace(&mut taken_from_column, west) - 1);
            while row <= north {
                let mut next_row = i32::MAX;
                for (square, members) in self.by_square.range((row, west)..) {
                    if *square > (row, east) {
                        next_row = square.0.max(row + 1);
                        break;
                    }
                    if found.len() + members.len() > max {
                        return None;
                    }
                    found.extend(members);
                }
                row = next_row;
            }
        }
        Some(found)
    }

    /// The rows of the pages that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<(Meta, u64, Vec<u8>)> {
        let mut rows = Vec::new();
        for ((page, objects), number) in self.pages.iter_mut().zip(self.objects.chunks(PAGE)).zip(0..) {
            let encode = |columns: &[fn(&Object) -> i64]| {
                let mut value = Vec::new();
                put_varint(&mut value, objects.len() as u64);
                columns.iter().for_each(|column| put_column(&mut value, objects.iter().map(column)));
                value
            };
            if std::mem::take(&mut page.names_changed) {
                let mut value = encode(&[|object| object.kind.into(), |object| object.id_len.into()]);
                value.extend_from_slice(page.ids.as_bytes());
                rows.push((Meta::Names, number, value));
            }
            if std::mem::take(&mut page.latest_changed) {
                let mut value = encode(&[
                    |object| object.ts_ms,
                    |object| object.point.lat_e7.into(),
                    |object| object.point.lon_e7.into(),
                    |object| object.first_period.into(),
                    |object| object.attrs.len() as i64,
                ]);
                objects.iter().for_each(|object| value.extend_from_slice(object.attrs.as_bytes()));
                rows.push((Meta::Latest, number, value));
            }
        }
        rows
    }

    /// Appends the objects of the next stored page.
    pub fn load_page(&mut self, names: &[u8], latest: &[u8]) -> Result<()> {
        let (mut names, mut latest) = (Reader(names), Reader(latest));
        let count = names.count(PAGE)?;
        if latest.count(PAGE)? != count || !self.objects.len().is_multiple_of(PAGE) {
            return Err(Error::Corrupt("the pages of objects do not fit together"));
        }
        let (kinds, id_lens) = (names.column(count)?, names.column(count)?);
        let mut column = || latest.column(count);
        let (times, lats, lons, periods, attrs_lens) = (column()?, column()?, column()?, column()?, column()?);
        for index in 0..count {
            let kind = self.kinds.get(kinds[index] as usize).ok_or(Error::Corrupt("an object has no kind"))?.clone();
            let (id, attrs) = (names.text(id_lens[index] as usize)?, latest.text(attrs_lens[index] as usize)?);
            let point = Point { lat_e7: lats[index] as i32, lon_e7: lons[index] as i32 };
            let event = EventRef { kind: &kind, id, ts_ms: times[index], point, attrs };
            self.add(event, object_hash(&kind, id), periods[index] as i32)?;
        }
        if let Some(page) = self.pages.last_mut() {
            (page.names_changed, page.latest_changed) = (false, false);
        }
        Ok(())
    }
}
