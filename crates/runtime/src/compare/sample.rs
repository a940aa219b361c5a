//! A message in the form in which two programs' can be equal: with no clocks or versions, and its JSON spelt one way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use tailrace_format::Envelope;
use tailrace_model::{Headers, Position, TableName};

/// The members of an envelope that have a row's columns.
pub(super) const IMAGES: [&str; 4] = ["before", "after", "data", "old"];
/// What stands for a value that differs from program to program.
const ANY: &str = "any";

type Members<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Sample {
    pub topic: String,
    /// `None` where it is not known, or is the producer's free choice.
    pub partition: Option<i32>,
    pub key: Option<String>,
    /// For a key in Avro or Protobuf: its schema's id, and its bytes in hex.
    pub key_schema: Option<String>,
    pub sent_key: Option<String>,
    pub headers: BTreeMap<String, Option<String>>,
    /// The JSON of each member, under the name of the object that has it, which is empty for the value itself. A tombstone has none.
    pub fields: BTreeMap<String, BTreeMap<String, String>>,
    /// It is a tombstone that has the text `null` in place of no value.
    pub is_null_text: bool,
    /// When its change was made, in milliseconds since 1970.
    pub made: Option<i64>,
    /// For a live message: its offset, and its time in Kafka.
    pub stored: Option<(i64, i64)>,
    /// For a shadow's: the hash that chooses its partition, unless its key does.
    pub hash: Option<i32>,
}

/// Java and Rust print one number in different ways. Its digits all count.
fn plain_number(text: &str) -> String {
    let expanded =
        text.parse::<f64>().ok().filter(|_| text.contains(['e', 'E'])).map(|number| number.to_string());
    let text = expanded.as_deref().unwrap_or(text);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
}

fn spelt(json: &str) -> String {
    if json.starts_with(|c: char| c == '-' || c.is_ascii_digit()) && json.parse::<f64>().is_ok() {
        return plain_number(json);
    }
    serde_json::from_str::<Value>(json).map_or(json.to_owned(), |mut value| {
        value.sort_all_objects();
        value.to_string()
    })
}

fn object(json: &RawValue) -> Option<Members<'_>> {
    serde_json::from_str(json.get()).ok()
}

fn varies(envelope: Envelope, section: &str, name: &str) -> bool {
    let is_clock = matches!(name, "ts_ms" | "ts_us" | "ts_ns");
    match (envelope, section) {
        (Envelope::FlatJson, _) => matches!(name, "__ts_ms" | "__source_ts_ms" | "__version"),
        (Envelope::MaxwellJson, "") => name == "ts",
        (Envelope::CanalJson, "") => matches!(name, "id" | "ts" | "es"),
        (Envelope::OggJson, "") => matches!(name, "op_ts" | "current_ts"),
        (_, "") => is_clock,
        (_, "source") => is_clock || matches!(name, "version" | "sequence"),
        _ => false,
    }
}

/// Canal's types have display widths on some servers.
fn without_width(ty: &str) -> String {
    if ty.contains("int(") || ty.starts_with("\"year") {
        ty.replace(|c: char| c.is_ascii_digit() || "()".contains(c), "")
    } else {
        ty.to_owned()
    }
}

