//! A place in object storage.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};

pub(super) const UPLOAD_TIME: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    prefix: String,
    /// Set if the store is a directory.
    dir: Option<PathBuf>,
}

impl Bucket {
    /// `url` is `file:///DIR` or `s3://BUCKET/PREFIX`.
    pub fn new(url: &str) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let (store, prefix): (Arc<dyn ObjectStore>, _) = match url.split_once("://") {
            Some(("file", dir)) if dir.starts_with('/') => {
                fs::create_dir_all(dir)?;
                (Arc::new(LocalFileSystem::new_with_prefix(dir)?.with_fsync(true)), "")
            }
            Some(("s3", place)) => {
                let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
                let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
                let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
                // The client's own 30 s would cut a large upload off, and some services lack the call that deletes in bulk.
                let timeout =
                    (AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), format!("{}s", UPLOAD_TIME.as_secs()));
                (Arc::new(builder.with_config(timeout.0, timeout.1).with_disable_bulk_delete(true).build()?), prefix)
            }
            _ => return Err("use file:///DIRECTORY or s3://BUCKET/PREFIX".into()),
        };
        Ok(Self { store, prefix: prefix.into(), dir: url.strip_prefix("file://").map(|dir| Path::new(dir).into()) })
    }

    pub fn key(&self, path: &str) -> Key {
        Key::from(format!("{}/{path}", self.prefix))
    }

    /// The names of a folder's objects.
    pub async fn list(&self, folder: &str) -> object_store::Result<Vec<String>> {
        let objects: Vec<_> = self.store.list(Some(&self.key(folder))).try_collect().await?;
        Ok(objects.iter().filter_map(|object| object.location.filename().map(String::from)).collect())
    }

    pub async fn get(&self, key: &Key) -> object_store::Result<Option<Bytes>> {
        match self.store.get(key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found?.bytes().await.map(Some),
        }
    }

    /// It may be gone already.
    pub async fn delete(&self, key: &Key) -> object_store::Result<()> {
        match self.store.delete(key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// In a directory, a crash during an upload leaves `NAME#1`, which listing hides. It may hold erased events.
    pub fn remove_broken_uploads(&self, folder: &str, is_spare: impl Fn(&str) -> bool) -> io::Result<()> {
        let Some(dir) = self.dir.as_ref().map(|dir| dir.join(folder)).filter(|dir| dir.exists()) else { return Ok(()) };
        for file in fs::read_dir(dir)? {
            let file = file?;
            if file.file_name().to_string_lossy().split_once('#').is_some_and(|(name, _)| is_spare(name)) {
                // Another node may be removing it too.
                let _ = fs::remove_file(file.path());
            }
        }
        Ok(())
    }
}
