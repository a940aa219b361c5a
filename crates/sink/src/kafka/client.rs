//! What all of a pipeline's Kafka clients share: their settings, and what their errors mean.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientConfig, ClientContext};
use tailrace_login::Unavailable;
use tailrace_model::{Code, Error, Result, Stop};

use super::credentials::{self, Credentials, Proof};
use super::{KafkaOptions, native_login};
use crate::socket::STOP_GRACE;

pub(super) type Consumer = Arc<BaseConsumer<Callbacks>>;

/// How long one blocking call may keep its caller from looking at anything else.
pub(super) const SLICE: Duration = Duration::from_millis(500);
/// How long the cluster may fail to answer before the sink is opened afresh.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

/// Order and delivery depend on these, or they have keys of their own.
const RESERVED: [&str; 8] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "transactional.id",
    "isolation.level",
    "enable.partition.eof",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
];

pub(super) fn refuses_property(key: &str, value: &str) -> Option<String> {
    if RESERVED.contains(&key) {
        return Some("Tailrace sets this property itself".to_owned());
    } else if credentials::OWN.contains(&key) {
        return None;
    }
    let weakens = match key {
        "acks" | "request.required.acks" => !matches!(value, "all" | "-1"),
        "enable.idempotence" => value != "true",
        "partitioner" => value == "random",
        _ => false,
    };
    if weakens {
        return Some("with this value Kafka could lose or reorder messages".to_owned());
    }
    let is_secret = ["password", "secret", "key", "jaas", "oauth"].iter().any(|sign| key.contains(sign));
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => None,
        Err(KafkaError::ClientConfig(_, reason, ..)) if !is_secret || !reason.contains(value) => {
            Some(format!("librdkafka says: {reason}"))
        }
        Err(_) => Some("librdkafka does not accept its value".to_owned()),
    }
}

/// Whether an error is a broker's TLS alert about the client's certificate. In TLS 1.3 that comes after the handshake,
/// as a failure to read.
pub(super) fn refuses_certificate(reason: &str) -> bool {
    ["alert bad certificate", "alert certificate", "alert unknown ca"]
        .iter()
        .any(|alert| reason.contains(alert))
}

/// `topic` is its name in backticks, or words for it.
pub(super) fn deleted(topic: &str) -> Error {
    Error::new(Code::TopicDeleted, format!("the topic {topic} has been deleted"))
        .fix("nothing, for a table's topic: it is created and filled again")
}

fn aborted(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::KafkaTransaction, "Kafka has given up the producer's transaction").cause(cause).fix(
        "nothing is lost, and it is sent again; if transactions time out, raise `transaction.timeout.ms` in \
         `[sink.properties]`",
    )
}

#[derive(Clone)]
pub(super) struct KafkaContext {
    pub pipeline: String,
    pub options: Arc<KafkaOptions>,
    pub stop: Stop,

    fenced: Arc<AtomicBool>,
    credentials: Result<Option<Arc<Credentials>>, String>,
}

impl KafkaContext {
    pub fn new(pipeline: &str, options: &KafkaOptions, stop: &Stop) -> Self {
        // If librdkafka starts OpenSSL, that frees its tables at exit, under the threads of clients that are still closing.
        openssl::init();
        Self {
            pipeline: pipeline.to_owned(),
            options: Arc::new(options.clone()),
            stop: stop.clone(),

            fenced: Arc::default(),
            credentials: Credentials::of(options).map(|found| found.map(Arc::new)),
        }
    }

    /// What the names of the pipeline's state topic and control topic begin with.
    pub fn own_prefix(&self) -> String {
        format!("_tailrace.{}.", self.pipeline)
    }

    /// Whether an error since the last call said that the producer was fenced.
    pub fn take_fenced(&self) -> bool {
        self.fenced.swap(false, Relaxed)
    }

