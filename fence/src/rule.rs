//! The rule of a fence: from a visit and the next event, to a visit and alerts. It reads no clock.

use super::Fence;
use hexwake_model::stored::{AlertType, Fix, Visit};
use hexwake_model::{Event, EventRef, Point};

/// Two events that are further apart than this have no path between them.
pub const MAX_GAP_MS: i64 = 600_000;

impl Fence {
    /// Takes an object's next event in time, and `previous`, the one before it. Returns whether the visit has changed.
    pub fn step(
        &self,
        visit: &mut Visit,
        previous: Option<Fix>,
        event: EventRef<'_>,
        raise: impl FnMut(AlertType, EventRef<'_>),
    ) -> bool {
        let passes = || self.selector.admits_if(event, |condition| condition.passes_json(event.attrs));
        self.step_by(visit, previous, event, passes, || event.attrs.into(), raise)
    }

    /// The same for a caller that has its own way to tell whether the event's names and attributes pass. It is asked for
    /// their JSON only if an alert may carry the event.
    #[inline]
    pub fn step_by(
        &self,
        visit: &mut Visit,
        previous: Option<Fix>,
        event: EventRef<'_>,
        passes: impl Fn() -> bool,
        attrs: impl Fn() -> String,
        mut raise: impl FnMut(AlertType, EventRef<'_>),
    ) -> bool {
        let mut raise = |alert, earlier: Option<&Event>| match earlier {
            _ if !self.detects(alert) => {}
            Some(earlier) => raise(alert, EventRef { kind: event.kind, id: event.id, ..earlier.view() }),
            None => raise(alert, EventRef { attrs: &attrs(), ..event }),
        };
        let is_visiting = visit.entered_ms.is_some();
        let was_in = is_visiting != visit.pending.is_some();
        let is_in = self.holds(event.point, is_visiting) && passes();
        let mut changed = is_in != was_in;

        if is_in == is_visiting {
            visit.pending = None;
        } else if event.ts_ms - visit.pending.as_ref().map_or(event.ts_ms, |first| first.ts_ms) >= self.confirm_ms {
            let first = visit.pending.take();
            raise(if is_in { AlertType::Enter } else { AlertType::Exit }, first.as_deref());
            visit.entered_ms = is_in.then_some(first.map_or(event.ts_ms, |first| first.ts_ms));
            visit.dwelled = false;
            changed = true;
        } else if visit.pending.is_none() {
            visit.pending =
                Some(Box::new(Event { kind: "".into(), id: "".into(), attrs: attrs(), ..event.to_event() }));
        }

        let stayed_ms = visit.entered_ms.map(|entered_ms| event.ts_ms - entered_ms);
        if is_in && !visit.dwelled && self.dwell_ms.is_some() && stayed_ms >= self.dwell_ms {
            raise(AlertType::Dwell, None);
            visit.dwelled = true;
            changed = true;
        }
        if !is_in && !was_in && previous.is_some_and(|previous| self.is_crossed(previous, event)) && passes() {
            raise(AlertType::Cross, None);
        }
        changed
    }

    fn holds(&self, point: Point, is_visiting: bool) -> bool {
        match &self.selector.shape {
            Some(shape) if is_visiting && self.margin_m > 0.0 => shape.is_within(self.margin_m, point, point),
            _ => self.selector.contains(point),
        }
    }

    /// An object that stands in the shape and is out only by its attributes crosses nothing.
    fn is_crossed(&self, previous: Fix, event: EventRef<'_>) -> bool {
        self.detects(AlertType::Cross)
            && event.ts_ms - previous.ts_ms <= MAX_GAP_MS
            && self.selector.shape.as_ref().is_some_and(|shape| {
                !shape.contains(previous.point()) && shape.is_met_by(previous.point(), event.point)
            })
    }
}
