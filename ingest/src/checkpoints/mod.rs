//! Checkpoints in object storage.
//!
//! ```text
//! CLUSTER/tablet-003/checkpoints/NUMBER          the list of its files
//! CLUSTER/tablet-003/files/NUMBER-HASH           a file, by its content, and the checkpoint that first had it
//! ```
//!
//! Checkpoint N + 1 is written only if none has that number, and takes files only from N or from its own uploads.
//! So a writer that was paused for any length of time can neither replace a newer checkpoint nor remove its files.
//! The same holds for segments in the archive, which it may also take from N - 1.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use futures_util::TryStreamExt;
use hexwake_model::stored::{Checkpoint, CheckpointFile, Offset};
use hexwake_store::archive::Bucket;
use object_store::path::Path as Key;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode};
use prost::Message;
use tokio::runtime::Handle;
use xxhash_rust::xxh3::Xxh3Default;

/// The one before the newest is there for when the newest is damaged, and for nodes that are a little behind.
pub const KEPT: usize = 2;
const CHUNK_BYTES: u64 = 8 << 20;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The hashes of a tablet's files, by inode, size and time of change.
pub type Hashes = HashMap<(u64, u64, i64, i64), String>;

#[derive(Debug, Clone)]
pub struct Checkpoints {
    bucket: Bucket,
    cluster: String,
    runtime: Handle,
}

/// What a tablet's kept checkpoints have in the archive.
#[derive(Debug, Default, PartialEq)]
pub struct Archived {
    /// The newest checkpoint's. It is 0 if there is none.
    pub number: u64,
    /// Without any that can be read, the rest says nothing.
    pub has_whole: bool,
    pub in_newest: BTreeSet<String>,
    pub in_any: BTreeSet<String>,
}

/// The number of the checkpoint that a name starts with.
fn number_in(name: &str) -> Option<u64> {
    name.split('-').next()?.parse().ok()
}

fn hash_of(path: &Path) -> std::io::Result<String> {
    let mut hasher = Xxh3Default::new();
    std::io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(format!("{:032x}", hasher.digest128()))
}

async fn upload_parts(file: &File, upload: &mut dyn MultipartUpload) -> Outcome<()> {
    loop {
        let mut chunk = Vec::new();
        if file.take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            upload.complete().await?;
            return Ok(());
        }
        upload.put_part(chunk.into()).await?;
    }
}

impl Checkpoints {
    /// `url` is `file:///DIR` or `s3://BUCKET/PREFIX`. Call it within the runtime that is to do the transfers.
    pub fn new(url: &str, cluster: &str) -> Outcome<Self> {
        Ok(Self { bucket: Bucket::new(url)?, cluster: cluster.into(), runtime: Handle::current() })
    }

    fn path(&self, shard: u32, rest: &str) -> String {
        format!("{}/tablet-{shard:03}/{rest}", self.cluster)
    }

    fn key(&self, shard: u32, rest: &str) -> Key {
        self.bucket.key(&self.path(shard, rest))
    }

    async fn list(&self, shard: u32, folder: &str) -> Outcome<Vec<(u64, Key)>> {
        let objects: Vec<_> = self.bucket.store.list(Some(&self.key(shard, folder))).try_collect().await?;
        let mut objects: Vec<_> = objects
            .into_iter()
            .filter_map(|object| Some((number_in(object.location.filename()?)?, object.location)))
            .collect();
        objects.sort_by(|a, b| b.cmp(a));
        Ok(objects)
    }

    /// A damaged one has no files.
    async fn get_any(&self, key: &Key) -> Outcome<Checkpoint> {
        Ok(Checkpoint::decode(self.bucket.store.get(key).await?.bytes().await?).unwrap_or_default())
    }

    async fn get(&self, key: &Key) -> Outcome<Checkpoint> {
        Ok(Some(self.get_any(key).await?)
            .filter(|checkpoint| !checkpoint.files.is_empty())
            .ok_or_else(|| format!("{key} is damaged"))?)
    }

    pub(super) fn archived(&self, shard: u32) -> Outcome<Archived> {
        self.runtime.block_on(async {
            let mut archived = Archived::default();
            for (number, key) in self.list(shard, "checkpoints").await?.iter().take(KEPT).rev() {
                let checkpoint = self.get_any(key).await?;
                archived.number = *number;
                if !checkpoint.files.is_empty() {
                    archived.has_whole = true;
                    archived.in_newest = checkpoint.archived.into_iter().collect();
                    archived.in_any.extend(archived.in_newest.clone());
                }
            }
            Ok(archived)
        })
    }

