//! What the holder of a token may do, and the one place where its limits meet a request.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Extensions, StatusCode};
use hexwake_model::attrs::{only, select};
use hexwake_model::condition::Condition;
use hexwake_model::stored::Fence;
use hexwake_model::time::now_ms;
use hexwake_model::wire::{Filter, Names};
use hexwake_model::{EventFilter, EventRef, quoted};
use hexwake_net::Secret;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::filter::intersect;
use crate::problem::{Problem, Result};

/// Each gives only itself, but `Admin` gives all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Read,
    Write,
    Admin,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Admin];

    pub fn name(self) -> &'static str {
        ["read", "write", "admin"][self as usize]
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|scope| scope.name() == text).ok_or("use read, write or admin")
    }
}

/// The claim `hexwake` of a token. A limit that is mistyped must not be taken for none, so unknown fields are refused.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attrs: Option<Vec<String>>,
}

/// In the extensions of every request that is let in.
#[derive(Debug, Clone)]
pub struct Grant {
    pub name: String,
    pub scopes: Vec<Scope>,
    pub expires_ms: Option<i64>,
    pub limits: Limits,
    /// The names and times of those limits.
    pub(super) filter: EventFilter,
    /// The token, if it came in the URL. The answer's links then need it too.
    pub in_url: Option<Secret>,
}

pub fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, detail)
}

impl Grant {
    /// Without limits or an end.
    pub fn lasting(name: &str, scopes: &[Scope]) -> Self {
        Self::new(name.into(), scopes.into(), None, Limits::default())
    }

    pub fn new(name: String, scopes: Vec<Scope>, expires_ms: Option<i64>, limits: Limits) -> Self {
        let filter = EventFilter::new(&limits.filter()).expect("it has no condition");
        Self { name, scopes, expires_ms, limits, filter, in_url: None }
    }

    pub fn of(request: &Extensions) -> &Arc<Self> {
        request.get().expect("the guard adds it on every route that is not open")
    }

    pub fn has(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }

    pub fn is_limited(&self) -> bool {
        self.limits != Limits::default()
    }

    /// For a route that has an object in its path. The answer is the same whether or not the object exists.
    pub fn check_object(&self, kind: &str, id: &str) -> Result<()> {
        let why = || forbidden(format!("the token is not for the {} {}", quoted(kind), quoted(id)));
        self.filter.names(kind, id).then_some(()).ok_or_else(why)
    }

    pub fn check_write(&self, event: EventRef<'_>) -> Result<()> {
        self.check_object(event.kind, event.id)?;
        if !self.filter.times.contains(&event.ts_ms) {
            return Err(forbidden("the token is not for an event of that time"));
        }
        let is_whole = self.limits.attr_names().is_none_or(|names| select(event.attrs, &names) == event.attrs);
        is_whole.then_some(()).ok_or_else(|| forbidden("the token is not for all of an event's attributes"))
    }

    /// Whether the fence may be shown and changed: it applies to no other objects. A fence for all may be someone's address.
    pub fn owns(&self, fence: &Fence) -> bool {
        let has_kinds = !fence.kinds.is_empty() && fence.kinds.iter().all(|kind| self.filter.has_kind(kind));
        let has_ids = match (&fence.ids[..], &self.limits.id) {
            ([], None) => self.filter.has_id(&fence.id_prefix),
            (ids, _) => !ids.is_empty() && ids.iter().all(|id| self.filter.has_id(id)),
        };
        (self.limits.kind.is_none() || has_kinds) && has_ids && self.limits.hidden_in(&fence.condition).is_none()
    }

    /// Completes when the token has expired.
    pub async fn expiry(&self) -> Problem {
        let Some(expires_ms) = self.expires_ms else { return std::future::pending().await };
        // A timer does not follow the clock when that is set.
        while let Ok(left_ms @ 1..) = u64::try_from(expires_ms - now_ms()) {
            tokio::time::sleep(Duration::from_millis(left_ms.min(60_000))).await;
        }
        Problem::new(StatusCode::UNAUTHORIZED, "the token has expired")
    }
}

impl Limits {
    /// A limit that is null or empty is refused, since whoever signed it most likely meant one. Only `attrs` may be empty.
    pub fn parse(claim: &Value) -> std::result::Result<Self, String> {
        let is_blank = |name: &str, value: &Value| match value {
            Value::Array(items) => items.is_empty() && name != "attrs",
            other => other.is_null() || other == "",
        };
        let limits = claim.as_object().ok_or("it must be an object")?;
        if let Some((name, value)) = limits.iter().find(|(name, value)| is_blank(name, value)) {
            return Err(format!("its {} is {value}", quoted(name)));
        }
        Self::deserialize(claim).map_err(|error| error.to_string())
    }

    fn filter(&self) -> Filter {
        Filter {
            kinds: self.kind.clone().unwrap_or_default(),
            ids: self.id.clone().unwrap_or_default(),
            id_prefix: self.id_prefix.clone().unwrap_or_default(),
            from_ms: self.from_ms.unwrap_or(i64::MIN),
            to_ms: self.to_ms.unwrap_or(i64::MAX),
            ..Filter::default()
        }
    }

    fn attr_names(&self) -> Option<Vec<&str>> {
        self.attrs.as_ref().map(|names| names.iter().map(String::as_str).collect())
    }

