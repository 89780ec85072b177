//! The keys that some events share, and the types of their values.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use hexwake_model::attrs;
use xxhash_rust::xxh3::xxh3_64;

use crate::value::{OTHER, is_mark};

#[derive(Debug)]
pub struct Layout {
    /// The attributes' JSON, with a mark in place of each value but a null or an object.
    skeleton: Box<str>,
    /// Quick to make from a skeleton, for finding a layout.
    hash: u64,
    /// Layouts are compared several times for each event, so by this alone. It is keyed, so nobody can make two alike.
    fingerprint: [u64; 2],
    /// Each mark, and where it is in the skeleton.
    pub(crate) marks: Box<[(u8, u32)]>,
}

/// Where a layout has one attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    /// Missing or null.
    Nowhere,
    Object,
    /// Its place among the values.
    Value(usize),
}

impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Layout {}

impl Layout {
    pub fn new(skeleton: &str) -> Self {
        let marks = skeleton.bytes().zip(0..).filter(|(byte, _)| is_mark(*byte)).collect();
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let fingerprint = [0_u8, 1].map(|half| KEY.hash_one((half, skeleton)));
        Self { skeleton: skeleton.into(), fingerprint, hash: xxh3_64(skeleton.as_bytes()), marks }
    }

    #[inline]
    pub fn skeleton(&self) -> &str {
        &self.skeleton
    }

    #[inline]
    pub fn hash(&self) -> u64 {
        self.hash
    }

    #[inline]
    pub fn value_count(&self) -> usize {
        self.marks.len()
    }

    /// Whether its one value is all the attributes as JSON. A segment with too many layouts falls back on that.
    #[inline]
    pub fn is_opaque(&self) -> bool {
        self.skeleton.as_bytes() == [OTHER]
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.skeleton.len() + size_of_val(&self.marks[..])
    }

    /// Each top-level key in its quotes, with its part of the skeleton and the places of the values in that.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &str, Range<usize>)> {
        attrs::members(&self.skeleton).map(|(key, value)| (key, value, self.places_in(value)))
    }

    /// `part` is a slice of the skeleton.
    pub(crate) fn places_in(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.skeleton.as_ptr().addr();
        let place = |byte: usize| self.marks.partition_point(|(_, at)| (*at as usize) < byte);
        place(start)..place(start + part.len())
    }

    /// The attribute under these keys, each within the one before.
    #[inline]
    pub fn find(&self, path: &[String]) -> Slot {
        let Some(value) = attrs::find(&self.skeleton, path) else { return Slot::Nowhere };
        if value.starts_with('{') {
            Slot::Object
        } else {
            self.places_in(value).next().map_or(Slot::Nowhere, Slot::Value)
        }
    }
}

/// What has been worked out for each of the layouts that came lately.
pub(crate) struct ByLayout<T> {
    entries: Vec<(Arc<Layout>, T)>,
    /// By fingerprint.
    places: HashMap<[u64; 2], usize>,
    last: usize,
}

impl<T> Default for ByLayout<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), places: HashMap::default(), last: 0 }
    }
}

impl<T> ByLayout<T> {
    /// Its owner must then [`Self::drain`] it.
    pub fn is_full(&self) -> bool {
        self.entries.len() >= 1024
    }

    pub fn drain(&mut self) -> Vec<(Arc<Layout>, T)> {
        std::mem::take(self).entries
    }

    #[inline]
    pub fn get(&mut self, layout: &Arc<Layout>, make: impl FnOnce() -> T) -> &mut T {
        if self.entries.get(self.last).is_none_or(|(last, _)| last != layout) {
            self.last = *self.places.entry(layout.fingerprint).or_insert_with(|| {
                self.entries.push((layout.clone(), make()));
                self.entries.len() - 1
            });
        }
        &mut self.entries[self.last].1
    }
}
