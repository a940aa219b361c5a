//! Turns the place at which another program stopped into a checkpoint's.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_binlog::DumpFrom;
use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::event::{Event, Header};
use tailrace_model::{Change, Key, Position, Result, RowBuf, TableName};
use tailrace_state::{Partial, Resume};

use super::find::{find, require_position, unusable};
use crate::log::{ChangeDecoder, Ending, Numbering, Scan, Transaction, table_name};
use crate::settings::Handover;
use crate::source::Source;

/// A transaction of which some rows have been sent, with its events under their numbers.
pub(super) struct Cut {
    transaction: Transaction,
    tables: BTreeSet<TableName>,
}

/// The images of the last row that has been sent, with its table.
pub(super) type LastRow = (TableName, [Option<RowBuf>; 2]);

/// Debezium does not know an XA transaction for one. There its position is the end of the event whose rows it counts, and this
/// makes that the event's start.
pub(super) fn exact(source: &mut dyn Source, handover: &Handover) -> Result<Handover> {
    let mut handover = handover.clone();
    let position = handover.position.clone();
    if handover.events > 0 || handover.rows == 0 {
        return Ok(handover);
    }
    require_position(source, &position)?;
    let start =
        find(source, &position.file, |transaction| Ok(transaction.end_position() > position))?.position;
    let found = transaction_at(source, &start)?;
    if let Some(transaction) = found.filter(|found| matches!(found.ending, Ending::Prepare(_))) {
        transaction.body.events.replay(|offset, bytes| {
            if offset < position.offset
                && matches!(Event::parse(&Header::parse(&bytes)?, &bytes)?, Event::Rows(_))
            {
                handover.position.offset = offset;
            }
            Ok(())
        })?;
    }
    Ok(handover)
}

fn transaction_at(source: &mut dyn Source, start: &Position) -> Result<Option<Transaction>> {
    let head = source.head()?;
    Scan::open(source, DumpFrom::Position(start), &head, true)?.next_transaction(source)
}

/// The XA transactions that are prepared at a position. The other programs send their rows then, and not at the commit. It
/// looks in that position's file and in the one before it.
pub(super) fn prepared_at(source: &mut dyn Source, position: &Position) -> Result<Vec<Partial>> {
    let earlier = source.files()?.into_iter().take_while(|end| end.file != position.file).last();
    let from = Position::start_of(&earlier.as_ref().unwrap_or(position).file);
    let mut scan = Scan::open(source, DumpFrom::Position(&from), position, false)?;
    let mut open = BTreeMap::new();
    while let Some(transaction) = scan.next_transaction(source)? {
        if let Ending::Prepare(xid) = &transaction.ending {
            open.insert(xid.to_string(), transaction.start);
        } else if let Some(xid) = transaction.settles() {
            open.remove(&xid);
        }
    }
    let context = source.context().clone();
    let mut all = Vec::new();
    for (xid, start) in open {
        let Some(transaction) = transaction_at(source, &start)? else { continue };
        let rows = transaction
            .mapped_tables(|map| table_name(map, &context))?
            .into_iter()
            .map(|name| (name, u64::MAX));
        all.push(Partial { transaction: xid, rows: rows.collect(), ..Partial::default() });
    }
    Ok(all)
}

