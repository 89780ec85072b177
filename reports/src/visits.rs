//! Visits: from each entry that a fence would raise to its exit.

use hexwake_fence::Fence;
use hexwake_model::EventRef;
use hexwake_model::stored::{self, AlertType, Visit};
use hexwake_model::wire::{Filter, filter};

use crate::report::{Asked, Measure, NO_TIME, Report, Setting, Source, Unit};
use crate::{Findings, Fold, Sample};

pub const MARGIN: Setting = Setting {
    name: "margin",
    measure: Measure::Metres { max: f64::MAX },
    default: Some(0.0),
    meaning: "A visiting object is out only when it is more than this many metres away.",
};
pub const CONFIRM: Setting = Setting {
    name: "confirm",
    measure: Measure::Duration { may_be_zero: true },
    default: Some(0.0),
    meaning: "A change counts once an event this much later agrees, as in 30s.",
};

pub const REPORT: Report = Report {
    name: "visits",
    path: "/v1/visits",
    page: "VisitPage",
    summary: "Each stay in a fence or a shape.",
    settings: &[MARGIN, CONFIRM],
    columns: &[("enter", Unit::Time), ("exit", Unit::TimeOrNull), ("duration_s", Unit::Milliseconds)],
    source: Source::Visits,
};

/// The fence that [`Visits`] needs.
pub fn fence(asked: &Asked, shape: Option<filter::Shape>) -> Result<Fence, String> {
    Fence::new(&stored::Fence {
        margin_m: asked.get(&MARGIN),
        confirm: format!("{}ms", asked.get(&CONFIRM)),
        detect: vec![AlertType::Exit.into()],
        ..stored::Fence::of(Filter { shape, ..Filter::default() })
    })
}

pub struct Visits<'a> {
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
                findings.add(
                    entered_ms,
                    &[entered_ms, event.ts_ms, event.ts_ms - entered_ms].map(|ms| ms as f64),
                    None,
                );
            }
        };
        self.fence.step_by(&mut self.visit, None, event, || passes, String::new, note_exit);
    }

    fn finish(&mut self, findings: &mut Findings) {
        if let Some(entered_ms) = self.visit.entered_ms {
            findings.add(entered_ms, &[entered_ms as f64, NO_TIME, (self.last_ms - entered_ms) as f64], None);
        }
    }
}
