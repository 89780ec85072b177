//! The erasures that a tablet has yet to catch up with. While it replays, they keep their events out.

use foldhash::HashMap;
use hexwake_model::{EventRef, Offsets, Partition};

use crate::Erasure;

#[derive(Default)]
pub struct Pending(HashMap<u64, Vec<(Erasure, Offsets)>>);

impl Pending {
    pub fn add(&mut self, erasure: Erasure, applied: &Offsets) {
        let offsets = Offsets::from_wire(&erasure.offsets);
        if !applied.reach(&offsets) {
            self.0.entry(erasure.object_hash).or_default().push((erasure, offsets));
        }
    }

    #[inline]
    pub fn covers<'a>(
        &self,
        event: impl Fn() -> EventRef<'a>,
        object_hash: u64,
        partition: Partition,
        offset: i64,
    ) -> bool {
        let covers = |(erasure, offsets): &(Erasure, Offsets)| {
            Some(offset) < offsets.get(partition) && erasure.is_of(event().kind, event().id)
        };
        self.0.get(&object_hash).is_some_and(|erasures| erasures.iter().any(covers))
    }

    pub fn forget_passed(&mut self, applied: &Offsets) {
        self.0.retain(|_, erasures| erasures.iter().any(|(_, offsets)| !applied.reach(offsets)));
        self.0.shrink_to_fit();
    }
}
