//! Who may call the API, and what a browser may do with any answer.

use std::net::IpAddr;
use std::path::Path;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};
use tailrace_model::{Code, Error, Result};

use super::refusal::Refusal;
use crate::text::{self, limit};

const SHORTEST: usize = 16;

/// Its digest, which can be compared in any time without giving the token away. With none, nothing can be changed.
#[derive(Clone)]
pub(crate) struct Token(Option<[u8; 32]>);

impl Token {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        let unusable = |cause: String| {
            Error::new(Code::Config, "the HTTP token cannot be used")
                .cause(cause)
                .fix("put the output of `openssl rand -hex 16` in `--token-file` or TAILRACE_TOKEN")
        };
        let text = file
            .map(|path| text::read(path, limit::SECRET))
            .transpose()
            .map_err(|error| unusable(error.to_string()))?;
        let text = text.or_else(|| std::env::var("TAILRACE_TOKEN").ok().filter(|text| !text.is_empty()));
        match text.as_deref().map(str::trim) {
            Some(token) if token.len() < SHORTEST => {
                Err(unusable(format!("it has fewer than {SHORTEST} characters")))
            }
            token => Ok(Self(token.map(|token| Sha256::digest(token).into()))),
        }
    }
}

#[derive(Clone)]
pub(super) struct Guard {
    pub token: Token,
    pub is_loopback: bool,
}

/// Whether a request has come with the right token.
#[derive(Clone, Copy)]
pub(super) struct HasToken(pub bool);

/// Whether a `Host` is one that no other site's DNS can point here.
fn is_local(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

pub(super) async fn admit(
    State(guard): State<Guard>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let headers = request.headers();
    let method = request.method();
    let said = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?").to_owned());
    let refuse = |status, what: &str, fix| Err(Refusal::new(status, what, fix));
    let host = said("host");
    if guard.is_loopback && host.as_deref().is_some_and(|host| !is_local(host)) {
        let fix = "call it as localhost or by its address; a proxy must send that as Host";
        return refuse(StatusCode::FORBIDDEN, "this name is not the API's", fix);
    }
    let offered =
        said("authorization").and_then(|text| Some(Sha256::digest(text.strip_prefix("Bearer ")?).into()));
    let has_token = offered.is_some() && offered == guard.token.0;
    if !matches!(*method, Method::GET | Method::HEAD) {
        let is_foreign = match (said("sec-fetch-site"), said("origin")) {
            (Some(site), _) => site != "same-origin",
            (None, origin) => {
                origin.is_some_and(|origin| origin.split_once("://").map(|(_, rest)| rest) != host.as_deref())
            }
        };
        if is_foreign {
            return refuse(
                StatusCode::FORBIDDEN,
                "another site's page cannot change anything",
                "use the status page itself",
            );
        } else if guard.token.0.is_none() {
            let fix = "start Tailrace with `--token-file` or TAILRACE_TOKEN, or use its commands";
            return refuse(StatusCode::FORBIDDEN, "no token is set, so nothing can be changed", fix);
        } else if !has_token {
            return refuse(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong",
                "send `Authorization: Bearer TOKEN`",
            );
        }
    }
    request.extensions_mut().insert(HasToken(has_token));
    Ok(next.run(request).await)
}

pub(super) async fn confine(mut response: Response) -> Response {
    for (name, value) in [
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
