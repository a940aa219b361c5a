//! Changes to messages, and messages to their topics.

mod outbox;
pub(crate) mod plans;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use outbox::{Destination, Outbox};
use tailrace_binlog::catalog::Catalog;
use tailrace_format::{
    DdlKind, Encoder, Envelope, Place, Rule, SchemaChange, Shape, Subject, TableChange, TablePlan,
};
use tailrace_model::{Change, Message, Origin, Result, Route, Table, TableName, Zone};
use tailrace_sink::{RegistryClient, Sink};

use crate::source::Source;
use crate::{Counts, Monitor, Settings, Side, Status};

/// How one version of a table is published.
pub(crate) struct Outlet {
    table: Arc<Table>,
    pub plan: TablePlan,
    destination: Destination,
    /// Published since they were last counted.
    rows: Cell<u64>,
}

/// A message that waits to learn whether it is its transaction's last.
#[derive(Default)]
struct Held {
    outlet: Option<Rc<Outlet>>,
    key: Vec<u8>,
    value: Vec<u8>,
    route: Route,
}

impl Held {
    fn release(&mut self, out: &mut Outbox<'_>) -> Result<()> {
        let Some(outlet) = self.outlet.take() else { return Ok(()) };
        let message = Message {
            key: Some(&self.key),
            value: Some(&self.value),
            route: self.route,
            ..Message::default()
        };
        out.send(&outlet.destination, &outlet.table.name, message)
    }
}

pub(crate) struct Publisher<'a> {
    pub encoder: Encoder,
    pub out: Outbox<'a>,
    registry: Option<RegistryClient>,
    /// A snapshot asks for it again for each chunk.
    latest: Option<Rc<Outlet>>,
    held: Held,
    /// Those with rows that have not been counted.
    used: Vec<Rc<Outlet>>,
    beat_at: Option<Instant>,
    takes_rows: bool,
}

impl<'a> Publisher<'a> {
    pub fn new(
        settings: &'a Settings,
        monitor: &'a Monitor,
        mut sink: Box<dyn Sink>,
        zone: Zone,
    ) -> Result<Self> {
        let mut encoder = Encoder::new(&settings.name, settings.format.clone(), zone);
        encoder.counts_transactions = settings.transaction_topic.is_some();
        Ok(Self {
            encoder,
            takes_rows: sink.rows().is_some(),
            out: Outbox { sink, messages: 0, bytes: 0, topics: Default::default(), settings, monitor },
            registry: settings.registry.as_ref().map(RegistryClient::new).transpose()?,
            latest: None,
            held: Held::default(),
            used: Vec::new(),
            beat_at: None,
        })
    }

    /// The last outlet that was opened, if it is this table's.
    pub fn latest(&self, table: &Arc<Table>) -> Option<Rc<Outlet>> {
        self.latest.clone().filter(|outlet| Arc::ptr_eq(&outlet.table, table))
    }

    pub fn outlet(&mut self, table: &Arc<Table>, source: &mut Source) -> Result<Rc<Outlet>> {
        let settings = self.out.settings;
        let outlet = plans::shape(settings, source, table).and_then(|shape| self.open(table, shape, source));
        Ok(self.latest.insert(Rc::new(outlet.map_err(|error| error.of_table(&table.name))?)).clone())
    }

    fn open(&mut self, table: &Arc<Table>, shape: Shape, source: &Source) -> Result<Outlet> {
        let settings = self.out.settings;
        let topic = self.out.topics.of_table(settings, source, &table.name)?;
        let mut plan = plans::plan(settings, &self.encoder, &table.name, shape, &topic)?;
        if let Some(registry) = &mut self.registry {
            let subject = Subject { strategy: settings.subjects, topic: &topic };
            self.out.monitor.pulse.during(Side::Sink, || plan.register(subject, registry))?;
        }
        Ok(Outlet { table: table.clone(), plan, destination: self.out.open(topic)?, rows: Cell::new(0) })
    }

    /// For rows that are JSON already, and for [`Self::mend`] alone.
    pub fn verbatim_outlet(
        &mut self,
        table: &Arc<Table>,
        shape: Shape,
        source: &Source,
    ) -> Result<Rc<Outlet>> {
        let outlet = self.open(table, shape, source)?;
        Ok(Rc::new(Outlet { plan: outlet.plan.verbatim(), ..outlet }))
    }