impl Sample {
    /// One for each row of a message. A snapshot's rows, DDL and markers give none.
    pub fn all(
        envelope: Envelope,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: Headers<'_>,
    ) -> Vec<Self> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let header = |header: tailrace_model::Header<'_>| {
            let value = header.value.map(|value| spelt(&String::from_utf8_lossy(value)));
            (
                header.name.to_owned(),
                if header.name.ends_with("ts_ms") { Some(ANY.to_owned()) } else { value },
            )
        };
        let mut sample = Self {
            topic: topic.to_owned(),
            // Maxwell makes up a key for a table that has none.
            key: key.map(text).map(|key| {
                if envelope == Envelope::MaxwellJson && key.contains("\"_uuid\"") {
                    ANY.to_owned()
                } else {
                    key
                }
            }),
            headers: headers
                .iter()
                .filter(|header| !header.name.starts_with("__debezium.context."))
                .map(header)
                .collect(),
            ..Self::default()
        };
        sample.is_null_text = envelope == Envelope::FlatJson && value == Some(b"null");
        let Some(value) = value.filter(|_| !sample.is_null_text) else { return vec![sample] };
        let Ok(mut members) = serde_json::from_slice::<Members<'_>>(value) else {
            sample.put("", "", spelt(&text(value)));
            return vec![sample];
        };
        if let (2, Some(schema), Some(payload)) =
            (members.len(), members.get("schema"), members.get("payload").and_then(|json| object(json)))
        {
            sample.put("schema", "", spelt(schema.get()));
            members = payload;
        }

        let list = |name: &str| {
            members.get(name).and_then(|json| serde_json::from_str::<Vec<&RawValue>>(json.get()).ok())
        };
        let rows = list("data")
            .filter(|_| envelope == Envelope::CanalJson)
            .map(|data| (data, list("old").unwrap_or_default()));
        let mut samples = Vec::new();
        for at in 0..rows.as_ref().map_or(1, |(data, _)| data.len()) {
            let mut own = members.clone();
            if let Some((data, old)) = &rows {
                own.insert("data".to_owned(), data[at]);
                own.extend(old.get(at).map(|old| ("old".to_owned(), *old)));
            }
            let mut sample = sample.clone();
            sample.fields.entry(String::new()).or_default();
            own.into_iter().for_each(|(name, json)| sample.add(envelope, &name, json));
            samples.extend(sample.is_change(envelope).then_some(sample));
        }
        samples
    }

    fn put(&mut self, section: &str, name: &str, json: String) {
        self.fields.entry(section.to_owned()).or_default().insert(name.to_owned(), json);
    }

    fn add(&mut self, envelope: Envelope, name: &str, json: &RawValue) {
        let inner = object(json).filter(|_| envelope != Envelope::FlatJson);
        let (section, members) =
            inner.map_or(("", Members::from([(name.to_owned(), json)])), |inner| (name, inner));
        for (name, json) in members {
            match (envelope, section, &*name) {
                (Envelope::MaxwellJson, "", "ts") => {
                    self.made = json.get().parse::<i64>().ok().map(|time| time.saturating_mul(1000))
                }
                (_, "source", "ts_ms") | (_, "", "es" | "__source_ts_ms") => {
                    self.made = json.get().parse().ok()
                }
                _ => {}
            }
            let json = match section {
                _ if varies(envelope, section, &name) => ANY.to_owned(),
                "mysqlType" => without_width(json.get()),
                _ => spelt(json.get()),
            };
            self.put(section, &name, json);
        }
    }

    pub fn get(&self, section: &str, name: &str) -> Option<&str> {
        self.fields.get(section)?.get(name).map(String::as_str)
    }

    fn text(&self, section: &str, name: &str) -> Option<String> {
        serde_json::from_str(self.get(section, name)?).ok()
    }

    fn is_change(&self, envelope: Envelope) -> bool {
        let is = |name, kinds: &[&str]| self.text("", name).is_some_and(|kind| kinds.contains(&&*kind));
        match envelope {
            Envelope::MaxwellJson => is("type", &["insert", "update", "delete"]),
            Envelope::CanalJson => is("type", &["INSERT", "UPDATE", "DELETE"]),
            Envelope::FlatJson => !is("__op", &["r"]),
            _ => !self.fields.contains_key("source") || is("op", &["c", "u", "d"]),
        }
    }

    pub fn is_tombstone(&self) -> bool {
        self.fields.is_empty()
    }

    /// The table that it names.
    pub fn table(&self, envelope: Envelope) -> Option<TableName> {
        let (section, [db, table]) = match envelope {
            Envelope::MaxwellJson | Envelope::CanalJson => ("", ["database", "table"]),
            Envelope::FlatJson => ("", ["__db", "__table"]),
            _ => ("source", ["db", "table"]),
        };
        Some(TableName::new(self.text(section, db)?, self.text(section, table)?))
    }

    /// The binlog event that it names.
    pub fn position(&self) -> Option<Position> {
        Some(Position::new(&self.text("source", "file")?, self.get("source", "pos")?.parse().ok()?))
    }

    /// What tells its change from any other, if it has that.
    pub fn place(&self) -> Option<u128> {
        let parts = match self.get("source", "pos") {
            Some(pos) => {
                [self.get("source", "file"), Some(pos), self.get("source", "row"), self.get("", "op")]
            }
            None => [
                Some(self.get("", "xid").filter(|_| self.fields.contains_key("data"))?),
                self.get("", "xoffset"),
                None,
                None,
            ],
        };
        Some(digest(&parts))
    }

    /// Its key, or Canal's, which is in its value.
    pub fn row_key(&self) -> Option<String> {
        self.key.clone().or_else(|| {
            let names: Vec<String> = serde_json::from_str(self.get("", "pkNames")?).ok()?;
            let members = names
                .iter()
                .map(|name| format!("{}:{}", Value::from(&**name), self.get("data", name).unwrap_or("null")));
            Some(format!("{{{}}}", Vec::from_iter(members).join(",")))
        })
    }

    /// It is the same for two messages just if consumers can't tell them apart.
    pub fn fingerprint(&self) -> u128 {
        digest(&(
            &self.topic,
            self.partition,
            &self.key,
            &self.key_schema,
            &self.headers,
            &self.fields,
            self.is_null_text,
        ))
    }

    /// What it may share with a message that was meant to be the same.
    pub fn likenesses(&self) -> impl Iterator<Item = u128> {
        let value = (!self.is_tombstone()).then(|| digest(&self.fields));
        let by_key = |key: Option<String>| key.map(|key| digest(&(key, self.is_tombstone())));
        // The last is for a message with no key, or with both another key and another value.
        [self.place(), value, by_key(self.row_key()), Some(digest(&(&self.topic, self.is_tombstone())))]
            .into_iter()
            .flatten()
    }
}

