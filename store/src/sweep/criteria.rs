//! Decides which events a sweep removes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use hexwake_batch::{AttrsRef, Block, Row};
use hexwake_model::Point;
use hexwake_model::time::ALL_TIME;

use super::Sweep;
use crate::read::{Order, Scanner, Source, Visitor};
use crate::{Result, Rule, Tablet};

/// Orders the events of one object as reads do.
type EventOrder = (i64, Point, u128);

fn order_of(row: &Row, attrs: AttrsRef<'_>) -> EventOrder {
    (row.ts_ms, row.point, attrs.order())
}

struct Kind {
    rule: Rule,
    old_before_ms: i64,
    /// No event from this time on is beyond its object's maximum number.
    surplus_before_ms: i64,
}

pub struct Criteria<'a> {
    /// In order. All their events go.
    pub retired: &'a [u32],
    is_retired: FixedBitSet,
    kinds: Vec<Kind>,
    /// For each object that has too many events, the newest of those beyond its maximum.
    surplus: HashMap<u32, EventOrder>,
}

impl<'a> Criteria<'a> {
    pub fn new(tablet: &Tablet, sweep: Sweep, kind_names: &[String], retired: &'a [u32]) -> Result<Self> {
        let kind =
            |rule| Kind { rule, old_before_ms: sweep.old_before_ms(rule, tablet.keys), surplus_before_ms: i64::MIN };
        let mut kinds: Vec<_> = kind_names.iter().map(|name| kind(tablet.retention.rule(name))).collect();
        let mut surplus = HashMap::default();
        let counted = kinds.iter().any(|kind| kind.rule.max_events.is_some());
        let numbers = if counted { tablet.objects.read().numbers() } else { 0..0 };
        for number in numbers {
            let kind = tablet.objects.read().live(number).and_then(|object| kinds.get_mut(usize::from(object.kind)));
            let Some((max_events, kind)) = kind.and_then(|kind| Some((kind.rule.max_events?, kind))) else { continue };
            let mut newest = Newest { wanted: max_events as usize + 1, places: BinaryHeap::new() };
            let mut scanner = Scanner::new(tablet, tablet.view(), &tablet.closing);
            scanner.sealed(Source::Tracks(&[number]), Some(Order::Newest), &mut newest)?;
            if let Some(first_surplus) = newest.last_wanted() {
                kind.surplus_before_ms = kind.surplus_before_ms.max(first_surplus.0 + 1);
                surplus.insert(number, first_surplus);
            }
        }
        Ok(Self { retired, is_retired: retired.iter().map(|number| *number as usize).collect(), kinds, surplus })
    }

    /// From this time on, the events of this kind stay unless their objects are retired.
    pub fn some_before_ms(&self, kind: u16) -> i64 {
        let Kind { rule, old_before_ms, surplus_before_ms } = self.kinds[usize::from(kind)];
        if rule.intersection { old_before_ms.min(surplus_before_ms) } else { old_before_ms.max(surplus_before_ms) }
    }

    pub fn removes(&self, kind: u16, row: &Row, attrs: AttrsRef<'_>) -> bool {
        let kind = &self.kinds[usize::from(kind)];
        let old = row.ts_ms < kind.old_before_ms;
        let surplus = || self.surplus.get(&row.object).is_some_and(|first| order_of(row, attrs) <= *first);
        self.is_retired.contains(row.object as usize)
            || if kind.rule.intersection { old && surplus() } else { old || surplus() }
    }
}

/// Finds the last events of one track.
struct Newest {
    wanted: usize,
    places: BinaryHeap<Reverse<EventOrder>>,
}

impl Newest {
    /// `None` while there are too few.
    fn last_wanted(&self) -> Option<EventOrder> {
        self.places.peek().filter(|_| self.places.len() == self.wanted).map(|oldest| oldest.0)
    }
}

impl Visitor for Newest {
    fn times(&self) -> Range<i64> {
        self.last_wanted().map_or(ALL_TIME.start, |place| place.0)..ALL_TIME.end
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        for row in &block.rows {
            self.places.push(Reverse(order_of(row, block.attrs.get(row.attrs))));
            if self.places.len() > self.wanted {
                self.places.pop();
            }
        }
        Ok(())
    }
}
