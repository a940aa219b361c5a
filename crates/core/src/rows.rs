//! A committed transaction's rows, from event bytes to the router.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_binlog::Malformed;
use tailrace_binlog::event::{Event, Header, Rows, RowsKind};
use tailrace_binlog::row::{Note, RowDecoder, Scratch};
use tailrace_format::{Order, Place};
use tailrace_model::{ColumnType, Error, GtidSet, Key, Origin, Result, RowBuf, Table, TableName};
use tailrace_state::{Partial, Resume};

use crate::context::Context;
use crate::emit::TableOutput;
use crate::log::{Transaction, incomplete};
use crate::router::{Router, Way};
use crate::schemas::{Decoders, Schemas, TableMapEntry};
use crate::source::Source;

type Entry = TableMapEntry<Rc<TableOutput>>;
type Decoder = Rc<(RowDecoder, Rc<TableOutput>)>;

/// What lasts from one transaction to the next.
pub(crate) struct RowDecoders {
    decoders: Decoders<Rc<TableOutput>>,
    images: [RowBuf; 2],
    scratch: Scratch,
}

impl RowDecoders {
    pub fn new() -> Self {
        Self { decoders: Decoders::new(), images: Default::default(), scratch: Scratch::default() }
    }

    pub fn forget_changed(&mut self, schemas: &mut Schemas<'_>) {
        for name in schemas.changed.drain(..) {
            self.decoders.forget(&name);
        }
    }
}

/// How far a transaction has got with one table.
#[derive(Default)]
struct TableCursor {
    seen: u64,
    /// Rows that were committed before a restart.
    done: u64,
    records: u64,
    /// The rows before the last that made a record.
    before_last: u64,
}

/// How far a transaction has got.
pub(crate) struct TransactionCursor<'t> {
    transaction: &'t Transaction,
    /// Every transaction before it, if the envelope lists them.
    earlier: Option<GtidSet>,
    maps: BTreeMap<u64, Rc<Entry>>,
    /// The text of the statement whose events these are, and whether any of them has had rows.
    query: Option<String>,
    has_rows: bool,
    tables: BTreeMap<Rc<TableName>, TableCursor>,
    /// The records of all tables.
    records: u64,
}

/// The parts that a row passes.
pub(crate) struct RowPath<'a, 's> {
    pub decoders: &'a mut RowDecoders,
    pub schemas: &'a mut Schemas<'s>,
    pub router: &'a mut Router,
    pub source: &'a mut dyn Source,
    pub resume: &'a Resume,
}

/// What the rows of one event share.
struct Group<'a> {
    decoder: Decoder,
    kind: RowsKind,
    origin: &'a Origin<'a>,
    way: Way,
    /// How many of its rows have been decoded.
    rows: u32,
}

/// The counts that one table's rows move on.
struct Counts<'a> {
    table: &'a mut TableCursor,
    records: &'a mut u64,
}

impl<'t> TransactionCursor<'t> {
    /// `done` is what was committed of it before a restart.
    pub fn new(transaction: &'t Transaction, done: Partial, resume: &Resume, context: &Context) -> Self {
        let mut tables = BTreeMap::<_, TableCursor>::new();
        let total = done.records.iter().map(|(_, records)| records).sum();
        for (name, rows) in done.rows {
            tables.entry(Rc::new(name)).or_default().done = rows;
        }
        for (name, records) in done.records {
            tables.entry(Rc::new(name)).or_default().records = records;
        }
        let earlier = context.settings.format.lists_earlier_gtids().then(|| resume.gtids.clone());
        Self {
            transaction,
            earlier,
            maps: BTreeMap::new(),
            query: None,
            has_rows: false,
            tables,
            records: total,
        }
    }

