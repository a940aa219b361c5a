//! Decodes one event's rows, and hands each to the router.

use std::rc::Rc;
use std::sync::Arc;

use tailrace_binlog::Malformed;
use tailrace_binlog::event::{Rows, RowsKind};
use tailrace_binlog::row::{Note, RowDecoder, Scratch};
use tailrace_model::{
    Change, Code, ColumnType, Encoding, Error, Key, Origin, Result, Row, RowBuf, Table, TableName,
};
use tailrace_state::Resume;

use super::counts::{Counts, Pending};
use super::decoders::{Decoder, Entry, RowDecoders};
use crate::cascade::Cascaded;
use crate::context::Context;
use crate::encode_ahead::EventImages;
use crate::log::{Transaction, incomplete};
use crate::router::{Routed, Router, Way};
use crate::schemas::Schemas;
use crate::source::Source;
use crate::table_events::TableEvents;
use crate::tables::Here;

/// The parts that a row passes.
pub(crate) struct RowPath<'a, 's> {
    pub decoders: &'a mut RowDecoders,
    pub schemas: &'a mut Schemas<'s>,
    pub router: &'a mut Router,
    pub source: &'a mut dyn Source,
    pub resume: &'a Resume,
}

/// What the rows of one event share.
pub(super) struct Group<'a> {
    decoder: Decoder,
    kind: RowsKind,
    origin: &'a Origin<'a>,
    way: Way,
    /// Its table's place in the counts.
    place: usize,
    /// How many of its rows have been decoded.
    rows: u32,
}

impl RowPath<'_, '_> {
    /// Call it once the event's own memory has gone.
    #[inline]
    pub(super) fn end_rows(
        &mut self,
        transaction: &Transaction,
        entry: &Entry,
        last: Option<Group<'_>>,
        counts: &mut Counts,
    ) -> Result<()> {
        if let Some(last) = last {
            self.decoders.scratch = Scratch::default();
            let images = std::mem::take(&mut self.decoders.images);
            publish_row(&last, last.kind.change(&images), counts, self.router, self.source)
                .map_err(|error| error.of_table(&entry.name))?;
        }
        self.apply_events(transaction, counts)
    }

    fn apply_events(&mut self, transaction: &Transaction, counts: &Counts) -> Result<()> {
        let rows = &|name: &TableName| counts.places.get(name).map_or(0, |&at| counts.tables[at].seen);
        let here = Here {
            resume: self.resume,
            is_after_ddl: !transaction.statements.is_empty(),
            origin: None,
            rows,
        };
        TableEvents { router: self.router, schemas: self.schemas, here, source: self.source }.apply()
    }

    /// `None` if the table's rows are not published.
    fn decoder(
        &mut self,
        entry: &Entry,
        transaction: &Transaction,
        counts: &Counts,
    ) -> Result<Option<Decoder>> {
        if let Some(decoder) = &*entry.decoder.borrow() {
            return Ok(Some(decoder.clone()));
        }
        if !self.source.context().captures(&entry.name) {
            return Ok(None);
        }
        let end = transaction.end_position();
        if !self.schemas.catalog.tables.contains_key(&entry.name) && !self.router.tables.is_aside(&entry.name)
        {
            self.schemas.discover_by_change(&entry.name, &end, self.source)?;
            self.apply_events(transaction, counts)?;
        }
        if self.router.ignores(&entry.name) {
            return Ok(None);
        }
        let Some(mut rows) = entry.new_decoder(self.schemas, &end, self.source)? else { return Ok(None) };
        self.apply_events(transaction, counts)?;
        let output = self.router.emitter.table_output(rows.table(), self.source)?;
        if !output.has_filter()
            && !self.source.context().sink.takes_rows
            && let Some(json) = output.plan.json_row()
        {
            rows = rows.printing(json);
        }
        let decoder = Rc::new((Arc::new(rows), output));
        entry.decoder.replace(Some(decoder.clone()));
        Ok(Some(decoder))
    }

    /// Shows an event to the indexes of foreign keys, and publishes the changes that it causes. Nothing here fails for the
    /// table's own rows: what they would have caused is then repaired.
    pub(super) fn follow_cascades(
        &mut self,
        transaction: &Transaction,
        entry: &Entry,
        rows: &Rows<'_>,
        origin: &Origin<'_>,
        counts: &mut Counts,
    ) -> Result<()> {
        let name = &*entry.name;
        let cascades = rows.checks_foreign_keys && rows.kind != RowsKind::Insert;
        if !cascades && !self.router.cascades.has_index(name) {
            return Ok(());
        }
        let mut is_whole = false;
        if let Some(reader) = self.bare_decoder(entry, transaction, counts)?
            && let Ok(data) = rows.data()
            && let Ok(mut cursor) = reader.rows(rows, &data)
        {
            let mut images = Default::default();
            let mut scratch = Scratch::default();
            is_whole = loop {
                match cursor.next(&mut images, &mut scratch) {
                    Ok(true) if scratch.notes.iter().all(|(_, note)| *note == Note::LossyText) => {}
                    outcome => break matches!(outcome, Ok(false)),
                }
                let change = rows.kind.change(&images);
                if !self.source.context().captures(name) {
                    self.router.collect(reader.table(), change, self.source)?;
                }
                for cascaded in self.router.cascade(reader.table(), change, cascades, self.source)? {
                    self.publish_cascaded(&cascaded, origin, counts)
                        .map_err(|error| error.of_table(&cascaded.table.name))?;
                }
                self.apply_events(transaction, counts)?;
            };
        }
        if !is_whole {
            self.router.cascades.drop_index(name);
            if cascades {
                self.router.cascades.miss_descendants(name, true);
            }
        }
        self.apply_events(transaction, counts)
    }

