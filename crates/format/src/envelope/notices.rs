//! Debezium's messages that are not about rows: heartbeats, the bounds of transactions, and schema changes.

use serde_json::{Value, json};
use tailrace_model::{Draft, Origin, TableName};

use super::append::AppendJson;
use super::source_block::{SourceBlock, transaction_id, write_source_end};
use crate::connect_schema::Schema;
use crate::plan::json_string;
use crate::{SchemaChange, TableChange, ddl};

#[derive(Debug)]
pub(crate) struct Notices {
    name: String,
    has_schemas: bool,
    key: Vec<u8>,
    value: Vec<u8>,
}

fn record(name: &str, fields: Vec<Schema>) -> Schema {
    Schema::record(format!("io.debezium.connector.common.{name}"), Some(1), fields)
}

impl Notices {
    pub fn new(name: &str, has_schemas: bool) -> Self {
        Self { name: name.to_owned(), has_schemas, key: Vec::new(), value: Vec::new() }
    }

    pub fn schema_change(&mut self, change: &SchemaChange<'_>, origin: &Origin<'_>, now: i64) -> Draft<'_> {
        let names: Vec<_> = change.tables.iter().map(|table| table.name().table.as_str()).collect();
        let table = if names.is_empty() { b"null".to_vec() } else { json_string(&names.join(",")) };
        let mut source = SourceBlock::new(&self.name);
        source.set(&[json_string(change.db), table], origin);
        let mut value = br#"{"source":"#.to_vec();
        source.write(&mut value, if change.from_snapshot { "true" } else { "false" }, 0);
        write_source_end(&mut value, origin);
        value.number(r#","ts_ms":"#, now / 1_000_000);
        value.text(r#","databaseName":"#, Some(change.db));
        value.text(r#","schemaName":null,"ddl":"#, Some(change.sql));
        let tables = Value::from_iter(change.tables.iter().map(TableChange::debezium_json));
        value.raw(r#","tableChanges":"#, tables.to_string().as_bytes());
        value.push(b'}');
        self.notice(&json!({"databaseName": change.db}), value, ddl::debezium::schemas)
    }

    /// A message from its JSON, in the wrapper if that is on.
    fn notice(&mut self, key: &Value, value: Vec<u8>, schemas: impl FnOnce() -> [Schema; 2]) -> Draft<'_> {
        self.key = key.to_string().into_bytes();
        self.value = value;
        if self.has_schemas {
            for (text, schema) in [&mut self.key, &mut self.value].into_iter().zip(schemas()) {
                *text = [&schema.wrapper()[..], text, b"}"].concat();
            }
        }
        Draft { key: Some(&self.key), value: Some(&mut self.value), ..Draft::default() }
    }

    /// `now` is in nanoseconds since 1970.
    pub fn heartbeat(&mut self, now: i64) -> Draft<'_> {
        let key = json!({"serverName": self.name});
        let value = json!({"ts_ms": now / 1_000_000});
        self.notice(&key, value.to_string().into(), || {
            [
                record("ServerNameKey", Schema::fields("serverName:string")),
                record("Heartbeat", Schema::fields("ts_ms:int64")),
            ]
        })
    }

    /// BEGIN, or END with each table's count of records.
    pub fn transaction(&mut self, origin: &Origin<'_>, counts: Option<&[(TableName, u64)]>) -> Draft<'_> {
        let id = transaction_id(origin);
        let collection = |(table, count): &(TableName, u64)| json!({"data_collection": table.to_string(), "event_count": count});
        let value = json!({
            "status": if counts.is_some() { "END" } else { "BEGIN" },
            "id": id,
            "event_count": counts.map(|counts| counts.iter().map(|(_, count)| count).sum::<u64>()),
            "data_collections": counts.map(|counts| Value::from_iter(counts.iter().map(collection))),
            "ts_ms": origin.time / 1000,
        });
        self.notice(&json!({"id": id}), value.to_string().into(), || {
            let collection = Schema::record(
                "event.collection",
                Some(1),
                Schema::fields("data_collection:string event_count:int64"),
            );
            let mut fields = Schema::fields("status:string id:string event_count:int64? ts_ms:int64");
            fields.insert(3, Schema::array(collection).optional().field("data_collections"));
            [
                record("TransactionMetadataKey", Schema::fields("id:string")),
                record("TransactionMetadataValue", fields),
            ]
        })
    }
}
