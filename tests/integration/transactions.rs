//! What else a binlog holds, across restarts.

use std::os::unix::fs::FileExt;

use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Flavor, GTIDS};
use tailrace_tests::sql::numbers;
use tailrace_tests::{Context, Result};

use crate::{is_whole, outline, with_table};

#[test]
fn xa_rows_come_at_commit_even_if_the_prepare_is_before_a_restart_or_the_first_start() -> Result<()> {
    let mysql = with_table(&GTIDS, 0)?;
    let prepare = |id: u8| {
        let mut session = mysql.session()?;
        session
            .execute(&format!(
                "XA START 'x{id}'; INSERT INTO d.t VALUES ({id}, ''); XA END 'x{id}'; XA PREPARE 'x{id}'"
            ))
            .map(|()| session)
    };
    let mut early = prepare(1)?;
    mysql.execute("FLUSH BINARY LOGS")?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    let (mut kept, mut undone, mut purged) = (prepare(2)?, prepare(3)?, prepare(4)?);
    mysql.execute("INSERT INTO d.t VALUES (9, '')")?;
    pipeline.catch_up()?;
    kept.execute("XA COMMIT 'x2'")?;
    undone.execute("XA ROLLBACK 'x3'")?;
    early.execute("XA COMMIT 'x1'")?;
    mysql.execute("FLUSH BINARY LOGS")?;
    pipeline.catch_up()?;
    assert_eq!(outline(&pipeline.records()?), "c9 c2 c1");
    mysql.purge()?;
    purged.execute("XA COMMIT 'x4'")?;
    pipeline.fails(&["error[binlog-incomplete]", "XA"]).map(drop)
}

#[test]
fn a_statement_stops_only_if_it_may_touch_a_captured_table_and_can_be_passed_over() -> Result<()> {
    let mysql = with_table(&GTIDS, 0)?;
    let pipeline = Pipeline::new(&mysql)?.with("source.tables = ['d.t']");
    pipeline.catch_up()?;
    mysql.execute(
        "CREATE TABLE d.other LIKE d.t; CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
         SET binlog_format = 'STATEMENT'; INSERT INTO d.other VALUES (1, '');
         INSERT INTO mysql.rds_heartbeat2 VALUES (1, 1) ON DUPLICATE KEY UPDATE value = 1;
         SET binlog_format = 'ROW'; INSERT INTO d.t VALUES (1, '');
         SET binlog_format = 'STATEMENT'; UPDATE d.other o JOIN d.t USING (id) SET t.v = 'unseen';
         SET binlog_format = 'ROW'; INSERT INTO d.t VALUES (2, '')",
    )?;
    let log = pipeline.fails(&["`d.t`", "binlog_format", "source.skip_transactions"])?;
    assert_eq!(outline(&pipeline.records()?), "c1");
    let gtid =
        log.split("in the transaction ").nth(1).and_then(|rest| rest.split(',').next()).context("no GTID")?;
    let pipeline = pipeline.with(&format!("source.skip_transactions = ['{gtid}']"));
    mentions(&pipeline.catch_up()?, &["[skipped-transaction]"])?;
    assert_eq!(outline(&pipeline.records()?), "c1 c2 u1");
    Ok(())
}

