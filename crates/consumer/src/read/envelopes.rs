//! One function for each envelope.

use tailrace_format::{Envelope, Extra, FormatOptions, Members, Text};
use tailrace_model::DateTime;

use super::message::{Fields, Label, Logged, Op, Parsed, bad};

/// The object or null in `inner`, if a message has the first of `marks` and no member besides those.
pub(crate) fn unwrapped<'a>(
    outer: &Members<'a>,
    marks: &[&str],
    inner: &str,
) -> Option<Parsed<Option<Members<'a>>>> {
    let wraps = outer.get(marks[0], 0).is_some()
        && outer.get(inner, 0).is_some_and(|json| json == "null" || json.starts_with('{'))
        && outer.iter().all(|(name, _)| marks.contains(&name));
    wraps.then(|| outer.member(inner))
}

/// Hands over the changes in a message's value. DDL, heartbeats and markers have none.
pub(crate) fn read_value<'a>(
    options: &FormatOptions,
    message: Members<'a>,
    take: &mut dyn FnMut(Logged<'a>) -> Parsed<()>,
) -> Parsed<()> {
    let change = match options.envelope {
        Envelope::FlatJson => Some(flat(message, options)?),
        _ if is_notice(&message) => None,
        // Those of Avro and Protobuf have been turned into JSON.
        envelope if envelope.is_debezium() => Some(debezium(&message)?),
        Envelope::ChangelogJson => Some(changelog(&message, options)?),
        Envelope::MaxwellJson => maxwell(&message)?,
        Envelope::OggJson => Some(ogg(&message)?),
        Envelope::CanalJson => return canal(&message, take),
        _ => return bad("only the JSON envelopes can be read"),
    };
    change.map_or(Ok(()), take)
}

/// Debezium's heartbeats, schema changes and bounds of transactions can stand beside any envelope's rows.
fn is_notice(message: &Members<'_>) -> bool {
    let has = |name: &&str| message.get(name, 0).is_some();
    !["op", "op_type", "type"].iter().any(has)
        && (message.iter().map(|(name, _)| name).eq(["ts_ms"]) || ["ddl", "event_count"].iter().any(has))
}

fn label<'a>(holder: &Members<'a>, db: &str, table: &str) -> Parsed<Label<'a>> {
    Ok(Label::Apart { db: holder.member(db)?, table: holder.member(table)? })
}

fn debezium<'a>(message: &Members<'a>) -> Parsed<Logged<'a>> {
    let op = match &*message.required::<Text<'_>>("op")?.0 {
        "r" => Op::Read(message.required("after")?),
        "c" => Op::Insert(message.required("after")?),
        "u" => Op::Update { before: message.required("before")?, after: message.required("after")? },
        "d" => Op::Delete(message.required("before")?),
        "t" => Op::Truncate,
        other => return bad(format!("its `op` is `{other}`, which is none of r, c, u, d and t")),
    };
    let source: Members<'a> = message.member("source")?.unwrap_or_default();
    Ok(Logged { op, label: label(&source, "db", "table")?, time: source.member("ts_ms")?, key: Vec::new() })
}

fn changelog<'a>(message: &Members<'a>, options: &FormatOptions) -> Parsed<Logged<'a>> {
    let mut change = debezium(message)?;
    if let (Op::Insert(row) | Op::Delete(row), Label::Apart { db: None, .. }) = (&change.op, &change.label) {
        change.label = label(row, &options.db_field, &options.table_field)?;
    }
    Ok(change)
}

fn maxwell<'a>(message: &Members<'a>) -> Parsed<Option<Logged<'a>>> {
    let op = match &*message.required::<Text<'_>>("type")?.0 {
        "bootstrap-insert" => Op::Read(message.required("data")?),
        "insert" => Op::Insert(message.required("data")?),
        "delete" => Op::Delete(message.required("data")?),
        "update" => {
            let after: Members<'a> = message.required("data")?;
            Op::Update { before: after.with(&message.member("old")?.unwrap_or_default()), after }
        }
        "bootstrap-start" | "bootstrap-complete" | "database-create" | "database-alter" | "database-drop"
        | "table-create" | "table-alter" | "table-drop" => return Ok(None),
        other => return bad(format!("its `type` is `{other}`, which Maxwell does not write")),
    };
    Ok(Some(Logged {
        op,
        time: message.member::<i64>("ts")?.map(|seconds| seconds.saturating_mul(1000)),
        key: message.member("primary_key_columns")?.unwrap_or_default(),
        label: label(message, "database", "table")?,
    }))
}

