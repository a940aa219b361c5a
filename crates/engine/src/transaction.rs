//! Gathers events into transactions. It decodes no row, and drops those of other tables unread.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use foldhash::{HashMap, HashMapExt};
use tailrace_binlog::Malformed;
use tailrace_binlog::ddl::{Dml, Logged, Statement, Xid};
use tailrace_binlog::event::{Event, HEADER_SIZE, Header, Query, TableMap, TransactionStart};
use tailrace_model::{Code, Error, Gtid, GtidSet, MICROS, Position, Result, TableName};
use tailrace_mysql::{Batch, Frame};
use tailrace_state::Stamp;

use crate::savepoints::Savepoints;
use crate::source::Source;
use crate::spool::Spool;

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
    /// Changes logged as statements, one for each set of tables.
    pub dml: BTreeSet<Dml>,
    pub reach: Reach,
    /// Why the log does not say what it changed.
    pub defect: Option<String>,
    /// The table maps and row events of captured tables, and if they are wanted the statements' texts.
    pub events: Spool,
    has_commit_time: bool,
    /// That time is the same on every server.
    has_original_time: bool,
    /// When its first change began, in seconds since 1970.
    began: Option<u32>,
    has_begun: bool,
}

/// What a transaction's changes that are logged as statements say of the tables that they do not name.
#[derive(Default)]
pub(crate) struct Reach {
    /// The databases that they opened tables in, unless some statement does not list its own.
    pub databases: BTreeSet<String>,
    pub has_unlisted_databases: bool,
    /// Names that may be those of stored functions.
    pub calls: BTreeSet<String>,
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
    pub fn stamp(&self) -> Option<Stamp> {
        if self.has_original_time { Some(Stamp::Committed(self.time)) } else { self.began.map(Stamp::Began) }
    }

    /// Whether it is the transaction that has this stamp. `None` if this server's log does not say.
    pub fn fits(&self, stamp: Stamp) -> Option<bool> {
        let committed = self.has_original_time.then_some(self.time);
        Some(match stamp {
            Stamp::Committed(time) => committed? == time,
            Stamp::Began(time) => self.began? == time,
            Stamp::NotAfter(time) => committed.or(self.began.map(|began| i64::from(began) * MICROS))? <= time,
        })
    }

    /// False for a statement that commits by itself, as most DDL does.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn end_position(&self) -> Position {
        Position { file: self.start.file.clone(), offset: self.end }
    }
}

#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each transaction")]
pub(crate) enum Step {
    Transaction(Transaction),
    /// Every GTID in earlier files.
    PreviousGtids(GtidSet),
}

/// Gives the event at an offset the number 1, and those before it 0. The events inside a compressed transaction
/// count in its place.
#[derive(Clone, Copy)]
pub(crate) struct Numbering {
    pub from: u64,
    /// An event did begin there.
    pub is_found: bool,
    pub last: u64,
}

pub(crate) struct Assembler {
    keeps_rows: bool,
    pub keeps_queries: bool,
    /// If set, events are kept under their numbers, and not their offsets.
    pub numbering: Option<Numbering>,
    open: Option<Transaction>,
    savepoints: Savepoints,
    /// Whether each table id of the open transaction is captured.
    ids: HashMap<u64, bool>,
    /// The same by the names in a table map.
    names: HashMap<Vec<u8>, bool>,
}

pub(crate) fn table_name(map: &TableMap<'_>, source: &Source) -> TableName {
    source.server.dialect.table_name(&String::from_utf8_lossy(map.db), &String::from_utf8_lossy(map.table))
}

/// One event, and where it lies. Those inside a compressed transaction lie where that does.
#[derive(Clone, Copy)]
struct Placed<'a> {
    header: &'a Header,
    bytes: &'a [u8],
    batch: &'a Batch,
    frame: &'a Frame,
}

impl Assembler {
    pub fn new(keeps_rows: bool) -> Self {
        Self {
            keeps_rows,
            keeps_queries: false,
            numbering: None,
            open: None,
            savepoints: Savepoints::default(),
            ids: HashMap::new(),
            names: HashMap::new(),
        }
    }

    pub fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    pub fn push(&mut self, batch: &Batch, frame: &Frame, source: &mut Source) -> Result<Option<Step>> {
        // A server that crashed can leave half a transaction, never committed, at the end of a file.
        self.open.take_if(|open| open.start.file != batch.end.file);
        self.event(Placed { header: &frame.header, bytes: batch.event(frame), batch, frame }, source).map_err(
            |error| {
                if error.is_retryable() {
                    error
                } else {
                    error.at(format_args!("at {}:{}", batch.end.file, frame.start()))
                }
            },
        )
    }

