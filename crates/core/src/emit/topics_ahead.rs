//! Creates the topics of tables that are about to be read, many at a time. One by one, a cluster takes longer for a
//! topic than a snapshot does for a small table.

use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Result, Table, TableName};

use super::{Emitter, plans};
use crate::source::Source;

/// Fewer tables are not worth the questions.
const TABLES_AT_ONCE: [usize; 2] = [8, 200];

#[derive(Default)]
pub(crate) struct TopicsAhead {
    /// The tables up to this one have been seen to.
    through: Option<TableName>,
}

impl TopicsAhead {
    /// `unread` are the tables that wait for a snapshot, in the order of their names, which is that of their reads.
    pub fn create<'n>(
        &mut self,
        unread: impl Iterator<Item = &'n TableName>,
        catalog: &Catalog,
        emitter: &mut Emitter,
        source: &mut dyn Source,
    ) -> Result<()> {
        let mut unread = unread.peekable();
        if !source.context().sink.is_partitioned || unread.peek().copied() <= self.through.as_ref() {
            return Ok(());
        }
        let [least, most] = TABLES_AT_ONCE;
        let next = Vec::from_iter(unread.take(most));
        self.through = next.last().copied().cloned();
        let new = next.into_iter().filter(|name| !emitter.layouts.contains_key(*name));
        let tables = Vec::from_iter(new.filter_map(|name| catalog.table(name)));
        if tables.len() < least {
            return Ok(());
        }
        let mut topics = Vec::new();
        for table in tables {
            match wanted_topic(table, source) {
                Err(error) if error.is_retryable() => return Err(error),
                // Any other error comes again, and is reported, when the table is read.
                outcome => topics.extend(outcome.ok().flatten()),
            }
        }
        emitter.batcher.output.create_topics(&topics)
    }
}

/// Its name, and whether compaction suits it. An empty table gets no topic, and an outbox's rows choose theirs.
fn wanted_topic(table: &Arc<Table>, source: &mut dyn Source) -> Result<Option<(String, bool)>> {
    let name = &table.name;
    if source.context().rules().is_outbox(name) || source.estimate_rows(name)? == 0 {
        return Ok(None);
    }
    let projection = plans::projection(source, table)?;
    let context = source.context();
    Ok(Some((context.topic_of(name), plans::suits_compaction(context, name, &projection))))
}
