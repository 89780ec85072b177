//! Keeps the first events of an order, in bounded memory.

use std::cell::Cell;
use std::cmp::Ordering;

use foldhash::HashMap;
use hexwake_batch::{AttrsRef, Events, Row};

use super::Limit;

/// Events are ordered by a rank, then by kind, id and content. It has copies of them, so it needs no lock.
#[derive(Clone)]
pub struct Top {
    limit: Limit,
    descending: bool,
    events: Events,
    /// By event. They are inverted if the order is descending.
    ranks: Vec<i64>,
    /// By event, if their attributes are only a part of those that order them.
    orders: Vec<u128>,
    /// What the tablet's objects are known by in `events`. One that is missing here gets its name added again.
    objects: HashMap<u32, u32>,
    attrs_bytes: usize,
    /// The rank of the first event beyond the limit, once known. Its presence is what says that there are more.
    beyond: Option<i64>,
    /// Set once two events have been ordered by their attributes.
    has_ties: Cell<bool>,
}

/// The first events, in order.
pub struct First {
    pub events: Events,
    /// For each event, if they were given by [`Top::push_part`].
    pub orders: Vec<u128>,
    pub more: bool,
    pub has_ties: bool,
    pub attrs_bytes: usize,
}

impl Top {
    pub fn new(limit: Limit, descending: bool) -> Self {
        let (events, ranks, orders, objects, has_ties) = Default::default();
        Self { limit, descending, events, ranks, orders, objects, attrs_bytes: 0, beyond: None, has_ties }
    }

    /// Its own inverse.
    fn directed(&self, rank: i64) -> i64 {
        if self.descending { !rank } else { rank }
    }

    /// No event of a rank past this one can be in the answer.
    pub fn last_rank(&self) -> Option<i64> {
        self.beyond.map(|rank| self.directed(rank))
    }

    /// Whether no event of a rank past this one could be in the answer. The order must be ascending.
    pub fn is_full_by(&self, rank: i64) -> bool {
        self.ranks.iter().filter(|other| **other <= rank).count() >= self.limit.rows
    }

    /// How many more events it takes to know that there are more than the limit.
    pub fn room(&self) -> usize {
        if self.beyond.is_some() { 0 } else { self.limit.rows + 1 - self.ranks.len() }
    }

    /// What [`Self::push`] knows one of the tablet's objects by, until the next [`Self::trim_if_full`].
    #[inline]
    pub fn object<'n>(&mut self, number: u32, name: impl FnOnce() -> (&'n str, &'n str)) -> u32 {
        *self.objects.entry(number).or_insert_with(|| self.events.add_name(name()))
    }

    /// The same for an object that comes only once.
    pub fn add_name(&mut self, name: (&str, &str)) -> u32 {
        self.events.add_name(name)
    }

    /// The event's object is what one of those has returned.
    #[inline]
    pub fn push(&mut self, rank: i64, row: Row, attrs: AttrsRef<'_>) {
        self.attrs_bytes += attrs.json_bytes();
        self.ranks.push(self.directed(rank));
        self.events.block.push(row, attrs);
    }

    /// The same with a part of its attributes, and the order of them all. Use one of the two throughout.
    pub fn push_part(&mut self, rank: i64, row: Row, attrs: AttrsRef<'_>, order: u128) {
        self.orders.push(order);
        self.push(rank, row, attrs);
    }

    pub fn trim_if_full(&mut self) {
        let slack = if self.beyond.is_some() { self.limit.rows / 2 } else { 0 };
        if self.ranks.len() > self.limit.rows + slack || self.attrs_bytes > 2 * self.limit.attrs_bytes {
            self.trim(false);
        }
    }

    /// For two events of one rank.
    fn compare(&self, a: u32, b: u32) -> Ordering {
        let places = [a as usize, b as usize];
        let [a, b] = places.map(|place| self.events.get(place).0);
        let order = (a.kind, a.id, a.point).cmp(&(b.kind, b.id, b.point)).then_with(|| {
            self.has_ties.set(true);
            let [a, b] = places.map(|at| self.orders.get(at).copied().unwrap_or_else(|| self.events.get(at).1.order()));
            a.cmp(&b)
        });
        if self.descending { order.reverse() } else { order }
    }

    /// Keeps the events within the limit, and the first beyond it.
    fn trim(&mut self, sorts: bool) {
        let mut order = Vec::from_iter(self.ranks.iter().copied().zip(0_u32..));
        let compare = |a: &(i64, u32), b: &(i64, u32)| a.0.cmp(&b.0).then_with(|| self.compare(a.1, b.1));
        if order.len() > self.limit.rows + 1 {
            // Selecting by rank alone keeps the events in the runs that they came in, which sort quickly.
            let last = *self.ranks.clone().select_nth_unstable(self.limit.rows).1;
            order.retain(|(rank, _)| *rank <= last);
        }
        let is_large = self.attrs_bytes > self.limit.attrs_bytes;
        if sorts || is_large {
            order.sort_by_key(|(rank, _)| *rank);
            order.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1).for_each(|tied| tied.sort_by(compare));
        } else if order.len() > self.limit.rows + self.limit.rows / 4 + 1 {
            order.select_nth_unstable_by(self.limit.rows, compare);
            order.truncate(self.limit.rows + 1);
        }
        let bytes_of = |(_, place): &(i64, u32)| self.events.get(*place as usize).1.json_bytes();
        if is_large {
            let mut bytes = 0;
            let fits = |event: &&(i64, u32)| {
                bytes += bytes_of(event);
                bytes <= self.limit.attrs_bytes
            };
            let fitting = order.iter().take_while(fits).count();
            self.limit.rows = self.limit.rows.min(if fitting < order.len() { fitting.max(1) } else { usize::MAX });
        }
        if sorts || is_large {
            order.truncate(self.limit.rows + 1);
        }
        if order.len() > self.limit.rows {
            self.beyond = order.iter().map(|(rank, _)| *rank).max();
        }
        if order.len() < self.ranks.len() || order.iter().zip(0..).any(|((_, place), own)| *place != own) {
            self.events = self.events.pick(order.iter().map(|(_, place)| *place as usize));
            self.orders = order.iter().filter_map(|(_, place)| self.orders.get(*place as usize).copied()).collect();
            self.ranks = order.into_iter().map(|(rank, _)| rank).collect();
            self.attrs_bytes = self.events.block.iter().map(|(_, attrs)| attrs.json_bytes()).sum();
            self.objects.clear();
        }
    }

    pub fn finish(mut self) -> First {
        self.trim(true);
        self.events.block.rows.truncate(self.limit.rows);
        self.orders.truncate(self.limit.rows);
        let Self { events, orders, attrs_bytes, .. } = self;
        First { events, orders, more: self.beyond.is_some(), has_ties: self.has_ties.get(), attrs_bytes }
    }
}
