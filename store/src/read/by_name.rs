//! Walks the objects that a filter names by kind and prefix, in the order of their names.

use std::cmp::Ordering;

use compact_str::CompactString;
use hexwake_model::EventFilter;

use super::Scanner;
use super::selection::{OBJECTS_PER_LOCK, Scope};
use crate::{Cancel, Result, Tablet};

/// A walk takes this many at a time, since a page may need few.
const STEP: usize = 256;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Named {
    pub kind: CompactString,
    pub id: CompactString,
    pub number: u32,
}

/// Those of the objects that have not been silent since before the scope's times, from a name on, in order.
pub fn named(
    scanner: &Scanner<'_>,
    scope: &Scope<'_>,
    numbers: &[u32],
    from: Option<(&str, &str)>,
) -> Result<Vec<Named>> {
    let mut named = Vec::new();
    for numbers in numbers.chunks(OBJECTS_PER_LOCK) {
        scanner.cancel.check()?;
        let objects = scanner.tablet.objects.read();
        for &number in numbers {
            let name @ (kind, id) = objects.name(number);
            let is_heard = objects.live(number).is_some_and(|it| scope.may_have(it) && it.ts_ms >= scope.times.start);
            named.extend((is_heard && Some(name) >= from).then(|| Named { kind: kind.into(), id: id.into(), number }));
        }
    }
    named.sort_unstable();
    Ok(named)
}

/// Gives those of all the objects that the filter names, some at a time.
pub struct AllNamed<'a> {
    /// `None` if the scope lists them.
    walk: Option<ByName<'a>>,
    ready: std::vec::IntoIter<Named>,
}

impl<'a> AllNamed<'a> {
    pub fn new(
        scanner: &Scanner<'a>,
        scope: &Scope<'_>,
        filter: &'a EventFilter,
        from: Option<(&str, &str)>,
    ) -> Result<Self> {
        Ok(match &scope.objects {
            Some(listed) => Self::of(named(scanner, scope, listed, from)?),
            None => {
                let walk = ByName::new(scanner.tablet, filter, false, scanner.cancel)?.after(from);
                Self { walk: Some(ByName { wants_last: true, ..walk }), ..Self::of(Vec::new()) }
            }
        })
    }

    pub fn of(named: Vec<Named>) -> Self {
        Self { walk: None, ready: named.into_iter() }
    }

    pub fn next(&mut self, scanner: &Scanner<'_>, scope: &Scope<'_>) -> Result<Option<Named>> {
        while let Some(walk) = self.walk.as_mut().filter(|_| self.ready.len() == 0) {
            let numbers = walk.next(STEP)?;
            self.ready = named(scanner, scope, &numbers, None)?.into_iter();
            self.walk.take_if(|_| numbers.len() < STEP);
        }
        Ok(self.ready.next())
    }
}

pub struct ByName<'a> {
    tablet: &'a Tablet,
    cancel: &'a Cancel,
    /// Those that are left, the next one last.
    kinds: Vec<String>,
    prefix: &'a str,
    descending: bool,
    /// The walk goes on after this name, or from it if it is still wanted.
    last: Option<(String, String)>,
    wants_last: bool,
}

impl<'a> ByName<'a> {
    pub fn new(tablet: &'a Tablet, filter: &'a EventFilter, descending: bool, cancel: &'a Cancel) -> Result<Self> {
        let steps = tablet.objects.read().steps_to_sort();
        (0..steps).try_for_each(|_| cancel.check().map(|()| tablet.objects.read().sort_some()))?;
        let mut kinds = tablet.kinds();
        kinds.retain(|kind| filter.has_kind(kind));
        kinds.sort_unstable_by(|a, b| if descending { a.cmp(b) } else { b.cmp(a) });
        Ok(Self { tablet, cancel, kinds, prefix: filter.id_prefix(), descending, last: None, wants_last: false })
    }

    pub fn after(self, name: Option<(&str, &str)>) -> Self {
        Self { last: name.map(|(kind, id)| (kind.into(), id.into())), ..self }
    }

    /// Up to `max` more. There are fewer only at the end.
    pub fn next(&mut self, max: usize) -> Result<Vec<u32>> {
        self.cancel.check()?;
        let (objects, mut found) = (self.tablet.objects.read(), Vec::new());
        let passed = if self.descending { Ordering::Greater } else { Ordering::Less };
        let is_passed = |name: (&str, &str)| {
            let order = self.last.as_ref().map(|(kind, id)| name.cmp(&(kind, id)));
            order == Some(passed) || order == Some(Ordering::Equal) && !self.wants_last
        };
        while let Some(wanted) = self.kinds.last().filter(|_| found.len() < max) {
            let place_of = |name @ (kind, id): (&str, &str)| {
                let start = &id.as_bytes()[..id.len().min(self.prefix.len())];
                if is_passed(name) { passed } else { (kind, start).cmp(&(wanted, self.prefix.as_bytes())) }
            };
            objects.list_by_name(place_of, self.descending, max, &mut found);
            self.kinds.pop_if(|_| found.len() < max);
        }
        if let Some((kind, id)) = found.last().map(|last| objects.name(*last)) {
            (self.last, self.wants_last) = (Some((kind.into(), id.into())), false);
        }
        Ok(found)
    }
}
