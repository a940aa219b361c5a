//! One start's comparison of the checkpoint with the config and with Kafka.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tailrace_model::{Code, Error, Result, TableName, Warning, WarningKind, Zone};
use tailrace_sink::{Growth, Partitioned, TopicState};
use tailrace_state::{Checkpoint, Intent, KnownTopic, Layout, SetAside, Snapshot, WayBack};

use super::held::{Held, Owners, held_tables};
use super::layout::{self, Edit};
use super::{growth, tables_by_topic};
use crate::source::Source;
use crate::{Settings, Startup, aside};

/// How long a broker may take to hear of a new topic.
const PROPAGATION: Duration = Duration::from_millis(500);

pub(super) struct Review<'a> {
    pub settings: &'a Settings,
    pub source: &'a mut Source,
    pub sink: &'a mut dyn Partitioned,
    pub checkpoint: &'a mut Checkpoint,
    pub zone: Zone,
    pub intent: Option<Intent>,
    pub warnings: Vec<Warning>,
}

fn state(known: &KnownTopic) -> TopicState {
    TopicState { id: known.id.clone(), partitions: known.partitions }
}

impl Review<'_> {
    /// `unread` are the tables that this start has given a first snapshot.
    pub fn run(mut self, mut unread: Vec<TableName>) -> Result<Vec<Warning>> {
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
                self.checkpoint.set_layout(name, None);
            }
        }
        let used: BTreeSet<_> =
            self.checkpoint.layouts().values().map(|layout| layout.topic.clone()).collect();
        for (name, known) in self.checkpoint.topics().clone() {
            match live.get(&name).filter(|_| used.contains(&name)) {
                Some(now) => self.sink.keep(&name, state(&known), now.partitions),
                None => self.checkpoint.set_topic(&name, None),
            }
        }
        Ok(self.warnings)
    }

    /// The topics that have had messages, as far as they exist.
    fn find_topics(&mut self) -> Result<HashMap<String, TopicState>> {
        let layouts = self.checkpoint.layouts().values();
        let names = Vec::from_iter(layouts.map(|layout| layout.topic.clone()).collect::<BTreeSet<_>>());
        let mut live = self.sink.describe(&names)?;
        if self
            .checkpoint
            .topics()
            .keys()
            .any(|name| !live.contains_key(name) && names.binary_search(name).is_ok())
        {
            self.source.stop.sleep(PROPAGATION)?;
            live = self.sink.describe(&names)?;
        }
        for (name, TopicState { id, partitions }) in live.clone() {
            if !self.checkpoint.topics().contains_key(&name) {
                self.checkpoint.set_topic(&name, Some(KnownTopic { id, partitions }));
            }
        }
        Ok(live)
    }

    fn is_published(&self, name: &TableName) -> bool {
        self.source.filter.captures(name) && self.checkpoint.catalog.tables.contains_key(name)
    }

    fn schedule(&mut self, name: &TableName, snapshot: Snapshot) {
        // A table that has failed waits for its command, and then gets a first snapshot.
        match self.checkpoint.set_aside(name, None).filter(|aside| aside.ways_back.is_empty()) {
            Some(failed) => {
                _ = self.checkpoint.set_aside(name, Some(SetAside { was_unread: !snapshot.repeat, ..failed }))
            }
            None => _ = self.checkpoint.snapshots.insert(name.clone(), snapshot),
        }
        self.checkpoint.touch_snapshot(name);
        self.checkpoint.begin_era();
    }

    /// Returns the tables that are read again into a new topic.
    fn forget_deleted(&mut self, live: &HashMap<String, TopicState>) -> Vec<TableName> {
        let (mut refilled, known) = (Vec::new(), self.checkpoint.topics().clone());
        for (name, Layout { topic, .. }) in self.checkpoint.layouts().clone() {
            let known = known.get(&topic);
            if live.get(&topic).is_some_and(|now| known.is_none_or(|known| !state(known).is_replaced_by(now)))
            {
                continue;
            }
            self.checkpoint.set_layout(&name, None);
            self.checkpoint.set_topic(&topic, None);
            // Format 1 does not say whether a topic that is missing was ever there.
            if self.is_published(&name) && (known.is_some() || self.settings.startup == Startup::Initial) {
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
        for (name, new, edit) in super::edits(self.settings, self.source, self.checkpoint, self.zone)? {
            if self.intent.is_none() {
                return Err(Edit::refusal(&edit, &name, &new.topic));
            }
            if edit.moves_topic() {
                self.checkpoint.set_layout(&name, None);
                self.schedule(&name, Snapshot::default());
                moved.push(name);
            } else {
                self.checkpoint.set_layout(&name, Some(new));
                self.take_over(&name, "its topic has it in another form", vec![WayBack::Clear]);
            }
        }
        if self.intent.is_some() {
            for (name, _) in self.checkpoint.layouts().clone() {
                // Nothing can be held against the layout of a table that is gone.
                if self.checkpoint.catalog.table(&name).is_none() {
                    self.checkpoint.set_layout(&name, None);
                }
            }
            for (name, mut aside) in self.checkpoint.aside().clone() {
                if aside.ways_back.last().is_some_and(|last| !matches!(last, WayBack::Clear | WayBack::Read))
                {
                    aside.ways_back.push(WayBack::Clear);
                    self.checkpoint.set_aside(&name, Some(aside));
                }
            }
        }
        Ok(moved)
    }

    fn take_over(&mut self, name: &TableName, why: &str, ways: Vec<WayBack>) {
        match self.intent.is_some_and(|intent| intent.keeps_rows) {
            true => self.schedule(name, Snapshot::repeated()),
            false => aside::until_caught_up(self.checkpoint, name, why, ways),
        }
    }

    fn follow_growth(&mut self, live: &HashMap<String, TopicState>) {
        for (topic, known) in self.checkpoint.topics().clone() {
            let Some(now) = live.get(&topic).filter(|now| now.partitions > known.partitions) else {
                continue;
            };
            if !self.intent.is_some_and(|intent| intent.uses_new_partitions) {
                self.warnings.push(growth(&Growth {
                    topic,
                    used: known.partitions,
                    partitions: now.partitions,
                }));
                continue;
            }
            self.checkpoint.set_topic(&topic, Some(KnownTopic { partitions: now.partitions, ..known }));
            for (name, layout) in
                self.checkpoint.layouts().clone().into_iter().filter(|(_, layout)| layout.topic == topic)
            {
                match self.is_published(&name) {
                    true => self.take_over(&name, "its keys move to other partitions", vec![WayBack::Clear]),
                    false => self
                        .checkpoint
                        .set_layout(&name, Some(Layout { ways_back: Some(vec![WayBack::Clear]), ..layout })),
                }
            }
        }
    }

    /// Those of these tables that their topics have rows of.
    fn held(&mut self, tables: &[TableName]) -> Result<BTreeMap<TableName, Held>> {
        let mut held = BTreeMap::new();
        if tables.is_empty() {
            return Ok(held);
        }
        let asked = tables_by_topic(self.settings, self.source, tables);
        let live = self.sink.describe(&Vec::from_iter(asked.keys().cloned()))?;
        if live.is_empty() {
            return Ok(held);
        }
        let (all, reader) = (
            tables_by_topic(self.settings, self.source, crate::start::captured(self.checkpoint, self.source)),
            self.sink.reader()?,
        );
        for (topic, tables) in asked.iter().filter(|(topic, _)| live.contains_key(*topic)) {
            let is_whole = all.get(topic).is_none_or(|all| all.len() == tables.len());
            let owners = Owners::new(self.settings, topic, tables, is_whole);
            held.append(&mut held_tables(&*reader, topic, tables, &owners)?);
            self.source.pulse.beat();
        }
        Ok(held)
    }

    /// A first snapshot would repeat the rows that the topic has, and leave those that the table has lost.
    fn adopt_rows(&mut self, name: &TableName, held: Held) -> Result<()> {
        let Some(intent) = self.intent else {
            let topic = super::topic_of(self.settings, self.source, name);
            return Err(Error::new(Code::TopicConflict, format!("the topic `{topic}` already holds rows of `{name}`"))
                .cause("the checkpoint knows nothing of them, so a first snapshot would repeat rows, and miss deletes")
                .fix(
                    "if the checkpoint is lost, restore it with `tailrace state import`; or choose another `topic`; or, if \
                     you mean it, run `tailrace state adopt CONFIG`, and the next start will make the topic equal to the \
                     table. With `--keep-rows` it deletes none, as when another server's rows are there too",
                ));
        };
        if let Some(table) = self.checkpoint.catalog.table(name).cloned()
            && !self.checkpoint.layouts().contains_key(name)
            && let Ok(layout) = layout::of_table(self.settings, self.source, &table, self.zone)
        {
            self.checkpoint.set_layout(name, Some(Layout { always_hashed: Vec::new(), ..layout }));
        }
        let compare =
            (held == Held::InTodaysEnvelope).then_some(WayBack::Compare { then_read: intent.reads_again });
        let last = if intent.reads_again { WayBack::Read } else { WayBack::Clear };
        self.take_over(
            name,
            "its topic has rows that the checkpoint knows nothing of",
            compare.into_iter().chain([last]).collect(),
        );
        Ok(())
    }
}
