//! Moves a tablet's segments to the archive, and deletes there what nothing needs any more.
//!
//! A file beside the segments lists those that are archived. It is not in RocksDB, so that a cluster can put a list in a
//! checkpoint first, and act on it only once that checkpoint counts. An object's name starts with the number of the
//! checkpoint that first has it, which is 0 on one machine.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hexwake_model::random_id;
use hexwake_model::stored::{ArchiveList, ArchivedSegment};
use prost::Message;

use super::{Archive, Object, Owner, Waiter};
use crate::segment::Segment;
use crate::{Error, Result, Tablet, write_durably};

pub const LIST: &str = "archived";
/// Merging and late events may still replace a segment that is newer than this, whatever its events' age.
const SETTLING: Duration = Duration::from_secs(3600);
/// A smaller one, as of broken clocks, waits to be merged for as long as events wait to be archived.
const MIN_EVENTS: u64 = 32 << 10;
/// One round takes no more, so that it holds up no other work for long.
const ROUND_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Holdings {
    archive: Option<Arc<Archive>>,
    /// Empty until the first upload.
    folder: String,
    /// A read or a backup may still hold one that the tablet no longer lists.
    segments: Vec<Weak<Segment>>,
    /// `None` in a cluster, whose checkpoints say who may change what.
    pub owner: Option<Arc<Owner>>,
}

impl Holdings {
    /// Finds the objects of those `segments` whose files are gone. `archive_at` is given the URL that they were sent to.
    pub fn load(
        dir: &Path,
        segments: &[Arc<Segment>],
        archive_at: impl FnOnce(Option<&str>) -> Result<Option<Arc<Archive>>>,
    ) -> Result<Self> {
        let ArchiveList { url, folder, segments: listed } = match fs::read(dir.join(LIST)) {
            Err(error) if error.kind() == ErrorKind::NotFound => ArchiveList::default(),
            bytes => ArchiveList::decode(&bytes.map_err(Error::at(&dir.join(LIST)))?[..])
                .map_err(|_| Error::corrupt("its list of archived segments cannot be read"))?,
        };
        let archive = archive_at((!url.is_empty()).then_some(&url))?;
        let names: HashMap<_, _> = listed.into_iter().map(|entry| (entry.number, entry.name)).collect();
        let mut holdings = Self { archive, folder, ..Self::default() };
        // A file counts before the list, since a new segment may have the number of one that is gone.
        for segment in segments.iter().filter(|segment| !segment.path().exists()) {
            if let Some((archive, name)) = holdings.archive.as_ref().zip(names.get(&segment.info.number)) {
                segment.set_archived(object(archive, &holdings.folder, name, segment));
                holdings.segments.push(Arc::downgrade(segment));
            }
        }
        Ok(holdings)
    }
}

fn object(archive: &Arc<Archive>, folder: &str, name: &str, segment: &Segment) -> Object {
    Object {
        archive: archive.clone(),
        path: format!("{folder}/{name}").into(),
        bytes: segment.info.file_bytes as usize,
    }
}

/// Which of the segments that are old enough go to the archive.
#[derive(Debug, Clone, Copy)]
pub struct Due {
    pub now_ms: i64,
    /// Also those that have only just been written.
    pub all: bool,
}

/// Segments that are in the archive, and so far on the disk too.
#[derive(Default)]
pub struct Uploads {
    folder: String,
    objects: Vec<(Arc<Segment>, Object)>,
}

impl Uploads {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.objects.iter().map(|(_, object)| object.name())
    }

    pub(crate) fn object_of<'a>(&'a self, segment: &'a Arc<Segment>) -> Option<&'a Object> {
        let uploaded = || self.objects.iter().find(|(own, _)| Arc::ptr_eq(own, segment)).map(|(_, object)| object);
        segment.archived().or_else(uploaded)
    }
}

impl Tablet {
    /// The names of its objects in the archive.
    pub fn archived(&self) -> BTreeSet<String> {
        self.view().segments.iter().filter_map(|segment| Some(segment.archived()?.name().into())).collect()
    }

