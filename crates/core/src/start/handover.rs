//! Turns the place at which another program stopped into a checkpoint's.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_binlog::DumpFrom;
use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::event::{Event, Header};
use tailrace_model::{Change, Key, Result, TableName};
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
    if matches!(transaction.ending, Ending::Prepare(_)) {
        tracing::warn!("{position} is in an XA transaction, all of whose rows are sent when it commits");
        return Ok((resume, None));
    }
    if *events >= numbering.last || !tables.is_empty() && !has_more {
        resume.position = transaction.end_position();
        resume.gtids = passed;
        return Ok((resume, None));
    }
    Ok((resume, (!tables.is_empty()).then_some(Cut { transaction, tables })))
}

impl Cut {
    /// Counts the rows that have been sent, which takes their tables' definitions.
    pub fn count(self, source: &mut dyn Source, handover: &Handover, catalog: &Catalog) -> Result<Partial> {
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
        decoder.decode(&self.transaction, source, &mut |at, change, origin| {
            let is_in_cut = origin.offset > handover.events;
            if is_in_cut && (left == 0 || origin.offset - 1 > handover.events) {
                return Ok(());
            }
            left -= u64::from(is_in_cut);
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
        Ok(Partial { transaction: self.transaction.name(), rows, records, statements: 0 })
    }
}
