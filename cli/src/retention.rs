//! `--retention`, and the `[kinds.KIND]` tables of the config file.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use hexwake_ingest::{Retention, Rule};
use hexwake_model::check_kind;
use hexwake_model::time::parse_duration;
use serde::Deserialize;

/// A sweep holds this many events of one object in memory.
const MAX_EVENTS: u32 = 1_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Combine {
    #[default]
    Union,
    Intersection,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KindSettings {
    max_age: Option<String>,
    max_events: Option<u32>,
    combine: Combine,
}

#[derive(Debug, Clone, Copy)]
pub struct MaxAge(Option<Duration>);

pub fn parse_max_age(text: &str) -> Result<MaxAge, String> {
    if text == "forever" {
        return Ok(MaxAge(None));
    }
    // Elsewhere, zero often means "no limit". Here it would remove everything.
    let age = Some(parse_duration(text)?).filter(|age| !age.is_zero());
    age.map(|age| MaxAge(Some(age)))
        .ok_or("an age of zero would keep nothing: to keep everything, say `forever`".into())
}

impl KindSettings {
    fn rule(&self, kind: &str, usual: MaxAge) -> anyhow::Result<Rule> {
        check_kind(kind)?;
        let own = self.max_age.as_deref().map(parse_max_age).transpose().map_err(|why| anyhow!("max_age: {why}"))?;
        let rule = Rule {
            max_age: own.unwrap_or(usual).0,
            max_events: self.max_events,
            intersection: self.combine == Combine::Intersection,
        };
        ensure!(
            rule.max_events.is_none_or(|max| (1..=MAX_EVENTS).contains(&max)),
            "max_events must be 1 to {MAX_EVENTS}"
        );
        ensure!(
            !rule.intersection || rule.max_age.is_some() && rule.max_events.is_some(),
            "an intersection needs both max_age and max_events"
        );
        Ok(rule)
    }
}

pub fn retention(usual: MaxAge, kinds: &BTreeMap<String, KindSettings>) -> anyhow::Result<Retention> {
    let rule = |(kind, settings): (&String, &KindSettings)| {
        anyhow::Ok((kind.clone(), settings.rule(kind, usual).with_context(|| format!("in [kinds.{kind}]"))?))
    };
    let kinds = kinds.iter().map(rule).collect::<anyhow::Result<_>>()?;
    Ok(Retention { kinds, other_kinds: Rule { max_age: usual.0, ..Rule::default() } })
}
