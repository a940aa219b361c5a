//! Random statements. Many are not valid, and the server refuses those.

use fastrand::Rng;
use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Table, TableName, quote_name};

use super::columns::{charset, definition, pick, value};
use crate::servers::Flavor;

pub(super) const DATABASES: [&str; 2] = ["r1", "r2"];
const TABLES: [&str; 4] = ["t", "order", "a b", "表`"];
const COLUMNS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "Key", "first", "x y", "列", "q`\"", "1st"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Ddl,
    Dml,
    /// CREATE TABLE … SELECT.
    Both,
}

pub(super) struct Statement {
    pub sql: String,
    pub kind: Kind,
    /// Those that it may change. Rows go to the first.
    pub tables: Vec<TableName>,
}

pub(super) struct Generator {
    rng: Rng,
    flavor: Flavor,
    has_generated_columns: bool,
}

impl Generator {
    pub fn new(seed: u64, flavor: Flavor, has_generated_columns: bool) -> Self {
        Self { rng: Rng::with_seed(seed), flavor, has_generated_columns }
    }

    fn name(&mut self) -> TableName {
        TableName::new(pick(&mut self.rng, &DATABASES), pick(&mut self.rng, &TABLES))
    }

    pub fn next(&mut self, catalog: &Catalog) -> Statement {
        let (name, other) = (self.name(), self.name());
        let (this, that) = (name.quoted(), other.quoted());
        let (kind, sql) = match (catalog.table(&name), self.rng.u8(..100)) {
            (None, 0..10) => (Kind::Ddl, format!("CREATE TABLE {this} LIKE {that}")),
            (None, 10..20) => {
                (Kind::Both, format!("CREATE TABLE {this} SELECT 1.5 AS n, s.* FROM {that} s LIMIT 3"))
            }
            (None, _) | (_, 0) => (Kind::Ddl, self.create(&this)),
            (_, 1 | 2) => (Kind::Ddl, format!("DROP TABLE IF EXISTS {this}, r1.absent")),
            (_, 3) => (Kind::Ddl, format!("TRUNCATE {this}")),
            (_, 4) => {
                (Kind::Ddl, format!("RENAME TABLE {this} TO r1.swap, {that} TO {this}, r1.swap TO {that}"))
            }
            (_, 5) => (Kind::Ddl, format!("ALTER TABLE {this} RENAME TO {that}")),
            (_, 6) => (Kind::Ddl, format!("ALTER DATABASE {} {}", name.db, charset(&mut self.rng))),
            (Some(table), 7..45) => {
                let clauses: Vec<_> = (0..self.rng.u8(1..4)).map(|_| self.clause(table)).collect();
                // MySQL 8.4.2 has corrupted rows, and has crashed, in runs that mixed instant changes to columns.
                let rebuilds = clauses.len() > 1 && self.flavor >= Flavor::Mysql80;
                let force = if rebuilds { ", FORCE" } else { "" };
                (Kind::Ddl, format!("ALTER TABLE {this} {}{force}", clauses.join(", ")))
            }
            (Some(table), _) => (Kind::Dml, self.dml(table)),
        };
        let mode = pick(
            &mut self.rng,
            &["", "", "ALLOW_INVALID_DATES", "ANSI_QUOTES,REAL_AS_FLOAT", "NO_BACKSLASH_ESCAPES"],
        );
        // A conversion that is not strict can leave values that no session could have stored.
        let mode = if kind == Kind::Dml { mode.to_owned() } else { format!("{mode},STRICT_ALL_TABLES") };
        let options = if self.flavor >= Flavor::Mysql80 {
            format!(", binlog_row_value_options = '{}'", pick(&mut self.rng, &["", "PARTIAL_JSON"]))
        } else {
            String::new()
        };
        let sql = format!("SET sql_mode = '{}'{options}; {sql}", mode.trim_start_matches(','));
        let tables = [name].into_iter().chain(sql.contains(&that).then_some(other)).collect();
        Statement { sql, kind, tables }
    }

    fn column(&mut self) -> String {
        format!("{} {}", quote_name(pick(&mut self.rng, &COLUMNS)), definition(&mut self.rng, self.flavor))
    }

