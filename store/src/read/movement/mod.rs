//! Reports on movement. This module chooses whose tracks to read and at which times, and `hexwake_reports`
//! works out what they say.

mod extents;
mod objects;
mod track;

use std::ops::Range;

use hexwake_fence::Fence;
use hexwake_geo::Rect;
use hexwake_model::stored::FindingKey;
use hexwake_model::wire::{Answer, Filter, MovementQuestion};
use hexwake_reports::contacts::{self, Contacts, Subject};
use hexwake_reports::visits::{self, Visits};
use hexwake_reports::{Asked, Findings, PathFold, Source};

use self::extents::Extents;
use self::track::Tracks;
use super::by_name::{AllNamed, Named, named};
use super::selection::Selection;
use super::{Read, Scanner};
use crate::{Error, Result};

/// A report, made ready once for all tablets.
pub struct Prepared {
    asked: Asked,
    /// For visits, and for contacts.
    fence: Option<Fence>,
    subject: Option<Subject>,
}

impl Prepared {
    pub fn new(question: &MovementQuestion, filter: &Filter) -> std::result::Result<Self, String> {
        let asked = Asked::new(hexwake_reports::named(&question.report).ok_or("the report is unknown")?, question)?;
        let (mut fence, mut subject) = (None, None);
        match asked.report.source {
            Source::Visits => fence = Some(visits::fence(&asked, filter.shape.clone())?),
            Source::Contacts => {
                let path = question.subject.as_ref().and_then(|subject| subject.path.as_ref());
                subject = Some(Subject::new(path.ok_or("the subject has no path")?, asked.get(&contacts::WITHIN)));
            }
            Source::Paths { .. } | Source::Objects => {}
        }
        Ok(Self { asked, fence, subject })
    }

    pub fn is_of_whole_paths(&self) -> bool {
        matches!(self.asked.report.source, Source::Paths { .. })
    }
}

/// One tablet's work on one page.
struct Reader<'r, 'a, 's> {
    tracks: Tracks<'r, 'a>,
    selection: &'r mut Selection<'s>,
    read: &'a Read,
    after: Option<&'a FindingKey>,
    findings: Findings,
}

pub fn read<'a>(
    scanner: &mut Scanner<'a>,
    selection: &mut Selection<'_>,
    question: &'a MovementQuestion,
    read: &'a Read,
) -> Result<Answer> {
    // A fleet's tracks would push all else out of the cache.
    scanner.fills_cache = selection.scope.tracks().is_some();
    let findings = Findings::new(question.after.clone(), read.limit.rows, read.limit.attrs_bytes);
    let tracks = Tracks::new(scanner, question, selection.scope.times.clone(), read.shape.as_ref());
    let mut reader = Reader { tracks, selection, read, after: question.after.as_ref(), findings };
    let (Prepared { asked, fence, subject }, mut total) =
        (read.movement.as_ref().expect("a read prepares its report"), 0);
    match (asked.report.source, fence, subject.as_ref().zip(question.subject.as_ref())) {
        (Source::Paths { fold, reach }, ..) => {
            reader.whole_paths(reach.map_or(0.0, |reach| asked.get(reach)), || fold(asked, read.shape.as_ref()))?;
        }
        (_, Some(fence), _) => reader.visits(fence)?,
        (.., Some((subject, named))) => reader.contacts((&named.kind, &named.id), subject)?,
        _ => total = reader.objects(asked.get(&hexwake_reports::objects::BY_PATH) != 0.0)?,
    }
    let (findings, more) = reader.findings.finish().map_err(Error::BadRead)?;
    Ok(Answer { findings, more, total, ..Answer::default() })
}

impl Reader<'_, '_, '_> {
    /// Calls `report` for each of the objects, or else of all that the filter names. They come in the order of their names, from
    /// the cursor on, until the page is full.
    fn each(&mut self, numbers: Option<&[u32]>, mut report: impl FnMut(&mut Self, &Named) -> Result<()>) -> Result<()> {
        let (scanner, scope) = (&*self.tracks.scanner, &self.selection.scope);
        let from = self.after.map(|after| (&*after.kind, &*after.id));
        let mut objects = match numbers {
            Some(numbers) => AllNamed::of(named(scanner, scope, numbers, from)?),
            None => AllNamed::new(scanner, scope, &self.read.filter, from)?,
        };
        while !self.findings.is_done()
            && let Some(object) = objects.next(self.tracks.scanner, &self.selection.scope)?
        {
            self.findings.start_object(&object.kind, &object.id);
            report(self, &object)?;
        }
        Ok(())
    }

    /// Where the objects were at these times, inside the read's shape or not.
    fn extents_of_paths(&mut self, times: Range<i64>) -> Result<Extents> {
        Extents::of_all_events(self.tracks.scanner, self.selection, times)
    }

    /// Folds whole paths, but not those that stay over `reach_m` away from the read's shape.
    fn whole_paths<'f>(&mut self, reach_m: f64, fold: impl Fn() -> PathFold<'f>) -> Result<()> {
        let times = self.tracks.times.clone();
        let numbers: Option<Vec<_>> = match &self.read.shape {
            None => None,
            Some(shape) => {
                let (extents, max_gap_ms) = (self.extents_of_paths(times.clone())?, self.tracks.max_gap_ms);
                let is_near = |bounds: Rect| bounds.grown(reach_m).meets(shape.bounds());
                let windows = extents.windows(self.tracks.scanner.cancel, max_gap_ms, |times, bounds| {
                    is_near(bounds).then_some(times)
                })?;
                Some(windows.into_keys().collect())
            }
        };
        self.each(numbers.as_deref(), |reader, object| {
            let left = times.start.max(reader.findings.resume_ms())..times.end;
            reader.tracks.fold_path(object.number, &[left], fold(), &mut reader.findings)
        })
    }

    fn visits(&mut self, fence: &Fence) -> Result<()> {
        let windows = Extents::of_matching_events(self.tracks.scanner, self.selection)?.into_spans();
        self.each(Some(&Vec::from_iter(windows.keys().copied())), |reader, object| {
            reader.tracks.fold_visits(object.number, &windows[&object.number], Visits::new(fence), &mut reader.findings)
        })
    }

    fn contacts(&mut self, name: (&str, &str), subject: &Subject) -> Result<()> {
        let Some(own_times) = subject.times() else { return Ok(()) };
        let (times, max_gap_ms) = (self.tracks.around(own_times), self.tracks.max_gap_ms);
        let extents = self.extents_of_paths(times)?;
        let cancel = self.tracks.scanner.cancel;
        let windows = extents.windows(cancel, max_gap_ms, |times, bounds| subject.times_near(times, bounds))?;
        self.each(Some(&Vec::from_iter(windows.keys().copied())), |reader, object| {
            if (&*object.kind, &*object.id) == name {
                return Ok(());
            }
            let contacts = Contacts::new(subject, reader.read.shape.as_ref());
            reader.tracks.fold_path(object.number, &windows[&object.number], contacts, &mut reader.findings)
        })
    }
}
