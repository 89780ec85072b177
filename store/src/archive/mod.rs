//! Old segments in object storage. They are read in blocks, through a cache in memory.

mod bucket;
mod keeping;
mod owner;
mod unchecked;

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use metrics::counter;
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

pub use self::bucket::Bucket;
use self::bucket::UPLOAD_TIME;
pub use self::keeping::{Due, Uploads};
pub(crate) use self::keeping::{Holdings, LIST};
pub(crate) use self::owner::Owner;
use crate::{Cancel, Error, Result};

pub const REQUESTS: &str = "hexwake_archive_requests_total";
pub const DEFAULT_CACHE_MIB: u32 = 256;
/// A request for this much takes not much longer than one for a single byte.
const BLOCK_BYTES: usize = 1 << 20;
const MAX_FETCHES: usize = 32;
/// Shorter than a read's own time, so that the read can say what held it up.
const FETCH_TIME: Duration = Duration::from_secs(5);
/// For listing and deleting.
const CALL_TIME: Duration = Duration::from_secs(20);
/// Uploads, lists and deletes are made by threads with other work. After one has failed, they fail at once for this many times
/// as long as it took.
const BACKOFF: u32 = 4;
/// For this long after a fetch has failed, others fail at once.
const PAUSE: Duration = Duration::from_secs(2);
/// A writer waits no longer than this, and then leaves the archive alone for a while.
const WRITERS_TIME: Duration = Duration::from_millis(500);
const WRITERS_PAUSE: Duration = Duration::from_secs(10);
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);

static TRANSFERS: LazyLock<Runtime> = LazyLock::new(|| {
    let built = Builder::new_multi_thread().worker_threads(2).thread_name("archive").enable_all().build();
    built.expect("the system allows two more threads")
});

/// Who waits for a fetch.
#[derive(Clone, Default)]
pub(crate) struct Waiter {
    pub cancel: Cancel,
    pub is_writer: bool,
}

thread_local! {
    /// A segment's bytes are read many calls below the scan, and only an archived one needs to know of it.
    static WAITER: RefCell<Waiter> = RefCell::default();
}

impl Waiter {
    pub fn during<T>(self, read: impl FnOnce() -> T) -> T {
        WAITER.set(self);
        let _reset = ResetWaiter;
        read()
    }
}

struct ResetWaiter;

impl Drop for ResetWaiter {
    fn drop(&mut self) {
        WAITER.take();
    }
}

#[derive(Clone)]
struct BySize;

/// An object's path, and where the block ends in it.
type BlockKey = (Arc<str>, usize);

impl Weighter<BlockKey, Bytes> for BySize {
    fn weight(&self, (path, _): &BlockKey, block: &Bytes) -> u64 {
        (path.len() + block.len()) as u64
    }
}

#[derive(Default)]
struct Trouble {
    /// Each has a cause, and until when it is given without a new try.
    reads: Option<(Instant, String)>,
    others: Option<(Instant, String)>,
    too_slow_for_writers: Option<Instant>,
}

impl Trouble {
    fn of(&mut self, reads: bool) -> &mut Option<(Instant, String)> {
        if reads { &mut self.reads } else { &mut self.others }
    }
}

pub struct Archive {
    url: String,
    bucket: Bucket,
    /// The age at which a segment goes. Without one, the archive only serves what it has.
    after: Option<Duration>,
    blocks: Cache<BlockKey, Bytes, BySize>,
    fetches: Semaphore,
    trouble: Mutex<Trouble>,
}

impl fmt::Debug for Archive {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.url)
    }
}

impl Archive {
    pub fn new(url: &str, after: Option<Duration>, cache_bytes: usize) -> Result<Arc<Self>> {
        let bucket = Bucket::new(url).map_err(|why| Error::Refused(format!("cannot use the archive {url}: {why}")))?;
        // One shard, since a small cache holds only a few blocks.
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(1024).weight_capacity(cache_bytes as u64);
        let options = options.build().expect("both capacities are set");
        let blocks = Cache::with_options(options, BySize, Default::default(), Default::default());
        let (fetches, trouble) = (Semaphore::new(MAX_FETCHES), Mutex::default());
        Ok(Arc::new(Self { url: url.into(), bucket, after, blocks, fetches, trouble }))
    }

    fn error(&self, why: impl Display) -> Error {
        Error::Archive(format!("the archive {} failed: {why}", self.url))
    }

