//! Who may ask what: tokens, and the checks that keep other sites' pages away.

mod audit;
mod grant;
mod provider;
mod signed;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hexwake_model::quoted;
use hexwake_net::Secret;
use jsonwebtoken::AlgorithmFamily;
use tower_http::cors::{AllowOrigin, Any, CorsLayer};

pub use self::audit::{AuditLog, note, note_parameters};
pub use self::grant::{Grant, Limits, Scope, forbidden};
pub use self::provider::OpenId;
use self::provider::Provider;
pub use self::signed::sign;
use crate::body;
use crate::params::Route;
use crate::problem::{Problem, Result};
use crate::server::LAST_EVENT_ID;

pub const TOKEN_IN_URL: &str = "access_token";

#[derive(Debug, Clone, Default)]
pub struct Access {
    /// Each of these has its scope and those before it.
    pub tokens: Vec<(Scope, Secret)>,
    /// A token that any of them has signed is accepted.
    pub signing_keys: Vec<Secret>,
    pub provider: Option<OpenId>,
    pub audit: AuditLog,
    /// The other origins whose pages may use the API, in lower case. `*` is all.
    pub origins: Vec<String>,
    /// The names that the server may be reached by, beside `localhost` and addresses. `*` is all.
    pub hosts: Vec<String>,
    /// What links start with, without a slash at its end. By default, each request's headers say.
    pub public_url: Option<String>,
}

pub struct Guard {
    pub access: Access,
    provider: Option<Provider>,
}

fn lists(list: &[String], text: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(text))
}

fn header_text(request: &Request, name: impl header::AsHeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn scope_needed(request: &Request) -> Scope {
    match (request.method(), request.uri().path()) {
        (&Method::DELETE, _) | (_, "/v1/sweep" | "/v1/backup") => Scope::Admin,
        (&Method::PUT | &Method::POST, path) if path.starts_with("/v1/fences") => Scope::Admin,
        (_, "/v1/write") => Scope::Write,
        _ => Scope::Read,
    }
}

fn unauthorized(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, detail)
}

/// Takes a token out of the URL, so that nothing behind the guard can log it or quote it.
fn take_token_in_url(request: &mut Request) -> Option<String> {
    fn token_in(pair: &str) -> Option<String> {
        form_urlencoded::parse(pair.as_bytes()).find(|(name, _)| name == TOKEN_IN_URL).map(|(_, token)| token.into())
    }
    let (path, query) = (request.uri().path(), request.uri().query()?);
    let token = token_in(query)?;
    let rest = Vec::from_iter(query.split('&').filter(|pair| token_in(pair).is_none())).join("&");
    let url = if rest.is_empty() { path.into() } else { format!("{path}?{rest}") };
    *request.uri_mut() = url.parse().expect("it is a part of a valid one");
    Some(token)
}

/// Whether anyone may ask for this path. Such an answer holds nothing of the fleet.
pub fn is_open(path: &str) -> bool {
    matches!(path, "/" | "/healthz" | "/readyz" | "/metrics" | "/openapi.json") || path.starts_with("/assets/")
}

/// Whether the route's handler applies a token's limits. Any other refuses a token that has some.
fn applies_limits(method: &Method, route: &str) -> bool {
    let others =
        [Route::Stream, Route::Alerts, Route::Export, Route::Tile, Route::TileJson, Route::Fence, Route::Write];
    Route::reads().chain(others).any(|known| known.path().trim_end_matches(".mvt") == route)
        || route.starts_with("/ogc")
        || route == Route::Fences.path() && method.is_safe()
}

impl Access {
    /// If not, everyone is an admin.
    pub fn needs_token(&self) -> bool {
        !self.tokens.is_empty() || !self.signing_keys.is_empty() || self.provider.is_some()
    }

