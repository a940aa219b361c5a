//! Messages to the sink, within each topic's size limit.

use std::cell::Cell;

use tailrace_model::{Change, Code, Content, Error, Message, Result, Route, TableName, Warning, WarningKind};
use tailrace_sink::{Sink, Topic};

use super::plans::Topics;
use crate::{Monitor, Settings, Side};

pub(super) struct Destination {
    topic: Topic,
    pub name: String,
    max_size: usize,
    /// Sent since they were last counted.
    pub bytes: Cell<u64>,
}

pub(crate) struct Outbox<'a> {
    pub sink: Box<dyn Sink>,
    /// Sent since the pipeline connected.
    pub messages: u64,
    pub bytes: u64,
    pub topics: Topics,
    pub(super) settings: &'a Settings,
    pub(super) monitor: &'a Monitor,
}

/// canal-json has a row's key only inside its value. Null for any other message.
fn canal_key(message: Message<'_>) -> serde_json::Value {
    let value: serde_json::Value =
        serde_json::from_slice(message.value.unwrap_or_default()).unwrap_or_default();
    let member = |name: &serde_json::Value| {
        name.as_str().map(|name| (name.to_owned(), value["data"][0][name].clone()))
    };
    value["pkNames"].as_array().map(|names| names.iter().filter_map(member).collect()).unwrap_or_default()
}

impl Outbox<'_> {
    pub(super) fn open(&mut self, name: String) -> Result<Destination> {
        let topic = self.monitor.pulse.during(Side::Sink, || self.sink.topic(&name))?;
        Ok(Destination { topic, max_size: self.sink.max_size(topic), name, bytes: Cell::new(0) })
    }

    fn destination(&mut self, pattern: &str, table: &TableName) -> Result<Destination> {
        let name = self.topics.name(self.settings, pattern, table)?;
        self.open(name)
    }

    /// Sends a message that is not a row's.
    pub(super) fn send_to(&mut self, pattern: &str, subject: &TableName, message: Message<'_>) -> Result<()> {
        let destination = self.destination(pattern, subject)?;
        self.send(&destination, subject, message)
    }

    pub fn tombstone(&mut self, topic: &str, table: &TableName, key: &[u8], partition: i32) -> Result<()> {
        let destination = self.open(topic.to_owned())?;
        self.send(
            &destination,
            table,
            Message { key: Some(key), route: Route::Hash(partition), ..Message::default() },
        )
    }

    #[inline]
    pub(super) fn send(&mut self, to: &Destination, table: &TableName, message: Message<'_>) -> Result<()> {
        let size = message.size();
        if size > to.max_size {
            return self.too_large(to, table, message);
        }
        self.messages += 1;
        self.bytes += size as u64;
        to.bytes.update(|bytes| bytes + size as u64);
        self.monitor.pulse.beat();
        self.monitor.pulse.during(Side::Sink, || self.sink.send(to.topic, message))
    }

    /// For a sink that takes values.
    pub(super) fn hand_over(&mut self, change: Option<Change<'_>>) -> Result<()> {
        // About a row's message, so that a large transaction still spans checkpoints.
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + 512);
        self.monitor.pulse.beat();
        self.monitor.pulse.during(Side::Sink, || self.sink.rows().map_or(Ok(()), |rows| rows.change(change)))
    }

    #[cold]
    fn too_large(&mut self, to: &Destination, table: &TableName, message: Message<'_>) -> Result<()> {
        let key = message.key.map_or_else(
            || canal_key(message),
            |key| match message.content {
                Content::Json => serde_json::from_slice(key).unwrap_or_default(),
                Content::TextKey => String::from_utf8_lossy(key).into(),
                Content::Binary => key.escape_ascii().to_string().into(),
            },
        );
        let key = if self.settings.format.schemas { key["payload"].clone() } else { key };
        let (size, limit, topic) = (message.size(), to.max_size, &to.name);
        let cause =
            format!("the message with key {key} has {size} bytes, and the topic `{topic}` takes {limit}");
        let Some(pattern) = &self.settings.dead_letter_topic else {
            return Err(Error::new(Code::MessageTooLarge, format!("a row of `{table}` is too large for the sink"))
                .cause(cause)
                .fix(
                    "in Kafka, raise max.message.bytes on the topic (and message.max.bytes in `[sink.properties]`, if it is set \
                     there), or set `sink.dead_letter_topic` to send a notice in the row's place",
                ).private().of_table(table));
        };
        let notice = serde_json::json!({
            "error": Code::MessageTooLarge.as_str(),
            "topic": topic, "db": table.db, "table": table.table, "key": key, "size": size, "limit": limit,
            "setting": "max.message.bytes",
        })
        .to_string();
        let letters = self.destination(pattern, table)?;
        tracing::warn!("{cause}");
        let text = format!(
            "a message of {size} bytes was too large for `{topic}`, and a notice went to `{}` in its place; raise \
             max.message.bytes, and run `tailrace verify --repair`",
            letters.name
        );
        self.monitor.warn(Warning::table(WarningKind::DeadLetter, table, text));
        self.messages += 1;
        self.sink.send(
            letters.topic,
            Message { value: Some(notice.as_bytes()), header: None, route: Route::ByKey, ..message },
        )
    }
}
