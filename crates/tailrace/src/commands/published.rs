//! What a pipeline publishes, for the commands that write or check consumers' SQL.

use tailrace_consumer::sql::PublishedSchema;
use tailrace_format::PublishedTable;
use tailrace_model::{Result, TableName};
use tailrace_runtime::{Output, Settings, SourceInspector};

pub(super) fn schema(settings: &Settings, inspector: &mut SourceInspector<'_>) -> Result<PublishedSchema> {
    let (tables, zone) = inspector.published()?;
    let mut brokers = String::new();
    let mut security = Vec::new();
    if let Output::Kafka(options) = &settings.output {
        brokers.clone_from(&options.brokers);
        let value =
            |key: &str| options.properties.get(key).or_else(|| options.properties.get(&format!("{key}s")));
        security.extend(
            ["security.protocol", "sasl.mechanism"]
                .into_iter()
                .filter_map(|key| Some((key, value(key)?.expose().to_uppercase()))),
        );
    }

    Ok(PublishedSchema {
        name: settings.prefix.clone(),
        brokers,
        security,
        pravega: None,
        options: settings.format.clone(),
        zone,
        is_exact: settings.output.traits().is_exact,
        notices: notices(settings, &tables),
        tables,
    })
}

fn notices(settings: &Settings, tables: &[PublishedTable]) -> Vec<(String, &'static str)> {
    let mut found = Vec::new();
    for (key, pattern) in settings.notice_topics() {
        let topic = |name: &TableName| settings.topic_of(pattern, name).0;
        found.extend(tables.iter().map(|table| {
            (if pattern == "{topic}" { table.topic.clone() } else { topic(&table.table.name) }, key)
        }));
    }
    found.sort();
    found.dedup();
    found
}
