//! A table as its consumers see it, after the rules. Envelopes get nothing else, so a hidden value can't
//! reach any part of a message.

use std::sync::Arc;

use hmac::{Hmac, Mac};
use sha2::Sha256;
use tailrace_model::{
    Change, Code, Collation, Column, ColumnType, Error, Result, Row, RowBuf, Secret, Table, Value, pattern,
};

use crate::value::Textual;
use crate::{Envelope, Mask, Operation, PartitionBy, PartitionHash, Rule, Rules};

/// Debezium's name for it.
pub const SHARD_FIELD: &str = "__dbz__physicalTableIdentifier";

/// The column that names a row's server, in a topic that several write to.
pub const SERVER_FIELD: &str = "__shard";

/// What tells a table's rows from the others in its topic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks<'a> {
    /// The table's name in keys that need it.
    pub table: &'a str,
    /// Whether they do, unless a rule says.
    pub is_merged: bool,
    /// The value of [`SERVER_FIELD`], if rows have that.
    pub server: Option<&'a str>,
}

/// Where a published value comes from.
#[derive(Debug)]
enum Cell {
    Copy(usize),
    Hash(Textual, Box<Hmac<Sha256>>),
    /// NULL stays NULL.
    Constant(usize, String),
    Truncate(usize, usize),
    Shard(String),
}

#[derive(Debug)]
pub struct Shape {
    /// The published columns, and after the first `width` of them any that only the key has.
    pub(crate) table: Arc<Table>,
    pub(crate) width: usize,
    pub(crate) key: Vec<usize>,
    pub(crate) partition_by: Option<PartitionBy>,
    pub(crate) partition_columns: Vec<usize>,
    pub(crate) partition_hash: Option<PartitionHash>,
    /// Empty if rows are published as they are.
    cells: Vec<Cell>,
    skipped: Vec<Operation>,
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern::matches(pattern, name, true)
}

fn wrong(table: &Table, what: impl std::fmt::Display, fix: &str) -> Error {
    Error::new(Code::Config, format!("a rule for `{}` {what}", table.name)).fix(fix)
}

fn missing(table: &Table, name: &str) -> Error {
    let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let fix = "correct the name in `[[rules]]`; to hide a column that only some tables have, write a glob";
    wrong(table, format_args!("names the column `{name}`, which does not exist"), fix)
        .cause(format_args!("its columns are {}", names.join(", ")))
}

/// Fails on a name that the table never had. `later` excuses one that is only added after this version.
fn check_names(rule: &Rule, table: &Table, later: Option<&Table>) -> Result<()> {
    let later =
        later.filter(|later| table.columns.iter().all(|column| later.column_index(&column.name).is_some()));
    let is_known = |name: &&String| {
        pattern::is_wide(name)
            || [Some(table), later].into_iter().flatten().any(|table| table.column_index(name).is_some())
            || table.past.columns.iter().any(|(former, now)| {
                matches(name, former) && now.as_ref().is_none_or(|now| table.column_index(now).is_some())
            })
    };
    let mut names =
        rule.include_columns.iter().flatten().chain(&rule.exclude_columns).chain(rule.mask.keys());
    names.find(|name| !is_known(name)).map_or(Ok(()), |name| Err(missing(table, name)))
}

fn text_column(name: &str, length: u32, nullable: bool) -> Column {
    let collation = Some(Collation::new("utf8mb4_bin"));
    Column { nullable, collation, ..Column::new(name, ColumnType::VarChar { length }) }
}

/// What becomes of the column at `at`: `None` if it is left out.
fn publish(rules: &[&Rule], table: &Table, at: usize) -> Result<Option<(Column, Cell)>> {
    let column = &table.columns[at];
    let is_named = |pattern: &String| table.past.names_of(column).any(|name| matches(pattern, name));
    let included = rules.iter().rev().find_map(|rule| rule.include_columns.as_ref());
    if included.is_some_and(|names| !names.iter().any(is_named))
        || rules.iter().any(|rule| rule.exclude_columns.iter().any(is_named))
    {
        return Ok(None);
    }
    let masked = rules.iter().rev().find_map(|rule| {
        // A name wins over a glob.
        let masks = rule.mask.iter().filter(|(pattern, _)| is_named(pattern));
        Some((masks.min_by_key(|(pattern, _)| pattern::is_wide(pattern))?.1, &rule.hash_key))
    });
    let text = |length| text_column(&column.name, length, column.nullable);
    Ok(Some(match masked {
        None => (column.clone(), Cell::Copy(at)),
        Some((Mask::Constant(constant), _)) => {
            (text(constant.chars().count() as u32), Cell::Constant(at, constant.clone()))
        }
        Some((Mask::Hash, key)) => {
            let keyed = key.as_ref().and_then(|key| Hmac::new_from_slice(key.expose().as_bytes()).ok());
            let keyed = keyed.ok_or_else(|| wrong(table, "has a hash and no key", "set its `hash_key`"))?;
            (text(64), Cell::Hash(Textual::new(&table.columns, at), Box::new(keyed)))
        }
        Some((Mask::Truncate(length), _)) => {
            if !matches!(
                column.ty,
                ColumnType::Char { .. } | ColumnType::VarChar { .. } | ColumnType::Text { .. }
            ) {
                let what = format!("truncates `{}`, which is not a string", column.name);
                return Err(wrong(table, what, "mask it by hash or constant"));
            }
            (Column { default: None, ..column.clone() }, Cell::Truncate(at, *length as usize))
        }
    }))
}