    /// Blocks until the call ends. It goes on if the waiter gives up, so a block that comes late is there the next time.
    fn wait<T: Send + 'static>(&self, call: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let (Waiter { cancel, is_writer }, started) = (WAITER.with_borrow(Waiter::clone), Instant::now());
        let (done, outcome) = mpsc::sync_channel(1);
        TRANSFERS.spawn(async move { done.send(call.await).is_ok() });
        loop {
            cancel.rest()?;
            match outcome.recv_timeout(CANCEL_INTERVAL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(self.error("a transfer panicked")),
                Err(RecvTimeoutError::Timeout) if is_writer && started.elapsed() > WRITERS_TIME => {
                    self.trouble.lock().too_slow_for_writers = Some(Instant::now());
                    return Err(self.error("it is slow"));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    async fn request<T>(
        &self,
        action: &'static str,
        time: Duration,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let (started, is_read) = (Instant::now(), action == "read");
        if let Some((_, why)) = self.trouble.lock().of(is_read).as_ref().filter(|(until, _)| started < *until) {
            return Err(self.error(why));
        }
        let outcome = tokio::time::timeout(time, request).await;
        let is_ok = matches!(outcome, Ok(Ok(_)));
        counter!(REQUESTS, "action" => action, "outcome" => if is_ok { "finished" } else { "failed" }).increment(1);
        let why = match outcome {
            Ok(Ok(answer)) => return Ok(answer),
            // That says nothing of the other objects.
            Ok(Err(object_store::Error::NotFound { path, .. })) => return Err(self.error(format!("it lacks {path}"))),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it did not answer within {} s", time.as_secs()),
        };
        let pause = if is_read { PAUSE } else { BACKOFF * started.elapsed() };
        *self.trouble.lock().of(is_read) = Some((Instant::now() + pause, why.clone()));
        Err(self.error(why))
    }

    fn block(self: &Arc<Self>, path: &Arc<str>, range: Range<usize>) -> Result<Bytes> {
        let key = (path.clone(), range.end);
        if let Some(block) = self.blocks.get(&key) {
            return Ok(block);
        }
        let is_too_slow = self.trouble.lock().too_slow_for_writers.is_some_and(|at| at.elapsed() < WRITERS_PAUSE);
        if is_too_slow && WAITER.with_borrow(|waiter| waiter.is_writer) {
            return Err(self.error("it is slow"));
        }
        let archive = self.clone();
        self.wait(async move {
            let fetch = async {
                let _permit = archive.fetches.acquire().await;
                let (Bucket { store, .. }, object) = (&archive.bucket, archive.bucket.key(&key.0));
                let fetched = store.get_range(&object, range.start as u64..range.end as u64);
                let block = archive.request("read", FETCH_TIME, fetched).await?;
                if block.len() == range.len() {
                    Ok(block)
                } else {
                    Err(archive.error(format!("{object} is cut short")))
                }
            };
            archive.blocks.get_or_insert_async(&key, fetch).await
        })
    }

    /// For a small object, which may be missing.
    fn get(self: &Arc<Self>, path: &str) -> Result<Option<Bytes>> {
        let (archive, key) = (self.clone(), self.bucket.key(path));
        self.wait(async move { archive.request("check", FETCH_TIME, archive.bucket.get(&key)).await })
    }

    fn put(self: &Arc<Self>, path: &str, bytes: Vec<u8>) -> Result<()> {
        let (archive, key) = (self.clone(), self.bucket.key(path));
        // In one piece, since S3 would keep the parts of a broken upload, and with them events that are later erased.
        self.wait(async move {
            archive.request("write", UPLOAD_TIME, archive.bucket.store.put(&key, bytes.into())).await.map(drop)
        })
    }

    fn list(self: &Arc<Self>, folder: &str) -> Result<Vec<String>> {
        let (archive, folder) = (self.clone(), folder.to_owned());
        self.wait(async move { archive.request("list", CALL_TIME, archive.bucket.list(&folder)).await })
    }

    fn delete(self: &Arc<Self>, path: &str) -> Result<()> {
        let (archive, key) = (self.clone(), self.bucket.key(path));
        self.wait(async move { archive.request("delete", CALL_TIME, archive.bucket.delete(&key)).await })
    }
}

/// One segment's bytes in the archive.
#[derive(Clone)]
pub(crate) struct Object {
    archive: Arc<Archive>,
    /// The tablet's folder, and then the name.
    path: Arc<str>,
    bytes: usize,
}

impl Object {
    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn read_at(&self, mut start: usize, mut buffer: &mut [u8]) -> Result<()> {
        if start + buffer.len() > self.bytes {
            return Err(Error::corrupt("the file is cut short"));
        }
        while !buffer.is_empty() {
            // Blocks are counted from the end, so that the footer comes in one.
            let end = self.bytes - (self.bytes - start - 1) / BLOCK_BYTES * BLOCK_BYTES;
            let block = self.archive.block(&self.path, end.saturating_sub(BLOCK_BYTES)..end)?;
            let (filled, rest) = buffer.split_at_mut(buffer.len().min(end - start));
            filled.copy_from_slice(&block[block.len() - (end - start)..][..filled.len()]);
            (start, buffer) = (start + filled.len(), rest);
        }
        Ok(())
    }

    pub fn reader(&self) -> impl Read {
        ObjectReader { object: self, at: 0 }
    }
}

impl Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.archive.url.trim_end_matches('/'), self.path)
    }
}

struct ObjectReader<'a> {
    object: &'a Object,
    at: usize,
}

impl Read for ObjectReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = buffer.len().min(self.object.bytes - self.at);
        self.object.read_at(self.at, &mut buffer[..bytes]).map_err(io::Error::other)?;
        self.at += bytes;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn any_range_of_an_object_comes_back_as_it_was_put() {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), rand_pcg::Pcg64::seed_from_u64(1));
        let archive = Archive::new(&format!("file://{}", dir.path().display()), None, 2 * BLOCK_BYTES).unwrap();
        for bytes in [1, BLOCK_BYTES, 3 * BLOCK_BYTES + 7] {
            let content = Vec::from_iter((0..bytes).map(|_| random.random::<u8>()));
            let object = Object { archive: archive.clone(), path: format!("folder/{bytes}").into(), bytes };
            archive.put(&object.path, content.clone()).unwrap();
            for start in (0..50).map(|_| random.random_range(0..bytes)).collect::<Vec<_>>() {
                let mut part = vec![0; random.random_range(0..=bytes - start)];
                object.read_at(start, &mut part).unwrap();
                assert!(part == content[start..][..part.len()]);
            }
            let mut whole = Vec::new();
            object.reader().read_to_end(&mut whole).unwrap();
            assert!(whole == content);
            assert!(object.read_at(bytes, &mut [0]).is_err());
        }
    }
}
