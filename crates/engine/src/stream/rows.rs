//! A committed transaction's rows, from event bytes to messages.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use tailrace_binlog::Malformed;
use tailrace_binlog::event::{Event, Header, Rows, RowsKind};
use tailrace_binlog::row::{Note, Scratch};
use tailrace_format::{Envelope, Place};
use tailrace_model::{Error, Key, Origin, Result, RowBuf};
use tailrace_state::Partial;

use super::Stream;
use super::schemas::{Decoder, Mapped};
use super::tally::Tally;
use super::transactions::origin;
use crate::faults;
use crate::snapshot::Interest;
use crate::transaction::Transaction;

/// Reused from row to row.
#[derive(Default)]
pub(super) struct Buffers {
    images: [RowBuf; 2],
    scratch: Scratch,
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
            match Event::parse(&Header::parse(bytes)?, bytes)? {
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
                    self.publish_event(transaction, mapped, (&rows, &origin), &mut tally, &mut buffers)
                        .map_err(|error| error.of_table(&mapped.name))?;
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

    fn publish_event(
        &mut self,
        transaction: &Transaction,
        mapped: &Mapped,
        (rows, origin): (&Rows<'_>, &Origin<'_>),
        Tally { tables, total }: &mut Tally,
        Buffers { images, scratch }: &mut Buffers,
    ) -> Result<()> {
        let interest = self.interest(&mapped.name);
        if interest == Interest::Ignore {
            return Ok(());
        }
        let (data, count) = (rows.data()?, tables.entry(mapped.name.clone()).or_default());
        let mut published = 0;
        // A label that turns out to be misprinted starts the event over with a new decoder.
        'event: while let Some(decoder) = self.decoder(mapped, transaction)? {
            let Decoder { rows: reader, outlet } = &*decoder;
            let keys = || {
                let (mut cursor, columns, mut keys) =
                    (reader.rows(rows, &data)?, reader.table().key(), HashSet::new());
                let count = if matches!(rows.kind, RowsKind::Insert | RowsKind::Delete) { 1 } else { 2 };
                while cursor.next(images, scratch)? {
                    keys.extend(images[..count].iter().map(|image| Key::of(image.row(), &columns)));
                }
                Ok(keys)
            };
            let done =
                (interest == Interest::Route).then(|| self.done_keys(reader.table(), keys)).transpose()?;
            let mut cursor = reader.rows(rows, &data)?;
            self.publisher.begin(outlet, origin);
            let mut index = 0;
            while cursor
                .next(images, scratch)
                .map_err(|error| Error::from(error).at(format_args!("a row of `{}`", mapped.name)))?
            {
                index += 1;
                if index <= published {
                    continue;
                }
                for &(column, note) in &scratch.notes {
                    match note {
                        Note::LossyText => self.warn_of_lossy_text(reader.table(), column),
                        Note::UnsureLabel(label)
                            if !self.settle_label(reader.table(), column, label, transaction)? => {}
                        Note::UnsureLabel(_) => {
                            mapped.forget();
                            continue 'event;
                        }
                        Note::UnknownLabel => {
                            self.distrust(reader.table(), column, mapped, transaction)?;
                            continue 'event;
                        }
                    }
                }
                (published, count.seen) = (index, count.seen + 1);
                if count.seen <= count.done {
                    continue;
                }
                let mut change = Some(rows.kind.change(images));
                let is_skipped = change.is_some_and(|change| outlet.plan.skips(&change));
                if let (Some(done), Some(whole)) = (&done, change) {
                    change = self.route(reader.table(), whole, done)?;
                }
                if let Some(change) = change.filter(|_| !is_skipped) {
                    if *total == 0 {
                        self.publisher.transaction(origin, None)?;
                    }
                    let place = Place { row: index - 1, order: Some(count.order(*total)) };
                    count.add(self.publisher.change(outlet, change, place)?, total);
                }
            }
            break;
        }
        Ok(())
    }
}