    pub(crate) fn cors(&self) -> CorsLayer {
        let origins = self.origins.clone();
        let allowed = move |origin: &HeaderValue, _: &_| origin.to_str().is_ok_and(|origin| lists(&origins, origin));
        CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(allowed))
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers([header::AUTHORIZATION, header::CONTENT_TYPE, header::IF_NONE_MATCH, LAST_EVENT_ID])
            .expose_headers(Any)
    }

    fn check_site(&self, request: &Request) -> Result<()> {
        let forbidden = |detail: String| Err(forbidden(detail));
        // A site can point its own name at this machine, and its pages then count as being of the same origin.
        let host = header_text(request, header::HOST);
        if let Some(host) = host {
            let authority = host.parse::<Authority>().ok();
            let name = authority.as_ref().map_or(host, Authority::host);
            let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
            if !is_address && !name.eq_ignore_ascii_case("localhost") && !lists(&self.hosts, name) {
                return forbidden(format!(
                    "Host {} is not a known name of this server: add it with --allow-host",
                    quoted(name)
                ));
            }
        }
        match header_text(request, header::ORIGIN) {
            Some(origin) if origin.split_once("://").is_some_and(|(_, own)| Some(own) == host) => Ok(()),
            Some(origin) if lists(&self.origins, origin) => Ok(()),
            Some(origin) => {
                forbidden(format!("Origin {} may not use this server: add it with --allow-origin", quoted(origin)))
            }
            // An image, a script or a link sends no origin, but could still set a read or a backup going.
            None if !is_open(request.uri().path())
                && matches!(header_text(request, "sec-fetch-site"), Some("cross-site" | "same-site")) =>
            {
                forbidden("a page of another origin led here: open this address directly, or see --allow-origin".into())
            }
            None => Ok(()),
        }
    }
}

impl Guard {
    pub fn new(access: Access) -> Self {
        Self { provider: access.provider.clone().map(Provider::new), access }
    }

    /// Keeps the provider's keys current, for as long as it is polled.
    pub async fn follow_provider(&self) {
        let Some(provider) = &self.provider else { return std::future::pending().await };
        provider.follow().await;
    }

    async fn identify(&self, token: Option<&str>) -> Result<Grant> {
        let Access { tokens, signing_keys, .. } = &self.access;
        if !self.access.needs_token() {
            return Ok(Grant::lasting("anyone", &[Scope::Admin]));
        }
        let token = token.ok_or_else(|| {
            unauthorized("this server needs a token: send `Authorization: Bearer TOKEN`, or give a command --token")
        })?;
        let matching = tokens.iter().filter(|(_, known)| known.matches(token.as_bytes()));
        if let Some(scope) = matching.map(|(scope, _)| *scope).max() {
            return Ok(Grant::lasting(&format!("the {} token", scope.name()), &Scope::ALL[..=scope as usize]));
        }
        match (jsonwebtoken::decode_header(token), &self.provider) {
            (Ok(header), _) if header.alg.family() == AlgorithmFamily::Hmac => {
                signed::verify_own(token, signing_keys).map_err(unauthorized)
            }
            (Ok(header), Some(provider)) => provider.verify(token, &header).await,
            _ => Err(unauthorized("the token is not one of this server's")),
        }
    }
}

fn authorize(grant: &Grant, request: &Request) -> Result<()> {
    let needed = scope_needed(request);
    if !grant.has(needed) {
        let name = needed.name();
        return Err(forbidden(format!("the request needs the {name} token, or one with the scope {name}")));
    }
    let route = request.extensions().get::<MatchedPath>();
    if grant.is_limited() && route.is_some_and(|route| !applies_limits(request.method(), route.as_str())) {
        return Err(forbidden("this concerns the whole store, and so needs a token without limits"));
    }
    Ok(())
}

async fn pass(verdict: Result<()>, request: Request, next: Next) -> Response {
    let Err(problem) = verdict else { return next.run(request).await };
    body::discard(&mut request.into_body().into_data_stream()).await;
    problem.into_response()
}

pub async fn guard_site(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    pass(guard.access.check_site(&request), request, next).await
}

pub async fn guard_token(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    // A link can only be followed, so it changes nothing.
    let in_url = take_token_in_url(&mut request).filter(|_| matches!(*request.method(), Method::GET | Method::HEAD));
    if is_open(request.uri().path()) {
        return next.run(request).await;
    }
    let entry = guard.access.audit.begin(&request);
    if let Some(entry) = &entry {
        request.extensions_mut().insert(entry.clone());
    }
    let credentials = header_text(&request, header::AUTHORIZATION).and_then(|text| text.split_once(' '));
    let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let in_url = in_url.filter(|_| bearer.is_none());
    let verdict = guard.identify(bearer.or(in_url.as_deref())).await.and_then(|grant| {
        note(request.extensions(), "who", &*grant.name);
        authorize(&grant, &request)?;
        request.extensions_mut().insert(Arc::new(Grant { in_url: in_url.as_deref().and_then(Secret::new), ..grant }));
        Ok(())
    });
    let response = pass(verdict, request, next).await;
    entry.inspect(|entry| entry.set("status", response.status().as_u16()));
    response
}
