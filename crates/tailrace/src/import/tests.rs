use tailrace_model::TableName;
use tailrace_runtime::{Settings, Startup};

use super::*;

fn keys(text: &str) -> Keys {
    Keys::parse(text).unwrap()
}

/// The config's text and its settings. No secret may be in the first.
fn done(draft: Draft, stored: Option<Stored>) -> (String, Settings) {
    let (text, _) = finish(draft, stored, true).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    let all = config::parse(None, &text, Path::new(""), &|name| Some(name.to_lowercase())).unwrap();
    (text, config::one(all).unwrap())
}

fn has(text: &str, parts: &[&str]) {
    for part in parts.iter() {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

fn captured(settings: &Settings, names: &str) -> String {
    let is_captured = |name: &&str| {
        name.split_once('.').is_some_and(|(db, table)| settings.filter.captures(&TableName::new(db, table)))
    };
    names.split(' ').filter(is_captured).collect::<Vec<_>>().join(" ")
}

const CONNECTOR: &str = r#"{"name": "shop-cdc", "config": {
    "connector.class": "io.debezium.connector.mysql.MySqlConnector", "topic.prefix": "shop", "tasks.max": 1,
    "database.hostname": "db", "database.user": "c@dc", "database.password": "hunter2", "database.ssl.mode": "verify_ca",
    "table.include.list": "a.users, b_\\d{1,2}\\.orders", "column.exclude.list": "a.users.pin",
    "column.mask.hash.SHA-256.with.salt.hunter2": "a.users.email", "time.precision.mode": "sundial",
    "producer.override.sasl.jaas.config": "PlainLoginModule required username=\"k\" password=\"hunter2\";",
    "transforms": "route,cast", "transforms.cast.type": "x.Cast$Value",
    "transforms.route.type": "io.debezium.transforms.ByLogicalTableRouter",
    "transforms.route.topic.regex": "shop\\.b_\\d+\\.(?<t>.*)", "transforms.route.topic.replacement": "all_${t}_v1"}}"#;

#[test]
fn a_connector_keeps_its_tables_and_topics_and_lists_the_rest() {
    let worker =
        keys("bootstrap.servers=k:1\nkey.converter=org.apache.kafka.connect.storage.StringConverter");
    let (text, settings) = done(debezium::translate(keys(CONNECTOR), worker, None, false).unwrap().0, None);
    assert_eq!(captured(&settings, "a.users a.other b_12.orders b_123.orders"), "a.users b_12.orders");
    let topic = |db, table| settings.topic_of(&settings.topic, &TableName::new(db, table)).0;
    assert_eq!([topic("b_1", "orders"), topic("a", "users")], ["all_orders_v1", "shop.a.users"]);
    assert_eq!((&*settings.endpoint.user, &*config::tests::password(&settings)), ("c@dc", "mysql_password"));
    assert_eq!(settings.rules[0].exclude_columns, ["/a.users.pin/"]);
    assert_eq!(settings.rules[1].hash_key.as_ref().unwrap().expose(), "mask_salt_1");
    assert!(settings.renames[0].shard_key && settings.format.schemas);
    has(&text, &["over: time.precision.mode:", "over: transforms.cast.*:", "over: key.converter:"]);
    has(&text, &["not needed: tasks.max", "\"sasl.password\" = \"${KAFKA_PASSWORD}\"", "verify-ca"]);
}

