//! Debezium's heartbeats, and its messages around a transaction.

use serde_json::{Value, json};
use tailrace_model::{Message, Origin, TableName};

use crate::Encoder;
use crate::connect_schema::Schema;

pub(crate) fn transaction_id(origin: &Origin<'_>) -> String {
    origin.gtid.map_or_else(|| format!("file={},pos={}", origin.file, origin.start), ToString::to_string)
}

fn record(name: &str, fields: Vec<Schema>) -> Schema {
    Schema::record(format!("io.debezium.connector.common.{name}"), Some(1), fields)
}

impl Encoder {
    /// A message from its JSON, in the wrapper if that is on.
    pub(crate) fn notice(
        &mut self,
        key: &Value,
        value: Vec<u8>,
        schemas: impl FnOnce() -> [Schema; 2],
    ) -> Message<'_> {
        (self.key, self.value) = (key.to_string().into_bytes(), value);
        if self.options.schemas {
            for (text, schema) in [&mut self.key, &mut self.value].into_iter().zip(schemas()) {
                *text = [&schema.wrapper()[..], text, b"}"].concat();
            }
        }
        Message { key: Some(&self.key), value: Some(&self.value), ..Message::default() }
    }

    /// `now` is in nanoseconds since 1970.
    pub fn heartbeat(&mut self, now: i64) -> Message<'_> {
        let (key, value) = (json!({"serverName": self.name}), json!({"ts_ms": now / 1_000_000}));
        self.notice(&key, value.to_string().into(), || {
            [
                record("ServerNameKey", Schema::fields("serverName:string")),
                record("Heartbeat", Schema::fields("ts_ms:int64")),
            ]
        })
    }

    /// BEGIN, or END with each table's count of records.
    pub fn transaction(&mut self, origin: &Origin<'_>, counts: Option<&[(TableName, u64)]>) -> Message<'_> {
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
