//! A client of the HTTP API, for the command line and the load generator.

use std::error::Error as _;
use std::time::Duration;

use hexwake_model::time::TimeFormat;
use hexwake_model::{Event, Point};
use reqwest::{RequestBuilder, Url};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// Longer than the longest `timeout` that a read may ask for.
const MAX_WAIT: Duration = Duration::from_secs(630);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--url {0:?} is not valid: use, say, http://127.0.0.1:7700")]
    Url(String),
    #[error("cannot reach Hexwake at {url}: {cause}. Is it running, and is --url right?")]
    Unreachable { url: Url, cause: String },
    #[error("{detail} (HTTP {status})")]
    Refused { status: u16, detail: String },
    #[error("the answer is not one of Hexwake's: {0}")]
    Unreadable(String),
}

impl Error {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { status: 503, .. })
    }
}

#[derive(Debug, Deserialize)]
pub struct Status {
    pub events: u64,
    pub repeats: u64,
    pub topic: String,
    pub topics: Vec<String>,
}

/// One page of a read, in whichever format was asked for.
#[derive(Debug)]
pub struct Page {
    pub body: Vec<u8>,
    pub next: Option<String>,
    /// Set if `allow_partial` let an incomplete answer through.
    pub missing_tablets: Option<String>,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| Error::Unreadable(error.to_string()))
}

impl Page {
    /// The events, cells or features of a JSON or GeoJSON page.
    pub fn rows<'a, T: Deserialize<'a>>(&'a self) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Rows<T> {
            #[serde(alias = "cells", alias = "features")]
            events: Vec<T>,
        }
        Ok(parse::<Rows<T>>(&self.body)?.events)
    }

    pub fn events(&self) -> Result<Vec<Event>> {
        #[derive(Deserialize)]
        struct Row<'a> {
            kind: String,
            id: String,
            lat: f64,
            lon: f64,
            ts: &'a str,
            attrs: Option<&'a RawValue>,
        }
        let event = |Row { kind, id, lat, lon, ts, attrs }| {
            let (Point { lat_e7, lon_e7 }, ts_ms) = (Point::new(lat, lon)?, TimeFormat::default().parse(ts)?);
            Ok(Event { kind, id, ts_ms, lat_e7, lon_e7, attrs: attrs.map_or("", RawValue::get).into() })
        };
        let events: std::result::Result<_, hexwake_model::Invalid> = self.rows()?.into_iter().map(event).collect();
        events.map_err(|invalid| Error::Unreadable(invalid.detail))
    }
}

#[derive(Debug, Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
}

impl Client {
    pub fn new(url: &str) -> Result<Self> {
        let with_scheme = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let parsed = Url::parse(&with_scheme).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.ok_or_else(|| Error::Url(url.into()))?;
        let http = reqwest::Client::builder().connect_timeout(Duration::from_secs(5)).timeout(MAX_WAIT).build();
        Ok(Self { http: http.map_err(|error| Error::Unreachable { url: url.clone(), cause: error.to_string() })?, url })
    }

    /// Each of the `segments` after `/v1` is percent-encoded.
    fn route(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(segments);
        url
    }

    async fn send(&self, request: RequestBuilder) -> Result<Page> {
        let unreachable = |error: reqwest::Error| {
            let root = std::iter::successors(error.source(), |error| (*error).source()).last();
            Error::Unreachable {
                url: self.url.clone(),
                cause: root.map_or_else(|| error.to_string(), ToString::to_string),
            }
        };
        let response = request.send().await.map_err(unreachable)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from);
        let (status, next, missing_tablets) =
            (response.status(), header("hexwake-next"), header("hexwake-missing-tablets"));
        let body: Vec<u8> = response.bytes().await.map_err(unreachable)?.into();
        if status.is_success() {
            return Ok(Page { body, next, missing_tablets });
        }
        let detail = parse::<Value>(&body).ok().and_then(|problem| Some(problem["detail"].as_str()?.to_owned()));
        Err(Error::Refused {
            status: status.as_u16(),
            detail: detail.unwrap_or_else(|| format!("{} refused the request", self.url)),
        })
    }

    /// `parameters` is a JSON object.
    pub async fn read(&self, route: &[&str], parameters: &Value) -> Result<Page> {
        self.send(self.http.post(self.route(route)).json(parameters)).await
    }

    /// Follows the cursor to the end.
    pub async fn all_events(&self, mut parameters: Value) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            let page = self.read(&["events"], &parameters).await?;
            events.append(&mut page.events()?);
            let Some(next) = page.next else { return Ok(events) };
            parameters["cursor"] = next.into();
        }
    }

    /// How many events match `filter`, counted from the stored rows.
    pub async fn count(&self, mut filter: Value) -> Result<u64> {
        filter["res"] = 0.into();
        let cells: Vec<Value> = self.read(&["cells"], &filter).await?.rows()?;
        Ok(cells.iter().filter_map(|cell| cell["count"].as_u64()).sum())
    }

    /// Returns once every tablet has all that Kafka had acknowledged.
    pub async fn catch_up(&self, timeout: Duration) -> Result<()> {
        let timeout = format!("{}ms", timeout.as_millis());
        let nothing = serde_json::json!({ "from": 0, "to": 0, "consistency": "strong", "timeout": timeout });
        self.read(&["events"], &nothing).await.map(drop)
    }

    pub async fn write(&self, json_lines: Vec<u8>) -> Result<()> {
        self.send(
            self.http.post(self.route(&["write"])).header("content-type", "application/x-ndjson").body(json_lines),
        )
        .await
        .map(drop)
    }

    pub async fn status(&self) -> Result<Status> {
        parse(&self.send(self.http.get(self.route(&["status"]))).await?.body)
    }
}
