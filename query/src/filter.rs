//! Reads which objects, times and attributes a request asks about.

use hexwake_model::calendar::Steps;
use hexwake_model::condition::Condition;
use hexwake_model::stored::{AlertType, Fence};
use hexwake_model::time::{parse_duration, parse_instant, parse_zone};
use hexwake_model::wire::Filter;
use hexwake_model::{check_id, check_kind, quoted};

use crate::params::{Params, invalid};
use crate::problem::{Problem, Result};

pub fn instant(params: &Params, name: &'static str, now_ms: i64) -> Result<Option<i64>> {
    let zone = params.parsed("timezone", parse_zone)?;
    params.parsed(name, |text| {
        let plus_became_space = text.contains('T') && text.contains(' ');
        let fix = |why| if plus_became_space { "in a URL, write the `+` of an offset as %2B".into() } else { why };
        parse_instant(text, zone, now_ms).map_err(fix)
    })
}

pub fn milliseconds(params: &Params, name: &'static str) -> Result<Option<i64>> {
    Ok(params.parsed(name, parse_duration)?.map(|duration| duration.as_millis() as i64))
}

/// A valid duration, as it was written.
pub fn duration_text(params: &Params, name: &'static str) -> Result<Option<String>> {
    params.parsed(name, |text| parse_duration(text).map(|_| text.to_owned()))
}

/// The length of a step, if one is given, and its time zone.
pub fn step(params: &Params) -> Result<(Option<i64>, String)> {
    let Some(step_ms) = milliseconds(params, "step")? else { return Ok((None, String::new())) };
    let zone = params.text("timezone").unwrap_or_default();
    Steps::new(step_ms, zone).map_err(Problem::bad)?;
    Ok((Some(step_ms), zone.into()))
}

/// Each once, in the order given. `None` if the parameter is absent.
pub fn alert_types(params: &Params, name: &'static str) -> Result<Option<Vec<AlertType>>> {
    let mut types = Vec::new();
    for text in params.items(name) {
        let named = AlertType::named(text).ok_or_else(|| invalid(name, text, "use enter, exit, dwell or cross"))?;
        if !types.contains(&named) {
            types.push(named);
        }
    }
    Ok(params.has(name).then_some(types))
}

/// All but the shape.
pub fn filter(params: &Params, object: Option<(String, String)>, at_ms: Option<i64>, now_ms: i64) -> Result<Filter> {
    let (kinds, ids): (Vec<String>, Vec<String>) = match object {
        Some((kind, id)) => (vec![kind], vec![id]),
        None => (
            params.all("kind").flat_map(|kinds| kinds.split(',')).take(10_001).map(|kind| kind.trim().into()).collect(),
            params.all("id").map(String::from).collect(),
        ),
    };
    if let Some((name, _)) = [("kind", &kinds), ("id", &ids)].into_iter().find(|(_, names)| names.len() > 10_000) {
        return Err(Problem::bad(format!("{name} lists too many: ask for at most 10,000 at once")));
    }
    let names =
        kinds.iter().try_for_each(|kind| check_kind(kind)).and_then(|()| ids.iter().try_for_each(|id| check_id(id)));
    names.map_err(|invalid| Problem::bad(invalid.detail))?;

    let mut from_ms = instant(params, "from", now_ms)?.unwrap_or(i64::MIN);
    let to_ms = instant(params, "to", now_ms)?.unwrap_or(i64::MAX);
    if let (Some(from), Some(to), true) = (params.text("from"), params.text("to"), from_ms > to_ms) {
        return Err(Problem::bad(format!("from={from:?} is later than to={to:?}: swap them")));
    }
    match milliseconds(params, "max_age")? {
        Some(max_age_ms) => from_ms = from_ms.max(at_ms.unwrap_or(now_ms) - max_age_ms),
        None if at_ms.is_some() => {
            return Err(Problem::bad("at needs max_age, which says how far back to look: add, say, max_age=5m"));
        }
        None => {}
    }
    params.parsed("where", Condition::parse)?;
    Ok(Filter {
        condition: params.text("where").unwrap_or_default().into(),
        kinds,
        ids,
        id_prefix: params.text("id_prefix").unwrap_or_default().into(),
        from_ms,
        to_ms,
        ..Filter::default()
    })
}

/// What passes both the filter and the fence.
pub fn within_fence(mut filter: Filter, fence: &Fence) -> Result<Filter> {
    let mut other = fence.filter();
    if filter.shape.is_some() && other.shape.is_some() {
        let name = quoted(&fence.name);
        return Err(Problem::bad(format!("the fence {name} has a shape, and so has the read: keep one")));
    }
    filter.shape = filter.shape.or(other.shape.take());
    if filter.condition.is_empty() {
        filter.condition = std::mem::take(&mut other.condition);
    } else if !other.condition.is_empty() {
        filter.condition = format!("({}) AND ({})", filter.condition, other.condition);
        let too_large = |why| Problem::bad(format!("where is not valid together with that of the fence: {why}"));
        Condition::parse(&filter.condition).map_err(too_large)?;
    }
    Ok(intersect(filter, other))
}

/// Narrows a filter to the names and the times of another.
pub fn intersect(mut filter: Filter, other: Filter) -> Filter {
    if other.id_prefix.starts_with(&filter.id_prefix) {
        filter.id_prefix.clone_from(&other.id_prefix);
    }
    let can_pass = keep_common(&mut filter.kinds, other.kinds)
        && keep_common(&mut filter.ids, other.ids)
        && filter.id_prefix.starts_with(&other.id_prefix);
    filter.from_ms = filter.from_ms.max(other.from_ms);
    filter.to_ms = filter.to_ms.min(other.to_ms);
    if !can_pass || filter.from_ms > filter.to_ms {
        // An empty list would let every name through, but no event is in an empty stretch of time.
        (filter.from_ms, filter.to_ms) = (0, 0);
    }
    filter
}

/// An empty list stands for all names. Returns false, and changes nothing, if the lists have none in common.
fn keep_common(names: &mut Vec<String>, mut others: Vec<String>) -> bool {
    if others.is_empty() {
        return true;
    }
    if !names.is_empty() {
        names.sort_unstable();
        others.retain(|other| names.binary_search(other).is_ok());
    }
    let any_in_common = !others.is_empty();
    if any_in_common {
        *names = others;
    }
    any_in_common
}
