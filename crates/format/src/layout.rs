//! What must stay the same for a table's messages to be one history, and what a repair may repeat of older ones.

use std::collections::BTreeMap;

use serde_json::Value;
use tailrace_model::{Column, ColumnType, Zone};

use crate::cell::{Cell, first_chars, keyed_hash};
use crate::members::Members;
use crate::{Deletes, Envelope, Extra, FormatOptions, Operation, Projection};

/// A setting's value as the config spells it.
fn word(value: impl serde::Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        Value::String(text) => text,
        Value::Null => "unset".to_owned(),
        other => other.to_string(),
    }
}

impl Projection {
    /// A column's first known name, which a rename does not change.
    fn first_name(&self, at: usize) -> String {
        let column = &self.table.columns[at];
        self.table.former.names_of(column).nth(1).unwrap_or(&column.name).to_lowercase()
    }

    /// The first known names of the key's columns.
    pub fn key_names(&self) -> Vec<String> {
        let own = self.key.iter().filter(|&&at| !matches!(self.cells.get(at), Some(Cell::Shard(_))));
        own.map(|&at| self.first_name(at)).collect()
    }

    /// The first known names of the columns that are hashed.
    pub fn hashed_names(&self) -> Vec<String> {
        let hashed = self
            .cells
            .iter()
            .enumerate()
            .filter(|(_, cell)| matches!(cell, Cell::Hash(..) | Cell::Digest(..)));
        hashed.map(|(at, _)| self.first_name(at)).collect()
    }

    /// Each setting that shapes the keys, partitions or values of this table, with its value. One that bears only on
    /// types which the table lacks is not among them.
    pub fn settings(&self, options: &FormatOptions, zone: Zone) -> BTreeMap<String, String> {
        use ColumnType as T;
        let has = |is: fn(&Column) -> bool| self.table.columns.iter().any(is);
        let envelope = options.envelope;
        let has_key = !self.key.is_empty();
        let by_type = |is| !envelope.has_own_values() && has(is);
        let key_columns = if self.has_ruled_key { self.key_names().join(", ") } else { "unset".to_owned() };
        let partition_columns = Vec::from_iter(self.partition_columns.iter().map(|&at| self.first_name(at)));
        let (by, hash) = self.partitioning(envelope);
        let is_time = |column: &Column| matches!(column.ty, T::Date | T::Time { .. } | T::DateTime { .. });
        let is_datetime = |column: &Column| matches!(column.ty, T::DateTime { .. });
        let is_timestamp = |column: &Column| matches!(column.ty, T::Timestamp { .. });
        let has_wall_clock = has(is_datetime) || envelope == Envelope::CanalJson && has(is_timestamp);
        let as_text = |form| word(if options.is_text(form) { "text" } else { "debezium" });
        let entries = [
            ("format.envelope", true, word(envelope)),
            ("format.values", !envelope.has_own_values(), word(options.values)),
            ("format.schemas", envelope.takes_schemas(), word(options.schemas)),
            ("format.key_schemas", envelope.takes_schemas() && has_key, word(options.has_key_schemas())),
            ("format.shard_field", self.has_shard(), options.shard_field.clone()),
            ("format.array_keys", envelope == Envelope::MaxwellJson, word(options.array_keys)),
            ("format.db_field", envelope == Envelope::ChangelogJson, options.db_field.clone()),
            ("format.table_field", envelope == Envelope::ChangelogJson, options.table_field.clone()),
            ("format.datetime", by_type(is_datetime), word(options.datetime())),
            ("format.date", by_type(|column| column.ty == T::Date), as_text(options.date)),
            ("format.time", by_type(|column| matches!(column.ty, T::Time { .. })), as_text(options.time)),
            ("format.timestamp", by_type(is_timestamp), as_text(options.timestamp)),
            ("format.time_precision", by_type(is_time), word(options.time_precision)),
            (
                "format.decimal",
                by_type(|column| matches!(column.ty, T::Decimal { .. })),
                word(options.decimal()),
            ),
            (
                "format.bigint_unsigned",
                by_type(|column| column.ty == T::Int { bytes: 8, unsigned: true }),
                word(options.unsigned()),
            ),
            ("format.binary", by_type(Column::is_binary), word(options.binary)),
            ("source.time_zone", options.needs_zone() && has_wall_clock, zone.to_string()),
            ("key_columns", true, key_columns),
            ("rename", true, word(Some(&self.renaming.setting).filter(|text| !text.is_empty()))),
            ("key_format", has_key, word(self.key_format())),
            ("outbox", true, word(self.is_outbox())),
            ("shard_key", has_key, word(self.has_shard())),
            ("shards", true, word(self.server())),
            ("partition_by", true, word(by)),
            ("partition_columns", !partition_columns.is_empty(), partition_columns.join(", ")),
            ("partition_hash", true, word(hash)),
        ];
        let mut settings: BTreeMap<_, _> = entries
            .into_iter()
            .filter(|(_, counts, _)| *counts)
            .map(|(name, _, value)| (name.to_owned(), value))
            .collect();
        for &at in self.key.iter().chain(&self.partition_columns) {
            let mask = match self.cells.get(at) {
                Some(Cell::Shard(_)) => continue,
                // It tells one `hash_key` from another, and no more of it than any message does.
                Some(Cell::Hash(_, keyed)) => format!("hash {}", &keyed_hash(keyed, b"tailrace layout")[..8]),
                _ => "unset".to_owned(),
            };
            settings.insert(format!("mask.{}", self.first_name(at)), mask);
        }
        settings
    }

