//! Reduces a pipeline's own messages to keys and rows that can be compared as text.
//!
//! [`crate::decode`] takes what the originals write, and copies every value. This borrows them, in one pass,
//! since it must keep up with a whole topic.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tailrace_model::{Result, Row, TableName};

use crate::{Encoder, Envelope, FormatOptions, Projection, SERVER_FIELD, SHARD_FIELD, TablePlan};

#[derive(Clone, Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A JSON object's names, each with the text of its value.
#[derive(Clone, Default)]
pub struct Members<'a>(Vec<(Text<'a>, &'a str)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Borrowing;
        impl<'de> Visitor<'de> for Borrowing {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a row")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((name, json)) = map.next_entry::<_, &RawValue>()? {
                    members.push((name, json.get()));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Borrowing)
    }
}

impl<'a> Members<'a> {
    /// `guess` is where the member usually is.
    pub fn get(&self, name: &str, guess: usize) -> Option<&'a str> {
        let mut members = self.0.get(guess).into_iter().chain(&self.0);
        members.find(|(other, _)| other.0 == name).map(|(_, json)| *json)
    }

    /// Each name with its JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(name, json)| (&*name.0, *json))
    }

    fn text(&self, name: &str) -> Option<Text<'a>> {
        serde_json::from_str(self.get(name, 0)?).ok()
    }

    /// The row before an update that lists only the `old` values.
    fn undo(&self, mut old: Self) -> Self {
        let kept = self.0.iter().filter(|(name, _)| old.get(&name.0, 0).is_none()).cloned().collect();
        old.0 = [kept, std::mem::take(&mut old.0)].concat();
        old
    }
}

/// What a message does to its table.
pub enum DecodedChange<'a> {
    Change { before: Option<Members<'a>>, after: Option<Members<'a>> },
    Truncate,
}

/// The ways in which [`read`] may name a table. `shard` is its name in keys.
pub fn owners(table: &TableName, shard: &str) -> [String; 3] {
    [format!("{}\0{}", table.db, table.table), table.to_string(), format!("\0{shard}")]
}

fn named(db: Option<Text<'_>>, table: Option<Text<'_>>) -> String {
    db.zip(table).map(|(db, table)| [&db.0, "\0", &table.0].concat()).unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Source<'a> {
    db: Option<Text<'a>>,
    table: Option<Text<'a>>,
}

/// debezium-json, changelog-json and ogg-json.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Images<'a> {
    payload: Option<Box<Images<'a>>>,
    #[serde(alias = "op_type")]
    op: Text<'a>,
    before: Option<Members<'a>>,
    after: Option<Members<'a>>,
    source: Option<Source<'a>>,
    table: Text<'a>,
}

/// maxwell-json, and with lists of rows canal-json.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a, T: Deserialize<'de> + Default"))]
struct Data<'a, T> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    database: Option<Text<'a>>,
    table: Option<Text<'a>>,
    data: Option<T>,
    old: Option<T>,
}

fn data_change<'a>(kind: &str, row: Members<'a>, old: Option<Members<'a>>) -> Option<DecodedChange<'a>> {
    let (before, after) = match kind {
        "insert" | "bootstrap-insert" | "INSERT" | "INIT" => (None, Some(row)),
        "update" | "UPDATE" => (Some(row.undo(old.unwrap_or_default())), Some(row)),
        "delete" | "DELETE" => (Some(row), None),
        _ => return None,
    };
    Some(DecodedChange::Change { before, after })
}

