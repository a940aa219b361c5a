//! Changes to messages, and each message to its topic.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::catalog::Catalog;
use tailrace_format::{
    DdlKind, Encoder, Place, Projection, Rule, SchemaChange, Subject, TableChange, TablePlan,
};
use tailrace_model::{
    Change, Content, Draft, Error, HeadersBuf, Origin, OwnedOrigin, ReadMark, Result, Route, Row, RowChange,
    RowGroup, Table, TableName, TopicState, Tracked, Zone,
};
use tailrace_state::{Delta, Difference, Head, Layout, RecordKey};

use super::batcher::Batcher;
use super::layout::{self, Edit};
use super::plans;
use super::table_output::{TableOutput, Target};
use crate::context::Context;
use crate::hiding::IdleRules;
use crate::output::{Mark, Output, Sent, Urgency};
use crate::row_filter::RowFilter;
use crate::source::Source;

/// More messages than can be sent after a checkpoint and before the next.
const VERSION_GAP: u64 = 100_000_000;

/// The key and the route of a message.
pub(crate) type Address<'a> = (Option<&'a [u8]>, Route);

/// A message that waits to learn whether it is its transaction's last, in an envelope that says so.
#[derive(Default)]
struct LastMessage {
    output: Option<Rc<TableOutput>>,
    key: Vec<u8>,
    has_key: bool,
    value: Vec<u8>,
    headers: HeadersBuf,
    route: Route,
    content: Content,
}

impl LastMessage {
    fn release(&mut self, batcher: &mut Batcher) -> Result<()> {
        let Some(output) = self.output.take() else { return Ok(()) };
        let Some(destination) = output.destination() else { return Ok(()) };
        let message = Draft {
            key: self.has_key.then_some(&self.key),
            value: Some(&mut self.value),
            headers: self.headers.get(),
            route: self.route,
            content: self.content,
        };
        batcher.send(destination, &output.table.name, message)
    }

    fn hold(&mut self, output: &Rc<TableOutput>, message: Draft<'_>) {
        self.output = Some(output.clone());
        self.has_key = message.key.is_some();
        message.key.unwrap_or_default().clone_into(&mut self.key);
        if let Some(value) = message.value {
            std::mem::swap(value, &mut self.value);
        }
        self.headers = message.headers.into();
        (self.route, self.content) = (message.route, message.content);
    }
}

/// With no filter.
fn output_of(table: &Arc<Table>, plan: TablePlan, target: Target) -> TableOutput {
    let name = Arc::new(table.name.clone());
    TableOutput { table: table.clone(), name, plan: Arc::new(plan), target, filter: None, rows: Cell::new(0) }
}

pub(crate) struct Emitter {
    context: Arc<Context>,
    encoder: Encoder,
    pub batcher: Batcher,
    pub idle_rules: IdleRules,
    pub layouts: Tracked<TableName, Layout>,
    topics: Tracked<String, TopicState>,
    /// The output that was opened last. A snapshot asks for it again for each chunk.
    latest: Option<Rc<TableOutput>>,
    last_message: LastMessage,
    /// The changes that have begun, if the sink takes rows.
    row_group: Option<Arc<RowGroup>>,
    /// The outputs with rows that have not been counted.
    uncounted: Vec<Rc<TableOutput>>,
    /// When each transaction with messages since the last mark committed at the source.
    pub source_times: Vec<i64>,
    heartbeat_at: Duration,
    /// No row of a first start has been published yet.
    pub is_fresh: bool,
    /// How many of the next change's messages consumers have already.
    pub sent_before: u32,
}