    fn begin(&mut self, at: Placed<'_>, start: TransactionStart, source: &Source) -> &mut Transaction {
        self.open.get_or_insert_with(|| Transaction {
            start: Position { file: at.batch.end.file.clone(), offset: at.frame.start() },
            end: 0,
            gtid: start.gtid,
            time: start.commit_time.unwrap_or(0),
            server_id: at.header.server_id,
            thread: None,
            xid: None,
            ending: Ending::Commit,
            statements: Vec::new(),
            dml: BTreeSet::new(),
            reach: Reach::default(),
            defect: None,
            events: Spool::new(&source.folder),
            has_commit_time: start.commit_time.is_some(),
            has_original_time: start.commit_time.is_some() && !start.is_local_time,
            began: None,
            has_begun: start.begins,
        })
    }

    fn inside(&mut self) -> Result<&mut Transaction, Malformed> {
        self.open.as_mut().ok_or(Malformed("it lies outside any transaction"))
    }

    fn end(&mut self, at: Placed<'_>, ending: Ending) -> Result<Option<Step>> {
        let mut transaction = self.open.take().ok_or(Malformed("it ends a transaction that never began"))?;
        (transaction.end, transaction.ending) = (at.frame.end, ending);
        if !transaction.has_commit_time {
            transaction.time = i64::from(at.header.timestamp) * MICROS;
        }
        self.ids.clear();
        self.savepoints.clear();
        Ok(Some(Step::Transaction(transaction)))
    }

    fn event(&mut self, at: Placed<'_>, source: &mut Source) -> Result<Option<Step>> {
        let (event, mut place) = (Event::parse(at.header, at.bytes)?, at.frame.start());
        if let Some(numbering) = &mut self.numbering {
            numbering.is_found |= place == numbering.from;
            numbering.last += u64::from(place >= numbering.from && !matches!(event, Event::Payload { .. }));
            place = numbering.last;
        }
        match event {
            Event::Start(_) if self.open.is_some() => {
                return Err(Malformed("it begins a transaction before the last one has ended").into());
            }
            Event::Start(start) => drop(self.begin(at, start, source)),
            Event::PreviousGtids(set) => return Ok(Some(Step::PreviousGtids(set))),
            Event::Query(query) | Event::LoadData(query) => return self.statement(at, &query, source),
            Event::TableMap(map) => {
                let captured = self.keeps_rows && self.captures(&map, source);
                self.ids.insert(map.table_id, captured);
                if let Some(open) = &mut self.open {
                    open.began.get_or_insert(at.header.timestamp);
                }
                if captured {
                    self.inside()?.events.push(place, at.bytes)?;
                }
            }
            Event::Rows(rows) => match self.ids.get(&rows.table_id) {
                Some(true) => match at.frame.spool.as_ref().filter(|_| at.frame.header.has_rows()) {
                    Some(file) => self.inside()?.events.push_file(place, file)?,
                    None => self.inside()?.events.push(place, at.bytes)?,
                },
                None if !rows.data()?.is_empty() => {
                    return Err(Malformed("its rows have no table map").into());
                }
                _ => {}
            },
            Event::RowsQuery(_) if self.keeps_queries => self.inside()?.events.push(place, at.bytes)?,
            Event::Commit(xid) => {
                self.open.iter_mut().for_each(|open| open.xid = Some(xid));
                return self.end(at, Ending::Commit);
            }
            Event::XaPrepare { one_phase: true, .. } => return self.end(at, Ending::Commit),
            Event::XaPrepare { xid, .. } => return self.end(at, Ending::Prepare(xid)),
            Event::Payload { .. } if !std::ptr::eq(at.header, &at.frame.header) => {
                return Err(Malformed("it is compressed twice").into());
            }
            Event::Payload { compressed, offset } => return self.payload(at, compressed, offset, source),
            Event::Incident(text) => {
                let defect =
                    format!("the server logged an incident, which means that it lost events: {text}");
                return self.defect(at, defect, source);
            }
            Event::Unknown => {
                let defect =
                    format!("it has an event of type {}, which this version does not know", at.header.code);
                return self.defect(at, defect, source);
            }
            Event::Inert | Event::RowsQuery(_) => {}
        }
        Ok(None)
    }

