//! Whether the binlog shows all that a transaction did to captured tables. A write that is logged as a statement can
//! reach one by name, by a trigger or by a stored function. Where that can't be ruled out, it has.

use std::collections::{BTreeSet, HashSet};

use tailrace_binlog::DumpFrom;
use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::ddl::{Ddl, Dml, Statement, TableBody};
use tailrace_model::{Code, Error, Result, TableName, Triggers, is_system_database};

use super::ddl_index::DdlIndex;
use super::transaction::Transaction;
use crate::source::Source;

const USE_ROWS: &str = "set binlog_format=ROW for the server and for that application; then ";

/// `first_step` begins the fix.
pub(crate) fn incomplete(cause: impl std::fmt::Display, first_step: &str) -> Error {
    Error::new(Code::BinlogIncomplete, "the binlog does not say which rows a transaction changed").cause(cause).fix(
        format!(
            "{first_step}list the transaction in `source.skip_transactions`, and the tables that it changed are repaired; \
             under `unlogged = \"ignore\"`, run `tailrace verify --repair` too"
        ),
    )
}

/// Why a statement may have changed a captured table.
struct Suspicion {
    cause: String,
    /// A statement that would let the account see enough to dispel it.
    grant: Option<String>,
}

/// What the server has said of triggers and functions. It holds until the next DDL.
#[derive(Default)]
pub(crate) struct Completeness {
    without_triggers: HashSet<TableName>,
    functions: Option<BTreeSet<String>>,
}

/// The tables that a statement may write to. A join's names include aliases and keywords.
fn targets<'a>(dml: &'a Dml, catalog: &Catalog) -> Vec<&'a TableName> {
    match dml {
        Dml::Table(name) => vec![name],
        Dml::Join(names) => {
            let is_known =
                |name: &&TableName| catalog.tables.contains_key(name) || catalog.views.contains_key(name);
            let known: Vec<_> = names.iter().filter(is_known).collect();
            if known.is_empty() { names.iter().collect() } else { known }
        }
        Dml::DeleteAll(_) | Dml::Anything => Vec::new(),
    }
}

impl Completeness {
    /// `is_published` says whether consumers follow a captured table.
    pub fn check(
        &mut self,
        transaction: &Transaction,
        catalog: &Catalog,
        is_published: &dyn Fn(&TableName) -> bool,
        source: &mut dyn Source,
        ahead: &mut DdlIndex,
    ) -> Result<()> {
        let body = &transaction.body;
        if let Some(defect) = &body.defect {
            return Err(incomplete(defect, ""));
        }
        let logged_as_text = |table: &dyn std::fmt::Display| {
            let cause = format!(
                "a statement that may change {table} was logged as text: its session had binlog_format=STATEMENT or MIXED"
            );
            incomplete(cause, USE_ROWS)
        };
        for dml in &body.dml {
            if *dml == Dml::Anything {
                return Err(logged_as_text(&"a captured table"));
            }
            for name in targets(dml, catalog) {
                // A name that is not a table's may be a view's.
                let is_table = catalog.tables.contains_key(name);
                if is_table && is_published(name) {
                    return Err(logged_as_text(&format_args!("`{name}`")).of_table(name));
                }
                if !is_table && source.context().filter.captures_database(&name.db) {
                    return Err(logged_as_text(&format_args!("`{name}`")));
                }
            }
        }
        for logged in &transaction.statements {
            if let Statement::Ddl(Ddl::CreateTable { name, body: TableBody::Select, .. }) = &logged.statement
                && is_published(name)
                && !transaction.is_among(&source.context().settings.skip_transactions)
            {
                return Err(logged_as_text(&format_args!("`{name}`")).of_table(name));
            }
        }
        let Some(Suspicion { cause, grant }) = self.suspect(transaction, catalog, source, ahead)? else {
            return Ok(());
        };
        let grant = grant.map(|grant| format!("if it has none, run {grant} for the account; or else "));
        Err(incomplete(
            format_args!("a statement that was logged as text may have reached a captured table: {cause}"),
            &format!("{}{USE_ROWS}", grant.unwrap_or_default()),
        ))
    }

    fn suspect(
        &mut self,
        transaction: &Transaction,
        catalog: &Catalog,
        source: &mut dyn Source,
        ahead: &mut DdlIndex,
    ) -> Result<Option<Suspicion>> {
        let body = &transaction.body;
        let end = transaction.end_position();
        let has_captured = |db: &String| catalog.tables_in(db).any(|name| source.context().captures(name));
        // No trigger can be created on the system's tables.
        let mut written: Vec<_> = body.dml.iter().flat_map(|dml| targets(dml, catalog)).collect();
        written.retain(|name| !is_system_database(&name.db));
        if written.is_empty() || !body.has_unlisted_databases && !body.databases.iter().any(has_captured) {
            return Ok(None);
        }
        let certain = |cause| Ok(Some(Suspicion { cause, grant: None }));
        if self.functions.is_none() && !body.calls.is_empty() {
            let mut functions = source.stored_functions()?;
            ahead.extend(source, DumpFrom::Position(&end))?;
            functions.extend(ahead.functions.iter().cloned());
            self.functions = Some(functions);
        }
        if let Some(name) = self.functions.iter().flatten().find(|name| body.calls.contains(*name)) {
            return certain(format!("it calls the stored function `{name}`"));
        }
        for name in written {
            if catalog.views.contains_key(name) {
                return certain(format!("it writes through the view `{name}`"));
            }
            if self.without_triggers.contains(name)
                || catalog.table(name).is_some_and(|table| table.has_no_triggers)
            {
                continue;
            }
            match source.triggers(name, transaction.time)? {
                Triggers::Some => return certain(format!("it writes to `{name}`, which has a trigger")),
                Triggers::Hidden => {
                    let cause = format!("it writes to `{name}`, whose triggers the account may not see");
                    return Ok(Some(Suspicion {
                        cause,
                        grant: Some(format!("GRANT TRIGGER ON {}", name.quoted())),
                    }));
                }
                Triggers::None => ahead.extend(source, DumpFrom::Position(&end))?,
            }
            if ahead.may_lose_trigger_after(name, &end) {
                return certain(format!("it writes to `{name}`, which may have had a trigger then"));
            }
            self.without_triggers.insert(name.clone());
        }
        Ok(None)
    }
}