fn digest(value: &impl Serialize) -> u128 {
    let bytes = Sha256::digest(serde_json::to_vec(value).unwrap_or_default());
    bytes.first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prints(envelope: Envelope, value: &str) -> Vec<u128> {
        Sample::all(envelope, "t", None, Some(value.as_bytes()), Headers::default())
            .iter()
            .map(Sample::fingerprint)
            .collect()
    }

    #[test]
    fn spelling_and_clocks_do_not_count_and_each_digit_does() {
        let of = |data: &str, time: u32| {
            prints(Envelope::MaxwellJson, &format!(r#"{{"type":"insert","ts":{time},"data":{data}}}"#))
        };
        assert_eq!(
            of(r#"{"a":2.5E-7,"b":1.0,"ts":"\u00e9"}"#, 1),
            of(r#"{"ts":"é","b":1,"a":0.00000025}"#, 2)
        );
        assert_ne!(of(r#"{"a":1234567890123456.0001}"#, 1), of(r#"{"a":1234567890123456.0002}"#, 1));
        assert_ne!(of(r#"{"ts":1}"#, 1), of(r#"{"ts":2}"#, 1));
        assert_ne!(of(r#"{"a":null}"#, 1), of("{}", 1));
    }

    #[test]
    fn canals_rows_are_taken_one_by_one() {
        let of = |data: &str, old: &str| {
            prints(Envelope::CanalJson, &format!(r#"{{"type":"UPDATE","data":[{data}],"old":[{old}]}}"#))
        };
        let (a, b) = (r#"{"n":"1"}"#, r#"{"n":"2"}"#);
        assert_eq!(of(&format!("{a},{b}"), &format!("{b},{a}")), [of(a, b), of(b, a)].concat());
        assert_eq!(prints(Envelope::CanalJson, r#"{"type":"ALTER","data":null}"#), []);
    }
}
