//! The applications that write to MySQL.

use fastrand::Rng;
use tailrace_binlog::Dialect;
use tailrace_model::TableName;

use crate::data::{Change, Database, Id, Row, is_related, reference_of};
use crate::ddl::{self, LONG_NOTE};
use crate::events::{self, Event};
use crate::mysql::{Mysql, PRIMARY, Transaction};

const TEXT_IDS: [&str; 14] = ["a", "A", "a'", "A_", "ab", "AB", "b", "B1", "c", "C'", "d", "D", "e_", "E'"];

/// An XA transaction that is prepared. It has its table to itself, and all that foreign keys join to that.
struct Prepared {
    index: usize,
    changes: Vec<Change>,
}

pub struct Workload {
    dialect: Dialect,
    /// The ids of tables with numbers for keys lie below this.
    ids: i32,
    prepared: Vec<Prepared>,
    /// Whether it writes rows that are too large.
    pub writes_long_notes: bool,
    /// Of a hundred transactions, this many are DDL.
    pub ddl_rate: u8,
}

impl Workload {
    /// Also returns the database that the pipeline finds. `ignored` is not captured.
    pub fn new(rng: &mut Rng) -> (Self, Database) {
        let workload = Self {
            dialect: Dialect::sample(),
            ids: rng.i32(3..30),
            prepared: Vec::new(),
            writes_long_notes: false,
            ddl_rate: rng.u8(..10),
        };
        let mut database = Database::default();
        database.run_ddl("CREATE DATABASE d", &workload.dialect);
        let plain = ["ignored", "keyless", "names", "numbers"];
        let related = ["customers", "orders", "lines", "tree"];
        let tables = [&plain[..], &related, &[plain, related].concat()][rng.usize(..3)].to_vec();
        for table in tables {
            database.run_ddl(&ddl::create(table, table), &workload.dialect);
            for _ in 0..rng.i32(..).rem_euclid(workload.ids) {
                let name = TableName::new("d", table);
                if let Some(change) = workload.change(&database, &name, 0, rng) {
                    database.apply(&change);
                }
            }
        }
        (workload, database)
    }

    pub fn holds(&self, table: &TableName) -> bool {
        self.prepared.iter().any(|prepared| {
            prepared.changes[0].table == *table || is_related(&prepared.changes[0].table) && is_related(table)
        })
    }

    /// The index of the oldest prepare that is still open.
    pub fn oldest_prepare(&self) -> Option<usize> {
        self.prepared.iter().map(|prepared| prepared.index).min()
    }

    /// An insert for `kind` 0, a delete for 1, and otherwise an update. `None` if that would break the key.
    pub fn change(&self, database: &Database, table: &TableName, kind: u8, rng: &mut Rng) -> Option<Change> {
        let has_key = table.table != "keyless";
        let rows = database.rows(table);
        let before = if kind == 0 { None } else { Some(rng.choice(rows.iter())?.clone()) };
        let id = match &before {
            Some(before) if rng.u8(..4) > 0 || table.table == "tree" => before.id.clone(),
            _ if table.table == "names" => Id::Text(TEXT_IDS[rng.usize(..TEXT_IDS.len())].to_owned()),
            _ => Id::Number(rng.i32(0..if has_key { self.ids } else { 3 })),
        };
        let is_taken = rows.iter().any(|row| row.id.folded() == id.folded() && Some(row) != before.as_ref());
        if kind != 1 && is_taken && has_key {
            return None;
        }
        let note = "x".repeat(if self.writes_long_notes && rng.u8(..60) == 0 { LONG_NOTE } else { 0 });
        let v = match reference_of(table) {
            Some(_) if rng.u8(..8) == 0 => None,
            Some(reference) => {
                rng.choice(database.rows(&TableName::new("d", reference.parent)).iter()).and_then(Row::number)
            }
            None => Some(rng.i32(0..if has_key { 1_000_000 } else { 3 })),
        };
        Some(Change {
            table: table.clone(),
            before,
            after: (kind != 1).then_some(Row { id, v, note }),
            cascades: true,
        })
    }

    /// A table that nobody has locked.
    pub fn free_table(&self, mysql: &Mysql, rng: &mut Rng) -> Option<TableName> {
        let table = rng.choice(mysql.latest().catalog.tables.keys())?;
        (!self.holds(table) && mysql.locked.as_ref() != Some(table)).then(|| table.clone())
    }

