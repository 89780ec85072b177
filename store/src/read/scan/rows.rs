//! The part of a scan that reads sealed rows. Their directories are in memory, so it fetches only those that it needs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Order, Scanner, Source, Visitor, overlaps};
use crate::Result;
use crate::format::directory::Entry;
use crate::format::keys::Sort;
use crate::rows::RowGroup;

impl Scanner<'_> {
    pub(super) fn rows(&mut self, source: Source<'_>, order: Option<Order>, visitor: &mut impl Visitor) -> Result<()> {
        let all = self.view.rows.clone();
        let mut groups = Vec::from_iter(all.iter().filter(|group| overlaps(&group.span, &visitor.times())));
        groups.sort_by_key(|group| order.unwrap_or(Order::Oldest).rank(&group.span));
        let names = match source {
            Source::Tracks(numbers) if !groups.is_empty() => self.with_kinds(numbers),
            _ => Vec::new(),
        };
        for group in groups {
            let times = visitor.times();
            if !overlaps(&group.span, &times) {
                continue;
            }
            self.cancel.check()?;
            let entries = match source {
                Source::Tracks(_) => {
                    let mut entries =
                        Vec::from_iter(names.iter().flat_map(|(kind, object)| group.tracks_of(*kind, *object)));
                    entries.dedup_by_key(|entry| entry.number);
                    entries
                }
                Source::Area(area) => Vec::from_iter(group.directory.areas.iter().filter(|entry| {
                    area.bounds.is_none_or(|bounds| bounds.meets(entry.bounds))
                        && area.has_kind(entry.kind)
                        && area.next_cell(entry.first).is_some_and(|cell| cell <= entry.last)
                })),
            };
            self.read_rows(group, entries, source, order, visitor)?;
        }
        Ok(())
    }

    /// Shows the visitor these rows of the group, the most promising first.
    pub fn read_rows<'e, V: Visitor>(
        &mut self,
        group: &RowGroup,
        entries: impl IntoIterator<Item = &'e Entry>,
        source: Source<'_>,
        order: Option<Order>,
        visitor: &mut V,
    ) -> Result<()> {
        let times = visitor.times();
        let entries = Vec::from_iter(entries.into_iter().filter(|entry| overlaps(&entry.span(), &times)));
        let rank = |entry: &Entry| order.map_or(0, |order| order.rank(&entry.span()));
        let mut queue =
            BinaryHeap::from_iter(entries.iter().zip(0_usize..).map(|(entry, at)| Reverse((rank(entry), at))));
        let sort = if let Source::Area(_) = source { Sort::Area } else { Sort::Track };
        let needs_attrs = self.needs_attrs::<V>(group.seal);
        while let Some(Reverse((rank, at))) = queue.pop() {
            self.cancel.check()?;
            let wanted = source.wanted(visitor);
            if order.is_some_and(|order| order.is_past(rank, &wanted.times)) {
                break;
            }
            let value = self.tablet.row(group.seal, sort, entries[at], self.fills_cache)?;
            self.scanned += self.decoder.wanted(&value, &wanted, needs_attrs, &mut self.block)? as u64;
            drop(value);
            self.filter_and_offer(group.seal, visitor)?;
        }
        Ok(())
    }
}
