//! One start's comparison of the checkpoint with the config and with Kafka.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tailrace_model::{
    Code, Error, Growth, Partitioned, ReadBack, Result, TableName, TopicState, Warning, WarningKind,
};
use tailrace_state::{Checkpoint, Intent, Layout, SetAside, Snapshot, WayBack};

use super::topics::{edits, growth_warning};
use crate::context::Context;
use crate::emit::layout;
use crate::repair::{Form, Owners, held_tables, tables_by_topic, tables_per_topic};
use crate::settings::Startup;
use crate::source::Source;
use crate::tables::until_caught_up;

/// How long a broker may take to hear of a new topic.
const PROPAGATION: Duration = Duration::from_millis(500);

pub type OpenReader<'a> = &'a dyn Fn() -> Result<Option<Box<dyn ReadBack>>>;

/// What a start may ask of a partitioned sink.
pub struct Topics<'a> {
    pub sink: &'a mut dyn Partitioned,
    /// See [`crate::Output::reader`].
    pub reader: OpenReader<'a>,
}

struct Review<'a> {
    context: Arc<Context>,
    source: &'a mut dyn Source,
    sink: &'a mut dyn Partitioned,
    reader: OpenReader<'a>,
    checkpoint: &'a mut Checkpoint,
    intent: Option<Intent>,
    warnings: Vec<Warning>,
}

/// Brings the checkpoint in line with the topics, and tells the sink how to keep them.
pub(super) fn review(
    source: &mut dyn Source,
    sink: Option<Topics<'_>>,
    checkpoint: &mut Checkpoint,
    unread: Vec<TableName>,
) -> Result<Vec<Warning>> {
    let intent = checkpoint.head.intent.take();
    let Some(Topics { sink, reader }) = sink else { return Ok(Vec::new()) };
    Review {
        context: source.context().clone(),
        source,
        sink,
        reader,
        checkpoint,
        intent,
        warnings: Vec::new(),
    }
    .run(unread)
}

