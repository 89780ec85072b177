//! Segments: the immutable files that hold all but a tablet's newest events. `format::segment` has their bytes.

mod cache;
mod damage;
mod filter;
mod index;
mod reader;
mod writer;

use std::fs::File;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use hexwake_geo::Rect;
use hexwake_model::stored::SegmentInfo;

pub use self::cache::IndexCache;
use self::cache::Piece;
pub use self::damage::read_damaged_segment;
pub use self::filter::Filter;
use self::index::Content;
pub use self::index::{Index, Runs};
pub use self::reader::{Needs, RunReader};
pub use self::writer::{SegmentWriter, Tools};
use crate::archive::Object;
use crate::format::segment::MAX_EVENTS;
use crate::{Error, Result};

pub const EXTENSION: &str = "seg";

/// How large things grow. Tests make them small.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    /// A batch of this size is flushed at once, in place of being logged.
    pub unlogged_bytes: usize,
    pub page_runs: usize,
    pub part_events: u64,
    /// A file ends at this size, which bounds the work of an erasure and the memory of an upload.
    pub file_bytes: u64,
    /// A sequence of segments with this many events is merged no more.
    pub settled_events: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            unlogged_bytes: 4 << 20,
            page_runs: 256,
            part_events: MAX_EVENTS as u64,
            file_bytes: 128 << 20,
            settled_events: 32 << 20,
        }
    }
}

/// A view holds its segments, and a file stays until the last view with it has gone.
pub struct Segment {
    pub info: SegmentInfo,
    path: PathBuf,
    cache: Arc<IndexCache>,
    cache_key: u64,
    /// Whether the tablet's state lists it. If not, its file is removed when this is dropped.
    listed: AtomicBool,
    /// Set once it has left the disk.
    archived: OnceLock<Object>,
}

pub fn path_of(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:06}.{EXTENSION}"))
}

/// Of a segment or a part. So are the next three.
pub fn bounds_of(info: &SegmentInfo) -> Rect {
    Rect { south: info.south, west: info.west, north: info.north, east: info.east }
}

pub fn span_of(info: &SegmentInfo) -> RangeInclusive<i64> {
    info.first_ms..=info.last_ms
}

pub fn kinds_of(info: &SegmentInfo) -> impl Iterator<Item = u16> {
    info.kinds.iter().map(|kind| *kind as u16)
}

/// Those of these objects, which are in order, that it may have.
pub fn objects_in<'a>(info: &SegmentInfo, objects: &'a [u32]) -> &'a [u32] {
    let objects = &objects[objects.partition_point(|object| *object < info.first_object)..];
    &objects[..objects.partition_point(|object| *object <= info.last_object)]
}

impl Segment {
    pub fn new(dir: &Path, info: SegmentInfo, cache: &Arc<IndexCache>, listed: bool) -> Self {
        let cache_key = cache.new_key();
        let (path, archived) = (path_of(dir, info.number), OnceLock::new());
        Self { path, info, cache: cache.clone(), cache_key, listed: listed.into(), archived }
    }

    pub fn archived(&self) -> Option<&Object> {
        self.archived.get()
    }

    /// Its file may be removed after this. The reads that have it open go on.
    pub fn set_archived(&self, object: Object) {
        let _ = self.archived.set(object);
        self.cache.remove(self.cache_key, Piece::File);
    }

    fn open(&self) -> Result<Content> {
        let file = File::open(&self.path);
        match (self.archived(), file) {
            (Some(object), _) => Ok(Content::Archived(object.clone())),
            (None, Ok(file)) => Ok(Content::File(file, self.path.clone())),
            (None, Err(error)) if error.kind() == ErrorKind::NotFound => Err(Error::corrupt("the file is missing")),
            (None, Err(error)) => Err(Error::at(&self.path)(error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn set_listed(&self, listed: bool) {
        self.listed.store(listed, Ordering::Relaxed);
    }

    pub fn span(&self) -> RangeInclusive<i64> {
        span_of(&self.info)
    }

    pub fn parts(&self) -> &[SegmentInfo] {
        if self.info.parts.is_empty() { std::slice::from_ref(&self.info) } else { &self.info.parts }
    }

    /// Opens one of its parts for `read`. Any damage that is found is reported with the file's name.
    pub fn read<T>(&self, part: &SegmentInfo, read: impl FnOnce(&Index<'_>) -> Result<T>) -> Result<T> {
        read(&Index::new(self, part)).map_err(|error| self.blame(error))
    }

    /// The same for each of its parts.
    pub fn read_all(&self, mut read: impl FnMut(&Index<'_>) -> Result<()>) -> Result<()> {
        self.parts().iter().try_for_each(|part| self.read(part, &mut read))
    }

    /// Finds a file that is missing or cut short, without reading it.
    pub fn check_size(&self) -> Result<()> {
        let flaw = match self.path.metadata() {
            _ if self.archived().is_some() => return Ok(()),
            Ok(file) if file.len() == self.info.file_bytes => return Ok(()),
            Ok(_) => "the file has the wrong size",
            Err(error) if error.kind() == ErrorKind::NotFound => "the file is missing",
            Err(error) => return Err(Error::at(&self.path)(error)),
        };
        Err(self.blame(Error::corrupt(flaw)))
    }

    pub fn blame(&self, error: Error) -> Error {
        match error {
            // A static message lacks the file's name, so add it. An owned one has it.
            Error::Corrupt(std::borrow::Cow::Borrowed(flaw)) => {
                let place = self.archived().map_or_else(|| self.path.display().to_string(), Object::to_string);
                Error::Corrupt(format!("in {place}, {flaw}").into())
            }
            other => other,
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.cache.remove(self.cache_key, Piece::File);
        if !*self.listed.get_mut() {
            self.cache.remove_all(self.cache_key);
            // One that is left behind is removed when the tablet is next opened.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
