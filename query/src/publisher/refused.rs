//! The invalid events of refused writes. They never reach ingest, and a tracker shows its errors to nobody.

use std::collections::VecDeque;

use hexwake_model::time::now_ms;
use hexwake_model::wire::{REJECTIONS_KEPT, REJECTIONS_PER_RECORD, Rejection};
use parking_lot::Mutex;

use crate::params::Route;
use crate::problem::InvalidEvent;

#[derive(Default)]
pub struct Refused(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    count: u64,
    newest_first: VecDeque<Rejection>,
}

impl Refused {
    /// `errors` are the first of the body's `count` invalid events.
    pub fn note(&self, count: usize, errors: &[InvalidEvent], body: &[u8]) {
        let mut seen = self.0.lock();
        seen.count += count as u64;
        for InvalidEvent { index, cause, detail } in errors.iter().take(REJECTIONS_PER_RECORD) {
            seen.newest_first.truncate(REJECTIONS_KEPT - 1);
            seen.newest_first.push_front(Rejection {
                seen_ms: now_ms(),
                topic: Route::Write.path().into(),
                partition: -1,
                offset: *index as i64,
                cause: (*cause).into(),
                detail: detail.clone(),
                excerpt: Rejection::excerpt_of(body),
            });
        }
    }

    pub fn count(&self) -> u64 {
        self.0.lock().count
    }

    pub fn recent(&self) -> Vec<Rejection> {
        self.0.lock().newest_first.iter().cloned().collect()
    }
}
