//! Opens or makes a store: a directory with a manifest and one RocksDB for each tablet.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hexwake_batch::Block;
use hexwake_model::Layout;
use hexwake_model::stored::State;
use parking_lot::{Mutex, ReentrantMutex, RwLock};
use prost::Message;
use rocksdb::{DB, WriteBatch};
use tempfile::TempDir;

use crate::archive::{Archive, DEFAULT_CACHE_MIB, Holdings, Owner};
use crate::engine::Engine;
use crate::fences::Catalog;
use crate::format::VERSION;
use crate::format::directory::Directory;
use crate::format::keys::{Keys, Meta};
use crate::masks::{Mask, Masks};
use crate::objects::Objects;
use crate::rows::RowGroup;
use crate::segment::{self, IndexCache, Segment, Sizes};
use crate::tablet::View;
use crate::{Cancel, Counts, Error, Fences, Result, Retention, Tablet, Writer, backup, manifest, migrate};

const HOUR_MS: i64 = 3_600_000;
const DEFAULT_LAYOUT: Layout = Layout { shards: 4, resolution: 6, period_ms: 24 * HOUR_MS, by_group: false };

/// What is `None` is taken from the store, or is the default for a new one.
#[derive(Debug, Clone)]
pub struct Options {
    pub shards: Option<u32>,
    pub resolution: Option<u32>,
    pub period_ms: Option<i64>,
    pub by_group: Option<bool>,
    /// For RocksDB's blocks and the segments' footers, of all tablets together.
    pub cache_bytes: usize,
    pub retention: Arc<Retention>,
    /// Without one, a tablet still reads what it has in the archive that it had.
    pub archive: Option<Arc<Archive>>,
    pub sizes: Sizes,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            shards: None,
            resolution: None,
            period_ms: None,
            by_group: None,
            cache_bytes: 64 << 20,
            retention: Arc::default(),
            archive: None,
            sizes: Sizes::default(),
        }
    }
}

impl Options {
    /// Most of the cache, since RocksDB has only the last minutes of events.
    fn index_cache(&self) -> Arc<IndexCache> {
        IndexCache::new(self.cache_bytes / 4 * 3)
    }

    /// The layout of a new store.
    pub fn layout(&self) -> Result<Layout> {
        layout_with(DEFAULT_LAYOUT, self)
    }

    /// Refuses options that ask for another layout.
    pub fn check(&self, stored: Layout) -> Result<Layout> {
        match layout_with(stored, self)? {
            asked if asked == stored => Ok(stored),
            asked => Err(Error::Refused(format!(
                "the store was made with {}, and cannot change to {}: leave these options out, or see hexwake reshard",
                as_flags(stored),
                as_flags(asked)
            ))),
        }
    }
}

/// A store's directory, whose tablets are opened one by one. It may have only some of them.
pub struct Store {
    dir: PathBuf,
    options: Options,
    lock: Arc<Option<File>>,
    indexes: Arc<IndexCache>,
    /// That of the options, or else the first that a tablet names.
    archive: Mutex<Option<Arc<Archive>>>,
    fences: Arc<RwLock<Catalog>>,
    /// `None` until the directory has a manifest.
    engine: Option<(Layout, Engine)>,
}

impl Store {
    /// The directory is ours for as long as this, or any of its tablets, lives.
    pub fn lock(dir: &Path, options: &Options) -> Result<Self> {
        fs::create_dir_all(dir).map_err(Error::at(dir))?;
        let lock = Arc::new(Some(manifest::lock(dir)?));
        let stored = manifest::read(dir)?.map(|layout| options.check(layout)).transpose()?;
        // Left by a crash during a backup, it would keep removed events on disk.
        let _ = fs::remove_dir_all(dir.join(backup::STAGE));
        if let Some(layout) = stored {
            // From now on the store may have what an older version cannot read.
            manifest::write(dir, layout)?;
        }
        let engine = stored.map(|layout| (layout, Engine::new(options, layout)));
        Ok(Self {
            dir: dir.into(),
            options: options.clone(),
            lock,
            indexes: options.index_cache(),
            archive: options.archive.clone().into(),
            fences: Arc::default(),
            engine,
        })
    }

    pub(crate) fn unlocked(dir: &Path, layout: Layout, options: &Options) -> Self {
        let engine = Some((layout, Engine::new(options, layout)));
        Self {
            dir: dir.into(),
            options: options.clone(),
            lock: Arc::default(),
            indexes: options.index_cache(),
            archive: options.archive.clone().into(),
            fences: Arc::default(),
            engine,
        }
    }

    pub fn layout(&self) -> Option<Layout> {
        self.engine.as_ref().map(|(layout, _)| *layout)
    }

