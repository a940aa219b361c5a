//! The committed changes to some tables in a stretch of the binlog, beside the stream.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tailrace_binlog::ddl::{Ddl, Dml, Statement};
use tailrace_binlog::event::{Event, Header, Layout};
use tailrace_binlog::row::{Note, RowDecoder, Scratch, mismatch};
use tailrace_model::{Change, Origin, Position, Result, RowBuf, Table, is_system_database};
use tailrace_mysql::DumpFrom;

use crate::prepared::Prepared;
use crate::scan::scan;
use crate::source::Source;
use crate::stream::origin;
use crate::transaction::{Ending, Step, Transaction, table_name};

/// Takes the table's index.
type Take<'a> = dyn FnMut(usize, Change<'_>, &Origin<'_>) -> Result<()> + 'a;

/// What a stretch of the binlog has besides row events.
pub(crate) struct Unlogged {
    /// The indexes of the tables that DDL or a statement has changed. Their changes end there.
    pub altered: HashSet<usize>,
    /// Some other table was written to by a statement, which may have set off triggers.
    pub has_other_statements: bool,
}

pub(crate) fn read_changes(
    mut source: Source,
    tables: &[Arc<Table>],
    range: (DumpFrom<'_>, &Position),
    take: &mut Take<'_>,
) -> Result<Unlogged> {
    let mut reader = Reader::new(source.twin()?, tables);
    let mut prepared = Prepared::default();
    scan(&mut source, range, true, |step| {
        let Step::Transaction(mut transaction) = step else { return Ok(true) };
        match transaction.ending.clone() {
            Ending::Prepare(xid) => prepared.hold(xid, transaction)?,
            Ending::XaRollback(xid) => prepared.forget(&xid),
            Ending::Rollback => {}
            Ending::Commit => reader.transaction(&transaction, take)?,
            Ending::XaCommit(xid) => {
                match prepared.take(&mut reader.source, &xid, &transaction.start)? {
                    Some(prepare) => (transaction.events, transaction.dml) = (prepare.events, prepare.dml),
                    None => reader.altered.extend(0..tables.len()),
                }
                reader.transaction(&transaction, take)?;
            }
        }
        Ok(true)
    })?;
    Ok(Unlogged { altered: reader.altered, has_other_statements: reader.has_other_statements })
}

pub(crate) struct Reader<'a> {
    source: Source,
    tables: &'a [Arc<Table>],
    /// By the names and columns of a table map. `None` for other tables.
    decoders: HashMap<Vec<u8>, Option<Arc<(usize, RowDecoder)>>>,
    pub altered: HashSet<usize>,
    has_other_statements: bool,
    buffers: ([RowBuf; 2], Scratch),
}

impl<'a> Reader<'a> {
    pub fn new(source: Source, tables: &'a [Arc<Table>]) -> Self {
        Self {
            source,
            tables,
            decoders: HashMap::new(),
            altered: HashSet::new(),
            has_other_statements: false,
            buffers: Default::default(),
        }
    }

    pub fn transaction(&mut self, transaction: &Transaction, take: &mut Take<'_>) -> Result<()> {
        let mut alter = |is_named: &dyn Fn(&Table) -> bool| {
            self.altered.extend((0..self.tables.len()).filter(|&at| is_named(&self.tables[at])));
        };
        for logged in &transaction.statements {
            let Statement::Ddl(ddl) = &logged.statement else { continue };
            let names = if let Ddl::Truncate(name) = ddl { vec![name] } else { ddl.tables() };
            alter(&|table| names.contains(&&table.name) || ddl.emptied_database() == Some(&table.name.db));
        }
        for dml in &transaction.dml {
            let names = match dml {
                Dml::Table(name) | Dml::DeleteAll(name) => std::slice::from_ref(name),
                Dml::Join(names) => names,
                Dml::Anything => &[],
            };
            alter(&|table| *dml == Dml::Anything || names.contains(&table.name));
            self.has_other_statements |= names.iter().any(|name| !is_system_database(&name.db));
        }
        if transaction.defect.is_some() {
            alter(&|_| true);
        }
        let mut maps = HashMap::new();
        transaction.events.replay(|offset, bytes| {
            match Event::parse(&Header::parse(&bytes)?, &bytes)? {
                Event::TableMap(map) => {
                    let key = [map.names, map.columns].concat();
                    if !self.decoders.contains_key(&key) {
                        let decoder = self.decoder(&table_name(&map, &self.source), map.columns)?;
                        self.decoders.insert(key.clone(), decoder.map(Arc::new));
                    }
                    maps.insert(map.table_id, self.decoders[&key].clone());
                }
                Event::Rows(rows) => {
                    let Some((at, decoder)) = maps.get(&rows.table_id).and_then(Option::as_deref) else {
                        return Ok(());
                    };
                    let (data, origin, (images, scratch)) =
                        (rows.data()?, origin(transaction, offset), &mut self.buffers);
                    let mut cursor = decoder.rows(&rows, &data)?;
                    while !self.altered.contains(at) && cursor.next(images, scratch)? {
                        if scratch
                            .notes
                            .iter()
                            .any(|(_, note)| matches!(note, Note::UnknownLabel | Note::UnsureLabel(_)))
                        {
                            self.altered.insert(*at);
                            break;
                        }
                        take(*at, rows.kind.change(images), &origin)?;
                    }
                }
                _ => {}
            }
            Ok(())
        })
    }

    fn decoder(
        &mut self,
        name: &tailrace_model::TableName,
        columns: &[u8],
    ) -> Result<Option<(usize, RowDecoder)>> {
        let Some(at) = self.tables.iter().position(|table| table.name == *name) else { return Ok(None) };
        let server = self.source.server.clone();
        let layout = Layout::parse(columns, server.dialect.mariadb)?;
        if mismatch(&self.tables[at], &layout, &server.dialect).is_some() {
            self.altered.insert(at);
            return Ok(None);
        }
        Ok(Some((
            at,
            RowDecoder::new(self.tables[at].clone(), &layout, &server.dialect, &mut self.source.charsets())?,
        )))
    }
}
