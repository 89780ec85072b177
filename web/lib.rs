//! Serves the map: a page, and the files that it loads.

use std::str::FromStr;

use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Uri};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

const OPEN_STREET_MAP: &str = "https://tile.openstreetmap.org/{z}/{x}/{y}.png";
const CREDIT: &str = r#"© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors"#;

macro_rules! built {
    ($name:literal) => {
        &include_bytes!(concat!(env!("OUT_DIR"), "/dist/", $name))[..]
    };
}

/// Where raster tiles of streets come from.
#[derive(Debug, Clone)]
pub struct Basemap {
    tiles: String,
    origin: String,
}

impl FromStr for Basemap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let tiles = if text == "osm" { OPEN_STREET_MAP } else { text };
        let example = ["{z}", "{x}", "{y}"]
            .iter()
            .try_fold(tiles.to_owned(), |url, name| url.contains(name).then(|| url.replace(name, "0")));
        let origin = example.and_then(|url| url.parse::<Uri>().ok()).and_then(|url| {
            Some(format!(
                "{}://{}",
                url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?,
                url.authority()?
            ))
        });
        Ok(Self {
            tiles: tiles.into(),
            origin: origin.ok_or("use `osm`, or the URL of raster tiles with {z}, {x} and {y} in it")?,
        })
    }
}

/// With a `basemap`, streets are shown from the start. Without, a click turns on OpenStreetMap's.
pub fn routes(basemap: Option<Basemap>) -> Router {
    let on = basemap.is_some();
    let Basemap { tiles, origin } = basemap.unwrap_or_else(|| "osm".parse().expect("it is valid"));
    let policy = format!(
        "default-src 'self'; connect-src 'self' {origin}; img-src 'self' data: blob:; worker-src 'self' blob:; \
         base-uri 'none'; frame-ancestors 'none'"
    );
    let policy = HeaderValue::try_from(policy).expect("a URL's origin fits in a header");
    let settings = json!({ "credit": if tiles == OPEN_STREET_MAP { CREDIT } else { "" }, "tiles": tiles, "on": on });
    let mut router = Router::new().route("/assets/basemap.json", get(async || Json(settings)));
    for (path, media_type, cache, bytes) in [
        ("/", "text/html; charset=utf-8", "no-cache", built!("index.html")),
        ("/assets/app.js", "text/javascript", "no-cache", built!("app.js")),
        ("/assets/app.css", "text/css", "no-cache", built!("app.css")),
        ("/assets/fleet-worker.js", "text/javascript", "no-cache", built!("fleet-worker.js")),
        ("/assets/land.json", "application/json", "max-age=604800", built!("land.json")),
    ] {
        let headers = [(CONTENT_TYPE, media_type), (CACHE_CONTROL, cache), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        let response = (headers, [(CONTENT_SECURITY_POLICY, policy.clone())], bytes);
        router = router.route(path, get(async || response));
    }
    router
}
