//! The `[format]` section of a config.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Debezium's name for it.
const SHARD_FIELD: &str = "__dbz__physicalTableIdentifier";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Envelope {
    #[default]
    DebeziumJson,
    ChangelogJson,
    MaxwellJson,
    CanalJson,
    OggJson,
    FlatJson,
    Avro,
    Protobuf,
}

impl Envelope {
    /// Whether its schemas go to a registry.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Avro | Self::Protobuf)
    }

    /// Whether it has Debezium's `before`, `after` and `source`.
    pub fn is_debezium(self) -> bool {
        self == Self::DebeziumJson || self.is_binary()
    }

    /// Whether its messages can have Kafka Connect's schemas around them.
    pub fn takes_schemas(self) -> bool {
        matches!(self, Self::DebeziumJson | Self::FlatJson)
    }

    /// Whether it has a message for TRUNCATE.
    pub fn has_truncate(self) -> bool {
        !matches!(self, Self::ChangelogJson | Self::MaxwellJson | Self::FlatJson)
    }

    /// Whether it writes values as its original does, whatever `values` says.
    pub fn has_own_values(self) -> bool {
        matches!(self, Self::MaxwellJson | Self::CanalJson | Self::OggJson)
    }
}

impl std::str::FromStr for Envelope {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::IntoDeserializer::into_deserializer(name))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Values {
    #[default]
    Plain,
    Debezium,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DateTimeForm {
    Instant,
    WallClock,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalForm {
    String,
    Base64,
    Number,
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnsignedForm {
    Exact,
    Wrap,
    Base64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TemporalForm {
    Debezium,
    Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum InvalidDates {
    #[default]
    Null,
    Text,
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TimePrecision {
    #[default]
    Adaptive,
    Connect,
    Isostring,
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryForm {
    #[default]
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Deletes {
    #[default]
    Tombstone,
    Rewrite,
    RewriteWithTombstone,
    Drop,
}

impl Deletes {
    /// Whether a delete is a flagged row.
    pub fn rewrites(self) -> bool {
        matches!(self, Self::Rewrite | Self::RewriteWithTombstone)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Subjects {
    #[default]
    Topic,
    Record,
    TopicRecord,
}

/// An optional member of a flat-json or maxwell-json message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Extra {
    Op,
    Db,
    Table,
    TsMs,
    #[serde(rename = "source.ts_ms")]
    SourceTsMs,
    Version,
    Position,
    Gtid,
    ServerId,
    ThreadId,
    PrimaryKey,
    PrimaryKeyColumns,
    Name,
    Connector,
    File,
    Pos,
    Row,
    #[serde(rename = "source.db")]
    SourceDb,
    #[serde(rename = "source.table")]
    SourceTable,
    #[serde(rename = "source.name")]
    SourceName,
    #[serde(rename = "source.connector")]
    SourceConnector,
    #[serde(rename = "source.file")]
    SourceFile,
    #[serde(rename = "source.pos")]
    SourcePos,
    #[serde(rename = "source.row")]
    SourceRow,
    #[serde(rename = "source.gtid")]
    SourceGtid,
    #[serde(rename = "source.server_id")]
    SourceServerId,
}

impl Extra {
    /// Its name in flat-json, and in a header.
    pub fn member(self) -> String {
        let name = serde_json::to_value(self).unwrap_or_default();
        format!("__{}", name.as_str().unwrap_or_default().replace('.', "_"))
    }

    pub fn fits(self, envelope: Envelope) -> bool {
        match self {
            Self::Position | Self::Gtid | Self::ServerId | Self::ThreadId => {
                matches!(envelope, Envelope::FlatJson | Envelope::MaxwellJson)
            }
            Self::PrimaryKey | Self::PrimaryKeyColumns => envelope == Envelope::MaxwellJson,
            _ => envelope == Envelope::FlatJson,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FormatOptions {
    /// The shape of each message.
    pub envelope: Envelope,
    /// How column values are written; the keys from `datetime` to `binary` override it for single types.
    /// maxwell-json, canal-json and ogg-json follow their originals instead.
    pub values: Values,
    /// Wrap debezium-json or flat-json in Kafka Connect's `{schema, payload}`.
    pub schemas: bool,
    /// The same for their keys. By default, as `schemas`.
    pub key_schemas: Option<bool>,
    /// The member of a key that names its table, where tables share a topic.
    pub shard_field: String,
    /// Follow each delete with a tombstone, in debezium-json, avro and protobuf.
    pub tombstones: bool,
    /// Send TRUNCATE to every partition of the table's topic.
    pub truncates: bool,
    /// Add each statement's text, if the server logs it. For Debezium's envelopes and maxwell-json.
    pub query: bool,
    /// What becomes of a date that is not on the calendar. By default `"null"`, but `"text"` in
    /// maxwell-json and canal-json.
    pub invalid_dates: Option<InvalidDates>,
    /// DATETIME columns.
    pub datetime: Option<DateTimeForm>,
    /// DATE columns.
    pub date: Option<TemporalForm>,
    /// TIME columns.
    pub time: Option<TemporalForm>,
    /// TIMESTAMP columns.
    pub timestamp: Option<TemporalForm>,
    /// Debezium's `time.precision.mode`, for DATE, TIME and DATETIME columns that are not text.
    pub time_precision: TimePrecision,
    /// DECIMAL columns.
    pub decimal: Option<DecimalForm>,
    /// BIGINT UNSIGNED columns.
    pub bigint_unsigned: Option<UnsignedForm>,
    /// BINARY, VARBINARY and BLOB columns. In JSON, `bytes` is base64 too.
    pub binary: BinaryForm,
    /// Optional members of flat-json and maxwell-json.
    pub fields: Vec<Extra>,
    /// Such members as headers of flat-json.
    pub headers: Vec<Extra>,
    /// What a delete becomes in flat-json.
    pub deletes: Deletes,
    /// Write maxwell-json's snapshots as `bootstrap-*`. Set it to false for Flink, which takes only `insert`.
    pub bootstrap: bool,
    /// Write maxwell-json's keys as arrays.
    pub array_keys: bool,
    /// List every column in `old`, not only those that changed. For maxwell-json and canal-json.
    pub whole_old: bool,
    /// The member of a changelog-json row that names its database.
    pub db_field: String,
    /// The member of a changelog-json row that names its table.
    pub table_field: String,
}

impl Default for FormatOptions {
    fn default() -> Self {
        Self {
            envelope: Envelope::default(),
            values: Values::default(),
            schemas: false,
            key_schemas: None,
            shard_field: SHARD_FIELD.to_owned(),
            headers: Vec::new(),
            tombstones: true,
            truncates: false,
            query: false,
            invalid_dates: None,
            time_precision: TimePrecision::default(),
            binary: BinaryForm::default(),
            fields: Vec::new(),
            deletes: Deletes::default(),
            bootstrap: true,
            array_keys: false,
            whole_old: false,
            datetime: None,
            date: None,
            time: None,
            timestamp: None,
            decimal: None,
            bigint_unsigned: None,
            db_field: "db".to_owned(),
            table_field: "tableName".to_owned(),
        }
    }
}

impl FormatOptions {
    /// Whether a delete is a schema around a null, which is what Kafka Connect makes of an unwrapped one.
    pub fn wraps_deletes(&self) -> bool {
        self.envelope == Envelope::FlatJson
            && self.schemas
            && self.deletes == Deletes::Tombstone
            && self.like_debezium()
    }

    pub fn has_key_schemas(&self) -> bool {
        self.key_schemas.unwrap_or(self.schemas)
    }

    pub fn like_debezium(&self) -> bool {
        self.values == Values::Debezium && !self.envelope.has_own_values()
    }

    /// Debezium writes `_` for each character of a topic's name that is not ASCII.
    pub fn spells_out_topic_names(&self) -> bool {
        self.values != Values::Debezium
    }

    /// Debezium also brackets a transaction that changes no captured table.
    pub fn brackets_empty_transactions(&self) -> bool {
        self.like_debezium()
    }

    /// Debezium's consumers expect no READ rows after a rename.
    pub fn reads_renamed_tables(&self) -> bool {
        !self.like_debezium()
    }

    /// Whether a transaction's last message differs from the others.
    pub fn marks_commits(&self) -> bool {
        self.envelope == Envelope::MaxwellJson
    }

    /// Whether even an empty table's snapshot has messages.
    pub fn marks_snapshots(&self) -> bool {
        self.envelope == Envelope::MaxwellJson && self.bootstrap
    }

    /// Whether every delete ends in a tombstone, and every message has a key.
    pub fn suits_compaction(&self) -> bool {
        let has_tombstones = match self.envelope {
            Envelope::FlatJson => matches!(self.deletes, Deletes::Tombstone | Deletes::RewriteWithTombstone),
            envelope => envelope.is_debezium() && self.tombstones,
        };
        has_tombstones && !self.truncates && !self.wraps_deletes()
    }

    /// Whether a change of key is a delete under the old key, and an insert under the new.
    pub fn splits_key_changes(&self) -> bool {
        !self.envelope.has_own_values()
    }

    /// Whether its values alone say what becomes of each row.
    pub fn has_deletes_in_values(&self) -> bool {
        self.envelope != Envelope::FlatJson || self.deletes != Deletes::Tombstone
    }

    pub fn lists_earlier_gtids(&self) -> bool {
        self.envelope == Envelope::CanalJson
    }

    /// Whether an update is two messages.
    pub fn splits_updates(&self) -> bool {
        self.envelope == Envelope::ChangelogJson
    }

    pub fn has_before_images(&self) -> bool {
        self.envelope != Envelope::FlatJson
    }

    /// Whether rows get members of the envelope's own, whose names a column may have too.
    pub fn adds_columns(&self) -> bool {
        matches!(self.envelope, Envelope::ChangelogJson | Envelope::FlatJson)
    }

    pub fn has_versions(&self) -> bool {
        self.fields.contains(&Extra::Version)
    }

    pub fn drops_deletes(&self) -> bool {
        self.envelope == Envelope::FlatJson && self.deletes == Deletes::Drop
    }

    /// The same options in each envelope that names its table in another way.
    pub fn other_envelopes(&self) -> [Self; 5] {
        [
            Envelope::DebeziumJson,
            Envelope::ChangelogJson,
            Envelope::MaxwellJson,
            Envelope::CanalJson,
            Envelope::OggJson,
        ]
        .map(|envelope| Self { envelope, ..self.clone() })
    }

    /// The key of a message's row, for people.
    pub fn key_of(&self, message: tailrace_model::Message<'_>) -> serde_json::Value {
        use tailrace_model::ByteForm;
        let key: serde_json::Value = match (message.key, message.content.key) {
            (Some(key), ByteForm::Json) => serde_json::from_slice(key).unwrap_or_default(),
            (Some(key), ByteForm::Text) => String::from_utf8_lossy(key).into(),
            (Some(key), ByteForm::Binary) => key.escape_ascii().to_string().into(),
            (None, _) => {
                let value: serde_json::Value =
                    serde_json::from_slice(message.value.unwrap_or_default()).unwrap_or_default();
                let member = |name: &serde_json::Value| {
                    name.as_str().map(|name| (name.to_owned(), value["data"][0][name].clone()))
                };
                value["pkNames"]
                    .as_array()
                    .map(|names| names.iter().filter_map(member).collect())
                    .unwrap_or_default()
            }
        };
        if self.has_key_schemas() && key.is_object() { key["payload"].clone() } else { key }
    }

    /// Whether consumers are given a schema, which every value must then fit.
    pub fn is_typed(&self) -> bool {
        self.schemas || self.has_key_schemas() || self.envelope.is_binary()
    }

    pub(crate) fn invalid_dates(&self) -> InvalidDates {
        let keeps = matches!(self.envelope, Envelope::MaxwellJson | Envelope::CanalJson);
        self.invalid_dates.unwrap_or(if keeps { InvalidDates::Text } else { InvalidDates::Null })
    }

    pub fn datetime(&self) -> DateTimeForm {
        self.datetime.unwrap_or(match self.values {
            Values::Plain => DateTimeForm::Instant,
            Values::Debezium => DateTimeForm::WallClock,
            Values::Text => DateTimeForm::Text,
        })
    }

    /// Whether a message depends on the zone in which DATETIME values were written.
    pub fn needs_zone(&self) -> bool {
        self.envelope == Envelope::CanalJson
            || !self.envelope.has_own_values() && self.datetime() == DateTimeForm::Instant
    }

    pub(crate) fn is_text(&self, form: Option<TemporalForm>) -> bool {
        form.map_or(self.values == Values::Text, |form| form == TemporalForm::Text)
    }

    pub(crate) fn decimal(&self) -> DecimalForm {
        let is_bytes = self.like_debezium() || self.envelope.is_binary();
        self.decimal.unwrap_or(if is_bytes { DecimalForm::Base64 } else { DecimalForm::String })
    }

    pub(crate) fn unsigned(&self) -> UnsignedForm {
        self.bigint_unsigned.unwrap_or(if self.like_debezium() {
            UnsignedForm::Wrap
        } else {
            UnsignedForm::Exact
        })
    }
}
