use std::time::Instant;

use tailrace_model::{Collation, Column, ColumnType, KeyPart};
use tailrace_tests::Result;
use tailrace_tests::chaos::workload::{Workload, create_tables};
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop, url};
use tailrace_tests::process::Process;
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{GTIDS, Mysql};
use tailrace_tests::sql::numbers;

use crate::{is_whole, outline, with_table};

/// Starts a slow snapshot, and returns once part of it is committed.
fn midway(pipeline: &Pipeline) -> Result<Process> {
    let mut process = pipeline.spawn(&[], None)?;
    process.wait_until("some rows", |_| Ok(!pipeline.status().reading.is_empty()))?;
    Ok(process)
}

const SLOW: &str = "snapshot.chunk_rows = 10; snapshot.rows_per_second = 100";

#[test]
fn every_kind_of_key_is_read_beside_writers_ddl_and_crashes() -> Result<()> {
    for options in [&GTIDS[..], &[]] {
        let mysql = Mysql::start(options)?;
        create_tables(&mysql)?;
        let workload = Workload::start(&mysql, 7);
        let keys = "snapshot.chunk_rows = 20; snapshot.rows_per_second = 1500";
        let (exact, repeating) = (Pipeline::new(&mysql)?.with(keys), Pipeline::new(&mysql)?.with(keys));
        let repeating = repeating.with("sink.kind = 'stdout'; source.exclude_tables = ['chaos.keyless']");
        for pipeline in [&exact, &repeating] {
            while !pipeline.spawn(&["--until-caught-up"], Some("after-chunk:60"))?.wait()?.success() {}
        }
        assert!(workload.commits() > 100);
        drop(workload);
        exact.catch_up()?;
        is_whole(&exact, &mysql)?;
        repeating.catch_up()?;
        mysql.execute("DROP TABLE chaos.keyless")?;
        history::check(&repeating.records()?, &mysql, Promise::Converges)?;
    }
    Ok(())
}

#[test]
fn a_busy_table_with_no_key_is_read_at_one_exact_point() -> Result<()> {
    let mysql = Mysql::start(&GTIDS)?;
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t (v INT); INSERT INTO d.t SELECT i % 7 FROM {}",
        numbers(3)
    ))?;
    let grant = "GRANT LOCK TABLES ON d.* TO cdc";
    for (grant, between) in [("DO 1", "DO 1"), (grant, "DO 1"), (grant, "FLUSH BINARY LOGS")] {
        let mut session = mysql.session()?;
        session.execute(grant)?;
        // A read that falls between two writes needs no lock, and must be whole as well.
        for attempt in 1.. {
            let pipeline = Pipeline::new(&mysql)?;
            let log = std::thread::scope(|scope| {
                let run = scope.spawn(|| pipeline.catch_up());
                while !run.is_finished() {
                    session.execute("UPDATE d.t SET v = v + 1 LIMIT 1; DO SLEEP(0.001)")?;
                    session.execute(between)?;
                }
                run.join().unwrap()
            })?;
            pipeline.catch_up()?;
            is_whole(&pipeline, &mysql)?;
            if log.contains("[table-lock] `d.t`") {
                break;
            }
            assert!(attempt < 30, "no read took the lock:\n{log}");
        }
    }
    Ok(())
}

#[test]
fn a_large_table_with_no_key_is_sent_once_through_a_crash_and_a_purge() -> Result<()> {
    let mysql = with_table(&[], 2000)?;
    mysql.execute("ALTER TABLE d.t DROP PRIMARY KEY")?;
    let mut pipeline = Pipeline::new(&mysql)?;
    pipeline.environment.push(("TAILRACE_COMMIT_BYTES", "1".to_owned()));
    let pipeline = pipeline.with(SLOW);
    let mut purged = pipeline.elsewhere()?.with("source.on_purged = 'snapshot'");
    drop((midway(&pipeline)?, midway(&purged)?));
    mysql.execute("DELETE FROM d.t LIMIT 1")?;
    let pipeline = pipeline.with("snapshot.rows_per_second =");
    pipeline.catch_up()?;
    mysql.purge()?;
    purged = purged.with("snapshot.rows_per_second =");
    purged.catch_up()?;
    assert_eq!([is_whole(&pipeline, &mysql)?, is_whole(&purged, &mysql)?], [2001, 2001]);
    Ok(())
}

