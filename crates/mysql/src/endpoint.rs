//! Where the source is, and how to log in to it.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use tailrace_login::SecretSource;
use tailrace_model::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// `verify-identity` with `ca` or `aws_iam`, or else `required` with `cert`, and otherwise `preferred`.
    pub mode: Option<TlsMode>,
    /// A PEM file of the CA certificates to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A PEM file with a client certificate, and then its issuers.
    pub cert: Option<PathBuf>,
    /// A PEM file with that certificate's key, unless `cert` has it.
    pub key: Option<PathBuf>,
}

impl TlsOptions {
    pub fn mode(&self) -> TlsMode {
        self.mode.unwrap_or(match self {
            Self { ca: Some(_), .. } => TlsMode::VerifyIdentity,
            Self { cert: Some(_), .. } => TlsMode::Required,
            _ => TlsMode::Preferred,
        })
    }

    /// These, with `other`'s in the place of those that are not set.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        let (cert, key) =
            if self.cert.is_some() { (self.cert, self.key) } else { (other.cert, self.key.or(other.key)) };
        Self { mode: self.mode.or(other.mode), ca: self.ca.or(other.ca), cert, key }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
    /// A Unix socket, in the place of the port.
    pub socket: Option<PathBuf>,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.socket {
            path.display().fmt(f)
        } else if self.name.contains(':') {
            write!(f, "[{}]:{}", self.name, self.port)
        } else {
            write!(f, "{}:{}", self.name, self.port)
        }
    }
}

#[derive(Clone, Debug)]
pub enum Password {
    Secret(SecretSource),
    /// An IAM token of RDS, for this region.
    AwsIam(String),
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Never empty.
    pub hosts: Vec<Host>,
    pub user: String,
    pub password: Password,
    /// The URL's path.
    pub database: Option<String>,
    pub tls: TlsOptions,
}

impl Endpoint {
    /// Reads `mysql://user:password@host:port,host:port/database?option=…&option=…`. No error quotes the
    /// URL, which may hold a password in any part of it.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let rest = url.strip_prefix("mysql://").ok_or("it does not begin with mysql://")?;
        let (login, rest) = rest.rsplit_once('@').ok_or("it names no user")?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let mut tls = TlsOptions::default();
        let mut hosts: Vec<_> = hosts.split(',').map(host).collect::<Result<_, _>>()?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("ssl-ca", path)) => tls.ca = Some(decode(path)?.into()),
                Some(("ssl-cert", path)) => tls.cert = Some(decode(path)?.into()),
                Some(("ssl-key", path)) => tls.key = Some(decode(path)?.into()),
                Some(("socket", path)) => match &mut hosts[..] {
                    [only] => only.socket = Some(decode(path)?.into()),
                    _ => return Err("it has a socket, and several hosts"),
                },
                Some(("ssl-mode", mode)) => {
                    let mode = mode.to_lowercase().replace('_', "-");
                    let mode: Result<_, serde::de::value::Error> =
                        TlsMode::deserialize(mode.into_deserializer());
                    tls.mode = Some(mode.map_err(
                        |_| "its ssl-mode is not disabled, preferred, required, verify-ca or verify-identity",
                    )?);
                }
                _ => {
                    return Err("it has an option other than ssl-mode, ssl-ca, ssl-cert, ssl-key and socket");
                }
            }
        }
        Ok(Self {
            hosts,
            user: decode(user)?,
            password: Password::Secret(SecretSource::Given(Secret::new(decode(password)?))),
            database: Some(decode(database)?).filter(|name| !name.is_empty()),
            tls,
        })
    }
}

fn decode(text: &str) -> Result<String, &'static str> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| "a % escape in it is not UTF-8")?.into_owned())
}

fn host(text: &str) -> Result<Host, &'static str> {
    let (name, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((name, port)) => (name, port.strip_prefix(':')),
        None => text.split_once(':').map_or((text, None), |(name, port)| (name, Some(port))),
    };
    if name.is_empty() {
        return Err("it names no host");
    }
    let port = port.map_or(Ok(3306), str::parse).map_err(|_| "its port is not a number up to 65535")?;
    Ok(Host { name: name.to_owned(), port, socket: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_part() {
        let url = "mysql://c%40dc:p@s/s:?%25@a,[::1]:3307/shop?ssl-mode=VERIFY_CA";
        let endpoint = Endpoint::parse(url).unwrap();
        let Password::Secret(password) = &endpoint.password else { panic!() };
        assert_eq!((endpoint.user.as_str(), password.read().unwrap().expose()), ("c@dc", "p@s/s:?%"));
        assert_eq!(endpoint.hosts.iter().map(Host::to_string).collect::<Vec<_>>(), ["a:3306", "[::1]:3307"]);
        assert_eq!((endpoint.database.as_deref(), endpoint.tls.mode()), (Some("shop"), TlsMode::VerifyCa));
        assert!(!format!("{endpoint:?}").contains("p@s"));
    }

    #[test]
    fn refuses_what_it_would_have_to_ignore() {
        for url in ["pg://u@h", "mysql://h", "mysql://u@", "mysql://u@h:x", "mysql://u@h?ssl=true"] {
            assert!(Endpoint::parse(url).is_err(), "{url}");
        }
    }
}
