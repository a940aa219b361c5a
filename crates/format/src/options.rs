//! The `[format]` section of a config.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Envelope {
    #[default]
    DebeziumJson,
    ChangelogJson,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnsignedForm {
    Exact,
    Wrap,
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

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FormatOptions {
    /// The shape of each message.
    pub envelope: Envelope,
    /// How column values are written; the six keys from `datetime` on each override it for one type.
    pub values: Values,
    /// Wrap debezium-json in Kafka Connect's `{schema, payload}`.
    pub schemas: bool,
    /// Follow each debezium-json delete with a tombstone.
    pub tombstones: bool,
    /// Send TRUNCATE to every partition of the table's topic.
    pub truncates: bool,
    /// What becomes of a date that is not on the calendar.
    pub invalid_dates: InvalidDates,
    /// DATETIME columns.
    pub datetime: Option<DateTimeForm>,
    /// DATE columns.
    pub date: Option<TemporalForm>,
    /// TIME columns.
    pub time: Option<TemporalForm>,
    /// TIMESTAMP columns.
    pub timestamp: Option<TemporalForm>,
    /// DECIMAL columns.
    pub decimal: Option<DecimalForm>,
    /// BIGINT UNSIGNED columns.
    pub bigint_unsigned: Option<UnsignedForm>,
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
            tombstones: true,
            truncates: false,
            invalid_dates: InvalidDates::default(),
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
    pub(crate) fn like_debezium(&self) -> bool {
        self.values == Values::Debezium
    }

    pub(crate) fn datetime(&self) -> DateTimeForm {
        self.datetime.unwrap_or(match self.values {
            Values::Plain => DateTimeForm::Instant,
            Values::Debezium => DateTimeForm::WallClock,
            Values::Text => DateTimeForm::Text,
        })
    }

    /// Whether a message depends on the zone in which DATETIME values were written.
    pub fn needs_zone(&self) -> bool {
        self.datetime() == DateTimeForm::Instant
    }

    pub(crate) fn is_text(&self, form: Option<TemporalForm>) -> bool {
        form.map_or(self.values == Values::Text, |form| form == TemporalForm::Text)
    }

    pub(crate) fn decimal(&self) -> DecimalForm {
        self.decimal.unwrap_or(if self.like_debezium() { DecimalForm::Base64 } else { DecimalForm::String })
    }

    pub(crate) fn wraps_unsigned(&self) -> bool {
        self.bigint_unsigned.map_or(self.like_debezium(), |form| form == UnsignedForm::Wrap)
    }
}
