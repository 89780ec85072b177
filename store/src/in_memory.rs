//! Tries a read on a thread that must not wait. Waking another costs more than a small read does.

use std::cell::Cell;
use std::fs::File;
use std::io::IoSliceMut;
use std::time::Instant;

use hexwake_model::wire::Answer;
use rustix::io::{ReadWriteFlags, preadv2};

use crate::{Cancel, Error, Read, Result, Tablet};

thread_local! {
    /// Files are read many calls below the scan, and only those calls need to know.
    static IS_TRYING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread must give up rather than wait for a disk.
pub(crate) fn is_trying() -> bool {
    IS_TRYING.get()
}

/// Fills the buffer if the kernel has all its bytes in memory.
pub(crate) fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> Result<()> {
    let wanted = buffer.len();
    let read = preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT);
    if read == Ok(wanted) { Ok(()) } else { Err(Error::Cancelled) }
}

struct Trying;

impl Drop for Trying {
    fn drop(&mut self) {
        IS_TRYING.set(false);
    }
}

impl Tablet {
    /// The same as [`Self::read`], if all that it needs is in memory and it ends in time. A failure gives `None` too,
    /// and the ordinary read then says what it is.
    pub fn read_in_memory(&self, read: &Read, deadline: Instant) -> Option<Answer> {
        // The writer holds this for a whole batch.
        drop(self.objects.try_read_until(deadline)?);
        IS_TRYING.set(true);
        let _trying = Trying;
        self.read(read, &Cancel::at(deadline)).ok()
    }
}
