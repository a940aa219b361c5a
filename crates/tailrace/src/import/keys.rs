//! Another program's settings. Each is taken out as it is carried over, so that the rest can be listed.

use std::collections::BTreeMap;
use std::path::Path;

use java_properties::PropertiesIter;
use serde_json::Value;
use tailrace_model::{Code, Error, Result};

#[derive(Clone, Default)]
pub(super) struct Keys(BTreeMap<String, String>);

pub(super) fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Config, format!("cannot read {}", path.display()))
        .cause(cause)
        .fix("correct the path or the file")
}

impl FromIterator<(String, String)> for Keys {
    /// An empty value counts as none.
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        let trimmed = pairs.into_iter().map(|(key, value)| (key, value.trim().to_owned()));
        Self(trimmed.filter(|(_, value)| !value.is_empty()).collect())
    }
}

impl Keys {
    /// Java's properties, or a connector as Connect's REST API has it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        if text.trim_start().starts_with('{') {
            let root: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
            let own = if root["config"].is_object() { &root["config"] } else { &root };
            return Ok(Self::of_object(own).with("name", root["name"].as_str()));
        }
        // The parser's own text could quote a secret.
        let line = |error: java_properties::PropertiesError| {
            format!("line {} is not a property", error.line_number().unwrap_or(1))
        };
        let mut properties = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
        properties.read_into(|key, value| pairs.push((key, value))).map_err(line)?;
        Ok(pairs.into_iter().collect())
    }

    /// The members of a JSON or YAML object.
    pub fn of_object(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let members = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        members.map(|(key, value)| (key.clone(), text(value))).collect()
    }

    /// With this one set, if there is a value.
    pub fn with(mut self, key: &str, value: Option<&str>) -> Self {
        self.0.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        self
    }

    /// Takes out a list with commas between its items.
    pub fn list(&mut self, key: &str) -> Vec<String> {
        self.take(key)
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub fn into_pairs(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter()
    }

    /// These, and those of `defaults` that these lack.
    pub fn over(self, mut defaults: Self) -> Self {
        defaults.0.extend(self.0);
        defaults
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    /// Takes out a setting that has had several names, of which the first wins.
    pub fn any(&mut self, keys: &[&str]) -> Option<String> {
        keys.iter().rev().filter_map(|key| self.take(key)).last()
    }

    /// `advice` is for where it is missing.
    pub fn require(&mut self, keys: &[&str], advice: &str) -> Result<String> {
        self.any(keys).ok_or_else(|| {
            Error::new(Code::Config, format!("the settings have no `{}`", keys[0])).fix(advice)
        })
    }

    /// Takes it out only if `read` knows its value.
    pub fn known<T>(&mut self, key: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        read(self.get(key)?).inspect(|_| drop(self.take(key)))
    }

    pub fn word<T: Clone>(&mut self, key: &str, words: &[(&str, T)]) -> Option<T> {
        self.known(key, |value| {
            words
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(value))
                .map(|(_, meaning)| meaning.clone())
        })
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.word(key, &[("true", true), ("false", false)])
    }

    pub fn number(&mut self, key: &str) -> Option<i64> {
        self.known(key, |value| value.parse().ok())
    }

    /// Takes out each of these whose value asks for what Tailrace does anyway.
    pub fn agree(&mut self, pairs: &[(&str, &str)]) {
        for (key, value) in pairs.iter() {
            self.word(key, &[(value, ())]);
        }
    }

    /// Takes out all that begin with `prefix`, and returns them without it.
    pub fn section(&mut self, prefix: &str) -> Self {
        let inside = self.0.extract_if(.., |key, _| key.starts_with(prefix));
        Self(inside.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect())
    }

    /// Takes out just this one.
    pub fn only(&mut self, key: &str) -> Self {
        Self(self.0.remove_entry(key).into_iter().collect())
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }
}
