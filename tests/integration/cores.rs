//! More cores change no message.

use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{GTIDS, Mysql};
use tailrace_tests::sql::numbers;

#[test]
fn threads_that_encode_give_the_messages_and_warnings_of_one_thread() -> Result<()> {
    let mysql = Mysql::start(&GTIDS)?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, secret TEXT, v VARCHAR(20) CHARSET gbk, at DATETIME, \
         j JSON, e ENUM('a', 'b'))",
    )?;
    let one = Pipeline::new(&mysql)?
        .with("format.values =; rules = [{ tables = ['d.t'], mask = { secret = { constant = '***' } } }]");
    let [many, probe] = [one.elsewhere()?, one.elsewhere()?];
    let mut running = [one.spawn(&["--cores=2"], None)?, many.spawn(&["--cores=8"], None)?];
    let mut probing = probe.spawn(&["--cores=8"], Some("encoded-ahead:1"))?;
    let insert = |first: u32| {
        format!(
            "INSERT INTO d.t (id, secret, v, at, j, e) SELECT {first} + i, 'hidden', '汉\"', \
             '2024-01-01' + INTERVAL i DAY, JSON_OBJECT('k', i), 1 + i % 2 FROM {}",
            numbers(3)
        )
    };
    let scripts = [
        "DO 1".to_owned(),
        insert(0),
        format!(
            "BEGIN; SAVEPOINT s; {}; ROLLBACK TO s; UPDATE d.t SET j = JSON_SET(j, '$.k', 0); COMMIT",
            insert(1000)
        ),
        "SET sql_mode = ''; UPDATE d.t SET at = IF(id = 500, '2024-00-00', at), id = id + 5000".to_owned(),
        // The rows keep their layout in the binlog.
        "ALTER TABLE d.t MODIFY e ENUM('a', 'b', 'c'); UPDATE d.t SET e = 'c' WHERE id % 3 = 0".to_owned(),
        format!("XA START 'x'; {}; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'", insert(2000)),
        "DELETE FROM d.t WHERE id % 2 = 0".to_owned(),
    ];
    for (at, script) in scripts.iter().enumerate() {
        mysql.execute(script)?;
        one.sync(&mut running[0], &mysql)?;
        many.sync(&mut running[1], &mysql)?;
        if at == 0 {
            probe.sync(&mut probing, &mysql)?;
        }
    }
    probing.wait()?;
    mentions(&probing.log(), &["crashing at the fault point encoded-ahead"])?;
    for process in running {
        mentions(&stop(process)?, &["a date that is not on the calendar"])?;
    }
    let changes = |pipeline: &Pipeline| -> Result<Vec<_>> {
        let mut records = pipeline.records()?;
        for value in records.iter_mut().filter_map(|record| record.value.as_object_mut()) {
            value.retain(|member, _| !member.starts_with("ts_"));
        }
        Ok(records)
    };
    let (expected, made) = (changes(&one)?, changes(&many)?);
    assert_eq!(
        (made.len(), made.iter().zip(&expected).find(|(made, expected)| made != expected)),
        (expected.len(), None)
    );
    assert!(made.len() > 7000 && made.iter().all(|record| !record.value.to_string().contains("hidden")));
    Ok(())
}