    /// Each table's records. `unsent` is the table whose last one is not in a batch yet.
    fn records(&self, unsent: Option<&TableName>) -> Vec<(TableName, u64)> {
        let count = |(name, table): (&Rc<TableName>, &TableCursor)| {
            (TableName::clone(name), table.records - u64::from(unsent == Some(name)))
        };
        self.tables.iter().map(count).filter(|(_, records)| *records > 0).collect()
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
            rows: self.tables.iter().map(rows).collect(),
            records: self.records(unsent),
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
                let mut counts = Counts {
                    table: self.tables.entry(entry.name.clone()).or_default(),
                    records: &mut self.records,
                };
                let blame = |error: Error| error.of_table(&entry.name);
                let is_large = matches!(bytes, Cow::Owned(_));
                if let Some(last) = path
                    .publish_event(self.transaction, entry, &rows, &origin, is_large, &mut counts)
                    .map_err(blame)?
                {
                    drop(bytes);
                    path.decoders.scratch = Scratch::default();
                    let images = std::mem::take(&mut path.decoders.images);
                    publish_row(&last, &images, &mut counts, path.router, path.source).map_err(blame)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Call it after the transaction's last event.
    pub fn end(self, path: &mut RowPath<'_, '_>) -> Result<()> {
        let settings = &path.source.context().settings;
        let emitter = &mut path.router.emitter;
        emitter.end_transaction()?;
        if settings.transaction_topic.is_some()
            && (self.records > 0 || settings.format.brackets_empty_transactions())
        {
            let origin = self.transaction.origin(self.transaction.start.offset);
            if self.records == 0 {
                emitter.transaction_notice(&origin, None)?;
            }
            emitter.transaction_notice(&origin, Some(&self.records(None)))?;
        }
        // One huge row must not hold its memory for good.
        if path.decoders.images[0].size() >= 1 << 20 {
            path.decoders.images = Default::default();
            path.decoders.scratch = Scratch::default();
        }
        Ok(())
    }
}

impl RowPath<'_, '_> {
    /// `None` if the table's rows are not wanted.
    fn decoder(&mut self, entry: &Entry, transaction: &Transaction) -> Result<Option<Decoder>> {
        if let Some(decoder) = &*entry.decoder.borrow() {
            return Ok(Some(decoder.clone()));
        }
        let end = transaction.end_position();
        if !self.schemas.catalog.tables.contains_key(&entry.name) && !self.router.tables.is_aside(&entry.name)
        {
            self.schemas.discover_by_change(&entry.name, &end, self.source)?;
            self.router.apply_events(self.schemas, self.resume);
        }
        if self.router.ignores(&entry.name, &self.schemas.catalog) {
            return Ok(None);
        }
        let Some(rows) = entry.new_decoder(self.schemas, &end, self.source)? else { return Ok(None) };
        self.router.apply_events(self.schemas, self.resume);
        let output = self.router.emitter.table_output(rows.table(), self.source)?;
        let decoder = Rc::new((rows, output));
        entry.decoder.replace(Some(decoder.clone()));
        Ok(Some(decoder))
    }

    /// Leaves the last row of a large event in the buffers, so that the event's memory can go before the message's is
    /// needed.
    fn publish_event<'o>(
        &mut self,
        transaction: &Transaction,
        entry: &Entry,
        rows: &Rows<'_>,
        origin: &'o Origin<'o>,
        is_large: bool,
        counts: &mut Counts<'_>,
    ) -> Result<Option<Group<'o>>> {
        let mut published = 0;
        // A label that turns out to be misprinted starts the event over with a new decoder.
        'event: while let Some(decoder) = self.decoder(entry, transaction)? {
            let (reader, output) = &*decoder;
            let table = reader.table();
            let data = rows.data()?;
            let RowDecoders { images, scratch, .. } = &mut *self.decoders;
            if is_large {
                scratch.folder = Some(self.source.context().folder.clone());
            }
            let keys = || keys_of(reader, rows, &data, images, scratch);
            let Some(way) = self.router.way(table, &self.schemas.catalog, keys, self.source)? else { break };
            let mut group = Group { decoder: decoder.clone(), kind: rows.kind, origin, way, rows: 0 };
            let mut cursor = reader.rows(rows, &data)?;
            self.router.emitter.begin(output, origin);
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
                publish_row(&group, images, counts, self.router, self.source)?;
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

#[inline]
fn publish_row(
    group: &Group<'_>,
    images: &[RowBuf; 2],
    Counts { table, records }: &mut Counts<'_>,
    router: &mut Router,
    source: &mut dyn Source,
) -> Result<()> {
    table.seen += 1;
    if table.seen <= table.done {
        return Ok(());
    }
    let output = &group.decoder.1;
    let logged = group.kind.change(images);
    let Some(change) = router.route(&group.way, &output.table, logged, group.origin, source)? else {
        return Ok(());
    };
    if output.plan.skips(&logged) {
        return Ok(());
    }
    if **records == 0 {
        router.emitter.transaction_notice(group.origin, None)?;
    }
    let place = Place {
        row: group.rows - 1,
        order: Some(Order { in_transaction: **records, in_table: table.records }),
    };
    let made = router.publish(output, change, group.origin, place)?;
    if made > 0 {
        table.records += made;
        table.before_last = table.seen - 1;
        **records += made;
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
