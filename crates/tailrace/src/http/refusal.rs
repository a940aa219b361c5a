//! An answer that says what failed, and what to do.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tailrace_model::{Code, Error, ErrorReport};

pub(super) struct Refusal {
    status: StatusCode,
    what: String,
    fix: String,
}

impl Refusal {
    pub fn new(status: StatusCode, what: impl Into<String>, fix: &str) -> Self {
        Self { status, what: what.into(), fix: fix.to_owned() }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.what, "fix": self.fix}))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            _ if error.is_passing() => StatusCode::SERVICE_UNAVAILABLE,
            Code::Config => StatusCode::BAD_REQUEST,
            Code::RequestRefused | Code::NoCheckpoint => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let ErrorReport { what, cause, fix, .. } = error.report(0);
        let what = cause.map_or_else(|| what.clone(), |cause| format!("{what}: {cause}"));
        Self { status, what, fix: fix.unwrap_or_default() }
    }
}
