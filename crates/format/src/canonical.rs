//! The form in which a table's rows and its messages' rows can be compared as text.

use tailrace_model::{Result, Row, TableName};

use crate::{
    Encoder, Envelope, FormatOptions, KeyFormat, Members, Projection, SERVER_FIELD, TablePlan, Text,
};

/// What a message does to its table.
pub enum DecodedChange<'a> {
    /// `key` has the names of the columns that the message is keyed by.
    Change {
        before: Option<Members<'a>>,
        after: Option<Members<'a>>,
        key: &'a [Text<'a>],
    },
    Truncate,
}

/// The ways in which a [`ReadMessage`] may name a table. `shard` is its name in keys.
pub fn owners(table: &TableName, shard: &str) -> [String; 3] {
    [format!("{}\0{}", table.db, table.table), table.to_string(), format!("\0{shard}")]
}

/// Takes a message's key and value, and hands over each of its changes with the name of its table, which is empty if the
/// message does not say. Returns false if the message is not in the envelope.
pub type ReadMessage =
    fn(&FormatOptions, Option<&[u8]>, Option<&[u8]>, &mut dyn FnMut(&str, DecodedChange<'_>)) -> bool;

/// A row as JSON with just the columns that its table has today, and what tells it from other rows.
#[derive(Clone, Default)]
pub struct CanonicalRow {
    pub key: Vec<u8>,
    pub row: Vec<u8>,
    /// Set if its message is keyed by other columns than the table is today. If by any, the row has the message's own columns.
    pub old_key: Option<Vec<String>>,
    /// Where each column of a table's row ends.
    ends: Vec<usize>,
}

impl CanonicalRow {
    /// What a key of an old shape begins with. All others begin with `{`, and so come later.
    pub const OLD_KEY: u8 = b'!';
    /// What it begins with if the table had no key then, so that the row stands for it.
    pub const OLD_ROW: [u8; 2] = [Self::OLD_KEY; 2];

    /// For a key that has a NULL: its column has been renamed since, or holds a date that only the message's key spells
    /// out. That text takes the NULL's place, so a key stays the same when its column becomes a VARCHAR.
    pub fn complete_key(&mut self, message_key: Option<&[u8]>) {
        let Some(message_key) = message_key else { return };
        let start = usize::from(self.old_key.is_some());
        match with_spelt_dates(&self.key[start..], message_key) {
            Some(key) => drop(self.key.splice(start.., key.into_bytes())),
            None => self.key.extend([b" ", message_key].concat()),
        }
    }
}

/// `key` with the message key's text for each NULL, if that has them all.
fn with_spelt_dates(key: &[u8], message_key: &[u8]) -> Option<String> {
    let own: Members<'_> = serde_json::from_slice(key).ok()?;
    let message_key = str::from_utf8(message_key).ok()?;
    // An object, or Maxwell's array of them. OGG joins the values with `_`.
    let objects = serde_json::from_str::<Members<'_>>(message_key)
        .map(|object| vec![object])
        .or_else(|_| serde_json::from_str::<(Text<'_>, Text<'_>, _)>(message_key).map(|array| array.2));
    let joined: Vec<_> =
        message_key.split('_').map(|text| serde_json::Value::from(text).to_string()).collect();
    // A value can have that character too.
    let start = |at: usize| own.iter().take(at).map(|(_, json)| json.split('_').count()).sum::<usize>();
    let spelt = |at: usize, column: &str| match &objects {
        Ok(objects) => {
            let members = objects.iter().flat_map(Members::iter);
            let named =
                members.filter(|(name, _)| is_named(column, name.strip_prefix("pk.").unwrap_or(name)));
            named.last().map(|(_, json)| json).filter(|json| *json != "null")
        }
        Err(_) if joined.len() == start(own.count()) => Some(joined[start(at)].as_str()),
        Err(_) => None,
    };
    let members = own.iter().enumerate();
    let members =
        members.map(|(at, (name, json))| Some((name, if json == "null" { spelt(at, name)? } else { json })));
    Some(object(members.collect::<Option<Vec<_>>>()?.into_iter()))
}

/// Makes the canonical rows of one table.
pub struct Canonicalizer {
    /// Each column's name, and `"name":`.
    columns: Vec<(String, String)>,
    key: Vec<usize>,
    /// Canal lists a key's columns in the table's order.
    ignores_key_order: bool,
    /// A key of one value does not name its column.
    has_named_keys: bool,
    /// The JSON by which rows name their server, if they do.
    server: Option<String>,
}

impl Canonicalizer {
    pub fn new(projection: &Projection, options: &FormatOptions) -> Self {
        let label = |name: &String| (name.clone(), format!("{}:", serde_json::Value::from(name.as_str())));
        Self {
            columns: projection.columns().iter().map(|column| label(&column.name)).collect(),
            key: projection.key(),
            ignores_key_order: options.envelope == Envelope::CanalJson,
            has_named_keys: projection.key_format() == KeyFormat::Envelope,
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
        out.push(b'{');
        for at in columns {
            let (name, label) = &self.columns[at];
            let json = row.get(name, at).unwrap_or("null");
            has_null |= json == "null";
            if out.len() > 1 {
                out.push(b',');
            }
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
        out.old_key = None;
        let mut labels = self.columns.iter();
        let ends = &mut out.ends;
        out.row.clear();
        ends.clear();
        ends.push(0);
        out.row.push(b'{');
        encoder.values(plan, row, |json| {
            if out.row.len() > 1 {
                out.row.push(b',');
            }
            out.row.extend_from_slice(labels.next().map_or(&[], |(_, label)| label.as_bytes()));
            out.row.extend_from_slice(json);
            ends.push(out.row.len());
        })?;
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

    fn is_todays_key(&self, names: &[Text<'_>]) -> bool {
        let is_same = |at: usize, name: &Text<'_>| is_named(&self.columns[at].0, &name.0);
        names.len() == self.key.len()
            && match self.ignores_key_order {
                true => self.key.iter().all(|&at| names.iter().any(|name| is_same(at, name))),
                false => self.key.iter().zip(names).all(|(&at, name)| is_same(at, name)),
            }
    }

    /// `key_names` is `None` if the sink does not keep them.
    pub fn of_message(
        &self,
        row: &Members<'_>,
        key_names: Option<&[Text<'_>]>,
        message_key: Option<&[u8]>,
        out: &mut CanonicalRow,
    ) {
        out.old_key = None;
        let old_names = key_names.filter(|names| self.has_named_keys && !self.is_todays_key(names));
        let member = |name: &Text<'_>| row.iter().find(|(column, _)| is_named(column, &name.0));
        let old_key: Vec<_> = old_names.into_iter().flatten().filter_map(member).collect();
        if !old_key.is_empty() {
            out.key = [&[CanonicalRow::OLD_KEY], object(old_key.iter().copied()).as_bytes()].concat();
            out.row = object(row.iter()).into_bytes();
            out.old_key = Some(old_key.iter().map(|(name, _)| (*name).to_owned()).collect());
            if old_key.iter().any(|(_, json)| *json == "null") {
                out.complete_key(message_key);
            }
            return;
        }
        self.write(0..self.columns.len(), row, &mut out.row);
        if old_names.is_some() {
            out.key = [&CanonicalRow::OLD_ROW, &out.row[..]].concat();
            out.old_key = Some(Vec::new());
        } else if self.key.is_empty() {
            out.key.clone_from(&out.row);
        } else if self.write(self.key.iter().copied(), row, &mut out.key) {
            out.complete_key(message_key);
        }
    }
}

/// Maxwell's keys have the names in lower case.
fn is_named(column: &str, name: &str) -> bool {
    column == name || column.to_lowercase() == name
}

fn object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let members: Vec<_> =
        members.map(|(name, json)| format!("{}:{json}", serde_json::Value::from(name))).collect();
    format!("{{{}}}", members.join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_date_is_found_in_a_joined_key_whose_other_values_have_the_separator() {
        let key = super::with_spelt_dates(br#"{"a":"x_y","d":null,"b":"_"}"#, b"x_y_0000-00-00__");
        assert_eq!(key.unwrap(), r#"{"a":"x_y","d":"0000-00-00","b":"_"}"#);
    }
}