    /// For a consumer that is assigned its partitions, which needs a group's name but joins no group.
    pub fn consumer(&self, own: &[(&str, &str)]) -> Result<Consumer> {
        let mut config = self.config(&[
            ("group.id", &format!("{}state", self.own_prefix())),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.error.backoff.ms", "10"),
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "10"),
        ]);
        // It is the producer's. A consumer that has it refuses any smaller limit on a fetch.
        config.remove("message.max.bytes");
        for (key, value) in own {
            config.set(*key, *value);
        }
        self.create(config, BaseConsumer::client)
    }

    /// The SASL credentials, if there are any, and what they are now.
    pub fn login(&self) -> Result<Option<(&Arc<Credentials>, Proof)>> {
        let unusable =
            |what: &String| Error::new(Code::Config, what).fix("correct it in `[sink.properties]`");
        let Some(credentials) = self.credentials.as_ref().map_err(unusable)? else { return Ok(None) };
        match credentials.proof() {
            Ok(proof) => Ok(Some((credentials, proof))),
            Err(Unavailable::Refused(reason)) => Err(self.refused_login(reason)),
            Err(Unavailable::Outage(reason)) => {
                let error =
                    Error::new(Code::KafkaConnection, "no answer from the server that issues Kafka's logins");
                Err(error.cause(reason).fix("check that server, and its address"))
            }
        }
    }

    /// A librdkafka client, whose credentials stay fresh. `client` finds it in its wrapper.
    pub fn create<T>(&self, mut config: ClientConfig, client: fn(&T) -> &Client<Callbacks>) -> Result<Arc<T>>
    where
        T: FromClientConfigAndContext<Callbacks> + Send + Sync + 'static,
    {
        let login = self.login()?;
        if let Some((credentials, proof)) = &login {
            config.remove("sasl.mechanism").set("sasl.mechanisms", credentials.mechanism());
            match proof {
                Proof::Password { password, .. } => drop(config.set("sasl.password", password.expose())),
                Proof::Ticket => drop(config.set("sasl.kerberos.min.time.before.relogin", "0")),
                Proof::Bearer { .. } => {}
            }
        }
        let created = config.create_with_context(Callbacks::new(self));
        let created = Arc::new(created.map_err(|error| self.failed("connect", &error))?);
        if let Some((credentials, proof)) = login.filter(|(credentials, _)| credentials.rotate()) {
            native_login::give(client(&created), &proof).map_err(|reason| self.refused_login(reason))?;
            native_login::keep_fresh(&created, client, credentials.clone(), proof)
                .map_err(|error| Error::new(Code::Internal, "cannot start a thread").cause(error))?;
        }
        Ok(created)
    }

    /// `defaults`, then the user's properties.
    pub fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.options.brokers);
        config.set("client.id", format!("tailrace-{}", self.pipeline));
        let common = [
            ("allow.auto.create.topics", "false"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            ("enable.metrics.push", "false"),
            ("retry.backoff.ms", "10"),
        ];
        // Of two names for one property, either could win.
        let alias = |key: &str| {
            match key {
                "compression.codec" => "compression.type",
                "queue.buffering.max.ms" => "linger.ms",
                "delivery.timeout.ms" => "message.timeout.ms",
                other => other,
            }
            .to_owned()
        };
        for (key, value) in common.iter().chain(defaults) {
            config.set(*key, *value);
        }
        for (key, value) in
            self.options.properties.iter().filter(|(key, _)| !credentials::OWN.contains(&key.as_str()))
        {
            config.set(alias(key), value.expose());
        }
        config
    }

    pub fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(Code::KafkaConnection, format!("no answer from Kafka at {}", self.options.brokers))
            .cause(cause)
            .fix("check the brokers, `sink.brokers`, and `security.protocol` in `[sink.properties]`")
    }

    pub fn refused_login(&self, cause: impl std::fmt::Display) -> Error {
        let keys = match self.credentials.as_ref().map(Option::as_deref) {
            Ok(Some(Credentials::Bearer { .. })) => "sasl.oauthbearer.* or the AWS credentials",
            Ok(Some(Credentials::Kerberos { .. })) => "sasl.kerberos.*",
            _ => "sasl.username and sasl.password",
        };
        self.credentials.iter().flatten().for_each(|credentials| credentials.forget());
        Error::new(Code::KafkaAuth, format!("cannot log in to Kafka at {}", self.options.brokers)).cause(cause).of_login().fix(format!(
            "correct security.protocol, ssl.ca.location, sasl.mechanism, {keys} in `[sink.properties]`, or the client's certificate there",
        ))
    }

    pub fn failed_to_read(&self, topic: &str, error: &KafkaError) -> Error {
        let error = self.failed(&format!("read the topic `{topic}`"), error);
        match error.code() {
            Code::KafkaAuth => error.fix("allow this account Describe and Read on that topic"),
            _ => error,
        }
    }

    /// `what` is what was tried, such as "create the topic `t`".
    pub fn failed(&self, what: &str, error: &KafkaError) -> Error {
        let refused =
            |code, fix: &str| Error::new(code, format!("Kafka refuses to {what}")).cause(error).fix(fix);
        let kind = match error {
            KafkaError::ClientConfig(_, _, key, _) => {
                return Error::new(Code::Config, format!("librdkafka does not accept `{key}`"))
                    .fix("correct it in `[sink.properties]`");
            }
            KafkaError::ClientCreation(reason) => {
                return Error::new(Code::Config, "cannot make a Kafka client")
                    .cause(reason)
                    .fix("correct `[sink.properties]`");
            }
            KafkaError::AdminOp(kind) => Some(*kind),
            other => other.rdkafka_error_code(),
        };
        match kind {
            Some(Kind::SaslAuthenticationFailed | Kind::Authentication) => self.refused_login(error),
            Some(Kind::GroupAuthorizationFailed) => {
                refused(Code::KafkaAuth, "allow this account Describe and Read on the consumer group")
            }
            Some(
                Kind::TopicAuthorizationFailed
                | Kind::ClusterAuthorizationFailed
                | Kind::TransactionalIdAuthorizationFailed,
            ) => refused(
                Code::KafkaAuth,
                &format!(
                    "allow this account Create, Describe and Write on the pipeline's topics, also Read on `{}*`, and \
                     Write on the transactional id `{}`",
                    self.own_prefix(),
                    self.pipeline
                ),
            ),
            Some(Kind::MessageSizeTooLarge | Kind::MessageBatchTooLarge) => {
                refused(Code::MessageTooLarge, "raise the topic's max.message.bytes, or lower `batch.size`")
            }
            Some(Kind::UnsupportedFeature | Kind::UnsupportedVersion | Kind::UnsupportedForMessageFormat) => {
                refused(
                    Code::KafkaRefused,
                    "for a broker without transactions, set `sink.delivery = \"at-least-once\"`",
                )
            }
            Some(Kind::InvalidTransactionTimeout) => refused(
                Code::KafkaRefused,
                "set `transaction.timeout.ms` in `[sink.properties]` to the broker's transaction.max.timeout.ms, or less",
            ),
            Some(
                Kind::UnknownTopicOrPartition
                | Kind::UnknownTopic
                | Kind::UnknownPartition
                | Kind::UnknownTopicId,
            ) => deleted("that the pipeline uses").cause(format_args!("cannot {what}: {error}")),
            Some(Kind::InvalidRecord) => refused(
                Code::KafkaRefused,
                "a compacted topic needs keys: give the table a key, or don't compact it",
            ),
            Some(
                Kind::InvalidTopic
                | Kind::InvalidReplicationFactor
                | Kind::InvalidPartitions
                | Kind::InvalidConfig
                | Kind::InvalidTimestamp
                | Kind::PolicyViolation
                | Kind::UnsupportedCompressionType,
            ) => refused(Code::KafkaRefused, "change that setting in `[sink]`, or create the topic by hand"),
            Some(Kind::ProducerFenced | Kind::InvalidProducerEpoch) => {
                self.fenced.store(true, Relaxed);
                aborted(format_args!(
                    "it has timed out, or another process has taken over; cannot {what}: {error}"
                ))
            }
            Some(
                Kind::OutOfOrderSequenceNumber
                | Kind::InvalidProducerIdMapping
                | Kind::UnknownProducerId
                | Kind::InvalidTransactionalState,
            ) => aborted(format_args!("cannot {what}: {error}")),
            _ => self.unreachable(format_args!("cannot {what}: {error}")),
        }
    }
}