    pub fn archived_bytes(&self) -> u64 {
        self.view().segments.iter().filter_map(|segment| Some(segment.archived()?.bytes as u64)).sum()
    }

    pub fn has_archive(&self) -> bool {
        self.holdings.lock().archive.is_some()
    }

    /// The oldest first.
    fn due_segments(&self, Due { now_ms, all }: Due) -> Vec<Arc<Segment>> {
        let (after, view) = (self.holdings.lock().archive.as_ref().and_then(|archive| archive.after), self.view());
        // Repeats that are yet to be dropped must stay where that is done.
        let Some(after) = after.filter(|_| view.sealed.unchecked.is_empty()) else { return Vec::new() };
        let has_settled = |segment: &Segment| {
            let age = segment.path().metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
            age >= Some(if segment.info.events < MIN_EVENTS { after } else { after.min(SETTLING) })
        };
        let is_due = |segment: &&Arc<Segment>| {
            segment.archived().is_none()
                && segment.info.last_ms < now_ms.saturating_sub(after.as_millis() as i64)
                && (all || has_settled(segment))
        };
        let mut due = Vec::from_iter(view.segments.iter().filter(is_due).cloned());
        due.sort_unstable_by_key(|segment| segment.info.last_ms);
        due
    }

    pub fn has_due(&self, due: Due) -> bool {
        !self.due_segments(due).is_empty()
    }

    /// Whether a sweep has put so much of the archive on the disk that it should go back before the sweep goes on.
    pub(crate) fn is_round_due(&self, now_ms: i64) -> bool {
        let due = self.due_segments(Due { now_ms, all: true });
        due.iter().map(|segment| segment.info.file_bytes).sum::<u64>() >= ROUND_BYTES
    }

    /// Uploads one round of what is due, for the checkpoint of this `number`. `folder` is for a tablet that has none yet.
    pub fn upload(&self, due: Due, folder: &str, number: u64) -> Result<Uploads> {
        let (archive, own) = {
            let holdings = self.holdings.lock();
            (holdings.archive.clone(), holdings.folder.clone())
        };
        let Some(archive) = archive else { return Ok(Uploads::default()) };
        let mut uploads = Uploads { folder: if own.is_empty() { folder.into() } else { own }, objects: Vec::new() };
        let mut bytes = 0;
        for segment in self.due_segments(due) {
            if bytes >= ROUND_BYTES {
                break;
            }
            segment.check_size()?;
            let object = object(&archive, &uploads.folder, &format!("{number}-{:016x}", random_id()), &segment);
            let content = fs::read(segment.path()).map_err(Error::at(segment.path()))?;
            Waiter { cancel: self.closing.clone(), is_writer: false }.during(|| archive.put(&object.path, content))?;
            bytes += segment.info.file_bytes;
            uploads.objects.push((segment, object));
        }
        Ok(uploads)
    }

    /// Lists which of `segments` are archived or among the `uploads`, and returns their names.
    pub(crate) fn write_list(&self, dir: &Path, segments: &[Arc<Segment>], uploads: &Uploads) -> Result<Vec<String>> {
        let entry = |segment: &Arc<Segment>| {
            Some(ArchivedSegment { number: segment.info.number, name: uploads.object_of(segment)?.name().into() })
        };
        let list = {
            let Holdings { archive, folder, .. } = &*self.holdings.lock();
            let folder = if folder.is_empty() { &uploads.folder } else { folder };
            let Some(archive) = archive.as_ref().filter(|_| !folder.is_empty()) else { return Ok(Vec::new()) };
            let segments = segments.iter().filter_map(entry).collect();
            ArchiveList { url: archive.url.clone(), folder: folder.clone(), segments }
        };
        write_durably(dir, LIST, list.encode_to_vec())?;
        Ok(list.segments.into_iter().map(|entry| entry.name).collect())
    }

