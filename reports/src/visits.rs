//! Visits: from each entry that a fence would raise to its exit.

use super::{Findings, Fold, Sample};
use hexwake_fence::Fence;
use hexwake_model::EventRef;
use hexwake_model::stored::{AlertType, Visit};
use hexwake_model::wire::Stay;
use hexwake_model::wire::finding::Detail;

pub struct Visits<'a> {
    /// It must detect exits.
    fence: &'a Fence,
    visit: Visit,
    last_ms: i64,
}

impl<'a> Visits<'a> {
    pub fn new(fence: &'a Fence) -> Self {
        Self { fence, visit: Visit::default(), last_ms: 0 }
    }

    /// While the object is out with no entry pending, the events before its next one that is in change nothing.
    pub fn is_out(&self) -> bool {
        self.visit.is_empty()
    }
}

impl Fold<Sample> for Visits<'_> {
    #[inline]
    fn push(&mut self, Sample { fix, passes, .. }: Sample, findings: &mut Findings) {
        self.last_ms = fix.ts_ms;
        let entered_ms = self.visit.entered_ms;
        let event = EventRef { kind: "", id: "", ts_ms: fix.ts_ms, point: fix.point(), attrs: "" };
        let note_exit = |alert, event: EventRef<'_>| {
            if let (AlertType::Exit, Some(entered_ms)) = (alert, entered_ms) {
                findings.add(entered_ms, event.ts_ms, Detail::Visit(Stay { has_ended: true }));
            }
        };
        self.fence.step_by(&mut self.visit, None, event, || passes, String::new, note_exit);
    }

    fn finish(&mut self, findings: &mut Findings) {
        if let Some(entered_ms) = self.visit.entered_ms {
            findings.add(entered_ms, self.last_ms, Detail::Visit(Stay { has_ended: false }));
        }
    }
}
