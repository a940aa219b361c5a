//! What a committed transaction does besides its rows: DDL, and changes that are logged as statements or skipped.

use std::collections::BTreeSet;

use tailrace_binlog::ddl::{Ddl, Dml, Logged, Statement};
use tailrace_format::SchemaChange;
use tailrace_model::{Result, TableName, WarningKind};
use tailrace_state::{Partial, Resume};

use crate::log::{Transaction, table_name};
use crate::router::Router;
use crate::rows::RowDecoders;
use crate::schemas::{Followed, Schemas, follow};
use crate::source::Source;
use crate::table_events::TableEvents;
use crate::tables::{Here, TableEvent};

/// Before each step, its caller must send the changes that wait for the tables which that step names.
pub(crate) struct Statements<'a, 's> {
    pub transaction: &'a Transaction,
    pub decoders: &'a mut RowDecoders,
    pub schemas: &'a mut Schemas<'s>,
    pub router: &'a mut Router,
    pub source: &'a mut dyn Source,
    pub resume: &'a Resume,
}

impl Statements<'_, '_> {
    /// What consumers have of the transaction already, from before a restart or from the program before a handover.
    pub fn sent_before(&mut self) -> Partial {
        let (transaction, Resume { partial, prepared, .. }) = (self.transaction, self.resume);
        let prepared =
            transaction.settles().and_then(|xid| prepared.iter().find(|sent| sent.transaction == xid));
        for (name, _) in prepared.iter().filter(|_| !transaction.commits()).flat_map(|sent| &sent.rows) {
            let text = "the other program sent its rows from an XA transaction that has been rolled back; `tailrace verify \
                        --repair` takes them back";
            self.source.context().warn_of(WarningKind::UnloggedChange, name, text);
            self.router.emitter.note_difference(name, Some("an XA transaction was rolled back".to_owned()));
        }
        let done = partial.as_ref().filter(|partial| partial.transaction == transaction.name());
        done.or(prepared).cloned().unwrap_or_default()
    }

    /// The tables that the transaction may have changed.
    pub fn changed_tables(&self) -> Result<BTreeSet<TableName>> {
        let context = self.source.context();
        let catalog = &self.schemas.catalog;
        let is_known = |names: &BTreeSet<TableName>| {
            self.transaction.body.dml.is_empty()
                || names.iter().all(|name| context.captures(name) && catalog.tables.contains_key(name))
        };
        let mut names =
            match self.transaction.changed_tables(|map| table_name(map, context))?.filter(is_known) {
                Some(names) => names,
                None => catalog.captured(&context.filter).cloned().collect(),
            };
        for logged in &self.transaction.statements {
            if let Statement::Ddl(Ddl::CreateTable { name, .. }) = &logged.statement {
                names.insert(name.clone());
            }
        }
        Ok(names)
    }

    pub fn follow_ddl(&mut self, logged: &Logged, ddl: &Ddl) -> Result<()> {
        let Followed { affected, notice, changes } =
            follow(self.schemas, logged, ddl, self.transaction, self.source)?;
        self.router.emitter.idle_rules.strike(ddl.tables());
        self.schemas.changed.extend(ddl.tables().into_iter().chain(&affected).cloned());
        self.router.follow_foreign_keys(self.schemas);
        self.decoders.forget_changed(self.schemas);
        self.apply_events()?;
        let Some((kind, db)) = notice else { return Ok(()) };
        let catalog = &self.schemas.catalog;
        let change = SchemaChange {
            kind,
            db: &db,
            collation: catalog.databases.get(&db).and_then(Option::as_ref),
            sql: &logged.sql,
            named: affected.iter().filter(|name| self.source.context().captures(name)).collect(),
            tables: changes,
            from_snapshot: false,
        };
        self.router.emitter.schema_change(change, &self.transaction.statement_origin(), catalog)
    }

    /// Takes the server's note that a restart has emptied a MEMORY table.
    pub fn follow_delete_all(&mut self, name: &TableName) -> Result<()> {
        self.schemas.events.push((name.clone(), TableEvent::Truncated));
        self.apply_events()
    }

    /// Takes the changes whose rows nobody sees: those of the `skipped` tables, and those that are logged as statements.
    pub fn follow_unseen(&mut self, skipped: BTreeSet<TableName>) -> Result<()> {
        for dml in &self.transaction.body.dml {
            // Only one to a table that is not published gets here.
            let names = match dml {
                Dml::Table(name) | Dml::DeleteAll(name) => std::slice::from_ref(name),
                Dml::Join(names) => names,
                Dml::Anything => &[],
            };
            for name in names {
                self.router.cascades.drop_index(name);
                self.router.cascades.miss_descendants(name, true);
            }
        }
        for name in skipped {
            self.router.cascades.miss_descendants(&name, true);
            if self.source.context().publishes_unlogged(&name) {
                let event = TableEvent::ValuesChanged("a transaction was skipped".to_owned());
                self.schemas.events.push((name, event));
            }
        }
        self.apply_events()
    }

    fn apply_events(&mut self) -> Result<()> {
        let origin = self.transaction.statement_origin();
        let here = Here { is_after_ddl: true, origin: Some(&origin), ..Here::at(self.resume) };
        TableEvents { router: self.router, schemas: self.schemas, here, source: self.source }.apply()
    }
}
