//! A client of the HTTP API, for the command line and the load generator.

mod fences;
mod streams;

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use hexwake_model::time::TimeFormat;
use hexwake_model::{Event, Point};
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, RequestBuilder, Response, Url};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub use crate::fences::FencePage;
pub use crate::streams::{ServerEvent, ServerEvents};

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
    #[error("--ca holds no certificate in PEM")]
    Authority,
    #[error("the answer is not one of Hexwake's: {0}")]
    Unreadable(String),
}

impl Error {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { status: 403, .. })
    }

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
    #[serde(default)]
    pub alerts: Alerts,
    retention: Vec<Rule>,
    tablets: Vec<Tablet>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Alerts {
    pub topic: String,
    pub waiting: u64,
}

#[derive(Debug, Deserialize)]
struct Tablet {
    disk_bytes: u64,
}

#[derive(Debug, Deserialize)]
struct Rule {
    kind: Option<String>,
    max_age_ms: Option<i64>,
    combine: String,
}

impl Status {
    pub fn disk_bytes(&self) -> u64 {
        self.tablets.iter().map(|tablet| tablet.disk_bytes).sum()
    }

    /// The age past which no read returns an event of this kind.
    pub fn max_age_ms(&self, kind: &str) -> Option<i64> {
        let rule = self.retention.iter().find(|rule| rule.kind.as_ref().is_none_or(|own| own == kind))?;
        rule.max_age_ms.filter(|_| rule.combine == "union")
    }
}

/// One page of a read, in whichever format was asked for.
#[derive(Debug)]
pub struct Reply {
    pub body: Vec<u8>,
    pub next: Option<String>,
    /// How many events a page of a track has covered. A line or a simplified track has fewer rows.
    pub track_events: Option<u64>,
    /// For the user: which tablets `allow_partial` has let it lack, and why `where` cannot match.
    pub warnings: Vec<String>,
}

fn root_cause(error: &reqwest::Error) -> String {
    // OpenSSL's innermost error leaves out why a certificate was refused.
    let mut causes = std::iter::successors(error.source(), |error| (*error).source()).map(ToString::to_string);
    causes
        .clone()
        .find(|cause| cause.contains("certificate"))
        .or_else(|| causes.by_ref().last())
        .unwrap_or_else(|| error.to_string())
}

fn header(response: &Response, name: &str) -> Option<String> {
    response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from)
}

fn warnings(response: &Response) -> Vec<String> {
    let missing =
        header(response, "hexwake-missing-tablets").map(|list| format!("this answer lacks the tablets {list}"));
    let notes = header(response, "hexwake-notes").unwrap_or_default();
    missing.into_iter().chain(percent_decode_str(&notes).decode_utf8_lossy().lines().map(String::from)).collect()
}

fn download(response: Response) -> impl Stream<Item = std::io::Result<Bytes>> {
    futures_util::stream::try_unfold(response, async |mut response| {
        let broke = |error| std::io::Error::other(format!("the download broke off: {}", root_cause(&error)));
        Ok(response.chunk().await.map_err(broke)?.map(|chunk| (chunk, response)))
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| Error::Unreadable(error.to_string()))
}

impl Reply {
    /// The events, cells, features or rows of a report in a JSON or GeoJSON page.
    pub fn rows<'a, T: Deserialize<'a>>(&'a self) -> Result<Vec<T>> {
        // They are its only list.
        let fields: std::collections::BTreeMap<&str, &RawValue> = parse(&self.body)?;
        parse(fields.into_values().find(|field| field.get().starts_with('[')).map_or("", RawValue::get).as_bytes())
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
            Ok(Event {
                kind: kind.into(),
                id: id.into(),
                ts_ms,
                lat_e7,
                lon_e7,
                attrs: attrs.map_or("", RawValue::get).into(),
            })
        };
        let events: std::result::Result<_, hexwake_model::Invalid> = self.rows()?.into_iter().map(event).collect();
        events.map_err(|invalid| Error::Unreadable(invalid.detail))
    }
}

#[derive(Clone)]
pub struct Client {
    token: Option<String>,
    http: reqwest::Client,
    url: Url,
}

impl Client {
    /// With `authority`, in PEM, only the certificates that it has signed are trusted.
    pub fn new(url: &str, token: Option<&str>, authority: Option<&[u8]>) -> Result<Self> {
        let with_scheme = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let parsed = Url::parse(&with_scheme).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.ok_or_else(|| Error::Url(url.into()))?;
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(5)).read_timeout(MAX_WAIT);
        if let Some(pem) = authority {
            let certificates = Certificate::from_pem_bundle(pem).ok().filter(|certificates| !certificates.is_empty());
            http = http.tls_certs_only(certificates.ok_or(Error::Authority)?);
        }
        let http = http.build().map_err(|error| Error::Unreachable { url: url.clone(), cause: error.to_string() })?;
        Ok(Self { token: token.map(String::from), http, url })
    }

    /// Each of the `segments` after `/v1` is percent-encoded.
    fn route(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(segments);
        url
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        Error::Unreachable { url: self.url.clone(), cause: root_cause(error) }
    }

    /// Returns once the head of a successful answer is there.
    async fn start(&self, request: RequestBuilder) -> Result<Response> {
        let request = self.token.iter().fold(request, RequestBuilder::bearer_auth);
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem = response.json::<Value>().await.unwrap_or_default();
        let detail =
            problem["detail"].as_str().map_or_else(|| format!("{} refused the request", self.url), String::from);
        Err(Error::Refused { status: status.as_u16(), detail })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let response = self.start(request).await?;
        let next = header(&response, "hexwake-next");
        let track_events = header(&response, "hexwake-events").and_then(|count| count.parse().ok());
        let warnings = warnings(&response);
        Ok(Reply {
            body: response.bytes().await.map_err(|error| self.unreachable(&error))?.into(),
            next,
            track_events,
            warnings,
        })
    }

    /// A tar archive of the store.
    pub async fn backup(&self) -> Result<impl Stream<Item = std::io::Result<Bytes>> + use<>> {
        self.start(self.http.get(self.route(&["backup"]))).await.map(download)
    }

    /// The file of `/v1/export`, and its [`Reply::warnings`].
    pub async fn export(
        &self,
        parameters: &Value,
    ) -> Result<(impl Stream<Item = std::io::Result<Bytes>> + use<>, Vec<String>)> {
        let response = self.start(self.http.post(self.route(&["export"])).json(parameters)).await?;
        let warnings = warnings(&response);
        Ok((download(response), warnings))
    }

    /// `parameters` is a JSON object.
    pub async fn read(&self, route: &[&str], parameters: &Value) -> Result<Reply> {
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

    /// Returns how many events that pass `filter` it erased, or in a dry run would have.
    pub async fn erase_events(&self, filter: &Value, dry_run: bool) -> Result<u64> {
        #[derive(Deserialize)]
        struct Erased {
            erased: u64,
        }
        let request = self.http.delete(self.route(&["events"])).query(&[("dry_run", dry_run)]).json(filter);
        Ok(parse::<Erased>(&self.send(request).await?.body)?.erased)
    }

    pub async fn status(&self) -> Result<Status> {
        parse(&self.send(self.http.get(self.route(&["status"]))).await?.body)
    }
}