    /// Runs one transaction. `time` is in microseconds since 1970.
    pub fn step(&mut self, mysql: &mut Mysql, time: i64, rng: &mut Rng) {
        if !self.prepared.is_empty() && rng.u8(..5) == 0 {
            return self.end_prepared(mysql, time, rng.u8(..4) > 0);
        }
        let Some(table) = self.free_table(mysql, rng) else { return };
        match rng.u8(..100) {
            chance if chance < self.ddl_rate => self.run_ddl(mysql, &table, time, rng),
            90.. => {
                let mut state = mysql.latest().clone();
                let (rows, changes) = self.statements(&mut state, &[table], rng);
                if !changes.is_empty() {
                    let index = mysql.history.len();
                    let number = index as u32;
                    let events = [
                        vec![events::xa("START", number)],
                        rows,
                        vec![events::xa("END", number), events::xa_prepare(number)],
                    ];
                    let state = mysql.latest().clone();
                    log(mysql, events.concat(), Vec::new(), state, time);
                    self.prepared.push(Prepared { index, changes });
                }
            }
            _ => {
                let tables = Vec::from_iter([table].into_iter().chain(self.free_table(mysql, rng)));
                let mut state = mysql.latest().clone();
                let (rows, changes) = self.statements(&mut state, &tables, rng);
                commit(mysql, rows, changes, state, time);
            }
        }
    }

    fn statements(
        &self,
        state: &mut Database,
        tables: &[TableName],
        rng: &mut Rng,
    ) -> (Vec<Event>, Vec<Change>) {
        let mut events = Vec::new();
        let mut changes = Vec::new();
        let count = if rng.u8(..8) == 0 { 6 } else { rng.u8(1..3) };
        for _ in 0..count {
            let table = &tables[rng.usize(..tables.len())];
            let kind = rng.u8(..4);
            let cascades = rng.u8(..10) > 0;
            let first = changes.len();
            for _ in 0..rng.u8(1..4) {
                if let Some(change) = self.change(state, table, kind, rng) {
                    let change = Change { cascades, ..change };
                    state.apply(&change);
                    changes.push(change);
                }
            }
            events.extend(row_events(state, &changes[first..]));
        }
        (events, changes)
    }

    fn end_prepared(&mut self, mysql: &mut Mysql, time: i64, commits: bool) {
        let Prepared { index, mut changes } = self.prepared.remove(0);
        if !commits {
            changes.clear();
        }
        let mut state = mysql.latest().clone();
        changes.iter().for_each(|change| state.apply(change));
        log(
            mysql,
            vec![events::xa(if commits { "COMMIT" } else { "ROLLBACK" }, index as u32)],
            changes,
            state,
            time,
        );
        if let Some(last) = mysql.history.last_mut() {
            last.prepare = Some(index);
        }
    }

    fn run_ddl(&self, mysql: &mut Mysql, table: &TableName, time: i64, rng: &mut Rng) {
        for (sql, rows) in ddl::choose(mysql.latest(), table, rng) {
            let mut state = mysql.latest().clone();
            state.run_ddl(&sql, &self.dialect);
            tracing::debug!("{sql}: {rows:?}");
            if let Some(rows) = rows {
                state.set_rows(table, rows);
            }
            log_as(mysql, vec![events::query(&sql)], Vec::new(), state, time, true);
        }
    }

    /// Ends every XA transaction, and shortens every note.
    pub fn clean_up(&mut self, mysql: &mut Mysql, time: i64) {
        self.writes_long_notes = false;
        while !self.prepared.is_empty() {
            self.end_prepared(mysql, time, true);
        }
        let mut state = mysql.latest().clone();
        let mut events = Vec::new();
        let mut changes = Vec::new();
        for table in mysql.latest().catalog.tables.keys() {
            for row in mysql.latest().rows(table).iter().filter(|row| !row.note.is_empty()) {
                let change = Change {
                    table: table.clone(),
                    before: Some(row.clone()),
                    after: Some(Row { note: String::new(), ..row.clone() }),
                    cascades: true,
                };
                state.apply(&change);
                events.extend(row_events(&state, std::slice::from_ref(&change)));
                changes.push(change);
            }
        }
        commit(mysql, events, changes, state, time);
    }
}

fn row_events(state: &Database, changes: &[Change]) -> Vec<Event> {
    let table = changes.first().and_then(|change| state.catalog.table(&change.table));
    table.map(|table| vec![events::table_map(table), events::rows(table, changes)]).unwrap_or_default()
}

fn commit(mysql: &mut Mysql, rows: Vec<Event>, changes: Vec<Change>, state: Database, time: i64) {
    if !changes.is_empty() {
        let events = [vec![events::query("BEGIN")], rows, vec![events::commit(mysql.history.len() as u64)]];
        log(mysql, events.concat(), changes, state, time);
    }
}

fn log(mysql: &mut Mysql, events: Vec<Event>, changes: Vec<Change>, state: Database, time: i64) {
    log_as(mysql, events, changes, state, time, false);
}

fn log_as(
    mysql: &mut Mysql,
    events: Vec<Event>,
    changes: Vec<Change>,
    state: Database,
    time: i64,
    is_ddl: bool,
) {
    let number = mysql.history.len() as u64 + 1;
    tracing::debug!("transaction {number}: {changes:?}");
    let start = events::gtid(mysql.has_gtids.then_some(PRIMARY), number, time);
    let events = [start].into_iter().chain(events).collect();
    mysql.history.push(Transaction { events, changes, prepare: None, is_ddl, state });
    mysql.log_next(0);
}
