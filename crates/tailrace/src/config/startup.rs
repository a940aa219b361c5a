//! The forms of `startup`.

use tailrace_model::{Position, Result};
use tailrace_runtime::{Handover, Startup};
use toml::Value;

use super::document::{Document, after_guess, nearest};

/// It begins as "initial" does.
pub(super) const SNAPSHOT_ONLY: &str = "snapshot-only";

pub(super) fn read(document: &Document<'_>, key: &str, value: &Value) -> Result<Startup> {
    const FORMS: &str = r#"It takes "initial", "snapshot-only", "latest", "earliest", { file = "binlog.000007", position = 4 }, { gtid = "…" } or { timestamp = "2024-03-01T08:00:00+08:00" }"#;
    let wrong = |what: &str, guess: Option<String>| document.error(key, what).fix(after_guess(guess, FORMS));
    let table = match value {
        Value::Table(table) => table,
        Value::String(word) => {
            let words = [
                ("initial", Startup::Initial),
                (SNAPSHOT_ONLY, Startup::Initial),
                ("latest", Startup::Latest),
                ("earliest", Startup::Earliest),
            ];
            let guess = nearest(word, words.iter().map(|(known, _)| known));
            let found = words.into_iter().find(|(known, _)| known == word).map(|(_, startup)| startup);
            return found.ok_or_else(|| wrong(&format!("has the unknown value `{word}`"), guess));
        }
        _ => return Err(wrong("is neither a word nor a table", None)),
    };
    let keys = ["file", "position", "gtid", "timestamp", "events", "rows"];
    if let Some(key) = table.keys().find(|key| !keys.contains(&key.as_str())) {
        return Err(wrong(&format!("has the unknown key `{key}`"), nearest(key, keys)));
    }
    let gtids = |set: &str| set.parse().map_err(|_| wrong("has a `gtid` that is not a GTID set", None));
    let [file, offset, set, time, events, rows] = keys.map(|key| table.get(key));
    if events.is_some() || rows.is_some() {
        let count =
            |value: Option<&Value>| value.map_or(Some(0), |value| u64::try_from(value.as_integer()?).ok());
        let (Some(Value::String(file)), Some(offset @ 4..), Some(events), Some(rows), None) =
            (file, count(offset), count(events), count(rows), time)
        else {
            return Err(wrong(
                "has `events` or `rows`, which are counts that follow a `file` and a `position`",
                None,
            ));
        };
        let gtids = gtids(set.map_or("", |set| set.as_str().unwrap_or("?")))?;
        return Ok(Startup::Handover(Handover {
            position: Position::new(file, offset),
            events,
            rows,
            gtids,
        }));
    }
    match [file, offset, set, time] {
        [Some(Value::String(file)), None, None, None] => Ok(Startup::Position(Position::start_of(file))),
        [Some(Value::String(file)), Some(Value::Integer(offset @ 4..)), None, None] => {
            Ok(Startup::Position(Position::new(file, offset.unsigned_abs())))
        }
        [None, None, Some(Value::String(set)), None] => gtids(set).map(Startup::After),
        [None, None, None, Some(time)] => {
            let text = time
                .as_datetime()
                .map_or_else(|| time.as_str().unwrap_or_default().to_owned(), ToString::to_string);
            let time = chrono::DateTime::parse_from_rfc3339(&text);
            time.map(|time| Startup::Time(time.timestamp_micros()))
                .map_err(|_| wrong("has a `timestamp` that is not RFC 3339, with an offset", None))
        }
        _ => Err(wrong("does not name one start point", None)),
    }
}