    fn create(&mut self, name: &str) -> String {
        let mut names = COLUMNS.map(quote_name).to_vec();
        self.rng.shuffle(&mut names);
        names.truncate(self.rng.usize(2..8));
        let mut parts: Vec<_> =
            names.iter().map(|name| format!("{name} {}", definition(&mut self.rng, self.flavor))).collect();
        match self.rng.u8(..5) {
            0 | 1 => parts.push(format!("PRIMARY KEY ({})", names[0])),
            2 => parts.push(format!("CONSTRAINT pk PRIMARY KEY ({} DESC, {})", names[1], names[0])),
            3 => parts.push(format!("UNIQUE ({})", names[1])),
            _ => {}
        }
        let options =
            if self.rng.bool() { format!("DEFAULT {}", charset(&mut self.rng)) } else { String::new() };
        format!("CREATE TABLE IF NOT EXISTS {name} ({}) {options}", parts.join(", "))
    }

    fn clause(&mut self, table: &Table) -> String {
        let mut existing = || quote_name(&table.columns[self.rng.usize(..table.columns.len())].name);
        let (one, two) = (existing(), existing());
        let place = pick(&mut self.rng, &["", "", " FIRST", &format!(" AFTER {two}")]).to_owned();
        let index =
            self.rng.choice(&table.indexes).map_or("absent".to_owned(), |index| quote_name(&index.name));
        match self.rng.u8(..24) {
            0..4 => format!("ADD COLUMN {}{place}", self.column()),
            4 => format!("ADD ({}, {})", self.column(), self.column()),
            5..8 => format!("DROP {one}"),
            8 | 9 => format!("MODIFY {one} {}{place}", definition(&mut self.rng, self.flavor)),
            10 | 11 => format!("CHANGE COLUMN {one} {}{place}", self.column()),
            12 => format!("RENAME COLUMN {one} TO {two}, RENAME COLUMN {two} TO {one}"),
            13 => format!("ADD {} ({one})", pick(&mut self.rng, &["PRIMARY KEY", "UNIQUE", "INDEX"])),
            14 => format!("ADD UNIQUE KEY ({one}, {two}{})", pick(&mut self.rng, &["", "(1)", "(3)"])),
            15 => "DROP PRIMARY KEY".to_owned(),
            16 => format!("DROP INDEX {index}"),
            17 => format!("RENAME INDEX {index} TO i{}", self.rng.u8(..4)),
            // The server garbles labels that it converts to or from UTF-16.
            18 if !table
                .columns
                .iter()
                .any(|column| column.collation.as_ref().is_some_and(|c| c.charset() == "utf16")) =>
            {
                format!("CONVERT TO {}", charset(&mut self.rng).replace("utf16", "ujis"))
            }
            19 => format!("DEFAULT {}", charset(&mut self.rng)),
            20 => format!("ADD INDEX (({one} IS NULL))"),
            21 if self.has_generated_columns => format!(
                "ADD g{} INT AS ({one} IS NULL) {}",
                self.rng.u8(..2),
                pick(&mut self.rng, &["VIRTUAL", "STORED"])
            ),
            22 => format!("ALTER {one} {}", pick(&mut self.rng, &["SET DEFAULT 0", "DROP DEFAULT"])),
            _ => pick(&mut self.rng, &["ENGINE = InnoDB", "COMMENT 'DROP a'", "ALGORITHM = COPY", "FORCE"])
                .to_owned(),
        }
    }

    fn dml(&mut self, table: &Table) -> String {
        let (name, rng) = (table.name.quoted(), &mut self.rng);
        let column = &table.columns[rng.usize(..table.columns.len())];
        let target = quote_name(&column.name);
        match rng.u8(..10) {
            0..4 => {
                let names: Vec<_> = table.columns.iter().map(|column| quote_name(&column.name)).collect();
                let rows: Vec<_> = (0..rng.u8(1..4))
                    .map(|_| {
                        table.columns.iter().map(|column| value(rng, column)).collect::<Vec<_>>().join(", ")
                    })
                    .collect();
                let verb = pick(rng, &["INSERT", "REPLACE"]);
                format!("{verb} INTO {name} ({}) VALUES ({})", names.join(", "), rows.join("), ("))
            }
            4 | 5 if column.ty == tailrace_model::ColumnType::Json => {
                let edit = pick(
                    rng,
                    &[
                        "JSON_SET(#, '$.a', 1)",
                        "JSON_REMOVE(#, '$[0]')",
                        "JSON_REPLACE(#, '$[1]', 'b', '$.a', 2)",
                    ],
                );
                format!("UPDATE {name} SET {target} = {}", edit.replace('#', &target))
            }
            4..8 => format!("UPDATE {name} SET {target} = {} LIMIT 2", value(rng, column)),
            _ => format!("DELETE FROM {name} LIMIT 4"),
        }
    }
}