    /// Publishes a change under the keys and routes of the row before it and the row after it.
    pub fn mend(
        &mut self,
        outlet: &Rc<Outlet>,
        change: Change<'_>,
        addresses: [(Option<&[u8]>, Route); 2],
    ) -> Result<()> {
        self.count_row(outlet);
        let is_split = self.out.settings.format.envelope == Envelope::ChangelogJson;
        let mut is_old = is_split && matches!(change, Change::Update { .. });
        let mut send = |message: Message<'_>| {
            let (key, route) = addresses[usize::from(!std::mem::take(&mut is_old))];
            self.out.send(&outlet.destination, &outlet.table.name, Message { key, route, ..message })
        };
        self.encoder.change(&outlet.plan, change, Place::default(), &mut send).map(drop)
    }

    #[inline]
    fn count_row(&mut self, outlet: &Rc<Outlet>) {
        if outlet.rows.replace(outlet.rows.get() + 1) == 0 {
            self.used.push(outlet.clone());
        }
    }

    /// Adds what has been sent since the last call.
    pub fn count(&mut self, status: &mut Status, counts: &mut Counts) {
        for outlet in self.used.drain(..) {
            let (rows, bytes, table) =
                (outlet.rows.take(), outlet.destination.bytes.take(), counts.table(&outlet.table.name));
            (table.rows, table.bytes) = (table.rows + rows, table.bytes + bytes);
            (status.rows, status.bytes) = (status.rows + rows, status.bytes + bytes);
        }
    }

    /// Starts a group of changes.
    pub fn begin(&mut self, outlet: &Outlet, origin: &Origin<'_>) {
        self.encoder.begin(&outlet.plan, origin, crate::now());
        if let Some(rows) = self.out.sink.rows() {
            let shape = outlet.plan.shape();
            rows.begin(&outlet.table.name, shape.columns(), &shape.key(), origin, self.encoder.zone());
        }
    }

    /// Returns how many records the change counts as in its transaction.
    #[inline]
    pub fn change(&mut self, outlet: &Rc<Outlet>, change: Change<'_>, place: Place) -> Result<u64> {
        self.count_row(outlet);
        if self.takes_rows {
            return self
                .encoder
                .typed(&outlet.plan, change, |change| self.out.hand_over(Some(change)))
                .map(|()| 1);
        }
        let (out, held, holds) =
            (&mut self.out, &mut self.held, place.order.is_some() && self.encoder.marks_commits());
        let records = self.encoder.change(&outlet.plan, change, place, &mut |message| {
            if !holds {
                return out.send(&outlet.destination, &outlet.table.name, message);
            }
            held.release(out)?;
            message.key.unwrap_or_default().clone_into(&mut held.key);
            message.value.unwrap_or_default().clone_into(&mut held.value);
            (held.outlet, held.route) = (Some(outlet.clone()), message.route);
            Ok(())
        })?;
        while let Some(warning) = self.encoder.warnings.pop() {
            self.out.monitor.warn(warning);
        }
        Ok(records)
    }

    /// The table of the last change, if the sink does not have its message yet.
    pub fn held(&self) -> Option<&TableName> {
        self.held.outlet.as_ref().map(|outlet| &outlet.table.name)
    }

    /// Call it after a transaction's last change.
    pub fn release(&mut self) -> Result<()> {
        if self.held.outlet.is_some() {
            self.encoder.mark_commit(&mut self.held.value);
            self.held.release(&mut self.out)?;
            self.held.value.clear();
            self.held.value.shrink_to(1 << 20);
        }
        Ok(())
    }

    /// BEGIN, or END with each table's count, if the config names a topic for them.
    pub fn transaction(&mut self, origin: &Origin<'_>, counts: Option<&[(TableName, u64)]>) -> Result<()> {
        let Some(pattern) = &self.out.settings.transaction_topic else { return Ok(()) };
        self.out.send_to(pattern, &TableName::new("*", "*"), self.encoder.transaction(origin, counts))
    }

    pub fn heartbeat_if_due(&mut self) -> Result<()> {
        let Some((interval, pattern)) = &self.out.settings.heartbeat else { return Ok(()) };
        if self.beat_at.is_some_and(|last| last.elapsed() < *interval) {
            return Ok(());
        }
        self.beat_at = Some(Instant::now());
        self.out.send_to(pattern, &TableName::new("*", "*"), self.encoder.heartbeat(crate::now()))
    }

    /// Opens or closes a table's snapshot, in an envelope that says so.
    pub fn mark_snapshot(&mut self, outlet: &Outlet, is_end: bool) -> Result<()> {
        let message = self.encoder.snapshot_mark(&outlet.plan, is_end);
        message.map_or(Ok(()), |message| self.out.send(&outlet.destination, &outlet.table.name, message))
    }

    pub fn truncate(&mut self, outlet: &Outlet, origin: &Origin<'_>) -> Result<()> {
        self.begin(outlet, origin);
        if self.takes_rows {
            return self.out.hand_over(None);
        }
        let message = self.encoder.truncate(&outlet.plan)?;
        message.map_or(Ok(()), |message| self.out.send(&outlet.destination, &outlet.table.name, message))
    }

    /// Does nothing unless the config names a topic for schema changes.
    pub fn schema_change(
        &mut self,
        mut change: SchemaChange<'_>,
        origin: &Origin<'_>,
        source: &Source,
        catalog: &Catalog,
    ) -> Result<()> {
        let (settings, database) = (self.out.settings, TableName::new(change.db, "*"));
        let Some(pattern) = settings.schema_topic.as_deref() else { return Ok(()) };
        if pattern == "{topic}" && settings.format.truncates && change.kind == DdlKind::Truncate {
            return Ok(());
        }
        // A default or a label is a value too.
        let rules = source.rules(settings);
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
        self.encoder.schema_change(
            &change,
            origin,
            crate::now(),
            &mut |table, message| match (pattern, table) {
                ("{topic}", Some(table)) => self.out.send_to(
                    source.rules(settings).topic(table).unwrap_or(&settings.topic),
                    table,
                    message,
                ),
                // A database has a topic only if its tables share one.
                ("{topic}", None) if settings.topic.contains("{table}") => Ok(()),
                ("{topic}", None) => self.out.send_to(&settings.topic, &database, message),
                _ => self.out.send_to(pattern, &database, message),
            },
        )
    }
}
