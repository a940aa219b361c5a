//! Decides what a whole transaction means: publish it, hold it, pass over it, or stop.

use tailrace_binlog::ddl::{Ddl, Dml, Statement, TableBody};
use tailrace_model::{Code, Error, Origin, Result, TableName, Warning, WarningKind};
use tailrace_state::Partial;

use super::{Ended, Stream, history};
use crate::transaction::{Ending, Transaction};
use crate::{faults, statements};

const USE_ROWS: &str = "set binlog_format=ROW for the server and for that application; then ";

pub(crate) fn origin(transaction: &Transaction, offset: u64) -> Origin<'_> {
    Origin {
        time: transaction.time,
        server_id: transaction.server_id,
        gtid: transaction.gtid.as_ref(),
        file: &transaction.start.file,
        offset,
        start: transaction.start.offset,
        thread: transaction.thread,
        xid: transaction.xid,
        query: None,
        earlier: None,
    }
}

pub(super) fn incomplete(cause: impl std::fmt::Display, setting: &str) -> Error {
    Error::new(Code::BinlogIncomplete, "the binlog does not say which rows a transaction changed").cause(cause).fix(
        format!(
            "{setting}list the transaction in `source.skip_transactions`, and read the tables that it changed again \
             with `tailrace snapshot`"
        ),
    )
}

