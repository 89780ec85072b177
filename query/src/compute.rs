//! Work that would hold up other requests.

/// A request of this size takes long enough to parse that other requests would notice.
pub const HEAVY_BYTES: usize = 16 << 10;

/// Runs `work` without holding up the other requests of this thread, if it is `heavy` enough to matter.
pub fn compute<T>(heavy: bool, work: impl FnOnce() -> T) -> T {
    if heavy { tokio::task::block_in_place(work) } else { work() }
}
