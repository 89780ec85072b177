//! How a report declares itself. Its route, its parameters, its rows in every format, its OpenAPI schema and its command all
//! follow from that.

use hexwake_geo::Shape;
use hexwake_model::calendar::Steps;
use hexwake_model::wire::MovementQuestion;

use crate::{Fold, PathPoint};

pub struct Report {
    /// Also the key of its rows in JSON.
    pub name: &'static str,
    pub path: &'static str,
    /// The name of its page's schema.
    pub page: &'static str,
    pub summary: &'static str,
    pub settings: &'static [Setting],
    /// They follow the kind and the id. Each finding has a number for each.
    pub columns: &'static [(&'static str, Unit)],
    pub source: Source,
}

/// What the number in a column stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// In milliseconds since 1970.
    Time,
    /// The same, or [`NO_TIME`].
    TimeOrNull,
    Count,
    Metres,
    /// It is shown in seconds.
    Milliseconds,
    DegreesE7,
}

pub const NO_TIME: f64 = f64::INFINITY;

pub struct Setting {
    pub name: &'static str,
    pub measure: Measure,
    /// Without one, the setting is required.
    pub default: Option<f64>,
    pub meaning: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// 1 or 0.
    Flag,
    Metres {
        max: f64,
    },
    /// In milliseconds.
    Duration {
        may_be_zero: bool,
    },
    /// A duration that keeps to the midnights of a time zone.
    Step,
}

pub type PathFold<'a> = Box<dyn Fold<PathPoint> + 'a>;

/// How a tablet finds the rows.
#[derive(Clone, Copy)]
pub enum Source {
    /// By a fold over each object's whole path. With a shape, it passes over the paths that stay further than `reach` away.
    Paths {
        fold: for<'a> fn(&'a Asked, Option<&'a Shape>) -> PathFold<'a>,
        reach: Option<&'static Setting>,
    },
    /// These three need less than whole paths, and each has a plan of its own in the tablet.
    Objects,
    Visits,
    Contacts,
}

/// A report with its settings.
pub struct Asked {
    pub report: &'static Report,
    settings: Vec<f64>,
    /// Set if it has a step.
    pub steps: Option<Steps>,
    pub with_lines: bool,
}

impl Asked {
    pub fn new(report: &'static Report, question: &MovementQuestion) -> Result<Self, String> {
        if question.settings.len() != report.settings.len() {
            return Err("the report has other settings".into());
        }
        let step = report.settings.iter().zip(&question.settings).find(|(setting, _)| setting.measure == Measure::Step);
        let steps = step.map(|(_, step_ms)| Steps::new(*step_ms as i64, &question.timezone)).transpose()?;
        Ok(Self { report, settings: question.settings.clone(), steps, with_lines: question.with_lines })
    }

    /// # Panics
    /// If the report does not have it.
    pub fn get(&self, setting: &Setting) -> f64 {
        self.settings[self.report.settings.iter().position(|own| own.name == setting.name).expect("it is declared")]
    }
}