    /// From now on the `uploads` are read from the archive, and their files are gone.
    pub fn confirm(&self, uploads: Uploads) -> Result<()> {
        if uploads.objects.is_empty() && (uploads.folder.is_empty() || self.has_folder()) {
            return Ok(());
        }
        let _committing = self.committing.lock();
        self.write_list(self.db.path(), &self.view().segments, &uploads)?;
        let mut holdings = self.holdings.lock();
        holdings.folder = uploads.folder;
        for (segment, object) in uploads.objects {
            holdings.segments.push(Arc::downgrade(&segment));
            segment.set_archived(object);
            fs::remove_file(segment.path()).map_err(Error::at(segment.path()))?;
        }
        Ok(())
    }

    /// On one machine: moves one round of what is due, and deletes the objects that the tablet no longer has. One thread at a
    /// time may.
    pub fn archive(&self, due: Due) -> Result<()> {
        let has_due = self.has_due(due);
        if has_due || self.has_folder() {
            self.renew_ownership()?;
        }
        // A full archive needs the deleting most, and a failed round leaves objects that nothing lists.
        let moved = if has_due { self.move_round(due) } else { Ok(()) };
        let held = {
            let segments = &mut self.holdings.lock().segments;
            segments.retain(|segment| segment.strong_count() > 0);
            Vec::from_iter(segments.iter().filter_map(Weak::upgrade))
        };
        let name_of = |segment: &Arc<Segment>| Some(segment.archived()?.name().into());
        moved.and(self.clear_archive(&held.iter().filter_map(name_of).collect(), &BTreeSet::new(), u64::MAX))
    }

    /// Shows any snapshot of this store that it is not the owner of the archive. It must be called every few seconds.
    pub fn hold_archive(&self) -> Result<()> {
        let is_due = self.holdings.lock().owner.as_ref().is_some_and(|owner| owner.is_due());
        if is_due && self.has_folder() { self.renew_ownership() } else { Ok(()) }
    }

    fn has_folder(&self) -> bool {
        !self.holdings.lock().folder.is_empty()
    }

    fn renew_ownership(&self) -> Result<()> {
        let both = {
            let Holdings { owner, archive, .. } = &*self.holdings.lock();
            owner.clone().zip(archive.clone())
        };
        let waiter = Waiter { cancel: self.closing.clone(), is_writer: false };
        both.map_or(Ok(()), |(owner, archive)| waiter.during(|| owner.renew(&archive)))
    }

    fn move_round(&self, due: Due) -> Result<()> {
        // The folder is on the disk before anything is in it, so that a crash leaves nothing that cannot be found.
        let folder = format!("{:016x}/tablet-{:03}", random_id(), self.shard());
        self.confirm(Uploads { folder, objects: Vec::new() })?;
        self.confirm(self.upload(due, "", 0)?)
    }

    /// Deletes the objects in its folder that are neither `needed` nor `spared`, unless they are for a checkpoint after the `newest`.
    pub fn clear_archive(&self, needed: &BTreeSet<String>, spared: &BTreeSet<String>, newest: u64) -> Result<()> {
        let (archive, folder) = {
            let holdings = self.holdings.lock();
            (holdings.archive.clone(), holdings.folder.clone())
        };
        let Some(archive) = archive.filter(|_| !folder.is_empty()) else { return Ok(()) };
        let is_spare = |name: &str| {
            let number = name.split_once('-').and_then(|(number, _)| number.parse::<u64>().ok());
            !needed.contains(name) && !spared.contains(name) && number.is_some_and(|number| number <= newest)
        };
        Waiter { cancel: self.closing.clone(), is_writer: false }.during(|| {
            let stored = BTreeSet::from_iter(archive.list(&folder)?);
            // Then the list or the URL may be wrong, and what seems spare may be the only copy.
            if let Some(name) = needed.difference(&stored).next() {
                return Err(archive.error(format!("it lacks {folder}/{name}, so nothing there is deleted")));
            }
            for name in stored.iter().filter(|name| is_spare(name)) {
                archive.delete(&format!("{folder}/{name}"))?;
            }
            archive.bucket.remove_broken_uploads(&folder, is_spare).map_err(|error| archive.error(error))
        })
    }
}
