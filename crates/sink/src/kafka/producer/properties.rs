//! `[sink.properties]` as librdkafka has read them, so that their names and defaults are its own.

use std::str::FromStr;

use rdkafka::config::NativeClientConfig;
use tailrace_model::{Code, Error};

pub(super) struct Properties(pub NativeClientConfig);

impl Properties {
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).ok().filter(|value| !value.is_empty())
    }

    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| found == value)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }
}

pub(super) fn unusable(what: impl std::fmt::Display) -> Error {
    Error::new(Code::Config, what.to_string()).fix("correct it in `[sink.properties]`")
}