#[test]
fn only_the_connectors_own_finished_offset_is_taken() {
    let connector = offsets::Connector { name: None, server: "shop".to_owned() };
    let choose = |server: &str, offset: &str| {
        let text = format!(
            r#"{{"offsets":[{{"partition":{{"server":"{server}"}},"offset":{{"file":"b.1",{offset}}}}}]}}"#
        );
        offsets::choose(offsets::parse(text.as_bytes()).unwrap(), &connector)
            .map_err(|error| error.to_string())
    };
    let expected = Stored { file: "b.1".to_owned(), offset: 9, events: 2, rows: 7, gtids: None };
    assert_eq!(choose("shop", r#""pos":9,"event":2,"row":7"#), Ok(expected));
    assert!(choose("shop", r#""pos":9,"snapshot":"INITIAL","snapshot_completed":true"#).is_ok());
    has(&choose("shop", r#""pos":9,"snapshot":"INITIAL""#).unwrap_err(), &["not finished"]);
    has(&choose("other", r#""pos":9"#).unwrap_err(), &["0 offsets"]);
    has(&choose("shop", r#""pos":-1"#).unwrap_err(), &["`pos`"]);
    assert!(offsets::parse(b"\xac\xed\0\x05sr\0\x11java.util.HashMap").is_none());
}

#[test]
fn maxwells_filter_is_carried_where_two_lists_can_say_it() {
    let draft = |filter: &str| {
        let text = format!(
            "user=m\npassword=hunter2\nproducer=kafka\nkafka.bootstrap.servers=k\nkafka_topic=m_%{{database}}\nfilter={filter}"
        );
        maxwell::translate(keys(&text), None).unwrap()
    };
    let names = "a.t a.t_1 a.x b.t maxwell.heartbeats";
    for (filter, expected) in [
        ("", "a.t a.t_1 a.x b.t"),
        ("exclude: *.*, include: a.*, exclude: `a`.x", "a.t a.t_1"),
        (r"blacklist: b.*, exclude: a./_\\d$/", "a.t a.x"),
    ] {
        let (text, settings) = done(draft(filter), None);
        assert_eq!((&*captured(&settings, names), &*settings.topic), (expected, "m_{db}"), "{text}");
        assert!(!text.contains("not carried over:"), "{text}");
    }
    for filter in ["exclude: a.*, include: a.t", "exclude: a.t.c = *", "exclude: a.t.c = 1, include: a.t"] {
        assert_eq!(finish(draft(filter), None, true).unwrap_err().code(), tailrace_model::Code::ImportUnsafe);
    }
}

#[test]
fn canals_routes_and_cursor_are_carried() {
    let text = r"canal.instance.master.address=db:3307
        canal.instance.dbUsername=c
        canal.instance.dbPassword=hunter2
        canal.instance.filter.regex=a\\..*,B.User
        canal.mq.servers=k
        canal.mq.dynamicTopic=B.User,a,logs:a\\.log_.*
        canal.mq.partitionsNum=3
        canal.mq.partitionHash=a.t:id^n,.*\\..*:$pk$
        canal.mq.flatMessage=false";
    let cursor = r#"{"clientDatas":[{"cursor":{"postion":{"journalName":"b.2","position":77}}}]}"#;
    let (text, settings) =
        done(canal::translate(keys(text), Some("east"), None).unwrap(), canal::parse_cursor(cursor));
    let rules = tailrace_format::Rules { all: &settings.rules, filter: &settings.filter };
    let topics = [("B", "User"), ("a", "t"), ("a", "log_1")]
        .map(|(db, table)| rules.topic(&TableName::new(db, table)));
    assert_eq!(topics, [Some("b_user"), Some("a"), Some("logs")]);
    assert_eq!(settings.rules.last().unwrap().partition_columns, Some(vec!["id".to_owned(), "n".to_owned()]));
    assert!(
        matches!(&settings.startup, Startup::Handover(from) if from.position.to_string() == "b.2:77" && from.events == 1)
    );
    has(&text, &["name = \"east\"", "not carried over: canal.mq.flatMessage:"]);
}

#[test]
fn maxwells_dead_setting_moves_no_row_and_a_missing_xoffset_is_listed() {
    let import = |more: &str| {
        let text = format!("user=m\nproducer=kafka\nkafka.bootstrap.servers=k\n{more}");
        done(maxwell::translate(keys(&text), None).unwrap(), None)
    };
    let rules = |more| format!("{:?}", import(more).1.rules);
    assert_eq!(rules("kafka_partition_by=table"), rules(""));
    assert_ne!(rules("producer_partition_by=table"), rules(""));
    has(&import("output_xoffset=false").0, &["not carried over: output_xoffset"]);
}

#[test]
fn maxwells_filters_on_values_become_conditions_that_need_consent() {
    for (filter, expected) in [
        ("exclude: a.t.c = 1", "NOT (`c` <=> '1')"),
        ("exclude: a.t, include: a.t.c = 'x y', include: a.t.d = null", "`c` <=> 'x y' OR `d` <=> NULL"),
        ("exclude: *.*, include: a.t.c = 1", "`c` <=> '1'"),
    ] {
        let draft = || maxwell::translate(keys(&format!("user=m\nfilter={filter}")), None).unwrap();
        assert_eq!(finish(draft(), None, false).unwrap_err().code(), tailrace_model::Code::ImportDiffers);
        let (text, settings) = done(draft(), None);
        assert_eq!(
            (settings.rules[0].filter.clone(), &*captured(&settings, "a.t")),
            (expected.parse().ok(), "a.t"),
            "{text}"
        );
    }
}

/// It must have no difference.
fn carried(text: &str) -> String {
    let (own, worker) = packaged::parse(text).unwrap();
    let (config, _) = finish(debezium::translate(own, worker, None, false).unwrap().0, None, false).unwrap();
    assert!(!config.contains("hunter2"), "{config}");
    config
}

const PLAIN: &str = "connector.class=io.debezium.connector.mysql.MySqlConnector\ntopic.prefix=shop\ndatabase.hostname=db\n\
    database.user=cdc\ndatabase.password=${env:PASS}\ntable.include.list=a.t\n";

#[test]
fn debezium_server_and_strimzi_give_what_a_connector_does() {
    let converters = "key.converter=org.apache.kafka.connect.json.JsonConverter\nvalue.converter=org.apache.kafka.connect.json.JsonConverter\n\
        value.converter.schemas.enable=false\ntransforms=u\ntransforms.u.type=io.debezium.transforms.ExtractNewRecordState\n";
    let expected = carried(&format!("{PLAIN}{converters}producer.override.bootstrap.servers=k:1"));
    has(&expected, &["mysql://cdc:${PASS}@db:3306", "key_schemas = true", "flat-json"]);

    let source = String::from_iter(
        PLAIN.lines().map(|line| format!("debezium.source.{}\n", line.replace("env:", ""))),
    );
    let server = "debezium.sink.type=kafka\ndebezium.sink.kafka.producer.bootstrap.servers=${BROKERS_OF_NOBODY:k:1}\nquarkus.log.level=INFO\n\
        debezium.format.value.schemas.enable=false\ndebezium.transforms=u\ndebezium.transforms.u.type=io.debezium.transforms.ExtractNewRecordState";
    assert_eq!(carried(&(source + server)), expected);

    let config = String::from_iter(
        PLAIN
            .lines()
            .skip(1)
            .chain(converters.lines())
            .map(|line| format!("    {}\n", line.replacen('=', ": ", 1))),
    );
    let head = "apiVersion: kafka.strimzi.io/v1beta2\nkind: KafkaConnect";
    let yaml = format!(
        "{head}\nspec:\n  bootstrapServers: k:1\n---\n{head}or\nspec:\n  class: x.MySqlConnector\n  config:\n{config}"
    );
    assert_eq!(carried(&yaml), expected);
    assert_eq!(carried(&yaml.replace('\n', "\r\n")), expected);
}

#[test]
fn javas_logins_are_converted_or_explained() {
    for (lines, expected) in [
        (
            r#"sasl.jaas.config=OAuthBearerLoginModule required clientId="me" clientSecret="hunter2" extension_logicalCluster="lkc-1";"#,
            [r#"client.id" = "me""#, "${KAFKA_SASL_OAUTHBEARER_CLIENT_SECRET}", "logicalCluster=lkc-1"],
        ),
        (
            "sasl.jaas.config=IAMLoginModule required awsProfileName=p;\nsasl.mechanism=AWS_MSK_IAM\nsecurity.protocol=SASL_SSL",
            ["AWS_MSK_IAM", "AWS_PROFILE", "SASL_SSL"],
        ),
        (
            r#"sasl.jaas.config=Krb5LoginModule required useKeyTab=true keyTab="/k" principal="me@X" serviceName=kafka;"#,
            [r#"keytab" = "/k""#, "me@X", "service.name"],
        ),
        (
            "ssl.keystore.location=/a.p12\nssl.keystore.type=PKCS12\nssl.keystore.password=hunter2\nssl.truststore.location=/t.jks",
            ["/a.p12", "keytool -importkeystore", "kafka-ca.pem"],
        ),
        (
            r#"sasl.jaas.config=PlainLoginModule required username="k" password="${file:/run/k.properties:secret}";"#,
            [r#"username" = "k""#, r#"password" = "${file:/run/k.properties:secret}""#, "kafka"],
        ),
    ] {
        let producer = String::from_iter(
            lines.lines().chain(["bootstrap.servers=k"]).map(|line| format!("producer.override.{line}\n")),
        );
        has(&carried(&format!("{PLAIN}{producer}")), &expected);
    }
}

#[test]
fn a_providers_file_gives_a_setting_at_once_and_a_secret_at_each_start() {
    let folder = tempfile::tempdir().unwrap();
    let (values, connector) = (folder.path().join("values"), folder.path().join("connector"));
    std::fs::write(&values, "\u{feff}tables = b.u\r\npassword=hunter2@\r\n").unwrap();
    let reference = |key: &str| format!("${{file:{}:{key}}}", values.display());
    std::fs::write(
        &connector,
        PLAIN.replace("${env:PASS}", &reference("password")).replace("a.t", &reference("tables")),
    )
    .unwrap();
    let (own, worker) = packaged::read(&connector).unwrap();
    let (text, _) =
        finish(debezium::translate(own, worker, Some("k"), false).unwrap().0, None, false).unwrap();
    let settings =
        config::one(config::parse(None, &text, Path::new(""), &config::environment).unwrap()).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    assert_eq!((&*captured(&settings, "a.t b.u"), &*config::tests::password(&settings)), ("b.u", "hunter2@"));
}

#[test]
fn apicurios_converter_is_reached_by_its_confluent_api() {
    let side = |name| {
        format!(
            "{name}.converter=io.apicurio.registry.utils.converter.AvroConverter\n{name}.converter.apicurio.registry.url=http://r/apis/registry/v2\n"
        )
    };
    let text = format!("{PLAIN}{}{}", side("key"), side("value"));
    let (text, _) =
        done(debezium::translate(keys(&text), Keys::default(), Some("k"), false).unwrap().0, None);
    has(&text, &["http://r/apis/ccompat/v6", "avro", "over: value.converter.apicurio.registry.as-confluent"]);
}
