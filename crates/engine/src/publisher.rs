//! Changes to messages, and messages to their topics.

use std::collections::HashMap;
use std::sync::Arc;

use tailrace_format::{Encoder, SchemaChange, TablePlan};
use tailrace_model::{
    Change, Code, Error, Message, Origin, Result, Table, TableName, Warning, WarningKind, Zone,
};
use tailrace_sink::{Route, Sink, Topic};

use crate::{Monitor, Settings};

/// How one version of a table is published.
pub(crate) struct Outlet {
    plan: TablePlan,
    destination: Destination,
}

struct Destination {
    topic: Topic,
    name: String,
    max_size: usize,
}

pub(crate) struct Publisher<'a> {
    encoder: Encoder,
    pub out: Outbox<'a>,
}

pub(crate) struct Outbox<'a> {
    pub sink: Box<dyn Sink>,
    /// Sent since the pipeline connected.
    pub messages: u64,
    pub bytes: u64,
    settings: &'a Settings,
    monitor: &'a Monitor,
    /// What each topic's name was before it was made legal.
    spellings: HashMap<String, String>,
}

impl<'a> Publisher<'a> {
    pub fn new(settings: &'a Settings, monitor: &'a Monitor, sink: Box<dyn Sink>, zone: Zone) -> Self {
        Self {
            encoder: Encoder::new(&settings.name, settings.format.clone(), zone),
            out: Outbox { sink, messages: 0, bytes: 0, settings, monitor, spellings: HashMap::new() },
        }
    }

    pub fn outlet(&mut self, table: &Arc<Table>) -> Result<Outlet> {
        let settings = self.out.settings;
        let plan = self.encoder.plan(
            table.clone(),
            &settings.legal_topic(&settings.fill(Settings::DEFAULT_TOPIC, &table.name)),
        )?;
        Ok(Outlet { plan, destination: self.out.destination(&settings.topic, &table.name)? })
    }

    /// Starts a group of changes.
    pub fn begin(&mut self, outlet: &Outlet, origin: &Origin<'_>) {
        self.encoder.begin(&outlet.plan, origin, crate::now());
    }

    pub fn change(&mut self, outlet: &Outlet, change: Change<'_>, index: u32) -> Result<()> {
        let (out, table) = (&mut self.out, &outlet.plan.table().name);
        self.encoder.change(&outlet.plan, change, index, &mut |message| {
            out.send(&outlet.destination, table, message, Route::ByKey)
        })?;
        self.encoder.warnings.drain(..).for_each(|warning| self.out.monitor.warn(warning));
        Ok(())
    }

    pub fn truncate(&mut self, table: &Arc<Table>, origin: &Origin<'_>) -> Result<()> {
        let outlet = self.outlet(table)?;
        self.begin(&outlet, origin);
        let message = self.encoder.truncate(&outlet.plan)?;
        self.out.send(&outlet.destination, &table.name, message, Route::EveryPartition)
    }

    /// Does nothing unless the config names a topic for schema changes.
    pub fn schema_change(&mut self, change: &SchemaChange<'_>, origin: &Origin<'_>) -> Result<()> {
        let Some(pattern) = &self.out.settings.schema_topic else { return Ok(()) };
        let subject = TableName::new(change.db, "*");
        let destination = self.out.destination(pattern, &subject)?;
        let message = self.encoder.schema_change(change, origin, crate::now());
        self.out.send(&destination, &subject, message, Route::ByKey)
    }
}

impl Outbox<'_> {
    fn destination(&mut self, pattern: &str, table: &TableName) -> Result<Destination> {
        let spelling = self.settings.fill(pattern, table);
        let name = self.settings.legal_topic(&spelling);
        let first = self.spellings.entry(name.clone()).or_insert_with(|| spelling.clone());
        if *first != spelling {
            return Err(Error::new(
                Code::NameClash,
                format!("`{first}` and `{spelling}` would share the topic `{name}`"),
            )
            .cause("Kafka allows only letters, digits, `.`, `_` and `-` in a name")
            .fix(
                "leave one of the tables out with `source.exclude_tables`, and give it a pipeline of its own",
            ));
        }
        let topic = self.sink.topic(&name)?;
        Ok(Destination { topic, max_size: self.sink.max_size(topic), name })
    }

    #[inline]
    fn send(
        &mut self,
        to: &Destination,
        table: &TableName,
        message: Message<'_>,
        route: Route,
    ) -> Result<()> {
        let size = message.size();
        if size > to.max_size {
            return self.too_large(to, table, message);
        }
        self.messages += 1;
        self.bytes += size as u64;
        self.sink.send(to.topic, message, route)
    }

    #[cold]
    fn too_large(&mut self, to: &Destination, table: &TableName, message: Message<'_>) -> Result<()> {
        let key = message
            .key
            .and_then(|key| serde_json::from_slice::<serde_json::Value>(key).ok())
            .unwrap_or_default();
        let key = if self.settings.format.schemas { key["payload"].clone() } else { key };
        let (size, limit, topic) = (message.size(), to.max_size, &to.name);
        let cause =
            format!("the message with key {key} has {size} bytes, and the topic `{topic}` takes {limit}");
        let Some(pattern) = &self.settings.dead_letter_topic else {
            return Err(Error::new(Code::MessageTooLarge, format!("a row of `{table}` is too large for Kafka"))
                .cause(cause)
                .fix(
                    "raise max.message.bytes on the topic (and message.max.bytes in `[sink.properties]`, if it is set \
                     there), or set `sink.dead_letter_topic` to send a notice in the row's place",
                ));
        };
        let notice = serde_json::json!({
            "error": Code::MessageTooLarge.as_str(),
            "topic": topic, "db": table.db, "table": table.table, "key": key, "size": size, "limit": limit,
            "setting": "max.message.bytes",
        })
        .to_string();
        let letters = self.destination(pattern, table)?;
        let text = format!("{cause}; a notice went to `{}` in its place", letters.name);
        self.monitor.warn(Warning::table(WarningKind::DeadLetter, table, text));
        self.messages += 1;
        self.sink.send(
            letters.topic,
            Message { value: Some(notice.as_bytes()), header: None, ..message },
            Route::ByKey,
        )
    }
}