    /// Gives the directory a layout that was chosen elsewhere, without making any tablet.
    pub fn adopt(&mut self, layout: Layout) -> Result<()> {
        self.check_layout(layout)?;
        self.engine = Some((layout, Engine::new(&self.options, layout)));
        manifest::write(&self.dir, layout)
    }

    /// Refuses a layout that differs from the directory's, or from the options.
    pub fn check_layout(&self, layout: Layout) -> Result<()> {
        if self.layout().is_some_and(|own| own != layout) {
            let detail = format!("this directory was not made with {}: choose another --data", as_flags(layout));
            return Err(Error::Refused(detail));
        }
        self.options.check(layout).map(drop)
    }

    pub fn path_of(&self, shard: u32) -> PathBuf {
        self.dir.join(manifest::tablet_name(shard))
    }

    /// # Panics
    /// If the store has no layout yet.
    pub fn tablet(&self, shard: u32, create: bool) -> Result<Writer> {
        let (_, engine) = self.engine.as_ref().expect("the store has a layout");
        let writer = self.load(engine.open(&self.path_of(shard), create)?, shard, create, None)?;
        // A node of a cluster replaces a copy that does not open.
        writer.tablet().view().segments.iter().try_for_each(|segment| segment.check_size())?;
        remove_unlisted_segments(writer.tablet())?;
        Ok(writer)
    }

    /// Returns the writer of each tablet, by shard. A store with no layout is made now.
    pub fn all_tablets(&mut self) -> Result<Vec<Writer>> {
        let (is_new, layout) = (self.engine.is_none(), self.layout().map_or_else(|| self.options.layout(), Ok)?);
        let owner = Owner::claim(&self.dir, layout.shards, self.options.archive.is_some())?;
        self.engine.get_or_insert_with(|| (layout, Engine::new(&self.options, layout)));
        let writers = (0..layout.shards).map(|shard| {
            let refused = |error| Error::Refused(format!("cannot open {}: {error}", self.path_of(shard).display()));
            self.tablet(shard, is_new).map_err(refused)
        });
        let writers = writers.collect::<Result<Vec<_>>>()?;
        for tablet in writers.iter().map(Writer::tablet) {
            tablet.holdings.lock().owner = Some(owner.clone());
            // An archive that is down must not keep a store from starting. It is asked again later.
            if let Err(copied @ Error::Copied(_)) = tablet.hold_archive() {
                return Err(copied);
            }
        }
        // Last, so that with a manifest in place a missing tablet is a loss and never a fresh start.
        if is_new {
            manifest::write(&self.dir, layout)?;
        }
        Ok(writers)
    }
}

/// Opens or makes a whole store, and returns the writer of each tablet, by shard.
pub fn open(dir: &Path, options: &Options) -> Result<Vec<Writer>> {
    Store::lock(dir, options)?.all_tablets()
}

/// Opens one tablet after another, and changes no file.
pub(crate) fn open_read_only(dir: &Path) -> Result<impl Iterator<Item = Result<Writer>>> {
    let (layout, lock) = manifest::read_existing(dir)?;
    let options = Options::default();
    let engine = Engine::new(&options, options.check(layout)?).wary();
    let store = Store { lock: Arc::new(lock), ..Store::unlocked(dir, layout, &options) };
    let open = move |shard| {
        let (path, keys) = (store.path_of(shard), Keys { shard: shard as u16, period_ms: layout.period_ms });
        if stored_state(&engine.open_read_only(&path, false)?, keys)?.is_none_or(|state| state.version >= VERSION) {
            return store.load(engine.open_read_only(&path, true)?, shard, false, None);
        }
        let copy = migrate::temporary_copy(&path)?;
        store.load(engine.open(copy.path(), false)?, shard, false, Some(copy))
    };
    Ok((0..layout.shards).map(open))
}

/// A crash leaves those that were being written, or had just been replaced.
fn remove_unlisted_segments(tablet: &Tablet) -> Result<()> {
    let (dir, segments) = (tablet.db.path(), tablet.view().segments);
    let listed: HashSet<_> = segments.iter().map(|segment| segment.path()).collect();
    for file in fs::read_dir(dir).map_err(Error::at(dir))? {
        let path = file.map_err(Error::at(dir))?.path();
        if path.extension().is_some_and(|extension| extension == segment::EXTENSION) && !listed.contains(&*path) {
            fs::remove_file(&path).map_err(Error::at(&path))?;
        }
    }
    Ok(())
}

fn as_flags(Layout { shards, resolution, period_ms, by_group }: Layout) -> String {
    let shard_by = if by_group { "group" } else { "object" };
    format!("--shards {shards} --resolution {resolution} --period {}m --shard-by {shard_by}", period_ms / 60_000)
}

