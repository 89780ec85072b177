//! The objects are stored in pages. A seal writes the pages that changed, so opening a tablet reads no events.
//!
//! ```text
//! names   count | life | kind | id length (a column each) | the ids
//! latest  count | time | latitude | longitude | first period | attributes' length (a column each) | the attributes
//! ```
//!
//! Life is 0 for live, 1 for retired and 2 for free. For the last two, all else is 0.

use hexwake_model::{EventRef, Point, object_hash};

use super::{Life, Object, Objects, PAGE};
use crate::format::column::{Reader, put_column, put_varint};
use crate::format::keys::Meta;
use crate::{Error, Result};

impl Objects {
    /// The rows of the pages that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<(Meta, u64, Vec<u8>)> {
        let mut rows = Vec::new();
        for ((page, objects), number) in self.pages.iter_mut().zip(self.objects.chunks(PAGE)).zip(0..) {
            let is_live = |object: &Object| object.life == Life::Live;
            let put_columns = |value: &mut Vec<u8>, columns: &[fn(&Object) -> i64]| {
                for column in columns {
                    put_column(value, objects.iter().map(|object| if is_live(object) { column(object) } else { 0 }));
                }
            };
            let live = || objects.iter().filter(|object| is_live(object));
            let mut count = Vec::new();
            put_varint(&mut count, objects.len() as u64);
            if std::mem::take(&mut page.names_changed) {
                let mut value = count.clone();
                put_column(&mut value, objects.iter().map(|object| object.life as i64));
                put_columns(&mut value, &[|object| object.kind.into(), |object| object.id_len.into()]);
                live().for_each(|object| value.extend_from_slice(object.id(&page.ids).as_bytes()));
                rows.push((Meta::Names, number, value));
            }
            if std::mem::take(&mut page.latest_changed) {
                let mut value = count;
                put_columns(
                    &mut value,
                    &[
                        |object| object.ts_ms,
                        |object| object.point.lat_e7.into(),
                        |object| object.point.lon_e7.into(),
                        |object| object.first_period.into(),
                        |object| object.attrs.len() as i64,
                    ],
                );
                live().for_each(|object| value.extend_from_slice(object.attrs.as_bytes()));
                rows.push((Meta::Latest, number, value));
            }
        }
        rows
    }

    /// Appends the objects of the next stored page.
    pub fn load_page(&mut self, names: &[u8], latest: &[u8]) -> Result<()> {
        const MISFIT: Error = Error::corrupt("the pages of objects do not fit together");
        let (mut names, mut latest) = (Reader(names), Reader(latest));
        let count = names.count(PAGE)?;
        if latest.count(PAGE)? != count || !self.objects.len().is_multiple_of(PAGE) {
            return Err(MISFIT);
        }
        let (lives, kinds, id_lens) = (names.column(count)?, names.column(count)?, names.column(count)?);
        let mut column = || latest.column(count);
        let (times, lats, lons, periods, attrs_lens) = (column()?, column()?, column()?, column()?, column()?);
        for index in 0..count {
            let number = self.grow().ok_or(MISFIT)?;
            if lives[index] == Life::Free as i64 {
                self.free.insert(number);
            } else if lives[index] == Life::Retired as i64 {
                self.objects[number as usize].life = Life::Retired;
                self.retired.insert(number, 0);
            } else {
                let kind = self.kinds.names().get(kinds[index] as usize).ok_or(MISFIT)?.clone();
                let (id, attrs) = (names.text(id_lens[index] as usize)?, latest.text(attrs_lens[index] as usize)?);
                let point = Point { lat_e7: lats[index] as i32, lon_e7: lons[index] as i32 };
                let event = EventRef { kind: &kind, id, ts_ms: times[index], point, attrs };
                self.put(number, event, kinds[index] as u16, object_hash(&kind, id), periods[index] as i32);
            }
        }
        if let Some(page) = self.pages.last_mut() {
            (page.names_changed, page.latest_changed) = (false, false);
        }
        Ok(())
    }
}
