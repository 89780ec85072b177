//! Typed attributes in a stored message, for a cluster's feed and the journal of `dev`.

use std::collections::HashMap;
use std::sync::Arc;

use hexwake_model::stored::PackedAttrs;

use crate::{AttrsRef, Layout};

#[derive(Default)]
pub struct Packer {
    packed: PackedAttrs,
    /// By skeleton.
    codes: HashMap<String, u32>,
    last: Option<(Arc<Layout>, u32)>,
}

impl Packer {
    /// The most that these attributes add to the message.
    pub fn max_bytes(attrs: AttrsRef<'_>) -> usize {
        const LENGTHS_AND_CODE: usize = 12;
        attrs.layout.map_or(0, |layout| LENGTHS_AND_CODE + layout.skeleton().len() + attrs.packed.len())
    }

    pub fn push(&mut self, attrs: AttrsRef<'_>) {
        let code = attrs.layout.map_or(0, |layout| self.code_of(layout));
        self.packed.layouts.push(code);
        self.packed.lengths.push(attrs.packed.len() as u32);
        self.packed.values.extend_from_slice(attrs.packed);
    }

    fn code_of(&mut self, layout: &Arc<Layout>) -> u32 {
        if let Some((_, code)) = self.last.as_ref().filter(|(last, _)| last == layout) {
            return *code;
        }
        let code = self.codes.get(layout.skeleton()).copied().unwrap_or_else(|| {
            self.packed.skeletons.push(layout.skeleton().into());
            *self.codes.entry(layout.skeleton().into()).or_insert(self.packed.skeletons.len() as u32)
        });
        self.last.insert((layout.clone(), code)).1
    }

    /// All that was pushed since the last call. `None` if no event had any attributes.
    pub fn take(&mut self) -> Option<PackedAttrs> {
        Some(std::mem::take(self).packed).filter(|packed| !packed.skeletons.is_empty())
    }
}

pub struct Unpacker<'a> {
    packed: &'a PackedAttrs,
    layouts: Vec<Arc<Layout>>,
    next: usize,
    values: &'a [u8],
}

impl<'a> Unpacker<'a> {
    pub fn new(packed: &'a PackedAttrs) -> Self {
        let layouts = packed.skeletons.iter().map(|skeleton| Layout::new(skeleton).into()).collect();
        Self { packed, layouts, next: 0, values: &packed.values }
    }

    /// Those of the next event. `None` if the message is damaged.
    pub fn take(&mut self) -> Option<AttrsRef<'_>> {
        let (code, length) = (*self.packed.layouts.get(self.next)?, *self.packed.lengths.get(self.next)?);
        self.next += 1;
        let layout = if code == 0 { None } else { Some(self.layouts.get(code as usize - 1)?) };
        Some(AttrsRef { layout, packed: self.values.split_off(..length as usize)? })
    }
}
