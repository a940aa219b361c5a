//! The captured tables as the server has them now, in the form that consumers get.

use tailrace_format::Encoder;
use tailrace_format::sql::{Feed, Published};
use tailrace_model::{Definition, Position, Result, Stop, TableFilter, TableName};
use tailrace_mysql::{DumpFrom, Scope};
use tailrace_state::Checkpoint;

use crate::hiding::Originals;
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
        let mut source = start::any_host(settings)?;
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

    /// This machine's checkpoint, which knows former names and the zone.
    fn tracked(&self) -> Result<Checkpoint> {
        let checkpoint = match &self.settings.folder {
            folder if tailrace_state::Store::is_locked(folder) => read_checkpoint(self.settings)?,
            folder if folder.exists() => Ledger::lock(self.settings, &Stop::default())?.local()?,
            _ => None,
        };
        Ok(checkpoint.unwrap_or_default())
    }

    pub fn feed(&mut self) -> Result<Feed> {
        let (settings, tracked, source) = (self.settings, self.tracked()?, &mut self.source);
        // A consumer needs the zone even where the messages do not.
        let stated = settings.zone.or_else(|| tracked.head.zone.as_ref()?.parse().ok());
        let (zone, mut catalog) =
            (stated.map_or_else(|| source.server_zone(), Ok)?, source.catalog(Scope::All)?);
        start::keep_pasts(&mut catalog, &tracked.catalog);
        Originals::default().mark_all(&mut catalog, source.rules(settings));
        catalog.tables.retain(|name, _| source.filter.captures(name));
        let (encoder, mut topics, mut tables) =
            (Encoder::new(&settings.name, settings.format.clone(), zone), Topics::default(), Vec::new());
        for (name, definition) in catalog.tables {
            let Definition::Known(table) = definition else {
                if definition != Definition::Sequence {
                    tracing::warn!("the definition of `{name}` cannot be read, so it is left out");
                }
                continue;
            };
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
