//! Rows that are printed straight from the binlog have the messages of rows that are decoded first.

use tailrace_tests::Result;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::servers::{GTIDS, Mysql, Record};
use tailrace_tests::sql::numbers;

/// Each type, with a value for the row `i`.
const KINDS: [(&str, &str); 18] = [
    ("TINYINT", "i - 50"),
    ("MEDIUMINT", "-80000 * i"),
    ("BIGINT UNSIGNED", "18446744073709551615 - i"),
    ("DECIMAL(30,10)", "(i - 50) * 123456789012.0000000001"),
    ("DOUBLE", "i / 7"),
    ("CHAR(100)", "REPEAT('x', i)"),
    ("VARCHAR(300)", "REPEAT('汉\"\\\\\n', i % 20)"),
    ("VARCHAR(9) CHARSET latin1", "IF(i % 3, 'plain', 'Ã©')"),
    ("VARCHAR(9) CHARSET utf16", "'ab'"),
    ("TEXT", "REPEAT('😀\t', i)"),
    ("TEXT CHARSET gbk", "IF(i % 4, 'a\"', '汉')"),
    ("VARBINARY(9)", "UNHEX('ff22')"),
    ("ENUM('a', 'b')", "1 + i % 2"),
    ("DATETIME(3)", "IF(i = 60, '2024-00-00', '1969-12-01 00:00:00.001' + INTERVAL i DAY)"),
    ("DATETIME(6)", "'9999-01-01 00:00:00.000001' + INTERVAL i DAY"),
    ("TIMESTAMP NULL", "'2024-01-01' + INTERVAL i HOUR"),
    (
        "JSON",
        "JSON_OBJECT('k\"', JSON_ARRAY(i, NULL, TRUE, 1.5, '杭\\\\'), REPEAT('n', i % 20), REPEAT('v', i))",
    ),
    ("JSON", "IF(i % 2, '\"alone\"', JSON_ARRAY(DATE '2024-01-01', JSON_OBJECT()))"),
];

#[test]
fn in_every_envelope_that_prints_and_on_any_number_of_threads() -> Result<()> {
    let mysql = Mysql::start(&GTIDS)?;
    // The bits for NULL take more than one word.
    let kinds = || KINDS.iter().cycle().take(4 * KINDS.len()).enumerate();
    let columns = String::from_iter(kinds().map(|(at, (ty, _))| format!("c{at} {ty}, ")));
    let values =
        String::from_iter(kinds().map(|(at, (_, value))| format!("IF((i + {at}) % 7, {value}, NULL), ")));
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t ({columns} id INT, name VARCHAR(9), PRIMARY KEY (name, id))"
    ))?;
    let rule = "tables = ['d.t'], headers = { h = 'c6', n = 'c1' }, partition_columns = ['id']";
    let mut runs = Vec::new();
    for format in [
        "format.values =",
        "format.values = 'debezium'; format.schemas = true",
        "format.envelope = 'changelog-json'",
        "format.envelope = 'flat-json'; format.fields = []",
        "format.envelope = 'ogg-json'",
    ] {
        let printed = Pipeline::new(&mysql)?.with(format).with_rules(&[rule.to_owned()]);
        // A filter needs the values.
        let decoded = printed.elsewhere()?.with_rules(&[format!("{rule}, where = 'id > -1000'")]);
        let ahead = printed.elsewhere()?;
        [&decoded, &printed, &ahead].into_iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
        runs.push((format, decoded, [(printed, "--cores=2"), (ahead, "--cores=8")]));
    }
    mysql.execute(&format!(
        "SET sql_mode = ''; INSERT INTO d.t SELECT {values} i - 50, 'é' FROM {}; UPDATE d.t SET c4 = id;
         UPDATE d.t SET id = id + 100 WHERE id % 3 = 0; DELETE FROM d.t",
        numbers(2)
    ))?;
    let messages = |pipeline: &Pipeline, cores: &str| -> Result<Vec<Record>> {
        pipeline.tell(&["run", "t.toml", "--until-caught-up", cores])?;
        let mut records = pipeline.records()?;
        for Record { value, .. } in &mut records {
            let value = if value.get("payload").is_some() { &mut value["payload"] } else { value };
            if let Some(members) = value.as_object_mut() {
                members.retain(|name, _| !name.starts_with("ts_") && name != "current_ts");
            }
        }
        Ok(records)
    };
    for (format, decoded, others) in runs {
        let expected = messages(&decoded, "--cores=2")?;
        assert!(expected.len() > 300, "{format}");
        for (pipeline, cores) in others {
            let made = messages(&pipeline, cores)?;
            let first = made.iter().zip(&expected).find(|(made, expected)| made != expected);
            assert_eq!((made.len(), first), (expected.len(), None), "{format} {cores}");
        }
    }
    Ok(())
}