    /// Why a table's messages do not say what its rows are.
    pub fn obstacle_to_comparing(&self, options: &FormatOptions, shares_topic: bool) -> Option<&'static str> {
        let names_table = [Extra::Db, Extra::Table].iter().all(|field| options.fields.contains(field))
            && options.deletes != Deletes::Tombstone;
        if self.is_outbox() {
            Some("it is an outbox, whose events are not its rows")
        } else if self.leaves_out(Operation::Insert) || self.leaves_out(Operation::Update) {
            Some("a rule leaves out its inserts or updates")
        } else if self.has_key_outside_row() {
            Some("a rule leaves its key out of its rows")
        } else if options.envelope != Envelope::FlatJson {
            None
        } else if self.key().is_empty() {
            Some(
                "it has no key, and flat-json does not say which row an update replaces; give it `key_columns`",
            )
        } else if shares_topic && !self.has_shard() && !names_table {
            Some("its messages in a shared topic do not name it; give it `shard_key = true`")
        } else {
            None
        }
    }

    /// A row that was published under any rules, as JSON, under today's. `is_hashed` says by a column's first name
    /// whether its values are certain to be hashes already.
    pub fn conceal(&self, row: &str, is_hashed: impl Fn(&str) -> bool) -> serde_json::Result<String> {
        let row: Members<'_> = serde_json::from_str(row)?;
        let mut members = Vec::new();
        for (at, column) in self.columns().iter().enumerate() {
            let Some(json) = row.get(&column.name, at) else { continue };
            let text = || serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned());
            let is_digest = || json.len() == 66 && text().bytes().all(|byte| byte.is_ascii_hexdigit());
            let concealed = match self.cells.get(at) {
                _ if json == "null" => None,
                Some(Cell::Constant(_, constant) | Cell::Fixed(constant)) => Some(Value::from(&**constant)),
                Some(Cell::Hash(..)) if is_digest() && is_hashed(&self.first_name(at)) => None,
                Some(Cell::Hash(_, keyed)) => Some(keyed_hash(keyed, text().as_bytes()).into()),
                Some(Cell::Digest(..)) if is_hashed(&self.first_name(at)) => None,
                Some(Cell::Digest(_, digest)) => Some(digest.of(&text()).into()),
                Some(Cell::Replace(_, value)) => Some(match value.row().get(0) {
                    tailrace_model::Value::Text { text, .. } => text.into(),
                    tailrace_model::Value::Int(number) => number.into(),
                    tailrace_model::Value::UInt(number) => number.into(),
                    _ => 0.into(),
                }),
                // Bytes come as base64, which can't be cut at any length.
                Some(Cell::Truncate(_, length)) if column.is_binary() => {
                    (text().trim_end_matches('=').len() > (4 * length).div_ceil(3)).then_some(Value::Null)
                }
                Some(Cell::Truncate(_, length)) => Some(first_chars(&text(), *length).into()),
                Some(Cell::Copy(_) | Cell::Boolean(_) | Cell::Shard(_)) | None => None,
            };
            let json = concealed.map_or_else(|| json.to_owned(), |value| value.to_string());
            members.push(format!("{}:{json}", Value::from(&*column.name)));
        }
        Ok(format!("{{{}}}", members.join(",")))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tailrace_model::{Table, TableFilter, TableName};

    use super::*;
    use crate::{DecimalForm, Rule, Rules, ShardLabels};

    fn projection(rule: &str) -> Projection {
        let column = |name| Column::new(name, ColumnType::VarChar { length: 80 });
        let table =
            Arc::new(Table::new(TableName::new("d", "t"), ["a", "b", "c", "d"].map(column).into(), None));
        let rule: Rule = serde_json::from_str(&rule.replace('\'', "\"")).unwrap();
        let rules = Rules { all: &[rule], filter: &TableFilter::default() };
        rules.projection(&table, Envelope::DebeziumJson, ShardLabels::default(), None).unwrap()
    }

    #[test]
    fn a_setting_counts_only_for_a_table_that_has_its_type() {
        let (projection, plain) = (projection("{'tables':['d.t']}"), FormatOptions::default());
        let differs = |options| {
            projection.settings(&options, Zone::Fixed(3600)) != projection.settings(&plain, Zone::UTC)
        };
        assert!(!differs(FormatOptions { decimal: Some(DecimalForm::Double), ..plain.clone() }));
        assert!(differs(FormatOptions { envelope: Envelope::FlatJson, ..plain.clone() }));
    }

    #[test]
    fn an_old_row_is_masked_once() {
        let projection = projection(
            "{'tables':['d.t'],'hash_key':'k','exclude_columns':['d'],'mask':{'a':'hash','b':{'truncate':2},'c':{'constant':'*'}}}",
        );
        let masked =
            projection.conceal(r#"{"a":"secret","b":"secret","c":"secret","d":"secret"}"#, |_| true).unwrap();
        assert!(masked.ends_with(r#"","b":"se","c":"*"}"#) && !masked.contains("secret"), "{masked}");
        assert_eq!(projection.conceal(&masked, |_| true).unwrap(), masked);
        assert_ne!(
            projection.conceal(&masked, |_| false).unwrap(),
            masked,
            "a clear value can look like a hash"
        );
    }
}
