//! Merges the tablets' first rows into the first rows of the whole answer.

use std::cmp::Ordering;

use hexwake_batch::{Events, Row};
use hexwake_model::stored::{CellCount, Cursor};
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{Answer, Finding};

use crate::cursor;
use crate::plan::Plan;
use crate::problem::{Problem, Result};

pub enum Rows {
    Events(Events),
    Cells(Vec<CellCount>),
    /// With how many objects there are on all pages, if they are a list of objects.
    Findings(Vec<Finding>, u64),
}

pub struct Page {
    pub rows: Rows,
    pub next: Option<String>,
}

impl Rows {
    pub fn into_events(self) -> Events {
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

    let mut lists = Vec::from_iter(answers.iter_mut().map(Events::take_from));
    let key_of = |lists: &[Events], (list, place): (usize, usize)| {
        let mut key = lists[list].key(place);
        if plan.attrs.is_some() {
            key.attrs_hash = answers[list].attrs_hashes.chunks(16).nth(place).unwrap_or_default().into();
        }
        key
    };
    // A track comes from one tablet, in order already.
    if let (Question::Events(_), [answer]) = (&plan.question, &answers[..]) {
        let last = lists[0].len().checked_sub(1).map(|last| key_of(&lists, (0, last)));
        return Ok(Page { next: next(answer.more, last, None), rows: Rows::Events(lists.swap_remove(0)) });
    }

    let rank = |row: &Row| match (&plan.question, plan.style.origin) {
        // Floats that are not negative sort as their bits do.
        (Question::Nearest(_), Some(origin)) => origin.distance_m(row.point).to_bits() as i64,
        (Question::Latest(_), _) => 0,
        _ => row.ts_ms,
    };
    let ranked = |(list, (events, answer)): (u32, (&Events, &Answer))| {
        (
            Vec::from_iter(events.block.rows.iter().zip(0_u32..).map(|(row, place)| (rank(row), list, place))),
            answer.more,
        )
    };
    let name =
        |list: u32, place: u32| lists[list as usize].name(lists[list as usize].block.rows[place as usize].object);
    // An object's events are all in one list, and keep their order.
    let (mut events, mut more) = sorted(plan, (0..).zip(lists.iter().zip(&answers)).map(ranked), |a, b| {
        a.0.cmp(&b.0).then_with(|| name(a.1, a.2).cmp(&name(b.1, b.2)))
    });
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
    let picks = events.iter().map(|(_, list, place)| (*list as usize, *place as usize));
    let (mut merged, last) = (Events::default(), picks.clone().next_back().map(|last| key_of(&lists, last)));
    merged.extend_from(&Vec::from_iter(&lists), picks);
    Ok(Page { next: next(more, last, None), rows: Rows::Events(merged) })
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
