//! Hides the events that an erasure has chosen, until a rewrite or a sweep has removed them.
//!
//! Such an erasure ends with a seal, so the seal's number parts the events from before it and those after it. A mask hides
//! only in the rows up to its seal, and in the segments that were made without regard to it.
//!
//! A condition could be true of any event, so each mask would cost every read a test of every event. It is therefore narrowed
//! once, to the stretches of tracks in which it hides something, and those of all masks are indexed by object.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use hexwake_batch::{AttrsRef, Block, Row};
use hexwake_model::condition::Condition;
use hexwake_model::stored::{self, SegmentInfo};

use crate::{Error, Result};

/// As a mask's seal: it is not stored yet, and hides in the heads too.
pub const UNSEALED: u32 = u32::MAX;
/// A mask with more stays as wide as it was.
pub const MAX_STRETCHES: usize = 1 << 14;

/// An object, and some of its times.
pub type Stretch = (u32, Range<i64>);

#[derive(Debug, Clone)]
pub struct Mask {
    pub seal: u32,
    pub objects: FixedBitSet,
    pub times: Range<i64>,
    pub condition: Option<Condition>,
    /// Once it is narrowed: it hides nothing outside these. `None` if they are too many.
    pub stretches: OnceLock<Option<Vec<Stretch>>>,
}

impl Mask {
    pub fn new(seal: u32, objects: FixedBitSet, times: Range<i64>, condition: Option<Condition>) -> Self {
        let stretches = OnceLock::new();
        if condition.is_none() {
            let all = objects.ones().take(MAX_STRETCHES + 1).map(|object| (object as u32, times.clone()));
            stretches.get_or_init(|| Some(Vec::from_iter(all)).filter(|all| all.len() <= MAX_STRETCHES));
        }
        Self { seal, objects, times, condition, stretches }
    }

    pub fn load(seal: u32, stored::Mask { objects, from_ms, to_ms, condition }: stored::Mask) -> Result<Self> {
        let condition = (!condition.is_empty()).then(|| Condition::parse_stored(&condition)).transpose();
        let condition = condition.map_err(|_| Error::corrupt("an erasure cannot be read"))?;
        Ok(Self::new(seal, objects.into_iter().map(|number| number as usize).collect(), from_ms..to_ms, condition))
    }

    pub fn to_stored(&self) -> stored::Mask {
        stored::Mask {
            objects: self.objects.ones().map(|number| number as u32).collect(),
            from_ms: self.times.start,
            to_ms: self.times.end,
            condition: self.condition.as_ref().map_or("", Condition::text).into(),
        }
    }

    fn may_hide(&self, objects: &RangeInclusive<u32>, span: &RangeInclusive<i64>) -> bool {
        let known = |number: usize| number.min(self.objects.len());
        overlaps(span, &self.times)
            && self.objects.contains_any_in_range(known(*objects.start() as usize)..known(*objects.end() as usize + 1))
    }

    #[inline]
    pub fn hides(&self, row: &Row, attrs: AttrsRef<'_>) -> bool {
        self.times.contains(&row.ts_ms)
            && self.objects.contains(row.object as usize)
            && self.condition.as_ref().is_none_or(|condition| attrs.pass(condition))
    }
}

pub fn overlaps(span: &RangeInclusive<i64>, times: &Range<i64>) -> bool {
    *span.start() < times.end && times.start <= *span.end()
}

/// Each mask is known by its place among all.
#[derive(Debug, Default)]
struct Index {
    /// In the order of their objects.
    stretches: Vec<(Stretch, usize)>,
    /// Those that are not narrowed.
    wide: Vec<usize>,
}

/// In the order of their seals.
#[derive(Debug, Clone, Default)]
pub struct Masks(Arc<(Vec<Arc<Mask>>, OnceLock<Index>)>);

impl FromIterator<Arc<Mask>> for Masks {
    fn from_iter<I: IntoIterator<Item = Arc<Mask>>>(masks: I) -> Self {
        Self(Arc::new((masks.into_iter().collect(), OnceLock::new())))
    }
}

impl Masks {
    pub fn all(&self) -> &[Arc<Mask>] {
        &self.0.0
    }

    pub fn with(&self, newest: Arc<Mask>) -> Self {
        self.all().iter().cloned().chain([newest]).collect()
    }

