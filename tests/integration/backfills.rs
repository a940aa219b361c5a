//! `snapshot --where`, and a pipeline that only takes a snapshot.

use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql};

use crate::{is_whole, outline, with_table};

fn backfill(pipeline: &Pipeline, code: i32, table: &str, condition: &str) -> Result<String> {
    pipeline.says(code, &["snapshot", "t.toml", table, "--where", condition])
}

#[test]
fn a_backfill_sends_just_its_rows_once_through_a_crash_and_under_writes() -> Result<()> {
    let mysql = with_table(&[], 1000)?;
    let pipeline = Pipeline::new(&mysql)?.with("snapshot.chunk_rows = 10");
    pipeline.catch_up()?;
    let pipeline = pipeline.with("snapshot.rows_per_second = 100");
    mentions(&backfill(&pipeline, 0, "d.t", "id % 10 = 3 -- a note")?, &["stored"])?;
    mentions(&backfill(&pipeline, 0, "d.t", "id = 500 OR v = 'it''s'")?, &["stored"])?;
    let mut session = mysql.session()?;
    for fault in [Some("after-chunk:4"), None] {
        let mut process = pipeline.spawn(&["--until-caught-up"], fault)?;
        while process.ended()?.is_none() {
            session.execute("UPDATE d.t SET v = UUID() WHERE id % 50 IN (3, 4)")?;
        }
    }
    pipeline.catch_up()?;
    let reads =
        pipeline.records()?.into_iter().filter(|record| record.value["source"]["snapshot"] == "incremental");
    let mut ids = Vec::from_iter(reads.filter_map(|record| record.value["after"]["id"].as_u64()));
    assert_eq!(ids.pop(), Some(500));
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter((3..1000).step_by(10)));
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_condition_stays_one_expression_and_shows_no_hidden_value() -> Result<()> {
    let mysql = with_table(&[], 3)?;
    mysql.execute(
        "USE d; CREATE TABLE keyless (id INT, at TIMESTAMP NULL, secret INT);
         INSERT INTO keyless VALUES (1, '2024-03-01 07:00', 1), (2, '2024-03-01 09:00', 2);
         CREATE FUNCTION wipe() RETURNS INT DETERMINISTIC BEGIN DELETE FROM keyless; RETURN 1; END;
         SET sql_log_bin = 0; GRANT ALL ON d.* TO cdc",
    )?;
    let pipeline =
        Pipeline::new(&mysql)?.with("rules = [{ tables = ['d.keyless'], exclude_columns = ['secret'] }]");
    let mut process = pipeline.start()?;
    for (code, table, condition, part) in [
        (2, "d.t", "1; DELETE FROM d.t", "`;`"),
        (2, "d.t", "d.wipe()", "`.`"),
        (2, "d.t", "wipe()", "calls `wipe`"),
        (2, "d.t", "1) UNION (SELECT 1, secret FROM keyless", "parentheses"),
        (1, "d.t", "1 INTO OUTFILE 'f'", "cannot be used for `d.t`"),
        (1, "d.t", "1 FOR UPDATE", "cannot be used for `d.t`"),
        (1, "d.t", "state = 1", "Unknown column 'state'"),
        (1, "d.keyless", "`SECRET` = 1", "a rule hides `secret`"),
    ] {
        mentions(&backfill(&pipeline, code, table, condition)?, &[part, "fix: "])?;
    }
    mentions(&backfill(&pipeline, 0, "d.keyless", "at > '2024-03-01 08:00:00'")?, &["reads them now"])?;
    // The server meets this fault only on a row.
    backfill(&pipeline, 0, "d.t", "id * 9223372036854775807 * 2 > 0")?;
    process.wait_for_log("[backfill-dropped] `d.t`")?;
    mysql.execute("DELETE FROM d.t WHERE id = 0")?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(outline(&pipeline.records()?), "r1 r2 r0 r1 r2 r2 d0");
    stop(process).map(drop)
}

#[test]
fn a_backfill_leaves_a_childs_index_whole() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    mysql.execute(
        "CREATE TABLE d.u (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES d.t (id) ON DELETE CASCADE);
         INSERT INTO d.u VALUES (10, 0), (11, 1)",
    )?;
    let pipeline = Pipeline::new(&mysql)?;
    let mut killed = pipeline.start()?;
    pipeline.sync(&mut killed, &mysql)?;
    drop(killed);
    backfill(&pipeline, 0, "d.u", "id = 10")?;
    let mut process = pipeline.start()?;
    mysql.execute("DELETE FROM d.t WHERE id = 1")?;
    pipeline.sync(&mut process, &mysql)?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn snapshot_only_reads_the_tables_once_and_exits() -> Result<()> {
    let mysql: Mysql = with_table(&[], 2)?;
    let pipeline = Pipeline::new(&mysql)?.with("source.startup = 'snapshot-only'");
    let run = || ends_with(&mut pipeline.spawn(&[], None)?, 0);
    run()?;
    mysql.execute("DELETE FROM d.t WHERE id = 0")?;
    mysql.purge()?;
    mentions(&run()?, &["the tables have been read"])?;
    assert_eq!(outline(&pipeline.records()?), "r0 r1");
    pipeline.says(0, &["state", "reset", "t.toml"])?;
    run()?;
    assert_eq!(outline(&pipeline.records()?), "r0 r1 d0");
    let shared = pipeline.to_kafka(Kafka::shared());
    mentions(&shared.says(2, &["run", "t.toml", "--group", "g"])?, &["snapshot-only", "without `--group`"])
}