/// What a client's threads have heard.
pub(super) struct Callbacks {
    pub kafka: KafkaContext,
    /// The first error after which the client is of no use.
    pub fatal: Arc<OnceLock<Error>>,

    /// The last trouble with a connection, which explains a timeout.
    trouble: Mutex<Option<String>>,
}

impl Callbacks {
    pub fn new(kafka: &KafkaContext) -> Self {
        Self { kafka: kafka.clone(), fatal: Arc::default(), trouble: Mutex::default() }
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.fatal.get().map_or(Ok(()), |error| Err(error.clone().of_pipeline()))
    }

    /// Calls `attempt`, which may block for a [`SLICE`], until it gives a result or patience runs out.
    pub fn wait<T>(&self, what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let start = Instant::now();
        loop {
            let outcome = attempt();
            self.check()?;
            if let Some(value) = outcome? {
                return Ok(value);
            }
            self.kafka.stop.check(STOP_GRACE)?;
            if start.elapsed() > PATIENCE {
                let trouble = self.trouble.lock().unwrap_or_else(PoisonError::into_inner).take();
                let trouble = trouble.unwrap_or_else(|| format!("no progress in {} s", PATIENCE.as_secs()));
                return Err(self.kafka.unreachable(format_args!("cannot {what}: {trouble}")));
            }
        }
    }
}

impl ClientContext for Callbacks {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let is_outage =
            ["transport", "Disconnected", "imed out", "reset"].iter().any(|sign| reason.contains(sign));
        match error.rdkafka_error_code() {
            kind if matches!(kind, Some(Kind::Authentication | Kind::SSL)) && !is_outage
                || refuses_certificate(reason) =>
            {
                self.fatal.get_or_init(|| self.kafka.refused_login(reason));
            }
            Some(Kind::AllBrokersDown | Kind::PartitionEOF | Kind::UnknownTopicOrPartition) => {}
            _ => {
                if self
                    .trouble
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .replace(reason.to_owned())
                    .is_none()
                {
                    tracing::warn!("Kafka: {reason}");
                }
            }
        }
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = ();

    /// This client only asks for metadata.
    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

impl ConsumerContext for Callbacks {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_are_checked_without_quoting_secrets() {
        assert_eq!(refuses_property("compression.type", "zstd"), None);
        assert_eq!(refuses_property("security.protocol", "sasl_ssl"), None);
        assert!(refuses_property("acks", "1").is_some());
        assert!(refuses_property("linger.ms", "soon").is_some());
        assert!(!refuses_property("sasl.passwort", "hunter2").unwrap().contains("hunter2"));
    }
}
