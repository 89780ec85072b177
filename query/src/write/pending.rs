//! Keeps an atomic write on disk until every tablet has its share. Only `dev` needs this, since its log is gone after a crash.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use hexwake_kafka::LogId;
use hexwake_model::stored::Token;
use hexwake_model::{KeyedRecord, random_id};
use tokio::task::block_in_place;

use super::store;
use crate::app::App;
use crate::plan::DEFAULT_TIMEOUT;
use crate::problem::{Problem, Result};
use crate::publisher::{MAX_PENDING, unconfirmed};

/// A file without it was not written to its end, and its record was never sent.
const WHOLE: &str = "jsonl";
const START_PATIENCE: Duration = Duration::from_secs(120);

fn sync_dir_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().expect("it is in a directory"))?.sync_all()
}

fn save(dir: &Path, value: &[u8]) -> io::Result<PathBuf> {
    if !dir.exists() {
        fs::create_dir_all(dir).and_then(|()| sync_dir_of(dir))?;
    }
    let draft = dir.join(format!("{:016x}", random_id()));
    File::create(&draft).and_then(|mut file| file.write_all(value).and_then(|()| file.sync_all()))?;
    let path = draft.with_extension(WHOLE);
    fs::rename(draft, &path).and_then(|()| sync_dir_of(&path)).map(|()| path)
}

/// It tries for as long as it takes, since to give up would leave a part stored.
async fn finish(app: &App, log: LogId, record: KeyedRecord, path: &Path) -> Result<Token> {
    let patiently = ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times();
    let warn = |problem: &Problem, _| tracing::warn!("an atomic write is tried again: {}", problem.detail);
    let token = (|| store(app, log, std::slice::from_ref(&record), true)).retry(patiently).notify(warn).await?;
    block_in_place(|| fs::remove_file(path).and_then(|()| sync_dir_of(path))).map_err(unconfirmed)?;
    Ok(token)
}

/// It goes on even if the caller leaves.
pub async fn store_whole(app: &Arc<App>, log: LogId, dir: &Path, record: KeyedRecord) -> Result<Token> {
    let refused = |why: String| Problem::unavailable(format!("nothing was written: {why}"));
    let room = app.publisher.pending_room.clone().try_acquire_owned();
    let room = room.map_err(|_| refused(format!("{MAX_PENDING} atomic writes are under way")))?;
    let path =
        block_in_place(|| save(dir, &record.value)).map_err(|error| refused(format!("{}: {error}", dir.display())))?;
    let app = app.clone();
    let stored = tokio::spawn(async move {
        let _room = room;
        finish(&app, log, record, &path).await
    });
    let stored = tokio::time::timeout(2 * DEFAULT_TIMEOUT, stored).await;
    stored.map_err(|_| unconfirmed("the tablets do not answer"))?.expect("it does not panic")
}

/// Finishes the writes that a crash broke off. It must come before the first read.
pub async fn finish_all(app: &App) -> io::Result<()> {
    let Some((log, dir)) = app.config.embedded_log.zip(app.config.pending_writes.as_ref()) else { return Ok(()) };
    let files = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        files => files?,
    };
    for path in files.map(|file| file.map(|file| file.path())).collect::<io::Result<Vec<_>>>()? {
        if path.extension().is_none_or(|extension| extension != WHOLE) {
            fs::remove_file(path)?;
            continue;
        }
        let record = KeyedRecord { key: String::new(), value: fs::read(&path)? };
        let finished = finish(app, log.sibling(&app.config.topic), record, &path);
        let stuck =
            |_| io::Error::other(format!("the tablets have not stored {}: the log above says why", path.display()));
        let finished = tokio::time::timeout(START_PATIENCE, finished).await.map_err(stuck)?;
        finished.map_err(|problem| io::Error::other(problem.detail))?;
    }
    Ok(())
}
