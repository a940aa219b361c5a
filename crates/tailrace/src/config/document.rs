//! A config's text: its environment variables, and the line of each key. No error here quotes a value,
//! since any value may be a secret.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use tailrace_model::url::in_url;
use tailrace_model::{Code, Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Document<'a> {
    /// The file's name, or `None` for flags.
    origin: Option<&'a str>,
    text: &'a str,
    /// Where each dotted key is.
    offsets: BTreeMap<String, usize>,
}

/// "did you mean …?" for the candidate that is most like `text`, if a slip of the hand could have led from one to the other.
pub(super) fn nearest<S: AsRef<str>>(text: &str, candidates: impl IntoIterator<Item = S>) -> Option<String> {
    let text = text.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let is_word = candidate.split(['_', '/', '-']).any(|word| word == text);
        let edits = strsim::damerau_levenshtein(&text, &candidate);
        let is_start = text.len() >= 3 && candidate.starts_with(&text);
        (is_word || is_start || edits <= (text.len() / 4).max(1)).then_some(edits)
    };
    let near =
        candidates.into_iter().filter_map(|candidate| Some((distance(candidate.as_ref())?, candidate)));
    near.min_by_key(|(edits, _)| *edits).map(|(_, best)| format!("did you mean `{}`?", best.as_ref()))
}

/// A fix that begins with the result of [`nearest`].
pub(super) fn after_guess(guess: Option<String>, rest: impl Display) -> String {
    guess.map_or_else(|| rest.to_string(), |guess| format!("{guess} {rest}"))
}

impl<'a> Document<'a> {
    pub fn read<T: DeserializeOwned>(
        origin: Option<&'a str>,
        text: &'a str,
        environment: Environment<'_>,
    ) -> Result<(Self, T)> {
        let mut document = Self { origin, text, offsets: BTreeMap::new() };
        let mut root = DeTable::parse(text).map_err(|error| {
            document
                .error_at(error.span().map(|span| span.start), error.message())
                .fix("correct the TOML syntax")
        })?;
        document.walk("", root.get_mut(), environment)?;
        let value = T::deserialize(Deserializer::from(root)).map_err(|error| document.explain(&error))?;
        Ok((document, value))
    }

    fn error_at(&self, offset: Option<usize>, what: impl Display) -> Error {
        let line =
            offset.map(|offset| 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        Error::new(
            Code::Config,
            match (self.origin, line) {
                (Some(file), Some(line)) => format!("{file}, line {line}: {what}"),
                (Some(file), None) => format!("{file}: {what}"),
                (None, _) => what.to_string(),
            },
        )
    }

    /// An error about a dotted key, at its line or else at its section's.
    pub fn error(&self, key: &str, what: impl Display) -> Error {
        let section = || self.offsets.get(key.rsplit_once('.')?.0);
        self.error_at(self.offsets.get(key).or_else(section).copied(), format_args!("`{key}` {what}"))
    }

    fn explain(&self, error: &toml::de::Error) -> Error {
        let message = error.message();
        let offset = error.span().map(|span| span.start);
        let before = self.offsets.iter().filter(|(_, at)| Some(**at) <= offset);
        let key = before.max_by_key(|(key, at)| (**at, key.len())).map_or("", |(key, _)| key);
        let mut quoted = message.split('`').skip(1).step_by(2);
        let found = quoted.next().unwrap_or_default();
        let known = quoted.collect::<Vec<_>>();
        let choices = || after_guess(nearest(found, &known), format_args!("It takes {}", known.join(", ")));
        if message.starts_with("unknown field") {
            self.error_at(offset, format_args!("unknown key `{key}`"))
                .fix(choices().replace("It takes", "This section has"))
        } else if message.starts_with("unknown variant") {
            self.error_at(offset, format_args!("`{key}` has the unknown value `{found}`")).fix(choices())
        } else if message.starts_with("missing field") {
            self.error_at(offset, format_args!("the key `{found}` is missing"))
                .fix("add it; `tailrace init` writes an example")
        } else if key.ends_with("where") && !message.starts_with("invalid type") {
            self.error_at(offset, format_args!("`{key}` cannot be read: {message}"))
                .fix("correct the condition")
        } else {
            let expected =
                message.rsplit_once("expected ").map_or("another kind of value", |(_, expected)| expected);
            let expected = if expected.starts_with("a nonzero") {
                "a whole number above 0, without quotes"
            } else {
                expected
            };
            self.error_at(offset, format_args!("`{key}` has a value that it cannot take"))
                .fix(format!("give it {expected}"))
        }
    }

    fn walk(&mut self, prefix: &str, table: &mut DeTable<'_>, environment: Environment<'_>) -> Result<()> {
        for (name, value) in table.iter_mut() {
            let key = format!("{prefix}{}", name.get_ref());
            self.offsets.insert(key.clone(), name.span().start);
            // The shell reads the environment itself, which keeps a secret out of the list of processes.
            if key != "source.password_command" || !value.get_ref().is_str() {
                self.visit(&key, value, environment)?;
            }
        }
        Ok(())
    }

    fn visit(
        &mut self,
        key: &str,
        value: &mut Spanned<DeValue<'_>>,
        environment: Environment<'_>,
    ) -> Result<()> {
        match value.get_mut() {
            DeValue::Table(table) => self.walk(&format!("{key}."), table, environment)?,
            DeValue::Array(items) => {
                for (at, item) in items.iter_mut().enumerate() {
                    let own = if item.get_ref().is_table() { format!("{key}[{at}]") } else { key.to_owned() };
                    self.offsets.entry(own.clone()).or_insert(item.span().start);
                    self.visit(&own, item, environment)?;
                }
            }
            DeValue::String(text) if text.contains("${") => {
                *text = self.expand(key, text, environment)?.into()
            }
            _ => {}
        }
        Ok(())
    }

    fn expand(&self, key: &str, mut rest: &str, environment: Environment<'_>) -> Result<String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                text.extend([before, "${"]);
                rest = after;
                continue;
            }
            text.push_str(before);
            let is_name = |(name, _): &(&str, &str)| {
                name.starts_with("file:")
                    || name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            };
            let (name, after) = after.split_once('}').filter(is_name).ok_or_else(|| {
                self.error(key, "has a `${` that does not begin `${NAME}`")
                    .fix("write `$${` for the characters themselves")
            })?;
            let value = environment(name).ok_or_else(|| match name.strip_prefix("file:") {
                Some(place) => self
                    .error(key, format_args!("reads {place}, which is not found"))
                    .fix("write `${file:PATH:KEY}`, for a key in a properties file"),
                None => self
                    .error(key, format_args!("reads the environment variable {name}, which is not set"))
                    .fix("set it"),
            })?;
            // A user or a password from the environment is taken as it is, whatever it has in it.
            if key.ends_with("url")
                && text.starts_with("mysql://")
                && after.contains('@')
                && !(text == "mysql://" && after.starts_with('@'))
            {
                text.push_str(&in_url(&value));
            } else {
                text.push_str(&value);
            }
            rest = after;
        }
        Ok(text + rest)
    }
}
