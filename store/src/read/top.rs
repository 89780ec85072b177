//! Keeps the first events of an order, in bounded memory.

use std::cmp::Ordering;

use hexwake_model::EventRef;
use hexwake_model::wire::Answer;

use super::Limit;
use crate::format::block::Row;
use crate::objects::Objects;

#[derive(Clone)]
struct Kept {
    rank: i64,
    row: Row,
    attrs: Box<str>,
}

/// Events are ordered by a rank, then by kind, id and content.
pub struct Top {
    limit: usize,
    max_attrs_bytes: usize,
    descending: bool,
    kept: Vec<Kept>,
    attrs_bytes: usize,
    /// The first event beyond the limit, once known. Its presence is what says that there are more.
    beyond: Option<Kept>,
}

type Candidate<'a> = (i64, Row, &'a str);

impl Kept {
    fn candidate(&self) -> Candidate<'_> {
        (self.rank, self.row, &self.attrs)
    }
}

fn compare(objects: &Objects, descending: bool, a: Candidate<'_>, b: Candidate<'_>) -> Ordering {
    let key = |(rank, row, attrs)| EventRef { ts_ms: rank, ..objects.event(row, attrs) }.sort_key();
    let order = a.0.cmp(&b.0).then_with(|| key(a).cmp(&key(b)));
    if descending { order.reverse() } else { order }
}

impl Top {
    pub fn new(limit: Limit, descending: bool) -> Self {
        Self {
            limit: limit.rows,
            max_attrs_bytes: limit.attrs_bytes,
            descending,
            kept: Vec::new(),
            attrs_bytes: 0,
            beyond: None,
        }
    }

    /// No event of a rank past this one can be in the answer.
    pub fn last_rank(&self) -> Option<i64> {
        self.beyond.as_ref().map(|beyond| beyond.rank)
    }

    pub fn is_full(&self) -> bool {
        self.beyond.is_some() || self.kept.len() >= self.limit
    }

    pub fn wants(&self, objects: &Objects, candidate: Candidate<'_>) -> bool {
        self.beyond
            .as_ref()
            .is_none_or(|beyond| compare(objects, self.descending, candidate, beyond.candidate()).is_lt())
    }

    pub fn offer(&mut self, objects: &Objects, candidate: Candidate<'_>) {
        if self.wants(objects, candidate) {
            let (rank, row, attrs) = candidate;
            self.kept.push(Kept { rank, row, attrs: attrs.into() });
            self.attrs_bytes += attrs.len();
            let slack = if self.beyond.is_some() { self.limit / 2 } else { 0 };
            if self.kept.len() > self.limit + slack || self.attrs_bytes > 2 * self.max_attrs_bytes {
                self.trim(objects);
            }
        }
    }

    fn trim(&mut self, objects: &Objects) {
        let order = |a: &Kept, b: &Kept| compare(objects, self.descending, a.candidate(), b.candidate());
        if self.attrs_bytes > self.max_attrs_bytes {
            self.kept.sort_unstable_by(order);
            let mut bytes = 0;
            let fitting = self.kept.iter().take_while(|kept| {
                bytes += kept.attrs.len();
                bytes <= self.max_attrs_bytes
            });
            self.limit = self.limit.min(fitting.count());
        }
        if self.kept.len() > self.limit {
            self.beyond = Some(self.kept.select_nth_unstable_by(self.limit, order).1.clone());
            self.kept.truncate(self.limit);
            self.attrs_bytes = self.kept.iter().map(|kept| kept.attrs.len()).sum();
        }
    }

    pub fn finish(mut self, objects: &parking_lot::RwLock<Objects>) -> Answer {
        self.trim(&objects.read());
        // Sorted only once it has its names, because that needs no lock.
        let mut events = Vec::with_capacity(self.kept.len());
        for chunk in self.kept.chunks(super::selection::OBJECTS_PER_LOCK) {
            let objects = objects.read();
            events.extend(chunk.iter().map(|kept| (kept.rank, objects.event(kept.row, &kept.attrs).to_event())));
        }
        events.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| {
                EventRef { ts_ms: 0, ..a.1.view() }.sort_key().cmp(&EventRef { ts_ms: 0, ..b.1.view() }.sort_key())
            })
        });
        if self.descending {
            events.reverse();
        }
        Answer {
            events: events.into_iter().map(|(_, event)| event).collect(),
            more: self.beyond.is_some(),
            ..Answer::default()
        }
    }
}
