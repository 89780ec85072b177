//! Shows a fold one object's events in the order of time, holding only a batch of them at once.

use std::ops::{Range, RangeInclusive};

use hexwake_batch::Block;
use hexwake_geo::Shape;
use hexwake_model::condition::Condition;
use hexwake_model::stored::Fix;
use hexwake_model::wire::MovementQuestion;
use hexwake_reports::visits::Visits;
use hexwake_reports::{Findings, Fold, Joined, PathPoint, Sample, SpeedLimit};

use crate::Result;
use crate::read::{Scanner, Source, Visitor};

const BATCH: usize = if cfg!(test) { 64 } else { 65_536 };
/// How far past the last event in a fence its exit is first looked for.
const EXIT_WITHIN_MS: i64 = 600_000;

/// Keeps the oldest events that it is shown. With `MARKS`, that includes those which fail the condition.
struct Batch<'a, const MARKS: bool> {
    times: Range<i64>,
    condition: Option<&'a Condition>,
    samples: &'a mut Vec<Sample>,
}

impl<const MARKS: bool> Visitor for Batch<'_, MARKS> {
    const NEEDS_ATTRS: bool = MARKS;
    const FILTERED: bool = !MARKS;

    fn times(&self) -> Range<i64> {
        self.times.clone()
    }

    fn visit(&mut self, block: &Block) -> Result<()> {
        let passes = |attrs| self.condition.is_none_or(|condition| block.attrs.get(attrs).pass(condition));
        self.samples.extend(block.rows.iter().filter(|row| self.times.contains(&row.ts_ms)).map(|row| Sample {
            fix: Fix::new(row.ts_ms, row.point),
            passes: !MARKS || passes(row.attrs),
            is_cut_off: false,
        }));
        if self.samples.len() > BATCH + BATCH / 4 {
            self.times.end = self.samples.select_nth_unstable_by_key(BATCH, |sample| sample.fix.ts_ms).1.fix.ts_ms;
            self.samples.retain(|sample| sample.fix.ts_ms < self.times.end);
        }
        Ok(())
    }
}

pub struct Tracks<'r, 'a> {
    pub scanner: &'r mut Scanner<'a>,
    /// No event outside them counts.
    pub times: Range<i64>,
    pub max_gap_ms: i64,
    max_speed: Option<f64>,
    /// After how many events a read looks whether its time is up.
    samples_per_check: usize,
    samples: Vec<Sample>,
}

impl<'r, 'a> Tracks<'r, 'a> {
    pub fn new(
        scanner: &'r mut Scanner<'a>,
        question: &MovementQuestion,
        times: Range<i64>,
        shape: Option<&Shape>,
    ) -> Self {
        let samples_per_check = if shape.is_some_and(Shape::is_slow) { 1 } else { 128 };
        let MovementQuestion { max_gap_ms, max_speed, .. } = *question;
        Self { scanner, times, max_gap_ms, max_speed, samples_per_check, samples: Vec::new() }
    }

    /// The times of the events that the legs during `times` can have as ends.
    pub fn around(&self, times: RangeInclusive<i64>) -> Range<i64> {
        self.times.start.max(times.start() - self.max_gap_ms)..self.times.end.min(times.end() + self.max_gap_ms + 1)
    }

    /// Shows the fold at least the path within the windows.
    pub fn fold_path(
        &mut self,
        object: u32,
        windows: &[Range<i64>],
        fold: impl Fold<PathPoint>,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut path = Joined::new(self.max_gap_ms, fold);
        if let Some(max_speed) = self.max_speed {
            return self.fold_limited::<false>(object, SpeedLimit::new(max_speed, path), findings);
        }
        for window in windows {
            self.feed::<false>(object, window.clone(), &mut path, findings)?;
        }
        path.finish(findings);
        Ok(())
    }

    /// Every event that is in the fence must be within the windows.
    pub fn fold_visits(
        &mut self,
        object: u32,
        windows: &[Range<i64>],
        visits: Visits<'_>,
        findings: &mut Findings,
    ) -> Result<()> {
        // Only a condition needs the attributes.
        match (self.scanner.condition, self.max_speed) {
            (Some(_), Some(max_speed)) => {
                self.fold_limited::<true>(object, SpeedLimit::new(max_speed, visits), findings)
            }
            (None, Some(max_speed)) => self.fold_limited::<false>(object, SpeedLimit::new(max_speed, visits), findings),
            (Some(_), None) => self.follow_visits::<true>(object, windows, visits, findings),
            (None, None) => self.follow_visits::<false>(object, windows, visits, findings),
        }
    }

    /// What a speed limit keeps depends on all that came before, so it must see the whole track.
    fn fold_limited<const MARKS: bool>(
        &mut self,
        object: u32,
        mut limit: SpeedLimit<impl Fold<Sample>>,
        findings: &mut Findings,
    ) -> Result<()> {
        self.feed::<MARKS>(object, self.times.clone(), &mut limit, findings)?;
        limit.finish(findings);
        Ok(())
    }

    /// Reads on after each window until the object is out.
    fn follow_visits<const MARKS: bool>(
        &mut self,
        object: u32,
        windows: &[Range<i64>],
        mut visits: Visits<'_>,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut done_ms = i64::MIN;
        for window in windows {
            let mut times = window.start.max(done_ms)..window.end + EXIT_WITHIN_MS;
            while !times.is_empty() && times.start < self.times.end && !findings.is_done() {
                self.feed::<MARKS>(object, times.clone(), &mut visits, findings)?;
                done_ms = times.end;
                let further_ms = if visits.is_out() { 0 } else { 4 * (times.end - times.start) };
                times = done_ms..done_ms + further_ms;
            }
        }
        visits.finish(findings);
        Ok(())
    }

    /// The first event is cut off from what the fold has seen before, since events may have been skipped.
    fn feed<const MARKS: bool>(
        &mut self,
        object: u32,
        times: Range<i64>,
        fold: &mut impl Fold<Sample>,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut times = times.start.max(self.times.start)..times.end.min(self.times.end);
        let mut is_first = true;
        while !times.is_empty() && !findings.is_done() {
            self.samples.clear();
            let condition = self.scanner.condition;
            let mut batch = Batch::<MARKS> { times: times.clone(), condition, samples: &mut self.samples };
            self.scanner.all(Source::Tracks(&[object]), None, &mut batch)?;
            let is_stuck = batch.times.is_empty();
            times.start = batch.times.end;
            if !self.samples.is_sorted_by(|a, b| a.fix.ts_ms < b.fix.ts_ms) {
                self.samples.sort_by_key(|sample| (sample.fix.ts_ms, sample.fix.point(), sample.passes));
            }
            if is_stuck || self.samples.windows(BATCH + 1).any(|run| run[0].fix.ts_ms == run[BATCH].fix.ts_ms) {
                findings.refuse(&format!("has over {BATCH} events at one instant: leave it out, or that time"));
            }
            if let Some(first) = self.samples.first_mut() {
                first.is_cut_off = std::mem::take(&mut is_first);
            }
            for samples in self.samples.chunks(self.samples_per_check) {
                self.scanner.cancel.check()?;
                samples.iter().for_each(|sample| fold.push(*sample, findings));
                if findings.is_done() {
                    break;
                }
            }
        }
        Ok(())
    }
}
