//! A committed transaction's rows, from event bytes to messages.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use tailrace_binlog::Malformed;
use tailrace_binlog::event::{Event, Header, Rows, RowsKind};
use tailrace_binlog::row::{Note, Scratch};
use tailrace_format::{Envelope, Place};
use tailrace_model::{ColumnType, Error, Key, Origin, Result, RowBuf, Table};
use tailrace_state::Partial;

use super::Stream;
use super::schemas::{Decoder, Mapped};
use super::tally::{Count, Tally};
use super::transactions::{incomplete, origin};
use crate::faults;
use crate::snapshot::Interest;
use crate::transaction::Transaction;

/// Reused from row to row.
#[derive(Default)]
pub(super) struct Buffers {
    images: [RowBuf; 2],
    scratch: Scratch,
}

/// What the rows of one event share.
struct Group<'a> {
    decoder: Rc<Decoder>,
    kind: RowsKind,
    origin: &'a Origin<'a>,
    interest: Interest,
    /// Its keys that a first snapshot has passed.
    done: HashSet<Key>,
    /// How many of its rows have been decoded.
    rows: u32,
}

impl Stream<'_> {
    pub(super) fn publish_events(&mut self, transaction: &Transaction, done: Partial) -> Result<()> {
        let (mut buffers, mut tally) = (std::mem::take(&mut self.buffers), Tally::after(done));
        let mut maps: BTreeMap<u64, Rc<Mapped>> = BTreeMap::new();
        let mut since = self.publisher.out.bytes;
        let (mut query, mut has_rows) = (None, false);
        let earlier =
            (self.settings.format.envelope == Envelope::CanalJson).then(|| self.resume.gtids.clone());
        transaction.events.replay(|offset, bytes| {
            let is_large = matches!(bytes, Cow::Owned(_));
            match Event::parse(&Header::parse(&bytes)?, &bytes)? {
                Event::RowsQuery(text) => {
                    (query, has_rows) = (Some(String::from_utf8_lossy(text).into_owned()), false)
                }
                Event::TableMap(map) => {
                    // After rows, a map begins another statement.
                    query.take_if(|_| has_rows);
                    maps.insert(map.table_id, self.decoders.mapped(&map, &self.source));
                }
                Event::Rows(rows) => {
                    has_rows = true;
                    if self.must_split(since) && self.split(transaction, &tally)? {
                        since = self.publisher.out.bytes;
                    }
                    let mapped = maps.get(&rows.table_id).ok_or(Malformed("its rows have no table map"))?;
                    let origin = Origin {
                        query: query.as_deref(),
                        earlier: earlier.as_ref(),
                        ..origin(transaction, offset)
                    };
                    let blame = |error: Error| error.of_table(&mapped.name);
                    let event = (&rows, &origin, is_large);
                    if is_large {
                        buffers.scratch.folder = Some(self.source.folder.clone());
                    }
                    if let Some(last) = self
                        .publish_event(transaction, mapped, event, &mut tally, &mut buffers)
                        .map_err(blame)?
                    {
                        drop(bytes);
                        buffers.scratch = Scratch::default();
                        let count = tally.tables.entry(mapped.name.clone()).or_default();
                        self.publish_row(&last, &buffers.images, count, &mut tally.total).map_err(blame)?;
                        buffers = Buffers::default();
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        self.publisher.release()?;
        if self.settings.transaction_topic.is_some()
            && (tally.total > 0 || self.settings.format.like_debezium())
        {
            let origin = origin(transaction, transaction.start.offset);
            if tally.total == 0 {
                self.publisher.transaction(&origin, None)?;
            }
            self.publisher.transaction(&origin, Some(&tally.records(None)))?;
        }
        // One huge row must not hold its memory for good.
        if buffers.images[0].size() < 1 << 20 {
            self.buffers = buffers;
        }
        Ok(())
    }

    /// Commits in the middle of a transaction. Returns false if the checkpoint can't say that.
    fn split(&mut self, transaction: &Transaction, tally: &Tally) -> Result<bool> {
        let name = transaction.name();
        // After a failover, the transaction that was cut can come later than this one.
        if self.resume.partial.as_ref().is_some_and(|partial| partial.transaction != name) {
            return Ok(false);
        }
        let (held, statements) = (self.publisher.held(), transaction.statements.len() as u32);
        self.resume.partial = Some(Partial {
            transaction: name,
            rows: tally.rows(held),
            records: tally.records(held),
            statements,
        });
        self.commit_and_save()?;
        faults::point("inside-transaction");
        self.options.stop.check(std::time::Duration::ZERO)?;
        Ok(true)
    }

    /// Leaves the last row of a large event in the buffers, so that the event's memory can go before the message's
    /// is needed.
    fn publish_event<'o>(
        &mut self,
        transaction: &Transaction,
        mapped: &Mapped,
        (rows, origin, is_large): (&Rows<'_>, &'o Origin<'o>, bool),
        Tally { tables, total }: &mut Tally,
        Buffers { images, scratch }: &mut Buffers,
    ) -> Result<Option<Group<'o>>> {
        if !mapped.is_decoded() {
            self.discover(&mapped.name, &transaction.end_position())?;
        }
        if self.interest(&mapped.name) == Interest::Ignore {
            return Ok(None);
        }
        let (data, count) = (rows.data()?, tables.entry(mapped.name.clone()).or_default());
        let mut published = 0;
        // A label that turns out to be misprinted starts the event over with a new decoder.
        'event: while let Some(decoder) = self.decoder(mapped, transaction)? {
            // A definition that has just been recovered may have changed what is left to read.
            let (reader, interest) = (&decoder.rows, self.interest(&mapped.name));
            let keys = || {
                let (mut cursor, columns, mut keys) =
                    (reader.rows(rows, &data)?, reader.table().key(), HashSet::new());
                let count = if matches!(rows.kind, RowsKind::Insert | RowsKind::Delete) { 1 } else { 2 };
                // The same row fails again below, with its cause.
                while cursor.next(images, scratch).unwrap_or(false) {
                    keys.extend(images[..count].iter().map(|image| Key::of(image.row(), &columns)));
                }
                Ok(keys)
            };
            let done = match interest {
                Interest::Ignore => break,
                Interest::Route => self.done_keys(reader.table(), keys)?,
                Interest::Publish | Interest::Defer => HashSet::new(),
            };
            let mut group =
                Group { decoder: decoder.clone(), kind: rows.kind, origin, interest, done, rows: 0 };
            let mut cursor = reader.rows(rows, &data)?;
            self.publisher.begin(&decoder.outlet, origin);
            while cursor
                .next(images, scratch)
                .map_err(|fault| self.undecodable(reader.table(), fault, scratch))?
            {
                group.rows += 1;
                if group.rows <= published {
                    continue;
                }
                for &(column, note) in &scratch.notes {
                    match note {
                        Note::LossyText => self.warn_of_lossy_text(reader.table(), column),
                        Note::UnsureLabel(label) => {
                            self.settle_label(reader.table(), column, label, &transaction.end_position())?;
                            mapped.forget();
                            continue 'event;
                        }
                        Note::UnknownLabel => {
                            self.distrust(reader.table(), column, mapped, transaction)?;
                            continue 'event;
                        }
                        Note::Unreadable => {}
                    }
                }
                if is_large && cursor.has_ended() {
                    return Ok(Some(group));
                }
                published = group.rows;
                self.publish_row(&group, images, count, total)?;
            }
            break;
        }
        Ok(None)
    }

    #[inline]
    fn publish_row(
        &mut self,
        group: &Group<'_>,
        images: &[RowBuf; 2],
        count: &mut Count,
        total: &mut u64,
    ) -> Result<()> {
        count.seen += 1;
        if count.seen <= count.done {
            return Ok(());
        }
        let (Decoder { rows: reader, outlet }, whole) = (&*group.decoder, group.kind.change(images));
        let change = match group.interest {
            Interest::Route => self.route(reader.table(), whole, &group.done)?,
            Interest::Defer => return self.defer(whole, group.origin),
            Interest::Publish | Interest::Ignore => Some(whole),
        };
        if let Some(change) = change.filter(|_| !outlet.plan.skips(&whole)) {
            if *total == 0 {
                self.publisher.transaction(group.origin, None)?;
            }
            let place = Place { row: group.rows - 1, order: Some(count.order(*total)) };
            count.add(self.publisher.change(outlet, change, place)?, total);
        }
        Ok(())
    }

    #[cold]
    fn undecodable(&self, table: &Table, fault: Malformed, scratch: &Scratch) -> Error {
        let (name, dialect) = (&table.name, &self.source.server.dialect);
        match scratch
            .notes
            .iter()
            .find(|(_, note)| *note == Note::Unreadable)
            .map(|(at, _)| &table.columns[*at])
        {
            Some(column) if column.generated && column.ty == ColumnType::Json && dialect.version < 80000 => {
                incomplete(
                    format_args!(
                        "the server has logged a damaged value for the virtual JSON column `{name}`.`{}`, as early releases of \
                     MySQL 5.7 do",
                        column.name
                    ),
                    "make that column STORED, or upgrade the server; then ",
                )
            }
            Some(column) => {
                Error::from(fault).at(format_args!("the column `{}` in a row of `{name}`", column.name))
            }
            None => Error::from(fault).at(format_args!("a row of `{name}`")),
        }
    }
}
