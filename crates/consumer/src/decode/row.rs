use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tailrace_format::Members;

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

    pub(crate) fn of(members: &Members<'_>) -> Self {
        Self(members.iter().map(|(name, json)| (name.to_owned(), json.into())).collect())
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
        let object = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self::of(&serde_json::from_str(object.get()).map_err(serde::de::Error::custom)?))
    }
}
