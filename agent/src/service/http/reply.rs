//! What every response has in common, and errors as problem details (RFC 9457).

use std::fmt::Display;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::error::{Error, ErrorKind};
use crate::service::App;

/// Says whether a read was answered from a complete store.
pub(super) const COMPLETE: HeaderName = HeaderName::from_static("leaflog-complete");

const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What a handler returns.
pub(super) type Reply<T = Response> = Result<T, Failure>;

/// An error as a client sees it. Its response has it as an extension too.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    status: StatusCode,
    kind: &'static str,
    detail: String,
    /// A header that says what would be accepted.
    header: Option<(&'static str, &'static str)>,
}

impl Failure {
    pub fn new(status: StatusCode, kind: &'static str, detail: impl Display) -> Self {
        Self { status, kind, detail: detail.to_string(), header: None }
    }

    /// The body is of a type, a charset or a coding that is not read.
    pub fn unsupported(detail: impl Display) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", detail)
    }

    /// The same failure, with only what its kind says.
    pub fn without_details(&self) -> Self {
        let detail = match self.kind {
            "pending" => {
                "this is not here so far, and files are still on their way; `agent status` names them"
            }
            "busy" => "the service is busy; try again",
            "damaged" => "a file is damaged; `agent doctor` names it",
            "io" => "the disk or the system has failed; `agent status` may say more",
            _ => &self.detail,
        };
        Self { detail: detail.into(), ..self.clone() }
    }

    pub fn with_header(self, name: &'static str, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, kind) = match error.kind() {
            _ if error.is_forbidden() => (StatusCode::FORBIDDEN, "forbidden"),
            ErrorKind::Invalid => (StatusCode::BAD_REQUEST, "invalid"),
            ErrorKind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            ErrorKind::Refused => (StatusCode::CONFLICT, "refused"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not-found"),
            ErrorKind::Pending => (StatusCode::SERVICE_UNAVAILABLE, "pending"),
            ErrorKind::Busy | ErrorKind::Cache => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            ErrorKind::Condition => (StatusCode::PRECONDITION_FAILED, "condition"),
            ErrorKind::Damaged => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
            ErrorKind::Io => (StatusCode::INTERNAL_SERVER_ERROR, "io"),
        };
        Self::new(status, kind, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self { status, kind, detail, header: accepted } = self.clone();
        let title = status.canonical_reason();
        let body = json!({"title": title, "status": status.as_u16(), "kind": kind, "detail": detail});
        let status_header = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        let accepted = accepted.map(|header| [header]);
        (
            status,
            [(header::CONTENT_TYPE, "application/problem+json")],
            status_header,
            accepted,
            Extension(self),
            format!("{body}\n"),
        )
            .into_response()
    }
}

/// Counts a request, and adds the headers that keep a browser from taking users' data for a page.
pub(super) async fn finish(State(app): State<App>, request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let uri = request.uri().clone();
    let mut response = next.run(request).await;
    tracing::debug!("{method} {} {}", uri.path(), response.status());
    app.metrics.count_response(response.status());
    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
