//! Keeps the first events of an order, in bounded memory.

use std::cmp::Ordering;

use hexwake_model::attrs::only;
use hexwake_model::wire::Answer;
use hexwake_model::{EventRef, Found};

use super::{Limit, Read};

/// An event with its rank.
type Ranked = (i64, Found);

/// Events are ordered by a rank, then by kind, id and content. It has copies of them, so it needs no lock.
#[derive(Clone)]
pub struct Top<'a> {
    limit: Limit,
    /// If set, the only attributes to keep.
    names: Option<Vec<&'a str>>,
    visible: Option<Vec<&'a str>>,
    descending: bool,
    kept: Vec<Ranked>,
    attrs_bytes: usize,
    /// The first event beyond the limit, once known. Its presence is what says that there are more.
    beyond: Option<Ranked>,
}

fn directed(order: Ordering, descending: bool) -> Ordering {
    if descending { order.reverse() } else { order }
}

fn compare(a: &Ranked, b: &Ranked, descending: bool) -> Ordering {
    directed(a.0.cmp(&b.0).then_with(|| a.1.sort_key().timeless().cmp(&b.1.sort_key().timeless())), descending)
}

impl<'a> Top<'a> {
    pub fn new(read: &'a Read, descending: bool) -> Self {
        Self {
            limit: read.limit,
            names: read.attr_names(),
            visible: read.visible_names(),
            descending,
            kept: Vec::new(),
            attrs_bytes: 0,
            beyond: None,
        }
    }

    /// No event of a rank past this one can be in the answer.
    pub fn last_rank(&self) -> Option<i64> {
        self.beyond.as_ref().map(|(rank, _)| *rank)
    }

    /// Whether no event of a rank past this one could be in the answer. The order must be ascending.
    pub fn is_full_by(&self, rank: i64) -> bool {
        self.kept.iter().filter(|(other, _)| *other <= rank).count() >= self.limit.rows
    }

    pub fn wants(&self, rank: i64, event: EventRef<'_>) -> bool {
        self.beyond.as_ref().is_none_or(|(last_rank, last)| {
            let order = rank.cmp(last_rank).then_with(|| event.sort_key().timeless().cmp(&last.sort_key().timeless()));
            directed(order, self.descending).is_lt()
        })
    }

    pub fn offer(&mut self, rank: i64, event: EventRef<'_>) {
        self.offer_if(rank, event, |_| true);
    }

    /// `is_new` is asked about the event as the answer would show it.
    #[inline]
    pub fn offer_if(&mut self, rank: i64, event: EventRef<'_>, is_new: impl FnOnce(EventRef<'_>) -> bool) {
        let event = EventRef { attrs: &only(event.attrs, self.visible.as_deref()), ..event };
        if !is_new(event) || !self.wants(rank, event) {
            return;
        }
        let found = Found::new(event, self.names.as_deref());
        self.attrs_bytes += found.event.attrs.len();
        self.kept.push((rank, found));
        let slack = if self.beyond.is_some() { self.limit.rows / 2 } else { 0 };
        if self.kept.len() > self.limit.rows + slack || self.attrs_bytes > 2 * self.limit.attrs_bytes {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let order = |a: &Ranked, b: &Ranked| compare(a, b, self.descending);
        if self.attrs_bytes > self.limit.attrs_bytes {
            self.kept.sort_unstable_by(order);
            let mut bytes = 0;
            let fitting = self.kept.iter().take_while(|(_, found)| {
                bytes += found.event.attrs.len();
                bytes <= self.limit.attrs_bytes
            });
            self.limit.rows = self.limit.rows.min(fitting.count());
        }
        if self.kept.len() > self.limit.rows {
            self.kept.select_nth_unstable_by(self.limit.rows, order);
            self.kept.truncate(self.limit.rows + 1);
            self.beyond = self.kept.pop();
            self.attrs_bytes = self.kept.iter().map(|(_, found)| found.event.attrs.len()).sum();
        }
    }

    pub fn finish(mut self) -> Answer {
        self.trim();
        self.kept.sort_unstable_by(|a, b| compare(a, b, self.descending));
        let mut answer = Answer { more: self.beyond.is_some(), ..Answer::default() };
        answer.events.reserve(self.kept.len());
        self.kept.into_iter().for_each(|(_, found)| answer.push_event(found));
        answer
    }
}