    /// Those with these seals. Their index is made anew, so it has all that has been narrowed since.
    pub fn within(&self, seals: impl std::ops::RangeBounds<u32>) -> Self {
        self.all().iter().filter(|mask| seals.contains(&mask.seal)).cloned().collect()
    }

    /// What a segment that was made with regard to all of these says of itself.
    pub fn last_seal(&self) -> u32 {
        self.all().last().map_or(0, |mask| mask.seal)
    }

    /// Those that hide in the rows of this seal.
    #[inline]
    pub fn of_seal(&self, seal: u32) -> Hiding<'_> {
        Hiding { masks: self, first: self.all().partition_point(|mask| mask.seal < seal) }
    }

    /// From the first that may hide something in it.
    pub fn of_segment(&self, info: &SegmentInfo) -> Hiding<'_> {
        let (objects, span) = (info.first_object..=info.last_object, info.first_ms..=info.last_ms);
        let first =
            self.all().iter().position(|mask| mask.seal > info.masked_through && mask.may_hide(&objects, &span));
        Hiding { masks: self, first: first.unwrap_or(self.all().len()) }
    }

    fn index(&self) -> &Index {
        self.0.1.get_or_init(|| {
            let mut index = Index::default();
            for (place, mask) in self.all().iter().enumerate() {
                match mask.stretches.get() {
                    Some(Some(own)) => index.stretches.extend(own.iter().map(|stretch| (stretch.clone(), place))),
                    _ => index.wide.push(place),
                }
            }
            index.stretches.sort_by_key(|((object, _), _)| *object);
            index
        })
    }
}

/// The masks that hide in one row or segment.
#[derive(Clone, Copy)]
pub struct Hiding<'a> {
    masks: &'a Masks,
    first: usize,
}

impl<'a> Hiding<'a> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.first == self.masks.all().len()
    }

    /// Each mask that may hide an event of these objects within the span, with the times at which it may.
    fn near(
        self,
        objects: RangeInclusive<u32>,
        span: RangeInclusive<i64>,
    ) -> impl Iterator<Item = (&'a Mask, &'a Range<i64>)> {
        let (all, Index { stretches, wide }) = (self.masks.all(), self.masks.index());
        let own = &stretches[stretches.partition_point(|((object, _), _)| object < objects.start())..];
        let own = &own[..own.partition_point(|((object, _), _)| object <= objects.end())];
        let own_span = span.clone();
        let narrow = own.iter().filter(move |((_, times), place)| *place >= self.first && overlaps(&own_span, times));
        let wide = wide.iter().filter(move |place| **place >= self.first && all[**place].may_hide(&objects, &span));
        narrow
            .map(|((_, times), place)| (&*all[*place], times))
            .chain(wide.map(|place| (&*all[*place], &all[*place].times)))
    }

    /// False only if they hide no event of these objects within the span.
    #[inline]
    pub fn may_hide(self, objects: RangeInclusive<u32>, span: RangeInclusive<i64>) -> bool {
        !self.is_empty() && self.near(objects, span).next().is_some()
    }

    /// Drops the rows that they hide. Those must have their attributes.
    #[inline]
    pub fn apply(self, Block { rows, attrs }: &mut Block) {
        if self.is_empty() {
            return;
        }
        let (mut kept, mut start, mut near) = (0, 0, Vec::new());
        while let Some(&Row { object, ts_ms, .. }) = rows.get(start) {
            let own = rows[start..].iter().take_while(|row| row.object == object);
            let (end, first_ms, last_ms) = own.fold((start, ts_ms, ts_ms), |(end, first_ms, last_ms), row| {
                (end + 1, first_ms.min(row.ts_ms), last_ms.max(row.ts_ms))
            });
            near.clear();
            near.extend(self.near(object..=object, first_ms..=last_ms));
            for place in std::mem::replace(&mut start, end)..end {
                let row = rows[place];
                rows[kept] = row;
                let hides = |(mask, times): &(&Mask, &Range<i64>)| {
                    times.contains(&row.ts_ms) && mask.hides(&row, attrs.get(row.attrs))
                };
                kept += usize::from(!near.iter().any(hides));
            }
        }
        rows.truncate(kept);
    }
}
