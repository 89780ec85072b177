//! The objects are stored in pages, so opening a tablet reads no events.
//!
//! ```text
//! names    count | life | kind | id length (a column each) | the ids
//! latest   count | time | latitude | longitude | first period | attributes' length (a column each) | the attributes
//! changes  count | place in the page (a column) | as in `latest`
//! ```
//!
//! Life is 0 for live, 1 for retired and 2 for free. For the last two, all else is 0.
//!
//! When few of a page's objects have moved, a seal writes only their changes. Once the changes add up to the size of
//! the page, it is written whole and they are deleted.

use fixedbitset::FixedBitSet;
use hexwake_model::{EventRef, Point, object_hash};

use super::{Life, Object, Objects, PAGE};
use crate::format::column::{Reader, put_column, put_varint};
use crate::format::keys::Meta;
use crate::seal::MetaRow;
use crate::{Error, Result};

const MISFIT: Error = Error::corrupt("the pages of objects do not fit together");
const MAX_CHANGE_ROWS: u64 = 64;

/// What of a page differs from its rows on disk.
#[derive(Default)]
pub struct Dirty {
    pub names: bool,
    /// An object has come or gone.
    pub whole: bool,
    /// The places of the objects that have a new latest event.
    pub moved: FixedBitSet,
}

/// A page's rows of changes on disk.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    rows: u64,
    objects: usize,
}

/// What a seal must write of one page.
pub struct Update {
    page: usize,
    dirty: Dirty,
    earlier: Changes,
}

fn change_key(page: usize, number: u64) -> u64 {
    (page as u64) << 16 | number
}

fn put_columns<'a>(
    value: &mut Vec<u8>,
    objects: impl Iterator<Item = &'a Object> + Clone,
    columns: &[fn(&Object) -> i64],
) {
    for column in columns {
        put_column(value, objects.clone().map(|object| if object.life == Life::Live { column(object) } else { 0 }));
    }
}

fn put_latest<'a>(value: &mut Vec<u8>, objects: impl Iterator<Item = &'a Object> + Clone) {
    let columns: [fn(&Object) -> i64; 5] = [
        |object| object.ts_ms,
        |object| object.point.lat_e7.into(),
        |object| object.point.lon_e7.into(),
        |object| object.first_period.into(),
        |object| object.attrs.len() as i64,
    ];
    put_columns(value, objects.clone(), &columns);
    objects
        .filter(|object| object.life == Life::Live)
        .for_each(|object| value.extend_from_slice(object.attrs.as_bytes()));
}

/// Each object's newest event, without its names, and its first period.
fn read_latest<'a>(reader: &mut Reader<'a>, count: usize) -> Result<Vec<(EventRef<'a>, i32)>> {
    let mut column = || reader.column(count);
    let (times, lats, lons, periods, attrs_lens) = (column()?, column()?, column()?, column()?, column()?);
    let latest = |index: usize| {
        let point = Point { lat_e7: lats[index] as i32, lon_e7: lons[index] as i32 };
        let attrs = reader.text(attrs_lens[index] as usize)?;
        Ok((EventRef { kind: "", id: "", ts_ms: times[index], point, attrs }, periods[index] as i32))
    };
    (0..count).map(latest).collect()
}

impl Objects {
    /// What has changed since the last call. This is quick, and [`Self::encode`] needs no write lock.
    pub fn take_updates(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        for (number, (page, objects)) in self.pages.iter_mut().zip(self.objects.chunks(PAGE)).enumerate() {
            let (mut dirty, earlier) = (std::mem::take(&mut page.dirty), page.changes);
            let moved = dirty.moved.count_ones(..);
            dirty.whole |=
                moved > 0 && (earlier.objects + 2 * moved > objects.len() || earlier.rows == MAX_CHANGE_ROWS);
            if dirty.whole {
                page.changes = Changes::default();
            } else if moved > 0 {
                page.changes = Changes { rows: earlier.rows + 1, objects: earlier.objects + moved };
            } else if !dirty.names {
                continue;
            }
            updates.push(Update { page: number, dirty, earlier });
        }
        updates
    }

