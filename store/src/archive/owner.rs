//! Keeps a copy of a store's directory from using the original's archive, where each would delete what the other needs.
//!
//! A copy of the files is known by its directory. A snapshot of the whole disk is not, so the owner also keeps raising a
//! count, on its disk and then in the archive. A store that finds a higher one there has a twin that has gone on without it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use hexwake_model::random_id;
use parking_lot::Mutex;

use super::{Archive, LIST};
use crate::manifest::tablet_name;
use crate::{Error, Result, write_durably};

/// Its first line says which directory it was written in. The second has the name of the count in the archive, and the count.
const OWNER: &str = "archive-owner";
/// A snapshot that is started sooner than this may become the owner, and the original then stops.
const INTERVAL: Duration = Duration::from_secs(10);

pub struct Owner {
    dir: PathBuf,
    /// The name and the count, from the first use of the archive on.
    count: Mutex<Option<(String, u64)>>,
    last_try: Mutex<Option<Instant>>,
}

/// A rename keeps it, and a copy does not. The time of birth comes first, since some file systems number their files anew at each mount.
fn identity(dir: &Path) -> Result<String> {
    let metadata = dir.metadata().map_err(Error::at(dir))?;
    let born =
        metadata.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok()).filter(|since| !since.is_zero());
    Ok(born.map_or_else(|| format!("inode {}\n", metadata.ino()), |since| format!("born {}\n", since.as_nanos())))
}

fn copied(dir: &Path) -> Error {
    Error::Copied(format!(
        "{} is a copy of a store with history in an archive, and each would delete what the other needs there. For a second \
         store, use hexwake backup and hexwake restore. If the other will never run again, remove {}",
        dir.display(),
        dir.join(OWNER).display()
    ))
}

impl Owner {
    /// Makes the store in `dir` the owner of what it has in an archive, or `will_archive` there, unless it is a copy of the owner.
    pub fn claim(dir: &Path, shards: u32, will_archive: bool) -> Result<Arc<Self>> {
        let has_archived = (0..shards).any(|shard| dir.join(tablet_name(shard)).join(LIST).exists());
        let (path, own) = (dir.join(OWNER), identity(dir)?);
        let written = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            text => Some(text.map_err(Error::at(&path))?),
        };
        let count = written.as_ref().and_then(|text| text.strip_prefix(&own));
        if written.is_some() && count.is_none() && has_archived {
            return Err(copied(dir));
        }
        if count.is_none() && (has_archived || will_archive) {
            write_durably(dir, OWNER, &own)?;
        }
        let parse = |(name, count): (&str, &str)| Some((name.into(), count.parse().ok()?));
        let count = count.and_then(|line| line.trim_end().split_once(' ')).and_then(parse);
        Ok(Arc::new(Self { dir: dir.into(), count: count.into(), last_try: Mutex::default() }))
    }

    pub fn is_due(&self) -> bool {
        self.last_try.lock().is_none_or(|at| at.elapsed() > INTERVAL)
    }

    /// Raises the count. Nothing in the archive may be changed unless this has just succeeded.
    pub fn renew(&self, archive: &Arc<Archive>) -> Result<()> {
        *self.last_try.lock() = Some(Instant::now());
        let mut own = self.count.lock();
        let (name, count) = own.get_or_insert_with(|| (format!("owners/{:016x}", random_id()), 0));
        let found = archive.get(name)?.and_then(|bytes| str::from_utf8(&bytes).ok()?.parse::<u64>().ok());
        if found > Some(*count) {
            return Err(copied(&self.dir));
        }
        *count += 1;
        write_durably(&self.dir, OWNER, format!("{}{name} {count}\n", identity(&self.dir)?))?;
        // A full archive refuses even this, and must still be cleared.
        if let Err(error) = archive.put(name, count.to_string().into()) {
            tracing::warn!("a snapshot of this store could take its archive over, because {error}");
        }
        Ok(())
    }
}
