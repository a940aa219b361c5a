//! Character sets, time zones and dates that are not on the calendar.

use serde_json::{Value, json};
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::Mysql;
use tailrace_tests::sql::numbers;
use tailrace_tests::{Result, random};

use crate::is_whole;

/// Each character set gets every character of Unicode's first plane that it can hold, and some beyond.
#[test]
fn every_character_set_reads_as_the_server_converts_it() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let stream = Pipeline::new(&mysql)?.with("source.startup = 'latest'");
    stream.catch_up()?;
    let mut session = mysql.session()?;
    let characters: String = ('\0'..='\u{ffff}').chain(('\u{10000}'..='\u{10ffff}').step_by(97)).collect();
    let (characters, bytes) = (hex::encode(characters), hex::encode((0..=255).collect::<Vec<u8>>()));
    session.execute(&format!("CREATE DATABASE d; SET sql_mode = '', @all = _utf8mb4 x'{characters}'"))?;
    let charsets = session.texts("SHOW CHARACTER SET")?;
    assert!(charsets.len() >= 40);
    for charset in &charsets {
        let name = &charset[0];
        session.execute(&format!(
            "CREATE TABLE d.`{name}` (id INT PRIMARY KEY, v MEDIUMTEXT CHARSET {name}, c CHAR(9) CHARSET {name});
             INSERT INTO d.`{name}` VALUES (1, CONVERT(@all USING {name}), 'a  ')"
        ))?;
        if charset[3] == "1" && name != "ascii" {
            session.execute(&format!("INSERT INTO d.`{name}` VALUES (2, x'{bytes}', '')"))?;
        }
    }
    // Codes that no Unicode character converts to.
    for name in ["gbk", "big5", "sjis", "cp932", "euckr", "ujis", "eucjpms", "gb2312"] {
        session.execute(&format!(
            "INSERT IGNORE INTO d.{name} SELECT i + 9, CHAR(0xa1 + i DIV 94 * 9, 0xa1 + i % 94), '' FROM {}",
            numbers(3)
        ))?;
    }
    let snapshot = Pipeline::new(&mysql)?;
    for pipeline in [stream, snapshot] {
        mentions(&pipeline.catch_up()?, &["[lossy-text] `d.", " warnings, for `d."])?;
        is_whole(&pipeline, &mysql)?;
    }
    Ok(())
}

/// The `after` of each row, from a snapshot and then from the binlog, which must agree.
fn both_ways(mysql: &Mysql, keys: &str, columns: &str, rows: &str) -> Result<(Vec<Value>, String)> {
    mysql.execute(&format!("DROP DATABASE IF EXISTS d; CREATE DATABASE d; CREATE TABLE d.t ({columns})"))?;
    let insert = |zone: &str| {
        mysql.execute(&format!(
            "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '{zone}'; INSERT INTO d.t VALUES {rows}"
        ))
    };
    insert("-03:30")?;
    let mut pipeline = Pipeline::new(mysql)?.with("format.values =").with(keys);
    pipeline.environment.push(("TZ", "Pacific/Chatham".to_owned()));
    let log = pipeline.catch_up()?;
    insert("+11:00")?;
    pipeline.catch_up()?;
    let mut read: Vec<_> = pipeline.records()?.iter().map(|record| record.value["after"].clone()).collect();
    let streamed = read.split_off(read.len() / 2);
    assert_eq!(json!(read).to_string(), json!(streamed).to_string());
    Ok((read, log))
}

