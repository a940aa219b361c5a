//! Goes through one transaction's events.

use std::borrow::Cow;
use std::rc::Rc;

use tailrace_binlog::Malformed;
use tailrace_binlog::event::{Event, Header};
use tailrace_binlog::row::Scratch;
use tailrace_model::{GtidSet, Origin, Result, TableName};
use tailrace_state::Partial;

use super::counts::{Counts, TableCursor};
use super::decoders::TableMaps;
use super::path::RowPath;
use crate::log::Transaction;

/// A cursor's memory is kept for the next transaction only up to this many tables.
const KEPT_TABLES: usize = 256;

/// How far a transaction has got.
pub(crate) struct TransactionCursor<'t> {
    transaction: &'t Transaction,
    /// Every transaction before it, if the envelope lists them.
    earlier: Option<GtidSet>,
    maps: TableMaps,
    /// The text of the statement whose events these are, and whether any of them has had rows.
    query: Option<String>,
    has_rows: bool,
    counts: Counts,
}

impl<'t> TransactionCursor<'t> {
    /// `done` is what was committed of it before a restart.
    pub fn new(transaction: &'t Transaction, done: Partial, path: &mut RowPath<'_, '_>) -> Self {
        let (maps, mut counts) = std::mem::take(&mut path.decoders.spare);
        for (name, rows) in done.rows {
            let at = counts.place(&Rc::new(name));
            counts.tables[at].done = rows;
        }
        for (name, records) in done.records {
            let at = counts.place(&Rc::new(name));
            counts.tables[at].records = records;
            counts.records += records;
        }
        if let Some((name, sent)) = done.unfinished {
            let at = counts.place(&Rc::new(name));
            counts.tables[at].sent = Some(sent);
        }
        let earlier =
            path.source.context().settings.format.lists_earlier_gtids().then(|| path.resume.gtids.clone());
        Self { transaction, earlier, maps, query: None, has_rows: false, counts }
    }

    /// Whether a restart would not make the last message again.
    pub fn is_last_final(&self) -> bool {
        self.counts.is_last_final
    }

    /// Each table's records. `unsent` is the table whose last one is not in a batch yet.
    fn records(&self, unsent: Option<&TableName>) -> Vec<(TableName, u64)> {
        let count = |(name, table): (&Rc<TableName>, &TableCursor)| {
            (TableName::clone(name), table.records - u64::from(unsent == Some(name)))
        };
        self.counts.iter().map(count).filter(|(_, records)| *records > 0).collect()
    }

    /// What a restart can pass over.
    pub fn partial(&self, unsent: Option<&TableName>) -> Partial {
        let rows = |(name, table): (&Rc<TableName>, &TableCursor)| {
            (
                TableName::clone(name),
                if unsent == Some(name) { table.before_last } else { table.seen.max(table.done) },
            )
        };
        Partial {
            transaction: self.transaction.name(),
            rows: self.counts.iter().map(rows).collect(),
            records: self.records(unsent),
            unfinished: self
                .counts
                .iter()
                .find_map(|(name, table)| Some((TableName::clone(name), table.sent?))),
            statements: self.transaction.statements.len() as u32,
        }
    }

    /// Takes the transaction's next event. A large one is owned.
    pub fn take_event(
        &mut self,
        offset: u64,
        bytes: Cow<'_, [u8]>,
        path: &mut RowPath<'_, '_>,
    ) -> Result<()> {
        match Event::parse(&Header::parse(&bytes)?, &bytes)? {
            Event::RowsQuery(text) => {
                self.query = Some(String::from_utf8_lossy(text).into_owned());
                self.has_rows = false;
            }
            Event::TableMap(map) => {
                // After rows, a map begins another statement.
                if self.has_rows {
                    self.query = None;
                }
                path.decoders.forget_changed(path.schemas);
                self.maps.insert(map.table_id, path.decoders.decoders.entry(&map, path.source.context()));
            }
            Event::Rows(rows) => {
                self.has_rows = true;
                let entry = self.maps.get(&rows.table_id).ok_or(Malformed("its rows have no table map"))?;
                let origin = Origin {
                    query: self.query.as_deref(),
                    earlier: self.earlier.as_ref(),
                    ..self.transaction.origin(offset)
                };
                let (counts, cascades) = (&mut self.counts, &path.router.cascades);
                if cascades.is_parent(&entry.name) || cascades.has_index(&entry.name) {
                    path.follow_cascades(self.transaction, entry, &rows, &origin, counts)?;
                }
                let is_large = matches!(bytes, Cow::Owned(_));
                let last = path
                    .publish_event(self.transaction, entry, &rows, &origin, is_large, counts)
                    .map_err(|error| error.of_table(&entry.name))?;
                drop(bytes);
                path.end_rows(self.transaction, entry, last, counts)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Call it after the transaction's last event.
    pub fn end(mut self, path: &mut RowPath<'_, '_>) -> Result<()> {
        let settings = &path.source.context().settings;
        let emitter = &mut path.router.emitter;
        emitter.end_transaction()?;
        if settings.transaction_topic.is_some()
            && (self.counts.records > 0 || settings.format.brackets_empty_transactions())
        {
            let origin = self.transaction.origin(self.transaction.start.offset);
            if self.counts.records == 0 {
                emitter.transaction_notice(&origin, None)?;
            }
            emitter.transaction_notice(&origin, Some(&self.records(None)))?;
        }
        // One huge row must not hold its memory for good.
        if path.decoders.images[0].size() >= 1 << 20 {
            path.decoders.images = Default::default();
            path.decoders.scratch = Scratch::default();
        }
        path.decoders.printed.clear();
        path.decoders.printed.shrink_to(1 << 20);
        // Clearing a map takes time by its capacity.
        if self.maps.capacity().max(self.counts.places.capacity()) <= KEPT_TABLES {
            self.maps.clear();
            self.counts.places.clear();
            self.counts.tables.clear();
            path.decoders.spare = (self.maps, Counts { records: 0, is_last_final: false, ..self.counts });
        }
        Ok(())
    }
}
