use std::fmt;

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Parsed, bad};

/// A JSON object's members in order, each as its JSON text. It prints as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row(pub(super) IndexMap<String, Box<str>>);

impl Row {
    /// The JSON of one column.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|json| &**json)
    }

    /// Each column's name and JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, json)| (name.as_str(), &**json))
    }

    /// `None` if it is absent or null.
    pub(super) fn member<T: DeserializeOwned>(&self, name: &str) -> Parsed<Option<T>> {
        serde_json::from_str(self.get(name).unwrap_or("null"))
            .or_else(|_| bad(format!("its `{name}` has the wrong type")))
    }

    pub(super) fn required<T: DeserializeOwned>(&self, name: &str) -> Parsed<T> {
        self.member(name)?.map_or_else(|| bad(format!("it has no `{name}`")), Ok)
    }

    pub(super) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Parsed<Option<T>> {
        let member = self.member(name);
        self.0.shift_remove(name);
        member
    }

    /// This row with the values of `changes` in place of its own.
    pub(super) fn with(&self, changes: Self) -> Self {
        let mut row = self.clone();
        row.0.extend(changes.0);
        row
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> =
            self.iter().map(|(name, json)| format!("{}:{json}", serde_json::Value::from(name))).collect();
        write!(f, "{{{}}}", members.join(","))
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Row;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row, A::Error> {
                let mut row = Row::default();
                while let Some((name, json)) = map.next_entry::<String, Box<RawValue>>()? {
                    row.0.insert(name, json.into());
                }
                Ok(row)
            }
        }

        deserializer.deserialize_map(Members)
    }
}