    pub fn encode(&self, updates: &[Update]) -> Vec<MetaRow> {
        let mut rows = Vec::new();
        for &Update { page, ref dirty, earlier } in updates {
            let objects = &self.objects[page * PAGE..self.objects.len().min((page + 1) * PAGE)];
            let counted = |count: usize| {
                let mut value = Vec::new();
                put_varint(&mut value, count as u64);
                value
            };
            if dirty.names {
                let mut value = counted(objects.len());
                put_column(&mut value, objects.iter().map(|object| object.life as i64));
                put_columns(&mut value, objects.iter(), &[|object| object.kind.into(), |object| object.id_len.into()]);
                let live = objects.iter().filter(|object| object.life == Life::Live);
                live.for_each(|object| value.extend_from_slice(object.id(&self.pages[page].ids).as_bytes()));
                rows.push((Meta::Names, page as u64, Some(value)));
            }
            if dirty.whole {
                let mut value = counted(objects.len());
                put_latest(&mut value, objects.iter());
                rows.push((Meta::Latest, page as u64, Some(value)));
                rows.extend((0..earlier.rows).map(|number| (Meta::Changes, change_key(page, number), None)));
            } else if !dirty.moved.is_clear() {
                let places: Vec<_> = dirty.moved.ones().collect();
                let mut value = counted(places.len());
                put_column(&mut value, places.iter().map(|place| *place as i64));
                put_latest(&mut value, places.iter().map(|place| &objects[*place]));
                rows.push((Meta::Changes, change_key(page, earlier.rows), Some(value)));
            }
        }
        rows
    }

    /// Appends the objects of the next stored page.
    pub fn load_page(&mut self, names: &[u8], latest: &[u8]) -> Result<()> {
        let (mut names, mut latest) = (Reader(names), Reader(latest));
        let count = names.count(PAGE)?;
        if latest.count(PAGE)? != count || !self.objects.len().is_multiple_of(PAGE) {
            return Err(MISFIT);
        }
        let (lives, kinds, id_lens) = (names.column(count)?, names.column(count)?, names.column(count)?);
        for (index, (event, period)) in read_latest(&mut latest, count)?.into_iter().enumerate() {
            let number = self.grow().ok_or(MISFIT)?;
            if lives[index] == Life::Free as i64 {
                self.free.insert(number);
            } else if lives[index] == Life::Retired as i64 {
                self.objects[number as usize].life = Life::Retired;
                self.retired.insert(number, 0);
            } else {
                let kind = self.kinds.names().get(kinds[index] as usize).ok_or(MISFIT)?.clone();
                let id = names.text(id_lens[index] as usize)?;
                self.put(
                    number,
                    EventRef { kind: &kind, id, ..event },
                    kinds[index] as u16,
                    object_hash(&kind, id),
                    period,
                );
            }
        }
        if let Some(page) = self.pages.last_mut() {
            page.dirty = Dirty::default();
        }
        Ok(())
    }

    /// Applies a row of changes, once all pages are loaded.
    pub fn load_changes(&mut self, key: u64, changes: &[u8]) -> Result<()> {
        let (page, mut reader) = ((key >> 16) as usize, Reader(changes));
        let count = reader.count(PAGE)?;
        let places = reader.column(count)?;
        for (place, (event, period)) in places.into_iter().zip(read_latest(&mut reader, count)?) {
            let number = page * PAGE + place as usize % PAGE;
            self.objects.get_mut(number).filter(|object| object.life == Life::Live).ok_or(MISFIT)?.first_period =
                period;
            self.set_newest(number as u32, event);
        }
        let page = self.pages.get_mut(page).ok_or(MISFIT)?;
        page.dirty = Dirty::default();
        page.changes = Changes { rows: page.changes.rows + 1, objects: page.changes.objects + count };
        Ok(())
    }
}
