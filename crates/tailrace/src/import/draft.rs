//! A config in the making, with what could not be put in it.

use std::collections::BTreeMap;

use tailrace_model::url::in_url;
use tailrace_model::{Code, Error, Result};
use tailrace_sink::KafkaOptions;
use toml::{Table, Value};

use super::keys::Keys;
use crate::logging::one_line;

const SECTIONS: [&str; 8] = ["name", "source", "format", "sink", "registry", "topics", "renames", "rules"];

const UNLOGGED: &str = "\
# The other program sends nothing for TRUNCATE, dropped partitions, cascades, swapped tables or DDL that changes values, so
# the topics drift from the tables. Remove this line, and consumers get those as ordinary changes.
unlogged = \"ignore\"
";

/// The beginnings of settings that bear on no message.
const HARMLESS: [&str; 14] = [
    "database.ssl.",
    "driver.",
    "signal.",
    "notification.",
    "heartbeat.action.",
    "custom.metric.",
    "retriable.",
    "read.only",
    "producer.override.strimzi.",
    "producer.override.ssl.",
    "producer.override.sasl.",
    "kafka.ssl.",
    "kafka.sasl.",
    "kafka.kerberos.",
];

/// Where a program stopped: see [`tailrace_runtime::Handover`].
#[derive(Debug, Default, PartialEq)]
pub(super) struct Stored {
    pub file: String,
    pub offset: u64,
    pub events: u64,
    pub rows: u64,
    pub gtids: Option<String>,
}

#[derive(Default)]
pub(super) struct Draft {
    config: Table,
    /// With its real credentials, which the config does not get.
    pub cluster: KafkaOptions,
    /// The values of the variables that the config names.
    pub variables: BTreeMap<String, String>,
    notes: Vec<String>,
    /// The settings without which keys, topics or rows differ, each with how.
    changes: Vec<String>,
    /// The names of settings that bear on no message, but on logins, topics' settings or operation.
    harmless: Vec<String>,
    /// The names of settings that have no purpose in Tailrace.
    needless: Vec<String>,
    /// The settings that hide something and can't be carried over, each with why.
    leaks: Vec<String>,
}

/// Keeps another program's text from reading the environment.
pub(super) fn literal(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace("${", "$${").into(),
        Value::Array(items) => Value::Array(items.into_iter().map(literal).collect()),
        Value::Table(members) => {
            Value::Table(members.into_iter().map(|(key, value)| (key, literal(value))).collect())
        }
        other => other,
    }
}

