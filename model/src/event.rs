//! An event, what makes its names valid, and the total order of events.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::stored::EventKey;
use crate::{Cause, Event, Invalid, Point, quoted};

/// A read without a kind looks at every kind, and an id mistaken for one would make millions.
pub const MAX_KINDS: usize = 1024;
const MAX_KIND_LETTERS: usize = 64;
const MAX_ID_BYTES: usize = 256;

/// A valid event whose text lives elsewhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct EventRef<'a> {
    pub kind: &'a str,
    pub id: &'a str,
    pub ts_ms: i64,
    pub point: Point,
    /// A JSON object in canonical form, or empty.
    pub attrs: &'a str,
}

impl<'a> EventRef<'a> {
    pub fn to_event(self) -> Event {
        Event {
            kind: self.kind.into(),
            id: self.id.into(),
            ts_ms: self.ts_ms,
            lat_e7: self.point.lat_e7,
            lon_e7: self.point.lon_e7,
            attrs: self.attrs.to_owned(),
        }
    }

    pub fn sort_key(self) -> SortKey<'a> {
        SortKey { head: (self.ts_ms, self.kind, self.id, self.point), attrs: AttrsKey::Text(self.attrs) }
    }
}

impl Event {
    pub fn point(&self) -> Point {
        Point { lat_e7: self.lat_e7, lon_e7: self.lon_e7 }
    }

    pub fn view(&self) -> EventRef<'_> {
        EventRef { kind: &self.kind, id: &self.id, ts_ms: self.ts_ms, point: self.point(), attrs: &self.attrs }
    }

    pub fn key(&self) -> EventKey {
        EventKey {
            kind: self.kind.to_string(),
            id: self.id.to_string(),
            ts_ms: self.ts_ms,
            lat_e7: self.lat_e7,
            lon_e7: self.lon_e7,
            attrs_hash: AttrsKey::Text(&self.attrs).hash().to_be_bytes().to_vec(),
        }
    }
}

impl EventKey {
    pub fn sort_key(&self) -> SortKey<'_> {
        let hash = self.attrs_hash.as_slice().try_into().map_or(0, u128::from_be_bytes);
        let point = Point { lat_e7: self.lat_e7, lon_e7: self.lon_e7 };
        SortKey { head: (self.ts_ms, &self.kind, &self.id, point), attrs: AttrsKey::Hash(hash) }
    }
}

/// Orders events by time, kind, id, latitude, longitude and attributes.
///
/// Attributes compare by a 128-bit hash, so that a cursor is short however long they are.
#[derive(Debug, Clone, Copy)]
pub struct SortKey<'a> {
    head: (i64, &'a str, &'a str, Point),
    attrs: AttrsKey<'a>,
}

#[derive(Debug, Clone, Copy)]
enum AttrsKey<'a> {
    Text(&'a str),
    Hash(u128),
}

impl AttrsKey<'_> {
    fn hash(self) -> u128 {
        match self {
            Self::Text(text) => attrs_hash(text),
            Self::Hash(hash) => hash,
        }
    }
}

impl Ord for SortKey<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.head.cmp(&other.head).then_with(|| self.attrs.hash().cmp(&other.attrs.hash()))
    }
}

impl PartialOrd for SortKey<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortKey<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortKey<'_> {}

/// What attributes are ordered by.
pub fn attrs_hash(attrs: &str) -> u128 {
    xxh3_128(attrs.as_bytes())
}

/// XXH3-64 of the id, seeded with XXH3-64 of the kind. Part of the stored format: it picks the tablet.
pub fn object_hash(kind: &str, id: &str) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64(kind.as_bytes()))
}

/// An id up to its first slash, or all of one that has none.
pub fn group_of(id: &str) -> &str {
    id.split_once('/').map_or(id, |(group, _)| group)
}

pub fn check_kind(kind: &str) -> Result<(), Invalid> {
    // Many scripts need combining marks to write a word, which `is_alphanumeric` alone would refuse.
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.') || unicode_ident::is_xid_continue(c);
    let usual = kind.len() <= MAX_KIND_LETTERS && kind.bytes().all(|byte| byte.is_ascii_lowercase());
    if !kind.is_empty() && (usual || kind.chars().all(allowed) && kind.chars().count() <= MAX_KIND_LETTERS) {
        return Ok(());
    }
    Err(Cause::Kind.because(format!(
        "kind {} is not valid: use 1 to {MAX_KIND_LETTERS} letters, digits, `_`, `-` or `.`",
        quoted(kind)
    )))
}

/// Adds a kind to those of a store, unless that would make too many.
pub fn admit_kind(kinds: &mut BTreeSet<String>, kind: &str) -> Result<(), Invalid> {
    if !kinds.contains(kind) {
        if kinds.len() >= MAX_KINDS {
            let detail =
                format!("kind {} is one more than the {MAX_KINDS} that a store can have: use fewer", quoted(kind));
            return Err(Cause::Kind.because(detail));
        }
        kinds.insert(kind.into());
    }
    Ok(())
}

pub fn check_id(id: &str) -> Result<(), Invalid> {
    match id.len() {
        1..=MAX_ID_BYTES => Ok(()),
        bytes => Err(Cause::Id.because(format!("id {} has {bytes} bytes: use 1 to {MAX_ID_BYTES}", quoted(id)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_object_hash_is_pinned() {
        assert_eq!(object_hash("taxi", "ateam/098745"), 5_855_275_333_881_837_997);
    }

    #[test]
    fn kinds_may_be_in_any_script() {
        for kind in ["taxi", "タクシー", "ट्रक", "รถเมล์", "e-bike_2.0", &"車".repeat(64)] {
            assert_eq!(check_kind(kind), Ok(()), "{kind}");
        }
        for kind in ["", "a b", "a,b", "a/b", "🚕", &"a".repeat(65)] {
            assert_eq!(check_kind(kind).unwrap_err().cause, Cause::Kind, "{kind}");
        }
    }

    #[test]
    fn a_key_sorts_where_its_event_does() {
        let event = |attrs: &str| Event { attrs: attrs.into(), ..Event::default() };
        let (a, b) = (event(r#"{"a":1}"#), event(r#"{"a":2}"#));
        assert_eq!(a.key().sort_key(), a.view().sort_key());
        assert_ne!(a.key().sort_key(), b.view().sort_key());
        assert_eq!(a.key().sort_key().cmp(&b.view().sort_key()), a.view().sort_key().cmp(&b.view().sort_key()));
    }
}
