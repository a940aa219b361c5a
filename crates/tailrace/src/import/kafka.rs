//! The settings of Kafka's Java producer, as librdkafka's.

use regex::Regex;
use tailrace_model::{Code, Error, Result, Secret};

use super::draft::Draft;
use super::keys::Keys;

/// They tune the Java client, or ask for less than Tailrace does.
const NEEDLESS: [&str; 14] = [
    "acks",
    "batch.size",
    "buffer.memory",
    "client.id",
    "delivery.timeout.ms",
    "enable.idempotence",
    "linger.ms",
    "max.block.ms",
    "max.in.flight",
    "max.request.size",
    "request.timeout.ms",
    "retries",
    "retry.",
    "metadata.",
];

/// An option of a JAAS login module.
fn jaas_option(config: &str, name: &str) -> Option<String> {
    let found =
        Regex::new(&format!(r#"\b{name}\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;]+))"#)).ok()?.captures(config)?;
    found.iter().skip(1).flatten().next().map(|value| value.as_str().to_owned())
}

/// `prefix` is how the file spells these keys. `brokers` wins over theirs.
pub(super) fn producer(draft: &mut Draft, prefix: &str, mut keys: Keys, brokers: Option<&str>) -> Result<()> {
    let own = keys.take("bootstrap.servers");
    let brokers = brokers.map(str::to_owned).or(own).ok_or_else(|| {
        Error::new(Code::Config, "the settings name no brokers")
            .fix("give `--brokers`, or the file that has them")
    })?;
    draft.set("sink.kind", "kafka");
    draft.set_provided("sink.brokers", &brokers, "KAFKA_BROKERS", "Kafka's brokers");
    draft.cluster.brokers = brokers;
    let jaas = keys
        .known("sasl.jaas.config", |text| jaas_option(text, "username").zip(jaas_option(text, "password")));
    let pem =
        keys.word("ssl.truststore.type", &[("PEM", ())]).and_then(|()| keys.take("ssl.truststore.location"));
    let mut properties =
        vec![("ssl.ca.location", pem), ("sasl.username", jaas.as_ref().map(|(user, _)| user.clone()))];
    properties
        .extend(["security.protocol", "sasl.mechanism", "compression.type"].map(|key| (key, keys.take(key))));
    for (key, value) in properties.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        let variable = format!("KAFKA_{}", key.replace('.', "_").to_uppercase());
        draft.set_provided(&format!("sink.properties.{key}"), &value, &variable, &format!("Kafka's {key}"));
        draft.cluster.properties.insert(key.to_owned(), Secret::new(value));
    }
    if let Some((_, password)) = jaas {
        draft.set_secret("sink.properties.sasl.password", &password, "KAFKA_PASSWORD", "Kafka's password");
        draft.cluster.properties.insert("sasl.password".to_owned(), Secret::new(password));
    }
    if keys.take("ssl.truststore.location").is_some() {
        let why =
            "export its certificates as PEM, and name that file as ssl.ca.location in `[sink.properties]`";
        draft.note(format!("{prefix}ssl.truststore.location: {why}"));
    }
    draft.list_rest(prefix, &keys, &NEEDLESS);
    Ok(())
}
