//! The keys of the Pulsar and RocketMQ sinks.

use std::path::Path;

use tailrace_model::Result;
use tailrace_model::url::{host_and_port, is_legal};
use tailrace_runtime::Output;
use tailrace_sink::{Delivery, PulsarOptions, RocketMqOptions, Servers};

use super::checks::refuse;
use super::document::Document;
use super::file::Config;
use super::logins::secret;

/// The servers in a URL, whether they take TLS, and its path. `ports` are the usual ones without and with TLS.
fn parse<'a>(url: &'a str, scheme: &str, ports: [u16; 2]) -> Option<(Vec<String>, bool, &'a str)> {
    let (own, rest) = url.trim().split_once("://")?;
    let has_tls = own.eq_ignore_ascii_case(&format!("{scheme}+ssl"));
    (has_tls || own.eq_ignore_ascii_case(scheme)).then_some(())?;
    let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
    let addresses = hosts.split([',', ';']).map(|host| host_and_port(host, ports[usize::from(has_tls)]));
    Some((addresses.collect::<Option<_>>()?, has_tls, path.trim_end_matches('/')))
}

/// The servers and the path of `sink.url`, which has as many parts as `example` or none. It refuses what neither sink has.
fn servers<'a>(
    document: &Document<'_>,
    config: &'a Config,
    (scheme, ports, example): (&str, [u16; 2], &str),
    base: &Path,
) -> Result<(Servers, Option<&'a str>)> {
    let sink = &config.sink;
    let fits = |path: &str| {
        path.is_empty()
            || path.split('/').count() == example.split('/').count()
                && path.split('/').all(|part| is_legal(part) && !part.starts_with('.'))
    };
    let url = sink.url.as_deref().and_then(|url| parse(url, scheme, ports)).filter(|(.., path)| fits(path));
    let (addresses, has_tls, path) = url.ok_or_else(|| {
        document.error("sink.url", "is missing, or cannot be used").fix(format!(
            r#"write it as "{scheme}://host:{}", with `/{example}` after it if need be; TLS is {scheme}+ssl://"#,
            ports[0]
        ))
    })?;
    let only = "is only for Kafka";
    let conflicts = [
        (sink.ca.is_some() && !has_tls, "sink.ca", "needs a `sink.url` with +ssl"),
        (
            config.format.envelope.is_binary(),
            "format.envelope",
            "needs Kafka or Pravega, which have registries",
        ),
        (sink.brokers.is_some(), "sink.brokers", only),
        (sink.compact == Some(true), "sink.compact", only),
        (sink.replication.is_some(), "sink.replication", only),
        (!sink.properties.is_empty(), "sink.properties", only),
        (!config.topics.is_empty(), "topics", only),
    ];
    refuse(document, "", &conflicts)?;
    let ca = sink.ca.as_ref().map(|path| base.join(path));
    Ok((Servers { addresses, has_tls, ca }, Some(path).filter(|path| !path.is_empty())))
}

pub(super) fn pulsar(document: &Document<'_>, config: &Config, [base, folder]: [&Path; 2]) -> Result<Output> {
    let sink = &config.sink;
    let (servers, namespace) = servers(document, config, ("pulsar", [6650, 6651], "tenant/namespace"), base)?;
    let host = servers.addresses[0].rsplit_once(':').unwrap_or_default().0;
    let usual = if servers.has_tls { format!("https://{host}:8443") } else { format!("http://{host}:8080") };
    let admin_url =
        sink.admin_url.as_deref().map_or(usual, |url| url.trim().trim_end_matches('/').to_owned());
    let scheme =
        admin_url.parse::<ureq::http::Uri>().ok().and_then(|url| url.scheme_str().map(str::to_owned));
    let conflicts = [
        (
            !matches!(scheme.as_deref(), Some("http" | "https")) || admin_url.contains(['@', '?', '#']),
            "admin_url",
            "is not http://host:port or https://host:port",
        ),
        (
            servers.has_tls && scheme.as_deref() == Some("http"),
            "admin_url",
            "has no TLS, although `sink.url` has",
        ),
    ];
    refuse(document, "sink.", &conflicts)?;
    let token = secret(document, "sink.token_file", &sink.token, &sink.token_file, base)?;
    Ok(Output::Pulsar(PulsarOptions {
        servers,
        admin_url,
        namespace: namespace.unwrap_or("public/default").to_owned(),
        token: Some(token).filter(|token| !token.is_empty()),
        delivery: sink.delivery.unwrap_or_default(),
        partitions: sink.partitions.map_or(1, u16::from),
        retention_ms: sink.retention_ms,
        folder: folder.to_owned(),
    }))
}

pub(super) fn rocketmq(
    document: &Document<'_>,
    config: &Config,
    [base, folder]: [&Path; 2],
) -> Result<Output> {
    let sink = &config.sink;
    let (servers, cluster) = servers(document, config, ("rocketmq", [9876; 2], "cluster"), base)?;
    let password = secret(document, "sink.password_file", &sink.password, &sink.password_file, base)?;
    let conflicts = [
        (
            sink.user.is_some() == password.is_empty(),
            "user",
            "goes together with `sink.password` or `sink.password_file`",
        ),
        (
            sink.delivery == Some(Delivery::ExactlyOnce),
            "delivery",
            "can't be kept by RocketMQ, which gets each change at least once",
        ),
        (sink.retention_ms.is_some(), "retention_ms", "is the brokers' own fileReservedTime in RocketMQ"),
    ];
    refuse(document, "sink.", &conflicts)?;
    Ok(Output::RocketMq(RocketMqOptions {
        servers,
        cluster: cluster.map(str::to_owned),
        login: sink.user.clone().map(|key| (key, password)),
        queues: sink.partitions.map_or(1, u16::from),
        folder: folder.to_owned(),
    }))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_url_gives_its_hosts_with_their_ports() {
        let read = |url| {
            parse(url, "pulsar", [1, 2]).map(|(hosts, tls, path)| format!("{} {tls} {path}", hosts.join(" ")))
        };
        assert_eq!(read(" PULSAR://a, b:7;[::1]/t/n/").unwrap(), "a:1 b:7 [::1]:1 false t/n");
        assert_eq!(read("pulsar+ssl://a").unwrap(), "a:2 true ");
        for url in ["a:1", "http://a", "pulsar://", "pulsar://u:p@a", "pulsar://a:70000", "pulsar://a,,b"] {
            assert_eq!(read(url), None, "{url}");
        }
    }
}
