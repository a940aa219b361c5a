//! DDL as messages: Maxwell's and Canal's for their envelopes, and Debezium's for all others.

mod debezium;
mod maxwell;

use std::sync::Arc;

use tailrace_model::{Collation, Message, Origin, Result, Table, TableName};

use crate::plan::json_string;
use crate::{Encoder, Envelope};

#[derive(Debug)]
pub enum TableChange {
    Create(Arc<Table>),
    Alter { old: Option<Arc<Table>>, new: Arc<Table> },
    Drop(TableName),
}

impl TableChange {
    pub fn definitions(&mut self) -> Vec<&mut Arc<Table>> {
        match self {
            Self::Create(table) => vec![table],
            Self::Alter { old, new } => old.iter_mut().chain([new]).collect(),
            Self::Drop(_) => Vec::new(),
        }
    }

    fn name(&self) -> &TableName {
        match self {
            Self::Create(table) | Self::Alter { new: table, .. } => &table.name,
            Self::Drop(name) => name,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DdlKind {
    CreateDatabase,
    AlterDatabase,
    DropDatabase,
    CreateTable,
    AlterTable,
    RenameTable,
    DropTable,
    Truncate,
}

#[derive(Debug)]
pub struct SchemaChange<'a> {
    pub kind: DdlKind,
    pub db: &'a str,
    /// The database's, after the statement.
    pub collation: Option<&'a Collation>,
    pub sql: &'a str,
    /// The captured tables that the statement concerns.
    pub named: Vec<&'a TableName>,
    /// What consumers can see of it.
    pub tables: Vec<TableChange>,
    /// It describes a table as the snapshot found it, and comes from no binlog.
    pub from_snapshot: bool,
}

impl SchemaChange<'_> {
    fn is_of_database(&self) -> bool {
        matches!(self.kind, DdlKind::CreateDatabase | DdlKind::AlterDatabase | DdlKind::DropDatabase)
    }

    fn canal_type(&self) -> &'static str {
        let begins = |word: &str| {
            self.sql.trim_start().get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word))
        };
        match self.kind {
            DdlKind::CreateTable => "CREATE",
            DdlKind::AlterTable if begins("CREATE") => "CINDEX",
            DdlKind::AlterTable if begins("DROP") => "DINDEX",
            DdlKind::AlterTable => "ALTER",
            DdlKind::RenameTable => "RENAME",
            DdlKind::DropTable => "ERASE",
            DdlKind::Truncate => "TRUNCATE",
            _ => "QUERY",
        }
    }
}

/// Takes each message with the one table that it is about, if there is one.
type EmitDdl<'a> = dyn FnMut(Option<&TableName>, Message<'_>) -> Result<()> + 'a;

impl Encoder {
    /// `now` is in nanoseconds since 1970.
    pub fn schema_change(
        &mut self,
        change: &SchemaChange<'_>,
        origin: &Origin<'_>,
        now: i64,
        emit: &mut EmitDdl<'_>,
    ) -> Result<()> {
        match self.options.envelope {
            Envelope::MaxwellJson | Envelope::CanalJson if change.from_snapshot => Ok(()),
            Envelope::MaxwellJson => self.maxwell_ddl(change, origin, emit),
            Envelope::CanalJson => {
                let tables = if change.is_of_database() {
                    vec![None]
                } else {
                    change.named.iter().copied().map(Some).collect()
                };
                tables.into_iter().try_for_each(|table| {
                    let names = table.map_or([change.db, ""], |name| [&name.db, &name.table]);
                    self.stamp.clear();
                    self.begin_canal(&names.map(json_string), origin, now);
                    self.canal_statement(change.canal_type(), change.sql);
                    emit(table, Message { value: Some(&self.value), ..Message::default() })
                })
            }
            _ => emit(None, self.debezium_ddl(change, origin, now)),
        }
    }
}
