//! Keeps each table's messages one history in one topic.
//!
//! The checkpoint has the id and the partitions of each topic, and the layout of each table's messages. Every start
//! holds them against Kafka and the config before it sends anything. A deleted topic is filled again, and one that has
//! grown is used as it was. An edit that would split or mix a history is refused until `tailrace state adopt`.

pub(crate) mod held;
pub(crate) mod layout;
mod review;

use std::collections::BTreeMap;

use layout::Edit;
use review::Review;
use tailrace_model::{Code, Error, Result, Stop, TableName, Warning, WarningKind, Zone};
use tailrace_mysql::Scope;
use tailrace_sink::{Growth, Partitioned};
use tailrace_state::{Checkpoint, Intent, Layout};

use crate::source::Source;
use crate::{Ledger, Settings, Startup, hiding, start};

pub(crate) fn topic_of(settings: &Settings, source: &Source, name: &TableName) -> String {
    settings.topic_of(source.rules(settings).topic(name).unwrap_or(&settings.topic), name).0
}

pub(crate) fn tables_by_topic<'a>(
    settings: &Settings,
    source: &Source,
    tables: impl IntoIterator<Item = &'a TableName>,
) -> BTreeMap<String, Vec<TableName>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for name in tables {
        topics.entry(topic_of(settings, source, name)).or_default().push(name.clone());
    }
    topics
}

pub(crate) fn growth(Growth { topic, used, partitions }: &Growth) -> Warning {
    let text = format!(
        "the topic `{topic}` now has {partitions} partitions, and its keys stay in the first {used}, so that each keeps \
         its order; `tailrace state adopt CONFIG --partitions` spreads them over all"
    );
    Warning::pipeline(WarningKind::PartitionsAdded, text)
}

/// A checkpoint of format 1 has no layouts. Its messages are taken to be as the config has them now.
pub(crate) fn assume_layouts(
    settings: &Settings,
    source: &mut Source,
    checkpoint: &mut Checkpoint,
) -> Result<()> {
    let (zone, rules) = (source.zone(settings, &checkpoint.head)?, source.rules(settings));
    hiding::Originals::default().mark_all(&mut checkpoint.catalog, rules);
    for name in Vec::from_iter(checkpoint.captured().cloned()) {
        let is_unread = checkpoint.snapshots.get(&name).is_some_and(|snapshot| snapshot.has_sent_nothing());
        let Some(table) = checkpoint.catalog.table(&name).filter(|_| !is_unread).cloned() else { continue };
        match layout::of_table(settings, source, &table, zone) {
            Err(error) if error.is_retryable() => return Err(error),
            layout => checkpoint.set_layout(&name, layout.ok()),
        }
    }
    checkpoint.head.lacks_layouts = false;
    checkpoint.touch_all();
    Ok(())
}

/// Each captured table whose layout the config would change, with the new one.
fn edits(
    settings: &Settings,
    source: &mut Source,
    checkpoint: &Checkpoint,
    zone: Zone,
) -> Result<Vec<(TableName, Layout, Edit)>> {
    let mut edits = Vec::new();
    for (name, old) in checkpoint.layouts() {
        let Some(table) = checkpoint.catalog.table(name).filter(|_| source.filter.captures(name)) else {
            continue;
        };
        match layout::of_table(settings, source, table, zone) {
            Ok(new) => edits.extend(Edit::between(old, &new).map(|edit| (name.clone(), new, edit))),
            Err(error) if error.is_retryable() => return Err(error),
            // A rule that can't work has an error of its own.
            Err(_) => {}
        }
    }
    Ok(edits)
}

/// Fails if the checkpoint is that of another config with the same name.
pub(crate) fn check_owner(settings: &Settings, source: &Source, checkpoint: &Checkpoint) -> Result<()> {
    let Some(first) = checkpoint.captured().next() else { return Ok(()) };
    let is_own = checkpoint.captured().any(|name| source.filter.captures(name));
    if is_own
        || checkpoint.head.intent.is_some()
        || checkpoint.head.resume.is_none()
        || !settings.output.is_transactional()
    {
        return Ok(());
    }
    Err(Error::new(Code::TopicConflict, format!("a pipeline named `{}` already publishes other tables", settings.name))
        .cause(format_args!("its checkpoint is for `{first}`, and this config captures none of its tables"))
        .fix("give this config its own `name`; or, if it replaces that pipeline, run `tailrace state adopt CONFIG`"))
}

/// Whether nothing in the config stands against going on from the checkpoint.
pub(crate) fn is_as_before(
    settings: &Settings,
    source: &mut Source,
    checkpoint: &Checkpoint,
) -> Result<bool> {
    let zone = source.zone(settings, &checkpoint.head)?;
    Ok(check_owner(settings, source, checkpoint).is_ok()
        && edits(settings, source, checkpoint, zone)?.is_empty())
}

/// Brings the checkpoint in line with the topics, and tells the sink how to keep them.
pub(crate) fn reconcile(
    settings: &Settings,
    source: &mut Source,
    sink: Option<&mut dyn Partitioned>,
    checkpoint: &mut Checkpoint,
    unread: Vec<TableName>,
) -> Result<Vec<Warning>> {
    let (zone, intent) = (source.zone(settings, &checkpoint.head)?, checkpoint.head.intent.take());
    if intent.is_some() {
        checkpoint.touch_head();
    }
    let Some(sink) = sink else { return Ok(Vec::new()) };
    Review { settings, source, sink, checkpoint, zone, intent, warnings: Vec::new() }.run(unread)
}

/// What a start would make of the topics. It changes nothing, and fences nobody.
pub(crate) fn preview(
    settings: &Settings,
    source: &mut Source,
    probe: &mut dyn Partitioned,
    mut checkpoint: Checkpoint,
) -> Result<Vec<Warning>> {
    check_owner(settings, source, &checkpoint)?;
    if checkpoint.head.lacks_layouts {
        assume_layouts(settings, source, &mut checkpoint)?;
    }
    let mut unread = Vec::new();
    if checkpoint.head.resume.is_none() {
        let former = std::mem::replace(&mut checkpoint.catalog, source.catalog(Scope::All)?);
        start::keep_pasts(&mut checkpoint.catalog, &former);
        if *start::startup(settings, &checkpoint.head) == Startup::Initial {
            unread.extend(start::captured(&checkpoint, source).cloned());
        }
    } else if settings.snapshot.new_tables {
        unread = start::added(&checkpoint, source);
        unread.retain(|name| !checkpoint.layouts().contains_key(name));
    }
    hiding::Originals::default().mark_all(&mut checkpoint.catalog, source.rules(settings));
    checkpoint.snapshots.extend(unread.iter().map(|name| (name.clone(), Default::default())));
    reconcile(settings, source, Some(probe), &mut checkpoint, unread)
}

/// Lets the next start make the topics fit the config, whatever that takes.
pub fn adopt(settings: &Settings, intent: Intent) -> Result<()> {
    let stop = Stop::default();
    settings.kafka("`state adopt`", &stop)?;
    let mut ledger = Ledger::lock(settings, &stop)?;
    let mut checkpoint = ledger.peek()?.unwrap_or_else(Checkpoint::new);
    let takes_snapshot = checkpoint.head.intent.is_some_and(|earlier| earlier.takes_snapshot);
    checkpoint.head.intent = Some(Intent { takes_snapshot, ..intent });
    ledger.replace(checkpoint)
}
