//! A store's URL. No error quotes it, since it can have a password in any part.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use tailrace_model::url::host_and_port;
use tailrace_model::{Code, Error, Result, Secret};

pub(crate) fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Config, "the store's URL cannot be used").cause(cause).fix(
        "write KIND://user:password@host:port, where KIND is mysql, elasticsearch, opensearch, hbase, kudu, iceberg or \
         oracle; over HTTP, KIND+https is with TLS",
    )
}

#[derive(Debug)]
pub(crate) struct Address {
    /// Each as `host:port`.
    pub hosts: Vec<String>,
    pub has_tls: bool,
    pub user: Option<String>,
    /// With no user, it is a token.
    pub password: Option<Secret>,
    /// As it is written, with no slash at either end.
    pub path: String,
    options: BTreeMap<String, String>,
}

impl Address {
    /// `ports` are the usual ones without and with TLS, and `known` the names of the options that it may have.
    pub fn parse(url: &str, ports: [u16; 2], known: &[&str], password: Option<&str>) -> Result<Self> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let has_tls = scheme.contains('+');
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, own) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/.-_%~$".contains(c));
        let hosts = hosts.split(',').map(|host| host_and_port(host, ports[usize::from(has_tls)]));
        let hosts = hosts.collect::<Option<_>>().filter(|_| is_plain);
        let option = |pair: &str| {
            pair.split_once('=')
                .filter(|(name, _)| known.contains(name))
                .map(|(name, value)| (name.to_owned(), decode(value)))
        };
        let options: Option<_> = query.split('&').filter(|pair| !pair.is_empty()).map(option).collect();
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        Ok(Self {
            hosts: hosts.ok_or_else(|| unusable("its host, its port or its path is malformed"))?,
            has_tls,
            user: given(decode(user)),
            password: given(decode(own)).or(password.map(str::to_owned)).map(Secret::new),
            path: path.trim_matches('/').to_owned(),
            options: options
                .ok_or_else(|| unusable(format_args!("it has an option other than {}", known.join(", "))))?,
        })
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// For each host, what goes before a request's own path.
    pub fn bases(&self) -> Vec<String> {
        let scheme = if self.has_tls { "https" } else { "http" };
        self.hosts
            .iter()
            .map(|host| format!("{scheme}://{host}/{}", self.path).trim_end_matches('/').to_owned())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn a_url_is_read_or_refused_without_its_password() {
        let read = |url| Address::parse(url, [1, 2], &["ca"], Some("other"));
        let found = read("x+https://u:p%40:/@a,[::1]:7/api/?ca=%2Fc").unwrap();
        assert_eq!(found.bases(), ["https://a:2/api", "https://[::1]:7/api"]);
        assert_eq!((found.option("ca"), found.password.clone().unwrap().expose()), (Some("/c"), "p@:/"));
        assert_eq!(read("x://u@a").unwrap().password.unwrap().expose(), "other");
        for url in ["x://u:hunter2", "x://a?hunter2=1", "x://u:hunter2@", "x://a/hunter2'"] {
            assert!(!read(url).unwrap_err().to_string().contains("hunter2"), "{url}");
        }
    }
}