#[test]
fn datetime_becomes_the_instant_by_the_rules_of_its_date() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    for (zone, wall, instant) in [
        ("", "2024-03-01 08:00:00", "2024-03-01T00:00:00Z"),
        ("'Asia/Shanghai'", "1988-07-01 09:00:00", "1988-07-01T00:00:00Z"),
        ("'Asia/Shanghai'", "1969-12-31 08:00:00.5", "1969-12-31T00:00:00.5Z"),
        ("'America/New_York'", "2024-03-10 02:30:00", "2024-03-10T07:30:00Z"),
        ("'America/New_York'", "2024-11-03 01:30:00.123", "2024-11-03T05:30:00.123Z"),
        ("'Asia/Kolkata'", "1950-01-01 05:30:00", "1950-01-01T00:00:00Z"),
    ] {
        let instant = chrono::DateTime::parse_from_rfc3339(instant)?;
        let (keys, row) =
            (format!("source.time_zone = {zone}"), format!("('{wall}', '{wall}', FROM_UNIXTIME(86400.25))"));
        let (rows, _) =
            both_ways(&mysql, &keys, "ms DATETIME(3), us DATETIME(6), ts TIMESTAMP(3) NULL", &row)?;
        assert_eq!(
            rows,
            [
                json!({"ms": instant.timestamp_millis(), "us": instant.timestamp_micros(), "ts": "1970-01-02T00:00:00.250Z"})
            ]
        );
    }
    Ok(())
}

/// Both call themselves CST in winter.
#[test]
fn a_system_zone_is_found_by_what_it_does() -> Result<()> {
    for (zone, instant) in [("Asia/Shanghai", 583_729_200_000_i64), ("America/Chicago", 583_779_600_000)] {
        let mysql = Mysql::start_on(free_port(), &["--default-time-zone=SYSTEM"], &[("TZ", zone)])?;
        let (rows, log) = both_ways(&mysql, "", "d DATETIME", "('1988-07-01 12:00:00')")?;
        mentions(&log, &[zone])?;
        assert_eq!(rows, [json!({"d": instant})]);
    }
    Ok(())
}

#[test]
fn a_date_that_is_not_on_the_calendar_is_null_or_text_or_stops() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let dates = "('0000-00-00'), ('1994-06-00'), ('2021-02-31')";
    let (rows, log) = both_ways(&mysql, "", "d DATE NOT NULL", dates)?;
    assert_eq!((rows, log.matches("[invalid-date] `d.t.d`").count()), (vec![json!({"d": null}); 3], 1));
    let (rows, _) = both_ways(&mysql, "format.invalid_dates = 'text'", "d DATE NOT NULL", dates)?;
    assert_eq!(rows[1..], [json!({"d": "1994-06-00"}), json!({"d": "2021-02-31"})]);
    let counting = Pipeline::new(&mysql)?;
    counting.catch_up()?;
    assert!(
        counting.status().warnings.iter().any(|warning| warning.kind == "invalid-date" && warning.count == 6)
    );
    counting
        .elsewhere()?
        .with("format.invalid_dates = 'stop'")
        .fails(&["error[invalid-date]", "d.t", "0000-00-00"])
        .map(drop)
}

#[test]
fn a_label_that_the_server_misprints_is_found_in_its_rows() -> Result<()> {
    let columns = "e ENUM('a', '😀', 'why?'), s SET('b', '🚤')";
    let (rows, _) = both_ways(&Mysql::start(&[])?, "", columns, "(2, 3), (3, 0)")?;
    assert_eq!(rows, [json!({"e": "😀", "s": "b,🚤"}), json!({"e": "why?", "s": ""})]);
    Ok(())
}

#[test]
fn random_statements_agree_with_the_server() -> Result<()> {
    let tally = random::run(1, 600)?;
    assert!(tally.ddl > 100 && tally.rows > 300, "{tally:?}");
    Ok(())
}

#[test]
fn every_pair_of_character_set_clauses_agrees_with_the_server() -> Result<()> {
    let clauses = [
        "CONVERT TO CHARSET utf8",
        "CONVERT TO CHARSET utf8 COLLATE utf8_bin",
        "CONVERT TO CHARSET binary",
        "DEFAULT CHARSET utf8",
        "DEFAULT CHARSET utf8 COLLATE utf8_unicode_ci",
        "DEFAULT COLLATE utf8_swedish_ci",
        "DEFAULT CHARSET gbk",
    ];
    let pairs =
        clauses.iter().flat_map(|first| clauses.map(|second| format!("{first}, ADD b TEXT, {second}")));
    assert!(random::alter_each("(a CHAR(1)) CHARSET latin1", &pairs.collect::<Vec<_>>())? > 20);
    Ok(())
}