    /// Adds the files in `dir` as the checkpoint that follows the one of number `after`. Returns the bytes that it uploaded,
    /// or `None` if that one has come further.
    pub(super) fn add(
        &self,
        (shard, after): (u32, u64),
        dir: &Path,
        Checkpoint { feed, archived, .. }: Checkpoint,
        hashes: &mut Hashes,
    ) -> Outcome<Option<u64>> {
        self.runtime.block_on(async {
            let (number, newest) = match self.list(shard, "checkpoints").await?.first() {
                Some((number, key)) => (number + 1, self.get_any(key).await?),
                None => (1, Checkpoint::default()),
            };
            if number != after + 1 {
                return Err("another node has just taken a checkpoint".into());
            }
            match (newest.feed, feed) {
                (Some(_), None) => {
                    return Err("it has checkpoints of a cluster of this name already: choose another name".into());
                }
                (Some(theirs), Some(ours)) if theirs.log == ours.log && theirs.next > ours.next => return Ok(None),
                _ => {}
            }
            // A file that has gone from the storage must not be handed down from checkpoint to checkpoint.
            let stored: Vec<_> = self.bucket.store.list(Some(&self.key(shard, "files"))).try_collect().await?;
            let sizes: HashMap<_, _> =
                stored.iter().filter_map(|file| Some((file.location.filename()?, file.size))).collect();
            let (known, mut files, mut uploaded) = (std::mem::take(hashes), Vec::new(), 0);
            for file in fs::read_dir(dir)? {
                let (file, path) = file.map(|file| (file.file_name(), file.path()))?;
                let meta = path.metadata()?;
                let identity = (meta.ino(), meta.len(), meta.mtime(), meta.mtime_nsec());
                let hash = known.get(&identity).cloned().map_or_else(|| hash_of(&path), Ok)?;
                if hexwake_store::backup::is_immutable(&path) {
                    hashes.insert(identity, hash.clone());
                }
                let is_same = |entry: &&CheckpointFile| {
                    entry.object.ends_with(&hash) && sizes.get(&*entry.object) == Some(&meta.len())
                };
                let object = match newest.files.iter().find(is_same) {
                    Some(entry) => entry.object.clone(),
                    None => {
                        let object = format!("{number}-{hash}");
                        self.upload(&path, self.key(shard, &format!("files/{object}"))).await?;
                        uploaded += meta.len();
                        object
                    }
                };
                files.push(CheckpointFile { name: file.to_string_lossy().into(), object });
            }
            let (key, list) = (
                self.key(shard, &format!("checkpoints/{number}")),
                Checkpoint { feed, files, archived }.encode_to_vec(),
            );
            self.bucket.store.put_opts(&key, list.into(), PutMode::Create.into()).await?;
            Ok(Some(uploaded))
        })
    }

    async fn upload(&self, path: &Path, key: Key) -> Outcome<()> {
        let file = File::open(path)?;
        if file.metadata()?.len() <= CHUNK_BYTES {
            self.bucket.store.put(&key, fs::read(path)?.into()).await?;
            return Ok(());
        }
        let mut upload = self.bucket.store.put_multipart(&key).await?;
        let uploaded = upload_parts(&file, &mut *upload).await;
        if uploaded.is_err() {
            // S3 would keep the parts, unseen, and with them events that are later erased.
            let _ = upload.abort().await;
        }
        uploaded
    }

    /// Removes the old checkpoints. Returns the offset in the feed that those which are left all have.
    pub(super) fn prune(&self, shard: u32) -> Outcome<Option<Offset>> {
        self.runtime.block_on(async {
            let mut kept = self.list(shard, "checkpoints").await?;
            let old = kept.split_off(KEPT.min(kept.len()));
            let (mut needed, mut oldest) = (HashSet::new(), None);
            for (_, key) in &kept {
                let checkpoint = self.get(key).await?;
                needed.extend(checkpoint.files.into_iter().map(|entry| entry.object));
                oldest = checkpoint.feed;
            }
            // A file with a higher number belongs to a checkpoint that is being written.
            let spare = |(number, key): &(u64, Key)| {
                kept.first().is_some_and(|newest| *number <= newest.0)
                    && !needed.contains(key.filename().unwrap_or_default())
            };
            for (_, key) in old.into_iter().chain(self.list(shard, "files").await?.into_iter().filter(spare)) {
                self.bucket.delete(&key).await?;
            }
            if let Some((newest, _)) = kept.first() {
                let is_old = |name: &str| number_in(name).is_some_and(|number| number <= *newest);
                self.bucket.remove_broken_uploads(&self.path(shard, "files"), is_old)?;
            }
            Ok(oldest.filter(|_| kept.len() == KEPT))
        })
    }

    /// Makes `dir` the newest checkpoint that is whole. Returns false if the tablet has none at all.
    ///
    /// It keeps the right files that are there already, so that a slow restore can outrun new checkpoints.
    pub(super) fn restore(&self, shard: u32, dir: &Path) -> Outcome<bool> {
        self.runtime.block_on(async {
            let mut outcome = Ok(false);
            for (_, key) in self.list(shard, "checkpoints").await?.iter().take(KEPT) {
                match self.download(shard, key, dir).await {
                    Ok(()) => return Ok(true),
                    Err(error) => {
                        tracing::warn!("cannot restore {key}: {error}");
                        outcome = outcome.and(Err(error));
                    }
                }
            }
            outcome
        })
    }

    async fn download(&self, shard: u32, key: &Key, dir: &Path) -> Outcome<()> {
        let files = self.get(key).await?.files;
        fs::create_dir_all(dir)?;
        for file in fs::read_dir(dir)? {
            let file = file?;
            let entry = files.iter().find(|entry| *entry.name == file.file_name());
            if !entry.is_some_and(|entry| hash_of(&file.path()).is_ok_and(|hash| entry.object.ends_with(&hash))) {
                fs::remove_file(file.path())?;
            }
        }
        for CheckpointFile { name, object } in files {
            let path = dir.join(Path::new(&name).file_name().ok_or("a file has no name")?);
            if path.exists() {
                File::open(path)?.sync_all()?;
                continue;
            }
            let mut chunks = self.bucket.store.get(&self.key(shard, &format!("files/{object}"))).await?.into_stream();
            let mut file = File::create(&path)?;
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk)?;
            }
            file.sync_all()?;
            if !object.ends_with(&hash_of(&path)?) {
                return Err(format!("its file {object} is damaged").into());
            }
        }
        Ok(File::open(dir)?.sync_all()?)
    }
}

#[cfg(test)]
mod tests;
