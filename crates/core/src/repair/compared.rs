//! A table whose rows are compared with its messages. Both are brought into one canonical form.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_binlog::catalog::Catalog;
use tailrace_format::canonical::{CanonicalRow, Canonicalizer};
use tailrace_format::{Encoder, KeyFormat, Place, SERVER_FIELD, TablePlan};
use tailrace_model::{Change, Origin, Received, Result, Route, Row, Table, Zone};
use tailrace_state::Layout;

use crate::context::Context;
use crate::emit::layout::{self, Edit};
use crate::emit::{Address, plans};
use crate::source::Source;

/// How many captured tables each topic has.
pub fn tables_per_topic(context: &Context, catalog: &Catalog) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for name in catalog.captured(&context.filter) {
        *counts.entry(context.topic_of(name)).or_default() += 1;
    }
    counts
}

/// A row in a message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PublishedRow {
    /// In canonical form.
    pub row: String,
    /// Empty if the message has none.
    #[serde(with = "hex")]
    message_key: Vec<u8>,
    /// `None` if the key chooses the partition.
    hash: Option<i32>,
    #[serde(default)]
    pub is_from_topic: bool,
    /// See [`CanonicalRow::old_key`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_key: Option<Vec<String>>,
}

impl PublishedRow {
    pub fn new(row: &CanonicalRow, message_key: Option<&[u8]>, route: Route) -> Self {
        let hash = if let Route::Hash(hash) = route { Some(hash) } else { None };
        Self {
            row: String::from_utf8_lossy(&row.row).into_owned(),
            message_key: message_key.unwrap_or_default().to_vec(),
            hash,
            is_from_topic: false,
            old_key: row.old_key.clone(),
        }
    }

    pub fn in_topic(row: &CanonicalRow, message: &Received<'_>) -> Self {
        Self { is_from_topic: true, ..Self::new(row, message.sent_key(), Route::Hash(message.partition)) }
    }

    pub fn address(&self) -> Address<'_> {
        (
            Some(&self.message_key[..]).filter(|key| !key.is_empty()),
            self.hash.map_or(Route::ByKey, Route::Hash),
        )
    }
}

pub struct ComparedTable {
    pub table: Arc<Table>,
    pub topic: String,
    pub(super) plan: TablePlan,
    pub(super) canonicalizer: Canonicalizer,
    pub(super) shares_topic: bool,
    pub(super) layout: Layout,
    /// If not, the whole row is its key, and equal rows are counted.
    pub has_key: bool,
    /// Its messages have the table's own key.
    pub has_own_key: bool,
    /// The config leaves its deletes out.
    pub keeps_deleted: bool,
    pub(super) is_binary: bool,
    /// The sink has its messages' keys, and they are text.
    pub(super) has_text_keys: bool,
    /// The table's name in its keys, as JSON, if they have it.
    pub(super) shard_key: Option<String>,
    /// All messages of one key belong in one partition.
    pub keeps_partitions: bool,
    /// A new type, or a new column that its keys do not name, gives a row's key other bytes.
    pub(super) has_typed_keys: bool,
    /// A rule hides some of its columns.
    pub hides: bool,
    /// A checksum of all that its canonical keys depend on.
    pub form: u32,
    /// Why its messages do not say what its rows are.
    pub obstacle: Option<&'static str>,
}

impl ComparedTable {
    /// The JSON of a message's key, if that is one value. With `is_unquoted`, the sink has lost a string's quotes.
    pub(super) fn scalar_key(&self, key: &[u8], is_unquoted: bool) -> Option<Vec<u8>> {
        match self.plan.projection().key_format() {
            KeyFormat::Envelope => None,
            KeyFormat::Scalar if !is_unquoted => Some(key.to_vec()),
            KeyFormat::Scalar | KeyFormat::Text => Some(self.plan.key_json(key)),
        }
    }

    /// A row that the topic holds, as JSON, under today's rules.
    pub fn conceal<'a>(&self, row: &'a str) -> Cow<'a, str> {
        if !self.hides {
            return row.into();
        }
        let is_hashed = |name: &str| self.layout.always_hashed.iter().any(|hashed| hashed == name);
        self.plan.projection().conceal(row, is_hashed).unwrap_or_else(|_| "{}".to_owned()).into()
    }
}

