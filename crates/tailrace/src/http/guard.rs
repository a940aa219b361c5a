//! Who may call the API, and what a browser may do with any answer.

use std::net::IpAddr;
use std::path::Path;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};
use tailrace_login::SecretSource;
use tailrace_model::{Code, Error, Result, Secret};

use super::refusal::Refusal;

const SHORTEST: usize = 16;

/// With none, nothing can be changed, and every name can be read.
#[derive(Clone)]
pub(crate) struct Token(Option<SecretSource>);

impl Token {
    pub fn new(file: Option<&Path>) -> Result<Self> {
        let variable = std::env::var("TAILRACE_TOKEN").ok().filter(|text| !text.is_empty());
        let source = file.map(|path| SecretSource::File(path.to_owned()));
        let source = source.or(variable.map(|text| SecretSource::Given(Secret::new(text))));
        source.as_ref().map(digest).transpose().map_err(|cause| {
            Error::new(Code::Config, "the HTTP token cannot be used")
                .cause(cause)
                .fix("put the output of `openssl rand -hex 16` in `--token-file` or TAILRACE_TOKEN")
        })?;
        Ok(Self(source))
    }

    /// A file that can't be used any more admits nobody.
    fn admits(&self, offered: &str) -> bool {
        self.0.as_ref().is_some_and(|source| digest(source) == Ok(Sha256::digest(offered).into()))
    }
}

/// That of the token as it is now. It can be compared in any time without giving the token away.
fn digest(source: &SecretSource) -> Result<[u8; 32], String> {
    match source.read().map_err(|reason| reason.to_string())?.expose().trim() {
        token if token.len() < SHORTEST => Err(format!("it has fewer than {SHORTEST} characters")),
        token => Ok(Sha256::digest(token).into()),
    }
}

#[derive(Clone)]
pub(super) struct Guard {
    pub token: Token,
    pub is_loopback: bool,
}

/// What a request may be shown.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Access {
    /// A token is set, and it has not come.
    Figures,
    /// No token is set.
    Names,
    /// Keys of rows too.
    Keys,
}

impl Access {
    pub fn require_names(self) -> Result<(), Refusal> {
        (self >= Self::Names).then_some(()).ok_or_else(no_token)
    }
}

fn no_token() -> Refusal {
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        "the token is missing or wrong",
        "send `Authorization: Bearer TOKEN`",
    )
}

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
    let has_token = said("authorization")
        .is_some_and(|text| text.strip_prefix("Bearer ").is_some_and(|token| guard.token.admits(token)));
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
            return Err(no_token());
        }
    }
    request.extensions_mut().insert(match guard.token.0 {
        None => Access::Names,
        Some(_) if has_token => Access::Keys,
        Some(_) => Access::Figures,
    });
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
