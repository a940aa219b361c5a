use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use tailrace_model::Result;

use super::output::print;

/// For an image that has no curl.
pub(crate) fn health(mut address: SocketAddr) -> Result<ExitCode> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let agent = ureq::Agent::from(config.timeout_global(Some(Duration::from_secs(4))).build());
    let answer = agent.get(format!("http://{address}/healthz")).call();
    let answer =
        answer.and_then(|mut answer| Ok((answer.status().is_success(), answer.body_mut().read_to_string()?)));
    let (is_well, text) = answer.unwrap_or_else(|error| {
        (false, format!("no answer at {address}: {error}; run Tailrace with `--listen`"))
    });
    print(&crate::logging::printable(&text))?;
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
