//! Follows a parent's change through the indexes of its descendants.

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Change, Column, Reaction, Result, Row, RowBuf, Table, TableName, Value};
use tailrace_state::Resume;

use super::graph::{Edge, Graph, columns_of};
use super::index::Index;
use super::indexes::Indexes;
use crate::context::{Context, lock};
use crate::jobs::Workers;
use crate::source::Source;

/// InnoDB refuses a cascade that goes deeper.
const DEPTH: usize = 16;

/// A change to a child's row.
pub(crate) struct Cascaded {
    pub table: Arc<Table>,
    before: RowBuf,
    after: Option<RowBuf>,
}

impl Cascaded {
    pub fn change(&self) -> Change<'_> {
        let before = self.before.row();
        self.after
            .as_ref()
            .map_or(Change::Delete(before), |after| Change::Update { before, after: after.row() })
    }
}

/// How a child's read stands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    /// Its first snapshot is under way.
    pub is_first: bool,
    /// The read that is under way will correct each row that it has yet to reach.
    pub corrects: bool,
    /// If chunks are in flight, the number of transactions that the stream has passed.
    pub in_flight: Option<u64>,
}

/// A row's change on the way from a logged one.
#[derive(Clone, Copy)]
struct Step<'a> {
    before: Row<'a>,
    after: Option<Row<'a>>,
    depth: usize,
    /// If not, the row may have been otherwise, or gone already.
    is_certain: bool,
}

/// One logged change's way through the indexes.
struct Walk<'a> {
    standing: &'a dyn Fn(&TableName) -> Standing,
    changes: Vec<Cascaded>,
    /// How many more rows it may reach.
    budget: usize,
}

pub(crate) struct Cascades {
    context: Arc<Context>,
    graph: Arc<Graph>,
    indexes: Indexes,
    /// The children whose index may have to be read. The caller removes those that it has seen to.
    pub unread: BTreeSet<TableName>,
    /// The tables that a cascade may have changed unseen. The caller drains them.
    pub missed: BTreeSet<TableName>,
}

/// The row with the values of `new` in these columns, or with NULL.
fn rewritten(row: Row<'_>, columns: &[usize], new: Option<(Row<'_>, &[usize])>) -> RowBuf {
    let mut out = RowBuf::default();
    for (at, value) in row.values().enumerate() {
        out.push(match columns.iter().position(|column| *column == at) {
            Some(part) => new.map_or(Value::Null, |(parent, columns)| parent.get(columns[part])),
            None => value,
        });
    }
    out
}