    fn bare_decoder(
        &mut self,
        entry: &Entry,
        transaction: &Transaction,
        counts: &Counts,
    ) -> Result<Option<Rc<RowDecoder>>> {
        if entry.bare_decoder.borrow().is_none() && self.schemas.catalog.tables.contains_key(&entry.name) {
            match entry.new_decoder(self.schemas, &transaction.end_position(), self.source) {
                Err(error) if error.is_retryable() || error.code() == Code::Interrupted => return Err(error),
                decoder => _ = entry.bare_decoder.replace(decoder.ok().flatten().map(Rc::new)),
            }
            self.apply_events(transaction, counts)?;
        }
        Ok(entry.bare_decoder.borrow().clone())
    }

    fn publish_cascaded(
        &mut self,
        cascaded: &Cascaded,
        origin: &Origin<'_>,
        counts: &mut Counts,
    ) -> Result<()> {
        let table = &cascaded.table;
        let mut change = cascaded.change();
        let context = self.source.context();
        if !context.captures(&table.name) || !context.publishes_unlogged(&table.name) {
            return self.router.collect(table, change, self.source);
        }
        let keys =
            || Ok(change.images().into_iter().flatten().map(|row| Key::of(row, &table.key())).collect());
        let Some(way) = self.router.way(table, keys, self.source)? else { return Ok(()) };
        let output = &self.decoders.child_output(table, &mut self.router.emitter, self.source)?;
        let routed = self.router.route(&way, output, &mut change, origin, true, self.source)?;
        self.router.emitter.begin(output, origin);
        let at = counts.place(&Rc::new(table.name.clone()));
        counts.is_last_final |=
            counts.publish(at, routed, Pending { output, change: &change, origin, row: 0 }, self.router)?;
        Ok(())
    }

    /// Leaves the last row of a large event for [`Self::end_rows`], so that the event's memory can go before the
    /// message's is needed.
    pub(super) fn publish_event<'o>(
        &mut self,
        transaction: &Transaction,
        entry: &Entry,
        rows: &Rows<'_>,
        origin: &'o Origin<'o>,
        is_large: bool,
        counts: &mut Counts,
    ) -> Result<Option<Group<'o>>> {
        let place = counts.place(&entry.name);
        let mut published = 0;
        // A label that turns out to be misprinted starts the event over with a new decoder.
        'event: while let Some(decoder) = self.decoder(entry, transaction, counts)? {
            let (reader, output) = &*decoder;
            let table = reader.table();
            let data = rows.data()?;
            let RowDecoders { images, printed, scratch, encoded, .. } = &mut *self.decoders;
            if is_large {
                scratch.folder = Some(self.source.context().folder.clone());
            }
            let keys = || keys_of(reader, rows, &data, images, scratch);
            let Some(way) = self.router.way(table, keys, self.source)? else { break };
            let mut group = Group { decoder: decoder.clone(), kind: rows.kind, origin, way, place, rows: 0 };
            let mut cursor = reader.rows(rows, &data)?;
            self.router.emitter.begin(output, origin);
            let takes_printed = self.router.only_publishes(&group.way, &table.name);
            if let Some(encoded) = encoded
                && (takes_printed || !reader.prints())
                && let Some(images) =
                    encoded.find(transaction, origin.offset, rows.table_id, reader, &output.plan)
            {
                return publish_encoded(group, &images, counts, self.router, self.source).map(|()| None);
            }
            let write = output.plan.member_writer();
            while takes_printed && group.rows == published && !cursor.has_ended() {
                let values = &mut images[0];
                values.clear();
                printed.clear();
                scratch.upcoming = Some(self.router.emitter.batcher.upcoming());
                let Some(places) = cursor.print(values, printed, scratch, &write) else { break };
                let [first, second] = places
                    .map(|place| (values.slice(place.values), output.plan.encoding(&printed[place.bytes])));
                publish_images(&mut group, [&first, &second], counts, self.router, self.source)?;
                published = group.rows;
            }
            while cursor
                .next(images, scratch)
                .map_err(|fault| undecodable(table, fault, scratch, self.source.context()))?
            {
                group.rows += 1;
                if group.rows <= published {
                    continue;
                }
                for &(column, note) in &scratch.notes {
                    let end = transaction.end_position();
                    match note {
                        Note::Unreadable => continue,
                        Note::LossyText => {
                            self.source.context().warn_of_lossy_text(table, column);
                            continue;
                        }
                        Note::UnsureLabel(label) => {
                            self.schemas.resolve_label(table, column, label, &end, self.source)?
                        }
                        Note::UnknownLabel => {
                            entry.reload_definition(table, column, self.schemas, &end, self.source)?
                        }
                    }
                    entry.decoder.take();
                    continue 'event;
                }
                if is_large && cursor.has_ended() {
                    return Ok(Some(group));
                }
                published = group.rows;
                publish_row(&group, rows.kind.change(images), counts, self.router, self.source)?;
            }
            break;
        }
        Ok(None)
    }
}