/// The start of the first transaction that has not been sent whole.
pub(super) fn point(source: &mut dyn Source, handover: &Handover) -> Result<(Resume, Option<Cut>)> {
    let Handover { position, events, rows, gtids } = handover;
    require_position(source, position)?;
    let mut resume = find(source, &position.file, |transaction| Ok(transaction.end_position() > *position))?;
    let head = source.head()?;
    let until = if resume.position <= *position { &head } else { &resume.position };
    let mut scan = Scan::open(source, DumpFrom::Position(&resume.position), until, true)?;
    scan.assembler.numbering = Some(Numbering { from: position.offset, is_found: false, last: 0 });
    let found = scan.next_transaction(source)?.filter(|transaction| transaction.start <= *position);
    let foreign = |sign: String| unusable(format_args!("{sign}, so the position is from another server"));
    let mut passed = resume.gtids.clone();
    if let Some(gtid) = found.as_ref().and_then(|transaction| transaction.gtid.as_ref()) {
        passed.insert(gtid);
    }
    let lacking = gtids.minus(&passed);
    if !lacking.is_empty() {
        return Err(foreign(format!("{lacking} does not come before {position}")));
    }
    let Some((transaction, numbering)) = found.zip(scan.assembler.numbering) else {
        return if *rows == 0 { Ok((resume, None)) } else { Err(foreign(format!("{position} has no rows"))) };
    };
    if !numbering.is_found {
        return Err(foreign(format!("no event begins at {position}")));
    }
    let mut names = BTreeMap::new();
    let mut tables = BTreeSet::new();
    let mut has_more = false;
    transaction.body.events.replay(|number, bytes| {
        match Event::parse(&Header::parse(&bytes)?, &bytes)? {
            Event::TableMap(map) => drop(names.insert(map.table_id, table_name(&map, source.context()))),
            Event::Rows(event) => {
                if number <= *events || number - 1 == *events && *rows > 0 {
                    tables.extend(names.get(&event.table_id).cloned());
                }
                has_more |= number > *events;
            }
            _ => {}
        }
        Ok(())
    })?;
    if *events >= numbering.last || !tables.is_empty() && !has_more {
        resume.position = transaction.end_position();
        resume.gtids = passed;
        return Ok((resume, None));
    }
    Ok((resume, (!tables.is_empty()).then_some(Cut { transaction, tables })))
}

impl Cut {
    pub fn is_prepared(&self) -> bool {
        matches!(self.transaction.ending, Ending::Prepare(_))
    }

    /// Counts the rows that have been sent, which takes their tables' definitions.
    pub fn count(
        self,
        source: &mut dyn Source,
        handover: &Handover,
        catalog: &Catalog,
    ) -> Result<(Partial, Option<LastRow>)> {
        let changed = |name: &TableName| {
            unusable(format_args!("it is among rows of `{name}`, and DDL has changed that table since")).fix(
                "let the other program go on until it has sent a later change, and import its position again",
            )
        };
        let known = |name| catalog.table(name).cloned().ok_or_else(|| changed(name));
        let tables: Vec<_> = self.tables.iter().map(known).collect::<Result<_>>()?;
        let mut decoder = ChangeDecoder::new(tables.clone());
        let mut counts = vec![(0, 0); tables.len()];
        let mut left = handover.rows;
        let mut last = None;
        decoder.decode(&self.transaction, source, &mut |at, change, origin| {
            let is_in_cut = origin.offset > handover.events;
            if is_in_cut && (left == 0 || origin.offset - 1 > handover.events) {
                return Ok(());
            }
            left -= u64::from(is_in_cut);
            if is_in_cut && left == 0 {
                last = Some((tables[at].name.clone(), change.images().map(|row| row.map(|row| row.to_buf()))));
            }
            let key = tables[at].key();
            let is_split = matches!(change, Change::Update { before, after } if Key::of(before, &key) != Key::of(after, &key));
            counts[at] = (counts[at].0 + 1, counts[at].1 + 1 + u64::from(is_split));
            Ok(())
        })?;
        if let Some(&at) = decoder.altered.first() {
            return Err(changed(&tables[at].name));
        }
        let (rows, records) = self
            .tables
            .into_iter()
            .zip(counts)
            .map(|(name, (rows, records))| ((name.clone(), rows), (name, records)))
            .unzip();
        let transaction = match &self.transaction.ending {
            Ending::Prepare(xid) => xid.to_string(),
            _ => self.transaction.name(),
        };
        Ok((Partial { transaction, rows, records, ..Partial::default() }, last))
    }
}