    fn defect(&mut self, at: Placed<'_>, defect: String, source: &Source) -> Result<Option<Step>> {
        let open = self.begin(at, TransactionStart::default(), source);
        open.defect.get_or_insert(defect);
        if open.has_begun { Ok(None) } else { self.end(at, Ending::Commit) }
    }

    fn captures(&mut self, map: &TableMap<'_>, source: &Source) -> bool {
        if let Some(&captured) = self.names.get(map.names) {
            return captured;
        }
        if self.names.len() >= 100_000 {
            self.names.clear();
        }
        let name = table_name(map, source);
        if source.filter.leaves_out_working_table(&name) {
            crate::start::log_working_table(&name);
        }
        *self.names.entry(map.names.to_vec()).or_insert(source.filter.captures(&name))
    }

    fn statement(&mut self, at: Placed<'_>, query: &Query<'_>, source: &mut Source) -> Result<Option<Step>> {
        let open = self.begin(at, TransactionStart::default(), source);
        open.thread = Some(query.thread);
        if *query.sql == *b"BEGIN" {
            open.has_begun = true;
            return Ok(None);
        }
        let server = source.server.clone();
        let mut logged = Logged::read(query, open.has_begun, &server.dialect, &mut source.charsets())?;
        // Only the server's own spelling is its note that a restart has emptied a MEMORY table.
        if let Statement::Dml(Dml::DeleteAll(name)) = &logged.statement
            && logged.sql != format!("DELETE FROM {}", name.quoted())
        {
            logged.statement = Statement::Dml(Dml::Table(name.clone()));
        }
        if matches!(logged.statement, Statement::Dml(_) | Statement::Ddl(_) | Statement::Other) {
            open.began.get_or_insert(at.header.timestamp);
        }
        match logged.statement {
            Statement::Begin => open.has_begun = true,
            Statement::Commit => return self.end(at, Ending::Commit),
            Statement::Rollback => return self.end(at, Ending::Rollback),
            Statement::XaCommit(xid) => return self.end(at, Ending::XaCommit(xid)),
            Statement::XaRollback(xid) => return self.end(at, Ending::XaRollback(xid)),
            Statement::Savepoint(name) => {
                let size = open.events.size();
                self.savepoints.set(name, size);
            }
            Statement::RollbackTo(name) => {
                let size = self.savepoints.roll_back_to(&name);
                self.inside()?.events.truncate(size);
            }
            Statement::Dml(dml) => {
                open.dml.insert(dml);
                open.reach.has_unlisted_databases |= logged.session.databases.is_none();
                open.reach
                    .databases
                    .extend(logged.session.databases.iter().flatten().map(|db| server.dialect.fold(db)));
                open.reach.calls.extend(logged.calls);
            }
            Statement::Ddl(_) => open.statements.push(logged),
            Statement::Other => {}
        }
        if self.inside()?.has_begun { Ok(None) } else { self.end(at, Ending::Commit) }
    }

    /// Inflates a compressed transaction one event at a time.
    fn payload(
        &mut self,
        at: Placed<'_>,
        compressed: bool,
        offset: usize,
        source: &mut Source,
    ) -> Result<Option<Step>> {
        let failed = |error: io::Error| {
            Error::new(Code::BinlogCorrupt, "a compressed transaction cannot be read")
                .cause(error)
                .fix("check the file with mysqlbinlog, and read from a replica that has it whole")
        };
        let stored: Box<dyn BufRead> = match at.frame.spool.as_ref() {
            Some(mut file) => {
                file.seek(SeekFrom::Start(offset as u64)).map_err(failed)?;
                Box::new(BufReader::new(file))
            }
            None => Box::new(&at.bytes[offset..]),
        };
        let mut events: Box<dyn BufRead> = if compressed {
            Box::new(BufReader::new(zstd::Decoder::with_buffer(stored).map_err(failed)?))
        } else {
            stored
        };
        let (mut bytes, mut step) = (Vec::new(), None);
        while !events.fill_buf().map_err(failed)?.is_empty() {
            bytes.resize(HEADER_SIZE, 0);
            events.read_exact(&mut bytes).map_err(failed)?;
            let header = Header::parse(&bytes)?;
            let rest = u64::from(header.size).saturating_sub(HEADER_SIZE as u64);
            events.by_ref().take(rest).read_to_end(&mut bytes).map_err(failed)?;
            if bytes.len() != header.size as usize || step.is_some() {
                return Err(Malformed("its compressed events are not one whole transaction").into());
            }
            step = self.event(Placed { header: &header, bytes: &bytes, ..at }, source)?;
        }
        Ok(step)
    }
}
