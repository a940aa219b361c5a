//! What an attempt does for all of its tables before its first commit.

use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_format::{DdlKind, SchemaChange, TableChange};
use tailrace_model::{Error, Origin, Result, Table};
use tailrace_state::Resume;

use crate::router::Router;
use crate::source::Source;

pub(crate) struct Opening<'a> {
    pub router: &'a mut Router,
    pub catalog: &'a Catalog,
    pub resume: &'a Resume,
    pub source: &'a mut dyn Source,
}

impl Opening<'_> {
    fn published_tables(&self) -> Vec<Arc<Table>> {
        let names = self.catalog.captured(&self.source.context().filter);
        let names = names.filter(|name| !self.router.tables.is_aside(name));
        names.filter_map(|name| self.catalog.table(name).cloned()).collect()
    }

    /// Fails if a table can't be published as the config asks, nor set aside. `others` are further reasons for that.
    pub fn check_tables(self, others: Vec<Error>) -> Result<()> {
        let published = self.published_tables();
        let Router { tables, emitter, .. } = self.router;
        let mut problems = emitter.problems(&published, self.catalog, tables.gone(), self.source);
        problems.extend(
            others.into_iter().filter(|problem| !problem.table().is_some_and(|name| tables.is_aside(name))),
        );
        problems.retain(|problem| {
            !self.router.set_aside(problem, self.source.context(), self.catalog, self.resume)
        });
        problems.iter().skip(1).for_each(Error::log);
        problems.into_iter().next().map_or(Ok(()), Err)
    }

    /// Opens the schema-change topic with the tables that a first start finds.
    pub fn publish_definitions(self) -> Result<()> {
        if self.source.context().settings.schema_topic.is_none() {
            return Ok(());
        }
        // The queries come first, so that Kafka's transaction does not wait for them.
        let tables = self.published_tables();
        let statements: Vec<_> =
            tables.iter().map(|table| self.source.show_create(&table.name)).collect::<Result<_>>()?;
        for (table, sql) in tables.iter().zip(statements) {
            let change = SchemaChange {
                kind: DdlKind::CreateTable,
                db: &table.name.db,
                collation: None,
                sql: sql.as_deref().unwrap_or_default(),
                named: vec![&table.name],
                tables: vec![TableChange::Create(table.clone())],
                from_snapshot: true,
            };
            let origin = Origin::read(&self.resume.position, self.source.context().unix_micros());
            self.router.emitter.schema_change(change, &origin, self.catalog)?;
        }
        Ok(())
    }
}
