//! What `[sink.properties]` says to the producer.

use kafka_protocol::messages::TransactionalId;
use kafka_protocol::protocol::StrBytes;
use tailrace_model::Result;

use super::compression::Compression;
use super::properties::Properties;
use super::tls::Tls;
use crate::kafka::Delivery;
use crate::kafka::client::KafkaContext;

/// A broker remembers a producer's last five batches in each partition, and so knows only those if they come again.
const MOST_IN_FLIGHT: usize = 5;
const DEFAULT_PORT: u16 = 9092;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: i32) -> Self {
        Self { host: host.to_owned(), port: port as u16 }
    }

    /// Reads `[PROTOCOL://]HOST[:PORT]`, where an IPv6 address that has a port is in brackets.
    fn parse(text: &str) -> Self {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let split = text.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
        let (host, port) =
            split.and_then(|(host, port)| Some((host, port.parse().ok()?))).unwrap_or((text, DEFAULT_PORT));
        let host = host.trim_matches(['[', ']']);
        Self { host: if host.is_empty() { "localhost" } else { host }.to_owned(), port }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) struct Settings {
    pub bootstrap: Vec<Address>,
    /// `Some(true)` for IPv4 alone, and `Some(false)` for IPv6.
    pub is_ipv4: Option<bool>,
    pub client_id: StrBytes,
    pub tls: Option<Tls>,
    /// The first part of a broker's Kerberos principal.
    pub service: String,
    pub compression: Compression,
    pub batch_size: usize,
    pub in_flight: usize,
    /// How long a leader may wait for its replicas.
    pub request_timeout_ms: i32,
    pub transactional_id: Option<TransactionalId>,
    pub transaction_timeout_ms: i32,
}

impl Settings {
    pub fn of(kafka: &KafkaContext) -> Result<Self> {
        let native = kafka.config(&[("compression.type", "lz4")]).create_native_config();
        let properties = Properties(native.map_err(|error| kafka.failed("connect", &error))?);
        let protocol = properties.get("security.protocol").unwrap_or_default();
        let level = properties.number("compression.level");
        let options = &kafka.options;
        let brokers = options.brokers.split([',', ' ']).filter(|broker| !broker.is_empty());
        Ok(Self {
            bootstrap: brokers.map(Address::parse).collect(),
            is_ipv4: properties.get("broker.address.family").filter(|it| it != "any").map(|it| it == "v4"),
            client_id: properties.get("client.id").unwrap_or_default().into(),
            tls: protocol.ends_with("ssl").then(|| Tls::new(&properties)).transpose()?,
            service: properties.get("sasl.kerberos.service.name").unwrap_or_default(),
            compression: match properties.get("compression.codec").as_deref() {
                Some("gzip") => Compression::Gzip(level),
                Some("snappy") => Compression::Snappy,
                Some("lz4") => Compression::Lz4,
                Some("zstd") => Compression::Zstd(level),
                _ => Compression::None,
            },
            batch_size: properties.number("batch.size").unwrap_or(1_000_000),
            in_flight: properties
                .number("max.in.flight.requests.per.connection")
                .map_or(MOST_IN_FLIGHT, |count| MOST_IN_FLIGHT.min(count)),
            request_timeout_ms: properties.number("request.timeout.ms").unwrap_or(30_000),
            transactional_id: (options.delivery == Delivery::ExactlyOnce)
                .then(|| TransactionalId(kafka.pipeline.clone().into())),
            transaction_timeout_ms: options.transaction_timeout().as_millis() as i32,
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{Secret, Stop};

    use super::*;
    use crate::kafka::KafkaOptions;

    #[test]
    fn brokers_are_written_as_librdkafka_takes_them() {
        let texts = ["a", "a:1", "SASL_SSL://a:1", "[::1]:1", "[::1]", "::1", ":1"];
        let read = ["a:9092", "a:1", "a:1", "::1:1", "::1:9092", "::1:9092", "localhost:1"];
        assert_eq!(texts.map(|text| Address::parse(text).to_string()), read);
    }

    #[test]
    fn properties_count_under_each_of_their_names_and_in_any_case() {
        let settings = |properties: &[(&str, &str)]| {
            let properties =
                properties.iter().map(|(key, value)| (key.to_string(), Secret::new(value.to_string())));
            let options = KafkaOptions { properties: properties.collect(), ..KafkaOptions::default() };
            Settings::of(&KafkaContext::new("p", &options, &Stop::default()))
        };
        let plain = settings(&[]).unwrap();
        assert!(plain.tls.is_none() && matches!(plain.compression, Compression::Lz4));
        assert_eq!((plain.in_flight, plain.client_id.as_str()), (5, "tailrace-p"));
        let tuned = [("compression.codec", "ZSTD"), ("compression.level", "7"), ("max.in.flight", "1")];
        let tuned = settings(&tuned).unwrap();
        assert!(matches!((tuned.compression, tuned.in_flight), (Compression::Zstd(Some(7)), 1)));
        assert!(settings(&[("security.protocol", "SASL_SSL")]).is_ok_and(|it| it.tls.is_some()));
    }
}
