//! `tailrace check`, and the same checks at a start.

use tailrace_mysql::{Endpoint, Retention, Server};
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions, stop, url};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::{GTIDS, Kafka, Mysql};

use crate::with_table;

/// The codes of the findings of one level.
fn codes(pipeline: &Pipeline, exit: i32, level: &str) -> Result<String> {
    let report = pipeline.json(exit, "check t.toml")?;
    let findings =
        report["findings"].as_array().into_iter().flatten().filter(|finding| finding["level"] == level);
    Ok(findings.filter_map(|finding| finding["code"].as_str()).collect::<Vec<_>>().join(" "))
}

#[test]
fn every_problem_comes_in_one_run_with_its_fix() -> Result<()> {
    let (mysql, twin) = (with_table(&GTIDS, 1)?, Mysql::start(&GTIDS)?);
    mysql.execute("SET GLOBAL binlog_row_image = MINIMAL, GLOBAL binlog_format = MIXED; REVOKE REPLICATION CLIENT ON *.* FROM cdc")?;
    let pipeline = Pipeline::new(&mysql)?.with(&format!(
        "source.url = {}; source.tables = ['d.t', 'd.oders']; sink.kind = 'kafka'; sink.brokers = '{}'; sink.replication = 3;
         format.envelope = 'avro'; registry.url = 'http://127.0.0.1:{}'",
        url(&[mysql.port, twin.port]),
        Kafka::shared().brokers(),
        free_port()
    ));
    mentions(
        &pipeline.exits(1, "check t.toml")?,
        &[
            "SET GLOBAL binlog_format = 'ROW'",
            "SET GLOBAL binlog_row_image = 'FULL'",
            "REPLICATION CLIENT ON *.* TO `cdc`@`%`",
            "have the same server_id",
            "`d.oders` in `source.tables` matches no table",
            "refuses to create the topic",
            "error[registry-connection]",
        ],
    )?;
    assert!(!pipeline.state_folder().exists() && Kafka::shared().read(&pipeline.name)?.is_empty());
    Ok(())
}

#[test]
fn doubts_are_warnings_and_a_start_shares_them() -> Result<()> {
    let mysql = Mysql::start(&GTIDS)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with("format.values =");
    assert_eq!(codes(&pipeline, 0, "warning")?, "no-tables");
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.p (id INT PRIMARY KEY, t LONGTEXT); SET GLOBAL binlog_expire_logs_seconds = 600;
         CREATE TABLE d.c (p INT, FOREIGN KEY (p) REFERENCES d.p (id) ON DELETE CASCADE)",
    )?;
    assert_eq!(codes(&pipeline, 0, "warning")?, "cascade no-key large-rows short-retention");
    mentions(
        &pipeline.exits(0, "check t.toml")?,
        &[
            "read in +08:00",
            "kept for 10 minutes",
            "SET PERSIST binlog_expire_logs_seconds",
            "transactions can be started",
        ],
    )?;
    let pipeline = pipeline.with("source.databases = ['d', 'later_*']");
    assert_eq!(codes(&pipeline, 1, "problem")?, "config");
    let mut process = pipeline.start()?;
    mentions(
        &process.log(),
        &["[cascade]", "[no-key]", "[large-rows]", "[short-retention]", "`later_*` in `source.databases`"],
    )?;

    // A check must not fence the pipeline that it looks at.
    mentions(&pipeline.exits(1, "check t.toml")?, &["can be resumed", "would fence"])?;
    mysql.execute("INSERT INTO d.p VALUES (1, '')")?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(pipeline.status().retries, 0);
    stop(process)?;
    mysql.execute("INSERT INTO d.p VALUES (2, '')")?;
    mysql.purge()?;
    assert_eq!(codes(&pipeline.with("source.databases ="), 1, "problem")?, "binlog-purged");
    Ok(())
}

#[test]
fn missing_rights_in_kafka_are_named() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    mysql.execute("CREATE TABLE d.u LIKE d.t")?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(&kafka.login());
    let name = &pipeline.name;
    kafka.create_topic(&format!("{name}.d.t"), &[])?;
    pipeline.exits(0, "check t.toml")?;
    kafka.allow_only(&format!(
        "TOPIC {name} READ TRANSACTIONAL_ID {name} DESCRIBE CLUSTER kafka-cluster DESCRIBE"
    ))?;
    let refusals = [
        format!("write to `{name}.d.t`"),
        format!("create the topic `{name}.d.u`"),
        "start transactions".to_owned(),
    ];
    mentions(&pipeline.exits(1, "check t.toml")?, &refusals.each_ref().map(String::as_str))?;
    let plain = pipeline.with("sink.delivery = 'at-least-once'; source.startup = 'latest'");
    plain.fails(&["error[kafka-auth]", &refusals[0], &refusals[1]]).map(drop)
}

#[test]
fn an_awkward_password_works_from_the_environment_and_from_a_file() -> Result<()> {
    let (mysql, password) = (with_table(&[], 1)?, "p@ss/w#rd:%40?&");
    mysql.execute(&format!("ALTER USER cdc IDENTIFIED BY '{password}'"))?;
    let mut pipeline = Pipeline::new(&mysql)?;
    assert_eq!(codes(&pipeline, 1, "problem")?, "mysql-auth");
    std::fs::write(pipeline.folder.path.join("password"), format!("\u{feff}{password}\r\n\r\n"))?;
    pipeline = pipeline.with("source.password_file = 'password'");
    pipeline.exits(0, "check t.toml")?;
    pipeline.environment = vec![("MYSQL_PASSWORD", password.to_owned())];
    assert!(!pipeline.with("source.password_file =").catch_up()?.contains("p@ss"));
    Ok(())
}

#[test]
fn all_privileges_on_a_database_are_not_replication_slave() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute("REVOKE REPLICATION SLAVE ON *.* FROM cdc; GRANT ALL ON d.* TO cdc")?;
    assert_eq!(codes(&Pipeline::new(&mysql)?, 1, "problem")?, "mysql-grant");
    Ok(())
}

#[test]
fn a_retention_of_zero_is_for_ever_except_on_azure() -> Result<()> {
    let mysql = Mysql::start(&["--binlog-expire-logs-seconds=0"])?;
    let endpoint =
        Endpoint::parse(&format!("mysql://root@127.0.0.1:{}", mysql.port)).map_err(anyhow::Error::msg)?;
    let (mut server, mut connection) = Server::connect(&endpoint, &endpoint.hosts[0], &Default::default())?;
    assert_eq!(server.retention(&mut connection)?, Retention::Forever);
    "shop.mysql.database.azure.com".clone_into(&mut server.host.name);
    assert!(
        matches!(server.retention(&mut connection)?, Retention::Unknown(advice) if advice.contains("Azure"))
    );
    Ok(())
}