pub(crate) fn layout_with(base: Layout, options: &Options) -> Result<Layout> {
    let layout = Layout {
        shards: options.shards.unwrap_or(base.shards),
        resolution: options.resolution.unwrap_or(base.resolution),
        period_ms: options.period_ms.unwrap_or(base.period_ms),
        by_group: options.by_group.unwrap_or(base.by_group),
    };
    if !(1..=256).contains(&layout.shards)
        || layout.resolution > 15
        || !(HOUR_MS..=720 * HOUR_MS).contains(&layout.period_ms)
    {
        let limits = "1 to 256 shards, a resolution of 0 to 15, and a period of 1h to 30d";
        return Err(Error::Refused(format!("{} is out of range: use {limits}", as_flags(layout))));
    }
    Ok(layout)
}

fn stored_state(db: &DB, keys: Keys) -> Result<Option<State>> {
    let decode = |value: Vec<u8>| State::decode(&value[..]).map_err(|_| Error::corrupt("its state cannot be read"));
    db.get(keys.meta(Meta::State, 0))?.map(decode).transpose()
}

impl Store {
    fn load(&self, db: DB, shard: u32, create: bool, copy: Option<TempDir>) -> Result<Writer> {
        let layout = self.layout().expect("the store has a layout");
        let keys = Keys { shard: shard as u16, period_ms: layout.period_ms };
        let state = match stored_state(&db, keys)? {
            Some(state) => state,
            None if create => State { version: VERSION, layout: Some(layout), ..State::default() },
            None => return Err(Error::corrupt("it has no state, or that of another shard")),
        };
        manifest::check_version(state.version)?;
        if state.layout != Some(layout) {
            return Err(Error::corrupt("it belongs to a store with another layout"));
        }

        if state.version < VERSION {
            migrate::convert_latest(&db, keys)?;
        }
        let (mut objects, mut block) =
            (Objects::new(state.kinds.clone(), hexwake_model::time::now_ms()), Block::default());
        for page in 0.. {
            let Some(names) = db.get(keys.meta(Meta::Names, page))? else { break };
            let latest =
                db.get(keys.meta(Meta::Latest, page))?.ok_or(Error::corrupt("a page of objects is missing"))?;
            objects.load_page(&names, &latest, &mut block)?;
        }
        let retired = Arc::new(objects.retired());
        let tablet = Tablet {
            db,
            keys,
            layout,
            retention: self.options.retention.clone(),
            indexes: self.indexes.clone(),
            next_segment: AtomicU64::new(1),
            holdings: Mutex::default(),
            dropped_repeats: AtomicU64::default(),
            unchecked_batches: AtomicU64::default(),
            sizes: self.options.sizes,
            failed_flush: Default::default(),
            merging: Mutex::default(),
            rewriting: Mutex::default(),
            rewritten: Mutex::default(),
            committing: ReentrantMutex::default(),
            closing: Cancel::default(),
            objects: RwLock::new(objects),
            counts: Mutex::new(Counts { events: state.events(), repeats: state.repeats, rejected: state.rejected }),
            view: Mutex::new(View {
                active: Arc::default(),
                sealing: None,
                sealed: Arc::new(state),
                rows: Arc::default(),
                segments: Arc::default(),
                retired,
                masks: Masks::default(),
                batch: 0,
                readers: Arc::default(),
            }),
            fences: Fences::new(self.fences.clone(), shard),
            outbox: Arc::default(),
            watchers: Arc::default(),
            write_heat: Mutex::default(),
            read_heat: Mutex::default(),
            spare_cell_cache: Mutex::default(),
            _lock: self.lock.clone(),
            _copy: copy,
        };
        let mut groups = Vec::new();
        tablet.each_meta_row(Meta::Directory, |key, directory| {
            groups.push(Arc::new(RowGroup::new(key, Directory::decode(directory)?)));
            Ok(())
        })?;
        tablet.view.lock().rows = groups.into();
        let mut segments = Vec::new();
        tablet.each_meta(Meta::Segment, |number, info| {
            tablet.next_segment.store(number + 1, Ordering::Relaxed);
            segments.push(Arc::new(Segment::new(tablet.db.path(), info, &self.indexes, true)));
            Ok(())
        })?;
        *tablet.holdings.lock() = Holdings::load(tablet.db.path(), &segments, |url| {
            let mut archive = self.archive.lock();
            if let (None, Some(url)) = (&*archive, url) {
                *archive = Some(Archive::new(url, None, (DEFAULT_CACHE_MIB as usize) << 20)?);
            }
            Ok(archive.clone())
        })?;
        tablet.view.lock().segments = segments.into();
        tablet.each_meta(Meta::Mask, |seal, mask| {
            let mut view = tablet.view.lock();
            view.masks = view.masks.with(Mask::load(seal as u32, mask)?.into());
            Ok(())
        })?;
        if create {
            tablet.commit(WriteBatch::new(), |_| ())?;
        }
        migrate::convert_rows(&tablet)?;
        tablet.replay_latest()?;
        Writer::resume(Arc::new(tablet))
    }
}
