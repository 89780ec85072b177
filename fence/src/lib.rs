//! A fence, the rule by which it raises alerts, and how an alert is written.

mod rule;
pub mod selector;
#[cfg(test)]
mod tests;

use compact_str::CompactString;

pub use self::rule::MAX_GAP_MS;
use crate::selector::Selector;
use hexwake_model::EventRef;
use hexwake_model::condition::Condition;
use hexwake_model::render::Style;
use hexwake_model::stored::{self, AlertType};
use hexwake_model::time::parse_duration;

/// As stored. With it, any fence fits one record of a cluster's feed.
pub const MAX_FENCE_BYTES: usize = 800_000;

/// The tablet that puts the changes of fences in order.
pub const FENCES_SHARD: u32 = 0;

/// On an alert's record: the attributes that its fence tested when it raised the alert, as a JSON list of paths.
pub const TESTED_HEADER: &str = "hexwake.tested";

/// A stored fence, made ready for events.
#[derive(Debug)]
pub struct Fence {
    pub name: CompactString,
    pub id: u64,
    pub selector: Selector,
    margin_m: f64,
    confirm_ms: i64,
    dwell_ms: Option<i64>,
    /// By the number of the alert's type.
    detect: [bool; 4],
}

impl Fence {
    pub fn new(stored: &stored::Fence) -> Result<Self, String> {
        let milliseconds = |text: &str| {
            let duration = (!text.is_empty()).then(|| parse_duration(text)).transpose();
            duration.map(|duration| duration.map(|duration| duration.as_millis() as i64))
        };
        Ok(Self {
            name: stored.name.as_str().into(),
            id: stored.id,
            selector: Selector::new(&stored.filter())?,
            margin_m: stored.margin_m,
            confirm_ms: milliseconds(&stored.confirm)?.unwrap_or(0),
            dwell_ms: milliseconds(&stored.dwell)?,
            detect: [0, 1, 2, 3].map(|number| stored.detect.contains(&number)),
        })
    }

    pub fn detects(&self, alert: AlertType) -> bool {
        self.detect[alert as usize]
    }

    /// The value of [`TESTED_HEADER`].
    pub fn tested(&self) -> Vec<u8> {
        let paths = |condition: &Condition| serde_json::to_vec(condition.fields()).expect("plain data serialises");
        self.selector.condition().map_or_else(|| b"[]".into(), paths)
    }

    /// Appends an alert as JSON.
    pub fn write_alert(&self, alert_id: u128, alert: AlertType, event: EventRef<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"{"alert_id":""#);
        out.extend((0..32).rev().map(|digit| b"0123456789abcdef"[(alert_id >> (4 * digit)) as usize % 16]));
        out.extend_from_slice(br#"","fence":"#);
        serde_json::to_writer(&mut *out, &self.name).expect("memory takes any write");
        out.extend_from_slice(br#","type":""#);
        out.extend_from_slice(alert.name().as_bytes());
        out.push(b'"');
        // The event's own fields follow, so its opening brace becomes a comma.
        let brace = out.len();
        let attrs = if event.attrs.is_empty() { "{}" } else { event.attrs };
        Style::default().write_json(EventRef { attrs, ..event }, out);
        out[brace] = b',';
    }
}
