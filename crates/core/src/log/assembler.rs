//! Gathers events into transactions. It decodes no row, and drops those of other tables unread.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use foldhash::{HashMap, HashMapExt};
use tailrace_binlog::ddl::{Dml, Logged, Statement};
use tailrace_binlog::event::{Event, HEADER_SIZE, Header, Query, TableMap, TransactionStart};
use tailrace_binlog::{EventBatch, Frame, Malformed};
use tailrace_model::{Code, Error, GtidSet, MICROS, Position, Result, TableName};

use super::savepoints::Savepoints;
use super::transaction::{Body, Ending, Transaction};
use crate::context::{Context, lock};
use crate::source::Source;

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
    /// False if only DDL and the bounds of transactions are wanted.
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

pub(crate) fn table_name(map: &TableMap<'_>, context: &Context) -> TableName {
    context.server.dialect.table_name(&String::from_utf8_lossy(map.db), &String::from_utf8_lossy(map.table))
}

/// One event, and where it lies. Those inside a compressed transaction lie where that does.
#[derive(Clone, Copy)]
struct PlacedEvent<'a> {
    header: &'a Header,
    bytes: &'a [u8],
    batch: &'a EventBatch,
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

    /// Call it once other tables are wanted.
    pub fn forget_tables(&mut self) {
        self.names.clear();
    }

    pub fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    /// Where the open transaction began.
    pub fn open_since(&self) -> Option<&Position> {
        self.open.as_ref().map(|open| &open.start)
    }

    pub fn push(
        &mut self,
        batch: &EventBatch,
        frame: &Frame,
        source: &mut dyn Source,
    ) -> Result<Option<Step>> {
        // A server that crashed can leave half a transaction, never committed, at the end of a file.
        self.open.take_if(|open| open.start.file != batch.end.file);
        self.event(PlacedEvent { header: &frame.header, bytes: batch.event(frame), batch, frame }, source)
            .map_err(|error| {
                if error.is_retryable() {
                    error
                } else {
                    error.at(format_args!("at {}:{}", batch.end.file, frame.start()))
                }
            })
    }

    fn begin(&mut self, at: PlacedEvent<'_>, start: TransactionStart) -> &mut Transaction {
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
            body: Body::default(),
            has_commit_time: start.commit_time.is_some(),
            has_original_time: start.commit_time.is_some() && !start.is_local_time,
            began: None,
            has_begun: start.begins,
        })
    }

    fn inside(&mut self) -> Result<&mut Transaction, Malformed> {
        self.open.as_mut().ok_or(Malformed("it lies outside any transaction"))
    }

    fn end(&mut self, at: PlacedEvent<'_>, ending: Ending) -> Result<Option<Step>> {
        let mut transaction = self.open.take().ok_or(Malformed("it ends a transaction that never began"))?;
        transaction.end = at.frame.end;
        transaction.ending = ending;
        if !transaction.has_commit_time {
            transaction.time = i64::from(at.header.timestamp) * MICROS;
        }
        self.ids.clear();
        self.savepoints.clear();
        Ok(Some(Step::Transaction(transaction)))
    }

    fn event(&mut self, at: PlacedEvent<'_>, source: &mut dyn Source) -> Result<Option<Step>> {
        let event = Event::parse(at.header, at.bytes)?;
        let folder = &source.context().folder;
        let in_memory = source.context().limits.spool_bytes;
        let mut place = at.frame.start();
        if let Some(numbering) = &mut self.numbering {
            numbering.is_found |= place == numbering.from;
            numbering.last += u64::from(place >= numbering.from && !matches!(event, Event::Payload { .. }));
            place = numbering.last;
        }
        match event {
            Event::Start(_) if self.open.is_some() => {
                return Err(Malformed("it begins a transaction before the last one has ended").into());
            }
            Event::Start(start) => drop(self.begin(at, start)),
            Event::PreviousGtids(set) => return Ok(Some(Step::PreviousGtids(set))),
            Event::Query(query) | Event::LoadData(query) => return self.statement(at, &query, source),
            Event::TableMap(map) => {
                let captured = self.keeps_rows && self.captures(&map, source.context());
                self.ids.insert(map.table_id, captured);
                if let Some(open) = &mut self.open {
                    open.began.get_or_insert(at.header.timestamp);
                }
                if captured {
                    self.inside()?.body.events.push(folder, in_memory, place, at.bytes)?;
                }
            }
            Event::Rows(rows) => match self.ids.get(&rows.table_id) {
                Some(true) => match &at.frame.spool {
                    Some(file) if at.frame.header.has_rows() => {
                        self.inside()?.body.events.push_file(folder, place, file)?
                    }
                    _ => self.inside()?.body.events.push(folder, in_memory, place, at.bytes)?,
                },
                None if !rows.data()?.is_empty() => {
                    return Err(Malformed("its rows have no table map").into());
                }
                _ => {}
            },
            Event::RowsQuery(_) if self.keeps_queries => {
                self.inside()?.body.events.push(folder, in_memory, place, at.bytes)?
            }
            Event::Commit(xid) => {
                if let Some(open) = &mut self.open {
                    open.xid = Some(xid);
                }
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
                return self.defect(at, defect);
            }
            Event::Unknown => {
                let defect =
                    format!("it has an event of type {}, which this version does not know", at.header.code);
                return self.defect(at, defect);
            }
            Event::Inert | Event::RowsQuery(_) => {}
        }
        Ok(None)
    }

    fn defect(&mut self, at: PlacedEvent<'_>, defect: String) -> Result<Option<Step>> {
        let open = self.begin(at, TransactionStart::default());
        open.body.defect.get_or_insert(defect);
        if open.has_begun { Ok(None) } else { self.end(at, Ending::Commit) }
    }

    fn captures(&mut self, map: &TableMap<'_>, context: &Context) -> bool {
        if let Some(&captured) = self.names.get(map.names) {
            return captured;
        }
        if self.names.len() >= 100_000 {
            self.names.clear();
        }
        let name = table_name(map, context);
        if context.filter.leaves_out_working_table(&name) {
            context.log_working_table(&name);
        }
        *self
            .names
            .entry(map.names.to_vec())
            .or_insert(context.captures(&name) || lock(&context.parents).contains(&name))
    }

    fn statement(
        &mut self,
        at: PlacedEvent<'_>,
        query: &Query<'_>,
        source: &mut dyn Source,
    ) -> Result<Option<Step>> {
        let open = self.begin(at, TransactionStart::default());
        open.thread = Some(query.thread);
        if *query.sql == *b"BEGIN" {
            open.has_begun = true;
            return Ok(None);
        }
        let context = source.context().clone();
        let mut logged = Logged::read(query, open.has_begun, &context.server.dialect, source)?;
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
                let size = open.body.events.size();
                self.savepoints.set(name, size);
            }
            Statement::RollbackTo(name) => {
                let size = self.savepoints.roll_back_to(&name);
                self.inside()?.body.events.truncate(size);
            }
            Statement::Dml(dml) => {
                open.body.dml.insert(dml);
                open.body.has_unlisted_databases |= logged.session.databases.is_none();
                open.body.databases.extend(
                    logged.session.databases.iter().flatten().map(|db| context.server.dialect.fold(db)),
                );
                open.body.calls.extend(logged.calls);
            }
            Statement::Ddl(_) => open.statements.push(logged),
            Statement::Other => {}
        }
        if self.inside()?.has_begun { Ok(None) } else { self.end(at, Ending::Commit) }
    }

    /// Inflates a compressed transaction one event at a time.
    fn payload(
        &mut self,
        at: PlacedEvent<'_>,
        compressed: bool,
        offset: usize,
        source: &mut dyn Source,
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
        let mut bytes = Vec::new();
        let mut step = None;
        while !events.fill_buf().map_err(failed)?.is_empty() {
            bytes.resize(HEADER_SIZE, 0);
            events.read_exact(&mut bytes).map_err(failed)?;
            let header = Header::parse(&bytes)?;
            let rest = u64::from(header.size).saturating_sub(HEADER_SIZE as u64);
            events.by_ref().take(rest).read_to_end(&mut bytes).map_err(failed)?;
            if bytes.len() != header.size as usize || step.is_some() {
                return Err(Malformed("its compressed events are not one whole transaction").into());
            }
            step = self.event(PlacedEvent { header: &header, bytes: &bytes, ..at }, source)?;
        }
        Ok(step)
    }
}
