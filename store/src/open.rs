//! Opens or makes a store: a directory with a manifest and one RocksDB for each tablet.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use hexwake_model::Layout;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use rocksdb::{BlockBasedOptions, Cache, DB, DBCompressionType, WriteBatch};

use crate::format::VERSION;
use crate::format::keys::{Keys, Meta};
use crate::format::meta::State;
use crate::objects::Objects;
use crate::tablet::View;
use crate::{Counts, Error, Result, Tablet, Writer};

const MANIFEST: &str = "hexwake-store";
const HOUR_MS: i64 = 3_600_000;
const DEFAULT_LAYOUT: Layout = Layout { shards: 4, resolution: 7, period_ms: 24 * HOUR_MS };

/// What is `None` is taken from the store, or is the default for a new one.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub shards: Option<u32>,
    pub resolution: Option<u32>,
    pub period_ms: Option<i64>,
    /// The block cache, which all tablets share.
    pub cache_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { shards: None, resolution: None, period_ms: None, cache_bytes: 64 << 20 }
    }
}

/// Returns the writer of each tablet, by shard.
pub fn open(dir: &Path, options: Options) -> Result<Vec<Writer>> {
    let io = |source| Error::Io { path: dir.to_owned(), source };
    fs::create_dir_all(dir).map_err(io)?;
    let lock = File::create(dir.join("LOCK")).map_err(io)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::Refused(format!("another process is using {}: stop it, or choose another --data", dir.display()))
        }
        TryLockError::Error(source) => io(source),
    })?;

    let stored = match fs::read_to_string(dir.join(MANIFEST)) {
        Ok(manifest) => Some(parse_manifest(&manifest)?),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        Err(error) => return Err(io(error)),
    };
    let layout = choose_layout(stored, options)?;
    let engine = engine_options(options, layout, stored.is_none());
    let lock = Arc::new(lock);
    let writers = (0..layout.shards as u16).map(|shard| {
        let path = dir.join(format!("tablet-{shard:03}"));
        let opened = DB::open(&engine, &path)
            .map_err(Error::from)
            .and_then(|db| load(db, shard, layout, stored.is_none(), lock.clone()));
        opened.map_err(|error| Error::Refused(format!("cannot open {}: {error}", path.display())))
    });
    let writers = writers.collect::<Result<_>>()?;
    // Last, so that with a manifest in place a missing tablet is a loss and never a fresh start.
    if stored.is_none() {
        write_manifest(dir, layout).map_err(io)?;
    }
    Ok(writers)
}

fn write_manifest(dir: &Path, Layout { shards, resolution, period_ms }: Layout) -> std::io::Result<()> {
    let draft = dir.join(MANIFEST).with_extension("new");
    let mut file = File::create(&draft)?;
    write!(file, "format = {VERSION}\nshards = {shards}\nresolution = {resolution}\nperiod_ms = {period_ms}\n")?;
    file.sync_all()?;
    fs::rename(draft, dir.join(MANIFEST))?;
    File::open(dir)?.sync_all()
}

fn parse_manifest(manifest: &str) -> Result<Layout> {
    let number = |name: &str| {
        let value = manifest.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = ")?.parse::<u32>().ok());
        value.ok_or_else(|| Error::Refused(format!("the file {MANIFEST} is damaged: it has no valid {name}")))
    };
    check_version(number("format")?)?;
    Ok(Layout { shards: number("shards")?, resolution: number("resolution")?, period_ms: number("period_ms")?.into() })
}

fn check_version(version: u32) -> Result<()> {
    if version == VERSION {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "the store has format version {version}, and this Hexwake reads {VERSION}: use a newer Hexwake"
    )))
}

fn choose_layout(stored: Option<Layout>, options: Options) -> Result<Layout> {
    let base = stored.unwrap_or(DEFAULT_LAYOUT);
    let layout = Layout {
        shards: options.shards.unwrap_or(base.shards),
        resolution: options.resolution.unwrap_or(base.resolution),
        period_ms: options.period_ms.unwrap_or(base.period_ms),
    };
    let spell = |Layout { shards, resolution, period_ms }| {
        format!("--shards {shards} --resolution {resolution} --period {}m", period_ms / 60_000)
    };
    if stored.is_some_and(|stored| stored != layout) {
        return Err(Error::Refused(format!(
            "the store was made with {}, and cannot change to {}: leave these options out, or choose another --data",
            spell(base),
            spell(layout)
        )));
    }
    if !(1..=256).contains(&layout.shards)
        || layout.resolution > 15
        || !(HOUR_MS..=720 * HOUR_MS).contains(&layout.period_ms)
    {
        let limits = "1 to 256 shards, a resolution of 0 to 15, and a period of 1h to 30d";
        return Err(Error::Refused(format!("{} is out of range: use {limits}", spell(layout))));
    }
    Ok(layout)
}

fn engine_options(options: Options, layout: Layout, create: bool) -> rocksdb::Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(options.cache_bytes));
    table.set_block_size(8 << 10);
    // Indexes would otherwise grow with the store, outside any bound.
    table.set_cache_index_and_filter_blocks(true);
    table.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);

    let mut engine = rocksdb::Options::default();
    engine.create_if_missing(create);
    engine.set_block_based_table_factory(&table);
    engine.set_compression_type(DBCompressionType::Lz4);
    engine.set_write_buffer_size(((32 << 20) / layout.shards as usize).max(1 << 20));
    engine.set_max_open_files((512 / layout.shards as i32).max(32));
    engine.set_keep_log_file_num(2);
    engine.set_max_log_file_size(4 << 20);
    // Space reserved ahead would count against the disk for nothing.
    engine.set_manifest_preallocation_size(0);
    engine
}

fn load(db: DB, shard: u16, layout: Layout, create: bool, lock: Arc<File>) -> Result<Writer> {
    let keys = Keys { shard, period_ms: layout.period_ms };
    let state = match db.get(keys.meta(Meta::State, 0))? {
        Some(value) => State::decode(&value[..]).map_err(|_| Error::Corrupt("its state cannot be read"))?,
        None if create => State { version: VERSION, layout: Some(layout), ..State::default() },
        None => return Err(Error::Corrupt("it has no state, or that of another shard")),
    };
    check_version(state.version)?;
    if state.layout != Some(layout) {
        return Err(Error::Corrupt("it belongs to a store with another layout"));
    }

    let mut objects = Objects::new(state.kinds.clone());
    for page in 0.. {
        let Some(names) = db.get(keys.meta(Meta::Names, page))? else { break };
        let latest = db.get(keys.meta(Meta::Latest, page))?.ok_or(Error::Corrupt("a page of objects is missing"))?;
        objects.load_page(&names, &latest)?;
    }
    let mut first_write = WriteBatch::new();
    first_write.put(keys.meta(Meta::State, 0), state.encode_to_vec());
    let tablet = Tablet {
        db,
        keys,
        layout,
        objects: RwLock::new(objects),
        counts: Mutex::new(Counts { events: state.events, repeats: state.repeats, rejected: state.rejected }),
        view: Mutex::new(View { active: Arc::default(), sealing: None, sealed: Arc::new(state) }),
        _lock: lock,
    };
    if create {
        tablet.write_durably(first_write)?;
    }
    Writer::resume(Arc::new(tablet))
}
