//! The settings of Kafka's Java producer, as librdkafka's.

use regex::Regex;
use tailrace_model::{Code, Error, Result, Secret};

use super::draft::Draft;
use super::keys::Keys;
use super::{packaged, stores};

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

/// librdkafka has the same names for these.
const SAME: [&str; 5] = [
    "security.protocol",
    "sasl.mechanism",
    "compression.type",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.kerberos.service.name",
];

/// An option of a JAAS login module.
fn jaas_option(config: &str, name: &str) -> Option<String> {
    let found = Regex::new(&format!(r#"(?:^|\s){name}\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;]+))"#))
        .ok()?
        .captures(config)?;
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
    draft.cluster.brokers = packaged::provided(&brokers);

    // Amazon's other handler sends the same token under the general name.
    if keys
        .get("sasl.login.callback.handler.class")
        .is_some_and(|class| class.ends_with("IAMOAuthBearerLoginCallbackHandler"))
    {
        keys = keys.with("sasl.mechanism", Some("AWS_MSK_IAM"));
    }
    let mut properties = Vec::from_iter(SAME.into_iter().filter_map(|key| Some((key, keys.take(key)?))));
    certificates(draft, prefix, &mut keys, &mut properties);
    if let Some(jaas) = keys.take("sasl.jaas.config") {
        login(draft, prefix, &jaas, &mut properties);
    }
    // Tailrace has the two that matter built in.
    keys.any(&["sasl.login.callback.handler.class", "sasl.client.callback.handler.class"]);
    for (key, value) in properties {
        let (path, what) = (format!("sink.properties.{key}"), format!("Kafka's {key}"));
        let variable = format!("KAFKA_{}", key.replace('.', "_").to_uppercase());
        match key {
            "sasl.password" => draft.set_secret(&path, &value, "KAFKA_PASSWORD", "Kafka's password"),
            _ if key.ends_with("password") || key.ends_with("secret") || key == "ssl.key.pem" => {
                draft.set_secret(&path, &value, &variable, &what)
            }
            _ => draft.set_provided(&path, &value, &variable, &what),
        }
        draft.cluster.properties.insert(key.to_owned(), Secret::new(packaged::provided(&value)));
    }
    draft.list_rest(prefix, &keys, &NEEDLESS);
    Ok(())
}

type Properties = Vec<(&'static str, String)>;

fn certificates(draft: &mut Draft, prefix: &str, keys: &mut Keys, into: &mut Properties) {
    let mut kind = |store: &str| keys.take(&format!("ssl.{store}.type")).unwrap_or_default().to_uppercase();
    let (trusted, own) = (kind("truststore"), kind("keystore"));
    let inline = [
        ("ssl.truststore.certificates", "ssl.ca.pem"),
        ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
        ("ssl.keystore.key", "ssl.key.pem"),
    ];
    into.extend(inline.into_iter().filter_map(|(from, to)| Some((to, keys.take(from)?))));
    keys.take("ssl.truststore.password");
    match keys.take("ssl.truststore.location") {
        Some(path) if trusted == "PEM" => into.push(("ssl.ca.location", path)),
        Some(_) => {
            stores::explain(draft, &format!("{prefix}ssl.truststore.location"), "kafka-ca.pem", false);
            into.push(("ssl.ca.location", "kafka-ca.pem".to_owned()));
        }
        None => {}
    }
    let (of_store, of_key) = (keys.take("ssl.keystore.password"), keys.take("ssl.key.password"));
    let both = |path: String| [("ssl.certificate.location", path.clone()), ("ssl.key.location", path)];
    match keys.take("ssl.keystore.location") {
        Some(path) if own == "PKCS12" => {
            into.push(("ssl.keystore.location", path));
            into.extend(of_store.map(|password| ("ssl.keystore.password", password)));
        }
        Some(_) if own != "PEM" => {
            stores::explain(draft, &format!("{prefix}ssl.keystore.location"), "kafka-client.pem", true);
            into.extend(both("kafka-client.pem".to_owned()));
        }
        path => into.extend(
            path.into_iter().flat_map(both).chain(of_key.map(|password| ("ssl.key.password", password))),
        ),
    }
}

/// The options of Kafka's, Strimzi's, Amazon's and Java's login modules.
fn login(draft: &mut Draft, prefix: &str, jaas: &str, into: &mut Properties) {
    let options = [
        ("username", "sasl.username"),
        ("password", "sasl.password"),
        ("clientId", "sasl.oauthbearer.client.id"),
        ("clientSecret", "sasl.oauthbearer.client.secret"),
        ("scope", "sasl.oauthbearer.scope"),
        ("oauth.client.id", "sasl.oauthbearer.client.id"),
        ("oauth.client.secret", "sasl.oauthbearer.client.secret"),
        ("oauth.scope", "sasl.oauthbearer.scope"),
        ("oauth.token.endpoint.uri", "sasl.oauthbearer.token.endpoint.url"),
        ("principal", "sasl.kerberos.principal"),
        ("keyTab", "sasl.kerberos.keytab"),
        ("serviceName", "sasl.kerberos.service.name"),
    ];
    // A line that comes whole from a provider gives only its shape, and its secret stays a variable.
    let line = if jaas.starts_with("${") { packaged::provided(jaas) } else { jaas.to_owned() };
    let before = into.len();
    into.extend(options.into_iter().filter_map(|(from, to)| Some((to, jaas_option(&line, from)?))));
    let names =
        line.split_whitespace().filter_map(|word| Some(word.strip_prefix("extension_")?.split_once('=')?.0));
    let extensions =
        Vec::from_iter(names.filter_map(|name| {
            Some(format!("{name}={}", jaas_option(&line, &format!("extension_{name}"))?))
        }));
    into.extend((!extensions.is_empty()).then(|| ("sasl.oauthbearer.extensions", extensions.join(","))));

    if line.contains("IAMLoginModule") || line.contains("awsRoleArn") {
        if line.contains("awsRoleArn") || line.contains("awsProfileName") {
            draft.note(format!(
                "{prefix}sasl.jaas.config names a role or a profile: set AWS_PROFILE to a profile that has it"
            ));
        }
    } else if into.len() == before {
        draft.note(format!(
            "{prefix}sasl.jaas.config cannot be read here: put its login in `[sink.properties]`"
        ));
    }
}
