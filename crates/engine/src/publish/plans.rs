//! Each table's topic and plan, under the config's rules.

use std::collections::HashMap;
use std::sync::Arc;

use tailrace_format::{Encoder, Envelope, Marks, Shape, Subjects, TablePlan};
use tailrace_model::{Code, Error, Result, Table, TableName, Warning, WarningKind};
use tailrace_mysql::Scope;

use crate::source::Source;
use crate::{Output, Settings};

/// Keeps tables that a pattern is meant to part from meeting in one topic.
#[derive(Default)]
pub(crate) struct Topics {
    /// For each pattern and topic, the first table that came to it.
    owners: HashMap<(String, String), TableName>,
    /// For each topic of rows, the first pattern and table that came to it.
    patterns: HashMap<String, (String, TableName)>,
    /// Each topic of rows and its first table, by its name with `_` for `.`.
    spellings: HashMap<String, (String, TableName)>,
}

fn clash(first: &TableName, second: &TableName, topic: &str) -> Error {
    Error::new(Code::NameClash, format!("`{first}` and `{second}` would share the topic `{topic}`"))
        .fix("give one of them its own `topic` in `[[rules]]`; to merge them, name both in one rule")
}

impl Topics {
    pub fn name(&mut self, settings: &Settings, pattern: &str, table: &TableName) -> Result<String> {
        self.before_renames(settings, pattern, table).map(|name| settings.rename(name).0)
    }

    /// A rename may merge tables, since that is its purpose.
    fn before_renames(&mut self, settings: &Settings, pattern: &str, table: &TableName) -> Result<String> {
        let name = settings.legal_topic(&settings.fill(pattern, table));
        let first = self.owners.entry((pattern.to_owned(), name.clone())).or_insert_with(|| table.clone());
        if pattern.contains("{db}") && first.db != table.db
            || pattern.contains("{table}") && first.table != table.table
        {
            return Err(clash(first, table, &name)
                .cause("Kafka allows only letters, digits, `.`, `_` and `-` in a name"));
        }
        Ok(name)
    }

    pub fn of_table(&mut self, settings: &Settings, source: &Source, table: &TableName) -> Result<String> {
        let pattern = source.rules(settings).topic(table).unwrap_or(&settings.topic);
        let name = self.before_renames(settings, pattern, table)?;
        let (other, first) =
            self.patterns.entry(name.clone()).or_insert_with(|| (pattern.to_owned(), table.clone()));
        if other != pattern {
            return Err(clash(first, table, &name)
                .cause(format_args!("`{other}` and `{pattern}` both give that name")));
        }
        let name = settings.rename(name).0;
        let (other, first) =
            self.spellings.entry(name.replace('.', "_")).or_insert_with(|| (name.clone(), table.clone()));
        if *other != name && matches!(settings.output, Output::Kafka(_)) {
            return Err(clash(first, table, other).cause(format_args!(
                "Kafka takes `{name}` for the same name, as `.` and `_` are alike to it"
            )));
        }
        Ok(name)
    }

    /// Leaves out the tables whose topics clash.
    pub fn of_tables(
        &mut self,
        settings: &Settings,
        source: &Source,
        tables: &[Arc<Table>],
    ) -> Vec<(Arc<Table>, String)> {
        tables
            .iter()
            .filter_map(|table| Some((table.clone(), self.of_table(settings, source, &table.name).ok()?)))
            .collect()
    }
}

pub(crate) fn shape(settings: &Settings, source: &mut Source, table: &Arc<Table>) -> Result<Shape> {
    let (name, envelope) = (&table.name, settings.format.envelope);
    // Cleaned names can be alike, and a shard's must not be.
    let shard = settings.fill(Settings::DEFAULT_TOPIC, name);
    let pattern = source.rules(settings).topic(name).unwrap_or(&settings.topic);
    let (topic, renames) = settings.topic_of(pattern, name);
    // A rename can take the shard's name out again.
    let is_apart = |shard: &str| pattern.contains("{shard}") && topic.contains(shard);
    let marks = Marks {
        table: &shard,
        is_merged: renames.iter().any(|rename| rename.shard_key),
        server: settings.shard.as_deref().filter(|shard| !is_apart(shard)),
    };
    let shape = match source.rules(settings).shape(table, envelope, marks, None) {
        // The stream may be behind the DDL that adds a rule's column.
        Err(_) => {
            let later = source.catalog(Scope::Table(name))?;
            source.rules(settings).shape(table, envelope, marks, later.table(name).map(|table| &**table))?
        }
        Ok(shape) => shape,
    };
    let is_compacted = matches!(&settings.output, Output::Kafka(options) if options.topics.compact);
    if shape.moves_keys() && (is_compacted || envelope == Envelope::FlatJson) {
        return Err(Error::new(
            Code::Config,
            format!("a rule for `{name}` partitions by a column outside the key"),
        )
        .cause("an update of that column would leave the old row behind in another partition")
        .fix("add the column to `key_columns`"));
    }
    Ok(shape)
}

pub(crate) fn plan(
    settings: &Settings,
    encoder: &Encoder,
    name: &TableName,
    shape: Shape,
    topic: &str,
) -> Result<TablePlan> {
    let mut own_topic = settings.legal_topic(&settings.fill(Settings::DEFAULT_TOPIC, name));
    if settings.rename(own_topic.clone()).1.iter().any(|rename| rename.renames_schemas) {
        topic.clone_into(&mut own_topic);
    }
    // The schemas of one subject must have one name.
    let stem = match (settings.format.envelope.is_binary(), settings.subjects) {
        (true, Subjects::Topic) => topic.split('.').collect(),
        (true, _) => settings.prefix.split('.').chain([&*name.db, &*name.table]).collect(),
        (false, _) => vec![&*own_topic],
    };
    encoder.plan(shape, &stem)
}

/// Everything that would stop a row of these tables, short of the sink and the registry.
pub(crate) fn problems(
    settings: &Settings,
    source: &mut Source,
    topics: &mut Topics,
    tables: &[Arc<Table>],
) -> Vec<Error> {
    let encoder = Encoder::new(&settings.name, settings.format.clone(), tailrace_model::Zone::UTC);
    let mut check = |table: &Arc<Table>| {
        let topic = topics.of_table(settings, source, &table.name)?;
        let rules = source.rules(settings);
        // A start is quick with many tables if it plans only those that can fail.
        let may_fail = matches!(settings.format.envelope, Envelope::ChangelogJson | Envelope::FlatJson)
            || settings.shard.is_some();
        if may_fail || rules.all.iter().any(|rule| rules.applies(rule, &table.name)) {
            plan(settings, &encoder, &table.name, shape(settings, source, table)?, &topic)?;
        }
        Ok::<_, Error>(())
    };
    tables.iter().filter_map(|table| Some(check(table).err()?.of_table(&table.name))).collect()
}

pub(crate) fn renamed(table: &TableName) -> Warning {
    let text =
        "a rule hides its values by a former name; add the new name to it, in case the checkpoint is lost";
    Warning::table(WarningKind::DoubtfulRule, table, text)
}
