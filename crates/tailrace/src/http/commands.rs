//! The API's commands. They go the way of the command line's, so any worker can take them.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tailrace_model::{Stop, TableName, pattern};
use tailrace_runtime::{Control, Outcome, Phase, Reply, Request, Settings};

use super::api::{find, no_table};
use super::refusal::Refusal;
use crate::deadline::within;
use crate::handle::{PipelineHandle, Pipelines};
use crate::json::merged;

/// How long a command waits for its acknowledgement, and how long it may take in all. A connection has ten seconds.
const PATIENCE: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(9);
const MOST_PATTERNS: usize = 1000;
const MOST_EXPRESSIONS: usize = 10;

pub(super) type Accepted = Result<(StatusCode, Json<Value>), Refusal>;

pub(super) fn routes() -> Router<Pipelines> {
    Router::new()
        .route("/pipelines/{name}/pause", post(|all, name| pause(all, name, true)))
        .route("/pipelines/{name}/resume", post(|all, name| pause(all, name, false)))
        .route("/pipelines/{name}/reload", post(reload))
        .route("/pipelines/{name}/snapshot", post(snapshot))
}

/// The settings by which the pipeline runs, here or on another worker.
pub(super) fn present_settings(handle: &PipelineHandle) -> std::sync::Arc<Settings> {
    if handle.monitor.with_status(|status| status.phase == Phase::Standby) {
        handle.settings.catch_up();
    }
    handle.settings.get()
}

/// Runs a command that may wait for Kafka. It returns its reply, and what else the answer is to say.
async fn command(
    handle: &PipelineHandle,
    work: impl FnOnce(&Settings, &mut Control) -> Result<(Reply, Value), Refusal> + Send + 'static,
) -> Accepted {
    let handle = handle.clone();
    let work = move |stop: &Stop| {
        let settings = present_settings(&handle);
        work(&settings, &mut Control::open(&settings, stop)?)
    };
    let outcome = tokio::task::spawn_blocking(|| within(DEADLINE, work)).await.ok().flatten();
    let (reply, own) = outcome.unwrap_or_else(|| {
        let what = "a server does not answer in time, so the command may or may not be stored";
        Err(Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            what,
            "look at the status once Kafka and MySQL answer again",
        ))
    })?;
    let reply = match reply {
        Reply::Acknowledged(Outcome { refusal: Some(reason), .. }) => {
            return Err(Refusal::new(StatusCode::CONFLICT, reason, "put that right, and ask again"));
        }
        Reply::Acknowledged(_) => json!({"acknowledged": true}),
        Reply::Stored(waiting) => json!({"acknowledged": false, "note": waiting.to_string()}),
    };
    Ok((StatusCode::ACCEPTED, Json(merged(own, reply))))
}

async fn pause(State(all): State<Pipelines>, Path(name): Path<String>, pauses: bool) -> Accepted {
    let work = move |_: &Settings, control: &mut Control| {
        Ok((control.pause(pauses, PATIENCE)?, json!({"paused": pauses})))
    };
    command(find(&all, &name)?, work).await
}

async fn reload(State(all): State<Pipelines>, Path(name): Path<String>) -> Accepted {
    command(find(&all, &name)?, |_, control| Ok((control.reload(3 * PATIENCE)?, json!({})))).await
}

/// Fails if they would take long to match.
pub(super) fn check_patterns(patterns: &[String]) -> Result<(), Refusal> {
    let expressions = patterns.iter().filter_map(|text| pattern::expression(text));
    if patterns.len() > MOST_PATTERNS || expressions.count() > MOST_EXPRESSIONS {
        let what =
            format!("the body has more than {MOST_PATTERNS} patterns, or {MOST_EXPRESSIONS} expressions");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, what, "use globs, or several requests"));
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    tables: Vec<String>,
    #[serde(rename = "where")]
    condition: Option<String>,
}

async fn snapshot(State(all): State<Pipelines>, Path(name): Path<String>, body: Bytes) -> Accepted {
    let handle = find(&all, &name)?;
    let wanted = serde_json::from_slice::<Wanted>(&body).ok().filter(|wanted| !wanted.tables.is_empty());
    let wanted = wanted.ok_or_else(|| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            "the body is not a list of tables",
            r#"send {"tables": ["db.table"]}"#,
        )
    })?;
    check_patterns(&wanted.tables)?;
    let condition = wanted.condition.as_deref().map(str::parse).transpose().map_err(|reason: String| {
        let fix = "write one expression, as it would stand after WHERE";
        Refusal::new(StatusCode::BAD_REQUEST, format!("`where` cannot be used: {reason}"), fix)
    })?;
    let known = handle.monitor.checkpoint();
    command(handle, move |settings, control| {
        let checkpoint =
            known.map_or_else(|| tailrace_runtime::require_checkpoint(settings).map(Into::into), Ok)?;
        let tables =
            checkpoint.head.filter.choose(&wanted.tables, checkpoint.captured()).map_err(no_table)?;
        let names = Value::from_iter(tables.iter().map(TableName::to_string));
        let id = control.submit(Request::Snapshot { tables, condition })?;
        Ok((control.await_outcome(id, PATIENCE)?, json!({"tables": names})))
    })
    .await
}
