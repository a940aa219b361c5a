//! A snapshot that reads from a replica, while the stream follows its source.

use tailrace_tests::chaos::workload::{Workload, create_tables, possible_ddl};
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions, stop, url};
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{Flavor, GTIDS, Mysql};
use tailrace_tests::{Result, ensure};

use crate::{is_whole, outline, with_table};

fn replica_of(source: &Mysql, options: &[&str]) -> Result<Mysql> {
    let replica = Mysql::start(&[&GTIDS[..], &["--server-id=2"], options].concat())?;
    replica.follow(source)?;
    replica.catch_up_with(source)?;
    Ok(replica)
}

/// Runs statements on a replica, in its own words.
fn command(replica: &Mysql, sql: &str) -> Result<()> {
    let old =
        sql.replace("REPLICATION SOURCE", "MASTER").replace("REPLICA", "SLAVE").replace("SOURCE_", "MASTER_");
    replica.execute(if matches!(replica.flavor, Flavor::MariaDb | Flavor::Mysql57) { &old } else { sql })
}

#[test]
fn histories_are_unbroken_under_lag_and_the_source_serves_no_chunk() -> Result<()> {
    let source = Mysql::start(&GTIDS)?;
    create_tables(&source)?;
    let replica = replica_of(&source, &[])?;
    command(&replica, "STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 1; START REPLICA")?;
    source.execute("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON")?;
    let workload = Workload::start(&source, 3);
    let keys = format!("snapshot.url = {}; snapshot.chunk_rows = 150", url(&[replica.port]));
    let [pipeline, hasty] = [(); 2].map(|()| Pipeline::new(&source).map(|pipeline| pipeline.with(&keys)));
    let (pipeline, hasty) = (pipeline?, hasty?);
    mentions(&pipeline.exits(0, "check t.toml")?, &["chunks are read from the replica"])?;
    hasty.spawn(&["--until-caught-up"], Some("skip-visibility:1"))?.wait()?;
    pipeline.spawn(&[], Some("after-chunk:3"))?.wait()?;
    pipeline.catch_up()?;
    drop(workload);
    let chunks = "SELECT COUNT(*) FROM mysql.general_log WHERE argument LIKE 'SELECT `k`%ORDER BY%'";
    assert_eq!(source.session()?.text(chunks)?, "0");
    let check = |pipeline: &Pipeline| {
        pipeline.catch_up()?;
        history::check_with(&pipeline.records()?, &source, Promise::Unbroken, &|| Ok(possible_ddl()))
    };
    check(&pipeline)?;
    ensure!(check(&hasty).is_err(), "a read that does not wait for the replica goes unnoticed");
    Ok(())
}

#[test]
fn the_stream_goes_on_while_the_replica_is_away_or_short_of_a_table() -> Result<()> {
    let source = with_table(&GTIDS, 2)?;
    let replica = replica_of(&source, &[])?;
    command(&replica, "STOP REPLICA")?;
    source.execute("CREATE TABLE d.a (id INT PRIMARY KEY); INSERT INTO d.a VALUES (7)")?;
    let proxy = Proxy::to(replica.port)?;
    proxy.refuse(true);
    // The password is the source's.
    let pipeline =
        Pipeline::new(&source)?.with(&format!("snapshot.url = 'mysql://cdc@127.0.0.1:{}'", proxy.port));
    let mut process = pipeline.spawn(&[], None)?;
    process.wait_for_log("mysql-replica")?;
    source.execute("INSERT INTO d.t VALUES (5, 'new')")?;
    process.wait_until("the change", |_| Ok(outline(&pipeline.records()?) == "c5"))?;
    proxy.refuse(false);
    process.wait_for_log("[replica-lag]")?;
    command(&replica, "START REPLICA")?;
    pipeline.sync(&mut process, &source)?;
    stop(process)?;
    is_whole(&pipeline, &source).map(drop)
}

#[test]
fn a_replica_whose_rows_may_not_be_the_sources_is_refused() -> Result<()> {
    let source = with_table(&GTIDS, 2)?;
    let replica = replica_of(&source, &["--replicate-wild-ignore-table=d.u%"])?;
    source.execute("CREATE TABLE d.u (id INT PRIMARY KEY)")?;
    let pipeline = |source: &Mysql| {
        Ok::<_, anyhow::Error>(
            Pipeline::new(source)?.with(&format!("snapshot.url = {}", url(&[replica.port]))),
        )
    };
    mentions(&pipeline(&source)?.exits(1, "check t.toml")?, &["does not follow `d.u`"])?;
    mentions(&pipeline(&source)?.says(2, &["run", "t.toml"])?, &["does not follow `d.u`"])?;
    replica.catch_up_with(&source)?;
    replica.execute("UPDATE d.t SET v = 'its own'")?;
    let forked = pipeline(&source)?.with("source.tables = ['d.t']");
    forked.fails(&["may have rows that the source lacks"])?;
    assert!(forked.records()?.is_empty());
    if source.flavor != Flavor::MariaDb {
        pipeline(&with_table(&[], 1)?)?.fails(&["`snapshot.url` needs GTIDs"])?;
    }
    Ok(())
}
