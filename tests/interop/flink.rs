//! Flink's deserialisers on Tailrace's messages, and Tailrace's on Flink's samples.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use tailrace::decode::{RowKind, decode};
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, convert};
use tailrace_tests::process::{Folder, output};
use tailrace_tests::servers::{Mysql, class_path};

use crate::debezium_captures::read;

/// The changelog, one row to a line.
fn flink(format: &str, columns: &str, messages: &Path) -> Result<Vec<String>> {
    let mut java = Command::new("java");
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &class_path("flink", "FlinkReader")?,
        "FlinkReader",
        format,
    ]);
    Ok(output(java.arg(format!("ROW<{columns}>")).stdin(File::open(messages)?))?
        .lines()
        .map(str::to_owned)
        .collect())
}

#[test]
fn flink_reads_each_envelope() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, u BIGINT UNSIGNED, n DECIMAL(30,2), f DOUBLE, v TEXT, \
         d DATE, t TIME(3), w DATETIME(6)); INSERT INTO d.t VALUES (1, 18446744073709551615, 1234567890123456789012.10, \
         1e-9, '汉\"字', '2024-03-01', '08:00:00.120', '2024-03-01 08:00:00.123456')",
    )?;
    let formats = ["debezium-json", "maxwell-json", "canal-json", "ogg-json", "changelog-json"];
    let pipeline = |format| {
        Ok(Pipeline::new(&mysql)?
            .with(&format!("format.envelope = '{format}'; format.bootstrap = false; sink.with_key =")))
    };
    let pipelines: Vec<_> = formats.into_iter().map(pipeline).collect::<Result<_>>()?;
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    mysql.execute("UPDATE d.t SET v = NULL; UPDATE d.t SET v = 'back'; DELETE FROM d.t")?;
    let columns =
        "id INT, u DECIMAL(20,0), n DECIMAL(30,2), f DOUBLE, v STRING, d DATE, t TIME(3), w TIMESTAMP(6)";
    for (format, pipeline) in formats.into_iter().zip(pipelines) {
        pipeline.catch_up()?;
        let (reader, [old, new]) =
            if format == "changelog-json" { ("debezium-json", ["-D", "+I"]) } else { (format, ["-U", "+U"]) };
        let expected = [("+I", "汉\"字"), (old, "汉\"字"), (new, "null"), (old, "null"), (new, "back"), ("-D", "back")].map(|(kind, v)| {
            format!("{kind}[1, 18446744073709551615, 1234567890123456789012.10, 1.0E-9, {v}, 2024-03-01, 08:00:00.120, 2024-03-01T08:00:00.123456]")
        });
        assert_eq!(flink(reader, columns, &pipeline.folder.path.join("out.jsonl"))?, expected, "{format}");
    }
    Ok(())
}

/// The rows of each kind.
fn counts(envelope: &str, text: &str) -> Result<[usize; 4]> {
    let mut kinds = Vec::new();
    for line in text.split_terminator('\n') {
        let events = decode(envelope.parse()?, line.as_bytes())?;
        kinds.extend(events.iter().flat_map(|event| event.changelog()).map(|(kind, _)| kind));
    }
    let all = [RowKind::Insert, RowKind::UpdateBefore, RowKind::UpdateAfter, RowKind::Delete];
    Ok(all.map(|kind| kinds.iter().filter(|other| **other == kind).count()))
}

#[test]
fn flinks_samples_give_its_counts_and_convert_to_the_same_changelog() -> Result<()> {
    let (folder, columns) = (Folder::new()?, "id INT, name STRING, description STRING, weight DECIMAL(10,3)");
    for (file, from, tables, to, expected) in [
        ("debezium-data-schema-exclude", "debezium-json", "*", "canal-json", [11, 4, 4, 1]),
        ("debezium-data-schema-include", "debezium-json", "*", "", [11, 4, 4, 1]),
        ("maxwell-data", "maxwell-json", "*", "ogg-json", [11, 6, 6, 3]),
        ("canal-data", "canal-json", "*", "debezium-json", [11, 6, 6, 3]),
        ("canal-data-filter-table", "canal-json", "mydb.product", "", [11, 6, 6, 3]),
        ("ogg-data", "ogg-json", "*", "maxwell-json", [11, 4, 4, 1]),
    ] {
        let path = format!("flink/{file}.txt");
        let converted = |to| {
            Ok::<_, anyhow::Error>(
                convert(&format!("--from {from} --to {to} --tables {tables}"), read(&path)?.as_bytes())?
                    .stdout,
            )
        };
        for to in ["debezium-json", "maxwell-json", "canal-json", "ogg-json"] {
            assert_eq!(counts(to, &String::from_utf8(converted(to)?)?)?, expected, "{file} as {to}");
        }
        if !to.is_empty() {
            std::fs::write(folder.path.join(file), converted(to)?)?;
            assert_eq!(
                flink(to, columns, &folder.path.join(file))?,
                flink(from, columns, &crate::capture(&path))?,
                "{file}"
            );
        }
    }
    Ok(())
}

#[test]
fn debeziums_captures_read_alike_with_and_without_the_wrapper() -> Result<()> {
    let of = |file: &str| counts("debezium-json", &read(&format!("debezium/{file}.jsonl"))?);
    assert!(of("types/expected")?[0] > 100 && of("ddl/expected")?[0] > 10);
    assert_eq!(of("types/expected")?, of("types/expected.schemas")?);
    assert_eq!(of("dml/expected")?, of("dml/expected.transaction-metadata")?);
    Ok(())
}
