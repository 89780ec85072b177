//! What the handlers of a query process share. None of these parts knows a handler.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::admission::Admission;
use crate::body::Bodies;
use crate::config::Config;
use crate::download::Downloads;
use crate::publisher::Publisher;
use crate::streams::Streams;
use crate::tablets::Tablets;

pub struct App {
    pub config: Config,
    /// Where it listens.
    pub url: String,
    pub downloads: Downloads,
    pub tablets: Tablets,
    pub publisher: Publisher,
    pub bodies: Bodies,
    pub admission: Admission,
    /// Those that notes on a `where` have made, by a hash of their filters.
    pub searches: Mutex<HashMap<u128, (Instant, Found)>>,
    pub streams: Streams,
}

/// Which events a search has found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// Or the search has failed, and nothing can be said.
    Some,
    None,
    /// History was too long to search.
    NoLatest,
}
