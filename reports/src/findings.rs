//! The rows of one page of a report.

use hexwake_model::stored::{FindingKey, Line};
use hexwake_model::wire::{Finding, Path};
use hexwake_model::{Point, quoted};

/// Without its names and its line.
const ROW_BYTES: usize = 96;

/// It takes the objects in the order of their names, and each one's findings in the order of their starts.
#[derive(Debug, Default)]
pub struct Findings {
    rows: Vec<Finding>,
    max_rows: usize,
    /// The page also ends when its rows have about this many bytes.
    bytes_left: usize,
    /// The last row of the page before.
    after: Option<FindingKey>,
    /// The key of the finding that was added last, whether it is on this page or not.
    key: FindingKey,
    has_more: bool,
    refusal: Option<String>,
}

impl Findings {
    pub fn new(after: Option<FindingKey>, max_rows: usize, max_bytes: usize) -> Self {
        Self { after, max_rows, bytes_left: max_bytes, ..Self::default() }
    }

    pub fn start_object(&mut self, kind: &str, id: &str) {
        kind.clone_into(&mut self.key.kind);
        id.clone_into(&mut self.key.id);
        (self.key.start_ms, self.key.resume_ms) = (i64::MIN, None);
    }

    /// The last row of the page before, if that is of this object.
    fn own_after(&self) -> Option<&FindingKey> {
        self.after.as_ref().filter(|after| after.kind == self.key.kind && after.id == self.key.id)
    }

    /// The object's findings that start before this were on earlier pages.
    pub fn wanted_from_ms(&self) -> i64 {
        self.own_after().map_or(i64::MIN, |after| after.start_ms)
    }

    /// This page needs the object's track only from this time on.
    pub fn resume_ms(&self) -> i64 {
        self.own_after().and_then(|after| after.resume_ms).unwrap_or(i64::MIN)
    }

    /// Says that a track which starts at this time gives the same findings after the next one that is added.
    pub fn may_resume_at(&mut self, ts_ms: i64) {
        self.key.resume_ms = Some(ts_ms);
    }

    /// `values` are those of the report's columns.
    pub fn add(&mut self, start_ms: i64, values: &[f64], line: Option<Line>) {
        self.key.ordinal = if start_ms == self.key.start_ms { self.key.ordinal + 1 } else { 0 };
        self.key.start_ms = start_ms;
        if self.after.as_ref().is_some_and(|after| self.key.sort_key() <= after.sort_key()) {
            return;
        }
        self.has_more = self.rows.len() == self.max_rows || self.bytes_left == 0;
        if self.has_more {
            return;
        }
        let line_bytes = line.as_ref().map_or(0, |line| size_of::<Point>() * line.lat_e7.len());
        let bytes = ROW_BYTES + self.key.kind.len() + self.key.id.len() + line_bytes;
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        self.rows.push(Finding { key: Some(self.key.clone()), values: values.into(), line, path: None });
    }

    pub(crate) fn add_path(&mut self, path: Path) {
        self.rows.push(Finding { key: Some(self.key.clone()), path: Some(path), ..Finding::default() });
    }

    /// Fails the read, because the object is past a limit. `why` follows its name.
    pub fn refuse(&mut self, why: &str) {
        self.refusal.get_or_insert_with(|| format!("{} {} {why}", self.key.kind, quoted(&self.key.id)));
    }

    /// Whether no further event can change the page.
    pub fn is_done(&self) -> bool {
        self.has_more || self.refusal.is_some()
    }

    /// The rows, and whether more follow.
    pub fn finish(self) -> Result<(Vec<Finding>, bool), String> {
        self.refusal.map_or(Ok((self.rows, self.has_more)), Err)
    }
}
