//! What clients and inputs can take from the process.

use std::net::TcpStream;

use tailrace_tests::Result;
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::{Flavor, Mysql};

use crate::{is_whole, with_table};

const FEW_FILES: &str = "ulimit -n 256";

#[test]
fn idle_http_connections_starve_neither_the_pipeline_nor_a_probe() -> Result<()> {
    let (mysql, port, token) = (with_table(&[], 1)?, free_port(), "0123456789abcdef");
    let mut pipeline = Pipeline::new(&mysql)?;
    pipeline.environment.push(("TAILRACE_TOKEN", token.to_owned()));
    let mut process = pipeline.spawn_limited(FEW_FILES, &["--listen", &port.to_string()])?;
    process.wait_for_log("the snapshot is complete")?;
    let idle: Vec<_> = (0..400).map(|_| TcpStream::connect(("127.0.0.1", port))).collect::<Result<_, _>>()?;
    mysql.execute("INSERT INTO d.t VALUES (1, '')")?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(Http(port).status("/healthz"), Some(200));
    let body = serde_json::json!({"tables": vec![r"/d\.\w{50}/"; 11]}).to_string();
    let request = format!("POST /api/v1/pipelines/{}/snapshot", pipeline.name);
    assert_eq!(Http(port).call(&request, &[("authorization", &format!("Bearer {token}"))], &body)?.0, 413);
    // The server ends even the newest.
    assert_eq!(idle[399].peek(&mut [0])?, 0);
    Ok(())
}

#[test]
fn open_xa_transactions_share_files() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    mysql.execute("ALTER TABLE d.t MODIFY v TEXT")?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    let mut process = pipeline.spawn_limited(FEW_FILES, &[])?;
    for id in 0..300 {
        mysql.execute(&format!("XA START '{id}'; INSERT INTO d.t VALUES ({id}, REPEAT('x', 40000)); XA END '{id}'; XA PREPARE '{id}'"))?;
    }
    // Before 8.0.29, a transaction is its session's until the server has noticed that one's end.
    if mysql.flavor <= Flavor::Mysql57 {
        let others =
            "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = 'root' AND ID <> CONNECTION_ID()";
        tailrace_tests::wait_until("the sessions to end", || Ok(mysql.session()?.rows(others)?.is_empty()))?;
    }
    mysql.execute(&(0..300).map(|id| format!("XA COMMIT '{id}';")).collect::<String>())?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(is_whole(&pipeline, &mysql)?, 300);
    Ok(())
}

#[test]
fn an_endless_input_is_refused_with_its_limit() -> Result<()> {
    let pipeline = Pipeline::new(&Mysql::start(&[])?)?;
    for arguments in
        ["check /dev/zero", "import maxwell /dev/zero", "convert --from maxwell-json --to canal-json"]
    {
        let mut command = pipeline.command(&Vec::from_iter(arguments.split(' ')))?;
        let output = command.stdin(std::fs::File::open("/dev/zero")?).output()?;
        mentions(&String::from_utf8(output.stderr)?, &["larger than the limit of"])?;
    }
    Ok(())
}

#[test]
fn infer_knows_the_smallest_samples_in_any_encoding() -> Result<()> {
    let pipeline = Pipeline::new(&Mysql::start(&[])?)?;
    for (sample, format) in [
        (r#"{"data":[{"id":22}],"type":"INSERT"}"#, "canal-json"),
        (r#"{"data":{"id":22},"type":"insert"}"#, "maxwell-json"),
        (r#"{"data":[{"id":22}],"type":"insert"}"#, "canal-json"),
    ] {
        let marked = format!("\u{feff}{sample}\r\n");
        for bytes in [
            sample.into(),
            marked.clone().into_bytes(),
            Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes)),
        ] {
            std::fs::write(pipeline.folder.path.join("sample"), bytes)?;
            let expected = serde_json::json!({"format": format, "rows": 1, "fields": [{"name": "id", "type": "BIGINT"}]});
            assert_eq!(pipeline.json(0, "infer sample")?, expected);
        }
    }
    Ok(())
}

#[test]
fn schema_diff_follows_a_topic_pattern_and_says_what_it_skips() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let pipeline = Pipeline::new(&mysql)?
        .with("sink.kind = 'kafka'; sink.brokers = '127.0.0.1:1'; sink.path =; sink.with_key =");
    let sql = "\u{feff}CREATE TABLE a (id INT) WITH ('connector' = 'kafka', 'topic-pattern' = '.*\\.d\\..*', 'format' = 'debezium-json');
               CREATE TABLE b WITH ('topic' = 'x') LIKE a;";
    std::fs::write(pipeline.folder.path.join("job.sql"), sql)?;
    let report = pipeline.json(1, "schema diff t.toml job.sql")?;
    mentions(&report["drift"].to_string(), &["`a`: it lacks the column `v`"])?;
    mentions(&report["skipped"].to_string(), &["`b` is skipped", "LIKE"])
}