fn ogg<'a>(message: &Members<'a>) -> Parsed<Logged<'a>> {
    let op = match &*message.required::<Text<'_>>("op_type")?.0 {
        "I" => Op::Insert(message.required("after")?),
        "U" => {
            // GoldenGate may leave unchanged columns out of `after`.
            let before: Members<'a> = message.required("before")?;
            Op::Update { after: before.with(&message.required("after")?), before }
        }
        "D" => Op::Delete(message.required("before")?),
        "T" => Op::Truncate,
        other => return bad(format!("its `op_type` is `{other}`, which is none of I, U, D and T")),
    };
    let label = Label::Joined(message.member("table")?.unwrap_or_default());
    let time = message
        .member::<Text<'_>>("op_ts")?
        .and_then(|text| DateTime::parse(text.0.as_bytes())?.epoch_micros());
    let key = message.member("primary_keys")?.unwrap_or_default();
    Ok(Logged { op, label, time: time.map(|micros| micros / 1000), key })
}

/// A message has many rows. Their values stay the strings that Canal makes of them.
fn canal<'a>(message: &Members<'a>, take: &mut dyn FnMut(Logged<'a>) -> Parsed<()>) -> Parsed<()> {
    let kind = message.required::<Text<'_>>("type")?.0;
    let time = message.member("es")?;
    let key: Vec<_> = message.member("pkNames")?.unwrap_or_default();
    let label = label(message, "database", "table")?;
    let mut take = |op| take(Logged { op, label: label.clone(), time, key: key.clone() });
    match &*kind {
        "TRUNCATE" => return take(Op::Truncate),
        "INIT" | "INSERT" | "UPDATE" | "DELETE" => {}
        "CREATE" | "ALTER" | "ERASE" | "RENAME" | "CINDEX" | "DINDEX" | "QUERY" => return Ok(()),
        other => return bad(format!("its `type` is `{other}`, which Canal does not write")),
    }
    let rows: Vec<Members<'a>> = message.required("data")?;
    let olds: Vec<Members<'a>> = if kind == "UPDATE" { message.required("old")? } else { Vec::new() };
    for (at, row) in rows.into_iter().enumerate() {
        take(match (&*kind, olds.get(at)) {
            ("INIT", _) => Op::Read(row),
            ("INSERT", _) => Op::Insert(row),
            ("DELETE", _) => Op::Delete(row),
            (_, Some(old)) => Op::Update { before: row.with(old), after: row },
            (_, None) => return bad("its `old` has fewer rows than its `data`"),
        })?;
    }
    Ok(())
}

/// A member that the options do not add may be a column.
fn flat<'a>(row: Members<'a>, options: &FormatOptions) -> Parsed<Logged<'a>> {
    let has = |extra| options.fields.contains(&extra);
    let is_deleted =
        options.deletes.rewrites() && matches!(row.get("__deleted", 0), Some("\"true\"" | "true"));
    let op: Option<Text<'_>> = if has(Extra::Op) { row.member("__op")? } else { None };
    let time = if has(Extra::SourceTsMs) { row.member("__source_ts_ms")? } else { None };
    let label = match label(&row, "__db", "__table") {
        Err(_) if !has(Extra::Table) => Label::Apart { db: None, table: None },
        label => label?,
    };
    let op = match op.as_ref().map(|op| &*op.0) {
        _ if is_deleted => Op::Delete(row),
        Some("d") => Op::Delete(row),
        Some("r") => Op::Read(row),
        Some("u") => Op::Upsert(row),
        _ => Op::Insert(row),
    };
    Ok(Logged { op, label, time, key: Vec::new() })
}
