//! A table as its consumers see it, after the rules. Envelopes get nothing else, so a hidden value can't
//! reach any part of a message.

use std::sync::Arc;

use tailrace_model::{Change, Code, Column, ColumnType, Error, Result, Row, RowBuf, Secret, Table};

use crate::addressing::Addressing;
use crate::cell::{Cell, as_boolean, publish, text_column};
use crate::hiding::{missing, wrong};
use crate::renaming::Renaming;
use crate::{Envelope, KeyFormat, Members, Operation, PartitionBy, PartitionHash, Rule, Rules};

/// The column that names a row's server, in a topic that several write to.
pub const SERVER_FIELD: &str = "__shard";

/// What tells a table's rows from the others in its topic.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShardLabels<'a> {
    /// The table's name in keys that need it.
    pub table: &'a str,
    /// The member that has it.
    pub field: &'a str,
    /// Whether they do, unless a rule says.
    pub is_merged: bool,
    /// The value of [`SERVER_FIELD`], if rows have that.
    pub server: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub struct Projection {
    /// The published columns, and after the first `width` of them any that only the key has.
    pub(crate) table: Arc<Table>,
    pub(crate) width: usize,
    pub(crate) key: Vec<usize>,
    pub(crate) has_ruled_key: bool,
    pub partition_by: Option<PartitionBy>,
    pub(crate) partition_columns: Vec<usize>,
    pub(crate) partition_hash: Option<PartitionHash>,
    /// Empty if rows are published as they are.
    pub(crate) cells: Vec<Cell>,
    skipped: Vec<Operation>,
    pub(crate) addressing: Addressing,
    pub(crate) renaming: Renaming,
}

/// The columns that a rule names. An optional rule passes over those that are absent.
fn find_all(table: &Table, rule: &Rule, names: &[String]) -> Result<Vec<usize>> {
    let found = |name: &String| match table.find_column(name) {
        None if !rule.optional => Some(Err(missing(table, name))),
        found => found.map(Ok),
    };
    names.iter().filter_map(found).collect()
}

/// The columns that a rule keys the table by, with that rule, if one does.
fn ruled_key<'a>(table: &Table, rules: &[&'a Rule]) -> Result<Option<(Vec<usize>, &'a Rule)>> {
    let Some((names, rule)) = rules.iter().rev().find_map(|rule| Some((rule.key_columns.as_ref()?, *rule)))
    else {
        return Ok(None);
    };
    Ok(Some((find_all(table, rule, names)?, rule)).filter(|(key, _)| key.len() == names.len()))
}

/// Fails unless the server keeps these columns unique, in this version of the table or in the `later` one.
fn check_unique(table: &Table, key: &[usize], later: Option<&Table>) -> Result<()> {
    let names = || key.iter().map(|&at| table.columns[at].name.as_str());
    let is_unique_later = |later: &Table| {
        later.is_unique_by(&Vec::from_iter(names().filter_map(|name| later.find_column(name))))
    };
    if key.is_empty() || table.is_unique_by(key) || later.is_some_and(is_unique_later) {
        return Ok(());
    }
    let what = format!("has `key_columns` that two rows can share: {}", Vec::from_iter(names()).join(", "));
    let fix = "add the primary key's columns to them, or give the table a unique key on them; to keep rows together, \
               use `partition_columns`; `allow_duplicate_keys = true` in the rule accepts the merge";
    Err(wrong(table, what, fix)
        .cause("no unique key with NOT NULL columns is among them, so consumers would merge rows"))
}

