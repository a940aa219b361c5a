//! Parts of URLs.

use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The text as one part of a path, a query or a login.
pub fn in_url(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// `host` or `host:port`, with the port filled in. `None` if it is neither.
pub fn host_and_port(text: &str, default_port: u16) -> Option<String> {
    let text = text.trim();
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unzip();
    let (host, port) = (host.unwrap_or(text), port.map_or(Some(default_port), |port| port.parse().ok())?);
    let is_name =
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let ipv6 = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok());
    (is_name || ipv6.is_some()).then(|| format!("{host}:{port}"))
}
