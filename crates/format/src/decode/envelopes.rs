//! The envelopes that have one row to a message, and typed values.

use tailrace_model::DateTime;

use super::{Action, Event, Parsed, Row, bad};
use crate::FormatOptions;

/// `holder` has the names of the database and the table, in these members.
pub(super) fn event(holder: &Row, [db, table]: [&str; 2], action: Action) -> Parsed<Event> {
    let (db, table) = (holder.member(db)?.unwrap_or_default(), holder.member(table)?.unwrap_or_default());
    Ok(Event { db, table, time: None, key: Vec::new(), action })
}

pub(super) fn debezium(message: &Row) -> Parsed<Option<Event>> {
    let is_heartbeat = message.iter().map(|(name, _)| name).eq(["ts_ms"]);
    if message.get("op").is_none()
        && (is_heartbeat || ["ddl", "event_count"].iter().any(|name| message.get(name).is_some()))
    {
        return Ok(None);
    }
    let action = match message.required::<String>("op")?.as_str() {
        "r" => Action::Read(message.required("after")?),
        "c" => Action::Insert(message.required("after")?),
        "u" => Action::Update { before: message.required("before")?, after: message.required("after")? },
        "d" => Action::Delete(message.required("before")?),
        "t" => Action::Truncate,
        other => return bad(format!("its `op` is `{other}`, which is none of r, c, u, d and t")),
    };
    let source: Row = message.member("source")?.unwrap_or_default();
    Ok(Some(Event { time: source.member("ts_ms")?, ..event(&source, ["db", "table"], action)? }))
}

pub(super) fn changelog(message: &Row) -> Parsed<Option<Event>> {
    let Some(mut event) = debezium(message)? else { return Ok(None) };
    if let Action::Insert(row) | Action::Delete(row) = &mut event.action {
        let FormatOptions { db_field, table_field, .. } = FormatOptions::default();
        (event.db, event.table) =
            (row.take(&db_field)?.unwrap_or_default(), row.take(&table_field)?.unwrap_or_default());
    }
    Ok(Some(event))
}

pub(super) fn maxwell(message: &Row) -> Parsed<Option<Event>> {
    let action = match message.required::<String>("type")?.as_str() {
        "bootstrap-insert" => Action::Read(message.required("data")?),
        "insert" => Action::Insert(message.required("data")?),
        "delete" => Action::Delete(message.required("data")?),
        "update" => {
            let after: Row = message.required("data")?;
            Action::Update { before: after.with(message.member("old")?.unwrap_or_default()), after }
        }
        "bootstrap-start" | "bootstrap-complete" | "database-create" | "database-alter" | "database-drop"
        | "table-create" | "table-alter" | "table-drop" => return Ok(None),
        other => return bad(format!("its `type` is `{other}`, which Maxwell does not write")),
    };
    Ok(Some(Event {
        time: message.member::<i64>("ts")?.map(|seconds| seconds.saturating_mul(1000)),
        key: message.member("primary_key_columns")?.unwrap_or_default(),
        ..event(message, ["database", "table"], action)?
    }))
}

pub(super) fn ogg(message: &Row) -> Parsed<Option<Event>> {
    let action = match message.required::<String>("op_type")?.as_str() {
        "I" => Action::Insert(message.required("after")?),
        "U" => {
            // GoldenGate may leave unchanged columns out of `after`.
            let before: Row = message.required("before")?;
            Action::Update { after: before.with(message.required("after")?), before }
        }
        "D" => Action::Delete(message.required("before")?),
        "T" => Action::Truncate,
        other => return bad(format!("its `op_type` is `{other}`, which is none of I, U, D and T")),
    };
    let name: String = message.member("table")?.unwrap_or_default();
    let (db, table) = name.split_once('.').unwrap_or(("", &name));
    let time =
        message.member::<String>("op_ts")?.and_then(|text| DateTime::parse(text.as_bytes())?.epoch_micros());
    let key = message.member("primary_keys")?.unwrap_or_default();
    Ok(Some(Event {
        db: db.to_owned(),
        table: table.to_owned(),
        time: time.map(|micros| micros / 1000),
        key,
        action,
    }))
}

pub(super) fn flat(mut row: Row) -> Parsed<Option<Event>> {
    let is_deleted = matches!(row.get("__deleted"), Some("\"true\"" | "true"));
    let (op, time) = (row.take::<String>("__op")?, row.take("__source_ts_ms")?);
    let (db, table) = (row.take("__db")?.unwrap_or_default(), row.take("__table")?.unwrap_or_default());
    let added = ["__deleted", "__ts_ms", "__version", "__position", "__gtid", "__server_id", "__thread_id"];
    row.0.retain(|name, _| !added.contains(&name.as_str()));
    let action = match op.as_deref() {
        _ if is_deleted => Action::Delete(row),
        Some("d") => Action::Delete(row),
        Some("r") => Action::Read(row),
        Some("u") => Action::Upsert(row),
        _ => Action::Insert(row),
    };
    Ok(Some(Event { db, table, time, key: Vec::new(), action }))
}
