//! What the parameters of a report ask of the tablets.

use hexwake_fence::MAX_GAP_MS;
use hexwake_model::stored::Fence;
use hexwake_model::time::parse_duration;
use hexwake_model::wire::{Filter, MovementQuestion, Subject};
use hexwake_model::{check_id, check_kind};
use hexwake_reports::{Measure, Report, Setting, Source, visits};

use crate::filter::{alert_types, duration_text, milliseconds, step};
use crate::params::Params;
use crate::problem::{Problem, Result};

/// `subject` is the kind and id in the URL of contacts, and `fence` is the one that the parameters name.
pub fn question(
    report: &Report,
    params: &Params,
    filter: &Filter,
    subject: Option<(String, String)>,
    fence: Option<&Fence>,
) -> Result<MovementQuestion> {
    if let Source::Visits = report.source {
        if fence.is_none() && filter.shape.is_none() && filter.condition.is_empty() {
            return Err(Problem::bad("visits need a place: give fence, a shape such as lat, lon and radius, or where"));
        }
        // These two change only alerts.
        duration_text(params, "dwell")?;
        alert_types(params, "detect")?;
    }
    if let Some((kind, id)) = &subject {
        check_kind(kind).and_then(|()| check_id(id)).map_err(|invalid| Problem::bad(invalid.detail))?;
    }
    let value_of = |setting: &Setting| {
        let missing = || Problem::bad(format!("{} is missing. {}", setting.name, setting.meaning));
        given(setting, params)?.or_else(|| of_fence(setting, fence?)).or(setting.default).ok_or_else(missing)
    };
    let max_speed = params.parsed("max_speed", |text| {
        let speed = text.parse().ok().filter(|speed: &f64| speed.is_finite() && *speed > 0.0);
        speed.ok_or("use a number of metres a second, above 0, without a unit")
    })?;
    Ok(MovementQuestion {
        after: None,
        max_gap_ms: milliseconds(params, "max_gap")?.unwrap_or(MAX_GAP_MS),
        max_speed,
        report: report.name.into(),
        settings: report.settings.iter().map(value_of).collect::<Result<_>>()?,
        timezone: params.text("timezone").unwrap_or_default().into(),
        with_lines: params.text("format") == Some("geojson"),
        subject: subject.map(|(kind, id)| Subject { kind, id, path: None }),
    })
}

fn given(&Setting { name, measure, .. }: &Setting, params: &Params) -> Result<Option<f64>> {
    match measure {
        Measure::Flag => Ok(Some(params.flag(name).into())),
        Measure::Metres { max: f64::MAX } => params.metres(name),
        Measure::Metres { max } => params.parsed(name, |text| {
            let metres = text.parse().ok().filter(|metres| (0.0..=max).contains(metres));
            metres.ok_or(format!("use a number of metres from 0 to {max}, without a unit"))
        }),
        Measure::Duration { may_be_zero } => match milliseconds(params, name)? {
            Some(0) if !may_be_zero => Err(Problem::bad(format!("{name} is zero: use 1ms or more"))),
            length_ms => Ok(length_ms.map(|length_ms| length_ms as f64)),
        },
        Measure::Step => Ok(step(params)?.0.map(|step_ms| step_ms as f64)),
    }
}

fn of_fence(setting: &Setting, fence: &Fence) -> Option<f64> {
    match setting.name {
        name if name == visits::MARGIN.name => Some(fence.margin_m),
        name if name == visits::CONFIRM.name => parse_duration(&fence.confirm).ok().map(|time| time.as_millis() as f64),
        _ => None,
    }
}