impl Emitter {
    pub fn new(
        context: &Arc<Context>,
        output: Box<dyn Output>,
        zone: Zone,
        head: &Head,
        layouts: Tracked<TableName, Layout>,
        topics: Tracked<String, TopicState>,
    ) -> Self {
        let settings = &context.settings;
        let may_have_leaked = !context.sink.is_exact && settings.format.has_versions();
        let version = head.version + if may_have_leaked { VERSION_GAP } else { 0 };
        let counts_transactions = settings.transaction_topic.is_some();
        let mut encoder =
            Encoder::resuming(&settings.name, settings.format.clone(), zone, counts_transactions, version);
        if !context.sink.keeps_keys {
            encoder.skip_keys();
        }

        Self {
            context: context.clone(),
            encoder,
            batcher: Batcher::new(context, output),
            idle_rules: IdleRules::of(&settings.rules),
            layouts,
            topics,
            latest: None,
            last_message: LastMessage::default(),
            row_group: None,
            uncounted: Vec::new(),
            source_times: Vec::new(),
            heartbeat_at: Duration::ZERO,
            is_fresh: head.resume.is_none(),
            sent_before: 0,
        }
    }

    pub fn zone(&self) -> Zone {
        self.encoder.zone()
    }

    pub fn has_news(&self) -> bool {
        self.batcher.messages > 0 || self.layouts.has_changes() || self.topics.has_changes()
    }

    /// Ends the batch with a mark. `delta` has the changes of all other parts.
    pub fn mark(&mut self, mut head: Head, mut delta: Delta, urgency: Urgency) -> Result<()> {
        head.version = head.version.max(self.encoder.last_version());
        let unnoted = self
            .batcher
            .dead_letters
            .iter_mut()
            .filter_map(|(name, is_new)| std::mem::take(is_new).then(|| name.clone()));
        for name in Vec::from_iter(unnoted) {
            self.note_difference(&name, Some("a row was too large for its topic".to_owned()));
        }
        delta.add(RecordKey::Layout, &mut self.layouts);
        delta.add(RecordKey::Topic, &mut self.topics);
        let mut sent = Sent::default();
        sent.source_times = std::mem::take(&mut self.source_times);
        sent.count(
            self.uncounted
                .drain(..)
                .map(|output| (output.name.clone(), output.rows.take(), output.take_bytes())),
        );
        self.batcher.mark(Mark { head, delta, sent, urgency })
    }