impl Rules<'_> {
    /// The definition that consumers may see.
    pub fn visible(self, table: &Table) -> Result<Table> {
        let hiding: Vec<_> = self.hiding(table).collect();
        let published = (0..table.columns.len()).filter_map(|at| publish(&hiding, table, at).transpose());
        Ok(Table { columns: published.map(|column| Ok(column?.0)).collect::<Result<_>>()?, ..table.clone() })
    }

    /// If a rule hides part of the table's own key, the secret that keeps it out of the checkpoint.
    pub fn key_secret(self, table: &Table) -> Result<Option<Secret>> {
        let hiding: Vec<_> = self.hiding(table).collect();
        if table
            .key()
            .into_iter()
            .all(|at| matches!(publish(&hiding, table, at), Ok(Some((_, Cell::Copy(_))))))
        {
            return Ok(None);
        }
        let fix = "set its `hash_key`, which encrypts a snapshot's progress in the checkpoint";
        let secret = hiding.iter().find_map(|rule| rule.hash_key.clone());
        secret.map(Some).ok_or_else(|| wrong(table, "hides part of the primary key, and has no secret", fix))
    }

    /// Whether some value is hidden only because of a name that the table or a column no longer has.
    pub fn leans_on_past(self, table: &Table) -> bool {
        let columns = |table: &Table| self.visible(table).map(|visible| visible.columns).ok();
        !table.past.is_empty()
            && columns(table) != columns(&Table { past: Default::default(), ..table.clone() })
    }

    /// `later` is the server's definition, if it is known.
    pub fn shape(
        self,
        table: &Arc<Table>,
        envelope: Envelope,
        marks: Marks<'_>,
        later: Option<&Table>,
    ) -> Result<Shape> {
        let (own, hiding): (Vec<_>, Vec<_>) = (self.of(&table.name).collect(), self.hiding(table).collect());
        // A table whose definition is not known has no columns, and only a TRUNCATE to publish.
        let is_marked = marks.is_merged || marks.server.is_some();
        if own.is_empty() && hiding.is_empty() && !is_marked || table.columns.is_empty() {
            return Ok(Shape::whole(table.clone()));
        }
        own.iter().try_for_each(|rule| check_names(rule, table, later))?;
        let (mut columns, mut cells, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for at in 0..table.columns.len() {
            let published = publish(&hiding, table, at)?;
            places.push(published.is_some().then_some(columns.len()));
            if let Some((column, cell)) = published {
                columns.push(column);
                cells.push(cell);
            }
        }
        if columns.is_empty() {
            return Err(wrong(table, "leaves no column", "use `source.exclude_tables` instead"));
        }
        let find = |name: &String| {
            let renamed = || {
                table
                    .columns
                    .iter()
                    .position(|column| table.past.names_of(column).any(|old| old.eq_ignore_ascii_case(name)))
            };
            table.column_index(name).or_else(renamed).ok_or_else(|| missing(table, name))
        };
        let found = |names: Option<&Vec<String>>| {
            names.map(|names| names.iter().map(find).collect::<Result<Vec<_>>>()).transpose()
        };
        // Rows that differ only in such a column would be taken for one.
        let kept = |at: usize| {
            places[at].filter(|&place| matches!(cells[place], Cell::Copy(_) | Cell::Hash(..))).ok_or_else(
                || {
                    let what =
                        format!("hides `{}`, which keys or partitions its rows", table.columns[at].name);
                    wrong(
                        table,
                        what,
                        "mask it by hash, or choose other `key_columns` or `partition_columns`",
                    )
                },
            )
        };
        let key = found(own.iter().rev().find_map(|rule| rule.key_columns.as_ref()))?
            .unwrap_or_else(|| table.key());
        let mut key: Vec<_> = key.into_iter().map(kept).collect::<Result<_>>()?;
        let partition =
            own.iter().rev().find(|rule| rule.partition_by.is_some() || rule.partition_columns.is_some());
        let partition_columns = found(partition.and_then(|rule| rule.partition_columns.as_ref()))?;
        let partition_columns = partition_columns.into_iter().flatten().map(kept).collect::<Result<_>>()?;

        self.key_secret(table)?;
        if let Some(server) = marks.server {
            if columns.iter().any(|column| column.name.eq_ignore_ascii_case(SERVER_FIELD)) {
                let what = format!("`{}` has a column named `{SERVER_FIELD}`", table.name);
                return Err(Error::new(Code::NameClash, what)
                    .cause("shards that share a topic put their name in a column of that name")
                    .fix("put `{shard}` in the table's topic, or leave the column out with a rule"));
            }
            key.extend((!key.is_empty()).then_some(columns.len()));
            columns.push(text_column(SERVER_FIELD, 255, false));
            cells.push(Cell::Shard(server.to_owned()));
        }
        let width = columns.len();
        // The keys of the others name the table anyway, or there are none.
        let needs_shard =
            !matches!(envelope, Envelope::ChangelogJson | Envelope::MaxwellJson | Envelope::CanalJson);
        if needs_shard && !key.is_empty() && self.has_shard_key(&table.name, marks.is_merged) {
            key.push(width);
            columns.push(text_column(SHARD_FIELD, 255, false));
            cells.push(Cell::Shard(marks.table.to_owned()));
        }
        if cells.len() == table.columns.len() && cells.iter().all(|cell| matches!(cell, Cell::Copy(_))) {
            cells.clear();
        }
        Ok(Shape {
            table: Arc::new(Table {
                past: table.past.clone(),
                ..Table::new(table.name.clone(), columns, None)
            }),
            width,
            key,
            partition_by: partition.map(|rule| rule.partition_by.unwrap_or(PartitionBy::Columns)),
            partition_columns,
            partition_hash: own.iter().rev().find_map(|rule| rule.partition_hash),
            cells,
            skipped: own.iter().flat_map(|rule| rule.skip_operations.clone()).collect(),
        })
    }
}