impl Review<'_> {
    /// `unread` are the tables that this start has given a first snapshot.
    fn run(mut self, mut unread: Vec<TableName>) -> Result<Vec<Warning>> {
        let live = self.find_topics()?;
        let refilled = self.forget_deleted(&live);
        unread.extend(self.follow_edits()?);
        self.follow_growth(&live);
        // A topic that someone has created again may have had messages since.
        for name in self.held(&refilled)?.keys() {
            self.schedule(name, Snapshot::repeated());
        }
        unread.retain(|name| !refilled.contains(name) && self.checkpoint.snapshots.contains_key(name));
        for (name, held) in self.held(&unread)? {
            self.adopt_rows(&name, held)?;
        }
        for name in &unread {
            // What the topic once had of it has expired.
            if self.checkpoint.snapshots.get(name).is_some_and(Snapshot::is_new) {
                self.checkpoint.layouts.set(name, None);
            }
        }
        let used: BTreeSet<_> = self.checkpoint.layouts.values().map(|layout| layout.topic.clone()).collect();
        for (name, known) in self.checkpoint.topics.clone() {
            match live.get(&name) {
                Some(now) if used.contains(&name) => self.sink.keep(&name, known, now.partitions),
                _ => self.checkpoint.topics.set(&name, None),
            }
        }
        Ok(self.warnings)
    }

    /// The topics that have had messages, as far as they exist.
    fn find_topics(&mut self) -> Result<HashMap<String, TopicState>> {
        let layouts = self.checkpoint.layouts.values().filter(|layout| !layout.is_outbox);
        let names = Vec::from_iter(layouts.map(|layout| layout.topic.clone()).collect::<BTreeSet<_>>());
        let mut live = self.sink.describe(&names)?;
        if self
            .checkpoint
            .topics
            .keys()
            .any(|name| !live.contains_key(name) && names.binary_search(name).is_ok())
        {
            self.source.sleep(PROPAGATION)?;
            live = self.sink.describe(&names)?;
        }
        for (name, state) in live.clone() {
            if !self.checkpoint.topics.contains_key(&name) {
                self.checkpoint.topics.set(&name, Some(state));
            }
        }
        Ok(live)
    }

    fn is_published(&self, name: &TableName) -> bool {
        self.context.captures(name) && self.checkpoint.catalog.tables.contains_key(name)
    }

    fn schedule(&mut self, name: &TableName, snapshot: Snapshot) {
        // A table that has failed waits for its command, and then gets a first snapshot.
        match self.checkpoint.aside.remove(name).filter(|aside| aside.ways_back.is_empty()) {
            Some(failed) => drop(
                self.checkpoint
                    .aside
                    .insert(name.clone(), SetAside { was_unread: !snapshot.repeat, ..failed }),
            ),
            None => drop(self.checkpoint.snapshots.insert(name.clone(), snapshot)),
        }
    }

    /// Returns the tables that are read again into a new topic.
    fn forget_deleted(&mut self, live: &HashMap<String, TopicState>) -> Vec<TableName> {
        let mut refilled = Vec::new();
        let known = self.checkpoint.topics.clone();
        for (name, Layout { topic, is_outbox, .. }) in self.checkpoint.layouts.clone() {
            let known = known.get(&topic);
            if is_outbox
                || live.get(&topic).is_some_and(|now| known.is_none_or(|known| !known.is_replaced_by(now)))
            {
                continue;
            }
            self.checkpoint.layouts.set(&name, None);
            self.checkpoint.topics.set(&topic, None);
            // Format 1 does not say whether a topic that is missing was ever there.
            if self.is_published(&name)
                && (known.is_some() || self.context.settings.startup == Startup::Initial)
            {
                let text = format!("its topic `{topic}` has been deleted; it is filled again from the table");
                self.warnings.extend(known.map(|_| Warning::table(WarningKind::TopicRefilled, &name, text)));
                self.schedule(&name, Snapshot::default());
                refilled.push(name);
            }
        }
        refilled
    }

    /// Returns the tables that move to another topic.
    fn follow_edits(&mut self) -> Result<Vec<TableName>> {
        let mut moved = Vec::new();
        let mut has_new_form = false;
        for (name, new, edit) in edits(self.source, self.checkpoint)? {
            if self.intent.is_none() {
                return Err(edit.refusal(&name, &new.topic));
            }
            if edit.moves_topic() {
                self.checkpoint.layouts.set(&name, None);
                self.schedule(&name, Snapshot::default());
                moved.push(name);
            } else if new.is_outbox {
                // Events are not taken back.
                self.checkpoint.layouts.set(&name, Some(new));
            } else {
                has_new_form = true;
                self.checkpoint.layouts.set(&name, Some(new));
                self.take_over(&name, "its topic has it in another form", vec![WayBack::Clear]);
            }
        }
        if let Some(intent) = self.intent {
            for (name, layout) in self.checkpoint.layouts.clone() {
                if self.checkpoint.catalog.table(&name).is_some() {
                    continue;
                }
                // The topic of a table that is gone keeps its rows, and the next table of that name must take them back.
                // With no definition its form can't be compared, so it is taken to change if another table's does.
                let has_rows = layout.topic == self.context.topic_of(&name)
                    && self.context.publishes_unlogged(&name)
                    && !intent.keeps_rows;
                let ways_back = if has_new_form { Some(vec![WayBack::Clear]) } else { layout.ways_back };
                let kept = Layout { settings: BTreeMap::new(), ways_back, ..layout };
                self.checkpoint.layouts.set(&name, has_rows.then_some(kept));
            }
            for (name, mut aside) in self.checkpoint.aside.clone() {
                if aside.ways_back.last().is_some_and(|last| !matches!(last, WayBack::Clear | WayBack::Read))
                {
                    aside.ways_back.push(WayBack::Clear);
                    self.checkpoint.aside.insert(name, aside);
                }
            }
        }
        Ok(moved)
    }

    fn take_over(&mut self, name: &TableName, why: &str, ways: Vec<WayBack>) {
        if self.intent.is_some_and(|intent| intent.keeps_rows) {
            return self.schedule(name, Snapshot::repeated());
        }
        self.checkpoint.snapshots.remove(name);
        self.checkpoint.aside.insert(name.clone(), until_caught_up(&self.context, why, ways));
    }

    fn follow_growth(&mut self, live: &HashMap<String, TopicState>) {
        for (topic, known) in self.checkpoint.topics.clone() {
            let Some(now) = live.get(&topic).filter(|now| now.partitions > known.partitions) else {
                continue;
            };
            if !self.intent.is_some_and(|intent| intent.uses_new_partitions) {
                self.warnings.push(growth_warning(&Growth {
                    topic,
                    used: known.partitions,
                    partitions: now.partitions,
                }));
                continue;
            }
            self.checkpoint.topics.set(&topic, Some(TopicState { partitions: now.partitions, ..known }));
            for (name, layout) in
                self.checkpoint.layouts.clone().into_iter().filter(|(_, layout)| layout.topic == topic)
            {
                match self.is_published(&name) {
                    true => self.take_over(&name, "its keys move to other partitions", vec![WayBack::Clear]),
                    false => self
                        .checkpoint
                        .layouts
                        .set(&name, Some(Layout { ways_back: Some(vec![WayBack::Clear]), ..layout })),
                }
            }
        }
    }

    /// Those of these tables that their topics have rows of.
    fn held(&mut self, tables: &[TableName]) -> Result<BTreeMap<TableName, Form>> {
        let mut held = BTreeMap::new();
        if tables.is_empty() {
            return Ok(held);
        }
        let asked = tables_by_topic(
            &self.context,
            tables.iter().filter(|name| !self.context.rules().is_outbox(name)),
        );
        let live = self.sink.describe(&Vec::from_iter(asked.keys().cloned()))?;
        if live.is_empty() {
            return Ok(held);
        }
        let sharing = tables_per_topic(&self.context, &self.checkpoint.catalog);
        let Some(reader) = (self.reader)()? else { return Ok(held) };
        for (topic, tables) in asked.iter().filter(|(topic, _)| live.contains_key(*topic)) {
            let owners = Owners::new(&self.context, topic, tables, sharing.get(topic).copied().unwrap_or(0));
            held.append(&mut held_tables(&*reader, topic, tables, &owners)?);
            self.context.observer.note_progress();
        }
        Ok(held)
    }

    /// A first snapshot would repeat the rows that the topic has, and leave those that the table has lost.
    fn adopt_rows(&mut self, name: &TableName, held: Form) -> Result<()> {
        let Some(intent) = self.intent else {
            let topic = self.context.topic_of(name);
            return Err(Error::new(Code::TopicConflict, format!("the topic `{topic}` already holds rows of `{name}`"))
                .cause("the checkpoint knows nothing of them, so a first snapshot would repeat rows, and miss deletes")
                .fix(
                    "if the checkpoint is lost, restore it with `tailrace state import`; or choose another `topic`; or, if \
                     you mean it, run `tailrace state adopt CONFIG`, and the next start will make the topic equal to the \
                     table. With `--keep-rows` it deletes none, as when another server's rows are there too",
                ));
        };
        if let Some(table) = self.checkpoint.catalog.table(name).cloned()
            && !self.checkpoint.layouts.contains_key(name)
            && let zone = self.source.zone(&self.checkpoint.head)?
            && let Ok(layout) = layout::of_table(self.source, &table, zone)
        {
            self.checkpoint.layouts.set(name, Some(Layout { always_hashed: Vec::new(), ..layout }));
        }
        let then_read = intent.reads_again && !self.context.publishes_unlogged(name);
        let compare = (held == Form::InTodaysEnvelope).then_some(WayBack::Compare { then_read });
        let last = if intent.reads_again { WayBack::Read } else { WayBack::Clear };
        self.take_over(
            name,
            "its topic has rows that the checkpoint knows nothing of",
            compare.into_iter().chain([last]).collect(),
        );
        Ok(())
    }
}
