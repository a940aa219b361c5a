//! The `[[rules]]` of a config: where a table's rows go, and what of them is shown.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tailrace_model::sql::{Condition, Predicate};

use tailrace_model::{Secret, TableFilter, TableName, pattern};

use crate::digest::Algorithm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PartitionBy {
    Key,
    Table,
    Database,
    Columns,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PartitionHash {
    Murmur2,
    Maxwell,
    MaxwellMurmur3,
    Canal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mask {
    Hash,
    Constant(String),
    Truncate(u32),
    Replace(String),
    Digest(Algorithm),
    JavaDigest(Algorithm),
}

impl Mask {
    pub fn needs_key(&self) -> bool {
        matches!(self, Self::Hash | Self::Digest(_) | Self::JavaDigest(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Unlogged {
    #[default]
    Publish,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyFormat {
    #[default]
    Envelope,
    Scalar,
    Text,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outbox {
    /// The column of the header `id`.
    pub id: String,
    /// The column of the key.
    pub key: String,
    /// The column of the value.
    pub payload: String,
    /// The column that `{route}` in the rule's `topic` stands for. That topic is `"outbox.event.{route}"` by default.
    pub route_by: String,
    /// Send the payload as a JSON string, as Kafka Connect's JsonConverter does without `table.expand.json.payload`.
    pub quote_payload: bool,
}

impl Outbox {
    pub const ROUTE: &str = "{route}";
    const TOPIC: &str = "outbox.event.{route}";
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            id: "id".to_owned(),
            key: "aggregateid".to_owned(),
            payload: "payload".to_owned(),
            route_by: "aggregatetype".to_owned(),
            quote_payload: false,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Globs on `db.table`. Every rule that matches a table applies; where two disagree, the later wins.
    pub tables: Vec<String>,
    /// In place of `sink.topic`.
    pub topic: Option<String>,
    /// Name the table in each key, so that equal ids can't collide. By default, if `topic` merges tables.
    pub shard_key: Option<bool>,
    /// Publish only the rows that meet this SQL condition, and that of every other rule for the table.
    #[serde(rename = "where")]
    #[schemars(with = "Option<String>")]
    pub filter: Option<Predicate>,
    /// A first snapshot reads only the rows that meet this SQL condition. The changes of all rows are published.
    #[schemars(with = "Option<String>")]
    pub snapshot_where: Option<Condition>,
    /// Each inserted row is an event, as with Debezium's outbox router. Updates and deletes are left out.
    pub outbox: Option<Outbox>,
    /// For a key of one column: `"scalar"` is its value as JSON, and `"text"` is that with no quotes. By default
    /// `"envelope"`, but `"scalar"` in an outbox.
    pub key_format: Option<KeyFormat>,
    /// For each header's name, the column whose value it has, as text.
    #[serde(default)]
    #[schemars(with = "Option<BTreeMap<String, String>>", !default)]
    pub headers: BTreeMap<String, String>,
    /// In place of the primary key. They must include all of a unique key that has no NULLs.
    pub key_columns: Option<Vec<String>>,
    /// Allow `key_columns` that two rows may share. A consumer that upserts then keeps only one of them.
    #[serde(default)]
    pub allow_duplicate_keys: bool,
    /// What chooses the partition. By default `"key"`, but `"database"` for maxwell-json and `"table"` for
    /// canal-json. With `"nothing"`, every row goes to the first partition.
    pub partition_by: Option<PartitionBy>,
    /// For `partition_by = "columns"`, which it implies.
    pub partition_columns: Option<Vec<String>>,
    /// By default `"murmur2"`, but Maxwell's and Canal's own for their envelopes.
    pub partition_hash: Option<PartitionHash>,
    /// Names or globs. If set, all other columns are left out.
    pub include_columns: Option<Vec<String>>,
    /// Names or globs of columns to leave out.
    #[serde(default)]
    pub exclude_columns: Vec<String>,
    /// For each name or glob of columns: `"hash"`, `{ constant = "***" }`, `{ truncate = 3 }`, `{ replace = "0" }`,
    /// `{ digest = "sha-256" }` or `{ java-digest = "sha-256" }`.
    #[serde(default)]
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>", !default)]
    pub mask: BTreeMap<String, Mask>,
    /// The secret key of this rule's hashes, or the salt of its digests.
    #[schemars(with = "Option<String>")]
    pub hash_key: Option<Secret>,
    /// The names under which columns are published, as in `{ old = "new" }`. All other keys of a rule take the table's own.
    #[serde(default)]
    #[schemars(with = "Option<BTreeMap<String, String>>", !default)]
    pub rename: BTreeMap<String, String>,
    /// Names or globs of columns, alone or as `db.table.column`. Those declared TINYINT(1) or BOOL are published as true if
    /// above 0, and else as false.
    #[serde(default)]
    pub booleans: Vec<String>,
    /// Have `booleans` take every TINYINT.
    #[serde(default)]
    pub booleans_of_any_width: bool,
    /// Changes to leave out. Snapshot rows are always sent.
    #[serde(default)]
    #[schemars(with = "Option<Vec<Operation>>", !default)]
    pub skip_operations: Vec<Operation>,
    /// In place of the pipeline's `unlogged`.
    pub unlogged: Option<Unlogged>,
    /// Allow the rule's tables and columns to be absent. A table that lacks one of `key_columns` keeps its own key.
    #[serde(default)]
    pub optional: bool,
    /// With false, these tables do not take the hiding rules of a table whose columns they have.
    pub inherit: Option<bool>,
    /// Hide and rename as Debezium does: column patterns are for `db.table.column`, the message's key is left as it is, and
    /// masks touch only text, where a constant replaces NULL too.
    #[serde(default)]
    pub as_debezium: bool,
}

impl Rule {
    pub fn hides(&self) -> bool {
        self.include_columns.is_some() || !self.exclude_columns.is_empty() || !self.mask.is_empty()
    }

    /// Whether it hides columns of a table of this name. Case never counts, since a slip would show them.
    pub fn hides_in(&self, name: &TableName) -> bool {
        self.hides() && {
            let full = name.to_string();
            self.tables.iter().any(|table| pattern::matches(table, &full, true))
        }
    }
}

/// A pipeline's rules, under one server's rule for case.
#[derive(Clone, Copy, Debug)]
pub struct Rules<'a> {
    pub all: &'a [Rule],
    pub filter: &'a TableFilter,
}

impl<'a> Rules<'a> {
    pub fn applies(self, rule: &Rule, name: &TableName) -> bool {
        let full = name.to_string();
        rule.tables.iter().any(|pattern| self.filter.matches(pattern, &full))
    }

    pub(crate) fn of(self, name: &TableName) -> impl DoubleEndedIterator<Item = &'a Rule> {
        self.all.iter().filter(move |rule| self.applies(rule, name))
    }

    /// The table's own pattern for its topic.
    pub fn topic(self, name: &TableName) -> Option<&'a str> {
        let own = self.of(name).rev().find_map(|rule| rule.topic.as_deref());
        let Some(outbox) = self.of(name).rev().find(|rule| rule.outbox.is_some()) else { return own };
        Some(outbox.topic.as_deref().unwrap_or(Outbox::TOPIC))
    }

    pub fn is_outbox(self, name: &TableName) -> bool {
        self.all.iter().any(|rule| rule.outbox.is_some() && self.applies(rule, name))
    }

    /// The conditions that the table's rows must meet, each with its rule.
    pub fn filters(self, name: &TableName) -> impl Iterator<Item = (&'a Predicate, &'a Rule)> {
        let all = self.all.iter().filter_map(|rule| Some((rule.filter.as_ref()?, rule)));
        all.filter(move |(_, rule)| self.applies(rule, name))
    }

    /// A checksum of those, if there are any.
    pub fn filter_digest(self, name: &TableName) -> Option<String> {
        let texts = BTreeSet::from_iter(self.filters(name).map(|(predicate, _)| predicate.canonical()));
        (!texts.is_empty()).then(|| hex::encode(&Sha256::digest(String::from_iter(texts))[..8]))
    }

    pub fn snapshot_condition(self, name: &TableName) -> Option<&'a Condition> {
        self.of(name).rev().find_map(|rule| rule.snapshot_where.as_ref())
    }

    pub fn unlogged(self, name: &TableName) -> Option<Unlogged> {
        self.of(name).rev().find_map(|rule| rule.unlogged)
    }

    pub fn skips(self, name: &TableName, operation: Operation) -> bool {
        let skips = |rule: &Rule| {
            rule.skip_operations.contains(&operation)
                || rule.outbox.is_some() && operation != Operation::Insert
        };
        self.of(name).any(skips)
    }

    /// Whether two of the table's rows can have one key.
    pub fn allows_duplicate_keys(self, name: &TableName) -> bool {
        self.of(name).any(|rule| rule.allow_duplicate_keys)
    }

    pub(crate) fn has_shard_key(self, name: &TableName, is_merged: bool) -> bool {
        let merges = |topic: &str| {
            let sharing = self.all.iter().filter(|rule| rule.topic.as_deref() == Some(topic));
            let patterns: Vec<_> = sharing.flat_map(|rule| &rule.tables).collect();
            !(topic.contains("{db}") && topic.contains("{table}"))
                && patterns.iter().any(|table| pattern::is_wide(table) || *table != patterns[0])
        };
        self.of(name)
            .rev()
            .find_map(|rule| rule.shard_key)
            .unwrap_or_else(|| is_merged || self.topic(name).is_some_and(merges))
    }
}
