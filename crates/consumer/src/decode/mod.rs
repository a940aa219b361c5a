//! Reads the JSON envelopes, from Tailrace or from their originals, as one changelog.
//!
//! Values keep the text that they came with, so that no number passes through a float.

mod canal;
mod row;

use std::collections::HashMap;
use std::fmt;

use tailrace_format::{Deletes, Envelope, Extra, FormatOptions, Members};

use crate::read::{Fields, Label, Logged, Op, Parsed, bad, read_value, unwrapped};

pub use crate::read::BadMessage;
pub use row::Row;

/// Flink's kinds of row. They print as `+I`, `-U`, `+U` and `-D`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowKind {
    Insert,
    UpdateBefore,
    UpdateAfter,
    Delete,
}

impl fmt::Display for RowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["+I", "-U", "+U", "-D"][*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// A row from a snapshot.
    Read(Row),
    Insert(Row),
    Update {
        before: Row,
        after: Row,
    },
    /// A flat-json update, which does not say what the row was.
    Upsert(Row),
    Delete(Row),
    Truncate,
}

/// One change. What its envelope does not say is empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    pub db: String,
    pub table: String,
    /// When it was committed, in milliseconds since 1970.
    pub time: Option<i64>,
    /// The names of the key's columns.
    pub key: Vec<String>,
    pub action: Action,
}

impl Event {
    /// Its rows in the changelog. A truncate has none.
    pub fn changelog(&self) -> Vec<(RowKind, &Row)> {
        match &self.action {
            Action::Read(row) | Action::Insert(row) => vec![(RowKind::Insert, row)],
            Action::Update { before, after } => {
                vec![(RowKind::UpdateBefore, before), (RowKind::UpdateAfter, after)]
            }
            Action::Upsert(row) => vec![(RowKind::UpdateAfter, row)],
            Action::Delete(row) => vec![(RowKind::Delete, row)],
            Action::Truncate => Vec::new(),
        }
    }
}

/// The changes in one message's value. DDL, heartbeats, markers and bare tombstones have none.
///
/// It also takes Kafka Connect's `{schema, payload}`, and a line that `with_key` has written.
pub fn decode(envelope: Envelope, message: &[u8]) -> Result<Vec<Event>, BadMessage> {
    if envelope.is_binary() {
        return bad("only the JSON envelopes can be read");
    }
    let parsed = serde_json::from_slice::<Option<Members<'_>>>(message);
    let mut message = parsed
        .or_else(|error| bad(format!("it is not a JSON object: {error}").replace(" at line 1", " at")))?;
    for (marks, inner) in
        [(&["topic", "key", "value", "headers"][..], "value"), (&["schema", "payload"], "payload")]
    {
        let Some(outer) = &message else { break };
        let Some(inner) = unwrapped(outer, marks, inner).transpose()? else { continue };
        // In flat-json a tombstone is the delete itself.
        if inner.is_none() && envelope == Envelope::FlatJson {
            let action = Action::Delete(Row::of(&outer.required("key")?));
            return Ok(vec![Event {
                db: String::new(),
                table: String::new(),
                time: None,
                key: Vec::new(),
                action,
            }]);
        }
        message = inner;
    }
    let Some(message) = message else { return Ok(Vec::new()) };
    let fields = vec![Extra::Op, Extra::Db, Extra::Table, Extra::SourceTsMs];
    let options = FormatOptions { envelope, fields, deletes: Deletes::Rewrite, ..FormatOptions::default() };
    let types = if envelope == Envelope::CanalJson {
        message.member("mysqlType")?.unwrap_or_default()
    } else {
        HashMap::new()
    };
    let row = |members: Members<'_>| {
        let mut row = Row::of(&members);
        match envelope {
            Envelope::CanalJson => canal::restore(&mut row, &types)?,
            Envelope::ChangelogJson => {
                row.0.retain(|name, _| *name != options.db_field && *name != options.table_field)
            }
            Envelope::FlatJson => row.0.retain(|name, _| !FLAT_MEMBERS.contains(&name.as_str())),
            _ => {}
        }
        Ok(row)
    };
    let mut events = Vec::new();
    read_value(&options, message, &mut |change| event(change, &row).map(|event| events.push(event)))?;
    Ok(events)
}

const FLAT_MEMBERS: [&str; 11] = [
    "__op",
    "__db",
    "__table",
    "__deleted",
    "__ts_ms",
    "__source_ts_ms",
    "__version",
    "__position",
    "__gtid",
    "__server_id",
    "__thread_id",
];

fn event(change: Logged<'_>, row: &dyn Fn(Members<'_>) -> Parsed<Row>) -> Parsed<Event> {
    let action = match change.op {
        Op::Read(members) => Action::Read(row(members)?),
        Op::Insert(members) => Action::Insert(row(members)?),
        Op::Update { before, after } => Action::Update { after: row(after)?, before: row(before)? },
        Op::Upsert(members) => Action::Upsert(row(members)?),
        Op::Delete(members) => Action::Delete(row(members)?),
        Op::Truncate => Action::Truncate,
    };
    let (db, table) = match &change.label {
        Label::Apart { db, table } => {
            (db.as_ref().map_or("", |db| &db.0), table.as_ref().map_or("", |table| &table.0))
        }
        Label::Joined(name) => name.0.split_once('.').unwrap_or(("", &name.0)),
    };
    let key = change.key.into_iter().map(|name| name.0.into_owned()).collect();
    Ok(Event { db: db.to_owned(), table: table.to_owned(), time: change.time, key, action })
}