/// Gives rows the canonical form that their messages would have.
pub struct RowCanonicalizer {
    encoder: Encoder,
    row: CanonicalRow,
}

impl RowCanonicalizer {
    pub fn new(context: &Context, zone: Zone) -> Self {
        let settings = &context.settings;
        Self {
            encoder: Encoder::new(&settings.name, settings.format.clone(), zone),
            row: CanonicalRow::default(),
        }
    }

    /// `stored` is the form that the table's messages have had, and `sharing` is [`tables_per_topic`].
    pub fn table(
        &self,
        table: &Arc<Table>,
        stored: Option<&Layout>,
        sharing: &HashMap<String, usize>,
        source: &mut dyn Source,
    ) -> Result<ComparedTable> {
        let projection = plans::projection(source, table)?;
        let context = source.context();
        let format = &context.settings.format;
        let topic = context.topic_of(&table.name);
        let neighbours = if context.sink.keeps_keys {
            sharing.get(&topic).copied().unwrap_or(0)
        } else {
            sharing.values().sum()
        };
        let shares_topic = neighbours > 1;
        let key = projection.key();
        let has_scalar_keys = projection.key_format() != KeyFormat::Envelope;
        let today = layout::of_projection(context, &table.name, &projection, self.encoder.zone());
        let obstacle = if stored.is_some_and(|stored| Edit::between(stored, &today).is_some()) {
            Some("the config has changed its topic or its form; `tailrace check` says how")
        } else if stored.is_some_and(|stored| !stored.settings.is_empty() && stored.filter != today.filter) {
            Some("the config has changed its `where`; reload or start the pipeline first")
        } else {
            projection.obstacle_to_comparing(format, shares_topic)
        };
        let mut own_key: Vec<_> = table.key().into_iter().map(|at| &*table.columns[at].name).collect();
        if projection.server().is_some() && !key.is_empty() {
            own_key.push(SERVER_FIELD);
        }
        Ok(ComparedTable {
            table: table.clone(),
            canonicalizer: Canonicalizer::new(&projection, format),
            is_binary: format.envelope.is_binary(),
            has_text_keys: !format.envelope.is_binary() && context.sink.keeps_keys,
            shard_key: projection
                .has_shard()
                .then(|| serde_json::Value::from(context.settings.shard_name(&table.name)).to_string()),
            keeps_partitions: format.splits_key_changes() && !projection.moves_keys() && !key.is_empty(),
            has_typed_keys: (format.is_typed() || has_scalar_keys) && context.sink.keeps_keys,
            shares_topic,
            layout: stored.cloned().unwrap_or_default(),
            has_key: !key.is_empty(),
            has_own_key: own_key.into_iter().eq(key.iter().map(|&at| &*projection.columns()[at].name)),
            keeps_deleted: context.keeps_deleted(&table.name),
            hides: !context.rules().hiding(table).is_empty(),
            obstacle,
            form: crc32fast::hash(&serde_json::to_vec(&(projection.columns(), &today)).unwrap_or_default()),
            plan: plans::plan(&context.settings, &self.encoder, &table.name, projection, &topic)?,
            topic,
        })
    }

    pub fn canonical(&mut self, table: &ComparedTable, row: Row<'_>) -> Result<&CanonicalRow> {
        if !table.canonicalizer.of_row(&mut self.encoder, &table.plan, row, &mut self.row)?
            && table.has_text_keys
        {
            let published = self.published(table, row)?;
            self.row.complete_key(published.address().0);
        }
        Ok(&self.row)
    }

    /// The last [canonical](Self::canonical) row, which is `row`, with the address of the message that would insert it.
    pub(super) fn published(&mut self, table: &ComparedTable, row: Row<'_>) -> Result<PublishedRow> {
        let mut published = PublishedRow::new(&self.row, None, Route::ByKey);
        self.encoder.begin(&table.plan, &Origin::default(), 0);
        self.encoder.change(&table.plan, &Change::Insert(row), Place::default(), &mut |message| {
            published = PublishedRow::new(&self.row, message.key, message.route);
            Ok(())
        })?;
        self.encoder.warnings().clear();
        Ok(published)
    }
}