/// The keys of all row images of an event.
fn keys_of(
    reader: &RowDecoder,
    rows: &Rows<'_>,
    data: &[u8],
    images: &mut [RowBuf; 2],
    scratch: &mut Scratch,
) -> Result<Vec<Key>> {
    let columns = reader.table().key();
    let mut cursor = reader.rows(rows, data)?;
    let mut keys = Vec::new();
    // A row that can't be decoded fails again when it is published, with its cause.
    while cursor.next(images, scratch).unwrap_or(false) {
        keys.extend(
            rows.kind.change(images).images().into_iter().flatten().map(|row| Key::of(row, &columns)),
        );
    }
    keys.dedup();
    Ok(keys)
}

/// Publishes the rows of an event that another thread has decoded and encoded.
#[inline(never)]
fn publish_encoded(
    mut group: Group<'_>,
    images: &EventImages<'_>,
    counts: &mut Counts,
    router: &mut Router,
    source: &mut dyn Source,
) -> Result<()> {
    source.context().observer.failpoint("encoded-ahead")?;
    let mut images = images.iter();
    while let Some(first) = images.next() {
        let second = if group.kind.has_two_images() { images.next() } else { None }.unwrap_or(first);
        publish_images(&mut group, [&first, &second], counts, router, source)?;
    }
    Ok(())
}

/// Publishes the group's next row, which has been encoded.
#[inline(always)]
fn publish_images(
    group: &mut Group<'_>,
    images: [&(Row<'_>, Encoding<'_>); 2],
    counts: &mut Counts,
    router: &mut Router,
    source: &mut dyn Source,
) -> Result<()> {
    let [first, second] = images.map(|(row, encoding)| row.with_encoding(Some(encoding)));
    group.rows += 1;
    publish_row(group, group.kind.change_of(first, second), counts, router, source)
}

#[inline(always)]
fn publish_row(
    group: &Group<'_>,
    mut change: Change<'_>,
    counts: &mut Counts,
    router: &mut Router,
    source: &mut dyn Source,
) -> Result<()> {
    let table = &mut counts.tables[group.place];
    table.seen += 1;
    let mut sent = 0;
    if table.seen <= table.done {
        let Some(count) = table.sent.take_if(|_| table.seen == table.done) else { return Ok(()) };
        sent = count;
    }
    let output = &group.decoder.1;
    let routed = router.route(&group.way, output, &mut change, group.origin, false, source)?;
    if sent > 0 && matches!(routed, Routed::Change) {
        router.emitter.sent_before = sent;
    }
    if counts.publish(
        group.place,
        routed,
        Pending { output, change: &change, origin: group.origin, row: group.rows - 1 },
        router,
    )? {
        let table = &mut counts.tables[group.place];
        table.before_last = table.seen - 1;
        counts.is_last_final = output.plan.projection().is_outbox();
    } else if let Way::Early(..) = group.way {
        counts.is_last_final = true;
    }
    Ok(())
}

#[cold]
fn undecodable(table: &Table, fault: Malformed, scratch: &Scratch, context: &Context) -> Error {
    let name = &table.name;
    let unreadable = scratch.notes.iter().find(|(_, note)| *note == Note::Unreadable);
    match unreadable.map(|(at, _)| &table.columns[*at]) {
        Some(column)
            if column.generated
                && column.ty == ColumnType::Json
                && context.server.dialect.version < 80000 =>
        {
            let cause = format!(
                "the server has logged a damaged value for the virtual JSON column `{name}`.`{}`, as early releases of MySQL \
                 5.7 do",
                column.name
            );
            incomplete(cause, "make that column STORED, or upgrade the server; then ")
        }
        Some(column) => {
            Error::from(fault).at(format_args!("the column `{}` in a row of `{name}`", column.name))
        }
        None => Error::from(fault).at(format_args!("a row of `{name}`")),
    }
}
