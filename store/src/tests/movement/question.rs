//! A question as the model takes it.

use hexwake_model::stored::FindingKey;
use hexwake_model::time::parse_duration;
use hexwake_model::wire::{MovementQuestion, Path, Subject};
use hexwake_reports::StopRule;

#[derive(Debug, Clone)]
pub struct Asked {
    pub max_gap_ms: i64,
    pub max_speed: Option<f64>,
    pub report: Report,
}

#[derive(Debug, Clone)]
pub enum Report {
    Objects { by_path: bool },
    Visits(VisitsReport),
    Stops(StopRule),
    Trips { stops: StopRule, with_lines: bool },
    Activity { stops: StopRule, step_ms: i64 },
    Path,
    Contacts(ContactsReport),
}

#[derive(Debug, Clone, Default)]
pub struct VisitsReport {
    pub margin_m: f64,
    pub confirm: String,
}

#[derive(Debug, Clone)]
pub struct ContactsReport {
    pub kind: String,
    pub id: String,
    pub within_m: f64,
    pub path: Option<Path>,
}

impl Asked {
    pub fn sent(&self, after: Option<FindingKey>) -> MovementQuestion {
        let (mut subject, of) = (None, |rule: &StopRule| vec![rule.radius_m, rule.after_ms as f64]);
        let (report, settings) = match &self.report {
            Report::Objects { by_path } => ("objects", vec![f64::from(*by_path)]),
            Report::Visits(VisitsReport { margin_m, confirm }) => {
                ("visits", vec![*margin_m, parse_duration(confirm).unwrap_or_default().as_millis() as f64])
            }
            Report::Stops(stops) => ("stops", of(stops)),
            Report::Trips { stops, .. } => ("trips", of(stops)),
            Report::Activity { stops, step_ms } => ("activity", [vec![*step_ms as f64], of(stops)].concat()),
            Report::Path => ("path", Vec::new()),
            Report::Contacts(ContactsReport { kind, id, within_m, path }) => {
                subject = Some(Subject { kind: kind.clone(), id: id.clone(), path: path.clone() });
                ("contacts", vec![*within_m])
            }
        };
        let (&Self { max_gap_ms, max_speed, .. }, timezone) = (self, String::new());
        let with_lines = matches!(self.report, Report::Trips { with_lines: true, .. });
        MovementQuestion {
            after,
            max_gap_ms,
            max_speed,
            report: report.into(),
            settings,
            timezone,
            with_lines,
            subject,
        }
    }
}
