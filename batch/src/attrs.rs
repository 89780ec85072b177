//! The attributes of one event, and of many.

use std::sync::Arc;

use hashbrown::HashTable;
use hexwake_model::attrs::value_len;
use hexwake_model::attrs_hash;
use hexwake_model::condition::{self, Condition};
use xxhash_rust::xxh3::xxh3_64;

use crate::layout::{Layout, Slot};
use crate::value::{Value, put_varint, take_bytes, take_varint};

/// Up to this many layouts outlive [`Attrs::clear`], since the next events most likely have them too.
const KEPT_LAYOUTS: usize = 16;

/// One event's attributes, which live elsewhere. Two are equal just when their JSON is.
#[derive(Debug, Clone, Copy, Default)]
pub struct AttrsRef<'a> {
    /// `None` for an event without attributes.
    pub layout: Option<&'a Arc<Layout>>,
    /// The values, one after another.
    pub packed: &'a [u8],
}

impl PartialEq for AttrsRef<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.packed == other.packed && self.layout == other.layout
    }
}

impl<'a> AttrsRef<'a> {
    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        let (marks, mut bytes) = (self.layout.map_or(&[][..], |layout| &layout.marks), self.packed);
        marks.iter().map(move |(mark, _)| Value::unpack(*mark, &mut bytes))
    }

    /// Appends them in canonical form, which is nothing if there are none.
    #[inline]
    pub fn write_json(self, out: &mut Vec<u8>) {
        let Some(layout) = self.layout else { return };
        let (skeleton, mut copied) = (layout.skeleton().as_bytes(), 0);
        for (value, (_, at)) in self.values().zip(&layout.marks) {
            out.extend_from_slice(&skeleton[copied..*at as usize]);
            copied = *at as usize + 1;
            value.write_json(out);
        }
        out.extend_from_slice(&skeleton[copied..]);
    }

    /// The same, in place of what `buffer` has.
    #[inline]
    pub fn json_in(self, buffer: &mut String) -> &str {
        let mut bytes = std::mem::take(buffer).into_bytes();
        bytes.clear();
        self.write_json(&mut bytes);
        *buffer = String::from_utf8(bytes).unwrap_or_default();
        buffer
    }

    pub fn to_json(self) -> String {
        let mut json = String::with_capacity(self.json_bytes());
        self.json_in(&mut json);
        json
    }

    /// What orders two events that differ in nothing else.
    pub fn order(self) -> u128 {
        attrs_hash(&self.to_json())
    }

    /// About the size of their JSON.
    #[inline]
    pub fn json_bytes(self) -> usize {
        self.layout.map_or(0, |layout| layout.skeleton().len() + self.packed.len() + 2 * layout.value_count())
    }

    #[inline]
    pub fn pass(self, condition: &Condition) -> bool {
        condition.passes(|field| {
            match self.layout.map_or(Slot::Nowhere, |layout| layout.find(&condition.fields()[field])) {
                Slot::Nowhere => condition::Value::Null,
                Slot::Object => condition::Value::Other,
                Slot::Value(place) => match self.values().nth(place).expect("there is a value for each mark") {
                    Value::Number { digits, decimals } => condition::Value::from_digits(digits, decimals),
                    Value::Other(json) => condition::Value::from_json(str::from_utf8(json).ok()),
                },
            }
        })
    }
}

/// One event's attributes, to be overwritten by the next one's.
#[derive(Debug, Default)]
pub struct OwnedAttrs {
    layout: Option<Arc<Layout>>,
    /// The length, the values, and some room to spare.
    bytes: Box<[u8]>,
}

impl OwnedAttrs {
    const LENGTH_BYTES: usize = 4;

    #[inline]
    pub fn get(&self) -> AttrsRef<'_> {
        let packed = self.bytes.split_first_chunk().map(|(length, rest)| &rest[..u32::from_le_bytes(*length) as usize]);
        AttrsRef { layout: self.layout.as_ref(), packed: packed.unwrap_or_default() }
    }

    /// It allocates only if the values have outgrown their room, or need far less.
    #[inline]
    pub fn set(&mut self, attrs: AttrsRef<'_>) {
        if self.layout.as_ref() != attrs.layout {
            self.layout = attrs.layout.cloned();
        }
        let needed = if attrs.packed.is_empty() { 0 } else { Self::LENGTH_BYTES + attrs.packed.len() };
        if !(needed..=2 * needed + 16).contains(&self.bytes.len()) {
            self.bytes = vec![0; needed.next_multiple_of(16)].into();
        }
        if let Some((length, rest)) = self.bytes.split_first_chunk_mut::<{ Self::LENGTH_BYTES }>() {
            *length = (attrs.packed.len() as u32).to_le_bytes();
            rest[..attrs.packed.len()].copy_from_slice(attrs.packed);
        }
    }

    /// Brings the values into the processor's cache.
    #[inline]
    pub fn warm(&self) {
        std::hint::black_box((self.bytes.first().copied(), self.bytes.last().copied()));
    }
}

/// The attributes of many events, each known by a number. Number 0 is none.
#[derive(Debug, Clone, Default)]
pub struct Attrs {
    layouts: Vec<Arc<Layout>>,
    by_skeleton: HashTable<u32>,
    layout_bytes: usize,
    /// The layout that was needed last. The next event most likely has it too.
    last: usize,
    /// For each event: its layout's place and the length of its values, as varints, and then the values.
    entries: Vec<u8>,
    /// For the values of one event.
    scratch: Vec<u8>,
}

impl Attrs {
    pub fn clear(&mut self) {
        self.entries.clear();
        if self.layouts.len() > KEPT_LAYOUTS {
            self.layouts.clear();
            self.by_skeleton.clear();
            self.layout_bytes = 0;
        }
    }

