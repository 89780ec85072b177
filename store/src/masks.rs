//! Hides the events that an erasure has chosen, until a rewrite or a sweep has removed them.
//!
//! Such an erasure ends with a seal, so the seal's number parts the events from before it and those after it. A mask hides
//! only in the rows up to its seal, and in the segments that were made without regard to it.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hexwake_batch::{AttrsRef, Block, Row};
use hexwake_model::condition::Condition;
use hexwake_model::stored::{self, SegmentInfo};

use crate::{Error, Result};

/// As a mask's seal: it is not stored yet, and hides in the heads too.
pub const UNSEALED: u32 = u32::MAX;

#[derive(Debug, Clone)]
pub struct Mask {
    pub seal: u32,
    pub objects: FixedBitSet,
    pub times: Range<i64>,
    /// With its text.
    pub condition: Option<(Condition, String)>,
}

impl Mask {
    pub fn load(seal: u32, stored::Mask { objects, from_ms, to_ms, condition }: stored::Mask) -> Result<Self> {
        let parsed =
            Some(condition).filter(|text| !text.is_empty()).map(|text| Ok((Condition::parse_stored(&text)?, text)));
        let condition = parsed.transpose().map_err(|_: String| Error::corrupt("an erasure cannot be read"))?;
        Ok(Self {
            seal,
            objects: objects.into_iter().map(|number| number as usize).collect(),
            times: from_ms..to_ms,
            condition,
        })
    }

    pub fn to_stored(&self) -> stored::Mask {
        stored::Mask {
            objects: self.objects.ones().map(|number| number as u32).collect(),
            from_ms: self.times.start,
            to_ms: self.times.end,
            condition: self.condition.as_ref().map(|(_, text)| text.clone()).unwrap_or_default(),
        }
    }

    /// False only if it hides no event of these objects within the span.
    pub fn may_hide(&self, objects: RangeInclusive<u32>, span: RangeInclusive<i64>) -> bool {
        let known = |number: usize| number.min(self.objects.len());
        *span.start() < self.times.end
            && self.times.start <= *span.end()
            && self.objects.contains_any_in_range(known(*objects.start() as usize)..known(*objects.end() as usize + 1))
    }

    #[inline]
    pub fn hides(&self, row: &Row, attrs: AttrsRef<'_>) -> bool {
        self.times.contains(&row.ts_ms)
            && self.objects.contains(row.object as usize)
            && self.condition.as_ref().is_none_or(|(condition, _)| attrs.pass(condition))
    }
}

/// In the order of their seals.
#[derive(Debug, Clone, Default)]
pub struct Masks(Arc<[Arc<Mask>]>);

impl FromIterator<Arc<Mask>> for Masks {
    fn from_iter<I: IntoIterator<Item = Arc<Mask>>>(masks: I) -> Self {
        Self(masks.into_iter().collect())
    }
}

impl Masks {
    pub fn all(&self) -> &[Arc<Mask>] {
        &self.0
    }

    pub fn with(&self, newest: Arc<Mask>) -> Self {
        self.0.iter().cloned().chain([newest]).collect()
    }

    /// What a segment that was made with regard to all of these says of itself.
    pub fn last_seal(&self) -> u32 {
        self.0.last().map_or(0, |mask| mask.seal)
    }

    /// Those that hide in the rows of this seal.
    #[inline]
    pub fn of_seal(&self, seal: u32) -> &[Arc<Mask>] {
        &self.0[self.0.partition_point(|mask| mask.seal < seal)..]
    }

    pub fn of_segment(&self, info: &SegmentInfo) -> Vec<Arc<Mask>> {
        let may_hide =
            |mask: &&Arc<Mask>| mask.may_hide(info.first_object..=info.last_object, info.first_ms..=info.last_ms);
        self.of_seal(info.masked_through + 1).iter().filter(may_hide).cloned().collect()
    }
}

#[inline]
pub fn need_attrs(masks: &[Arc<Mask>]) -> bool {
    masks.iter().any(|mask| mask.condition.is_some())
}

/// Drops the rows that any of the masks hides.
#[inline]
pub fn apply(masks: &[Arc<Mask>], Block { rows, attrs }: &mut Block) {
    for mask in masks {
        rows.retain(|row| !mask.hides(row, attrs.get(row.attrs)));
    }
}
