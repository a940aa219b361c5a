//! A committed transaction's rows, from event bytes to the router.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tailrace_binlog::Malformed;
use tailrace_binlog::event::{Event, Header, Rows, RowsKind};
use tailrace_binlog::row::{Note, RowDecoder, Scratch};
use tailrace_format::{Order, Place};
use tailrace_model::{
    Change, Code, ColumnType, Error, GtidSet, Key, Origin, Result, RowBuf, Table, TableName,
};
use tailrace_state::{Partial, Resume};

use crate::cascade::Cascaded;
use crate::context::Context;
use crate::emit::{Emitter, TableOutput};
use crate::encode_ahead::{EventImages, HeldRows};
use crate::log::{Transaction, incomplete};
use crate::router::{Routed, Router, Way};
use crate::schemas::{Decoders, Schemas, TableMapEntry};
use crate::source::Source;
use crate::table_events::TableEvents;
use crate::tables::Here;

/// A cursor's memory is kept for the next transaction only up to this many tables.
const KEPT_TABLES: usize = 256;

type Entry = TableMapEntry<Rc<TableOutput>>;
type TableMaps = HashMap<u64, Rc<Entry>>;
type Decoder = crate::schemas::Decoder<Rc<TableOutput>>;

/// What lasts from one transaction to the next.
pub(crate) struct RowDecoders {
    decoders: Decoders<Rc<TableOutput>>,
    /// The outputs of the tables that cascades have reached.
    children: BTreeMap<TableName, Rc<TableOutput>>,
    images: [RowBuf; 2],
    scratch: Scratch,
    pub encoded: Option<HeldRows>,
    /// The memory of the last transaction's cursor.
    spare: (TableMaps, Counts),
}

impl RowDecoders {
    pub fn new(context: &Context) -> Self {
        Self {
            encoded: context.limits.encode_ahead.filter(|_| !context.sink.takes_rows).map(HeldRows::new),
            decoders: Decoders::new(),
            children: BTreeMap::new(),
            images: Default::default(),
            scratch: Scratch::default(),
            spare: Default::default(),
        }
    }

    pub fn forget_changed(&mut self, schemas: &mut Schemas<'_>) {
        for name in schemas.changed.drain(..) {
            self.decoders.forget(&name);
            self.children.remove(&name);
        }
    }

    fn child_output(
        &mut self,
        table: &Arc<Table>,
        emitter: &mut Emitter,
        source: &mut dyn Source,
    ) -> Result<Rc<TableOutput>> {
        if self.children.get(&table.name).is_none_or(|output| !Arc::ptr_eq(&output.table, table)) {
            self.children.insert(table.name.clone(), emitter.table_output(table, source)?);
        }
        Ok(self.children[&table.name].clone())
    }
}

/// How far a transaction has got with one table.
#[derive(Default)]
struct TableCursor {
    seen: u64,
    /// Rows that were committed before a restart.
    done: u64,
    /// See [`Partial::unfinished`].
    sent: Option<u32>,
    records: u64,
    /// The rows before the last that made a record.
    before_last: u64,
}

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
    /// Its table's place in the counts.
    place: usize,
    /// How many of its rows have been decoded.
    rows: u32,
}

#[derive(Default)]
struct Counts {
    /// The index of each table's cursor.
    places: HashMap<Rc<TableName>, usize>,
    tables: Vec<TableCursor>,
    /// The records of all tables.
    records: u64,
    /// A restart could not go back to just before the last record: a foreign key has caused it, or later rows count.
    is_last_final: bool,
}

impl Counts {
    fn place(&mut self, name: &Rc<TableName>) -> usize {
        *self.places.entry(name.clone()).or_insert_with(|| {
            self.tables.push(TableCursor::default());
            self.tables.len() - 1
        })
    }

    /// In the order of their names.
    fn iter(&self) -> impl Iterator<Item = (&Rc<TableName>, &TableCursor)> {
        BTreeMap::from_iter(&self.places).into_iter().map(|(name, &at)| (name, &self.tables[at]))
    }

