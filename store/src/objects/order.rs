//! The objects in the order of their names, for prefixes and pages.
//!
//! The writer only lists each new object, and the next read that needs the order sorts it in. So a fleet that nobody reads by
//! name costs nothing, and millions of new objects do not slow ingest.

use std::cmp::Ordering;
use std::collections::{BTreeSet, VecDeque};

use super::Objects;

const CHUNK: usize = if cfg!(test) { 4 } else { 512 };
/// For each hold of the lock on the objects.
const SORTED_PER_STEP: usize = 256;

#[derive(Default)]
pub struct NameOrder {
    /// None is empty. They also have the retired objects that had been sorted in.
    chunks: Vec<Vec<u32>>,
    unsorted: VecDeque<u32>,
}

impl NameOrder {
    /// The chunk and the place of the first object that `is_before` is not true of.
    fn find(&self, is_before: impl Fn(u32) -> bool) -> (usize, usize) {
        let chunk = self.chunks.partition_point(|chunk| is_before(chunk[0])).saturating_sub(1);
        (chunk, self.chunks.get(chunk).map_or(0, |chunk| chunk.partition_point(|number| is_before(*number))))
    }

    /// The same for the place just after this object, and whether it is there.
    fn find_after(&self, objects: &Objects, number: u32) -> (usize, usize, bool) {
        // A retired object may have the name of a live one.
        let (chunk, place) = self.find(|other| objects.compare_names(other, number).then(other.cmp(&number)).is_le());
        (chunk, place, place > 0 && self.chunks[chunk][place - 1] == number)
    }

    fn insert(&mut self, objects: &Objects, number: u32) {
        let (chunk, place, false) = self.find_after(objects, number) else { return };
        self.chunks.resize_with(self.chunks.len().max(1), Vec::new);
        self.chunks[chunk].insert(place, number);
        if self.chunks[chunk].len() == CHUNK {
            let second_half = self.chunks[chunk].split_off(CHUNK / 2);
            self.chunks.insert(chunk + 1, second_half);
        }
    }

    /// Numbers are used again, so without any read the list would grow for ever.
    pub fn add(&mut self, number: u32, numbers: usize) {
        if self.unsorted.len() > 2 * numbers {
            self.unsorted = BTreeSet::from_iter(self.unsorted.drain(..)).into_iter().collect();
        }
        self.unsorted.push_back(number);
    }

    /// The object must still have its name.
    pub fn remove(&mut self, objects: &Objects, number: u32) {
        let (chunk, place, true) = self.find_after(objects, number) else { return };
        self.chunks[chunk].remove(place - 1);
        if self.chunks[chunk].is_empty() {
            self.chunks.remove(chunk);
        }
    }
}

impl Objects {
    #[inline]
    fn compare_names(&self, a: u32, b: u32) -> Ordering {
        let (own, other) = (self.name(a), self.name(b));
        if self.get(a).kind == self.get(b).kind { own.1.cmp(other.1) } else { own.0.cmp(other.0) }
    }

    /// How often [`Self::sort_some`] must be called for the order to have all that are here now.
    pub fn steps_to_sort(&self) -> usize {
        self.order.lock().unsorted.len().div_ceil(SORTED_PER_STEP)
    }

    pub fn sort_some(&self) {
        let mut order = self.order.lock();
        for _ in 0..SORTED_PER_STEP {
            if let Some(number) = order.unsorted.pop_front().filter(|number| self.live(*number).is_some()) {
                order.insert(self, number);
            }
        }
    }

    /// Appends live objects by name until `found` has `max`. `place_of` says how a name stands to those that are wanted.
    pub fn list_by_name(
        &self,
        place_of: impl Fn((&str, &str)) -> Ordering,
        descending: bool,
        max: usize,
        found: &mut Vec<u32>,
    ) {
        let (order, room) = (self.order.lock(), max - found.len());
        let (chunk, place) = order
            .find(|number| place_of(self.name(number)) < if descending { Ordering::Greater } else { Ordering::Equal });
        let Some((earlier, later)) = order.chunks.get(chunk).map(|own| own.split_at(place)) else { return };
        let mut down = order.chunks[..chunk].iter().flatten().chain(earlier).rev();
        let mut up = later.iter().chain(order.chunks[chunk + 1..].iter().flatten());
        let numbers = std::iter::from_fn(|| if descending { down.next() } else { up.next() }).copied();
        let wanted = numbers.take_while(|number| place_of(self.name(*number)).is_eq());
        found.extend(wanted.filter(|number| self.live(*number).is_some()).take(room));
    }
}
