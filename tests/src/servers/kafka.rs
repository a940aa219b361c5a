use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{Certificates, Kdc, class_path, maven_jars};
use crate::process::{Folder, Process, free_port, run};
use crate::{Context, Result, wait_for, wait_until};

const TIMEOUT: Duration = Duration::from_secs(10);
/// What Kafka's own start script gives the JVM.
const AS_SHIPPED: [&str; 5] = [
    "-Xms1g",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:MaxInlineLevel=15",
];
const QUICK_START: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

/// A message, with its key and value parsed. A missing one is `null`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub key: Value,
    pub value: Value,
    pub headers: Value,
}

/// One broker in KRaft mode. The user `tailrace` has the password `kafka-secret`.
pub struct Kafka {
    pub port: u16,
    pub tls_port: u16,
    pub sasl_port: u16,
    pub certificates: Certificates,
    process: Option<Process>,
    /// Whether the JVM optimises for a long run, at the cost of a slow start.
    is_tuned: bool,
    controller: u16,
    java_options: Vec<String>,
    folder: Folder,
}

impl Kafka {
    /// The broker of all tests that leave it running.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Kafka> = OnceLock::new();
        SHARED.get_or_init(|| Self::start().unwrap())
    }

    pub fn start() -> Result<Self> {
        let port = free_port();
        Self::start_on(port, port, false)
    }

    /// One that refuses `segment.bytes` and transactions of more than 20 seconds, as managed clusters may.
    pub fn start_strict() -> Result<Self> {
        let port = free_port();
        let settings = "create.topic.policy.class.name=Policy\ntransaction.max.timeout.ms=20000";
        Self::start_with(port, port, false, settings, vec!["-cp".to_owned(), class_path("kafka", "Policy")?])
    }

    /// One whose TLS port wants a certificate from its own authority, and whose logins last two seconds.
    pub fn start_wary() -> Result<Self> {
        let port = free_port();
        let settings = "ssl.client.auth=required\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem
            connections.max.reauth.ms=2000";
        Self::start_with(
            port,
            port,
            false,
            settings,
            vec!["-cp".to_owned(), maven_jars("kafka")?.display().to_string()],
        )
    }

    /// One that also takes bearer tokens, and that realm's tickets. Its logins last two seconds.
    pub fn start_with_logins(kdc: &Kdc) -> Result<Self> {
        let (port, own) = (free_port(), "listener.name.sasl_ssl");
        let settings = format!(
            "sasl.enabled.mechanisms=PLAIN,OAUTHBEARER,GSSAPI\nconnections.max.reauth.ms=2000\nsasl.kerberos.service.name=kafka
            sasl.kerberos.principal.to.local.rules=RULE:[1:$1]
            {own}.oauthbearer.sasl.server.callback.handler.class=Tokens
            {own}.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
              unsecuredLoginStringClaim_sub=\"broker\";
            {own}.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
              isInitiator=false keyTab=\"{}\" principal=\"kafka/127.0.0.1@TEST\";",
            kdc.file("kafka").display()
        );
        let realm = format!("-Djava.security.krb5.conf={}", kdc.file("krb5.conf").display());
        Self::start_with(
            port,
            port,
            false,
            &settings,
            vec![realm, "-cp".to_owned(), class_path("kafka", "Tokens")?],
        )
    }

    /// Another broker of this one's cluster.
    pub fn add_broker(&self, id: u32) -> Result<Self> {
        let port = free_port();
        let settings = format!(
            "process.roles=broker\nnode.id={id}\ncontroller.quorum.voters=1@127.0.0.1:{}",
            self.controller
        );
        Self::start_with(port, port, self.is_tuned, &settings, self.java_options.clone())
    }

    /// Clients are told to come back by `advertised`, which may be a proxy's.
    pub fn start_on(port: u16, advertised: u16, is_tuned: bool) -> Result<Self> {
        let options = vec!["-cp".to_owned(), maven_jars("kafka")?.display().to_string()];
        Self::start_with(port, advertised, is_tuned, "", options)
    }

    /// `settings` override the usual ones.
    fn start_with(
        port: u16,
        advertised: u16,
        is_tuned: bool,
        settings: &str,
        java_options: Vec<String>,
    ) -> Result<Self> {
        let folder = Folder::new()?;
        let certificates = Certificates::write(&folder.path)?;
        let [controller, inside, tls_port, sasl_port] = [(); 4].map(|()| free_port());
        let listeners = |port| {
            format!(
                "PLAINTEXT://127.0.0.1:{port},INSIDE://127.0.0.1:{inside},SSL://127.0.0.1:{tls_port},SASL_SSL://127.0.0.1:{sasl_port}"
            )
        };
        let (own, told, keystore) = (listeners(port), listeners(advertised), certificates.server.display());
        let is_controller = !settings.contains("process.roles");
        let own = if is_controller { format!("{own},CONTROLLER://127.0.0.1:{controller}") } else { own };
        // The benchmark waits for deleted partitions' files to go before it measures.
        let deletion = if is_tuned { "log.segment.delete.delay.ms=1000" } else { "" };
        let (jaas, security) = ("listener.name.sasl_ssl", "org.apache.kafka.common.security");
        let properties = format!(
            "process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@127.0.0.1:{controller}
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=INSIDE
            listeners={own}
            advertised.listeners={told}
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
            log.dirs=data
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            group.initial.rebalance.delay.ms=0
            broker.session.timeout.ms=3000
            broker.heartbeat.interval.ms=500
            log.cleaner.dedupe.buffer.size=8388608
            log.index.size.max.bytes=1048576
            {deletion}
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            allow.everyone.if.no.acl.found=true
            super.users=User:ANONYMOUS
            ssl.keystore.type=PEM
            ssl.keystore.location={keystore}
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            {jaas}.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
            {jaas}.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_tailrace=\"kafka-secret\";
            {jaas}.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
            {settings}"
        );
        std::fs::write(folder.path.join("server.properties"), properties)?;
        let mut kafka = Self {
            port,
            tls_port,
            sasl_port,
            certificates,
            process: None,
            is_tuned,
            controller,
            java_options,
            folder,
        };
        let users = [256, 512]
            .map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name=tailrace,password=kafka-secret]"));
        let format = ["format", "-t", "dGFpbHJhY2UtdGVzdHMtMQ", "-c", "server.properties"];
        run(kafka.java("kafka.tools.StorageTool").args(format).args(users))?;
        kafka.restart()?;
        Ok(kafka)
    }

    fn java(&self, class: &str) -> Command {
        let mut java = Command::new("java");
        java.arg("-Xmx1g").args(if self.is_tuned { &AS_SHIPPED[..] } else { &QUICK_START });
        java.current_dir(&self.folder.path).args(&self.java_options).arg(class);
        java
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, and starts it.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let log = self.folder.path.join("kafka.log");
        let process = Process::spawn(self.java("kafka.Kafka").arg("server.properties"), &log, None)?;
        self.process.insert(process).wait_for_log("Kafka Server started")
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.process.as_ref().context("Kafka does not run")?.cpu_seconds()
    }

    pub fn brokers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.brokers());
        config
    }

    pub fn consumer(&self, isolation: &str) -> Result<BaseConsumer> {
        let mut config = self.client();
        config.set("group.id", "tests").set("enable.auto.commit", "false").set("isolation.level", isolation);
        config
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10");
        Ok(config.create()?)
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.client().create()?)
    }

    pub fn create_topic(&self, name: &str, settings: &[(&str, &str)]) -> Result<()> {
        let topic = NewTopic::new(name, 1, TopicReplication::Fixed(1));
        let topic = settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
        let results = block_on(self.admin()?.create_topics([&topic], &AdminOptions::new()))?;
        results.into_iter().try_for_each(|result| result.map(drop).map_err(|(_, code)| code.into()))
    }

    /// Creates them in one request, and waits until each has its partitions.
    pub fn create_topics(&self, names: &[String], count: usize, copies: usize) -> Result<()> {
        let topics: Vec<_> = names
            .iter()
            .map(|name| NewTopic::new(name, count as i32, TopicReplication::Fixed(copies as i32)))
            .collect();
        for result in block_on(self.admin()?.create_topics(&topics, &AdminOptions::new()))? {
            result.map_err(|(_, code)| code)?;
        }
        names.last().map_or(Ok(()), |name| self.await_partitions(name, count))
    }

    pub fn delete_topics(&self, names: &[String]) -> Result<()> {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        block_on(self.admin()?.delete_topics(&names, &AdminOptions::new()))?;
        names.last().map_or(Ok(()), |name| self.await_partitions(name, 0))
    }

    /// It does not wait, since a running pipeline creates the topic again. Returns whether there was one.
    pub fn begin_to_delete(&self, name: &str) -> Result<bool> {
        Ok(block_on(self.admin()?.delete_topics(&[name], &AdminOptions::new()))?
            .iter()
            .all(|result| result.is_ok()))
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.begin_to_delete(name)?;
        self.await_partitions(name, 0)
    }

    pub fn grow_topic(&self, name: &str, count: usize) -> Result<()> {
        block_on(self.admin()?.create_partitions([&NewPartitions::new(name, count)], &AdminOptions::new()))?;
        self.await_partitions(name, count)
    }

    fn await_partitions(&self, name: &str, count: usize) -> Result<()> {
        let consumer = self.consumer("read_committed")?;
        wait_until("the broker to know", || {
            Ok(partitions(&consumer, name)?.iter().filter(|(topic, _)| topic == name).count() == count)
        })
    }

    /// `None` is a tombstone.
    pub fn write<'a>(
        &self,
        topic: &str,
        messages: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<()> {
        let producer: BaseProducer = self.client().create()?;
        for (key, payload) in messages {
            producer
                .send(BaseRecord { payload, ..BaseRecord::to(topic).key(key) })
                .map_err(|(error, _)| error)?;
        }
        Ok(producer.flush(TIMEOUT)?)
    }

    /// Each goes to its own partition, with its JSON as it is spelt.
    pub fn write_records(&self, records: &[Record]) -> Result<()> {
        let producer: BaseProducer = self.client().create()?;
        let text = |json: &Value| Some(json.to_string()).filter(|_| !json.is_null());
        for Record { topic, partition, key, value, headers } in records {
            let add = |all: OwnedHeaders, (key, json): (&String, &Value)| {
                all.insert(Header { key, value: text(json).as_ref() })
            };
            let headers = headers.as_object().into_iter().flatten().fold(OwnedHeaders::new(), add);
            let (key, value) = (text(key), text(value));
            let record = BaseRecord::<String, String>::to(topic).partition(*partition).headers(headers);
            producer
                .send(BaseRecord { key: key.as_ref(), payload: value.as_ref(), ..record })
                .map_err(|(error, _)| error)?;
        }
        Ok(producer.flush(TIMEOUT)?)
    }

    pub fn write_to(&self, topic: &str, partition: i32, key: &str, value: &str) -> Result<()> {
        let producer: BaseProducer = self.client().create()?;
        producer
            .send(BaseRecord::to(topic).partition(partition).key(key).payload(value))
            .map_err(|(error, _)| error)?;
        Ok(producer.flush(TIMEOUT)?)
    }

    /// Does what retention would to all that a topic of one partition has.
    pub fn trim(&self, name: &str) -> Result<()> {
        let mut ends = TopicPartitionList::new();
        ends.add_partition_offset(name, 0, Offset::End)?;
        Ok(block_on(self.admin()?.delete_records(&ends, &AdminOptions::new())).map(drop)?)
    }

    /// Leaves the user `tailrace` just these rights on names with these prefixes: `TOPIC prefix READ`, and so on.
    pub fn allow_only(&self, rights: &str) -> Result<()> {
        let mut java = Command::new("java");
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &class_path("kafka", "Allow")?,
            "Allow",
            &self.brokers(),
        ]);
        run(java.args(rights.split_whitespace()))
    }

    /// The config keys that log in as that user.
    pub fn login(&self) -> String {
        let ca = self.certificates.ca.display();
        format!(
            "sink.brokers = '127.0.0.1:{}'; sink.properties = {{ security.protocol = 'SASL_SSL', ssl.ca.location = '{ca}', \
             sasl = {{ mechanism = 'PLAIN', username = 'tailrace', password = 'kafka-secret' }} }}",
            self.sasl_port
        )
    }

    pub fn replicas(&self, topic: &str) -> Result<usize> {
        let metadata = self.consumer("read_committed")?.fetch_metadata(Some(topic), TIMEOUT)?;
        let partition = metadata.topics().iter().flat_map(|topic| topic.partitions()).next();
        Ok(partition.context("no such topic")?.replicas().len())
    }

    pub fn topic_setting(&self, topic: &str, key: &str) -> Result<String> {
        let described = block_on(
            self.admin()?.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()),
        )?;
        described.iter().flatten().find_map(|found| found.get(key)?.value.clone()).context("no such setting")
    }

    /// Every committed record of the topics that begin with `prefix`, once no transaction is open on them.
    pub fn read(&self, prefix: &str) -> Result<Vec<Record>> {
        let (committed, all) = (self.consumer("read_committed")?, self.consumer("read_uncommitted")?);
        let mut assignment = TopicPartitionList::new();
        for (topic, partition) in wait_for("Kafka to answer", || Ok(partitions(&committed, prefix).ok()))? {
            let end =
                |consumer: &BaseConsumer| Some(consumer.fetch_watermarks(&topic, partition, TIMEOUT).ok()?.1);
            let written = wait_for("the end of a partition", || Ok(end(&all)))?;
            wait_until("transactions to settle", || Ok(end(&committed) >= Some(written)))?;
            assignment.add_partition_offset(&topic, partition, Offset::Beginning)?;
        }
        committed.assign(&assignment)?;
        let (mut records, mut ended) = (Vec::new(), 0);
        while ended < assignment.count() {
            let message = match committed.poll(6 * TIMEOUT).context("Kafka sends nothing")? {
                Err(KafkaError::PartitionEOF(_)) => {
                    ended += 1;
                    continue;
                }
                other => other?,
            };
            let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
            let headers = headers.filter(|header| !header.key.contains(".context."));
            let headers = Value::from_iter(headers.map(|header| (header.key, json_or_text(header.value))));
            records.push(Record {
                topic: message.topic().to_owned(),
                partition: message.partition(),
                key: json_or_text(message.key()),
                value: json_or_text(message.payload()),
                headers: if headers == json!({}) { Value::Null } else { headers },
            });
        }
        Ok(records)
    }
}

/// Bytes that are not JSON give `{"text": …}`.
fn json_or_text(bytes: Option<&[u8]>) -> Value {
    let parse = |bytes| {
        serde_json::from_slice(bytes).unwrap_or_else(|_| json!({"text": String::from_utf8_lossy(bytes)}))
    };
    bytes.map(parse).unwrap_or_default()
}

fn partitions(consumer: &BaseConsumer, prefix: &str) -> Result<Vec<(String, i32)>> {
    let metadata = consumer.fetch_metadata(None, TIMEOUT)?;
    let topics = metadata.topics().iter().filter(|topic| topic.name().starts_with(prefix));
    Ok(topics
        .flat_map(|topic| topic.partitions().iter().map(|found| (topic.name().to_owned(), found.id())))
        .collect())
}