impl Rules<'_> {
    /// The definition that consumers may see.
    pub fn visible(self, table: &Table) -> Result<Table> {
        let fates = self.hiding(table).fates().into_iter().enumerate();
        let published = fates.filter_map(|(at, fate)| publish(table, at, fate).transpose());
        Ok(Table { columns: published.map(|column| Ok(column?.0)).collect::<Result<_>>()?, ..table.clone() })
    }

    /// If a rule hides part of the table's own key, the secret that keeps it out of the checkpoint.
    pub fn key_secret(self, table: &Table) -> Result<Option<Secret>> {
        let hiding = self.hiding(table);
        if hiding.is_empty() {
            return Ok(None);
        }
        let shown = hiding.shown();
        let own = Vec::from_iter(self.of(&table.name));
        let spared = match ruled_key(table, &own)? {
            _ if !hiding.spares_key() => Vec::new(),
            Some((key, _)) => key,
            None => table.key(),
        };
        if table.key().into_iter().all(|at| shown[at] || spared.contains(&at)) {
            return Ok(None);
        }
        let fix = "set its `hash_key`, which encrypts a snapshot's progress in the checkpoint";
        hiding
            .secret()
            .map(Some)
            .ok_or_else(|| wrong(table, "hides part of the primary key, and has no secret", fix))
    }

    /// Whether some value is hidden only because of a name that the table or a column no longer has, or because the
    /// table is another's copy.
    pub fn hides_by_former_name(self, table: &Table) -> bool {
        let columns = |table: &Table| self.visible(table).map(|visible| visible.columns).ok();
        !table.former.is_empty()
            && columns(table) != columns(&Table { former: Default::default(), ..table.clone() })
    }

    /// `later` is the server's definition, if it is known.
    pub fn projection(
        self,
        table: &Arc<Table>,
        envelope: Envelope,
        labels: ShardLabels<'_>,
        later: Option<&Table>,
    ) -> Result<Projection> {
        let own = Vec::from_iter(self.of(&table.name));
        let hiding = self.hiding(table);
        // A table whose definition is not known has no columns, and only a TRUNCATE to publish.
        let is_marked = labels.is_merged || labels.server.is_some();
        if own.is_empty() && hiding.is_empty() && !is_marked || table.columns.is_empty() {
            return Ok(Projection::whole(table.clone()));
        }
        hiding.check_names(later)?;
        let mut columns = Vec::new();
        let mut cells = Vec::new();
        let mut places = Vec::new();
        let mut shown = Vec::new();
        for (at, fate) in hiding.fates().into_iter().enumerate() {
            let boolean = fate.is_shown().then(|| as_boolean(table, at, &own)).flatten();
            let published = boolean.map_or_else(|| publish(table, at, fate), |boolean| Ok(Some(boolean)))?;
            // Rows that differ only in a column that has lost its value would be taken for one.
            let tells_apart =
                matches!(published, Some((_, Cell::Copy(_) | Cell::Hash(..) | Cell::Boolean(_))));
            shown.push(published.is_some().then_some(columns.len()));
            places.push(tells_apart.then_some(columns.len()));
            if let Some((column, cell)) = published {
                columns.push(column);
                cells.push(cell);
            }
        }
        if columns.is_empty() && !(hiding.spares_key() && envelope.is_debezium()) {
            return Err(wrong(table, "leaves no column", "use `source.exclude_tables` instead"));
        }
        let hidden_key = |at: usize| {
            let what = format!("hides `{}`, which keys or partitions its rows", table.columns[at].name);
            wrong(table, what, "mask it by hash, or choose other `key_columns` or `partition_columns`")
        };
        let renaming = Renaming::of(table, &own, later)?;
        renaming.apply(table, &shown, &mut columns)?;
        let addressing = Addressing::of(table, &own, &shown)?;
        let ruled = ruled_key(table, &own)?.filter(|_| addressing.event.is_none());
        let key_columns = match (&addressing.event, &ruled) {
            (Some(event), _) => vec![event.key],
            (None, Some((key, _))) => key.clone(),
            (None, None) => table.key(),
        };
        let is_merged = addressing.event.is_none() && self.has_shard_key(&table.name, labels.is_merged);
        let server = labels.server.filter(|_| addressing.event.is_none());
        addressing.check_key(table, &key_columns, is_merged || server.is_some())?;
        if let Some(&at) = key_columns.iter().find(|&&at| places[at].is_none() && !hiding.spares_key()) {
            return Err(hidden_key(at));
        }
        let partition =
            own.iter().rev().find(|rule| rule.partition_by.is_some() || rule.partition_columns.is_some());
        let mut partition_columns = Vec::new();
        if let Some((rule, names)) = partition.and_then(|rule| Some((rule, rule.partition_columns.as_ref()?)))
        {
            for at in find_all(table, rule, names)? {
                partition_columns.push(places[at].ok_or_else(|| hidden_key(at))?);
            }
        }
        self.key_secret(table)?;
        if ruled.as_ref().is_some_and(|(_, rule)| !rule.allow_duplicate_keys) {
            check_unique(table, &key_columns, later)?;
        }

        let mut server_place = None;
        if let Some(server) = server {
            if columns.iter().any(|column| column.name.eq_ignore_ascii_case(SERVER_FIELD)) {
                let what = format!("`{}` has a column named `{SERVER_FIELD}`", table.name);
                return Err(Error::new(Code::NameClash, what)
                    .cause("shards that share a topic put their name in a column of that name")
                    .fix("put `{shard}` in the table's topic, or leave the column out with a rule"));
            }
            server_place = Some(columns.len());
            columns.push(text_column(SERVER_FIELD, 255, false));
            cells.push(Cell::Shard(server.to_owned()));
        }
        let width = columns.len();
        let mut key = Vec::new();
        for at in key_columns {
            let own = &table.columns[at];
            let (column, cell) = match places[at] {
                Some(place) if !renaming.spares_key(at) => {
                    key.push(place);
                    continue;
                }
                Some(place) => {
                    (Column { name: own.name.clone(), ..columns[place].clone() }, cells[place].clone())
                }
                None => (own.clone(), Cell::Copy(at)),
            };
            key.push(columns.len());
            columns.push(column);
            cells.push(cell);
        }
        if !key.is_empty() {
            key.extend(server_place);
        }
        // The keys of the others name the table anyway, or there are none.
        let needs_shard =
            !matches!(envelope, Envelope::ChangelogJson | Envelope::MaxwellJson | Envelope::CanalJson);
        if needs_shard && !key.is_empty() && is_merged {
            key.push(columns.len());
            columns.push(text_column(labels.field, 255, false));
            cells.push(Cell::Shard(labels.table.to_owned()));
        }
        let is_in_place = |(place, cell): (usize, &Cell)| matches!(cell, Cell::Copy(at) if *at == place);
        if cells.len() == table.columns.len() && cells.iter().enumerate().all(is_in_place) {
            cells.clear();
        }
        Ok(Projection {
            table: Arc::new(Table {
                former: table.former.clone(),
                ..Table::new(table.name.clone(), columns, None)
            }),
            width,
            key,
            has_ruled_key: ruled.is_some(),
            partition_by: partition.map(|rule| rule.partition_by.unwrap_or(PartitionBy::Columns)),
            partition_columns,
            partition_hash: own.iter().rev().find_map(|rule| rule.partition_hash),
            cells,
            skipped: [Operation::Insert, Operation::Update, Operation::Delete]
                .into_iter()
                .filter(|operation| self.skips(&table.name, *operation))
                .collect(),
            addressing,
            renaming,
        })
    }
}

