//! The reading part of `/api/v1`. It shows names, counts and positions, and never a row, a default, a label or a setting.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tailrace_model::TableName;
use tailrace_runtime::Phase;
use tailrace_state::Checkpoint;

use super::guard::Access;
use super::refusal::Refusal;
use crate::handle::{PipelineHandle, Pipelines};
use crate::json::{describe_table, merged};
use axum::Extension;

/// The members of a status that can name no table and no column.
const FIGURES: [&str; 18] = [
    "phase",
    "paused",
    "host",
    "stalled",
    "bottleneck",
    "sequence",
    "position",
    "head",
    "lag_seconds",
    "lag_bytes",
    "purge_seconds",
    "purged",
    "messages",
    "rows",
    "bytes",
    "retries",
    "tables_to_read",
    "last_verify",
];

type Answer = Result<Json<Value>, Refusal>;

pub(super) fn routes() -> Router<Pipelines> {
    Router::new()
        .route(
            "/pipelines",
            get(async |State(all): State<Pipelines>, Extension(access): Extension<Access>| {
                Json(Value::from_iter(all.iter().map(|handle| summary(handle, access))))
            }),
        )
        .route("/pipelines/{name}", get(pipeline))
        .route("/pipelines/{name}/tables", get(tables))
        .route("/pipelines/{name}/tables/{table}", get(table))
}

fn missing(what: String, fix: &str) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, what, fix)
}

pub(super) fn find<'a>(all: &'a [PipelineHandle], name: &str) -> Result<&'a PipelineHandle, Refusal> {
    let found = all.iter().find(|handle| handle.name == name);
    found.ok_or_else(|| missing(format!("there is no pipeline `{name}`"), "`/api/v1/pipelines` lists them"))
}

pub(super) fn no_table(name: &str) -> Refusal {
    missing(format!("`{name}` is no table that this pipeline captures"), "write it as db.table")
}

fn summary(PipelineHandle { name, monitor, .. }: &PipelineHandle, access: Access) -> Value {
    let status = monitor.status();
    let sample = monitor.samples().pop();
    let rate = sample.map(|sample| sample.rows_per_second);
    let mut shown = json!(status);
    if access == Access::Figures {
        let error = status.last_error.as_ref().map(|error| json!({"time": error.time, "code": error.code}));
        let figures = Value::from_iter(FIGURES.map(|member| (member, shown[member].take())));
        shown = merged(figures, json!({"last_error": error, "restricted": true}));
    }
    merged(json!({"name": name, "healthy": status.is_healthy(), "rows_per_second": rate}), shown)
}

async fn pipeline(
    State(all): State<Pipelines>,
    Extension(access): Extension<Access>,
    Path(name): Path<String>,
) -> Answer {
    let handle = find(&all, &name)?;
    Ok(Json(merged(summary(handle, access), json!({"samples": handle.monitor.samples()}))))
}

/// A table with nothing of its own to show has its pipeline's phase.
fn state(checkpoint: &Checkpoint, name: &TableName, phase: Phase) -> &'static str {
    let is_at_work = matches!(phase, Phase::Snapshot | Phase::Streaming);
    match checkpoint.snapshots.get(name) {
        _ if checkpoint.aside.get(name).is_some_and(|aside| aside.ways_back.is_empty()) => "set-aside",
        _ if checkpoint.aside.contains_key(name) && is_at_work => "repairing",
        Some(snapshot) if snapshot.rows > 0 && is_at_work => "reading",
        Some(_) if is_at_work => "waiting",
        _ if checkpoint.layouts.get(name).is_some_and(|layout| layout.difference.is_some()) => "differs",
        _ if is_at_work => "streaming",
        _ => phase.as_str(),
    }
}

async fn tables(
    State(all): State<Pipelines>,
    Extension(access): Extension<Access>,
    Path(name): Path<String>,
) -> Answer {
    access.require_names()?;
    let monitor = &find(&all, &name)?.monitor;
    let checkpoint = monitor.checkpoint().unwrap_or_default();
    let (counts, phase) = (monitor.counts(), monitor.with_status(|status| status.phase));
    let row = |name: &TableName| {
        let own = json!({"table": name.to_string(), "state": state(&checkpoint, name, phase), "changes": checkpoint.history(name).len()});
        merged(own, json!(counts.of(name)))
    };
    Ok(Json(checkpoint.captured().map(row).collect()))
}

async fn table(
    State(all): State<Pipelines>,
    Extension(access): Extension<Access>,
    Path((name, table)): Path<(String, String)>,
) -> Answer {
    access.require_names()?;
    let monitor = &find(&all, &name)?.monitor;
    let (checkpoint, phase) =
        (monitor.checkpoint().unwrap_or_default(), monitor.with_status(|status| status.phase));
    let name =
        checkpoint.captured().find(|name| name.to_string() == table).ok_or_else(|| no_table(&table))?;
    Ok(Json(merged(describe_table(&checkpoint, name), json!({"state": state(&checkpoint, name, phase)}))))
}
