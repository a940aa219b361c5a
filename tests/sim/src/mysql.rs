//! A primary and a replica. Both have one history, each in files of its own. A transaction is logged first, and becomes
//! visible to reads some time later.

use std::rc::Rc;

use tailrace_binlog::event::{HEADER_SIZE, Header};
use tailrace_binlog::{DumpFrom, EventBatch, Frame};
use tailrace_model::{Error, GtidSet, Position, Result, TableName};
use tailrace_state::Resume;
use uuid::Uuid;

use crate::data::{Change, Database};
use crate::events::{self, Event};

/// The offset after a file's format event.
const FIRST_EVENT: u64 = 126;

pub struct Transaction {
    pub events: Rc<[Event]>,
    /// What it does to rows. For XA, the commit has them.
    pub changes: Vec<Change>,
    /// The index of its prepare, if it is an XA commit.
    pub prepare: Option<usize>,
    pub is_ddl: bool,
    /// The database after it.
    pub state: Database,
}

struct Entry {
    event: Event,
    end: u64,
    /// The number of transactions that are whole once it has been read.
    transactions: usize,
    /// The GTID's number, or 0 for an event of no transaction.
    number: u64,
}

struct File {
    name: String,
    /// The number of transactions before it.
    first: usize,
    entries: Vec<Entry>,
}

impl File {
    fn end(&self) -> Position {
        Position::new(&self.name, self.entries.last().map_or(FIRST_EVENT, |entry| entry.end))
    }

    fn push(&mut self, event: Event, transactions: usize, number: u64) {
        let end = self.end().offset + (HEADER_SIZE + event.1.len()) as u64;
        self.entries.push(Entry { event, end, transactions, number });
    }
}

pub struct Server {
    pub id: Uuid,
    files: Vec<File>,
    /// The number of files that have been purged.
    purged: usize,
    /// The numbers of transactions that it has logged, and that reads see.
    pub logged: usize,
    pub visible: usize,
    pub is_down: bool,
}

/// Where a dump stands.
pub struct DumpCursor {
    file: usize,
    entry: usize,
    skipped: GtidSet,
}

pub struct Mysql {
    pub has_gtids: bool,
    /// The database before the first transaction.
    pub first_state: Database,
    pub history: Vec<Transaction>,
    /// The primary first.
    pub servers: Vec<Server>,
    /// The table whose writers are kept out.
    pub locked: Option<TableName>,
}

pub const PRIMARY: Uuid = Uuid::from_u128(1);

pub fn gtids(count: usize) -> GtidSet {
    let mut set = GtidSet::default();
    if count > 0 {
        set.insert_range(PRIMARY, "", 1, count as u64);
    }
    set
}

impl Mysql {
    pub fn new(has_gtids: bool, first_state: Database) -> Self {
        let server = |id| Server { id, files: Vec::new(), purged: 0, logged: 0, visible: 0, is_down: false };
        let mut servers = vec![server(PRIMARY)];
        if has_gtids {
            servers.push(server(Uuid::from_u128(2)));
        }
        let mut mysql = Self { has_gtids, first_state, history: Vec::new(), servers, locked: None };
        (0..mysql.servers.len()).for_each(|at| mysql.rotate(at));
        mysql
    }

    /// The database after this many transactions.
    pub fn state(&self, transactions: usize) -> &Database {
        transactions.checked_sub(1).map_or(&self.first_state, |last| &self.history[last].state)
    }

    pub fn latest(&self) -> &Database {
        self.state(self.history.len())
    }

    pub fn gtids(&self, transactions: usize) -> GtidSet {
        gtids(if self.has_gtids { transactions } else { 0 })
    }

    /// Lets a server log the next transaction that it lacks.
    pub fn log_next(&mut self, at: usize) {
        let server = &mut self.servers[at];
        let (Some(transaction), Some(file)) = (self.history.get(server.logged), server.files.last_mut())
        else {
            return;
        };
        server.logged += 1;
        for (index, event) in transaction.events.iter().enumerate() {
            let is_last = index + 1 == transaction.events.len();
            file.push(event.clone(), server.logged - usize::from(!is_last), server.logged as u64);
        }
        // DDL waits for all before it, and reads wait for DDL.
        if transaction.is_ddl {
            server.visible = server.logged;
        }
    }

    /// Lets every server log and show all there is.
    pub fn settle(&mut self) {
        for at in 0..self.servers.len() {
            while self.servers[at].logged < self.history.len() {
                self.log_next(at);
            }
            self.servers[at].visible = self.history.len();
        }
    }

    /// Changes a row on every server with the binlog turned off.
    pub fn change_unlogged(&mut self, change: &Change) {
        self.settle();
        self.history.last_mut().map_or(&mut self.first_state, |last| &mut last.state).apply(change);
    }

