//! Parts of URLs.

use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The text as one part of a path, a query or a login.
pub fn in_url(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Whether it is made of letters, digits, dots, dashes and underscores, as the name of a host or a topic is.
pub fn is_legal(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// `host` or `host:port`, with the port filled in. `None` if it is neither.
pub fn host_and_port(text: &str, default_port: u16) -> Option<String> {
    let text = text.trim();
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unzip();
    let (host, port) = (host.unwrap_or(text), port.map_or(Some(default_port), |port| port.parse().ok())?);
    let ipv6 = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok());
    (is_legal(host) || ipv6.is_some()).then(|| format!("{host}:{port}"))
}