#[test]
fn a_label_added_with_the_binlog_off_does_not_restart_a_snapshot() -> Result<()> {
    let mysql = with_table(&[], 300)?;
    mysql.execute("ALTER TABLE d.t MODIFY v ENUM('first')")?;
    let pipeline = Pipeline::new(&mysql)?.with(SLOW);
    let mut process = midway(&pipeline)?;
    mysql.execute(
        "SET sql_log_bin = 0; ALTER TABLE d.t MODIFY v ENUM('first', 'second');
         SET sql_log_bin = 1; UPDATE d.t SET v = 'second' WHERE id = 0",
    )?;
    pipeline.sync(&mut process, &mysql)?;
    assert!(!process.log().contains("[repeated-read]"));
    assert_eq!(is_whole(&pipeline, &mysql)?, 301);
    Ok(())
}

#[test]
fn the_stream_flows_during_a_snapshot_that_keeps_to_its_rate() -> Result<()> {
    let mysql = with_table(&[], 700)?;
    let (pipeline, start) = (Pipeline::new(&mysql)?.with(SLOW), Instant::now());
    let mut process = midway(&pipeline)?;
    mysql.execute("UPDATE d.t SET v = 'second' WHERE id IN (0, 699)")?;
    mysql.purge()?;
    process.wait_for_log(" left; tables to go: 1")?;
    pipeline.sync(&mut process, &mysql)?;
    assert!(start.elapsed().as_secs() >= 6, "a limit can only make it slower");
    let outline = outline(&pipeline.records()?);
    assert!(outline.contains(" u0 r699 u699 r"), "{outline}");
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_new_key_a_truncate_or_a_swap_during_a_snapshot() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    for (ddl, warning) in [
        ("ALTER TABLE d.t DROP PRIMARY KEY, ADD PRIMARY KEY (id DESC, v)", "it has a new key"),
        ("TRUNCATE d.t; INSERT INTO d.t VALUES (5000, '')", ""),
        (
            "CREATE TABLE d._t_gho LIKE d.t; INSERT INTO d._t_gho SELECT * FROM d.t; RENAME TABLE d.t TO d._t_del, d._t_gho TO d.t; DROP TABLE d._t_del",
            "online schema change",
        ),
    ] {
        mysql.execute(&format!("DROP TABLE d.t; CREATE TABLE d.t (id INT PRIMARY KEY, v CHAR(1) NOT NULL); INSERT INTO d.t SELECT i, '' FROM {}", numbers(3)))?;
        let pipeline = Pipeline::new(&mysql)?.with(SLOW).with("format.truncates = true");
        let mut process = midway(&pipeline)?;
        mysql.execute(ddl)?;
        process.wait_for_log(warning)?;
        stop(process)?;
        let pipeline = pipeline.with("snapshot.rows_per_second =");
        pipeline.catch_up()?;
        is_whole(&pipeline, &mysql)?;
    }
    Ok(())
}

#[test]
fn tables_are_read_when_added_and_on_request_and_repaired_after_ddl() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute("CREATE TABLE d.u LIKE d.t; INSERT INTO d.u VALUES (7, '')")?;
    let pipeline = Pipeline::new(&mysql)?.with("source.tables = ['d.t']; snapshot.after_ddl = true");
    pipeline.catch_up()?;
    mysql.execute("UPDATE d.t SET v = 'second'; UPDATE d.u SET v = 'second'")?;
    let pipeline = pipeline.with("source.tables = ['d.*']");
    pipeline.catch_up()?;
    assert_eq!(pipeline.output(&["snapshot", "t.toml", "d.absent"])?.status.code(), Some(2));
    mentions(
        &String::from_utf8(pipeline.output(&["snapshot", "t.toml", "d.t"])?.stderr)?,
        &["double-counts", "no missed deletes"],
    )?;
    let mut process = pipeline.start()?;
    pipeline.tell(&["snapshot", "t.toml", "d.u"])?;
    process.wait_for_log("read `d.u`")?;
    mysql.execute("ALTER TABLE d.t ADD w INT NOT NULL DEFAULT 5")?;
    pipeline.sync(&mut process, &mysql)?;
    let records = pipeline.records()?;
    assert_eq!(
        (outline(&records).as_str(), &records[6].value["after"]["w"]),
        ("r0 u0 r7 u7 r0 r7 u0", &5.into())
    );
    Ok(())
}

#[test]
fn wide_rows_make_small_chunks() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v MEDIUMTEXT); SET sql_log_bin = 0;
         INSERT INTO d.t SELECT i, REPEAT('x', 300000) FROM {}",
        numbers(3)
    ))?;
    let pipeline = Pipeline::new(&mysql)?;
    let mut process = pipeline.start()?;
    process.wait_until("every row", |_| Ok(pipeline.status().messages == 1000))?;
    assert!(process.peak_memory()? < 200, "{} MiB for a table of 290", process.peak_memory()?);
    Ok(())
}

