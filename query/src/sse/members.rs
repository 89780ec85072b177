//! What a stream's client has been told of each object, so that it hears of each change once and never goes back in time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use compact_str::CompactString;
use hexwake_model::Event;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Name {
    kind: CompactString,
    id: CompactString,
}

impl Name {
    pub fn of(event: &Event) -> Self {
        Self { kind: event.kind.as_str().into(), id: event.id.as_str().into() }
    }

    fn bytes(&self) -> usize {
        // A hash table is between half full and full.
        2 * size_of::<(Self, Told)>() + self.kind.len() + self.id.len()
    }
}

struct Told {
    ts_ms: i64,
    /// Of the place and the attributes.
    hash: u64,
    /// The last snapshot that had the object.
    snapshot: u32,
}

#[derive(Default)]
pub struct Members {
    told: HashMap<Name, Told>,
    snapshot: u32,
    bytes: usize,
}

impl Members {
    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn start_snapshot(&mut self) {
        self.snapshot = self.snapshot.wrapping_add(1);
    }

    /// Takes an event of the snapshot, which holds whatever came before. Returns whether it is news.
    pub fn set(&mut self, event: &Event) -> bool {
        self.note(event, |_| true)
    }

    /// Returns the objects that the snapshot lacked.
    pub fn end_snapshot(&mut self) -> Vec<Name> {
        let snapshot = self.snapshot;
        self.remove_if(|told| told.snapshot != snapshot)
    }

    /// Takes a move, which may be from before the snapshot. Returns whether it is news.
    pub fn advance(&mut self, event: &Event) -> bool {
        self.note(event, |told| told.ts_ms <= event.ts_ms)
    }

    /// Takes a move out of the filter. Returns whether it is news.
    pub fn leave(&mut self, name: &Name, ts_ms: i64) -> bool {
        let leaves = self.told.get(name).is_some_and(|told| told.ts_ms <= ts_ms);
        if leaves {
            self.told.remove(name);
            self.bytes -= name.bytes();
            self.shrink();
        }
        leaves
    }

    pub fn expire_before(&mut self, floor_ms: i64) -> Vec<Name> {
        self.remove_if(|told| told.ts_ms < floor_ms)
    }

    fn note(&mut self, event: &Event, replaces: impl FnOnce(&Told) -> bool) -> bool {
        let place = (event.lat_e7 as u64) << 32 | u64::from(event.lon_e7 as u32);
        let hash = xxh3_64_with_seed(event.attrs.as_bytes(), place);
        let new = Told { ts_ms: event.ts_ms, hash, snapshot: self.snapshot };
        match self.told.entry(Name::of(event)) {
            Entry::Vacant(entry) => {
                self.bytes += entry.key().bytes();
                entry.insert(new);
                true
            }
            Entry::Occupied(mut entry) => {
                replaces(entry.get()) && {
                    let old = entry.insert(new);
                    (old.ts_ms, old.hash) != (event.ts_ms, hash)
                }
            }
        }
    }

    fn remove_if(&mut self, is_gone: impl Fn(&Told) -> bool) -> Vec<Name> {
        let gone: Vec<_> = self.told.extract_if(|_, told| is_gone(told)).map(|(name, _)| name).collect();
        self.bytes -= gone.iter().map(Name::bytes).sum::<usize>();
        self.shrink();
        gone
    }

    fn shrink(&mut self) {
        if self.told.capacity() > 4 * self.told.len() {
            self.told.shrink_to_fit();
        }
    }
}
