//! Whether a write that is logged as a statement can have reached a captured table that it does not name, by a
//! trigger or a stored function. Where that can't be ruled out, it has.

use std::collections::{BTreeSet, HashSet};

use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::ddl::Dml;
use tailrace_model::{Result, TableName, is_system_database};
use tailrace_mysql::{DumpFrom, Triggers};

use crate::scan::DdlIndex;
use crate::source::Source;
use crate::transaction::Transaction;

/// Why a statement may have changed a captured table.
pub(crate) struct Suspicion {
    pub cause: String,
    /// A statement that would let the account see enough to dispel it.
    pub grant: Option<String>,
}

/// What the server has said. It holds until the next DDL.
#[derive(Default)]
pub(crate) struct Programs {
    without_triggers: HashSet<TableName>,
    functions: Option<BTreeSet<String>>,
}

/// The tables that a statement may write to. A join's names include aliases and keywords.
pub(crate) fn targets<'a>(dml: &'a Dml, catalog: &Catalog) -> Vec<&'a TableName> {
    match dml {
        Dml::Table(name) => vec![name],
        Dml::Join(names) => {
            let is_known =
                |name: &&TableName| catalog.tables.contains_key(name) || catalog.views.contains(name);
            let known: Vec<_> = names.iter().filter(is_known).collect();
            if known.is_empty() { names.iter().collect() } else { known }
        }
        Dml::DeleteAll(_) | Dml::Anything => Vec::new(),
    }
}

impl Programs {
    pub fn suspect(
        &mut self,
        transaction: &Transaction,
        catalog: &Catalog,
        source: &mut Source,
        ahead: &mut DdlIndex,
    ) -> Result<Option<Suspicion>> {
        let (reach, end) = (&transaction.reach, transaction.end_position());
        let has_captured = |db: &String| catalog.tables_in(db).any(|name| source.filter.captures(name));
        // No trigger can be created on the system's tables.
        let mut written: Vec<_> = transaction.dml.iter().flat_map(|dml| targets(dml, catalog)).collect();
        written.retain(|name| !is_system_database(&name.db));
        if written.is_empty() || !reach.has_unlisted_databases && !reach.databases.iter().any(has_captured) {
            return Ok(None);
        }
        let certain = |cause| Ok(Some(Suspicion { cause, grant: None }));
        if self.functions.is_none() && !reach.calls.is_empty() {
            let mut functions = tailrace_mysql::stored_functions(&mut source.connection)?;
            ahead.extend(source, DumpFrom::Position(&end))?;
            functions.extend(ahead.functions.iter().cloned());
            self.functions = Some(functions);
        }
        if let Some(name) = self.functions.iter().flatten().find(|name| reach.calls.contains(*name)) {
            return certain(format!("it calls the stored function `{name}`"));
        }
        for name in written {
            if catalog.views.contains(name) {
                return certain(format!("it writes through the view `{name}`"));
            }
            if self.without_triggers.contains(name)
                || catalog.table(name).is_some_and(|table| table.has_no_triggers)
            {
                continue;
            }
            match Triggers::of(&source.server, &mut source.connection, name, transaction.time)? {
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
