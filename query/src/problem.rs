//! Errors, as RFC 9457 problem documents.

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hexwake_model::quoted;
use serde::Serialize;
use utoipa::ToSchema;

pub type Result<T> = std::result::Result<T, Problem>;

/// An RFC 9457 problem document.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// Names the field, the value and the fix.
    pub detail: String,
    /// For a write: its invalid events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<InvalidEvent>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct InvalidEvent {
    /// Its place in the body, from 0.
    pub index: usize,
    pub cause: &'static str,
    pub detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), detail: detail.into(), errors: Vec::new() }
    }

    /// The request must change before it can succeed.
    pub fn bad(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// The same request may succeed later.
    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn is_transient(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("made from a status");
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], axum::Json(self)).into_response();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub async fn no_route(request: Request) -> Problem {
    let path = request.uri().path();
    let fix = match path {
        _ if path.starts_with("/v1/objects/") => "write a `/` within an id as %2F",
        _ if path.starts_with("/v1/fences/") => "give a name, and write a `/` within it as %2F",
        _ => "see /openapi.json",
    };
    Problem::new(StatusCode::NOT_FOUND, format!("there is no route {}: {fix}", quoted(path)))
}

pub async fn wrong_method(request: Request) -> Problem {
    let detail = format!("{} does not take {}: see /openapi.json", quoted(request.uri().path()), request.method());
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
