use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use tailrace_model::Result;
use ureq::tls::{TlsConfig, TlsProvider};

use super::output::print;

/// For an image that has no curl.
pub(crate) fn health(mut address: SocketAddr, has_tls: bool) -> Result<ExitCode> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    // It sends nothing, and the certificate need not name this address.
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).disable_verification(true).build();
    let scheme = if has_tls { "https" } else { "http" };
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false);
    let agent = ureq::Agent::from(config.timeout_global(Some(Duration::from_secs(4))).build());
    let answer = agent.get(format!("{scheme}://{address}/healthz")).call();
    let answer =
        answer.and_then(|mut answer| Ok((answer.status().is_success(), answer.body_mut().read_to_string()?)));
    let (is_well, text) = answer.unwrap_or_else(|error| {
        (false, format!("no answer at {address}: {error}; run Tailrace with `--listen`"))
    });
    print(&crate::logging::printable(&text))?;
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
