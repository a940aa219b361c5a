//! `/api/v1`. It shows names, counts and positions, and never a row, a default, a label or a setting.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tailrace_model::{TableName, pattern};
use tailrace_state::Checkpoint;

use super::refusal::Refusal;
use crate::handle::{PipelineHandle, Pipelines};
use crate::json::{describe_table, merged};

type Answer = Result<Json<Value>, Refusal>;
type Accepted = Result<(StatusCode, Json<Value>), Refusal>;

pub(super) fn routes() -> Router<Pipelines> {
    Router::new()
        .route(
            "/pipelines",
            get(async |State(all): State<Pipelines>| Json(Value::from_iter(all.iter().map(summary)))),
        )
        .route("/pipelines/{name}", get(pipeline))
        .route("/pipelines/{name}/tables", get(tables))
        .route("/pipelines/{name}/tables/{table}", get(table))
        .route("/pipelines/{name}/pause", post(|all, name| pause(all, name, true)))
        .route("/pipelines/{name}/resume", post(|all, name| pause(all, name, false)))
        .route("/pipelines/{name}/snapshot", post(snapshot))
}

fn missing(what: String, fix: &'static str) -> Refusal {
    Refusal { status: StatusCode::NOT_FOUND, what, fix }
}

fn find<'a>(all: &'a [PipelineHandle], name: &str) -> Result<&'a PipelineHandle, Refusal> {
    let found = all.iter().find(|handle| handle.settings.name == name);
    found.ok_or_else(|| missing(format!("there is no pipeline `{name}`"), "`/api/v1/pipelines` lists them"))
}

fn no_table(name: &str) -> Refusal {
    missing(format!("`{name}` is no table that this pipeline captures"), "write it as db.table")
}

fn summary(PipelineHandle { settings, monitor }: &PipelineHandle) -> Value {
    let status = monitor.status();
    let sample = monitor.samples().pop();
    let rate = sample.map(|sample| sample.rows_per_second);
    merged(
        json!({"name": settings.name, "healthy": status.is_healthy(), "rows_per_second": rate}),
        json!(status),
    )
}

async fn pipeline(State(all): State<Pipelines>, Path(name): Path<String>) -> Answer {
    let handle = find(&all, &name)?;
    Ok(Json(merged(summary(handle), json!({"samples": handle.monitor.samples()}))))
}

fn state(checkpoint: &Checkpoint, name: &TableName) -> &'static str {
    match checkpoint.snapshots.get(name) {
        _ if checkpoint.aside.get(name).is_some_and(|aside| aside.ways_back.is_empty()) => "set-aside",
        _ if checkpoint.aside.contains_key(name) => "repairing",
        Some(snapshot) if snapshot.rows > 0 => "reading",
        Some(_) => "waiting",
        None if checkpoint.layouts.get(name).is_some_and(|layout| layout.difference.is_some()) => "differs",
        None => "streaming",
    }
}

async fn tables(State(all): State<Pipelines>, Path(name): Path<String>) -> Answer {
    let monitor = &find(&all, &name)?.monitor;
    let checkpoint = monitor.checkpoint().unwrap_or_default();
    let counts = monitor.counts();
    let row = |name: &TableName| {
        let own = json!({"table": name.to_string(), "state": state(&checkpoint, name), "changes": checkpoint.history(name).len()});
        merged(own, json!(counts.of(name)))
    };
    Ok(Json(checkpoint.captured().map(row).collect()))
}

async fn table(State(all): State<Pipelines>, Path((name, table)): Path<(String, String)>) -> Answer {
    let checkpoint = find(&all, &name)?.monitor.checkpoint().unwrap_or_default();
    let name =
        checkpoint.captured().find(|name| name.to_string() == table).ok_or_else(|| no_table(&table))?;
    Ok(Json(merged(describe_table(&checkpoint, name), json!({"state": state(&checkpoint, name)}))))
}

async fn pause(State(all): State<Pipelines>, Path(name): Path<String>, pauses: bool) -> Accepted {
    tailrace_runtime::request_pause(&find(&all, &name)?.settings.folder, pauses)?;
    Ok((StatusCode::ACCEPTED, Json(json!({"paused": pauses}))))
}

const MOST_PATTERNS: usize = 1000;
const MOST_EXPRESSIONS: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    tables: Vec<String>,
}

async fn snapshot(State(all): State<Pipelines>, Path(name): Path<String>, body: Bytes) -> Accepted {
    let PipelineHandle { settings, monitor } = find(&all, &name)?;
    let wanted = serde_json::from_slice::<Wanted>(&body).ok().filter(|wanted| !wanted.tables.is_empty());
    let what = "the body names no table".to_owned();
    let wanted = wanted.ok_or(Refusal {
        status: StatusCode::BAD_REQUEST,
        what,
        fix: r#"send {"tables": ["db.table"]}"#,
    })?;
    let expressions = wanted.tables.iter().filter_map(|text| pattern::expression(text));
    if wanted.tables.len() > MOST_PATTERNS || expressions.count() > MOST_EXPRESSIONS {
        let what =
            format!("the body has more than {MOST_PATTERNS} patterns, or {MOST_EXPRESSIONS} expressions");
        return Err(Refusal {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            what,
            fix: "use globs, or several requests",
        });
    }
    let checkpoint = monitor.checkpoint().unwrap_or_default();
    let (chosen, answer) = tokio::sync::oneshot::channel();
    // A thread keeps the expressions that it has compiled for as long as it lives.
    std::thread::spawn(move || {
        drop(
            chosen
                .send(checkpoint.head.filter.choose(&wanted.tables, checkpoint.captured()).map_err(no_table)),
        );
    });
    let tables = answer.await.unwrap_or_else(|_| Err(no_table("")))?;
    tailrace_runtime::request_snapshot(&settings.folder, &tables)?;
    Ok((
        StatusCode::ACCEPTED,
        Json(json!({"tables": Value::from_iter(tables.iter().map(TableName::to_string))})),
    ))
}