    pub fn rotate(&mut self, at: usize) {
        let previous = events::previous_gtids(&self.gtids(self.servers[at].logged));
        let server = &mut self.servers[at];
        server.visible = server.logged;
        let mut file = File {
            name: format!("binlog.{:06}", server.files.len() + 1),
            first: server.logged,
            entries: Vec::new(),
        };
        file.push(previous, server.logged, 0);
        server.files.push(file);
    }

    /// Removes the files that have only transactions before the one of this index.
    pub fn purge(&mut self, at: usize, needed: usize) {
        let server = &mut self.servers[at];
        while server.files.get(server.purged + 1).is_some_and(|next| next.first <= needed) {
            server.purged += 1;
        }
    }

    /// The first transaction that a pipeline which has passed this many may need, given the XA transactions to come.
    pub fn first_needed(&self, passed: usize) -> usize {
        self.history[passed..].iter().filter_map(|transaction| transaction.prepare).fold(passed, usize::min)
    }

    /// The number of transactions before a checkpoint.
    pub fn passed(&self, resume: &Resume) -> usize {
        match self.servers.iter().find(|server| server.id.to_string() == resume.server) {
            Some(server) => server.transactions_before(&resume.position),
            None => resume
                .gtids
                .mysql_ranges()
                .flat_map(|(.., ranges)| ranges.last())
                .map(|(_, last)| *last as usize)
                .sum(),
        }
    }
}

impl Server {
    pub fn files(&self) -> Vec<Position> {
        self.files[self.purged..].iter().map(File::end).collect()
    }

    pub fn head(&self) -> Position {
        self.files[self.files.len() - 1].end()
    }

    pub fn purged_transactions(&self) -> usize {
        self.files[self.purged].first
    }

    pub fn transactions_before(&self, position: &Position) -> usize {
        let Some(file) = self.files.iter().find(|file| *file.name == *position.file) else { return 0 };
        file.entries
            .iter()
            .take_while(|entry| entry.end <= position.offset)
            .last()
            .map_or(file.first, |entry| entry.transactions)
    }

    pub fn open_dump(&self, from: DumpFrom<'_>) -> Result<DumpCursor> {
        let missing = || Error::binlog_gap(self.id, "the dump's first file is gone");
        match from {
            DumpFrom::Position(position) => {
                let file =
                    self.files.iter().position(|file| *file.name == *position.file).ok_or_else(missing)?;
                let entry = self.files[file].entries.partition_point(|entry| entry.end <= position.offset);
                Ok(DumpCursor { file, entry, skipped: GtidSet::default() })
            }
            DumpFrom::After(set) if !set.minus(&gtids(self.logged)).is_empty() => {
                Err(Error::server_behind(self.id, "the dump has more GTIDs than the server"))
            }
            DumpFrom::After(set) => {
                let file = self
                    .files
                    .iter()
                    .rposition(|file| gtids(file.first).minus(set).is_empty())
                    .ok_or_else(missing)?;
                Ok(DumpCursor { file, entry: 0, skipped: set.clone() })
            }
        }
    }

    pub fn has_more(&self, cursor: &DumpCursor) -> bool {
        cursor.file + 1 < self.files.len() || cursor.entry < self.files[cursor.file].entries.len()
    }

    /// At most `count` events. With none left, it is a heartbeat.
    pub fn next_batch(&self, cursor: &mut DumpCursor, count: usize) -> Result<EventBatch> {
        if cursor.entry == self.files[cursor.file].entries.len() && self.has_more(cursor) {
            cursor.file += 1;
            cursor.entry = 0;
        }
        if cursor.file < self.purged {
            return Err(Error::binlog_gap(self.id, "the dump's file has been purged"));
        }
        let file = &self.files[cursor.file];
        let mut bytes = Vec::new();
        let mut frames = Vec::new();
        for Entry { event: (code, body), end, number, .. } in file.entries[cursor.entry..].iter().take(count)
        {
            cursor.entry += 1;
            if *number > 0
                && cursor.skipped.contains(&tailrace_model::Gtid::MySql {
                    source: PRIMARY,
                    tag: String::new(),
                    number: *number,
                })
            {
                continue;
            }
            let start = bytes.len();
            let size = (HEADER_SIZE + body.len()) as u32;
            bytes.extend([1, 0, 0, 0, *code, 1, 0, 0, 0]);
            bytes.extend(size.to_le_bytes().into_iter().chain((*end as u32).to_le_bytes()).chain([0, 0]));
            bytes.extend(body);
            frames.push(Frame {
                header: Header::parse(&bytes[start..])?,
                end: *end,
                spool: None,
                range: start..bytes.len(),
            });
        }
        let end = Position::new(&file.name, file.entries[cursor.entry - 1].end);
        Ok(EventBatch { end, file_created: 1 + cursor.file as u32, frames, bytes })
    }
}
