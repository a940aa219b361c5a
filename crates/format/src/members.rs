//! A JSON object whose values stay the text that they came as, so that no number passes through a float.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A JSON string, borrowed unless it has escapes.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A JSON object's names, each with the text of its value.
#[derive(Clone, Debug, Default)]
pub struct Members<'a>(Vec<(Text<'a>, &'a str)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Borrowing;
        impl<'de> Visitor<'de> for Borrowing {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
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

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// This object with the values of `changes` in the place of its own.
    #[must_use]
    pub fn with(&self, changes: &Self) -> Self {
        let mut unused: IndexMap<_, _> =
            changes.0.iter().map(|member| (&*member.0.0, Some(member))).collect();
        let mut members = self.0.clone();
        for (name, json) in &mut members {
            if let Some((_, changed)) = unused.get_mut(&*name.0).and_then(Option::take) {
                *json = changed;
            }
        }
        members.extend(unused.into_values().flatten().cloned());
        Self(members)
    }
}