/// A function like [`read`].
pub type ReadMessage = fn(
    &FormatOptions,
    Option<&[u8]>,
    Option<&[u8]>,
    &mut dyn FnMut(&str, DecodedChange<'_>),
) -> serde_json::Result<()>;

/// Hands over each change of a message with its table's name, which is empty if the message does not say.
pub fn read(
    options: &FormatOptions,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    take: &mut dyn FnMut(&str, DecodedChange<'_>),
) -> serde_json::Result<()> {
    // Text that is known to be UTF-8 spares the parser a check of each string.
    let value = value.map(simdutf8::basic::from_utf8).transpose().map_err(serde::de::Error::custom)?;
    match (options.envelope, value) {
        (Envelope::FlatJson, _) => {
            let key: Option<Members<'_>> = key.map(serde_json::from_slice).transpose()?;
            let row: Option<Members<'_>> = value.map(serde_json::from_str).transpose()?;
            let owner = match (key.as_ref().and_then(|key| key.text(SHARD_FIELD)), &row) {
                (Some(shard), _) => ["\0", &shard.0].concat(),
                (None, Some(row)) => named(row.text("__db"), row.text("__table")),
                (None, None) => String::new(),
            };
            let rewrites = options.deletes.rewrites();
            let (before, after) = match row {
                None if rewrites => return Ok(()),
                None => (key, None),
                Some(row) if rewrites && row.get("__deleted", 0) == Some("\"true\"") => (Some(row), None),
                row => (None, row),
            };
            take(&owner, DecodedChange::Change { before, after });
        }
        (_, None) => {}
        (Envelope::MaxwellJson, Some(value)) => {
            let Data { kind, database, table, data, old } = serde_json::from_str(value)?;
            if let Some(change) = data.and_then(|row| data_change(&kind.0, row, old)) {
                take(&named(database, table), change);
            }
        }
        (Envelope::CanalJson, Some(value)) => {
            let Data::<Vec<_>> { kind, database, table, data, old } = serde_json::from_str(value)?;
            let (owner, mut old) = (named(database, table), old.into_iter().flatten());
            let changes = data.into_iter().flatten().filter_map(|row| data_change(&kind.0, row, old.next()));
            changes
                .chain((kind.0 == "TRUNCATE").then_some(DecodedChange::Truncate))
                .for_each(|seen| take(&owner, seen));
        }
        (envelope, Some(value)) => {
            let mut message: Images<'_> = serde_json::from_str(value)?;
            let Images { op, before, after, source, table, .. } =
                message.payload.take().map_or(message, |inner| *inner);
            let owner = match (source, after.as_ref().or(before.as_ref())) {
                (Some(source), _) => named(source.db, source.table),
                (None, Some(row)) if envelope == Envelope::ChangelogJson => {
                    named(row.text(&options.db_field), row.text(&options.table_field))
                }
                (None, _) => table.0.into_owned(),
            };
            match &*op.0 {
                "" => {}
                "t" | "T" => take(&owner, DecodedChange::Truncate),
                _ => take(&owner, DecodedChange::Change { before, after }),
            }
        }
    }
    Ok(())
}

/// A row as JSON with just the columns that its table has today, and what tells it from other rows.
#[derive(Clone, Default)]
pub struct CanonicalRow {
    pub key: Vec<u8>,
    pub row: Vec<u8>,
}

impl CanonicalRow {
    /// For a key that has a NULL: its column has been renamed since, or holds a date that only the message's key spells
    /// out.
    pub fn add_message_key(&mut self, key: Option<&[u8]>) {
        if let Some(key) = key {
            self.key.push(b' ');
            self.key.extend_from_slice(key);
        }
    }
}

/// Makes the canonical rows of one table.
pub struct Canonicalizer {
    /// Each column's name, and `"name":`.
    columns: Vec<(String, String)>,
    key: Vec<usize>,
    /// The JSON by which rows name their server, if they do.
    server: Option<String>,
}

impl Canonicalizer {
    pub fn new(projection: &Projection) -> Self {
        let label = |name: &String| (name.clone(), format!("{}:", serde_json::Value::from(name.as_str())));
        Self {
            columns: projection.columns().iter().map(|column| label(&column.name)).collect(),
            key: projection.key(),
            server: projection.server().map(|name| serde_json::Value::from(name).to_string()),
        }
    }

    /// False for the row of another server that writes to the same topic.
    pub fn is_own(&self, row: &Members<'_>) -> bool {
        self.server.as_ref().is_none_or(|own| row.get(SERVER_FIELD, self.columns.len() - 1) == Some(own))
    }

    /// An absent column is NULL, as consumers read it. Returns whether any is.
    fn write(&self, columns: impl Iterator<Item = usize>, row: &Members<'_>, out: &mut Vec<u8>) -> bool {
        let mut has_null = false;
        out.clear();
        for at in columns {
            let (name, label) = &self.columns[at];
            let json = row.get(name, at).unwrap_or("null");
            has_null |= json == "null";
            out.push(if out.is_empty() { b'{' } else { b',' });
            out.extend_from_slice(label.as_bytes());
            out.extend_from_slice(json.as_bytes());
        }
        out.push(b'}');
        has_null
    }

    /// The canonical row that a row's message would give, without that message. Returns false if it takes the
    /// message's key too.
    pub fn of_row(
        &self,
        encoder: &mut Encoder,
        plan: &TablePlan,
        row: Row<'_>,
        out: &mut CanonicalRow,
    ) -> Result<bool> {
        let Encoder { images, scratch, warnings, ends, .. } = encoder;
        let row = match plan.projection.projects() {
            true => plan.projection.copy(row, &mut images[0], scratch),
            false => row,
        };
        out.row.clear();
        ends.clear();
        ends.push(0);
        for ((_, label), field) in self.columns.iter().zip(&plan.row.fields) {
            out.row.push(if out.row.is_empty() { b'{' } else { b',' });
            out.row.extend_from_slice(label.as_bytes());
            plan.write_field(field, row.get(field.column), &mut out.row, warnings)?;
            ends.push(out.row.len());
        }
        out.row.push(b'}');
        if self.key.is_empty() {
            out.key.clone_from(&out.row);
            return Ok(true);
        }
        out.key.clear();
        let mut has_null = false;
        for &at in &self.key {
            let member = &out.row[ends[at] + 1..ends[at + 1]];
            has_null |= member.ends_with(b":null");
            out.key.push(if out.key.is_empty() { b'{' } else { b',' });
            out.key.extend_from_slice(member);
        }
        out.key.push(b'}');
        Ok(!has_null)
    }

    pub fn of_message(&self, row: &Members<'_>, message_key: Option<&[u8]>, out: &mut CanonicalRow) {
        self.write(0..self.columns.len(), row, &mut out.row);
        if self.key.is_empty() {
            out.key.clone_from(&out.row);
        } else if self.write(self.key.iter().copied(), row, &mut out.key) {
            out.add_message_key(message_key);
        }
    }
}
