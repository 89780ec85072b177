//! The file that makes a directory a store, and the lock that keeps it to one process.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::Path;

use hexwake_model::Layout;

use crate::format::VERSION;
use crate::{Error, Result};

pub const NAME: &str = "hexwake-store";
const UNFINISHED: &str = "unfinished\n";
const BY_GROUP: &str = "shard_by = group\n";
const LOCK: &str = "LOCK";

pub fn tablet_name(shard: u32) -> String {
    format!("tablet-{shard:03}")
}

fn locked(dir: &Path, outcome: std::result::Result<(), TryLockError>) -> Result<()> {
    outcome.map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::Refused(format!("another process is using {}: stop it, or choose another --data", dir.display()))
        }
        TryLockError::Error(source) => Error::at(dir)(source),
    })
}

/// The directory is ours until the file is closed.
pub fn lock(dir: &Path) -> Result<File> {
    let lock = File::create(dir.join(LOCK)).map_err(Error::at(dir))?;
    locked(dir, lock.try_lock()).map(|()| lock)
}

pub fn read(dir: &Path) -> Result<Option<Layout>> {
    match fs::read_to_string(dir.join(NAME)) {
        Ok(text) => parse(&text).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::at(dir)(error)),
    }
}

/// For those who only read. It writes nothing, and keeps writers out until the file is closed.
pub fn read_existing(dir: &Path) -> Result<(Layout, Option<File>)> {
    let lock = File::open(dir.join(LOCK)).ok();
    lock.iter().try_for_each(|lock| locked(dir, lock.try_lock_shared()))?;
    let absent =
        || Error::Refused(format!("{} is not a store or a whole backup: it has no file {NAME}", dir.display()));
    Ok((read(dir)?.ok_or_else(absent)?, lock))
}

/// Writes a small file into a store's directory: whole or not at all.
pub fn write_durably(dir: &Path, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let draft = dir.join(name).with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(content.as_ref())?;
        file.sync_all()?;
        fs::rename(draft, dir.join(name))?;
        File::open(dir)?.sync_all()
    };
    write().map_err(Error::at(dir))
}

pub fn write(dir: &Path, Layout { shards, resolution, period_ms, by_group }: Layout) -> Result<()> {
    let shard_by = if by_group { BY_GROUP } else { "" };
    write_durably(
        dir,
        NAME,
        format!(
            "format = {VERSION}\nshards = {shards}\nresolution = {resolution}\nperiod_ms = {period_ms}\n{shard_by}"
        ),
    )
}

/// Keeps a directory that is being filled from being taken for a new store.
pub fn write_unfinished(dir: &Path) -> Result<()> {
    write_durably(dir, NAME, UNFINISHED)
}

pub fn parse(manifest: &str) -> Result<Layout> {
    if manifest == UNFINISHED {
        return Err(Error::Refused(
            "a backup or a restore into this directory broke off: remove it, and try again".into(),
        ));
    }
    let number = |name: &str| {
        let value = manifest.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = ")?.parse::<u32>().ok());
        value.ok_or_else(|| Error::Refused(format!("the file {NAME} is damaged: it has no valid {name}")))
    };
    check_version(number("format")?)?;
    Ok(Layout {
        shards: number("shards")?,
        resolution: number("resolution")?,
        period_ms: number("period_ms")?.into(),
        by_group: manifest.contains(BY_GROUP),
    })
}

pub fn check_version(version: u32) -> Result<()> {
    if (1..=VERSION).contains(&version) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "the store has format version {version}, and this Hexwake reads up to {VERSION}: use a newer Hexwake"
    )))
}