pub(super) fn entry<const N: usize>(members: [(&str, Value); N]) -> Table {
    members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

impl Draft {
    fn table(&mut self, path: &[&str]) -> Option<&mut Table> {
        path.iter().try_fold(&mut self.config, |table, name| {
            table.entry(*name).or_insert(Table::new().into()).as_table_mut()
        })
    }

    /// The value may name variables.
    fn put(&mut self, key: &str, value: Value) {
        // A property's own name has dots.
        let path: Vec<_> = key.splitn(3, '.').collect();
        if let Some((name, sections)) = path.split_last() {
            self.table(sections).and_then(|table| table.insert((*name).to_owned(), value));
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.put(key, literal(value.into()));
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub fn set_list(&mut self, key: &str, items: Vec<impl Into<Value>>) {
        self.set_some(key, Some(items).filter(|items| !items.is_empty()));
    }

    pub fn get(&self, section: &str, key: &str) -> Option<&Value> {
        self.config.get(section)?.get(key)
    }

    pub fn remove(&mut self, section: &str, key: &str) -> Option<Value> {
        self.config.get_mut(section)?.as_table_mut()?.remove(key)
    }

    /// Adds to `[[rules]]` or `[[renames]]`.
    pub fn push(&mut self, list: &str, entry: Table) {
        if let Value::Array(entries) = self.config.entry(list).or_insert(Value::Array(Vec::new())) {
            entries.push(literal(entry.into()));
        }
    }

    /// Gives the last rule a secret.
    pub fn set_hash_key(&mut self, original: &str, name: &str, what: &str) {
        let variable = self.variable(original, name, what);
        let rule =
            self.config.get_mut("rules").and_then(|rules| rules.as_array_mut()?.last_mut()?.as_table_mut());
        rule.and_then(|rule| rule.insert("hash_key".to_owned(), variable.into()));
    }

    pub fn has(&self, section: &str) -> bool {
        self.config.contains_key(section)
    }

    /// The prefix of Debezium's topics.
    pub fn name(&self) -> &str {
        self.config.get("name").and_then(Value::as_str).unwrap_or_default()
    }

    /// The captured `tables` or `databases`, if each is named in full.
    pub fn named(&self, key: &str) -> Option<Vec<String>> {
        self.get("source", key)?
            .as_array()?
            .iter()
            .map(|own| tailrace_model::pattern::literal(own.as_str()?))
            .collect()
    }

    pub fn includes_columns(&self) -> bool {
        let rules = self.config.get("rules").and_then(Value::as_array);
        rules.into_iter().flatten().any(|rule| rule.get("include_columns").is_some())
    }

    /// Leaves these out for every table.
    pub fn skip_operations(&mut self, names: Vec<&str>) {
        if !names.is_empty() {
            self.push("rules", entry([("tables", vec!["*.*"].into()), ("skip_operations", names.into())]));
        }
    }

    /// What the config has in the place of a secret, or of a reference to one of Connect's config providers.
    fn variable(&mut self, original: &str, name: &str, what: &str) -> String {
        let own = original.strip_prefix("${env:").and_then(|rest| rest.strip_suffix('}'));
        let own = own.filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
        let file = original.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let own = own.or(file.filter(|place| place.starts_with("file:") && !place.contains('}')));
        if own.is_none() {
            self.note(format!("set {name} in the environment to {what}"));
        }
        self.variables.insert(own.unwrap_or(name).to_owned(), original.to_owned());
        format!("${{{}}}", own.unwrap_or(name))
    }

    pub fn set_secret(&mut self, key: &str, original: &str, name: &str, what: &str) {
        let variable = self.variable(original, name, what);
        self.put(key, variable.into());
    }

    /// Sets a value that may be a reference to a config provider.
    pub fn set_provided(&mut self, key: &str, original: &str, name: &str, what: &str) {
        if original.contains("${") {
            self.set_secret(key, original, name, what)
        } else {
            self.set(key, original)
        }
    }

    /// `hosts` are names with their ports.
    pub fn set_source(&mut self, user: &str, password: Option<&str>, hosts: &[(String, String)]) {
        let mut part = |original: &str, name, what, plain: String| {
            if original.contains("${") { self.variable(original, name, what) } else { plain }
        };
        let user = part(user, "MYSQL_USER", "the account's name", in_url(user));
        let mut host = |(host, port): &(String, String)| {
            let host = part(host, "MYSQL_HOST", "the server's name", host.clone());
            format!("{host}:{}", part(port, "MYSQL_PORT", "the server's port", port.clone()))
        };
        let hosts = hosts.iter().map(&mut host).collect::<Vec<_>>().join(",");
        let password =
            password.map(|text| format!(":{}", self.variable(text, "MYSQL_PASSWORD", "MySQL's password")));
        self.put("source.url", format!("mysql://{user}{}@{hosts}", password.unwrap_or_default()).into());
    }

    /// Takes a setting with the words of MySQL's or MariaDB's Java driver for TLS.
    pub fn set_tls(&mut self, keys: &mut Keys, key: &str) {
        let mysql =
            ["disabled", "preferred", "required", "verify-ca", "verify-identity"].map(|word| (word, word));
        let mariadb = [("disable", "disabled"), ("trust", "required"), ("verify-full", "verify-identity")];
        let Some(word) = keys.take(key) else { return };
        match mysql.iter().chain(&mariadb).find(|(own, _)| word.replace('_', "-").eq_ignore_ascii_case(own)) {
            Some((_, mode)) => self.set("source.tls.mode", *mode),
            None => {
                self.refuse(key, "its value is no TLS mode that is known, and a weaker one would be used")
            }
        }
    }

    /// Adds a rule whose tables and columns may be absent, as they may in the other programs.
    pub fn push_optional_rule(&mut self, mut rule: Table) {
        rule.insert("optional".to_owned(), true.into());
        self.push("rules", rule);
    }

    pub fn start_at(&mut self, stored: &Stored) {
        let count = |number: u64| Value::Integer(number.try_into().unwrap_or(i64::MAX));
        let Stored { file, offset, events, rows, gtids } = stored;
        let mut start = entry([
            ("file", file.as_str().into()),
            ("position", count(*offset)),
            ("events", count(*events)),
            ("rows", count(*rows)),
        ]);
        start.extend(gtids.as_deref().map(|set| ("gtid".to_owned(), set.into())));
        if self.get("source", "startup").is_some_and(|word| word.as_str() == Some("snapshot-only")) {
            self.lose("snapshot.mode", "from a position, Tailrace follows the binlog");
        }
        self.set("source.startup", start);
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    /// Notes a setting without which consumers get something else. Only its name is given, since its value may be a
    /// secret.
    pub fn lose(&mut self, key: &str, why: &str) {
        self.changes.push(format!("not carried over: {key}: {why}"));
    }

    /// Notes a setting without which something that is hidden today would be published. No config is written.
    pub fn refuse(&mut self, key: &str, why: &str) {
        self.leaks.push(format!("{key}: {why}"));
    }

    /// Refuses each setting that is left and begins with one of `starts`.
    pub fn refuse_any(&mut self, keys: &mut Keys, starts: &[&str], why: &str) {
        for key in keys.names().iter().filter(|key| starts.iter().any(|start| key.starts_with(start))) {
            keys.take(key);
            self.refuse(key, why);
        }
    }

    /// Lists the settings that were not taken. `needless` has the beginnings of those that bear on no message.
    pub fn list_rest(&mut self, prefix: &str, keys: &Keys, needless: &[&str]) {
        for key in keys.names() {
            if needless.iter().any(|start| key.starts_with(start)) {
                self.needless.push(format!("{prefix}{key}"));
            } else if HARMLESS.iter().any(|start| format!("{prefix}{key}").starts_with(start)) {
                self.harmless.push(format!("{prefix}{key}"));
            } else {
                self.lose(&format!("{prefix}{key}"), "Tailrace has no such setting, or not this value of it");
            }
        }
    }

    /// The config, with the notes as comments before it, and the notes alone.
    pub fn render(mut self, allows_differences: bool) -> Result<(String, Vec<String>)> {
        if !self.leaks.is_empty() {
            return Err(Error::new(
                Code::ImportUnsafe,
                "the config would publish what the other program hides",
            )
            .cause(self.leaks.join("; "))
            .fix(
                "import a copy of the file without those settings, and say the same in `source.tables`, \
                     `source.exclude_tables` or `[[rules]]` before you run it",
            ));
        }
        if !self.changes.is_empty() && !allows_differences {
            return Err(Error::new(Code::ImportDiffers, "consumers would see other topics, keys, partitions or values")
                .cause(String::from_iter(self.changes.iter().map(|change| format!("\n    {}", one_line(change)))))
                .fix("add `--allow-differences` to write the config as it is; `tailrace compare` then shows what differs"));
        } else if !self.changes.is_empty() {
            self.changes.insert(0, "CONSUMERS WILL SEE A DIFFERENCE in keys, topics or rows:".to_owned());
            self.changes.push("other notes:".to_owned());
            self.notes.splice(..0, std::mem::take(&mut self.changes));
        }
        if !self.harmless.is_empty() {
            self.note(format!(
                "not carried over, and for logins, topics' settings or operation: {}",
                self.harmless.join(", ")
            ));
        }
        if !self.needless.is_empty() {
            self.note(format!("not carried over, and not needed: {}", self.needless.join(", ")));
        }
        let comments: String = self.notes.iter().map(|note| format!("# {}\n", one_line(note))).collect();
        let section = |name| Some(entry([(name, self.config.remove(name)?)]).to_string());
        let mut sections: Vec<_> = SECTIONS.into_iter().filter_map(section).collect();
        sections.insert(sections.len().min(1), UNLOGGED.to_owned());
        Ok((format!("{comments}\n{}", sections.join("\n")).trim_start().to_owned(), self.notes))
    }
}