impl Projection {
    /// A table that no rule applies to.
    pub fn whole(table: Arc<Table>) -> Self {
        Self {
            width: table.columns.len(),
            key: table.key(),
            has_ruled_key: false,
            table,
            partition_by: None,
            partition_columns: Vec::new(),
            partition_hash: None,
            cells: Vec::new(),
            skipped: Vec::new(),
            addressing: Addressing::default(),
            renaming: Renaming::default(),
        }
    }

    /// With these columns for its key.
    #[must_use]
    pub fn keyed_by(self, key: Vec<usize>) -> Self {
        Self { key, ..self }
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
        !self.is_outbox() && self.partition_columns.iter().any(|column| !self.key.contains(column))
    }

    pub fn is_outbox(&self) -> bool {
        self.addressing.event.is_some()
    }

    pub fn key_format(&self) -> KeyFormat {
        self.addressing.key_format
    }

    /// The columns of a message's row.
    pub fn columns(&self) -> &[Column] {
        &self.table.columns[..self.width]
    }

    /// Whether a message's key has a column that its row lacks.
    pub fn has_key_outside_row(&self) -> bool {
        self.cells.iter().skip(self.width).any(|cell| !matches!(cell, Cell::Shard(_)))
    }

    /// Those of them that make its key. Empty if they do not suffice.
    pub fn key(&self) -> Vec<usize> {
        if self.has_key_outside_row() {
            return Vec::new();
        }
        self.key.iter().copied().filter(|&at| at < self.width).collect()
    }

    /// Whether a message's key also names the table.
    pub fn has_shard(&self) -> bool {
        self.width < self.cells.len() && matches!(self.cells.last(), Some(Cell::Shard(_)))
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

    /// For a row that was published under an earlier key, which has these columns. It keeps those that the table has lost,
    /// if the key had them.
    #[must_use]
    pub fn with_old_key(self, key: &[String], row: &Members<'_>) -> Self {
        let mut table = Table::clone(&self.table);
        let extras = table.columns.split_off(self.width);
        for name in key {
            if table.columns.iter().all(|column| column.name != *name) {
                let is_number = row.get(name, 0).is_some_and(|json| json.parse::<i64>().is_ok());
                table.columns.push(if is_number {
                    Column::new(name, ColumnType::Int { bytes: 8, unsigned: false })
                } else {
                    text_column(name, 255, true)
                });
            }
        }
        let place = |name: &String| table.columns.iter().position(|column| column.name == *name);
        let mut key: Vec<_> = key.iter().filter_map(place).collect();
        for (at, column) in table.columns.iter_mut().enumerate() {
            column.nullable = !key.contains(&at);
        }
        let width = table.columns.len();
        if !key.is_empty() {
            key.extend(width..width + extras.len());
            table.columns.extend(extras);
        }
        Self { table: Arc::new(table), width, key, partition_columns: Vec::new(), cells: Vec::new(), ..self }
    }

    pub(crate) fn stop_projecting(&mut self) {
        self.cells.clear();
    }

    pub(crate) fn projects(&self) -> bool {
        !self.cells.is_empty()
    }

    /// The change with its published values, which are put in `images` if they differ.
    #[inline(always)]
    pub(crate) fn project<'a>(
        &self,
        change: Change<'a>,
        images: &'a mut [RowBuf; 2],
        scratch: &mut Vec<u8>,
    ) -> Change<'a> {
        if self.projects() { self.copy_change(change, images, scratch) } else { change }
    }

    pub(crate) fn copy_change<'a>(
        &self,
        change: Change<'a>,
        [first, second]: &'a mut [RowBuf; 2],
        scratch: &mut Vec<u8>,
    ) -> Change<'a> {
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

    fn copy<'a>(&self, row: Row<'a>, out: &'a mut RowBuf, scratch: &mut Vec<u8>) -> Row<'a> {
        out.clear();
        for cell in &self.cells {
            cell.push(row, out, scratch);
        }
        out.row().with_encoding(row.encoding)
    }
}