    /// The first attribute in the condition that is hidden. Matches would give its values away.
    fn hidden_in(&self, condition: &str) -> Option<String> {
        self.attrs.as_ref()?;
        Condition::parse(condition).ok()?.fields().iter().find(|path| !self.shows(path)).map(|path| path.join("."))
    }

    /// Whether the attribute with this path is visible.
    pub fn shows(&self, path: &[String]) -> bool {
        self.attrs.as_ref().is_none_or(|visible| (1..=path.len()).any(|keys| visible.contains(&path[..keys].join("."))))
    }

    /// What passes both the filter and the limits. Every read, stream and erasure goes through this.
    pub fn narrow(&self, filter: Filter) -> Result<Filter> {
        if let Some(name) = self.hidden_in(&filter.condition) {
            return Err(forbidden(format!("the token may not see the attribute {}", quoted(&name))));
        }
        Ok(Filter {
            visible_attrs: self.attrs.clone().map(|names| Names { names }),
            ..intersect(filter, self.filter())
        })
    }

    /// For what concerns an object's whole history.
    pub fn check_all_times(&self) -> Result<()> {
        let why = || forbidden("the token is limited in time, and this would concern all times");
        (self.from_ms.is_none() && self.to_ms.is_none()).then_some(()).ok_or_else(why)
    }

    /// The attributes as far as they are visible.
    pub fn visible(&self, attrs: &str) -> String {
        only(attrs, self.attr_names().as_deref()).into()
    }

    /// Whether the fence may narrow a read: it can apply to the token's objects, and tests
    /// nothing that is hidden.
    pub fn may_use(&self, fence: &Fence) -> bool {
        self.narrow(fence.filter()).is_ok_and(|both| both.from_ms < both.to_ms)
    }
}

#[cfg(test)]
mod tests {
    use hexwake_model::Point;

    use super::*;

    fn texts(words: &str) -> Vec<String> {
        words.split_whitespace().map(String::from).collect()
    }

    fn combinations() -> impl Iterator<Item = [&'static str; 3]> {
        let with_ids = |kinds| ["", "a/1", "a/1 a/2", "b a/2"].map(|ids| (kinds, ids));
        let pairs = ["", "car", "car bus", "ship"].into_iter().flat_map(with_ids);
        pairs.flat_map(|(kinds, ids)| ["", "a", "a/1", "b"].map(|prefix| [kinds, ids, prefix]))
    }

    #[test]
    fn a_narrowed_filter_passes_just_what_both_do_and_an_owned_fence_nothing_else() {
        let objects = ["car", "bus", "ship"].map(|kind| ["a", "a/1", "a/12", "a/2", "b"].map(|id| (kind, id))).concat();
        let passes = |filter: &Filter, (kind, id), ts_ms| {
            let event = EventRef { kind, id, ts_ms, point: Point::default(), attrs: "" };
            EventFilter::new(filter).unwrap().includes(event)
        };
        for [kinds, ids, prefix] in combinations() {
            let list = |words| Some(texts(words)).filter(|list| !list.is_empty());
            let limits = Limits {
                kind: list(kinds),
                id: list(ids),
                id_prefix: Some(prefix.into()),
                from_ms: Some(0),
                ..Limits::default()
            };
            let grant = Grant::new(String::new(), Vec::new(), None, limits.clone());
            let is_named = |(kind, id): (&str, &str)| {
                let allows = |list: &str, name| list.is_empty() || list.split(' ').any(|listed| listed == name);
                allows(kinds, kind.to_owned()) && allows(ids, id.to_owned()) && id.starts_with(prefix)
            };
            for [kinds, ids, prefix] in combinations() {
                let fence =
                    Fence { kinds: texts(kinds), ids: texts(ids), id_prefix: prefix.into(), ..Fence::default() };
                let asked = Filter { to_ms: 1, ..fence.filter() };
                let narrowed = limits.narrow(asked.clone()).unwrap();
                for (object, ts_ms) in objects.iter().flat_map(|object| [-1, 0, 1].map(|ts_ms| (*object, ts_ms))) {
                    let (is_asked, is_named) = (passes(&asked, object, ts_ms), is_named(object));
                    assert_eq!(
                        passes(&narrowed, object, ts_ms),
                        is_asked && is_named && ts_ms >= 0,
                        "{limits:?} {asked:?}"
                    );
                    assert!(!grant.owns(&fence) || !is_asked || is_named, "{limits:?} {fence:?}");
                }
            }
        }
    }

    #[test]
    fn a_condition_may_name_only_what_an_answer_would_show() {
        let limits = Limits { attrs: Some(texts("a gps.fix")), ..Limits::default() };
        for (condition, hidden) in [
            ("a = 1 AND a.b = 2 AND gps.fix = 3 AND \"gps.fix\" = 4", None),
            ("a = 1 OR NOT b IS NULL", Some("b")),
            ("gps IS NULL", Some("gps")),
            ("\"a.b\" = 1", Some("a.b")),
            ("1 IN (a, gps.sats)", Some("gps.sats")),
        ] {
            assert_eq!(limits.hidden_in(condition).as_deref(), hidden, "{condition}");
        }
    }
}
