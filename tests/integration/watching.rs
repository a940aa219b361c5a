//! Status, metrics, health, the API and the log.

use std::process::Stdio;

use serde_json::{Value, json};
use tailrace_runtime::{Phase, Side};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions, stop, url};
use tailrace_tests::process::{Process, free_port};
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::PASSWORD;
use tailrace_tests::{Result, project, wait_until};

use crate::{outline, with_table};

const TOKEN: &str = "a-token-of-some-length";

fn serve(pipeline: &Pipeline) -> Result<(Process, Http)> {
    let port = free_port();
    let mut process = pipeline.spawn(&["--listen", &port.to_string()], None)?;
    process.wait_until("the stream", |_| Ok(pipeline.status().phase == Phase::Streaming))?;
    Ok((process, Http(port)))
}

#[test]
fn status_measures_the_lag_and_the_time_before_a_purge() -> Result<()> {
    let mysql = with_table(&["--binlog-expire-logs-seconds=7200"], 1)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    let figures = || {
        pipeline
            .json(0, "status t.toml")
            .map(|status| ["lag_seconds", "lag_bytes", "purge_seconds"].map(|name| status[name].as_f64()))
    };
    assert_eq!(figures()?, [Some(0.0), Some(0.0), Some(7200.0)]);
    // A file's age counts from when the next one was begun.
    mysql.execute("INSERT INTO d.t VALUES (1, REPEAT('x', 200)); SET TIMESTAMP = UNIX_TIMESTAMP() - 3000; FLUSH BINARY LOGS")?;
    let mut session = mysql.session()?;
    let files: f64 =
        session.texts("SHOW BINARY LOGS")?.iter().filter_map(|file| file[1].parse::<f64>().ok()).sum();
    let offset = pipeline.json(0, "status t.toml")?["position"]["offset"].as_f64();
    let [seconds, bytes, left] = figures()?;
    assert!(seconds > Some(0.0) && bytes == offset.map(|offset| files - offset), "{seconds:?} {bytes:?}");
    assert!(left > Some(4000.0) && left <= Some(4200.0), "{left:?}");
    mysql.purge()?;
    mentions(&pipeline.exits(0, "status t.toml")?, &["the file that it needs is gone"])
}

#[test]
fn a_stuck_side_is_named_and_fails_the_health_check() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let (proxy, http) = (Proxy::to(mysql.port)?, Http(free_port()));
    let keys =
        format!("source.url = {}; sink.kind = 'stdout'; monitor.stall_seconds = 3", url(&[proxy.port]));
    let pipeline = Pipeline::new(&mysql)?.with(&keys);
    let (mut reader, writer) = std::io::pipe()?;
    let mut command = pipeline.command(&["run", "t.toml", "--listen", &http.0.to_string()])?;
    let output = std::os::fd::OwnedFd::from(writer).into();
    let mut process = Process::spawn(&mut command, &pipeline.folder.path.join("log"), Some(output))?;
    drop(command);
    let mut becomes = |code, side| {
        process.wait_until("its health", |_| {
            Ok(http.status("/healthz") == Some(code) && pipeline.status().bottleneck == side)
        })
    };
    wait_until("readiness", || Ok(http.status("/readyz") == Some(200)))?;
    mysql.execute(&format!("INSERT INTO d.t SELECT i + 1, '' FROM {}", tailrace_tests::sql::numbers(3)))?;
    becomes(503, Some(Side::Sink))?;
    wait_until("the lag to grow", || {
        Ok(pipeline.status().backlog.lag_seconds > Some(4.0) && pipeline.status().backlog.lag_bytes > Some(0))
    })?;
    std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
    becomes(200, None)?;
    proxy.refuse(true);
    proxy.cut();
    becomes(503, Some(Side::Source))?;
    proxy.refuse(false);
    becomes(200, None)?;
    mentions(&pipeline.exits(0, "status t.toml")?, &["last error", "error[mysql-connection]"])
}

