//! The part of a pipeline's config that decides what it publishes, with every default filled in.

use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_format::{FormatOptions, Rule, Subjects, Unlogged};
use tailrace_model::{GtidSet, Position, SinkTraits, TableFilter, TableName, Zone};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Startup {
    #[default]
    Initial,
    Latest,
    Earliest,
    Position(Position),
    /// Everything that is not in the set.
    After(GtidSet),
    /// Microseconds since 1970.
    Time(i64),
    Handover(Handover),
}

impl Startup {
    /// The place in the binlog that it names, if it names one.
    pub fn place(&self) -> Option<String> {
        match self {
            Self::Position(position) => Some(position.to_string()),
            Self::Handover(Handover { position, events, rows, .. }) => {
                Some(format!("{position}+{events}+{rows}"))
            }
            _ => None,
        }
    }
}

/// Where another program stopped, which may be inside a transaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Handover {
    pub position: Position,
    /// How many events it has sent from there on.
    pub events: u64,
    /// How many rows it has sent of the next.
    pub rows: u64,
    /// Transactions that it had passed, by which another server's position is noticed.
    pub gtids: GtidSet,
}

/// Renames the topics whose whole name matches.
#[derive(Clone, Debug)]
pub struct Rename {
    pub from: Regex,
    /// With `${1}` for a group.
    pub to: String,
    pub shard_key: bool,
    pub renames_schemas: bool,
    /// What makes a table's name in keys of its topic's, as `from` and `to` do.
    pub label: Option<(Regex, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnPurged {
    #[default]
    Stop,
    Snapshot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnTableError {
    #[default]
    Stop,
    SetAside,
}

#[derive(Clone, Debug)]
pub struct SnapshotSettings {
    pub chunk_rows: u64,
    pub parallelism: usize,
    pub rows_per_second: Option<u64>,
    /// Read the rows of a table that enters capture later.
    pub new_tables: bool,
}

impl SnapshotSettings {
    /// How long this many rows take under the rate limit.
    pub fn time_for(&self, rows: u64) -> Duration {
        self.rows_per_second
            .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rows as f64 / rate.max(1) as f64))
    }
}

#[derive(Clone, Debug)]
pub struct PipelineSettings {
    /// The config's name, and after a dot the shard's.
    pub name: String,
    /// The config's name.
    pub prefix: String,
    pub shard: Option<String>,
    /// This pipeline's own folder in `state_dir`.
    pub folder: PathBuf,
    pub filter: TableFilter,
    pub startup: Startup,
    pub zone: Option<Zone>,
    pub unlogged: Unlogged,
    pub on_purged: OnPurged,
    pub on_table_error: OnTableError,
    /// GTIDs, or `file:position`.
    pub skip_transactions: Vec<String>,
    /// A `?` in a label that can't be looked up is taken for a question mark.
    pub trusts_printed_labels: bool,
    pub snapshot: SnapshotSettings,
    pub format: FormatOptions,
    pub topic: String,
    pub renames: Vec<Rename>,
    pub schema_topic: Option<String>,
    pub dead_letter_topic: Option<String>,
    pub transaction_topic: Option<String>,
    /// How often, and to which topic.
    pub heartbeat: Option<(Duration, String)>,
    pub rules: Vec<Rule>,
    pub subjects: Subjects,
}

impl PipelineSettings {
    pub const DEFAULT_TOPIC: &str = "{name}.{db}.{table}";

    /// A statement can name a hidden value even if it only reads that table, or reaches it through a view.
    pub fn sends_queries(&self) -> bool {
        self.format.query && !self.rules.iter().any(Rule::hides)
    }

    /// Whether such a sink can show what consumers hold.
    pub fn can_read_back(&self, sink: &SinkTraits) -> bool {
        sink.is_readable && (sink.keeps_keys || self.format.has_deletes_in_values())
    }

    /// The keys and patterns of the topics for what is not a row.
    pub fn notice_topics(&self) -> impl Iterator<Item = (&'static str, &String)> {
        [
            ("schema_topic", self.schema_topic.as_ref()),
            ("transaction_topic", self.transaction_topic.as_ref()),
            ("dead_letter_topic", self.dead_letter_topic.as_ref()),
            ("heartbeat_topic", self.heartbeat.as_ref().map(|(_, pattern)| pattern)),
        ]
        .into_iter()
        .filter_map(|(key, pattern)| Some((key, pattern?)))
    }

    /// The pattern with its placeholders filled in. A name that looks like a placeholder stays text.
    pub fn fill(&self, pattern: &str, table: &TableName) -> String {
        let mut pieces = pattern.split('{');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (placeholder, rest) = piece.split_once('}').unwrap_or(("", piece));
            text.push_str(match placeholder {
                "name" => &self.prefix,
                "shard" => self.shard.as_deref().unwrap_or_default(),
                "db" => &table.db,
                "table" => &table.table,
                _ => "",
            });
            text.push_str(rest);
        }
        text
    }

    /// A table's name in keys, where tables share a topic. It is not cleaned, since cleaned names can be alike.
    pub fn shard_name(&self, table: &TableName) -> String {
        let name = self.fill(Self::DEFAULT_TOPIC, table);
        if self.renames.iter().all(|rename| rename.label.is_none()) {
            return name;
        }
        match self.topic_of(&self.topic, table).1.iter().find_map(|rename| rename.label.as_ref()) {
            Some((from, to)) => from.replace(&name, to).into_owned(),
            None => name,
        }
    }

    /// The topic's last name, and the renames that led to it.
    pub fn rename(&self, mut topic: String) -> (String, Vec<&Rename>) {
        let mut applied = Vec::new();
        for rename in &self.renames {
            if rename.from.is_match(&topic) {
                topic = self.legal_topic(&rename.from.replace(&topic, &rename.to));
                applied.push(rename);
            }
        }
        (topic, applied)
    }

    /// The topic that a pattern gives a table, and the renames that led to it.
    pub fn topic_of(&self, pattern: &str, table: &TableName) -> (String, Vec<&Rename>) {
        self.rename(self.legal_topic(&self.fill(pattern, table)))
    }

    /// A name that Kafka allows. Debezium writes `_` for every other character, which would give all
    /// Chinese names of one length the same topic.
    pub fn legal_topic(&self, name: &str) -> String {
        let legal = |c: char| match c {
            'a'..='z' | 'A'..='Z' | '0'..='9' | '.' | '-' => c.to_string(),
            _ if c.is_ascii() || !self.format.spells_out_topic_names() => "_".to_owned(),
            _ => format!("_u{:04x}", u32::from(c)),
        };
        name.chars().map(legal).collect()
    }
}
