//! Requests to a schema registry.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tailrace_login::{Identity, SecretSource, Tokens, Unavailable};
use tailrace_model::{Code, Error, Result};
use ureq::Agent;

use crate::GroupOptions;

#[derive(Clone, Debug, Default)]
pub enum RegistryLogin {
    #[default]
    None,
    /// A user and a password.
    Basic(String, SecretSource),
    Bearer(SecretSource),
    Issued(Tokens),
}

impl RegistryLogin {
    /// The header `Authorization`, as it is now.
    fn header(&self) -> Result<Option<String>, Unavailable> {
        Ok(Some(match self {
            Self::None => return Ok(None),
            Self::Basic(user, password) => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.read()?.expose())))
            }
            Self::Bearer(token) => format!("Bearer {}", token.read()?.expose()),
            Self::Issued(tokens) => format!("Bearer {}", tokens.get()?.text.expose()),
        }))
    }
}

#[derive(Clone, Debug, Default)]
pub struct RegistryOptions {
    /// If set, no schema is registered, and new ones are kept here.
    pub unregistered: Option<super::unregistered::Unregistered>,
    /// With no user or password in it.
    pub url: String,
    pub login: RegistryLogin,
    /// Sent with each request.
    pub headers: Vec<(&'static str, String)>,
    pub ca: Option<PathBuf>,
    /// A PEM file with the client's certificate and key.
    pub identity: Option<PathBuf>,
    /// Set if it is Pravega's.
    pub groups: Option<GroupOptions>,
}

pub(crate) struct Http {
    agent: Agent,
    url: String,
    login: RegistryLogin,
    headers: Vec<(&'static str, String)>,
    content_type: &'static str,
}

impl Http {
    pub fn new(options: &RegistryOptions) -> Result<Self> {
        let identity = options.identity.as_deref().map(|path| Identity::read(path, None)).transpose();
        let agent = identity
            .and_then(|identity| tailrace_login::agent(options.ca.as_deref(), identity))
            .map_err(|cause| {
                let error =
                    Error::new(Code::Config, "cannot use `registry.ca` or `registry.identity`").cause(cause);
                error.fix("name files in PEM").of_login()
            })?;
        Ok(Self {
            agent,
            url: options.url.trim_end_matches('/').to_owned(),
            login: options.login.clone(),
            headers: options.headers.clone(),
            content_type: if options.groups.is_some() {
                "application/json"
            } else {
                "application/vnd.schemaregistry.v1+json"
            },
        })
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(Code::RegistryConnection, format!("no answer from the schema registry at {}", self.url))
            .cause(cause)
            .fix("check the registry, and `registry.url`")
    }

    pub fn unexpected(&self, status: u16, answer: &Value) -> Error {
        let message = answer["message"].as_str().unwrap_or("is not a registry's answer");
        let cause = format!("HTTP {status} {}", &message[..message.floor_char_boundary(400)]);
        if matches!(status, 408 | 429 | 500..) {
            return self.unreachable(cause);
        }
        Error::new(Code::RegistryRefused, format!("the schema registry at {} refuses a request", self.url))
            .cause(cause)
            .fix("check `registry.url`, and correct what the registry reports, such as a subject in read-only mode")
            .of_pipeline()
    }

    /// POSTs the body, or else GETs.
    pub fn call(&self, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
        self.send(if body.is_some() { "POST" } else { "GET" }, path, body)
    }

    pub fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
        let denied = |cause: &dyn std::fmt::Display| {
            if let RegistryLogin::Issued(tokens) = &self.login {
                tokens.forget();
            }
            Error::new(Code::RegistryAuth, format!("cannot log in to the schema registry at {}", self.url))
                .cause(cause)
                .fix("correct `user` and `password`, `token`, `oauth`, `ca` or `identity` in `[registry]`; the account needs to read and write the subjects")
                .of_login()
        };
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let authorization = self.login.header().map_err(|reason| match reason {
            Unavailable::Refused(_) => denied(&reason),
            Unavailable::Outage(_) => {
                self.unreachable(reason).fix("check the server in `registry.oauth.token_url`")
            }
        })?;
        for (name, value) in authorization.map(|value| ("Authorization", value)).iter().chain(&self.headers) {
            request = request.header(*name, value);
        }
        let sent = match body {
            Some(body) => {
                let request = request.header("Content-Type", self.content_type);
                request.body(body.to_string()).map(|request| self.agent.run(request))
            }
            None => request.body(()).map(|request| self.agent.run(request)),
        };
        let received = sent.map_err(|error| denied(&error))?;
        let answer =
            received.and_then(|mut answer| Ok((answer.status().as_u16(), answer.body_mut().read_to_vec()?)));
        match answer {
            Err(error)
                if ["certificate", "alert unknown ca"]
                    .iter()
                    .any(|sign| error.to_string().contains(sign)) =>
            {
                Err(denied(&error))
            }
            Err(error) => Err(self.unreachable(error)),
            Ok((status @ (401 | 403), _)) => Err(denied(&format_args!("HTTP {status}"))),
            Ok((status, body)) => {
                let answer = serde_json::from_slice(&body).unwrap_or_default();
                if matches!(status, 408 | 429 | 500..) {
                    Err(self.unexpected(status, &answer))
                } else {
                    Ok((status, answer))
                }
            }
        }
    }
}
