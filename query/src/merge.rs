//! Merges the tablets' first rows into the first rows of the whole answer.

use std::cmp::Ordering;

use hexwake_model::stored::{CellCount, Cursor};
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{Answer, Finding};
use hexwake_model::{Event, Found};

use crate::cursor;
use crate::plan::Plan;
use crate::problem::{Problem, Result};

pub enum Rows {
    Events(Vec<Event>),
    Cells(Vec<CellCount>),
    /// With how many objects there are on all pages, if they are a list of objects.
    Findings(Vec<Finding>, u64),
}

pub struct Page {
    pub rows: Rows,
    pub next: Option<String>,
}

impl Rows {
    pub fn into_events(self) -> Vec<Event> {
        let Self::Events(events) = self else { unreachable!("events were asked for") };
        events
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Events(events) => events.len(),
            Self::Cells(cells) => cells.len(),
            Self::Findings(findings, _) => findings.len(),
        }
    }
}

pub fn merge(plan: &Plan, mut answers: Vec<Answer>) -> Result<Page> {
    let next = |more: bool, event, cell| more.then(|| cursor::encode(&Cursor { event, cell, ..plan.cursor.clone() }));
    if let Question::Cells(_) = plan.question {
        let key = |count: &CellCount| (count.ts_ms, count.cell);
        let (counts, mut more) =
            sorted(plan, answers.into_iter().map(|answer| (answer.cells, answer.more)), |a, b| key(a).cmp(&key(b)));
        let total = |same: &[CellCount]| CellCount { count: same.iter().map(|count| count.count).sum(), ..same[0] };
        let mut cells: Vec<_> = counts.chunk_by(|a, b| key(a) == key(b)).map(total).collect();
        more |= cut(&mut cells, plan);
        return Ok(Page { next: next(more, None, cells.last().copied()), rows: Rows::Cells(cells) });
    }

    if let Question::Movement(_) = plan.question {
        let total = answers.iter().map(|answer| answer.total).sum();
        let lists = answers.into_iter().map(|answer| (answer.findings, answer.more));
        let (mut findings, mut more) = sorted(plan, lists, |a, b| a.sort_key().cmp(&b.sort_key()));
        more |= cut(&mut findings, plan);
        let finding = findings.last().and_then(|last| last.key.clone());
        let next = more.then(|| cursor::encode(&Cursor { finding, ..plan.cursor.clone() }));
        return Ok(Page { next, rows: Rows::Findings(findings, total) });
    }

    // A track comes from one tablet, in order already.
    if let (Question::Events(_), [answer]) = (&plan.question, &mut answers[..]) {
        let last = answer.last_key();
        return Ok(Page {
            next: next(answer.more, last, None),
            rows: Rows::Events(std::mem::take(&mut answer.events)),
        });
    }

    let by_name = |a: &Found, b: &Found| (&a.event.kind, &a.event.id).cmp(&(&b.event.kind, &b.event.id));
    let lists = answers.into_iter().map(|answer| {
        let more = answer.more;
        (answer.into_events(), more)
    });
    let (mut events, mut more) = match (&plan.question, plan.style.origin) {
        (Question::Nearest(_), Some(origin)) => sorted(plan, lists, |a, b| {
            origin
                .distance_m(a.event.point())
                .total_cmp(&origin.distance_m(b.event.point()))
                .then_with(|| by_name(a, b))
        }),
        (Question::Latest(_), _) => sorted(plan, lists, by_name),
        _ => sorted(plan, lists, |a, b| a.sort_key().cmp(&b.sort_key())),
    };
    more |= cut(&mut events, plan);
    if let Question::Nearest(_) = plan.question
        && std::mem::take(&mut more)
        && events.len() < plan.limit as usize
    {
        return Err(Problem::bad(format!(
            "nearest={} is too many for objects with attributes this large: use at most {}",
            plan.limit,
            events.len()
        )));
    }
    let next = next(more, events.last().map(Found::key), None);
    Ok(Page { next, rows: Rows::Events(events.into_iter().map(|found| found.event).collect()) })
}

/// All rows up to where the first tablet that has more left off: beyond that, its rows would be missing.
fn sorted<T: Clone>(
    plan: &Plan,
    lists: impl Iterator<Item = (Vec<T>, bool)>,
    ascending: impl Fn(&T, &T) -> Ordering,
) -> (Vec<T>, bool) {
    let order = |a: &T, b: &T| if plan.descending { ascending(b, a) } else { ascending(a, b) };
    let (mut rows, mut ends) = (Vec::new(), Vec::new());
    for (mut list, more) in lists {
        ends.extend(list.last().filter(|_| more).cloned());
        rows.append(&mut list);
    }
    // The stable sort finds the lists as runs, and only merges them.
    rows.sort_by(order);
    if let Some(end) = ends.iter().min_by(|a, b| order(a, b)) {
        rows.truncate(rows.partition_point(|row| order(row, end).is_le()));
    }
    (rows, !ends.is_empty())
}

fn cut<T>(rows: &mut Vec<T>, plan: &Plan) -> bool {
    let over = rows.len() > plan.limit as usize;
    rows.truncate(plan.limit as usize);
    over
}
