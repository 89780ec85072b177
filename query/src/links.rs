//! The address by which a client knows this server, for the answers that link to others.

use axum::http::request::Parts;
use axum::http::uri::{Authority, PathAndQuery};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::access::{Grant, TOKEN_IN_URL};
use crate::app::App;

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The text as one segment of a path.
pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

/// The URL with the request's token, if that came in a URL. A client that sends it in this way has no other.
pub fn with_token(url: String, request: &Parts) -> String {
    let Some(token) = &Grant::of(&request.extensions).in_url else { return url };
    format!("{url}{}{TOKEN_IN_URL}={}", if url.contains('?') { '&' } else { '?' }, segment(token.expose()))
}

/// What the proxy nearest to the client has put in a header. Each further one adds to the list.
fn first<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim)
}

/// A part of the `Forwarded` header of RFC 7239, or else the older header for it.
fn forwarded<'a>(request: &'a Parts, part: &str) -> Option<&'a str> {
    let pairs = first(request, "forwarded").into_iter().flat_map(|pairs| pairs.split(';'));
    let standard =
        pairs.filter_map(|pair| pair.split_once('=')).find(|(name, _)| name.trim().eq_ignore_ascii_case(part));
    standard.map(|(_, value)| value.trim_matches('"')).or_else(|| first(request, &format!("x-forwarded-{part}")))
}

/// It has no slash at its end. Anyone can send a proxy's headers, but they change only that client's own answer.
pub fn base_url(app: &App, request: &Parts) -> String {
    if let Some(url) = &app.config.access.public_url {
        return url.clone();
    }
    let (own_scheme, own_address) = app.url.split_once("://").expect("it is a URL");
    let scheme = forwarded(request, "proto").filter(|scheme| ["http", "https"].contains(scheme)).unwrap_or(own_scheme);
    let hosts = [forwarded(request, "host"), first(request, "host"), Some(own_address)];
    let host: Authority = hosts.into_iter().flatten().find_map(|host| host.parse().ok()).expect("its own is valid");
    let is_default = |port: &u16| matches!((scheme, port), ("http", 80) | ("https", 443));
    let port = first(request, "x-forwarded-port").and_then(|port| port.parse().ok());
    let port = port.filter(|port| host.port().is_none() && !is_default(port)).map(|port| format!(":{port}"));
    let prefix = first(request, "x-forwarded-prefix").and_then(|prefix| prefix.parse::<PathAndQuery>().ok());
    let prefix = prefix.as_ref().map(PathAndQuery::path).filter(|path| path.starts_with('/')).unwrap_or_default();
    format!("{scheme}://{host}{}{}", port.unwrap_or_default(), prefix.trim_end_matches('/'))
}
