//! The captured tables as the server has them now, in the form that consumers get.

use tailrace_binlog::DumpFrom;
use tailrace_binlog::catalog::Scope;
use tailrace_core::Source;
use tailrace_core::emit::{TopicNames, plans};
use tailrace_core::hiding::Originals;
use tailrace_core::log::DdlIndex;
use tailrace_format::{Encoder, PublishedTable};
use tailrace_model::{Position, Result, Stop, TableFilter, Zone};
use tailrace_state::Checkpoint;

use crate::checkpoint_store::CheckpointStore;
use crate::mysql_source::{Hosts, MysqlSource};
use crate::settings::Settings;
use crate::sled_store::SledStore;
use crate::stored::read_checkpoint;

pub struct SourceInspector<'a> {
    settings: &'a Settings,
    source: MysqlSource,
    /// The end of the binlog when it was last looked at.
    seen: Position,
}

impl<'a> SourceInspector<'a> {
    pub fn connect(settings: &'a Settings) -> Result<Self> {
        let mut source = Hosts::of(settings).any()?;
        Ok(Self { settings, seen: source.head()?, source })
    }

    pub fn filter(&self) -> &TableFilter {
        &self.source.context.filter
    }

    /// Whether DDL has been logged since the last call.
    pub fn has_new_ddl(&mut self) -> Result<bool> {
        let mut index = DdlIndex::default();
        let head = self.source.head()?;
        index.extend(&mut self.source, DumpFrom::Position(&std::mem::replace(&mut self.seen, head)))?;
        Ok(index.has_ddl())
    }

    /// This machine's checkpoint, which knows former names and the zone.
    fn tracked(&self) -> Result<Checkpoint> {
        let checkpoint = match &self.settings.folder {
            folder if SledStore::is_locked(folder) => read_checkpoint(self.settings)?,
            folder if folder.exists() => {
                CheckpointStore::lock(self.settings, &Stop::default())?.read_local()?
            }
            _ => None,
        };
        Ok(checkpoint.unwrap_or_default())
    }

    /// Each table but an outbox, with its topic and its plan, and the zone of their DATETIME values.
    pub fn published(&mut self) -> Result<(Vec<PublishedTable>, Zone)> {
        let settings = self.settings;
        let tracked = self.tracked()?;
        let source = &mut self.source;
        let context = source.context.clone();
        // A consumer needs the zone even where the messages do not.
        let stated = settings.zone.or_else(|| tracked.head.zone.as_ref()?.parse().ok());
        let zone = stated.map_or_else(|| source.server_zone(), Ok)?;
        let mut catalog = source.catalog(Scope::All)?;
        catalog.keep_former_names(&tracked.catalog);
        Originals::default().mark_all(&mut catalog, context.rules());
        let encoder = Encoder::new(&settings.name, settings.format.clone(), zone);
        let mut topics = TopicNames::default();
        let mut tables = Vec::new();
        for name in catalog.captured(&context.filter).filter(|name| !context.rules().is_outbox(name)) {
            let Some(table) = catalog.table(name).cloned() else {
                tracing::warn!("the definition of `{name}` cannot be read, so it is left out");
                continue;
            };
            let topic = topics.of_table(&context, name)?;
            let plan = plans::plan(settings, &encoder, name, plans::projection(source, &table)?, &topic)?;
            tables.push(PublishedTable { table, topic, plan });
        }
        Ok((tables, zone))
    }
}