    /// The skeletons and the entries, for a message.
    pub(crate) fn into_parts(self) -> (Vec<String>, Vec<u8>) {
        (self.layouts.iter().map(|layout| layout.skeleton().into()).collect(), self.entries)
    }

    pub(crate) fn from_parts(skeletons: &[String], entries: Vec<u8>) -> Self {
        let mut attrs = Self { entries, ..Self::default() };
        skeletons.iter().for_each(|skeleton| _ = attrs.layout(skeleton));
        attrs
    }

    pub fn with_room_of(other: &Self) -> Self {
        Self { entries: Vec::with_capacity(other.entries.len() / 16 * 17), ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.layout_bytes + self.entries.len()
    }

    #[inline]
    pub fn get(&self, number: u32) -> AttrsRef<'_> {
        let Some(start) = number.checked_sub(1) else { return AttrsRef::default() };
        let mut entry = &self.entries[start as usize..];
        AttrsRef { layout: Some(&self.layouts[take_varint(&mut entry) as usize]), packed: take_bytes(&mut entry) }
    }

    /// Brings an event's values into the processor's cache.
    #[inline]
    pub fn warm(&self, number: u32) {
        const USUAL_BYTES: usize = 32;
        std::hint::black_box([0, USUAL_BYTES].map(|at| self.entries.get(number as usize + at).copied()));
    }

    #[inline]
    pub fn push(&mut self, attrs: AttrsRef<'_>) -> u32 {
        let Some(layout) = attrs.layout else { return 0 };
        self.choose(layout);
        Self::put(&mut self.entries, self.last, attrs.packed)
    }

    /// The values must be of the layout's types.
    #[inline]
    pub fn push_values<'a>(&mut self, layout: &Arc<Layout>, values: impl Iterator<Item = Value<'a>>) -> u32 {
        self.choose(layout);
        self.scratch.clear();
        values.zip(&layout.marks).for_each(|(value, (mark, _))| value.pack(*mark, &mut self.scratch));
        Self::put(&mut self.entries, self.last, &self.scratch)
    }

    /// `json` is an object in canonical form, or empty.
    #[inline]
    pub fn push_json(&mut self, json: &str) -> u32 {
        if json.is_empty() {
            return 0;
        }
        if self.split_as_last(json.as_bytes()).is_none() {
            self.split(json);
        }
        Self::put(&mut self.entries, self.last, &self.scratch)
    }

    /// The layout with this skeleton, which is made only if it is new.
    pub fn layout(&mut self, skeleton: &str) -> &Arc<Layout> {
        self.find_or_add(skeleton, xxh3_64(skeleton.as_bytes()), || Layout::new(skeleton).into());
        &self.layouts[self.last]
    }

    #[inline]
    fn put(entries: &mut Vec<u8>, layout: usize, packed: &[u8]) -> u32 {
        let number = u32::try_from(entries.len() + 1).expect("a head is sealed long before 4 GiB");
        put_varint(entries, layout as u64);
        put_varint(entries, packed.len() as u64);
        entries.extend_from_slice(packed);
        number
    }

    #[inline]
    fn choose(&mut self, layout: &Arc<Layout>) {
        if self.layouts.get(self.last) != Some(layout) {
            self.find_or_add(layout.skeleton(), layout.hash(), || layout.clone());
        }
    }

    fn find_or_add(&mut self, skeleton: &str, hash: u64, new: impl FnOnce() -> Arc<Layout>) {
        let Self { layouts, by_skeleton, .. } = self;
        let is_it = |known: &u32| layouts[*known as usize].skeleton() == skeleton;
        let entry = by_skeleton.entry(hash, is_it, |known| layouts[*known as usize].hash());
        self.last = *entry.or_insert(layouts.len() as u32).get() as usize;
        if self.last == layouts.len() {
            layouts.push(new());
            self.layout_bytes += layouts[self.last].bytes();
        }
    }

    /// Leaves the values in `scratch`, if the JSON has the last layout. That needs no search for the ends of its keys.
    #[inline]
    fn split_as_last(&mut self, mut json: &[u8]) -> Option<()> {
        let layout = self.layouts.get(self.last)?;
        let (skeleton, mut matched) = (layout.skeleton().as_bytes(), 0);
        self.scratch.clear();
        for &(mark, at) in &layout.marks {
            json = json.strip_prefix(&skeleton[matched..at as usize]).filter(|rest| has_mark(rest))?;
            let (value, _, length) = Some(Value::parse(json)).filter(|(_, found, _)| *found == mark)?;
            value.pack(mark, &mut self.scratch);
            (json, matched) = (&json[length..], at as usize + 1);
        }
        (*json == skeleton[matched..]).then_some(())
    }

    /// Leaves the values in `scratch`, and their layout as the last.
    fn split(&mut self, json: &str) {
        let (bytes, mut skeleton) = (json.as_bytes(), String::new());
        let (mut at, mut copied) = (0, 0);
        self.scratch.clear();
        while let Some(byte) = bytes.get(at) {
            // After a key and its colon comes a value.
            at += 1 + if *byte == b'"' { value_len(&bytes[at..]) } else { 0 };
            if *byte == b'"' && bytes.get(at..).is_some_and(has_mark) {
                let (value, mark, length) = Value::parse(&bytes[at..]);
                value.pack(mark, &mut self.scratch);
                skeleton.push_str(&json[copied..at]);
                skeleton.push(mark.into());
                (at, copied) = (at + length, at + length);
            }
        }
        skeleton.push_str(&json[copied..]);
        self.layout(&skeleton);
    }
}

/// Whether a mark stands for the value that `json` starts with. Nulls and objects stay in the skeleton.
#[inline]
fn has_mark(json: &[u8]) -> bool {
    !matches!(json.first(), None | Some(b'{' | b'n'))
}
