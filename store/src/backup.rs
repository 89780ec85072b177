//! A backup is a store's directory. It travels as a tar archive.
//!
//! The manifest is always finished last, so a copy that broke off is never taken for a store.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use hexwake_model::Offsets;
use rocksdb::checkpoint::Checkpoint;

use crate::archive::{LIST, Uploads};
use crate::manifest::{self, tablet_name};
use crate::segment::{Segment, path_of};
use crate::{Error, Result, Tablet};

/// Where the checkpoints wait to be sent, inside the store so that they can be hard links.
pub(crate) const STAGE: &str = "backup.tmp";

/// This file is in a store that may still hold objects which were erased after its backup was taken.
pub const FROM_BACKUP: &str = "from-backup";

/// What a checkpoint has.
pub struct Staged {
    /// At least these.
    pub offsets: Offsets,
    /// The names of its segments in the archive.
    pub archived: Vec<String>,
}

impl Tablet {
    /// Makes a new directory with hard links to all that is sealed, and a list of what is archived or among the `uploads`.
    pub fn checkpoint(&self, dir: &Path, uploads: &Uploads) -> Result<Staged> {
        let (offsets, archived) = self.link(dir, uploads)?;
        Ok(Staged { offsets, archived: self.write_list(dir, &archived, uploads)? })
    }

    /// Returns the offsets, and the segments that it has left out since they are in the archive.
    fn link(&self, dir: &Path, uploads: &Uploads) -> Result<(Offsets, Vec<Arc<Segment>>)> {
        // So that the state in the checkpoint lists just these segments.
        let _committing = self.committing.lock();
        let view = self.view();
        Checkpoint::new(&self.db)?.create_checkpoint(dir)?;
        let (archived, local): (Vec<_>, _) =
            view.segments.iter().cloned().partition(|segment| uploads.object_of(segment).is_some());
        for segment in local {
            segment.check_size()?;
            fs::hard_link(segment.path(), path_of(dir, segment.info.number)).map_err(Error::at(segment.path()))?;
        }
        Ok((Offsets::from_stored(&view.sealed.offsets), archived))
    }
}

/// Writes checkpoints of the tablets of the store in `dir`. One thread at a time may.
///
/// Unless it is the `last`, the archive is left open, so that those of several nodes can follow each other.
pub fn write_archive(dir: &Path, tablets: &[Arc<Tablet>], last: bool, out: impl Write) -> Result<()> {
    let stage = dir.join(STAGE);
    let written = archive(dir, &stage, tablets, last, out);
    written.and(fs::remove_dir_all(&stage).map_err(Error::at(&stage)))
}

fn archive(dir: &Path, stage: &Path, tablets: &[Arc<Tablet>], last: bool, mut out: impl Write) -> Result<()> {
    fs::create_dir(stage).map_err(Error::at(stage))?;
    let mut archived = Vec::new();
    for tablet in tablets {
        let name = tablet_name(tablet.shard());
        let (_, segments) = tablet.link(&stage.join(&name), &Uploads::default())?;
        archived.extend(segments.into_iter().map(|segment| (path_of(Path::new(&name), segment.info.number), segment)));
    }
    // Dropping it would end the archive.
    let mut archive = std::mem::ManuallyDrop::new(tar::Builder::new(&mut out));
    archive.sparse(false);
    let mut pack = || {
        for name in tablets.iter().map(|tablet| tablet_name(tablet.shard())) {
            archive.append_dir_all(&name, stage.join(&name))?;
        }
        // A backup needs nothing of the archive, whose objects a later sweep may delete.
        for (path, segment) in &archived {
            let mut header = tar::Header::new_gnu();
            header.set_size(segment.info.file_bytes);
            header.set_mode(0o644);
            archive.append_data(&mut header, path, segment.archived().expect("it was left out for that").reader())?;
        }
        if last {
            archive.append_path_with_name(dir.join(manifest::NAME), manifest::NAME)?;
            archive.finish()?;
        }
        archive.get_mut().flush()
    };
    pack().map_err(Error::at(stage))
}

/// Unpacks what [`write_archive`] wrote into a new or empty directory.
pub fn unpack(archive: impl Read, to: &Path) -> Result<()> {
    fill(to, || {
        let mut layout = Err(Error::Refused("the backup broke off before its end: try again".into()));
        for entry in tar::Archive::new(archive).entries().map_err(Error::at(to))? {
            let mut entry = entry.map_err(Error::at(to))?;
            if *entry.path_bytes() == *manifest::NAME.as_bytes() {
                layout = manifest::parse(&io::read_to_string(entry.take(4096)).map_err(Error::at(to))?);
            } else if entry.header().entry_type().is_file() {
                entry.unpack_in(to).map_err(Error::at(to))?;
            }
        }
        layout
    })
}

/// Copies the backup in `from` into a new or empty directory.
pub fn restore(from: &Path, to: &Path) -> Result<()> {
    let (layout, _lock) = manifest::read_existing(from)?;
    fill(to, || {
        for name in (0..layout.shards).map(tablet_name) {
            let (source, target) = (from.join(&name), to.join(&name));
            // Each of the two stores would delete what the other needs.
            if source.join(LIST).exists() {
                let why = "is a store with history in an archive, and not a backup: take one with hexwake backup";
                return Err(Error::Refused(format!("{} {why}", from.display())));
            }
            fs::create_dir(&target).map_err(Error::at(&target))?;
            for file in fs::read_dir(&source).map_err(Error::at(&source))? {
                let file = file.map_err(Error::at(&source))?;
                fs::copy(file.path(), target.join(file.file_name())).map_err(Error::at(&file.path()))?;
            }
        }
        Ok(layout)
    })
}

/// Has `write_tablets` fill a directory, and makes that a store once it is on disk. A failure leaves it empty.
pub(crate) fn fill(dir: &Path, write_tablets: impl FnOnce() -> Result<hexwake_model::Layout>) -> Result<()> {
    check_empty(dir)?;
    fs::create_dir_all(dir).map_err(Error::at(dir))?;
    let marked =
        manifest::write_unfinished(dir).and_then(|()| fs::write(dir.join(FROM_BACKUP), "").map_err(Error::at(dir)));
    let filled = marked.and_then(|()| write_tablets()).and_then(|layout| {
        sync_tree(dir).map_err(Error::at(dir))?;
        manifest::write(dir, layout)
    });
    if filled.is_err() {
        (0..256).for_each(|shard| drop(fs::remove_dir_all(dir.join(tablet_name(shard)))));
        let _ = [FROM_BACKUP, manifest::NAME].map(|name| fs::remove_file(dir.join(name)));
    }
    filled
}

pub fn check_empty(dir: &Path) -> Result<()> {
    // The root of a file system of its own is as good as empty.
    if fs::read_dir(dir).into_iter().flatten().flatten().all(|file| file.file_name() == "lost+found") {
        return Ok(());
    }
    Err(Error::Refused(format!("{} is not empty: choose a new directory, or move this one away", dir.display())))
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        let mut inner =
            fs::read_dir(path)?.filter(|file| !file.as_ref().is_ok_and(|file| file.file_name() == "lost+found"));
        inner.try_for_each(|file| sync_tree(&file?.path()))?;
    }
    File::open(path)?.sync_all()
}

/// Whether a file of a tablet never changes once it is written, so that checkpoints can share it.
pub fn is_immutable(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sst" || extension == crate::segment::EXTENSION)
}