    /// Publishes what a route has left of a change to the table at this place, and returns whether that was anything.
    #[inline(always)]
    fn publish(
        &mut self,
        at: usize,
        routed: Routed,
        message: Pending<'_>,
        router: &mut Router,
    ) -> Result<bool> {
        let Pending { output, change, origin, row } = message;
        match routed {
            Routed::Nothing => return Ok(false),
            Routed::Read => return router.emitter.early_read(output, change.row()).map(|()| false),
            Routed::Change | Routed::ReadAndChange => {}
        }
        if self.records == 0 {
            router.emitter.transaction_notice(origin, None)?;
        }
        if let (Routed::ReadAndChange, [Some(before), _]) = (routed, change.images()) {
            router.emitter.early_read(output, before)?;
        }
        let table = &mut self.tables[at];
        let place =
            Place { row, order: Some(Order { in_transaction: self.records, in_table: table.records }) };
        let made = router.publish(output, change, origin, place)?;
        table.records += made;
        self.records += made;
        Ok(made > 0)
    }
}

struct Pending<'a> {
    output: &'a Rc<TableOutput>,
    change: Change<'a>,
    origin: &'a Origin<'a>,
    /// The row's index in its event.
    row: u32,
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
                let counts = &mut self.counts;
                let blame = |error: Error| error.of_table(&entry.name);
                if path.router.cascades.is_parent(&entry.name) || path.router.cascades.has_index(&entry.name)
                {
                    path.follow_cascades(self.transaction, entry, &rows, &origin, counts)?;
                }
                let is_large = matches!(bytes, Cow::Owned(_));
                if let Some(last) = path
                    .publish_event(self.transaction, entry, &rows, &origin, is_large, counts)
                    .map_err(blame)?
                {
                    drop(bytes);
                    path.decoders.scratch = Scratch::default();
                    let images = std::mem::take(&mut path.decoders.images);
                    publish_row(&last, last.kind.change(&images), counts, path.router, path.source)
                        .map_err(blame)?;
                }
                path.apply_events(self.transaction, counts)?;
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

impl RowPath<'_, '_> {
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
        let Some(rows) = entry.new_decoder(self.schemas, &end, self.source)? else { return Ok(None) };
        self.apply_events(transaction, counts)?;
        let output = self.router.emitter.table_output(rows.table(), self.source)?;
        let decoder = Rc::new((Arc::new(rows), output));
        entry.decoder.replace(Some(decoder.clone()));
        Ok(Some(decoder))
    }

    /// Shows an event to the indexes of foreign keys, and publishes the changes that it causes. Nothing here fails for the
    /// table's own rows: what they would have caused is then repaired.
    fn follow_cascades(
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
            counts.publish(at, routed, Pending { output, change, origin, row: 0 }, self.router)?;
        Ok(())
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
        counts: &mut Counts,
    ) -> Result<Option<Group<'o>>> {
        let place = counts.place(&entry.name);
        let mut published = 0;
        // A label that turns out to be misprinted starts the event over with a new decoder.
        'event: while let Some(decoder) = self.decoder(entry, transaction, counts)? {
            let (reader, output) = &*decoder;
            let table = reader.table();
            let data = rows.data()?;
            let RowDecoders { images, scratch, encoded, .. } = &mut *self.decoders;
            if is_large {
                scratch.folder = Some(self.source.context().folder.clone());
            }
            let keys = || keys_of(reader, rows, &data, images, scratch);
            let Some(way) = self.router.way(table, keys, self.source)? else { break };
            let mut group = Group { decoder: decoder.clone(), kind: rows.kind, origin, way, place, rows: 0 };
            let mut cursor = reader.rows(rows, &data)?;
            self.router.emitter.begin(output, origin);
            if let Some(encoded) = encoded
                && let Some(images) =
                    encoded.find(transaction, origin.offset, rows.table_id, reader, &output.plan)
            {
                return publish_encoded(group, &images, counts, self.router, self.source).map(|()| None);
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
        let [first, second] = [&first, &second].map(|(row, encoding)| row.with_encoding(Some(encoding)));
        group.rows += 1;
        publish_row(&group, group.kind.change_of(first, second), counts, router, source)?;
    }
    Ok(())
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
        Pending { output, change, origin: group.origin, row: group.rows - 1 },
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
