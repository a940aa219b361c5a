//! The committed changes to some tables in a stretch of the binlog, beside the stream.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tailrace_binlog::DumpFrom;
use tailrace_binlog::ddl::{Ddl, Dml, Statement};
use tailrace_binlog::event::{Event, Header, Layout, TableMap};
use tailrace_binlog::row::{Note, RowDecoder, Scratch, mismatch};
use tailrace_model::{Change, Origin, Position, Result, RowBuf, Table, is_system_database};

use super::assembler::table_name;
use super::scan::Scan;
use super::transaction::Transaction;
use super::xa::XaFold;
use crate::source::Source;

/// Takes the table's index.
type Take<'a> = dyn FnMut(usize, Change<'_>, &Origin<'_>) -> Result<()> + 'a;

/// Decodes rows by definitions that stay as they are. It follows no DDL.
pub struct ChangeDecoder {
    tables: Vec<Arc<Table>>,
    /// Each table's index and decoder, by the names and columns of a table map. `None` for other tables.
    decoders: HashMap<Vec<u8>, Option<Arc<(usize, RowDecoder)>>>,
    images: [RowBuf; 2],
    scratch: Scratch,
    /// The indexes of the tables that DDL or a statement has changed. Their changes end there.
    pub altered: BTreeSet<usize>,
    /// Some table was written to by a statement, which may have set off triggers.
    pub has_statements: bool,
    /// The definitions have the DDL of the next transaction already.
    pub is_after_ddl: bool,
    /// A TRUNCATE does not count as altering.
    pub ignores_truncates: bool,
}

impl ChangeDecoder {
    pub fn new(tables: Vec<Arc<Table>>) -> Self {
        Self {
            tables,
            decoders: HashMap::new(),
            images: Default::default(),
            scratch: Scratch::default(),
            altered: BTreeSet::new(),
            has_statements: false,
            is_after_ddl: false,
            ignores_truncates: false,
        }
    }

    pub fn read(
        &mut self,
        source: &mut dyn Source,
        from: DumpFrom<'_>,
        until: &Position,
        take: &mut Take<'_>,
    ) -> Result<()> {
        let mut scan = Scan::open(source, from, until, true)?;
        let mut xa = XaFold::default();
        while let Some(mut transaction) = scan.next_transaction(source)? {
            xa.resolve(&mut transaction, source)?;
            self.decode(&transaction, source, take)?;
        }
        Ok(())
    }

    fn note_unlogged_changes(&mut self, transaction: &Transaction) {
        let mut alter = |is_named: &dyn Fn(&Table) -> bool| {
            self.altered.extend((0..self.tables.len()).filter(|&at| is_named(&self.tables[at])));
        };
        let is_followed = std::mem::take(&mut self.is_after_ddl);
        for logged in &transaction.statements {
            let Statement::Ddl(ddl) = &logged.statement else { continue };
            if is_followed || self.ignores_truncates && matches!(ddl, Ddl::Truncate(_)) {
                continue;
            }
            alter(&|table| ddl.reaches(&table.name));
        }
        for dml in &transaction.body.dml {
            let names = match dml {
                Dml::Table(name) | Dml::DeleteAll(name) => std::slice::from_ref(name),
                Dml::Join(names) => names,
                Dml::Anything => &[],
            };
            alter(&|table| *dml == Dml::Anything || names.contains(&table.name));
            self.has_statements |= names.iter().any(|name| !is_system_database(&name.db));
        }
        if transaction.body.defect.is_some() {
            alter(&|_| true);
        }
    }

    pub(crate) fn decode(
        &mut self,
        transaction: &Transaction,
        source: &mut dyn Source,
        take: &mut Take<'_>,
    ) -> Result<()> {
        self.note_unlogged_changes(transaction);
        let mut maps = HashMap::new();
        transaction.body.events.replay(|offset, bytes| {
            match Event::parse(&Header::parse(&bytes)?, &bytes)? {
                Event::TableMap(map) => drop(maps.insert(map.table_id, self.decoder(&map, source)?)),
                Event::Rows(rows) => {
                    let Some((at, decoder)) = maps.get(&rows.table_id).and_then(Option::as_deref) else {
                        return Ok(());
                    };
                    let data = rows.data()?;
                    let mut cursor = decoder.rows(&rows, &data)?;
                    while !self.altered.contains(at) && cursor.next(&mut self.images, &mut self.scratch)? {
                        let is_doubt = |(_, note): &(usize, Note)| {
                            matches!(note, Note::UnknownLabel | Note::UnsureLabel(_))
                        };
                        if self.scratch.notes.iter().any(is_doubt) {
                            self.altered.insert(*at);
                        } else {
                            take(*at, rows.kind.change(&self.images), &transaction.origin(offset))?;
                        }
                    }
                }
                _ => {}
            }
            Ok(())
        })
    }

    fn decoder(
        &mut self,
        map: &TableMap<'_>,
        source: &mut dyn Source,
    ) -> Result<Option<Arc<(usize, RowDecoder)>>> {
        let key = [map.names, map.columns].concat();
        if let Some(known) = self.decoders.get(&key) {
            return Ok(known.clone());
        }
        let context = source.context().clone();
        let dialect = &context.server.dialect;
        let name = table_name(map, &context);
        let mut decoder = None;
        if let Some(at) = self.tables.iter().position(|table| table.name == name) {
            let layout = Layout::parse(map.columns, dialect.mariadb)?;
            if mismatch(&self.tables[at], &layout, dialect).is_some() {
                self.altered.insert(at);
            } else {
                decoder =
                    Some(Arc::new((at, context.row_decoder(self.tables[at].clone(), &layout, source)?)));
            }
        }
        self.decoders.insert(key, decoder.clone());
        Ok(decoder)
    }
}
