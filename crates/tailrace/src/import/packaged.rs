//! A file of settings, also as Debezium Server and Strimzi have them, with its references to config providers resolved.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use tailrace_model::text::{self, limit};
use tailrace_model::{Code, Error, Result};

use super::keys::{Keys, unreadable};
use crate::config::environment;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
/// A setting with one of these in its name stays a reference, since it is a secret or belongs to one site.
const KEPT: [&str; 11] = [
    "password", "secret", "jaas", "user", "token", "hostname", ".port", "servers", ".url", "ssl.key", "auth",
];

static PROVIDED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{(?:env:(\w+)|(file:[^}]+))\}").unwrap());

/// The settings, and those that the file has for their Kafka Connect worker.
pub(super) fn read(path: &Path) -> Result<(Keys, Keys)> {
    let text = text::read(path, limit::SETTINGS).map_err(|error| unreadable(path, error))?;
    parse(&text).map(|(own, worker)| (resolved(own), resolved(worker))).map_err(|cause| {
        Error::new(Code::Config, format!("cannot read the settings in {}", path.display()))
            .cause(cause)
            .fix("give it a properties file, a connector's JSON, or Strimzi's YAML")
    })
}

pub(super) fn parse(text: &str) -> Result<(Keys, Keys), String> {
    if text.contains("apiVersion") && text.contains("kafka.strimzi.io/") {
        return strimzi(text);
    }
    let keys = Keys::parse(text)?;
    Ok((
        if keys.get("debezium.source.connector.class").is_some() { server(keys) } else { keys },
        Keys::default(),
    ))
}

/// What its `${env:…}` and `${file:…}` stand for, as far as this machine has that.
pub(super) fn provided(value: &str) -> String {
    let found = |reference: &Captures<'_>| {
        let name = reference.get(1).or(reference.get(2)).map_or("", |name| name.as_str());
        environment(name).unwrap_or_else(|| reference[0].to_owned())
    };
    PROVIDED.replace_all(value, found).into_owned()
}

fn resolved(keys: Keys) -> Keys {
    let own = |(key, value): (String, String)| match KEPT.iter().any(|sign| key.contains(sign)) {
        true => (key, value),
        false => (key, provided(&value)),
    };
    keys.into_pairs().map(own).collect()
}

/// A KafkaConnector, a KafkaConnect, or both.
fn strimzi(text: &str) -> Result<(Keys, Keys), String> {
    // The parser's own text could quote a secret.
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).map_err(|error| {
        error.location().map_or("it is not YAML".to_owned(), |at| format!("line {} is not YAML", at.line()))
    })?;
    let all = Vec::from_iter(
        documents
            .iter()
            .flat_map(|one| one["items"].as_array().map_or(std::slice::from_ref(one), Vec::as_slice)),
    );
    let only = |kind: &str| match Vec::from_iter(all.iter().filter(|one| one["kind"] == kind))[..] {
        [] => Ok(&Value::Null),
        [only] => Ok(*only),
        _ => Err(format!("it has more than one {kind}; put each in a file of its own")),
    };
    let (connector, cluster) = (only("KafkaConnector")?, &only("KafkaConnect")?["spec"]);
    let own = Keys::of_object(&connector["spec"]["config"])
        .with("connector.class", connector["spec"]["class"].as_str())
        .with("name", connector["metadata"]["name"].as_str());

    // Its certificates and passwords are in Kubernetes secrets, and these stand for them.
    let login = &cluster["authentication"];
    let mechanism = login["type"]
        .as_str()
        .filter(|kind| *kind == "plain" || kind.starts_with("scram"))
        .map(str::to_uppercase);
    let protocol = match (mechanism.is_some(), cluster["tls"].is_object()) {
        (true, true) => Some("SASL_SSL"),
        (true, false) => Some("SASL_PLAINTEXT"),
        (false, has_tls) => has_tls.then_some("SSL"),
    };
    let jaas = login["username"].as_str().map(|user| format!(r#"username="{user}" password="${{secret}}""#));
    let worker = Keys::of_object(&cluster["config"])
        .with("bootstrap.servers", cluster["bootstrapServers"].as_str())
        .with("producer.security.protocol", protocol)
        .with("producer.sasl.mechanism", mechanism.as_deref())
        .with("producer.sasl.jaas.config", jaas.as_deref())
        .with(
            "producer.strimzi.tls.trustedCertificates",
            cluster["tls"].get("trustedCertificates").map(|_| "set"),
        )
        .with("producer.strimzi.authentication", login["type"].as_str().filter(|_| mechanism.is_none()));
    Ok((own, worker))
}

/// Debezium Server's settings, as a connector would have them.
fn server(keys: Keys) -> Keys {
    // Quarkus reads `${NAME}` and `${NAME:default}` from the environment.
    let variable = Regex::new(r"\$\{([A-Z][A-Z0-9_]*)(?::([^}]*))?\}").unwrap();
    let reference = |found: &Captures<'_>| match found.get(2) {
        Some(default) if environment(&found[1]).is_none() => default.as_str().to_owned(),
        _ => format!("${{env:{}}}", &found[1]),
    };
    let mut keys: Keys = keys
        .into_pairs()
        .map(|(key, value)| (key, variable.replace_all(&value, reference).into_owned()))
        .collect();
    keys.section("quarkus.");

    let mut pairs = Vec::new();
    let mut add = |prefix: &str, keys: Keys| {
        pairs.extend(keys.into_pairs().map(|(key, value)| (format!("{prefix}{key}"), value)))
    };
    let mut formats = keys.section("debezium.format.");
    let sides = ["key", "value", "header"]
        .map(|side| (side, formats.take(side), formats.section(&format!("{side}."))));
    for (side, name, own) in sides {
        let class = match name.as_deref().unwrap_or("json").to_lowercase().as_str() {
            "json" | "jsonbytearray" => JSON.to_owned(),
            "avro" if own.clone().over(formats.clone()).get("apicurio.registry.url").is_some() => {
                "io.apicurio.registry.utils.converter.AvroConverter".to_owned()
            }
            "avro" => "io.confluent.connect.avro.AvroConverter".to_owned(),
            "protobuf" => "io.confluent.connect.protobuf.ProtobufConverter".to_owned(),
            "simplestring" => "org.apache.kafka.connect.storage.StringConverter".to_owned(),
            other => other.to_owned(),
        };
        add("", Keys::default().with(&format!("{side}.converter"), Some(&class)));
        add(&format!("{side}.converter."), own.over(formats.clone()));
    }
    let mut producer = keys.section("debezium.sink.kafka.producer.");
    producer.any(&["key.serializer", "value.serializer"]);
    add("producer.override.", producer);
    keys.agree(&[("debezium.sink.type", "kafka")]);
    // Its offsets are stored under its sink's name.
    add("", keys.section("debezium.source.").into_pairs().filter(|(key, _)| key != "name").collect());
    add("transforms", keys.section("debezium.transforms"));
    add("predicates", keys.section("debezium.predicates"));
    add("", keys);
    pairs.into_iter().collect()
}
