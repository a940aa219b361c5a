//! Fills batches with messages, within each topic's size limit, and hands them to the writer.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tailrace_model::cache::Upcoming;
use tailrace_model::{
    ByteForm, Code, Content, Draft, Error, Headers, Messages, OpenTopic, Result, Route, RowChange, TableName,
    TopicState, WarningKind,
};

use super::topic_names::TopicNames;
use crate::context::Context;
use crate::output::{Batch, Mark, Output};

pub(super) struct Destination {
    topic: OpenTopic,
    name: String,
    /// What a partitioned sink knows the topic by.
    pub state: Option<TopicState>,
    /// The bytes of its messages since they were last counted.
    pub bytes: Cell<u64>,
}

impl Destination {
    /// False for a message that is too large.
    #[inline(always)]
    pub fn takes(&self, message: &Draft<'_>) -> bool {
        message.message().size() <= self.topic.max_size
    }
}

pub(crate) struct Batcher {
    context: Arc<Context>,
    pub output: Box<dyn Output>,
    pub topic_names: TopicNames,
    open_topics: HashMap<String, (OpenTopic, Option<TopicState>, bool)>,
    batch: Messages,
    /// The tables that have had a dead letter since their last repair began, and whether they have since the last mark.
    pub dead_letters: BTreeMap<TableName, bool>,
    /// All messages so far.
    pub total: u64,
    /// The messages since the last mark, and their bytes.
    pub messages: u64,
    bytes: u64,
    /// When the first batch since that mark went to the writer.
    unmarked_since: Option<Duration>,
}

impl Batcher {
    pub fn new(context: &Arc<Context>, output: Box<dyn Output>) -> Self {
        Self {
            context: context.clone(),
            output,
            topic_names: TopicNames::default(),
            open_topics: HashMap::new(),
            batch: Messages::default(),
            dead_letters: BTreeMap::new(),
            total: 0,
            messages: 0,
            bytes: 0,
            unmarked_since: None,
        }
    }

    /// Where later messages will lie.
    #[inline]
    pub fn upcoming(&self) -> Upcoming {
        self.batch.upcoming()
    }

    /// Whether the next boundary between two transactions should get a mark.
    pub fn wants_mark(&self) -> bool {
        self.bytes >= self.context.limits.batch_bytes as u64
    }

    /// Whether what should be one commit has outgrown it.
    pub fn must_split(&self) -> bool {
        self.bytes >= self.context.limits.commit_bytes
            || self
                .unmarked_since
                .is_some_and(|since| self.context.now() - since >= self.context.sink.commit_time)
    }

    pub fn mark(&mut self, mut mark: Mark) -> Result<()> {
        mark.sent.messages = std::mem::take(&mut self.messages);
        self.bytes = 0;
        self.unmarked_since = None;
        self.hand_over(Some(mark))
    }

    fn hand_over(&mut self, mark: Option<Mark>) -> Result<()> {
        let messages = std::mem::take(&mut self.batch);
        self.batch = self.output.write(Batch { messages, mark })?;
        Ok(())
    }

    #[inline]
    fn count(&mut self, size: usize) -> Result<()> {
        self.total += 1;
        self.messages += 1;
        self.bytes += size as u64;
        if self.batch.size() < 2 * self.context.limits.batch_bytes {
            return Ok(());
        }
        self.unmarked_since.get_or_insert(self.context.now());
        self.hand_over(None)
    }

    /// A topic stays fit for compaction only while all that is sent there is.
    pub(super) fn open(&mut self, name: &str, compacts: bool) -> Result<Destination> {
        if self.open_topics.get(name).is_none_or(|(.., was_fit)| *was_fit && !compacts) {
            let (topic, state) = self.output.open_topic(name, compacts)?;
            self.open_topics.insert(name.to_owned(), (topic, state, compacts));
        }
        let (topic, state, _) = self.open_topics[name].clone();
        Ok(Destination { topic, name: name.to_owned(), state, bytes: Cell::new(0) })
    }

    fn open_pattern(&mut self, pattern: &str, table: &TableName) -> Result<Destination> {
        let name = self.topic_names.name(&self.context.settings, pattern, table)?;
        self.open(&name, false)
    }

    /// Sends a message that is not a row's.
    pub(super) fn send_notice(
        &mut self,
        pattern: &str,
        subject: &TableName,
        message: Draft<'_>,
    ) -> Result<()> {
        let destination = self.open_pattern(pattern, subject)?;
        self.send(&destination, subject, message)
    }

    pub fn send_tombstone(
        &mut self,
        topic: &str,
        table: &TableName,
        key: &[u8],
        partition: i32,
    ) -> Result<()> {
        let destination = self.open(topic, true)?;
        self.send(
            &destination,
            table,
            Draft { key: Some(key), route: Route::Hash(partition), ..Draft::default() },
        )
    }

    #[inline(always)]
    pub(super) fn send(&mut self, to: &Destination, table: &TableName, message: Draft<'_>) -> Result<()> {
        if !to.takes(&message) {
            return self.refuse(to, table, message);
        }
        let size = message.message().size();
        to.bytes.update(|bytes| bytes + size as u64);
        self.batch.push(to.topic.id, message);
        self.count(size)
    }

    /// For a sink that takes rows.
    pub(super) fn send_change(&mut self, change: RowChange) -> Result<()> {
        let before = self.batch.size();
        self.batch.push_change(change);
        self.count(self.batch.size() - before)
    }

    /// Sends a dead letter in the place of a message that is too large, or else fails.
    #[cold]
    fn refuse(&mut self, to: &Destination, table: &TableName, message: Draft<'_>) -> Result<()> {
        let context = self.context.clone();
        let key = context.settings.format.key_of(message.message());
        let size = message.message().size();
        let limit = to.topic.max_size;
        let (topic, setting) = (&to.name, context.sink.size_setting);
        let cause =
            format!("the message with key {key} has {size} bytes, and the topic `{topic}` takes {limit}");
        let Some(pattern) = &context.settings.dead_letter_topic else {
            let fix = format!(
                "{}, or set `sink.dead_letter_topic` to send a notice in the row's place",
                context.sink.size_fix
            );
            let error =
                Error::new(Code::MessageTooLarge, format!("a row of `{table}` is too large for the sink"));
            return Err(error.cause(cause).fix(fix).private().of_table(table));
        };
        let mut notice = serde_json::json!({
            "error": Code::MessageTooLarge.as_str(),
            "topic": topic, "db": table.db, "table": table.table, "key": key, "size": size, "limit": limit,
            "setting": setting,
        })
        .to_string()
        .into_bytes();
        let letters = self.open_pattern(pattern, table)?;
        tracing::warn!("{cause}");
        let text = format!(
            "a message of {size} bytes was too large for `{topic}`, and a notice went to `{}` in its place; raise \
             {setting}, and run `tailrace verify --repair`",
            letters.name
        );
        context.warn_of(WarningKind::DeadLetter, table, text);
        self.dead_letters.insert(table.clone(), true);
        let content = Content { value: ByteForm::Json, ..message.content };
        let letter = Draft {
            value: Some(&mut notice),
            headers: Headers::default(),
            route: Route::ByKey,
            content,
            ..message
        };
        let size = letter.message().size();
        self.batch.push(letters.topic.id, letter);
        self.count(size)
    }
}
