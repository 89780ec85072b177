//! Who may ask what: tokens, and the checks that keep other sites' pages away.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hexwake_model::quoted;
use hexwake_net::Secret;
use tower_http::cors::{AllowOrigin, Any, CorsLayer};

use crate::body;
use crate::problem::{Problem, Result};
use crate::routes::is_open;
use crate::streams::LAST_EVENT_ID;

/// Each may do all that the ones before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Write,
    Admin,
}

#[derive(Debug, Clone, Default)]
pub struct Access {
    /// Without any, everyone is an admin.
    pub tokens: Vec<(Role, Secret)>,
    /// The other origins whose pages may use the API, in lower case. `*` is all.
    pub origins: Vec<String>,
    /// The names that the server may be reached by, beside `localhost` and addresses. `*` is all.
    pub hosts: Vec<String>,
    /// What links start with, without a slash at its end. By default, each request's headers say.
    pub public_url: Option<String>,
}

fn lists(list: &[String], text: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(text))
}

fn header_text(request: &Request, name: impl header::AsHeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn role_needed(request: &Request) -> Option<Role> {
    Some(match (request.method(), request.uri().path()) {
        (_, path) if is_open(path) => return None,
        (&Method::DELETE, _) | (_, "/v1/sweep" | "/v1/backup") => Role::Admin,
        (&Method::PUT | &Method::POST, path) if path.starts_with("/v1/fences") => Role::Admin,
        (_, "/v1/write") => Role::Write,
        _ => Role::Read,
    })
}

impl Access {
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
        let forbidden = |detail| Err(Problem::new(StatusCode::FORBIDDEN, detail));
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
            None if role_needed(request).is_some()
                && matches!(header_text(request, "sec-fetch-site"), Some("cross-site" | "same-site")) =>
            {
                forbidden("a page of another origin led here: open this address directly, or see --allow-origin".into())
            }
            None => Ok(()),
        }
    }

    fn check_token(&self, request: &Request) -> Result<()> {
        let Some(needed) = role_needed(request).filter(|_| !self.tokens.is_empty()) else { return Ok(()) };
        let credentials = header_text(request, header::AUTHORIZATION).and_then(|text| text.split_once(' '));
        let Some((_, offered)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            let detail = "this server needs a token: send `Authorization: Bearer TOKEN`, or give a command --token";
            return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
        };
        let matching = self.tokens.iter().filter(|(_, token)| token.matches(offered.trim().as_bytes()));
        match matching.map(|(role, _)| *role).max() {
            None => Err(Problem::new(StatusCode::UNAUTHORIZED, "the token is not one of this server's")),
            Some(role) if role < needed => {
                let detail = format!("this is the {role:?} token, and the request needs the {needed:?} token");
                Err(Problem::new(StatusCode::FORBIDDEN, detail.to_lowercase()))
            }
            Some(_) => Ok(()),
        }
    }
}

async fn pass(verdict: Result<()>, request: Request, next: Next) -> Response {
    let Err(problem) = verdict else { return next.run(request).await };
    body::discard(&mut request.into_body().into_data_stream()).await;
    problem.into_response()
}

pub async fn guard_site(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    pass(access.check_site(&request), request, next).await
}

pub async fn guard_token(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    pass(access.check_token(&request), request, next).await
}
