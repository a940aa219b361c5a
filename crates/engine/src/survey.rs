//! The captured tables as the server has them now, in the form that consumers get.

use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_format::Encoder;
use tailrace_format::sql::{Feed, Published};
use tailrace_model::{Definition, Position, Result, Stop, TableFilter, TableName};
use tailrace_mysql::DumpFrom;

use crate::publish::plans::{self, Topics};
use crate::scan::DdlIndex;
use crate::source::Source;
use crate::{Ledger, Output, Settings, read_checkpoint, start};

pub struct Survey<'a> {
    settings: &'a Settings,
    source: Source,
    /// The end of the binlog when it was last looked at.
    seen: Position,
}

impl<'a> Survey<'a> {
    pub fn connect(settings: &'a Settings) -> Result<Self> {
        let (mut source, _) =
            start::choose_host(settings, None, &Stop::default()).map_err(|none| none.error)?;
        Ok(Self { settings, seen: source.head()?, source })
    }

    pub fn filter(&self) -> &TableFilter {
        &self.source.filter
    }

    /// Whether DDL has been logged since the last call.
    pub fn has_new_ddl(&mut self) -> Result<bool> {
        let (mut index, head) = (DdlIndex::default(), self.source.head()?);
        index.extend(&mut self.source, DumpFrom::Position(&std::mem::replace(&mut self.seen, head)))?;
        Ok(!index.tables.is_empty() || !index.databases.is_empty())
    }

    /// The definitions in this machine's checkpoint, which know former names.
    fn tracked(&self) -> Result<Catalog> {
        let checkpoint = match &self.settings.folder {
            folder if tailrace_state::Store::is_locked(folder) => read_checkpoint(self.settings)?,
            folder if folder.exists() => Ledger::lock(self.settings, &Stop::default())?.local()?,
            _ => None,
        };
        Ok(checkpoint.map(|checkpoint| checkpoint.catalog).unwrap_or_default())
    }

    pub fn feed(&mut self) -> Result<Feed> {
        let (settings, tracked, source) = (self.settings, self.tracked()?, &mut self.source);
        // A consumer needs the zone even where the messages do not.
        let zone = settings.zone.map_or_else(|| source.server_zone(), Ok)?;
        let (encoder, mut topics, mut tables) =
            (Encoder::new(&settings.name, settings.format.clone(), zone), Topics::default(), Vec::new());
        for (name, definition) in source.captured()? {
            let Definition::Known(mut table) = definition else {
                if definition != Definition::Sequence {
                    tracing::warn!("the definition of `{name}` cannot be read, so it is left out");
                }
                continue;
            };
            tracked
                .table(&name)
                .into_iter()
                .for_each(|old| Arc::make_mut(&mut table).past.clone_from(&old.past));
            let topic = topics.of_table(settings, source, &name)?;
            let plan =
                plans::plan(settings, &encoder, &name, plans::shape(settings, source, &table)?, &topic)?;
            tables.push(Published { table, topic, plan });
        }
        let (mut brokers, mut security) = (String::new(), Vec::new());
        if let Output::Kafka(options) = &settings.output {
            brokers.clone_from(&options.brokers);
            let value = |key: &str| {
                options.properties.get(key).or_else(|| options.properties.get(&format!("{key}s")))
            };
            security.extend(
                ["security.protocol", "sasl.mechanism"]
                    .into_iter()
                    .filter_map(|key| Some((key, value(key)?.expose().to_uppercase()))),
            );
        }
        let (name, options, is_exact) =
            (settings.prefix.clone(), settings.format.clone(), settings.output.is_exact());
        Ok(Feed {
            name,
            brokers,
            security,
            pravega: None,
            options,
            zone,
            is_exact,
            notices: notices(settings, &tables),
            tables,
        })
    }
}

fn notices(settings: &Settings, tables: &[Published]) -> Vec<(String, &'static str)> {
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
