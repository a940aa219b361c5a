//! A schema registry over HTTP, and Confluent's API on it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tailrace_model::{Code, Error, Framing, Refusal, Registry, Result, Secret};
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use crate::GroupOptions;
#[cfg(feature = "pravega")]
use crate::pravega::groups::Groups;

const TIMEOUT: Duration = Duration::from_secs(10);
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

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

pub struct RegistryClient {
    agent: Agent,
    url: String,
    authorization: Option<Secret>,
    groups: Option<GroupOptions>,
    /// A version never changes.
    known: HashMap<(String, u64), String>,
}

fn read_pem(path: &Path, key: &str) -> Result<(Vec<Certificate<'static>>, Option<PrivateKey<'static>>)> {
    let unusable = |cause: String| {
        Error::new(Code::Config, format!("cannot read {}", path.display()))
            .cause(cause)
            .fix(format!("set `registry.{key}` to a PEM file"))
    };
    let (mut certificates, mut private) = (Vec::new(), None);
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

impl RegistryClient {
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
            groups: options.groups.clone(),
            known: HashMap::new(),
        })
    }

    /// Fails unless the registry answers and accepts the credentials.
    pub fn check(&self) -> Result<()> {
        #[cfg(feature = "pravega")]
        if let Some(groups) = &self.groups {
            return Groups(self, groups).check();
        }
        let (status, answer) = self.call("/subjects", None)?;
        if answer.is_array() { Ok(()) } else { Err(self.unexpected(status, &answer)) }
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(Code::RegistryConnection, format!("no answer from the schema registry at {}", self.url))
            .cause(cause)
            .fix("check the registry, and `registry.url`")
    }

    pub(crate) fn unexpected(&self, status: u16, answer: &Value) -> Error {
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
    fn call(&self, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
        self.send(if body.is_some() { "POST" } else { "GET" }, path, body)
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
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
                let kind = if self.groups.is_some() {
                    "application/json"
                } else {
                    "application/vnd.schemaregistry.v1+json"
                };
                let request = request.header("Content-Type", kind);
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

fn versions_path(subject: &str) -> String {
    format!("/subjects/{}/versions", utf8_percent_encode(subject, IN_PATH))
}

impl Registry for RegistryClient {
    fn framing(&self) -> Framing {
        self.groups.as_ref().map_or(Framing::Confluent, |groups| Framing::Pravega { header: groups.header })
    }

    fn rule(&self, subject: &str) -> Option<String> {
        let level =
            |path: &str| Some(self.call(path, None).ok()?.1["compatibilityLevel"].as_str()?.to_owned());
        let own = level(&format!("/config/{}?defaultToGlobal=true", utf8_percent_encode(subject, IN_PATH)));
        own.or_else(|| level("/config"))
    }

    fn versions(&mut self, subject: &str) -> Result<Vec<String>> {
        #[cfg(feature = "pravega")]
        if let Some(groups) = &self.groups {
            return Groups(self, groups).versions(subject);
        }
        let path = versions_path(subject);
        let mut numbers: Vec<_> = match self.call(&path, None)? {
            (404, _) => return Ok(Vec::new()),
            (200, Value::Array(numbers)) => numbers.iter().filter_map(Value::as_u64).collect(),
            (status, answer) => return Err(self.unexpected(status, &answer)),
        };
        numbers.sort_unstable();
        let text = |number| {
            let key = (subject.to_owned(), number);
            if !self.known.contains_key(&key) {
                let (status, answer) = self.call(&format!("{path}/{number}"), None)?;
                let text = answer["schema"].as_str().ok_or_else(|| self.unexpected(status, &answer))?;
                self.known.insert(key.clone(), text.to_owned());
            }
            Ok(self.known[&key].clone())
        };
        numbers.into_iter().map(text).collect()
    }

    fn register(&mut self, subject: &str, kind: &str, schema: &str) -> Result<Result<u32, Refusal>> {
        #[cfg(feature = "pravega")]
        if let Some(groups) = &self.groups {
            return Groups(self, groups).register(subject, kind, schema);
        }
        // Old registries know only Avro, and refuse the member.
        let body = if kind == "AVRO" {
            json!({"schema": schema})
        } else {
            json!({"schema": schema, "schemaType": kind})
        };
        let (status, answer) = self.call(&versions_path(subject), Some(&body))?;
        match (status, answer["id"].as_u64().and_then(|id| id.try_into().ok())) {
            (200, Some(id)) => Ok(Ok(id)),
            // Confluent's codes from 42201 on are for an invalid schema, a read-only subject and the like.
            (422, _) if answer["error_code"].as_u64().is_some_and(|code| code > 42200) => {
                Err(self.unexpected(status, &answer))
            }
            (409 | 422, _) => {
                let reason = answer["message"].as_str().unwrap_or("it gives no reason");
                Ok(Err(Refusal {
                    rule: self.rule(subject).unwrap_or_else(|| "that the registry has".to_owned()),
                    reason: reason[..reason.floor_char_boundary(400)].to_owned(),
                }))
            }
            _ => Err(self.unexpected(status, &answer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use super::*;

    /// Registers a schema with a server that answers every request with HTTP 422 and this code.
    fn register(error_code: u32) -> Result<Result<u32, Refusal>> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (mut request, mut head) = (BufReader::new(socket.try_clone().unwrap()), String::new());
                while request.read_line(&mut head).unwrap() > 2 {}
                let body = json!({"error_code": error_code, "message": "no"}).to_string();
                write!(
                    socket,
                    "HTTP/1.1 422 No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                )
                .unwrap();
                drop(std::io::copy(&mut request, &mut std::io::sink()));
            }
        });
        RegistryClient::new(&RegistryOptions { url, ..RegistryOptions::default() })?
            .register("s", "AVRO", "{}")
    }

    #[test]
    fn a_read_only_subject_is_not_an_incompatible_schema() {
        assert_eq!(register(42205).err().map(|error| error.code()), Some(Code::RegistryRefused));
        assert!(register(422).unwrap().is_err());
    }
}
