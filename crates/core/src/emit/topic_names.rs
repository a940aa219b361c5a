//! The names of topics.

use std::collections::HashMap;

use tailrace_model::{Code, Error, Result, TableName};

use crate::context::Context;
use crate::settings::PipelineSettings;

/// Keeps tables that a pattern is meant to part from meeting in one topic.
#[derive(Default)]
pub struct TopicNames {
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

impl TopicNames {
    pub fn name(&mut self, settings: &PipelineSettings, pattern: &str, table: &TableName) -> Result<String> {
        self.before_renames(settings, pattern, table).map(|name| settings.rename(name).0)
    }

    /// A rename may merge tables, since that is its purpose.
    fn before_renames(
        &mut self,
        settings: &PipelineSettings,
        pattern: &str,
        table: &TableName,
    ) -> Result<String> {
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

    pub fn of_table(&mut self, context: &Context, table: &TableName) -> Result<String> {
        if context.rules().is_outbox(table) {
            return Ok(context.topic_of(table));
        }
        let settings = &context.settings;
        let pattern = context.topic_pattern(table);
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
        if *other != name && context.sink.folds_dots {
            return Err(clash(first, table, other).cause(format_args!(
                "Kafka takes `{name}` for the same name, as `.` and `_` are alike to it"
            )));
        }
        Ok(name)
    }
}
