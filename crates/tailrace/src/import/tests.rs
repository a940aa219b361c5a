use tailrace_model::TableName;
use tailrace_runtime::{Settings, Startup};

use super::*;

fn keys(text: &str) -> Keys {
    Keys::parse(text).unwrap()
}

/// The config's text and its settings. No secret may be in the first.
fn done(draft: Draft, stored: Option<Stored>) -> (String, Settings) {
    let (text, _) = finish(draft, stored).unwrap();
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
    assert_eq!((&*settings.endpoint.user, settings.endpoint.password.expose()), ("c@dc", "mysql_password"));
    assert_eq!(settings.rules[0].exclude_columns, ["/a.users.pin/", "/a.users.email/"]);
    assert!(settings.renames[0].shard_key && settings.format.schemas);
    has(
        &text,
        &[
            "over: time.precision.mode:",
            "over: transforms.cast.*:",
            "over: column.mask.hash.*:",
            "over: key.converter:",
        ],
    );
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
    for filter in ["exclude: a.*, include: a.t", "exclude: a.t.c = 1"] {
        assert_eq!(finish(draft(filter), None).unwrap_err().code(), tailrace_model::Code::ImportUnsafe);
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
