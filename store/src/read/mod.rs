//! Answers reads beside the data: filters, limits and counts all run here.
//!
//! The writer needs the locks on the objects and on the active head. So a read holds one only to copy a bounded number
//! of rows, and tests shapes, sorts and counts after it has let go.

mod by_name;
mod cells;
mod events;
mod keys;
mod latest;
mod movement;
mod scan;
mod selection;
mod top;

use std::sync::atomic::Ordering;

pub(crate) use cells::CellCache;
use hexwake_batch::Projection;
use hexwake_geo::{Origin, Rect, Shape};
use hexwake_model::EventFilter;
use hexwake_model::time::ALL_TIME;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{Answer, CellRange, Filter};
pub(crate) use latest::last_event;
pub(crate) use scan::{Area, Order, Scanner, Source, Visitor};
use selection::Selection;
pub(crate) use selection::{MAX_TRACKS, OBJECTS_PER_LOCK};

use crate::{Cancel, Error, Result, Tablet};

const MIN_ATTRS_BYTES: usize = 256 << 10;

/// A read, prepared once for all tablets.
pub struct Read {
    filter: EventFilter,
    shape: Option<Shape>,
    /// These three are as in a [`Filter`].
    cover: Vec<CellRange>,
    clip: Option<Rect>,
    visible_attrs: Option<Vec<String>>,
    attrs: Option<Vec<String>>,
    present: bool,
    whole_records: bool,
    question: Question,
    /// Set if the question is about movement.
    movement: Option<movement::Prepared>,
    limit: Limit,
    /// What the ages of events are counted from.
    now_ms: i64,
}

/// Where a tablet's share of a page ends.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub rows: usize,
    pub attrs_bytes: usize,
}

impl Read {
    pub fn new(filter: Filter, question: Question, limit: Limit, now_ms: i64) -> Result<Self> {
        let invalid = || Error::BadRead("the shape is not valid".into());
        let shape = filter.shape.as_ref().map(|shape| Shape::new(shape).ok_or_else(invalid)).transpose()?;
        let mut own = EventFilter::new(&filter).map_err(Error::BadRead)?;
        // Any one event must fit.
        let limit = Limit { rows: limit.rows.max(1), attrs_bytes: limit.attrs_bytes.max(MIN_ATTRS_BYTES) };
        let within = |ts_ms: i64| ts_ms.clamp(ALL_TIME.start, ALL_TIME.end);
        let movement = match &question {
            Question::Movement(question) => Some(movement::Prepared::new(question, &filter).map_err(Error::BadRead)?),
            _ => None,
        };
        own.times = within(filter.from_ms)..within(filter.to_ms);
        Ok(Self {
            filter: own,
            shape,
            cover: filter.cover,
            clip: filter.clip,
            visible_attrs: filter.visible_attrs.map(|visible| visible.names),
            attrs: None,
            present: false,
            whole_records: false,
            question,
            movement,
            limit,
            now_ms,
        })
    }

    /// With `names`, the events come with only those attributes.
    pub fn with_attrs(self, names: Option<Vec<String>>) -> Self {
        Self { attrs: names, ..self }
    }

    /// With `present`, an event that is dated ahead is not its object's latest.
    pub fn in_present(self, present: bool) -> Self {
        Self { present, ..self }
    }

    /// With `whole_records`, a store that is sharded by group shows the tablet as it was between two batches.
    pub fn of_whole_records(self, whole_records: bool) -> Self {
        Self { whole_records, ..self }
    }

    /// No other attributes may show in the answer, or in its order.
    fn visible(&self) -> Option<Projection<'_>> {
        Projection::new(self.visible_attrs.as_deref())
    }

    /// The attributes that the answer has.
    fn shown(&self) -> Option<Projection<'_>> {
        Projection::new(self.visible_attrs.as_deref().into_iter().chain(self.attrs.as_deref()))
    }

    fn goes_by_name(&self) -> bool {
        match &self.question {
            Question::Latest(question) => question.at_ms.is_none() || self.shape.is_none(),
            Question::Events(question) => question.by_object,
            Question::Movement(_) => {
                self.shape.is_none() && self.movement.as_ref().is_some_and(|it| it.is_of_whole_paths())
            }
            _ => false,
        }
    }
}

impl Tablet {
    /// This tablet's first rows of the answer. It has fewer than the limit with `more` set only if they are large.
    pub fn read(&self, read: &Read, cancel: &Cancel) -> Result<Answer> {
        let unchecked_batches = || self.unchecked_batches.load(Ordering::SeqCst);
        let (unchecked_before, view) = (unchecked_batches(), self.view());
        let until_batch = (read.whole_records && self.layout.by_group).then_some(view.batch);
        let mut scanner = Scanner::new(self, view, cancel);
        scanner.until_batch = until_batch;
        let mut selection = Selection::new(self, read, cancel)?;
        scanner.hide_before(selection.scope.floors_ms.clone());
        scanner.condition = read.filter.condition.as_ref();
        let answer = match &read.question {
            Question::Events(question) => events::read(&mut scanner, &mut selection, question, read),
            Question::Latest(question) => latest::by_name(&mut scanner, &mut selection, question, read),
            Question::Nearest(question) => latest::nearest(
                &mut scanner,
                &mut selection,
                Origin::new(question.lat, question.lon),
                question.at_ms,
                read,
            ),
            Question::Cells(question) => cells::read(&mut scanner, &mut selection, question, read),
            Question::Keys(question) => keys::read(&mut scanner, &mut selection, question, read),
            Question::Movement(question) => movement::read(&mut scanner, &mut selection, question, read),
        };
        let answer = Answer { scanned: scanner.scanned, ..answer? };
        // Once a read is cancelled, its polygon matches nothing, so its answer may be short.
        cancel.check()?;
        // The head may since have gained a second copy of an event that the archive has shown.
        if scanner.has_read_archive && unchecked_batches() != unchecked_before {
            return Err(Error::unchecked());
        }
        self.read_heat.lock().note_answer(&answer, self.layout, read.now_ms);
        Ok(answer)
    }
}