    /// All that would keep these tables from being published as the config asks.
    pub fn problems<'n>(
        &mut self,
        tables: &[Arc<Table>],
        catalog: &Catalog,
        gone: impl Iterator<Item = &'n TableName>,
        source: &mut dyn Source,
    ) -> Vec<Error> {
        self.idle_rules.strike_catalog(catalog);
        for name in gone {
            self.idle_rules.strike([name]);
            // A table that is gone still has its rows in its topic. Two such have clashed already, if at all.
            if self.context.captures(name) {
                drop(self.batcher.topic_names.of_table(&self.context, name));
            }
        }
        // Of two tables that clash, the one that has messages keeps its topic.
        let mut tables = tables.to_vec();
        tables.sort_by_key(|table| !self.layouts.contains_key(&table.name));
        let mut problems = plans::problems(source, &mut self.batcher.topic_names, &tables);
        problems
            .extend(tables.iter().filter_map(|table| self.idle_rules.refusal(table, self.context.rules())));
        problems
    }

    /// Opens the way to a table's topic, and notes in what form its messages go there.
    pub fn table_output(&mut self, table: &Arc<Table>, source: &mut dyn Source) -> Result<Rc<TableOutput>> {
        if let Some(latest) = self.latest.as_ref().filter(|latest| Arc::ptr_eq(&latest.table, table)) {
            return Ok(latest.clone());
        }
        let output = self.admit(table, source).map_err(|error| error.of_table(&table.name))?;
        Ok(self.latest.insert(Rc::new(output)).clone())
    }

    fn admit(&mut self, table: &Arc<Table>, source: &mut dyn Source) -> Result<TableOutput> {
        let name = &table.name;
        if let Some(refusal) = self.idle_rules.refusal(table, self.context.rules()) {
            return Err(refusal);
        }
        let projection = plans::projection(source, table)?;
        let topic = self.context.topic_of(name);
        let mut new = layout::of_projection(&self.context, name, &projection, self.zone());
        if let Some(old) = self.layouts.get(name) {
            if self.context.sink.is_partitioned
                && let Some(edit) = Edit::between(old, &new)
            {
                return Err(edit.refusal(name, &topic));
            }
            new = layout::continued(old, new);
        }
        let compacts = plans::suits_compaction(&self.context, name, &projection);
        let filter = RowFilter::of(source, table)?.map(RefCell::new);
        let (plan, target) = self.open(table, projection, compacts)?;
        let output = TableOutput { filter, ..output_of(table, plan, target) };
        self.topics.set(&topic, output.destination().and_then(|destination| destination.state.clone()));
        self.layouts.set(name, Some(new));
        Ok(output)
    }

    fn open(&mut self, table: &Table, projection: Projection, compacts: bool) -> Result<(TablePlan, Target)> {
        let settings = &self.context.settings;
        let topic = self.batcher.topic_names.of_table(&self.context, &table.name)?;
        let mut plan = plans::plan(settings, &self.encoder, &table.name, projection, &topic)?;
        if plan.projection().is_outbox() {
            return Ok((plan, Target::Events(RefCell::default())));
        }
        self.register(&mut plan, &topic)?;
        Ok((plan, Target::Topic(self.batcher.open(&topic, compacts)?)))
    }

    /// Registers a plan's schemas, if the config has a registry.
    pub fn register(&mut self, plan: &mut TablePlan, topic: &str) -> Result<()> {
        let Some(registry) = self.batcher.output.registry() else { return Ok(()) };
        self.encoder.register(plan, Subject { strategy: self.context.settings.subjects, topic }, registry)
    }

    /// Notes why a table's topic is known to differ from it, or with `None` that it is equal.
    pub fn note_difference(&mut self, name: &TableName, cause: Option<String>) {
        let Some(mut layout) = self.layouts.get(name).cloned() else { return };
        let since = layout.difference.map_or(self.context.unix_seconds(), |earlier| earlier.since);
        layout.difference = cause.map(|cause| Difference { since, cause });
        self.layouts.set(name, Some(layout));
    }

    /// An output for rows whose values are JSON already. Its changes need an [`Address`].
    pub fn verbatim_output(&mut self, table: &Arc<Table>, projection: Projection) -> Result<Rc<TableOutput>> {
        // The table's own output has settled whether its topic is compacted.
        let (plan, target) = self.open(table, projection, true)?;
        Ok(Rc::new(output_of(table, plan.verbatim(false), target)))
    }

    /// Starts a group of changes.
    pub fn begin(&mut self, output: &TableOutput, origin: &Origin<'_>) {
        if output.destination().is_some() {
            self.encoder.begin(&output.plan, origin, self.context.clock.unix_nanos());
        }
        if self.context.sink.takes_rows {
            let projection = output.plan.projection();
            self.row_group = Some(Arc::new(RowGroup {
                table: output.table.name.clone(),
                columns: projection.columns().to_vec(),
                key: projection.key(),
                origin: OwnedOrigin::of(origin),
                zone: self.zone(),
            }));
        }
    }

    /// Returns how many records the change counts as in its transaction.
    #[inline(always)]
    pub fn change(&mut self, output: &Rc<TableOutput>, change: &Change<'_>, place: Place) -> Result<u64> {
        self.change_at(output, change, place, None)
    }

    /// The same, with the addresses of the row before the change and of the row after it.
    #[inline(always)]
    pub fn change_at(
        &mut self,
        output: &Rc<TableOutput>,
        change: &Change<'_>,
        place: Place,
        addresses: Option<[Address<'_>; 2]>,
    ) -> Result<u64> {
        let mut count = || {
            if output.rows.replace(output.rows.get() + 1) == 0 {
                self.uncounted.push(output.clone());
            }
        };
        if let Some(group) = &self.row_group {
            let change = RowChange::new(group.clone(), Some(self.encoder.project(&output.plan, *change)));
            count();
            return self.batcher.send_change(change).map(|()| 1);
        }
        let destination = match &output.target {
            Target::Topic(destination) => destination,
            Target::Events(topics) => {
                let (context, batcher) = (&self.context, &mut self.batcher);
                self.encoder.event(&output.plan, change.row(), &mut |route, event| {
                    let is_sent =
                        topics.borrow_mut().send(context, &output.table.name, route, event, batcher)?;
                    is_sent.then(&mut count);
                    Ok(())
                })?;
                return Ok(1);
            }
        };
        let waits = place.order.is_some() && self.context.settings.format.marks_commits();
        let mut is_before = addresses.is_some()
            && self.context.settings.format.splits_updates()
            && matches!(change, Change::Update { .. });
        let (batcher, last_message) = (&mut self.batcher, &mut self.last_message);
        let mut is_sent = false;
        let mut sent_before = std::mem::take(&mut self.sent_before);
        let records = self.encoder.change(&output.plan, change, place, &mut |message| {
            if sent_before > 0 {
                sent_before -= 1;
                return Ok(());
            }
            let (key, route) = match addresses {
                Some([before, _]) if std::mem::take(&mut is_before) => before,
                Some([_, after]) => after,
                None => (message.key, message.route),
            };
            // A row that was published with no key has no tombstone.
            if addresses.is_some() && key.is_none() && message.value.is_none() {
                return Ok(());
            }
            let message = Draft { key, route, ..message };
            is_sent |= destination.takes(&message);
            if !waits {
                return batcher.send(destination, &output.table.name, message);
            }
            last_message.release(batcher)?;
            last_message.hold(output, message);
            Ok(())
        })?;
        if is_sent {
            count();
        }
        while let Some(warning) = self.encoder.warnings().pop() {
            self.context.warn(warning);
        }
        Ok(records)
    }

    /// Publishes a change that is not part of the stream's present transaction, unless a rule leaves it out.
    pub fn late_change(
        &mut self,
        output: &Rc<TableOutput>,
        change: Change<'_>,
        origin: &Origin<'_>,
    ) -> Result<()> {
        if !output.plan.skips(&change) {
            self.begin(output, origin);
            self.change(output, &change, Place::default())?;
        }
        Ok(())
    }

    /// Publishes a row that a first snapshot has not reached, because it is about to change.
    pub fn early_read(&mut self, output: &Rc<TableOutput>, row: Row<'_>) -> Result<()> {
        self.change(output, &Change::Read(row, ReadMark::Middle), Place::default()).map(drop)
    }

    /// Sends the last change's message, as one that does not end its transaction.
    pub fn release_unsent(&mut self) -> Result<()> {
        self.last_message.release(&mut self.batcher)
    }

    /// The table of the last change, if its message is not in a batch yet.
    pub fn unsent_table(&self) -> Option<&TableName> {
        self.last_message.output.as_ref().map(|output| &output.table.name)
    }

    /// Call it after a transaction's last change.
    pub fn end_transaction(&mut self) -> Result<()> {
        if self.last_message.output.is_some() {
            self.encoder.mark_commit(&mut self.last_message.value);
            self.last_message.release(&mut self.batcher)?;
            self.last_message.value.clear();
            self.last_message.value.shrink_to(1 << 20);
        }
        Ok(())
    }

    /// BEGIN, or END with each table's count, if the config names a topic for them.
    pub fn transaction_notice(
        &mut self,
        origin: &Origin<'_>,
        counts: Option<&[(TableName, u64)]>,
    ) -> Result<()> {
        let Some(pattern) = &self.context.settings.transaction_topic else { return Ok(()) };
        self.batcher.send_notice(pattern, &TableName::new("*", "*"), self.encoder.transaction(origin, counts))
    }

    pub fn heartbeat_if_due(&mut self) -> Result<()> {
        let Some((interval, pattern)) = &self.context.settings.heartbeat else { return Ok(()) };
        let now = self.context.now();
        if now < self.heartbeat_at {
            return Ok(());
        }
        self.heartbeat_at = now + *interval;
        let message = self.encoder.heartbeat(self.context.clock.unix_nanos());
        self.batcher.send_notice(pattern, &TableName::new("*", "*"), message)
    }

    /// Whether even an empty table's snapshot has messages.
    pub fn brackets_snapshots(&self) -> bool {
        self.context.settings.format.marks_snapshots()
    }

    /// Opens or closes a table's snapshot, in an envelope that says so.
    pub fn bracket_snapshot(&mut self, output: &TableOutput, is_end: bool) -> Result<()> {
        let Some(destination) = output.destination() else { return Ok(()) };
        let Some(message) = self.encoder.snapshot_mark(&output.plan, is_end) else { return Ok(()) };
        self.batcher.send(destination, &output.table.name, message)
    }

    /// `table` is `None` if the definition is not known. The message names no column, so that need not stop it.
    /// Returns false if the envelope has no such message.
    pub fn truncate(
        &mut self,
        name: &TableName,
        table: Option<&Arc<Table>>,
        origin: &Origin<'_>,
        source: &mut dyn Source,
    ) -> Result<bool> {
        if self.context.rules().is_outbox(name) {
            return Ok(false);
        }
        self.release_unsent()?;
        let output = match table {
            Some(table) => self.table_output(table, source)?,
            None => {
                let blank = Arc::new(Table::new(name.clone(), Vec::new(), None));
                let compacts =
                    self.layouts.contains_key(name) && self.context.settings.format.suits_compaction();
                let opened = plans::projection(source, &blank)
                    .and_then(|projection| self.open(&blank, projection, compacts));
                let (plan, target) = opened.map_err(|error| error.of_table(name))?;
                Rc::new(output_of(&blank, plan, target))
            }
        };
        self.begin(&output, origin);
        if let Some(group) = &self.row_group {
            return self.batcher.send_change(RowChange::new(group.clone(), None)).map(|()| true);
        }
        let message = self.encoder.truncate(&output.plan)?;
        let Some((destination, message)) = output.destination().zip(message) else { return Ok(false) };
        self.batcher.send(destination, name, message).map(|()| true)
    }

    /// Does nothing unless the config names a topic for schema changes.
    pub fn schema_change(
        &mut self,
        mut change: SchemaChange<'_>,
        origin: &Origin<'_>,
        catalog: &Catalog,
    ) -> Result<()> {
        let Self { context, batcher, encoder, .. } = self;
        let settings = &context.settings;
        let Some(pattern) = settings.schema_topic.as_deref() else { return Ok(()) };
        if pattern == "{topic}" && settings.format.truncates && change.kind == DdlKind::Truncate {
            return Ok(());
        }
        // A default or a label is a value too.
        let rules = context.rules();
        let hides = |name: &&TableName| match catalog.table(name) {
            Some(table) => !rules.hiding(table).is_empty(),
            None => catalog.tables.contains_key(name) && settings.rules.iter().any(Rule::hides),
        };
        if change.named.iter().any(hides) {
            change.sql = "/* withheld, since a rule hides columns of this table */";
            for table in change.tables.iter_mut().flat_map(TableChange::definitions) {
                *table = Arc::new(rules.visible(table)?);
            }
        }
        let database = TableName::new(change.db, "*");
        encoder.schema_change(&change, origin, context.clock.unix_nanos(), &mut |table, message| match (
            pattern, table,
        ) {
            ("{topic}", Some(table)) if rules.is_outbox(table) => Ok(()),
            ("{topic}", Some(table)) => batcher.send_notice(context.topic_pattern(table), table, message),
            // A database has a topic only if its tables share one.
            ("{topic}", None) if settings.topic.contains("{table}") => Ok(()),
            ("{topic}", None) => batcher.send_notice(&settings.topic, &database, message),
            _ => batcher.send_notice(pattern, &database, message),
        })
    }
}
