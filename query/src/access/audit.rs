//! The audit log: who has asked for what, and how it ended.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Extensions, Method};
use hexwake_model::condition::Condition;
use hexwake_model::time::{now_ms, rfc3339};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::params::Params;

/// Of the parameters in one entry, where a polygon could take megabytes.
const MAX_PARAMETER_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Default)]
pub struct AuditLog {
    /// Without one, entries go to the ordinary log.
    pub file: Option<PathBuf>,
    /// Also the requests that change nothing and copy nothing out.
    pub all: bool,
}

/// The file is opened for each entry, so it can be moved away at any time.
fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

impl AuditLog {
    pub fn check(&self) -> io::Result<()> {
        self.file.iter().try_for_each(|path| open(path).map(drop))
    }

    /// The request's URL must have no token in it.
    pub(super) fn begin(&self, request: &Request) -> Option<Arc<Entry>> {
        let (method, uri) = (request.method(), request.uri());
        let action = match (method, uri.path()) {
            (&Method::PUT | &Method::POST | &Method::DELETE, path) if path.starts_with("/v1/fences") => "change_fences",
            (&Method::DELETE, _) => "erase",
            (_, "/v1/sweep") => "sweep",
            (_, "/v1/backup") => "backup",
            (_, "/v1/export") => "export",
            _ if !self.all => return None,
            (_, "/v1/write") => "write",
            _ => "read",
        };
        let url = match uri.query().filter(|_| action == "erase") {
            Some(query) => format!("{}?{}", uri.path(), without_erased_texts(form_urlencoded::parse(query.as_bytes()))),
            None => uri.to_string(),
        };
        let fields = json!({
            "ts": rfc3339(now_ms()).to_string(),
            "who": null,
            "action": action,
            "method": method.as_str(),
            "url": url,
            "status": null,
        });
        Some(Arc::new(Entry { file: self.file.clone(), fields: fields.into() }))
    }
}

/// The condition of an erasure may name a person, so only the attributes that it tests are logged.
fn without_erased_texts<'a>(parameters: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>) -> String {
    let names = |text: &str| {
        let condition = Condition::parse(text).ok();
        Vec::from_iter(condition.iter().flat_map(Condition::fields).map(|path| path.join("."))).join(" ")
    };
    let pairs =
        parameters.map(|(name, value)| if name == "where" { (name, names(&value).into()) } else { (name, value) });
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// It is written when it is dropped, so also for a client that left before its answer.
pub struct Entry {
    file: Option<PathBuf>,
    fields: Mutex<Value>,
}

impl Entry {
    pub(super) fn set(&self, name: &str, value: impl Into<Value>) {
        self.fields.lock()[name] = value.into();
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let line = self.fields.get_mut().to_string();
        let Some(path) = &self.file else { return tracing::info!("audit: {line}") };
        if let Err(error) = open(path).and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())) {
            tracing::error!("cannot write to {}: {error}. audit: {line}", path.display());
        }
    }
}

/// Adds a field to the request's entry, if it has one.
pub fn note(request: &Extensions, name: &str, value: impl Into<Value>) {
    if let Some(entry) = request.get::<Arc<Entry>>() {
        entry.set(name, value);
    }
}

/// For a request that has parameters in its body.
pub fn note_parameters(request: &Extensions, params: &Params) {
    let Some(entry) = request.get::<Arc<Entry>>() else { return };
    let mut all = if entry.fields.lock()["action"] == "erase" {
        without_erased_texts(params.pairs().map(|(name, value)| (name.into(), value.into())))
    } else {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(params.pairs()).finish()
    };
    all.truncate(MAX_PARAMETER_BYTES);
    entry.set("parameters", all);
}