/// Edits the last rows event in the server's own file.
#[test]
fn a_bad_checksum_an_incident_and_an_unknown_event_each_stop() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(
        "INSERT INTO d.t VALUES (1, 'before'); INSERT INTO d.t VALUES (2, 'victim'); FLUSH BINARY LOGS",
    )?;
    let events = mysql.session()?.texts("SHOW BINLOG EVENTS IN 'binlog.000001'")?;
    let at = events.iter().rposition(|event| event[2].starts_with("Write_rows")).context("no rows event")?;
    let (start, end): (usize, usize) = (events[at][1].parse()?, events[at + 1][1].parse()?);
    let path = mysql.folder.path.join("data/binlog.000001");
    let (original, file) =
        (std::fs::read(&path)?[start..end].to_vec(), std::fs::File::options().write(true).open(&path)?);
    for (at, byte, corrects_checksum, words) in
        [(original.len() - 6, b'!', false, "checksum"), (4, 26, true, "incident"), (4, 0, true, "type 0")]
    {
        let mut bytes = original.clone();
        bytes[at] = byte;
        if let (true, Some((data, sum))) = (corrects_checksum, bytes.split_last_chunk_mut()) {
            *sum = crc32fast::hash(data).to_le_bytes();
        }
        file.write_all_at(&bytes, start as u64)?;
        pipeline.fails(&[words, "binlog.000001:"])?;
        assert!(!outline(&pipeline.records()?).contains("c2"));
    }
    file.write_all_at(&original, start as u64)?;
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn events_that_outgrow_the_read_buffer_or_a_packet_keep_their_place_among_small_ones() -> Result<()> {
    let mysql = with_table(&["--loose-binlog-rows-query-log-events=ON"], 0)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    // The server logs each statement's text.
    for (id, size) in [1, 200 << 10, 1, 300 << 10, 17 << 20, 17 << 20, 1].into_iter().enumerate() {
        mysql.execute(&format!("INSERT INTO d.t VALUES ({id}, LEFT('{}', 1))", "x".repeat(size)))?;
    }
    pipeline.catch_up()?;
    assert_eq!(outline(&pipeline.records()?), "c0 c1 c2 c3 c4 c5 c6");
    Ok(())
}

#[test]
fn tagged_gtids_are_published_and_resumed_from() -> Result<()> {
    let mysql = with_table(&GTIDS, 0)?;
    let insert = |id: u8| {
        mysql.execute(&format!(
            "SET autocommit = 1 /*!80300 , gtid_next = 'AUTOMATIC:batch' */; INSERT INTO d.t VALUES ({id}, '')"
        ))
    };
    insert(1)?;
    let pipeline = Pipeline::new(&mysql)?
        .with(&format!("source.startup = {{ gtid = '{}' }}", mysql.executed()?.replace('\n', "")));
    for id in 2..4 {
        mysql.execute("FLUSH BINARY LOGS")?;
        insert(id)?;
        pipeline.catch_up()?;
    }
    let records = pipeline.records()?;
    assert_eq!(outline(&records), "c2 c3");
    assert_eq!(
        records[1].value["source"]["gtid"].to_string().contains(":batch:3"),
        mysql.flavor >= Flavor::Mysql84
    );
    assert_eq!(
        pipeline.status().checkpoint.context("no checkpoint")?.gtids,
        mysql.executed()?.parse().ok().context("no set")?
    );
    Ok(())
}

#[test]
fn a_large_transaction_resumes_in_its_middle() -> Result<()> {
    let mysql = with_table(&["--binlog-row-event-max-size=1024"], 0)?;
    let mut pipeline = Pipeline::new(&mysql)?;
    pipeline.environment.push(("TAILRACE_COMMIT_BYTES", "50000".to_owned()));
    pipeline.catch_up()?;
    for (table, compression) in
        [("plain", ""), ("packed", "SET autocommit = 1 /*!80020 , binlog_transaction_compression = ON */;")]
    {
        mysql.execute(&format!("{compression} CREATE TABLE d.{table} (PRIMARY KEY (id)) SELECT i id FROM {0}; BEGIN;
             UPDATE d.{table} SET id = id + 10000; INSERT INTO d.t SELECT i, '' FROM {0} ON DUPLICATE KEY UPDATE v = 'again'; COMMIT", numbers(3)))?;
        let mut crashes = 0;
        while !pipeline.spawn(&["--until-caught-up"], Some("inside-transaction:6"))?.wait()?.success() {
            crashes += 1;
            assert!(crashes < 50);
        }
        assert!(crashes > 1);
    }
    assert_eq!(is_whole(&pipeline, &mysql)?, 8000);
    Ok(())
}
