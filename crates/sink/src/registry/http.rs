//! Requests to a schema registry.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tailrace_model::{Code, Error, Result, Secret};
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use crate::GroupOptions;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct RegistryOptions {
    /// With no user or password in it.
    pub url: String,
    pub user: Option<String>,
    pub password: Secret,
    pub token: Option<Secret>,
    pub ca: Option<PathBuf>,
    /// A PEM file with the client's certificate and key.
    pub identity: Option<PathBuf>,
    /// Set if it is Pravega's.
    pub groups: Option<GroupOptions>,
}

pub(crate) struct Http {
    agent: Agent,
    url: String,
    authorization: Option<Secret>,
    content_type: &'static str,
}

fn read_pem(path: &Path, key: &str) -> Result<(Vec<Certificate<'static>>, Option<PrivateKey<'static>>)> {
    let unusable = |cause: String| {
        Error::new(Code::Config, format!("cannot read {}", path.display()))
            .cause(cause)
            .fix(format!("set `registry.{key}` to a PEM file"))
    };
    let mut certificates = Vec::new();
    let mut private = None;
    for item in ureq::tls::parse_pem(&std::fs::read(path).map_err(|error| unusable(error.to_string()))?) {
        match item.map_err(|_| unusable("it is not PEM".to_owned()))? {
            PemItem::Certificate(certificate) => certificates.push(certificate),
            PemItem::PrivateKey(found) => private = Some(found),
            _ => {}
        }
    }
    match (certificates.is_empty(), key == "identity" && private.is_none()) {
        (true, _) => Err(unusable("it has no certificate".to_owned())),
        (_, true) => Err(unusable("it has no private key".to_owned())),
        _ => Ok((certificates, private)),
    }
}

impl Http {
    pub fn new(options: &RegistryOptions) -> Result<Self> {
        let roots = options.ca.as_ref().map(|path| read_pem(path, "ca")).transpose()?;
        let identity = options.identity.as_ref().map(|path| read_pem(path, "identity")).transpose()?;
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(
                roots.map_or(RootCerts::PlatformVerifier, |(roots, _)| RootCerts::new_with_certs(&roots)),
            )
            .client_cert(identity.and_then(|(chain, key)| Some(ClientCert::new_with_certs(&chain, key?))));
        // A redirect or a proxy would take the credentials to a host that the config does not name.
        let config = Agent::config_builder().tls_config(tls.build()).max_redirects(0).proxy(None);
        let basic = |user| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", options.password.expose())))
        };
        let bearer = options.token.as_ref().map(|token| format!("Bearer {}", token.expose()));
        Ok(Self {
            agent: config.http_status_as_error(false).timeout_global(Some(TIMEOUT)).build().into(),
            url: options.url.trim_end_matches('/').to_owned(),
            authorization: bearer.or_else(|| options.user.as_ref().map(basic)).map(Secret::new),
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
            Error::new(Code::RegistryAuth, format!("cannot log in to the schema registry at {}", self.url))
                .cause(cause)
                .fix("correct `user` and `password`, `token`, `ca` or `identity` in `[registry]`; the account needs to read and write the subjects")
        };
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization.expose());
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
            Err(error) if error.to_string().contains("certificate") => Err(denied(&error)),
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
