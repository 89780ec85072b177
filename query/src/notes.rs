//! Says why a `where` cannot match: it names an attribute that no event has, or compares one with a type that it never has.
//!
//! It looks for one event that shows the opposite, which for a right condition is nearly always among the newest.

use std::time::Duration;

use hexwake_model::condition::{Condition, Use};
use hexwake_model::printable;
use hexwake_model::wire::read_request::Question;
use hexwake_model::wire::{EventsQuestion, Filter, LatestQuestion};
use prost::Message;
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_128;

use crate::access::Grant;
use crate::app::{App, Found};
use crate::params::{Params, Route};
use crate::plan::{DEFAULT_TIMEOUT, Plan, RowsEach};
use crate::respond::Meta;
use crate::scatter::scatter;

/// For one search, and for all of one read.
const SEARCH_TIME: Duration = Duration::from_millis(500);
const TOTAL_TIME: Duration = Duration::from_millis(2500);
/// What a search has found is remembered, and so is that it found nothing, if it took this long.
const SLOW: Duration = Duration::from_millis(100);
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 100_000;
/// They must fit a header.
const MAX_NOTES: usize = 8;
const MAX_NAME_CHARS: usize = 80;

/// For the first page of a read. They get at most half of the time that it has left.
pub async fn notes(app: &App, plan: &Plan, params: &Params, grant: &Grant, has_rows: bool, meta: &Meta) -> Vec<String> {
    let text = params.text("where").filter(|_| !params.has("cursor"));
    let Some(condition) = text.and_then(|text| Condition::parse(text).ok()) else { return Vec::new() };
    if has_rows && condition.needs_all_uses() {
        return Vec::new();
    }
    let (left, mut notes) = (plan.timeout.saturating_sub(Duration::from_secs_f64(meta.elapsed_ms / 1e3)), Vec::new());
    let _ = timeout(TOTAL_TIME.min(left / 2), add_notes(app, plan, grant, &condition, &mut notes)).await;
    notes
}

async fn add_notes(app: &App, plan: &Plan, grant: &Grant, condition: &Condition, notes: &mut Vec<String>) {
    for Use { name, compared } in condition.uses() {
        if notes.len() == MAX_NOTES {
            break;
        }
        let comparable = match &compared {
            Some((_, test)) => search(app, plan, grant, test).await,
            None => Found::None,
        };
        if comparable == Found::Some {
            continue;
        }
        let any = search(app, plan, grant, &format!("{name} IS NOT NULL")).await;
        let name = printable(&String::from_iter(name.chars().take(MAX_NAME_CHARS)));
        let (found, lacking) = match (any, compared) {
            (Found::Some, None) => continue,
            (Found::Some, Some((sort, _))) => (comparable, format!("{sort} in the attribute {name}")),
            _ => (any, format!("the attribute {name}")),
        };
        let latest = if found == Found::NoLatest { "latest " } else { "" };
        let note = format!("no {latest}event of the kinds asked for has {lacking}");
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}

/// Among all the events of the plan's kinds that the token may see.
async fn search(app: &App, plan: &Plan, grant: &Grant, condition: &str) -> Found {
    let (kinds, condition) = (plan.filter.kinds.clone(), condition.into());
    let filter = Filter { kinds, condition, from_ms: i64::MIN, to_ms: i64::MAX, ..Filter::default() };
    let Ok(filter) = grant.limits.narrow(filter) else { return Found::Some };
    let (key, started) = (xxh3_128(&filter.encode_to_vec()), Instant::now());
    if let Some((at, found)) = app.searches.lock().get_mut(&key) {
        if at.elapsed() < REMEMBERED_FOR {
            return *found;
        }
        // Other reads go by the old result while this one searches again.
        *at = started;
    }
    let is_empty = async |question| {
        let (filter, attrs) = (filter.clone(), Some(Vec::new()));
        let first = Plan { route: Route::Events, filter, question, limit: 1, attrs, ..plan.clone() };
        let first = Plan { strong: false, after: None, present: false, allow_partial: false, ..first };
        // A deadline as short as its time would get it refused, and count as an overload.
        let read = scatter(app, &first, RowsEach::WholePage, started + DEFAULT_TIMEOUT);
        Some(timeout(SEARCH_TIME, read).await.ok()?.ok()?.0.rows.len() == 0)
    };
    let found =
        match is_empty(Question::Events(EventsQuestion { after: None, descending: true, by_object: false })).await {
            Some(true) => Found::None,
            None if is_empty(Question::Latest(LatestQuestion::default())).await == Some(true) => Found::NoLatest,
            _ => Found::Some,
        };
    let mut all = app.searches.lock();
    all.remove(&key);
    if all.len() == MAX_REMEMBERED {
        all.clear();
    }
    if found == Found::Some || started.elapsed() > SLOW {
        all.insert(key, (started, found));
    }
    found
}
