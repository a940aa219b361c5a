//! An answer that says what failed, and what to do.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tailrace_model::Error;

pub(super) struct Refusal {
    pub status: StatusCode,
    pub what: String,
    pub fix: &'static str,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.what, "fix": self.fix}))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self {
            status: StatusCode::INTERNAL_SERVER_ERROR,
            what: error.summary(),
            fix: "free disk space, or correct the permissions",
        }
    }
}
