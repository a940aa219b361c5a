//! Which of the tables that are asked for can be compared, and why the others can't.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use tailrace_format::{Deletes, Envelope, Extra, Operation, SERVER_FIELD};
use tailrace_model::{Definition, Result, Table, TableName, Zone};
use tailrace_mysql::Scope;
use tailrace_state::{Checkpoint, Layout};

use super::subject::{Press, Subject};
use super::{Kind, TableReport};
use crate::publish::plans::Topics;
use crate::source::Source;
use crate::topics::layout::{self, Edit};
use crate::{Settings, start};

pub(super) struct Target {
    pub subject: Subject,
    pub topic: String,
    pub shares_topic: bool,
    pub has_key: bool,
    pub has_own_key: bool,
    /// The pipeline publishes nothing of it.
    pub is_still: bool,
    /// The config leaves its deletes out.
    keeps_deleted: bool,
    /// Its place among the reports.
    pub report: usize,
    /// Whether a rule hides any of its columns.
    hides: bool,
    pub layout: Layout,
}

impl Target {
    /// Whether the config or retention explains it.
    pub fn excuses(&self, kind: Kind, is_trimmed: bool) -> bool {
        kind == Kind::Missing && is_trimmed || kind == Kind::Extra && self.keeps_deleted
    }

    /// A row that the topic holds, as JSON, under today's rules.
    pub fn conceal<'a>(&self, row: &'a str) -> Cow<'a, str> {
        if !self.hides {
            return row.into();
        }
        let is_hashed = |name: &str| self.layout.always_hashed.iter().any(|hashed| hashed == name);
        self.subject.plan.shape().conceal(row, is_hashed).unwrap_or_else(|_| "{}".to_owned()).into()
    }

    /// Why its messages do not say what its rows are.
    fn obstacle(&self, settings: &Settings) -> Option<&'static str> {
        let (format, shape) = (&settings.format, self.subject.plan.shape());
        let is_flat = format.envelope == Envelope::FlatJson;
        let names_table = [Extra::Db, Extra::Table].iter().all(|field| format.fields.contains(field))
            && format.deletes != Deletes::Tombstone;
        if shape.leaves_out(Operation::Insert) || shape.leaves_out(Operation::Update) {
            Some("a rule leaves out its inserts or updates")
        } else if shape.has_key_outside_row() {
            Some("a rule leaves its key out of its rows")
        } else if is_flat && !self.has_key {
            Some(
                "it has no key, and flat-json does not say which row an update replaces; give it `key_columns`",
            )
        } else if is_flat && self.shares_topic && !shape.has_shard() && !names_table {
            Some("its messages in a shared topic do not name it; give it `shard_key = true`")
        } else {
            None
        }
    }
}

/// The definition that a table's next message will have.
fn definition(source: &mut Source, checkpoint: &Checkpoint, name: &TableName) -> Result<Option<Arc<Table>>> {
    let tracked = checkpoint.catalog.table(name);
    if tracked.is_some() && !checkpoint.aside().contains_key(name) {
        return Ok(tracked.cloned());
    }
    let Some(Definition::Known(now)) = source.catalog(Scope::Table(name))?.tables.remove(name) else {
        return Ok(None);
    };
    let past = tracked.map(|old| old.past.after_unlogged(&old.columns, &now.columns)).unwrap_or_default();
    Ok(Some(Arc::new(Table { past, ..Table::clone(&now) })))
}

/// The tables among `names` that can be compared, and a report for each name.
pub(super) fn targets(
    settings: &Settings,
    source: &mut Source,
    checkpoint: &Checkpoint,
    zone: Zone,
    names: &[TableName],
) -> Result<(Vec<Target>, Vec<TableReport>)> {
    let (mut topics, mut sharing, press) =
        (Topics::default(), HashMap::<_, usize>::new(), Press::new(settings, zone));
    for topic in start::captured(checkpoint, source).flat_map(|name| topics.of_table(settings, source, name))
    {
        *sharing.entry(topic).or_default() += 1;
    }
    let (mut targets, mut reports) = (Vec::new(), Vec::new());
    for name in names {
        let (topic, is_aside) =
            (topics.of_table(settings, source, name), checkpoint.aside().contains_key(name));
        let mut report = TableReport {
            table: name.to_string(),
            topic: topic.clone().unwrap_or_default(),
            ..TableReport::default()
        };
        let subject = definition(source, checkpoint, name)?
            .map(|table| topic.and_then(|_| press.subject(source, &table)));
        let denial = source.denial(name)?;
        report.skipped = match subject {
            _ if denial.is_some() => denial.map(|denial| denial.fault(0).what),
            _ if checkpoint.snapshots.contains_key(name) => Some("its snapshot is not finished".to_owned()),
            _ if !checkpoint.head.filter.captures(name) => {
                Some("it is new in the config; start the pipeline first".to_owned())
            }
            _ if !is_aside && !checkpoint.catalog.tables.contains_key(name) => {
                Some("the pipeline has not met it yet; verify again once it has caught up".to_owned())
            }
            None => Some("the server does not show its definition".to_owned()),
            Some(Err(error)) if is_aside => Some(error.summary()),
            Some(subject) => {
                let subject = subject?;
                let (shape, table, stored) =
                    (subject.plan.shape(), &subject.table, checkpoint.layouts().get(name));
                let today = layout::of_shape(settings, shape, &report.topic, zone);
                let is_edited = stored.is_some_and(|stored| Edit::between(stored, &today).is_some());
                let own = table.key().into_iter().map(|at| &*table.columns[at].name);
                let own = own.chain(shape.server().filter(|_| !shape.key().is_empty()).map(|_| SERVER_FIELD));
                let drops = settings.format.envelope == Envelope::FlatJson
                    && settings.format.deletes == Deletes::Drop;
                let target = Target {
                    topic: report.topic.clone(),
                    shares_topic: sharing.get(&report.topic) > Some(&1),
                    has_key: !shape.key().is_empty(),
                    has_own_key: !shape.has_key_outside_row()
                        && own.eq(shape.key().into_iter().map(|at| &*shape.columns()[at].name)),
                    is_still: is_aside,
                    keeps_deleted: drops || shape.leaves_out(Operation::Delete),
                    report: reports.len(),
                    hides: !source.rules(settings).hiding(table).is_empty(),
                    layout: stored.cloned().unwrap_or_default(),
                    subject,
                };
                let edit = is_edited
                    .then_some("the config has changed its topic or its form; `tailrace check` says how");
                let obstacle = edit.or(target.obstacle(settings));
                targets.extend(obstacle.is_none().then_some(target));
                obstacle.map(str::to_owned)
            }
        };
        reports.push(report);
    }
    Ok((targets, reports))
}