impl Cascades {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            graph: Arc::default(),
            indexes: Indexes::new(context),
            unread: BTreeSet::new(),
            missed: BTreeSet::new(),
        }
    }

    /// Returns whether the foreign keys have changed.
    pub fn follow_catalog(&mut self, catalog: &Catalog) -> bool {
        let graph = Graph::of(catalog, &self.context);
        if graph == *self.graph {
            return false;
        }
        *lock(&self.context.parents) = graph.by_parent.keys().cloned().collect();
        self.unread.extend(graph.children.difference(&self.graph.children).cloned());
        self.graph = Arc::new(graph);
        self.drop_unwanted();
        true
    }

    fn drop_unwanted(&mut self) {
        let unwanted: Vec<_> = self.indexes.names().filter(|name| !self.is_child(name)).cloned().collect();
        for name in &unwanted {
            self.drop_index(name);
        }
    }

    pub fn is_exact(&self, name: &TableName) -> bool {
        self.indexes.get(name).is_some_and(Index::is_exact)
    }

    pub fn is_child(&self, name: &TableName) -> bool {
        self.graph.children.contains(name)
    }

    pub fn is_parent(&self, name: &TableName) -> bool {
        self.graph.by_parent.contains_key(name)
    }

    pub fn has_index(&self, name: &TableName) -> bool {
        self.indexes.get(name).is_some()
    }

    pub fn is_being_read(&self, name: &TableName) -> bool {
        self.indexes.get(name).is_some_and(Index::is_being_read)
    }

    pub fn drop_index(&mut self, name: &TableName) {
        self.indexes.remove(name);
    }

    /// See [`Indexes::redefine`].
    pub fn redefine(&mut self, name: &TableName, table: Option<&Arc<Table>>) {
        self.indexes.redefine(name, table);
    }

    /// Call it before the first change, with the catalog that the pipeline begins with.
    pub fn start(&mut self, catalog: &Catalog, resume: &Resume, workers: &mut dyn Workers) -> Result<()> {
        self.indexes.restore(catalog, resume, workers)?;
        self.follow_catalog(catalog);
        self.drop_unwanted();
        Ok(())
    }

    /// Call it after the last change.
    pub fn keep(&mut self, resume: &Resume) -> Result<()> {
        self.indexes.keep(resume)
    }

    pub fn collect_garbage(&mut self) -> Result<()> {
        self.indexes.collect_garbage()
    }

    /// `None` if the table can have none.
    fn index(&mut self, table: &Arc<Table>, workers: &mut dyn Workers) -> Result<Option<&mut Index>> {
        if self.is_child(&table.name) { self.indexes.create(table, workers) } else { Ok(None) }
    }

    /// Gives an empty index to a table that has no rows, or with `is_unread` to one of which consumers have none.
    pub fn start_empty(
        &mut self,
        table: &Arc<Table>,
        is_unread: bool,
        workers: &mut dyn Workers,
    ) -> Result<()> {
        self.drop_index(&table.name);
        if let Some(index) = self.index(table, workers)? {
            index.has_all = !is_unread;
            index.covers_snapshot = is_unread;
        }
        Ok(())
    }

    /// Call it when a read begins at the table's first row. With `distrusts`, rows may have changed unseen.
    pub fn begin_read(
        &mut self,
        table: &Arc<Table>,
        distrusts: bool,
        workers: &mut dyn Workers,
    ) -> Result<()> {
        if let Some(index) = self.index(table, workers)? {
            if distrusts {
                index.distrust();
            }
            if !index.is_exact() {
                index.begin_read();
            }
        }
        Ok(())
    }

    pub fn end_read(&mut self, name: &TableName) {
        if let Some(index) = self.indexes.get_mut(name) {
            index.end_read();
        }
    }

    /// Takes rows as they stand where the stream does.
    pub fn note_rows(&mut self, table: &Table, rows: &[Row<'_>], source: &mut dyn Source) -> Result<()> {
        if !self.is_being_read(&table.name) {
            return Ok(());
        }
        self.indexes.with(&table.name, source, |index, tools| {
            rows.iter().try_for_each(|row| index.change([None, Some(*row)], true, tools))
        })
    }

    /// Applies to a chunk's first `selected` rows the cascades since it began, when the stream had `passed` transactions.
    /// `earliest` is that number for the oldest of all chunks in flight.
    /// Its SELECT may have missed them. A row that has been given that parent again is in the overlay, and not among these.
    pub fn correct_chunk<'a>(
        &mut self,
        table: &Table,
        rows: &mut Vec<Row<'a>>,
        selected: usize,
        [passed, earliest]: [u64; 2],
        buffers: &'a mut Vec<RowBuf>,
        source: &mut dyn Source,
    ) -> Result<()> {
        let reactions: Vec<_> = self.context.cascading_keys(table).map(|key| key.on_delete).collect();
        let mut is_doubtful = false;
        let mut kept = Vec::new();
        let is_corrected = self.indexes.with(&table.name, source, |index, tools| {
            index
                .departures
                .retain(|_, departure| departure.certain.max(departure.doubtful) >= Some(earliest));
            if index.departures.is_empty() {
                return Ok(false);
            }
            'rows: for &row in &rows[..selected] {
                let mut nulls = Vec::new();
                for (number, columns) in index.keys.iter().enumerate() {
                    let bytes = tools.matcher.bytes(table, columns, row, tools.source)?;
                    let Some(departure) = bytes.and_then(|bytes| index.departures.get(&(number, bytes)))
                    else {
                        continue;
                    };
                    match reactions.get(number) {
                        _ if departure.certain < Some(passed) => {
                            is_doubtful |= departure.doubtful >= Some(passed)
                        }
                        Some(Reaction::SetNull) => nulls.extend_from_slice(columns),
                        _ => continue 'rows,
                    }
                }
                if nulls.is_empty() { kept.push(row) } else { buffers.push(rewritten(row, &nulls, None)) }
            }
            Ok(true)
        })?;
        if is_corrected {
            rows.splice(..selected, kept.into_iter().chain(buffers.iter().map(RowBuf::row)));
        }
        if is_doubtful {
            self.miss(&table.name);
        }
        Ok(())
    }

    fn miss(&mut self, name: &TableName) {
        if self.missed.insert(name.clone())
            && let Some(index) = self.indexes.get_mut(name)
        {
            index.distrust();
        }
    }

    /// Takes the news that a table's rows may have been deleted, or with `moves_keys` given other keys, in a way that is not
    /// known.
    pub fn miss_descendants(&mut self, parent: &TableName, moves_keys: bool) {
        let mut descendants = BTreeSet::new();
        self.graph.add_descendants(parent, &mut descendants);
        for name in &descendants {
            self.miss(name);
            if moves_keys {
                self.drop_index(name);
            }
        }
    }

    /// Takes a logged change, and returns those that it causes, each after the one that it follows from.
    pub fn follow(
        &mut self,
        table: &Table,
        change: Change<'_>,
        cascades: bool,
        standing: &dyn Fn(&TableName) -> Standing,
        source: &mut dyn Source,
    ) -> Result<Vec<Cascaded>> {
        self.indexes.with(&table.name, source, |index, tools| index.change(change.images(), false, tools))?;
        let mut walk = Walk { standing, changes: Vec::new(), budget: self.context.limits.cascade_rows };
        if let ([Some(before), after], true) = (change.images(), cascades) {
            self.leave(table, Step { before, after, depth: 0, is_certain: true }, &mut walk, source)?;
        }
        Ok(walk.changes)
    }

    /// Follows a row's change to its children.
    fn leave(
        &mut self,
        table: &Table,
        step: Step<'_>,
        walk: &mut Walk<'_>,
        source: &mut dyn Source,
    ) -> Result<()> {
        let Step { before, after, depth, .. } = step;
        let graph = self.graph.clone();
        for edge in graph.edges(&table.name) {
            let reaction = if after.is_some() { edge.key.on_update } else { edge.key.on_delete };
            let columns = columns_of(table, &edge.key.parent_columns)
                .filter(|columns| columns.len() == edge.key.columns.len());
            let (Some(columns), ..DEPTH) = (columns, depth) else {
                self.miss_descendants(&table.name, true);
                continue;
            };
            let is_unchanged =
                after.is_some_and(|after| columns.iter().all(|&at| before.get(at).is_same(after.get(at))));
            if reaction == Reaction::Refuse || is_unchanged {
                continue;
            }
            let Some(bytes) = self.indexes.matcher.bytes(table, &columns, before, source)? else { continue };
            let new =
                if reaction == Reaction::Cascade { after.map(|after| (after, &columns[..])) } else { None };
            let deletes = after.is_none() && reaction == Reaction::Cascade;
            for id in self.find_children(edge, &bytes, step, walk, source)? {
                // It is looked up only now, since an earlier step may have changed it.
                let found = self.indexes.with(&edge.child, source, |index, tools| {
                    index.referring(edge.number, &bytes, &id, tools)
                })?;
                let (Some((row, is_sure)), Some(index)) = (found, self.indexes.get(&edge.child)) else {
                    continue;
                };
                let child = index.table.clone();
                let changed = (!deletes).then(|| rewritten(row.row(), &index.keys[edge.number], new));
                let next = Step {
                    before: row.row(),
                    after: changed.as_ref().map(RowBuf::row),
                    depth: depth + 1,
                    is_certain: is_sure && step.is_certain,
                };
                if next.is_certain {
                    self.indexes.with(&edge.child, source, |index, tools| {
                        index.change([Some(next.before), next.after], false, tools)
                    })?;
                    walk.changes.push(Cascaded {
                        table: child.clone(),
                        before: next.before.to_buf(),
                        after: next.after.map(Row::to_buf),
                    });
                } else if is_sure {
                    self.miss(&edge.child);
                }
                self.leave(&child, next, walk, source)?;
            }
        }
        Ok(())
    }

    /// The ids of the rows that the index has under a parent's key. It names as missed the tables for which that is not enough.
    fn find_children(
        &mut self,
        edge: &Edge,
        bytes: &[u8],
        step: Step<'_>,
        walk: &mut Walk<'_>,
        source: &mut dyn Source,
    ) -> Result<Vec<Vec<u8>>> {
        let is_update = step.after.is_some();
        let is_certain = step.is_certain;
        let name = &edge.child;
        let standing = (walk.standing)(name);
        let rows = self
            .indexes
            .with(name, source, |index, tools| index.find(edge.number, bytes, walk.budget + 1, tools))?;
        let is_within_budget = rows.len() <= walk.budget;
        walk.budget = walk.budget.saturating_sub(rows.len());
        let deletes = !is_update && edge.key.on_delete == Reaction::Cascade;
        let changes_keys = deletes
            || self.graph.edges(name).iter().any(|next| {
                next.key.parent_columns.is_empty()
                    || next
                        .key
                        .parent_columns
                        .iter()
                        .any(|column| edge.key.columns.iter().any(|own| own.eq_ignore_ascii_case(column)))
            });
        let index = self.indexes.get_mut(name).filter(|index| {
            let is_read = |column: &Column| {
                column.generated
                    && column.reads.as_ref().is_none_or(|reads| {
                        index.keys[edge.number]
                            .iter()
                            .any(|&at| reads.iter().any(|name| index.table.columns[at].is_named(name)))
                    })
            };
            // Only the server can compute a virtual column, and a new key can take a row to a range that has been read.
            is_within_budget
                && (deletes || !index.table.columns.iter().any(is_read))
                && (!is_update || index.is_exact() && is_certain)
        });
        let Some(index) = index else {
            self.drop_index(name);
            self.missed.insert(name.clone());
            if changes_keys {
                self.miss_descendants(name, !deletes);
            }
            return Ok(Vec::new());
        };
        let has_all = index.has_all;
        if !index.is_exact() {
            if let Some(passed) = standing.in_flight {
                let departure = index.departures.entry((edge.number, bytes.to_vec())).or_default();
                *(if is_certain { &mut departure.certain } else { &mut departure.doubtful }) = Some(passed);
            }
            let is_covered =
                standing.is_first && index.covers_snapshot || standing.corrects && index.is_catching_up();
            if !is_covered && (!has_all || !rows.is_empty()) {
                self.miss(name);
            }
        }
        if !has_all && changes_keys {
            self.miss_descendants(name, !deletes);
        }
        Ok(rows)
    }
}