impl Shape {
    /// A table that no rule applies to.
    pub fn whole(table: Arc<Table>) -> Self {
        Self {
            width: table.columns.len(),
            key: table.key(),
            table,
            partition_by: None,
            partition_columns: Vec::new(),
            partition_hash: None,
            cells: Vec::new(),
            skipped: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn skips(&self, change: &Change<'_>) -> bool {
        self.skipped.contains(&match change {
            Change::Read(..) => return false,
            Change::Insert(_) => Operation::Insert,
            Change::Update { .. } => Operation::Update,
            Change::Delete(_) => Operation::Delete,
        })
    }

    /// Whether an update can move a key to another partition.
    pub fn moves_keys(&self) -> bool {
        self.partition_columns.iter().any(|column| !self.key.contains(column))
    }

    /// The columns of a message's row.
    pub fn columns(&self) -> &[Column] {
        &self.table.columns[..self.width]
    }

    /// Those of them that make its key.
    pub fn key(&self) -> Vec<usize> {
        self.key.iter().copied().filter(|&at| at < self.width).collect()
    }

    /// Whether a message's key also names the table.
    pub fn has_shard(&self) -> bool {
        self.width < self.table.columns.len()
    }

    /// The name that its rows give their server.
    pub fn server(&self) -> Option<&str> {
        match self.cells.get(self.width.checked_sub(1)?) {
            Some(Cell::Shard(name)) => Some(name),
            _ => None,
        }
    }

    pub fn leaves_out(&self, operation: Operation) -> bool {
        self.skipped.contains(&operation)
    }

    /// For rows that were published before some column existed.
    #[must_use]
    pub fn all_nullable(mut self) -> Self {
        Arc::make_mut(&mut self.table).columns.iter_mut().for_each(|column| column.nullable = true);
        self
    }

    pub(crate) fn stop_projecting(&mut self) {
        self.cells.clear();
    }

    pub(crate) fn projects(&self) -> bool {
        !self.cells.is_empty()
    }

    /// The change with its published values, which are put in `images`.
    pub(crate) fn project<'a>(
        &self,
        change: Change<'_>,
        images: &'a mut [RowBuf; 2],
        scratch: &mut Vec<u8>,
    ) -> Change<'a> {
        let [first, second] = images;
        match change {
            Change::Read(row, mark) => Change::Read(self.copy(row, first, scratch), mark),
            Change::Insert(row) => Change::Insert(self.copy(row, first, scratch)),
            Change::Delete(row) => Change::Delete(self.copy(row, first, scratch)),
            Change::Update { before, after } => Change::Update {
                before: self.copy(before, first, scratch),
                after: self.copy(after, second, scratch),
            },
        }
    }

    pub(crate) fn copy<'a>(&self, row: Row<'_>, out: &'a mut RowBuf, scratch: &mut Vec<u8>) -> Row<'a> {
        out.clear();
        for cell in &self.cells {
            match cell {
                Cell::Copy(at) => out.push(row.get(*at)),
                Cell::Hash(Textual { column: at, .. }, _) | Cell::Constant(at, _)
                    if row.get(*at) == Value::Null =>
                {
                    out.push(Value::Null)
                }
                Cell::Hash(textual, keyed) => {
                    scratch.clear();
                    textual.write(row, scratch);
                    let digest = keyed.clone().chain_update(&scratch).finalize().into_bytes();
                    out.push(Value::text(&hex::encode(digest)));
                }
                Cell::Constant(_, text) | Cell::Shard(text) => out.push(Value::text(text)),
                Cell::Truncate(at, length) => out.push(match row.get(*at) {
                    Value::Text { text, .. } => {
                        Value::text(text.char_indices().nth(*length).map_or(text, |(end, _)| &text[..end]))
                    }
                    Value::Bytes(bytes) => Value::Bytes(bytes.get(..*length).unwrap_or(bytes)),
                    _ => Value::Null,
                }),
            }
        }
        out.row()
    }
}
