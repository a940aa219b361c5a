//! The DDL that the applications run. Much of it changes rows, and none of it has row events.

use std::rc::Rc;

use fastrand::Rng;
use tailrace_model::TableName;

use crate::data::{Database, Row, is_related, reference_of};

/// A row with a note of this length is too large for its topic.
pub const LONG_NOTE: usize = 700;

/// A table of this name, with the columns and the keys of the table `like`.
pub fn create(name: &str, like: &str) -> String {
    let id = match like {
        "names" => "VARCHAR(8) PRIMARY KEY",
        "keyless" => "INT NOT NULL",
        _ => "INT PRIMARY KEY",
    };
    let (null, key) = match reference_of(&TableName::new("d", like)) {
        Some(reference) => {
            let on_delete = if reference.sets_null { "SET NULL" } else { "CASCADE" };
            (
                "NULL",
                format!(
                    ", FOREIGN KEY (v) REFERENCES `{}` (id) ON DELETE {on_delete} ON UPDATE CASCADE",
                    reference.parent
                ),
            )
        }
        None => ("NOT NULL", String::new()),
    };
    format!("CREATE TABLE d.`{name}` (id {id}, v INT {null}, note VARCHAR({LONG_NOTE}) NOT NULL{key})")
}

/// Some of the rows, and some of those with another value.
fn altered(rows: &[Row], rng: &mut Rng) -> Rc<Vec<Row>> {
    let alter = |row: &Row| match rng.u8(..4) {
        0 => None,
        1 => Some(Row { v: Some(rng.i32(0..3)), ..row.clone() }),
        _ => Some(row.clone()),
    };
    Rc::new(rows.iter().filter_map(alter).collect())
}

/// Statements on a table, each with the rows that it leaves there if it changes them.
pub fn choose(state: &Database, table: &TableName, rng: &mut Rng) -> Vec<(String, Option<Rc<Vec<Row>>>)> {
    let definition = state.catalog.table(table).expect("it is in the catalog");
    let name = &table.table;
    let quoted = table.quoted();
    let rows = state.rows(table);
    let plain = |sql: String| (sql, None);
    let emptying = |sql: String| (sql, Some(Rc::default()));
    match rng.u8(..14) {
        0 => vec![emptying(format!("TRUNCATE TABLE {quoted}"))],
        1 if !state.catalog.tables.contains_key(&TableName::new("d", "later")) => {
            vec![plain(create("later", "later"))]
        }
        2 => vec![plain(format!("ALTER TABLE {quoted} COMMENT 'x'"))],
        3 if !is_related(table) => vec![(
            format!("ALTER TABLE {quoted} REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))"),
            Some(altered(&rows, rng)),
        )],
        4 => vec![emptying(format!("DROP TABLE {quoted}")), plain(create(name, name))],
        5 if !is_related(table) => {
            let copy = if rng.bool() { format!("_{name}_gho") } else { "spare".to_owned() };
            let swap = format!("RENAME TABLE {quoted} TO d.spare_old, d.{copy} TO {quoted}");
            vec![
                plain(create(&copy, name)),
                (swap, Some(altered(&rows, rng))),
                plain("DROP TABLE d.spare_old".to_owned()),
            ]
        }
        6..9 if name == "numbers" => {
            let drop = (!definition.key().is_empty()).then_some("DROP PRIMARY KEY");
            let add = [Some("ADD PRIMARY KEY (id)"), Some("ADD PRIMARY KEY (id, v)"), None]
                [rng.usize(..2 + usize::from(drop.is_some()))];
            vec![plain(format!(
                "ALTER TABLE {quoted} {}",
                Vec::from_iter(drop.into_iter().chain(add)).join(", ")
            ))]
        }
        _ if definition.columns.len() == 4 => vec![plain(format!("ALTER TABLE {quoted} DROP COLUMN w"))],
        _ => vec![plain(format!("ALTER TABLE {quoted} ADD COLUMN w INT"))],
    }
}
