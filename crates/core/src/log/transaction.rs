//! One transaction of the binlog.

use std::collections::BTreeSet;

use tailrace_binlog::ddl::{Ddl, Dml, Logged, Statement, Xid};
use tailrace_binlog::event::{Event, Header, TableMap};
use tailrace_model::{Gtid, MICROS, Origin, Position, Result, TableFilter, TableName};
use tailrace_state::CommitTime;

use super::spool::Spool;

pub(crate) struct Transaction {
    pub start: Position,
    pub end: u64,
    pub gtid: Option<Gtid>,
    /// When it committed, in microseconds since 1970.
    pub time: i64,
    pub server_id: u32,
    pub thread: Option<u32>,
    pub xid: Option<u64>,
    pub ending: Ending,
    /// DDL, which comes before any rows.
    pub statements: Vec<Logged>,
    pub body: Body,
    /// The binlog gives `time` to the microsecond.
    pub has_commit_time: bool,
    /// That time is the same on every server.
    pub has_original_time: bool,
    /// When its first change began, in seconds since 1970.
    pub began: Option<u32>,
    /// False for a statement that commits by itself, as most DDL does.
    pub has_begun: bool,
}

/// A transaction's changes to rows. XA logs them with the prepare, and they count at the commit.
#[derive(Default)]
pub(crate) struct Body {
    /// The table maps and row events of captured tables, and if they are wanted the statements' texts.
    pub events: Spool,
    /// Changes logged as statements, one for each set of tables.
    pub dml: BTreeSet<Dml>,
    /// The databases that those statements opened tables in, unless one does not list its own.
    pub databases: BTreeSet<String>,
    pub has_unlisted_databases: bool,
    /// Names in those statements that may be those of stored functions.
    pub calls: BTreeSet<String>,
    /// Why the log does not say what the transaction changed.
    pub defect: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    Commit,
    Rollback,
    Prepare(Xid),
    XaCommit(Xid),
    XaRollback(Xid),
}

impl Transaction {
    /// Its name in checkpoints, in errors and in `skip_transactions`.
    pub fn name(&self) -> String {
        self.gtid.as_ref().map_or_else(|| self.start.to_string(), Gtid::to_string)
    }

    /// What tells it from another transaction under the same GTID.
    pub fn commit_time(&self) -> Option<CommitTime> {
        if self.has_original_time {
            Some(CommitTime::Committed(self.time))
        } else {
            self.began.map(CommitTime::Began)
        }
    }

    /// Whether it is the transaction that committed then. `None` if this server's log does not say.
    pub fn fits(&self, time: CommitTime) -> Option<bool> {
        let committed = self.has_original_time.then_some(self.time);
        Some(match time {
            CommitTime::Committed(time) => committed? == time,
            CommitTime::Began(time) => self.began? == time,
            CommitTime::NotAfter(time) => {
                committed.or(self.began.map(|began| i64::from(began) * MICROS))? <= time
            }
        })
    }

    pub fn end_position(&self) -> Position {
        Position { file: self.start.file.clone(), offset: self.end }
    }

    /// The origin of the event at `offset`.
    pub fn origin(&self, offset: u64) -> Origin<'_> {
        Origin {
            time: self.time,
            server_id: self.server_id,
            gtid: self.gtid.as_ref(),
            file: &self.start.file,
            offset,
            start: self.start.offset,
            thread: self.thread,
            xid: self.xid,
            query: None,
            earlier: None,
        }
    }

    /// The origin of its DDL. Debezium gives a statement no thread.
    pub fn statement_origin(&self) -> Origin<'_> {
        Origin { thread: None, ..self.origin(self.start.offset) }
    }

    /// The XID of the prepared transaction that it commits or rolls back.
    pub fn settles(&self) -> Option<String> {
        match &self.ending {
            Ending::XaCommit(xid) | Ending::XaRollback(xid) => Some(xid.to_string()),
            _ => None,
        }
    }

    pub fn commits(&self) -> bool {
        matches!(self.ending, Ending::Commit | Ending::XaCommit(_))
    }

    /// Whether its DDL names a captured table or database.
    pub fn names_captured(&self, filter: &TableFilter) -> bool {
        self.statements.iter().any(|logged| {
            matches!(&logged.statement, Statement::Ddl(ddl)
                if ddl.tables().into_iter().any(|name| filter.captures(name))
                    || matches!(ddl, Ddl::Truncate(name) if filter.captures(name))
                    || ddl.database().is_some_and(|db| filter.captures_database(db)))
        })
    }

    /// The tables that it has changed rows of. `None` if its events do not say.
    pub fn changed_tables(
        &self,
        name: impl Fn(&TableMap<'_>) -> TableName,
    ) -> Result<Option<BTreeSet<TableName>>> {
        let mut names = BTreeSet::new();
        for dml in &self.body.dml {
            match dml {
                Dml::Table(name) | Dml::DeleteAll(name) => names.insert(name.clone()),
                Dml::Join(_) | Dml::Anything => return Ok(None),
            };
        }
        names.append(&mut self.mapped_tables(name)?);
        Ok((self.body.defect.is_none() && !matches!(self.ending, Ending::XaCommit(_))).then_some(names))
    }

    /// The tables that its row events are for.
    pub fn mapped_tables(&self, name: impl Fn(&TableMap<'_>) -> TableName) -> Result<BTreeSet<TableName>> {
        let mut names = BTreeSet::new();
        self.body.events.replay(|_, bytes| {
            if let Event::TableMap(map) = Event::parse(&Header::parse(&bytes)?, &bytes)? {
                names.insert(name(&map));
            }
            Ok(())
        })?;
        Ok(names)
    }

    /// Whether `source.skip_transactions` lists it.
    pub fn is_among(&self, names: &[String]) -> bool {
        !names.is_empty() && (names.contains(&self.name()) || names.contains(&self.start.to_string()))
    }
}
