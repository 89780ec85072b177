//! The file that makes a directory a store, and the lock that keeps it to one process.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::Path;

use hexwake_model::Layout;

use crate::format::VERSION;
use crate::{Error, Result};

pub const NAME: &str = "hexwake-store";
const UNFINISHED: &str = "unfinished\n";
const CLUSTER: &str = "cluster";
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

fn read_text(dir: &Path, name: &str) -> Result<Option<String>> {
    match fs::read_to_string(dir.join(name)) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::at(dir)(error)),
    }
}

pub fn read(dir: &Path) -> Result<Option<Layout>> {
    read_text(dir, NAME)?.as_deref().map(parse).transpose()
}

pub fn cluster(dir: &Path) -> Result<Option<String>> {
    read_text(dir, CLUSTER)
}

pub fn refuse_part_of_cluster(dir: &Path) -> Result<()> {
    let Some(name) = cluster(dir)? else { return Ok(()) };
    Err(Error::Refused(format!(
        "{} is one node's part of a cluster: start it with --cluster {name}, or get the whole store with hexwake backup",
        dir.display()
    )))
}

/// For those who only read. It writes nothing, and keeps writers out until the file is closed.
pub fn read_existing(dir: &Path) -> Result<(Layout, Option<File>)> {
    refuse_part_of_cluster(dir)?;
    let lock = File::open(dir.join(LOCK)).ok();
    lock.iter().try_for_each(|lock| locked(dir, lock.try_lock_shared()))?;
    let absent =
        || Error::Refused(format!("{} is not a store or a whole backup: it has no file {NAME}", dir.display()));
    Ok((read(dir)?.ok_or_else(absent)?, lock))
}

/// Whole or not at all, and durably.
fn write_text(dir: &Path, name: &str, text: &str) -> Result<()> {
    let write = || {
        let draft = dir.join(name).with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, dir.join(name))?;
        File::open(dir)?.sync_all()
    };
    write().map_err(Error::at(dir))
}

pub fn write(dir: &Path, Layout { shards, resolution, period_ms }: Layout) -> Result<()> {
    write_text(
        dir,
        NAME,
        &format!("format = {VERSION}\nshards = {shards}\nresolution = {resolution}\nperiod_ms = {period_ms}\n"),
    )
}

/// Keeps a directory that is being filled from being taken for a new store.
pub fn write_unfinished(dir: &Path) -> Result<()> {
    write_text(dir, NAME, UNFINISHED)
}

pub fn write_cluster(dir: &Path, name: &str) -> Result<()> {
    write_text(dir, CLUSTER, name)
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
    Ok(Layout { shards: number("shards")?, resolution: number("resolution")?, period_ms: number("period_ms")?.into() })
}

pub fn check_version(version: u32) -> Result<()> {
    if version == VERSION {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "the store has format version {version}, and this Hexwake reads {VERSION}: use a newer Hexwake"
    )))
}
