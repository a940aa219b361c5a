use tailrace_tests::Result;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::servers::{Flavor, GTIDS};

use crate::{is_whole, outline, with_table};

#[test]
fn each_start_point_begins_where_it_says() -> Result<()> {
    let mysql = with_table(&GTIDS, 1)?;
    let mut session = mysql.session()?;
    // Older servers log whole seconds.
    session.execute("DO SLEEP(1)")?;
    let (head, gtids) = (session.head()?, mysql.executed()?);
    let time = session.text("SELECT DATE_FORMAT(NOW(6), '%Y-%m-%dT%H:%i:%s.%f+08:00')")?;
    session.execute("INSERT INTO d.t VALUES (1, ''); FLUSH BINARY LOGS; INSERT INTO d.t VALUES (2, '')")?;
    let starting = |startup: &str| {
        Pipeline::new(&mysql).map(|pipeline| pipeline.with(&format!("source.startup = {startup}")))
    };
    for (startup, expected) in [
        ("'latest'".to_owned(), ""),
        ("'earliest'".to_owned(), "c0 c1 c2"),
        (format!("{{ file = '{}', position = {} }}", head.file, head.offset), "c1 c2"),
        (format!("{{ gtid = '{gtids}' }}"), "c1 c2"),
        (format!("{{ timestamp = '{time}' }}"), "c1 c2"),
    ] {
        let pipeline = starting(&startup)?;
        pipeline.catch_up()?;
        // A checkpoint wins over any start point.
        let pipeline = pipeline.with("source.startup = 'initial'");
        pipeline.catch_up()?;
        assert_eq!(outline(&pipeline.records()?), expected, "{startup}");
    }
    starting(&format!("{{ file = '{}', position = {} }}", head.file, head.offset + 1))?
        .fails(&["error[start-point]", "inside"])?;
    starting("{ file = 'binlog.000099' }")?.fails(&["error[start-point]"])?;
    mysql.purge()?;
    starting(&format!("{{ timestamp = '{time}' }}"))?.fails(&["error[start-point]"])?;
    starting(&format!("{{ gtid = '{gtids}' }}"))?.fails(&["error[binlog-purged]"]).map(drop)
}

#[test]
fn rows_from_before_a_tables_last_ddl_are_never_guessed_at() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    mysql.execute("ALTER TABLE d.t ADD w VARCHAR(200)")?;
    mysql.purge()?;
    mysql.execute("INSERT INTO d.t VALUES (1, 'v', 'w'); ALTER TABLE d.t MODIFY w VARCHAR(200) AFTER id")?;
    let pipeline = Pipeline::new(&mysql)?.with("source.startup = 'earliest'");
    pipeline.fails(&["error[schema-unknown]", "started before DDL"])?;
    assert_eq!(outline(&pipeline.records()?), "");
    Ok(())
}

#[test]
fn a_commit_that_is_logged_and_not_yet_visible_is_not_lost() -> Result<()> {
    for options in [&GTIDS[..], &["--loose-gtid-mode=ON_PERMISSIVE"], &[]] {
        let mysql = with_table(options, 0)?;
        let (mut session, pipeline) = (mysql.session()?, Pipeline::new(&mysql)?);
        let before = session.head()?;
        session.execute(if mysql.flavor == Flavor::MariaDb {
            "SET GLOBAL rpl_semi_sync_master_enabled = ON, GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_timeout = 1000"
        } else {
            "SET GLOBAL binlog_group_commit_sync_delay = 1000000"
        })?;
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| mysql.execute("INSERT INTO d.t VALUES (1, '')"));
            tailrace_tests::wait_until("the commit to be logged", || Ok(session.head()? > before))?;
            pipeline.catch_up()?;
            writer.join().unwrap()
        })?;
        pipeline.catch_up()?;
        assert_eq!(is_whole(&pipeline, &mysql)?, 1);
    }
    Ok(())
}