#[test]
fn metrics_are_capped_and_cover_the_alerts_the_dashboard_and_the_docs() -> Result<()> {
    let mysql = with_table(&[], 3)?;
    let pipeline = Pipeline::new(&mysql)?.with("name = 'p'; monitor.metric_tables = 2");
    let (mut process, http) = serve(&pipeline)?;
    for table in ["`a\"\\b`", "x", "y"] {
        mysql
            .execute(&format!("CREATE TABLE d.{table} LIKE d.t; INSERT INTO d.{table} SELECT * FROM d.t"))?;
    }
    pipeline.sync(&mut process, &mysql)?;
    let metrics = http.text("/metrics")?;
    let sizes = pipeline
        .records()?
        .iter()
        .take(3)
        .map(|record| record.key.to_string().len() + record.value.to_string().len())
        .sum::<usize>();
    mentions(
        &metrics,
        &[
            r#"tailrace_rows_total{pipeline="p",table="d.a\"\\b"} 3"#,
            r#"tailrace_rows_total{pipeline="p",table="(other)"} 6"#,
            &format!(r#"tailrace_bytes_total{{pipeline="p",table="d.t"}} {sizes}"#),
            r#"tailrace_commit_to_ack_seconds_bucket{pipeline="p",le="3600"} 3"#,
        ],
    )?;
    let names = |text: &str| {
        let words = text
            .split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .filter(|word| word.starts_with("tailrace_"));
        let family = |word: &str| {
            ["_bucket", "_sum", "_count"].iter().fold(word, |word, end| word.trim_end_matches(end)).to_owned()
        };
        words.map(family).collect::<std::collections::BTreeSet<_>>()
    };
    let (served, read) = (names(&metrics), |path| std::fs::read_to_string(project(path)));
    for path in ["monitoring/alerts.yml", "monitoring/grafana.json"] {
        let used = names(&read(path)?);
        assert!(used.len() > 5 && used.is_subset(&served), "{path}: {:?}", used.difference(&served));
    }
    assert!(serde_json::from_str::<Value>(&read("monitoring/grafana.json")?)?["panels"].is_array());
    assert_eq!(names(&read("docs/monitoring.md")?), served);
    Ok(())
}

#[test]
fn the_api_changes_nothing_without_its_token_and_shows_no_row() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let mut pipeline = Pipeline::new(&mysql)?.with("name = 'p'");
    let bearer = format!("Bearer {TOKEN}");
    let post = |http: Http, path: &str, more: &[(&str, &str)], body: &str| {
        http.call(
            &format!("POST /api/v1/pipelines/p/{path}"),
            &[&[("Authorization", bearer.as_str())], more].concat(),
            body,
        )
        .map(|(status, _)| status)
    };
    let (process, http) = serve(&pipeline)?;
    assert_eq!(post(http, "pause", &[], "")?, 403);
    stop(process)?;
    pipeline.environment.push(("TAILRACE_TOKEN", TOKEN.to_owned()));
    let (mut process, http) = serve(&pipeline)?;
    for headers in [&[][..], &[("Authorization", "Bearer wrong")]] {
        assert_eq!(http.call("POST /api/v1/pipelines/p/pause", headers, "")?.0, 401);
    }
    for foreign in [("Origin", "http://other.test"), ("Sec-Fetch-Site", "cross-site"), ("Host", "other.test")]
    {
        assert_eq!(post(http, "pause", &[foreign], "")?, 403);
    }
    assert_eq!(
        (http.status("/api/v1/pipelines/p/pause"), http.status("/api/v1/pipelines/q")),
        (Some(405), Some(404))
    );
    assert_eq!(
        (post(http, "snapshot", &[], "{")?, post(http, "snapshot", &[], r#"{"tables":["d.no"]}"#)?),
        (400, 404)
    );

    assert_eq!(post(http, "pause", &[], "")?, 202);
    process.wait_until("the pause", |_| Ok(pipeline.status().phase == Phase::Paused))?;
    mysql.execute("INSERT INTO d.t VALUES (1, 'private'); ALTER TABLE d.t CHANGE v w TEXT, ADD e ENUM('private') DEFAULT 'private'")?;
    stop(process)?;
    let mut process = pipeline.spawn(&["--listen", &http.0.to_string()], None)?;
    process.wait_until("a lag", |_| {
        Ok(pipeline.status().phase == Phase::Paused && pipeline.status().backlog.lag_seconds > Some(0.0))
    })?;
    assert_eq!((outline(&pipeline.records()?), http.status("/healthz")), ("r0".to_owned(), Some(200)));
    assert_eq!(post(http, "resume", &[], "")?, 202);
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(post(http, "snapshot", &[], r#"{"tables":["d.*"]}"#)?, 202);
    process.wait_until("the rows", |_| Ok(outline(&pipeline.records()?) == "r0 c1 u0 u1 r0 r1"))?;

    let changes = json!(["renamed `v` to `w`", "changed `w` from varchar(200) to text", "added `e` enum"]);
    let read = |path: &str| {
        http.call(&format!("GET {path}"), &[("Authorization", &bearer)], "").map(|(_, text)| text)
    };
    let table: serde_json::Value = serde_json::from_str(&read("/api/v1/pipelines/p/tables/d.t")?)?;
    assert_eq!(table["history"][0]["changes"], changes);
    let paths = [
        "/metrics",
        "/api/v1/pipelines",
        "/api/v1/pipelines/p",
        "/api/v1/pipelines/p/tables",
        "/api/v1/pipelines/p/tables/d.t",
    ];
    let shown = paths.map(read).into_iter().collect::<Result<String>>()? + &process.log();
    assert!(["private", PASSWORD, TOKEN].iter().all(|secret| !shown.contains(secret)), "{shown}");
    assert_eq!(paths.map(|path| http.status(path)), [200, 200, 200, 401, 401].map(Some));
    let open = http.json(paths[2])?;
    assert!(
        open["rows"].is_u64()
            && open.get("warnings").is_none()
            && !open.to_string().contains("d.t")
            && read(paths[2])?.contains("\"warnings\""),
        "{open}"
    );
    Ok(())
}

#[test]
fn every_line_of_a_json_log_is_json_and_an_error_has_its_code() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute("SET sql_mode = ''; CREATE TABLE d.u (d DATE); INSERT INTO d.u VALUES ('0000-00-00')")?;
    let pipeline = Pipeline::new(&mysql)?.with("format.invalid_dates = 'stop'");
    let output = pipeline.command(&["run", "t.toml", "--log-format=json"])?.stdin(Stdio::null()).output()?;
    let lines: Vec<Value> =
        String::from_utf8(output.stderr)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let last = &lines[lines.len() - 1];
    assert_eq!(
        (&lines[0]["span"]["pipeline"], &last["level"], &last["code"]),
        (&pipeline.name.into(), &"ERROR".into(), &"invalid-date".into())
    );
    mentions(&last["fix"].to_string(), &["format.invalid_dates"])
}
