//! Reads the JSON envelopes, from Tailrace or from their originals, as one changelog.
//!
//! Values keep the text that they came with, so that no number passes through a float.

mod canal;
mod envelopes;
mod row;

use std::fmt;

pub use row::Row;

use crate::Envelope;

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

/// Why a message can't be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadMessage(String);

impl fmt::Display for BadMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadMessage {}

type Parsed<T> = Result<T, BadMessage>;

fn bad<T>(what: impl Into<String>) -> Parsed<T> {
    Err(BadMessage(what.into()))
}

/// The changes in one message's value. DDL, heartbeats, markers and bare tombstones have none.
///
/// It also takes Kafka Connect's `{schema, payload}`, and a line that `with_key` has written.
pub fn decode(envelope: Envelope, message: &[u8]) -> Result<Vec<Event>, BadMessage> {
    let parsed = serde_json::from_slice::<Option<Row>>(message);
    let mut message = parsed
        .or_else(|error| bad(format!("it is not a JSON object: {error}").replace(" at line 1", " at")))?;
    for (marks, inner) in
        [(&["topic", "key", "value", "headers"][..], "value"), (&["schema", "payload"], "payload")]
    {
        let wraps = |outer: &mut Row| {
            outer.get(marks[0]).is_some()
                && outer.get(inner).is_some_and(|json| json == "null" || json.starts_with('{'))
                && outer.iter().all(|(name, _)| marks.contains(&name))
        };
        if let Some(outer) = message.take_if(wraps) {
            message = outer.member(inner)?;
            // In flat-json a tombstone is the delete itself.
            if message.is_none() && envelope == Envelope::FlatJson {
                return Ok(vec![envelopes::event(
                    &Row::default(),
                    ["", ""],
                    Action::Delete(outer.required("key")?),
                )?]);
            }
        }
    }
    let Some(message) = message else { return Ok(Vec::new()) };
    let event = match envelope {
        Envelope::DebeziumJson => envelopes::debezium(&message),
        Envelope::ChangelogJson => envelopes::changelog(&message),
        Envelope::MaxwellJson => envelopes::maxwell(&message),
        Envelope::OggJson => envelopes::ogg(&message),
        Envelope::FlatJson => envelopes::flat(message),
        Envelope::CanalJson => return canal::decode(&message),
        Envelope::Avro | Envelope::Protobuf => bad("only the JSON envelopes can be read"),
    };
    Ok(event?.into_iter().collect())
}
