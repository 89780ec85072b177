//! The fences in memory. The tablets of a process nearly always have the same ones, so they share one copy.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use compact_str::CompactString;
use foldhash::HashMap;
use hexwake_fence::Fence;
use hexwake_fence::selector::{Index, Selector};
use hexwake_model::stored::{self, AlertType, FenceChange, StreamPosition};
use hexwake_model::wire::{FenceNames, ListFencesReply};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use smallvec::SmallVec;

use crate::{Error, Result};

/// A page of fences ends when they reach this size, as stored.
const PAGE_BYTES: usize = 4 << 20;

/// One definition of a fence. While a change is on its way, a name may have two.
pub struct Entry {
    /// A bit for each tablet that has it. They change only under the catalog's write lock.
    tablets: [AtomicU64; 4],
    pub fence: Fence,
    /// A `stored::Fence`, which is smaller in this form.
    pub encoded: Box<[u8]>,
}

impl AsRef<Selector> for Entry {
    fn as_ref(&self) -> &Selector {
        &self.fence.selector
    }
}

impl Entry {
    #[inline]
    pub fn is_in(&self, shard: u32) -> bool {
        self.tablets[shard as usize / 64].load(Ordering::Relaxed) >> (shard % 64) & 1 == 1
    }

    fn toggle(&self, shard: u32) {
        self.tablets[shard as usize / 64].fetch_xor(1 << (shard % 64), Ordering::Relaxed);
    }

    pub fn stored(&self) -> stored::Fence {
        stored::Fence::decode(&*self.encoded).expect("it was encoded here")
    }
}

type Definitions = SmallVec<[Arc<Entry>; 1]>;

#[derive(Default)]
pub struct Catalog {
    by_name: BTreeMap<CompactString, Definitions>,
    by_id: HashMap<u64, Definitions>,
    pub index: Index<Entry>,
    /// Only the fences that detect crossings, which are looked up by a whole path.
    pub crossable: Index<Entry>,
}

impl Catalog {
    pub fn named(&self, name: &str, shard: u32) -> Option<&Arc<Entry>> {
        self.by_name.get(name)?.iter().find(|entry| entry.is_in(shard))
    }

    pub fn with_id(&self, id: u64, shard: u32) -> Option<&Arc<Entry>> {
        self.by_id.get(&id)?.iter().find(|entry| entry.is_in(shard))
    }

    pub fn all(&self, shard: u32) -> impl Iterator<Item = &Arc<Entry>> {
        self.by_name.values().flatten().filter(move |entry| entry.is_in(shard))
    }

    /// The tablet must have no fence of this name.
    pub fn add(&mut self, stored: &stored::Fence, shard: u32) -> Result<Arc<Entry>> {
        let encoded = stored.encode_to_vec();
        if let Some(same) = self.by_id.get(&stored.id).into_iter().flatten().find(|entry| *entry.encoded == encoded) {
            same.toggle(shard);
            return Ok(same.clone());
        }
        let unreadable = |why| Error::Corrupt(format!("the fence {:?} cannot be read: {why}", stored.name).into());
        let fence = Fence::new(stored).map_err(unreadable)?;
        let entry = Arc::new(Entry { tablets: Default::default(), fence, encoded: encoded.into() });
        entry.toggle(shard);
        self.by_name.entry(entry.fence.name.clone()).or_default().push(entry.clone());
        self.by_id.entry(stored.id).or_default().push(entry.clone());
        self.index.insert(&entry);
        if entry.fence.detects(AlertType::Cross) {
            self.crossable.insert(&entry);
        }
        Ok(entry)
    }

    /// The tablet must have this fence.
    pub fn remove(&mut self, entry: &Arc<Entry>, shard: u32) {
        entry.toggle(shard);
        if entry.tablets.iter().any(|bits| bits.load(Ordering::Relaxed) != 0) {
            return;
        }
        let is_emptied = |definitions: Option<&mut Definitions>| {
            definitions.is_some_and(|definitions| {
                definitions.retain(|other| !Arc::ptr_eq(other, entry));
                definitions.is_empty()
            })
        };
        if is_emptied(self.by_name.get_mut(&entry.fence.name)) {
            self.by_name.remove(&entry.fence.name);
        }
        if is_emptied(self.by_id.get_mut(&entry.fence.id)) {
            self.by_id.remove(&entry.fence.id);
        }
        self.index.remove(entry);
        if entry.fence.detects(AlertType::Cross) {
            self.crossable.remove(entry);
        }
    }
}

/// How one tablet's fences stand.
#[derive(Debug, Clone, Default)]
pub struct Summary {
    /// `None` until the store's first fence.
    pub store_id: Option<u64>,
    pub version: u64,
    pub count: u64,
    /// Their size as stored.
    pub bytes: u64,
    /// Only tablet 0 keeps it, so that it can be sent to the others again.
    pub last_change: Option<Arc<FenceChange>>,
    /// After a reshard, the tablets whose judgements it has yet to read.
    pub ancestors: Vec<StreamPosition>,
}

/// One tablet's fences.
pub struct Fences {
    pub(crate) catalog: Arc<RwLock<Catalog>>,
    pub(crate) shard: u32,
    pub(crate) summary: Mutex<Summary>,
}

impl Fences {
    pub(crate) fn new(catalog: Arc<RwLock<Catalog>>, shard: u32) -> Self {
        Self { catalog, shard, summary: Mutex::default() }
    }

    pub fn summary(&self) -> Summary {
        self.summary.lock().clone()
    }

    pub fn get(&self, name: &str) -> Option<stored::Fence> {
        self.catalog.read().named(name, self.shard).map(|entry| entry.stored())
    }

    pub fn has(&self, id: u64) -> bool {
        self.catalog.read().with_id(id, self.shard).is_some()
    }

    /// In the order of their names, from the one after `after` on.
    pub fn list(&self, names: &FenceNames, after: &str, limit: usize) -> ListFencesReply {
        let text = names.text.as_str();
        let start = if after < text { Bound::Included(text) } else { Bound::Excluded(after) };
        let is_wanted = |name: &str| if names.is_prefix { name.starts_with(text) } else { name == text };
        let catalog = self.catalog.read();
        let named = catalog.by_name.range::<str, _>((start, Bound::Unbounded)).take_while(|(name, _)| is_wanted(name));
        let mut page = ListFencesReply::default();
        let mut bytes = 0;
        for entry in named.flat_map(|(_, definitions)| definitions).filter(|entry| entry.is_in(self.shard)) {
            if page.fences.len() >= limit || bytes >= PAGE_BYTES {
                page.more = true;
                break;
            }
            bytes += entry.encoded.len();
            page.fences.push(entry.stored());
        }
        page
    }
}

impl Drop for Fences {
    /// In a cluster, the tablet may come back to this process in another state.
    fn drop(&mut self) {
        let mut catalog = self.catalog.write();
        let own: Vec<_> = catalog.all(self.shard).cloned().collect();
        own.iter().for_each(|entry| catalog.remove(entry, self.shard));
    }
}