#[test]
fn keys_that_are_compared_locally_order_as_the_server_orders_them() -> Result<()> {
    let (mysql, mut rng) = (Mysql::start(&[])?, fastrand::Rng::with_seed(1));
    let (mut session, mut settled) = (mysql.session()?, 0);
    for row in session.texts("SHOW COLLATION")?.iter().filter(|row| !row[1].is_empty()) {
        let mut column = Column::new("k", ColumnType::VarChar { length: 9 });
        column.collation = Some(Collation::new(&row[0]));
        let mut text = || KeyPart::Bytes((0..3).map(|_| b"aAcChHlLzZ09-_ \t"[rng.usize(..16)]).collect());
        let pairs = (0..600).map(|_| (text(), text())).filter(|(a, b)| a != b && !column.is_binary());
        let (ours, sql): (Vec<_>, Vec<_>) = pairs
            .filter_map(|(a, b)| Some((a.compare(&b, &column)?, a.literal(&column), b.literal(&column))))
            .map(|(order, a, b)| ((order as i8).to_string(), format!("STRCMP({a}, {b})")))
            .unzip();
        if !ours.is_empty() {
            assert_eq!(ours, session.texts(&format!("SELECT {}", sql.join(", ")))?[0], "{}", row[0]);
            settled += ours.len();
        }
    }
    assert!(settled > 3000);
    Ok(())
}

#[test]
fn a_read_that_waits_for_a_lock_is_not_taken_for_a_dead_connection() -> Result<()> {
    let mysql = with_table(&[], 300)?;
    let pipeline = Pipeline::new(&mysql)?.with(SLOW);
    let mut process = midway(&pipeline)?;
    mysql.execute("LOCK TABLES d.t WRITE; DO SLEEP(12); UNLOCK TABLES")?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!((is_whole(&pipeline, &mysql)?, pipeline.status().retries), (300, 0));
    Ok(())
}

/// After a reset the binlog ends behind a stream that lags, which must not take that for the place of a chunk.
#[test]
fn rows_that_are_read_after_a_reset_get_no_place_in_the_old_binlog() -> Result<()> {
    let mysql = with_table(&[], 1000)?;
    mysql.execute("FLUSH BINARY LOGS")?;
    let proxy = Proxy::to(mysql.port)?;
    let keys = format!("{SLOW}; source.url = {}; source.tls.mode = 'disabled'", url(&[proxy.port]));
    let pipeline = Pipeline::new(&mysql)?.with(&keys);
    let mut process = midway(&pipeline)?;
    proxy.silence_dump();
    mysql.reset()?;
    mysql.execute("UPDATE d.t SET v = 'later'")?;
    mentions(&ends_with(&mut process, 1)?, &["error[binlog-purged]"])?;
    assert_eq!(pipeline.records()?.iter().filter(|record| record.value["after"]["v"] == "later").count(), 0);
    Ok(())
}

#[test]
fn a_table_that_was_hidden_or_is_swapped_in_two_steps_is_read() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let grant = "REVOKE SELECT ON *.* FROM cdc; CREATE DATABASE e; GRANT SELECT ON e.* TO cdc";
    mysql.execute(grant)?;
    let pipeline = Pipeline::new(&mysql)?.with("source.databases = ['e']");
    pipeline.catch_up()?;
    mysql.execute("GRANT SELECT ON d.* TO cdc; ALTER TABLE d.t ADD w INT")?;
    let pipeline = pipeline.with("source.databases = ['d', 'e']");
    pipeline.catch_up()?;
    mysql.execute(
        "CREATE TABLE d._t_new LIKE d.t; INSERT INTO d._t_new SELECT * FROM d.t; DROP TABLE d.t;
         RENAME TABLE d._t_new TO d.t; DELETE FROM d.t WHERE id = 1",
    )?;
    pipeline.catch_up()?;
    assert_eq!(outline(&pipeline.records()?), "r0 r1 d1");
    Ok(())
}

#[test]
fn a_table_that_is_made_and_added_to_the_config_during_a_stop_comes_from_the_binlog() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let pipeline = Pipeline::new(&mysql)?.with("source.tables = ['d.t']");
    pipeline.catch_up()?;
    mysql.execute(
        "CREATE TABLE IF NOT EXISTS d.u (id INT PRIMARY KEY); INSERT INTO d.u VALUES (7); \
         ALTER TABLE d.u ADD INDEX (id); DELETE FROM d.u",
    )?;
    let pipeline = pipeline.with("source.tables = ['d.t', 'd.u']");
    pipeline.catch_up()?;
    assert_eq!(crate::outline(&pipeline.records()?), "r0 c7 d7");
    Ok(())
}
