use super::*;
use crate::ddl::{Dml, Mode, parse};
use crate::event::Session;

fn run(script: &str) -> (Catalog, Effects) {
    let dialect = Dialect::sample();
    let mut catalog = Catalog::default();
    let mut effects = Vec::new();
    for sql in format!("CREATE DATABASE d;{script}").split(';') {
        let logged = Logged {
            statement: parse(sql, "d", Mode::default(), &dialect),
            sql: sql.to_owned(),
            session: Session { server_collation: Some(255), ..Session::default() },
            generated: false,
            calls: Default::default(),
        };
        effects = catalog.apply(&logged, &dialect, &mut ()).unwrap();
    }
    (catalog, effects)
}

fn name(table: &str) -> TableName {
    TableName::new("d", table)
}

fn columns(catalog: &Catalog, table: &str) -> String {
    let columns = &catalog.table(&name(table)).unwrap().columns;
    columns
        .iter()
        .map(|column| format!("{} {}", column.name, column.type_name()))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn clauses_read_old_names_and_place_by_new_ones() {
    let (catalog, _) = run("CREATE TABLE t (a INT, b DATE, c TEXT);
         ALTER TABLE t ADD m BIT AFTER z, CHANGE a b BIGINT, CHANGE b a YEAR, CHANGE c z BLOB(70000)");
    assert_eq!(columns(&catalog, "t"), "b bigint, a year, z mediumblob, m bit");
}

#[test]
fn beside_a_conversion_a_text_is_sized_by_its_length_or_else_by_what_it_was() {
    let (catalog, _) = run("CREATE TABLE t (a INT, b INT, c TINYBLOB);
         ALTER TABLE t MODIFY a BLOB(70000), MODIFY b MEDIUMTEXT, MODIFY c TINYTEXT, CONVERT TO CHARSET utf8mb4");
    assert_eq!(columns(&catalog, "t"), "a mediumblob, b tinytext, c text");
}

#[test]
fn a_rename_chain_swaps_tables() {
    let (catalog, _) =
        run("CREATE TABLE a (x INT); CREATE TABLE b (y DATE); RENAME TABLE a TO c, b TO a, c TO b");
    assert_eq!((columns(&catalog, "a"), columns(&catalog, "b")), ("y date".to_owned(), "x int".to_owned()));
    assert_eq!(catalog.tables.len(), 2);
}

#[test]
fn a_unique_key_stands_in_until_it_is_dropped() {
    let create =
        "CREATE TABLE t (n INT UNIQUE, a INT NOT NULL, b INT NOT NULL, KEY (a), UNIQUE (a, b), UNIQUE (b))";
    assert_eq!(run(create).0.table(&name("t")).unwrap().key(), [1, 2]);
    assert_eq!(run(&format!("{create}; DROP INDEX a_2 ON t")).0.table(&name("t")).unwrap().key(), [2]);
}

#[test]
fn an_unreadable_statement_costs_only_its_table() {
    let (catalog, _) = run("CREATE TABLE a (x INT); CREATE TABLE b (y INT); ALTER TABLE a ADD z HOLOGRAM");
    assert!(
        matches!(&catalog.tables[&name("a")], Definition::Unknown(reason) if reason.contains("hologram"))
    );
    assert_eq!(columns(&catalog, "b"), "y int");
}

#[test]
fn only_changes_to_stored_values_are_reported() {
    let rewrites = |alter: &str| {
        let (_, effects) = run(&format!("CREATE TABLE t (a INT, s VARCHAR(5)); ALTER TABLE t {alter}"));
        effects.iter().any(|(_, effect)| matches!(effect, Effect::ValuesChanged(_)))
    };
    for alter in ["ADD b INT DEFAULT 1", "ADD b INT NOT NULL", "MODIFY s CHAR(2)", "DROP PARTITION p0, p1"] {
        assert!(rewrites(alter), "{alter}");
    }
    for alter in ["ADD b INT", "MODIFY a BIGINT", "MODIFY s TEXT", "DROP a", "ENGINE=InnoDB, ADD KEY (a)"] {
        assert!(!rewrites(alter), "{alter}");
    }
}

#[test]
fn statements_that_change_rows_name_their_tables() {
    let read = |sql| parse(sql, "d", Mode::default(), &Dialect::sample());
    assert_eq!(read("INSERT IGNORE INTO d.t VALUES (1)"), Statement::Dml(Dml::Table(name("t"))));
    assert_eq!(read("UPDATE t SET a = 1"), Statement::Dml(Dml::Table(name("t"))));
    assert_eq!(read("DELETE FROM `d`.`t`"), Statement::Dml(Dml::DeleteAll(name("t"))));
    assert!(
        matches!(read("DELETE a.* FROM t a, u"), Statement::Dml(Dml::Join(names)) if names.contains(&name("u")))
    );
    assert_eq!(read("CREATE DEFINER=`a`@`%` PROCEDURE p() BEGIN DROP TABLE t; END"), Statement::Other);
    assert_eq!(read("DROP TEMPORARY TABLE IF EXISTS t"), Statement::Other);
}

#[test]
fn a_prefix_becomes_whole_when_its_column_shrinks_to_it() {
    let key = |size: u8| {
        let create = "CREATE TABLE t (a CHAR(9) NOT NULL, b CHAR(9) NOT NULL, UNIQUE (a(3)), UNIQUE (b(3)))";
        run(&format!("{create}; ALTER TABLE t MODIFY b CHAR({size}) NOT NULL"))
            .0
            .table(&name("t"))
            .unwrap()
            .key()
    };
    assert_eq!([4, 3, 2].map(key), [[0], [1], [1]]);
}

#[test]
fn a_view_keeps_its_name_from_a_table_and_is_no_table_when_renamed() {
    let view = "CREATE ALGORITHM=UNDEFINED DEFINER=`root`@`%` SQL SECURITY DEFINER VIEW `v` AS SELECT 1";
    let (catalog, effects) =
        run(&format!("{view}; CREATE TABLE IF NOT EXISTS v (a INT); RENAME TABLE v TO w"));
    assert!(catalog.tables.is_empty() && effects.is_empty() && catalog.views.contains_key(&name("w")));
    let (catalog, _) = run(&format!("{view}; DROP VIEW IF EXISTS v; CREATE TABLE IF NOT EXISTS v (b INT)"));
    assert_eq!(columns(&catalog, "v"), "b int");
}

#[test]
fn a_table_has_no_triggers_until_one_is_created() {
    let trigger = "CREATE DEFINER=`a`@`b` TRIGGER g AFTER INSERT ON t FOR EACH ROW DO 1";
    let (catalog, _) =
        run(&format!("CREATE TABLE t (a INT); {trigger}; CREATE TABLE u LIKE t; ALTER TABLE u ADD b INT"));
    assert_eq!(["t", "u"].map(|table| catalog.table(&name(table)).unwrap().has_no_triggers), [false, true]);
}

#[test]
fn a_generated_column_knows_what_it_reads_through_renames() {
    let (catalog, _) =
        run("CREATE TABLE t (lower INT, mail TEXT, b INT, g TEXT AS (concat(lower(MAIL), 'b')));
         ALTER TABLE t RENAME COLUMN mail TO email");
    assert_eq!(catalog.table(&name("t")).unwrap().columns[3].reads, Some(vec!["email".to_owned()]));
}

#[test]
fn a_statement_that_cannot_be_followed_is_not_quoted() {
    let (catalog, _) =
        run("CREATE TABLE t (a INT); ALTER TABLE t ADD pin TEXT DEFAULT 'hunter2', DROP absent");
    let Definition::Unknown(reason) = &catalog.tables[&name("t")] else { panic!("it was followed") };
    assert!(reason.contains("`absent`") && !reason.contains("hunter2"), "{reason}");
}
