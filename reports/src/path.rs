//! An object's path: one point for each instant, joined by legs unless they are far apart in time.

use super::{Findings, Fold, Sample};
use hexwake_geo::Shape;
use hexwake_model::stored::Fix;
use hexwake_model::wire::Path;

use crate::report::{Report, Source};

/// Each object's whole path, as one finding. A read of contacts starts with it, and no user can ask for it.
pub const WHOLE_PATH: Report = Report {
    name: "path",
    path: "",
    page: "",
    summary: "",
    settings: &[],
    columns: &[],
    source: Source::Paths { fold: |_, _| Box::new(WholePath::default()), reach: None },
};

/// A path that goes to other tablets has at most this many points.
const MAX_POINTS: usize = 500_000;

#[derive(Debug, Clone, Copy)]
pub struct PathPoint {
    pub fix: Fix,
    /// Whether a leg leads here from the point before.
    pub is_joined: bool,
}

/// Makes a path of samples. Of several at one instant it takes the first, since no leg takes no time.
pub struct Joined<F> {
    max_gap_ms: i64,
    last_ms: Option<i64>,
    /// Whether a sample since the last point was cut off.
    is_cut: bool,
    next: F,
}

impl<F> Joined<F> {
    pub fn new(max_gap_ms: i64, next: F) -> Self {
        Self { max_gap_ms, last_ms: None, is_cut: false, next }
    }
}

impl<F: Fold<PathPoint>> Fold<Sample> for Joined<F> {
    #[inline]
    fn push(&mut self, Sample { fix, is_cut_off, .. }: Sample, findings: &mut Findings) {
        let gap_ms = self.last_ms.replace(fix.ts_ms).map(|last_ms| fix.ts_ms - last_ms);
        self.is_cut |= is_cut_off;
        if gap_ms != Some(0) {
            let is_joined = !std::mem::take(&mut self.is_cut) && gap_ms.is_some_and(|gap_ms| gap_ms <= self.max_gap_ms);
            self.next.push(PathPoint { fix, is_joined }, findings);
        }
    }

    fn finish(&mut self, findings: &mut Findings) {
        self.next.finish(findings);
    }
}

#[derive(Default)]
struct WholePath(Path);

impl Fold<PathPoint> for WholePath {
    fn push(&mut self, PathPoint { fix, is_joined }: PathPoint, findings: &mut Findings) {
        if self.0.ts_ms.len() == MAX_POINTS {
            return findings.refuse("has over 500,000 events in that time: bring from and to closer together");
        }
        self.0.ts_ms.push(fix.ts_ms);
        self.0.line.get_or_insert_default().push(fix.point());
        self.0.is_joined.push(is_joined);
    }

    fn finish(&mut self, findings: &mut Findings) {
        findings.add_path(std::mem::take(&mut self.0));
    }
}

/// Notes when the first leg that meets a shape starts, and when the last one ends.
pub struct Passage<'a> {
    shape: &'a Shape,
    last: Fix,
    times_ms: &'a mut Option<(i64, i64)>,
}

impl<'a> Passage<'a> {
    pub fn new(shape: &'a Shape, times_ms: &'a mut Option<(i64, i64)>) -> Self {
        Self { shape, last: Fix::default(), times_ms }
    }
}

impl Fold<PathPoint> for Passage<'_> {
    fn push(&mut self, PathPoint { fix, is_joined }: PathPoint, _: &mut Findings) {
        let last = std::mem::replace(&mut self.last, fix);
        if is_joined && self.shape.is_met_by(last.point(), fix.point()) {
            self.times_ms.get_or_insert((last.ts_ms, fix.ts_ms)).1 = fix.ts_ms;
        }
    }

    fn finish(&mut self, _: &mut Findings) {}
}
