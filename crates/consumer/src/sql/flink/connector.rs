//! The options of the connector that reads a topic.

use tailrace_format::Envelope;

use super::clauses::{Options, with_options};
use super::options::{FlinkOptions, Start};
use crate::sql::schema::{PublishedSchema, System};

fn kafka(schema: &PublishedSchema, topic: &str, flink: &FlinkOptions, is_upsert: bool) -> Options {
    let mut options = with_options(&[
        ("connector", if is_upsert { "upsert-kafka" } else { "kafka" }),
        ("topic", topic),
        ("properties.bootstrap.servers", &schema.brokers),
        ("properties.group.id", &format!("flink-{topic}")),
        ("properties.isolation.level", "read_committed"),
    ]);
    options.extend(schema.security.iter().map(|(key, value)| (format!("properties.{key}"), value.clone())));
    const MODE: &str = "scan.startup.mode";
    options.extend(match &flink.start {
        _ if is_upsert => with_options(&[("value.fields-include", "EXCEPT_KEY")]),
        Start::Earliest => with_options(&[(MODE, "earliest-offset")]),
        Start::Latest => with_options(&[(MODE, "latest-offset")]),
        Start::Offsets(offsets) => {
            let offsets =
                offsets.iter().map(|(partition, offset)| format!("partition:{partition},offset:{offset}"));
            with_options(&[
                (MODE, "specific-offsets"),
                ("scan.startup.specific-offsets", &Vec::from_iter(offsets).join(";")),
            ])
        }
        Start::Time(millis) => {
            with_options(&[(MODE, "timestamp"), ("scan.startup.timestamp-millis", &millis.to_string())])
        }
    });
    options.extend(with_options(flink.bounded.then_some(("scan.bounded.mode", "latest-offset")).as_slice()));
    options
}

fn pulsar(url: &str, topic: &str, flink: &FlinkOptions, is_upsert: bool) -> Options {
    let connector = if is_upsert { "upsert-pulsar" } else { "pulsar" };
    let mut options = with_options(&[("connector", connector), ("topics", topic), ("service-url", url)]);
    options.extend(match &flink.start {
        Start::Latest => with_options(&[("source.start.message-id", "latest")]),
        Start::Time(millis) => with_options(&[("source.start.publish-time", &millis.to_string())]),
        Start::Earliest | Start::Offsets(_) => with_options(&[("source.start.message-id", "earliest")]),
    });
    if flink.bounded {
        // A source that looks for new partitions never ends.
        options.extend(with_options(&[
            ("source.stop.at-message-id", "latest"),
            ("pulsar.source.partitionDiscoveryIntervalMs", "-1"),
        ]));
    }
    options
}

fn rocketmq(servers: &str, topic: &str, flink: &FlinkOptions) -> Options {
    let mut options = with_options(&[
        ("connector", "rocketmq"),
        ("rocketmq.client.endpoints", servers),
        ("rocketmq.source.topic", topic),
        ("rocketmq.source.group", &format!("flink-{topic}")),
    ]);
    const MODE: &str = "rocketmq.source.startup.scan.mode";
    options.extend(match &flink.start {
        Start::Latest => with_options(&[(MODE, "latest")]),
        Start::Time(millis) => {
            with_options(&[("rocketmq.source.startup.offset.timestamp", &millis.to_string())])
        }
        Start::Earliest | Start::Offsets(_) => with_options(&[(MODE, "earliest")]),
    });
    options
}

/// Those that read a topic from its start with one of Flink's formats. `None` where the connector has no formats.
pub(crate) fn plain(system: &System, brokers: &str, topic: &str) -> Option<Options> {
    match system {
        System::Kafka => Some(with_options(&[
            ("connector", "kafka"),
            ("topic", topic),
            ("properties.bootstrap.servers", brokers),
            ("properties.isolation.level", "read_committed"),
            ("scan.startup.mode", "earliest-offset"),
        ])),
        System::Pulsar => Some(pulsar(brokers, topic, &FlinkOptions::default(), false)),
        System::Pravega { scope, .. } => Some(pravega(brokers, scope, topic, false)),
        System::RocketMq => None,
    }
}

fn pravega(controller: &str, scope: &str, stream: &str, is_bounded: bool) -> Options {
    with_options(&[
        ("connector", "pravega"),
        ("controller-uri", controller),
        ("scope", scope),
        ("scan.streams", stream),
        ("scan.execution.type", if is_bounded { "batch" } else { "streaming" }),
    ])
}

/// `standard` is the `timestamp-format.standard` that the columns need.
pub(super) fn options(
    schema: &PublishedSchema,
    topic: &str,
    flink: &FlinkOptions,
    standard: Option<&str>,
) -> Options {
    let is_upsert = schema.options.envelope == Envelope::FlatJson;
    let keyed: &[_] = if is_upsert { &["key.", "value."] } else { &["value."] };
    let (mut options, sides): (_, &[_]) = match &schema.system {
        System::Kafka => (kafka(schema, topic, flink, is_upsert), keyed),
        System::Pulsar => (pulsar(&schema.brokers, topic, flink, is_upsert), keyed),
        System::RocketMq => (rocketmq(&schema.brokers, topic, flink), &[]),
        System::Pravega { scope, .. } => (pravega(&schema.brokers, scope, topic, flink.bounded), &[""]),
    };
    let format = match schema.options.envelope {
        Envelope::MaxwellJson => "maxwell-json",
        Envelope::CanalJson => "canal-json",
        Envelope::OggJson => "ogg-json",
        Envelope::FlatJson => "json",
        _ => "debezium-json",
    };
    for side in sides {
        let mut set = |key: &str, value: &str| options.push((format!("{side}{key}"), value.to_owned()));
        set("format", format);
        standard.into_iter().for_each(|own| set(&format!("{format}.timestamp-format.standard"), own));
        if schema.options.schemas {
            set("debezium-json.schema-include", "true");
        }
    }
    options
}