impl Stream<'_> {
    pub(super) fn take_transaction(&mut self, mut transaction: Transaction) -> Result<Option<Ended>> {
        if let Some((_, error)) = self.carried.obstacle.take_if(|(at, _)| *at == transaction.start) {
            return self.commit().and(Err(error));
        }
        // After DDL that fails, the catalog is no longer that of the transactions before it. The search
        // for a prepare can take longer than Kafka keeps a transaction open.
        let searches = matches!(&transaction.ending, Ending::XaCommit(xid) if !self.prepared.has(xid));
        if (searches || !transaction.statements.is_empty()) && self.publisher.out.messages > self.committed {
            self.commit()?;
        }
        let (sent, committed) = (self.publisher.out.messages, self.committed);
        let names_captured = self.has_captured_ddl(&transaction);
        if let Err(error) = self.apply(&mut transaction) {
            if error.is_retryable() || error.code() == Code::Interrupted {
                return Err(error);
            }
            let at = match &transaction.gtid {
                Some(gtid) => format!("in the transaction {gtid}, at {}", transaction.start),
                None => format!("in the transaction {}", transaction.start),
            };
            let error = error.at(at);
            // All that came before it is delivered, and nothing of it where that can be helped.
            if sent > committed && self.committed == committed {
                if self.settings.output.is_exact() && self.publisher.out.messages > sent {
                    let ended = if self.sets_aside(&error) { Ended::TableFailed } else { Ended::Obstructed };
                    return Ok(Some(ended(transaction.start, error)));
                }
                self.commit()?;
            }
            return Err(error);
        }
        self.unacknowledged.extend((self.publisher.out.messages > sent).then_some(transaction.time));
        let is_needed = self.publisher.out.messages > sent
            || transaction.events.size() > 0
            || names_captured
            || !transaction.dml.is_empty();
        history::pass(&mut self.resume, &transaction, is_needed);
        self.snapshots.pass_transaction();
        if let Ending::Prepare(xid) = transaction.ending.clone() {
            self.prepared.hold(xid, transaction)?;
            faults::point("after-xa-prepare");
        }
        Ok(None)
    }

    fn has_captured_ddl(&self, transaction: &Transaction) -> bool {
        let filter = &self.source.filter;
        transaction.statements.iter().any(|logged| {
            matches!(&logged.statement, Statement::Ddl(ddl)
                if ddl.tables().into_iter().any(|name| filter.captures(name))
                    || matches!(ddl, Ddl::Truncate(name) if filter.captures(name))
                    || ddl.database().is_some_and(|db| filter.captures_database(db)))
        })
    }

    fn is_skipped(&self, transaction: &Transaction) -> bool {
        let names = &self.settings.skip_transactions;
        !names.is_empty()
            && (names.contains(&transaction.name()) || names.contains(&transaction.start.to_string()))
    }

    fn apply(&mut self, transaction: &mut Transaction) -> Result<()> {
        let is_skipped = self.is_skipped(transaction);
        if is_skipped {
            let text = format!("passing over the rows of {}, as the config asks", transaction.name());
            self.options.monitor.warn(Warning::pipeline(WarningKind::SkippedTransaction, text));
            transaction.events.truncate(0);
        } else {
            self.check_complete(transaction)?;
        }
        match &transaction.ending {
            Ending::Prepare(_) | Ending::Rollback => return Ok(()),
            Ending::XaCommit(xid) if !is_skipped => {
                let prepare = self.prepared.take(&mut self.source, xid, &transaction.start)?;
                let cause = format_args!(
                    "the XA transaction {xid} was prepared in a binlog file that has been purged"
                );
                let prepare = prepare.ok_or_else(|| incomplete(cause, ""))?;
                if !self.is_skipped(&prepare) {
                    self.check_complete(&prepare)?;
                    transaction.events = prepare.events;
                }
            }
            Ending::XaCommit(xid) | Ending::XaRollback(xid) => self.prepared.forget(xid),
            Ending::Commit => {}
        }
        let done = self.resume.partial.clone().filter(|partial| partial.transaction == transaction.name());
        let done: Partial = done.unwrap_or_default();
        for logged in transaction.statements.iter().skip(done.statements as usize) {
            self.follow(logged, transaction)?;
            faults::point("after-ddl");
        }
        for dml in transaction.dml.iter().filter(|_| !is_skipped) {
            if let Dml::DeleteAll(name) = dml
                && self.source.filter.captures(name)
            {
                self.truncated(name, transaction)?;
            }
        }
        // Debezium also brackets a transaction that changes no captured table.
        let is_bracketed = self.settings.transaction_topic.is_some()
            && self.settings.format.like_debezium()
            && transaction.xid.is_some();
        if transaction.events.size() > 0 || is_bracketed {
            self.publish_events(transaction, done)
        } else {
            Ok(())
        }
    }

    /// Fails if the transaction may have changed a captured table in a way that the log does not show.
    fn check_complete(&mut self, transaction: &Transaction) -> Result<()> {
        if let Some(defect) = &transaction.defect {
            return Err(incomplete(defect, ""));
        }
        if transaction.dml.is_empty() && transaction.statements.is_empty() {
            return Ok(());
        }
        let (filter, catalog) = (&self.source.filter, &self.checkpoint.catalog);
        let tables = &catalog.tables;
        // A name that is not a table's may be a view's.
        let may_be_captured = |name: &TableName| match tables.get(name) {
            Some(_) => filter.captures(name) && !self.is_aside(name),
            None => filter.captures_database(&name.db),
        };
        let changed = transaction.dml.iter().find_map(|dml| match dml {
            Dml::Anything => Some(None),
            _ => statements::targets(dml, catalog).into_iter().find(|name| may_be_captured(name)).map(Some),
        });
        let filled = transaction.statements.iter().find_map(|logged| match &logged.statement {
            Statement::Ddl(Ddl::CreateTable { name, body: TableBody::Select, .. })
                if filter.captures(name) && !self.is_aside(name) =>
            {
                Some(Some(name))
            }
            _ => None,
        });
        let Some(name) = changed.or(filled) else { return self.check_programs(transaction) };
        let table = name.map_or("a captured table".to_owned(), |name| format!("`{name}`"));
        let error = incomplete(
            format_args!(
                "a statement that may change {table} was logged as text: its session had binlog_format=STATEMENT or MIXED"
            ),
            USE_ROWS,
        );
        Err(match name.filter(|name| tables.contains_key(name) || changed.is_none()) {
            Some(name) => error.of_table(name),
            None => error,
        })
    }

    fn check_programs(&mut self, transaction: &Transaction) -> Result<()> {
        let (catalog, ahead) = (&self.checkpoint.catalog, &mut self.carried.ahead);
        let Some(suspicion) = self.programs.suspect(transaction, catalog, &mut self.source, ahead)? else {
            return Ok(());
        };
        let grant =
            suspicion.grant.map(|grant| format!("if it has none, run {grant} for the account; or else "));
        Err(incomplete(
            format_args!(
                "a statement that was logged as text may have reached a captured table: {}",
                suspicion.cause
            ),
            &format!("{}{USE_ROWS}", grant.unwrap_or_default()),
        ))
    }
}
